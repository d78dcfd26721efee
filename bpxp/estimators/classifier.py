"""The classifier: labels of any type, class weights, and several labels a row."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from bpxp.backend import to_numpy
from bpxp.estimators import samples
from bpxp.estimators.base import BaseMLP, Stage
from bpxp.estimators.candidates import Problem
from bpxp.estimators.selection import Unseen
from bpxp.evaluation.calibration import evidence
from bpxp.evaluation.rows import Rows, labels_of
from bpxp.fitted import FittedModel, Schema
from bpxp.fitted.cells import cells_of
from bpxp.fitted.schema import Matrix
from bpxp.fitted.transforms import Picked, Rescaled, to_probabilities
from bpxp.nn.losses import BinaryCrossEntropy, CrossEntropy, Loss
from bpxp.nn.tasks import Classes, Labels


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):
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

    score = BaseMLP.score  # which, unlike the mixin's, takes arrays of any backend

    @available_if(BaseMLP._is_stochastic)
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
        return self._answers(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row; with several labels a row, 0 or 1 for each."""
        return self.describe().decide(self._answers(X))

    @property
    def classes_(self) -> np.ndarray:
        model = self.describe()
        return (
            model.task.labels if isinstance(model.task, Classes) else np.arange(len(model.outputs))
        )

    def _shaped(self, each_output: np.ndarray) -> np.ndarray:
        return each_output

    def _loss(self) -> Loss:
        several = isinstance(self.model_.task, Classes) and len(self.model_.outputs) > 2
        return CrossEntropy() if several else BinaryCrossEntropy()

    def _blank_model(
        self,
        schema: Schema,
        y: np.ndarray,
        weight: np.ndarray | None,
        names: list[Any],
        classes: Any = None,
    ) -> FittedModel:
        if y.ndim == 2 and (k := y.shape[1]) > 1:
            names = names if len(names) == k else [f"y{i}" for i in range(k)]
            return FittedModel(schema, (), Picked(np.arange(k)), tuple(map(str, names)), Labels())
        if y.dtype == object and None in cells_of(y.ravel()).tolist():
            raise ValueError("y has blank labels. Drop those rows.")
        assert_all_finite(y, input_name="y")
        # One row for each class is a table to be learnt by heart, and deserves no warning.
        check_classification_targets(np.repeat(y, 2) if len(y) == len(np.unique(y)) else y)
        labels = np.unique(y) if classes is None else classes
        names = list(map(str, labels.tolist()))
        return FittedModel(schema, (), to_probabilities(len(labels)), tuple(names), Classes(labels))

    def _encode(
        self, y: np.ndarray, weight: np.ndarray | None, stage: Stage
    ) -> tuple[np.ndarray, np.ndarray | None]:
        task, k, factors = self.model_.task, len(self.model_.outputs), None
        if isinstance(task, Classes):
            y = y if y.ndim == 1 else column_or_1d(y, warn=True)
            _check_classes(y, task.labels, stage)
            t = y[:, None] == (task.labels if k > 2 else task.labels[-1:])
            if self.class_weight is not None:
                factors = self._class_factors(y, task.labels, weight)
        elif y.shape[1:] == (k,) and np.isin(y, (0, 1)).all():
            t = y
            if self.class_weight is not None:
                factors = compute_sample_weight(self.class_weight, y)
        else:
            raise ValueError(
                f"With several labels a row, y must be {k} columns of 0 and 1. For several targets "
                "of many classes, use MultiOutputClassifier."
            )
        if factors is not None:
            weight = samples.weights(factors if weight is None else factors * weight, len(y))
        return t.astype(np.float32), weight

    def _class_factors(self, y: np.ndarray, labels: np.ndarray, weight: Any) -> np.ndarray:
        index, known = np.searchsorted(labels, y), labels.tolist()
        if self.class_weight == "balanced":
            totals = np.bincount(index, weight)
            return totals.sum() / (np.count_nonzero(totals) * totals[index])
        if not isinstance(self.class_weight, dict) or not self.class_weight.keys() <= set(known):
            raise ValueError(
                f"class_weight must be 'balanced' or a dict with keys among {known}, not "
                f"{self.class_weight!r}."
            )
        return np.array([self.class_weight.get(label, 1.0) for label in known], float)[index]

    def _calibrate(
        self, tested: Rows, unseen: Unseen, groups: np.ndarray, learnt_from: Matrix | None
    ) -> None:
        if len(held := np.flatnonzero(~np.isnan(unseen.outputs).any(axis=1))):
            errors = (tested.t - unseen.outputs)[held]
            self._hedge(tested.take(held), evidence(errors, labels_of(groups[held]), None).sum())

    def _finish(self, rows: Rows, problem: Problem) -> None:
        if problem.rows_a_case:  # each answer rests on its own rows alone
            self._hedge(rows, problem.rows_a_case)

    def _hedge(self, rows: Rows, n: float) -> None:
        """n rows cannot show more certainty than p <- (n p + the class's frequency) / (n + 1).

        One network is left alone, so that its `coefs_` give its answers.
        """
        if self.n_networks_ == 1:
            return
        doubt, k = 1 / (1 + n), len(self.model_.outputs)
        plain = (
            to_probabilities(k) if isinstance(self.model_.task, Classes) else Picked(np.arange(k))
        )
        usual = plain.value(np.average(rows.t, 0, rows.weights)[plain.columns], np)
        offset, scale = plain.value(np.zeros(k), np), plain.slope(np.zeros(k), np)
        offset = (1 - doubt) * offset + doubt * usual
        scaling = Rescaled(plain.columns, offset, (1 - doubt) * scale)
        self.model_ = replace(self.model_, scaling=scaling)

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


def _check_classes(y: np.ndarray, labels: np.ndarray, stage: Stage) -> None:
    found, known = sorted(set(y.tolist()), key=str), labels.tolist()
    if set(found) <= set(known) and not (stage == "warm" and len(found) < len(known)):
        return
    cause = f"y has the classes {found}, but the model has {known}"
    if stage == "warm":  # scripts know this error by scikit-learn's words for it
        cause = (
            "warm_start can only be used where `y` has the same classes as in the previous call to "
            f"fit. Previously got {labels}, `y` has {np.array(found)}. So {cause}"
        )
    raise ValueError(f"{cause}. To change its classes, fit it afresh.")
