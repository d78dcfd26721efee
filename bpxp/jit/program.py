"""What every engine offers: pure functions run over blocks of rows, for many networks at once.

A *block function* ``f(state, shared, block, xp)`` computes on one block of rows. The arrays of
`state` lead with an axis of networks, as do the results; `shared` is common to all networks.
Both are trees (see `bpxp.common.tree`), whose numbers and arrays may change without recompiling.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from bpxp.backend import Array


class Table:
    """Marks a shared array whose length may vary. Functions read it with `xp.take` on axis 0."""

    __slots__ = ("array", "shape")

    def __init__(self, array: Array) -> None:
        self.array, self.shape = array, array.shape


def with_table(fixed: Any, table: Array) -> Any:
    return Table(table) if fixed is None else (fixed, Table(table))


class Block(NamedTuple):
    """Which rows a block function is to work on."""

    index: Array  # (1, size) int32, counting up from the block's first row
    real: Array  # (1, size) bool; where false, index repeats the last real row as padding
    tick: Any = None  # in a scan, the step's own numbers


class Job(NamedTuple):
    """Functions to run, with any fixed settings bound by `functools.partial`."""

    block: Callable[..., Any]
    size: int  # the rows in a block that suit a CPU's cache
    width: int  # roughly the numbers that one row of one network keeps in memory
    update: Callable[..., Any] | None = None  # (state, shared, total, tick, xp) -> state, record

    def key(self) -> Hashable:
        functions = (self.block, self.update)
        return self.size, *((f.func, f.args) if isinstance(f, partial) else f for f in functions)

    def changeable(self) -> list[Callable[..., Any]]:
        """Those of a user's functions among its settings, which may read changing numbers."""
        given = getattr(self.block, "args", ())
        settings = [each for x in given for each in (x if isinstance(x, tuple) else [x])]
        return [f for setting in settings for f in getattr(setting, "changeable", ())]


class Program(Protocol):
    """A job on one engine. It may keep working memory, so it serves one thread at a time."""

    def map(self, state: Any, shared: Any, count: int) -> Array:
        """The block function's one result, (networks, size, ...), joined over `count` rows."""

    def bind(self, state: Array, room: np.ndarray, fixed: Any = None) -> Callable[[Array], Array]:
        """A quick `map` over a table of a few rows, which must fit in `room`.

        What is shared is the table; or (`fixed`, the table). The program must run nothing else
        for as long as the function is used.
        """
        return lambda table: self.map(state, with_table(fixed, table), table.shape[0])

    def sum(self, state: Any, shared: Any, count: int) -> Any:
        """The block function's results, a tree of arrays of one dtype, summed over blocks."""

    def scan(self, state: Any, shared: Any, counts: np.ndarray, ticks: Any) -> tuple[Any, Array]:
        """For each step i, sum over `counts[i]` rows and pass the total to `update`.

        `ticks` is a tree of host vectors, int32 or float64, whose i-th numbers are the step's
        `tick`. Returns the last state and the (networks, r) records, joined along axis 1. The
        state given is left as it was.
        """
