"""Twins and groups: found, kept together, and counted once."""

import itertools

import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection as splitters

import bpxp
from bpxp.estimators.training import Trainer
from bpxp.evaluation import rows
from bpxp.evaluation.rows import Rows
from bpxp.evaluation.twins import find_twins, keep_together, merge

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHUFFLED = splitters.KFold(3, shuffle=True, random_state=0)
QUICK = {"hidden_layer_sizes": 3, "solver": "lm", "max_iter": 5, "jit": False}


def noisy(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 5))
    return x, x[:, 0] + np.sin(x[:, 1]) + rng.normal(0, 0.7, n)


def twins_of(x, y=None):
    y = np.random.default_rng(0).normal(size=len(x)) if y is None else y
    return find_twins(Rows(np.asarray(x, float), y[:, None], None), np.zeros(x.shape[1], bool))


@pytest.fixture
def trainers(monkeypatch):
    """Each `Trainer` that a fit uses."""
    seen, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda self, *args: seen.append(self) or fit(self, *args))
    return seen


def test_equal_rows_take_in_blanks_signed_zeros_and_sparse_matrices():
    x = np.array([[0.0, np.nan], [1, 2], [-0.0, -np.nan], [2, 1], [1, 2]])
    assert rows.equal_rows(x).tolist() == [0, 1, 0, 2, 1]
    assert rows.equal_rows(np.asfortranarray(x[:, :1])).tolist() == [0, 1, 0, 2, 1]
    assert rows.equal_rows(sparse.csr_array(np.r_[x, [[3, np.nan]]])).tolist() == [0, 1, 0, 2, 1, 3]


@settings(max_examples=40)
@given(st.integers(20, 300), st.integers(1, 8), st.integers(0, 999))
def test_scattered_rows_have_no_twins_and_readings_of_them_do(n, columns, seed):
    rng = np.random.default_rng(seed)
    x, thrice = rng.normal(size=(n, columns)), np.arange(n).repeat(3)
    assert_array_equal(twins_of(x[thrice]), thrice)
    if columns > 2:
        read_again = x[thrice] + rng.normal(0, 1e-3, (3 * n, columns))
        assert rows.in_both(twins_of(read_again), thrice).max() + 1 == n


def test_a_skewed_column_makes_no_twins():
    doses = np.array(list(itertools.product(np.geomspace(1e-3, 1e3, 7), range(15))))
    stray = np.c_[np.r_[-9999, np.random.default_rng(0).normal(size=199)], np.arange(200) % 40]
    for x in doses, stray:
        assert twins_of(x).max() + 1 == len(x)


def test_a_load_beside_hundreds_of_a_specimens_columns_is_not_averaged_away():
    each = np.arange(20).repeat(4)
    x = np.c_[np.random.default_rng(0).normal(size=(20, 400))[each], np.arange(80) % 4]
    assert_array_equal(twins_of(x), each)
    pooled = keep_together(Rows(x, x[:, -1:], None), each, None)
    assert_array_equal(merge(pooled, by_mean=True, counts=False).rows.x, x)


def test_twins_bring_nothing_back_from_the_future(trainers):
    hours, time = np.arange(96.0)[:, None] % 24, np.arange(96.0)
    bpxp.MLPRegressor(cv=splitters.TimeSeriesSplit(3)).fit(hours, time)
    t = trainers[0].data.t
    assert [t[a].max() < t[b].min() for a, b in trainers[0].folds.splits] == [True] * 3


def test_inputs_that_recur_in_use_are_not_twins_but_a_plans_replicates_are():
    cells = np.random.default_rng(0).integers(0, 3, (600, 3))
    assert twins_of(cells).max() + 1 == 600
    doses = np.arange(6).repeat(3)[:, None]
    assert twins_of(doses).max() + 1 == 18
    nine = np.array([(a, b, (a + b) % 3) for a, b in itertools.product(range(3), repeat=2)])
    assert twins_of(nine.repeat(2, axis=0)).max() + 1 == 9


def test_copies_weigh_as_one_row_and_independent_readings_as_many():
    rng, each = np.random.default_rng(0), np.r_[np.arange(200), np.arange(100).repeat(3)]
    x = np.linspace(0, 1, 200)[each, None]
    for y, ratio in (rng.normal(size=200)[each], 1), (rng.normal(size=500), 4):
        data = Rows(x, y[:, None], None)
        merged = merge(keep_together(data, each, None), by_mean=True, counts=False).rows
        assert merged.weights[0] / merged.weights[-1] == pytest.approx(ratio, rel=0.3)
        assert merged.weights.sum() == pytest.approx(200)
        assert merged.t[0, 0] == pytest.approx(y[each == 0].mean())


@pytest.mark.parametrize(
    "settings", [{}, {"solver": "bayesian_lm", "hidden_layer_sizes": 4}, {"loss": "absolute_error"}]
)
def test_every_row_twice_changes_nothing(settings):
    (x, y), new = noisy(40), noisy(50, 1)[0]
    once, twice = (
        bpxp.MLPRegressor(**settings).fit(x.repeat(k, axis=0), y.repeat(k)) for k in (1, 2)
    )
    assert_allclose(twice.predict(new), once.predict(new), atol=1e-3)


