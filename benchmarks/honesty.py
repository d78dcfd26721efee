"""Whether the errors, intervals and probabilities that bpxp reports hold on new data.

    python benchmarks/honesty.py [PART ...] [--seeds N] [--tables FOLDER]

The parts are repeats, uneven, command, classes and tables. The last needs MAPIE, and a folder of
the regression tables that accuracy.py takes. Every figure is a mean over the seeds or splits.
"""

import argparse
import contextlib
import io
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import prepared, splits
from common import header, row
from sklearn.ensemble import HistGradientBoostingRegressor

import bpxp
from bpxp.cli import main as command_line

Rng = np.random.Generator
Data = tuple[np.ndarray, np.ndarray]
REGRESSIONS = ("california", "concrete", "energy", "kin8nm", "power", "wine_red")
FRESH = 3000  # rows, to find the truth by


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def noisy(rng: Rng, n: int) -> Data:
    x = rng.normal(size=(n, 5))
    return x, x[:, 0] + np.sin(x[:, 1]) + rng.normal(0, 0.7, n)


def curved(rng: Rng, n: int) -> Data:
    x = rng.uniform(-2, 2, (n, 3))
    return x, x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + rng.normal(0, 0.4, n)


def variants(rng: Rng, x: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, Data, np.ndarray]]:
    """The same evidence in other forms, and the rows that each one holds."""
    every = np.arange(len(y))
    thrice, drawn = every.repeat(3), rng.choice(every, len(y))
    over = np.r_[every, np.flatnonzero(y > np.quantile(y, 0.8)).repeat(3)]
    reading, jitter = rng.normal(0, 0.05, len(thrice)), rng.normal(0, 0.01, x[thrice].shape)
    yield "Each row twice", (x[every.repeat(2)], y[every.repeat(2)]), every
    yield "Three readings", (x[thrice], y[thrice] + reading), every
    yield "Three readings of the inputs too", (x[thrice] + jitter, y[thrice] + reading), every
    yield "Bootstrap", (x[drawn], y[drawn]), np.unique(drawn)
    yield "Top fifth oversampled", (x[over], y[over]), every
    yield "Rows shuffled", (x[order := rng.permutation(every)], y[order]), every


def repeats(seeds: range) -> None:
    header(
        "Rows", "Data", "Test error over the distinct rows' own", "Mean change", "In 90% interval"
    )
    for draw, n in ((noisy, 100), (curved, 200)):
        found: dict[str, list[tuple[float, float]]] = {}
        for seed in seeds:
            rng = np.random.default_rng(seed)
            (x, y), (new, truth) = draw(rng, n), draw(rng, FRESH)

            def trial(
                data: Data, new: np.ndarray = new, truth: np.ndarray = truth, state: int = 0
            ) -> tuple[float, float]:
                model = bpxp.MLPRegressor(random_state=state).fit(*data)
                low, high = model.predict_interval(new)
                error = rms(model.predict(new) - truth) / truth.std()
                return error, np.mean((low <= truth) & (truth <= high))

            plain, units = trial((x, y)), 10.0 ** rng.integers(-3, 4, x.shape[1])
            results = {
                "As they are": (plain, plain),
                "Another seed": (trial((x, y), state=1), plain),
            }
            for name, data, rows in variants(rng, x, y):
                results[name] = trial(data), plain if len(rows) == n else trial((x[rows], y[rows]))
            results["Columns reversed"] = trial((x[:, ::-1], y), new[:, ::-1]), plain
            results["Other units"] = (
                trial((x * units + 7, y * 50), new * units + 7, truth * 50),
                plain,
            )
            for name, ((error, covered), (reference, _)) in results.items():
                found.setdefault(name, []).append((error / reference, covered))
        for name, each in found.items():
            ratio, covered = np.transpose(each)
            row(
                [name, f"{draw.__name__}, {n}", ratio.mean(), abs(ratio - 1).mean(), covered.mean()]
            )


