"""All that training changes, and carries from one `train` call to the next."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.backend import Array, Backend, namespace, to_numpy
from bpxp.history import History, Stop
from bpxp.optim.fullbatch import FullBatch
from bpxp.training.objective import Objective
from bpxp.tree import map_leaves


@dataclass
class Run:
    """An unfinished `train` call: what is needed to take it up again."""

    first: int  # its epochs, counted from the network's first
    last: int
    best_w: Array


@dataclass
class Learner:
    w: Array
    state: Any = None  # the optimiser's state
    optimizer: str | None = None  # whose state that is
    local: bool = False  # whether that state makes sense only at the weights where it was left
    epoch: int = 0
    run: Run | None = None
    history: History | None = None
    scores: np.ndarray | None = None  # the watched loss of each network's weights

    def assign(self, w: Array) -> None:
        """Put other weights in place of those that training arrived at."""
        self.w, self.scores = w, None
        if self.local:
            self.state = None

    def adopt(self, optimizer: object) -> None:
        """Keep the optimiser's state if it is the one last used."""
        self.local = isinstance(optimizer, FullBatch)  # these keep some settings in their state
        name = repr(optimizer) if self.local else type(optimizer).__name__
        if name != self.optimizer:
            self.state, self.optimizer = None, name

    def span(self, epochs: int, validation: Objective | None) -> range:
        """The epochs of a `train` call: those of the open run, if the call takes it up again.

        It does so if it ends where that run would have, and has the same validation set.
        """
        run, history, end = self.run, self.history, self.epoch + epochs
        if run and history and run.last == end:
            recorded = history.validation_loss
            if recorded is None or validation is None:
                same = recorded is None and validation is None
            else:
                now = to_numpy(validation.value(self.w).loss)[:, 0]
                same = not np.any(abs(now / recorded[-1] - 1) > 1e-3)
            if same:
                return range(run.first, end)
        return range(self.epoch, end)

    def begin(self, span: range, optimizer: object) -> History:
        self.adopt(optimizer)
        if self.history is None or span.start == self.epoch:
            self.run, self.history = Run(span.start, span.stop, self.w), History(self.w.shape[0])
        return self.history

    def members(self, combine: str) -> np.ndarray:
        """The networks that predict: each, the best, or for the mean all that did not diverge."""
        k = self.w.shape[0]
        if combine == "each" or k == 1:
            return np.arange(k)
        if self.scores is None or self.history is None:
            if combine == "best":
                raise RuntimeError("No network is known to be best until `train` has judged them.")
            return np.arange(k)
        diverged = np.array([stop is Stop.DIVERGED for stop in self.history.stops])
        sound = np.flatnonzero(~diverged | diverged.all())
        return sound if combine == "mean" else sound[np.argsort(self.scores[sound])[:1]]

    def moved(self, backend: Backend) -> "Learner":
        """A copy with its arrays on another backend."""

        def move(array: Array) -> Array:
            floating = namespace(array).isdtype(array.dtype, "real floating")
            host = to_numpy(array).copy()
            return backend.asarray(host, None if floating else host.dtype.name)

        run = self.run and replace(self.run, best_w=move(self.run.best_w))
        w, state = map_leaves(move, (self.w, self.state))
        records = deepcopy((self.history, self.scores))
        return Learner(w, state, self.optimizer, self.local, self.epoch, run, *records)
