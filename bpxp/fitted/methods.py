"""The methods that any object gains by having a fitted model: estimators and MATLAB's nets."""

from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np

from bpxp.backend import to_numpy
from bpxp.data.arrays import dense, some_rows
from bpxp.fitted import frames
from bpxp.fitted.cells import cells_of
from bpxp.fitted.member import Use
from bpxp.fitted.model import FittedModel
from bpxp.fitted.schema import Matrix
from bpxp.jit import Engine
from bpxp.network import Network
from bpxp.nn.tasks import Classes, Values

_MOST_TO_SET, _ROWS_TO_RANK_BY = 100, 1000  # columns, each of which costs a pass over the rows


def in_order(y: Any, model: FittedModel) -> Any:
    """A frame of several targets, with its columns as the model has them."""
    outputs = model.outputs
    if len(outputs) == 1 or isinstance(model.task, Classes):
        return y
    unnamed = frames.are_positions([name.removeprefix("y") for name in outputs])
    return frames.by_name(y, outputs, not unnamed, "y")


class ModelMethods:
    def describe(self) -> FittedModel:
        """The whole model, from raw inputs to real answers, as plain data."""
        raise NotImplementedError

    @property
    def _network(self) -> Network:
        """One that it was trained as, which tells where to compute."""
        raise NotImplementedError

    def _matrix(self, X: Any) -> Matrix:
        raise NotImplementedError

    def _targets(self, y: Any) -> np.ndarray:
        return to_numpy(dense(in_order(y, self.describe())))

    def _shaped(self, each_output: np.ndarray) -> np.ndarray:
        """(rows, outputs, ...) as `predict` would shape it."""
        return each_output[:, 0] if each_output.shape[1] == 1 else each_output

    @property
    def _engine(self) -> Engine:
        return self._network.engine

    def _answers(self, X: Any) -> np.ndarray:
        model, x = self.describe(), self._matrix(X)
        if isinstance(X, np.ndarray) and X.dtype == np.float32:
            y = model.answers(x, self._engine, Use(repeated=True, float32=True))
            if np.isfinite(y).all():  # or else float64 may have the range for it
                return y
        return model.answers(x, self._engine, Use(repeated=True))

    def __call__(self, X: Any, /) -> np.ndarray:
        """Values or probabilities, so that ``shap.Explainer`` and the like take the model."""
        model = self.describe()
        return self._shaped(model.answers(model.schema.read(X), self._engine))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for values, and otherwise the share of rows that are classed rightly."""
        from sklearn.metrics import accuracy_score, r2_score

        model, y = self.describe(), self._targets(y)
        found = model.decide(self._answers(X))
        if isinstance(model.task, Classes) and y.ndim == 2:
            y = model.decide(y) if y.shape[1] > 1 else y[:, 0]  # one-hot rows, or a column
        if isinstance(model.task, Values) and y.ndim == 2 and y.shape == found.shape:
            y = cells_of(y.ravel()).astype(float).reshape(y.shape)
            if np.isnan(y).any():  # each target by the rows that have it
                weight = np.ones(len(y)) if sample_weight is None else to_numpy(sample_weight)
                each = zip(np.nan_to_num(y).T, found.T, weight * ~np.isnan(y).T, strict=True)
                return float(np.mean([r2_score(t, a, sample_weight=w) for t, a, w in each]))
        measure = r2_score if isinstance(model.task, Values) else accuracy_score
        weights = None if sample_weight is None else to_numpy(sample_weight)
        return float(measure(y, found, sample_weight=weights))

    def input_gradients(self, X: Any) -> np.ndarray:
        """The derivative of each answer by each column, in real units (dates in days).

        The shape is that of `predict`, or a classifier's `predict_proba`, with an axis for the
        columns added last. Categories have no derivative, and get NaN.
        """
        model = self.describe()
        gradients = model.gradients(self._matrix(X), self._engine)
        gradients[..., model.schema.is_category] = np.nan
        return self._shaped(gradients)

    def rank_inputs(self, X: Any, output: Any = None) -> dict[str, float]:
        """Each column's share of the influence on the answers for these rows, largest first.

        `output` names one of several, to rank by it alone.

        A column's influence is how far the answers move when it is set to its mean, on up to 1,000
        of the rows. Among over 100 columns, its gradient estimates that. For a linear model it is
        the coefficient times the standard deviation.
        """
        model, x = self.describe(), self._matrix(X)
        if x.shape[0] < 2:
            raise ValueError("rank_inputs needs several rows, to see how much each column varies.")
        if output is not None and str(output) not in model.outputs:
            raise ValueError(f"output must be one of {list(model.outputs[:20])}, not {output!r}.")
        which = (
            slice(None)
            if output is None
            else model.scaling.columns[[model.outputs.index(str(output))]]
        )
        if x.shape[1] <= _MOST_TO_SET:
            some = dense(x[some_rows(x.shape[0], _ROWS_TO_RANK_BY)])
            sizes = np.linalg.norm(model.importance(some, self._engine)[which], axis=0)
        elif output is None:
            sizes = model.relevance(x, self._engine)
        else:
            sizes = model.influence(x, self._engine)[which][0]
        shares, names = sizes / (sizes.sum() or 1), model.schema.names
        return {names[i]: float(shares[i]) for i in np.argsort(-shares, kind="stable")}


class ScikitLearnProtocol(ModelMethods):
    """What scikit-learn's tools ask of a model that is not one of its estimators."""

    _LEARNT: ClassVar[tuple[str, ...]]  # the attributes that an unfitted model lacks

    def __sklearn_is_fitted__(self) -> bool:
        return self._LEARNT[0] in vars(self)

    def __sklearn_clone__(self) -> Self:
        """The same settings with nothing learnt, so that no fold sees another's rows."""
        twin = deepcopy(self)
        for name in self._LEARNT:
            vars(twin).pop(name, None)
        return twin

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        targets = TargetTags(required=True, multi_output=True)
        return Tags("regressor", targets, regressor_tags=RegressorTags())
