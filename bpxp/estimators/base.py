"""What the classifier and the regressor share: reading rows, fitting, and the networks' mean."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bpxp.arrays import dense
from bpxp.description import Scaled
from bpxp.estimators import columns, rule
from bpxp.estimators.columns import Matrix
from bpxp.estimators.ensemble import Builder, compete
from bpxp.estimators.folds import Rows, choose_folds, with_own_rows
from bpxp.estimators.group import Group
from bpxp.estimators.inputs import Summary, ranges, scale_for, sources
from bpxp.estimators.recipes import for_partial_fit
from bpxp.estimators.settings import SOLVERS, STOCHASTIC, Settings, given_settings, solvers_for
from bpxp.estimators.tally import Tally
from bpxp.estimators.training import Trainer
from bpxp.history import Stop
from bpxp.nn.losses import Huber, Loss


class BaseMLP(Settings, BaseEstimator, ABC):
    n_features_in_: int
    n_outputs_: int
    t_: int  # rows seen
    output_names_: tuple[str, ...]
    target_offset_: np.ndarray
    target_scale_: np.ndarray
    groups_: list[Group]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on the rows of X. Rows in `X_val` take the place of those that it would hold out.

        A weight of 2 counts a row twice, and a weight of 0 leaves it out altogether.
        """
        given = given_settings(self)
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Validation rows need both X_val and y_val.")
        if X_val is not None and given.pop("validation_fraction", None):
            warnings.warn("validation_fraction has no effect with X_val.", stacklevel=2)
        warm = self.warm_start and self.__sklearn_is_fitted__()
        fitted = copy(self) if warm else self._unfitted()  # so that an error leaves self unharmed
        data, summary = fitted._rows(X, y, sample_weight, "warm" if warm else "first")
        own = None if X_val is None else fitted._rows(X_val, y_val, sample_weight_val, "more")[0]
        fitted._fit(data, summary, own, given)
        self.__dict__ = dict(vars(fitted))
        return self

    def _fit(
        self, data: Rows, summary: Summary | None, own: Rows | None, given: dict[str, Any]
    ) -> None:
        # To Bayesian networks, the outliers that Huber's loss is for make all the rows look noisy.
        for_lm = self._loss().smooth and not isinstance(self._loss(), Huber)
        possible = tuple(s for s in SOLVERS if for_lm or not s.endswith("lm"))
        solvers, seed, n = solvers_for(given, possible, True), self._seed(), len(data.t)
        problem = self._problem(data, summary)
        if summary:
            plans = rule.candidates(problem, solvers, given)
        else:
            plans = [rule.for_warm_start(g.recipe, problem, solvers, given) for g in self.groups_]
            self._widen_ranges(data.x)
        folds = choose_folds(data, problem.classes, plans[0], given, seed)
        if folds and data.weight is not None and "alpha" not in given:
            data = data._replace(weight=data.weight / data.weight.mean())  # as evidence, n rows
        if own:
            data, folds = with_own_rows(data, own)
        score = self._score_outputs if given.get("early_stopping") else None
        trainer = Trainer(data, folds, self.n_jobs, bool(self.verbose), score)

        before = 0 if summary else len(self.groups_[0].history)
        build = summary and Builder(
            summary, data.t, self._loss(), self.backend, self.jit, complete=True
        )
        if build and folds:
            self.groups_, *held = compete(plans, build, trainer, seed, "n_networks" in given)
            self._calibrate(*held)
        else:
            if build:
                plans = [replace(plans[0], smoothing=0.0)]
                self.groups_ = [build(plans[0], seed)]
            for group, plan in zip(self.groups_, plans, strict=True):
                trainer.fit(group, plan)
                group.recipe = plan
            self.groups_ = [group.sound() for group in self.groups_]
            self._calibrate(own and sum(g.share * g.outputs(own.x) for g in self.groups_), own)
        self.n_iter_ = len(self.groups_[0].history) - before
        self.t_ += self.n_iter_ * n
        self.tally_: Tally | None = None
        if any(g.recipe.cut_short and Stop.EPOCHS in g.history.stops for g in self.groups_):
            warnings.warn(
                f"Maximum iterations ({self.max_iter}) reached, and training has not converged. "
                "Raise max_iter, or leave it out.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **declared: Any) -> Self:
        given, first = given_settings(self), not self.__sklearn_is_fitted__()
        fitted = self._unfitted() if first else self
        data, summary = fitted._rows(X, y, sample_weight, "first" if first else "more", **declared)
        solver = solvers_for(given, STOCHASTIC, first)[0]
        if summary:
            if given.get("early_stopping"):
                warnings.warn("early_stopping=True has no effect on partial_fit.", stacklevel=3)
            problem = replace(fitted._problem(data, summary), rows=10_000)  # more are to come
            plan = rule.candidates(problem, (solver,), {"n_networks": 1} | given)[0]
            plan = for_partial_fit(replace(plan, steps=None), solver, given)
            build = Builder(summary, data.t, fitted._loss(), self.backend, self.jit, complete=False)
            fitted.groups_, fitted.tally_ = [build(plan, self._seed())], Tally()
            self.__dict__ = dict(vars(fitted))
        elif not self.sparse_ and (new := columns.with_new_categories(data.x, self.columns_)):
            warnings.warn(
                f"The columns {new} have new categories, which partial_fit cannot learn. Begin "
                "with a batch that holds them all.",
                stacklevel=3,
            )
        if self.tally_:
            data = self._rescale(data)
        for group in self.groups_:
            Trainer(data).go_on(group, for_partial_fit(group.recipe, solver, given))
        self.n_iter_, self.t_ = 1, self.t_ + len(data.t)
        self._widen_ranges(data.x)
        self._calibrate(None, None)
        return self

    def _rescale(self, data: Rows) -> Rows:
        """Scale by all the rows so far, since a first batch of a row or two has no spread."""
        assert self.tally_
        y, group = self.target_offset_ + self.target_scale_ * data.t, self.groups_[0]
        bulk = self._to_scale_by(y, data.weight)
        tally = self.tally_.after(bulk if self.sparse_ else np.hstack([data.x, bulk]), data.weight)
        if tally is self.tally_:
            return data
        self.tally_, mean, deviation = None if tally.is_final else tally, tally.mean, tally.spread
        if isinstance(part := group.inputs[0], Scaled) and not self.sparse_:
            centre, scale = mean[part.columns], scale_for(mean, deviation)[part.columns]
            group.inputs = Scaled(part.columns, centre, scale, centre), *group.inputs[1:]
        self._scale_targets(mean[-self.n_outputs_ :], deviation[-self.n_outputs_ :])
        return data._replace(t=(y - self.target_offset_) / self.target_scale_)

    def _is_stochastic(self) -> bool:
        if self.solver not in ("auto", *STOCHASTIC):
            raise AttributeError(f"partial_fit needs solver 'adam' or 'sgd', not {self.solver!r}.")
        return True

    def _unfitted(self) -> Self:
        blank = copy(self)
        blank.__dict__ = {name: v for name, v in vars(self).items() if not name.endswith("_")}
        return blank

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _problem(self, data: Rows, summary: Summary | None) -> rule.Problem:
        inputs = summary.inputs(None) if summary else self.groups_[0].inputs
        sizes = len(sources(inputs)), len(summary.varying) if summary else 0, self.n_outputs_
        return rule.Problem(len(data.t), *sizes, is_classifier(self), self.sparse_)

    def _table(self, X: Any, reset: bool = False) -> Any:
        table = columns.as_table(X)
        plain = type(table) is np.ndarray and not (reset or hasattr(self, "feature_names_in_"))
        if not (plain and table.shape[1] == self.n_features_in_):  # else there is nothing to check
            validate_data(self, table, reset=reset, skip_check_array=True)
        return table

    def _rows(
        self, X: Any, y: Any, weight: Any, stage: str, **declared: Any
    ) -> tuple[Rows, Summary | None]:
        """Checked rows, without those of no weight. The "first" fix the columns and targets."""
        table, first = self._table(X, reset=stage == "first"), stage == "first"
        names = list(getattr(y, "columns", [getattr(y, "name", None)]))
        y = columns.targets(y, table.shape)
        weight = None if weight is None else columns.weights(weight, len(y))
        if weight is not None and not weight.all():
            kept = np.flatnonzero(weight)
            table, y, weight = _safe_indexing(table, kept), y[kept], weight[kept]
        if first:
            self.columns_, self.sparse_ = columns.survey(table), sparse.issparse(table)
            self._learn_targets(y, weight, names, **declared)
        x = columns.read(table, self.columns_)
        data = Rows(
            sparse.csr_array(x) if self.sparse_ else dense(x), *self._encode(y, weight, stage)
        )
        if data.weight is not None and not data.weight.all():  # from a class's weight
            data = data.take(np.flatnonzero(data.weight))
        return data, self._summarise(x, weight) if first else None

    def _summarise(self, x: Matrix, weight: np.ndarray | None) -> Summary:
        summary, names = (
            Summary(x, self.columns_, weight),
            np.array([c.name for c in self.columns_]),
        )
        self.t_ = 0
        self.unused_columns_ = tuple(names[summary.unused].tolist())
        self.input_ranges_ = np.full_like(summary.ranges, np.nan)
        self.input_ranges_[summary.numeric] = summary.ranges[summary.numeric]
        empty = np.isnan(self.input_ranges_[:, 0]) & [not c.categories for c in self.columns_]
        if empty.any():
            warnings.warn(
                f"The columns {names[empty].tolist()} are unused: they are wholly blank, or text "
                "that never repeats.",
                stacklevel=4,
            )
        return summary

    def _widen_ranges(self, x: Matrix) -> None:
        old, new = self.input_ranges_, ranges(x)
        self.input_ranges_ = np.where((new - old) * (-1, 1) > 0, new, old)

    def _matrix(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return columns.read(self._table(X), self.columns_)

    def _over_rows(self, X: Any, function: Callable[[Matrix], Any], repeats: int = 1) -> np.ndarray:
        """A function of the matrix for X, worked out for a run of rows at a time."""
        x = self._matrix(X)
        width = repeats * max(group.network.sizes[0] for group in self.groups_)
        parts = (x[rows] for rows in columns.pieces(x.shape[0], width))
        return np.concatenate([function(part if self.sparse_ else dense(part)) for part in parts])

    def _outputs(self, x: Matrix) -> np.ndarray:
        y = sum(group.share * group.outputs(x) for group in self.groups_)
        return self.target_offset_ + self.target_scale_ * y

    @abstractmethod
    def _loss(self) -> Loss: ...

    @abstractmethod
    def _learn_targets(self, y: np.ndarray, weight: np.ndarray | None, names: list[Any]) -> None:
        """Set the number of outputs, their names, and their offset and scale."""

    @abstractmethod
    def _encode(
        self, y: np.ndarray, weight: np.ndarray | None, stage: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """What the networks should output for y, and each row's weight."""

    @staticmethod
    @abstractmethod
    def _score_outputs(outputs: np.ndarray, rows: Rows) -> float:
        """What `score` would give."""

    def _to_scale_by(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        return y

    def _scale_targets(self, mean: np.ndarray, deviation: np.ndarray) -> None:
        self.target_offset_, self.target_scale_ = np.zeros(len(mean)), np.ones(len(mean))

    def _calibrate(self, outputs: Any, held: Any) -> None:
        """Take note of the outputs for rows that were not trained on; None if there are none."""

    def __sklearn_is_fitted__(self) -> bool:
        return "groups_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
