"""Epochs of batches: shuffle, gather, forward, backward and update, as one recorded step."""

import operator
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, Namespace, to_numpy
from bpxp.jit import Block, Job
from bpxp.nn import propagation
from bpxp.nn.model import Model
from bpxp.nn.randomness import Grid, dropout_factor, shuffled, subkeys
from bpxp.optim.schedules import Constant
from bpxp.optim.stochastic import Stochastic
from bpxp.training.feed import block_size, gather
from bpxp.training.objective import Objective
from bpxp.training.stepper import Advance
from bpxp.tree import map_leaves

_SECONDS_A_CALL = 0.2
_MOST_STEPS = 1 << 16


class State(NamedTuple):
    """One row a network."""

    w: Array
    memory: Any
    key: Array
    offset: Array
    mean_weight: Array  # of a row
    decay: Array  # l2 / m


class Shared(NamedTuple):
    tables: Any  # of the chunk in hand
    grid: Grid | None  # of the chunk's rows, if they are shuffled
    dropout: float | None
    optimizer: Stochastic
    not_bias: Array


class Tick(NamedTuple):
    """One step's numbers; or, on the host, vectors of them."""

    counter: Any  # differs for each epoch and chunk
    start: Any  # the batch's first position within the chunk
    rows: Any  # in the whole batch, over all ranks
    lr: Any


def _gradient(model: Model, state: State, shared: Shared, block: Block, xp: Namespace) -> Any:
    """The block's share of the batch's mean loss and gradient."""
    tick, dtype = block.tick, state.w.dtype
    position, dropout = block.index + tick.start, []
    if shared.grid is not None or shared.dropout is not None:
        keys = subkeys(state.key, tick.counter, 6 + len(model.hidden), xp)
    if shared.dropout is not None:
        dropout = [
            dropout_factor(position, units, keys[:, i : i + 1], shared.dropout, dtype, xp)
            for i, units in enumerate(model.sizes[1:-1], 6)
        ]
    rows = position if shared.grid is None else shuffled(position, shared.grid, keys, xp)
    x, t, weight = gather(model, shared.tables, state.offset, block._replace(index=rows), dtype, xp)
    weight = weight * (1 / (tick.rows * state.mean_weight))[:, :, None]
    layers = propagation.forward(model, state.w, x, xp, dropout)
    return propagation.loss_and_gradient(model, layers, t, weight, xp)


def _update(
    state: State, shared: Shared, total: Any, tick: Tick, xp: Namespace
) -> tuple[State, Array]:
    loss, gradient = total
    gradient = propagation.penalised(gradient, state.w, state.decay, shared.not_bias, xp)
    w, memory = shared.optimizer.step(state.w, gradient, state.memory, tick.lr, shared.not_bias, xp)
    return state._replace(w=w, memory=memory), loss * tick.rows


def _one_gradient(model: Model, state: State, shared: Any, block: Block, xp: Namespace) -> Any:
    return _gradient(model, state, shared[0], block._replace(tick=shared[1]), xp)


