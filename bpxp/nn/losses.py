"""Losses of an output u against a target t, each with its first and second derivative.

Cross-entropy and Poisson losses name a `link`, the output activation that they absorb: their u
is the last layer's sum z, which keeps them exact for huge logits. For the rest u is the output y.
"""

from dataclasses import dataclass
from typing import ClassVar

from bpxp.backend import Array, Namespace
from bpxp.common import checks
from bpxp.nn.activations import SOFTMAX, logistic

_FLOOR = 1e-12  # a saturated output keeps a trace of curvature, so that it can still be moved


class Loss:
    """A loss that treats each output alone. Arrays have shape (networks, outputs, samples)."""

    name: ClassVar[str]
    link: ClassVar[str | None] = None
    smooth: ClassVar[bool] = True  # has a curvature

    def value(self, u: Array, t: Array, xp: Namespace) -> Array:
        raise NotImplementedError

    def gradient(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        """The derivative of sum(weight * value) by u."""
        raise NotImplementedError

    def curvature(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        """h, where the second derivative is the sum over outputs of h d d', d a direction."""
        raise NotImplementedError

    def directions(self, u: Array, unit: Array, xp: Namespace) -> Array:
        """Each output's direction d, given its unit vector."""
        return unit


@dataclass(frozen=True)
class Squared(Loss):
    """(y - t)² / 2."""

    name = "squared"

    def value(self, u: Array, t: Array, xp: Namespace) -> Array:
        return 0.5 * (u - t) ** 2

    def gradient(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return weight * (u - t)

    def curvature(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return weight * xp.ones_like(u)


@dataclass(frozen=True)
class Absolute(Loss):
    """|y - t|, whose minimiser is the median."""

    name = "absolute"
    smooth = False

    def value(self, u: Array, t: Array, xp: Namespace) -> Array:
        return xp.abs(u - t)

    def gradient(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return xp.where(u > t, weight, 0.0) - xp.where(u < t, weight, 0.0)


@dataclass(frozen=True)
class Huber(Loss):
    """Squared error within `delta` of the target and absolute error beyond (Huber 1964)."""

    name = "huber"
    delta: float = 1.0

    def __post_init__(self) -> None:
        checks.numbers(self, delta="(0, inf)")

    def value(self, u: Array, t: Array, xp: Namespace) -> Array:
        size = xp.abs(u - t)
        return xp.where(size > self.delta, self.delta * (size - self.delta / 2), size**2 / 2)

    def gradient(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return self.curvature(u, t, weight, xp) * (u - t)

    def curvature(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        """That of the parabola which touches the loss from above, as in reweighted squares."""
        size = xp.abs(u - t)
        return weight * self.delta / xp.where(size < self.delta, self.delta, size)


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, whose minimiser is the quantile `q` (Koenker and Bassett 1978)."""

    name = "quantile"
    smooth = False
    q: float = 0.5

    def __post_init__(self) -> None:
        checks.numbers(self, q="(0, 1)")

    def value(self, u: Array, t: Array, xp: Namespace) -> Array:
        return xp.where(u > t, (1 - self.q) * (u - t), self.q * (t - u))

    def gradient(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return weight * (xp.astype(u > t, u.dtype) - self.q)


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the Poisson deviance, y - t + t log(t / y), with y = exp(z)."""

    name = "poisson"
    link = "exp"

    def value(self, u: Array, t: Array, xp: Namespace) -> Array:
        return xp.exp(u) - t + t * (xp.log(xp.where(t > 0, t, 1.0)) - u)

    def gradient(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return weight * (xp.exp(u) - t)

    def curvature(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return weight * (xp.exp(u) + _FLOOR)


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """-t log y - (1 - t) log(1 - y) for each output alone, with y = logistic(z)."""

    name = "binary_cross_entropy"
    link = "sigmoid"

    def value(self, u: Array, t: Array, xp: Namespace) -> Array:
        return xp.where(u < 0, 0.0, u) - t * u + xp.log1p(xp.exp(-xp.abs(u)))

    def gradient(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return weight * (logistic(u, xp) - t)

    def curvature(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        y = logistic(u, xp)
        return weight * (y * (1 - y) + _FLOOR)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """-t log y, with y = softmax(z). For one-hot t and unit weights the gradient is y - t."""

    name = "cross_entropy"
    link = "softmax"

    def value(self, u: Array, t: Array, xp: Namespace) -> Array:
        u = u - xp.max(u, axis=-2, keepdims=True)
        return t * (xp.log(xp.sum(xp.exp(u), axis=-2, keepdims=True)) - u)

    def gradient(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return xp.sum(weight * t, axis=-2, keepdims=True) * SOFTMAX.value(u, xp) - weight * t

    def curvature(self, u: Array, t: Array, weight: Array, xp: Namespace) -> Array:
        return xp.sum(weight * t, axis=-2, keepdims=True) * (SOFTMAX.value(u, xp) + _FLOOR)

    def directions(self, u: Array, unit: Array, xp: Namespace) -> Array:
        """diag(y) - y y' is the sum over k of y_k (e_k - y)(e_k - y)'."""
        return unit - SOFTMAX.value(u, xp)


LOSSES: dict[str, Loss] = {
    kind.name: kind()
    for kind in (CrossEntropy, BinaryCrossEntropy, Squared, Absolute, Huber, Quantile, Poisson)
}
