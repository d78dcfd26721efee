"""The one loop: epochs, validation, the best weights, stopping, progress and history."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, to_numpy
from bpxp.common.tree import map_leaves
from bpxp.jit import Engine
from bpxp.training.history import Stop
from bpxp.training.learner import Learner, Pause, Run
from bpxp.training.objective import Objective
from bpxp.training.progress import Progress
from bpxp.training.ranks import Ranks
from bpxp.training.stepper import Stepper
from bpxp.training.stopping import Curves, StopRule
from bpxp.training.stretch import Stretch, read, run_ahead

_SECONDS_AT_ONCE = 0.2  # so that progress shows, and Ctrl-C is noticed
_SECONDS_AT_RISK = 0.002  # on a CPU, where a rule may show that they were run for nothing
# A stretch may keep each epoch's weights: at most so many copies, and so many numbers in all.
_MOST_COPIES, _MOST_KEPT = 32, 1 << 26


class Verdict(NamedTuple):
    """What the rules make of a stretch."""

    epochs: np.ndarray  # how many of them count, for each network
    stops: dict[int, Stop]  # the networks that stop, and why
    states: list[Any]  # the rules' own


@dataclass
class Loop:
    """Runs a learner's open `Run` to its end. Networks that stop leave the `active` ones."""

    learner: Learner
    stepper: Stepper
    monitors: Mapping[str, Objective]  # by the name of their curve
    rules: Sequence[StopRule]  # of two that are met together, the later gives the reason
    keep_best: bool
    snapshots: Collection[int]
    time_limit: float | None
    callback: Callable[[], bool] | None
    progress: Progress
    engine: Engine
    ranks: Ranks

    def __call__(self) -> Run:
        """Returns the run as it could be taken up again. The learner itself is done with it."""
        assert self.learner.run is not None and self.learner.history is not None  # noqa: PT018
        self.run, self.history = self.learner.run, self.learner.history
        self.backend, self.xp = self.engine.backend, self.engine.backend.xp
        self.rules, self.networks = [*self.rules, *self.stepper.rules], len(self.history.stops)
        self.watched = "validation_loss" if "validation_loss" in self.monitors else "loss"
        self.best = np.full(self.networks, np.inf)  # each network's lowest watched loss
        self.began, reason = time.perf_counter(), Stop.INTERRUPTED
        try:
            with self.stepper.running():
                reason = self._train()
            pause = Pause(self.learner.w, self.learner.state, list(self.history.stops))
            return replace(self.run, pause=pause)
        finally:
            self._finish(reason)
            self.progress.close()

    def _train(self) -> Stop:
        learner = self.learner
        self._recall()
        self._regroup()
        # Each epoch's weights are kept if they will be needed, or if waiting costs more. If not,
        # and a network turns out to stop midway, the stretch is run again only as far as that.
        needed = self.monitors or self.keep_best or self.snapshots
        singly = bool(needed or (self.rules and self.engine.queues))
        until = 0
        while self.active.size and learner.epoch < self.run.last:
            if self._out_of_time():
                return Stop.TIME_LIMIT
            left = (until if until > learner.epoch else self.run.last) - learner.epoch
            epochs = range(learner.epoch, learner.epoch + min(left, self._epochs_at_once(singly)))
            start = self._take((learner.w, learner.state))
            advances = run_ahead(self.stepper, start, epochs, singly, self._out_of_time)
            stretch = self._read(advances, 1 if singly else len(epochs))
            verdict = self._judge(stretch)
            if len(stretch.ends) < stretch.epochs and verdict.stops:
                if stretch.overflowed.any():
                    singly = True
                    continue
                if (first := int(verdict.epochs[self.active].min())) < stretch.epochs:
                    until = learner.epoch + first
                    continue
            self._commit(stretch, verdict)
            if self.callback and self._call_back(self.callback):
                return Stop.CALLBACK
            if not stretch.whole:
                return Stop.TIME_LIMIT
        return Stop.EPOCHS

    def _epochs_at_once(self, singly: bool) -> int:
        if self.callback:
            return 1
        at_risk = self.rules and not self.engine.queues
        rows = sum(monitor.feed.count for monitor in self.monitors.values())
        epochs = self.stepper.epochs_within(_SECONDS_AT_RISK if at_risk else _SECONDS_AT_ONCE, rows)
        if singly and epochs > 1:
            weights = self.active.size * self.learner.w.shape[1]
            return max(1, min(epochs, _MOST_COPIES, _MOST_KEPT // weights))
        return epochs

    def _out_of_time(self) -> bool:
        self.progress.show(self.history)
        limit = self.time_limit
        return limit is not None and self.ranks.any(time.perf_counter() - self.began >= limit)

    def _recall(self) -> None:
        """Show the rules any epochs that the run had before it was taken up again."""
        history = self.history
        self.states: list[Any] = [None] * len(self.rules)
        first = {name: values[None] for name, values in history.initial.items()}
        for curves in (first, history.tables):
            if len(curves.get(self.watched, ())):
                self.states = self._ask_rules(curves)[1]
                self.best = np.fmin(self.best, np.fmin.reduce(curves[self.watched]))

    def _regroup(self) -> None:
        """Turn to the networks that are still training, and judge them if they are new."""
        learner, history = self.learner, self.history
        self.active = np.flatnonzero([stop is None for stop in history.stops])
        if not self.active.size:
            return
        start = self.stepper.begin(self.active, *self._take((learner.w, learner.state)))
        if learner.state is None:  # a network that has stopped gets any row: it will use none
            rows = np.searchsorted(self.active, np.arange(self.networks)) % self.active.size
            learner.state = start.state if self._everyone else self._rows(start.state, rows)
        self._monitors = {name: each.only(self.active) for name, each in self.monitors.items()}
        if not (history.initial or history.epochs) and (start.terms or self.monitors):
            stretch = self._read([start], 1)
            history.initial = {name: curve[0] for name, curve in _public(stretch.curves).items()}
            if self.watched in stretch.curves:
                self.best = np.fmin(self.best, history.initial[self.watched])
                self._stop(self._judge(stretch))

    def _read(self, advances: Any, each: int) -> Stretch:
        """The stretch, with a column for every network."""
        stretch = read(advances, each, self._monitors, self.xp)
        if self._everyone:
            return stretch

        def widened(values: np.ndarray, fill: Any) -> np.ndarray:
            wide = np.full((stretch.epochs, self.networks), fill)
            wide[:, self.active] = values
            return wide

        curves = {name: widened(curve, np.nan) for name, curve in stretch.curves.items()}
        return stretch._replace(curves=curves, overflowed=widened(stretch.overflowed, False))

    def _ask_rules(self, curves: Curves) -> tuple[list[np.ndarray], list[Any]]:
        curves = curves | {"watched": curves[self.watched]}
        answers = [rule(curves, s) for rule, s in zip(self.rules, self.states, strict=True)]
        return [met for met, _ in answers], [state for _, state in answers]

    def _judge(self, stretch: Stretch) -> Verdict:
        """A network keeps the epoch at which a rule stops it, but not one that overflowed."""
        masks, states = self._ask_rules(stretch.curves)
        met = np.array([*masks, stretch.overflowed])  # (reasons, epochs, networks)
        epochs, stops = np.zeros(self.networks, int), {}
        epochs[self.active] = stretch.epochs
        if met.any():
            reasons = [*(rule.reason for rule in self.rules), Stop.DIVERGED]
            ending = np.logical_or.reduce(met)
            for i in self.active[ending.any(axis=0)[self.active]]:
                epoch = ending[:, i].argmax()
                stops[i] = reasons[np.flatnonzero(met[:, epoch, i])[-1]]
                epochs[i] = epoch + 1 - stretch.overflowed[epoch, i]
        return Verdict(epochs, stops, states)

    def _commit(self, stretch: Stretch, verdict: Verdict) -> None:
        learner, history, before = self.learner, self.history, self.history.epochs
        if epochs := int(verdict.epochs.max()):
            curves = _public(stretch.curves)
            curves["seconds"] = time.perf_counter() - self.began
            if verdict.stops or not self._everyone:
                counts = np.arange(stretch.epochs)[:, None] < verdict.epochs
                curves = {name: np.where(counts, c, np.nan)[:epochs] for name, c in curves.items()}
            latest = learner.w, learner.state
            for end in set(verdict.epochs.tolist()) - {0}:
                latest = self._put(latest, stretch.ends[end], verdict.epochs == end)
            history.extend(epochs, curves)
            learner.w, learner.state, learner.epoch = *latest, self.run.first + history.epochs
            for end in (e - before for e in self.snapshots if before < e <= history.epochs):
                weights = self._put(learner.w, stretch.ends[end][0], verdict.epochs >= end)
                history.snapshots[before + end] = weights
            if self.keep_best:
                self._keep_best(stretch, curves[self.watched], before)
            else:
                np.copyto(history.best_epochs, before + verdict.epochs, where=verdict.epochs > 0)
        self._stop(verdict)

    def _keep_best(self, stretch: Stretch, losses: np.ndarray, before: int) -> None:
        lowest = np.fmin.reduce(losses)
        if (better := lowest < self.best).any():
            ends = (1 + (losses == lowest).argmax(axis=0)) * better
            for end in set(ends.tolist()) - {0}:
                self.run.best_w = self._put(self.run.best_w, stretch.ends[end][0], ends == end)
            self.best[better] = lowest[better]
            self.history.best_epochs[better] = before + ends[better]

    def _stop(self, verdict: Verdict) -> None:
        self.states = verdict.states
        for i, stop in verdict.stops.items():
            self.history.stops[i] = stop
        if verdict.stops:
            self._regroup()

    def _call_back(self, callback: Callable[[], bool]) -> bool:
        """Whether the callback asks to stop. If it changes the weights, go on from those."""
        learner, xp = self.learner, self.xp
        if not learner.local and self.ranks.comm is None:
            return callback()
        before, state = xp.asarray(learner.w, copy=True), learner.state
        stop = callback()
        learner.state = state
        if self.ranks.any(bool(xp.any(learner.w != before))):
            own = learner.w if self.ranks.rank == 0 else xp.zeros_like(before)
            learner.assign(self.ranks.sum(own, self.backend))
            self._regroup()
        return self.ranks.any(stop)

    def _finish(self, reason: Stop) -> None:
        learner, history, run = self.learner, self.history, self.run
        history.epochs = learner.epoch - run.first  # in case Ctrl-C came between the two
        history.best_epochs = np.minimum(history.best_epochs, history.epochs)
        history.stops, learner.run = [stop or reason for stop in history.stops], None
        history.snapshots = {e: history.snapshots.get(e, learner.w) for e in self.snapshots}
        spent = np.array([stop in (Stop.STALLED, Stop.DIVERGED) for stop in history.stops])
        if self.keep_best and np.isfinite(self.best).any():
            if learner.local:
                spent |= to_numpy(self.xp.any(run.best_w != learner.w, axis=1))
            learner.w = run.best_w
        if history.epochs or self.watched in history.initial:
            learner.scores = history.final(self.watched)
        # These networks' optimiser state is of no more use: their next call starts afresh.
        if spent.all() or (spent.any() and reason is Stop.INTERRUPTED):
            learner.state = None
        elif spent.any():
            self.active = np.flatnonzero(spent)
            fresh = self.stepper.begin(self.active, self._take(learner.w), None).state
            learner.state = self._put(learner.state, fresh, spent)

    @property
    def _everyone(self) -> bool:
        return self.active.size == self.networks

    def _rows(self, tree: Any, rows: np.ndarray) -> Any:
        index = self.backend.asarray(rows, "int64")
        return map_leaves(lambda a: self.xp.take(a, index, axis=0), tree)

    def _take(self, tree: Any) -> Any:
        """The active networks' rows of every array."""
        return tree if self._everyone else self._rows(tree, self.active)

    def _put(self, old: Any, new: Any, which: np.ndarray) -> Any:
        """`old`, with the rows of `which` networks taken from `new`, which has the active ones."""
        if which.all():
            return new
        rows = np.arange(self.networks)
        rows[which] = self.networks + np.searchsorted(self.active, rows[which])

        def joined(a: Array, b: Array) -> Array:
            return self.xp.concat([a, b])

        return self._rows(map_leaves(joined, old, new), rows)


def _public(curves: Curves) -> dict[str, Any]:
    """Without those that are only for the rules to see."""
    return {name: curve for name, curve in curves.items() if not name.startswith("_")}
