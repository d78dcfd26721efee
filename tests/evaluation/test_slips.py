"""Which targets are taken to be mistyped, and which true ones are not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

from bpxp import MLPRegressor
from bpxp.evaluation import slips


def mistyped(x, y):
    return slips.mistyped(x.reshape(len(x), -1), y.reshape(-1, 1), np.zeros(x.size // len(x), bool))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 2, 500),
        lambda rng: make_friedman1(500, 5, noise=0.5, random_state=rng.integers(999))[1],
        lambda rng: rng.pareto(1.2, 500),
        lambda rng: rng.standard_t(2, 500),
        lambda rng: rng.exponential(size=500) * (rng.random(500) < 0.01),
    ],
)
def test_a_long_tail_is_not_taken_for_slips(draw):
    rng = np.random.default_rng(0)
    assert not any(len(mistyped(rng.random((500, 3)), draw(rng))) for _ in range(50))


@pytest.mark.parametrize("row", range(3))
def test_a_slipped_point_is_found_among_values_that_span_a_factor_of_four(row):
    rng = np.random.default_rng(row)
    x, y = rng.random((150, 2)), np.append([53.4, 35.0, 70.2], rng.uniform(20, 80, 147))
    assert not len(mistyped(x, y))
    y[row] *= 10
    assert mistyped(x, y).tolist() == [row]


@pytest.mark.parametrize("rows", [15, 35, 200])
def test_the_bottom_of_a_bowl_is_not_taken_for_a_slip(rows):
    tables = np.random.default_rng(0).uniform(-1, 1, (400, rows, 5))
    flagged = [len(mistyped(x, np.square(x).sum(axis=1, keepdims=True))) > 0 for x in tables]
    assert np.mean(flagged) <= 0.005


@pytest.mark.parametrize("rows", [15, 35])
def test_the_top_of_a_sharp_peak_is_not_taken_for_a_slip(rows):
    tables = np.random.default_rng(0).uniform(-0.5, 0.5, (400, rows, 5))
    heights = 1 / (0.02 + np.square(tables).sum(axis=2, keepdims=True))
    assert np.mean([len(mistyped(x, y)) > 0 for x, y in zip(tables, heights, strict=True)]) <= 0.005


def test_a_point_slipped_downward_is_found_where_the_inputs_predict_the_target():
    rng = np.random.default_rng(0)
    x = rng.random((40, 2))
    y = 20 + x @ [25, 15] + rng.normal(0, 2, 40)
    y[7] /= 10
    assert mistyped(x, y).tolist() == [7]


@pytest.mark.parametrize("rows", [11, 21, 40])
@pytest.mark.parametrize(
    "curve",
    [
        lambda t: 100 * t / (1 + t),
        lambda t: 1 - np.exp(-t / 1.5),
        lambda t: 1 + 14 * np.exp(-4 * t),
    ],
)
def test_the_end_of_a_curve_is_kept_and_a_slip_within_it_is_not(curve, rows):
    t = np.append(0.1, np.arange(1, rows))
    y = curve(t) * np.random.default_rng(0).normal(1, 0.02, rows)
    assert not len(mistyped(t, y))
    y[6] *= 10
    assert mistyped(t[1:], y[1:]).tolist() == [5]


@pytest.mark.parametrize("rows", [11, 21, 41])
@pytest.mark.parametrize("height", [20, -0.92])
def test_a_spectral_line_with_one_point_on_it_is_kept(rows, height):
    rng = np.random.default_rng(0)
    for shift in np.linspace(-0.05, 0.05, 21):
        w = np.linspace(-1, 1, rows) + shift
        y = 1 + height / (1 + (w / 0.04) ** 2) + rng.normal(0, 0.003, rows)
        assert not len(mistyped(w, y))


def test_a_run_that_failed_is_seldom_taken_for_a_slip():
    rng, x = np.random.default_rng(0), np.indices((2,) * 4).reshape(4, -1).T + 0.0
    yields = 55 + 30 * x[:, 0] + rng.normal(0, 1, (200, 16))
    yields[:, -1] = rng.uniform(1, 20, 200)
    assert np.mean([len(mistyped(x, y)) for y in yields]) < 0.1


@pytest.mark.parametrize("settings", [[*"ABCD", "none"], [10, 20, 30, 40, 0]])
def test_a_lone_control_is_learnt_from(settings):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.random((29, 3)), columns=list("abc"))
    x["catalyst"] = settings[:4] * 7 + settings[4:]
    y = np.append(rng.normal(70, 2, 28), 7)
    assert MLPRegressor().fit(x, y).predict(x[-1:])[0] < 35


@pytest.mark.parametrize("row", [0, 29])
@pytest.mark.parametrize("factor", [0.1, 10, 1000])
def test_a_slip_at_the_end_of_a_straight_line_is_found(row, factor):
    x = np.arange(30.0)
    y = 50 + x + np.random.default_rng(0).normal(0, 1, 30)
    y[row] *= factor
    assert mistyped(x, y).tolist() == [row]


def test_the_one_hit_in_a_screen_is_kept():
    pairs = np.indices((6, 6)).reshape(2, -1).T + 0.0
    for y in np.random.default_rng(0).uniform(1, 6, (20, 36)):
        y[15] = 83
        assert not len(slips.mistyped(pairs, y[:, None], np.ones(2, bool)))
