"""Generated code against the eager path and NumPy, with guard zones around its memory."""

import ctypes
import mmap
import sys
from functools import partial

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers import classes, curve, examples, flat, regressor
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp.backend import resolve
from bpxp.jit import Engine, Job, Table, trace
from bpxp.jit.cpu import program, target

GUARD = 0xFF  # as a float, NaN


def against_a_wall(array):
    """A read-only copy that ends where unreadable memory begins."""
    if sys.platform == "win32":
        return array
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0)
        == 0
    )
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = False
    return copy


class Guarded:
    """While active, the engine's buffers start as NaN and have margins that must stay so."""

    def __enter__(self):
        self.margins, self.plain = [], program.empty
        program.empty = self.empty

    def empty(self, rows, items, dtype):
        margin = 256 // dtype.itemsize
        wide = self.plain(rows, items + 2 * margin * (rows == 1 or dtype != np.uint8), dtype)
        wide.view(np.uint8)[...] = GUARD
        if wide.shape[1] == items:  # threads' workspaces must lie end to end
            return wide
        self.margins += [wide[:, :margin], wide[:, -margin:]]
        return wide[:, margin:-margin]

    def __exit__(self, *exception):
        program.empty = self.plain
        assert all((margin.view(np.uint8) == GUARD).all() for margin in self.margins)


def run(function, *arrays, compiled=True):
    """`function(*arrays, xp)` as a job of one block."""
    job = Job(partial(_apply, function), 1, 1)
    engine = Engine(resolve(), compiled)
    with Guarded(), np.errstate(all="ignore"):
        return engine.program(job).sum(np.zeros((1, 1)), tuple(map(against_a_wall, arrays)), 1)[0]


def _apply(function, state, arrays, block, xp):
    return function(*arrays, xp)[None, ...]


widths = st.one_of(st.integers(1, 5), st.integers(1, 70), st.sampled_from([16, 17, 64, 65, 129]))
LAYOUTS = {
    "walled": against_a_wall,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x[::-1], 2, axis=1)[::-1, ::2],
    "bytes": lambda x: against_a_wall((x > 0).astype(np.uint8)),
}


@settings(max_examples=examples(40))
@given(
    sizes=st.lists(widths, min_size=2, max_size=4),
    rows=st.integers(1, 300),
    batch=widths,
    activation=st.sampled_from(["tanh", "sigmoid", "silu", "leaky_relu"]),
    output=st.sampled_from(["linear", "softmax", "sigmoid"]),
    dtype=st.sampled_from(["float32", "float64"]),
    networks=st.integers(1, 3),
    layout=st.sampled_from(list(LAYOUTS)),
    extras=st.booleans(),
)
def test_training_equals_the_eager_path(
    sizes, rows, batch, activation, output, dtype, networks, layout, extras
):
    rng = np.random.default_rng(rows)
    sizes[-1] += output == "softmax"
    x = LAYOUTS[layout](rng.standard_normal((rows, sizes[0])).astype(dtype))
    y = against_a_wall(rng.dirichlet(np.ones(sizes[-1]), rows).astype(dtype))
    weight = rng.uniform(0.5, 1, y.shape) if extras else None
    results = []
    for jit in (True, False):
        net = bpxp.Network(sizes, activation, output, n_networks=networks, dtype=dtype, jit=jit)
        with Guarded():
            dropout = 0.2 * (extras and len(sizes) > 2)
            history = net.train(
                (x, y, weight), bpxp.SGD(0.002, 0.5), 1, batch, l2=0.1, dropout=dropout
            )
            results.append([flat(net.weights), history.loss, net.outputs(x), net.outputs(x[-1:])])
    tolerance = 1e-4 if dtype == "float32" else 1e-11
    for compiled, eager in zip(*results, strict=True):
        assert_allclose(compiled, eager, rtol=tolerance, atol=tolerance)


@settings(max_examples=examples(10))
@given(sizes=st.lists(st.integers(1, 11), min_size=2, max_size=4), rows=st.integers(400, 700))
def test_the_gauss_newton_matrix_equals_the_eager_path(sizes, rows):
    nets = [regressor(sizes, n_networks=2, jit=jit) for jit in (True, False)]
    for net in nets:
        with Guarded():
            net.train(curve(rows, sizes[0], sizes[-1]), bpxp.LevenbergMarquardt(0.1), 1)
    assert_allclose(*(flat(net.weights) for net in nets), atol=1e-10)


