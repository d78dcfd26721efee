"""An input that spans eight decades, with the best of it near the low end."""

import numpy as np
import pytest

import bpxp


def response(x):
    return abs(np.log10(x[:, 0]) + 4) + x[:, 1]


def doses(rows, seed):
    rng = np.random.default_rng(seed)
    return np.column_stack([10 ** rng.uniform(-6, 2, rows), rng.random(rows)])


@pytest.fixture(scope="module")
def model():
    x = doses(100, 0)
    return bpxp.MLPRegressor().fit(x, response(x) + np.random.default_rng(1).normal(0, 0.1, 100))


def test_intervals_widen_with_each_decade_below_the_range(model, tmp_path):
    x = np.array([[1e-7, 0.5], [1e-8, 0.5], [1e-9, 0.5]])
    bpxp.save(model, tmp_path / "m.bpxp")
    low, high = bpxp.load(tmp_path / "m.bpxp").predict_interval(x)
    assert ((low < response(x)) & (response(x) < high)).all()


def test_the_spacing_of_the_high_doses_is_no_gap(model):
    x = np.column_stack([np.linspace(10, 60, 11), np.full(11, 0.5)])
    assert model.predict(x, return_std=True)[1].max() < 0.3


def test_a_compressed_model_keeps_the_low_decades_and_their_optimum(model):
    small, new = bpxp.compress(model, doses(100, 0), 200), doses(2000, 2)
    difference = np.sqrt(np.mean((small.predict(new) - model.predict(new)) ** 2))
    assert small.compression_.difference["y"] == pytest.approx(difference, abs=0.02)
    assert difference < 0.05  # beside noise of 0.1
    for each in (model, small):
        best = bpxp.optimize(each, minimize="y", fixed={"x1": 0.5})
        assert 3e-5 < best.inputs["x0"] < 3e-4
        assert "bound" not in str(best)
