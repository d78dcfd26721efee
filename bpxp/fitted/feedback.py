"""A fitted model with tapped delay lines, run one step ahead or in closed loop.

    y[t] = f(x[t - a], x[t - b], ..., y[t - c], y[t - d], ...)

Time runs down the rows. This is the NARX network of Narendra and Parthasarathy (1990).
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, Namespace, resolve, to_numpy
from bpxp.common import checks
from bpxp.fitted import member, transforms
from bpxp.fitted.model import FittedModel
from bpxp.jit import Block, Engine, Job, Table
from bpxp.nn.model import Model

LONGEST_DELAY, MOST_DELAYS = 100_000, 1000
_COMPILE_FROM = 2000  # steps, which in Python take about as long as compiling does
_WORK_A_CALL = 10**9  # weights times steps, so that Ctrl-C is noticed


@dataclass(frozen=True)
class Delays:
    inputs: tuple[int, ...]  # a, b, ...
    feedback: tuple[int, ...]  # c, d, ...

    def __post_init__(self) -> None:
        """Compiled code checks no index, and a model file may hold anything."""
        object.__setattr__(self, "inputs", read_delays("The input delays", self.inputs, 0))
        object.__setattr__(self, "feedback", read_delays("The feedback delays", self.feedback, 1))

    @property
    def longest(self) -> int:
        return max((0, *self.inputs, *self.feedback))

    def taps(self, x: np.ndarray, y: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The arguments of f at these times, none of which may be earlier than `longest`."""
        parts = [x[times - delay] for delay in self.inputs]
        return np.hstack(parts + [y[times - delay] for delay in self.feedback])

    def names(self, inputs: list[str], outputs: list[str]) -> list[str]:
        lines = (self.inputs, inputs), (self.feedback, outputs)
        return [
            f"{name}(t-{delay})" if delay else f"{name}(t)"
            for delays, names in lines
            for delay in delays
            for name in names
        ]


def read_delays(name: str, given: Any, least: int) -> tuple[int, ...]:
    """From a number or a list of them, which may be floats, as MATLAB's are."""
    each = f"Each of {name[0].lower()}{name[1:]}"
    delays = tuple(checks.count(each, delay, least) for delay in np.ravel(given).tolist())
    if len(set(delays)) < len(delays):
        raise ValueError(f"{name} must all differ, but they are {list(delays)}.")
    if len(delays) > MOST_DELAYS or max(delays, default=0) > LONGEST_DELAY:
        raise ValueError(
            f"{name} may be at most {MOST_DELAYS:,}, of up to {LONGEST_DELAY:,} steps."
        )
    return delays


class _Loop(NamedTuple):
    """What is the same in every run."""

    members: tuple[tuple[Any, Array, Array], ...]  # each one's inputs, weights and shares
    scaling: transforms.Transform
    x: Any  # the inputs, or None
    input_delays: Array
    feedback_taps: Array  # which of the recent outputs


def _answer(
    models: tuple[Model, ...], state: tuple[Array, Array], loop: _Loop, block: Block, xp: Namespace
) -> Array:
    """y[t] for each run. Its state is its recent outputs, the latest first, and its first t."""
    recent, start = state
    taps = xp.take(recent, loop.feedback_taps, axis=1)
    if loop.x is not None:
        rows = xp.reshape(start + block.tick - loop.input_delays, (-1,))
        inputs = xp.reshape(xp.take(loop.x, rows, axis=0), (recent.shape[0], -1))
        taps = xp.concat([inputs, taps], axis=1)
    first, *others = (
        xp.sum(shares * member.outputs(model, w, inputs, taps, xp), axis=0)
        for model, (inputs, w, shares) in zip(models, loop.members, strict=True)
    )
    return transforms.apply([loop.scaling], sum(others, first), xp)


def _feed_back(
    state: tuple[Array, Array], loop: _Loop, y: Array, tick: Any, xp: Namespace
) -> tuple[tuple[Array, Array], Array]:
    recent, start = state
    older = recent.shape[1] - y.shape[1]
    return (xp.concat([y, recent[:, :older]], axis=1) if older else y, start), y


def closed_loop(
    model: FittedModel,
    delays: Delays,
    x: np.ndarray,
    y: np.ndarray,
    starts: np.ndarray,
    steps: int,
    engine: Engine | None = None,
) -> np.ndarray:
    """(runs, steps, outputs). Each run reads y before its start, and then its own outputs."""
    k, depth = y.shape[1], max(delays.feedback)
    driven = bool(delays.inputs and x.shape[1])
    width = len(delays.inputs) * x.shape[1] + len(delays.feedback) * k
    if (width, k) != (len(model.columns), len(model.outputs)):
        raise ValueError("The delays do not fit the model's columns.")
    if starts.min() < delays.longest or (driven and starts.max() + steps > len(x)):
        raise ValueError("A run needs rows of x that there are not.")

    engine = engine or Engine.choose(resolve(), None)
    backend = resolve(engine.backend, "float64")
    compiled = engine.compiled and (steps >= _COMPILE_FROM or backend.is_gpu)
    used = [each.only(each.shares > 0) for each in model.members if each.shares.any()]
    models = tuple(each.model for each in used)
    job = Job(partial(_answer, models), 1, sum(each.width for each in models), _feed_back)
    program = Engine(backend, compiled).program(job)
    recent = y[starts[:, None] - np.arange(1, depth + 1)].reshape(len(starts), -1)
    tapped = (np.array(delays.feedback)[:, None] - 1) * k + np.arange(k)
    at_once, results = max(1, _WORK_A_CALL // (len(starts) * (model.n_weights + depth * k))), []
    with backend.active(), np.errstate(all="ignore"):
        put = backend.asarray
        loop = _Loop(
            tuple(
                (member.on_backend(m.inputs, backend), put(m.weights), put(m.shares[:, None, None]))
                for m in used
            ),
            member.on_backend([model.scaling], backend)[0],
            Table(put(x)) if driven else None,
            put(np.array([delays.inputs or (0,)]), "int32"),
            put(tapped.ravel(), "int32"),
        )
        state = put(recent), put(starts[:, None], "int32")
        for first in range(0, steps, at_once):
            ticks = np.arange(first, min(first + at_once, steps), dtype=np.int32)
            state, outputs = program.scan(state, loop, np.ones(len(ticks), int), ticks)
            results.append(to_numpy(outputs))
    return np.hstack(results).reshape(len(starts), steps, k)
