"""Every optimiser on problems with known minima, with no network anywhere."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bpxp
from bpxp.optim.adaptive import AdaptiveGD
from bpxp.optim.fullbatch import FullBatch, Point

TIMES = np.linspace(0, 4, 9)
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]


def rosenbrock(w):
    return np.stack([10 * (w[:, 1] - w[:, 0] ** 2), 1 - w[:, 0]], axis=1)


def narrow_bowl(w):
    return (w - np.arange(5)) @ ROTATION * np.geomspace(0.5, 5, 5)


def decay(w):
    return w[:, :1] * np.exp(-w[:, 1:] * TIMES) - 3 * np.exp(-0.7 * TIMES)


# The residuals, two starts to be solved side by side, and the minimum.
PROBLEMS = {
    "rosenbrock": (rosenbrock, [[-1.2, 1], [0, 0]], [1, 1]),
    "narrow bowl": (narrow_bowl, [[0] * 5, [3, -1, 2, 0, 1]], range(5)),
    "decay": (decay, [[1, 0.1], [5, 2]], [3, 0.7]),
}


@dataclass
class GaussNewton:
    matrix: np.ndarray
    gradient: np.ndarray

    def _damped(self, damping):
        return self.matrix + np.asarray(damping)[..., None] * np.eye(self.matrix.shape[-1])

    def solve(self, damping, prior_gradient, active):
        right = (self.gradient + prior_gradient)[..., None]
        return np.linalg.solve(self._damped(damping), right)[..., 0]

    def effective_parameters(self, damping):
        return np.linalg.trace(np.linalg.solve(self._damped(damping), self.matrix))[:, None]


@dataclass
class SumOfSquares:
    """Half the sum of squared residuals, differentiated by the complex step."""

    residuals: Any
    xp = np
    total = np.ones((2, 1))
    n_residuals = np.full((2, 1), 100.0)

    def jacobian(self, w):
        steps = 1e-30j * np.eye(w.shape[1])
        return np.stack([self.residuals(w + step).imag * 1e30 for step in steps], axis=-1)

    def gradient(self, w):
        r = self.residuals(w)
        value = (r**2).sum(axis=1, keepdims=True) / 2
        return Point(w, value, value, np.einsum("kr,krw->kw", r, self.jacobian(w)))

    value = gradient

    def curvature(self, point):
        jacobian = self.jacobian(point.w)
        return GaussNewton(jacobian.mT @ jacobian, point.gradient)

    def known_precision(self):
        return None


def minimise(optimizer, objective, w, steps):
    if not isinstance(optimizer, FullBatch):
        state = optimizer.init(w, np)
        for step in range(steps):
            rate = optimizer.lr * (1 - step / steps)
            w, state = optimizer.step(w, objective.gradient(w).gradient, state, rate, 1.0, np)
        return w
    point = objective.gradient(w)
    state = optimizer.init(objective, point)
    for _ in range(steps):
        point, state = optimizer.step(objective, point, state)
        if abs(point.gradient).max() < 1e-8:
            break
    return point.w


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(
    ("optimizer", "steps"),
    [
        (bpxp.LevenbergMarquardt(), 40),
        (bpxp.BayesianLM(), 100),
        (bpxp.LBFGS(), 80),
        (bpxp.SCG(), 300),
        (bpxp.Rprop(), 15_000),
        (bpxp.Adam(0.1), 3000),
        (bpxp.SGD(0.002, 0.95), 3000),
        (bpxp.SGD(0.001, 0.98, nesterov=True), 3000),
        (AdaptiveGD(), 3000),
    ],
    ids=lambda value: type(value).__name__ if not isinstance(value, int) else value,
)
def test_it_reaches_the_minimum_from_each_start(optimizer, steps, problem):
    residuals, starts, minimum = PROBLEMS[problem]
    with np.errstate(all="ignore"):  # as in training, where a rejected step may overflow
        w = minimise(optimizer, SumOfSquares(residuals), np.array(starts, float), steps)
    assert_allclose(w, [minimum] * 2, atol=2e-3)
