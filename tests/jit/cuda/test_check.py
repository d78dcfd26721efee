"""New GPU code is compared with the eager path: wrong code is refused, and right code never is."""

import numpy as np
import pytest
from cuda_paths import compiling, needs_cupy
from helpers import classes, curve, flat, regressor
from numpy.testing import assert_array_equal

import bpxp
from bpxp.backend import to_numpy
from bpxp.jit import trace
from bpxp.jit.cuda import graph, loops
from bpxp.jit.cuda.card import Card
from bpxp.jit.cuda.program import CudaProgram

pytestmark = needs_cupy
both_paths = pytest.mark.parametrize("path", ["resident", "graph"])

CALLS = {
    "train": lambda net: net.train(curve(), epochs=2),
    "full batch": lambda net: net.train(curve(), bpxp.LevenbergMarquardt(), 2),
    "predict": lambda net: net.predict(curve()[0]),
}


@pytest.fixture(autouse=True)
def nothing_compiled_yet(monkeypatch):
    monkeypatch.setattr(trace, "_compiled", type(trace._compiled)())


@both_paths
@pytest.mark.parametrize("call", CALLS)
def test_a_miscompiled_operation_is_an_error_each_time_and_changes_nothing(path, call, monkeypatch):
    monkeypatch.setitem(loops._TEMPLATES, "tanh", "tanhf({}) * 1.01f")
    net = regressor(dtype="float32", backend="cupy")
    before = flat(net.weights)
    for _ in range(2):
        with compiling(path), pytest.raises(RuntimeError, match="jit=False"):
            CALLS[call](net)
    assert_array_equal(flat(net.weights), before)
    assert net.epoch == 0
    CALLS[call](net.to("cupy", jit=False))


@pytest.mark.parametrize("broken", ["_multiply", "captured"])
def test_a_product_or_a_replay_that_does_nothing_is_an_error(broken, monkeypatch):
    monkeypatch.setattr(Card, broken, lambda *args: lambda: None)
    with compiling("graph"), pytest.raises(RuntimeError, match="jit=False"):
        CALLS["train"](regressor(backend="cupy"))


def test_code_stays_unproven_while_the_eager_path_overflows(monkeypatch):
    monkeypatch.setitem(loops._TEMPLATES, "exp", "2 * expf({})")
    net = bpxp.Network([1, 1], output="exp", backend="cupy")
    net.weights = [[[0.0, 1.0]]]
    assert np.isinf(to_numpy(net.predict([1e3]))).all()
    with pytest.raises(RuntimeError, match="jit=False"):
        net.predict([1.0])


@both_paths
@pytest.mark.parametrize("start", ["fitted", "zero", "on the kinks"])
def test_rounding_that_a_step_magnifies_is_no_mismatch(path, start):
    net, x = bpxp.Network([4, 30, 1], "relu"), classes(64)[0].astype("float32")
    y = net.predict(x)  # the gradient is nothing but rounding, and Adam divides it by itself
    if start == "zero":
        net.weights, y = [0 * w for w in net.weights], y - y.mean()
    elif start == "on the kinks":
        first = net.weights[0].copy()
        first[:, 0] = -np.vecdot(first[:, 1:], x[:30])
        net.weights[0] = first
    with compiling(path):
        history = net.to("cupy").train((x, y), bpxp.Adam(0.1), 1, 64, validation=(x, y))
    assert len(history) == 1


@pytest.mark.parametrize("loss", ["absolute", "quantile"])
def test_a_batch_whose_signs_balance_is_no_mismatch(loss):
    net = bpxp.Network([8, 16, 1], loss=loss, n_networks=64, backend="cupy")
    assert len(net.train(curve(100, 8), bpxp.Adam(0.01), 1, 50)) == 1


@pytest.mark.parametrize("scale", [1e-5, 1e-8])
def test_weights_too_small_to_matter_are_no_mismatch(scale):
    net, (x, y) = regressor(dtype="float32", backend="cupy"), curve(200)
    net.weights = [scale * w for w in net.weights]
    assert net.train((x, y - y.mean()), bpxp.LevenbergMarquardt(), 1).stop is not None


@pytest.mark.parametrize("precision", [None, "tf32", "bfloat16"])
def test_an_update_that_does_nothing_is_an_error_even_at_a_tiny_rate(precision, monkeypatch):
    plain = CudaProgram._scan

    def unmoved(self, compiled, state, *rest):
        last, records = plain(self, compiled, state, *rest)
        return last._replace(w=state.w), records

    monkeypatch.setattr(CudaProgram, "_scan", unmoved)
    with pytest.raises(RuntimeError, match="jit=False"):
        bpxp.Network([2, 6, 1], backend="cupy", precision=precision).train(curve(), bpxp.Adam(1e-7))


def test_an_estimator_in_tf32_goes_on_training_on_a_cpu(tmp_path):
    (x, y), path = curve(), tmp_path / "model.bpxp"
    options = {"hidden_layer_sizes": 4, "backend": "cupy", "precision": "tf32"}
    bpxp.save(bpxp.MLPRegressor(**options).partial_fit(x, y[:, 0]), path)
    assert bpxp.load(path).partial_fit(x, y[:, 0]).precision is None
    assert bpxp.load(path, backend="cupy").precision == "tf32"


def test_the_second_call_is_not_checked_again(monkeypatch):
    net = regressor(backend="cupy")
    with compiling("graph") as used:
        CALLS["train"](net)
        monkeypatch.setattr("bpxp.jit.cuda.check.compare", lambda *args: pytest.fail("again"))
        CALLS["train"](net)
    assert isinstance(used[0], graph.Graph)
