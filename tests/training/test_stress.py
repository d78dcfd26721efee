"""Threads, forks, many shapes, and the floating-point mode."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from helpers import classes, curve, flat, regressor
from numpy.testing import assert_array_equal

import bpxp
from bpxp.jit import trace
from bpxp.jit.cpu import target


def fit(seed):
    net, data = bpxp.Network([40, 120 + seed % 2, 3], seed=seed), classes(1500, 40)
    net.train(data, epochs=3, batch_size=500)
    net.train(data, bpxp.LBFGS(), epochs=3)
    return np.append(flat(net.weights), net.outputs(data[0]))


def test_fits_in_several_threads_give_the_serial_results():
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(fit, range(8)))
    for seed, result in enumerate(threaded):
        assert_array_equal(result, fit(seed))
    assert threadpoolctl.threadpool_info() == before


def test_one_network_predicts_for_several_threads():
    net, inputs = (
        bpxp.Network([40, 64, 3]),
        [classes(n, 40, seed=n)[0] for n in (1, 3, 70, 9000) * 20],
    )
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(net.outputs, inputs))
    for x, result in zip(inputs, threaded, strict=True):
        assert_array_equal(result, net.outputs(x))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gives_the_serial_results():
    script = """
import multiprocessing, numpy, test_stress
expected = [test_stress.fit(seed) for seed in (0, 2)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    found = pool.map(test_stress.fit, (0, 2, 1))
assert all(map(numpy.array_equal, found, [*expected, test_stress.fit(1)]))
"""
    folder = os.path.dirname(__file__)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=env, check=True, timeout=120)


def test_code_that_is_no_longer_used_is_freed(monkeypatch):
    monkeypatch.setattr(trace, "MOST_KEPT", 3)
    made, plain = [], target.MachineCode

    def watched(*args):
        made.append(weakref.ref(code := plain(*args)))
        return code

    monkeypatch.setattr(target, "MachineCode", watched)
    for units in range(1001, 1009):
        regressor([2, units, 1]).predict(np.zeros((1, 2)))
    gc.collect()
    assert [ref() is not None for ref in made] == [False] * 5 + [True] * 3


def test_a_network_does_not_hold_on_to_the_data():
    net, (x, y) = regressor(), curve()
    net.train((x, y), epochs=1)
    net.train((x, y), bpxp.LevenbergMarquardt(), epochs=1)
    net.predict(x)
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_the_floating_point_mode_is_left_as_it_was():
    fit(0)
    assert np.float32(1e-30) * np.float32(1e-10) > 0
    assert sys.float_info.min / 4 * 4 == sys.float_info.min
