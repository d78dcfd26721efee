"""Matrix products, in tiles whose sums stay in registers (Goto and van de Geijn 2008).

The *outer* form adds a broadcast item of a times a vector of b's row. It first packs a panel of b
if that is large or runs the wrong way. The *inner* form multiplies vectors along the summed axis
and folds them at the end, which suits a c with few rows or columns.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from bpxp.jit.cpu import bfloat16
from bpxp.jit.cpu.ir import POINTER, Function, Integer, Value
from bpxp.jit.cpu.loops import Site, pieces, transpose
from bpxp.jit.cpu.target import Target
from bpxp.jit.kernels import Product, View

_PACK_ABOVE = 1 << 16  # bytes that an operand spans, beyond which the nearest cache loses it
_SHALLOW = 32  # terms; with so few, storing a large c takes longer than summing it


class Matrix(NamedTuple):
    pointer: Value
    down: int  # the stride between rows
    across: int

    @property
    def T(self) -> Matrix:
        return Matrix(self.pointer, self.across, self.down)

    def at(self, row: Integer, column: Integer, dtype: np.dtype) -> Value:
        return self.pointer.plus(row * self.down, dtype).plus(column * self.across, dtype)


class _Unit(NamedTuple):
    """What does the multiplying. Pairs of bfloat16 are moved about as if each were a float32."""

    target: Target
    dtype: np.dtype
    paired: bool

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.dtype.itemsize

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        if self.paired:
            return bfloat16.add_pairs(self.target, a, b, total)
        return a.intrinsic("fmuladd", b, total)


def write_product(site: Site, product: Product, panel: Value) -> None:
    (*lead, m, k), n = product.a.shape, product.c.shape[-1]
    with ExitStack() as stack:
        at = [stack.enter_context(site.f.loop(0, size)) for size in lead]

        def matrix(view: View) -> Matrix:
            sizes, strides = view.shape[-2:], view.strides[-2:]
            down, across = (s if size > 1 else 1 for size, s in zip(sizes, strides, strict=True))
            return Matrix(site.address(view, at), down, across)

        a, b, c = map(matrix, (product.a, product.b, product.c))
        dtype, paired = product.c.buffer.dtype, product.precision == "bfloat16"
        direct = _Writer(site, dtype, m, n, k, a, b, c, panel, paired)
        flipped = _Writer(site, dtype, n, m, k, b.T, a.T, c.T, panel, paired)
        ways = [(w.outer_cost(), w.outer) for w in (direct, flipped)]
        ways += [(w.inner_cost(), w.inner) for w in (direct, flipped) if a.across == b.down == 1]
        min(ways, key=lambda way: way[0])[1]()


def _ceil(n: int, size: int) -> int:
    return -(-n // size)


def _even(n: int, most: int) -> int:
    """The size, up to `most`, that cuts n into the fewest and most equal pieces."""
    return _ceil(n, _ceil(n, most))


class _Writer(NamedTuple):
    """c (m, n) = a (m, k) @ b (k, n). Costs are in multiply-adds of a vector."""

    site: Site
    dtype: np.dtype
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    c: Matrix
    panel: Value
    paired: bool

    @property
    def unit(self) -> _Unit:
        return _Unit(self.site.target, self.dtype, self.paired)

    @property
    def lanes(self) -> int:
        return self.unit.lanes

    def outer_cost(self) -> float:
        vectors = _ceil(self.n, self.lanes)
        packing = 0 if self.b.across == 1 else 6 if self.b.down == 1 else 2 * self.lanes
        storing = vectors if self.c.across == 1 else 2 * self.n
        return self.k * (max(self.m * vectors, 8) + packing * vectors) + self.m * storing

    def inner_cost(self) -> float:
        storing = 4 if self.c.across == 1 and self.n >= 4 else 6
        return self.m * self.n * (1.2 * _ceil(self.k, self.lanes) + storing)

    def outer(self) -> None:
        site, f, registers = self.site, self.site.f, self.site.target.registers
        vectors = registers // 8 * (2 if self.m <= 2 else 1)
        width = vectors * self.lanes
        depth = _even(self.k, site.target.panel_bytes // (width * self.dtype.itemsize))
        panels, rest = divmod(self.n, width)
        large = self.m * self.n * self.dtype.itemsize >= _PACK_ABOVE
        if large and self.k <= _SHALLOW and self.b.across == self.c.across == 1:
            self._along_rows(width)
            return
        for first, length, adding in self._depths(depth):
            if panels:
                # A thread takes a run of tiles, panel by panel, and packs the panels that it meets.
                tiles = _ceil(self.m, self._height(width))
                start, stop = site.share(panels * tiles)
                with f.loop(start // tiles, (stop + tiles - 1) // tiles) as p:
                    mine: tuple[Integer, Integer] = 0, tiles
                    if isinstance(start, Value) and isinstance(stop, Value):
                        before = p * tiles
                        mine = (
                            (start - before).intrinsic("smax", 0),
                            (stop - before).intrinsic("smin", tiles),
                        )
                    self._panel(p * width, width, first, length, adding, *mine)
            if rest:
                mine = site.share(_ceil(self.m, self._height(rest)))
                self._panel(self.n - rest, rest, first, length, adding, *mine)

    def _along_rows(self, width: int) -> None:
        """Write c in the order in which it lies."""
        f, dtype, height = self.site.f, self.dtype, self._height(min(width, self.n))
        for row, rows in _tiles(f, self.m, height, *self.site.share(_ceil(self.m, height))):
            for column, columns in pieces(f, self.n, width):
                b = Matrix(self.b.at(0, column, dtype), *self.b[1:])
                self._tile((row, column), (rows, columns), b, columns, 0, self.k, False)

    def _tile(
        self,
        corner: tuple[Integer, Integer],
        shape: tuple[int, int],
        b: Matrix,
        readable: int,
        first: Integer,
        depth: int,
        adding: bool,
    ) -> None:
        """One tile of c, from `depth` terms. `b` starts at the first of them, in its columns."""
        f, key = self.site.f, (self.unit, *shape, readable, depth, adding)
        tile = f.module.shared(_outer_tile, [POINTER] * 3, *key, self.a[1:], b.down, self.c[1:])
        a, c = self.a.at(corner[0], first, self.dtype), self.c.at(*corner, self.dtype)
        f.call(tile, a, b.pointer, c)

    def _depths(self, depth: int) -> Iterator[tuple[Integer, int, bool]]:
        yield 0, depth, False
        for first, length in pieces(self.site.f, self.k - depth, depth):
            yield first + depth, length, True

    def _height(self, width: int) -> int:
        vectors = _ceil(width, self.lanes)
        return _even(self.m, min(16, (self.site.target.registers - 2 - vectors) // vectors))

    def _panel(
        self,
        column: Integer,
        width: int,
        first: Integer,
        depth: int,
        adding: bool,
        start: Integer,
        stop: Integer,
    ) -> None:
        """The tiles from `start` to `stop` of one panel of c's columns."""
        f, dtype, height = self.site.f, self.dtype, self._height(width)
        b, readable = Matrix(self.b.at(first, column, dtype), *self.b[1:]), width
        large = self.k * self.b.down * dtype.itemsize > _PACK_ABOVE and self.m > 2 * height
        if b.across != 1 or large:
            b = self._pack(b, depth, width)
            readable = b.down
        for row, rows in _tiles(f, self.m, height, start, stop):
            self._tile((row, column), (rows, width), b, readable, first, depth, adding)

    def _pack(self, b: Matrix, depth: int, width: int) -> Matrix:
        dtype, lanes = self.dtype, self.lanes
        packed = Matrix(self.panel, _ceil(width, lanes) * lanes, 1)
        if b.down == 1 and b.across != 1:
            transpose(
                self.site,
                b.pointer,
                self.panel,
                width,
                depth,
                b.across,
                packed.down,
                dtype,
                pad=True,
            )
            return packed
        with self.site.f.loop(0, depth) as i:
            for j in range(0, width, lanes):
                vector = b.at(i, j, dtype).load(dtype, lanes, min(lanes, width - j), b.across)
                packed.at(i, j, dtype).store(vector)
                b.at(i + 16, j, dtype).prefetch()
        return packed

    def inner(self) -> None:
        f, dtype, sums = self.site.f, self.dtype, self.site.target.registers // 2
        width = min(self.n, sums // min(self.m, 4 if sums > 8 else 2))
        height = min(self.m, sums // width)
        for row, rows in _tiles(f, self.m, height, *self.site.share(_ceil(self.m, height))):
            for column, columns in pieces(f, self.n, width):
                key = (
                    self.unit,
                    rows,
                    columns,
                    self.k,
                    self.a.down,
                    self.b.across,
                    self.c[1:],
                )
                pointers = (
                    self.a.at(row, 0, dtype),
                    self.b.at(0, column, dtype),
                    self.c.at(row, column, dtype),
                )
                f.call(f.module.shared(_inner_tile, [POINTER] * 3, *key), *pointers)


def _tiles(
    f: Function, n: int, size: int, start: Integer, stop: Integer
) -> Iterator[tuple[Integer, int]]:
    """Like `pieces`, for the pieces from `start` to `stop` only."""
    if isinstance(stop, int):
        yield from pieces(f, n, size)
        return
    with f.loop(start, stop.intrinsic("smin", n // size)) as i:
        yield i * size, size
    if n % size:
        with f.when((stop > n // size) & (stop > start)):
            yield n - n % size, n % size


def _outer_tile(
    f: Function,
    unit: _Unit,
    rows: int,
    width: int,
    readable: int,
    depth: int,
    adding: bool,
    a_strides: tuple[int, int],
    b_down: int,
    c_strides: tuple[int, int],
) -> None:
    a, b, c = (
        Matrix(f.args[0], *a_strides),
        Matrix(f.args[1], b_down, 1),
        Matrix(f.args[2], *c_strides),
    )
    dtype, lanes = unit.dtype, unit.lanes
    columns = range(0, width, lanes)
    cells = [(i, j, min(lanes, width - j)) for i in range(rows) for j in columns]
    sums = [
        c.at(i, j, dtype).load(dtype, lanes, used, c.across)
        if adding
        else f.constant(0, dtype, lanes)
        for i, j, used in cells
    ]
    with f.loop(0, depth, sums) as p:
        a_column, b_row = a.at(0, p, dtype), b.at(p, 0, dtype)
        vectors = [
            b_row.plus(j, dtype).load(dtype, lanes, min(lanes, readable - j)) for j in columns
        ]
        for i in range(rows):
            item = a_column.plus(i * a.down, dtype).load(dtype).splat(lanes)
            for cell, vector in enumerate(vectors, i * len(vectors)):
                sums[cell] = unit.multiply_add(vector, item, sums[cell])
    for (i, j, used), total in zip(cells, sums, strict=True):
        c.at(i, j, dtype).store(total, used, c.across)


def _inner_tile(
    f: Function,
    unit: _Unit,
    rows: int,
    columns: int,
    depth: int,
    a_down: int,
    b_across: int,
    c_strides: tuple[int, int],
) -> None:
    a, b, c = (
        Matrix(f.args[0], a_down, 1),
        Matrix(f.args[1], b_across, 1),
        Matrix(f.args[2], *c_strides),
    )
    dtype, lanes = unit.dtype, unit.lanes
    sums = [f.constant(0, dtype, lanes)] * (rows * columns)

    def add(first: Integer, used: int) -> None:
        a_at, b_at = a.pointer.plus(first, dtype), b.pointer.plus(first, dtype)
        rights = [b_at.plus(j * b.down, dtype).load(dtype, lanes, used) for j in range(columns)]
        for i in range(rows):
            left = a_at.plus(i * a.down, dtype).load(dtype, lanes, used)
            for cell, right in enumerate(rights, i * columns):
                sums[cell] = unit.multiply_add(left, right, sums[cell])

    if depth >= lanes:
        with f.loop(0, depth // lanes, sums) as p:
            add(p * lanes, lanes)
    if depth % lanes:
        add(depth - depth % lanes, depth % lanes)

    for first in range(0, len(sums), lanes):
        totals = _fold(sums[first : first + lanes])
        cell, stop = first, min(first + lanes, len(sums))
        while cell < stop:  # store each row's run of cells
            i, j = divmod(cell, columns)
            used = min(columns - j, stop - cell)
            run = totals.shuffle(totals, [(cell + s) % lanes for s in range(lanes)])
            c.at(i, j, dtype).store(run, used, c.across)
            cell += used


def _fold(vectors: list[Value]) -> Value:
    """A vector whose lane i is the sum of the lanes of vectors[i]."""
    lanes = vectors[0].lanes
    for _ in range(lanes.bit_length() - 1):
        vectors = [
            a.shuffle(b, range(0, 2 * lanes, 2)) + a.shuffle(b, range(1, 2 * lanes, 2))
            for a, b in zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        ]
    return vectors[0]
