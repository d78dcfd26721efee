"""Compile a module of CUDA kernels for the host, where CuPy would compile it for a card."""

import os
import re
import shutil
from functools import cache
from importlib import import_module

from host_cupy import build

# Hopper as CuPy compiles for it, and the oldest supported card without the optimiser.
_REAL_CARDS = [("-arch=sm_90",), ("-arch=sm_75", "--Ofast-compile=max")]
# -O1 compiles in half the time of -O2, and its kernels run as fast.
_OWN_OPTIONS = ["-O1"]
_CUPY_OPTIONS = ["-O1", "-fwrapv", "-fpermissive"]
_LEAN = ["-w", "-fno-exceptions", "-fno-math-errno", "-fvisibility=hidden"]
_KERNEL = re.compile(
    r"__global__\s+void\s+(?:__launch_bounds__\((?P<threads>\d+)[^)]*\)\s*)?(?P<name>\w+)"
)
_DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];")
_MOST_THREADS = 1024


def load_module(source, options=(), **ignored):
    """In place of CuPy's `_compile_module_with_cache`."""
    own = "#include <cupy/" not in source and "cupy_" not in source
    with build.timed():
        if own and os.environ.get("BPXP_NVRTC") != "0" and not build.SANITIZER:
            for card in _REAL_CARDS:
                _check_with_nvrtc(source, (*card, "-ftz=true", *options))
        module = import_module("cupy.cuda.function").Module()
        module.load(bytes(_compile(source, own)))
    return module


def _check_with_nvrtc(source, options):
    """Raise what CuPy would, unless NVRTC makes machine code of this."""
    nvrtc = import_module("cuda.bindings.nvrtc")

    def check(folder):
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
        nvrtc.nvrtcGetProgramLog(program, log)
        failed = status or not nvrtc.nvrtcGetCUBINSize(program)[1]
        nvrtc.nvrtcDestroyProgram(program)
        if failed:
            error = import_module("cupy.cuda.compiler").CompileException
            raise error(log.decode(), source, "kernels.cu", options, "nvrtc")

    build.cached("nvrtc", [source, options, nvrtc.nvrtcVersion()[1:]], check)


def _compile(source, own):
    """The path of a library that holds the kernels. Their source lies beside it."""
    code = _translate(source, own)
    if own:
        options = [*_LEAN, *_OWN_OPTIONS, *build.SANITIZE, "-include", "own_kernels.h"]
    else:
        options = [*_LEAN, *_CUPY_OPTIONS, "-include", _precompiled_header()]

    def compile_in(folder):
        (folder / "kernels.cpp").write_text(code)
        files = folder / "kernels.cpp", "-o", folder / "kernels.so"
        # The driver is already loaded, and with it all that a kernel calls.
        build.run(*build.COMPILE, *options, "-shared", "-nostdlib", *files)

    return build.cached("kernels", [code, options, _headers()], compile_in) / "kernels.so"


def _translate(source, own):
    """The source as C++, followed by an `Entry` for each kernel."""
    code = re.sub(r"#include <cupy/.*>", "", source)
    code = _DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)dynamic_shared;", code)
    kernels = list(_KERNEL.finditer(code))
    starts = [*(kernel.start() for kernel in kernels), len(code)]
    helpers, lines = code[: starts[0]], [code]
    for kernel, end in zip(kernels, starts[1:], strict=True):
        schedule = _schedule(helpers + code[kernel.start() : end], own)
        threads = kernel["threads"] or _MOST_THREADS
        lines.append(f"ENTRY({kernel['name']}, Schedule::{schedule}, {int(own)}, {threads})")
    return "\n".join(lines)


def _schedule(text, own):
    """The quickest way to run a kernel's threads. native/entry.h describes them."""
    if own and build.SANITIZER:
        return "together"
    if not own and "_REDUCE(_block)" in text:
        return "last_first"
    if re.search("__sync|__shfl", text):
        return "together"
    if "CUPY_FOR" in text and "threadIdx" not in text:
        return "one_thread"
    return "in_turn"


@cache
def _headers():
    names = "entry.h", "intrinsics.h", "own_kernels.h", "cupy_kernels.h"
    return [(build.NATIVE / name).read_text() for name in names]


@cache
def _precompiled_header():
    options = [*_LEAN, *_CUPY_OPTIONS, f"-I{build.cupy_folder()}/_core/include"]

    def precompile(folder):
        header = shutil.copy(build.NATIVE / "cupy_kernels.h", folder)
        build.run(*build.COMPILE, *options, "-xc++-header", header, "-o", f"{header}.gch")

    folder = build.cached("header", [_LEAN, _CUPY_OPTIONS, _headers()], precompile)
    return str(folder / "cupy_kernels.h")
