"""Record a job for one network and one block of rows, and lay out what it reads and writes.

Generated code finds all memory through a table of addresses, the *slots*. The first few are fixed;
then comes one for each array among the leaves of (state, shared, ticks), in that order.
"""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array
from bpxp.common.tree import flatten, unflatten
from bpxp.jit.fuse import SCRATCH, Stage, aligned, fuse
from bpxp.jit.kernels import Buffer
from bpxp.jit.program import Block, Job, Table
from bpxp.jit.record import Node, Recorder

CURSOR = SCRATCH + 1  # three int32, 8 bytes apart: the block's first row, the row count, the step
NUMBERS = CURSOR + 1  # the Python numbers among the leaves, as int32 or float64, 8 bytes apart
DATA = NUMBERS + 1  # `Trace.data`
OUT = DATA + 1  # where the block stage writes its results, end to end
TOTAL = OUT + 1  # where the update stage reads their sum
RECORD = TOTAL + 1  # where the update stage writes its record
TERM = RECORD + 1  # free for the engine, while it adds up results
ARRAYS = TERM + 1


class Trace(NamedTuple):
    block: Stage
    update: Stage | None  # overwrites the state's arrays
    data: bytes  # the fixed arrays
    results: Hashable  # the structure of the block function's results
    shapes: list[tuple[int, ...]]  # and their shapes, each without the axis of networks
    starts: list[int]  # their offsets within OUT, in items; the last entry is its length
    dtype: np.dtype
    record: int  # the items that the update records at each step

    @property
    def record_bytes(self) -> int:
        return self.record * self.dtype.itemsize

    def overwritten(self) -> set[int]:
        """The slots that the update writes to."""
        kernels = self.update.kernels if self.update else ()
        return {view.buffer.slot for kernel in kernels for view in kernel.writes()}

    def unpack(self, total: Array) -> Any:
        """The block function's results, from a row of OUT for each network."""
        results = [
            total[:, start : start + math.prod(shape)].reshape(len(total), *shape)
            for start, shape in zip(self.starts, self.shapes, strict=False)
        ]
        return unflatten(self.results, results)


def split(shared: Any) -> tuple[list[Array], list[float], Hashable]:
    """The shared arrays, the shared numbers, and all that a recording of them depends on."""
    leaves, structure = flatten(shared)
    kinds: list[Any] = [structure]
    arrays, numbers = [], []
    for leaf in leaves:
        if type(leaf) is Table:
            arrays.append(leaf.array)
            kinds.append((leaf.shape[1:], leaf.array.dtype, Table))
        elif hasattr(leaf, "shape"):
            arrays.append(leaf)
            kinds.append((leaf.shape, leaf.dtype))
        else:
            numbers.append(leaf)
            kinds.append(type(leaf))
    return arrays, numbers, tuple(kinds)


def trace(job: Job, state: Any, shared: Any, ticks: Any, xp: Recorder) -> Trace:
    with _naming_the_remedy():
        return _trace(job, state, shared, ticks, xp)


@contextmanager
def _naming_the_remedy() -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError) as error:
        raise TypeError(
            f"A function could not be compiled: {error}. Write your own activation or optimiser "
            "with operators and the functions of its xp argument, or pass jit=False."
        ) from error


