"""Stop rules: each reads the curves of some epochs, and says which networks it would stop."""

import math
import time
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bpxp.training.history import Stop

Curves = dict[str, np.ndarray]  # each (epochs, networks); NaN for a network that has stopped


class StopRule(Protocol):
    """A rule for `Network.train`'s `stop`."""

    @property
    def reason(self) -> Stop: ...

    def __call__(self, curves: Curves, state: Any) -> tuple[np.ndarray, Any]:
        """A mask of the (epochs, networks) at which it is met, and its state after them.

        The curves are those of the `History`, and "watched": the validation loss if there is
        one, and else the training loss. The state is None at first, and the first "epoch" is the
        untrained network's if its watched loss is known.
        """


@dataclass(frozen=True)
class Patience:
    """Stop after so many epochs in a row that have not beaten the best by `min_delta`."""

    epochs: int
    min_delta: float = 0.0
    reason = Stop.NO_IMPROVEMENT

    def __call__(self, curves: Curves, state: Any) -> tuple[np.ndarray, Any]:
        losses = curves["watched"]
        best, waited = state or (np.full(losses.shape[1], np.inf), 0)
        best = np.fmin.accumulate(np.concatenate([best[None], losses]))
        epoch, improved = np.arange(1, len(best))[:, None], losses < best[:-1] - self.min_delta
        waited = epoch - np.maximum.accumulate(np.where(improved, epoch, -waited))
        return waited >= self.epochs, (best[-1], waited[-1])


@dataclass(frozen=True)
class Threshold:
    """Stop once a curve has fallen to `low`, or risen to `high`."""

    curve: str
    reason: Stop
    low: float = math.nan
    high: float = math.nan

    def __call__(self, curves: Curves, state: None) -> tuple[np.ndarray, None]:
        if (values := curves.get(self.curve)) is None:
            return np.zeros(curves["watched"].shape, bool), None
        return (values <= self.low) | (values >= self.high), None


@dataclass(frozen=True)
class Deadline:
    """Stop at the end of an epoch once `time.time()` has passed, but never before the first."""

    time: float
    reason = Stop.TIME_LIMIT

    @property
    def passed(self) -> bool:
        return time.time() >= self.time

    def __call__(self, curves: Curves, state: bool | None) -> tuple[np.ndarray, bool]:
        met = np.zeros(curves["watched"].shape, bool)
        met[-1] = state is not None and self.passed  # the first call may be of no epoch at all
        return met, True
