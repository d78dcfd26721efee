"""Initial weights, a layer at a time: (fan_out, 1 + fan_in), with the bias in column 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from bpxp.backend import Array, Namespace
from bpxp.common import checks
from bpxp.nn.model import Model


class Draws(Protocol):
    """A source of uniform random numbers, such as NumPy's Generator or RandomState."""

    def uniform(self, low: float, high: float, size: Any) -> Array: ...


@dataclass(frozen=True)
class Xavier:
    """Every entry uniform on ±sqrt(6 / (fan_in + fan_out)) (Glorot and Bengio 2010)."""

    def draw(self, model: Model, rng: Draws, xp: Namespace) -> list[Array]:
        return [
            math.sqrt(6 / (fan_in + fan_out)) * rng.uniform(-1, 1, (fan_out, 1 + fan_in))
            for fan_in, fan_out in model.fans
        ]


@dataclass(frozen=True)
class He:
    """Uniform weights of variance 2 / fan_in, and zero biases (He et al. 2015)."""

    def draw(self, model: Model, rng: Draws, xp: Namespace) -> list[Array]:
        return [
            xp.concat([xp.zeros((fan_out, 1)), rng.uniform(-1, 1, (fan_out, fan_in))], axis=1)
            * math.sqrt(6 / fan_in)
            for fan_in, fan_out in model.fans
        ]


@dataclass(frozen=True)
class NguyenWidrow:
    """Tile the input range with the units' active regions (Nguyen and Widrow 1990).

    Parameters
    ----------
    active : the half-width s of a unit's active region. The default is the activation's own, 2
        for tanh and 4 for sigmoid, as in MATLAB's ``initnw``; 1 gives the textbook's scale.
    ranges : (low, high) for all inputs, or one such pair for each.
    """

    active: float | None = None
    ranges: Sequence[float] | Sequence[Sequence[float]] = (-1.0, 1.0)

    def draw(self, model: Model, rng: Draws, xp: Namespace) -> list[Array]:
        if self.active is not None and not self.active > 0:
            raise ValueError(f"NguyenWidrow's active must be positive, not {self.active!r}.")
        for name in (f.name for f in model.hidden if f.active is None):
            if name != "linear":
                raise ValueError(
                    f"Nguyen-Widrow needs an activation with an active range, and {name!r} has "
                    "none. Use init='he' or 'xavier', or activation='tanh' or 'sigmoid'."
                )
        ranges = xp.asarray(self.ranges, dtype=xp.float64)
        if ranges.shape not in ((2,), (model.sizes[0], 2)) or not xp.all(
            xp.isfinite(ranges) & (ranges[..., :1] <= ranges[..., 1:])
        ):
            raise ValueError(
                f"ranges must be one finite (low, high) pair, or {model.sizes[0]} such pairs."
            )
        layers = []
        for (fan_in, fan_out), f in zip(model.fans, model.activations, strict=True):
            v = rng.uniform(-1, 1, (fan_in, fan_out)).T  # column by column, as MATLAB draws
            if f.active is None:
                layers.append(xp.concat([rng.uniform(-1, 1, (fan_out, 1)), v], axis=1))
            else:
                ranges = xp.broadcast_to(ranges, (fan_in, 2))
                layers.append(_tile(v, self.active or f.active, ranges[:, 0], ranges[:, 1], xp))
            ranges = xp.asarray(getattr(f, "bounds", (-1.0, 1.0)))
        return layers


def _tile(v: Array, active: float, low: Array, high: Array, xp: Namespace) -> Array:
    """Turn random directions into slabs of even thickness, evenly spaced across the range."""
    units, varies = v.shape[0], high > low
    inputs = int(xp.count_nonzero(varies))
    if inputs == 0:
        return xp.concat([v[:, :1], xp.zeros_like(v)], axis=1)
    length = active * 0.7 * units ** (1 / inputs)  # s 0.7 H^(1/N)
    v = xp.where(varies, v, 0.0)
    v = length * v / xp.linalg.vector_norm(v, axis=1, keepdims=True)
    spacing = xp.linspace(-1, 1, units) if units > 1 else xp.zeros(1)
    centres = length * spacing * xp.sign(v[:, int(xp.argmax(varies))])
    w = v / xp.where(varies, (high - low) / 2, 1.0)  # from [-1, 1] to the real ranges
    return xp.concat([(centres - w @ ((high + low) / 2))[:, None], w], axis=1)


Initialiser = Xavier | He | NguyenWidrow
INITIALISERS: dict[str, Initialiser] = {
    "nguyen-widrow": NguyenWidrow(),
    "xavier": Xavier(),
    "he": He(),
}


def chosen(init: str | Initialiser | None, model: Model) -> Initialiser:
    """The one asked for. By default He for the rectifiers, and Xavier for the rest."""
    if init is None:
        rectified = any(f.name in ("relu", "leaky_relu", "silu") for f in model.hidden)
        return He() if rectified else Xavier()
    return init if isinstance(init, Initialiser) else checks.named("init", init, INITIALISERS)
