"""A stand-in for a GPU: what `Card` needs of CuPy and cuBLAS, with their rules, on the host.

Each module of kernels is compiled by NVRTC for real cards, and by g++ to be run here on NumPy's
arrays. The variable BPXP_SANITIZE names a sanitizer for g++, whose library must be preloaded.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda.bindings import nvrtc

from bpxp.jit.cuda.card import PROTOTYPES, Card

HERE = Path(__file__).parent
FOLDER = tempfile.TemporaryDirectory()
SANITIZER = os.environ.get("BPXP_SANITIZE")
ARCHITECTURES = () if SANITIZER else ("sm_90", "sm_75")
_one_grid = threading.Lock()


def compile_for(architecture, code, *options):
    """NVRTC's log, if it makes machine code of this with the options that CuPy gives it."""
    options = [o.encode() for o in (f"-arch={architecture}", "-ftz=true", *options)]
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    size = nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcDestroyProgram(program)
    assert not status, log.decode()
    assert size
    return log.decode()


@cache
def _library(code, *linked):
    path = Path(FOLDER.name, hashlib.sha256(code.encode()).hexdigest() + ".so")
    command = ["g++", "-shared", "-fPIC", f"-I{HERE}", "-o", path, "-xc++", "-", "-xnone", *linked]
    command += [f"-fsanitize={SANITIZER}", "-fno-sanitize-recover=all"] if SANITIZER else []
    subprocess.run(command + ["-O2"] * (not linked), input=code, text=True, check=True)
    return ctypes.CDLL(str(path))


def _runtime():
    return _library('#include "cuda_host.cpp"')


class Stream:
    current = None

    def __init__(self, non_blocking=False):
        self.ptr, self.capturable, self.nodes = id(self), non_blocking, None

    def __enter__(self):
        self.before, Stream.current = Stream.current, self
        return self

    def __exit__(self, *exception):
        Stream.current = self.before

    def queue(self, work):
        work() if self.nodes is None else self.nodes.append(work)

    def synchronize(self):
        assert self.nodes is None

    def begin_capture(self):
        assert self.capturable
        self.nodes = []

    def end_capture(self):
        nodes, self.nodes = self.nodes, None
        return SimpleNamespace(launch=lambda: [Stream.current.queue(node) for node in nodes])


Stream.current = Stream()


class Kernel:
    def __init__(self, card, library, name, threads):
        self.card, self.entry, self.threads = card, library[f"run_{name}"], threads
        self.argument_bytes = library.call_bytes()

    def __call__(self, grid, block, arguments, shared_mem=0):
        (argument,) = arguments
        assert argument.size == 1
        assert argument.nbytes == self.argument_bytes <= 4096
        assert block == (self.threads,)
        assert 0 < grid[1] < 1 << 16
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= self.card.shared_bytes
        Stream.current.queue(partial(self._run, argument.tobytes(), *grid, *block, shared_mem))

    def _run(self, *arguments):
        with _one_grid:
            _runtime().launch(self.entry, *arguments)


class Module:
    def __init__(self, card, code):
        self.card, self.threads = card, {}
        for architecture in ARCHITECTURES:
            compile_for(architecture, code)
        lines = ['#include "cuda_host.h"', code, 'extern "C" {']
        lines.append("int call_bytes() { return sizeof(Call); }")
        for threads, name in re.findall(r"__launch_bounds__\((\d+), \d+\) (\w+)", code):
            lines.append(f"void run_{name}(const Call* call) {{ {name}(*call); }}")
            self.threads[name] = int(threads)
        self.library = _library("\n".join([*lines, "}"]), _runtime()._name)

    def get_function(self, name):
        return Kernel(self.card, self.library, name, self.threads[name])


class Cublas:
    """The routines as cuBLAS's manual gives them. Each returns 0, or 7 for an invalid value."""

    def __init__(self):
        self.calls = []  # each product's compute type, and whether it is aligned to 16 bytes

    def cublasCreate_v2(self, handle):
        ctypes.c_void_p.from_address(handle).value = 1
        return 0

    def cublasSetStream_v2(self, handle, stream):
        self.stream, self.workspace = stream, None
        return 0

    def cublasSetWorkspace_v2(self, handle, workspace, size):
        self.workspace = workspace
        return 0

    def cublasGemmStridedBatchedEx(self, handle, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, computation, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        number = {(0, 68): ctypes.c_float, (0, 77): ctypes.c_float, (1, 70): ctypes.c_double}.get(
            (c[1], computation)
        )
        if not (number and self.workspace and self.stream == Stream.current.ptr):
            return 7
        size, matrices = ctypes.sizeof(number), []
        for (address, kind, leading, stride), flip, shape in (
            (a, flip_a, (m, k)),
            (b, flip_b, (k, n)),
            (c, 0, (m, n)),
        ):
            rows, columns = shape[::-1] if flip else shape
            if leading < rows or kind != c[1] or address % size:
                return 7
            first = np.ctypeslib.as_array((number * 1).from_address(address))
            strides = size * np.array([stride, 1, leading])
            stored = np.lib.stride_tricks.as_strided(first, (batch, rows, columns), strides)
            matrices.append(stored.mT if flip else stored)
        if (number.from_address(alpha).value, number.from_address(beta).value) != (1, 0):
            return 7
        self.calls.append((computation, all(x[0] % 16 == x[2] * size % 16 == 0 for x in (a, b, c))))
        Stream.current.queue(partial(np.matmul, *matrices))
        return 0


def _empty(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[: 1 << 22] = 0xFF  # as floats, NaN
    return array


class HostCard(Card):
    """A card with four processors, and an H100's shared memory."""

    def __init__(self):
        limits = {"MultiProcessorCount": 4, "MaxSharedMemoryPerBlockOptin": 227 << 10}
        cuda = SimpleNamespace(
            Device=lambda index: SimpleNamespace(attributes=limits, mem_info=(1 << 32, 1 << 32)),
            Stream=Stream,
            get_current_stream=lambda: Stream.current,
        )
        cupy = SimpleNamespace(
            cuda=cuda,
            RawModule=lambda code: Module(self, code),
            empty=_empty,
            zeros=np.zeros,
            asarray=lambda *args, blocking=False, **options: np.asarray(*args, **options),
        )
        super().__init__(cupy, 0)
        self.cublas = Cublas()

    @staticmethod
    def address(array):
        return array.ctypes.data

    def routine(self, name):
        return ctypes.CFUNCTYPE(ctypes.c_int, *PROTOTYPES[name])(getattr(self.cublas, name))
