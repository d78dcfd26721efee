"""What a training run did, and why it ended."""

from enum import Enum
from typing import Any

import numpy as np


class Stop(Enum):
    """Why training ended."""

    EPOCHS = "All the epochs were run."
    NO_IMPROVEMENT = "The loss stopped improving for longer than the patience."
    GOAL = "The training loss reached the goal."
    CONVERGED = "The gradient fell below min_gradient."
    STALLED = "No step could lower the error any further."
    TIME_LIMIT = "The time limit was reached."
    CALLBACK = "A callback asked to stop."
    INTERRUPTED = "Training was interrupted by Ctrl-C or an exception."
    DIVERGED = "Training diverged: the loss overflowed. Lower the learning rate, or scale the data."

    def __str__(self) -> str:
        return self.value


class History:
    """The record of one `train` call.

    Each curve has one entry for each epoch. With several networks it has a column for each,
    which is NaN once that network has stopped.

    Attributes
    ----------
    curves : every curve by name: loss, validation_loss, seconds, and the optimiser's own, such
        as gradient, mu or effective_parameters.
    initial : those of the curves' values that are known before the first epoch.
    stops : each network's `Stop`, or None while it trains.
    best_epochs : for each network, how many epochs lay behind the weights that it kept.
    """

    def __init__(self, n_networks: int) -> None:
        self.epochs = 0
        self.initial: dict[str, np.ndarray] = {}
        self.stops: list[Stop | None] = [None] * n_networks
        self.best_epochs = np.zeros(n_networks, int)
        self._tables: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self.epochs

    def __repr__(self) -> str:
        losses = f", loss={np.nanmean(self.loss[-1]):.4g}" if self.epochs else ""
        return f"History(epochs={self.epochs}{losses}, stop={self.stop and self.stop.name})"

    @property
    def curves(self) -> dict[str, np.ndarray]:
        return {name: self._curve(name) for name in self._tables}

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """The `curves` as (epochs, networks), even for one network."""
        return {name: table[: self.epochs] for name, table in self._tables.items()}

    @property
    def loss(self) -> np.ndarray:
        """The training loss without the L2 penalty; with batches, its mean over the epoch."""
        return self._curve("loss")

    @property
    def validation_loss(self) -> np.ndarray | None:
        """The loss on the validation set at the end of each epoch, if there is one."""
        return self._curve("validation_loss") if "validation_loss" in self.initial else None

    @property
    def stop(self) -> Stop | None:
        """Why training ended. Of several networks' reasons, the last in `Stop`'s order."""
        if None in self.stops:
            return None
        return max(filter(None, self.stops), key=list(Stop).index)

    @property
    def best_epoch(self) -> Any:
        """`best_epochs`, as a plain number if there is one network."""
        return int(self.best_epochs[0]) if len(self.stops) == 1 else self.best_epochs

    def final(self, name: str) -> np.ndarray:
        """A curve's value for the weights that each network kept; infinite if it has none."""
        first = self.initial.get(name, np.full(len(self.stops), np.inf))
        table = np.vstack([first, self._curve(name).reshape(-1, len(self.stops))])
        return table[self.best_epochs, np.arange(len(self.stops))]

    def extend(self, epochs: int, values: dict[str, Any], networks: Any = slice(None)) -> None:
        """Add some epochs of some networks. Each value broadcasts to (epochs, networks)."""
        end = self.epochs + epochs
        for name, value in values.items():
            table = self._tables.get(name)
            if table is None or len(table) < end:  # with room to grow
                room = np.full((end + 64, len(self.stops)), np.nan)
                self._tables[name] = table = room if table is None else np.vstack([table, room])
            table[self.epochs : end, networks] = value
        self.epochs = end

    def _curve(self, name: str) -> np.ndarray:
        table = self._tables.get(name, np.empty((0, len(self.stops))))[: self.epochs]
        return table[:, 0] if len(self.stops) == 1 else table
