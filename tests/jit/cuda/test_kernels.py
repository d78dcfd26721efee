"""Generated CUDA against NumPy's eager path. It runs on a GPU or on the stand-in."""

import os
import platform
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import host_cupy
import numpy as np
import pytest
from cuda_paths import compiling, needs_cupy, stand_in_only
from helpers import bfloat16, classes, curve, flat, regressor
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp.backend import Backend, resolve, to_numpy
from bpxp.jit import Engine, Job, Table
from bpxp.jit.cuda import resident, source
from bpxp.jit.cuda.graph import Graph
from bpxp.jit.cuda.products import Tile, best_tile
from bpxp.jit.cuda.resident import Resident
from bpxp.jit.kernels import Product
from bpxp.jit.record import ELEMENTWISE
from bpxp.training import pace

pytestmark = needs_cupy
COMPILED, EAGER = {"backend": "cupy", "jit": True}, {"backend": "numpy", "jit": False}
EXAMPLES = int(os.environ.get("BPXP_EXAMPLES", "4"))  # each one compiles several modules

both_paths = pytest.mark.parametrize("path", ["resident", "graph"])
widths = st.one_of(st.integers(2, 70), st.integers(1, 5), st.sampled_from([16, 32, 33, 64, 65]))


def run(function, *arrays, precision=None):
    """`function(*arrays, xp)` as a compiled job of one block. It returns a tuple."""
    backend, job = resolve("cupy"), Job(partial(_apply, function), 1, 1)
    state, *arrays = (backend.xp.asarray(a) for a in (np.zeros((1, 1)), *arrays))
    results = Engine(backend, True, precision).program(job).sum(state, tuple(arrays), 1)
    return [to_numpy(result)[0] for result in results]


def _apply(function, state, arrays, block, xp):
    return tuple(result[None, ...] for result in function(*arrays, xp))


def assert_paths_agree(fit, tolerance):
    for compiled, eager in zip(fit(COMPILED), fit(EAGER), strict=True):
        assert np.isfinite(eager).all()
        assert_allclose(to_numpy(compiled), eager, rtol=tolerance, atol=tolerance)


@both_paths
@settings(max_examples=EXAMPLES)
@given(seed=st.integers(0, 10_000))
def test_training_equals_the_eager_path(path, seed):
    rng = np.random.default_rng([seed, len(path)])
    sizes = [int(rng.integers(1, rng.choice([5, 70]))) for _ in range(rng.integers(2, 5))]
    activation = str(rng.choice(["tanh", "sigmoid", "silu", "leaky_relu"]))
    output = str(rng.choice(["linear", "softmax", "sigmoid"]))
    sizes[-1] += output == "softmax"
    dtype, networks = str(rng.choice(["float32", "float64"])), int(rng.integers(1, 4))
    rows, batch = int(rng.integers(1, 400)), int(rng.integers(8, rng.choice([40, 300])))
    x = rng.standard_normal((sizes[0], rows)).T
    x = (x > 0).astype(np.uint8) if rng.random() < 0.25 else x
    y = rng.dirichlet(np.ones(sizes[-1]), rows)
    data = x, y, rng.uniform(0.5, 1, y.shape) if rng.random() < 0.5 else None
    dropout = 0.2 * (len(sizes) > 2 and rng.random() < 0.5)

    def fit(place):
        net = bpxp.Network(sizes, activation, output, n_networks=networks, dtype=dtype, **place)
        history = net.train(data, bpxp.SGD(0.002, 0.5), 2, batch, l2=0.1, dropout=dropout)
        return flat(net.weights), history.loss, net.outputs(x, "each")

    with compiling(path):
        assert_paths_agree(fit, 1e-4 if dtype == "float32" else 1e-11)


@pytest.mark.parametrize(
    ("path", "sizes", "batch", "kind"),
    [
        ("resident", [5, 37, 3], 32, Resident),
        ("cramped", [16, 15, 3], 24, Resident),
        ("graph", [5, 37, 3], 9, Graph),
    ],
    ids=["resident", "cramped", "graph"],
)
def test_adam_with_labels_validation_and_prediction(path, sizes, batch, kind):
    x, y = classes(100, sizes[0])

    def fit(place):
        net = bpxp.Network(sizes, n_networks=2, **place)
        history = net.train((x, y), bpxp.Adam(0.01, schedule="cosine"), 1, batch, validation=(x, y))
        return flat(net.weights), history.validation_loss, net.predict(x[:1])

    with compiling(path) as used:
        assert_paths_agree(fit, 2e-5)
    (step,) = {code for code in used if code.trace.update}
    assert type(step) is kind
    if kind is Resident:
        assert all(buffer.slot in step.offsets for buffer in step.state) == (path == "resident")


@both_paths
def test_full_batches_are_spread_over_networks_and_rows(path):
    x, y = curve(1500, 3, 2)
    data = bpxp.Dataset(x, y, rows=np.random.default_rng(0).integers(0, 1500, (3, 1400)))

    def fit(place):
        net = regressor([3, 4, 2], n_networks=3, **place)
        net.train(data, bpxp.LevenbergMarquardt(0.1), 2)
        net.train(data, bpxp.SGD(0.1), 2, "full")
        return flat(net.weights), net.input_gradients(x, "each")

    with compiling(path):
        assert_paths_agree(fit, 1e-9)


