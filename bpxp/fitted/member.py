"""Like networks behind one set of inputs: the maths, and running it on any engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, Backend, Namespace, resolve, to_numpy
from bpxp.common.tree import map_leaves
from bpxp.fitted import transforms
from bpxp.fitted.schema import Matrix, pieces
from bpxp.fitted.transforms import Transform
from bpxp.jit import Block, Engine, Job, Table
from bpxp.nn import propagation
from bpxp.nn.activations import ACTIVATIONS
from bpxp.nn.losses import Squared
from bpxp.nn.model import Model
from bpxp.training.feed import block_size

Inputs = Sequence[Transform]
# Weights times rows: to repay compiling for a CPU in one call, and to gain by it in later ones.
_COMPILE_ABOVE, _COMPILE_REPEATED_ABOVE = 2e8, 1e5
_OVERHEAD_ROWS = 25  # a call's own overhead takes about as long as so many
# The numbers worked on at once: plain NumPy's should stay in the cache, and an engine's in memory.
_IN_CACHE, _IN_MEMORY = 1 << 18, 1 << 22
_ONE_BY_ONE = 12  # rows; for so few, a block would be mostly padding
_FEW_ROWS, _ONE_THREADS_WORK = 256, 2e6  # and weights times rows; more repays a call's set-up


def outputs(model: Model, w: Array, inputs: Inputs, x: Array, xp: Namespace) -> Array:
    """(networks, rows, outputs), for rows x of raw columns."""
    return _forward(model, w, inputs, x, xp)[-1].a.mT


def gradients(model: Model, w: Array, inputs: Inputs, x: Array, xp: Namespace) -> Array:
    """The outputs' derivatives by the transforms' entries, (networks, rows, outputs, entries)."""
    return propagation.input_jacobian(model, _forward(model, w, inputs, x, xp), xp)


def _forward(
    model: Model, w: Array, inputs: Inputs, x: Array, xp: Namespace
) -> list[propagation.Layer]:
    z = xp.astype(transforms.apply(inputs, x, xp), w.dtype, copy=False)
    return propagation.forward(model, w, z.mT[None, ...], xp)


def _of_block(
    function: Callable[..., Array], model: Model, w: Array, shared: Any, block: Block, xp: Namespace
) -> Array:
    inputs, table = shared
    return function(model, w, inputs, xp.take(table, block.index[0, :], axis=0), xp)


class Use(NamedTuple):
    """What is known of a call, to choose how to run it."""

    repeated: bool = False  # more like it will follow, so compiling pays sooner
    float32: bool = False  # float32 weights may compute in float32, where all else is float64


ONCE = Use()


@dataclass(frozen=True)
class Member:
    inputs: tuple[Transform, ...]  # their entries, end to end, are the networks' inputs
    model: Model
    weights: np.ndarray  # (networks, n_weights), laid out as `Model.split` reads them
    shares: np.ndarray  # each network's part in the answer

    @cached_property
    def _idle(self) -> dict[Any, Callable[[Array], Array]]:
        """Compiled functions that wait for another call."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_idle"}

    def only(self, which: Any) -> Member:
        return replace(self, weights=self.weights[which], shares=self.shares[which])

    def mixed(self, mixtures: np.ndarray) -> Member:
        """With a further layer, whose outputs are these mixtures of the present ones."""
        layer = np.pad(mixtures, ((0, 0), (1, 0))).ravel()
        weights = np.hstack([self.weights, np.tile(layer, (len(self.weights), 1))])
        sizes, linear = (*self.model.sizes, len(mixtures)), ACTIVATIONS["identity"]
        model = Model(sizes, self.model.activations, linear, Squared())  # type: ignore[arg-type]
        return replace(self, model=model, weights=weights)

    def blended(
        self,
        function: Callable[..., Array],
        x: Matrix,
        engine: Engine | None = None,
        use: Use = ONCE,
    ) -> np.ndarray:
        """`outputs` or `gradients`, summed over the networks by their shares."""
        used = self if self.shares.all() else self.only(self.shares > 0)
        parts = [
            (used.shares @ each.reshape(len(each), -1)).reshape(each.shape[1:])
            for each in used.each(function, x, engine, use)
        ]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def each(
        self,
        function: Callable[..., Array],
        x: Matrix,
        engine: Engine | None = None,
        use: Use = ONCE,
    ) -> Iterator[np.ndarray]:
        """Each network's result for one run of rows after another.

        The engine says where, and whether compiling is allowed; by default on NumPy, and yes.
        """
        model, k, engine = self.model, len(self.weights), engine or Engine.choose(resolve(), None)
        results = k * model.sizes[-1] * (max(model.sizes) if function is gradients else 1)
        if engine.backend.xp is np and not (engine.compiled and self._repays(x.shape[0], use)):
            w = self.weights.astype(float, copy=False)
            for part in pieces(x, _IN_CACHE // (results + k * max(model.sizes))):
                with np.errstate(all="ignore"):
                    found = function(model, w, self.inputs, part, np)
                yield found
            return
        dtype = "float32" if use.float32 and self.weights.itemsize == 4 else "float64"
        rows = min(x.shape[0], max(1, _IN_MEMORY // x.shape[1]))
        size = 1 if rows <= _ONE_BY_ONE else block_size(model, rows)
        few = x.shape[0] <= min(_FEW_ROWS, _ONE_THREADS_WORK / self.weights.size)
        key = function, size, few, dtype, engine.backend.name, engine.compiled
        run = self._idle.pop(key, None)  # so that no other thread uses it meanwhile
        if run is None:
            there = Engine(resolve(engine.backend, dtype), engine.compiled)
            job = Job(partial(_of_block, function, model), size, model.width)
            run = self._prepared(there, job, x.shape[1], few)
        yield from map(run, pieces(x, max(size, _IN_MEMORY // (results + x.shape[1]))))
        if use.repeated:
            self._idle[key] = run

    def _repays(self, rows: int, use: Use) -> bool:
        """Whether compiling for a CPU is worth its time."""
        if use.repeated:
            return self.weights.size * max(rows, _OVERHEAD_ROWS) > _COMPILE_REPEATED_ABOVE
        return self.weights.size * rows > _COMPILE_ABOVE

    def _prepared(
        self, engine: Engine, job: Job, columns: int, few_rows: bool
    ) -> Callable[[Array], Array]:
        """The job as a function of rows."""
        backend, program = engine.backend, engine.program(job)
        with backend.active():
            w, inputs = backend.asarray(self.weights), on_backend(self.inputs, backend)
        if few_rows and backend.xp is np and not self.model.changeable:
            return program.bind(
                w, np.zeros((_ONE_BY_ONE if job.size == 1 else _FEW_ROWS, columns)), inputs
            )

        def run(x: np.ndarray) -> np.ndarray:
            with backend.active():
                table = Table(backend.asarray(x, "float64"))
                return to_numpy(program.map(w, (inputs, table), len(x)))

        return run


def on_backend(inputs: Inputs, backend: Backend) -> Inputs:
    """The transforms with their tables on a device."""
    return map_leaves(
        lambda a: backend.asarray(a, "float64" if a.dtype.kind == "f" else "int32"), tuple(inputs)
    )
