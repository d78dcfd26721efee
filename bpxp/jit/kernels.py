"""The two kinds of kernel that a recording is reduced to, and the memory that they work on."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bpxp.jit.record import layout, placement


@dataclass(eq=False)
class Buffer:
    """Memory that begins `start` bytes after the address held in a slot."""

    slot: int
    start: int
    size: int
    dtype: np.dtype

    def whole(self, shape: Sequence[int]) -> View:
        return View(self, tuple(shape), *placement(layout(shape)))


@dataclass(frozen=True)
class View:
    """Element i is the buffer's item `offset + strides . i`, plus `step * index[i]` if indexed."""

    buffer: Buffer
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]
    index: View | None = None
    step: int = 0

    def seen(self, rearrange: Callable[[np.ndarray], np.ndarray]) -> View:
        array = rearrange(layout(self.shape, self.offset, self.strides))
        return View(self.buffer, array.shape, *placement(array))

    def broadcast(self, shape: Sequence[int]) -> View:
        return self.seen(lambda a: np.broadcast_to(a, shape))

    def keep(self, axes: Sequence[int], shape: Sequence[int]) -> View:
        """This view with only the strides of the given axes, now of the given sizes."""
        index = self.index and self.index.keep(axes, shape)
        strides = tuple(self.strides[axis] for axis in axes)
        return replace(self, shape=tuple(shape), strides=strides, index=index)

    @property
    def contiguous(self) -> bool:
        return self.strides == placement(layout(self.shape))[1]


class Instruction(NamedTuple):
    """One value of a loop's body: a load (detail: its view), a const, or an elementwise op."""

    op: str
    args: tuple[int, ...]  # earlier instructions
    dtype: np.dtype
    detail: Any = None


class Reduction(NamedTuple):
    op: str  # sum or max
    view: View  # has stride 0 along the reduced axis alone
    value: int


@dataclass
class Loop:
    """For every index of `shape`: run the body, then store some values and reduce at most one."""

    shape: tuple[int, ...]
    body: list[Instruction]
    stores: list[tuple[View, int]]
    reduction: Reduction | None = None

    @classmethod
    def copy(cls, source: View, target: View) -> Loop:
        load = Instruction("load", (), source.buffer.dtype, source)
        return cls(source.shape, [load], [(target, 0)]).merged()

    @classmethod
    def add(cls, total: View, term: View) -> Loop:
        """total += term."""
        dtype = total.buffer.dtype
        loads = [Instruction("load", (), dtype, view) for view in (total, term)]
        return cls(total.shape, [*loads, Instruction("add", (0, 1), dtype)], [(total, 2)]).merged()

    def reads(self) -> Iterator[View]:
        for view in (line.detail for line in self.body if line.op == "load"):
            yield from (view, view.index) if view.index else (view,)

    def writes(self) -> Iterator[View]:
        yield from (view for view, _ in self.stores)
        if self.reduction:
            yield self.reduction.view

    def merged(self) -> Loop:
        """The same loop without axes of size 1, and with axes joined where every view allows."""
        views = [*self.reads(), *self.writes()]
        axes: list[int] = []
        shape: list[int] = []
        for axis, n in enumerate(self.shape):
            if n == 1:
                continue
            if axes and all(v.strides[axes[-1]] == n * v.strides[axis] for v in views):
                axes[-1], shape[-1] = axis, shape[-1] * n
            else:
                axes, shape = [*axes, axis], [*shape, n]
        body = [
            line._replace(detail=line.detail.keep(axes, shape)) if line.op == "load" else line
            for line in self.body
        ]
        stores = [(view.keep(axes, shape), value) for view, value in self.stores]
        total = self.reduction and self.reduction._replace(view=views[-1].keep(axes, shape))
        return Loop(tuple(shape), body, stores, total)

    @property
    def work(self) -> int:
        return math.prod(self.shape) * len(self.body)


@dataclass
class Product:
    """c = a @ b. All three have the same leading axes, of which there may be none."""

    a: View
    b: View
    c: View
    precision: str | None = None  # "tf32"; or "bfloat16", for which a and b hold rounded bits

    def reads(self) -> Iterator[View]:
        yield from (self.a, self.b)

    def writes(self) -> Iterator[View]:
        yield self.c

    @property
    def work(self) -> int:
        return math.prod(self.c.shape) * self.a.shape[-1]


Kernel = Loop | Product
