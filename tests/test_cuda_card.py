"""What only a real GPU can show: capture, streams, devices, precision and memory."""

import gc
from importlib import import_module

import numpy as np
import pytest
from cuda_paths import ON_GPU
from helpers import classes, flat
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp.backend import cholesky, resolve
from bpxp.jit.cuda.blas import Gemm, Operand
from bpxp.jit.cuda.card import Card, card

pytestmark = pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
cupy = import_module("cupy") if ON_GPU else None

each_path = pytest.mark.parametrize(
    ("sizes", "jit"),
    [([8, 16, 3], True), ([300, 400, 3], True), ([8, 16, 3], False)],
    ids=["resident", "graph", "eager"],
)


def fitted(sizes, jit, backend="cupy", data=None):
    net = bpxp.Network(sizes, backend=backend, jit=jit)
    net.train(data or classes(2560, sizes[0]), bpxp.SGD(0.05, 0.5), 2, 128)
    return net


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_captured_product_equals_the_eager_one(dtype):
    rng = np.random.default_rng(0)
    a, b = (cupy.asarray(rng.integers(-3, 4, s), dtype) for s in ((300, 200), (200, 100)))
    c, multiply = cupy.zeros((300, 100), dtype), card(0).multiplier(tf32=False)
    operands = (Operand(x.data.ptr, False, x.shape[1], 0) for x in (b, a, c))  # c' = b' a'
    gemm = Gemm(100, 300, 200, *operands, 1, np.dtype(dtype))
    multiply(gemm)
    replay = card(0).captured(lambda: multiply(gemm))
    a += 1
    replay()
    assert_array_equal(c.get(), (a @ b).get())


def test_replay_is_unharmed_by_other_allocations(monkeypatch):
    expected, plain, kept = flat(fitted([300, 400, 3], True).weights), Card.captured, []

    def then_churn(self, launch):
        replay = plain(self, launch)
        kept.extend(cupy.full(1 << bits, np.nan, "float32") for bits in range(4, 24))
        cupy.get_default_memory_pool().free_all_blocks()
        return replay

    monkeypatch.setattr(Card, "captured", then_churn)
    assert_array_equal(flat(fitted([300, 400, 3], True).weights), expected)
    assert kept
    assert all(cupy.isnan(array).all() for array in kept)


@each_path
def test_a_network_equals_the_cpus_and_moves_there_and_back(sizes, jit):
    net, x = fitted(sizes, jit), classes(100, sizes[0])[0]
    assert_allclose(flat(net.weights), flat(fitted(sizes, False, "numpy").weights), atol=2e-5)
    moved = net.to("numpy")
    assert_allclose(moved.outputs(x), net.outputs(x).get(), atol=1e-5)
    assert_array_equal(moved.to("cupy", jit=jit).outputs(x).get(), net.outputs(x).get())


@each_path
def test_work_goes_to_the_callers_stream(sizes, jit):
    expected = flat(fitted(sizes, jit).weights)
    with cupy.cuda.Stream(non_blocking=True):
        assert_array_equal(flat(fitted(sizes, jit).weights), expected)


@each_path
def test_a_second_gpu_is_used_from_the_first(sizes, jit):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is one GPU")
    net = fitted(sizes, jit, "cupy:1")
    assert net.predict(classes(9, sizes[0])[0]).device.id == 1
    assert cupy.cuda.Device().id == 0
    assert_allclose(flat(net.weights), flat(fitted(sizes, jit).weights), atol=2e-5)


@each_path
def test_data_on_the_card_stays_there(sizes, jit, monkeypatch):
    x, y = map(cupy.asarray, classes(2560, sizes[0]))
    fetched, plain = [], cupy.ndarray.get
    monkeypatch.setattr(
        cupy.ndarray, "get", lambda a, *args, **kw: fetched.append(a.size) or plain(a, *args, **kw)
    )
    assert isinstance(fitted(sizes, jit, data=(x, y)).predict(x), cupy.ndarray)
    assert 0 < max(fetched) <= 40  # each step's loss


def test_float32_is_true_unless_tf32_is_asked_for():
    if int(cupy.cuda.Device().compute_capability) < 80:
        pytest.skip("this GPU has no TF32")
    net, x = bpxp.Network([1024, 1024], output="linear"), classes(1024, 1024)[0]
    exact = net.to("numpy", dtype="float64").outputs(x)
    true, rounded = (abs(net.to("cupy", jit=j).outputs(x).get() - exact) for j in (True, "tf32"))
    assert true.max() < 2e-5 < 1e-4 < rounded.max() < 1e-2


@pytest.mark.parametrize("networks", [1, 3])
def test_a_matrix_that_is_not_positive_definite_gives_nan(networks):
    backend, matrix = resolve("cupy", "float64"), np.tile(np.eye(200), (networks, 1, 1))
    matrix[0, 150, 20] = matrix[0, 20, 150] = 2  # with its diagonal still positive
    ones = backend.asarray(np.ones((networks, 200)))
    x = cholesky.solve(backend, backend.asarray(matrix), 0 * ones, ones, ones[:, :1] > 0).get()
    assert np.isnan(x[0]).all()
    assert_allclose(x[1:], 1)


@each_path
def test_running_out_of_memory_leaves_the_network_usable(sizes, jit):
    net, data = fitted(sizes, jit), classes(20_000_000 // sizes[0], sizes[0])
    before, pool = flat(net.weights), cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 2**20)
    try:
        with pytest.raises(MemoryError, match="ran out of memory"):
            net.train(data, epochs=1, batch_size=128)
    finally:
        pool.set_limit(size=0)
    assert_array_equal(flat(net.weights), before)
    assert len(net.train(classes(256, sizes[0]), epochs=1, batch_size=128)) == 1


@each_path
def test_memory_is_flat_over_200_fits(sizes, jit):
    data, pool, held = classes(1280, sizes[0]), cupy.get_default_memory_pool(), []
    for fits in (5, 200):
        for _ in range(fits):
            fitted(sizes, jit, data=data if jit else classes(128, sizes[0]))
        gc.collect()
        held.append(pool.used_bytes())
    assert held[1] <= held[0]
