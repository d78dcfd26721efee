"""Run a job as machine code, on NumPy arrays."""

import struct
import warnings
from collections.abc import Callable, Hashable
from ctypes import addressof, c_char
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array
from bpxp.backend.processor import thread_count
from bpxp.common.tree import flatten, unflatten
from bpxp.jit.cpu.bfloat16 import PairRecorder
from bpxp.jit.cpu.driver import Driver, Setting
from bpxp.jit.cpu.target import Target, compile_text, host
from bpxp.jit.cpu.team import team
from bpxp.jit.fuse import ALIGNMENT, aligned
from bpxp.jit.precision import Precision
from bpxp.jit.program import Job, Program, with_table
from bpxp.jit.record import Recorder
from bpxp.jit.trace import ARRAYS, DATA, RECORD, TOTAL, fingerprint, remembered, split, trace

# Work is counted in vector operations, of which a core does several a nanosecond.
_WAKE_ABOVE = 600_000  # in a call, to repay waking the helpers
_SPLIT_ROWS_ABOVE = 100_000  # in a step, to share out its blocks
_SPLIT_KERNELS_ABOVE = 400_000  # in a block, for each thread that shares its kernels
_CALL_AT_MOST = 100_000_000  # so that Ctrl-C is noticed
_UNSET = [0] * ARRAYS


def address(array: Array) -> int:
    """A small step asks for a score of these, which by the buffer take a quarter of the time."""
    try:
        return addressof(c_char.from_buffer(array))
    except TypeError, ValueError:  # it is read-only, strided or empty
        return array.ctypes.data


def empty(rows: int, items: int, dtype: np.dtype) -> np.ndarray:
    """An uninitialised matrix whose rows each begin a cache line."""
    stride = aligned(items * dtype.itemsize)
    memory = np.empty(rows * stride + ALIGNMENT, np.uint8)
    skip = -address(memory) % ALIGNMENT
    return np.ndarray((rows, items), dtype, memory, skip, (stride, dtype.itemsize))


def driver_for(
    job: Job, state: Any, shared: Any, ticks: Any, summed: bool, paired: bool, target: Target
) -> Driver:
    leaves = flatten((state, shared, ticks))[0]
    arrays = sum(hasattr(leaf, "shape") for leaf in leaves)
    recorded = trace(job, state, shared, ticks, PairRecorder() if paired else Recorder())
    return Driver(recorded, target, job.size, summed, ARRAYS + arrays, len(leaves) - arrays)


@cache  # so that it is said once
def _has_bfloat16(target: Target) -> bool:
    if not target.has_bfloat16:
        warnings.warn(
            "This processor has no bfloat16 instructions, so products are computed in float32.",
            RuntimeWarning,
            stacklevel=1,
        )
    return target.has_bfloat16