def _trace(job: Job, state: Any, shared: Any, ticks: Any, xp: Recorder) -> Trace:
    given = {}
    slots, cells = iter(range(ARRAYS, 1 << 30)), iter(range(0, 1 << 30, 8))

    def given_in(
        slot: int, start: int, shape: Sequence[int], dtype: Any, weak: bool = False
    ) -> Node:
        node = xp.node("input", (), shape, dtype, (slot, start), weak)
        given[node] = Buffer(slot, start, node.size, node.dtype)
        return node

    def stand_in(tree: Any, make: Callable[[Any], Node]) -> Any:
        leaves, structure = flatten(tree)
        return unflatten(structure, [make(leaf) for leaf in leaves])

    def of_state(leaf: Any) -> Node:
        return given_in(next(slots), 0, (1, *leaf.shape[1:]), leaf.dtype)

    def of_shared(leaf: Any) -> Node:
        if isinstance(leaf, Table):  # any length above 1 gives the right strides
            return given_in(next(slots), 0, (2, *leaf.shape[1:]), leaf.array.dtype)
        if hasattr(leaf, "shape"):
            return given_in(next(slots), 0, leaf.shape, leaf.dtype)
        return given_in(NUMBERS, next(cells), (), "int32" if type(leaf) is int else "float64", True)

    def of_ticks(column: np.ndarray) -> Node:
        table = given_in(next(slots), 0, (2,), column.dtype)
        return xp.node("take", [table, step], (1,), column.dtype, 0, weak=True)

    first, count, step = (given_in(CURSOR, start, (1,), "int32") for start in (0, 8, 16))
    state, shared = stand_in(state, of_state), stand_in(shared, of_shared)
    tick = stand_in(ticks, of_ticks)
    index = first + xp.arange(job.size, dtype=xp.int32)[None, :]
    block = Block(xp.where(index < count, index, count - 1), index < count, tick)
    results, structure = flatten(job.block(state, shared, block, xp))

    dtype, starts = results[0].dtype, [0]
    for node in results:  # a lone result is not padded, so that blocks of it can lie end to end
        size = aligned(node.size * dtype.itemsize) // dtype.itemsize
        starts.append(starts[-1] + (size if len(results) > 1 else node.size))
    places = [(node, start * dtype.itemsize) for node, start in zip(results, starts, strict=False)]
    stages = [[(xp.astype(n, dtype), Buffer(OUT, at, n.size, dtype)) for n, at in places]]
    recorded = 0
    if job.update:
        total = unflatten(structure, [given_in(TOTAL, at, n.shape, dtype) for n, at in places])
        new, record = job.update(state, shared, total, tick, xp)
        pairs = zip(flatten(new)[0], flatten(state)[0], strict=True)
        stages.append([(_like(node, old), given[old]) for node, old in pairs])
        recorded = record.size
        stages[1].append((xp.astype(record, dtype), Buffer(RECORD, 0, recorded, dtype)))

    data = b""
    for node in (node for node in xp.nodes if node.op == "data"):
        given[node] = Buffer(DATA, len(data), node.size, node.dtype)
        data += node.detail.ljust(aligned(len(node.detail)), b"\0")
    fused = [fuse(xp, given, stage) for stage in stages]
    shapes = [node.shape[1:] for node in results]
    update = fused[1] if job.update else None
    return Trace(fused[0], update, data, structure, shapes, starts, dtype, recorded)


def fingerprint(functions: Sequence[Callable[[Node, Recorder], Any]]) -> Hashable:
    """What some elementwise functions do now. It changes with any number that they read."""
    xp = Recorder()
    with _naming_the_remedy():
        for function in functions:
            function(xp.node("input", (), (1, 1), xp.float64), xp)
    number = {node: i for i, node in enumerate(xp.nodes)}
    return tuple((n.op, repr(n.detail), *map(number.get, n.args)) for n in xp.nodes)


def _like(node: Node, old: Node) -> Node:
    """A new value that fits the old one's memory."""
    if node.shape != old.shape:
        raise TypeError(f"it changes the shape of its state from {old.shape} to {node.shape}")
    return node.xp.astype(node, old.dtype)


MOST_KEPT = 96
_compiled: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that is half way through
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def remembered[T](key: Hashable, build: Callable[[], T]) -> T:
    """`build()`, done once for a key. The code used longest ago is let go."""
    with _lock:
        if key not in _compiled:
            _compiled[key] = build()
        _compiled.move_to_end(key)
        while len(_compiled) > MOST_KEPT:
            _compiled.popitem(last=False)
        return _compiled[key]
