"""One training step in three calls, for those who want to watch it or to write the loop."""

from functools import partial
from typing import Any

import numpy as np

from bpxp.arrays import dense
from bpxp.backend import Array, Namespace, namespace
from bpxp.dataset import Chunk, Dataset
from bpxp.history import Stop
from bpxp.jit import Block, Engine, Job, Program, Table
from bpxp.nn.model import Model
from bpxp.nn.propagation import penalised
from bpxp.optim.schedules import Constant
from bpxp.optim.stochastic import Stochastic
from bpxp.training.feed import Tables, block_size, check_targets, on_device
from bpxp.training.learner import Learner
from bpxp.training.objective import summed_gradient


def _step(own: Any, shared: Any, block: Block, xp: Namespace) -> Any:
    (w, memory, summed), (optimizer, l2, total, not_bias) = own, shared
    gradient = penalised(summed, w, l2, not_bias, xp) * (1 / total)
    w, memory = optimizer.step(w, gradient, memory, optimizer.lr, not_bias, xp)
    return w, memory, xp.sum(0 * w, axis=1, keepdims=True)  # NaN if any weight overflowed


class HandStep:
    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self.engine, self.backend = model, engine, engine.backend
        self._batch: tuple[Array, Array] | None = None  # the weights and inputs last forwarded
        self._summed: Array = None  # their gradient, summed over rows whose weight is _total
        self._not_bias: Array = None
        self._programs: dict[Any, Program] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return HandStep, (self.model, self.engine)

    def _program(self, job: Job) -> Program:
        if job.key() not in self._programs:
            self._programs[job.key()] = self.engine.program(job)
        return self._programs[job.key()]

    def forward(self, w: Array, x: Array) -> None:
        x = dense(x)
        self._batch, self._summed = (w, namespace(x).asarray(x, copy=True)), None

    def backward(self, y: Any, weight: Any) -> float:
        if self._batch is None:
            raise RuntimeError("Call forward(x) before backward(y).")
        (w, x), model, backend = self._batch, self.model, self.backend
        data = Dataset(np.zeros(x.shape[0], bool), y, weight)  # x has been checked
        check_targets(data, model, backend.precision)
        tables = Chunk(x, data.y, data.weight).map(lambda a: Table(on_device(a, backend)))
        job = Job(partial(summed_gradient, model), block_size(model, len(data)), model.width)
        loss, self._summed = self._program(job).sum((w, None), Tables(*tables), len(data))
        self._total = data.total.item()
        return float(backend.xp.sum(loss)) / (loss.shape[0] * self._total)

    def gradient(self) -> Array:
        self._check_ready()
        return self._summed / self._total

    def update(self, learner: Learner, optimizer: Stochastic, l2: float) -> None:
        if not isinstance(optimizer, Stochastic):
            raise TypeError(f"update takes SGD or Adam, not {optimizer!r}. Use train for the rest.")
        if optimizer.schedule != Constant():
            raise ValueError("A schedule needs train's epochs. By hand, pass each step's own lr.")
        self._check_ready()
        w, xp = learner.w, self.backend.xp
        if self._not_bias is None:
            self._not_bias = self.backend.asarray(self.model.not_bias(np), "bool")
        learner.adopt(optimizer)
        own = w, optimizer.init(w, xp) if learner.memory is None else learner.memory, self._summed
        shared = optimizer, l2, self._total, self._not_bias
        w, memory, overflow = self._program(Job(_step, 1, 1)).sum(own, shared, 1)
        if xp.any(xp.isnan(overflow)):
            raise FloatingPointError(f"{Stop.DIVERGED} The last finite weights are kept.")
        learner.w, learner.memory, learner.run = w, memory, None
        self._batch = self._summed = None

    def _check_ready(self) -> None:
        if self._summed is None:
            raise RuntimeError("There is no gradient yet: call forward(x) and backward(y) first.")
