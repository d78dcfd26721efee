"""Run a job as machine code, on NumPy arrays."""

import operator
import struct
from collections.abc import Hashable
from functools import partial, reduce
from typing import Any

import numpy as np

from bpxp.backend import thread_count
from bpxp.jit.cpu.driver import Driver, Setting
from bpxp.jit.cpu.target import MachineCode, Target, host
from bpxp.jit.cpu.team import team
from bpxp.jit.fuse import ALIGNMENT, aligned
from bpxp.jit.program import Job, Table
from bpxp.jit.trace import ARRAYS, DATA, RECORD, TOTAL, remembered, signature, trace
from bpxp.tree import flatten, unflatten

# Work is counted in vector operations, of which a core does several a nanosecond.
_WAKE_ABOVE = 600_000  # in a call, to repay waking the helpers
_SPLIT_ROWS_ABOVE = 100_000  # in a step, to share out its blocks
_SPLIT_KERNELS_ABOVE = 200_000  # in a block, to share out each of its kernels
_CALL_AT_MOST = 500_000_000  # so that Ctrl-C is noticed


def empty(rows: int, n_bytes: int) -> tuple[np.ndarray, int]:
    """Uninitialised bytes whose rows each begin a cache line; and the first one's address."""
    stride = aligned(n_bytes)
    memory = np.empty(rows * stride + ALIGNMENT, np.uint8)
    address = memory.ctypes.data
    skip = -address % ALIGNMENT
    return np.ndarray((rows, n_bytes), np.uint8, memory, skip, (stride, 1)), address + skip


def driver_for(
    job: Job, state: Any, shared: Any, ticks: Any, summed: bool, target: Target
) -> Driver:
    leaves = flatten((state, shared, ticks))[0]
    arrays = sum(hasattr(leaf, "shape") for leaf in leaves)
    recorded = trace(job, state, shared, ticks)
    return Driver(recorded, target, job.size, summed, ARRAYS + arrays, len(leaves) - arrays)


class _Compiled:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.trace = driver, driver.trace
        self.code = MachineCode(driver.text(), driver.target)
        self.run, self.serve = self.code.function("run"), self.code.function("serve")
        self.data, self.data_address = empty(1, len(self.trace.data))
        self.data[0] = np.frombuffer(self.trace.data, np.uint8)