class Minibatch:
    """The `Stepper` of the stochastic optimisers."""

    def __init__(
        self,
        objective: Objective,
        optimizer: Stochastic,
        keys: np.ndarray,
        span: range,
        batch_size: int,
        shuffle: bool,
        dropout: float,
    ) -> None:
        self.objective, self.optimizer, self.keys, self.span = objective, optimizer, keys, span
        self.feed, self.ranks, self.xp = objective.feed, objective.ranks, objective.xp
        self.batch = min(batch_size, self.feed.count)
        self.shards = self.ranks.gather((self.feed.count, self.batch))
        self.steps = max(-(-count // batch) for count, batch in self.shards)  # in an epoch
        # A small batch gets the same code whether or not it happens to hold every row.
        batched = self.steps > 1 or batch_size <= 256
        self.shuffle = shuffle and batched
        self.shared = Shared(
            None,
            None,
            dropout or None,
            replace(optimizer, schedule=Constant()),
            objective.not_bias,
        )
        model = objective.model
        # Runs of steps go in one call, unless a batch spans ranks or chunks, or outlasts a call.
        spread = len(self.shards) > 1 or (self.steps == 1 and self.feed.data.streamed)
        most = 1e12 if objective.backend.module == "cupy" else 4e9  # multiply-adds in a step
        self.scanned = not spread and self.batch * model.n_weights < most
        size = block_size(model, batch_size if batched else self.batch, batched)
        job = Job(partial(_gradient, model), size, model.width, _update)
        if not self.scanned:
            job = Job(partial(_one_gradient, model), size, model.width)
        self.program = objective.engine.program(job)
        work = len(keys) * self.batch * model.n_weights
        first = min(4096 if objective.engine.compiled else 32, 1e8 / work)
        self.rate = first / _SECONDS_A_CALL  # steps a second, until they have been timed
        self._in_hand = self.shared

    def epochs_within(self, seconds: float) -> int:
        if not self.scanned or self.feed.data.streamed:
            return 1
        return max(1, min(_MOST_STEPS, int(self.rate * seconds)) // self.steps)

    def running(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def begin(self, networks: np.ndarray, w: Array, memory: Any) -> Advance:
        objective, backend = self.objective, self.objective.backend
        totals = objective.totals[networks]
        nominal = sum(batch for _, batch in self.shards) if self.steps > 1 else totals
        self.fixed = (
            backend.asarray(self.keys[networks, None], "int32"),
            backend.asarray(self.feed.offset[networks], "int32"),
            backend.asarray(totals / objective.count),
            backend.asarray(np.full(totals.shape, objective.l2) / nominal),
        )
        return Advance(w, self.optimizer.init(w, self.xp) if memory is None else memory, {}, {})

    def advance(
        self, w: Array, memory: Any, epoch: int, epochs: int, hurry: Callable[[], bool]
    ) -> Advance:
        start, records, done = State(w, memory, *self.fixed), [], 0
        calls = self._scan if self.scanned else self._step_by_step
        for state, record in calls(start, epoch, epochs):  # noqa: B007 (the last is kept)
            done += record.shape[1]
            records.append(record)
            if epochs == 1 and done < self.steps and hurry():
                break
        sums = to_numpy(self.xp.concat(records, axis=1)).reshape(-1, epochs, done // epochs)
        whole = done == epochs * self.steps
        rows = self.objective.count if whole else done * sum(batch for _, batch in self.shards)
        return Advance(
            state.w, state.memory, {"loss": sums.sum(axis=2, dtype=float).T / rows}, {}, whole
        )

    def _chunks(self, epoch: int, multiple: int) -> Iterator[tuple[Shared, int, int]]:
        """For each chunk: what its steps share, its rows, and their counter."""
        mixed = self.shuffle and self.feed.data.streamed
        rng = np.random.default_rng(epoch) if mixed else None  # every network shares the chunks
        for i, (tables, count) in enumerate(self.feed.chunks(multiple, rng)):
            if tables is not self._in_hand.tables:  # the same object is quicker to pass again
                grid = Grid.of(count) if self.shuffle else None
                self._in_hand = self.shared._replace(tables=tables, grid=grid)
            counter = epoch + 0x3C6EF372 * (i * len(self.shards) + self.ranks.rank)
            as_int32 = (counter + 2**31) % 2**32 - 2**31
            yield self._in_hand, count, as_int32

    def _rates(self, steps: np.ndarray) -> np.ndarray:
        """The learning rate of steps counted from the network's first."""
        assert callable(self.optimizer.schedule)
        done = (steps - self.span.start * self.steps) / self.steps
        factors = self.optimizer.schedule(done, len(self.span), np)
        return self.optimizer.lr * np.full(done.shape, factors, float)

    def _scan(self, state: State, epoch: int, epochs: int) -> Iterator[tuple[State, Array]]:
        before = epoch * self.steps
        for shared, count, counter in self._chunks(epoch, self.batch):
            steps, first = -(-count // self.batch), 0
            while first < epochs * steps:
                began = time.perf_counter()
                most = min(_MOST_STEPS, max(1, int(self.rate * _SECONDS_A_CALL)))
                step = np.arange(first, epochs * steps if epochs > 1 else min(first + most, steps))
                ahead, within = np.divmod(step, steps)
                rows = np.minimum(self.batch, count - within * self.batch)
                whole = (n.astype(np.int32) for n in (counter + ahead, within * self.batch, rows))
                ticks = Tick._make([*whole, self._rates(before + step)])
                state, records = self.program.scan(state, shared, rows, ticks)
                self.rate = len(step) / (time.perf_counter() - began)
                first += len(step)
                yield state, records
            before += steps

    def _step_by_step(self, state: State, epoch: int, epochs: int) -> Iterator[tuple[State, Array]]:
        """Each rank spreads its rows evenly over the epoch's steps."""
        chunks, left = self._chunks(epoch, 1), 0
        for step, lr in enumerate(self._rates(epoch * self.steps + np.arange(self.steps)).tolist()):
            sizes = [n * (step + 1) // self.steps - n * step // self.steps for n, _ in self.shards]
            wanted = sizes[self.ranks.rank]
            total = self.xp.zeros_like(state.decay), self.xp.zeros_like(state.w)
            while wanted:
                if not left:
                    shared, count, counter = next(chunks)
                    left = count
                rows = min(wanted, left)
                tick = Tick(counter, count - left, sum(sizes), lr)
                total = map_leaves(
                    operator.add, total, self.program.sum(state, (shared, tick), rows)
                )
                wanted, left = wanted - rows, left - rows
            total = self.ranks.sum(total, self.objective.backend)
            state, record = _update(state, self.shared, total, Tick(0, 0, sum(sizes), lr), self.xp)
            yield state, record
