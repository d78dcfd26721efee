"""Predictions for rows that the model did not see, and plain regression's for the same rows."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from bpxp.evaluation.splits import Split
from bpxp.evaluation.trial import Trial

_MOST_FOR_A_QUADRATIC = 12  # numbers, which make 91 terms
_MOST_CATEGORIES = 1000  # of one column; ridge regression's cost is their square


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
    quadratic: np.ndarray | None = None  # a response surface's, if there are few enough inputs
    later: Assessment | None = None  # the same for later rows, if these are a series

    @property
    def models(self) -> dict[str, np.ndarray]:
        """Each one's outputs, by its heading."""
        each = {"This model": self.outputs, "Linear model": self.linear}
        return each if self.quadratic is None else each | {"Quadratic": self.quadratic}

    def only(self, targets: Any) -> Assessment:
        """Of these columns of values."""
        names = ["outputs", "linear"] + ["quadratic"] * (self.quadratic is not None)
        picked = {name: getattr(self, name)[:, targets] for name in names}
        later = self.later and self.later.only(targets)
        return replace(self, actual=self.actual.iloc[:, targets], later=later, **picked)

    @property
    def rows(self) -> np.ndarray:
        """The positions of those tested."""
        return np.concatenate([held for _, held in self.splits])

    @property
    def targets(self) -> np.ndarray:
        """What the outputs would be if they were right."""
        actual = self.actual.to_numpy()
        return actual if self.classes is None else 1.0 * (actual == self.classes)


Fit = Callable[[Sequence[np.ndarray]], Iterable[Any]]  # from sets of rows to a model of each


def assess(fit: Fit, x: pd.DataFrame, y: pd.DataFrame, classify: bool, trial: Trial) -> Assessment:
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

    parts = [y[[name]] for name in y] if y.isna().any(axis=None) else [answers]
    ours, linear, quadratic = (list[np.ndarray]() for _ in range(3))
    numbers = plain.select_dtypes("number").shape[1]
    terms, fewest = math.comb(numbers + 2, 2), min(len(learn) for learn, _ in trial.splits)
    curved = not classify and 0 < numbers <= _MOST_FOR_A_QUADRATIC and terms <= fewest
    models = fit([learn for learn, _ in trial.splits])
    for model, (_, held) in zip(models, trial.splits, strict=True):
        ours.append(outputs(model, x.iloc[held]))
    for learn, held in trial.splits:
        for degree, found in enumerate([linear, quadratic] if curved else [linear], 1):
            each = [
                _polynomial(plain.iloc[learn][known], part.iloc[learn][known], classify, degree)
                for part in parts
                for known in [part.iloc[learn].notna().to_numpy().reshape(len(learn), -1)[:, 0]]
            ]
            found.append(np.hstack([outputs(baseline, plain.iloc[held]) for baseline in each]))
    rows = np.concatenate([held for _, held in trial.splits])
    both, groups = (np.vstack(ours), np.vstack(linear)), trial.groups[rows]
    surface = np.vstack(quadratic) if curved else None
    return Assessment(y.iloc[rows], *both, classes, trial.method, trial.splits, groups, surface)


def as_numbers(column: pd.Series) -> np.ndarray:
    """Numbers, booleans or dates as floats; dates in days since 1970, as the estimators count."""
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return column.to_numpy(float, na_value=np.nan)


def _plain(column: pd.Series) -> np.ndarray:
    return column.to_numpy(object, na_value="") if column.dtype.kind == "O" else as_numbers(column)


def _polynomial(x: pd.DataFrame, y: Any, classify: bool, degree: int) -> Any:
    """Ridge or logistic regression on powers of standardised numbers, and one-hot categories."""
    powers = PolynomialFeatures(degree, include_bias=False)
    numbers = list(x.select_dtypes("number"))
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), powers), numbers),
        (
            OneHotEncoder(handle_unknown="ignore", max_categories=_MOST_CATEGORIES),
            x.columns.drop(numbers),
        ),
    )
    ridge = RidgeCV(np.logspace(-6, 4, 11), alpha_per_target=True)
    model = make_pipeline(encode, LogisticRegression(max_iter=300) if classify else ridge)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(x, y)
