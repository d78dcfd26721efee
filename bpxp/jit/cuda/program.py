"""Run a job on a GPU, by the path that suits its shapes and the card."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from bpxp.backend import Array
from bpxp.jit.cuda.card import Card
from bpxp.jit.cuda.graph import Graph
from bpxp.jit.cuda.resident import Resident, block_work, scratch_bytes
from bpxp.jit.cuda.source import Call
from bpxp.jit.program import Job
from bpxp.jit.trace import ARRAYS, DATA, RECORD, TOTAL, Trace, remembered, split, trace
from bpxp.tree import flatten, unflatten

_ALONE_AT_MOST = 4_000_000  # operations that one processor does in the time of a graph's launches
_MOST_ROWS, _ROWS_APART = 8192, 1024  # in a graph's block, and between its larger sizes


class CudaProgram:
    """Working memory is taken from CuPy's pool for each call, so none is held between them."""

    def __init__(self, job: Job, card: Card, tf32: bool) -> None:
        self.job, self.card, self.tf32, self.xp = job, card, tf32, card.xp
        self._batch = 0  # the most rows of any step so far

    def map(self, state: Any, shared: Any, count: int) -> Array:
        code, call = self._bind(state, shared, None, count, summed=False)
        shape = call.networks, count + -count % code.size, *code.trace.shapes[0][1:]
        out = self.xp.empty(shape, code.trace.dtype)
        code.run(call.given({TOTAL: out}))
        return out[:, :count]

    def sum(self, state: Any, shared: Any, count: int) -> Any:
        code, call = self._bind(state, shared, None, count, summed=True)
        total = self.xp.empty((call.networks, code.trace.starts[-1]), code.trace.dtype)
        code.run(call.given({TOTAL: total}))
        return code.trace.unpack(total)

    def scan(self, state: Any, shared: Any, counts: np.ndarray, ticks: Any) -> tuple[Any, Array]:
        # A short batch runs the same code even in a call of its own, and so gives the same bits.
        self._batch = max(self._batch, int(counts.max()))
        code, call = self._bind(state, shared, ticks, self._batch, summed=True)
        own = {slot: array.copy() for slot, array in call.own.items()}  # the code overwrites them
        records = self.xp.empty((call.networks, len(counts)), code.trace.dtype)
        call = call._replace(counts=self.xp.asarray(counts, np.int32))
        code.run(call.given(own | {RECORD: records}))
        self.card.wait()  # callers size their calls by the clock, to notice Ctrl-C in good time
        return unflatten(flatten(state)[1], own.values()), records

    def _bind(
        self, state: Any, shared: Any, ticks: Any, count: int, summed: bool
    ) -> tuple[Resident | Graph, Call]:
        """Flatten the arguments, and find the code that suits them."""
        job, card, (arrays, numbers, kinds) = self.job, self.card, split(shared)
        (own, structure), (columns, names) = flatten(state), flatten(ticks)
        forms = tuple((a.shape[1:], a.dtype) for a in (*own, *columns))
        key = job.key(), card, summed, kinds, structure, names, forms
        slots = [
            (i, self.xp.asarray(a, order="C")) for i, a in enumerate(own + arrays + columns, ARRAYS)
        ]
        call = Call(dict(slots[: len(own)]), dict(slots[len(own) :]), numbers, count)

        def record(size: int) -> Trace:
            return trace(job._replace(size=size), state, shared, ticks)

        first = remembered(key, lambda: record(job.size))
        if self._suits_a_processor(first, call):
            blocks = ticks is None or count > job.size
            return self._compiled(
                (key, blocks), call, lambda: Resident(card, first, job.size, call, summed, blocks)
            )
        size = self._block_size(first, call)
        return self._compiled(
            (key, size, self.tf32),
            call,
            lambda: Graph(card, record(size), size, call, summed, self.tf32),
        )

    def _compiled(
        self, key: Hashable, call: Call, build: Callable[[], Resident | Graph]
    ) -> tuple[Resident | Graph, Call]:
        def with_data() -> tuple[Resident | Graph, Array]:
            code = build()
            return code, self.card.upload(np.frombuffer(code.trace.data, np.uint8))

        code, data = remembered(key, with_data)
        return code, call._replace(shared=call.shared | {DATA: data})

    def _suits_a_processor(self, recorded: Trace, call: Call) -> bool:
        """Whether a block fits in shared memory, and is either quick or one of many."""
        blocks, work = -(-call.count // self.job.size), block_work(recorded)
        abreast, in_turn = (
            (call.networks, blocks) if recorded.update else (call.networks * blocks, 1)
        )
        worthwhile = work * in_turn <= _ALONE_AT_MOST or 2 * abreast >= self.card.processors
        return worthwhile and scratch_bytes(recorded) <= self.card.shared_bytes

    def _block_size(self, recorded: Trace, call: Call) -> int:
        """All the rows, or as many as a sixteenth of the card's memory holds the values of."""
        unit = self.job.size
        fitting = unit * self.card.memory_bytes // (16 * call.networks * recorded.block.scratch + 1)
        blocks = -(-call.count // max(unit, min(fitting, _MOST_ROWS)))
        rows = -(-call.count // blocks)
        if not recorded.update:  # the number of rows varies: keep to a few sizes
            unit = max(unit, min(_ROWS_APART, 1 << (rows - 1).bit_length()))
        return rows + -rows % unit
