"""One suite for the optimisers that see every row at each step."""

import numpy as np
import pytest
from helpers import classes, curve, flat, regressor
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp import Stop
from bpxp.backend import cholesky, resolve, to_numpy

KINDS = [
    bpxp.LevenbergMarquardt,
    bpxp.BayesianLM,
    bpxp.LBFGS,
    bpxp.SCG,
    bpxp.Rprop,
    bpxp.AdaptiveGD,
]
every_optimizer = pytest.mark.parametrize("kind", KINDS)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not bpxp.BayesianLM])
def test_a_linear_network_finds_weighted_ridge_regression(place, kind):
    (x, y), weight = curve(30, outputs=2), np.linspace(0.1, 2, 30)
    net = regressor([2, 2], n_networks=2, **place)
    net.train((x, y, weight), kind(min_gradient=1e-7), epochs=400, l2=3)
    a = np.column_stack([np.ones(30), x])
    ridge = np.linalg.solve(a.T * weight @ a + np.diag([0, 3, 3]), a.T * weight @ y).T
    assert_allclose(to_numpy(net.weights[0]), [ridge, ridge], atol=1e-4)


@every_optimizer
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_learns_a_curve_and_classes(kind, dtype):
    net = regressor(dtype=dtype)
    net.train(curve(100), kind(), epochs=400)
    assert net.test(curve(100, seed=1)) < {bpxp.Rprop: 3e-3, bpxp.AdaptiveGD: 1e-2}.get(kind, 1e-4)
    assert net.weights[0].dtype == dtype
    net = bpxp.Network([4, 6, 3], dtype=dtype)
    net.train(classes(200), kind(), epochs=150)
    assert net.test(classes(200, seed=1)) > 0.92


@every_optimizer
def test_it_is_the_same_on_every_backend_alone_or_together_and_in_two_calls(place, kind):
    together = regressor(n_networks=2, seed=[0, 1], **place)
    for epochs in (2, 4):
        together.train(curve(), kind(), epochs, l2=0.01)
    for seed in (0, 1):
        alone = regressor(seed=seed, jit=False)
        alone.train(curve(), kind(), 6, l2=0.01)
        assert_allclose(
            flat(w[seed, ...] for w in together.weights), flat(alone.weights), atol=1e-8
        )


@every_optimizer
def test_the_bits_do_not_depend_on_the_networks_beside(kind):
    together, alone = (
        regressor([2, 13, 1], n_networks=3, seed=[0, 1, 2]),
        regressor([2, 13, 1], seed=1),
    )
    for net in (together, alone):
        net.train(curve(301), kind(), 10)
    assert_array_equal(flat(w[1] for w in together.weights), flat(alone.weights))


@pytest.mark.parametrize("kind", [bpxp.LevenbergMarquardt, bpxp.LBFGS, bpxp.SCG])
def test_it_stops_and_says_why_when_the_error_can_fall_no_further(place, kind):
    net = regressor([2, 1], **place)
    history = net.train(curve(), kind(min_gradient=0), epochs=10**9)
    assert history.stop in (Stop.STALLED, Stop.CONVERGED)
    assert net.train(curve(seed=1), kind(), epochs=2).loss[-1] < net.history.initial["loss"]


@pytest.mark.parametrize("kind", [bpxp.LevenbergMarquardt, bpxp.BayesianLM])
@pytest.mark.parametrize("rows", [5, 100])
def test_duplicate_columns_and_spare_weights_are_harmless(place, kind, rows):
    x, y = curve(rows)
    net = regressor([6, 5, 1], **place)
    history = net.train((np.tile(x, 3), y), kind(mu=1e-20), epochs=15)
    assert history.loss[-1] < history.initial["loss"] / 2


def test_far_more_weights_than_rows_takes_no_square_of_them():
    x = np.random.default_rng(0).standard_normal((38, 45_120)) / 200
    net = regressor([45_120, 5, 1])
    net.train((x, x[:, 0] * 200), bpxp.LevenbergMarquardt(), epochs=12)
    assert net.test((x, x[:, 0] * 200)) < 1e-8


