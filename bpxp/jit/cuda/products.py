"""Small matrix products in CUDA C++. Each thread keeps a tile of the result in registers.

A tile's rows and columns are interleaved with its neighbours', so that a warp stores along rows.
Shared memory has 32 banks, and an operand read across its rows can put a whole warp on one of
them. Then each thread starts its sum at a different term, which spreads the warp out again.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from bpxp.jit.cuda.loops import WARP, Text, braced, c_type, each_item, element, unravel
from bpxp.jit.kernels import Product

_BANKS = 32


class Tile(NamedTuple):
    height: int
    width: int
    staggered: bool

    def grid(self, product: Product) -> tuple[int, ...]:
        """How many tiles there are along each axis of the result."""
        *lead, m, n = product.c.shape
        return *lead, -(-m // self.height), -(-n // self.width)

    def conflicts(self, product: Product) -> tuple[int, int]:
        """The passes that the first warp needs for one load from a, and one from b."""
        (*_, down, across), a, b = self.grid(product), product.a, product.b
        lane = np.arange(min(WARP, down * across))
        k = lane % a.shape[-1] * self.staggered
        size = a.buffer.dtype.itemsize

        def passes(items: np.ndarray) -> int:  # lanes that want the same word share it
            return int(np.bincount(np.unique(items * size // 4) % _BANKS).max())

        return (
            passes(lane // across * a.strides[-2] + k * a.strides[-1]),
            passes(k * b.strides[-2] + lane % across * b.strides[-1]),
        )

    def cycles(self, product: Product, threads: int) -> float:
        """For each term: the longer of all the warps' loads, and one warp's instructions."""
        tiles, (of_a, of_b) = math.prod(self.grid(product)), self.conflicts(product)
        loads = -(-tiles // WARP) * (self.height * of_a + self.width * of_b)
        steps = self.height * self.width + self.height + self.width + 4 * self.staggered
        return max(loads, 2 * steps * -(-tiles // threads)) + 0.5 * self.staggered


def best_tile(product: Product, threads: int) -> Tile:
    tiles = itertools.starmap(Tile, itertools.product((1, 2, 4, 8), (1, 2, 4), (False, True)))
    return min(tiles, key=lambda tile: tile.cycles(product, threads))


def write_product(product: Product, threads: int) -> Text:
    """`threads` is about how many will run it."""
    a, b, c, tile = product.a, product.b, product.c, best_tile(product, threads)
    (m, n), depth, grid = c.shape[-2:], a.shape[-1], tile.grid(product)
    lead, kind = [f"l{axis}" for axis in range(len(grid) - 2)], c_type(c.buffer.dtype)
    rows = [f"(i + {r * grid[-2]})" for r in range(tile.height)]
    columns = [f"(j + {s * grid[-1]})" for s in range(tile.width)]
    cells = list(itertools.product(range(tile.height), range(tile.width)))

    def within(index: str, past: int, stop: int) -> str:
        """A tile that overhangs the edge reads the last row or column again."""
        return index if past <= stop else f"({index} < {stop} ? {index} : {stop - 1})"

    of_a = [element(a, [*lead, within(i, r * grid[-2], m), "k"]) for r, i in enumerate(rows, 1)]
    of_b = [element(b, [*lead, "k", within(j, s * grid[-1], n)]) for s, j in enumerate(columns, 1)]
    if product.precision == "bfloat16":  # the upper halves of float32s
        of_a, of_b = ([f"__int_as_float({x} * 65536)" for x in loads] for loads in (of_a, of_b))
    term = [
        f"const Index k = start + term < {depth} ? start + term : start + term - {depth};",
        *(f"const {kind} a{r} = {load};" for r, load in enumerate(of_a)),
        *(f"const {kind} b{s} = {load};" for s, load in enumerate(of_b)),
        *(f"c{r}{s} += a{r} * b{s};" for r, s in cells),
    ]
    lines = [
        *unravel("item", [*lead, "i", "j"], grid),
        f"const Index start = {f'item % {WARP} % {depth}' if tile.staggered else 0};",
        f"{kind} {', '.join(f'c{r}{s} = 0' for r, s in cells)};",
        f"#pragma unroll {4 if len(cells) > 4 else 8}",
        braced(f"for (Index term = 0; term < {depth}; ++term)", term),
        *(
            f"if ({rows[r]} < {m} && {columns[s]} < {n}) "
            f"{element(c, [*lead, rows[r], columns[s]])} = c{r}{s};"
            for r, s in cells
        ),
    ]
    return Text(each_item(math.prod(grid), lines), math.prod(grid))
