"""Scaled conjugate gradients."""

from dataclasses import dataclass
from typing import NamedTuple

from bpxp.backend import Array
from bpxp.common import checks
from bpxp.optim.fullbatch import FullBatch, Objective, Point, choose, dot

_MOST_DAMPING = 1e20


class SCGState(NamedTuple):
    direction: Array
    damping: Array  # Møller's λ
    damping_applied: Array  # his λ̄: the damping that `delta` holds already
    delta: Array  # his δ: the curvature p'Hp along the direction p, with that damping
    accepted: Array  # whether the last step was accepted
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
        p, damping, damping_applied, delta, accepted, steps = state
        pp = dot(p, p, xp)
        if xp.any(accepted):
            h = (self.sigma or (5e-5 if g.dtype == xp.float64 else 5e-3)) / xp.sqrt(pp)
            nearby = objective.gradient(point.w + h * p)
            delta = xp.where(accepted, dot(p, nearby.gradient - g, xp) / h, delta)

        delta = delta + (damping - damping_applied) * pp
        convex = delta > 0  # where it is not, damp until it is
        damping, delta = (
            xp.where(convex, damping, 2 * (damping - delta / pp)),
            xp.where(convex, delta, damping * pp - delta),
        )

        slope = -dot(p, g, xp)
        trial = objective.gradient(point.w + slope / delta * p)
        gain = 2 * delta * (point.value - trial.value) / (slope * slope)  # real / predicted
        gain = xp.where(xp.isfinite(gain), gain, -1.0)
        accepted, new = gain >= 0, trial.gradient

        conjugate = p * ((dot(new, new, xp) - dot(new, g, xp)) / slope) - new
        p = xp.where(accepted, xp.where(steps % g.shape[1] == 0, -new, conjugate), p)
        damping_applied = xp.where(accepted, 0.0, damping)
        damping = xp.where(gain >= 0.75, damping / 4, damping)
        pp = dot(p, p, xp)
        damping = xp.where((gain < 0.25) & (pp > 0), damping + delta * (1 - gain) / pp, damping)
        return choose(accepted, trial, point, xp), SCGState(
            p, damping, damping_applied, delta, accepted, steps + 1
        )

    def stalled(self, state: SCGState) -> Array:
        return ~(state.damping < _MOST_DAMPING)
