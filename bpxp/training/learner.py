"""All that training changes, and carries from one `train` call to the next."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, Backend, namespace, to_numpy
from bpxp.common.tree import map_leaves
from bpxp.optim.fullbatch import FullBatch
from bpxp.training.history import History, Stop


class Pause(NamedTuple):
    """Where a run stood when its call returned, before it put the best weights in place."""

    w: Array
    state: Any
    stops: list[Stop | None]


@dataclass
class Run:
    """A `train` call that can be taken up again."""

    first: int  # its epochs, counted from the network's first
    last: int
    validation: int | None  # that set's fingerprint, or 0 if there is none; None if not known
    best_w: Array
    pause: Pause | None = None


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
        if self.run and self.run.pause:
            self.run = None

    def adopt(self, optimizer: object) -> None:
        """Keep the optimiser's state if it is the one last used."""
        self.local = isinstance(optimizer, FullBatch)  # these keep some settings in their state
        name = repr(optimizer) if self.local else type(optimizer).__name__
        if name != self.optimizer:
            self.state, self.optimizer = None, name

    def span(self, epochs: int, validation: int | None) -> range:
        """The epochs of a `train` call: those of the open run, if the call takes it up again.

        It does so if it ends where that run would have, and has the same validation set.
        """
        run, end = self.run, self.epoch + epochs
        if run and self.history is not None and run.last == end:
            validated = self.history.validation_loss is not None
            if run.validation in (validation, None) and validated == bool(validation):
                return range(run.first, end)
        return range(self.epoch, end)

    def begin(self, span: range, optimizer: object, validation: int | None) -> History:
        if self.run is None or self.history is None or span.start == self.epoch:
            self.run = Run(span.start, span.stop, validation, self.w)
            self.history = History(self.w.shape[0])
        elif pause := self.run.pause:
            self.w, self.state, self.history.stops = pause
            self.run = replace(self.run, pause=None)
        self.adopt(optimizer)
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
        usable = np.flatnonzero(~diverged | diverged.all())
        return usable if combine == "mean" else usable[np.argsort(self.scores[usable])[:1]]

    def moved(self, backend: Backend) -> Learner:
        """A copy with its arrays on another backend."""

        def move(array: Array) -> Array:
            floating = namespace(array).isdtype(array.dtype, "real floating")
            host = to_numpy(array).copy()
            return backend.asarray(host, None if floating else host.dtype.name)

        run = self.run and replace(self.run, best_w=move(self.run.best_w))
        if run and run.pause:
            run.pause = Pause(*map_leaves(move, run.pause[:2]), list(run.pause.stops))
        w, state = map_leaves(move, (self.w, self.state))
        records = deepcopy((self.history, self.scores))
        return Learner(w, state, self.optimizer, self.local, self.epoch, run, *records)
