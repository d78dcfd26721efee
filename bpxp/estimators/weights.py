"""One network's weights in the user's units, as scikit-learn lays them out."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bpxp.arrays import dense
from bpxp.estimators.base import BaseMLP
from bpxp.estimators.group import Group
from bpxp.estimators.inputs import encode, linear_part


class WithWeights(BaseMLP):
    @property
    def n_networks_(self) -> int:
        check_is_fitted(self)
        return sum(group.network.n_networks for group in self.groups_)

    def _lone(self) -> Group:
        if self.n_networks_ > 1:
            raise AttributeError(
                f"This model is a mean of {self.n_networks_} networks, whose weights are in "
                "estimators_. For one network, set hidden_layer_sizes or n_networks=1."
            )
        return self.groups_[0]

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
        if self._loss().link == "exp":  # s exp(z) = exp(z + log s)
            return np.ones(self.n_outputs_), np.log(self.target_scale_)
        return self.target_scale_, self.target_offset_

    def _assign(self, coefs: Any, intercepts: Any) -> None:
        layers = [np.vstack([b, w]).T.astype(float) for w, b in zip(coefs, intercepts, strict=True)]
        if [a.shape for a in layers] != [a.shape for a in self._unscaled_layers()]:
            raise ValueError(f"coefs_ must have the shapes {[w.shape for w in self.coefs_]}.")
        gain, shift = self._folded_targets()
        layers[-1][:, 0] -= shift
        layers[-1] /= gain[:, None]
        centre, scale = linear_part(self.groups_[0].inputs)
        layers[0][:, 0] += layers[0][:, 1:] @ centre
        layers[0][:, 1:] *= scale
        self.groups_[0].network.weights = layers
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
        return self._over_rows(X, lambda x: dense(encode(x, inputs)) * scale + centre)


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
