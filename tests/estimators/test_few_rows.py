"""Response surfaces: their maths against references, and their answers against the truth."""

import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import gmean, multivariate_normal, qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import bpxp
from bpxp import MLPClassifier, MLPRegressor
from bpxp.estimators.evidence import cost_and_gradient
from bpxp.fitted.kernels import Bumps, Gaussians, Products, Slopes
from bpxp.fitted.process import Process

TERMS = {"plane": [Slopes], "quadratic": [Slopes, Products], "kriging": [Gaussians, Bumps]}
BOX_BEHNKEN = np.array(
    [row for row in itertools.product((-1.0, 0, 1), repeat=3) if row.count(0) == 1] + [[0] * 3] * 5
)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def process(kind, n=14):
    rng = np.random.default_rng(0)
    terms = [
        term(rng.normal(-1, 0.5, (1 + (term in (Products, Bumps)), 3))) for term in TERMS[kind]
    ]
    z, weight = rng.normal(size=(n, 3)), rng.uniform(1, 3, n)
    made = Process(tuple(terms), np.array([0.1, 0.05]), z, weight, np.arange(n) // 2)
    return made, rng.normal(size=(n, 2))


@pytest.mark.parametrize("kind", TERMS)
def test_the_evidence_gradient_equals_finite_differences(kind):
    start, t = process(kind)
    _, by_noise, by_terms, _ = cost_and_gradient(start, t)
    rng = np.random.default_rng(1)
    v, ways = rng.normal(size=2), [rng.normal(size=term.logs.shape) for term in start.terms]

    def cost(h):
        terms = [type(a)(a.logs + h * way) for a, way in zip(start.terms, ways, strict=True)]
        return cost_and_gradient(replace(start, terms=terms, noise=start.noise * np.exp(h * v)), t)[
            0
        ]

    slope = by_noise @ v + (by_terms * np.vstack(ways)).sum()
    assert slope == pytest.approx((cost(1e-6) - cost(-1e-6)) / 2e-6, rel=1e-5)


def test_the_evidence_is_the_likelihood_of_the_contrasts():
    """Those are the differences from the first row, which no intercept changes."""
    gaps = []
    for kind in TERMS:
        made, t = process(kind)
        contrasts = np.eye(14)[1:] - np.eye(14)[0]
        k = (
            contrasts
            @ made.noisy([term.between(made.z, made.z) for term in made.terms])
            @ contrasts.T
        )
        d = contrasts @ t[:, 0]
        likelihood = multivariate_normal(cov=k * (d @ np.linalg.solve(k, d)) / 13).logpdf(d)
        gaps.append(cost_and_gradient(made, t[:, :1])[0] + likelihood)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize("kind", TERMS)
def test_leaving_one_out_in_closed_form_equals_fitting_again(kind):
    made, t = process(kind)
    made = replace(made, noise=np.array([0.1, 0]))
    means, variances = made.left_out(t)
    for i in (0, 7):
        others = np.delete(np.arange(14), i)
        assert_allclose(means[[i]], made.only(others).mean(t[others], made.z[[i]]), rtol=1e-6)
        assert_allclose(variances[[i]], made.only(others).variance(made.z[[i]]), rtol=1e-6)


def smooth(x):
    return np.sin(3 * x[:, 0]) * np.exp(x[:, 1]) + 2 * (x[:, 2] - 0.4) ** 2 + 0.3 * x[:, 3]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("rows", "noise"), [(30, 0), (80, 0), (80, 0.03)])
def test_a_smooth_function_is_fitted_as_well_as_by_a_gaussian_process(rows, noise):
    ratios, covered = [], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x, new = qmc.LatinHypercube(5, seed=seed).random(rows), rng.random((500, 5))
        y, seen = (smooth(a) + rng.normal(0, noise, len(a)) for a in (x, new))
        kernel = 1.0 * kernels.RBF(np.ones(5)) + kernels.WhiteKernel(1e-3, (1e-10, 1))
        peer, model = GaussianProcessRegressor(kernel, normalize_y=True), MLPRegressor()
        ours, theirs = (rmse(m.fit(x, y).predict(new), smooth(new)) for m in (model, peer))
        low, high = model.predict_interval(new)
        ratios.append(ours / theirs)
        covered.append(np.mean((low <= seen) & (seen <= high)))
    assert gmean(ratios) < 1.1
    assert 0.82 < np.mean(covered) < 0.99


def test_a_design_finds_its_peak_as_a_quadratic_does():
    ratios, top = [], np.array([0.3, -0.2, 0.1])
    for seed in range(8):
        rng = np.random.default_rng(seed)
        new = rng.uniform(-1, 1, (2000, 3))
        y, truth = (80 - ((x - top) ** 2) @ [6, 4, 5] for x in (BOX_BEHNKEN, new))
        y = y + rng.normal(0, 0.3, 17)
        peer = make_pipeline(PolynomialFeatures(), LinearRegression())
        ours, theirs = (m.fit(BOX_BEHNKEN, y).predict(new) for m in (MLPRegressor(), peer))
        ratios.append(rmse(ours, truth) / rmse(theirs, truth))
        assert abs(new[ours.argmax()] - top).max() < 0.2
    assert gmean(ratios) < 1.15


