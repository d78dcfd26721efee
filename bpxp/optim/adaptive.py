"""Gradient descent that finds its own learning rate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from bpxp.backend import Array, Namespace
from bpxp.common import checks
from bpxp.optim.fullbatch import FullBatch, Objective, Point, choose, norm


class AdaptiveState(NamedTuple):
    lr: Array
    move: Array


@dataclass(frozen=True)
class AdaptiveGD(FullBatch):
    """Try the move d <- momentum d - (1 - momentum) lr g (Vogl et al. 1988).

    If the error falls, lr is multiplied by `grow`. If it rises to more than `max_increase` times
    what it was, the move is undone, lr is multiplied by `shrink`, and the momentum is dropped.
    """

    lr: float = 0.01
    momentum: float = 0.9
    grow: float = 1.05
    shrink: float = 0.7
    max_increase: float = 1.04

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.numbers(
            self,
            lr="(0, inf)",
            momentum="[0, 1)",
            grow="[1, inf)",
            shrink="(0, 1]",
            max_increase="[1, inf]",
        )

    def init(self, objective: Objective, point: Point) -> AdaptiveState:
        return AdaptiveState(
            objective.xp.full_like(point.value, self.lr), -self.lr * point.gradient
        )

    def step(
        self, objective: Objective, point: Point, state: AdaptiveState
    ) -> tuple[Point, AdaptiveState]:
        xp, lr = objective.xp, state.lr
        move = self.momentum * state.move - (1 - self.momentum) * lr * point.gradient
        trial = objective.gradient(point.w + move)
        # With no limit even a NaN is accepted, so that the loop can report the divergence.
        accepted = (trial.value / point.value <= self.max_increase) | math.isinf(self.max_increase)
        lr = xp.where(
            trial.value < point.value, lr * self.grow, xp.where(accepted, lr, lr * self.shrink)
        )
        move = xp.where(accepted, move, -lr * point.gradient)
        return choose(accepted, trial, point, xp), AdaptiveState(lr, move)

    def report(self, point: Point, state: AdaptiveState, xp: Namespace) -> dict[str, Array]:
        return {"gradient": norm(point.gradient, xp), "lr": state.lr}
