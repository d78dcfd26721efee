"""Closed-form steps between the raw columns and a network, and between it and the answers.

To add one, write its class here and list it in `TRANSFORMS`. Prediction, gradients, the model file
and every export then take it as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from bpxp.backend import Array, Namespace

NO_FLOOR = -1e38  # as low as an export in float32 can hold


@dataclass(frozen=True)
class Transform:
    """Entry i of the result is a function of the source's column `columns[i]`.

    Every other field is a *table*: a float64 vector with that function's parameter for each entry.
    Only a field that is marked "whole" is a *list*, of any length, which all the entries share.
    """

    columns: np.ndarray

    def value(self, x: Array, xp: Namespace) -> Array:
        """Written with operators and the elementwise functions of `xp`."""
        raise NotImplementedError

    def slope(self, x: Array, xp: Namespace) -> Array:
        """The derivative of `value` by x."""
        raise NotImplementedError

    def only(self, columns: np.ndarray) -> Self:
        """With just the entries that are functions of these columns."""
        kept = np.isin(self.columns, columns)
        tables = {name: table[kept] for name, table in self.tables.items()}
        return replace(self, columns=self.columns[kept], **tables)

    @property
    def tables(self) -> dict[str, np.ndarray]:
        tables = {f.name: getattr(self, f.name) for f in fields(self)[1:] if not f.metadata}
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def lists(self) -> dict[str, np.ndarray]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.metadata}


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
class Logged(Transform):
    """(log(1 + x / knee) - shift) / scale. It is mirrored below 0, so that any x has a value."""

    knee: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    fill: np.ndarray  # for a blank

    def value(self, x: Array, xp: Namespace) -> Array:
        x = xp.where(xp.isnan(x), self.fill, x)
        size = xp.log1p(xp.abs(x) / self.knee)
        return (xp.where(x < 0, -size, size) - self.shift) / self.scale

    def slope(self, x: Array, xp: Namespace) -> Array:
        return 1 / ((xp.abs(xp.where(xp.isnan(x), self.fill, x)) + self.knee) * self.scale)


class _Squaring(Transform):
    """The square of the transform that it is mixed into."""

    def value(self, x: Array, xp: Namespace) -> Array:
        z = super().value(x, xp)
        return z * z

    def slope(self, x: Array, xp: Namespace) -> Array:
        return 2 * super().value(x, xp) * super().slope(x, xp)


@dataclass(frozen=True)
class ScaledSquared(_Squaring, Scaled):
    """With z and z² as inputs, an exp unit can be a Gaussian."""


@dataclass(frozen=True)
class LoggedSquared(_Squaring, Logged):
    """Likewise."""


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
class LookedUp(Transform):
    """values[start + the category's index]; values[0] for a blank or an unknown category."""

    start: np.ndarray
    values: np.ndarray = field(metadata={"whole": True})

    def value(self, x: Array, xp: Namespace) -> Array:
        index = xp.where(xp.isnan(x), 0.0, xp.where(x < 0, 0.0, self.start + x))
        found = xp.take(self.values, xp.reshape(xp.astype(index, xp.int32), (-1,)), axis=0)
        return xp.reshape(found, x.shape)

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


@dataclass(frozen=True)
class Floored(Rescaled):
    """The same, but never below `floor`."""

    floor: np.ndarray

    def value(self, x: Array, xp: Namespace) -> Array:
        y = super().value(x, xp)
        return xp.where(y < self.floor, self.floor, y)

    def slope(self, x: Array, xp: Namespace) -> Array:
        return xp.where(super().value(x, xp) < self.floor, 0.0, super().slope(x, xp))


# By their tags in a model file, which never change. Nor do the names of their fields.
TRANSFORMS: dict[str, type[Transform]] = {
    "picked": Picked,
    "scaled": Scaled,
    "soft_clipped": SoftClipped,
    "logged": Logged,
    "scaled_squared": ScaledSquared,
    "logged_squared": LoggedSquared,
    "indicators": Indicators,
    "looked_up": LookedUp,
    "rescaled": Rescaled,
    "floored": Floored,
}


def apply(transforms: Sequence[Transform], x: Array, xp: Namespace) -> Array:
    """Their entries end to end, for the rows of x."""
    parts = [each.value(xp.take(x, each.columns, axis=1), xp) for each in transforms]
    return xp.concat(parts, axis=1) if len(parts) > 1 else parts[0]


def slopes(transforms: Sequence[Transform], x: np.ndarray) -> np.ndarray:
    """The derivative of each entry by its column, (rows, entries)."""
    return np.hstack([each.slope(x[:, each.columns], np) for each in transforms])


def squared(transform: Transform) -> Transform:
    """The square of each entry."""
    match transform:
        case Scaled():
            return ScaledSquared(transform.columns, **transform.tables)
        case Logged():
            return LoggedSquared(transform.columns, **transform.tables)
        case LookedUp():
            return replace(transform, values=transform.values**2)
    return transform  # of 0 and 1


def sources(transforms: Sequence[Transform]) -> np.ndarray:
    """The column behind each entry."""
    return np.concatenate([each.columns for each in transforms])


def to_probabilities(classes: int) -> Transform:
    """From a classifier's outputs. Two classes share one, the second's; a lone class needs none."""
    if classes > 2:
        return Picked(np.arange(classes))
    offset, scale = ([1.0, 0.0], [-1.0, 1.0]) if classes == 2 else ([1.0], [0.0])
    return Rescaled(np.zeros(classes, int), np.array(offset), np.array(scale))