@settings(max_examples=examples(60))
@given(
    shape=st.one_of(
        st.tuples(widths, widths, widths),
        st.sampled_from([(40, 2500, 70), (3, 9000, 40), (130, 300, 200), (1, 300, 150)]),
    ),
    flips=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_products_of_any_shape_and_order(shape, flips, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, size).astype(dtype) for size in (shape[:2], shape[1:]))

    def product(a, b, xp):
        return (a.mT if flips[0] else a) @ (b.mT if flips[1] else b)

    assert_array_equal(run(product, a.T if flips[0] else a, b.T if flips[1] else b), a @ b)


@settings(max_examples=examples(30))
@given(
    shape=st.tuples(st.integers(1, 3), widths, widths),
    axis=st.integers(0, 2),
    op=st.sampled_from(["sum", "max"]),
)
def test_reductions_along_any_axis(shape, axis, op):
    x = np.random.default_rng(0).integers(-99, 0, shape).astype("float32")
    x.flat[-1] = np.nan
    assert_array_equal(
        run(lambda x, xp: getattr(xp, op)(x, axis=axis), x), getattr(np, op)(x, axis)
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name",
    ["exp", "expm1", "log", "log1p", "tanh", "sqrt", "abs", "sign", "floor", "sin", "atan", "cosh"],
)
def test_functions_are_right_to_a_few_units_in_the_last_place(name, dtype):
    info = np.finfo(dtype)
    sizes = np.concatenate(
        [np.geomspace(1e-30, 1e30, 3000), np.linspace(0, 1.1 * np.log(info.max), 20_000)]
    )
    special = [0, 1, info.max, np.inf, np.nan, *np.linspace(0.5, 2, 2000)]
    x = np.concatenate([sizes, special, -sizes, np.negative(special)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    result = run(lambda x, xp: getattr(xp, name)(x), x)
    assert_allclose(result, expected, rtol=4 * info.eps, atol=2 * info.tiny)
    if name == "tanh":
        assert np.nanmax(abs(result)) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, xp: xp.maximum(x, 0.0) + xp.minimum(0.5, x),
        lambda x, xp: xp.clip(x, -1, 2) ** 3,
        lambda x, xp: xp.where(xp.logical_and(x > 0, ~xp.isinf(x)), x, 0.0),
        lambda x, xp: xp.where(xp.logical_or(xp.isnan(x), x < 0), 1.0, xp.zeros_like(x)),
        lambda x, xp: xp.abs(x) ** 0.5 * (x > 1) + 2**x + xp.full_like(x, 3),
        lambda x, xp: x / xp.sqrt(2) * xp.log(2) + x % 0.7,
        lambda x, xp: ((x > 0) + (x > -1)) * x,
        lambda x, xp: xp.logaddexp(x, 0.0) * np.sqrt(2).item(),
        lambda x, xp: xp.reciprocal(1 + xp.square(x)) + (+x) ** -2,
    ],
)
def test_what_users_write_behaves_as_in_numpy(function):
    x = np.array([-np.inf, -3, -0.5, 0, 0.25, 4, np.inf, np.nan], "float32")
    assert_allclose(run(function, x), run(function, x, compiled=False), rtol=3e-6)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu", "leaky_relu", "silu"])
@pytest.mark.parametrize("output", ["linear", "softmax"])
def test_overflow_inside_a_network_behaves_as_on_the_eager_path(activation, output):
    x = np.array([[1e30], [-1e30], [0], [1], [2e8]], "float32")
    nets = [bpxp.Network([1, 1, 2], activation, output, jit=jit) for jit in (True, False)]
    for net in nets:
        net.weights = [[[0, 1e30]], [[0, 1], [0, -1]]]
    assert_allclose(nets[0].outputs(x), nets[1].outputs(x), rtol=1e-6)


def test_an_update_may_swap_and_reverse_its_state():
    def block(state, shared, block, xp):
        return state[0][:, :1]

    def update(state, shared, total, tick, xp):
        a, b = state
        return (b[:, ::-1] + tick, a), total

    state = np.arange(80.0).reshape(2, 40), np.ones((2, 40))
    results = [
        Engine(resolve(), compiled)
        .program(Job(block, 1, 1, update))
        .scan(state, None, np.ones(3, int), np.arange(3.0))
        for compiled in (True, False)
    ]
    np.testing.assert_equal(*results)


