"""The regressor: scaled targets, the other losses, and conformal intervals."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from bpxp.common import checks
from bpxp.estimators import apart, samples
from bpxp.estimators.base import BaseMLP, Stage
from bpxp.estimators.candidates import Problem
from bpxp.estimators.selection import Unseen
from bpxp.estimators.settings import SOLVERS, read_settings
from bpxp.evaluation.calibration import calibrated
from bpxp.evaluation.rows import Rows
from bpxp.evaluation.slips import mistyped
from bpxp.evaluation.twins import find_twins, with_twins
from bpxp.fitted import FittedModel, Schema, frames
from bpxp.fitted.cells import cells_of
from bpxp.fitted.inputs import moments, scale_for, skewness, winsorised
from bpxp.fitted.schema import Matrix
from bpxp.fitted.transforms import NO_FLOOR, Floored, Rescaled
from bpxp.nn.losses import LOSSES, Absolute, Huber, Loss, Poisson, Quantile, Squared
from bpxp.nn.tasks import Counts, Values

_MOST_NAMED = 10  # rows, in a warning
# From few runs, each target gets a model of its own: one may be a power law, and the next a plane.
_MOST_ROWS_APART, _MOST_TARGETS_APART = 150, 8
_FEWEST_ZEROS = 5  # among whole numbers, for them to be counts
_SKEWED = 1.0  # the skewness from which a target that is never negative is taken to be bound by 0
_ROUNDING = 1e-12  # of the targets' scale, that scaling and unscaling may move a 0 by
# Centring rounds away the digits of a target under this share of the mean, and its log needs them.
# So such targets are left uncentred, if their mean is within a few deviations of 0 as it is.
_LEAST_CENTRED, _NEAR_ZERO = 1e-8, 3.0
_LOSSES = {
    "squared_error": LOSSES["squared"],
    "absolute_error": LOSSES["absolute"],
    **{name: LOSSES[name] for name in ("squared", "absolute", "huber", "quantile", "poisson")},
}


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP):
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
    outliers : "auto" leaves out, with a warning, the few rows whose target is plainly mistyped.
        "keep" takes every target as true.
    n_networks : how many networks to average.
    cv : a number of folds, or any of scikit-learn's splitters. Each split trains its own networks.
    time_limit : seconds after which `fit` ends its epoch and returns the best model so far.
    n_jobs : how many of joblib's workers to spread them over. The result is the same.
    backend, dtype : where to train, and in which type of number, as for `Network`.
    jit : False runs the maths as plain array calls, as for `Network`.
    precision : "bfloat16" or "tf32" speeds up the training of large networks, as for `Network`.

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
    outliers: str = field(default="auto", kw_only=True)

    score = BaseMLP.score  # which, unlike the mixin's, takes arrays of any backend

    @available_if(BaseMLP._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more epoch on these rows. The first batch fixes the columns' categories."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The answers in the target's units: (rows,) for one target, and else (rows, targets).

        With `return_std`, also the size of error to expect in each, noise included.
        """
        if not return_std:
            return self._shaped(self._answers(X))
        model = self.describe()
        return tuple(map(self._shaped, model.with_deviation(self._matrix(X), self._engine)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of intervals that hold this share of new rows' targets.

        They are conformal: they rest on the errors on rows that the networks did not train on
        (Lei et al. 2018), and are infinite if those are too few to tell. They follow noise that
        varies, and widen away from the training rows.
        """
        model = self.describe()
        low, high = model.interval(self._matrix(X), coverage, self._engine)
        return self._shaped(low), self._shaped(high)

    def calibrate(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Base `predict_interval` on these rows, which must not have been trained on."""
        outputs, (data, kept) = self._scaled(self._answers(X)), self._rows(X, y, None, "more")
        related = find_twins(data, self.model_.schema.is_category)
        if groups is not None:
            related = with_twins(samples.groups(groups, len(outputs), kept), related)
        self._calibrate(data, Unseen(outputs), related, None)
        return self

    @property
    def residuals_(self) -> np.ndarray | None:
        """The errors that the intervals rest on, (rows, targets)."""
        intervals = self.describe().intervals
        return intervals.residuals if intervals else None

    def _fitted_apart(
        self, X: Any, y: Any, weight: Any, groups: Any, validation: tuple[Any, Any, Any]
    ) -> Self | None:
        values: Any = samples.blanks_for_masked(y)
        several = values.ndim == 2 and values.shape[-1] > 1
        if not (several and values.dtype.kind in "fiO"):
            return None
        values = cells_of(values.ravel()).astype(float).reshape(values.shape)
        few = 0 < len(values) <= _MOST_ROWS_APART and values.shape[-1] <= _MOST_TARGETS_APART
        singly = few and self.cv is None and validation[0] is None and self._is_left_open()
        if not (singly or np.isnan(values).any()):
            return None
        names = frames.names(y) or [f"y{i}" for i in range(values.shape[-1])]
        if empty := [name for name, v in zip(names, values.T, strict=True) if np.isnan(v).all()]:
            raise ValueError(f"The targets {empty} are blank in every row. Leave them out.")
        if self.warm_start or validation[0] is not None:
            raise ValueError(
                "With blank targets, leave out warm_start and X_val; or drop those rows."
            )
        whole = self._unfitted()
        sets = list(np.arange(len(names))[:, None]) if singly else apart.alike(values)
        parts = []
        table = whole._table(X, reset=True)
        samples.targets(values, table.shape)
        schema = Schema.survey(table)
        weight = samples.weights(1 if weight is None else weight, len(values))
        for outputs in sets:
            one, known = self._unfitted(), ~np.isnan(values[:, outputs[0]])
            one.time_limit = self.time_limit and self.time_limit / len(sets)
            targets = np.where(known[:, None], values[:, outputs], 0)
            one = one._fitted(X, targets, weight * known, groups, validation, schema)
            model = replace(one.model_, outputs=tuple(names[i] for i in outputs))
            parts.append(apart.Part(outputs, model, one.groups_))
        used = schema.read(table)[np.flatnonzero(weight * ~np.isnan(values).all(axis=1))]
        whole.model_, whole.groups_ = apart.joined(parts, schema.widened(used))
        whole.sparse_ = one.sparse_
        whole.n_iter_ = one.n_iter_
        whole.t_ = one.t_
        whole.tally_ = None
        return whole

    def _is_left_open(self) -> bool:
        squared = type(self._named_loss()) is Squared
        return squared and read_settings(self, self._solvers())[0].leave_the_model_open

    def _named_loss(self) -> Loss:
        if isinstance(self.loss, int | tuple | list):
            raise ValueError(
                "The first argument is the loss, as in scikit-learn. Write "
                f"hidden_layer_sizes={self.loss}."
            )
        return (
            self.loss if isinstance(self.loss, Loss) else checks.named("loss", self.loss, _LOSSES)
        )

    def _loss(self) -> Loss:
        if isinstance(self.loss, Huber):  # whose delta is in the target's units
            return Huber(self.loss.delta / float(self.model_.scaling.tables["scale"].mean()))
        return self._named_loss()

    def _solvers(self) -> tuple[str, ...]:
        # To Bayesian networks, the outliers that Huber's loss is for make all the rows look noisy.
        if (loss := self._named_loss()).smooth and not isinstance(loss, Huber):
            return SOLVERS
        return tuple(solver for solver in SOLVERS if solver not in ("lm", "bayesian_lm"))

    def _blank_model(
        self, schema: Schema, y: np.ndarray, weight: np.ndarray | None, names: list[Any]
    ) -> FittedModel:
        y = _values(y)
        mean, deviation = moments(self._to_scale_by(y, weight), weight)
        least = y.min(axis=0)
        uncentred = (least > 0) & (least < _LEAST_CENTRED * mean) & (mean < _NEAR_ZERO * deviation)
        if uncentred.any() and self._is_left_open():
            mean = np.where(uncentred, 0, mean)
        if len(names) != len(mean) or None in names:
            names = ["y"] if len(mean) == 1 else [f"y{i}" for i in range(len(mean))]
        task = Counts() if isinstance(self._named_loss(), Poisson) else Values()
        return FittedModel(schema, (), self._scaling(mean, deviation), tuple(map(str, names)), task)

    def _mistyped(self, x: Matrix, y: Any, kept: np.ndarray) -> np.ndarray:
        keep = checks.named("outliers", self.outliers, {"auto": False, "keep": True})
        if keep or type(self._named_loss()) is not Squared:  # the others are meant for long tails
            return kept[:0]
        y = _values(samples.blanks_for_masked(y)[kept])
        if len(rows := kept[wild := mistyped(x, y, self.model_.schema.is_category)]):
            shown, wild = rows[:_MOST_NAMED], wild[:_MOST_NAMED]
            worst = y[wild, abs(y[wild] - np.median(y, axis=0)).argmax(axis=1)]
            named = ", ".join(f"{row} ({value:g})" for row, value in zip(shown, worst, strict=True))
            more = f" and {len(rows) - len(shown)} more" if len(rows) > len(shown) else ""
            warnings.warn(
                f"Left out as mistyped, since their targets lie far beyond all the rest: rows "
                f"{named}{more}, counting from 0. Correct them; or, if they are true, pass "
                "outliers='keep'.",
                stacklevel=4,
            )
        return rows

    def _finish(self, rows: Rows, problem: Problem) -> None:
        """Counts, and skewed targets that are never negative, get answers that are not."""
        y, scaling = self._unscaled(rows.t), self.model_.scaling.tables
        rounding = _ROUNDING * scaling["scale"]
        is_zero = abs(y) < rounding
        least, zeros = np.where(is_zero, 0, y).min(axis=0), is_zero.sum(axis=0)
        counts = (abs(y - y.round()) < rounding).all(axis=0) & (zeros >= _FEWEST_ZEROS)
        floored = (least >= 0) & (counts | (skewness(y) > _SKEWED))
        if floored.any() and (problem.settings.leave_the_model_open or self.n_networks_ > 1):
            # A model of the logs stays positive by itself, and may rightly go far below `least`.
            in_logs = all(group.choices.get("logged") for group in self.groups_)
            floor = np.where(floored, 0 if in_logs else least / 2, NO_FLOOR)
            bounded = Floored(np.arange(len(floor)), scaling["offset"], scaling["scale"], floor)
            self.model_ = replace(self.model_, scaling=bounded)

    def _to_scale_by(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        robust = isinstance(self._named_loss(), Absolute | Huber | Quantile)
        return winsorised(y, weight) if robust else y  # or an outlier would flatten all the rest

    def _scaling(self, mean: np.ndarray, deviation: np.ndarray) -> Rescaled:
        offset, scale = mean, scale_for(mean, deviation)
        if isinstance(self.loss, Huber):  # one delta serves all the targets
            scale = np.full_like(scale, scale.mean())
        elif isinstance(self._named_loss(), Poisson):
            offset, scale = np.zeros_like(mean), np.where(mean > 0, mean, 1.0)
        return Rescaled(np.arange(len(mean)), offset, scale)

    def _scaled(self, y: np.ndarray) -> np.ndarray:
        tables = self.model_.scaling.tables
        return (y - tables["offset"]) / tables["scale"]

    def _unscaled(self, t: np.ndarray) -> np.ndarray:
        return self.model_.scaling.value(t, np)

    def _rescale_targets(
        self, y: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        self.model_ = replace(self.model_, scaling=self._scaling(mean, deviation))
        return self._scaled(y)

    def _encode(
        self, y: np.ndarray, weight: np.ndarray | None, stage: Stage
    ) -> tuple[np.ndarray, np.ndarray | None]:
        y, k = _values(y), len(self.model_.outputs)
        if y.shape[1] != k:
            raise ValueError(f"y has {y.shape[1]} columns, but the model has {k}.")
        if isinstance(self.model_.task, Counts) and y.min() < 0:
            raise ValueError(f"The Poisson loss needs counts, but y goes down to {y.min():g}.")
        if isinstance(scaling := self.model_.scaling, Floored):  # which these rows may disprove
            lower = np.where(y.min(axis=0) < 0, NO_FLOOR, np.fmin(scaling.floor, y.min(axis=0) / 2))
            self.model_ = replace(self.model_, scaling=replace(scaling, floor=lower))
        return self._scaled(y), weight

    def _calibrate(
        self, tested: Rows, unseen: Unseen, groups: np.ndarray, learnt_from: Matrix | None
    ) -> None:
        answers, actual = self._unscaled(unseen.outputs), self._unscaled(tested.t)
        rows = tested.x, answers, actual, groups, tested.weight
        self.model_ = calibrated(self.model_, *rows, learnt_from, self._engine, unseen.expected)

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
