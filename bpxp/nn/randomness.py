"""Row orders and dropout masks as functions of a key and a counter, the same on every backend.

All of it is int32 arithmetic that wraps around. A key has shape (networks, 1).
"""

from typing import NamedTuple

from bpxp.backend import Array, Namespace

MAX_ROWS = 2**30  # so that the sum of two row numbers is still an int32


def mix(x: Array) -> Array:
    """A bijection of the 32-bit integers in which every bit of x reaches every other."""
    x = (x ^ ((x >> 16) & 0xFFFF)) * 0x21F0AAAD
    x = (x ^ ((x >> 15) & 0x1FFFF)) * 0x735A2D97
    return x ^ ((x >> 15) & 0x1FFFF)


def subkeys(key: Array, counter: Array | int, count: int, xp: Namespace) -> Array:
    """`count` unrelated keys for each value of a counter, shape (networks, count)."""
    return mix(mix(key + counter) + xp.arange(count, dtype=key.dtype, device=key.device))


class Grid(NamedTuple):
    """The numbers below n, laid out as a near-square grid with a few left over."""

    n: int
    bits: int  # the grid is 2^bits wide
    height: int

    @classmethod
    def of(cls, n: int) -> Grid:
        bits = n.bit_length() // 2
        return cls(n, bits, n >> bits)


def shuffled(position: Array, grid: Grid, keys: Array, xp: Namespace) -> Array:
    """The row at each position of a random order of `grid.n` rows. It takes six keys.

    A Feistel network: slide each column of the grid by a hash of its number, then scramble each
    row by a hash of its own. It runs twice, after a rotation that changes who is left over.
    """
    n, bits, height = grid
    last_column, x = (1 << bits) - 1, position
    for i in (0, 3):
        x = _wrap(x + (keys[:, i : i + 1] & (MAX_ROWS - 1)) % n, n, xp)
        row, column = x >> bits, x & last_column
        row = _wrap(row + ((_hash15(column, keys[:, i + 1 : i + 2]) * height) >> 15), height, xp)
        column = column ^ (_hash15(row, keys[:, i + 2 : i + 3]) & last_column)
        x = xp.where(x < (height << bits), (row << bits) | column, x)
    return x


def _wrap(x: Array, n: int, xp: Namespace) -> Array:
    return xp.where(x < n, x, x - n)


def _hash15(x: Array, key: Array) -> Array:
    x = (x ^ key) * 0x21F0AAAD
    return (((x ^ (x >> 15)) * 0x735A2D97) >> 17) & 0x7FFF


def dropout_factor(
    position: Array, units: int, key: Array, rate: float, dtype: object, xp: Namespace
) -> Array:
    """0 with probability `rate`, else 1 / (1 - rate); shape (networks, units, samples)."""
    unit = xp.arange(units, dtype=key.dtype, device=key.device)
    draw = mix(mix(position ^ key)[:, None, :] + unit[:, None]) & 0xFFFFFF
    return xp.astype(xp.astype(draw, dtype) >= rate * 2**24, dtype) * (1 / (1 - rate))
