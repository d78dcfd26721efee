"""Intervals for each step ahead, from the back-test's errors.

The errors' size is a smooth, rising curve in the step. Few of them are independent far ahead, so
the curve leans on how sizes usually grow, and the interval is Student's for so few errors.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from bpxp.fitted.inputs import size_of
from bpxp.forecast.knots import independent, knots, tents
from bpxp.forecast.swing import Swing

# Slopes are of log size on log step: a random walk's is 0.5, and pure noise's 0. These were set for
# the coverage on a quarter of the M1, M3 and tourism competitions' series, and on simulated ones.
_USUAL_SLOPE, _SLOPE_DOUBT = 0.3, 0.2
_BELIEF = 0.85  # in the growth that a model expects of itself, beside the usual
_BORROWED = 4.0  # degrees of freedom that a step has from the others
_LATEST_WEIGHT = 4.0  # beside the first origin's: its fit is the more like the final one
_FEWEST_ERRORS = 3  # at step 1
_SHAPE_FROM = 60  # errors at step 1, at which their own shape counts as much as the normal's
_LEVELS = np.linspace(0, 1, 1001)


@dataclass(frozen=True)
class Spread:
    """Of one target's errors."""

    knots: np.ndarray
    sizes: np.ndarray  # their root mean square at each knot
    freedom: np.ndarray  # likewise
    shape: np.ndarray  # quantiles of |error| / size, at `_LEVELS`
    trust: float  # in that shape
    slope_beyond: float  # the last knot
    swing: Swing = field(default_factory=Swing)  # by which the errors were levelled
    stays_closed: float = 0.0  # the chance that a closed step is truly 0

    @classmethod
    def of(cls, errors: np.ndarray, origins: np.ndarray, growth: np.ndarray) -> Spread | None:
        """From errors (origins, steps), with NaN where there is none. None if they are too few.

        `growth` is the size that the model expects at each step, for twice as many, in any unit.
        """
        known = ~np.isnan(errors)
        if known[:, 0].sum() < _FEWEST_ERRORS:
            return None
        shared = (1 - (growth[0] / growth[: known.shape[1]]) ** 2) ** 2  # as it is of squares
        unit, worth = float(size_of(errors[known])), independent(known, origins, shared)
        steps = np.flatnonzero(worth) + 1
        errors, worth, at = errors[:, steps - 1] / unit, worth[steps - 1], knots(int(steps[-1]))
        parts = tents(at, int(steps[-1]))[steps - 1]
        recency = known[:, steps - 1] * np.geomspace(1, _LATEST_WEIGHT, len(errors))[:, None]
        squares = np.average(np.nan_to_num(errors) ** 2, axis=0, weights=recency)
        squares = np.maximum(squares, np.finfo(float).eps ** 2)
        edges, every = np.log([*at, 2 * at[-1]]), np.log(np.arange(1, len(growth) + 1))
        slopes = np.diff(np.interp(edges, every, np.log(growth))) / np.diff(edges)
        slopes = _BELIEF * slopes + (1 - _BELIEF) * _USUAL_SLOPE
        logs = _smoothed(squares, np.maximum(worth, 1), steps, parts, at, slopes[:-1])
        last = np.diff(logs[-2:]) / np.diff(edges[-3:-1])
        scores = abs(errors) / np.exp(parts @ logs)
        weights = np.broadcast_to(worth / steps, scores.shape)[~np.isnan(scores)]
        scores = scores[~np.isnan(scores)]
        shape = np.quantile(scores, _LEVELS, weights=weights, method="inverted_cdf")
        freedom = np.interp(at, steps, worth) + _BORROWED
        trust = float(worth[0] / (worth[0] + _SHAPE_FROM))
        return cls(at, unit * np.exp(logs), freedom, shape, trust, max([*last, slopes[-1]]))

    def half_widths(self, steps: int, coverage: float) -> np.ndarray:
        parts, tail, logs = tents(self.knots, steps), (1 + coverage) / 2, np.log(self.sizes)
        beyond = np.maximum(np.arange(1, steps + 1) / self.knots[-1], 1)
        size = np.exp(parts @ logs) * beyond ** min(self.slope_beyond, 1)
        own = np.interp(coverage, _LEVELS, self.shape) / special.ndtri(tail)
        student = special.stdtrit(parts @ self.freedom, tail)
        return np.maximum.accumulate(size * student * (1 + self.trust * (own - 1)))


def _smoothed(
    squares: np.ndarray,
    worth: np.ndarray,
    steps: np.ndarray,
    parts: np.ndarray,
    at: np.ndarray,
    expected: np.ndarray,
) -> np.ndarray:
    """The log size at each knot, by least squares with slopes near those `expected`.

    The mean of n squares has a log that is too low by log(n/2) - digamma(n/2), and whose
    variance is trigamma(n/2).
    """
    logs = (np.log(squares) + np.log(worth / 2) - special.digamma(worth / 2)) / 2
    weights = np.sqrt(4 / special.polygamma(1, worth / 2) / steps)  # an octave counts about once
    slopes = np.diff(np.eye(len(at)), axis=0) / np.diff(np.log(at))[:, None]
    rows = np.vstack([weights[:, None] * parts, slopes / _SLOPE_DOUBT])
    return np.linalg.lstsq(rows, np.hstack([weights * logs, expected / _SLOPE_DOUBT]))[0]