def test_a_power_law_is_found_exactly_and_holds_beyond_its_rows():
    x = np.random.default_rng(0).uniform(1, 5, (20, 2))
    model = MLPRegressor().fit(x, 3 * x[:, 0] ** 2.5 / x[:, 1])
    assert model.predict([[10, 2]]) == pytest.approx(1.5 * 10**2.5, rel=1e-3)


def test_a_plane_on_two_levels_stays_a_plane_between_them():
    x = np.array(list(itertools.product((150, 200), (1, 5), (10, 20), (2, 4))), float)
    model = MLPRegressor().fit(x, x[:, 0] / 5 + 1.5 * x[:, 1])
    assert_allclose(
        model.predict([[197.5, 4.8, 20, 4], [187.5, 4, 15, 3]]), [46.7, 43.5], atol=0.05
    )


def test_a_slipped_decimal_point_is_found_among_few_rows():
    rng = np.random.default_rng(2)
    x, new = rng.uniform(1, 10, (19, 2)), rng.uniform(1, 10, (300, 2))
    y = (50 + x @ [2, -1] + rng.normal(0, 0.3, 19)) * np.where(np.arange(19) == 3, 10, 1)
    with pytest.warns(UserWarning, match="mistyped"):
        assert rmse(MLPRegressor().fit(x, y).predict(new), 50 + new @ [2, -1]) < 0.3


def test_each_target_gets_its_own_kind_of_surface_and_errors_in_logs_grow_with_the_answer():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, (30, 2))
    y = np.c_[3 * x[:, 0] ** 2 / x[:, 1] * rng.lognormal(0, 0.02, 30), x[:, 0] - x[:, 1]]
    mean, deviation = MLPRegressor().fit(x, y).predict([[5, 0.1]], return_std=True)
    assert_allclose(mean, [[750, 4.9]], rtol=0.05)
    assert deviation[0, 0] > 0.02 * 750


@pytest.mark.parametrize("bits", [2, 3, 4, 5])
def test_parity_is_learnt_exactly(bits):
    x = np.array(list(itertools.product((0, 1), repeat=bits)))
    y = x.sum(axis=1) % 2
    assert_array_equal(MLPClassifier().fit(x, y).predict(x), y)
    assert_allclose(MLPRegressor().fit(x, y).predict(x), y, atol=0.05)


def test_one_row_for_each_class_is_learnt_exactly():
    x = np.random.default_rng(0).integers(0, 2, (26, 35))
    assert MLPClassifier().fit(x, np.arange(26)).score(x, np.arange(26)) == 1


def test_partial_fit_goes_on_from_a_surface_without_wrecking_it(tmp_path):
    x = np.random.default_rng(0).random((300, 4))
    model = MLPRegressor().fit(x[:35], smooth(x[:35]))
    assert model.choices_[0]["surface"] == "kriging"
    before = rmse(model.predict(x), smooth(x))
    assert rmse(model.partial_fit(x[35:70], smooth(x[35:70])).predict(x), smooth(x)) < before + 0.02
    bpxp.save(model, tmp_path / "m.bpxp")
    model = bpxp.load(tmp_path / "m.bpxp")
    for _ in range(200):
        model.partial_fit(x, smooth(x) + 1)
    assert rmse(model.predict(x), smooth(x) + 1) < 0.2


def test_memory_grows_no_faster_than_the_outputs():
    x, peaks = np.random.default_rng(0).normal(size=(64, 5)), []
    for k in (100, 400):
        model = MLPRegressor(hidden_layer_sizes=8, solver="adam", jit=False)
        model.partial_fit(x, x[:, :1] * np.ones(k))
        tracemalloc.start()
        sizes = model.describe().relevance(x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    exact = np.linalg.norm(model.describe().influence(x), axis=0)
    assert_allclose(sizes, exact, rtol=0.25)
    assert peaks[1] < 5 * peaks[0]


@pytest.mark.parametrize(("rows", "decades"), [(30, 10), (30, 60), (60, 25)])
def test_targets_over_many_decades_are_all_predicted_in_proportion(rows, decades):
    rng = np.random.default_rng(4)
    x = rng.random((rows + 500, 2))
    y = 10 ** (decades * (x @ [0.6, 0.4] - 0.7)) * rng.lognormal(0, 0.05, len(x))
    model = MLPRegressor().fit(x[:rows], y[:rows])
    assert np.quantile(abs(model.predict(x[rows:]) / y[rows:] - 1), 0.95) < 0.2
    low, high = model.predict_interval(x[rows:]) / y[rows:]
    assert np.mean((low <= 1) & (high >= 1)) > 0.82
    assert np.median(high - low) < 0.5
