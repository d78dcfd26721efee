"""What compiled code needs of a GPU: its limits, kernels, graphs and cuBLAS."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache, cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np

from bpxp.backend import Array
from bpxp.jit.cuda.blas import Gemm

_WORKSPACE_BYTES = 32 << 20  # what cuBLAS asks for on Hopper; older cards need less
_OUT_OF_MEMORY, _DEFAULT_ALGORITHM = 3, -1
_TF32, _BFLOAT16 = 77, 14  # a type of computation, and one of data
_TYPES = {4: (0, 68, ctypes.c_float), 8: (1, 70, ctypes.c_double)}  # of data, of computation
_MATRIX = c_void_p, c_int, c_int, c_longlong  # address, type, leading dimension, stride
PROTOTYPES: dict[str, list[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, *[c_int] * 5),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *[c_int] * 3,
    ],
}


class Card:
    """One GPU. Use it while it is CuPy's current device; work goes to the current stream."""

    def __init__(self, cupy: Any, index: int) -> None:
        device = cupy.cuda.Device(index)
        self.xp, self._lock = cupy, threading.Lock()
        self.processors: int = device.attributes["MultiProcessorCount"]
        self.shared_bytes: int = device.attributes["MaxSharedMemoryPerBlockOptin"]
        self.memory_bytes: int = device.mem_info[1]

    @staticmethod
    def address(array: Array) -> int:
        return array.data.ptr

    def upload(self, array: np.ndarray) -> Array:
        """A copy on the card that any stream may read at once."""
        return self.xp.asarray(array, blocking=True)

    def wait(self) -> None:
        self.stream.synchronize()

    @property
    def stream(self) -> Any:
        return self.xp.cuda.get_current_stream()

    def load(self, code: str, names: Sequence[str], shared_bytes: int = 0) -> list[Any]:
        """The named kernels, each called as kernel(grid, block, arguments, shared_mem=0)."""
        kernels = list(map(self.xp.RawModule(code=code).get_function, names))
        for kernel in kernels:
            kernel.max_dynamic_shared_size_bytes = shared_bytes
        return kernels

    def captured(self, launch: Callable[[], None]) -> Callable[[], None]:
        """A function that replays what `launch` queues. The caller keeps its arrays alive."""
        with self.xp.cuda.Stream(non_blocking=True) as stream:  # the default cannot be captured
            stream.begin_capture()
            try:
                launch()
            finally:
                graph = stream.end_capture()
        return graph.launch

    def multiplier(self) -> Callable[[Gemm], None]:
        """A function that queues a product. CuPy's own refuses to be captured."""
        return partial(self._multiply, self.xp.empty(_WORKSPACE_BYTES, np.uint8))

    def _multiply(self, workspace: Array, gemm: Gemm) -> None:
        kind, computation, number = _TYPES[gemm.dtype.itemsize]
        operands = _BFLOAT16 if gemm.precision == "bfloat16" else kind
        matrices = (gemm.a, operands), (gemm.b, operands), (gemm.c, kind)
        a, b, c = ((x.address, its_kind, x.leading, x.stride) for x, its_kind in matrices)
        one, zero = ctypes.byref(number(1)), ctypes.byref(number(0))
        shape = gemm.a.transposed, gemm.b.transposed, gemm.m, gemm.n, gemm.k
        how = gemm.batch, _TF32 if gemm.precision == "tf32" else computation, _DEFAULT_ALGORITHM
        with self._lock:  # setting the stream drops the workspace, so that comes second
            handle = self._handle
            self._call("cublasSetStream_v2", handle, self.stream.ptr)
            self._call("cublasSetWorkspace_v2", handle, self.address(workspace), workspace.size)
            self._call("cublasGemmStridedBatchedEx", handle, *shape, one, *a, *b, zero, *c, *how)

    @cached_property
    def _handle(self) -> c_void_p:
        self._call("cublasCreate_v2", ctypes.byref(handle := c_void_p()))
        return handle

    def _call(self, name: str, *arguments: Any) -> None:
        status = self.routine(name)(*arguments)
        if status == _OUT_OF_MEMORY:
            raise MemoryError("cuBLAS ran out of GPU memory. Free some, or use a smaller batch.")
        if status:
            raise RuntimeError(f"{name} failed with status {status}. Pass jit=False to avoid it.")

    @staticmethod
    @cache
    def routine(name: str) -> Callable[..., int]:
        """A function of the cuBLAS library that CuPy uses."""
        found = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        return ctypes.CFUNCTYPE(c_int, *PROTOTYPES[name])((name, ctypes.CDLL(found.abs_path)))


@cache
def card(index: int) -> Card:
    return Card(import_module("cupy"), index)