def test_a_problem_too_large_is_refused_before_allocating():
    net, data = regressor([1, 1000, 1000, 1]), curve(2_000_000, 1)
    with pytest.raises(MemoryError, match=r"1,004,001 weights.*GB.*LBFGS"):
        net.train(data, bpxp.LevenbergMarquardt())


@every_optimizer
def test_an_overflowing_start_is_divergence(place, kind):
    net = bpxp.Network([1, 1], **place)
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert net.train(([1e30, 2e30], [0.0, 1.0]), kind()).stop is Stop.DIVERGED
    assert np.isfinite(flat(net.weights)).all()


@pytest.mark.parametrize("rows", [8, 60], ids=["by-rows", "by-weights"])
def test_bayesian_lm_on_a_linear_model_meets_the_evidence_equations(place, rows):
    rng = np.random.default_rng(3)
    x = rng.standard_normal((rows, 3)) @ rng.standard_normal((3, 10))
    y = x[:, 0] + 0.3 * rng.standard_normal(rows)
    net = regressor([10, 1], **place)
    curves = net.train((x, y), bpxp.BayesianLM(), epochs=150).curves
    gamma, decay = curves["effective_parameters"][-1], curves["weight_decay"][-1] * rows
    a, w = np.column_stack([np.ones(rows), x]), flat(net.weights)
    eigenvalues = np.linalg.eigvalsh(a.T @ a)
    assert gamma == pytest.approx(np.sum(eigenvalues / (eigenvalues + decay)), rel=1e-4)
    assert decay == pytest.approx(
        gamma / (w @ w) * np.sum((a @ w - y) ** 2) / (rows - gamma), rel=1e-4
    )
    assert_allclose(w, np.linalg.solve(a.T @ a + decay * np.eye(11), a.T @ y), atol=1e-4)


@pytest.mark.parametrize("n", [1, 7, 1000])
def test_cholesky_gives_nan_only_for_the_indefinite(place, n):
    backend = resolve(place["backend"], "float64", place.get("device"))
    rng = np.random.default_rng(0)
    root, right = rng.standard_normal((n, 5)), rng.standard_normal((2, n))
    matrix, diagonal = np.stack([root @ root.T] * 2), np.ones((2, n))
    diagonal[1, -1] = -1e3
    with backend.active():
        on_device = [backend.asarray(a) for a in (matrix, diagonal, right)]
        x = to_numpy(cholesky.solve(backend, *on_device, np.ones((2, 1), bool)))
        inverse = to_numpy(cholesky.inverse_diagonal(backend, *on_device[:2]))
    expected = np.linalg.inv(matrix[0] + np.eye(n))
    assert_allclose(x[0], expected @ right[0], atol=1e-10)
    assert_allclose(inverse[0], np.diag(expected), atol=1e-10)
    assert np.isnan([x[1], inverse[1]]).all()


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.05, 0), (1, 3)])
def test_bayesian_lm_does_not_shrink_a_network_to_a_constant_on_few_rows(scale, offset):
    x, new = np.linspace(-1, 1, 12)[:, None], np.linspace(-1, 1, 99)[:, None]
    y = np.exp(-6 * x[:, 0] ** 2) + np.random.default_rng(0).normal(0, 0.03, 12)
    net = bpxp.Network([1, 10, 1], output="linear", dtype="float64", n_networks=4, jit=False)
    net.train((x, offset + scale * y), bpxp.BayesianLM(), epochs=100)
    errors = (net.outputs(new, combine="each") - offset) / scale - np.exp(-6 * new**2)
    assert np.sqrt(np.mean(errors**2, axis=1)).max() < 0.06  # a constant's is 0.35


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bayesian_lm_does_not_pass_through_every_noisy_point(dtype):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (15, 8))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.2, 15)
    net = bpxp.Network([8, 10, 1], dtype=dtype, n_networks=4, jit=False)
    net.train((x, y), bpxp.BayesianLM(), epochs=150)
    errors = (net.outputs(x, combine="each")[..., 0] - y).std(axis=1)
    assert errors.min() > 0.01
    assert errors.max() < 0.3  # a constant's is near 1
