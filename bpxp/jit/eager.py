"""The reference engine: it calls a job's functions as they stand, on the backend's own arrays."""

import operator
from collections.abc import Iterator
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from bpxp.backend import Array, Backend, gpu
from bpxp.common.tree import flatten, map_leaves, unflatten
from bpxp.jit.precision import Precision, RoundingNamespace
from bpxp.jit.program import Block, Job, Program, Table

_BLOCKS_KEPT = 4  # most steps work on the same block: a whole batch, or the short last one
_FLUSH_EVERY = 64  # steps; an average decays too slowly to turn subnormal between two flushes


class EagerProgram(Program):
    def __init__(self, job: Job, backend: Backend, precision: Precision = None) -> None:
        self.job, self.backend = job, backend
        self.xp = RoundingNamespace(backend.xp) if precision == "bfloat16" else backend.xp
        self.items = _working_items(backend)
        self._block_of = lru_cache(_BLOCKS_KEPT)(partial(whole_block, backend=backend))

    def map(self, state: Any, shared: Any, count: int) -> Array:
        return self.xp.concat(list(self._blocks(state, arrays(shared), count)), axis=1)

    def sum(self, state: Any, shared: Any, count: int) -> Any:
        return reduce(_add, self._blocks(state, arrays(shared), count))

    def scan(self, state: Any, shared: Any, counts: np.ndarray, ticks: Any) -> tuple[Any, Array]:
        assert self.job.update is not None
        shared, records = arrays(shared), []
        columns, structure = flatten(ticks)
        for i, count in enumerate(counts.tolist()):
            tick = unflatten(structure, [column[i].item() for column in columns])
            total = reduce(_add, self._blocks(state, shared, count, tick))
            if i % _FLUSH_EVERY == 0 and not self.backend.is_gpu:
                state = map_leaves(self._flush, state)
            state, record = self.job.update(state, shared, total, tick, self.xp)
            records.append(record)
        return state, self.xp.concat(records, axis=1)

    def _blocks(self, state: Any, shared: Any, count: int, tick: Any = None) -> Iterator[Any]:
        # Each call costs a dispatch or a launch, so blocks are as long as memory allows.
        networks = flatten(state)[0][0].shape[0]
        size = max(self.job.size, self.items // (self.job.width * networks))
        for first in range(0, count, size):
            block = self._block_of(first, min(first + size, count))._replace(tick=tick)
            yield self.job.block(state, shared, block, self.xp)

    def _flush(self, x: Array) -> Array:
        """Zero what is decaying towards the subnormal numbers, on which CPUs are slow."""
        if x.dtype != self.backend.dtype:
            return x
        return self.xp.where(self.xp.abs(x) < 1e5 * self.xp.finfo(x.dtype).smallest_normal, 0.0, x)


def _working_items(backend: Backend) -> int:
    """How many numbers one block may keep: a cache's worth, or an eighth of a GPU's memory."""
    if backend.is_gpu:
        return gpu.total_bytes(backend.device.id) // (8 * np.dtype(backend.dtype_name).itemsize)
    return 1 << (21 if backend.xp is np else 25)


def whole_block(first: int, stop: int, backend: Backend) -> Block:
    """These rows, with no padding."""
    index = backend.xp.arange(first, stop, dtype=backend.xp.int32, device=backend.device)[None, :]
    return Block(index, index < stop)


def arrays(tree: Any) -> Any:
    """The tree with its tables unwrapped."""
    return map_leaves(lambda leaf: leaf.array if isinstance(leaf, Table) else leaf, tree)


_add = partial(map_leaves, operator.add)
