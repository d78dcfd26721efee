"""Trends that level off: the logistic curve, and those of Gompertz and of Richards (1959).

Each is a function of u = rate (row - middle). Its height and base are left to a linear regression.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

_EARLIEST = -30.0  # u, before which Gompertz's curve is 0 to a float
_SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logistic": expit,
    "gompertz": lambda u: np.exp(-np.exp(-np.maximum(u, _EARLIEST))),
    "richards": log_expit,  # the log of either of those, and of all between
}
# Over the whole history: a slower curve is nearly straight, and a faster one is a step.
_LOG_RATES = np.log([1.5, 30.0])
_MIDDLES = np.array([-1.0, 1.0])  # as a share of the history. One that is yet to come is a guess
_POINTS, _ZOOMS, _ZOOM = 13, 4, 0.4  # a side of the grid; how often and how far it closes in
# A quartic shows at once whether to search. It may leave so much of the variance, and of what a
# straight line leaves.
_DEGREE, _MOST_LEFT, _MOST_LEFT_OF_A_LINE = 4, 0.2, 0.7
_FEWEST_SPARE_ROWS = 12  # beyond one for each of the other terms


class Curve(NamedTuple):
    shape: str
    rate: float
    middle: float
    height: float = 1.0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.height * _SHAPES[self.shape](self.rate * (rows - self.middle))


def fit(z: np.ndarray, rows: np.ndarray, others: np.ndarray, in_logs: bool) -> Curve | None:
    """The curve that best fits z beside the `others` terms; or None, if z's trend does not bend.

    It rises by 1 a row on average, as the straight trend that it replaces does.
    """
    if len(z) < others.shape[1] + _FEWEST_SPARE_ROWS:
        return None
    basis, span = np.linalg.qr(others)[0], float(rows[-1] - rows[0])
    time = (rows - rows[0]) / span

    def unexplained(columns: np.ndarray) -> np.ndarray:
        return columns - basis @ (basis.T @ columns)

    def left_by(degree: int) -> float:
        powers = unexplained(time[:, None] ** np.arange(1, degree + 1))
        return float(np.sum((z - powers @ np.linalg.lstsq(powers, z)[0]) ** 2))

    z = unexplained(z)
    if left_by(_DEGREE) >= min(_MOST_LEFT * (z @ z), _MOST_LEFT_OF_A_LINE * left_by(1)):
        return None

    def search(shape: str) -> tuple[float, Curve]:
        limits = window = np.array([_LOG_RATES, _MIDDLES])
        for _ in range(_ZOOMS):
            grid = np.reshape(
                np.meshgrid(*np.linspace(window[:, 0], window[:, 1], _POINTS).T), (2, -1)
            )
            each = _SHAPES[shape](np.exp(grid[0]) * (time[:, None] - grid[1]))
            each = unexplained(each - each[0])
            gains = (z @ each) ** 2 / np.maximum((each**2).sum(axis=0), np.finfo(float).tiny)
            best, reach = grid[:, gains.argmax()], np.diff(window) * _ZOOM / 2
            window = np.clip(best[:, None] + reach * [-1, 1], limits[:, :1], limits[:, 1:])
        rate, middle = float(np.exp(best[0]) / span), float(rows[0] + best[1] * span)
        return gains.max(), Curve(shape, rate, middle)

    shapes = ["richards", "logistic"] if in_logs else ["logistic", "gompertz"]
    curve = max(map(search, shapes))[1]
    rise = float(np.ptp(curve(rows)))
    is_slowing = rise > 0 and curve.middle < rows[-1]
    return curve._replace(height=span / rise) if is_slowing else None
