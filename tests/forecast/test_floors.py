"""Whether a series that has never been negative is forecast to be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bpxp import Forecaster
from bpxp.forecast.floors import floored

T = np.arange(60.0)
NOISE = np.random.default_rng(0).standard_normal(60)


@pytest.mark.parametrize(
    ("y", "in_30_steps"),
    [
        (20 - 0.29 * T + NOISE, -5.8),
        (np.round(20 - 0.29 * T + 1.5 * NOISE), -5.8),
        (10_000 - 160 * T + 40 * NOISE.cumsum(), -4050),
    ],
    ids=["temperature", "whole degrees", "balance"],
)
def test_a_steady_fall_crosses_zero(y, in_30_steps):
    assert y.min() > 0
    assert Forecaster(None).fit(y).predict(30)[-1] == pytest.approx(in_30_steps, rel=0.4)


@pytest.mark.parametrize(
    "y",
    [
        np.random.default_rng(0).poisson(60 - 0.95 * T),
        np.maximum(20.5 - 0.37 * T + NOISE, 0),
        abs(20 - 0.37 * T + 3 * NOISE),
        100 * 0.93**T * np.exp(0.1 * NOISE),
    ],
    ids=["counts", "sat at 0", "bounced", "decay"],
)
def test_what_has_a_floor_keeps_to_it(y):
    assert Forecaster(None).fit(y).predict_interval(30)[0].min() >= 0
    free = Forecaster(None, allow_negative=True).fit(y)
    assert free.predict_interval(30)[0].min() < 0


def test_where_it_is_unclear_only_the_interval_goes_below_zero():
    y = np.r_[12 + NOISE[:36], 4 + NOISE[36:]]  # one drop, and no sign of a floor
    assert Forecaster(None).fit(y).predict_interval(30)[0][-1] < 0
    asked = np.full((1, 1, 1), -1.0), 12 + NOISE[:, None], np.array([59]), (), None
    assert (floored(*asked), floored(*asked, is_interval=True)) == (0, -1)


def test_the_option_overrules_and_new_rows_count():
    y = 30 - T[:28]
    f = Forecaster().fit(y)
    assert_allclose(f.predict(5), [2, 1, 0, -1, -2], atol=0.01)
    held = Forecaster(allow_negative=False).fit(y)
    assert_allclose(held.predict(5), [2, 1, 0, 0, 0], atol=0.01)
    assert held.predict_interval(5)[0].min() == 0
    with pytest.warns(UserWarning, match="latest errors"):
        assert f.update([2, 1, 0, 0, 0]).predict(9).min() == 0
