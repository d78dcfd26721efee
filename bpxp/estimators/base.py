"""What the classifier and the regressor share: from X and y to a fitted model."""

import time
import warnings
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from bpxp.data.arrays import dense
from bpxp.estimators import samples
from bpxp.estimators.attributes import FittedAttributes
from bpxp.estimators.candidates import Problem, candidates
from bpxp.estimators.continuing import open_to_training, warm_recipe
from bpxp.estimators.effects import with_effects, without_copies
from bpxp.estimators.group import Builder, Group
from bpxp.estimators.holding_out import read_cv
from bpxp.estimators.planning import Choice, Given, plan
from bpxp.estimators.recipes import Recipe, for_partial_fit
from bpxp.estimators.selection import Contest, Outcome, Unseen
from bpxp.estimators.settings import SOLVERS, STOCHASTIC, Parameters, Settings, read_settings
from bpxp.estimators.tally import Tally
from bpxp.estimators.training import Trainer
from bpxp.evaluation.rows import Rows
from bpxp.evaluation.truth_tables import rows_a_case
from bpxp.fitted import FittedModel, Schema, cells, frames, member
from bpxp.fitted.inputs import Summary, scale_for
from bpxp.fitted.methods import in_order
from bpxp.fitted.schema import Matrix
from bpxp.fitted.transforms import Scaled, sources
from bpxp.nn.losses import Loss, Squared
from bpxp.training.history import Stop
from bpxp.training.stopping import Deadline

Stage = Literal["first", "warm", "more"]
_LEAST_LOGGED = 1e-12  # of the targets' offset; centring has rounded away a smaller one
_ROWS_OF_A_STREAM = 10_000  # that partial_fit sizes its network for, since more are to come


