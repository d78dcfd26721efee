"""Fits beside other threads and forks."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from helpers import curve, flat, regressor
from numpy.testing import assert_array_equal

import bpxp
from bpxp.backend import processor
from bpxp.backend.blas import one_blas_thread


def blas_threads():
    pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    if not pools:
        pytest.skip("this BLAS cannot be limited")
    return {pool["num_threads"] for pool in pools}


def test_overlapping_limits_hold_until_the_last_ends_and_then_leave_no_trace():
    before, second_in, first_out = blas_threads(), threading.Event(), threading.Event()

    def second():
        with one_blas_thread():
            second_in.set()
            first_out.wait()
            return blas_threads()

    def the_users_own(limit):
        with threadpoolctl.threadpool_limits(limit, "blas"):
            return blas_threads()

    with ThreadPoolExecutor(1) as other:
        with one_blas_thread():
            meanwhile = other.submit(second)
            second_in.wait()
        first_out.set()
        assert meanwhile.result() == {1}
        assert blas_threads() == before
        assert [other.submit(the_users_own, n).result() for n in (1, 2)] == [{1}, {2}]
    assert the_users_own(1) == {1}


def test_a_fit_in_a_thread_equals_one_outside_it():
    def fit(seed):
        net = regressor([10, 40, 1], seed=seed)
        net.train(curve(600, 10), bpxp.LevenbergMarquardt(), 3)
        return flat(net.weights)

    alone = list(map(fit, range(4)))
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(fit, range(4))), alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_forked_while_a_thread_compiles_can_train():
    script = """
import os, signal, threading, time, numpy as np, bpxp
from bpxp.jit.cpu import program
x, plain, compiling = np.ones((4000, 60)), program.compile_text, threading.Event()
def fit(units): bpxp.Network([60, units, 1]).train((x, x[:, 0]), epochs=2, batch_size=2000)
def slowly(*args):
    compiling.set(), time.sleep(0.3)
    return plain(*args)
fit(40)
program.compile_text = slowly
threading.Thread(target=fit, args=[41]).start()
compiling.wait()
if not (child := os.fork()):
    signal.alarm(60), fit(42), os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_network_follows_a_number_that_its_activation_reads(place):
    gain, x = [1.0], np.linspace(-1, 1, 300)[:, None]
    steep = bpxp.Activation(
        lambda z, xp: xp.tanh(gain[0] * z), lambda z, a, xp: gain[0] * (1 - a * a)
    )

    def answers(where):
        gain[0] = 1.0
        net = bpxp.Network([1, 4, 1], steep, dtype="float64", **where)
        net.predict(x[:1])
        net.train((x, x**2), bpxp.SGD(0.1), 2, callback=lambda _: gain.insert(0, gain[0] + 2))
        return [bpxp.backend.to_numpy(net.predict(rows))[0] for rows in (x[:1], x)]

    expected = answers({"jit": False})[1]
    np.testing.assert_allclose(answers(place), [expected, expected], rtol=1e-9)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 5),
        ({"cpu_core/cpus": "0-2,3\n"}, 2),
        (
            {
                f"system/cpu/cpu{i}/cpu_capacity": f"{c}\n"
                for i, c in enumerate([9] * 4 + [7, 3, 3])
            },
            3,
        ),
    ],
    ids=["alike", "intel", "arm"],
)
def test_linux_counts_each_performance_core_once(tmp_path, monkeypatch, files, cores):
    for i, siblings in enumerate(["0-1", "0-1", "2-3", "2-3", "4", "5", "6"]):
        files[f"system/cpu/cpu{i}/topology/thread_siblings_list"] = siblings
        files[f"system/cpu/cpu{i}/cache/index2/size"] = "1280K\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(processor, "_DEVICES", tmp_path)
    assert processor._of_linux() == (cores, 1280 << 10)


@pytest.mark.skipif(sys.platform not in ("darwin", "win32"), reason="Linux has a test of its own")
def test_this_system_tells_its_cores():
    cores, _ = processor._of_macos() if sys.platform == "darwin" else processor._of_windows()
    assert 1 <= cores <= os.cpu_count()
