import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import bpxp
from bpxp import Forecaster


def monthly(n=59, seed=0, noise=2.0):
    t = np.arange(n)
    clean = 100 + 0.8 * t + 15 * np.sin(t * np.pi / 6) + 10 * (t % 12 == 11)
    return clean + noise * np.random.default_rng(seed).standard_normal(n), clean


def driven(n, seed=0):
    """A driver that acts through its square, which smoothing cannot follow."""
    rng = np.random.default_rng(seed)
    x = lfilter([0.6], [1, -0.8], rng.standard_normal(n))
    return 20 + 5 * x**2 + 2 * np.sin(np.arange(n) * np.pi / 3.5) + rng.normal(0, 0.3, n), x


@pytest.fixture(scope="module")
def with_networks():
    y, x = driven(330)
    return Forecaster().fit(y[:320], x[:320]), y, x


@pytest.mark.parametrize("season", [12, "auto"])
@pytest.mark.parametrize("unit", [1, 1e-150, 1e150])
def test_trend_and_season_go_on(season, unit):
    y, clean = monthly(77)
    f = Forecaster(season).fit(unit * y[:59])
    assert f.choices_["seasons"] == (12,)
    assert abs(f.predict(18) / unit - clean[59:]).mean() < 2.5
    assert_array_equal(f.predict(18)[:5], f.predict(5))
    assert_array_equal(f.predict_interval(90)[1][:5], f.predict_interval(5)[1])


@pytest.mark.parametrize(("rate", "rows"), [(1.03, 80), (1.08, 40)])
@pytest.mark.parametrize("seed", [11, 12])
def test_noisy_growth_at_one_rate_goes_on_at_it(rate, rows, seed):
    clean = rate ** np.arange(rows + 12)
    y = clean * np.random.default_rng(seed).lognormal(0, 0.06, rows + 12)
    assert_allclose(Forecaster(None).fit(y[:rows]).predict(12), clean[rows:], rtol=0.12)


def test_steady_growth_and_a_constant():
    t = np.arange(55.0)
    assert_allclose(Forecaster().fit(1.1 ** t[:45]).predict(10), 1.1 ** t[45:], rtol=1e-3)
    assert_allclose(Forecaster().fit(np.full(30, 7)).predict_interval(3), 7)


