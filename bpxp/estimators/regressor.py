"""The regressor: scaled targets, the other losses, and conformal intervals."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from bpxp import checks
from bpxp.estimators.columns import on_host
from bpxp.estimators.folds import Rows
from bpxp.estimators.inputs import moments, reined_in, scale_for
from bpxp.estimators.inspection import InspectableMLP
from bpxp.nn.losses import LOSSES, Absolute, Huber, Loss, Quantile

_LOSSES = {
    "squared_error": LOSSES["squared"],
    "absolute_error": LOSSES["absolute"],
    **{name: LOSSES[name] for name in ("squared", "absolute", "huber", "quantile", "poisson")},
}


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, InspectableMLP):
    """A neural network, or a mean of several, that predicts numbers from a raw table.

    It takes the parameters of scikit-learn's class of the same name, with the same meanings.
    Those left at "auto" are chosen from the data, and `choices_` tells how.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "huber", "poisson", or an object such as
        ``bpxp.Quantile(0.9)`` or ``bpxp.Huber(delta)``, with delta in the target's units.
    hidden_layer_sizes : the units in each hidden layer. Giving them means one network, unless
        `n_networks` says otherwise.
    solver : "adam", "sgd", "lbfgs", "lm" (Levenberg-Marquardt), "bayesian_lm", "scg" or "rprop".
    dropout : the share of hidden units that each sample leaves out.
    n_networks : how many networks to average.
    n_jobs : how many of joblib's workers to spread them over. The result is the same.
    backend, dtype : where to train, and in which precision, as for `Network`.
    jit : False runs the maths as plain array calls, as for `Network`.

    Examples
    --------
    >>> x = np.linspace(0, 360, 60)[:, None]
    >>> model = MLPRegressor().fit(x, 50 * np.sin(np.radians(x[:, 0])))
    >>> round(model.predict([[90]])[0])
    50
    """

    loss: str | Loss = "squared_error"
    hidden_layer_sizes: Any = "auto"
    activation: Any = "auto"

    @available_if(InspectableMLP._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more epoch on these rows. The first batch fixes the columns' categories."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The answers in the target's units: (rows,) for one target, and else (rows, targets)."""
        return self._shaped(self._over_rows(X, self._outputs))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², for arrays of any backend."""
        return super().score(X, *on_host(y, sample_weight))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of intervals that hold this share of new rows' targets.

        They are conformal: their width is a quantile of the errors on rows that the networks
        did not train on (Lei et al. 2018). If those rows are too few to tell, it is infinite.
        """
        check_is_fitted(self)
        coverage = checks.number("coverage", coverage, "(0, 1)")
        if self.residuals_ is None:
            raise ValueError(
                "Intervals need rows that the networks did not train on. Fit with "
                "early_stopping=True or with X_val and y_val, or call calibrate(X, y) on new rows."
            )
        sizes = np.vstack([np.sort(abs(self.residuals_), axis=0), np.full(self.n_outputs_, np.inf)])
        half = sizes[math.ceil(round(coverage * len(sizes), 9)) - 1]
        y = self._over_rows(X, self._outputs)
        least = 0 if self._loss().link == "exp" else -np.inf
        return self._shaped(np.maximum(y - half, least)), self._shaped(y + half)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Base `predict_interval` on these rows, which must not have been trained on."""
        check_is_fitted(self)
        rows = self._rows(X, y, None, "more")[0]
        outputs = self._over_rows(X, self._outputs)
        self._calibrate((outputs - self.target_offset_) / self.target_scale_, rows)
        return self

    def _loss(self) -> Loss:
        if isinstance(self.loss, int | tuple | list):
            raise ValueError(
                "The first argument is the loss, as in scikit-learn. Write "
                f"hidden_layer_sizes={self.loss}."
            )
        if isinstance(self.loss, Huber):
            return Huber(self.loss.delta / float(self.target_scale_.mean()))
        return (
            self.loss if isinstance(self.loss, Loss) else checks.named("loss", self.loss, _LOSSES)
        )

    def _learn_targets(self, y: np.ndarray, weight: np.ndarray | None, names: list[Any]) -> None:
        mean, deviation = moments(self._to_scale_by(_values(y), weight), weight)
        self.n_outputs_ = k = len(mean)
        if len(names) != k or None in names:
            names = ["y"] if k == 1 else [f"y{i}" for i in range(k)]
        self.output_names_ = tuple(map(str, names))
        self._scale_targets(mean, deviation)

    def _to_scale_by(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        loss = self.loss if isinstance(self.loss, Loss) else self._loss()
        robust = isinstance(loss, Absolute | Huber | Quantile)
        return reined_in(y, weight) if robust else y  # or an outlier would flatten all the rest

    def _scale_targets(self, mean: np.ndarray, deviation: np.ndarray) -> None:
        self.target_offset_, self.target_scale_, k = mean, scale_for(mean, deviation), len(mean)
        if isinstance(self.loss, Huber):  # one delta serves all the targets
            self.target_scale_ = np.full(k, self.target_scale_.mean())
        elif self._loss().link == "exp":
            self.target_offset_, self.target_scale_ = np.zeros(k), np.where(mean > 0, mean, 1.0)

    def _encode(
        self, y: np.ndarray, weight: np.ndarray | None, stage: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        y = _values(y)
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} columns, but the model has {self.n_outputs_}.")
        if self._loss().link == "exp" and y.min() < 0:
            raise ValueError(f"The Poisson loss needs counts, but y goes down to {y.min():g}.")
        return (y - self.target_offset_) / self.target_scale_, weight

    def _calibrate(self, outputs: np.ndarray | None, held: Rows | None) -> None:
        self.residuals_ = None
        if held is not None:
            residuals = (held.t - outputs) * self.target_scale_
            self.residuals_ = residuals[~np.isnan(residuals).any(axis=1)]

    @staticmethod
    def _score_outputs(outputs: np.ndarray, rows: Rows) -> float:
        valid = len(outputs) > 1 and np.isfinite(outputs).all()
        return r2_score(rows.t, outputs, sample_weight=rows.weight) if valid else np.nan

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _values(y: np.ndarray) -> np.ndarray:
    if not (y.dtype.kind in "fiub" and np.isfinite(y).all()):
        y = check_array(y, dtype=float, ensure_2d=False, input_name="y")
    return y.astype(float, copy=False).reshape(len(y), -1)
