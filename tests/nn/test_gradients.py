"""Every derivative against finite differences, in float64."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import curve, flat, regressor, set_flat
from numpy.testing import assert_allclose
from scipy import special

import bpxp
from bpxp.backend import to_numpy

SINE = bpxp.Activation(lambda z, xp: xp.sin(z), lambda z, a, xp: xp.cos(z), "sine")
ACTIVATIONS = {
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, 0.01 * z),
    "silu": lambda z: z * special.expit(z),
    "identity": lambda z: z,
    SINE: np.sin,
}
OUTPUTS = ACTIVATIONS | {"softmax": lambda z: special.softmax(z, axis=1), "exp": np.exp}
LOSSES = {
    "cross_entropy": lambda y, t: -t * np.log(y),
    "binary_cross_entropy": lambda y, t: -t * np.log(y) - (1 - t) * np.log(1 - y),
    "poisson": lambda y, t: special.kl_div(t, y),
    "squared": lambda y, t: (y - t) ** 2 / 2,
    "absolute": lambda y, t: abs(y - t),
    bpxp.Huber(0.4): lambda y, t: special.huber(0.4, y - t),
    bpxp.Quantile(0.8): lambda y, t: np.maximum(0.8 * (t - y), -0.2 * (t - y)),
}
LINKS = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid", "poisson": "exp"}
CASES = [(f, LINKS.get(loss, "identity"), loss) for f in ACTIVATIONS for loss in LOSSES]
CASES += [("tanh", output, "squared") for output in OUTPUTS if output != "identity"]


def reference_outputs(w, sizes, activation, output, x):
    for i, (a, b) in enumerate(pairwise(sizes), 2):
        layer, w = w[: b * (a + 1)].reshape(b, a + 1), w[b * (a + 1) :]
        x = OUTPUTS[output if i == len(sizes) else activation](x @ layer[:, 1:].T + layer[:, 0])
    return x


def differences(function, w, h=1e-6):
    return np.array([function(w + step) - function(w - step) for step in h * np.eye(w.size)]) / (
        2 * h
    )


@pytest.mark.parametrize(("activation", "output", "loss"), CASES, ids=str)
def test_loss_and_gradient(place, activation, output, loss):
    rng, sizes = np.random.default_rng(1), (3, 4, 2, 3)
    x, t = rng.standard_normal((9, 3)), rng.dirichlet(np.ones(3), 9)
    weight = rng.uniform(0, 2, (9, 3))
    net = bpxp.Network(
        sizes, activation, output, loss=loss, init="xavier", dtype="float64", **place
    )
    w = flat(net.weights)

    def objective(w):
        terms = LOSSES[loss](reference_outputs(w, sizes, activation, output, x), t)
        return np.sum(weight * terms) / weight.mean(axis=1).sum()

    net.forward(x)
    assert net.backward(t, weight) == pytest.approx(objective(w), rel=1e-12)
    assert_allclose(flat(net.gradients), differences(objective, w), atol=1e-8)
    history = net.train((x, t, weight), bpxp.SGD(lr=1), epochs=1)
    assert history.loss[0] == pytest.approx(objective(w), rel=1e-12)
    assert_allclose(w - flat(net.weights), differences(objective, w), atol=1e-8)


def test_the_gradient_under_dropout_is_that_of_the_masked_loss(place):
    def step(w, lr):
        net = regressor([2, 4, 3, 1], **place)  # the same seed, so the same masks
        set_flat(net, w)
        return net.train(curve(9), bpxp.SGD(lr), 1, dropout=0.4).loss[0], flat(net.weights)

    w = flat(regressor([2, 4, 3, 1]).weights)
    direction = np.random.default_rng(0).standard_normal(w.size)
    slope = differences(lambda s: step(w + s * direction, 0)[0], np.zeros(1))
    assert_allclose((w - step(w, 1)[1]) @ direction, slope, atol=1e-8)
    assert step(w, 0)[0] != pytest.approx(regressor([2, 4, 3, 1]).test(curve(9)) / 2)


@pytest.mark.parametrize("output", ["identity", "softmax", "sigmoid"])
def test_input_gradients(place, output):
    net = bpxp.Network([4, 5, 3], "silu", output, dtype="float64", **place)
    x, w = np.random.default_rng(0).standard_normal((6, 4)), flat(net.weights)
    measured = differences(
        lambda s: reference_outputs(w, (4, 5, 3), "silu", output, x + s), np.zeros(4)
    )
    assert_allclose(to_numpy(net.input_gradients(x)), measured.transpose(1, 2, 0), atol=1e-8)


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_cross_entropy_is_exact_for_huge_logits(place, output):
    net = bpxp.Network([1, 2], output=output, **place)
    net.weights = [[[0, 1e4], [0, -1e4]]]
    history = net.train(([[1.0]], [[0, 1]]), bpxp.SGD(lr=1), epochs=1)
    assert history.loss[0] == 2e4
    assert_allclose(flat(net.weights), [-1, 1e4 - 1, 1, 1 - 1e4])


@pytest.mark.parametrize("rows", [3, 40], ids=["by-rows", "by-weights"])
@pytest.mark.parametrize(
    ("output", "loss"),
    [("identity", "squared"), ("softmax", "squared"), *[(f, loss) for loss, f in LINKS.items()]],
)
def test_a_levenberg_marquardt_step_solves_the_explicit_system(place, output, loss, rows):
    rng, sizes, l2, mu = np.random.default_rng(2), (2, 4, 2, 3), 0.2, 3.0
    x, t = rng.standard_normal((rows, 2)), rng.dirichlet(np.ones(3), rows)
    weight = rng.uniform(0, 2, rows)
    net = bpxp.Network(sizes, "tanh", output, loss=loss, dtype="float64", **place)
    w, not_bias = flat(net.weights), flat([np.indices(v.shape)[1] > 0 for v in net.weights])

    y = reference_outputs(w, sizes, "tanh", output, x)
    scored = output if loss == "squared" else "identity"
    j = differences(lambda w: reference_outputs(w, sizes, "tanh", scored, x), w)
    diagonal = {"squared": np.ones_like(y), "binary_cross_entropy": y * (1 - y)}.get(loss, y)
    h = diagonal[:, :, None] * np.eye(3) - (loss == "cross_entropy") * y[:, :, None] * y[:, None]
    matrix = (
        np.einsum("aqi,q,qij,bqj->ab", j, weight, h, j) + l2 * np.diag(not_bias)
    ) / weight.sum()
    gradient = (np.einsum("aqi,q,qi->a", j, weight, y - t) + l2 * not_bias * w) / weight.sum()

    net.train((x, t, weight), bpxp.LevenbergMarquardt(mu), epochs=1, l2=l2)
    step = np.linalg.solve(matrix + mu * np.eye(w.size), gradient)
    assert_allclose(w - flat(net.weights), step, atol=1e-8)
