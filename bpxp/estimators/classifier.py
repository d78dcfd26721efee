"""The classifier: labels of any type, class weights, and several labels a row."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from bpxp.backend import to_numpy
from bpxp.estimators import columns
from bpxp.estimators.folds import Rows
from bpxp.estimators.inspection import InspectableMLP
from bpxp.nn.losses import LOSSES, Loss


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, InspectableMLP):
    """A neural network, or a mean of several, that predicts labels from a raw table.

    It takes the parameters of scikit-learn's class of the same name, with the same meanings, and
    the further ones of `MLPRegressor`. Those left at "auto" are chosen from the data, and
    `choices_` tells how. A y of several columns of 0 and 1 gives each its own probability.

    Parameters
    ----------
    class_weight : "balanced", or a dict from labels to weights.

    Examples
    --------
    >>> x = [[1.0, "red"], [2.0, "red"], [1.0, "blue"], [None, "blue"]] * 5
    >>> model = MLPClassifier().fit(x, ["stop", "stop", "go", "go"] * 5)
    >>> model.predict([[1.5, "blue"]]).tolist()
    ['go']
    """

    hidden_layer_sizes: Any = "auto"
    activation: Any = "auto"
    class_weight: Any = field(default=None, kw_only=True)

    @available_if(InspectableMLP._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One more epoch on these rows. The first call must name all the `classes`."""
        fitted = self.__sklearn_is_fitted__()
        if classes is None and not fitted:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None:
            classes = np.unique(to_numpy(classes))
            if fitted and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes={classes} is not the same as before: {self.classes_}.")
        if isinstance(self.class_weight, str):
            raise ValueError(
                "One batch cannot tell how to balance classes. Give a class_weight dict."
            )
        return self._partial_fit(X, y, sample_weight, classes=classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, (rows, classes)."""
        p = self._over_rows(X, self._outputs)
        return np.hstack([1 - p, p]) if self.n_outputs_ == 1 else p

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row; with several labels a row, 0 or 1 for each."""
        p = self.predict_proba(X)
        return (p > 0.5).astype(int) if self.multilabel_ else self.classes_[p.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, for arrays of any backend."""
        return super().score(X, *columns.on_host(y, sample_weight))

    def _shaped(self, each_output: np.ndarray) -> np.ndarray:
        both = [-each_output, each_output]
        return np.concatenate(both, axis=1) if self.n_outputs_ == 1 else each_output

    def _labels(self) -> tuple[Any, ...] | None:
        return None if self.multilabel_ else tuple(self.classes_.tolist())

    def _loss(self) -> Loss:
        alone = self.multilabel_ or self.n_outputs_ == 1
        return LOSSES["binary_cross_entropy" if alone else "cross_entropy"]

    def _learn_targets(
        self, y: np.ndarray, weight: np.ndarray | None, names: list[Any], classes: Any = None
    ) -> None:
        self.multilabel_ = y.ndim == 2 and y.shape[1] > 1
        if self.multilabel_:
            self.classes_ = np.arange(y.shape[1])
            names = names if len(names) == y.shape[1] else [f"y{i}" for i in self.classes_]
        else:
            if y.dtype == object and None in columns.cells_of(y.ravel()).tolist():
                raise ValueError("y has blank labels. Drop those rows.")
            assert_all_finite(y, input_name="y")
            check_classification_targets(y)
            self.classes_ = np.unique(y) if classes is None else classes
            if len(self.classes_) < 2:
                raise ValueError(f"y has only one class, {self.classes_[0]}; it needs two or more.")
            names = self.classes_[int(len(self.classes_) == 2) :].tolist()
        self.output_names_, self.n_outputs_ = tuple(map(str, names)), len(names)
        self.target_offset_, self.target_scale_ = np.zeros(len(names)), np.ones(len(names))

    def _encode(
        self, y: np.ndarray, weight: np.ndarray | None, stage: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if self.multilabel_:
            if y.shape[1:] != (self.n_outputs_,) or not np.isin(y, (0, 1)).all():
                raise ValueError(
                    f"With several labels a row, y must be {self.n_outputs_} columns of 0 and 1. "
                    "For several targets of many classes, use MultiOutputClassifier."
                )
            t = y.astype(np.float32)
        else:
            y = y if y.ndim == 1 else column_or_1d(y, warn=True)
            found, known = set(y.tolist()), self.classes_.tolist()
            if not found <= set(known) or (stage == "warm" and len(found) < len(known)):
                raise ValueError(
                    f"y has the classes {sorted(found, key=str)}, but the model has {known}. To "
                    "change its classes, fit it afresh."
                )
            t = (y[:, None] == self.classes_[-self.n_outputs_ :]).astype(np.float32)
        if self.class_weight is not None:
            factor = self._class_factors(y, weight)
            weight = columns.weights(factor if weight is None else factor * weight, len(y))
        return t, weight

    def _class_factors(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        if self.multilabel_:
            return compute_sample_weight(self.class_weight, y)
        index, known = np.searchsorted(self.classes_, y), self.classes_.tolist()
        if self.class_weight == "balanced":
            totals = np.bincount(index, weight)
            return totals.sum() / (np.count_nonzero(totals) * totals[index])
        if not isinstance(self.class_weight, dict) or not self.class_weight.keys() <= set(known):
            raise ValueError(
                f"class_weight must be 'balanced' or a dict with keys among {known}, not "
                f"{self.class_weight!r}."
            )
        return np.array([self.class_weight.get(label, 1.0) for label in known], float)[index]

    @staticmethod
    def _score_outputs(outputs: np.ndarray, rows: Rows) -> float:
        if np.allclose(outputs.sum(axis=1), 1) and outputs.shape[1] > 1:  # one class a row
            right = outputs.argmax(axis=1) == rows.t.argmax(axis=1)
        else:
            right = ((outputs > 0.5) == (rows.t > 0.5)).all(axis=1)
        return float(np.average(right, weights=rows.weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
