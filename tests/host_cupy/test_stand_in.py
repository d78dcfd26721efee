"""The stand-in for a GPU: its answers are right, its guards fire and its counts are true."""

import ctypes
import os
import platform
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import host_cupy

if os.environ.get("BPXP_HOST_CUPY") != "1":
    pytest.skip("BPXP_HOST_CUPY is not 1", allow_module_level=True)

host_cupy.install()
cupy = import_module("cupy")
runtime = cupy.cuda.runtime
DriverError, RuntimeFailure = cupy.cuda.driver.CUDADriverError, runtime.CUDARuntimeError

KERNELS = """
extern "C" __global__ void add_one(float* x) { x[threadIdx.x] += 1; }

extern "C" __global__ void unguarded(float* x) {
  extern __shared__ float values[];
  values[threadIdx.x] = 1;
  x[threadIdx.x] = values[0];
}

extern "C" __global__ void stuck(float* x) {
  if (threadIdx.x) __syncthreads();
}
"""


def kernel(name):
    return cupy.RawModule(code=KERNELS).get_function(name)


def captured(launch, **options):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(**options)
        try:
            launch()
        finally:
            graph = stream.end_capture()
    return graph


def python(code, *prefix, **env):
    command = [*prefix, sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


OPERATIONS = {
    "matmul": lambda x, xp: x[0] @ x[1].T,
    "batched matmul": lambda x, xp: x @ x.mT,
    "broadcast matmul": lambda x, xp: x[:, None] @ x.mT,
    "transpose": lambda x, xp: xp.asfortranarray(x[0]),
    "take": lambda x, xp: xp.take(x, xp.asarray([4, 0, 4]), axis=2),
    "concatenate": lambda x, xp: xp.concatenate([x, 2 * x], axis=1),
    "stack of many": lambda x, xp: xp.stack([x[0]] * 20),
    "where": lambda x, xp: xp.where(x > 0, xp.tanh(x), xp.maximum(x, -1)),
    "sum": lambda x, xp: x.sum(),
    "mean": lambda x, xp: x.mean(axis=1),
    "max": lambda x, xp: x.max(axis=2),
    "argmax": lambda x, xp: x.argmax(axis=0),
    "cumsum": lambda x, xp: xp.cumsum(x > 0),
    "mask": lambda x, xp: x[x > 0],
    "cholesky": lambda x, xp: xp.linalg.cholesky(x[0] @ x[0].T),
    "batched cholesky": lambda x, xp: xp.linalg.cholesky(x @ x.mT),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_cupy_agrees_with_numpy(name):
    x = np.random.default_rng(0).standard_normal((3, 7, 90))
    found = OPERATIONS[name](cupy.asarray(x), cupy)
    assert_allclose(found.get(), OPERATIONS[name](x, np), atol=1e-12)


@pytest.mark.parametrize("stack", [(), (3,)])
def test_triangular_systems_are_solved(stack):
    rng = np.random.default_rng(0)
    a, b = np.tril(rng.uniform(1, 2, (*stack, 4, 4))), rng.standard_normal((*stack, 4, 2))
    solve = import_module("cupyx.scipy.linalg").solve_triangular
    assert_allclose(a @ solve(cupy.asarray(a), cupy.asarray(b), lower=True).get(), b)


@pytest.mark.parametrize("bad", [-1, np.nan])
def test_only_info_tells_of_a_failed_factorisation(bad):
    matrix = cupy.asarray(np.diag([4.0, 4, bad, 4]))
    assert (np.diag(cupy.linalg.cholesky(matrix).get()) > 0).all()
    with import_module("cupyx").errstate(linalg="raise"):
        for stack in matrix, matrix[None]:
            with pytest.raises(np.linalg.LinAlgError, match=r"\[3\]"):
                cupy.linalg.cholesky(stack)


def test_work_is_counted_once():
    add_one, x = kernel("add_one"), cupy.zeros((2, 2), "float32")
    with host_cupy.counting() as direct:
        cupy.copyto(x, cupy.zeros_like(x))
        (cupy.asarray(np.ones((2, 2), "float32")) @ (x + x)).get()
    with host_cupy.counting() as replayed:
        graph = captured(lambda: [add_one((1,), (4,), (x,)) for _ in range(3)])
        graph.launch()
        graph.launch()
    with host_cupy.counting() as pinned:
        runtime.freeHost(runtime.hostAlloc(1000, 0))
    del direct["pinned_bytes"]  # which depends on what CuPy's pool holds
    once = "kernels", "blas", "syncs", "uploads", "downloads", "device_copies", "memsets"
    assert +direct == dict.fromkeys(once, 1)
    assert +replayed == {"captures": 1, "graph_nodes": 3, "graph_launches": 2}
    assert +pinned == {"pinned_bytes": 1000}
    assert_array_equal(x.get(), 6)


def test_a_dry_run_copies_and_computes_nothing():
    x = cupy.asarray(np.ones(4, "float32"))
    graph = captured(lambda: cupy.add(x, x, out=x))
    with host_cupy.dry():
        x += x
        graph.launch()
        assert_array_equal(x.get(), 1)
    before = host_cupy.arithmetic_seconds()
    graph.launch()
    assert host_cupy.arithmetic_seconds() > before
    assert host_cupy.compile_seconds() > 0
    assert_array_equal(x.get(), 2)


def test_memory_from_the_pool_is_nan_each_time():
    for _ in range(2):
        x = cupy.empty(100)
        assert np.isnan(x.get()).all()
        x.fill(0)
        del x


def test_a_missing_barrier_shows_in_one_of_two_launches():
    x = cupy.zeros((2, 4), "float32")
    for row in x:
        kernel("unguarded")((1,), (4,), (row,), shared_mem=16)
    assert sorted(np.isnan(x.get()).sum(axis=1)) == [0, 3]


@pytest.mark.parametrize(
    ("name", "grid", "threads", "shared_bytes", "message"),
    [
        ("stuck", (1,), 4, 0, "never reach a barrier"),
        ("add_one", (1, 1 << 16), 4, 0, "too many thread blocks"),
        ("add_one", (1,), 1025, 0, "too many threads"),
        ("add_one", (1,), 4, 49 << 10, "more shared memory"),
    ],
)
def test_a_bad_launch_fails(name, grid, threads, shared_bytes, message):
    with pytest.raises(DriverError, match=message):
        kernel(name)(grid, (threads,), (cupy.zeros(4, "float32"),), shared_mem=shared_bytes)


def test_code_that_only_the_host_accepts_is_refused(monkeypatch):
    monkeypatch.delenv("BPXP_NVRTC", raising=False)
    code = 'extern "C" __global__ void host_only(float* x) { *x = dynamic_shared[0]; }'
    with pytest.raises(cupy.cuda.compiler.CompileException, match="dynamic_shared"):
        cupy.RawModule(code=code).get_function("host_only")


def test_what_belongs_to_one_card_fails_on_the_other():
    x, stream, first_cards = cupy.zeros(4, "float32"), cupy.cuda.Stream(), kernel("add_one").kernel
    graph = captured(lambda: first_cards((1,), (4,), (x,)))
    with cupy.cuda.Device(1):
        y, own = cupy.zeros(4, "float32"), kernel("add_one").kernel
        own((1,), (4,), (y,))
        with pytest.raises(DriverError, match="another card's memory"):
            own((1,), (4,), (np.uint64(x.data.ptr),))
        with pytest.raises(DriverError, match="a module of another card"):
            first_cards((1,), (4,), (y,))
        with pytest.raises(DriverError, match="a stream of another card"):
            own((1,), (4,), (y,), stream=stream)
        with pytest.raises(RuntimeFailure, match="a graph of another card"):
            graph.launch()


def test_a_graph_fails_once_its_memory_is_freed():
    add_one, address = kernel("add_one"), runtime.malloc(16)
    graph = captured(lambda: add_one((1,), (4,), (np.uint64(address),)))
    graph.launch()
    runtime.free(address)
    with pytest.raises(RuntimeFailure, match="freed memory"):
        graph.launch()


@pytest.mark.parametrize(
    "wait", [lambda: cupy.cuda.get_current_stream().synchronize(), runtime.deviceSynchronize]
)
def test_waiting_ruins_a_capture(wait):
    with pytest.raises(RuntimeFailure, match="cudaErrorStreamCaptureInvalidated"):
        captured(wait)


def test_only_a_relaxed_capture_may_allocate():
    def allocate():
        runtime.free(runtime.malloc(16))

    captured(allocate)
    with pytest.raises(RuntimeFailure, match="cudaErrorStreamCaptureInvalidated"):
        captured(allocate, mode=runtime.streamCaptureModeThreadLocal)


class Blas:
    """cuBLAS as bpxp reaches it, which CuPy's refusal to capture does not cover."""

    FLOAT32, COMPUTE_32F, COMPUTE_64F = 0, 68, 70

    def __init__(self):
        found = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        self.library, self.handle = ctypes.CDLL(found.abs_path), ctypes.c_void_p()
        self.library.cublasCreate_v2(ctypes.byref(self.handle))
        self.workspace, self.out = cupy.empty(256, "uint8"), cupy.zeros((4, 4), "float32")

    def set_stream(self):
        stream = ctypes.c_void_p(cupy.cuda.get_current_stream().ptr)
        self.library.cublasSetStream_v2(self.handle, stream)

    def set_workspace(self):
        workspace = ctypes.c_void_p(self.workspace.data.ptr), ctypes.c_size_t(self.workspace.size)
        self.library.cublasSetWorkspace_v2(self.handle, *workspace)

    def square(self, address, leading=4, compute=COMPUTE_32F):
        """The status of squaring a matrix of 4 x 4."""
        one, zero = (ctypes.byref(ctypes.c_float(x)) for x in (1, 0))
        a = ctypes.c_void_p(address), self.FLOAT32, leading, ctypes.c_long(0)
        c = ctypes.c_void_p(self.out.data.ptr), self.FLOAT32, 4, ctypes.c_long(0)
        arguments = 0, 0, 4, 4, 4, one, *a, *a, zero, *c, 1, compute, -1
        return self.library.cublasGemmStridedBatchedEx(self.handle, *arguments)


def test_cublas_checks_and_logs_its_arguments(capfd):
    blas, x, freed = Blas(), cupy.ones(17, "float32"), runtime.malloc(64)
    runtime.free(freed)
    with cupy.cuda.Device(1):
        elsewhere = cupy.ones(16, "float32")
    host_cupy.products.clear()
    assert blas.square(x.data.ptr) == blas.square(x[1:].data.ptr) == 0
    assert list(host_cupy.products) == [(68, True), (68, False)]
    assert_array_equal(blas.out.get(), 4)
    for arguments, message in [
        ((x.data.ptr, 3), "leading dimension"),
        ((x.data.ptr, 1 << 28), "not within one allocation"),
        ((x.data.ptr, 4, Blas.COMPUTE_64F), "compute type"),
        ((x.data.ptr + 1,), "misaligned"),
        ((elsewhere.data.ptr,), "another card's memory"),
        ((freed,), "freed memory"),
    ]:
        assert blas.square(*arguments) != 0
        assert message in capfd.readouterr().err


def test_a_captured_product_needs_a_workspace_set_after_the_stream():
    blas, x = Blas(), cupy.ones(16, "float32")

    def launch():
        blas.set_workspace()
        blas.set_stream()
        assert blas.square(x.data.ptr) != 0
        blas.set_workspace()
        assert blas.square(x.data.ptr) == 0

    graph = captured(launch)
    assert_array_equal(blas.out.get(), 0)
    graph.launch()
    assert_array_equal(blas.out.get(), 4)


def test_a_child_process_gets_the_stand_in_only_if_it_imports_cupy():
    done = python(
        "import importlib.util, sys\n"
        "assert importlib.util.find_spec('cupy')\n"
        "assert not {'cupy', 'numpy', 'scipy'} & set(sys.modules)\n"
        "import cupy\n"
        "print(cupy.cuda.runtime.getDeviceCount())"
    )
    assert done.stdout == "2\n", done.stderr


@pytest.mark.parametrize(
    ("sanitizer", "library", "name", "items", "shared_bytes", "report"),
    [
        ("thread", "tsan", "unguarded", 4, 16, "data race"),
        ("address", "asan", "unguarded", 4, 12, "use-after-poison"),
        ("address", "asan", "add_one", 3, 0, "use-after-poison"),
    ],
    ids=["race", "past shared memory", "past an array"],
)
def test_a_sanitizer_finds_a_planted_fault(sanitizer, library, name, items, shared_bytes, report):
    code = (
        "import cupy\n"
        "cupy.cuda.set_allocator(None)\n"
        f"kernel = cupy.RawModule(code={KERNELS!r}).get_function({name!r})\n"
        f"kernel((1,), (4,), (cupy.empty({items}, 'float32'),), shared_mem={shared_bytes})"
    )
    found = subprocess.check_output(["g++", f"-print-file-name=lib{library}.so"], text=True)
    # ThreadSanitizer needs memory laid out as it expects.
    prefix = "setarch", platform.machine(), "-R", "env", f"LD_PRELOAD={found.strip()}"
    done = python(code, *prefix, BPXP_SANITIZE=sanitizer, OPENBLAS_NUM_THREADS="1")
    assert report in done.stderr
    assert f"in {name}" in done.stderr
