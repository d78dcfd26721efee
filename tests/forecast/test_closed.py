"""Days on which a shop is closed, however they are recorded."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bpxp import Forecaster
from bpxp.forecast import closed
from bpxp.forecast.series import Series


def undriven(y):
    return Series(y, np.zeros((len(y), 0)), np.arange(len(y)))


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
    forecast = closed.applied(np.ones((1, 168, 1)), undriven(y), np.array([len(y) - 1]), (24, 168))
    assert_array_equal(forecast[0], y[:168])


@pytest.mark.parametrize("share", [0.1, 0.4, 0.8])
def test_scattered_blanks_close_nothing(share):
    y = np.where(np.random.default_rng(0).random((56, 200)) < share, np.nan, 1)
    forecast = closed.applied(np.ones((1, 7, 200)), undriven(y), np.array([55]), (7,))
    assert np.isnan(forecast).any(axis=1).mean() < 0.02


def test_an_evening_that_opens_once_a_week_is_open():
    hours = np.arange(5 * 168)
    is_open = (hours % 24 >= 9) & (hours % 24 < np.where(hours // 24 % 7 == 4, 22, 18))
    y, origins = 1.0 * is_open[:, None], np.arange(3 * 168, 4 * 168)
    forecasts = closed.applied(np.ones((168, 168, 1)), undriven(y), origins, (24, 168))
    assert_array_equal(forecasts, y[origins[:, None] + np.arange(1, 169)])


def opening(sundays):
    days = pd.date_range("2024-01-01", periods=147)
    x = pd.DataFrame({"open": 1.0 * (days.day_of_week < 6)}, days)
    x.iloc[[17, 51, 94]], x.iloc[[7 * week + 6 for week in sundays]] = 0, 1
    return pd.Series(np.random.default_rng(0).poisson(100 * x.open) + 0.0, days), x


def test_a_driver_opens_a_closed_day():
    y, x = opening(sundays=[0, 5, 10, 15, 20])
    f = Forecaster().fit(y[:140], x[:140])
    assert f.predict(7, x[140:]).iloc[-1] == pytest.approx(100, abs=15)
    assert f.predict(7, 0 * x[140:]).iloc[-1] == 0


def test_another_driver_does_not_and_a_marked_holiday_is_no_slip():
    y, x = opening(sundays=[])
    x["promotion"] = np.isin(np.arange(147), [8, 30, 73, 100, 146])
    assert Forecaster().fit(y[:140], x[:140]).predict(7, x[140:]).iloc[-1] == 0  # or it warns


def wet_season(rng):
    mean = 200 * np.exp(-((np.arange(12 * 25) % 12 - 6) ** 2) / 3)
    return (mean * rng.gamma(6, 1 / 6, len(mean))).round(), mean > 100, 12


def weekends_only(rng):
    is_open = np.arange(7 * 35) % 7 > 4
    return is_open * rng.normal(200, 20, len(is_open)), is_open, 7


@pytest.mark.parametrize("simulate", [wet_season, weekends_only])
def test_intervals_hold_at_the_busy_times_and_are_narrow_at_the_rest(simulate):
    inside = []
    for seed in range(6):
        y, busy, season = simulate(np.random.default_rng(seed))
        steps = 5 * season
        low, high = Forecaster(season=season).fit(y[:-steps]).predict_interval(steps)
        y, busy = y[-steps:], busy[-steps:]
        inside += list(((low <= y) & (y <= high))[busy])
        assert np.median((high - low)[~busy]) < 0.2 * np.median((high - low)[busy])
    assert 0.82 < np.mean(inside) < 0.99


def test_a_driver_of_one_long_closure_does_not_open_a_closed_day():
    sales, x = shop(45, np.nan), np.zeros((322, 1))
    sales.iloc[80:200], x[80:200] = np.nan, 1
    forecast = Forecaster(season=7).fit(sales.to_numpy()[20:], x[20:315]).predict(7, x[315:])
    assert np.flatnonzero(np.isnan(forecast)).tolist() == [2]


def test_a_relaunch_widens_the_intervals_within_reason():
    days = np.arange(217)
    y = np.random.default_rng(0).poisson(20 * ((days < 150) | (days >= 210))) + 0.0
    f = Forecaster(season=7).fit(y[:200])
    with pytest.warns(UserWarning, match="wider"):
        f.update(y[200:])
    assert 28 < f.predict_interval(7)[1][-1] < 200


def test_a_series_that_is_just_launched_is_not_judged_by_its_zeros():
    y = np.random.default_rng(0).poisson(20, 150) * (np.arange(150) >= 115)
    low, high = Forecaster().fit(y[:120]).predict_interval(30)
    assert np.mean((low <= y[120:]) & (y[120:] <= high)) > 0.9


def test_a_night_just_below_zero_is_inside_its_interval():
    rng, sun = np.random.default_rng(1), np.tile([0, 0, 0, 30, 80, 100, 80, 30], 42)
    y = sun * rng.beta(3, 1.5, 42).repeat(8) + rng.normal(-0.3, 0.05, len(sun))
    low, high = Forecaster(season=8).fit(y[:280]).predict_interval(56)
    inside, night = (low <= y[280:]) & (y[280:] <= high), sun[280:] == 0
    assert min(inside[night].mean(), inside[~night].mean()) > 0.8
