"""The one loop: epochs, validation, the best weights, stopping, progress and history."""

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


@dataclass(frozen=True)
class Rules:
    """When to stop, and what to keep."""

    patience: int | None
    min_delta: float
    goal: float | None
    time_limit: float | None
    keep_best: bool


class Loop:
    def __init__(
        self,
        learner: Learner,
        stepper: Stepper,
        validation: Objective | None,
        rules: Rules,
        backend: Backend,
        ranks: Ranks,
    ) -> None:
        assert learner.run is not None and learner.history is not None  # noqa: PT018
        self.learner, self.run, self.history = learner, learner.run, learner.history
        self.stepper, self.validation, self.rules = stepper, validation, rules
        self.backend, self.ranks, self.xp = backend, ranks, backend.xp
        self.watched = "loss" if validation is None else "validation_loss"
        self.began = time.perf_counter()

    def __call__(self, callback: Callable[[], bool] | None, progress: Progress) -> None:
        self.progress = progress
        try:
            self._finish(self._train(callback))
        except KeyboardInterrupt:
            self._finish(Stop.INTERRUPTED)
            raise
        finally:
            progress.close()

    def _train(self, callback: Callable[[], bool] | None) -> Stop:
        learner, rules = self.learner, self.rules
        watchful = (
            callback
            or self.validation
            or rules.keep_best
            or rules.patience
            or rules.goal is not None
        )
        self._regroup()
        while self.active.size and learner.epoch < self.run.last:
            if self._hurry():
                return Stop.TIME_LIMIT
            epochs = (
                1 if watchful else min(self.stepper.epochs_at_once, self.run.last - learner.epoch)
            )
            result = self._advance(epochs)
            if epochs > 1 and not self._finite(result).all():
                watchful = True  # go back, and find the epoch at fault
                continue
            self._commit(result)
            if not result.whole:
                return Stop.TIME_LIMIT
            if callback and self.ranks.any(callback()):
                return Stop.CALLBACK
        return Stop.EPOCHS

    def _hurry(self) -> bool:
        self.progress.show(self.history)
        limit = self.rules.time_limit
        return limit is not None and self.ranks.any(time.perf_counter() - self.began >= limit)

    def _advance(self, epochs: int) -> Advance:
        w, memory = self._take((self.learner.w, self.learner.memory))
        return self.stepper.advance(w, memory, self.learner.epoch, epochs, self._hurry)

    def _finite(self, result: Advance) -> np.ndarray:
        weights = to_numpy(self.xp.all(self.xp.isfinite(result.w), axis=1))
        return weights & np.isfinite(result.curves["loss"]).all(axis=0)

    def _regroup(self) -> None:
        """Turn to the networks that are still training."""
        learner, history = self.learner, self.history
        self.active = np.flatnonzero([stop is None for stop in history.stops])
        if not self.active.size:
            return
        start = self.stepper.begin(self.active, *self._take((learner.w, learner.memory)))
        self._validation = self.validation and self.validation.only(self.active)
        if learner.memory is None:
            learner.memory = start.memory
        if not history.epochs:
            curves = start.curves | self._validate(start.w)
            history.initial = history.initial or {name: c[0] for name, c in curves.items()}
            self._stop(start.stops | self._judge(start.w, curves, count=False))

    def _validate(self, w: Array) -> dict[str, np.ndarray]:
        if not self._validation:
            return {}
        return {"validation_loss": to_numpy(self._validation.value(w).loss).T}

    def _commit(self, result: Advance) -> None:
        """Take on the result, but for the networks that diverged: they keep what they had."""
        learner, finite = self.learner, self._finite(result)
        w, memory = self._put((learner.w, learner.memory), (result.w, result.memory), finite)
        curves = (
            result.curves | self._validate(result.w) if result.whole else self._validate(result.w)
        )
        epochs = len(result.curves["loss"]) if finite.any() else 0
        learner.w, learner.memory, learner.epoch = w, memory, learner.epoch + epochs
        if epochs:
            values = {name: curve[:, finite] for name, curve in curves.items()}
            values["seconds"] = np.array(time.perf_counter() - self.began)
            self.history.extend(self.active[finite], epochs, values)
        curves = {name: np.where(finite, curve, np.nan) for name, curve in curves.items()}
        if not self.rules.keep_best:
            self.history.best_epochs[self.active[finite]] = self.history.epochs
        self._stop(self._judge(result.w, curves) | result.stops | {Stop.DIVERGED: ~finite})

    def _judge(
        self, w: Array, curves: dict[str, np.ndarray], count: bool = True
    ) -> dict[Stop, np.ndarray]:
        """Note which networks have improved, and return the rules that they meet."""
        run, rules, active, met = self.run, self.rules, self.active, {}
        if self.watched in curves:
            score, best = curves[self.watched][-1], run.best[active]
            better = score < best
            run.stale[active] = np.where(
                score < best - rules.min_delta, 0, run.stale[active] + count
            )
            run.best[active] = np.where(better, score, best)
            if rules.keep_best and better.any():
                run.best_w = self._put(run.best_w, w, better)
                self.history.best_epochs[active[better]] = self.history.epochs
            if rules.patience is not None:
                met[Stop.NO_IMPROVEMENT] = run.stale[active] >= rules.patience
        if rules.goal is not None and "loss" in curves:
            met[Stop.GOAL] = curves["loss"][-1] <= rules.goal
        return met

    def _stop(self, reasons: dict[Stop, np.ndarray]) -> None:
        """Later reasons overrule earlier ones."""
        stopped = {i: stop for stop, which in reasons.items() for i in self.active[which]}
        for i, stop in stopped.items():
            self.history.stops[i] = stop
        if stopped:
            self._regroup()

    def _finish(self, reason: Stop) -> None:
        learner, history, run = self.learner, self.history, self.run
        history.stops = [stop or reason for stop in history.stops]
        learner.run = None
        if not self.rules.keep_best:
            run.best = history.final(self.watched)
        elif (history.best_epochs < history.epochs).any() or reason is Stop.TIME_LIMIT:
            learner.assign(run.best_w if np.isfinite(run.best).any() else learner.w)
        if Stop.STALLED in history.stops or Stop.DIVERGED in history.stops:
            learner.memory = None  # the next call starts afresh
        learner.scores = run.best

    def _take(self, tree: Any) -> Any:
        """The active networks' rows of every array."""
        if self.active.size == len(self.history.stops):
            return tree
        index = self.backend.asarray(self.active, "int64")
        return map_leaves(lambda a: self.xp.take(a, index, axis=0), tree)

    def _put(self, old: Any, new: Any, which: np.ndarray) -> Any:
        """`old`, with the rows of `which` of the active networks taken from `new`."""
        k = len(self.history.stops)
        if self.active.size == k and which.all():
            return new
        rows = np.arange(k)
        rows[self.active[which]] = k + np.flatnonzero(which)
        xp, index = self.xp, self.backend.asarray(rows, "int64")
        return map_leaves(lambda a, b: xp.take(xp.concat([a, b]), index, axis=0), old, new)
