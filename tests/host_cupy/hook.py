"""Put the stand-in beneath CuPy when CuPy is imported, and not before."""

import ctypes
import mmap
import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

from host_cupy import build, kernels

STARTUP = Path(__file__).resolve().parent / "startup"

_LOAD_R11, _JUMP_TO_R11 = b"\x49\xbb", b"\x41\xff\xe3"  # x86-64; an address goes between them
_ROUTINES = {"blas": ("gemm", "syrk", "trsm"), "lapack": ("potrf", "potrs")}


def install():
    """Make `import cupy` use the stand-in, here and in every Python process started from here."""
    if _Finder not in sys.meta_path:
        if "cupy" in sys.modules:
            raise RuntimeError("Call host_cupy.install() before importing cupy.")
        sys.meta_path.insert(0, _Finder)
    folders = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    if str(STARTUP) not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([str(STARTUP), *folders])


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "cupy" else None
        if spec:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, cupy):
        os.environ["CUPY_ACCELERATORS"] = ""  # CUB comes compiled for real cards
        driver = build.driver()
        _lend_scipys_routines(driver)
        _redirect_the_runtime(driver)
        super().exec_module(cupy)
        cupy.cuda.compiler._compile_module_with_cache = kernels.load_module
        _spoil_pooled_memory(cupy, driver)


def _lend_scipys_routines(driver):
    """SciPy exports BLAS and LAPACK for Cython, as capsules of function pointers."""
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for library, routines in _ROUTINES.items():
        capsules = import_module(f"scipy.linalg.cython_{library}").__pyx_capi__
        for routine in routines:
            pair = (capsules[precision + routine] for precision in "sd")
            pointers = (ctypes.c_void_p * 2).in_dll(driver, f"scipy_{routine}")
            pointers[:] = [pointer_in(capsule, name_of(capsule)) for capsule in pair]


def _redirect_the_runtime(driver):
    """CuPy links the CUDA runtime statically, so start each function with a jump to ours."""
    path = import_module("cupy_backends.cuda.api.runtime").__file__
    offsets = build.runtime_symbols(path)
    base = _address(ctypes.CDLL(path).PyInit_runtime) - offsets["PyInit_runtime"]
    for name, offset in offsets.items():
        if ours := getattr(driver, f"host_{name}", None):
            _overwrite(
                base + offset, _LOAD_R11 + _address(ours).to_bytes(8, "little") + _JUMP_TO_R11
            )


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def _overwrite(address, code):
    """Change machine code in this process's private copy of its page."""
    page = address - address % mmap.PAGESIZE
    length = address + len(code) - page
    rights = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(length), rights):
        raise OSError(ctypes.get_errno(), "CuPy's runtime cannot be redirected")
    ctypes.memmove(address, code, len(code))


def _spoil_pooled_memory(cupy, driver):
    """Memory that the pool hands out again would often still hold the right answer."""
    pool = cupy.get_default_memory_pool()
    spoil = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(("host_spoil", driver))

    def allocate(size):
        memory = pool.malloc(size)
        spoil(memory.ptr, size)
        return memory

    cupy.cuda.set_allocator(allocate)
