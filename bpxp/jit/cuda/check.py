"""New GPU code is held against the eager path before it is trusted with a user's model.

The two round differently, and a step can magnify that without bound: at a ReLU's kink, or where a
fitted network's gradient is nothing but rounding. So the eager path also runs from weights nudged
either way, by far more than rounding, and the compiled result must lie about as near as those do.
A result can still be all rounding that no nudge moves, as behind dead units. So a network counts
as wrong only if it is also wrong from two sets of ordinary weights, as faulty code would be.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bpxp.backend import Array, Namespace, to_numpy
from bpxp.common.tree import flatten, map_leaves, unflatten

Run = Callable[[Any], Any]  # from a state to a tree of results

# The nudge, as a share of a weight's size: some hundred times the rounding of a long sum.
NUDGE = {"float32": 3e-5, "float64": 1e-11, "tf32": 4e-3, "bfloat16": 4e-3}
_MARGIN = 4  # on the nudge's effect
_ORDINARY_SIZES = 0.3, 0.03  # of the other weights: for narrow layers, and for wide ones
_MOST_COMPARED = 1 << 18  # of each result's numbers, so that the check needs little memory
_GOLDEN_ANGLE = 2.399963  # the sines of its multiples follow no layer's pattern
_LEAST_RATE, _LEAST_MOMENT = 0.01, 1e-4


def compare(compiled: Run, eager: Run, state: Any, nudge: float, xp: Namespace) -> bool:
    """Raise an error unless the two agree. False if the eager path gives nothing finite."""
    (own, *rest), structure = flatten(state)
    pattern = xp.sin(1 + _GOLDEN_ANGLE * xp.arange(own.size, dtype=own.dtype)).reshape(own.shape)

    def sample(run: Run, weights: Array) -> list[np.ndarray]:
        return _sample(run(unflatten(structure, [weights, *rest])), xp)

    wrong, seen = np.ones(len(own), bool), False
    for size in (None, *_ORDINARY_SIZES):
        w = own if size is None else size * xp.cos(7 * pattern)
        sizes = xp.abs(w).reshape(len(w), -1)
        change = nudge * (sizes + sizes.mean(axis=1, keepdims=True)).reshape(w.shape) * pattern
        runs = (compiled, w), (eager, w), (eager, w + change), (eager, w - change)
        failed = np.zeros_like(wrong)
        for found, exact, above, below in zip(*(sample(*run) for run in runs), strict=True):
            effect = np.maximum(abs(above - exact), abs(below - exact))
            finite = np.isfinite(effect)  # where the eager path overflows, nothing is compared
            error, effect, length = (
                np.linalg.norm(np.where(finite, x, 0), axis=1)
                for x in (found - exact, effect, exact)
            )
            failed |= ~(error <= _MARGIN * effect + nudge * length)
            seen |= bool(finite.any())
        if not (wrong := wrong & failed).any():
            return seen
    raise RuntimeError(
        "The code compiled for this GPU disagrees with plain CuPy, so it was not used, and the "
        "model is unchanged. Pass jit=False, and please report this with the GPU's name."
    )


def two_steps(scan: Callable[..., Any], shared: Any, counts: np.ndarray, ticks: Any) -> Run:
    """A scan's first steps, made fit to compare. Of two, the second is a graph's replay.

    The rate is enough to move the weights, and their change is compared. The moments start above
    zero, or Adam would divide a gradient that is only rounding by itself.
    """

    def first(column: np.ndarray) -> np.ndarray:
        column = np.resize(column, 2)
        return np.maximum(column, _LEAST_RATE) if column.dtype.kind == "f" else column

    def run(state: Any) -> Any:
        (w, *rest), structure = flatten(state)
        rest = [x + _LEAST_MOMENT if (x.shape, x.dtype) == (w.shape, w.dtype) else x for x in rest]
        start = unflatten(structure, [w, *rest])
        end, *others = flatten(scan(start, shared, *map_leaves(first, (counts, ticks))))[0]
        return end - w, *others

    return run


def _sample(results: Any, xp: Namespace) -> list[np.ndarray]:
    """Evenly spaced numbers of each result, (networks, some), in one copy to the host."""
    parts = []
    for leaf in flatten(results)[0]:
        stride = min(leaf.size // _MOST_COMPARED, leaf.size // len(leaf)) | 1
        parts.append(leaf.reshape(len(leaf), -1)[:, ::stride].astype(np.float64))
    ends = np.cumsum([part.shape[1] for part in parts])
    return np.split(to_numpy(xp.concat(parts, axis=1)), ends[:-1], axis=1)
