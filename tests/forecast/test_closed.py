"""Days on which a shop is closed, however they are recorded."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bpxp import Forecaster
from bpxp.forecast import closed


def shop(weeks, when_closed, open_on=()):
    days = pd.date_range("2024-01-01", periods=7 * weeks)
    sales = pd.Series(np.random.default_rng(0).normal(100, 5, len(days)), days)
    sales[(days.day_of_week == 2) & ~np.isin(np.arange(len(days)) // 7, open_on)] = when_closed
    return sales


@pytest.mark.parametrize("when_closed", [0, np.nan])
@pytest.mark.parametrize(("weeks", "open_on"), [(4, []), (8, []), (8, [1]), (8, [5]), (8, [7])])
def test_a_closed_day_stays_as_it_was_though_open_once(weeks, open_on, when_closed):
    f = Forecaster().fit(shop(weeks, when_closed, open_on))
    forecast = f.predict(14).to_numpy()
    assert_array_equal(forecast[[2, 9]], when_closed)
    assert_allclose(np.delete(forecast, [2, 9]), 100, atol=15)
    assert_array_equal(np.isnan(f.predict_interval(14)), [np.isnan(forecast)] * 2)


def test_a_day_with_one_row_or_with_no_dates():
    sales = shop(8, np.nan, [5])
    for y in (sales.dropna(), sales.to_numpy()):
        assert np.flatnonzero(np.isnan(Forecaster().fit(y).predict(14))).tolist() == [2, 9]


def test_a_day_that_opens_again_is_forecast():
    sales = shop(8, np.nan, [6, 7])
    assert_allclose(Forecaster().fit(sales[:42]).update(sales[42:]).predict(7), 100, atol=15)


def test_a_closed_day_of_hours():
    y = np.where(np.arange(4 * 168) % 168 < 24, np.nan, 1)[:, None]
    forecast = closed.applied(np.ones((1, 168, 1)), y, np.array([len(y) - 1]), (24, 168))
    assert_array_equal(forecast[0], y[:168])


@pytest.mark.parametrize("share", [0.1, 0.4, 0.8])
def test_scattered_blanks_close_nothing(share):
    y = np.where(np.random.default_rng(0).random((56, 200)) < share, np.nan, 1)
    forecast = closed.applied(np.ones((1, 7, 200)), y, np.array([55]), (7,))
    assert np.isnan(forecast).any(axis=1).mean() < 0.02
