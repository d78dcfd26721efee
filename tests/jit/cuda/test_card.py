"""What depends on the card and its driver: capture, streams, devices, precision and memory."""

import copy
import gc
import pickle
from importlib import import_module

import numpy as np
import pytest
from cuda_paths import HAS_CUPY, ON_STAND_IN, needs_cupy
from helpers import classes, flat
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp.backend import cholesky, resolve
from bpxp.jit.cuda.blas import Gemm, Operand
from bpxp.jit.cuda.card import Card, card

pytestmark = needs_cupy
cupy = import_module("cupy") if HAS_CUPY else None

each_path = pytest.mark.parametrize(
    ("sizes", "jit"),
    [([8, 16, 3], True), ([300, 400, 3], True), ([8, 16, 3], False)],
    ids=["resident", "graph", "eager"],
)


def fitted(sizes, jit, backend="cupy", data=None):
    net = bpxp.Network(sizes, backend=backend, jit=jit)
    net.train(data or classes(640, sizes[0]), bpxp.SGD(0.05, 0.5), 2, 128)
    return net


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_captured_product_equals_the_eager_one(dtype):
    rng = np.random.default_rng(0)
    a, b = (cupy.asarray(rng.integers(-3, 4, s), dtype) for s in ((300, 200), (200, 100)))
    c, multiply = cupy.zeros((300, 100), dtype), card(0).multiplier()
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
    twins = [pickle.loads(pickle.dumps(net)), copy.deepcopy(net), net]
    for twin in twins:
        assert twin.weights[0].device.id == twin.learner.state.device.id == 1
        twin.train(classes(256, sizes[0]), bpxp.SGD(0.05, 0.5), 1, 128)
    assert len({flat(twin.weights).tobytes() for twin in twins}) == 1


@each_path
def test_data_on_the_card_stays_there(sizes, jit, monkeypatch):
    x, y = map(cupy.asarray, classes(640, sizes[0]))
    fitted(sizes, jit, data=(x, y)).predict(x)  # so that any new code has been checked
    fetched, plain = [], cupy.ndarray.get
    monkeypatch.setattr(
        cupy.ndarray, "get", lambda a, *args, **kw: fetched.append(a.size) or plain(a, *args, **kw)
    )
    assert isinstance(fitted(sizes, jit, data=(x, y)).predict(x), cupy.ndarray)
    assert 0 < max(fetched) <= 20  # each step's loss


def test_float32_is_true_unless_tf32_is_asked_for():
    if ON_STAND_IN or int(cupy.cuda.Device().compute_capability) < 80:
        pytest.skip("this GPU has no TF32")
    net, x = bpxp.Network([1024, 1024], output="linear"), classes(1024, 1024)[0]
    exact = net.to("numpy", dtype="float64").outputs(x)
    true, rounded = (
        abs(net.to("cupy", precision=p).outputs(x).get() - exact) for p in (None, "tf32")
    )
    assert true.max() < 2e-5 < 1e-4 < rounded.max() < 1e-2


@pytest.mark.parametrize("networks", [1, 3])
def test_a_matrix_that_is_not_positive_definite_gives_nan(networks):
    backend, matrix = resolve("cupy", "float64"), np.tile(np.eye(200), (networks, 1, 1))
    matrix[0, 150, 20] = matrix[0, 20, 150] = 2  # with its diagonal still positive
    ones = backend.asarray(np.ones((networks, 200)))
    x = cholesky.solve(backend, backend.asarray(matrix), 0 * ones, ones, ones[:, :1] > 0).get()
    assert np.isnan(x[0]).all()
    assert_allclose(x[1:], 1)


def test_an_old_cupy_is_refused_by_its_version(monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    with pytest.raises(ImportError, match=r"CuPy 14 or later, not 13\.6\.0"):
        bpxp.Network([2, 1], backend="cupy")


STACKS = {
    "plain": lambda x: x,
    "slice": lambda x: cupy.pad(x, [(0, 0), (1, 0), (1, 2)])[:, 1:, 1:-2],
    "transpose": lambda x: x.mT.copy().mT,
    "spaced": lambda x: cupy.repeat(x, 2, axis=2)[..., ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "shared": lambda x: x[:1],
}


@given(
    shape=st.tuples(*[st.integers(1, 5)] * 4),
    layouts=st.tuples(*[st.sampled_from(list(STACKS))] * 2),
)
def test_the_eager_namespace_multiplies_and_joins_any_layout(shape, layouts):
    (count, m, k, n), rng, xp = shape, np.random.default_rng(0), resolve("cupy").xp
    a, b = (
        STACKS[layout](cupy.asarray(rng.integers(-3, 4, size), "float32"))
        for layout, size in zip(layouts, [(count, m, k), (count, k, n)], strict=True)
    )
    assert_array_equal(xp.matmul(a, b).get(), a.get() @ b.get())
    pair = [a, a[..., :1] + 1]
    assert_array_equal(xp.concat(pair, axis=-1).get(), np.concat([x.get() for x in pair], axis=-1))


def test_the_eager_namespace_treats_nan_as_numpy_does():
    x, xp = np.array([-2, -0.0, np.nan, 3], "float32"), resolve("cupy").xp
    for f in (
        lambda x, xp: xp.sign(x),
        lambda x, xp: xp.clip(x, -1, 1),
        lambda x, xp: xp.where(x < 0, 0.1, x),
    ):
        assert_array_equal(f(cupy.asarray(x), xp).get(), f(x, np), strict=True)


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
def test_memory_is_flat_over_many_fits(sizes, jit):
    data, pool, held = classes(1280, sizes[0]), cupy.get_default_memory_pool(), []
    for fits in (2, 5 if ON_STAND_IN else 200):
        for _ in range(fits):
            fitted(sizes, jit, data=data if jit else classes(128, sizes[0]))
        gc.collect()
        held.append(pool.used_bytes())
    assert held[1] <= held[0]
