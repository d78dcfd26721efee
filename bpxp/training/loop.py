"""The one loop: epochs, validation, the best weights, stopping, progress and history."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bpxp.backend import Array, Backend, to_numpy
from bpxp.history import Stop
from bpxp.training.learner import Learner
from bpxp.training.objective import Objective
from bpxp.training.progress import Progress
from bpxp.training.ranks import Ranks
from bpxp.training.stepper import Advance, Stepper
from bpxp.tree import map_leaves

_SECONDS_AT_ONCE, _SECONDS_AT_RISK = 0.2, 0.002
Curves = dict[str, np.ndarray]  # each (epochs, active networks)
Reasons = dict[Stop, np.ndarray]  # each a mask over the active networks


@dataclass(frozen=True)
class Rules:
    """When to stop, and what to keep."""

    patience: int | None
    min_delta: float
    goal: float | None
    time_limit: float | None
    keep_best: bool

    @property
    def judge_each_epoch(self) -> bool:
        return self.keep_best or self.patience is not None or self.goal is not None


@dataclass
class Loop:
    """Runs a learner's open `Run` to its end. Networks that stop leave the `active` ones."""

    learner: Learner
    stepper: Stepper
    validation: Objective | None
    rules: Rules
    callback: Callable[[], bool] | None
    progress: Progress
    backend: Backend
    ranks: Ranks

    def __call__(self) -> None:
        assert self.learner.run is not None and self.learner.history is not None  # noqa: PT018
        self.run, self.history, self.xp = self.learner.run, self.learner.history, self.backend.xp
        self.watched = "loss" if self.validation is None else "validation_loss"
        self.began, reason = time.perf_counter(), Stop.INTERRUPTED
        try:
            with self.stepper.running():
                reason = self._train()
        finally:
            self._finish(reason)
            self.progress.close()

    def _train(self) -> Stop:
        learner, rules = self.learner, self.rules
        # Several epochs go at once unless each needs its weights seen. If one of them turns out
        # to stop a network, they are run again only as far as that one.
        most = 1 if self.callback or self.validation or rules.keep_best else sys.maxsize
        until = 0
        self._regroup()
        while self.active.size and learner.epoch < self.run.last:
            if self._out_of_time():
                return Stop.TIME_LIMIT
            left = (until if until > learner.epoch else self.run.last) - learner.epoch
            seconds = _SECONDS_AT_RISK if rules.judge_each_epoch else _SECONDS_AT_ONCE
            epochs = min(most, left, self.stepper.epochs_within(seconds))
            w, memory = self._take((learner.w, learner.memory))
            result = self.stepper.advance(w, memory, learner.epoch, epochs, self._out_of_time)
            finite = to_numpy(self.xp.all(self.xp.isfinite(result.w), axis=1))
            finite = finite & np.isfinite(result.curves["loss"]).all(axis=0)
            if epochs > 1 and not finite.all():
                most = 1
                continue
            if epochs > 1 and (first := self._first_to_stop(result.curves)) < epochs:
                until = learner.epoch + first
                continue
            self._commit(result, finite)
            if self.callback and self._call_back(self.callback):
                return Stop.CALLBACK
            if not result.whole:
                return Stop.TIME_LIMIT
        return Stop.EPOCHS

    def _out_of_time(self) -> bool:
        self.progress.show(self.history)
        limit = self.rules.time_limit
        return limit is not None and self.ranks.any(time.perf_counter() - self.began >= limit)

    def _regroup(self) -> None:
        """Turn to the networks that are still training, and judge them if they are new."""
        history = self.history
        self.active = np.flatnonzero([stop is None for stop in history.stops])
        if not self.active.size:
            return
        start = self._begin()
        self._validation = self.validation and self.validation.only(self.active)
        if not history.initial:
            curves = start.curves | self._validate(start.w)
            history.initial = {name: curve[0] for name, curve in curves.items()}
            self._stop(start.stops | self._judge(start.w, curves))

    def _begin(self) -> Advance:
        learner = self.learner
        start = self.stepper.begin(self.active, *self._take((learner.w, learner.memory)))
        if learner.memory is None:  # a network that has stopped gets any row: it will use none
            rows = np.searchsorted(self.active, np.arange(len(self.history.stops)))
            everyone = self.active.size == len(rows)
            learner.memory = (
                start.memory if everyone else self._rows(start.memory, rows % self.active.size)
            )
        return start

    def _validate(self, w: Array) -> Curves:
        if not self._validation:
            return {}
        return {"validation_loss": to_numpy(self._validation.value(w).loss).T}

    def _commit(self, result: Advance, finite: np.ndarray) -> None:
        """Take on the result, but for the networks that diverged: they keep what they had."""
        learner, history = self.learner, self.history
        curves = result.curves | self._validate(result.w)
        if not finite.all():
            curves = {name: np.where(finite, curve, np.nan) for name, curve in curves.items()}
        if finite.any():
            w, memory = self._put((learner.w, learner.memory), (result.w, result.memory), finite)
            seconds = {"seconds": time.perf_counter() - self.began}
            history.extend(self.active, len(curves["loss"]), curves | seconds)
            learner.w, learner.memory, learner.epoch = w, memory, self.run.first + history.epochs
        if not self.rules.keep_best:
            history.best_epochs[self.active[finite]] = history.epochs
        self._stop(self._judge(result.w, curves) | result.stops | {Stop.DIVERGED: ~finite})

    def _rules_met(self, curves: Curves) -> tuple[Reasons, np.ndarray, np.ndarray]:
        """For each epoch and network: the rules met, the best loss yet, and the stale epochs."""
        run, rules, scores = self.run, self.rules, curves[self.watched]
        best = np.fmin.accumulate(np.concatenate([run.best[None, self.active], scores]))
        epoch, improved = np.arange(1, len(best))[:, None], scores < best[:-1] - rules.min_delta
        stale = epoch - np.maximum.accumulate(np.where(improved, epoch, -run.stale[self.active]))
        met = {}
        if rules.patience is not None:
            met[Stop.NO_IMPROVEMENT] = stale >= rules.patience
        if rules.goal is not None and "loss" in curves:
            met[Stop.GOAL] = curves["loss"] <= rules.goal
        return met, best[1:], stale

    def _first_to_stop(self, curves: Curves) -> int:
        """How many of these epochs pass until a rule stops some network."""
        met = self._rules_met(curves)[0].values()
        return min([len(curves["loss"]), *(int(i) + 1 for m in met for i in m.nonzero()[0][:1])])

    def _judge(self, w: Array, curves: Curves) -> Reasons:
        """Note which networks have improved, and return the rules that they now meet."""
        if not self.rules.judge_each_epoch or self.watched not in curves:
            return {}
        run, active, (met, best, stale) = self.run, self.active, self._rules_met(curves)
        better = best[-1] < run.best[active]
        run.best[active], run.stale[active] = best[-1], stale[-1]
        if self.rules.keep_best and better.any():
            run.best_w = self._put(run.best_w, w, better)
            self.history.best_epochs[active[better]] = self.history.epochs
        return {stop: which[-1] for stop, which in met.items()}

    def _stop(self, reasons: Reasons) -> None:
        """Later reasons overrule earlier ones."""
        stopped = {i: stop for stop, which in reasons.items() for i in self.active[which]}
        for i, stop in stopped.items():
            self.history.stops[i] = stop
        if stopped:
            self._regroup()

    def _call_back(self, callback: Callable[[], bool]) -> bool:
        """Whether the callback asks to stop. If it changes the weights, go on from those."""
        learner, xp = self.learner, self.xp
        if not learner.local and self.ranks.comm is None:
            return callback()
        before, memory = xp.asarray(learner.w, copy=True), learner.memory
        stop = callback()
        learner.memory = memory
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
        spent = np.array([stop in (Stop.STALLED, Stop.DIVERGED) for stop in history.stops])
        if self.rules.keep_best and np.isfinite(run.best).any():
            if learner.local:
                spent |= to_numpy(self.xp.any(run.best_w != learner.w, axis=1))
            learner.w = run.best_w
        if history.epochs or self.watched in history.initial:
            learner.scores = history.final(self.watched)
        # These networks' optimiser state is of no more use: their next call starts afresh.
        if spent.all() or (spent.any() and reason is Stop.INTERRUPTED):
            learner.memory = None
        elif spent.any():
            self.active = np.flatnonzero(spent)
            fresh = self.stepper.begin(self.active, self._take(learner.w), None).memory
            learner.memory = self._put(learner.memory, fresh, spent[spent])

    def _rows(self, tree: Any, rows: np.ndarray) -> Any:
        index = self.backend.asarray(rows, "int64")
        return map_leaves(lambda a: self.xp.take(a, index, axis=0), tree)

    def _take(self, tree: Any) -> Any:
        """The active networks' rows of every array."""
        everyone = self.active.size == len(self.history.stops)
        return tree if everyone else self._rows(tree, self.active)

    def _put(self, old: Any, new: Any, which: np.ndarray) -> Any:
        """`old`, with the rows of `which` of the active networks taken from `new`."""
        k = len(self.history.stops)
        if self.active.size == k and which.all():
            return new
        rows = np.arange(k)
        rows[self.active[which]] = k + np.flatnonzero(which)
        return self._rows(map_leaves(lambda a, b: self.xp.concat([a, b]), old, new), rows)
