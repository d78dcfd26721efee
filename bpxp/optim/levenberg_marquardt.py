"""Levenberg-Marquardt: Gauss-Newton steps, damped until they lower the error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bpxp.backend import Array, Namespace
from bpxp.common import checks
from bpxp.optim.fullbatch import FullBatch, LeastSquares, Point, choose, dot, norm

_LEAST_MU = 1e-20
# Of the targets' variance. More keeps a small network from learning a bump before the first
# estimates, and less lets its weights grow so large that those estimates then undo the fit.
_FIRST_DECAY = 0.01
# As a fit nears every point, the estimate of the noise falls to 0 and takes the decay with it. So
# the decay must leave this many degrees of freedom, n - gamma, to measure the noise by.
_SPARE_RESIDUALS = 1.0
_MOST_RISE = 10.0  # in the decay at a time, to that end, since a tiny n - gamma is mostly rounding
_FLAT_DAMPING = 1e-3  # for a step from weights of 0, where the Gauss-Newton matrix is singular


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


def _variance(objective: LeastSquares, point: Point) -> Array:
    """What the best constant leaves of the targets; 1 if the loss is a likelihood.

    With weights of 0 the hidden units are constant, so one Gauss-Newton step finds that constant.
    """
    xp, ones = objective.xp, objective.xp.ones_like(point.value)
    if objective.known_precision() is not None:
        return ones
    flat = objective.gradient(xp.zeros_like(point.w))
    step = objective.curvature(flat).solve(_FLAT_DAMPING * ones, 0.0, ones > 0)
    left = objective.value(-step).loss
    left = xp.where(left < flat.loss, left, flat.loss)
    return xp.where(left > 0, 2 * left * objective.total / objective.n_residuals, ones)


class BayesianState(NamedTuple):
    mu: Array
    alpha: Array  # the weights' prior precision
    beta: Array  # the noise precision
    gamma: Array  # the effective number of parameters
    steps: Array  # since alpha and beta were last set


def _with_spare_residuals(
    objective: LeastSquares, state: BayesianState, decay: Array
) -> BayesianState:
    """Gamma was counted at this `decay`. While n - gamma is small, it grows in step with that."""
    xp, spare = objective.xp, (objective.n_residuals - state.gamma) / _SPARE_RESIDUALS
    least = decay / xp.where(spare > 1 / _MOST_RISE, spare, 1 / _MOST_RISE)
    return state._replace(beta=xp.minimum(state.beta, state.alpha / least))


@dataclass(frozen=True)
class BayesianLM(_Damped):
    """Levenberg-Marquardt with a weight decay that it estimates from the data as it goes.

    It minimises beta E + alpha |w|², with E twice the mean loss. As it goes, it counts the
    well-determined parameters, gamma = tr[G (G + (alpha / beta) I)⁻¹], and sets
    alpha = gamma / 2|w|² and beta = (n - gamma) / 2E for n residuals (MacKay 1992; Foresee and
    Hagan 1997). A cross-entropy or Poisson loss has no noise level to estimate, so beta is fixed.
    The history records gamma as "effective_parameters".

    Estimates made before the network has learnt anything would shrink it to a constant. So it
    begins with `decay`, an alpha / beta in the units of `l2`, and estimates only `every` few steps,
    or when no step helps. "auto" begins at a hundredth of the targets' variance, and then keeps
    gamma about 1 below n, so that the fit does not pass through every point. With
    ``decay=None, every=1`` it has neither guard, like MATLAB's trainbr.
    """

    mu: float = 5e-3
    decay: float | Literal["auto"] | None = "auto"
    every: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("BayesianLM's every", self.every)
        if self.decay not in (None, "auto"):
            checks.numbers(self, decay="(0, inf)")

    def init(self, objective: LeastSquares, point: Point) -> BayesianState:
        mu, gamma = (objective.xp.full_like(point.value, x) for x in (self.mu, point.w.shape[1]))
        state = self._estimate(objective, point, mu, gamma)
        if self.decay is None:
            return state
        if self.decay == "auto":
            decay = _FIRST_DECAY * _variance(objective, point)
        else:
            decay = objective.xp.full_like(mu, self.decay)
        return state._replace(alpha=decay / 2, beta=objective.total / 2)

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
        # A network that can go no further on old estimates gets new ones, and its damping back.
        stuck = (mu > self.mu_max) & (steps > 0)
        mu, due = xp.where(stuck, state.mu, mu), stuck | (steps + 1 >= self.every)
        waiting = state._replace(mu=mu, steps=steps + 1)
        if not xp.any(due):
            return point, waiting
        point = point._replace(curvature=(system := objective.curvature(point)))
        counted = system.effective_parameters(alpha / beta)
        gamma = xp.where(counted > 0, counted, gamma)  # NaN if the matrix was singular
        estimated = self._estimate(objective, point, mu, gamma)
        if self.decay == "auto" and objective.known_precision() is None:
            estimated = _with_spare_residuals(objective, estimated, alpha / beta)
        return point, choose(due, estimated, waiting, xp)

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
