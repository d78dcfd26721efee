"""Elementwise and reducing kernels, with the last axis along the vector."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from bpxp.jit.cpu.ir import INDEX, POINTER, Function, Integer, Value
from bpxp.jit.cpu.maths import OPERATIONS, REDUCTIONS
from bpxp.jit.cpu.target import Target
from bpxp.jit.fuse import SCRATCH
from bpxp.jit.kernels import Buffer, Loop, View

_PREFETCH_BYTES = 8192


def share(n: Integer, part: Integer, parts: Value) -> tuple[Value, Value]:
    """Where one of some even parts of range(n) starts and stops."""
    return (part * n) // parts, ((part + 1) * n) // parts


class Site(NamedTuple):
    """Where a kernel is being written, and which share of its work this thread does."""

    f: Function
    target: Target
    base: Callable[[Buffer], Value]
    part: Integer = 0
    parts: Integer = 1

    def share(self, n: Integer) -> tuple[Integer, Integer]:
        if isinstance(self.parts, int):
            return 0, n
        return share(n, self.part, self.parts)

    @property
    def alone(self) -> Site:
        return self._replace(part=0, parts=1)

    @contextmanager
    def last_part(self) -> Iterator[None]:
        with ExitStack() as stack:
            if isinstance(self.parts, Value):
                stack.enter_context(self.f.when(self.parts.equal(self.part + 1)))
            yield

    def address(self, view: View, at: Sequence[Integer]) -> Value:
        """Of the element whose leading indices are `at`, ignoring any index array."""
        pointer, fixed = self.base(view.buffer), view.offset
        for i, stride in zip(at, view.strides, strict=False):
            if isinstance(i, int):
                fixed += i * stride
            elif stride:
                pointer = pointer.plus(i * stride, view.buffer.dtype)
        return pointer.plus(fixed, view.buffer.dtype)


def width_for(used: int) -> int:
    return 1 << (used - 1).bit_length()


def write_loop(site: Site, loop: Loop) -> None:
    if len(loop.shape) == 2 and len(loop.body) == len(loop.stores) == 1 and not loop.reduction:
        source, target = loop.body[0].detail, loop.stores[0][0]
        if (
            loop.body[0].op == "load"
            and source.strides[0] == target.strides[1] == 1
            and not source.index
        ):
            return _write_transpose(site, source, target)
    return _LoopWriter(site, loop).write()


class _LoopWriter:
    def __init__(self, site: Site, loop: Loop) -> None:
        self.site, self.f, self.loop = site, site.f, loop
        varying: list[bool] = []
        for line in loop.body:
            view = line.detail if line.op == "load" else None
            moves = view and any((*view.strides, *(view.index.strides if view.index else ())))
            varying.append(bool(moves) or any(varying[i] for i in line.args))
        self.lanes = site.target.vector_bytes // max(
            4, *(line.dtype.itemsize for line in loop.body)
        )
        if (
            len(loop.body) == 1
            and varying[0]
            and not loop.reduction
            and _jumps(loop.body[0].detail)
        ):
            self.lanes = 1  # a plain gather gains nothing from vectors
        # Numbers that never change are loaded once, before the loop.
        self.fixed = {
            i: self._load(line.detail, [0] * len(loop.shape), 1, 1)
            for i, line in enumerate(loop.body)
            if line.op == "load" and not varying[i]
        }

    def write(self) -> None:
        site, shape, total = self.site, self.loop.shape, self.loop.reduction
        if not shape:
            self._body([], 1)
            return
        last = len(shape) - 1
        reduced = total.view.strides.index(0) if total else None
        at: list[Integer] = [0] * len(shape)
        with ExitStack() as stack:
            for axis in (axis for axis in range(last) if axis != reduced):
                at[axis] = stack.enter_context(self.f.loop(*site.share(shape[axis])))
                site = site.alone
            if reduced == last:
                with site.last_part():
                    self._reduce_across(at)
            else:
                for at[last], used in self._vectors(site):
                    if reduced is None:
                        self._body(at, used)
                    else:
                        self._reduce_down(at, used, reduced)

    def _vectors(
        self, site: Site, carried: list[Value] | None = None
    ) -> Iterator[tuple[Integer, int]]:
        """(first item, items) of each vector along the last axis, with a loop written around it."""
        full, rest = divmod(self.loop.shape[-1], self.lanes)
        if isinstance(site.parts, int) and full * self._cost() <= 48:
            yield from ((i * self.lanes, self.lanes) for i in range(full))
        elif full:
            with self.f.loop(*site.share(full), carried) as i:
                yield i * self.lanes, self.lanes
        if rest:
            with site.last_part():
                yield full * self.lanes, rest

    def _cost(self) -> int:
        """Roughly the instructions in the body."""
        return sum(
            16
            if line.op in ("exp", "log", "log1p", "tanh")
            or (line.op == "load" and _jumps(line.detail))
            else 1
            for line in self.loop.body
        )

    def _reduce_down(self, at: list[Integer], used: int, axis: int) -> None:
        assert self.loop.reduction
        op, view, value = self.loop.reduction
        start, combine = REDUCTIONS[op]
        total = [self.f.constant(start, view.buffer.dtype, width_for(used))]
        with self.f.loop(0, self.loop.shape[axis], total) as i:
            total[0] = combine(total[0], self._body([*at[:axis], i, *at[axis + 1 :]], used)[value])
        self.site.address(view, at).store(total[0], used, view.strides[-1])

    def _reduce_across(self, at: list[Integer]) -> None:
        assert self.loop.reduction
        op, view, value = self.loop.reduction
        start, combine = REDUCTIONS[op]
        lanes = min(self.lanes, width_for(self.loop.shape[-1]))
        total = [self.f.constant(start, view.buffer.dtype, lanes)]
        for first, used in self._vectors(self.site.alone, total):
            term = self._body([*at[:-1], first], used, lanes)[value]
            if used < lanes:
                term = self.f.first_lanes(used, lanes).select(term, start)
            total[0] = combine(total[0], term)
        (x,) = total
        while x.lanes > 1:
            half = x.lanes // 2
            x = combine(x.shuffle(x, range(half)), x.shuffle(x, range(half, x.lanes)))
        self.site.address(view, at).store(x)

    def _body(self, at: Sequence[Integer], used: int, lanes: int = 0) -> list[Value]:
        lanes = lanes or width_for(used)
        values: list[Value] = []
        for i, line in enumerate(self.loop.body):
            args = [values[arg] for arg in line.args]
            if i in self.fixed:
                values.append(self.fixed[i].splat(lanes))
            elif line.op == "load":
                values.append(self._load(line.detail, at, lanes, used))
            elif line.op == "const":
                values.append(self.f.constant(line.detail, line.dtype, lanes))
            elif line.op == "astype":
                values.append(args[0].astype(line.dtype))
            else:
                values.append(OPERATIONS[line.op](*args))
        for view, value in self.loop.stores:
            self.site.address(view, at).store(values[value], used, _last(view))
        return values

    def _load(self, view: View, at: Sequence[Integer], lanes: int, used: int) -> Value:
        dtype, index = view.buffer.dtype, view.index
        if index and _last(index) and lanes > 1:
            items = [self._load(view, [*at[:-1], at[-1] + i], 1, 1) for i in range(used)]
            return self.f.vector(items, lanes)
        pointer = self.site.address(view, at)
        if index is None:
            return pointer.load(dtype, lanes, used, _last(view))

        def row(at: Sequence[Integer]) -> Value:
            number = self.site.address(index, at).load(index.buffer.dtype).astype(INDEX)
            return pointer.plus(number * view.step, dtype)

        # Long rows of a table are far apart in main memory: ask for a later one in good time.
        if view.buffer.slot != SCRATCH and view.step * dtype.itemsize >= 256 and len(at) == 2:
            ahead = self.f.constant(-(-_PREFETCH_BYTES // (view.step * dtype.itemsize))) + at[0]
            row([ahead.intrinsic("smin", view.shape[0] - 1), 0]).prefetch()
        return row(at).load(dtype, lanes, used, _last(view))


def _last(view: View) -> int:
    return view.strides[-1] if view.strides else 0


def _jumps(view: View) -> bool:
    """Whether a vector's items must be fetched one by one."""
    return _last(view) > 1 or bool(view.index and _last(view.index))