class CpuProgram:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._threads = thread_count()
        self._key: Hashable = None

    def map(self, state: Any, shared: Any, count: int) -> np.ndarray:
        leaves, _ = self._bind(state, shared, None, summed=False)
        size, (shape,) = self.job.size, self._compiled.trace.shapes
        out = np.empty(
            (len(leaves[0]), -(-count // size) * size, *shape[1:]), self._compiled.trace.dtype
        )
        address, distance = out.ctypes.data, out.strides[0]
        for start, stop in self._spans(count, len(out)):
            self._call(len(out), start, stop, {TOTAL: (address + start * out.strides[1], distance)})
        return out[:, :count]

    def sum(self, state: Any, shared: Any, count: int) -> Any:
        leaves, _ = self._bind(state, shared, None, summed=True)
        recorded, networks = self._compiled.trace, len(leaves[0])

        def part(span: tuple[int, int]) -> np.ndarray:
            out, address = empty(networks, self._compiled.driver.result_bytes)
            self._call(networks, *span, {TOTAL: (address, out.strides[0])})
            return out.view(recorded.dtype)

        total = reduce(operator.iadd, map(part, self._spans(count, networks)))
        results = [
            total[:, start : start + int(np.prod(shape))].reshape(networks, *shape)
            for start, shape in zip(recorded.starts, recorded.shapes, strict=False)
        ]
        return unflatten(recorded.results, results)

    def scan(
        self, state: Any, shared: Any, counts: np.ndarray, ticks: Any
    ) -> tuple[Any, np.ndarray]:
        leaves, structure = self._bind(state, shared, ticks, summed=True)
        counts = np.ascontiguousarray(counts, np.int64)
        records = np.empty((len(leaves[0]), len(counts)), self._compiled.trace.dtype)
        places = {RECORD: (records.ctypes.data, records.strides[0])}
        copies = []
        for slot, leaf in enumerate(leaves, ARRAYS):
            memory, address = empty(len(leaf), leaf.nbytes // len(leaf))
            copies.append(memory.view(leaf.dtype).reshape(leaf.shape))
            copies[-1][...] = leaf
            places[slot] = address, memory.strides[0]
        self._call(len(records), 0, int(counts[0]), places, counts)
        return unflatten(structure, copies), records

    def _bind(
        self, state: Any, shared: Any, ticks: Any, summed: bool
    ) -> tuple[list[Any], Hashable]:
        """Find the code for these arguments, and note where they are. Returns the flat state."""
        own, structure = flatten(state)
        others, rest = flatten((shared, ticks))
        tables = [Table(leaf) for leaf in flatten(ticks)[0]]
        others[len(others) - len(tables) :] = tables
        key = summed, structure, rest, signature(own, others)
        if key != self._key:
            build = partial(driver_for, self.job, state, shared, ticks, summed, host())
            self._compiled = remembered((self.job.key(), key), lambda: _Compiled(build()))
            driver = self._compiled.driver
            self._workspace, self._workspace_address = empty(self._threads, driver.workspace_bytes)
            numbers = ["d" if type(x) is float else "q" for x in others if not hasattr(x, "shape")]
            self._format = struct.Struct(f"{driver.numbers}q{''.join(numbers)}{driver.slots}q")
            self._key = key
        self._own = [a if a[0].flags.c_contiguous else np.ascontiguousarray(a) for a in own]
        self._arrays = [
            np.ascontiguousarray(x.array if type(x) is Table else x)
            for x in others
            if hasattr(x, "shape")
        ]
        self._numbers = [x for x in others if not hasattr(x, "shape")]
        return own, structure

    def _spans(self, count: int, networks: int) -> list[tuple[int, int]]:
        """Runs of rows, each short enough for one call."""
        rows = self.job.size * max(64, _CALL_AT_MOST // (self._compiled.driver.work + 1))
        return [(start, min(start + rows, count)) for start in range(0, count, rows)]

    def _call(
        self,
        networks: int,
        start: int,
        count: int,
        places: dict[int, tuple[int, int]],
        counts: np.ndarray | None = None,
    ) -> None:
        compiled, driver = self._compiled, self._compiled.driver
        addresses = [0] * ARRAYS + [a.ctypes.data for a in (*self._own, *self._arrays)]
        distances = [0] * ARRAYS + [a.strides[0] for a in self._own] + [0] * len(self._arrays)
        addresses[DATA] = compiled.data_address
        for slot, place in places.items():
            addresses[slot], distances[slot] = place
        blocks = -(-(count - start) // self.job.size)
        lanes = (
            min(driver.most_lanes, 1 << max(1, blocks.bit_length() - 3))
            if driver.summed
            else blocks
        )
        settings = [0] * len(Setting)
        settings[Setting.COUNT], settings[Setting.START] = count, start
        settings[Setting.NETWORKS], settings[Setting.LANES] = networks, lanes
        settings[Setting.WORKSPACE] = self._workspace_address
        steps = 1
        if counts is not None:
            settings[Setting.COUNTS], settings[Setting.STEPS] = (
                counts.ctypes.data,
                (steps := len(counts)),
            )
        sharing, parts = self._sharing(networks, steps, blocks, min(lanes, blocks))
        if parts == 1:
            compiled.run(self._format.pack(*addresses, *settings, *self._numbers, *distances))
        else:
            with team(parts, compiled.serve, compiled) as settings[sharing]:
                compiled.run(self._format.pack(*addresses, *settings, *self._numbers, *distances))

    def _sharing(self, networks: int, steps: int, blocks: int, lanes: int) -> tuple[Setting, int]:
        """What the threads divide between them, and how many there are."""
        driver, threads = self._compiled.driver, self._threads
        ways = [(Setting.NETWORK_TEAM, 1, 1.0)]  # each with its threads and the speed it gives
        if networks * steps * blocks * (driver.work + 200) > _WAKE_ABOVE:
            parts = min(threads, networks)
            ways.append((Setting.NETWORK_TEAM, parts, networks / -(-networks // parts)))
            if blocks * driver.work > _SPLIT_ROWS_ABOVE:
                parts = min(threads, lanes)
                ways.append((Setting.ROW_TEAM, parts, 0.95 * lanes / -(-lanes // parts)))
            if driver.shareable and driver.work > _SPLIT_KERNELS_ABOVE:
                parts = min(threads, 1 + driver.work // _SPLIT_KERNELS_ABOVE)
                ways.append((Setting.KERNEL_TEAM, parts, 0.8 * parts))
        return max(ways, key=lambda way: way[2])[:2]
