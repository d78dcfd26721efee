"""What the cards have been asked to do, by every thread of this process."""

import ctypes
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

from host_cupy import build

KINDS = (  # in the order of `Count` in native/host.h
    "kernels",
    "blas",
    "syncs",
    "uploads",
    "downloads",
    "device_copies",
    "memsets",
    "graph_launches",
    "captures",
    "graph_nodes",
    "pinned_bytes",
)


@contextmanager
def counting():
    """Yield a Counter of `KINDS`, filled on exit. Captured work counts only as graph nodes."""
    totals = (ctypes.c_long * len(KINDS)).in_dll(build.driver(), "host_counts")
    before, counts = list(totals), Counter()
    try:
        yield counts
    finally:
        for kind, start, end in zip(KINDS, before, totals, strict=True):
            counts[kind] = end - start


@contextmanager
def dry():
    """Skip the arithmetic of kernels and cuBLAS, also in graphs. Copies still happen."""
    flag = ctypes.c_bool.in_dll(build.driver(), "host_dry")
    before, flag.value = flag.value, True
    try:
        yield
    finally:
        flag.value = before


def arithmetic_seconds():
    """The time so far spent on a card's work: kernels, cuBLAS, graphs, and filling with NaN."""
    return ctypes.c_double.in_dll(build.driver(), "host_arithmetic_seconds").value


def compile_seconds():
    """The time so far spent in g++ and NVRTC, and on loading what they made."""
    return build.seconds


class Product(NamedTuple):
    compute_type: int
    aligned: bool  # whether every operand's address and leading dimension are, to 16 bytes


class _Products:
    """The calls of cublasGemmStridedBatchedEx, CuPy's own among them, since `clear()`."""

    def __len__(self):
        return build.driver().host_products_logged()

    def __iter__(self):
        compute_type, aligned = ctypes.c_int(), ctypes.c_bool()
        for i in range(len(self)):
            build.driver().host_read_product(i, ctypes.byref(compute_type), ctypes.byref(aligned))
            yield Product(compute_type.value, aligned.value)

    def clear(self):
        build.driver().host_clear_products()


products = _Products()
