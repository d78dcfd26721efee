"""What a fitted estimator tells of itself: weights, curves, choices, gradients, a description."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bpxp.description import Description, Indicators
from bpxp.estimators.base import BaseMLP
from bpxp.estimators.group import Group
from bpxp.estimators.inputs import encode, linear_part, slopes, sources
from bpxp.estimators.settings import STOCHASTIC
from bpxp.training import prediction

_SCIKIT_LEARN_NAMES = {"linear": "identity", "sigmoid": "logistic"}


@dataclass(eq=False, repr=False, kw_only=True)
class InspectableMLP(BaseMLP):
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
    def n_networks_(self) -> int:
        check_is_fitted(self)
        return sum(group.network.n_networks for group in self.groups_)

    @property
    def estimators_(self) -> list[Self]:
        """Each network as a fitted estimator of its own. The answer is their mean by `shares_`."""
        check_is_fitted(self)
        members = []
        for group in self.groups_:
            for i in range(group.network.n_networks):
                members.append(member := copy(self))
                member.groups_ = [group.only(slice(i, i + 1))]
                member.groups_[0].share = 1.0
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
    def n_layers_(self) -> int:
        return len(self._lead.network.sizes)

    @property
    def out_activation_(self) -> str:
        name = self._lead.network.model.output.name
        return _SCIKIT_LEARN_NAMES.get(name, name)

    def _curve(self, name: str) -> list[float] | None:
        """The leading group's mean. A network that has stopped keeps its last value."""
        if (table := self._lead.curves.get(name)) is None:
            return None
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
        return int(np.median(self._lead.best_epochs))

    @property
    def stop_reason_(self) -> str:
        return " ".join(dict.fromkeys(self._lead.stops))

    def _lone(self) -> Group:
        if self.n_networks_ > 1:
            raise AttributeError(
                f"This model is a mean of {self.n_networks_} networks, whose weights are in "
                "estimators_. For one network, set hidden_layer_sizes or n_networks=1."
            )
        return self._lead

    def _unscaled_layers(self) -> list[np.ndarray]:
        """Each layer's [b W], with the scaling of inputs and targets folded in."""
        member = self._lone().describe()
        layers = [layer[0] for layer in member.model.split(member.weights, np)]
        centre, scale = linear_part(member.inputs)
        layers[0][:, 1:] /= scale
        layers[0][:, 0] -= layers[0][:, 1:] @ centre
        gain, shift = self._folded_targets()
        layers[-1] *= gain[:, None]
        layers[-1][:, 0] += shift
        for layer in layers:
            layer.flags.writeable = False
        return layers

    def _folded_targets(self) -> tuple[np.ndarray, np.ndarray]:
        if self.out_activation_ == "exp":  # s exp(z) = exp(z + log s)
            return np.ones(self.n_outputs_), np.log(self.target_scale_)
        return self.target_scale_, self.target_offset_

    def _assign(self, coefs: Any, intercepts: Any) -> None:
        layers = [np.vstack([b, w]).T.astype(float) for w, b in zip(coefs, intercepts, strict=True)]
        if [a.shape for a in layers] != [a.shape for a in self._unscaled_layers()]:
            raise ValueError(f"coefs_ must have the shapes {[w.shape for w in self.coefs_]}.")
        gain, shift = self._folded_targets()
        layers[-1][:, 0] -= shift
        layers[-1] /= gain[:, None]
        centre, scale = linear_part(self._lead.inputs)
        layers[0][:, 0] += layers[0][:, 1:] @ centre
        layers[0][:, 1:] *= scale
        self._lead.network.weights = layers
        self._calibrate(None, None)

    @property
    def coefs_(self) -> list[np.ndarray]:
        """One network's (fan_in, fan_out) weights, from `encode(X)` to real units. Assignable."""
        return _Assignable(self, "coefs_", [layer[:, 1:].T for layer in self._unscaled_layers()])

    @coefs_.setter
    def coefs_(self, coefs: Any) -> None:
        self._assign(coefs, self.intercepts_)

    @property
    def intercepts_(self) -> list[np.ndarray]:
        return _Assignable(self, "intercepts_", [layer[:, 0] for layer in self._unscaled_layers()])

    @intercepts_.setter
    def intercepts_(self, intercepts: Any) -> None:
        self._assign(self.coefs_, intercepts)

    def encode(self, X: Any) -> np.ndarray:
        """What one network's `coefs_` apply to: for plain numbers, X itself."""
        inputs = self._lone().inputs
        centre, scale = linear_part(inputs)
        return self._over_rows(X, lambda x: encode(x, inputs) * scale + centre)

    def _by_column(self, x: np.ndarray, factor: Any) -> np.ndarray:
        """The sum over a column's inputs of d output / d input times `factor(x, inputs)`."""
        total = np.zeros((len(x), self.n_outputs_, x.shape[1]))
        for group in self.groups_:
            each = group.evaluate(encode(x, group.inputs), prediction.input_gradients)
            terms = group.share * each.mean(axis=0) * factor(x, group.inputs)[:, None, :]
            np.add.at(total.T, sources(group.inputs), terms.T)
        return total

    def input_gradients(self, X: Any) -> np.ndarray:
        """The derivative of each answer by each column, in real units (dates in days).

        The shape is that of `predict`, or a classifier's `predict_proba`, with an axis for the
        columns added last. Categories have no derivative, and get NaN.
        """
        gradients = self._over_rows(X, lambda x: self._by_column(x, slopes), self.n_outputs_)
        gradients[..., [column.kind == "category" for column in self.columns_]] = np.nan
        return self._shape_gradients(gradients * self.target_scale_[:, None])

    def rank_inputs(self, X: Any) -> dict[str, float]:
        """Each column's share of the influence on the answers for these rows, largest first.

        A column's influence is the mean size of its gradient times its spread in X. A category's
        is that of its indicators' gradients times their departures from their means.
        """
        check_is_fitted(self)
        spreads = self._spreads(X)
        sizes = self._over_rows(
            X, lambda x: abs(self._by_column(x, spreads)).mean(axis=1), self.n_outputs_
        ).sum(axis=0)
        shares = sizes / (sizes.sum() or 1)
        return {self.columns_[i].name: float(shares[i]) for i in np.argsort(-shares, kind="stable")}

    def _spreads(self, X: Any) -> Any:
        from bpxp.estimators import columns
        from bpxp.estimators.inputs import Summary

        matrix = columns.read(self._table(X), self.columns_)
        if matrix.shape[0] < 2:
            raise ValueError("rank_inputs needs several rows, to see how much each column varies.")
        deviation = Summary(matrix, self.columns_, None).deviation
        flags = tuple(part for part in self._lead.inputs if isinstance(part, Indicators))
        usual = self._over_rows(X, lambda x: encode(x, flags)).mean(axis=0) if flags else None

        def spreads(x: np.ndarray, inputs: Any) -> np.ndarray:
            sizes = slopes(x, inputs) * deviation[sources(inputs)]
            if usual is not None:  # indicators come last, and are the same for every group
                sizes[:, -len(usual) :] = encode(x, flags) - usual
            return sizes

        return spreads


class _Assignable(list[np.ndarray]):
    """A list of weights in which assigning an item assigns it in the model."""

    def __init__(self, owner: Any, name: str, items: list[np.ndarray]) -> None:
        super().__init__(items)
        self._owner, self._name = owner, name

    def __setitem__(self, key: Any, value: Any) -> None:
        items = list(getattr(self._owner, self._name))
        items[key] = value
        setattr(self._owner, self._name, items)
        super().__setitem__(key, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (list(self),)


def _choices(group: Group) -> dict[str, Any]:
    recipe = group.recipe
    names = ["solver", "hidden_layer_sizes", "activation", "max_iter", "alpha"]
    if recipe.solver in STOCHASTIC:
        names += ["batch_size", "learning_rate", "learning_rate_init", "dropout", "weight_decay"]
    elif recipe.solver == "bayesian_lm":
        names.remove("alpha")
    inputs = "standardised" if recipe.steps is None else "clipped"
    return {
        "share": group.share,
        "n_networks": group.network.n_networks,
        "inputs": inputs + f", with {recipe.steps} soft steps each" * bool(recipe.steps),
        **{name: getattr(recipe, name) for name in names},
    }
