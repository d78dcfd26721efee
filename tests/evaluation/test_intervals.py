"""Intervals and probabilities, held against new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bpxp
from bpxp.evaluation.judge import Judge
from bpxp.fitted.intervals import Intervals
from bpxp.nn.losses import Squared


def inside(model, x, y):
    low, high = model.predict_interval(x)
    return (low <= y) & (y <= high)


def width(model, x):
    return np.diff(model.predict_interval(x), axis=0)[0]


def test_the_width_follows_noise_that_grows_twentyfold():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (6000, 2))
    noise = 0.1 + 1.9 * x[:, 0]
    y = 10 * x[:, 1] + noise * rng.normal(size=6000)
    model = bpxp.MLPRegressor().fit(x[:800], y[:800])
    fifths = pd.Series(inside(model, x[800:], y[800:])).groupby((5 * x[800:, 0]).astype(int)).mean()
    assert fifths.between(0.83, 0.97).all()
    mean, deviation = model.predict(x, return_std=True)
    assert_array_equal(mean, model.predict(x))
    assert np.median(abs(np.log(deviation / noise))) < 0.15


@pytest.fixture(scope="module")
def plane():
    """A table whose winner is linear, with two columns that go together and a gap in a third."""
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(2, 1300))
    x = pd.DataFrame({"a": a, "like_a": a + 0.1 * b, "kind": rng.choice(list("pqr"), 1300)})
    x["gap"] = rng.uniform(0, 1, 1300) + 3 * rng.integers(0, 2, 1300)
    y = 10 * a + x.gap + 2 * (x.kind == "p") + rng.normal(0, 0.3, 1300)
    model = bpxp.MLPRegressor().fit(x[:300], y[:300])
    assert [choice["hidden_layer_sizes"] for choice in model.choices_] == [()]
    return model, x[300:], y[300:]


def test_intervals_widen_away_from_the_rows_of_a_linear_winner(plane):
    model, x, y = plane
    assert 0.85 < inside(model, x, y).mean() < 0.95
    usual = x[:1].assign(a=0, like_a=0, gap=0.5)
    outwards = [width(model, usual.assign(a=a, like_a=a)) for a in (0, 4, 6, 12)]
    assert (np.diff(np.ravel(outwards)) > 1).all()
    for change in {"gap": 2}, {"a": 1.5, "like_a": -1.5}, {"kind": "new"}:
        assert width(model, usual.assign(**change)) > 1.5 * width(model, usual)


@pytest.mark.parametrize("column", ["a", "gap", "kind"])
def test_intervals_hold_for_a_blank_that_training_never_had(plane, column):
    model, x, y = plane
    assert inside(model, x.assign(**{column: np.nan}), y).mean() > 0.83


def test_rows_outside_the_range_are_flagged(plane):
    model, x, _ = plane
    rows = pd.concat([x[:1].assign(a=0.0)] * 4, ignore_index=True)
    rows.loc[1, "a"], rows.loc[2, "kind"], rows.loc[3, "gap"] = 9, "new", np.nan
    assert model.outside_range(rows).tolist() == [False, True, True, True]


def test_a_saved_model_keeps_its_intervals(plane, tmp_path):
    model, x, _ = plane
    bpxp.save(model, tmp_path / "m.bpxp")
    far = x.assign(a=3 * x.a)
    assert_array_equal(width(bpxp.load(tmp_path / "m.bpxp"), far), width(model, far))


def test_three_copies_of_each_score_give_the_same_quantile():
    scores, none = np.random.default_rng(0).normal(size=(19, 1)), np.zeros((1, 1))
    thrice = Intervals(scores, scores.repeat(3, axis=0), np.full(57, 1 / 3))
    for each in (Intervals(scores), thrice):
        assert each.half_width(none, none, None, 0.9) == np.sort(abs(scores[:, 0]))[17]
        assert each.half_width(none, none, None, 0.96) == np.inf


def test_choosing_among_pure_guesses_gains_nothing():
    """Scored on the rows that chose it, the best of these would have an error well under 2."""
    chosen, blended = [], []
    for rng in map(np.random.default_rng, range(200)):
        t, guesses = rng.normal(size=(12, 1)), rng.normal(size=(10, 12, 1))
        judge = Judge(t, np.ones(12), np.arange(12), Squared())
        chosen.append(np.mean((judge.best_for_others(guesses) - t) ** 2))
        blended.append(np.mean((judge.weigh(guesses, 1, 0)[1] - t) ** 2))
    assert_allclose([np.mean(chosen), np.mean(blended)], 2, atol=0.15)


def test_held_out_errors_of_pure_noise_are_no_smaller_than_the_true_ones():
    ratios = []
    for rng in map(np.random.default_rng, range(6)):
        x, y = rng.normal(size=(48, 4)), rng.normal(size=48)
        model = bpxp.MLPRegressor(solver="adam", hidden_layer_sizes=32, n_networks=6).fit(x, y)
        ratios.append(np.mean(model.residuals_**2) / y.var())
    assert np.mean(ratios) > 1


@pytest.mark.parametrize("copies", [1, 3])
def test_classes_given_over_99_percent_are_right(copies):
    right = []
    for n, rng in zip((40, 80, 150, 150), map(np.random.default_rng, range(24, 28)), strict=True):
        x = rng.normal(size=(4000, 5))
        y, given = x[:, 0] + 0.5 * rng.normal(size=4000) > 0, np.arange(n).repeat(copies)
        p = bpxp.MLPClassifier().fit(x[given], y[given]).predict_proba(x[n:])
        assert p.max() <= (n + max(y[:n].mean(), 1 - y[:n].mean())) / (n + 1) + 1e-9
        right += ((p[:, 1] > 0.5) == y[n:])[p.max(axis=1) > 0.99].tolist()
    assert len(right) > 300
    assert np.mean(right) >= 0.98


def test_a_rare_class_stays_rare_among_a_few_groups():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 2)), rng.random(600) < 0.025
    p = bpxp.MLPClassifier().fit(x, y, groups=np.arange(600) % 4).predict_proba(x)
    assert p[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)


def test_rows_of_next_to_no_weight_do_not_widen_the_intervals():
    rng = np.random.default_rng(0)
    x, junk = rng.normal(size=(200, 2)), np.arange(200) % 4 == 0
    y = x[:, 0] + rng.normal(0, np.where(junk, 10, 0.1))
    model = bpxp.MLPRegressor().fit(x, y, np.where(junk, 1e-6, 1))
    assert np.median(width(model, x)) == pytest.approx(0.33, rel=0.3)


def test_a_few_runs_in_duplicate_give_no_finite_interval():
    x = np.random.default_rng(0).normal(size=(6, 2)).repeat(2, axis=0)
    model = bpxp.MLPRegressor().fit(x, x[:, 0])
    assert np.isinf([width(model, x), model.predict(x, return_std=True)[1]]).all()


def test_intervals_of_a_large_sparse_matrix_widen_past_its_ranges_and_for_new_columns(tmp_path):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=600)

    def sample(n, size=1, first=0):
        cells = np.arange(n).repeat(5), first + rng.integers(0, 300, 5 * n)
        x = sparse.csr_array((size * rng.uniform(0.2, 1, 5 * n), cells), shape=(n, 600))
        return x, 2 * np.tanh(x.toarray() / 2) @ effects + rng.normal(0, 0.2, n)

    model = bpxp.MLPRegressor().fit(*sample(2000))
    assert model.sparse_
    assert 0.84 < inside(model, *sample(1000)).mean() < 0.96
    assert inside(model, *sample(500, size=5)).mean() > 0.85
    assert inside(model, *sample(500, first=300)).mean() > 0.85
    bpxp.save(model, tmp_path / "m.bpxp")
    far = sample(5, size=5)[0]
    assert_array_equal(width(bpxp.load(tmp_path / "m.bpxp"), far), width(model, far))


def test_a_target_that_was_always_positive_may_be_negative_beyond_the_rows():
    rng = np.random.default_rng(0)
    x, far = rng.uniform(-2, 2, (100, 1)), np.array([[3.0]])
    y = 2.5 + 2.2 * np.cos(x[:, 0]) + rng.normal(0, 0.1, 100) - 0.25 * x[:, 0] ** 2
    assert y.min() > 0
    assert inside(bpxp.MLPRegressor().fit(x, y), far, 2.5 + 2.2 * np.cos(3) - 2.25).all()


@pytest.mark.parametrize(("rows", "slope", "step"), [(100, 0, 0), (100, 1, 0), (60, 0, 30)])
def test_intervals_hold_where_the_inputs_explain_little(rows, slope, step):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = np.column_stack([rng.random(3000), rng.random(3000) < 0.5])[:, : 2 if step else 1]
        y = 50 + slope * x[:, 0] + step * x[:, -1] + rng.normal(0, 2, 3000)
        model = bpxp.MLPRegressor().fit(x[:rows], y[:rows])
        assert inside(model, x[rows:], y[rows:]).mean() > 0.78


def test_an_interval_for_counts_stops_at_zero():
    rng = np.random.default_rng(0)
    x = rng.random((60, 2))
    low, _ = bpxp.MLPRegressor().fit(x, rng.binomial(3, 0.2 + 0.3 * x[:, 0])).predict_interval(x)
    assert low.min() == 0