@both_paths
def test_the_bits_do_not_depend_on_how_steps_are_divided_into_calls(path, monkeypatch):
    def fit(place, steps_a_call):
        monkeypatch.setattr(pace, "_MOST_STEPS", steps_a_call)
        net = bpxp.Network([4, 6, 3], **place)
        net.train(classes(1050), epochs=14, batch_size=500)  # the last batch has one block of rows
        return flat(net.weights)

    with compiling(path):
        assert_array_equal(weights := fit(COMPILED, 1000), fit(COMPILED, 1))
    assert_allclose(weights, fit(EAGER, 1000), atol=1e-5)


def _products(a, b, a_flipped, b_flipped, xp):
    spaced = a_flipped.mT[..., ::2], b[::2, :]  # which cuBLAS cannot read
    pairs = [(x, y) for x in (a, a_flipped.mT) for y in (b, b_flipped.mT)]
    return [x @ y for x, y in [*pairs, spaced]]


@both_paths
@settings(max_examples=2 * EXAMPLES)
@given(m=widths, k=widths, n=widths, lead=st.sampled_from([(), (3,)]), double=st.booleans())
def test_products_of_any_shape_and_order(path, m, k, n, lead, double):
    rng, dtype = np.random.default_rng(0), "float64" if double else "float32"
    a, b = (rng.integers(-3, 4, size).astype(dtype) for size in ((*lead, m, k), (k, n)))
    with compiling(path):
        results = run(_products, a, b, a.mT, b.mT)
    np.testing.assert_equal(results, _products(a, b, a.mT, b.mT, np))


def _reductions(x, xp):
    return [reduce(x, axis=axis) for reduce in (xp.sum, xp.max) for axis in range(3)]


@both_paths
@settings(max_examples=2 * EXAMPLES)
@given(shape=st.tuples(st.integers(1, 3), widths, widths))
def test_reductions_along_any_axis(path, shape):
    x = np.random.default_rng(0).integers(-99, 0, shape).astype("float32")
    x.flat[-1] = np.nan
    with compiling(path):
        np.testing.assert_equal(run(_reductions, x), _reductions(x, np))


