"""Checks that the arrays in a file fit one another, made before any is used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bpxp.fitted import FittedModel
from bpxp.fitted.transforms import Transform, sources


def expect(what: str, array: Any, axes: str, sizes: dict[str, int], kinds: str = "f") -> None:
    """Check an array's shape, given as a letter an axis. A new letter takes the size it finds."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in kinds:
        raise ValueError(f"its {what} should be an array of numbers")
    found = tuple(sizes.setdefault(axis, n) for axis, n in zip(axes, array.shape, strict=False))
    if array.ndim != len(axes) or found != array.shape:
        raise ValueError(f"the shape {array.shape} of its {what} does not fit the rest")


def check_model(model: FittedModel) -> None:
    columns, outputs = len(model.columns), len(model.outputs)
    expect("ranges", model.schema.ranges, "c2", {"c": columns, "2": 2})
    for member in model.members:
        sizes = {"n": member.model.n_weights}
        expect("weights", member.weights, "kn", sizes)
        expect("shares", member.shares, "k", sizes)
        _check_transforms(member.inputs, columns, member.model.sizes[0])
        _check_transforms([model.scaling], member.model.sizes[-1], outputs)
    if model.intervals:
        expect("residuals", model.intervals.residuals, "rm", {"m": outputs})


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
