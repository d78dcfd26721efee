"""What the classifier and the regressor share: fitting, and the mean of the networks."""

import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bpxp.backend import to_numpy
from bpxp.description import Column
from bpxp.estimators import columns, recipes
from bpxp.estimators.folds import Folds, blend
from bpxp.estimators.group import Group, Rows
from bpxp.estimators.inputs import Summary, encode, sources
from bpxp.estimators.settings import SOLVERS, STOCHASTIC, Settings, given_settings, solvers_for
from bpxp.history import Stop
from bpxp.network import Network

_FEWEST_TO_FOLD = 8
_FEWEST_TO_SPARE = 200  # rows, for a lone network to give up some unasked
_CELLS_AT_ONCE = 1 << 21


@dataclass(eq=False, repr=False, kw_only=True)
class BaseMLP(Settings, BaseEstimator):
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
        warm = self.warm_start and self.__sklearn_is_fitted__()
        fitted = copy(self) if warm else self._unfitted()  # so that an error leaves self unharmed
        data, summary = fitted._rows(X, y, sample_weight, "warm" if warm else "first")
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Validation rows need both X_val and y_val.")
        own = None if X_val is None else fitted._rows(X_val, y_val, sample_weight_val, "more")[0]
        fitted._fit(data, summary, own, given)
        vars(self).pop("feature_names_in_", None)
        vars(self).update(vars(fitted))
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **declared: Any) -> Self:
        given, first = given_settings(self), not self.__sklearn_is_fitted__()
        fitted = self._unfitted() if first else self
        data, summary = fitted._rows(X, y, sample_weight, "first" if first else "more", **declared)
        solver = solvers_for(given, STOCHASTIC)[0]
        if summary:
            given.setdefault("n_networks", 1)
            recipe = recipes.candidates(fitted._problem(data, summary), (solver,), given)[0]
            recipe = recipes.for_partial_fit(recipe, solver, given)
            fitted.groups_ = [fitted._group(recipe, summary, self._seed(), still=False)]
            vars(self).update(vars(fitted))
        for group in self.groups_:
            group.train(recipes.for_partial_fit(group.recipe, solver, given), data)
        self._finish(data, 1)
        self._calibrate(None, None)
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

    def _table(self, X: Any, reset: bool = False) -> Any:
        table = columns.as_table(X)
        plain = type(table) is np.ndarray and not (reset or hasattr(self, "feature_names_in_"))
        if not (plain and table.shape[1] == self.n_features_in_):
            validate_data(self, table, reset=reset, skip_check_array=True)
        return table

    def _rows(
        self, X: Any, y: Any, weight: Any, stage: str, **declared: Any
    ) -> tuple[Rows, Summary | None]:
        """Checked rows, without those of no weight. The "first" fix the columns and targets."""
        table, first = self._table(X, reset=stage == "first"), stage == "first"
        names, y = getattr(y, "columns", [getattr(y, "name", None)]), _targets(y, table.shape)
        weight = _weights(weight, len(y))
        if weight is not None and not weight.all():
            kept = np.flatnonzero(weight)
            table, y, weight = getattr(table, "iloc", table)[kept], y[kept], weight[kept]
        if first:
            self.columns_: tuple[Column, ...] = columns.survey(table)
            self._learn_targets(y, weight, list(names), **declared)
        x = columns.read(table, self.columns_)
        if not first and sparse.issparse(x) and not self._keeps_zeros():
            x = x.toarray()
        data = Rows(x, *self._encode_targets(y, weight, stage))
        return data, self._summarise(x, weight) if first else None

    def _keeps_zeros(self) -> bool:
        return self.sparse_

    def _summarise(self, x: Any, weight: np.ndarray | None) -> Summary:
        summary, names = Summary(x, self.columns_, weight), [c.name for c in self.columns_]
        self.sparse_, self.t_ = sparse.issparse(x), 0
        self.input_ranges_ = np.column_stack([summary.low, summary.high])
        self.input_ranges_[[c.kind == "category" for c in self.columns_]] = np.nan
        self.unused_columns_ = tuple(names[i] for i in np.flatnonzero(summary.unused))
        empty = [
            c.name
            for c, low in zip(self.columns_, summary.low, strict=True)
            if np.isnan(low) or (c.kind == "category" and not c.categories)
        ]
        if empty:
            warnings.warn(
                f"These columns are blank, or text that never repeats, and go unused: {empty}.",
                stacklevel=4,
            )
        return summary

    def _problem(self, data: Rows, summary: Summary) -> recipes.Problem:
        sizes = len(sources(summary.inputs(None))), len(summary.numeric), data.t.shape[1]
        return recipes.Problem(len(data.t), *sizes, is_classifier(self), self.sparse_)

    def _group(self, recipe: recipes.Recipe, summary: Summary, seed: int, still: bool) -> Group:
        """New networks. If `still`, those inputs that never vary get weights of 0, which stay."""
        inputs = summary.inputs(recipe.steps)
        sizes = len(sources(inputs)), *recipe.hidden_layer_sizes, self.n_outputs_
        network = Network(
            sizes,
            recipe.activation,
            loss=self._loss(),
            init="xavier",
            n_networks=recipe.n_networks,
            backend=self.backend,
            dtype=recipe.dtype,
            seed=seed,
        )
        if still and summary.unused.any():
            first = to_numpy(network.weights[0]).copy()
            first[..., 1:] *= ~summary.unused[sources(inputs)]
            network.weights[0] = first
        return Group(recipe, inputs, network)

    def _fit(
        self, data: Rows, summary: Summary | None, own: Rows | None, given: dict[str, Any]
    ) -> None:
        smooth = self._loss().smooth
        solvers = solvers_for(given, tuple(s for s in SOLVERS if smooth or "lm" not in s))
        seed = self._seed()
        if summary:
            plans = recipes.candidates(self._problem(data, summary), solvers, given)
        else:
            plans = [recipes.obeying(group.recipe, given) for group in self.groups_]
        data, folds = self._folds(data, own, plans, given, seed)
        if summary:
            plans = plans if folds else plans[:1]
            self.groups_: list[Group] = [
                self._group(plan, summary, seed + i, still=True) for i, plan in enumerate(plans)
            ]
        score = self._score_outputs if given.get("early_stopping") else None
        before = [len(group.curves.get("loss", ())) for group in self.groups_]
        for plan, group in zip(plans, self.groups_, strict=True):
            group.train(plan, data, folds, self.n_jobs, bool(self.verbose), score)
        epochs = [len(g.curves["loss"]) - n for g, n in zip(self.groups_, before, strict=True)]
        self._finish(data, max(epochs))
        self.held_out_errors_: dict[str, float] = {}
        if folds is None or not summary:
            self._calibrate(None, None)
        else:
            self._weigh(data, folds, "n_networks" in given)
        if any(g.recipe.cut_short and Stop.EPOCHS.value in g.stops for g in self.groups_):
            warnings.warn(
                f"Maximum iterations ({self.max_iter}) reached, and training has not converged. "
                "Raise max_iter, or leave it out.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _folds(
        self, data: Rows, own: Rows | None, plans: list[Any], given: dict[str, Any], seed: int
    ) -> tuple[Rows, Folds | None]:
        n, k = len(data.t), plans[0].n_networks
        if own is not None:
            weights = [np.ones(len(r.t)) if r.weight is None else r.weight for r in (own, data)]
            x = (sparse.vstack if self.sparse_ else np.vstack)([own.x, data.x])
            data = Rows(x, np.vstack([own.t, data.t]), np.concatenate(weights))
            return data, Folds(np.arange(len(data.t)), len(own.t), 0)
        if not given.get("early_stopping", k > 1) or n < _FEWEST_TO_FOLD:
            return data, None
        size = int(np.clip(n * given.get("validation_fraction", 1 / np.clip(k, 5, 10)), 1, n - 2))
        strata = (
            data.t.argmax(axis=1) if is_classifier(self) and self.n_outputs_ > 1 else data.t[:, 0]
        )
        return data, Folds.spread(strata, size, 0 if self.sparse_ else size, seed)

    def _weigh(self, data: Rows, folds: Folds, one_group: bool) -> None:
        """Share out the answer among the candidates, by their errors on rows held out."""
        rows, outputs = zip(*(group.held_out(data.x, folds) for group in self.groups_), strict=True)
        held, loss = data.take(rows[0]), self._loss()

        def error(y: np.ndarray) -> float:
            terms = (y - held.t) ** 2 if loss.link else loss.value(y, held.t, np)
            return float(
                np.nan_to_num(np.average(terms.sum(axis=1), weights=held.weight), nan=np.inf)
            )

        errors = list(map(error, outputs))
        shares = (
            np.eye(len(errors))[np.argmin(errors)] if one_group else blend(np.array(outputs), error)
        )
        self._calibrate(np.tensordot(shares, outputs, 1), held)
        for group, share in zip(self.groups_, shares, strict=True):
            group.share = float(share)
        self.groups_ = sorted((g for g in self.groups_ if g.share), key=lambda g: -g.share)

    def _finish(self, data: Rows, epochs: int) -> None:
        self.n_iter_, self.t_ = epochs, self.t_ + epochs * len(data.t)

    def _over_rows(
        self, X: Any, function: Callable[[np.ndarray], np.ndarray], repeats: int = 1
    ) -> np.ndarray:
        """A function of the matrix for X, worked out for a run of rows at a time."""
        check_is_fitted(self)
        x = columns.read(self._table(X), self.columns_)
        step = max(
            1, _CELLS_AT_ONCE // repeats // max(group.network.sizes[0] for group in self.groups_)
        )
        parts = (x[start : start + step] for start in range(0, x.shape[0], step))
        return np.concatenate([function(p.toarray() if sparse.issparse(p) else p) for p in parts])

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        y = sum(g.share * g.evaluate(encode(x, g.inputs)).mean(axis=0) for g in self.groups_)
        return self.target_offset_ + self.target_scale_ * y

    def __sklearn_is_fitted__(self) -> bool:
        return "groups_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _targets(y: Any, shape: tuple[int, int]) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = y.toarray() if sparse.issparse(y) else to_numpy(y)
    if y.ndim not in (1, 2) or len(y) != shape[0] or not y.size:
        hint = "Each needs one row a sample."
        if shape[1] in y.shape or shape[0] in y.shape:
            hint = "If samples are in columns, pass the transpose (.T), which fits."
        raise ValueError(
            f"Found inconsistent numbers of samples: X has shape {shape} and y {y.shape}. {hint}"
        )
    return y


def _weights(weight: Any, rows: int) -> np.ndarray | None:
    if weight is None:
        return None
    weight = to_numpy(weight).astype(float)
    if weight.shape not in ((), (rows,)):
        raise ValueError(f"sample_weight has shape {weight.shape}; it needs ({rows},).")
    if not (np.isfinite(weight).all() and weight.min() >= 0):
        raise ValueError("sample_weight must be finite and not negative.")
    if not weight.any():
        raise ValueError("sample_weight must have at least one weight that is not zero.")
    return np.full(rows, weight)
