"""The host's BLAS and LAPACK, called without the GIL; and a limit on their threads."""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np


def leading_dimension(shape: Sequence[int], strides: Sequence[int]) -> int | None:
    """The items from one column of a matrix to the next, if it is stored by columns."""
    (rows, columns), (down, across) = shape, strides
    distance = across if columns > 1 else rows
    return distance if (down == 1 or rows == 1) and distance >= rows else None


@cache
def routine(name: str, dtype: np.dtype) -> Callable[..., int]:
    """One of SciPy's routines. It takes bytes, integers and arrays, and returns LAPACK's info."""
    library = "blas" if name in ("gemm", "trsm") else "lapack"
    letter = "d" if dtype.itemsize == 8 else "s"
    capsule = import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[letter + name]
    api, text, void = ctypes.pythonapi, ctypes.c_char_p, ctypes.c_void_p
    title = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(void, ctypes.py_object, text)(("PyCapsule_GetPointer", api))
    function = ctypes.CFUNCTYPE(None)(pointer(capsule, title))

    def by_reference(x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return void(x.ctypes.data)
        return x if isinstance(x, bytes) else ctypes.byref(ctypes.c_int64(x))

    def call(*args: Any) -> int:
        info = ctypes.c_int64()
        function(*map(by_reference, args), ctypes.byref(info))
        return info.value

    return call


class _OneBlasThread:
    """A context in which BLAS starts no threads: idle, they spin on the cores that ours need."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._libraries: dict[bool, Any] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                scipy = "scipy.linalg" in sys.modules  # which brings a BLAS of its own
                if scipy not in self._libraries:
                    found = import_module("threadpoolctl").ThreadpoolController()
                    self._libraries[scipy] = found.select(user_api="blas")
                self._limit = self._libraries[scipy].limit(limits=1)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The lower triangle R for which R'R is the matrix's inverse. It uses up the matrix."""
    linalg = import_module("scipy.linalg")
    lower = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
