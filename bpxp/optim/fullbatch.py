"""What the optimisers that look at every row before each step have in common.

Each network decides for itself whether to accept a step, so such decisions are masks of shape
(networks, 1), as are all the other numbers of which a network has one.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from bpxp.backend import Array, Namespace
from bpxp.common import checks
from bpxp.common.tree import map_leaves


class Point(NamedTuple):
    """Weights, and what is known of the objective there."""

    w: Array
    loss: Array
    value: Array  # the loss plus any penalty
    gradient: Array  # of the value; None if only the value was asked for
    curvature: Curvature | None = None  # if one was asked for


class Objective(Protocol):
    xp: Namespace

    def value(self, w: Array) -> Point: ...

    def gradient(self, w: Array) -> Point: ...


class Curvature(Protocol):
    """The Gauss-Newton matrix G at a point where the gradient is g, both with any penalty."""

    def solve(self, damping: Array, prior_gradient: Array, active: Array) -> Array:
        """(G + damping I)⁻¹ (g + prior_gradient). NaN if singular, and perhaps if not active."""

    def effective_parameters(self, damping: Array) -> Array:
        """tr[J'J (G + damping I)⁻¹]."""


class LeastSquares(Objective, Protocol):
    """The objective of an optimiser that `needs_curvature`."""

    total: Array  # the rows' weight
    n_residuals: Array

    def curvature(self, point: Point) -> Curvature: ...

    def known_precision(self) -> Array | None:
        """Half the total weight, if the loss is a likelihood with no noise level of its own."""


@dataclass(frozen=True, kw_only=True)
class FullBatch:
    """Subclass this with `init` and `step` to add an optimiser. One step is one epoch."""

    needs_curvature: ClassVar[bool] = False  # if so, the objective is a `LeastSquares`

    min_gradient: float = 1e-10

    def __post_init__(self) -> None:
        checks.numbers(self, min_gradient="[0, inf)")

    def init(self, objective: Any, point: Point) -> Any:
        """What is remembered between steps: arrays with one row a network."""
        raise NotImplementedError

    def step(self, objective: Any, point: Point, state: Any) -> tuple[Point, Any]:
        raise NotImplementedError

    def stalled(self, state: Any) -> Array | None:
        """Which networks can find no better step, if this optimiser can tell."""
        return None

    def report(self, point: Point, state: Any, xp: Namespace) -> dict[str, Array]:
        """The numbers that the history records. "gradient" is held against `min_gradient`."""
        return {"gradient": norm(point.gradient, xp)}


def dot(a: Array, b: Array, xp: Namespace) -> Array:
    return xp.vecdot(a, b)[:, None]


def norm(a: Array, xp: Namespace) -> Array:
    return xp.sqrt(dot(a, a, xp))


def choose[T](which: Array, yes: T, no: T, xp: Namespace) -> T:
    """Each network's rows of one tree of arrays or of the other."""
    if xp.all(which):
        return yes
    if not xp.any(which):
        return no

    def pick(a: Array, b: Array) -> Array:
        return xp.where(xp.reshape(which, (-1,) + (1,) * (a.ndim - 1)), a, b)

    return map_leaves(pick, yes, no)
