"""What the loop asks of an optimiser of either kind: to take some networks some epochs further."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from bpxp.backend import Array
from bpxp.history import Stop


class Advance(NamedTuple):
    w: Array
    memory: Any  # the optimiser's state
    curves: dict[str, np.ndarray]  # each (epochs, networks); "loss" is always among them
    stops: dict[Stop, np.ndarray]  # which networks the optimiser has finished with, and why
    whole: bool = True  # false if the epoch was cut short


class Stepper(Protocol):
    def epochs_within(self, seconds: float) -> int:
        """How many epochs it can run at once in about that time; at least one."""

    def running(self) -> AbstractContextManager[Any]:
        """The context to train in."""

    def begin(self, networks: np.ndarray, w: Array, memory: Any) -> Advance:
        """Turn to these networks, and report on them as they stand. `memory` may be None."""

    def advance(
        self, w: Array, memory: Any, epoch: int, epochs: int, hurry: Callable[[], bool]
    ) -> Advance:
        """Run `epochs` from number `epoch` on, or less if `hurry()` turns true."""
