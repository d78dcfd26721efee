"""The defaults against other models, and what weights, losses and intervals should achieve."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error

from bpxp import Huber, MLPClassifier, MLPRegressor, Quantile


def error(model, x, y, n):
    return root_mean_squared_error(y[n:], model.fit(x[:n], y[:n]).predict(x[n:]))


@pytest.mark.parametrize(
    ("n", "d", "noise"),
    [(20, 5, 0.2), (20, 15, 0.1), (20, 5, 1), (30, 100, 0.5), (96, 5, 0.5), (200, 5, 1)],
)
def test_noisy_linear_data_is_fitted_about_as_well_as_by_ridge(n, d, noise):
    ratios = []
    for seed in range(max(4, 320 // n)):  # the fewer the rows, the more the ratio scatters
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(n + 500, d))
        y = x @ rng.normal(size=d) / d**0.5 + noise * rng.normal(size=len(x))
        ridge = RidgeCV(np.logspace(-3, 3, 25))
        ratios.append(error(MLPRegressor(), x, y, n) / error(ridge, x, y, n))
    assert np.mean(ratios) < 1.15


def test_a_smooth_surface_is_fitted_better_than_by_boosting():
    x, y = make_friedman1(1000, 5, noise=0.5, random_state=1)
    boosting = HistGradientBoostingRegressor(max_iter=100)
    assert error(MLPRegressor(), x, y, 200) < 0.5 * error(boosting, x, y, 200)


def test_a_real_table(data_dir):
    table = pd.read_csv(data_dir / "tables" / "concrete.csv.gz").sample(frac=1, random_state=0)
    x, y = table.iloc[:, :-1], table.target
    assert error(MLPRegressor(), x, y, 800) < error(HistGradientBoostingRegressor(), x, y, 800)


def test_probabilities_are_calibrated_despite_label_smoothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 2))
    y = rng.random(5000) < 1 / (1 + np.exp(2 - 6 * x[:, 0]))
    ours, ideal = (
        log_loss(y[600:], model.fit(x[:600], y[:600]).predict_proba(x[600:]))
        for model in (MLPClassifier(solver="adam"), LogisticRegression(alpha=1 / 1e4))
    )
    assert ours < 1.1 * ideal


def test_intervals_cover_what_they_claim():
    covered = []
    for seed in range(4):
        x, y = make_friedman1(1200, 5, noise=1, random_state=seed)
        model = MLPRegressor().fit(x[:200], y[:200])
        ends = [model.predict_interval(x[200:], level) for level in (0.9, 0.5)]
        covered.append([np.mean((low <= y[200:]) & (y[200:] <= high)) for low, high in ends])
    assert_allclose(np.mean(covered, axis=0), [0.9, 0.5], atol=0.05)


def test_intervals_rest_only_on_rows_that_were_not_trained_on():
    x, y = make_friedman1(115, 5, noise=1, random_state=0)
    y = np.c_[y, -10 * y]
    model = MLPRegressor(hidden_layer_sizes=6, solver="lbfgs").fit(x[:96], y[:96])
    with pytest.raises(ValueError, match="calibrate"):
        model.predict_interval(x)
    model.calibrate(x[96:], y[96:])
    own = MLPRegressor(hidden_layer_sizes=6).fit(x[:96], y[:96], X_val=x[96:], y_val=y[96:])
    assert_allclose(model.residuals_, y[96:] - model.predict(x[96:]))
    for each in (model, own):
        sizes = np.sort(abs(each.residuals_), axis=0)
        low, high = each.predict_interval(x[:1])
        assert_allclose((high - low)[0] / 2, sizes[17], rtol=0.01)  # the 18th of 19: 0.9 (19 + 1)
        assert np.isinf(each.predict_interval(x[:1], 0.99)).all()
    with pytest.raises(ValueError, match="calibrate"):
        own.partial_fit(x, y).predict_interval(x)


@pytest.mark.parametrize(
    ("loss", "best"),
    [
        ("squared_error", 100),
        ("poisson", 100),
        ("absolute_error", 100 * np.log(2)),
        (Huber(1.0), 100 * np.log(2)),
        (Quantile(0.9), 100 * np.log(10)),
    ],
    ids=str,
)
def test_each_loss_finds_its_own_statistic(loss, best):
    skewed = -100 * np.log(np.linspace(0.001, 0.999, 500))
    x, y = np.repeat([[1.0], [2.0]], 500, axis=0), np.r_[skewed, 2 * skewed]
    assert_allclose(MLPRegressor(loss).fit(x, y).predict([[1], [2]]), [best, 2 * best], rtol=0.07)


@pytest.mark.parametrize(
    ("class_weight", "weight", "expected"),
    [
        (None, 1, 0.2),
        (None, 4, 0.5),
        ("balanced", 1, 0.5),
        ("balanced", 3, 0.5),
        ({"y": 6}, 2, 0.75),
    ],
)
def test_weights_move_the_odds(class_weight, weight, expected):
    x, y = np.repeat([[0.0], [1.0]], 100, axis=0), np.resize(list("nnnny"), 200)
    model = MLPClassifier(class_weight=class_weight).fit(x, y, np.where(y == "y", weight, 1))
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], expected, atol=0.04)


def test_a_class_weight_for_an_unknown_label_is_refused():
    with pytest.raises(ValueError, match=r"among \['n', 'y'\]"):
        MLPClassifier(class_weight={"yes": 2}).fit([[0], [1]], ["n", "y"])


@pytest.mark.parametrize("layers", [3, 10, "auto"])
def test_small_exact_problems_are_learnt_and_not_taken_for_noise(layers):
    corners, xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert MLPRegressor(hidden_layer_sizes=layers).fit(corners, xor).score(corners, xor) > 0.99
    if layers != 3:
        assert MLPClassifier(layers).fit(corners, xor).score(corners, xor) == 1
    x = np.random.default_rng(0).uniform(-1, 1, (30, 5))
    y = x[:, 0] + 3 * x[:, 1] ** 2
    assert MLPRegressor(hidden_layer_sizes=layers).fit(x, y).score(x, y) > 0.9


@pytest.mark.parametrize(("rows", "waves"), [(30, 4), (200, 8)])
def test_a_wiggly_curve_is_followed(rows, waves):
    x = np.linspace(0, waves, rows)[:, None]
    y = np.sin(2 * np.pi * x[:, 0])
    assert MLPRegressor().fit(x, y).score(x, y) > 0.9
