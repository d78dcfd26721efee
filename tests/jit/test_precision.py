"""precision="bfloat16": the eager reference, and the CPU's code with or without the instruction."""

import os
import subprocess
import sys
import warnings
from functools import partial

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers import bfloat16, classes, curve, examples, flat
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp.backend import resolve
from bpxp.jit import Engine, Job
from bpxp.jit.cpu import bfloat16 as pairs
from bpxp.jit.cpu import program, target

ZEN4 = target.Target("x86_64-unknown-linux-gnu", "znver4", "+avx512bf16", 64, 32)
ARM = target.AARCH64._replace(features="+neon,+bf16")
ADD_PAIRS = pairs.add_pairs


def emulated_pairs(target, a, b, total):
    for half in (lambda bits: bits << 16, lambda bits: bits & ~0xFFFF):
        x, y = (half(v.cast("bitcast", np.dtype("int32"))).cast("bitcast", v.dtype) for v in (a, b))
        total = x * y + total
    return total


@pytest.fixture
def instruction(monkeypatch):
    """This processor's own; or else the same sums, in plain arithmetic."""
    if not target.host().has_bfloat16:
        monkeypatch.setattr(program, "_has_bfloat16", lambda target: True)
        monkeypatch.setattr(pairs, "add_pairs", emulated_pairs)
        if target.host().x86:  # in the tiles that AVX-512 would have
            wide = target.host()._replace(vector_bytes=64, registers=32)
            monkeypatch.setattr(program, "host", lambda: wide)


def _product(flips, state, arrays, block, xp):
    a, b = (x.mT if flip else x for x, flip in zip(arrays, flips, strict=True))
    return xp.matmul(a, b)[None, ...]


def product(a, b, flips, compiled):
    stored = tuple((x.T if flip else x).copy() for x, flip in zip((a, b), flips, strict=True))
    job = Job(partial(_product, flips), 1, 1)
    with np.errstate(all="ignore"):
        engine = Engine(resolve(), compiled, "bfloat16")
        return engine.program(job).sum(np.zeros((1, 1)), stored, 1)[0]


@pytest.mark.parametrize("compiled", [False, True])
def test_rounding_is_to_the_nearest_with_ties_to_even(instruction, compiled):
    upper = np.arange(0x0100, 0x7F7F, dtype="uint32")[:, None] << 16
    x = (upper | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], "uint32")).view("float32").ravel()
    odd_nan = np.uint32(0x7FFFFFFF).view("float32")
    x = np.concatenate([x, -x, [0, np.inf, -np.inf, np.nan, odd_nan]], dtype="float32")
    found = product(np.ones((1, 1), "float32"), x[None], (False, False), compiled)[0]
    assert_array_equal(found, bfloat16(x))


sizes = st.one_of(st.integers(1, 5), st.integers(1, 70), st.sampled_from([128, 129, 256]))


@settings(max_examples=examples(40), suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.one_of(st.tuples(sizes, sizes, sizes), st.just((40, 9001, 70))),
    flips=st.tuples(st.booleans(), st.booleans()),
)
def test_products_round_their_operands_and_nothing_else(instruction, shape, flips):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(size).astype("float32") for size in (shape[:2], shape[1:]))
    for compiled in (True, False):
        expected = bfloat16(a).astype(float) @ bfloat16(b)
        assert_allclose(product(a, b, flips, compiled), expected, atol=1e-6 * (shape[1] + 5))


def test_training_equals_the_eager_path_and_learns_as_float32_does(instruction):
    data, nets = classes(2000, 31), []
    for jit, rounding in (True, "bfloat16"), (False, "bfloat16"), (True, None):
        nets.append(bpxp.Network([31, 150, 64, 3], n_networks=2, jit=jit, precision=rounding))
        nets[-1].train((data[0][:200], data[1][:200]), bpxp.SGD(0.1), 1, 100)
    compiled, eager, plain = (flat(net.weights) for net in nets)
    assert np.linalg.norm(compiled - eager) < 0.1 * np.linalg.norm(plain - eager)
    losses = [np.mean(net.train(data, epochs=5, batch_size=100).loss[-1]) for net in nets]
    assert_allclose(losses[0], losses[2], rtol=0.02)


@pytest.mark.parametrize(("cpu", "name"), [(ZEN4, "vdpbf16ps"), (ARM, "bfdot")])
def test_the_instruction_is_used_where_it_exists(instruction, monkeypatch, cpu, name):
    assembly, plain = [], program.driver_for

    def also_for_that_cpu(*args):
        with monkeypatch.context() as patch:
            patch.setattr(pairs, "add_pairs", ADD_PAIRS)
            module = llvm.parse_assembly(plain(*args[:-1], cpu).text())
        module.triple = cpu.triple
        module.verify()
        assembly.append(cpu.machine().emit_assembly(module))
        return plain(*args)

    monkeypatch.setattr(program, "driver_for", also_for_that_cpu)
    width = 100 + len(name)  # so that each case is compiled afresh
    bpxp.Network([4, width, 3], precision="bfloat16").train(classes(200), None, 1, 100)
    assert cpu.has_bfloat16
    assert name in assembly[0]


@pytest.mark.skipif(not target.host().x86, reason="BPXP_CPU names x86 levels")
def test_a_processor_without_it_says_once_that_it_computes_in_float32():
    script = """
import bpxp, numpy as np, warnings
warnings.simplefilter("always")
x = np.random.default_rng(0).random((9, 3))
y = [bpxp.Network([3, 5, 1], precision=p).predict(x) for p in ("bfloat16", "bfloat16", None)]
assert (y[0] == y[2]).all()
"""
    env = os.environ | {"BPXP_CPU": "x86-64"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("computed in float32") == 1


def test_it_goes_with_a_network_where_it_can(tmp_path):
    net, (x, y) = bpxp.Network([2, 9, 1], jit=False, precision="bfloat16"), curve()
    net.train((x, y), epochs=2)
    bpxp.save(net, tmp_path / "net.bpxp")
    for copy in (bpxp.load(tmp_path / "net.bpxp", jit=False), net.to("numpy")):
        assert "precision='bfloat16'" in repr(copy)
        assert_array_equal(copy.predict(x), net.predict(x))
    assert net.to("numpy", dtype="float64").precision is None
    assert net.to("numpy", precision=None).precision is None


def test_an_estimator_trains_in_it_and_needs_a_stochastic_solver():
    x, y = classes(300)
    options = {"hidden_layer_sizes": 20, "jit": False}
    model = bpxp.MLPClassifier(precision="bfloat16", **options).fit(x, y)
    assert {group.network.precision for group in model.groups_} == {"bfloat16"}
    assert model.score(x, y) > 0.8
    with pytest.raises(ValueError, match="precision cannot change"):
        model.set_params(precision="tf32").partial_fit(x, y)
    with warnings.catch_warnings(record=True, action="always") as caught:
        bpxp.MLPClassifier(precision="bfloat16", solver="lm", **options).fit(x, y)
    assert "precision='bfloat16' has no effect with solver='lm'" in str(caught[0].message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "half"}, "must be 'bfloat16', 'tf32' or None"),
        ({"precision": "bfloat16", "dtype": "float64"}, "is for dtype='float32'"),
        ({"precision": "tf32"}, "for compiled code on a GPU"),
        ({"jit": "tf32"}, "pass precision='tf32'"),
        ({"precision": "bfloat16", "jit": False}, "Levenberg-Marquardt needs more digits"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bpxp.Network([2, 3, 1], **options).train(curve(), bpxp.LevenbergMarquardt())