class _Compiled:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.trace = driver, driver.trace
        self.code = compile_text(driver.text(), driver.target)
        self.run, self.serve = self.code.function("run"), self.code.function("serve")
        self.data = empty(1, len(self.trace.data), np.dtype(np.uint8))
        self.data[0] = np.frombuffer(self.trace.data, np.uint8)
        self.data_address = address(self.data)
        self.rows_a_call = driver.size * max(8, _CALL_AT_MOST // (driver.work + 1))


_NOTHING = object()  # in place of arguments, which may themselves be None


class _Arguments(NamedTuple):
    """A call's arguments, flat."""

    own: list[np.ndarray]  # one row a network
    arrays: list[np.ndarray]
    addresses: list[int]  # theirs
    numbers: list[float]


class CpuProgram(Program):
    def __init__(self, job: Job, precision: Precision = None) -> None:
        self.job, self._threads = job, thread_count()
        self._paired = precision == "bfloat16" and _has_bfloat16(host())
        self._changeable = job.changeable()
        self._key: Hashable = None
        self._shared: Any = _NOTHING
        self._others: Any = None
        self._compiled: _Compiled

    def map(self, state: Any, shared: Any, count: int) -> np.ndarray:
        args = self._bind(state, shared, None, summed=False)
        out, step = self._rows_out(len(args.own[0]), count), self._compiled.rows_a_call
        for start in range(0, count, step):
            self._call(args, TOTAL, out[:, start:], start, min(start + step, count))
        self._shared = self._others = _NOTHING  # let the caller's arrays go
        return out[:, :count]

    def bind(self, state: Array, room: np.ndarray, fixed: Any = None) -> Callable[[Array], Array]:
        """The call is described once for each count. Rows are then copied in, and results out."""
        args = self._bind(state, with_table(fixed, room), None, summed=False)
        out = self._rows_out(len(state), len(room))

        @cache
        def cells(count: int) -> bytes:
            return self._cells(args, TOTAL, out, self._settings(len(state), 0, count, 1, None))

        def run(rows: np.ndarray) -> np.ndarray:
            room[: len(rows)] = rows
            self._compiled.run(cells(len(rows)))
            return out[:, : len(rows)].copy()

        return run

    def _rows_out(self, networks: int, count: int) -> np.ndarray:
        recorded, padded = self._compiled.trace, count + -count % self.job.size
        return np.empty((networks, padded, *recorded.shapes[0][1:]), recorded.dtype)

    def sum(self, state: Any, shared: Any, count: int) -> Any:
        args = self._bind(state, shared, None, summed=True)
        recorded, step, total = self._compiled.trace, self._compiled.rows_a_call, None
        for start in range(0, count, step):
            part = empty(len(args.own[0]), recorded.starts[-1], recorded.dtype)
            self._call(args, TOTAL, part, start, min(start + step, count))
            total = part if total is None else np.add(total, part, out=total)
        return recorded.unpack(total)

    def scan(
        self, state: Any, shared: Any, counts: np.ndarray, ticks: Any
    ) -> tuple[Any, np.ndarray]:
        args = self._bind(state, shared, ticks, summed=True)
        networks = len(args.own[0])
        for i, leaf in enumerate(args.own):  # the code overwrites them
            args.own[i] = empty(networks, leaf.size // networks, leaf.dtype).reshape(leaf.shape)
            args.own[i][...] = leaf
        counts = np.ascontiguousarray(counts, np.int64)
        recorded = self._compiled.trace
        records = np.empty((networks, len(counts) * recorded.record), recorded.dtype)
        self._call(args, RECORD, records, 0, int(counts[0]), counts)
        return unflatten(self._structure, args.own), records

    def _bind(self, state: Any, shared: Any, ticks: Any, summed: bool) -> _Arguments:
        """Flatten the arguments, and find the code that suits them."""
        if shared is not self._shared:
            arrays, numbers, self._shared_key = split(shared)
            self._shared = shared
            arrays = list(map(np.ascontiguousarray, arrays))
            self._others = arrays, list(map(address, arrays)), numbers
        arrays, addresses, numbers = self._others
        own, self._structure = flatten(state)
        key: Hashable = (
            summed,
            self._structure,
            self._shared_key,
            fingerprint(self._changeable) if self._changeable else None,
            *[(a.shape[1:], a.dtype) for a in own],
        )
        if ticks is not None:
            columns, structure = flatten(ticks)
            columns = list(map(np.ascontiguousarray, columns))
            arrays, addresses = [*arrays, *columns], [*addresses, *map(address, columns)]
            key = key, structure, *[column.dtype for column in columns]
        if key != self._key:
            self._compiled = remembered(
                (self.job.key(), self._paired, key),
                lambda: _Compiled(
                    driver_for(self.job, state, shared, ticks, summed, self._paired, host())
                ),
            )
            driver, kinds = self._compiled.driver, ["qd"[type(x) is float] for x in numbers]
            self._workspace = empty(self._threads, driver.workspace_bytes, np.dtype(np.uint8))
            self._workspace_address = address(self._workspace)
            self._pack = struct.Struct(f"{driver.numbers}q{''.join(kinds)}{driver.slots}q").pack
            self._key = key
        own = [a if a.flags.c_contiguous or a[0].flags.c_contiguous else a.copy() for a in own]
        return _Arguments(own, arrays, addresses, numbers)

    def _call(
        self,
        args: _Arguments,
        slot: int,
        out: np.ndarray,
        start: int,
        count: int,
        counts: np.ndarray | None = None,
    ) -> None:
        """Run over the rows from `start` to `count`, with `out` in the given slot."""
        compiled, driver, networks = self._compiled, self._compiled.driver, len(out)
        lanes = blocks = -((start - count) // driver.size)
        if driver.summed:  # a power of two, with about four blocks each
            lanes = min(driver.most_lanes, 1 << max(1, blocks.bit_length() - 3))
        work = networks * (1 if counts is None else len(counts)) * blocks * (driver.work + 200)
        if work > 20 * _CALL_AT_MOST and networks >= 2 * self._threads:  # too long for one call
            half = networks // (2 * self._threads) * self._threads
            for some in (slice(half), slice(half, None)):
                fewer = args._replace(own=[a[some] for a in args.own])
                self._call(fewer, slot, out[some], start, count, counts)
            return None
        settings = self._settings(networks, start, count, lanes, counts)
        if work > _WAKE_ABOVE:
            way, parts = self._sharing(networks, blocks, min(lanes, blocks))
            if parts > 1:
                with team(parts, self._threads, compiled) as settings[way]:
                    return compiled.run(self._cells(args, slot, out, settings))
        return compiled.run(self._cells(args, slot, out, settings))

    def _settings(
        self, networks: int, start: int, count: int, lanes: int, counts: np.ndarray | None
    ) -> list[int]:
        """In the order of `Setting`."""
        cursor, teams = (0, count, 0), (0, 0, 0)
        steps = (0, 1) if counts is None else (address(counts), len(counts))
        return [*cursor, start, *steps, networks, lanes, self._workspace_address, *teams]

    def _cells(self, args: _Arguments, slot: int, out: np.ndarray, settings: list[int]) -> bytes:
        """What the driver is told of a call."""
        slots = [*_UNSET, *map(address, args.own), *args.addresses]
        distances = [*_UNSET, *[a.strides[0] for a in args.own], *[0] * len(args.arrays)]
        slots[DATA] = self._compiled.data_address
        slots[slot], distances[slot] = address(out), out.strides[0]
        return self._pack(*slots, *settings, *args.numbers, *distances)

    def _sharing(self, networks: int, blocks: int, lanes: int) -> tuple[Setting, int]:
        """What the threads had best divide between them, and how many they should be."""
        driver, threads = self._compiled.driver, self._threads
        parts = min(threads, networks)
        ways = [(networks / -(-networks // parts), Setting.NETWORK_TEAM, parts)]  # speed-up first
        if blocks * driver.work > _SPLIT_ROWS_ABOVE:
            parts = min(threads, lanes)
            ways.append((0.95 * lanes / -(-lanes // parts), Setting.ROW_TEAM, parts))
        parts = min(threads, 1 + driver.work // _SPLIT_KERNELS_ABOVE)
        ways.append((0.8 * parts, Setting.KERNEL_TEAM, parts))
        return max(ways)[1:]
