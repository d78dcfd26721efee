"""CuPy's Array API namespace, less the copies, launches and waits that its functions hide.

Importing this module imports CuPy.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import array_api_compat.cupy as standard
import cupy
import numpy as np
from cupy.cuda import cublas, runtime

from bpxp.backend.blas import leading_dimension

# Each dtype's code and compute type in cuBLAS.
_BLAS_TYPES = {
    np.dtype("float32"): (runtime.CUDA_R_32F, cublas.CUBLAS_COMPUTE_32F),
    np.dtype("float64"): (runtime.CUDA_R_64F, cublas.CUBLAS_COMPUTE_64F),
}
_choose = cupy.ElementwiseKernel("bool which, T x, T y", "T z", "z = which ? x : y", "bpxp_where")
_join = cupy.ElementwiseKernel(
    "raw T a, raw T b, int64 from_a, int64 from_b",
    "T z",
    """const long long row = i / (from_a + from_b), column = i % (from_a + from_b);
    z = column < from_a ? a[row * from_a + column] : b[row * from_b + column - from_a]""",
    "bpxp_concat",
)


def matmul(a: Any, b: Any) -> Any:
    """Stacks of matrices are multiplied where they lie. CuPy copies any slice or transpose."""
    stacks = a.ndim == b.ndim == 3 and a.size and b.size and a.shape[2] == b.shape[1]
    if not (stacks and a.dtype == b.dtype and a.dtype in _BLAS_TYPES):
        return a @ b
    (count,) = np.broadcast_shapes(a.shape[:1], b.shape[:1])
    (rows, depth), columns = a.shape[1:], b.shape[2]
    c = cupy.empty((count, rows, columns), a.dtype)
    kind, computation = _BLAS_TYPES[a.dtype]
    # cuBLAS stores by columns, so it is asked for c' = b' a'.
    (b, flip_b, *of_b), (a, flip_a, *of_a) = _operand(b.mT), _operand(a.mT)
    one, zero = np.ones(1, c.dtype), np.zeros(1, c.dtype)
    cublas.gemmStridedBatchedEx(
        cupy.cuda.get_cublas_handle(),
        *(flip_b, flip_a, columns, rows, depth),
        *(one.ctypes.data, b.data.ptr, kind, *of_b, a.data.ptr, kind, *of_a),
        *(zero.ctypes.data, c.data.ptr, kind, columns, rows * columns),
        *(count, computation, cublas.CUBLAS_GEMM_DEFAULT),
    )
    return c


def _operand(x: Any) -> tuple[Any, int, int, int]:
    """A stack that cuBLAS can read: whether transposed, its leading dimension, and its stride."""
    shape, strides = x.shape, [stride // x.itemsize for stride in x.strides]
    apart = strides[0] if shape[0] > 1 else 0
    if apart >= 0 and (leading := leading_dimension(shape[1:], strides[1:])):
        return x, cublas.CUBLAS_OP_N, leading, apart
    if apart >= 0 and (leading := leading_dimension(shape[:0:-1], strides[:0:-1])):
        return x, cublas.CUBLAS_OP_T, leading, apart
    return _operand(x.copy())


def where(which: Any, x: Any, y: Any) -> Any:
    """CuPy first fills an array with any Python number, in a launch of its own."""
    for array, number in ((x, y), (y, x)):
        if type(number) is float and isinstance(array, cupy.ndarray) and array.dtype.kind == "f":
            return _choose(which.astype(bool, copy=False), x, y)
    return cupy.where(which, x, y)


def concat(arrays: Sequence[Any], *, axis: int = 0) -> Any:
    """Two arrays are joined along their last axis in one launch, where CuPy takes one for each."""
    a, b = arrays[0], arrays[-1]
    alike = len(arrays) == 2 and a.dtype == b.dtype and a.shape[:-1] == b.shape[:-1]
    if not (alike and axis in (-1, a.ndim - 1) and math.prod(a.shape + b.shape)):
        return cupy.concatenate(arrays, axis=axis)
    joined = cupy.empty((*a.shape[:-1], a.shape[-1] + b.shape[-1]), a.dtype)
    return _join(a, b, a.shape[-1], b.shape[-1], joined)


def sign(x: Any) -> Any:
    """The standard one assigns through a mask, which waits for the card. So does its `clip`."""
    return cupy.where(cupy.isnan(x), x, cupy.sign(x))


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else cupy.maximum(x, min)
    return x if max is None else cupy.minimum(x, max)


xp = ModuleType(standard.__name__)
vars(xp).update(vars(standard), matmul=matmul, where=where, concat=concat, sign=sign, clip=clip)
