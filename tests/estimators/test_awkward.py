"""Tables as people bring them: trends, many categories or columns, slips and long tails."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1

import bpxp
from bpxp import MLPClassifier, MLPRegressor
from bpxp.estimators.screening import useful_columns
from bpxp.evaluation.rows import Rows
from bpxp.fitted import Schema
from bpxp.fitted.inputs import Summary


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.mark.parametrize("rows", [30, 300, 1000, 21_000])
def test_a_trend_goes_on_as_a_line(rows):
    rng, slopes = np.random.default_rng(1), np.array([3, 1, -2])
    x = rng.uniform(0, 10, (rows, 3))
    model, far = MLPRegressor().fit(x, x @ slopes + rng.normal(size=rows)), x + np.eye(3)[0] * 10
    assert rmse(model.predict(far), far @ slopes) < 10 / np.sqrt(rows)


def shops(rows):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, 300, rows), rng.normal(size=rows)
    y = rng.normal(size=300)[shop] + x + rng.normal(0, 0.2, rows)
    return pd.DataFrame({"shop": [f"s{i}" for i in shop], "x": x}), y


def test_every_one_of_many_categories_counts_and_the_intervals_hold(tmp_path):
    x, y = shops(4000)
    bpxp.save(MLPRegressor().fit(x[:3000], y[:3000]), tmp_path / "m.bpxp")
    model = bpxp.load(tmp_path / "m.bpxp")
    low, high = model.predict_interval(x[3000:])
    assert rmse(model.predict(x[3000:]), y[3000:]) < 0.3
    assert 0.87 < np.mean((low <= y[3000:]) & (y[3000:] <= high)) < 0.96


def test_effects_of_categories_are_the_same_on_every_backend(place, monkeypatch):
    x, y = shops(900)
    settings = {key: place[key] for key in ("backend", "jit") if key in place}
    model = MLPRegressor(hidden_layer_sizes=4, solver="adam", **settings).fit(x, y)
    x.loc[:1, "shop"] = ["new", None]
    plain = model.describe().predict(x)[:, 0]
    monkeypatch.setattr(bpxp.fitted.member, "_COMPILE_ABOVE", 0)
    assert_allclose(model.predict(x), plain, atol=1e-9)


def test_partial_fit_names_a_column_with_new_categories():
    x = pd.DataFrame({"kind": list("aabb")})
    model = MLPRegressor().partial_fit(x, [1, 1, 2, 2])
    with pytest.warns(UserWarning, match=r"\['kind'\] have new categories"):
        model.partial_fit(x.assign(kind="c"), [3] * 4)


def test_five_useful_columns_are_found_among_two_hundred():
    x, y = make_friedman1(1150, 200, noise=1, random_state=0)
    assert rmse(MLPRegressor().fit(x[:150], y[:150]).predict(x[150:]), y[150:]) < 1.4
    high = y > np.median(y)
    assert MLPClassifier().fit(x[:400], high[:400]).score(x[400:], high[400:]) > 0.87


def screened(x, y):
    summary = Summary(x, Schema.of_numbers([""] * x.shape[1]), None)
    return useful_columns(summary, Rows(x, y[:, None], None), np.arange(len(x)))


def test_screening_finds_a_pure_interaction_and_seldom_anything_in_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 100))
    assert screened(x, x[:, 3] * x[:, 70] + rng.normal(0, 0.5, 200)).tolist() == [3, 70]
    assert sum(screened(x, rng.normal(size=200)) is not None for _ in range(40)) <= 8


def test_mistyped_targets_are_named_and_left_out():
    x, y = make_friedman1(700, 5, noise=0.5, random_state=0)
    typed = y[:200] * np.where(np.isin(np.arange(200), (3, 50, 77)), 1000, 1)
    with pytest.warns(UserWarning, match=r"mistyped.* rows 3 \(.*50 \(.*77 \(.*outliers='keep'"):
        model = MLPRegressor().fit(x[:200], typed)
    assert rmse(model.predict(x[200:]), y[200:]) < 0.7
    assert MLPRegressor(outliers="keep").fit(x[:200], typed).predict(x).mean() > 3 * y.mean()


def test_a_skewed_target_keeps_its_mean_and_its_sign():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5800, 3))
    y = np.exp(x[:, 0] + 0.5 * x[:, 1] + rng.normal(0, 0.5, 5800))
    for rows in (200, 800):
        answers = MLPRegressor().fit(x[:rows], y[:rows]).predict(x[800:])
        assert answers.min() > 0
        assert answers.mean() == pytest.approx(y[800:].mean(), rel=0.12)


def test_groups_typed_on_their_first_rows_only_are_refused():
    x, boards = np.arange(12.0)[:, None], ["a", None, None, "b", None, None] * 2
    with pytest.raises(ValueError, match=r"blank in row 1.*ffill"):
        bpxp.MLPRegressor().fit(x, x[:, 0], groups=boards)


def test_a_row_of_no_weight_needs_no_group():
    x, boards = np.arange(13.0)[:, None], [*"aabbccddeeff", None]
    model = bpxp.MLPRegressor().fit(x, x[:, 0], np.arange(13) < 12, groups=boards)
    assert model.predict([[5.5]]) == pytest.approx(5.5, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_doses_that_span_decades_are_told_apart(seed):
    doses = np.array([0, 0.01, 0.1, 1, 10, 100])[:, None]
    risk, x = 0.03 + 0.95 * doses[:, 0] / (doses[:, 0] + 0.3), doses.repeat(40, axis=0)
    dead = np.random.default_rng(seed).random(240) < risk.repeat(40)
    assert_allclose(MLPClassifier().fit(x, dead).predict_proba(doses)[:, 1], risk, atol=0.15)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_curve_that_was_sampled_in_log_time_is_followed(seed):
    hours = np.array([0, 0.25, 0.5, 1, 2, 4, 6, 8, 12, 24, 48]).repeat(3)
    truth = 10 * (np.exp(-0.15 * hours) - np.exp(-2 * hours))
    y = truth * np.random.default_rng(seed).lognormal(0, 0.1, 33)
    assert_allclose(MLPRegressor().fit(hours[:, None], y).predict(hours[:, None]), truth, atol=1)