def _every_operation(x, whole, xp):
    results = [xp.astype(xp.astype(x > 0, xp.int32) * 3, x.dtype), xp.where(x < 1, x, xp.inf)]
    for name in ELEMENTWISE:
        cases = [(whole, whole & 7)] if "bitwise" in name else [(x, 1.5), (abs(x), x)]
        if name == "remainder":
            cases = [(abs(x), 1.5), (whole & 0xFFFF, 7)]
        elif name in ("add", "subtract", "multiply", "negative", "abs"):
            cases.append((whole, 0x735A2D97))  # these wrap around
        results += [getattr(xp, name)(*case[: getattr(np, name).nin]) for case in cases]
    return [xp.astype(result, x.dtype) for result in results]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_operation_is_numpys(dtype):
    x = np.array([-np.inf, -30, -1.5, -1e-5, 0, 1e-5, 0.25, 1, 1.5, 4, np.inf, np.nan], dtype)
    whole = np.random.default_rng(0).integers(-(2**31), 2**31, x.size).astype(np.int32)
    with compiling("resident"), np.errstate(all="ignore"):
        results, expected = run(_every_operation, x, whole), _every_operation(x, whole, np)
    assert_allclose(results, expected, rtol=8 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


@both_paths
def test_an_update_may_swap_and_reverse_its_state(path):
    def block(state, shared, block, xp):
        return state[0][:, :1]

    def update(state, shared, total, tick, xp):
        a, b = state
        return (b[:, ::-1] + tick, a), total

    def fit(place):
        backend = resolve(place["backend"], "float64")
        state = backend.asarray(np.arange(1400).reshape(2, 700)), backend.asarray(np.ones((2, 700)))
        program = Engine(backend, place["jit"]).program(Job(block, 1, 1, update))
        last, records = program.scan(state, None, np.ones(11, int), np.arange(11.0))
        return *state, *last, records

    with compiling(path):
        assert_paths_agree(fit, 0)


def test_a_row_past_two_billion_items_is_found():
    def last_row(state, shared, block, xp):
        return xp.astype(xp.take(shared[0], shared[1], axis=0), xp.float32)

    backend = resolve("cupy")
    table = backend.xp.empty((2**25 + 3, 64), dtype=np.uint8)
    table[-1] = backend.xp.arange(64)
    shared = Table(table), backend.asarray([len(table) - 1], "int32")
    with compiling("resident"):
        program = Engine(backend, True).program(Job(last_row, 1, 1))
        found = program.sum(backend.asarray([[0]]), shared, 1)
    assert_array_equal(to_numpy(found)[0], np.arange(64))


def test_a_long_scan_is_cut_into_launches_that_a_display_driver_allows(monkeypatch):
    def fit():
        net = bpxp.Network([4, 6, 3], **COMPILED)
        return net.train(classes(100), epochs=2, batch_size=8).loss, flat(net.weights)

    with compiling("resident"):
        whole = fit()
        monkeypatch.setattr(resident, "_LAUNCH_AT_MOST", 5 * resident._STEP_OVERHEAD)
        np.testing.assert_equal(fit(), whole)


def test_wide_indices_give_the_same_results(monkeypatch):
    monkeypatch.setattr(source, "_NARROW_BELOW", 0)
    x = np.arange(2 * 71 * 73.0).reshape(2, 71, 73)
    with compiling("graph"):
        np.testing.assert_equal(run(_reductions, x), _reductions(x, np))


def test_nothing_is_compiled_for_a_new_seed_rate_or_number_of_networks():
    with compiling("resident") as used:
        for seed, rows in enumerate([100, 177, 9], 1):
            net = bpxp.Network([4, 6, 3], seed=seed, n_networks=seed, **COMPILED)
            net.train(classes(rows), bpxp.Adam(0.01 * seed), seed, 32, l2=0.1 * seed)
    assert len(set(used)) == 1


def test_shapes_choose_the_path_and_no_small_product_queues_at_one_bank():
    with compiling("resident") as used:
        for sizes, batch in ([16, 64, 64, 26], 64), ([784, 128, 10], 128), ([784, 128, 10], 16):
            bpxp.Network(sizes, **COMPILED).train(classes(2 * batch, sizes[0]), None, 1, batch)
    small, *images = dict.fromkeys(used)
    assert [type(code) for code in (small, *images)] == [Resident, Graph, Graph]
    products = [k for k in small.trace.block.kernels if isinstance(k, Product)]
    assert max(max(Tile(1, 1, False).conflicts(p)) for p in products) == 32
    assert max(max(best_tile(p, small.threads).conflicts(p)) for p in products) <= 2


@stand_in_only
@pytest.mark.parametrize("precision", [None, "tf32", "bfloat16"])
def test_cublas_is_given_true_float32_or_else_aligned_operands(precision):
    def fit(place):
        own = precision if place["jit"] or precision == "bfloat16" else None
        net = bpxp.Network([6, 21, 3], n_networks=2, precision=own, **place)
        net.train(classes(90, 6), bpxp.SGD(0.1), 1, 30)
        return [flat(net.weights)]

    with compiling("graph"):
        assert_paths_agree(fit, 1e-4 if precision == "bfloat16" else 1e-5)
        host_cupy.products.clear()  # of those that checked the new code
        fit(COMPILED)
    calls = list(host_cupy.products)
    assert {computation for computation, _ in calls} == {77 if precision == "tf32" else 68}
    assert all(aligned for _, aligned in calls) == bool(precision)


@both_paths
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 1, 7), (33, 17, 9), (40, 64, 24)])
def test_bfloat16_products_round_their_operands_and_nothing_else(path, shape):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(size).astype("float32") for size in (shape[:2], shape[1:]))
    a[0, 0] = np.uint32(0x7FFFFFFF).view("float32")  # a GPU's NaN, which must not round to 0

    def products(a, b, flipped_a, flipped_b, xp):
        return xp.matmul(a, b), xp.matmul(flipped_a.mT, flipped_b.mT), xp.matmul(b.mT, a.mT).mT

    with compiling(path):
        found = run(products, a, b, a.T.copy(), b.T.copy(), precision="bfloat16")
    for each in found:
        assert_allclose(each, bfloat16(a).astype(float) @ bfloat16(b), atol=1e-5)


def test_a_precision_is_refused_where_it_cannot_work():
    def gpu(dtype, capability):
        return Backend("cupy", None, SimpleNamespace(id=0, compute_capability=capability), dtype)

    assert Engine.choose(gpu("float32", "100"), None, "tf32").precision == "tf32"
    assert Engine.choose(gpu("float32", "90"), None).compiled
    for backend, jit, precision, message in [
        (gpu("float32", "90"), False, "tf32", "for compiled code on a GPU"),
        (gpu("float64", "90"), None, "tf32", "not float64"),
        (gpu("float32", "75"), None, "tf32", "needs compute capability 8.0"),
        (gpu("float32", "75"), None, "bfloat16", "needs compute capability 8.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            Engine.choose(backend, jit, precision)


@stand_in_only
@pytest.mark.parametrize(("sanitizer", "library"), [("thread", "tsan"), ("address", "asan")])
def test_a_sanitizer_finds_no_race_and_no_stray_access(sanitizer, library):
    found = subprocess.check_output(["g++", f"-print-file-name=lib{library}.so"], text=True)
    # ThreadSanitizer needs memory laid out as it expects.
    command = ["setarch", platform.machine(), "-R", "env", f"LD_PRELOAD={found.strip()}"]
    command += [sys.executable, "-m", "pytest", "-qsx", __file__, "-k", "test_adam"]
    env = {"BPXP_SANITIZE": sanitizer, "ASAN_OPTIONS": "detect_leaks=0"}
    env |= {"TSAN_OPTIONS": "halt_on_error=1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
