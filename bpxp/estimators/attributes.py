"""What a fitted estimator tells of itself, under scikit-learn's names and a few more."""

import statistics
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from bpxp.common.assignable import AssignableList
from bpxp.data.arrays import dense
from bpxp.estimators import coefs
from bpxp.estimators.group import Group
from bpxp.fitted import Column, FittedModel
from bpxp.fitted.methods import ModelMethods
from bpxp.fitted.transforms import Indicators, Logged, LookedUp, Rescaled, SoftClipped
from bpxp.network import Network
from bpxp.training.history import History, Stop

_SCIKIT_LEARN_NAMES = {"linear": "identity", "sigmoid": "logistic"}


class FittedAttributes(ModelMethods):
    model_: FittedModel  # all that prediction needs
    groups_: list[Group]  # its members as networks that can be trained on, largest share first
    early_stopping: bool | str

    def describe(self) -> FittedModel:
        """The whole model, from raw inputs to real answers, as plain data."""
        if "groups_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def _adopt(self, groups: list[Group]) -> None:
        """Make these the model's members. Any intervals were for other weights, so they go."""
        members = tuple(group.member() for group in groups)
        self.groups_, self.model_ = groups, replace(self.model_, members=members, intervals=None)

    @property
    def _lead(self) -> Group:
        self.describe()
        return self.groups_[0]

    @property
    def _network(self) -> Network:
        return self._lead.network

    # The columns

    @property
    def columns_(self) -> tuple[Column, ...]:
        return self.describe().columns

    @property
    def output_names_(self) -> tuple[str, ...]:
        return self.describe().outputs

    @property
    def input_ranges_(self) -> np.ndarray:
        return self.describe().schema.ranges

    def outside_range(self, X: Any) -> np.ndarray:
        """Whether each row has a number, category or blank beyond those of the training rows."""
        return self.describe().outside_range(self._matrix(X))

    @property
    def unused_columns_(self) -> tuple[str, ...]:
        used = self.input_ranges_[:, 0] < self.input_ranges_[:, 1]
        for member in self.model_.members:
            for each in member.inputs:
                # A lone indicator is only there because a network needs an input.
                used[each.columns] |= isinstance(each, Indicators) and member.model.sizes[0] > 1
                used[each.columns] |= isinstance(each, LookedUp)
        return tuple(c.name for c, is_used in zip(self.columns_, used, strict=True) if not is_used)

    # The networks

    @property
    def estimators_(self) -> list[Self]:
        """Each network as a fitted estimator of its own. The answer is their mean by `shares_`."""
        self.describe()
        members = []
        for group in self.groups_:
            for i in range(group.network.n_networks):
                members.append(member := copy(self))
                member._adopt([replace(group.subset([i]), share=1.0)])
                if group.choices.get("corrects"):  # it adds to the rest, which have the offset
                    scaling = self.model_.scaling
                    bare = Rescaled(
                        scaling.columns, 0 * scaling.tables["scale"], scaling.tables["scale"]
                    )
                    member.model_ = replace(member.model_, scaling=bare)
        return members

    @property
    def shares_(self) -> np.ndarray:
        return np.concatenate([member.shares for member in self.describe().members])

    @property
    def choices_(self) -> list[dict[str, Any]]:
        """For each group of like networks, largest share first: what it is and how it learnt."""
        self.describe()
        return [
            {
                "share": g.share,
                "n_networks": g.network.n_networks,
                "inputs": _inputs(g),
                **g.choices,
            }
            for g in self.groups_
        ]

    n_networks_ = property(lambda self: len(self.shares_))
    solver_ = property(lambda self: self._lead.choices["solver"])
    activation_ = property(lambda self: self._lead.choices["activation"])
    hidden_layer_sizes_ = property(lambda self: self._network.sizes[1:-1])
    n_layers_ = property(lambda self: len(self._network.sizes))
    n_outputs_ = property(lambda self: self._network.sizes[-1])

    @property
    def out_activation_(self) -> str:
        name = self._network.model.output.name
        return _SCIKIT_LEARN_NAMES.get(name, name)

    # Their training: the leading group's mean, in which one that has stopped keeps its last value

    @property
    def history(self) -> History:
        """The record of all the leading group's training."""
        return self._lead.history

    def _curve(self, name: str) -> list[float] | None:
        curve = self.history.mean(name)
        return None if curve is None else curve.tolist()

    loss_curve_ = property(lambda self: self._curve("loss") or [])
    validation_loss_curve_ = property(lambda self: self._curve("validation_loss"))
    loss_ = property(lambda self: (self.loss_curve_ or [np.nan])[-1])
    best_epoch_ = property(lambda self: int(np.median(self.history.best_epochs)))
    stop_reason_ = property(lambda self: str(statistics.mode(self.history.stops)))

    @property
    def validation_scores_(self) -> list[float] | None:
        scores = self._curve("validation_score")
        if self.early_stopping is True and self.history.stop is Stop.DIVERGED:
            return [*(scores or ()), np.nan]  # for the epoch that diverged
        return scores

    @property
    def best_validation_score_(self) -> float | None:
        return float(np.fmax.reduce(scores)) if (scores := self.validation_scores_) else None

    @property
    def best_loss_(self) -> float | None:
        """As in scikit-learn, it is None where `best_validation_score_` takes its place."""
        return None if self.validation_scores_ else min(self.loss_curve_, default=np.nan)

    # One network's weights

    def _lone(self) -> FittedModel:
        if self.n_networks_ > 1:
            raise AttributeError(
                f"This model is a mean of {self.n_networks_} networks, whose weights are in "
                "estimators_. For one network, set hidden_layer_sizes or n_networks=1."
            )
        return self.model_

    @property
    def coefs_(self) -> list[np.ndarray]:
        """One network's (fan_in, fan_out) weights, from `encode(X)` to real units. Assignable."""
        return AssignableList(self, "coefs_", [w[:, 1:].T for w in coefs.unscaled(self._lone())])

    @coefs_.setter
    def coefs_(self, weights: Any) -> None:
        self._assign(weights, self.intercepts_)

    @property
    def intercepts_(self) -> list[np.ndarray]:
        return AssignableList(self, "intercepts_", [w[:, 0] for w in coefs.unscaled(self._lone())])

    @intercepts_.setter
    def intercepts_(self, biases: Any) -> None:
        self._assign(self.coefs_, biases)

    def _assign(self, weights: Any, biases: Any) -> None:
        layers = [np.vstack([b, w]).T.astype(float) for w, b in zip(weights, biases, strict=True)]
        if [a.shape for a in layers] != [a.shape for a in coefs.unscaled(self._lone())]:
            raise ValueError(f"coefs_ must have the shapes {[w.shape for w in self.coefs_]}.")
        self._network.weights = coefs.scaled(self.model_, layers)
        self._adopt(self.groups_)

    def encode(self, X: Any) -> np.ndarray:
        """What one network's `coefs_` apply to: for plain numbers, X itself."""
        return coefs.encode(self._lone(), dense(self._matrix(X)))


def _inputs(group: Group) -> str:
    clipped = [len(each.columns) for each in group.inputs if isinstance(each, SoftClipped)]
    if len(clipped) > 1:
        return f"clipped, with {clipped[1]} soft steps"
    if any(isinstance(each, Logged) for each in group.inputs):
        return "logged"
    return "clipped" if clipped else "standardised"
