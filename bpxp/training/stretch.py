"""A stretch of epochs: run without waiting for the device, and then read back in one copy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, Namespace, to_numpy
from bpxp.training.objective import Objective
from bpxp.training.stepper import Advance, Stepper
from bpxp.training.stopping import Curves


class Stretch(NamedTuple):
    """Nothing is decided yet: a network may turn out to have stopped at any of these epochs."""

    epochs: int
    # The weights and the optimiser's state after each epoch, or after the last alone.
    ends: dict[int, tuple[Array, Any]]
    curves: Curves
    overflowed: np.ndarray  # (epochs, networks)
    whole: bool  # false if the last epoch was cut short


def run_ahead(
    stepper: Stepper,
    start: tuple[Array, Any],
    epochs: range,
    singly: bool,
    hurry: Callable[[], bool],
) -> list[Advance]:
    """The result of each epoch if `singly`, and otherwise one for them all."""
    if not singly:
        return [stepper.advance(*start, epochs.start, len(epochs), hurry)]
    advances = []
    for epoch in epochs:
        advances.append(latest := stepper.advance(*start, epoch, 1, hurry))
        start = latest.w, latest.state
        if not latest.whole:
            break
    return advances


def read(
    advances: Sequence[Advance], each: int, monitors: Mapping[str, Objective], xp: Namespace
) -> Stretch:
    """The stretch that these make up, at `each` epochs apiece. A monitor's loss is a curve too."""
    last, n = advances[-1], len(advances)
    terms = {name: [advance.terms[name] for advance in advances] for name in last.terms}
    for name, objective in monitors.items():
        terms[name] = [objective.value(advance.w).loss for advance in advances]
    parts = [part for parts in terms.values() for part in parts]
    table = to_numpy(xp.concat([*parts, _overflow(last.w, xp)], axis=1)).T.astype(float)

    curves, start = {}, 0
    for name, parts in terms.items():
        sums = []
        for part, advance in zip(parts, advances, strict=True):
            values = table[start : (start := start + part.shape[1])]
            if len(values) > each:
                values = np.ascontiguousarray(values.T).reshape(table.shape[1], each, -1)
                values = values.sum(axis=2).T
            sums.append(values / advance.rows if name == "loss" else values)
        curves[name] = np.concatenate(sums) if n > 1 else sums[0]

    overflowed = np.zeros((n * each, table.shape[1]), bool)
    if "loss" in curves:
        overflowed = ~np.isfinite(curves["loss"])
    if np.isnan(table[-1]).any():  # weights that overflow stay so, and the last ones tell
        found = to_numpy(xp.concat([_overflow(a.w, xp) for a in advances], axis=1)).T
        overflowed |= np.isnan(found).repeat(each, axis=0)
    ends = {each * i: (advance.w, advance.state) for i, advance in enumerate(advances, 1)}
    return Stretch(n * each, ends, curves, overflowed, last.whole)


def _overflow(w: Array, xp: Namespace) -> Array:
    """NaN for each network that has a weight which is not finite."""
    return xp.sum(w - w, axis=1, keepdims=True)
