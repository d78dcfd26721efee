"""Run a job on a GPU, by the path that suits its shapes and the card. No call waits for it."""

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bpxp.backend import Array, Backend
from bpxp.common.tree import flatten, unflatten
from bpxp.jit.cuda import check
from bpxp.jit.cuda.bfloat16 import HalfRecorder
from bpxp.jit.cuda.card import card
from bpxp.jit.cuda.graph import Graph, Replay
from bpxp.jit.cuda.resident import Resident, scratch_bytes, work
from bpxp.jit.cuda.source import Call
from bpxp.jit.eager import EagerProgram
from bpxp.jit.fuse import aligned
from bpxp.jit.precision import Precision, Tf32Recorder
from bpxp.jit.program import Job, Program
from bpxp.jit.record import Recorder
from bpxp.jit.trace import ARRAYS, DATA, RECORD, TOTAL, Trace, fingerprint, remembered, split, trace

_ALONE_AT_MOST = 4_000_000  # operations that one processor does in the time of a graph's launches
_MOST_ROWS, _ROWS_APART = 8192, 1024  # in a graph's block, and between its larger sizes
_SHARE_OF_MEMORY = 16  # a block's working values take at most one part in this many
_RECORDERS = {None: Recorder, "tf32": Tf32Recorder, "bfloat16": HalfRecorder}


@dataclass
class _Compiled:
    code: Resident | Graph
    data: Array  # the trace's fixed arrays
    # Where it has agreed with the eager path: False stands for one network, True for several.
    trusted: frozenset[bool] = frozenset()


