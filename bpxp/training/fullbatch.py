"""Epochs of a full-batch optimiser: one step each, with the objective at hand."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from bpxp.backend import Array
from bpxp.backend.blas import one_blas_thread
from bpxp.optim.fullbatch import FullBatch, Point
from bpxp.training.history import Stop
from bpxp.training.objective import Objective
from bpxp.training.stepper import Advance
from bpxp.training.stopping import Threshold


class Iterations:
    """The `Stepper` of the full-batch optimisers."""

    def __init__(self, objective: Objective, optimizer: FullBatch) -> None:
        self.everyone, self.optimizer = objective, optimizer
        self.rules = (
            Threshold("_stalled", Stop.STALLED, high=1),
            Threshold("gradient", Stop.CONVERGED, low=optimizer.min_gradient),
        )

    def epochs_within(self, seconds: float, monitored_rows: int) -> int:
        return 1

    def running(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.everyone.threaded_blas else one_blas_thread()

    def begin(self, networks: np.ndarray, w: Array, state: Any) -> Advance:
        self.objective = self.everyone.only(networks)
        point = self.objective.gradient(w)
        if state is None:
            state = self.optimizer.init(self.objective, point)
        return self._arrive(point, state)

    def advance(
        self, w: Array, state: Any, epoch: int, epochs: int, hurry: Callable[[], bool]
    ) -> Advance:
        return self._arrive(*self.optimizer.step(self.objective, self.point, state))

    def _arrive(self, point: Point, state: Any) -> Advance:
        self.point, xp = point, self.objective.xp
        numbers = {"loss": point.loss, **self.optimizer.report(point, state, xp)}
        if (stalled := self.optimizer.stalled(state)) is not None:
            numbers["_stalled"] = xp.astype(stalled, point.loss.dtype)
        return Advance(point.w, state, numbers)
