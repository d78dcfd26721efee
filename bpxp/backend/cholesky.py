"""Stacks of symmetric systems (matrix + diag(diagonal)), one a network.

Wherever that sum is not positive definite the result is NaN, on every backend.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bpxp.backend import Array, Backend
from bpxp.backend.blas import routine
from bpxp.backend.processor import thread_count

_STRIP, _TILE_PAIR = 160, 1024


def solve(backend: Backend, matrix: Array, diagonal: Array, right: Array, active: Array) -> Array:
    """x with (matrix + diag(diagonal)) x = right. It may be NaN where `active` is false."""
    xp = backend.xp
    if backend.is_gpu:
        return import_module("bpxp.backend.gpu_cholesky").solve(matrix, diagonal, right)
    if xp is not np:
        factor = _factors(backend, matrix, diagonal)
        return xp.linalg.solve(factor.mT, xp.linalg.solve(factor, right[..., None]))[..., 0]

    def substitute(i: int, factor: np.ndarray) -> np.ndarray:
        x, n = right[i].astype(factor.dtype), len(factor)
        routine("potrs", factor.dtype)(b"L", n, 1, factor, n, x, n)
        return x

    return _on_host(matrix, diagonal, active.nonzero()[0], substitute)


def inverse_diagonal(backend: Backend, matrix: Array, diagonal: Array) -> Array:
    """The diagonal of the inverse: the squared lengths of the columns of the inverse factor."""
    xp = backend.xp
    if backend.is_gpu:
        return import_module("bpxp.backend.gpu_cholesky").inverse_diagonal(matrix, diagonal)
    if xp is not np:
        identity = xp.broadcast_to(_identity(backend, matrix), matrix.shape)
        inverse = xp.linalg.solve(_factors(backend, matrix, diagonal), identity)
        return xp.sum(inverse * inverse, axis=1)

    def invert(i: int, factor: np.ndarray) -> np.ndarray:
        n = len(factor)
        routine("trtri", factor.dtype)(b"L", b"N", n, factor, n)
        routine("laset", factor.dtype)(b"U", n - 1, n - 1, *[np.zeros(1)] * 2, factor[1:], n)
        return np.vecdot(factor, factor)

    return _on_host(matrix, diagonal, np.arange(len(matrix)), invert)


def _on_host(
    matrix: np.ndarray,
    diagonal: np.ndarray,
    which: np.ndarray,
    use: Callable[[int, np.ndarray], np.ndarray],
) -> np.ndarray:
    """`use(i, factor)` for the given matrices. The factor is the lower one, in Fortran's order."""
    n, results = matrix.shape[-1], np.full(diagonal.shape, np.nan, matrix.dtype)

    def one(i: int, each: Callable[..., Any] = map) -> None:
        shifted = matrix[i].copy()
        shifted.ravel()[:: n + 1] += diagonal[i]
        if _factorise(shifted.T, each):
            results[i] = use(i, shifted)

    if len(which) * n**3 < 1e8:
        list(map(one, which))
        return results
    with ThreadPoolExecutor(thread_count()) as pool:
        if len(which) > 1:
            list(pool.map(one, which))
        else:
            one(which[0], pool.map)
    return results


def _factorise(a: np.ndarray, each: Callable[..., Any]) -> bool:
    """Overwrite the lower triangle of a, in Fortran's order, with its factor, if it has one.

    A large matrix goes by strips of columns, whose tiles `each` can map over threads. The
    result does not depend on the threads, as it would with LAPACK's own.
    """
    n = len(a)
    if n < 6 * _STRIP:
        return not routine("potrf", a.dtype)(b"L", n, a, n)
    one, minus = np.array([[1], [-1]], a.dtype)
    gemm, potrf, trsm = (routine(name, a.dtype) for name in ("gemm", "potrf", "trsm"))

    def subtract(j: int, width: int, i: int, height: int) -> None:  # a_ij -= l_i l_j'
        gemm(b"N", b"T", height, width, j, minus, a[i:], n, a[j:], n, one, a[i:, j:], n)

    def divide(j: int, width: int, i: int, height: int) -> None:  # l_ij = a_ij / l_jj'
        trsm(b"R", b"L", b"T", b"N", height, width, one, a[j:, j:], n, a[i:, j:], n)

    def tiles(first: int) -> tuple[np.ndarray, np.ndarray]:
        edges = np.linspace(first, n, 1 + 2 * -(-(n - first) // _TILE_PAIR), dtype=int)
        return edges[:-1], np.diff(edges)

    for j in range(0, n, _STRIP):
        width = min(_STRIP, n - j)
        if j:
            list(each(partial(subtract, j, width), *tiles(j)))
        if potrf(b"L", width, a[j:, j:], n):
            return False
        if j + width < n:
            list(each(partial(divide, j, width), *tiles(j + width)))
    return True


def _factors(backend: Backend, matrix: Array, diagonal: Array) -> Array:
    """The lower factors by any namespace, which raises an error where there is none."""
    xp, identity, factors = backend.xp, _identity(backend, matrix), []
    for i in range(matrix.shape[0]):
        try:
            factors.append(xp.linalg.cholesky(matrix[i, ...] + identity * diagonal[i, :]))
        except ValueError, RuntimeError:
            factors.append(identity * xp.nan)
    return xp.stack(factors)


def _identity(backend: Backend, matrix: Array) -> Array:
    return backend.xp.eye(matrix.shape[-1], dtype=backend.dtype, device=backend.device)
