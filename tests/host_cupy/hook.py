"""Put the stand-in beneath CuPy when CuPy is imported, and not before."""

import ctypes
import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

from host_cupy import build, kernels

STARTUP = Path(__file__).resolve().parent / "startup"

_SPELLINGS = {"cyruntime": ["host_{}"], "cydriver": ["{}", "{}_v2"]}  # of their names in native/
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
        _redirect_cuda(driver)
        super().exec_module(cupy)
        cupy.cuda.compiler._compile_module_with_cache = kernels.load_module
        _spoil_pooled_memory(cupy, driver)


def _pointer_in(capsule):
    """Cython modules export their functions to one another as capsules of pointers."""
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def _lend_scipys_routines(driver):
    for library, routines in _ROUTINES.items():
        capsules = import_module(f"scipy.linalg.cython_{library}").__pyx_capi__
        for routine in routines:
            pointers = (ctypes.c_void_p * 2).in_dll(driver, f"scipy_{routine}")
            pointers[:] = [_pointer_in(capsules[letter + routine]) for letter in "sd"]


def _redirect_cuda(driver):
    """CuPy takes CUDA's functions from cuda.bindings as it loads, so put ours in their capsules."""
    point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    for module, spellings in _SPELLINGS.items():
        for name, capsule in import_module(f"cuda.bindings.{module}").__pyx_capi__.items():
            for spelling in spellings:
                if ours := getattr(driver, spelling.format(name), None):
                    point(capsule, ctypes.cast(ours, ctypes.c_void_p))


def _spoil_pooled_memory(cupy, driver):
    """Memory that the pool hands out again would often still hold the right answer."""
    pool = cupy.get_default_memory_pool()
    spoil = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(("host_spoil", driver))

    def allocate(size):
        memory = pool.malloc(size)
        spoil(memory.ptr, size)
        return memory

    cupy.cuda.set_allocator(allocate)
