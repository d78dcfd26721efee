"""Intervals from designed experiments, held against settings that the design never tried."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.linalg import hadamard

import bpxp

CORNERS = np.array(list(itertools.product((-1.0, 1), repeat=4)))
COMPOSITE = np.vstack([CORNERS, 2 * np.eye(4), -2 * np.eye(4), np.zeros((5, 4))])
SATURATED = hadamard(16)[:, 1:].astype(float)


def peak(x, rng):
    return np.exp(
        -np.square((x - rng.uniform(-0.4, 0.4, 4)) / rng.uniform(0.8, 1.6, 4)).sum(axis=1)
    )


def cone(x, rng):
    return np.linalg.norm((x - rng.uniform(-0.4, 0.4, 4)) / rng.uniform(0.6, 1.5, 4), axis=1)


def peak_on_a_slope(x, rng):
    return peak(x, rng) + x @ rng.normal(0, 0.15, 4)


def dome(x, rng):
    return x @ rng.normal(size=4) - x**2 @ rng.uniform(0.5, 1.5, 4)


def interacting(x, rng):
    a, b, c = x.T[rng.permutation(x.shape[1])[:3]]
    return 2 * a - 1.5 * b + c + 0.6 * a * b


def trial(runs, shape, seed):
    """The model; its coverage; and its median half-width, in deviations of the runs' targets."""
    rng, n = np.random.default_rng(seed), len(runs)
    new = rng.uniform(-1, 1, (500, runs.shape[1]))
    new = np.sign(new) if runs is SATURATED else new
    y = shape(np.vstack([runs, new]), rng)
    y += rng.normal(0, 0.05 * y[:n].std(), len(y))
    model = bpxp.MLPRegressor().fit(runs, y[:n])
    low, high = model.predict_interval(new)
    return model, np.mean((low <= y[n:]) & (y[n:] <= high)), np.median(high - low) / 2 / y[:n].std()


@pytest.mark.parametrize(
    ("runs", "shape"),
    [(COMPOSITE, peak), (COMPOSITE, cone), (COMPOSITE, peak_on_a_slope), (SATURATED, interacting)],
)
def test_intervals_hold_where_the_runs_cannot_show_the_shape(runs, shape):
    covered, widths = np.transpose([trial(runs, shape, seed)[1:] for seed in range(8)])
    assert covered.mean() > 0.87
    assert widths.max() < 4


def test_a_true_quadratic_keeps_narrow_intervals():
    assert max(trial(COMPOSITE, dome, seed)[2] for seed in range(3)) < 0.7


def test_a_centre_that_no_other_run_predicts_does_not_blow_up_intervals_in_logs():
    runs = np.vstack([CORNERS[:8, 1:], 1.68 * np.eye(3), -1.68 * np.eye(3), np.zeros((5, 3))])
    rng, logged = np.random.default_rng(0), 0
    for _ in range(8):
        y = np.exp(-np.square((runs - rng.uniform(-0.4, 0.4, 3)) / 1.1).sum(axis=1))
        y = abs(y + rng.normal(0, 0.02, len(y)))
        model = bpxp.MLPRegressor().fit(runs, y)
        logged += model.choices_[0]["logged"]
        assert np.ptp(model.predict_interval([[0.5, 0.5, 0]])) < 10 * y.max()
    assert logged


def test_a_random_sample_is_no_design():
    x = np.random.default_rng(0).choice([-1.0, 1], SATURATED.shape)
    extent = trial(x, interacting, 0)[0].describe().intervals.extent
    assert not extent.untested(x / 2, bpxp.fitted.Schema.of_numbers([""] * 15)).any()


@pytest.mark.parametrize(("runs", "shape"), [(COMPOSITE, peak), (SATURATED, interacting)])
def test_the_doubt_is_saved_and_fresh_rows_replace_it(runs, shape, tmp_path):
    model, new = trial(runs, shape, 1)[0], np.random.default_rng(2).uniform(-1, 1, runs.shape)
    bpxp.save(model, tmp_path / "m.bpxp")
    loaded = bpxp.load(tmp_path / "m.bpxp")
    assert_array_equal(loaded.predict_interval(new), model.predict_interval(new))
    before, after = model.describe(), loaded.calibrate(new, model.predict(new) + 0.1).describe()
    assert before.intervals.extent.untested(new, before.schema).any()
    assert not after.intervals.extent.untested(new, after.schema).any()


def test_one_small_answer_that_a_blend_misses_does_not_widen_every_interval():
    edges = [np.insert(pair, i, 0) for i in (2, 1, 0) for pair in CORNERS[:4, 2:]]
    x = np.vstack([np.zeros((3, 3)), edges]) * [1, 15, 60] + [6, 45, 120]
    y = [62.2, 61.94, 62.72, 13.41, 5.44, 48.23, 22.81, 13.26, 14.54, 43.03, 54.19]
    y += [47.08, 55.88, 20.92, 24.91]
    low, high = bpxp.MLPRegressor().fit(x, y).predict_interval(x[:1])
    assert 40 < low[0] < 62 < high[0] < 85
