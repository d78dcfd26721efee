"""Sensitivities, measures, small networks and equations, against independent references."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.datasets import load_iris, make_friedman1

import bpxp

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {"a": rng.uniform(0, 1, 30), "b (mm)": rng.uniform(0, 1, 30), "kind": ["p", "q"] * 15}
)
A, B = X.a, X["b (mm)"]


def test_sobol_indices_equal_the_analytic_ones():
    """For 2 a + 6 (a - ½)(b - ½) the parts of the variance are 1/3 and 1/4."""
    y = pd.DataFrame({"y": 2 * A + 6 * (A - 0.5) * (B - 0.5), "z": 1.0 * (X.kind == "p") + B / 1e3})
    model = bpxp.MLPRegressor().fit(X, y)
    found = bpxp.sensitivity(model, bounds={"a": (0, 1), "b (mm)": (0, 1)})
    assert found["y"]["a"] == pytest.approx({"first": 4 / 7, "total": 1}, abs=0.01)
    assert found["y"]["b (mm)"] == pytest.approx({"first": 0, "total": 3 / 7}, abs=0.01)
    assert found["z"]["kind"]["first"] > 0.99
    assert [next(iter(model.rank_inputs(X, name))) for name in y] == ["a", "kind"]
    assert_allclose(model(X), model.predict(X))


def test_measures_equal_scikit_learns():
    y = 3 + A + rng.normal(0, 0.2, 30)
    model = bpxp.MLPRegressor().fit(X, y.rename("y"))
    p, t = model.predict(X)[20:], y[20:]
    found = bpxp.metrics(model, X, y, {"train": range(20), "test": np.arange(30) >= 20})
    expected = [
        np.corrcoef(t, p)[0, 1],
        metrics.r2_score(t, p),
        metrics.root_mean_squared_error(t, p),
        metrics.mean_absolute_error(t, p),
        100 * metrics.mean_absolute_percentage_error(t, p),
    ]
    assert_allclose([*found["test"]["y"].values()], expected)
    assert repr(found).split()[:2] == ["R", "R²"]

    x, labels = load_iris(return_X_y=True)
    model = bpxp.MLPClassifier(hidden_layer_sizes=2).fit(x[:, :2], labels)
    found, picked = bpxp.metrics(model, x[:, :2], labels), model.predict(x[:, :2])
    assert found["all"]["log loss"] == pytest.approx(
        metrics.log_loss(labels, model.predict_proba(x[:, :2]))
    )
    assert_allclose([found[k]["F1"] for k in "012"], metrics.f1_score(labels, picked, average=None))


def evaluated(text, **inputs):
    exec(text, {name: getattr(np, name) for name in ("exp", "log", "tanh", "sqrt", "abs")}, inputs)
    return inputs


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (A * B - A**2 + (X.kind == "p"), {}),
        (np.sin(5 * A) * B, {}),
        (A**3 / B * rng.lognormal(0, 0.01, 30), {}),
        (A * B, {"hidden_layer_sizes": (3, 2), "activation": "relu", "n_networks": 2}),
        (A * B, {"hidden_layer_sizes": 3, "activation": "silu", "solver": "lm"}),
    ],
    ids=["quadratic", "kriging", "logs", "relu", "silu"],
)
def test_an_equation_gives_the_models_answers(y, settings):
    model = bpxp.MLPRegressor(**settings).fit(X, y.rename("y"))
    found = evaluated(bpxp.equation(model, digits=16), a=A, b_mm=B, kind=X.kind)
    assert_allclose(found["y"], model.predict(X), atol=1e-5, rtol=1e-6)


def test_a_compressed_classifier_agrees_and_has_an_equation():
    x, labels = load_iris(return_X_y=True)
    model = bpxp.MLPClassifier().fit(x, labels)
    small = bpxp.compress(model, x, max_weights=60)
    assert np.mean(small.predict(x) == model.predict(x)) > 0.97
    found = evaluated(bpxp.equation(small), **{f"x{i}": column for i, column in enumerate(x.T)})
    assert_allclose(
        np.transpose([found[f"P_{k}"] for k in range(3)]), small.predict_proba(x), atol=1e-5
    )
    with pytest.raises(ValueError, match="compress"):
        bpxp.equation(bpxp.Network([99, 99, 1]))


def test_a_small_network_keeps_the_accuracy_and_says_what_it_lost(tmp_path):
    x, y = make_friedman1(1700, 6, noise=0.5, random_state=0)
    model = bpxp.MLPRegressor().fit(x[:700], y[:700])
    small = bpxp.compress(model, x[:700], max_weights=150)
    assert small.describe().n_weights == small.compression_.weights <= 150
    before, after = (np.std(m.predict(x[700:]) - y[700:]) for m in (model, small))
    assert after < 1.05 * before
    difference = metrics.root_mean_squared_error(model.predict(x[700:]), small.predict(x[700:]))
    assert small.compression_.difference["y"] == pytest.approx(difference, rel=0.4)
    bpxp.save(small, tmp_path / "m.bpxp")
    assert_allclose(bpxp.load(tmp_path / "m.bpxp").predict(x), small.predict(x))
    assert "compress" in str(bpxp.export(model, tmp_path / "large.py"))
    assert "compress" not in str(bpxp.export(small, tmp_path / "small.py"))


@pytest.mark.skipif(not shutil.which("gcc"), reason="running the C export needs gcc")
def test_two_c_exports_share_one_file(tmp_path):
    for name, y in ("one", A), ("two", B):
        bpxp.export(
            bpxp.MLPRegressor(hidden_layer_sizes=(), solver="lm").fit(X, y), tmp_path / f"{name}.c"
        )
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "one.c"\n#include "two.c"\n'
        'int main(void) { double x[3] = {0.25, 0.75, two_category(2, "q")}, y[2];\n'
        'one_predict(x, y); two_predict(x, y + 1); printf("%.2f %.2f", y[0], y[1]); }\n'
    )
    subprocess.run(["gcc", "-Wall", "-Werror", "main.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out", text=True) == "0.25 0.75"


def test_each_layers_values_make_the_gradients(place):
    net = bpxp.Network([2, 3, 3], dtype="float64", **place)
    x = X[["a", "b (mm)"]].to_numpy()
    labels = np.arange(30) % 3
    net.forward(x)
    assert net.layers[0].deltas is None
    net.backward(labels)
    hidden, output = net.layers
    assert_allclose(hidden.activations, np.tanh(hidden.sums))
    assert_allclose(output.deltas, output.activations - np.eye(3)[labels])
    for layer, before, gradient in zip(
        net.layers, (x, hidden.activations), net.gradients, strict=True
    ):
        assert_allclose(
            layer.deltas.T @ np.c_[np.ones(30), before] / 30,
            bpxp.backend.to_numpy(gradient),
            atol=1e-12,
        )
