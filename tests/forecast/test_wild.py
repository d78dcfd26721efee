"""Slips that lie within reach of the other values. A warning that is not expected fails a test."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bpxp import Forecaster
from bpxp.forecast.series import Series
from bpxp.forecast.wild import wild

T = np.arange(59)
SALES = 100 + 0.8 * T + 25 * np.sin(T * np.pi / 6) + np.random.default_rng(0).normal(0, 5, 59)


def spoilt(rows, factor):
    return SALES * np.where(np.isin(T, rows), factor, 1)


@pytest.mark.parametrize("season", [12, "auto"])
@pytest.mark.parametrize(
    ("rows", "factor"),
    [
        ([8, 23, 41], 0),
        ([40, 41], 0),
        ([44], 0.1),
        ([12, 45], 10),
        ([10, 17, 40], 0),  # seven rows apart, by chance
        ([34, 37], 0.1),
    ],
)
def test_slips_are_left_out_and_the_interval_stays_narrow(rows, factor, season):
    with pytest.warns(UserWarning, match=f"mistyped.* at row {rows[-1]}"):
        f = Forecaster(season).fit(spoilt(rows, factor))
    assert_array_equal(np.flatnonzero(f.fitted_.left_out), rows)
    assert np.ptp(f.predict_interval(1)) < 30  # the noise alone gives 16


def test_a_new_zero_is_doubted_and_a_second_believed():
    with pytest.warns(UserWarning, match="mistyped.*0 at row 59"):
        f = Forecaster(12).fit(SALES).update([0])
    assert f.predict_interval(1)[0] == 0
    assert f.predict(1) > 100
    with pytest.warns(UserWarning, match="latest errors"):
        f.update([0])
    assert np.flatnonzero(f.fitted_.left_out).tolist() == [59]


@pytest.mark.parametrize(
    ("y", "X"),
    [
        (spoilt(T[7::12], 0)[:36], None),
        (spoilt([44, 56], 0), None),
        (spoilt(T[30:], 0.1), None),
        (spoilt([57, 58], 0), None),
        (spoilt([8, 23, 41], 0), np.isin(T, [8, 23, 41])),
        (np.random.default_rng(0).poisson(4, 59), None),
    ],
    ids=[
        "every August",
        "a new habit",
        "a new level",
        "a stop",
        "a driver's doing",
        "small counts",
    ],
)
@pytest.mark.parametrize("season", [12, "auto"])
def test_true_lows_are_believed(y, X, season):
    assert not Forecaster(season).fit(y, X).fitted_.left_out.any()


def test_the_lows_of_a_fall_to_zero_are_believed():
    t = np.arange(80.0)
    y = abs(20 - t[:, None] / 4 + np.random.default_rng(0).standard_normal((80, 50)))
    assert not wild(Series(y, np.empty((80, 0)), t), 80, None).any()
