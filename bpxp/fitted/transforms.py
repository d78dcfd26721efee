"""Closed-form steps between the raw columns and a network, and between it and the answers.

To add one, write its class here and list it in `TRANSFORMS`. Prediction, gradients, the model file
and every export then take it as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from bpxp.backend import Array, Namespace


@dataclass(frozen=True)
class Transform:
    """Entry i of the result is a function of the source's column `columns[i]`.

    Every other field is a *table*: a float64 vector with that function's parameter for each entry.
    """

    columns: np.ndarray

    def value(self, x: Array, xp: Namespace) -> Array:
        """Written with operators and the elementwise functions of `xp`."""
        raise NotImplementedError

    def slope(self, x: Array, xp: Namespace) -> Array:
        """The derivative of `value` by x."""
        raise NotImplementedError

    @property
    def tables(self) -> dict[str, np.ndarray]:
        tables = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: table for name, table in tables.items() if table is not None}


@dataclass(frozen=True)
class Picked(Transform):
    """The columns as they are."""

    def value(self, x: Array, xp: Namespace) -> Array:
        return x

    def slope(self, x: Array, xp: Namespace) -> Array:
        return xp.ones_like(x)


@dataclass(frozen=True)
class Scaled(Transform):
    """z = (x - centre) / scale. A blank takes the value `fill`, or else makes the answer NaN.

    This stays a step of its own: folded into a bias, a large centre would lose digits.
    """

    centre: np.ndarray
    scale: np.ndarray
    fill: np.ndarray | None

    def value(self, x: Array, xp: Namespace) -> Array:
        x = x if self.fill is None else xp.where(xp.isnan(x), self.fill, x)
        return (x - self.centre) / self.scale

    def slope(self, x: Array, xp: Namespace) -> Array:
        return xp.ones_like(x) / self.scale


@dataclass(frozen=True)
class SoftClipped(Scaled):
    """z / sqrt(1 + (z / limit)²): z near 0, bending to ±limit (Holzmüller et al. 2024)."""

    limit: np.ndarray

    def value(self, x: Array, xp: Namespace) -> Array:
        z = super().value(x, xp)
        reach = z / self.limit
        return z / xp.sqrt(1 + reach * reach)

    def slope(self, x: Array, xp: Namespace) -> Array:
        return (1 + (super().value(x, xp) / self.limit) ** 2) ** -1.5 / self.scale


@dataclass(frozen=True)
class Indicators(Transform):
    """1 where a column holds the category of this index, and else 0. The index -1 is a blank."""

    category: np.ndarray

    def value(self, x: Array, xp: Namespace) -> Array:
        marks_blank = self.category < 0
        matches = xp.astype(~marks_blank & (x == self.category), x.dtype)
        # A choice and not an "or", since a spreadsheet cannot compare a blank's #N/A.
        return xp.where(xp.isnan(x), xp.astype(marks_blank, x.dtype), matches)

    def slope(self, x: Array, xp: Namespace) -> Array:
        return xp.zeros_like(x)


@dataclass(frozen=True)
class Rescaled(Transform):
    """offset + scale * y: from the networks' outputs to real units."""

    offset: np.ndarray
    scale: np.ndarray

    def value(self, x: Array, xp: Namespace) -> Array:
        return self.offset + self.scale * x

    def slope(self, x: Array, xp: Namespace) -> Array:
        return xp.ones_like(x) * self.scale


# By their tags in a model file, which never change. Nor do the names of their fields.
TRANSFORMS: dict[str, type[Transform]] = {
    "picked": Picked,
    "scaled": Scaled,
    "soft_clipped": SoftClipped,
    "indicators": Indicators,
    "rescaled": Rescaled,
}


def apply(transforms: Sequence[Transform], x: Array, xp: Namespace) -> Array:
    """Their entries end to end, for the rows of x."""
    parts = [each.value(xp.take(x, each.columns, axis=1), xp) for each in transforms]
    return xp.concat(parts, axis=1) if len(parts) > 1 else parts[0]


def slopes(transforms: Sequence[Transform], x: np.ndarray) -> np.ndarray:
    """The derivative of each entry by its column, (rows, entries)."""
    return np.hstack([each.slope(x[:, each.columns], np) for each in transforms])


def sources(transforms: Sequence[Transform]) -> np.ndarray:
    """The column behind each entry."""
    return np.concatenate([each.columns for each in transforms])


def to_probabilities(classes: int) -> Transform:
    """From a classifier's outputs. Two classes share one, the second's; a lone class needs none."""
    if classes > 2:
        return Picked(np.arange(classes))
    offset, scale = ([1.0, 0.0], [-1.0, 1.0]) if classes == 2 else ([1.0], [0.0])
    return Rescaled(np.zeros(classes, int), np.array(offset), np.array(scale))
