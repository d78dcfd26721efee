"""New GPU code is held against the eager path before it is trusted with a user's model.

The two round differently, and a step can magnify that without bound: at a ReLU's kink, in Adam's
first division, or where a fitted network's gradient is nothing but rounding. So the eager path
also runs from weights nudged either way, by far more than rounding, and the compiled result must
lie about as near to it as those do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bpxp.backend import Array, Namespace, to_numpy
from bpxp.tree import flatten, unflatten

# The nudge, as a share of a weight's size: some hundred times the rounding of a long sum.
NUDGE = {"float32": 3e-5, "float64": 1e-11, "tf32": 4e-3}
_MARGIN = 4  # on the nudge's effect
_GOLDEN_ANGLE = 2.399963  # the sines of its multiples follow no layer's pattern


def compare(
    compiled: Any, eager: Callable[[Any], Any], state: Any, nudge: float, xp: Namespace
) -> bool:
    """Raise an error unless `compiled` is `eager(state)`. False if that has nothing finite."""
    (weights, *rest), structure = flatten(state)
    sizes = xp.abs(weights)
    typical = xp.mean(xp.reshape(sizes, (sizes.shape[0], -1)), axis=1)
    typical = xp.reshape(xp.where(typical > 0, typical, 1.0), (-1,) + (1,) * (sizes.ndim - 1))
    direction = xp.sin(1 + _GOLDEN_ANGLE * xp.arange(weights.size, dtype=weights.dtype))
    change = nudge * (sizes + typical) * xp.reshape(direction, weights.shape)
    starts = weights, weights + change, weights - change
    results = [compiled, *(eager(unflatten(structure, [w, *rest])) for w in starts)]

    leaves = zip(*(flatten(result)[0] for result in results), strict=True)
    table = to_numpy(xp.stack([_lengths(each, xp) for each in leaves]))
    error, effect, size, finite = np.moveaxis(table, 1, 0)  # each (leaves, networks)
    if not np.all(error <= _MARGIN * effect + nudge * size):
        raise RuntimeError(
            "The code compiled for this GPU disagrees with plain CuPy, so it was not used, and "
            "the model is unchanged. Pass jit=False, and please report this with the GPU's name."
        )
    return bool(finite.any())


def _lengths(results: Sequence[Array], xp: Namespace) -> Array:
    """Each network's length of the error, the nudge's effect and the result; and its numbers."""
    found, exact, above, below = (
        xp.reshape(xp.astype(x, xp.float64), (x.shape[0], -1)) for x in results
    )
    effect = xp.maximum(xp.abs(above - exact), xp.abs(below - exact))
    finite = xp.isfinite(effect)  # where the eager path overflows there is nothing to compare
    parts = xp.stack([found - exact, effect, exact, xp.ones_like(exact)])
    return xp.sqrt(xp.sum(xp.where(finite, parts * parts, 0.0), axis=2))
