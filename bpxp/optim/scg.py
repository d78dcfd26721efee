"""Scaled conjugate gradients."""

from dataclasses import dataclass
from typing import NamedTuple

from bpxp import checks
from bpxp.backend import Array
from bpxp.optim.fullbatch import FullBatch, Objective, Point, choose, dot

_MOST_DAMPING = 1e20


class SCGState(NamedTuple):
    direction: Array
    damping: Array
    included: Array  # the damping that `bend` holds already
    bend: Array  # p'Hp along the direction p, with that damping
    moved: Array  # whether the last step was accepted
    steps: Array


@dataclass(frozen=True)
class SCG(FullBatch):
    """Conjugate gradients, with a damped estimate of the curvature in place of a line search.

    The curvature along a direction is the change of the gradient over a distance `sigma`: by
    default 5e-5 in float64 and 5e-3 in float32. `damping` is where the damping starts
    (Møller 1993).
    """

    sigma: float | None = None
    damping: float = 5e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.numbers(self, damping="(0, inf)")
        if self.sigma is not None:
            checks.numbers(self, sigma="(0, inf)")

    def init(self, objective: Objective, point: Point) -> SCGState:
        xp = objective.xp
        zero = xp.zeros_like(point.value)
        return SCGState(
            -point.gradient, zero + self.damping, zero, zero, zero == 0, xp.astype(zero, xp.int64)
        )

    def step(self, objective: Objective, point: Point, state: SCGState) -> tuple[Point, SCGState]:
        xp, g = objective.xp, point.gradient
        p, damping, included, bend, moved, steps = state
        pp = dot(p, p, xp)
        if xp.any(moved):
            h = (self.sigma or (5e-5 if g.dtype == xp.float64 else 5e-3)) / xp.sqrt(pp)
            nearby = objective.gradient(point.w + h * p)
            bend = xp.where(moved, dot(p, nearby.gradient - g, xp) / h, bend)

        bend = bend + (damping - included) * pp
        convex = bend > 0  # where it is not, damp until it is
        damping, bend = (
            xp.where(convex, damping, 2 * (damping - bend / pp)),
            xp.where(convex, bend, damping * pp - bend),
        )

        slope = -dot(p, g, xp)
        trial = objective.gradient(point.w + slope / bend * p)
        gain = 2 * bend * (point.value - trial.value) / (slope * slope)  # real / predicted
        gain = xp.where(xp.isfinite(gain), gain, -1.0)
        moved, new = gain >= 0, trial.gradient

        conjugate = p * ((dot(new, new, xp) - dot(new, g, xp)) / slope) - new
        p = xp.where(moved, xp.where(steps % g.shape[1] == 0, -new, conjugate), p)
        included = xp.where(moved, 0.0, damping)
        damping = xp.where(gain >= 0.75, damping / 4, damping)
        pp = dot(p, p, xp)
        damping = xp.where((gain < 0.25) & (pp > 0), damping + bend * (1 - gain) / pp, damping)
        return choose(moved, trial, point, xp), SCGState(
            p, damping, included, bend, moved, steps + 1
        )

    def stalled(self, state: SCGState) -> Array:
        return ~(state.damping < _MOST_DAMPING)