def _write_transpose(site: Site, source: View, target: View) -> None:
    rows, columns = target.shape
    with site.last_part():
        pointers = site.address(source, ()), site.address(target, ())
        strides = source.strides[1], target.strides[0]
        transpose(site, *pointers, columns, rows, *strides, target.buffer.dtype)


def transpose(
    site: Site,
    source: Value,
    target: Value,
    rows: int,
    columns: int,
    source_stride: int,
    target_stride: int,
    dtype: np.dtype,
    pad: bool = False,
) -> None:
    """target[j, i] = source[i, j], in square tiles. `pad` fills out each vector with zeros."""
    f, side = site.f, site.target.vector_bytes // max(4, dtype.itemsize)
    for i, height in pieces(f, rows, side):
        for j, width in pieces(f, columns, side):
            key = dtype, side, height, width, side if pad else height
            f.call(
                f.module.shared(_transpose_tile, [POINTER, POINTER, INDEX, INDEX], *key),
                source.plus(i * source_stride + j, dtype),
                target.plus(j * target_stride + i, dtype),
                source_stride,
                target_stride,
            )


def pieces(f: Function, n: int, size: int) -> Iterator[tuple[Integer, int]]:
    """(start, length) of the pieces of range(n): a loop over the full ones, then the rest."""
    if n >= size:
        with f.loop(0, n // size) as i:
            yield i * size, size
    if n % size:
        yield n - n % size, n % size


def _transpose_tile(
    f: Function, dtype: np.dtype, side: int, height: int, width: int, stored: int
) -> None:
    """Swap the off-diagonal quarters of every block, for blocks of each size in turn."""
    source, target, source_stride, target_stride = f.args
    rows = [source.plus(source_stride * i, dtype).load(dtype, side, width) for i in range(height)]
    for i in range(height):
        source.plus(source_stride * i + 4 * side, dtype).prefetch()
    rows += [f.constant(0, dtype, side)] * (side - height)
    for size in (side >> shift for shift in range(1, side.bit_length())):
        for i in (i for i in range(side) if not i & size):
            a, b = rows[i], rows[i + size]
            rows[i] = a.shuffle(b, [side + j - size if j & size else j for j in range(side)])
            rows[i + size] = a.shuffle(b, [side + j if j & size else j + size for j in range(side)])
    for j in range(width):
        target.plus(target_stride * j, dtype).store(rows[j], stored)
