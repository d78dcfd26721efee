"""Test errors and fit times of the default estimators and their peers, on a folder of tables.

    python benchmarks/accuracy.py FOLDER [--recorded FIGURES.csv] [--tables NAME ...]

Each table is a CSV file, perhaps gzipped, with a header and the target last. A target is classes
if it is text or has two values, or if --classes names its table. Splits are successive
permutations from RandomState(1), with the first 90% for training: five under 2,500 rows, else one.
The error is the RMSE or the share misclassified.

A peer is run unless --recorded has its figures, as a CSV file with the columns table, model, error
and seconds. RealMLP-TD needs pytabkit.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import alone, header, row
from sklearn import ensemble, neural_network
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import bpxp

RECORDED = Path(__file__).parent / "recorded" / "accuracy.csv"


def prepared(model: Any) -> Any:
    """The model, behind imputing, standardising and one-hot encoding."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, model)


def ours(classes: bool) -> Any:
    return bpxp.MLPClassifier() if classes else bpxp.MLPRegressor()


def scikit_learn(classes: bool) -> Any:
    if classes:
        return prepared(neural_network.MLPClassifier(random_state=0))
    network = neural_network.MLPRegressor(random_state=0)
    return prepared(TransformedTargetRegressor(network, transformer=StandardScaler()))


def boosting(classes: bool) -> Any:
    kind = "Classifier" if classes else "Regressor"
    return prepared(getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0))


def realmlp(classes: bool) -> Any:
    kind = getattr(
        import_module("pytabkit"), f"RealMLP_TD_{'Classifier' if classes else 'Regressor'}"
    )
    return make_pipeline(FunctionTransformer(without_blanks), kind(random_state=0, device="cpu"))


def without_blanks(x: pd.DataFrame) -> pd.DataFrame:
    text = x.select_dtypes(exclude="number").columns
    return x.fillna(x.median(numeric_only=True)).astype(dict.fromkeys(text, "category"))


MODELS: dict[str, Callable[[bool], Any]] = {
    "bpxp": ours,
    "scikit-learn MLP": scikit_learn,
    "Gradient boosting": boosting,
    "RealMLP-TD": realmlp,
}


def splits(n: int) -> Iterator[list[np.ndarray]]:
    rng = np.random.RandomState(1)
    for _ in range(5 if n < 2500 else 1):
        yield np.split(rng.permutation(n), [round(0.9 * n)])


def measure(model: str, path: Path, classes: bool) -> pd.Series:
    """Means over the splits. The first fit is this process's first, so it pays for compiling."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    table = pd.read_csv(path)
    x, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
    classes = classes or y.dtype.kind not in "fi" or len(np.unique(y)) == 2
    results = []
    for train, test in splits(len(x)):
        estimator, began = MODELS[model](classes), (time.perf_counter(), time.process_time())
        estimator.fit(x.iloc[train], y[train])
        result = {"seconds": time.perf_counter() - began[0], "cpu": time.process_time() - began[1]}
        answer, truth = np.ravel(estimator.predict(x.iloc[test])), y[test]
        result["error"] = (
            np.mean(answer != truth) if classes else np.mean((answer - truth) ** 2) ** 0.5
        )
        if hasattr(estimator, "predict_interval"):
            low, high = estimator.predict_interval(x.iloc[test], 0.9)
            result["covered"] = np.mean((low <= truth) & (truth <= high))
        results.append(result)
    return pd.DataFrame(results).mean()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recorded", type=Path, default=RECORDED, help="the peers' figures")
    parser.add_argument("--tables", nargs="+", help="only these")
    parser.add_argument("--classes", nargs="+", default=[], help="tables whose numbers are labels")
    args = parser.parse_args()

    paths = {path.name.partition(".csv")[0]: path for path in sorted(args.folder.glob("*.csv*"))}
    if missing := set(args.tables or ()) - set(paths) or not paths:
        parser.error(f"{args.folder} has no {missing if paths else 'CSV files'}")
    found = dict(pd.read_csv(args.recorded, index_col=["table", "model"]).iterrows())
    runnable = [model for model in MODELS if model != "RealMLP-TD" or find_spec("pytabkit")]

    tables = args.tables or list(paths)
    header("Table", *(f"{model}: error (s)" for model in MODELS), "bpxp CPU s", "In 90% interval")
    for name in tables:
        for model in runnable:
            if (name, model) not in found:
                found[name, model] = alone(measure, model, paths[name], name in args.classes)
        each = [found.get((name, model)) for model in MODELS]
        cells = ["" if r is None else f"{r.error:.5g} ({r.seconds:.1f})" for r in each]
        row([name, *cells, *(found[name, "bpxp"].get(key, "") for key in ("cpu", "covered"))])

    results = pd.DataFrame(found).T.loc[tables]
    own = results.xs("bpxp", level=1)
    header("Peer", "Tables", "Error ratio (geometric mean, each in [0.5, 2])", "Total time ratio")
    for model, peer in results.drop("bpxp", level=1).groupby(level=1, sort=False):
        peer = peer.droplevel(1)
        mine = own.loc[peer.index]
        ratios = (mine.error / peer.error).fillna(1).clip(0.5, 2)
        ratio = float(np.exp(np.log(ratios).mean()))
        row([model, len(peer), ratio, float(mine.seconds.sum() / peer.seconds.sum())])
    if "covered" in own:
        print(f"\n90% intervals held {own.covered.mean():.1%} of test rows, averaged over tables.")


if __name__ == "__main__":
    main()
