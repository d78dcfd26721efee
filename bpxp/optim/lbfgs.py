"""Limited-memory BFGS."""

from dataclasses import dataclass
from typing import NamedTuple

from bpxp.backend import Array, Namespace
from bpxp.common import checks
from bpxp.optim.fullbatch import FullBatch, Objective, Point, choose, dot, norm

_TRIALS = 25
_DECREASE, _FLATTENING = 1e-4, 0.9  # Wolfe's two constants


class LBFGSState(NamedTuple):
    s: Array  # (networks, memory, weights): the latest steps, oldest first; zero where unused
    y: Array  # the changes of the gradient over them
    inverse: Array  # (networks, memory, memory): of the upper triangle of S Y'
    scale: Array  # the inverse Hessian, before those steps are counted
    failures: Array  # line searches in a row that found nothing


@dataclass(frozen=True)
class LBFGS(FullBatch):
    """Quasi-Newton steps from the last `memory` changes of the gradient (Liu and Nocedal 1989)."""

    memory: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("LBFGS's memory", self.memory)

    def init(self, objective: Objective, point: Point) -> LBFGSState:
        xp, w, m = objective.xp, point.w, self.memory
        pairs = xp.zeros((w.shape[0], m, w.shape[1]), dtype=w.dtype, device=w.device)
        inverse = xp.zeros((w.shape[0], m, m), dtype=w.dtype, device=w.device)
        return LBFGSState(
            pairs, pairs, inverse, 1 / norm(point.gradient, xp), xp.zeros_like(point.value)
        )

    def step(
        self, objective: Objective, point: Point, state: LBFGSState
    ) -> tuple[Point, LBFGSState]:
        xp = objective.xp
        if state.s.shape[1] != self.memory:
            state = self.init(objective, point)
        found = _line_search(objective, point, -_inverse_hessian_times(point.gradient, state, xp))
        s, y = found.w - point.w, found.gradient - point.gradient
        curved = dot(s, y, xp) > 0
        remembered = _remember(state, s, y, xp)
        if xp.all(curved):
            return found, remembered
        failures = xp.where(found.value < point.value, 0.0, state.failures + 1)
        return found, choose(
            curved, remembered, self.init(objective, found)._replace(failures=failures), xp
        )

    def stalled(self, state: LBFGSState) -> Array:
        return state.failures >= 2  # the second was along the gradient itself


def _inverse_hessian_times(g: Array, state: LBFGSState, xp: Namespace) -> Array:
    """The two-loop recursion as matrix products (Byrd, Nocedal and Schnabel 1994).

    With R the upper triangle of S Y', D its diagonal and a = R⁻¹ S g:
    H g = r + S' R⁻ᵀ (D a - Y r), where r = scale (g - Y' a).
    """
    s, y, inverse, scale, _ = state
    a = inverse @ (s @ g[..., None])
    r = scale[..., None] * (g[..., None] - y.mT @ a)
    return (r + s.mT @ (inverse.mT @ (xp.vecdot(s, y)[..., None] * a - y @ r)))[..., 0]


def _remember(state: LBFGSState, s: Array, y: Array, xp: Namespace) -> LBFGSState:
    """Drop the oldest pair and add this one. R gains a column, and so does its inverse."""
    older, kept, sy = state.s[:, 1:, :], state.inverse[:, 1:, 1:], dot(s, y, xp)[..., None]
    column = xp.concat([-(kept @ (older @ y[..., None])) / sy, 1 / sy], axis=1)
    left = xp.concat([kept, xp.zeros_like(state.inverse[:, :1, 1:])], axis=1)
    return LBFGSState(
        xp.concat([older, s[:, None, :]], axis=1),
        xp.concat([state.y[:, 1:, :], y[:, None, :]], axis=1),
        xp.concat([left, column], axis=2),
        sy[..., 0] / dot(y, y, xp),
        xp.zeros_like(state.failures),
    )


def _line_search(objective: Objective, start: Point, direction: Array) -> Point:
    """A step that meets the weak Wolfe conditions; failing that the best seen, or none."""
    xp, found = objective.xp, start
    slope = dot(start.gradient, direction, xp)
    length, short, long = (xp.full_like(slope, x) for x in (1.0, 0.0, xp.inf))
    searching = slope < 0
    for _ in range(_TRIALS):
        trial = objective.gradient(start.w + length * direction)
        lower = (trial.value <= start.value + _DECREASE * length * slope) & (
            trial.value < found.value
        )
        found = choose(searching & lower, trial, found, xp)
        searching = searching & ~(
            lower & (dot(trial.gradient, direction, xp) >= _FLATTENING * slope)
        )
        if not xp.any(searching):
            break
        short, long = xp.where(lower, length, short), xp.where(lower, long, length)
        length = xp.where(long < xp.inf, short + 0.3 * (long - short), 4 * length)
    return found
