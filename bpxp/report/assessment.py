"""Predictions for rows that the model did not see, and a linear model's for the same rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bpxp.evaluation.splits import Split
from bpxp.evaluation.trial import Trial


@dataclass
class Assessment:
    """Outputs are (rows, targets) of values, or (rows, classes) of probabilities."""

    actual: pd.DataFrame
    outputs: np.ndarray
    linear: np.ndarray
    classes: np.ndarray | None
    method: str
    splits: list[Split]
    groups: np.ndarray  # a label for each row tested
    later: "Assessment | None" = None  # the same for later rows, if these are a series

    @property
    def rows(self) -> np.ndarray:
        """The positions of those tested."""
        return np.concatenate([held for _, held in self.splits])

    @property
    def targets(self) -> np.ndarray:
        """What the outputs would be if they were right."""
        actual = self.actual.to_numpy()
        return actual if self.classes is None else 1.0 * (actual == self.classes)


def assess(
    fit: Callable[[np.ndarray], Any], x: pd.DataFrame, y: pd.DataFrame, classify: bool, trial: Trial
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
        ours.append(outputs(fit(learn), x.iloc[held]))
        line = _linear(plain.iloc[learn], answers.iloc[learn], classify)
        linear.append(outputs(line, plain.iloc[held]))
    rows = np.concatenate([held for _, held in trial.splits])
    both = np.vstack(ours), np.vstack(linear)
    return Assessment(y.iloc[rows], *both, classes, trial.method, trial.splits, trial.groups[rows])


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
