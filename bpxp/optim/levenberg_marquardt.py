"""Levenberg-Marquardt: Gauss-Newton steps, damped until they lower the error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from bpxp.backend import Array, Namespace
from bpxp.common import checks
from bpxp.optim.fullbatch import FullBatch, LeastSquares, Point, dot, norm

_LEAST_MU = 1e-20


@dataclass(frozen=True)
class _Damped(FullBatch):
    needs_curvature = True

    mu: float = 1e-3
    mu_dec: float = 0.1
    mu_inc: float = 10.0
    mu_max: float = 1e10

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.numbers(self, mu="(0, inf)", mu_dec="(0, 1]", mu_inc="(1, inf)", mu_max="(0, 1e30]")

    def _search(
        self,
        objective: LeastSquares,
        point: Point,
        mu: Array,
        step: Callable[[Array, Array], Array],
        merit: Callable[[Point], Array],
    ) -> tuple[Point, Array]:
        """Raise each network's damping until `step(mu, active)` lowers its merit, or to the cap.

        A singular system gives a step of NaN, which lowers nothing and so is rejected.
        """
        xp, start, to_beat = objective.xp, point.w, merit(point)
        trying = mu <= self.mu_max
        while True:
            trial = objective.gradient(start - step(mu, trying))
            good = trying & (merit(trial) < to_beat)
            pairs = zip(trial[:4], point[:4], strict=True)
            point = Point(*(xp.where(good, new, old) for new, old in pairs))
            trying = trying ^ good
            mu = xp.where(good, mu * self.mu_dec, xp.where(trying, mu * self.mu_inc, mu))
            trying = trying & (mu <= self.mu_max)
            if not xp.any(trying):  # the only value that is read back, and so waits for a GPU
                return point, xp.where(mu > _LEAST_MU, mu, _LEAST_MU)


@dataclass(frozen=True)
class LevenbergMarquardt(_Damped):
    """Solve (G + mu I) d = g and take w - d, where G is the Gauss-Newton matrix (Marquardt 1963).

    The best choice for smooth fits with up to a few thousand weights; it does best in float64.
    A step that lowers the error multiplies `mu` by `mu_dec`. One that does not is tried again with
    `mu_inc` times more, and training stops once that passes `mu_max`.
    """

    def init(self, objective: LeastSquares, point: Point) -> Array:
        return objective.xp.full_like(point.value, self.mu)

    def step(self, objective: LeastSquares, point: Point, state: Array) -> tuple[Point, Array]:
        system = objective.curvature(point)
        return self._search(
            objective,
            point,
            state,
            lambda mu, active: system.solve(mu, 0.0, active),
            lambda p: p.value,
        )

    def stalled(self, state: Array) -> Array:
        return state > self.mu_max

    def report(self, point: Point, state: Array, xp: Namespace) -> dict[str, Array]:
        return {"gradient": norm(point.gradient, xp), "mu": state}


class BayesianState(NamedTuple):
    mu: Array
    alpha: Array  # the weights' prior precision
    beta: Array  # the noise precision
    gamma: Array  # the effective number of parameters
    steps: Array  # since alpha and beta were last set


@dataclass(frozen=True)
class BayesianLM(_Damped):
    """Levenberg-Marquardt with a weight decay that it estimates from the data as it goes.

    It minimises beta E + alpha |w|², with E twice the mean loss. After each step it counts the
    well-determined parameters, gamma = tr[G (G + (alpha / beta) I)⁻¹], and sets
    alpha = gamma / 2|w|² and beta = (n - gamma) / 2E for n residuals (MacKay 1992; Foresee and
    Hagan 1997). A cross-entropy or Poisson loss has no noise level to estimate, so beta is fixed.
    The history records gamma as "effective_parameters".

    Estimates made before the network has learnt anything can shrink it to nothing. To avoid that,
    give `decay`, a first alpha / beta in the units of `l2`, and estimate only `every` few steps.
    """

    mu: float = 5e-3
    decay: float | None = None
    every: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("BayesianLM's every", self.every)
        if self.decay is not None:
            checks.numbers(self, decay="(0, inf)")

    def init(self, objective: LeastSquares, point: Point) -> BayesianState:
        mu, gamma = (objective.xp.full_like(point.value, x) for x in (self.mu, point.w.shape[1]))
        state = self._estimate(objective, point, mu, gamma)
        if self.decay is None:
            return state
        alpha = objective.xp.full_like(mu, self.decay / 2)
        return state._replace(alpha=alpha, beta=objective.total / 2)

    def step(
        self, objective: LeastSquares, point: Point, state: BayesianState
    ) -> tuple[Point, BayesianState]:
        xp, (mu, alpha, beta, gamma, steps) = objective.xp, state
        system = point.curvature or objective.curvature(point)
        prior_gradient = alpha / beta * point.w
        point, mu = self._search(
            objective,
            point,
            mu,
            lambda mu, active: system.solve((alpha + mu) / beta, prior_gradient, active),
            lambda p: 2 * beta * p.value + alpha * dot(p.w, p.w, xp),
        )
        if xp.all(steps + 1 < self.every):
            return point, state._replace(mu=mu, steps=steps + 1)
        point = point._replace(curvature=(system := objective.curvature(point)))
        counted = system.effective_parameters(alpha / beta)
        gamma = xp.where(counted > 0, counted, gamma)  # NaN if the matrix was singular
        return point, self._estimate(objective, point, mu, gamma)

    def _estimate(
        self, objective: LeastSquares, point: Point, mu: Array, gamma: Array
    ) -> BayesianState:
        xp = objective.xp
        alpha = gamma / (2 * dot(point.w, point.w, xp))
        beta = objective.known_precision()
        beta = (objective.n_residuals - gamma) / (4 * point.value) if beta is None else beta
        alpha, beta = (xp.where(xp.isfinite(x) & (x > 0), x, 1.0) for x in (alpha, beta))
        return BayesianState(mu, alpha, beta, gamma, xp.zeros_like(mu))

    def stalled(self, state: BayesianState) -> Array:
        return state.mu > self.mu_max

    def report(self, point: Point, state: BayesianState, xp: Namespace) -> dict[str, Array]:
        return {
            "gradient": norm(point.gradient, xp),
            "mu": state.mu,
            "effective_parameters": state.gamma,
            "weight_decay": state.alpha / state.beta,
        }
