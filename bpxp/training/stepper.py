"""What the loop asks of an optimiser of either kind: to take some networks some epochs further."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from bpxp.backend import Array
from bpxp.training.stopping import StopRule


class Advance(NamedTuple):
    """Some epochs' results. They are all on the device, which may still be working them out."""

    w: Array
    state: Any  # the optimiser's
    # For each curve, (networks, epochs * terms): an epoch's value is the sum of its terms.
    terms: dict[str, Array]
    rows: float = 1  # what the sum for "loss" is then divided by
    whole: bool = True  # false if the epoch was cut short


class Stepper(Protocol):
    @property
    def rules(self) -> Sequence[StopRule]:
        """When the optimiser itself has finished with a network."""

    def epochs_within(self, seconds: float, monitored_rows: int) -> int:
        """How many epochs fit in about that time, each with a loss on so many rows; at least 1."""

    def running(self) -> AbstractContextManager[Any]:
        """The context to train in."""

    def begin(self, networks: np.ndarray, w: Array, state: Any) -> Advance:
        """Turn to these networks, and report on them as they stand. `state` may be None."""

    def advance(
        self, w: Array, state: Any, epoch: int, epochs: int, hurry: Callable[[], bool]
    ) -> Advance:
        """Run `epochs` from number `epoch` on, or less if `hurry()` turns true."""
