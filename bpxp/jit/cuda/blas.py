"""Large matrix products as the arguments of cuBLAS, whose matrices are stored by columns."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bpxp.backend.blas import leading_dimension
from bpxp.jit.fuse import aligned
from bpxp.jit.kernels import Buffer, Kernel, Loop, Product, View
from bpxp.jit.trace import TERM

ALIGNED_BYTES = 16  # of each row, for the tensor cores


class Operand(NamedTuple):
    address: int
    transposed: bool
    leading: int  # items from one stored column to the next
    stride: int  # and from one matrix of the batch to the next


class Gemm(NamedTuple):
    """c = a @ b, of shapes (m, k) and (k, n), for each matrix of a batch."""

    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    c: Operand
    batch: int
    dtype: np.dtype  # of c
    precision: str | None = None


def _leading(view: View) -> int | None:
    return leading_dimension(view.shape[-2:], view.strides[-2:])


def _flipped(view: View) -> View:
    shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (view.shape, view.strides))
    return View(view.buffer, shape, view.offset, strides)


def expressible(product: Product) -> bool:
    views = product.a, product.b, product.c
    stored = all(_leading(view) or _leading(_flipped(view)) for view in views)
    return stored and product.c.buffer.dtype.kind == "f" and min(min(v.strides) for v in views) >= 0


def gemms(product: Product, places: Sequence[tuple[int, int]], networks: int) -> Iterator[Gemm]:
    """The calls for all networks. The longest leading axis is the batch, and the rest a loop."""
    a, b, c = product.a, product.b, product.c
    if not _leading(c):  # c' = b' a'
        a, b, c = map(_flipped, (b, a, c))
    lead, dtype = [networks, *c.shape[:-2]], c.buffer.dtype
    axis = lead.index(batch := max(lead))
    lead[axis] = 1

    def operand(view: View, at: Sequence[int]) -> Operand:
        address, distance = places[view.buffer.slot]
        itemsize = view.buffer.dtype.itemsize
        strides = distance // itemsize, *view.strides[:-2]
        offset = view.offset + sum(i * stride for i, stride in zip(at, strides, strict=True))
        address += view.buffer.start + offset * itemsize
        leading = _leading(view)
        return Operand(
            address, not leading, leading or _leading(_flipped(view)) or 0, strides[axis]
        )

    for at in itertools.product(*map(range, lead)):
        (m, n), k = c.shape[-2:], a.shape[-1]
        matrices = operand(a, at), operand(b, at), operand(c, at)
        yield Gemm(m, n, k, *matrices, batch, dtype, product.precision)


def realigned(product: Product) -> tuple[list[Kernel], int]:
    """The product by way of aligned copies at TERM, and the bytes that they take.

    A layer's weights lie one item after its biases, and the tensor cores' fastest kernels need
    every row on a 16-byte boundary.
    """
    views, copies, end = [], [], 0
    for view in (product.a, product.b, product.c):
        items, flip = ALIGNED_BYTES // view.buffer.dtype.itemsize, view.strides[-1] != 1
        old = new = _flipped(view) if flip else view
        if len(view.shape) == 2 and (old.offset % items or old.strides[0] % items):
            rows, width = old.shape[0], -(-old.shape[1] // items) * items
            buffer = Buffer(TERM, end, rows * width, view.buffer.dtype)
            new = View(buffer, old.shape, 0, (width * (rows > 1), 1))
            end += aligned(buffer.size * buffer.dtype.itemsize)
        views.append(_flipped(new) if flip else new)
        pair = (new, old) if view is product.c else (old, new)
        copies.append([] if new is old else [Loop.copy(*pair)])
    aligned_product = replace(product, a=views[0], b=views[1], c=views[2])
    return [*copies[0], *copies[1], aligned_product, *copies[2]], end
