"""Stacks of symmetric systems on a GPU, by cuSOLVER and cuBLAS. Importing this imports CuPy.

CuPy's own `cholesky` drops the code that tells of failure, or else waits for the card to read it.
Here that code stays on the card, and turns the failed systems' answers to NaN.
"""

from typing import Any

import cupy
import numpy as np
from cupy.cuda import cublas
from cupy_backends.cuda.libs import cusolver

from bpxp.backend.gpu_namespace import where

# The batched routines are for many small matrices, so a few large ones go one by one.
_SMALL_SIDE, _FEW = 512, 8
_LOWER = cublas.CUBLAS_FILL_MODE_LOWER
_plus_diagonal = cupy.ElementwiseKernel(
    "T matrix, T diagonal, int64 n",
    "T shifted",
    "shifted = i % n == i / n % n ? matrix + diagonal : matrix",
    "bpxp_plus_diagonal",
)


def solve(matrix: Any, diagonal: Any, right: Any) -> Any:
    factors, x = _Factors(matrix, diagonal), cupy.array(right[:, None, :], matrix.dtype, order="C")
    factors.divide(x, cublas.CUBLAS_OP_N)
    factors.divide(x, cublas.CUBLAS_OP_T)
    return factors.unless_failed(x[:, 0, :])


def inverse_diagonal(matrix: Any, diagonal: Any) -> Any:
    factors, columns = _Factors(matrix, diagonal), cupy.empty(matrix.shape, matrix.dtype)
    columns[...] = cupy.eye(matrix.shape[-1], dtype=matrix.dtype)
    factors.divide(columns, cublas.CUBLAS_OP_N)
    return factors.unless_failed((columns * columns).sum(axis=2))


class _Factors:
    """The lower factors L of matrix + diag(diagonal), stored by columns."""

    def __init__(self, matrix: Any, diagonal: Any) -> None:
        self.count, self.n = k, n = matrix.shape[:2]
        self.letter = "d" if matrix.dtype == np.float64 else "s"
        self.lower = cupy.empty(matrix.shape, matrix.dtype)
        _plus_diagonal(matrix, diagonal.astype(matrix.dtype, copy=False)[..., None], n, self.lower)
        self.failures, handle = cupy.empty((k, 1), np.int32), cupy.cuda.Device().cusolver_handle
        self.batched = k > 1 and (n <= _SMALL_SIDE or k > _FEW)
        if self.batched:
            self.addresses = _addresses(self.lower)
            factorise = getattr(cusolver, f"{self.letter}potrfBatched")
            factorise(handle, _LOWER, n, self.addresses.data.ptr, n, self.failures.data.ptr, k)
            return
        for lower, failure in zip(self.lower, self.failures, strict=True):
            problem = handle, _LOWER, n, lower.data.ptr, n
            size = getattr(cusolver, f"{self.letter}potrf_bufferSize")(*problem)
            work = cupy.empty(size, matrix.dtype)
            factorise = getattr(cusolver, f"{self.letter}potrf")
            factorise(*problem, work.data.ptr, size, failure.data.ptr)

    def divide(self, x: Any, operation: int) -> None:
        """Multiply each row of x, (count, rows, n), by the inverse of L or of L', in place."""
        n, one = self.n, np.ones(1, x.dtype)
        problem = (
            *(cupy.cuda.get_cublas_handle(), cublas.CUBLAS_SIDE_LEFT, _LOWER, operation),
            *(cublas.CUBLAS_DIAG_NON_UNIT, n, x.shape[1], one.ctypes.data),
        )
        if self.batched:
            addresses, divide = _addresses(x), getattr(cublas, f"{self.letter}trsmBatched")
            divide(*problem, self.addresses.data.ptr, n, addresses.data.ptr, n, self.count)
            return
        for lower, rows in zip(self.lower, x, strict=True):
            getattr(cublas, f"{self.letter}trsm")(*problem, lower.data.ptr, n, rows.data.ptr, n)

    def unless_failed(self, answers: Any) -> Any:
        return where(self.failures == 0, answers, np.nan)


def _addresses(stack: Any) -> Any:
    return cupy.asarray(stack.data.ptr + stack.strides[0] * np.arange(len(stack), dtype=np.uint64))
