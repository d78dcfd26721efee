"""`optimize`, `suggest` and `compress`, each beside what people use today.

python benchmarks/exploring.py optimize
python benchmarks/exploring.py suggest [--peers]     # which needs scikit-optimize
python benchmarks/exploring.py compress FOLDER       # of the tables of accuracy.py; needs gcc
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from accuracy import splits
from common import header, row
from few_runs import sample
from functions import SET_ASIDE, TUNING
from joblib import Parallel, delayed
from scipy.optimize import differential_evolution
from scipy.stats import qmc
from sklearn.metrics import root_mean_squared_error

import bpxp

RECORDED = Path(__file__).parent / "recorded" / "suggest.csv"
FIRST_RUNS, MORE_RUNS, SEEDS = 10, 30, 10
REGRESSIONS = ("california", "concrete", "energy", "kin8nm", "power", "wine_red")


def of_optimize() -> None:
    """Twenty models: of each function, from 30, 200 or 1,000 noisy rows in turn."""
    header("Function", "Rows", "Weights", "Lead, in spreads", "s", "Evolution's s", "Ratio")
    for i, name in enumerate([*TUNING, *SET_ASIDE, next(iter(TUNING))]):
        x, y, *_ = sample(name, 0.1, rows := (30, 200, 1000)[i % 3], i)
        model, began = bpxp.MLPRegressor().fit(x, y), time.perf_counter()
        ours = bpxp.optimize(model, minimize=True).outputs["y"]
        seconds, began = time.perf_counter() - began, time.perf_counter()
        theirs = differential_evolution(
            lambda v, m=model: m.predict(v[None])[0], model.input_ranges_, rng=0
        )
        peer, lead = time.perf_counter() - began, f"{(theirs.fun - ours) / y.std():.1e}"
        row([name, rows, model.describe().n_weights, lead, seconds, peer, seconds / peer])


def branin(x: np.ndarray) -> float:
    valley = x[1] - 5.1 * x[0] ** 2 / (4 * np.pi**2) + 5 * x[0] / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def camel(x: np.ndarray) -> float:
    a, b = x
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def hartmann3(x: np.ndarray) -> float:
    rates = [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]]
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    return -np.exp(-(rates * (x - 1e-4 * np.array(centres)) ** 2).sum(axis=1)) @ [1, 1.2, 3, 3.2]


def hartmann6(x: np.ndarray) -> float:
    rates = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    return -np.exp(-(rates * (x - 1e-4 * np.array(centres)) ** 2).sum(axis=1)) @ [1, 1.2, 3, 3.2]


# Each with its bounds and its least value.
GOALS = {
    "branin": (branin, [(-5.0, 10.0), (0.0, 15.0)], 0.3978873),
    "camel": (camel, [(-3.0, 3.0), (-2.0, 2.0)], -1.0316285),
    "hartmann3": (hartmann3, [(0.0, 1.0)] * 3, -3.86278),
    "hartmann6": (hartmann6, [(0.0, 1.0)] * 6, -3.32237),
}


def campaign(peer: bool, name: str, seed: int) -> dict[str, Any]:
    """Both start from the same Latin hypercube, and add one run at a time."""
    warnings.simplefilter("ignore")
    (function, bounds, least), began = GOALS[name], time.perf_counter()
    x = qmc.scale(
        qmc.LatinHypercube(len(bounds), rng=seed).random(FIRST_RUNS), *np.transpose(bounds)
    )
    y = [function(run) for run in x]
    if peer:
        start = {"x0": x.tolist(), "y0": y, "n_initial_points": 0, "random_state": seed}
        minimize = import_module("skopt").gp_minimize
        y = minimize(
            lambda run: function(np.array(run)), bounds, n_calls=MORE_RUNS, **start
        ).func_vals
    for _ in range(0 if peer else MORE_RUNS):
        run = bpxp.suggest(bpxp.MLPRegressor().fit(x, y), minimize=True, bounds=bounds)
        x, y = np.vstack([x, run]), [*y, function(run[0])]
    return {
        "function": name,
        "seed": seed,
        "regret": min(y) - least,
        "seconds": time.perf_counter() - began,
    }


def of_suggest(peer: bool) -> None:
    each = (delayed(campaign)(peer, name, seed) for name in GOALS for seed in range(SEEDS))
    found = pd.DataFrame(Parallel(-1)(each))
    if peer:
        found.to_csv(RECORDED, index=False, float_format="%.4g")
        return
    ours, theirs = (t.groupby("function").median() for t in (found, pd.read_csv(RECORDED)))
    header("Function", "Median regret", "scikit-optimize's", "s", "Its s")
    for name in GOALS:
        row(
            [name, ours.regret[name], theirs.regret[name], ours.seconds[name], theirs.seconds[name]]
        )


def flash(model: Any) -> int:
    """Bytes of code and constants in a float32 C export, by gcc -Os."""
    with tempfile.TemporaryDirectory() as folder:
        bpxp.export(model, Path(folder, "m.c"), dtype="float32")
        subprocess.run(["gcc", "-Os", "-c", "m.c"], cwd=folder, check=True)
        sizes = subprocess.check_output(["size", "m.o"], cwd=folder, text=True).splitlines()[1]
    return int(sizes.split()[3])


def compressed(table: pd.DataFrame, train: np.ndarray, test: np.ndarray) -> list[float]:
    x, y = table.iloc[:, :-1], table.iloc[:, -1]
    large, began = bpxp.MLPRegressor().fit(x.iloc[train], y.iloc[train]), time.perf_counter()
    small = bpxp.compress(large, x.iloc[train], max_weights=500)
    seconds = time.perf_counter() - began
    direct = bpxp.MLPRegressor(hidden_layer_sizes=small.hidden_layer_sizes_)
    models = large, small, direct.fit(x.iloc[train], y.iloc[train])
    errors = [root_mean_squared_error(y.iloc[test], m.predict(x.iloc[test])) for m in models]
    return [*errors, flash(small), seconds]


def of_compress(folder: Path) -> None:
    header("Table", "Ensemble's RMSE", "At 500 weights", "Ratio", "Direct fit's", "C bytes", "s")
    for name in REGRESSIONS:
        table = pd.read_csv(next(folder.glob(f"{name}.csv*")))
        each = [compressed(table, *split) for split in splits(len(table))]
        large, small, direct, size, seconds = np.mean(each, axis=0).tolist()
        row(
            [
                name,
                f"{large:.5g}",
                f"{small:.5g}",
                small / large,
                f"{direct:.5g}",
                round(size),
                seconds,
            ]
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["optimize", "suggest", "compress"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--peers", action="store_true", help="record scikit-optimize")
    args = parser.parse_args()
    if args.what == "compress":
        of_compress(args.folder or parser.error("compress needs a FOLDER"))
    elif args.what == "suggest":
        of_suggest(args.peers)
    else:
        of_optimize()


if __name__ == "__main__":
    main()