def uneven(seeds: range) -> None:
    header("Noise grows twentyfold", "Rows", "In 90% interval, by fifth of the input")
    shapes = {
        "Along a line": lambda x: 10 * x[:, 0],
        "Beside a wave": lambda x: 4 * np.sin(6 * x[:, 1]),
    }
    for name, signal in shapes.items():
        for n in (200, 1000):
            covered = []
            for rng in map(np.random.default_rng, seeds):
                x = rng.uniform(0, 1, (n + FRESH, 4))
                y = signal(x) + rng.normal(size=len(x)) * (0.1 + 1.9 * x[:, 0])
                low, high = bpxp.MLPRegressor().fit(x[:n], y[:n]).predict_interval(x[n:])
                inside = pd.Series((low <= y[n:]) & (y[n:] <= high))
                covered.append(inside.groupby((5 * x[n:, 0]).astype(int)).mean())
            row([name, n, ", ".join(f"{share:.0%}" for share in np.mean(covered, axis=0))])


def replicates(rng: Rng, n: int) -> pd.DataFrame:
    x, y = noisy(rng, n)
    table = pd.DataFrame((20 * x + 100).round(), columns=list("abcde")).loc[np.arange(n).repeat(3)]
    return table.assign(replicate=[1, 2, 3] * n, y=y.repeat(3) + rng.normal(0, 0.05, 3 * n))


def specimens(rng: Rng, n: int) -> pd.DataFrame:
    (x, y), load = noisy(rng, n), np.tile(np.arange(6) * 1.5, n)
    table = pd.DataFrame(x.round(3), columns=list("abcde")).loc[np.arange(n).repeat(6)]
    return table.assign(load=load, y=y.repeat(6) + np.sqrt(load) + rng.normal(0, 0.05, 6 * n))


def patients(rng: Rng, n: int) -> pd.DataFrame:
    (x, y), who = noisy(rng, n), rng.permutation(np.arange(n).repeat(rng.integers(2, 9, n)))
    table = pd.DataFrame(x[who] + rng.normal(0, 0.2, x[who].shape), columns=list("abcde"))
    table.insert(0, "Patient", [f"P{i}" for i in who])
    return table.assign(y=y[who] + rng.normal(0, 0.2, len(who)))


def walk(rng: Rng) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.DataFrame({"day": np.arange(400), "a": rng.normal(size=400)})
    table["y"] = rng.normal(size=400).cumsum()
    return table[:320], table[320:]


def reported(table: pd.DataFrame, new: pd.DataFrame) -> tuple[float, float, float]:
    """The error that `bpxp train` states for new rows, the true one, and the coverage."""
    said = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        table.to_csv("t.csv", index=False)
        new.to_csv("new.csv", index=False)
        command_line(["train", "t.csv"])
        command_line(["predict", "t-model", "new.csv", "--out", "p.csv"])
        found = pd.read_csv("p.csv")
    stated = re.findall(r"RMSE(?:, later rows)?  +([\d.]+)", said.getvalue())[-1]
    return (
        float(stated),
        rms(found.y - found.predicted_y),
        found.y.between(found.low_y, found.high_y).mean(),
    )


def command(seeds: range) -> None:
    header("bpxp train on", "Reported RMSE", "RMSE on new ones", "Ratio", "In 90% interval")
    cases: dict[str, Callable[[Rng], tuple[pd.DataFrame, pd.DataFrame]]] = {
        "80 triplicates": lambda rng: (replicates(rng, 80), replicates(rng, 500)),
        "40 specimens under 6 loads": lambda rng: (specimens(rng, 40), specimens(rng, 500)),
        "50 patients with 2 to 8 visits": lambda rng: (patients(rng, 50), patients(rng, 500)),
        "320 days of a random walk; then 80": walk,
    }
    for name, make in cases.items():
        each = [reported(*make(np.random.default_rng(seed))) for seed in seeds]
        stated, true, covered = np.mean(each, axis=0)
        row([name, stated, true, stated / true, covered])