class CudaProgram(Program):
    """Working memory comes from CuPy's pool for each call. Only a `Replay` holds on to its own."""

    def __init__(
        self, job: Job, backend: Backend, precision: Precision, kept: dict[Any, Replay]
    ) -> None:
        """`kept` is where a replay waits for the next call, which may be another program's."""
        self.job, self.backend, self.precision, self.kept = job, backend, precision, kept
        self.card = card(backend.device.id)
        self.xp, self.eager = self.card.xp, EagerProgram(job, backend, precision)
        self._batch = 0  # the most rows of any step so far

    def map(self, state: Any, shared: Any, count: int) -> Array:
        return self._over_rows(self._map, self.eager.map, state, shared, count, summed=False)

    def sum(self, state: Any, shared: Any, count: int) -> Any:
        return self._over_rows(self._sum, self.eager.sum, state, shared, count, summed=True)

    def scan(self, state: Any, shared: Any, counts: np.ndarray, ticks: Any) -> tuple[Any, Array]:
        # A short batch runs the same code even in a call of its own, and so gives the same bits.
        self._batch = max(self._batch, int(counts.max()))
        compiled = self._compile(state, shared, ticks, self._batch, summed=True)
        run = partial(self._scan, compiled)
        steps = partial(check.two_steps, shared=shared, counts=counts, ticks=ticks)
        self._check(compiled, state, steps(run), steps(self.eager.scan))
        return run(state, shared, counts, ticks)

    def _over_rows(
        self,
        launch: Callable[[Resident | Graph, Call], Any],
        eager: Callable[[Any, Any, int], Any],
        state: Any,
        shared: Any,
        count: int,
        summed: bool,
    ) -> Any:
        compiled = self._compile(state, shared, None, count, summed)

        def run(state: Any, rows: int) -> Any:
            return launch(compiled.code, self._call(state, shared, None, rows, compiled.data))

        rows = min(count, compiled.code.size + 1)  # a row more, so that blocks are joined too
        self._check(compiled, state, lambda s: run(s, rows), lambda s: eager(s, shared, rows))
        return run(state, count)

    def _check(self, compiled: _Compiled, state: Any, run: check.Run, eager: check.Run) -> None:
        code, several = compiled.code, len(flatten(state)[0][0]) > 1
        if several not in compiled.trusted:
            precision = self.precision or code.trace.dtype.name
            if check.compare(run, eager, state, check.NUDGE[precision], self.backend.xp):
                compiled.trusted |= {several, False}

    def _map(self, code: Resident | Graph, call: Call) -> Array:
        shape = call.networks, call.count + -call.count % code.size, *code.trace.shapes[0][1:]
        out = self.xp.empty(shape, code.trace.dtype)
        code.run(call.given({TOTAL: out}))
        return out[:, : call.count]

    def _sum(self, code: Resident | Graph, call: Call) -> Any:
        total = self.xp.empty((call.networks, code.trace.starts[-1]), code.trace.dtype)
        code.run(call.given({TOTAL: total}))
        return code.trace.unpack(total)

    def _scan(
        self, compiled: _Compiled, state: Any, shared: Any, counts: np.ndarray, ticks: Any
    ) -> tuple[Any, Array]:
        code, call = compiled.code, self._call(state, shared, ticks, self._batch, compiled.data)
        call = call._replace(counts=self.xp.asarray(counts, np.int32))
        records = self.xp.empty((call.networks, len(counts) * code.trace.record), code.trace.dtype)
        if isinstance(code, Graph):
            last = self._replay(code, call, records)
        else:
            own = {
                slot: a.copy() if slot in code.overwritten else a for slot, a in call.own.items()
            }
            code.run(call.given(own | {RECORD: records}))
            last = list(own.values())
        return unflatten(flatten(state)[1], last), records

    def _replay(self, code: Graph, call: Call, records: Array) -> list[Array]:
        """Only the latest is kept. Its memory serves one stream, and each thread has its own."""
        blocks = -(-call.count // code.size)
        key = code, call.networks, blocks, self.card.stream.ptr, threading.get_ident()
        replay = self.kept.pop(key, None)
        self.kept.clear()
        replay = replay or Replay(code, call)
        last = replay.run(call, records)
        self.kept[key] = replay
        return last

    def _call(self, state: Any, shared: Any, ticks: Any, count: int, data: Array) -> Call:
        """The arguments, flat and in order. `asarray` also brings any from another card."""
        own, (arrays, numbers, _) = flatten(state)[0], split(shared)
        leaves = [self.xp.asarray(a, order="C") for a in (*own, *arrays, *flatten(ticks)[0])]
        slots = list(enumerate(leaves, ARRAYS))
        return Call(dict(slots[: len(own)]), dict(slots[len(own) :]) | {DATA: data}, numbers, count)

    def _compile(self, state: Any, shared: Any, ticks: Any, count: int, summed: bool) -> _Compiled:
        """The code that suits these arguments."""
        job, gpu = self.job, self.card
        (own, structure), (columns, names) = flatten(state), flatten(ticks)
        forms = tuple((a.shape[1:], a.dtype) for a in (*own, *columns))
        key: Hashable = (
            job.key(),
            self.precision,
            gpu,
            summed,
            split(shared)[2],
            structure,
            names,
            forms,
        )
        if changeable := job.changeable():
            key = key, fingerprint(changeable)

        def record(size: int) -> Trace:
            return trace(
                job._replace(size=size), state, shared, ticks, _RECORDERS[self.precision]()
            )

        def compiled(path: Hashable, build: Callable[[Call], Resident | Graph]) -> _Compiled:
            def with_data() -> _Compiled:
                code = build(self._call(state, shared, ticks, count, None))
                return _Compiled(code, gpu.upload(np.frombuffer(code.trace.data, np.uint8)))

            return remembered((key, path), with_data)

        first = remembered(key, lambda: record(job.size))
        if self._suits_a_processor(first, own[0], count):
            blocks = ticks is None or count > job.size
            return compiled(blocks, lambda c: Resident(gpu, first, job.size, c, summed, blocks))
        size = self._block_size(first, len(own[0]), count)
        return compiled((Graph, size), lambda c: Graph(gpu, record(size), size, c, summed))

    def _suits_a_processor(self, recorded: Trace, weights: Array, count: int) -> bool:
        """Whether a block and its weights fit in shared memory, and it is quick or one of many."""
        blocks, networks = -(-count // self.job.size), len(weights)
        abreast, operations = networks * blocks, work(recorded.block)
        if recorded.update:  # then one processor takes a network's blocks in turn
            abreast, operations = networks, blocks * operations + work(recorded.update)
        worthwhile = operations <= _ALONE_AT_MOST or 2 * abreast >= self.card.processors
        weight_bytes = aligned(math.prod(weights.shape[1:]) * weights.dtype.itemsize)
        return worthwhile and scratch_bytes(recorded) + weight_bytes <= self.card.shared_bytes

    def _block_size(self, recorded: Trace, networks: int, count: int) -> int:
        """All the rows, or as many as a share of the card's memory holds the values of."""
        unit, budget = self.job.size, self.card.memory_bytes // _SHARE_OF_MEMORY
        fitting = unit * budget // (networks * recorded.block.scratch + 1)
        blocks = -(-count // max(unit, min(fitting, _MOST_ROWS)))
        rows = -(-count // blocks)
        if not recorded.update:  # the number of rows varies: keep to a few sizes
            unit = max(unit, min(_ROWS_APART, 1 << (rows - 1).bit_length()))
        return rows + -rows % unit
