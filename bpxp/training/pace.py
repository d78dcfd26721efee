"""How many steps to ask of an engine at once, so that progress shows and Ctrl-C is noticed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from bpxp.jit import Engine

_SECONDS_A_CALL = 0.2
_MOST_STEPS = 1 << 16  # in a call, each of which needs its rate and its rows listed
# Guesses at (steps, multiply-adds of the forward pass) a second, on the slow side.
_EAGER, _COMPILED, _GPU = (160, 5e8), (20_000, 5e8), (80_000, 5e11)


class Pace:
    """Steps are timed, except on a GPU with no time limit: timing would mean waiting for it."""

    def __init__(self, engine: Engine, multiply_adds: float, time_limited: bool) -> None:
        self.backend, self.time_limited = engine.backend, time_limited
        self.timed = time_limited or not engine.queues
        steps, most = _GPU if not self.timed else _COMPILED if engine.compiled else _EAGER
        self.rate = min(steps, most / multiply_adds)  # steps a second

    def steps_within(self, seconds: float) -> int:
        return min(_MOST_STEPS, max(1, int(self.rate * seconds)))

    @property
    def steps_a_call(self) -> int:
        """The most steps of one epoch to run without a pause."""
        return self.steps_within(_SECONDS_A_CALL) if self.timed else _MOST_STEPS

    @contextmanager
    def running(self, steps: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        if self.time_limited or steps == _MOST_STEPS:
            self.backend.wait()
        if self.timed:
            self.rate = steps / (time.perf_counter() - began)