@pytest.mark.parametrize("form", ["readings", "bootstrap", "oversampled"])
def test_repeats_cost_no_accuracy_and_intervals_hold(form):
    ratios, covered = [], []
    for seed in range(3):
        (x, y), (new, truth) = noisy(100, seed), noisy(2000, 9)
        rng = np.random.default_rng(seed)
        given = {
            "readings": np.arange(100).repeat(3),
            "bootstrap": rng.integers(0, 100, 100),
            "oversampled": np.r_[np.arange(100), np.flatnonzero(y > 1).repeat(4)],
        }[form]
        reading = rng.normal(0, 0.05, len(given)) * (form == "readings")
        model = bpxp.MLPRegressor().fit(x[given], y[given] + reading)
        plain = bpxp.MLPRegressor().fit(x[np.unique(given)], y[np.unique(given)])
        ratios.append(np.std(model.predict(new) - truth) / np.std(plain.predict(new) - truth))
        low, high = model.predict_interval(new)
        covered.append(np.mean((low <= truth) & (truth <= high)))
    assert 0.9 < np.mean(ratios) < 1.1
    assert 0.85 < np.mean(covered) < 0.95


def test_a_table_of_categories_learns_each_cell():
    rng = np.random.default_rng(0)
    effects, x = rng.normal(size=(4, 4)), rng.integers(0, 4, (800, 2))
    y = effects[*x.T] + rng.normal(0, 0.3, 800)
    model = bpxp.MLPRegressor().fit(np.array(list("abcd"))[x], y)
    assert np.std(model.predict(np.array(list("abcd"))[x]) - effects[*x.T]) < 0.08
    assert np.std(model.residuals_) == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize(
    "cv", [None, 3, splitters.GroupKFold(4), splitters.LeaveOneGroupOut(), SHUFFLED]
)
def test_no_split_parts_a_group_or_a_pair_of_twins(cv, trainers):
    (x, y), who = noisy(60), np.random.default_rng(0).integers(0, 12, 60)
    x[:, 0], weight = who, np.arange(60) % 7 > 0
    x, y, who, weight = (np.concatenate([a, a[:9]]) for a in (x, y, who, weight))
    several = {"n_networks": 3} if cv is None else {"cv": cv}
    model = bpxp.MLPRegressor(**QUICK | several)
    model.fit(x, y, weight, groups=[f"patient {i}" for i in who])
    data, folds = trainers[0].data, trainers[0].folds
    assert len(folds.splits) == model.n_networks_ > 2
    for learn, held in folds.splits:
        assert set(data.x[learn, 0]).isdisjoint(data.x[held, 0])
        assert len(learn) + len(held) == weight.sum()


def test_twins_stay_together_under_a_splitter_that_knows_nothing_of_them(trainers):
    x, y = (a.repeat(2, axis=0) for a in noisy(30))
    bpxp.MLPRegressor(**QUICK, cv=SHUFFLED).fit(x, y)
    for learn, held in trainers[0].folds.splits:
        assert set(x[learn, 0]).isdisjoint(x[held, 0])


def test_groups_make_the_intervals_hold_for_new_patients():
    def visits(n, seed):
        (x, y), who = noisy(n, seed), np.arange(n).repeat(5)
        rng = np.random.default_rng(seed)
        return x[who] + rng.normal(0, 0.15, (5 * n, 5)), y[who] + rng.normal(0, 0.1, 5 * n), who

    (x, y, who), (new, truth, _) = visits(60, 0), visits(600, 1)
    low, high = bpxp.MLPRegressor().fit(x, y, groups=who).predict_interval(new)
    assert 0.85 < np.mean((low <= truth) & (truth <= high)) < 0.97


def test_splits_in_time_end_with_networks_that_have_seen_the_latest_rows(tmp_path):
    x = np.linspace(0, 1, 120)[:, None]
    y = np.maximum(x[:, 0] - 0.8, 0) * 10 + x[:, 0]
    model = bpxp.MLPRegressor(cv=splitters.TimeSeriesSplit(3)).fit(x, y)
    assert model.predict([[0.99]]) > 1.5  # the earlier rows alone would say 0.99
    bpxp.save(model, tmp_path / "m.bpxp")
    assert repr(bpxp.load(tmp_path / "m.bpxp").cv) == repr(model.cv)


def test_metadata_routing_hands_on_the_groups(trainers):
    (x, y), who = noisy(48), np.arange(48) // 4
    model, outer = bpxp.MLPRegressor(**QUICK, n_networks=2), splitters.GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        splitters.cross_val_score(model, x, y, cv=outer, params={"groups": who})
    assert [np.bincount(each.folds.groups).tolist() for each in trainers] == [[4] * 6] * 2


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({}, {"groups": [1, 2]}, "a name for each row"),
        ({}, {"groups": ["a"] * 20}, "one group"),
        ({"cv": 201}, {}, "1 to 200 splits"),
        ({"cv": 4, "n_networks": 2}, {}, "at least that"),
        ({"cv": [([0, 1, 2], [2, 3])]}, {}, "none in both"),
        ({"cv": 2}, dict(zip(("X_val", "y_val"), noisy(5), strict=True)), "only one of them"),
    ],
)
def test_bad_groups_and_splits_are_named(settings, given, message):
    with pytest.raises(ValueError, match=message):
        bpxp.MLPRegressor(**settings).fit(*noisy(20), **given)
