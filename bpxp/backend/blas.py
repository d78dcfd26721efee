"""The host's BLAS and LAPACK, called without the GIL; and a limit on their threads."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np


def leading_dimension(shape: Sequence[int], strides: Sequence[int]) -> int | None:
    """The items from one column of a matrix to the next, if it is stored by columns."""
    (rows, columns), (down, across) = shape, strides
    distance = across if columns > 1 else rows
    return distance if (down == 1 or rows == 1) and distance >= rows else None


@lru_cache(256)
def _reference_to(size: int) -> Any:
    return ctypes.byref(ctypes.c_int64(size))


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
        return x if isinstance(x, bytes) else _reference_to(x)

    def call(*args: Any) -> int:
        info = ctypes.c_int64()
        function(*map(by_reference, args), ctypes.byref(info))
        return info.value

    return call


class _SharedLimit:
    """Keeps BLAS on one thread for as long as any thread wants that.

    OpenBLAS has one limit for the whole process, which threadpoolctl lets only the thread that
    set it lift. Fits may overlap and end in any order, so a thread of its own holds it for all.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limit: Any = None  # while it is held

    def join(self, libraries: Any) -> None:
        with self._lock:
            if not self._users:
                self._over, held = threading.Event(), threading.Event()
                self._holder = threading.Thread(
                    target=self._hold, args=(libraries, held, self._over), name="bpxp", daemon=True
                )
                try:
                    with suppress(RuntimeError):  # no more threads: the caller's own limit serves
                        self._holder.start()
                        held.wait()
                except KeyboardInterrupt:
                    self._over.set()
                    raise
            self._users += 1

    def _hold(self, libraries: Any, held: threading.Event, over: threading.Event) -> None:
        try:
            with libraries.limit(limits=1) as self._limit:
                held.set()
                over.wait()
        finally:
            self._limit = None
            held.set()

    def leave(self) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)  # there are none in the child of a fork
            if not self._users:
                self._over.set()
                if self._holder.is_alive():
                    self._holder.join()

    def after_fork(self) -> None:
        """The holder is left behind, so the child lifts the limit itself."""
        with self._limit or nullcontext():
            self._lock, self._users, self._limit = threading.Lock(), 0, None


_shared_limit = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_limit.after_fork)


@cache
def _libraries(with_scipy: bool) -> Any:
    """Found again once SciPy has brought a BLAS of its own."""
    return import_module("threadpoolctl").ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context in which BLAS starts no threads: idle, they spin on the cores that ours need."""
    libraries = _libraries("scipy.linalg" in sys.modules)
    _shared_limit.join(libraries)
    try:
        with libraries.limit(limits=1):  # for those whose limit is each thread's own
            yield
    finally:
        _shared_limit.leave()


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The lower triangle R for which R'R is the matrix's inverse. It uses up the matrix."""
    linalg = import_module("scipy.linalg")
    lower = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
