"""Every way in, on CuPy, compiled by default and eager on request, against the CPU's result."""

import runpy
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cuda_paths import ON_STAND_IN, needs_cupy
from helpers import classes, curve
from numpy.testing import assert_allclose

import bpxp
from bpxp.backend import to_numpy
from bpxp.cli import main
from bpxp.jit.cuda.program import CudaProgram

pytestmark = [
    needs_cupy,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
X, Y = curve(60)
Y = Y[:, 0]


@pytest.fixture(params=[None, False], ids=["default", "eager"])
def jit(request, monkeypatch):
    """The keyword's value. Afterwards, something must have been compiled only by default."""
    programs, plain = [], CudaProgram.__init__
    monkeypatch.setattr(CudaProgram, "__init__", lambda *a: programs.append(plain(*a)))
    yield request.param
    assert bool(programs) == (request.param is None)


def test_the_default_regressor_on_arrays_of_the_card(jit, tmp_path):
    x, y = map(import_module("cupy").asarray, (X, Y))
    settings = {"max_iter": 3, "dtype": "float64"}
    cpu = bpxp.MLPRegressor(**settings).fit(X, Y)
    gpu = bpxp.MLPRegressor(**settings, backend="cupy", jit=jit).fit(x, y)
    assert_allclose(gpu.predict_interval(x), cpu.predict_interval(X), atol=1e-7)
    assert gpu.score(x, y, abs(y)) == pytest.approx(cpu.score(X, Y, abs(Y)))

    bpxp.save(gpu, tmp_path / "m.bpxp")
    again = bpxp.load(tmp_path / "m.bpxp", "cupy", jit=jit)
    # What a surface leaves to learn is tiny, and Adam scales it up together with its rounding.
    assert_allclose(again.partial_fit(x, y).predict(x), cpu.partial_fit(X, Y).predict(X), atol=1e-4)
    bpxp.export(again, tmp_path / "m.py")
    assert_allclose(runpy.run_path(tmp_path / "m.py")["predict"](X), again.predict(x))


def test_twins_in_uneven_groups(jit):
    rows, settings = np.r_[0:30, 0:9], {"max_iter": 3, "dtype": "float64", "cv": 3}
    groups = import_module("cupy").asarray(rows % 7)
    cpu = bpxp.MLPRegressor(**settings).fit(X[rows], Y[rows], groups=rows % 7)
    gpu = bpxp.MLPRegressor(**settings, backend="cupy", jit=jit).fit(
        X[rows], Y[rows], groups=groups
    )
    assert_allclose(gpu.predict(X, return_std=True), cpu.predict(X, return_std=True), atol=1e-7)


def test_a_classifier_of_text_labels_spread_over_workers(jit):
    x, labels = classes(60)
    y = np.array(["a", "b", "c"])[labels]
    settings = {"hidden_layer_sizes": 4, "n_networks": 2, "max_iter": 3, "dtype": "float64"}
    card = import_module("cupy").cuda.runtime.getDeviceCount() - 1
    gpu = bpxp.MLPClassifier(**settings, backend=f"cupy:{card}", jit=jit, n_jobs=2).fit(x, y)
    cpu = bpxp.MLPClassifier(**settings).fit(x, y)
    assert_allclose(gpu.predict_proba(x), cpu.predict_proba(x), atol=1e-9)
    assert gpu.score(x, y) == cpu.score(x, y)


def test_a_matlab_net(jit, tmp_path):
    cpu = bpxp.matlab.fitnet(3, epochs=4, seed=0).fit(X, Y)
    gpu = bpxp.matlab.fitnet(3, epochs=4, seed=0, backend="cupy", jit=jit).fit(X, Y)
    assert_allclose(gpu.record_.tperf, cpu.record_.tperf, rtol=1e-7)
    bpxp.save(gpu, tmp_path / "m.bpxp")
    assert_allclose(bpxp.load(tmp_path / "m.bpxp", "cupy", jit=jit)(X), cpu(X), atol=1e-8)


def test_the_command_line(jit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y}).to_csv("t.csv", index=False)
    for out, place in [("cpu", ""), ("gpu", "--backend cupy" + " --no-jit" * (jit is False))]:
        train = f"train t.csv --layers 3 --epochs 5 --folds 1 --out {out} {place}"
        assert main(train.split()) == 0
        assert main(f"predict {out} t.csv --out {out}.csv {place}".split()) == 0
    cpu, gpu = (pd.read_csv(f"{out}.csv")["predicted_y"] for out in ("cpu", "gpu"))
    assert_allclose(gpu, cpu, atol=1e-4)


def test_fashion_mnist_matches_the_cpu():
    example = runpy.run_path(str(Path(bpxp.__file__).parents[1] / "examples/fashion_mnist.py"))
    if not Path(example["DEBIAN"]).is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")
    rows = slice(1280 if ON_STAND_IN else None)
    (x, y), (test, labels) = (example["read"](example["DEBIAN"], p) for p in ("train", "t10k"))
    cpu, gpu = (example["train"](x[rows], y[rows], backend=name) for name in ("numpy", "cupy"))
    assert gpu.engine.compiled
    assert_allclose(gpu.history.loss, cpu.history.loss, rtol=0.03)
    assert gpu.test((test, labels)) == pytest.approx(cpu.test((test, labels)), abs=0.005)
    assert np.mean(to_numpy(gpu.predict(test)) == cpu.predict(test)) > 0.95
