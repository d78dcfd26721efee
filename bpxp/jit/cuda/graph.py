"""A larger network's job as generated kernels between cuBLAS products.

Each launch serves every network. Neighbouring small kernels share a launch, in one thread block a
network. A scan's step number lives on the card, as do the addresses of its data and its numbers,
so that one captured step can be replayed for all the steps of any number of calls.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bpxp.backend import Array
from bpxp.jit.cuda import blas
from bpxp.jit.cuda.card import Card
from bpxp.jit.cuda.resident import THREADS, scratch_bytes
from bpxp.jit.cuda.source import Call, adding, function, in_memory, in_order, module, write
from bpxp.jit.fuse import SCRATCH, aligned
from bpxp.jit.kernels import Kernel, Product
from bpxp.jit.trace import CURSOR, DATA, OUT, RECORD, TERM, TOTAL, Trace

_SMALL_LOOP, _SMALL_PRODUCT = 1 << 12, 1 << 15  # one thread block does these in about a launch
_REALIGN_ABOVE = 1 << 28  # multiply-adds, to repay copying a product for the tensor cores
_BLOCKS_A_PROCESSOR = 32  # thread blocks in a launch; more would only queue


class _Launch(NamedTuple):
    name: str
    parts: int  # the thread blocks that one network can keep busy


def _small(kernel: Kernel) -> bool:
    if isinstance(kernel, Product):
        return kernel.work <= _SMALL_PRODUCT
    return math.prod(kernel.shape) <= _SMALL_LOOP


class Graph:
    def __init__(self, card: Card, trace: Trace, size: int, call: Call, summed: bool) -> None:
        self.card, self.trace, self.size, self.summed = card, trace, size, summed
        self.functions: dict[str, str] = {}
        self.slots, self.term_bytes = call.slots, 0
        # The slots whose addresses may differ from one replay to the next.
        self.moving = {*call.shared, RECORD} - {DATA} if trace.update else set()
        self.block = self._stage(trace.block.kernels)
        self.add = self._stage([adding(trace)]) if summed else []
        self.update = self._stage(trace.update.kernels, ends_step=True) if trace.update else []
        code, names = module(call, trace, list(self.functions.values())), list(self.functions)
        self.kernels = dict(zip(names, card.load(code, names), strict=True))

    def _stage(self, kernels: Sequence[Kernel], ends_step: bool = False) -> list[_Launch | Product]:
        runs = [(small, list(run)) for small, run in itertools.groupby(kernels, _small)]
        if ends_step and not runs[-1][0]:
            runs.append((True, []))
        launches: list[_Launch | Product] = []
        for small, run in runs:
            if not small:
                launches += map(self._spread, self._realigned(run))
                continue
            lines = [f"const Item thread = threadIdx.x, threads = {THREADS};"]
            lines += in_order(run, THREADS)
            if ends_step and run is runs[-1][1]:
                lines.append(f"if (thread == 0) *(int*)s{CURSOR} = step + 1;")
            launches.append(self._define(lines, 1))
        return launches

    def _realigned(self, kernels: Sequence[Kernel]) -> Iterator[Kernel]:
        for kernel in kernels:
            if isinstance(kernel, Product) and kernel.precision and kernel.work > _REALIGN_ABOVE:
                parts, n_bytes = blas.realigned(kernel)
                self.term_bytes = max(self.term_bytes, n_bytes)
                yield from parts
            else:
                yield kernel

    def _spread(self, kernel: Kernel) -> _Launch | Product:
        """A kernel for the whole card."""
        fixed = not any(view.buffer.slot in self.moving for view in kernel.reads())
        if isinstance(kernel, Product) and fixed and blas.expressible(kernel):
            return kernel
        code, items = write(kernel, self.card.processors * THREADS)
        thread = f"const Item thread = blockIdx.y * {THREADS} + threadIdx.x;"
        threads = f"const Item threads = gridDim.y * {THREADS};"
        return self._define([thread, threads, code], -(-items // THREADS))

    def _define(self, lines: list[str], parts: int) -> _Launch:
        name = f"kernel{len(self.functions)}"
        where = [in_memory(s, "latest" if s in self.moving else "call") for s in range(self.slots)]
        head = ["const Call& latest = call;", "const int first = call.first, count = call.count;"]
        if self.trace.update:
            head = [
                "const Call& latest = *call.latest;",
                f"const int first = call.first, step = *(int*)({where[CURSOR]});",
                "const int count = latest.counts[step];",
            ]
            where[RECORD] += f" + step * {self.trace.record_bytes}LL"
        slots = [f"char* const s{slot} = {address};" for slot, address in enumerate(where)]
        self.functions[name] = function(name, THREADS, 2, [*head, *slots, *lines])
        return _Launch(name, parts)

    def run(self, call: Call) -> None:
        """Leave a map's or a sum's results at TOTAL."""
        self.launcher(self.with_working_memory(call))()

    def with_working_memory(self, call: Call) -> Call:
        result = aligned(self.trace.starts[-1] * self.trace.dtype.itemsize)
        spare = result * (self.summed and call.count > self.size)
        needs = {SCRATCH: scratch_bytes(self.trace), TERM: self.term_bytes, OUT: spare}
        if self.update:
            needs |= {TOTAL: result, CURSOR: np.int32().itemsize}
        empty = partial(self.card.xp.empty, dtype=np.uint8)
        return call.given({slot: empty((call.networks, n)) for slot, n in needs.items()})

    def launcher(self, call: Call) -> Callable[[], None]:
        """A function that queues the whole call, or one step of a scan."""
        launches = list(self._launches(call, self.card.multiplier()))

        def launch_all() -> None:
            for launch in launches:
                launch()

        return launch_all

    def _launches(
        self, call: Call, multiply: Callable[[blas.Gemm], None]
    ) -> Iterator[Callable[[], None]]:
        """Every block of rows and then any update. Blocks past a short step's end add zero."""
        total, stages = call.own[TOTAL], []
        for first in range(0, call.count, self.size):
            block = call._replace(first=first)
            if self.summed and first:
                stages.append((self.block + self.add, block))
            else:
                stages.append((self.block, block.given({OUT: total[:, first:]})))
        most = max(1, _BLOCKS_A_PROCESSOR * self.card.processors // call.networks)
        for stage, given in [*stages, (self.update, call)]:
            argument, places = given.packed(self.card.address), given.places(self.card.address)
            for launch in stage:
                if isinstance(launch, Product):
                    for gemm in blas.gemms(launch, places, call.networks):
                        yield partial(multiply, gemm)
                else:
                    grid = call.networks, min(launch.parts, most)
                    yield partial(self.kernels[launch.name], grid, (THREADS,), (argument,))


class Replay:
    """A scan's step, captured once. A graph holds only addresses, so this holds the memory."""

    def __init__(self, graph: Graph, call: Call) -> None:
        self.card, xp = graph.card, graph.card.xp
        self.state = {slot: xp.empty_like(array) for slot, array in call.own.items()}
        self.latest = xp.empty(call.packed(self.card.address).nbytes, np.uint8)
        held = call._replace(own=self.state, latest=self.latest)
        self.memory = (held := graph.with_working_memory(held)).own
        self.data = call.shared[DATA]
        self.launch = graph.launcher(held)
        self.captured: Callable[[], None] | None = None

    def run(self, call: Call, records: Array) -> list[Array]:
        """Fill in the records, and return the state after the last step."""
        assert call.counts is not None
        xp, steps = self.card.xp, len(call.counts)
        for slot, array in call.own.items():
            self.state[slot][...] = array
        self.memory[CURSOR].fill(0)
        packed = call.given({RECORD: records}).packed(self.card.address)
        self.latest[...] = xp.asarray(packed.view(np.uint8))
        if self.captured is None:
            self.launch()  # cuBLAS sets itself up in its first call, which must not be captured
            self.captured, steps = self.card.captured(self.launch), steps - 1
        for _ in range(steps):
            self.captured()
        return [array.copy() for array in self.state.values()]
