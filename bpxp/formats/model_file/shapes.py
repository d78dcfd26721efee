"""Checks that the arrays in a file fit one another, made before any is used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bpxp.fitted import Column, FittedModel, Member
from bpxp.fitted.intervals import Intervals, Posterior, Separate
from bpxp.fitted.transforms import LookedUp, Transform, sources

_EXTENT_AXES = {
    **{"influence": "mc", "drift": "mc", "centre": "c", "spread": "c"},
    **{"gaps": "2gc", "axes": "ca", "reach": "2a", "unseen": "2c"},
}
_OPTIONAL_EXTENT_AXES = {"hollow": "2", "sag": "m"}, {"aliased": "m"}, {"per_decade": "mc"}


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
    expect("blanks", model.schema.had_blanks, "c", {"c": columns}, "b")
    for member in model.members:
        _check_member(member, model.columns)
        _check_transforms([model.scaling], _numbers(member.model.sizes[-1]), outputs)
    if isinstance(model.intervals, Separate):
        if sorted(j for part in model.intervals.parts for j in part[0]) != list(range(outputs)):
            raise ValueError("its intervals do not fit its outputs")
        for which, schema, intervals in model.intervals.parts:
            expect("ranges", schema.ranges, "c2", {"c": columns, "2": 2})
            _check_intervals(intervals, model.columns, len(which))
    elif model.intervals:
        _check_intervals(model.intervals, model.columns, outputs)


def _numbers(count: int) -> tuple[Column, ...]:
    return (Column(""),) * count


def _check_member(member: Member, columns: tuple[Column, ...]) -> None:
    sizes = {"n": member.model.n_weights}
    expect("weights", member.weights, "kn", sizes)
    expect("shares", member.shares, "k", sizes)
    _check_transforms(member.inputs, columns, member.model.sizes[0])


def _check_intervals(intervals: Intervals, columns: tuple[Column, ...], outputs: int) -> None:
    sizes = {"c": len(columns), "m": outputs, "2": 2}
    expect("residuals", intervals.residuals, "rm", sizes)
    if intervals.scores is not None or intervals.weights is not None:
        expect("scores", intervals.scores, "sm", sizes)
        expect("scores' weights", intervals.weights, "s", sizes)
    if intervals.noise:
        _check_member(intervals.noise, columns + _numbers(outputs))
        if intervals.noise.model.sizes[-1] != outputs:
            raise ValueError("its noise does not fit its outputs")
    if intervals.posterior:
        _check_posterior(intervals.posterior, columns, outputs)
    if intervals.extent:
        for name, axes in _EXTENT_AXES.items():
            expect(name, getattr(intervals.extent, name), axes, sizes)
        for together in _OPTIONAL_EXTENT_AXES:
            if any(getattr(intervals.extent, name) is not None for name in together):
                for name, axes in together.items():
                    expect(name, getattr(intervals.extent, name), axes, sizes)


def _check_posterior(posterior: Posterior, columns: tuple[Column, ...], outputs: int) -> None:
    sizes = {"m": outputs, "2": 2}
    expect("typical variances", posterior.typical, "m", sizes)
    expect("training rows", posterior.rows, "rc", known := sizes | {"c": len(columns)})
    expect("training targets", posterior.targets, "rm", known)
    if posterior.level is not None:
        expect("levels", posterior.level, "m", sizes)
    expect("owners", posterior.owners, "m", sizes, "i")
    if set(posterior.owners.tolist()) != set(range(len(posterior.processes))):
        raise ValueError("its surfaces do not fit its outputs")
    for process in posterior.processes:
        expect("surface's rows", process.z, "nd", sizes)
        expect("surface's weights", process.weight, "n", sizes)
        expect("surface's groups", process.groups, "n", sizes, "i")
        expect("surface's noise", process.noise, "2", sizes)
        for term in process.terms:
            expect("surface's prior", term.logs, "kd", dict(sizes))
    _check_transforms(posterior.inputs, columns, sizes["d"])


def _check_transforms(
    transforms: Sequence[Transform], given: tuple[Column, ...], entries: int
) -> None:
    """They lead from these columns to so many entries. Compiled code checks no index."""
    for each in transforms:
        sizes: dict[str, int] = {}
        expect("columns", each.columns, "n", sizes, "i")
        for name, table in each.tables.items():
            expect(name, table, "n", sizes)
    picked = sources(transforms)
    if len(picked) != entries or not ((picked >= 0) & (picked < len(given))).all():
        raise ValueError("its columns do not fit its networks")
    for each in transforms:
        if isinstance(each, LookedUp):
            expect("values", each.values, "v", {})
            looked_up = [given[i] for i in each.columns]
            ends = each.start + [len(column.categories) for column in looked_up]
            within = (each.start > 0) & (ends <= len(each.values))
            if not (within.all() and {column.kind for column in looked_up} == {"category"}):
                raise ValueError("its effects do not fit its categories")