def classes(seeds: range) -> None:
    header("Classes", "Rows", "Copies", "Accuracy", "Given over 0.99", "Right among those")
    rules = {
        "Noisy plane": lambda x, e: x[:, 0] + e[:, 0] > 0,
        "Sharp plane": lambda x, e: x[:, 0] + x[:, 1] + 0.2 * e[:, 0] > 0,
        "Ring": lambda x, e: x[:, 0] ** 2 + x[:, 1] ** 2 + 0.4 * e[:, 0] > 1.4,
        "Largest of three": lambda x, e: (x[:, :3] + 0.4 * e).argmax(axis=1),
    }
    for name, rule in rules.items():
        for n, copies in ((50, 1), (150, 1), (150, 3)):
            right, sure = [], []
            for rng in map(np.random.default_rng, seeds):
                x = rng.normal(size=(n + FRESH, 5))
                y, rows = rule(x, rng.normal(size=(len(x), 3))), np.arange(n).repeat(copies)
                model = bpxp.MLPClassifier().fit(x[rows], y[rows])
                right.append(model.predict(x[n:]) == y[n:])
                sure.append(model.predict_proba(x[n:]).max(axis=1) > 0.99)
            among = np.array(right)[np.array(sure)]
            row(
                [
                    name,
                    n,
                    copies,
                    np.mean(right),
                    np.mean(sure),
                    f"{among.mean():.1%}" if among.size else "",
                ]
            )


def interval_score(low: np.ndarray, high: np.ndarray, y: np.ndarray) -> float:
    """The width, plus 2 / 0.1 times any miss (Gneiting and Raftery 2007). Lower is better."""
    return float(np.mean(high - low + 20 * (np.fmax(low - y, 0) + np.fmax(y - high, 0))))


def quantile_boosting(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame) -> Data:
    """MAPIE's conformalised quantile regression, calibrated on a fifth of the rows."""
    from mapie.regression import ConformalizedQuantileRegressor

    encode = prepared("passthrough").fit(x)
    z, n = encode.transform(x), len(y) // 5
    boosting = HistGradientBoostingRegressor(loss="quantile", quantile=0.5, random_state=0)
    model = (
        ConformalizedQuantileRegressor(boosting, 0.9).fit(z[n:], y[n:]).conformalize(z[:n], y[:n])
    )
    ends = model.predict_interval(encode.transform(new))[1]
    return ends[:, 0, 0], ends[:, 1, 0]


def tables(folder: Path) -> None:
    header("Table", "Interval score", "MAPIE's", "Ratio", "In 90% interval", "RMSE")
    for name in REGRESSIONS:
        table, found = pd.read_csv(next(folder.glob(f"{name}.csv*"))), []
        x, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float)
        for train, test in splits(len(y)):
            model, new, truth = (
                bpxp.MLPRegressor().fit(x.iloc[train], y[train]),
                x.iloc[test],
                y[test],
            )
            low, high = model.predict_interval(new)
            peer = interval_score(*quantile_boosting(x.iloc[train], y[train], new), truth)
            inside = np.mean((low <= truth) & (truth <= high))
            found.append(
                [interval_score(low, high, truth), peer, inside, rms(model.predict(new) - truth)]
            )
        ours, peer, covered, error = np.mean(found, axis=0)
        row([name, ours, peer, ours / peer, covered, f"{error:.5g}"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    seeded = {part.__name__: part for part in (repeats, uneven, command, classes)}
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--tables", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    for part in args.parts or [*seeded, *["tables"] * bool(args.tables)]:
        if part in seeded:
            seeded[part](range(args.seeds))
        elif part == "tables" and args.tables:
            tables(args.tables)
        else:
            parser.error(f"A part is one of {', '.join(seeded)}; or tables, with --tables.")


if __name__ == "__main__":
    main()
