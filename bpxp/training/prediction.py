"""A network's outputs for many rows, in bounded working memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bpxp.backend import Array, Namespace, to_numpy
from bpxp.data.arrays import check_inputs, check_values, dense, is_sparse, numeric
from bpxp.data.dataset import Chunk, Dataset
from bpxp.jit import Block, Engine, Job, Program, Table
from bpxp.nn import propagation
from bpxp.nn.model import Model
from bpxp.nn.tasks import Values, task_of
from bpxp.training.feed import LARGE, MEDIUM, block_size, check_targets, columns, on_device

_ITEMS_AT_ONCE = 1 << 23
_CHECKED_IN_PASSING = 10_000  # inputs, from which a pass of its own to check them shows in the time


def outputs(model: Model, w: Array, x: Array, block: Block, xp: Namespace) -> Array:
    x = columns(x, block.index, w.dtype, xp)
    return propagation.forward(model, w, x, xp)[-1].a.mT


def _outputs_or_nan(model: Model, w: Array, x: Array, block: Block, xp: Namespace) -> Array:
    """NaN for a row with an input that is not finite, as every sum of the first layer shows."""
    layers = propagation.forward(model, w, columns(x, block.index, w.dtype, xp), xp)
    return (layers[-1].a + 0 * layers[0].z[:, :1, :]).mT


def input_gradients(model: Model, w: Array, x: Array, block: Block, xp: Namespace) -> Array:
    """(networks, samples, outputs, inputs)."""
    layers = propagation.forward(model, w, columns(x, block.index, w.dtype, xp), xp)
    return propagation.input_jacobian(model, layers, xp)


def checked_inputs(x: Any, model: Model) -> Array:
    """x as a matrix, dense or sparse, of the right width."""
    x = x.tocsr() if is_sparse(x) else numeric("x", x)
    x = x[:, None] if x.ndim == 1 and model.sizes[0] == 1 else x
    check_inputs(x.shape, model.sizes[0])
    if not x.shape[0]:
        raise ValueError("x has no rows.")
    return x


class Predictor:
    """Runs functions of a block of inputs. Any number of threads may share one."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self.engine = model, engine
        self._idle: dict[Any, list[Program]] = {}
        self._bound: dict[int, tuple[Array, Callable[[Array], Array]]] = {}
        self._few = 0  # the most rows that `few` takes: those of a block that one thread does best
        if (
            engine.compiled
            and engine.backend.xp is np
            and model.n_weights < LARGE
            and not model.changeable
        ):
            self._few = block_size(model, 2) if model.n_weights < MEDIUM else 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.model, self.engine)

    def few(self, w: Array, x: Any) -> np.ndarray | None:
        """One network's outputs for a few plain rows, in microseconds. Otherwise None."""
        if type(x) is not np.ndarray or x.ndim != 2 or x.dtype.char not in "fd" or w.shape[0] > 1:
            return None
        n, inputs = x.shape
        if not (0 < n <= self._few and inputs == self.model.sizes[0] and np.vdot(x, x) < 3e38):
            return None
        size = 1 if n == 1 else self._few
        bound = self._bound.pop(size, None)  # so that no other thread uses it meanwhile
        if bound is None or bound[0] is not w:
            job = Job(partial(outputs, self.model), size, self.model.width)
            bound = w, self.engine.program(job).bind(w, np.zeros((size, inputs), w.dtype))
        y, self._bound[size] = bound[1](x)[0], bound
        return y

    def pieces(self, function: Callable[..., Array], w: Array, x: Array) -> Iterator[Array]:
        """The function's results for one run of rows after another."""
        model, backend, n = self.model, self.engine.backend, x.shape[0]
        size = 1 if n <= 4 else block_size(model, n)
        step = size * max(
            1, _ITEMS_AT_ONCE // (size * (model.sizes[0] + model.sizes[-1] * w.shape[0]))
        )
        compiled_here = self.engine.compiled and backend.xp is np
        in_passing = compiled_here and function is outputs and n * x.shape[1] > _CHECKED_IN_PASSING
        for start in range(0, n, step):
            part = dense(x if n <= step else x[start : min(start + step, n), :])
            if in_passing and type(part) is np.ndarray and part.dtype.char in "fd":
                y = self._map(_outputs_or_nan, size, w, np.ascontiguousarray(part))
                if not np.isnan(y.max()):
                    yield y
                    continue
            check_values("x", part, backend.dtype_name, start)
            yield self._map(function, size, w, on_device(part, backend))

    def _map(self, function: Callable[..., Array], size: int, w: Array, x: Array) -> Array:
        idle = self._idle.setdefault((function, size), [])
        try:
            program = idle.pop()
        except IndexError:
            program = self.engine.program(
                Job(partial(function, self.model), size, self.model.width)
            )
        y = program.map(w, Table(x), x.shape[0])
        idle.append(program)
        return y


def score(model: Model, data: Dataset, predict: Callable[[Array], Array]) -> float:
    """The weighted share of rows classed rightly, or the weighted mean squared error."""
    check_targets(data, model, "float64")
    if data.rows is not None:
        raise ValueError("test takes plain data, without rows= for each network.")
    task, total, weights = task_of(model), 0.0, 0.0
    for x, t, weight, _ in map(Chunk.gathered, data.chunks()):
        y, t = to_numpy(predict(x)).astype(float), to_numpy(t)
        if t.shape[1] < y.shape[1]:  # labels
            terms = y.argmax(axis=1, keepdims=True) == t
        elif isinstance(task, Values):
            with np.errstate(all="ignore"):
                terms = (y - t) ** 2
        else:
            right = task.decide(y, np) == task.decide(t, np)
            terms = right.reshape(len(y), -1).all(axis=1, keepdims=True)
        terms, weight = np.broadcast_arrays(terms, 1.0 if weight is None else to_numpy(weight))
        total, weights = (
            total + np.sum(np.where(weight > 0, terms, 0) * weight),
            weights + np.sum(weight),
        )
    return float(total / weights)
