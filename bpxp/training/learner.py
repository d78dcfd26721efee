"""All that training changes, and carries from one `train` call to the next."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from bpxp.backend import Array, Backend, namespace, to_numpy
from bpxp.history import History
from bpxp.optim.fullbatch import FullBatch
from bpxp.tree import map_leaves


@dataclass
class Run:
    """An unfinished `train` call: what is needed to take it up again."""

    first: int  # its epochs, counted from the network's first
    last: int
    best_w: Array
    best: np.ndarray  # each network's lowest watched loss
    stale: np.ndarray  # and its epochs in a row without a real improvement


@dataclass
class Learner:
    w: Array
    memory: Any = None  # the optimiser's state
    optimizer: str | None = None  # the name of its class
    local: bool = False  # whether that state makes sense only at the weights where it was left
    epoch: int = 0
    run: Run | None = None
    history: History | None = None
    scores: np.ndarray | None = None  # the watched loss of each network's weights

    def assign(self, w: Array) -> None:
        """Put other weights in place of those that training arrived at."""
        self.w, self.run = w, None
        if self.local:
            self.memory = None

    def adopt(self, optimizer: object) -> None:
        """Keep the optimiser's state if it is of the kind last used."""
        name = type(optimizer).__name__
        if name != self.optimizer:
            self.memory, self.run = None, None
        self.optimizer, self.local = name, isinstance(optimizer, FullBatch)

    def span(self, epochs: int) -> range:
        """The epochs of a run: the unfinished one, if that is just what these would complete."""
        resumed = self.run is not None and self.run.last == self.epoch + epochs
        return range(self.run.first if self.run and resumed else self.epoch, self.epoch + epochs)

    def begin(self, span: range, optimizer: object) -> History:
        self.adopt(optimizer)
        if self.history is None or not self.run or range(self.run.first, self.run.last) != span:
            k = self.w.shape[0]
            self.run = Run(span.start, span.stop, self.w, np.full(k, np.inf), np.zeros(k, int))
            self.history = History(k)
        return self.history

    def best(self) -> int:
        """The network whose watched loss is lowest."""
        if self.w.shape[0] == 1:
            return 0
        if self.scores is None:
            raise RuntimeError("There is no best network before training; use combine='mean'.")
        return int(np.argmin(self.scores))

    def moved(self, backend: Backend) -> "Learner":
        """A copy with its arrays on another backend."""

        def move(array: Array) -> Array:
            floating = namespace(array).isdtype(array.dtype, "real floating")
            host = to_numpy(array).copy()
            return backend.asarray(host, None if floating else host.dtype.name)

        run = self.run and Run(
            self.run.first,
            self.run.last,
            move(self.run.best_w),
            *deepcopy((self.run.best, self.run.stale)),
        )
        w, memory = map_leaves(move, (self.w, self.memory))
        records = deepcopy((self.history, self.scores))
        return Learner(w, memory, self.optimizer, self.local, self.epoch, run, *records)
