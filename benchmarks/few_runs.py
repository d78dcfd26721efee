"""The default regressor on few runs: beside a Gaussian process, and beside a quadratic surface.

    python benchmarks/few_runs.py [--tuning] [--peers]

Standard test functions (Surjanovic and Bingham's library has most) are sampled by Latin hypercube,
with no noise or with 5% of their spread. The error is the RMSE from the truth at 2,000 random
points, over that spread, as a mean of two seeds. The defaults were tuned on one list, and the other
was set aside. The peer is scikit-learn's Gaussian process, with a length scale for each input and
a noise level. Its figures come from `recorded/`; --peers measures and records them again.
"""

import argparse
import itertools
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import alone, header, row
from functions import SET_ASIDE, TUNING
from scipy.stats import gmean, qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import bpxp

RECORDED = Path(__file__).parent / "recorded" / "few_runs.csv"
CASES = list(itertools.product((0.0, 0.05), (30, 80, 300)))


def sample(name: str, noise: float, rows: int, seed: int) -> tuple[np.ndarray, ...]:
    """Inputs and targets to learn from, and then to test on."""
    function, *bounds = (TUNING | SET_ASIDE)[name]
    rng, d = np.random.default_rng(seed), len(bounds[0])
    x = qmc.scale(qmc.LatinHypercube(d, seed=seed).random(rows), *bounds)
    new = qmc.scale(rng.random((2000, d)), *bounds)
    truth = function(*new.T)
    return x, function(*x.T) + noise * truth.std() * rng.standard_normal(rows), new, truth


def measure(peer: bool, name: str, noise: float, rows: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    results = []
    for seed in range(2):
        x, y, new, truth = sample(name, noise, rows, seed)
        model: Any = bpxp.MLPRegressor()
        if peer:
            x, new = (qmc.scale(a, *(TUNING | SET_ASIDE)[name][1:], reverse=True) for a in (x, new))
            smooth = kernels.RBF(np.ones(x.shape[1]), (1e-2, 1e4))
            white = kernels.WhiteKernel(1e-3, (1e-10, 1))
            kernel = kernels.ConstantKernel(1, (1e-3, 1e6)) * smooth + white
            model = GaussianProcessRegressor(kernel, normalize_y=True)
        began = time.perf_counter()
        model.fit(x, y)
        seconds, covered = time.perf_counter() - began, np.nan
        if not peer:
            low, high = model.predict_interval(new)
            seen = truth + noise * truth.std() * np.random.default_rng(9).standard_normal(len(new))
            covered = np.mean((low <= seen) & (seen <= high))
        error = np.mean((model.predict(new) - truth) ** 2) ** 0.5 / truth.std()
        results.append([error, seconds, covered])
    means = dict(zip(("error", "seconds", "covered"), np.mean(results, axis=0), strict=True))
    return {"function": name, "noise": noise, "rows": rows} | means


def of_functions(peer: bool, names: list[str]) -> pd.DataFrame:
    found = [measure(peer, name, *case) for case in CASES for name in names]
    return pd.DataFrame(found).set_index(["noise", "rows", "function"])


def box_behnken(d: int) -> np.ndarray:
    runs = np.zeros((2 * d * (d - 1) + 5, d))
    corners = list(itertools.product((-1, 1), repeat=2))
    for i, pair in enumerate(itertools.combinations(range(d), 2)):
        runs[4 * i : 4 * i + 4, pair] = corners
    return runs


def central_composite(d: int) -> np.ndarray:
    star = 2 ** (d / 4) * np.eye(d)
    return np.vstack([*itertools.product((-1, 1), repeat=d), star, -star, np.zeros((5, d))])


def quadratic(d: int, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    slopes, bends = rng.normal(size=d), 0.4 * rng.normal(size=(d, d)) - np.eye(d)
    return lambda x: x @ slopes + np.einsum("ij,jk,ik->i", x, bends, x)


def peak(d: int, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    centre, width = rng.uniform(-0.5, 0.5, d), rng.uniform(0.8, 2, d)
    return lambda x: np.exp(-np.square((x - centre) / width).sum(axis=1))


def saturating(d: int, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    rates = rng.normal(0, 0.7, d)
    return lambda x: 1 - np.exp(-np.exp(x @ rates))


def of_design(design: Any, d: int, shape: Any) -> list[float]:
    """Over 20 random surfaces with 5% noise: our error over the quadratic's, and our coverage."""
    x, results = design(d), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        function, new = shape(d, rng), rng.uniform(-1, 1, (1000, d))
        truth, noise = function(new), 0.05 * function(x).std()
        y, seen = function(x) + rng.normal(0, noise, len(x)), truth + rng.normal(0, noise, len(new))
        model = bpxp.MLPRegressor().fit(x, y)
        surface = make_pipeline(PolynomialFeatures(), LinearRegression()).fit(x, y)
        ours, theirs = (np.mean((m.predict(new) - truth) ** 2) ** 0.5 for m in (model, surface))
        low, high = model.predict_interval(new)
        results.append([ours / theirs, np.mean((low <= seen) & (seen <= high))])
    ratios, covered = np.array(results).T
    return [gmean(ratios), covered.mean()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tuning", action="store_true", help="the functions that were tuned on")
    parser.add_argument("--peers", action="store_true", help="record the peer, on every function")
    args = parser.parse_args()
    if args.peers:
        found = alone(of_functions, True, list(TUNING | SET_ASIDE))
        found.drop(columns="covered").to_csv(RECORDED, float_format="%.4g")
        return

    own = alone(of_functions, False, list(TUNING if args.tuning else SET_ASIDE))
    peer = pd.read_csv(RECORDED, index_col=own.index.names).loc[own.index]
    ratios = own.error / peer.error
    header("Noise", "Rows", "Error over the peer's", "Worst", "In 90% interval", "s", "Peer's s")
    for case in CASES:
        seconds = own.seconds[case].median(), peer.seconds[case].median()
        row([*case, gmean(ratios[case]), ratios[case].max(), own.covered[case].mean(), *seconds])
    print(f"\nIn all: {gmean(ratios):.3f} (geometric mean).")

    shapes = quadratic, peak, saturating
    header("Design", "Runs", *(f"{s.__name__}: error over the surface's (in 90%)" for s in shapes))
    for design, d in itertools.product((box_behnken, central_composite), (3, 4)):
        cells = ["{:.2f} ({:.0%})".format(*alone(of_design, design, d, shape)) for shape in shapes]
        row([f"{design.__name__}, {d} factors", len(design(d)), *cells])


if __name__ == "__main__":
    main()
