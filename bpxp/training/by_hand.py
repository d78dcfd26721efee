"""One training step in three calls, for those who want to watch it or to write the loop."""

from functools import partial
from operator import add, itemgetter
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, Namespace, namespace, to_numpy
from bpxp.common.tree import map_leaves
from bpxp.data.arrays import check_values, dense, numeric
from bpxp.data.dataset import Chunk, Dataset
from bpxp.jit import Block, Engine, Job, Program, Table
from bpxp.nn import propagation
from bpxp.nn.model import Model
from bpxp.optim.schedules import Constant
from bpxp.optim.stochastic import Stochastic
from bpxp.training.feed import Tables, check_targets, columns, gather, on_device
from bpxp.training.history import Stop
from bpxp.training.learner import Learner
from bpxp.training.minibatch import descend

_MOST_ROWS, _MOST_GPU_ROWS = 2048, 8192  # in a block
# Below that, a block's size is a multiple of 16 with at most 3 significant bits.
_LEAST_STEP_BITS, _SIZE_BITS = 4, 3


def _real_rows(rows: int, block: Block, xp: Namespace) -> Block:
    return Block(xp.where(block.index < rows, block.index, rows - 1), block.index < rows)


def _forward(model: Model, w: Array, shared: Any, block: Block, xp: Namespace) -> Any:
    """The outputs, and each layer's sums."""
    x, rows = shared
    x = columns(x, _real_rows(rows, block, xp).index, w.dtype, xp)
    layers = propagation.forward(model, w, x, xp)
    return layers[-1].a.mT, tuple(layer.z for layer in layers)


def _backward(model: Model, own: Any, shared: Any, block: Block, xp: Namespace) -> Any:
    """The block's share of the mean loss and gradient, from the sums that `_forward` left."""
    (w, sums), (tables, rows, total) = own, shared
    x, t, weight = gather(model, tables, None, _real_rows(rows, block, xp), w.dtype, xp)
    layers = []
    for layer, f, z in zip(model.split(w, xp), model.activations, sums, strict=True):
        layers.append(propagation.Layer(layer[..., 1:], x, z, x := f.forward(z, xp), None))
    return propagation.loss_and_gradient(model, layers, t, weight / total, xp)


def _step(model: Model, own: Any, shared: Any, block: Block, xp: Namespace) -> Any:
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
        self._sums: list[Any] = []  # of each block of its rows
        self._gradient: Array = None
        self._targets: tuple[Array, ...] = ()  # and their weights
        self._not_bias: Array = None
        self._programs: dict[Any, Program] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return HandStep, (self.model, self.engine)

    def _run(self, function: Any, size: int, own: Any, shared: Any) -> Any:
        """A function of the model and one block of this size."""
        if (function, size) not in self._programs:
            job = Job(partial(function, self.model), size, self.model.width)
            self._programs[function, size] = self.engine.program(job)
        return self._programs[function, size].sum(own, shared, size)

    def _blocks(self, count: int) -> list[tuple[slice, int, int]]:
        """Each block's rows, their number, and its size: one of a few, so that code is reused."""
        step = 1 << max(_LEAST_STEP_BITS, (count - 1).bit_length() - _SIZE_BITS)
        most = _MOST_GPU_ROWS if self.backend.is_gpu else _MOST_ROWS
        size = min(most, count + -count % step if self.engine.compiled else count)
        spans = ((start, min(start + size, count)) for start in range(0, count, size))
        return [(slice(start, stop), stop - start, size) for start, stop in spans]

    def forward(self, w: Array, x: Array) -> Array:
        """Each network's outputs."""
        check_values("x", x := dense(x), self.backend.dtype_name)
        x = on_device(namespace(x).asarray(x, copy=True), self.backend)
        self._batch, self._sums, self._gradient, outputs = (w, x), [], None, []
        for rows, count, size in self._blocks(x.shape[0]):
            y, sums = self._run(_forward, size, w, (Table(x[rows, :]), count))
            self._sums.append(sums)
            outputs.append(y[:, :count, :])
        return self.backend.xp.concat(outputs, axis=1)

    def backward(self, y: Any, weight: Any) -> tuple[float, bool]:
        """The mean loss, and whether y has shape (n,)."""
        if self._batch is None:
            raise RuntimeError("Call forward(x) before backward(y).")
        (w, x), model, backend = self._batch, self.model, self.backend
        if (y := numeric("y", y)).shape[:1] != x.shape[:1]:
            raise ValueError(
                f"y has shape {tuple(y.shape)}, but forward had {x.shape[0]} rows. Give a row of "
                "targets for each, as in [[1, 0]]."
            )
        data = Dataset(np.zeros(x.shape[0], bool), y, weight)  # x has been checked
        check_targets(data, model, backend.dtype_name)
        self._total, whole, total = float(data.total.item()), Chunk(x, data.y, data.weight), None
        for (rows, count, size), sums in zip(self._blocks(len(data)), self._sums, strict=True):
            part = whole if count == len(data) else whole.map(itemgetter((rows, ...)))
            shared = Tables.of(part, backend), count, self._total
            found = self._run(_backward, size, (w, sums), shared)
            total = found if total is None else map_leaves(add, total, found)
        assert total is not None
        loss, self._gradient = total
        self._targets = data.y, data.weight
        return float(backend.xp.sum(loss)) / loss.shape[0], data.flat_targets

    def layers(self) -> list[LayerValues]:
        """Worked out again on the host, in float64."""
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
            raise TypeError(
                f"update takes SGD or Adam, such as bpxp.SGD(lr=0.1), not {optimizer!r}. "
                "Use train for the rest."
            )
        if optimizer.schedule != Constant():
            raise ValueError("A schedule needs train's epochs. By hand, pass each step's own lr.")
        gradient, w, xp = self.gradient(), learner.w, self.backend.xp
        if self._not_bias is None:
            self._not_bias = self.backend.asarray(self.model.not_bias(np), "bool")
        learner.adopt(optimizer)
        own = w, optimizer.init(w, xp) if learner.state is None else learner.state, gradient
        shared = optimizer, l2 / self._total, self._not_bias
        w, state, overflow = self._run(_step, 1, own, shared)
        if xp.any(xp.isnan(overflow)):
            raise FloatingPointError(f"{Stop.DIVERGED} The last finite weights are kept.")
        learner.w, learner.state, learner.run = w, state, None
        self.forget()

    def forget(self) -> None:
        self._batch, self._sums, self._gradient, self._targets = None, [], None, ()
