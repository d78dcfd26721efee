"""Epochs of a full-batch optimiser: one step each, with the objective at hand."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from bpxp.backend import Array, to_numpy
from bpxp.backend.blas import one_blas_thread
from bpxp.history import Stop
from bpxp.optim.fullbatch import FullBatch, Point
from bpxp.training.objective import Objective
from bpxp.training.stepper import Advance


class Iterations:
    """The `Stepper` of the full-batch optimisers."""

    def __init__(self, objective: Objective, optimizer: FullBatch) -> None:
        self.everyone, self.optimizer = objective, optimizer

    def epochs_within(self, seconds: float) -> int:
        return 1

    def running(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.everyone.threaded_blas else one_blas_thread

    def begin(self, networks: np.ndarray, w: Array, memory: Any) -> Advance:
        self.objective = self.everyone.only(networks)
        point = self.objective.gradient(w)
        return self._arrive(
            point, self.optimizer.init(self.objective, point) if memory is None else memory
        )

    def advance(
        self, w: Array, memory: Any, epoch: int, epochs: int, hurry: Callable[[], bool]
    ) -> Advance:
        return self._arrive(*self.optimizer.step(self.objective, self.point, memory))

    def _arrive(self, point: Point, memory: Any) -> Advance:
        self.point, xp = point, self.objective.xp
        numbers = {"loss": point.loss, **self.optimizer.report(point, memory, xp)}
        table = to_numpy(xp.concat(list(numbers.values()), axis=1)).T  # one visit to the device
        curves = dict(zip(numbers, table[:, None, :], strict=True))
        stops = {}
        if (stalled := self.optimizer.stalled(memory)) is not None:
            stops[Stop.STALLED] = to_numpy(stalled)[:, 0]
        stops[Stop.CONVERGED] = curves["gradient"][0] <= self.optimizer.min_gradient
        stops[Stop.DIVERGED] = ~np.isfinite(curves["loss"][0])
        return Advance(point.w, memory, curves, stops)
