"""What a fitted estimator tells of itself: choices, curves, gradients and a description."""

import statistics
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bpxp.arrays import dense
from bpxp.description import Description
from bpxp.estimators.group import Group, influence, table_of
from bpxp.estimators.inputs import slopes
from bpxp.estimators.settings import STOCHASTIC
from bpxp.estimators.weights import WithWeights

_SCIKIT_LEARN_NAMES = {"linear": "identity", "sigmoid": "logistic"}


class InspectableMLP(WithWeights):
    def describe(self) -> Description:
        """The whole model, from raw inputs to real answers, as plain data."""
        check_is_fitted(self)
        members = tuple(group.describe() for group in self.groups_)
        scaling = self.target_offset_, self.target_scale_
        return Description(self.columns_, members, self.output_names_, *scaling, self._labels())

    @property
    def _lead(self) -> Group:
        """The group with the largest share."""
        check_is_fitted(self)
        return self.groups_[0]

    @property
    def estimators_(self) -> list[Self]:
        """Each network as a fitted estimator of its own. The answer is their mean by `shares_`."""
        check_is_fitted(self)
        members = []
        for group in self.groups_:
            for i in range(group.network.n_networks):
                members.append(member := copy(self))
                member.groups_ = [replace(group.only([i]), share=1.0)]
                member._calibrate(None, None)
        return members

    @property
    def shares_(self) -> np.ndarray:
        return np.concatenate([member.shares for member in self.describe().members])

    @property
    def choices_(self) -> list[dict[str, Any]]:
        """For each group of like networks, largest share first: what it is and how it learnt."""
        check_is_fitted(self)
        return [_choices(group) for group in self.groups_]

    @property
    def solver_(self) -> str:
        return self._lead.recipe.solver

    @property
    def hidden_layer_sizes_(self) -> tuple[int, ...]:
        return self._lead.network.sizes[1:-1]

    @property
    def activation_(self) -> Any:
        return self._lead.recipe.activation

    @property
    def n_layers_(self) -> int:
        return len(self._lead.network.sizes)

    @property
    def out_activation_(self) -> str:
        name = self._lead.network.model.output.name
        return _SCIKIT_LEARN_NAMES.get(name, name)

    def _curve(self, name: str) -> list[float] | None:
        """The leading group's mean. A network that has stopped keeps its last value."""
        if (table := table_of(self._lead.history).get(name)) is None:
            return None
        table = table[: np.flatnonzero(~np.isnan(table).all(axis=1)).max(initial=-1) + 1]
        latest = np.maximum.accumulate(~np.isnan(table) * np.arange(len(table))[:, None])
        return np.take_along_axis(table, latest, axis=0).mean(axis=1).tolist()

    @property
    def loss_curve_(self) -> list[float]:
        return self._curve("loss") or []

    @property
    def validation_loss_curve_(self) -> list[float] | None:
        return self._curve("validation_loss")

    @property
    def validation_scores_(self) -> list[float] | None:
        return self._curve("validation_score")

    @property
    def best_validation_score_(self) -> float | None:
        return float(np.nanmax(scores)) if (scores := self.validation_scores_) else None

    @property
    def loss_(self) -> float:
        return (self.loss_curve_ or [np.nan])[-1]

    @property
    def best_loss_(self) -> float:
        return min(self.loss_curve_, default=np.nan)

    @property
    def best_epoch_(self) -> int:
        """The epochs behind the weights that were kept: the leading group's median."""
        return int(np.median(self._lead.history.best_epochs))

    @property
    def stop_reason_(self) -> str:
        return str(statistics.mode(self._lead.history.stops))  # the commonest, among several

    def input_gradients(self, X: Any) -> np.ndarray:
        """The derivative of each answer by each column, in real units (dates in days).

        The shape is that of `predict`, or a classifier's `predict_proba`, with an axis for the
        columns added last. Categories have no derivative, and get NaN.
        """

        def gradients(x: Any) -> Any:
            return sum(g.share * g.by_column(x, slopes(dense(x), g.inputs)) for g in self.groups_)

        found = self._over_rows(X, gradients, self.n_networks_ * self.n_outputs_)
        found[..., [column.kind == "category" for column in self.columns_]] = np.nan
        return self._shaped(found * self.target_scale_[:, None])

    def rank_inputs(self, X: Any) -> dict[str, float]:
        """Each column's share of the influence on the answers for these rows, largest first.

        A column's influence is its gradient times its departure from its mean, as a root mean
        square. For a linear model that is its coefficient times its standard deviation.
        """
        x = self._matrix(X)
        if x.shape[0] < 2:
            raise ValueError("rank_inputs needs several rows, to see how much each column varies.")
        sizes = influence(self.groups_, x if self.sparse_ else dense(x))
        shares = sizes / (sizes.sum() or 1)
        return {self.columns_[i].name: float(shares[i]) for i in np.argsort(-shares, kind="stable")}

    def _shaped(self, each_output: np.ndarray) -> np.ndarray:
        return each_output[:, 0] if self.n_outputs_ == 1 else each_output

    def _labels(self) -> tuple[Any, ...] | None:
        return None


def _choices(group: Group) -> dict[str, Any]:
    recipe = group.recipe
    names = ["solver", "hidden_layer_sizes", "activation", "max_iter", "alpha"]
    if recipe.solver in STOCHASTIC:
        names += ["batch_size", "learning_rate", "learning_rate_init", "dropout", "weight_decay"]
    elif recipe.solver == "bayesian_lm":
        names.remove("alpha")
    parts = [len(part.columns) for part in group.inputs if getattr(part, "function", None)]
    inputs = ["standardised", "clipped", f"clipped, with {sum(parts[1:])} soft steps"][len(parts)]
    return {
        "share": group.share,
        "n_networks": group.network.n_networks,
        "inputs": inputs,
        **{name: getattr(recipe, name) for name in names},
    }