class BaseMLP(Parameters, FittedAttributes, BaseEstimator, ABC):
    __metadata_request__fit: ClassVar = {"groups": True}  # so a search or a pipeline hands them on

    n_features_in_: int
    n_iter_: int
    t_: int  # rows seen
    sparse_: bool  # whether it keeps its inputs sparse, and so does not centre them
    tally_: Tally | None  # while partial_fit is still learning the scaling

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on the rows of X. Rows in `X_val` take the place of those that it would hold out.

        A weight of 2 counts a row twice, and a weight of 0 leaves it out altogether.
        Rows with the same name in `groups`, such as one patient's, are held out together. So are
        rows with the same inputs.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Validation rows need both X_val and y_val.")
        arguments = X, y, sample_weight, groups, (X_val, y_val, sample_weight_val)
        self.__dict__ = (self._fitted_apart(*arguments) or self._fitted(*arguments)).__dict__
        return self

    def _fitted(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        validation: tuple[Any, Any, Any],
        schema: Schema | None = None,
    ) -> Self:
        """A fitted copy, so that an error leaves this one unharmed."""
        X_val, y_val, sample_weight_val = validation
        began, cv = time.time(), read_cv(self.cv, X, y, groups)
        n_splits = len(cv) if isinstance(cv, list) else cv
        settings, idle = read_settings(self, self._solvers(), X_val is not None, n_splits)
        if idle:
            warnings.warn(idle, stacklevel=3)
        warm = settings.warm_start and self.__sklearn_is_fitted__()
        new = copy(self) if warm else self._unfitted()
        stage: Stage = "warm" if warm else "first"
        data, kept = new._rows(X, y, sample_weight, stage, schema)
        if len(slips := new._mistyped(data.x, y, kept)):
            weight = samples.weights(1 if sample_weight is None else sample_weight, len(y))
            weight[slips] = 0
            new = copy(self) if warm else self._unfitted()
            data, kept = new._rows(X, y, weight, stage, schema)
        own = None if X_val is None else new._rows(X_val, y_val, sample_weight_val, "more")[0]
        if groups is not None:
            groups = samples.groups(groups, len(y), kept)
        given = Given(data, kept, groups, cv if isinstance(cv, list) else None, own)
        new._fit(
            given, settings, Deadline(began + settings.time_limit) if settings.time_limit else None
        )
        return new

    def _fit(self, given: Given, settings: Settings, deadline: Deadline | None) -> None:
        rows, own, warm = given.rows, given.validation, self.__sklearn_is_fitted__()
        if warm:
            self._widen_ranges(rows.x)
            self.groups_, fixed, _ = open_to_training(self.groups_, rows)
        before, seed = len(self.history) if warm else 0, self._seed()
        choose = partial(self._choose, settings, len(rows.t))
        is_category = self.model_.schema.is_category
        choice, data, folds, pooled, too_few = plan(given, choose, self._loss(), is_category, seed)
        score = self._score_outputs if settings.early_stopping else None
        trainer = Trainer(data, folds, self.n_jobs, bool(self.verbose), score, deadline)
        if choice.summary:
            contest = self._contest(choice.summary, trainer, settings, pooled.groups, seed)
            outcome = contest.run(choice.problem, choice.recipes)
        else:
            outcome = Outcome(self._train_on(trainer, choice.recipes, fixed))
        self._adopt([group.without_diverged() for group in outcome.groups])

        if own and folds:
            if warm:
                each = [m.blended(member.outputs, own.x) for m in self.model_.members]
                outcome = outcome._replace(outputs=np.sum(each, axis=0))
            first = np.arange(len(own.t))
            self._calibrate(own, outcome.at(first), folds.groups[first], rows.x)
        elif outcome.outputs is not None:
            self._calibrate(rows, outcome.at(pooled.source), pooled.groups[pooled.source], rows.x)
        elif too_few:
            self._calibrate(rows, Unseen(np.nan * rows.t), pooled.groups[pooled.source], rows.x)
        if choice.summary:
            self._finish(rows, choice.problem)
        self.n_iter_ = len(self.history) - before
        self.t_, self.tally_ = self.t_ + self.n_iter_ * len(rows.t), None
        if any(g.cut_short and Stop.EPOCHS in g.history.stops for g in self.groups_):
            warnings.warn(
                f"Maximum iterations ({self.max_iter}) reached, and training has not converged. "
                "Raise max_iter, or leave it out.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _contest(
        self, summary: Summary, trainer: Trainer, settings: Settings, groups: np.ndarray, seed: int
    ) -> Contest:
        build, folds = self._builder(summary, trainer.data, True), trainer.folds
        users = folds if folds and (folds.given or settings.n_splits) else None
        only_best = settings.n_networks is not None
        return Contest(build, trainer, seed, only_best, folds.groups if folds else groups, users)

    def _train_on(self, trainer: Trainer, recipes: list[Recipe], fixed: list[Group]) -> list[Group]:
        data = open_to_training([*self.groups_, *fixed], trainer.data)[2]
        if trainer.folds and trainer.folds.leave_rows_unused:  # the latest are those to go on with
            trainer = replace(trainer, folds=None)
        pairs = zip(self.groups_, recipes, strict=True)
        return [*(replace(trainer, data=data).fit(*pair)[0] for pair in pairs), *fixed]

    def _choose(self, settings: Settings, readings: int, data: Rows) -> Choice:
        if self.__sklearn_is_fitted__():
            problem = self._problem(data, None, settings)
            return Choice(None, problem, [warm_recipe(group, problem) for group in self.groups_])
        summary = Summary(data.x, self.model_.schema, data.weight)
        problem = replace(self._problem(data, summary, settings), readings=readings)
        return Choice(summary, problem, candidates(problem))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **declared: Any) -> Self:
        settings, idle = read_settings(self, STOCHASTIC)
        if self.__sklearn_is_fitted__():
            data = self._rows(X, y, sample_weight, "more", **declared)[0]
            self._warn_of_new_categories(data.x)
        else:
            if settings.early_stopping:
                idle += " early_stopping=True has no effect on partial_fit."
            for name in ("cv", "time_limit"):
                idle += f" {name} has no effect on partial_fit." * (getattr(self, name) is not None)
            if idle:
                warnings.warn(idle.strip(), stacklevel=3)
            new = self._unfitted()
            data = new._rows(X, y, sample_weight, "first", **declared)[0]
            summary = Summary(data.x, new.model_.schema, data.weight)
            summary.effects = with_effects(summary, data, np.arange(len(data.t)))[0]
            alone = replace(settings, n_networks=settings.n_networks or 1)
            problem = replace(new._problem(data, summary, alone), rows=_ROWS_OF_A_STREAM)
            recipe = replace(candidates(problem)[0], steps=None)
            group = new._builder(summary, data, False)(recipe, self._seed())
            group = replace(group, inputs=without_copies(group.inputs, summary))
            choices = for_partial_fit(group.network, settings).choices()
            new.groups_ = [replace(group, choices=choices | {"activation": recipe.activation})]
            new.tally_, self.__dict__ = Tally(), new.__dict__
        if self.tally_:
            data = self._rescale(data, self.tally_)
        learners, fixed, data = open_to_training(self.groups_, data)
        for group in learners:
            Trainer(data).one_epoch(group, for_partial_fit(group.network, settings))
        self.n_iter_, self.t_ = 1, self.t_ + len(data.t)
        self._widen_ranges(data.x)
        self._adopt(learners + fixed)
        return self

    def _rescale(self, data: Rows, before: Tally) -> Rows:
        """Scale by all the rows so far, since a first batch of a row or two has no spread."""
        y, group, k = self._unscaled(data.t), self.groups_[0], data.t.shape[1]
        bulk = self._to_scale_by(y, data.weight)
        tally = before.after(bulk if self.sparse_ else np.hstack([data.x, bulk]), data.weight)
        if tally is before:
            return data
        self.tally_, mean, deviation = None if tally.is_final else tally, tally.mean, tally.spread
        if isinstance(part := group.inputs[0], Scaled) and not self.sparse_:
            centre, scale = mean[part.columns], scale_for(mean, deviation)[part.columns]
            inputs = Scaled(part.columns, centre, scale, centre), *group.inputs[1:]
            self.groups_ = [replace(group, inputs=inputs)]
        return data._replace(t=self._rescale_targets(y, mean[-k:], deviation[-k:]))

    def _warn_of_new_categories(self, x: Matrix) -> None:
        columns = enumerate(self.model_.columns)
        if names := [c.name for i, c in columns if c.categories and cells.UNKNOWN in x[:, i]]:
            warnings.warn(
                f"The columns {names} have new categories, which partial_fit cannot learn. Begin "
                "with a batch that holds each of them twice or more.",
                stacklevel=4,
            )

    def holding(self, model: FittedModel, groups: list[Group]) -> Self:
        # For `compress`: become the estimator of networks that were trained elsewhere.
        self.model_, self.n_features_in_ = model, len(model.columns)
        if model.schema.named:
            self.feature_names_in_ = np.array(model.schema.names, object)
        self.n_iter_, self.t_, self.sparse_, self.tally_ = len(groups[0].history), 0, False, None
        self._adopt(groups)
        return self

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

    def _builder(self, summary: Summary, data: Rows, complete: bool) -> Builder:
        return Builder(self.model_, summary, data.t, self._loss(), self.backend, self.jit, complete)

    def _problem(self, data: Rows, summary: Summary | None, settings: Settings) -> Problem:
        inputs = summary.inputs(None) if summary else self.groups_[0].inputs
        sizes = len(sources(inputs)), len(summary.varying) if summary else 0, data.t.shape[1]
        problem = Problem(len(data.t), *sizes, is_classifier(self), self.sparse_, settings)
        if not (summary and settings.leave_the_model_open):
            return problem
        y, is_category = self._unscaled(data.t), self.model_.schema.is_category
        offset = self._unscaled(0 * data.t[:1])
        return replace(
            problem,
            least_squares=type(self._loss()) is Squared,
            positive=bool((y > _LEAST_LOGGED * abs(offset)).all()),
            rows_a_case=0 if settings.n_splits else rows_a_case(data, is_category, problem.classes),
        )

    def _table(self, X: Any, reset: bool = False) -> Any:
        table = samples.table(X)
        plain = type(table) is np.ndarray and not (reset or hasattr(self, "feature_names_in_"))
        if not (plain and table.shape[1] == self.n_features_in_):  # else there is nothing to check
            validate_data(self, table, reset=reset, skip_check_array=True)
        return table

    def _matrix(self, X: Any) -> Matrix:
        return self.describe().schema.read(self._table(X))

    def _rows(
        self,
        X: Any,
        y: Any,
        weight: Any,
        stage: Stage,
        schema: Schema | None = None,
        **declared: Any,
    ) -> tuple[Rows, np.ndarray]:
        """Checked rows without those of no weight, and their positions in X.

        The "first" fix the columns and targets.
        """
        table = self._table(X, reset=stage == "first")
        names: list[Any] = frames.names(y) or [getattr(y, "name", None)]
        y = samples.targets(y if stage == "first" else in_order(y, self.model_), table.shape)
        weight = None if weight is None else samples.weights(weight, len(y))
        kept = np.arange(len(y))
        if weight is not None and not weight.all():
            kept = np.flatnonzero(weight)
            table, y, weight = frames.rows(table, kept), y[kept], weight[kept]
        if stage == "first":
            self.sparse_, self.t_ = sparse.issparse(table), 0
            self.model_ = self._blank_model(
                schema or Schema.survey(table), y, weight, names, **declared
            )
        x = self.model_.schema.read(table)
        x = sparse.csr_array(x) if self.sparse_ else dense(x)
        data = Rows(x, *self._encode(y, weight, stage))
        if data.weight is not None and not data.weight.all():  # from a class's weight
            data, kept = data.take(np.flatnonzero(data.weight)), kept[data.weights > 0]
        if stage != "first":
            return data, kept
        self._widen_ranges(x)
        schema = self.model_.schema
        empty = [
            c.name
            for c, (low, _) in zip(schema.columns, schema.ranges, strict=True)
            if np.isnan(low) and not c.categories
        ]
        if empty:
            message = "they are wholly blank, or text that never repeats"
            warnings.warn(f"The columns {empty} are unused: {message}.", stacklevel=4)
        return data, kept

    def _widen_ranges(self, x: Matrix) -> None:
        self.model_ = replace(self.model_, schema=self.model_.schema.widened(x))

    # What depends on the kind of target

    @abstractmethod
    def _loss(self) -> Loss: ...

    @abstractmethod
    def _blank_model(
        self, schema: Schema, y: np.ndarray, weight: np.ndarray | None, names: list[Any]
    ) -> FittedModel:
        """A model of these targets that has no members yet."""

    @abstractmethod
    def _encode(
        self, y: np.ndarray, weight: np.ndarray | None, stage: Stage
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """What the networks should output for y, and each row's weight."""

    @staticmethod
    @abstractmethod
    def _score_outputs(outputs: np.ndarray, rows: Rows) -> float:
        """What `score` would give."""

    def _fitted_apart(
        self, X: Any, y: Any, weight: Any, groups: Any, validation: tuple[Any, Any, Any]
    ) -> Self | None:
        """Like `_fitted`, if several targets are better fitted apart; else None."""
        return None

    def _mistyped(self, x: Matrix, y: Any, kept: np.ndarray) -> np.ndarray:
        """The positions of rows to leave out. x holds the rows of y that are `kept`."""
        return kept[:0]

    @abstractmethod
    def _finish(self, rows: Rows, problem: Problem) -> None:
        """Last of all in a first fit: bound the answers, as these rows call for."""

    def _solvers(self) -> tuple[str, ...]:
        return SOLVERS

    def _unscaled(self, t: np.ndarray) -> np.ndarray:
        return t

    def _to_scale_by(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        return y

    def _rescale_targets(
        self, y: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        return y

    @abstractmethod
    def _calibrate(
        self, tested: Rows, unseen: Unseen, groups: np.ndarray, learnt_from: Matrix | None
    ) -> None:
        """Take note of the networks' outputs for rows that they did not train on."""

    def __sklearn_is_fitted__(self) -> bool:
        return "groups_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
