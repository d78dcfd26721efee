"""Predictions for rows that the model did not see, and a linear model's for the same rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

MOST_TO_FOLD = 2000  # rows; a fifth of more than this is a fair test by itself


class Trial(NamedTuple):
    """How a model is put to the test."""

    splits: list[tuple[np.ndarray, np.ndarray]]  # positions to learn from, and to predict
    method: str
    caution: str = ""


@dataclass
class Assessment:
    """Outputs are (rows, targets) of values, or (rows, classes) of probabilities."""

    actual: pd.DataFrame
    outputs: np.ndarray
    linear: np.ndarray
    classes: np.ndarray | None
    method: str
    caution: str = ""

    @property
    def errors(self) -> np.ndarray:
        return self.actual.to_numpy() - self.outputs


def plan_test(
    x: pd.DataFrame,
    y: pd.DataFrame,
    classify: bool,
    whole: pd.DataFrame,
    seed: int,
    folds: int | None = None,
    time_order: bool | None = None,
) -> Trial:
    """Split the rows. `whole` has all their columns, of which the first dates give the time."""
    dates = whole.select_dtypes("datetime").iloc[:, :1]
    if time_order and dates.isna().any(axis=None):
        raise ValueError(f"--time-order needs a date in every row of {dates.columns[0]!r}.")
    if dates.size and dates.iloc[:, 0].nunique() < 2:
        dates = dates.iloc[:, :0]
    # The rows of a group stay on one side of every split. In time order, groups count the time.
    if not time_order:
        group = _repeats(x, y)
    else:
        group = pd.factorize(dates.iloc[:, 0], sort=True)[0] if dates.size else np.arange(len(x))
    n, caution = group.max() + 1, ""
    most = n // 2 if time_order else n
    if folds and folds > most:
        raise ValueError(f"These rows make at most {most} folds; give a lower --folds.")
    k = folds or (min(5, most) if len(x) <= MOST_TO_FOLD else 1)
    labels = pd.factorize(y.iloc[:, 0], sort=True)[0] if classify else np.zeros(len(y), int)

    if time_order:
        order = np.argsort(group, kind="stable")
        edges = np.linspace(n - (n // 2 if k > 1 else max(n // 5, 1)), n, k + 1).astype(int)
        edges = np.searchsorted(group[order], edges)
        splits = [(order[: edges[i]], order[edges[i] : edges[i + 1]]) for i in range(k)]
        by = f"by {dates.columns[0]}" if dates.size else "in the file's order"
        method = f"the last {'half' if k > 1 else 'fifth'} {by}, predicted from earlier rows"
    else:  # deal the shuffled rows out, class by class
        first, fold = np.unique(group, return_index=True)[1], np.empty(n, int)
        order = np.lexsort((np.random.default_rng(seed).random(n), labels[first]))
        fold[order] = np.arange(n) % (k if k > 1 else 5)
        splits = [
            (np.flatnonzero(fold[group] != i), np.flatnonzero(fold[group] == i)) for i in range(k)
        ]
        method = f"{k}-fold cross-validation" if k > 1 else "a random fifth of the rows, held out"
        method += ", with repeats of a row kept together" * int(n < len(x))
        if dates.size:
            caution = (
                f"The test mixes earlier and later values of {dates.columns[0]}, so it says "
                "nothing of forecasts. For those, give --time-order."
            )
    if classify and any(np.ptp(labels[learn]) == 0 for learn, _ in splits):
        rare = y.iloc[:, 0].value_counts().index[-1]
        remedy = "leave out --time-order" if time_order else f"add rows of the class “{rare}”"
        raise ValueError(f"The test would leave only one class to learn from; {remedy}.")
    return Trial(splits, method, caution)


def _repeats(x: pd.DataFrame, y: pd.DataFrame) -> np.ndarray:
    """One number for each row and its repeats, which would give its answer away."""
    measured = x.select_dtypes("float")
    if ((measured.nunique() > 10) & (measured % 1 > 0).any()).any():
        rows = x  # the same measurements again: a replicate, whatever its target
    else:
        rows = pd.concat([x, y], axis=1, ignore_index=True)
        if (rows.nunique() <= 10).all():  # among a few levels, rows are equal by chance
            return np.arange(len(x))
    return pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]


def assess(
    fit: Callable[[pd.DataFrame, Any], Any],
    x: pd.DataFrame,
    y: pd.DataFrame,
    classify: bool,
    trial: Trial,
) -> Assessment:
    """Fit afresh for each split, so that a tested row has no say in scaling or in any choice."""
    classes = np.unique(y) if classify else None
    answers = y.iloc[:, 0] if classify else y
    plain = pd.DataFrame({f"x{j}": _plain(column) for j, (_, column) in enumerate(x.items())})

    def outputs(model: Any, rows: pd.DataFrame) -> np.ndarray:
        if classes is None:
            return model.predict(rows).reshape(len(rows), -1)
        probabilities = np.zeros((len(rows), len(classes)))  # a split may lack a rare class
        probabilities[:, np.searchsorted(classes, model.classes_)] = model.predict_proba(rows)
        return probabilities

    ours, linear = [], []
    for learn, held in trial.splits:
        ours.append(outputs(fit(x.iloc[learn], answers.iloc[learn]), x.iloc[held]))
        line = _linear(plain.iloc[learn], answers.iloc[learn], classify)
        linear.append(outputs(line, plain.iloc[held]))
    tested = y.iloc[np.concatenate([held for _, held in trial.splits])]
    return Assessment(
        tested, np.vstack(ours), np.vstack(linear), classes, trial.method, trial.caution
    )


def as_numbers(column: pd.Series) -> np.ndarray:
    """Numbers, booleans or dates as floats; dates in days since 1970, as the estimators count."""
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return column.to_numpy(float, na_value=np.nan)


def _plain(column: pd.Series) -> np.ndarray:
    return column.to_numpy(object, na_value="") if column.dtype.kind == "O" else as_numbers(column)


def _linear(x: pd.DataFrame, y: Any, classify: bool) -> Any:
    """Ridge or logistic regression on standardised numbers and one-hot categories."""
    numbers = list(x.select_dtypes("number"))
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", max_categories=128), x.columns.drop(numbers)),
    )
    ridge = RidgeCV(np.logspace(-6, 4, 11), alpha_per_target=True)
    model = make_pipeline(encode, LogisticRegression(max_iter=300) if classify else ridge)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(x, y)
