"""A network's shape, and the layout of its flat weight vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from bpxp.backend import Array, Namespace
from bpxp.nn.activations import Activation, Softmax
from bpxp.nn.losses import Loss


@dataclass(frozen=True)
class Model:
    """All that defines a network but its weights."""

    sizes: tuple[int, ...]
    hidden: tuple[Activation, ...]
    output: Activation | Softmax
    loss: Loss

    @property
    def activations(self) -> tuple[Activation | Softmax, ...]:
        return (*self.hidden, self.output)

    @property
    def fans(self) -> list[tuple[int, int]]:
        """(fan_in, fan_out) of each layer."""
        return list(pairwise(self.sizes))

    @property
    def n_weights(self) -> int:
        return sum(fan_out * (1 + fan_in) for fan_in, fan_out in self.fans)

    @property
    def width(self) -> int:
        """Roughly the numbers that the two passes hold for one sample."""
        return 4 * sum(self.sizes)

    def split(self, w: Array, xp: Namespace) -> list[Array]:
        """Flat vectors as layers of shape (networks, fan_out, 1 + fan_in), bias in column 0."""
        layers, start = [], 0
        for fan_in, fan_out in self.fans:
            stop = start + fan_out * (1 + fan_in)
            layers.append(xp.reshape(w[:, start:stop], (-1, fan_out, 1 + fan_in)))
            start = stop
        return layers

    def join(self, layers: Sequence[Array], xp: Namespace) -> Array:
        """The inverse of `split`."""
        return xp.concat([xp.reshape(layer, (layer.shape[0], -1)) for layer in layers], axis=1)

    def not_bias(self, xp: Namespace) -> Array:
        """A (1, n_weights) mask of the entries that a penalty applies to."""
        rows = [(xp.arange(1 + fan_in) > 0, fan_out) for fan_in, fan_out in self.fans]
        return self.join([xp.tile(row, (1, fan_out, 1)) for row, fan_out in rows], xp)
