"""Like networks behind one set of inputs: the maths, and running it on any engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
_COMPILE_ABOVE = 2e8  # weights times rows, to repay compiling for a CPU
# The numbers worked on at once: plain NumPy's should stay in the cache, and an engine's in memory.
_IN_CACHE, _IN_MEMORY = 1 << 18, 1 << 22


def outputs(model: Model, w: Array, inputs: Inputs, x: Array, xp: Namespace) -> Array:
    """(networks, rows, outputs), for rows x of raw columns."""
    return _forward(model, w, inputs, x, xp)[-1].a.mT


def gradients(model: Model, w: Array, inputs: Inputs, x: Array, xp: Namespace) -> Array:
    """The outputs' derivatives by the transforms' entries, (networks, rows, outputs, entries)."""
    return propagation.input_jacobian(model, _forward(model, w, inputs, x, xp), xp)


def _forward(
    model: Model, w: Array, inputs: Inputs, x: Array, xp: Namespace
) -> list[propagation.Layer]:
    return propagation.forward(model, w, transforms.apply(inputs, x, xp).mT[None, ...], xp)


def _of_block(
    function: Callable[..., Array], model: Model, w: Array, shared: Any, block: Block, xp: Namespace
) -> Array:
    inputs, table = shared
    return function(model, w, inputs, xp.take(table, block.index[0, :], axis=0), xp)


@dataclass(frozen=True)
class Member:
    inputs: tuple[Transform, ...]  # their entries, end to end, are the networks' inputs
    model: Model
    weights: np.ndarray  # (networks, n_weights), laid out as `Model.split` reads them
    shares: np.ndarray  # each network's part in the answer

    def only(self, which: Any) -> "Member":
        return replace(self, weights=self.weights[which], shares=self.shares[which])

    def mixed(self, mixtures: np.ndarray) -> "Member":
        """With a further layer, whose outputs are these mixtures of the present ones."""
        layer = np.pad(mixtures, ((0, 0), (1, 0))).ravel()
        weights = np.hstack([self.weights, np.tile(layer, (len(self.weights), 1))])
        sizes, linear = (*self.model.sizes, len(mixtures)), ACTIVATIONS["identity"]
        model = Model(sizes, self.model.activations, linear, Squared())  # type: ignore[arg-type]
        return replace(self, model=model, weights=weights)

    def blended(
        self, function: Callable[..., Array], x: Matrix, engine: Engine | None = None
    ) -> np.ndarray:
        """`outputs` or `gradients`, summed over the networks by their shares."""
        used = self if self.shares.all() else self.only(self.shares > 0)
        parts = [
            (used.shares @ each.reshape(len(each), -1)).reshape(each.shape[1:])
            for each in used.each(function, x, engine)
        ]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def each(
        self, function: Callable[..., Array], x: Matrix, engine: Engine | None = None
    ) -> Iterator[np.ndarray]:
        """Each network's result for one run of rows after another, in float64.

        The engine says where, and whether compiling is allowed; by default on NumPy, and yes.
        """
        model, w = self.model, self.weights.astype(float, copy=False)
        on_numpy = engine is None or engine.backend.xp is np
        compiled = engine is None or engine.compiled
        results = len(w) * model.sizes[-1] * (max(model.sizes) if function is gradients else 1)
        if on_numpy and not (compiled and w.size * x.shape[0] > _COMPILE_ABOVE):
            for part in pieces(x, _IN_CACHE // (results + len(w) * max(model.sizes))):
                with np.errstate(all="ignore"):
                    found = function(model, w, self.inputs, part, np)
                yield found
            return
        backend = resolve(engine.backend if engine else "numpy", "float64")
        size = block_size(model, min(x.shape[0], max(1, _IN_MEMORY // x.shape[1])))
        job = Job(partial(_of_block, function, model), size, model.width)
        program = Engine(backend, compiled).program(job)
        with backend.active():
            w, inputs = backend.asarray(w), on_backend(self.inputs, backend)
        for part in pieces(x, max(size, _IN_MEMORY // (results + x.shape[1]))):
            with backend.active():
                found = to_numpy(program.map(w, (inputs, Table(backend.asarray(part))), len(part)))
            yield found


def on_backend(inputs: Inputs, backend: Backend) -> Inputs:
    """The transforms with their tables on a device."""
    return map_leaves(
        lambda a: backend.asarray(a, "float64" if a.dtype.kind == "f" else "int32"), tuple(inputs)
    )
