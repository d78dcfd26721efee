"""Scripts as people write them for scikit-learn's classes, and tables as they arrive later."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import make_circles, make_moons
from sklearn.preprocessing import scale

import bpxp
from bpxp import MLPClassifier, MLPRegressor

X = np.random.default_rng(0).normal(size=(600, 3))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2
short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@short
@pytest.mark.parametrize(
    ("x", "y"),
    [
        make_moons(400, noise=0.3, random_state=0),
        make_circles(400, noise=0.2, factor=0.5, random_state=1),
    ],
    ids=["moons", "circles"],
)
def test_a_large_alpha_does_as_well_as_in_scikit_learn(x, y):
    x = scale(x)
    ours, theirs = (
        kind(alpha=1, max_iter=1000, random_state=42).fit(x[:60], y[:60]).score(x[60:], y[60:])
        for kind in (MLPClassifier, neural_network.MLPClassifier)
    )
    assert ours > theirs - 0.05


@pytest.mark.parametrize("rows", [60, 600])
def test_alpha_shrinks_weights_as_in_scikit_learn_whatever_batch_is_chosen(rows):
    x, y = scale(X[:rows]), scale(X[:rows, 0])
    model = MLPRegressor(hidden_layer_sizes=(), alpha=60, early_stopping=False).fit(x, y)
    ridge = np.linalg.solve(x.T @ x / rows + 60 / min(rows, 200) * np.eye(3), x.T @ y / rows)
    assert_allclose(model.coefs_[0][:, 0], ridge, atol=0.02)


def test_a_low_rate_gets_the_epochs_that_max_iter_allows():
    model = MLPRegressor(hidden_layer_sizes=20, learning_rate_init=0.001, max_iter=2000)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95
    assert model.n_iter_ == 2000


def test_layers_in_the_place_of_the_loss_are_pointed_out():
    with pytest.raises(ValueError, match=r"Write hidden_layer_sizes=\(10, 10\)"):
        MLPRegressor((10, 10)).fit(X, Y)


def test_a_validation_fraction_beside_validation_rows_warns():
    model = MLPRegressor(hidden_layer_sizes=3, validation_fraction=0.3)
    with pytest.warns(UserWarning, match="validation_fraction has no effect with X_val"):
        model.fit(X[:40], Y[:40], X_val=X[40:60], y_val=Y[40:60])


@pytest.mark.parametrize("outlier", [1e4, -1e9])
@pytest.mark.parametrize(
    "loss", ["huber", "absolute_error", bpxp.Huber(0.5), bpxp.Quantile(0.5)], ids=str
)
def test_a_robust_loss_shrugs_off_a_wild_target(loss, outlier):
    model = MLPRegressor(loss).fit(X[:120], np.r_[outlier, Y[1:120]])
    assert model.score(X[120:], Y[120:]) > 0.8


def test_intervals_for_counts_start_at_zero():
    counts = np.random.default_rng(0).poisson(np.exp(X[:90, 0]))
    assert MLPRegressor("poisson").fit(X[:90], counts).predict_interval(X)[0].min() == 0


def test_new_values_in_rare_sparse_columns_do_not_swamp_the_rest():
    y = np.arange(300) % 2
    noise = sparse.random(300, 1000, 0.01, random_state=0)
    x = sparse.hstack([sparse.csr_array(y[:, None]), noise], format="csr")
    assert MLPRegressor().fit(x[:200], y[:200]).score(x[200:], y[200:]) > 0.6


@pytest.mark.parametrize("unit", [1e-6, 1e4])
@pytest.mark.parametrize("quiet", [[0], [0, 1, 2]], ids=["a column", "the target too"])
def test_a_stream_may_begin_with_constants(quiet, unit, tmp_path):
    x = X * unit
    x[:200, quiet] = 0
    y, model = x.sum(axis=1), MLPRegressor()
    model = model.partial_fit(x[:200], y[:200])
    bpxp.save(model, tmp_path / "m.bpxp")
    loaded = bpxp.load(tmp_path / "m.bpxp")
    for each in (model, loaded):
        for _ in range(100):
            each.partial_fit(x[200:], y[200:])
    assert model.score(x, y) > 0.98
    assert_array_equal(loaded.predict(x), model.predict(x))


DAYS = pd.to_timedelta([1, 2, 3], "D")
DATES = pd.Timestamp("2024-01-01") + DAYS


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (["1", "2", "3+"], [1, 2]),
        (["-1", "2.50", "more"], [-1.0, 2.5]),
        (["True", "False", "Unsure"], [True, False]),
        (pd.Categorical(DATES.as_unit("ns")), DATES.as_unit("s")[:2]),
        (pd.Categorical(DATES.as_unit("ns")), list(DATES.to_pydatetime()[:2])),
        (pd.Categorical(DAYS.as_unit("ns")), DAYS.as_unit("s")[:2]),
    ],
    ids=["integers", "floats", "booleans", "dates", "datetimes", "durations"],
)
def test_a_category_is_known_in_another_dtype(then, now):
    model = MLPRegressor(hidden_layer_sizes=4, solver="lbfgs")
    model.fit(pd.concat([pd.DataFrame({"a": then})] * 5), [5, 1, 7] * 5)
    assert_allclose(model.predict(pd.DataFrame({"a": now})), [5, 1], atol=0.01)