@pytest.mark.parametrize(
    "curve",
    [
        lambda t: 100 / (1 + np.exp((42 - t) / 5)),
        lambda t: 100 * np.exp(-np.exp((25 - t) / 10)),
        lambda t: 50 + 100 / (1 + np.exp((36 - t) / 5)),
        lambda t: 200 - 100 / (1 + np.exp((36 - t) / 5)),
        lambda t: 100 / (1 + np.exp((34 - t) / 6)) * (1 + 0.2 * np.sin(t * np.pi / 2)),
    ],
    ids=["logistic", "gompertz", "from a base", "falling", "seasonal"],
)
def test_growth_that_is_levelling_off_levels_off(curve, tmp_path):
    clean = curve(np.arange(60))
    y = clean * np.random.default_rng(0).normal(1, 0.01, 60)
    bpxp.save(Forecaster(4).fit(y[:48]), tmp_path / "f.bpxp")
    f = bpxp.load(tmp_path / "f.bpxp")
    assert_allclose(f.predict(12), clean[48:], rtol=0.05)
    low, high = f.predict_interval(12)
    assert np.mean((low < y[48:]) & (y[48:] < high)) > 0.8
    assert_allclose(f.update(y[48:54]).predict(6), clean[54:], rtol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_noisy_growth_and_running_totals_level_off(seed):
    rng, t = np.random.default_rng(seed), np.arange(53)
    gompertz = 1 + 500 * np.exp(-np.exp((28 - t) / 9))
    total = rng.poisson(np.diff(2000 / (1 + np.exp((34 - t) / 4)), prepend=0)).cumsum()
    for y, final in [(gompertz * rng.lognormal(0, 0.03, 53), gompertz[-1]), (total, total[-1])]:
        assert Forecaster(None).fit(y[:41]).predict(12)[-1] == pytest.approx(final, rel=0.15)


def test_networks_take_over_where_they_are_better(with_networks):
    f, y, x = with_networks
    assert f.choices_["shares"]["smoothing"] < 0.2
    assert abs(f.predict(10, x[320:]) - y[320:]).mean() < 0.6
    chaos = [0.3]
    for _ in range(90):
        chaos.append(3.9 * chaos[-1] * (1 - chaos[-1]))
    assert_allclose(Forecaster(None).fit(chaos[:-2]).predict(2), chaos[-2:], atol=0.05)


def test_nothing_after_an_origin_reaches_its_forecast(with_networks):
    f, y, x = with_networks
    spoilt = y[:320].copy()
    spoilt[230:] = -1e3 * np.random.default_rng(1).random(90) + 500 * (np.arange(90) % 5)
    spoilt[230:233] = np.nan
    before, after = f.backtest(30), Forecaster().fit(spoilt, x[:320]).backtest(30)
    early = before.origins < 230
    assert 50 < early.sum() < len(early)
    assert_array_equal(before.forecasts[early], after.forecasts[early])
    assert (before.forecasts[~early, 0] != after.forecasts[~early, 0]).all()


def test_a_gap_is_not_filled_from_after_it():
    y = monthly()[0]
    y[40:44] = np.nan
    a, b = (Forecaster(12).fit(np.r_[y[:44], k * y[44:]]).backtest(6) for k in (1, 9))
    assert_array_equal(a.forecasts[a.origins < 44], b.forecasts[b.origins < 44])


def test_the_backtest_is_what_it_says_and_admits_a_loss():
    y = monthly()[0]
    tested = Forecaster(12).fit(y).backtest(14)
    for step in (1, 13):
        origins = tested.origins[tested.origins + step < len(y)]
        truth, own = y[origins + step], tested.forecasts[: len(origins), step - 1]
        assert tested.count[step - 1] == len(origins)
        assert_allclose(tested.error[step - 1], abs(truth - own).mean())
        assert_allclose(tested.rmse[step - 1], np.mean((truth - own) ** 2) ** 0.5)
        assert_allclose(tested.naive[step - 1], abs(truth - y[origins]).mean())
        assert_allclose(tested.seasonal_naive[step - 1], abs(truth - y[origins - 11]).mean())
    assert tested.wins
    assert "less than seasonal naive" in str(tested)
    stairs = Forecaster(None).fit(np.repeat([1.0, 9, 2, 8, 3], 10)).backtest(40)
    assert np.isnan(stairs.error[-1])
    assert "could not be tested" in str(stairs)
    stopped = Forecaster(None).fit(np.minimum(np.arange(40.0), 19)).backtest(3)
    assert not stopped.wins
    assert "loses to naive" in str(stopped)


@pytest.mark.parametrize("memory", [0.0, 0.8, 1.0])
def test_intervals_hold_and_widen(memory):
    noise = np.random.default_rng(0).standard_normal((40, 64))
    y = lfilter([1], [1, -memory], noise).T
    low, high = Forecaster(None).fit(y[:56]).predict_interval(8)
    assert 0.85 <= np.mean((low <= y[56:]) & (y[56:] <= high)) <= 0.98
    widths = (high - low).mean(axis=1)
    true = np.sqrt(np.cumsum(memory ** (2 * np.arange(8))))
    assert (np.diff(widths) >= 0).all()
    assert (widths < 2 * 3.29 * true).all()  # twice those of the true model


@pytest.mark.parametrize("rows", range(8, 26))
def test_a_short_history_still_has_an_interval(rows):
    assert np.isfinite(
        Forecaster(12 if rows > 13 else 4).fit(monthly(rows)[0]).predict_interval(3)
    ).all()


def test_too_few_errors_give_an_infinite_interval():
    assert np.isinf(Forecaster().fit([3, -1, 4, 1]).predict_interval(1)).all()


def test_update_goes_on_without_fitting():
    y = pd.Series(monthly()[0], pd.date_range("2020", periods=59, freq="MS"))
    f = Forecaster().fit(y[:50])
    methods, width = f.fitted_.methods, np.subtract(*f.predict_interval(9)[::-1])
    stepwise = pickle.loads(pickle.dumps(f))
    for i in range(50, 59):
        stepwise.update([y.iloc[i]])
    assert f.update(y[50:][::-1]).fitted_.methods is methods
    pd.testing.assert_series_equal(f.predict(3), stepwise.predict(3))
    assert f.predict(1).index[0] == pd.Timestamp("2024-12-01")
    with pytest.raises(ValueError, match="already runs to 2024-11-01"):
        f.update(y[-2:])
    now = np.subtract(*f.predict_interval(1)[::-1]).item()
    assert now < 1.2 * width.iloc[-1]
    assert np.subtract(*f.update([np.nan] * 12).predict_interval(1)[::-1]).item() > now


def test_drivers_are_matched_by_date_and_never_made_up():
    days, rng = pd.date_range("2024", periods=55), np.random.default_rng(0)
    X = pd.DataFrame({"price": rng.uniform(1, 2, 55), "ad": rng.choice(["no", "tv"], 55)}, days)
    y = (100 - 20 * X["price"] + 10 * (X["ad"] == "tv")).rename("sold") + rng.normal(0, 0.1, 55)
    f = Forecaster().fit(y[:50], X[::-1])
    assert_allclose(f.predict(5, X[["ad", "price"]]), y[50:], atol=0.5)
    for future, words in [
        (None, "never made up"),
        (X[:53], "no value of 'price' for 2024-02-23"),
        (X.to_numpy(), "55 rows, but needs one for each of the 5"),
        (X[["price"]], "lacks the columns"),
    ]:
        with pytest.raises(ValueError, match=words):
            f.predict(5, future)


def test_a_row_with_a_blank_driver_teaches_nothing():
    promotion, level = 1.0 * (np.arange(40) % 5 == 4), np.random.default_rng(0).normal(size=40)
    y = 100 + level.cumsum() + 40 * promotion
    promotion[[14, 39]] = np.nan
    f = Forecaster(None).fit(y, promotion)
    assert_allclose(f.predict(2, [0, 1]), y[38] + np.array([0, 40]), atol=3)
    assert np.ptp(f.predict_interval(1, [0])) < 8


def test_update_makes_up_no_driver():
    x = np.random.default_rng(0).uniform(1, 2, 43)
    y = 100 - 20 * x
    f = Forecaster(None).fit(y[:40], x[:40])
    with pytest.raises(ValueError, match="no value of 'x0' for row 41, and none is made up"):
        f.update(y[40:42], [x[40], np.nan])
    assert_allclose(f.update([y[40], np.nan], [x[40], np.nan]).predict(1, x[42:]), y[42], atol=0.1)


def test_a_saved_forecaster_goes_on_alike(with_networks, tmp_path, place):
    f, _, x = with_networks
    bpxp.save(f, tmp_path / "f.bpxp")
    again = bpxp.load(tmp_path / "f.bpxp", place["backend"], jit=place.get("jit"))
    assert_allclose(again.predict_interval(10, x[320:]), f.predict_interval(10, x[320:]))
    assert str(again.backtest(5)) == str(f.backtest(5))
    with pytest.raises(ValueError, match=r"An export.*Forecaster with feedback_delays"):
        bpxp.export(again, tmp_path / "f.onnx")


@pytest.mark.parametrize(
    ("settings", "y", "X", "words"),
    [
        ({}, [1, 2, 3], None, "at least 4 rows"),
        ({}, [1, np.nan, np.nan, 4, 5], None, "has 3 values"),
        ({}, [1, 2, np.inf, 4, 5], None, "y contains infinity in row 2"),
        ({}, np.ones((1, 50)), None, "Time runs down the rows"),
        ({}, pd.DataFrame({"a": range(8), "b": list("xy") * 4}), None, "'b'.*not hold numbers"),
        ({}, np.ones(9), np.ones(12), "y has 9 rows and X has 12"),
        ({}, pd.Series(np.ones(9), name="a"), pd.DataFrame({"a": np.ones(9)}), "both y and X"),
        ({"allow_negative": "no"}, np.ones(9), None, "must be 'auto', True or False"),
        ({"season": "monthly"}, np.ones(9), None, "season must be a number"),
        ({"season": 4, "feedback_delays": 1}, np.ones(30), None, "season has no effect"),
        ({"feedback_delays": [0, 1]}, np.ones(30), None, "feedback_delays must be.*at least 1"),
        ({"input_delays": 1}, np.ones(30), None, "give both or neither"),
        ({"feedback_delays": 25}, np.ones(30), None, "shorter delays"),
    ],
)
def test_bad_input_is_named(settings, y, X, words):
    with pytest.raises(ValueError, match=words):
        Forecaster(**settings).fit(y, X)


@pytest.mark.parametrize(
    "name", ["monthly-airline-passengers", "monthly-car-sales", "monthly_champagne_sales"]
)
def test_classic_series_beat_seasonal_naive(name, data_dir):
    table = bpxp.read_table(data_dir / "series" / f"{name}.csv")
    y, forecast = table.iloc[:, 1].to_numpy(), Forecaster().fit(table[:-18]).predict(18)
    assert list(forecast.index) == list(table["Month"][-18:])
    error = abs(forecast.to_numpy()[:, 0] - y[-18:]).mean()
    assert error < abs(np.resize(y[-30:-18], 18) - y[-18:]).mean()


def test_the_whole_season_is_found_in_any_target():
    pattern = np.tile([10, 20, 12, 26.0], 12)
    noise = np.random.default_rng(0).standard_normal(48)
    assert_allclose(Forecaster().fit(np.c_[noise, pattern]).predict(4)[:, 1], pattern[:4], atol=0.1)


def test_a_slip_is_left_out_and_a_leap_widens_the_interval():
    y, clean = monthly(60)
    with pytest.warns(UserWarning, match="mistyped.*-999 at row 30"):
        f = Forecaster(12).fit(np.where(np.arange(50) == 30, -999, y[:50]))
    assert np.ptp(f.predict_interval(1)) < 15
    with pytest.warns(UserWarning, match="mistyped.*at row 50"):
        f.update(100 * y[50:51])
    assert abs(f.predict(1) - clean[51]) < 5
    assert f.predict_interval(1)[1] >= 100 * y[50]  # it may yet be true
    with pytest.warns(UserWarning, match="latest errors"):
        f = Forecaster(12).fit(y[:55]).update(y[55:59] / 2)
    assert f.predict_interval(1)[0] < y[59] / 2
    kept = Forecaster(12, outliers="keep").fit(np.r_[y[:50], 100 * y[50]])
    assert kept.predict(1) > 1.5 * clean[51]


def test_a_young_target_leaves_the_others_as_they_were():
    y = monthly()[0]
    both = Forecaster(12).fit(np.c_[y, np.where(np.arange(59) < 49, np.nan, 2 * y)])
    assert_allclose(
        np.array(both.predict_interval(3))[..., 0],
        Forecaster(12).fit(y).predict_interval(3),
        rtol=0.02,
    )
    assert both.backtest(1).count.tolist() == [[29, 7]]


def test_a_short_history_is_tested_with_its_season():
    rng = np.random.default_rng(0)
    short = 100 + 30 * np.sin(np.arange(20) * np.pi / 6) + rng.normal(0, 3, 20)
    assert Forecaster(12).fit(short).backtest(3).error.max() < 8


def test_drivers_beyond_their_range_or_blank():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"price": rng.uniform(9, 11, 40), "sky": rng.choice(["sun", "rain"], 40)})
    f = Forecaster(None).fit(300 - 20 * X["price"].to_numpy() + rng.normal(0, 1, 40), X)
    with pytest.warns(UserWarning, match="'price' goes far beyond"):
        low, high = f.predict_interval(1, pd.DataFrame({"price": [1], "sky": "sun"}))
    assert low < 125 < 280 < high
    with pytest.raises(ValueError, match="no value of 'sky"):
        f.predict(1, pd.DataFrame({"price": [10], "sky": None}))
