"""Real CuPy with no GPU: two cards, each with an H100's limits, played by the host.

CuPy's own wheel runs, with its Cython code, memory pool, streams and kernel text. Beneath it g++
compiles the kernels, SciPy serves cuBLAS and cuSOLVER, and `native/` stands in for the driver,
refusing what CUDA's manuals forbid. This needs x86-64 Linux, g++ and nm.

Call `install()` before importing CuPy, or run any script with

    PYTHONPATH=tests/host_cupy/startup python script.py

It does not show asynchrony, TF32, a GPU's rounding or its speed. CUB's reductions, Thrust's
sorting, cuRAND, float16 and complex numbers are missing.

| Variable             | Meaning                                                              |
| -------------------- | -------------------------------------------------------------------- |
| BPXP_HOST_CUPY_CACHE | the folder for what is built; by default, in the temporary folder    |
| BPXP_NVRTC=0         | do not also compile bpxp's kernels for real cards                    |
| BPXP_SANITIZE        | `thread` or `address`, for bpxp's kernels; preload g++'s library too |
"""

from host_cupy.hook import STARTUP, install
from host_cupy.meters import arithmetic_seconds, compile_seconds, counting, dry, products

__all__ = [
    "STARTUP",
    "arithmetic_seconds",
    "compile_seconds",
    "counting",
    "dry",
    "install",
    "products",
]
