"""A network's shape, and the layout of its flat weight vector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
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

    @cached_property
    def activations(self) -> tuple[Activation | Softmax, ...]:
        return (*self.hidden, self.output)

    @cached_property
    def changeable(self) -> list[Callable[[Array, Namespace], Array]]:
        """What a user's own activations compute, which may follow numbers outside them."""
        own = (f for f in self.activations if isinstance(f, Activation) and not f.is_built_in)
        return [f.both_ways for f in dict.fromkeys(own)]

    @cached_property
    def fans(self) -> list[tuple[int, int]]:
        """(fan_in, fan_out) of each layer."""
        return list(pairwise(self.sizes))

    @cached_property
    def n_weights(self) -> int:
        return count_weights(self.sizes)

    @cached_property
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
        """A (1, n_weights) mask of the entries that a penalty applies to. `xp` must have views."""
        mask = xp.ones((1, self.n_weights), dtype=xp.bool)
        for layer in self.split(mask, xp):
            layer[..., 0] = False
        return mask


def count_weights(sizes: Sequence[int]) -> int:
    """In layers of these sizes, biases included."""
    return sum(fan_out * (1 + fan_in) for fan_in, fan_out in pairwise(sizes))