def test_a_row_past_two_billion_items_is_found(tmp_path):
    table = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(2**25 + 3, 64))
    table[-1] = np.arange(64)

    def last_row(state, shared, block, xp):
        return xp.astype(xp.take(shared[0], shared[1], axis=0), xp.float32)

    shared = Table(table), np.array([len(table) - 1], np.int32)
    found = Engine(resolve(), True).program(Job(last_row, 1, 1)).sum(np.zeros((1, 1)), shared, 1)
    assert_array_equal(found[0], np.arange(64))


def test_nothing_is_compiled_for_a_new_seed_rate_or_number_of_rows(monkeypatch):
    def fit(seed, lr, rows, networks):
        net, data = bpxp.Network([4, 6, 3], seed=seed, n_networks=networks), classes(rows)
        optimizer = bpxp.Adam(lr, weight_decay=lr, schedule=["cosine", "step", "constant"][seed])
        net.train(data, optimizer, 2 + seed, 32, l2=seed * lr, dropout=lr, validation=data)
        net.predict(data[0])

    fit(0, 0.1, 100, 1)
    monkeypatch.setattr(target, "MachineCode", lambda *args: pytest.fail("compiled again"))
    fit(1, 0.02, 1777, 3)
    fit(2, 0.03, 9, 1)


@pytest.mark.parametrize(
    ("sizes", "batch", "networks"),
    [([300, 200, 150, 3], 100, 1), ([9, 40, 3], 2000, 1), ([9, 40, 3], 20, 5)],
    ids=["kernels", "rows", "networks"],
)
def test_the_bits_do_not_depend_on_the_threads(monkeypatch, sizes, batch, networks):
    data, results, teams = classes(4000, sizes[0]), [], []
    plain = program.team
    monkeypatch.setattr(
        program, "team", lambda parts, *rest: teams.append(parts) or plain(parts, *rest)
    )
    for threads in (1, 2, 5):
        monkeypatch.setattr(program, "thread_count", lambda threads=threads: threads)
        net = bpxp.Network(sizes, n_networks=networks)
        net.train(data, epochs=4, batch_size=batch)
        results.append(np.append(flat(net.weights), net.outputs(data[0])))
    assert max(teams) > 2
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_omp_num_threads_is_honoured(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(program, "team", lambda *args: pytest.fail("threads were used"))
    assert len(bpxp.Network([300, 200, 3]).train(classes(2000, 300), epochs=1)) == 1


def test_every_kind_of_program_compiles_for_aarch64(monkeypatch):
    assembly, plain = [], program.driver_for

    def also_for_arm(*args):
        module = llvm.parse_assembly(plain(*args[:-1], target.AARCH64).text())
        module.triple = target.AARCH64.triple
        module.verify()
        assembly.append(target.AARCH64.machine().emit_assembly(module))
        return plain(*args)

    monkeypatch.setattr(program, "driver_for", also_for_arm)
    net, data = bpxp.Network([4, 23, 3], "silu"), classes(200)
    net.train(data, epochs=1, batch_size=21, dropout=0.1, validation=data)
    net.train(data, bpxp.LevenbergMarquardt(), epochs=1)
    net.predict(data[0][:1])
    assert len(assembly) == 5
    assert all("fmla" in text for text in assembly)


def test_a_new_network_sees_an_activations_new_constant_and_an_unchanged_one_is_not_compiled(
    monkeypatch,
):
    gain = [1.0]
    scaled = bpxp.Activation(lambda z, xp: gain[0] * z, lambda z, a, xp: gain[0])
    first = bpxp.Network([1, 1], output=scaled).predict([1.0])
    gain[0] = 5.0
    assert_allclose(bpxp.Network([1, 1], output=scaled).predict([1.0]), 5 * first, rtol=1e-6)
    monkeypatch.setattr(target, "MachineCode", lambda *args: pytest.fail("compiled again"))
    bpxp.Network([1, 1], output=scaled, seed=1).predict([1.0])


def test_work_that_is_cut_into_short_calls_gives_the_same_result(monkeypatch):
    def fit():
        trace._compiled.clear()
        net, data = regressor(n_networks=7), curve(5000)
        net.train(data, epochs=1)
        net.train(data, bpxp.Rprop(), epochs=2)
        return np.append(flat(net.weights), net.outputs(data[0], "each"))

    whole = fit()
    monkeypatch.setattr(program, "_CALL_AT_MOST", 1)
    assert_allclose(fit(), whole, atol=1e-12)
    trace._compiled.clear()
