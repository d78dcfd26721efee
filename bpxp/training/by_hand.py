"""One training step in three calls, for those who want to watch it or to write the loop."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, Namespace, namespace, to_numpy
from bpxp.data.arrays import dense, numeric
from bpxp.data.dataset import Chunk, Dataset
from bpxp.jit import Block, Engine, Job, Program
from bpxp.nn import propagation
from bpxp.nn.model import Model
from bpxp.optim.schedules import Constant
from bpxp.optim.stochastic import Stochastic
from bpxp.training.feed import Tables, block_size, check_targets
from bpxp.training.history import Stop
from bpxp.training.learner import Learner
from bpxp.training.minibatch import descend
from bpxp.training.objective import summed_gradient


def _step(own: Any, shared: Any, block: Block, xp: Namespace) -> Any:
    (w, state, gradient), (optimizer, decay, not_bias) = own, shared
    w, state = descend(optimizer, (w, state), gradient, optimizer.lr, decay, not_bias, xp)
    return w, state, xp.sum(0 * w, axis=1, keepdims=True)  # NaN if any weight overflowed


class LayerValues(NamedTuple):
    """Each is (rows, units), after an axis for the networks if there are several."""

    sums: np.ndarray  # z = W a + b, from the activations a of the layer before
    activations: np.ndarray  # f(z)
    deltas: np.ndarray | None  # each row's loss differentiated by z


class HandStep:
    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self.engine, self.backend = model, engine, engine.backend
        self._batch: tuple[Array, Array] | None = None  # the weights and inputs last forwarded
        self._gradient: Array = None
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
        self._batch, self._gradient = (w, namespace(x).asarray(x, copy=True)), None

    def backward(self, y: Any, weight: Any) -> tuple[float, bool]:
        """The mean loss, and whether y has shape (n,)."""
        if self._batch is None:
            raise RuntimeError("Call forward(x) before backward(y).")
        (w, x), model, backend = self._batch, self.model, self.backend
        if (y := numeric("y", y)).shape[:1] != x.shape[:1]:
            raise ValueError(f"y has shape {tuple(y.shape)}, but forward had {x.shape[0]} rows.")
        data = Dataset(np.zeros(x.shape[0], bool), y, weight)  # x has been checked
        check_targets(data, model, backend.dtype_name)
        tables = Tables.of(Chunk(x, data.y, data.weight), backend)
        job = Job(partial(summed_gradient, model), block_size(model, len(data)), model.width)
        loss, gradient = self._program(job).sum((w, None), tables, len(data))
        self._total = data.total.item()
        gradient /= self._total
        self._gradient, self._targets = gradient, (data.y, data.weight)
        return float(backend.xp.sum(loss)) / (loss.shape[0] * self._total), data.flat_targets

    def layers(self) -> list[LayerValues]:
        """Worked out again on the host, since a compiled step keeps none of them."""
        if self._batch is None:
            raise RuntimeError("There are no values to show: call forward(x) first.")
        model, (w, x) = self.model, (to_numpy(a).astype(float) for a in self._batch)
        layers = propagation.forward(model, w, x.T[None], np)
        deltas: list[Any] = [None] * len(layers)
        if self._gradient is not None:
            t, weight = (1.0 if a is None else to_numpy(a).T for a in self._targets)
            if np.shape(t)[0] < model.sizes[-1]:  # labels
                t = 1.0 * (t == np.arange(model.sizes[-1])[:, None])
            last = propagation.loss_input(model, layers)
            deltas = propagation.backward(
                model, layers, model.loss.gradient(last, np.nan_to_num(t), weight, np), np
            )

        def shaped(values: Any) -> Any:
            return values if values is None else values.mT[0] if len(w) == 1 else values.mT

        each = zip(layers, deltas, strict=True)
        return [LayerValues(*map(shaped, (layer.z, layer.a, delta))) for layer, delta in each]

    def gradient(self) -> Array:
        if self._gradient is None:
            raise RuntimeError("There is no gradient yet: call forward(x) and backward(y) first.")
        return self._gradient

    def update(self, learner: Learner, optimizer: Stochastic, l2: float) -> None:
        if not isinstance(optimizer, Stochastic):
            raise TypeError(f"update takes SGD or Adam, not {optimizer!r}. Use train for the rest.")
        if optimizer.schedule != Constant():
            raise ValueError("A schedule needs train's epochs. By hand, pass each step's own lr.")
        gradient, w, xp = self.gradient(), learner.w, self.backend.xp
        if self._not_bias is None:
            self._not_bias = self.backend.asarray(self.model.not_bias(np), "bool")
        learner.adopt(optimizer)
        own = w, optimizer.init(w, xp) if learner.state is None else learner.state, gradient
        shared = optimizer, l2 / self._total, self._not_bias
        w, state, overflow = self._program(Job(_step, 1, 1)).sum(own, shared, 1)
        if xp.any(xp.isnan(overflow)):
            raise FloatingPointError(f"{Stop.DIVERGED} The last finite weights are kept.")
        learner.w, learner.state, learner.run = w, state, None
        self.forget()

    def forget(self) -> None:
        self._batch = self._gradient = None
