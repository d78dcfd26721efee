"""Checks that the arrays in a file fit one another, made before any is used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bpxp.fitted import Column, FittedModel, Member
from bpxp.fitted.intervals import Intervals
from bpxp.fitted.transforms import Transform, sources

_EXTENT_AXES = {
    **{"influence": "mc", "drift": "mc", "centre": "c", "spread": "c"},
    **{"gaps": "2gc", "axes": "ca", "reach": "2a", "unseen": "2c"},
}


def expect(what: str, array: Any, axes: str, sizes: dict[str, int], kinds: str = "f") -> None:
    """Check an array's shape, given as a letter an axis. A new letter takes the size it finds."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in kinds:
        raise ValueError(f"its {what} should be an array of numbers")
    found = tuple(sizes.setdefault(axis, n) for axis, n in zip(axes, array.shape, strict=False))
    if array.ndim != len(axes) or found != array.shape:
        raise ValueError(f"the shape {array.shape} of its {what} does not fit the rest")


def check_model(model: FittedModel) -> None:
    columns, outputs = len(model.columns), len(model.outputs)
    if not all(isinstance(column, Column) for column in model.columns):
        raise ValueError("its columns are not columns")
    expect("ranges", model.schema.ranges, "c2", {"c": columns, "2": 2})
    for member in model.members:
        _check_member(member, columns)
        _check_transforms([model.scaling], member.model.sizes[-1], outputs)
    if model.intervals:
        _check_intervals(model.intervals, columns, outputs)


def _check_member(member: Member, columns: int) -> None:
    sizes = {"n": member.model.n_weights}
    expect("weights", member.weights, "kn", sizes)
    expect("shares", member.shares, "k", sizes)
    _check_transforms(member.inputs, columns, member.model.sizes[0])


def _check_intervals(intervals: Intervals, columns: int, outputs: int) -> None:
    sizes = {"c": columns, "m": outputs, "2": 2}
    expect("residuals", intervals.residuals, "rm", sizes)
    if intervals.scores is not None or intervals.weights is not None:
        expect("scores", intervals.scores, "sm", sizes)
        expect("scores' weights", intervals.weights, "s", sizes)
    if intervals.noise:
        _check_member(intervals.noise, columns + outputs)
        if intervals.noise.model.sizes[-1] != outputs:
            raise ValueError("its noise does not fit its outputs")
    if intervals.extent:
        for name, axes in _EXTENT_AXES.items():
            expect(name, getattr(intervals.extent, name), axes, sizes)


def _check_transforms(transforms: Sequence[Transform], given: int, entries: int) -> None:
    """They lead from so many numbers to so many entries. Compiled code checks no index."""
    for each in transforms:
        sizes: dict[str, int] = {}
        expect("columns", each.columns, "n", sizes, "i")
        for name, table in each.tables.items():
            expect(name, table, "n", sizes)
    picked = sources(transforms)
    if len(picked) != entries or not ((picked >= 0) & (picked < given)).all():
        raise ValueError("its columns do not fit its networks")
