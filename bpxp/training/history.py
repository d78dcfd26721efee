"""What a training run did, and why it ended."""

from collections.abc import Sequence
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
    snapshots : by epoch, the flat weights that `train` was asked to note. They are not saved.
    """

    def __init__(self, n_networks: int) -> None:
        self.epochs = 0
        self.initial: dict[str, np.ndarray] = {}
        self.stops: list[Stop | None] = [None] * n_networks
        self.best_epochs = np.zeros(n_networks, int)
        self.snapshots: dict[int, Any] = {}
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
        known = "validation_loss" in self.initial or "validation_loss" in self._tables
        return self._curve("validation_loss") if known else None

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

    def mean(self, name: str) -> np.ndarray | None:
        """A curve's mean over the networks, in which one that has stopped keeps its last value."""
        if (table := self.tables.get(name)) is None:
            return None
        known = ~np.isnan(table)
        epochs = np.arange(np.flatnonzero(known.any(axis=1)).max(initial=-1) + 1)
        latest = np.maximum.accumulate(known[epochs] * epochs[:, None])
        return np.take_along_axis(table, latest, axis=0).mean(axis=1)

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

    def record(self, name: str, values: np.ndarray) -> None:
        """Add a curve, (epochs, networks)."""
        self._tables[name] = np.array(values, float).reshape(self.epochs, len(self.stops))

    def append(self, later: History) -> None:
        """Go on with another run of the same networks. A curve that one lacks is NaN there."""
        self.best_epochs, self.stops = self.epochs + later.best_epochs, list(later.stops)
        self.extend(later.epochs, dict.fromkeys(self._tables, np.nan) | later.tables)

    def subset(self, networks: Sequence[int]) -> History:
        some = History(len(networks))
        some.extend(self.epochs, {name: t[:, networks] for name, t in self.tables.items()})
        some.initial = {name: values[networks] for name, values in self.initial.items()}
        some.stops, some.best_epochs = [self.stops[i] for i in networks], self.best_epochs[networks]
        return some

    @classmethod
    def joined(cls, parts: Sequence[History]) -> History:
        """The histories of like runs as one, with their networks side by side."""
        whole = cls(sum(len(part.stops) for part in parts))
        epochs = max(map(len, parts))
        whole.extend(epochs, {name: np.nan for part in parts for name in part.tables})
        start = 0
        for part in parts:
            columns = slice(start, start := start + len(part.stops))
            for name, table in part.tables.items():
                whole._tables[name][: len(part), columns] = table
            whole.stops[columns], whole.best_epochs[columns] = part.stops, part.best_epochs
        whole.initial = {n: np.concatenate([p.initial[n] for p in parts]) for n in parts[0].initial}
        return whole

    def _curve(self, name: str) -> np.ndarray:
        table = self._tables.get(name, np.empty((0, len(self.stops))))[: self.epochs]
        return table[:, 0] if len(self.stops) == 1 else table
