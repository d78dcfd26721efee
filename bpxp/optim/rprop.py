"""Resilient back-propagation."""

from dataclasses import dataclass
from typing import NamedTuple

from bpxp.backend import Array
from bpxp.common import checks
from bpxp.optim.fullbatch import FullBatch, Objective, Point


class RpropState(NamedTuple):
    size: Array  # of each weight's step
    last_sign: Array  # of its gradient


@dataclass(frozen=True)
class Rprop(FullBatch):
    """Move each weight against the sign of its gradient, by a step of its own.

    A step starts at `step_size`. It is multiplied by `grow` while the sign holds, up to
    `max_step`, and by `shrink` when the sign flips (Riedmiller and Braun 1993, without
    backtracking).
    """

    step_size: float = 0.07
    grow: float = 1.2
    shrink: float = 0.5
    max_step: float = 50.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.numbers(
            self, step_size="(0, inf)", grow="[1, inf)", shrink="(0, 1]", max_step="(0, inf)"
        )

    def init(self, objective: Objective, point: Point) -> RpropState:
        xp = objective.xp
        return RpropState(xp.full_like(point.w, self.step_size), xp.sign(point.gradient))

    def step(
        self, objective: Objective, point: Point, state: RpropState
    ) -> tuple[Point, RpropState]:
        xp = objective.xp
        sign = xp.sign(point.gradient)
        agree, size = sign * state.last_sign, state.size
        size = xp.where(agree > 0, size * self.grow, xp.where(agree < 0, size * self.shrink, size))
        size = xp.where(size > self.max_step, self.max_step, size)
        return objective.gradient(point.w - size * sign), RpropState(size, sign)
