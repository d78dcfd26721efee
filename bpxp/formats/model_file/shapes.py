"""Checks that the arrays in a file fit one another, made before any is used."""

from typing import Any

import numpy as np

from bpxp.description import Description, Scaled


def expect(what: str, array: Any, axes: str, sizes: dict[str, int], kinds: str = "f") -> None:
    """Check an array's shape, given as a letter an axis. A new letter takes the size it finds."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in kinds:
        raise ValueError(f"its {what} should be an array of numbers")
    found = tuple(sizes.setdefault(axis, n) for axis, n in zip(axes, array.shape, strict=False))
    if array.ndim != len(axes) or found != array.shape:
        raise ValueError(f"the shape {array.shape} of its {what} does not fit the rest")


def check_description(description: Description) -> None:
    """Check that the scaling on either side fits the networks between."""
    for member in description.members:
        for table in (description.offset, description.scale):
            expect("output scaling", table, "m", {"m": member.model.sizes[-1]})
        for block in member.inputs:
            sizes: dict[str, int] = {}
            expect("columns", block.columns, "n", sizes, "iu")
            if isinstance(block, Scaled):
                tables = [block.centre, block.scale, *block.parameters]
                tables += [] if block.fill is None else [block.fill]
            else:
                tables = [block.categories]
            for table in tables:
                expect("input scaling", table, "n", sizes, "fi")
        columns = np.concatenate([block.columns for block in member.inputs])
        in_range = (columns >= 0) & (columns < len(description.columns))
        if len(columns) != member.model.sizes[0] or not in_range.all():
            raise ValueError("its columns do not fit its networks")
