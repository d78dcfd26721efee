"""Dates as people bring them. pandas' own calendars are the reference."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bpxp import Forecaster
from bpxp.forecast.layout import Layout

SEASONS = {
    "MS": (12,),
    "ME": (12,),
    "QS-FEB": (4,),
    "QE": (4,),
    "BME": (12,),
    "BMS": (12,),
    "WOM-3FRI": (12,),
    "LWOM-THU": (12,),
    "SMS": (24,),
    "SME": (24,),
    "SMS-16": (24,),
    "BQE": (4,),
    "30D": (365.25 / 30,),
    "2W": (365.25 / 14,),
    "YS": (),
    "YE": (),
    "W-WED": (365.25 / 7,),
    "4W": (365.25 / 28,),
    "D": (7, 365.25),
    "B": (5, 365.25 * 5 / 7),
    "h": (24, 168, 8766),
    "bh": (8, 40, 8766 * 40 / 168),
    "15min": (96, 672, 35064),
    "10ms": (8.64e6, 6.048e7, 3.15576e9),
}


def read(y):
    layout = Layout.survey(y, None)
    return layout, layout.extended(None, y, None)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("frequency", SEASONS)
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_shuffled_dates_with_gaps_go_on_as_pandas_says(frequency, zone, seed):
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("1990-01-01") + pd.Timedelta(days=int(rng.integers(800)))
    n = 100 if frequency[0] == "Y" else 400
    dates = pd.date_range(start, periods=n + 30, freq=frequency, tz=zone)
    kept = rng.permutation(np.r_[0, 1 + np.flatnonzero(rng.random(n - 2) > 0.05), n - 1])
    layout, series = read(pd.Series(1.0 * kept, dates[kept]))
    assert_array_equal(np.flatnonzero(~np.isnan(series.y)), np.sort(kept))
    assert_array_equal(series.y[kept, 0], kept)
    assert list(layout.times(np.arange(n, n + 30))) == list(dates[n:])
    assert_allclose(layout.timeline.clock.seasons, SEASONS[frequency], rtol=1e-6)


@pytest.mark.parametrize(
    ("days", "roll"),
    [([0], "backward"), ([24], "backward"), ([0, 14], "backward"), ([0, 10, 20], "forward")],
)
def test_paydays_keep_to_working_days_in_spite_of_a_holiday(days, roll):
    firsts = np.arange("2021-01", "2025-01", dtype="M8[M]").astype("M8[D]")
    dates = np.busday_offset((firsts[:, None] + np.array(days, "m8[D]")).ravel(), 0, roll).astype(
        "M8[us]"
    )
    dates[10] += np.timedelta64(1, "D")
    layout, series = read(pd.Series(1.0, dates[:-12]))
    assert len(series) == len(dates) - 12
    assert_array_equal(layout.times(len(series) + np.arange(12)), dates[-12:])


def test_a_few_dates_thirty_days_apart_are_not_months():
    dates = pd.date_range("2021-03-10", periods=12, freq="30D")
    assert list(read(pd.Series(1.0, dates[:8]))[0].times(np.arange(8, 12))) == list(dates[8:])


def test_every_way_to_give_months_gives_one_forecast():
    y = 50 + np.arange(40) + 9 * np.sin(np.arange(40) * np.pi / 6)
    months = pd.date_range("2020-01", periods=40, freq="MS")
    expected = Forecaster(12).fit(y).predict(3)
    for table in [
        pd.Series(y, months)[::-1],
        pd.Series(y, months.to_period()),
        pd.Series(y, months + pd.Timedelta(days=14)),
        pd.Series(y, pd.date_range("2020-01", periods=40, freq="BME")),
        pd.Series(y, months.strftime("%Y-%m")),
        pd.DataFrame({"y": y, "when": months.strftime("%d.%m.%Y")}),
        pl.DataFrame({"when": months.to_numpy(), "y": y}),
    ]:
        assert_allclose(np.ravel(Forecaster().fit(table).predict(3)), expected)
    periods = Forecaster().fit(pd.Series(y, months.to_period(), name="y")).predict(1)
    assert (periods.name, periods.index[0]) == ("y", pd.Period("2023-05"))


def test_years_and_a_loggers_jitter():
    years = pd.Series(np.arange(9.0), pd.Index([*range(2001, 2006), *range(2007, 2011)], name="yr"))
    assert list(Forecaster().fit(years).predict(2).index) == [2011, 2012]
    seconds = 60.01 * np.arange(5000) + np.random.default_rng(0).normal(0, 2, 5000)
    layout, series = read(pd.Series(1.0, pd.Timestamp("2024") + pd.to_timedelta(seconds, "s")))
    assert len(series) == 5000
    assert layout.timeline.clock.step == pytest.approx(60.01e6, rel=1e-4)


def test_the_daily_season_follows_summer_time():
    hours = pd.date_range("2024-03-25", periods=300, freq="h", tz="Europe/Berlin")
    phase = read(pd.Series(1.0, hours))[1].phase
    assert_array_equal((phase - phase[0]) % 24, hours.hour)


@pytest.mark.parametrize(
    ("days", "words"),
    [
        ([0, 1, 2, 2, 3, 4], "2020-01-03 comes more than once"),
        ([0, 3, 4, 9, 11, 17, 21, 22, 30], "irregular|does not fit"),
        ([0, 1, 2, 2.5, 3, 4, 5, 6, 7, 8, 9, 10], "2020-01-03 12:00"),
        ([0, 1, 2, 3, 4, 5, 36500], "leap from 2020-01-06 to 2119"),
        ([0, 1, 2, np.nan, 4], "Row 3 has no time"),
    ],
)
def test_bad_dates_are_named(days, words):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    with pytest.raises(ValueError, match=words):
        Forecaster().fit(pd.Series(np.arange(len(days)), dates))


@pytest.mark.parametrize(
    ("spelling", "frequency"), [("%Y%m", "MS"), ("%G%V", "W-MON"), ("%Y%m%d", "D")]
)
def test_dates_written_as_numbers(spelling, frequency):
    dates = pd.date_range("2020-11-02", periods=31, freq=frequency)
    y = pd.Series(np.arange(30.0), pd.Index(dates[:30].strftime(spelling).astype(int), name="t"))
    assert Forecaster().fit(y[:29]).update(y[29:]).predict(1).index[0] == dates[30]


@pytest.mark.parametrize("step", ["90min", "2h", "6h"])
def test_readings_keep_to_utc_or_to_the_local_clock(step):
    utc = pd.date_range("2024-10-15", periods=300, freq=step, tz="Europe/Berlin")
    local = pd.date_range("2024-03-20", periods=300, freq="6h").tz_localize("Europe/Berlin")
    for dates in (utc, local):
        layout = read(pd.Series(1.0, dates[:290]))[0]
        assert list(layout.times(np.arange(290, 300))) == list(dates[290:])


def test_durations_are_times():
    y = pd.Series(np.arange(9.0), pd.to_timedelta([0, 1, 2, 3, 5, 6, 7, 8, 9], "min"))
    assert Forecaster().fit(y).predict(1).index[0] == pd.Timedelta(minutes=10)
