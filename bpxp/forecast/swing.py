"""How errors' size follows the forecast, in a series that rests on 0 or crosses it.

No `Power` suits such a series. Errors of one size would be too small for a shop's busy hours, and
would pass the test only by the hours when it is shut.
"""

from dataclasses import dataclass

import numpy as np

from bpxp.forecast.series import same_phase

_POWERS = (0.25, 0.5, 0.75, 1.0)  # a count's is 0.5, and a percentage error's 1
_BASES = (0.01, 0.03, 0.1, 0.3)  # of the range of the forecasts
_EVIDENCE = 4.0  # in log odds, against errors of one size
_LEAP = 0.5  # of the true value's level, that an error is held against at the least
_RESTING, _RESTING_SEASONS = 0.05, 19  # of the span; and enough to hold 90% of later values


@dataclass(frozen=True)
class Swing:
    """An error's size is in step with (base + level) ** power.

    The level is the forecast's distance from the `calm` one, in units of `span`.
    """

    calm: float = 0.0
    span: float = 1.0
    base: float = 1.0
    power: float = 0.0

    @classmethod
    def of(cls, forecasts: np.ndarray, actual: np.ndarray) -> Swing:
        """The likeliest, from forecasts (origins, steps). `actual` is NaN where none counts."""
        errors = actual - forecasts
        tested = (abs(errors) > 0).any(axis=0)
        known = ~np.isnan(errors[:, tested])
        next_ones = forecasts[~np.isnan(errors[:, 0]), 0]
        if not (tested[0] and np.ptp(next_ones) > 0):
            return cls()
        ends, span = (float(next_ones.min()), float(next_ones.max())), float(np.ptp(next_ones))
        errors, forecasts = np.nan_to_num(errors[:, tested] / span), forecasts[:, tested]
        counts = known.sum(axis=0)
        weights = counts / (np.flatnonzero(tested) + 1)  # an octave of steps counts about once

        def cost(swing: Swing) -> float:
            """Minus the log likelihood of a normal error, with each step's scale at its best."""
            sizes = np.where(known, swing(forecasts), 1)
            variances = np.square(errors / sizes).sum(axis=0) / counts
            by_step = np.log(variances) / 2 + np.log(sizes).sum(axis=0) / counts
            return float(np.average(by_step, weights=weights))

        each = [cls(end, span, base, power) for end in ends for base in _BASES for power in _POWERS]
        best = min(each, key=cost)
        # Only the errors of one step ahead are independent, so the evidence counts no more.
        return best if len(next_ones) * (cost(cls()) - cost(best)) > _EVIDENCE else cls()

    def __call__(self, forecasts: np.ndarray) -> np.ndarray:
        return (self.base + abs(forecasts - self.calm) / self.span) ** self.power

    def levelled(self, errors: np.ndarray, forecasts: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """The errors at one size. A leap out of the calm, as at a reopening, is not magnified."""
        return errors / np.maximum(self(forecasts), self(self.calm + _LEAP * (actual - self.calm)))

    def resting(self, y: np.ndarray, season: float, steps: int) -> np.ndarray:
        """The least and the greatest recent value at each next step's phase; NaN unless it rests.

        Solar power rests near 0 at night, and stays there though the forecast may stray.
        """
        latest = same_phase(np.array(len(y) - 1), np.arange(1, steps + 1), round(season))
        rows = latest - round(season) * np.arange(_RESTING_SEASONS)[:, None]
        values = np.where(rows >= 0, y[np.maximum(rows, 0)], np.nan)
        ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        return np.where((abs(ends - self.calm) < _RESTING * self.span).all(axis=0), ends, np.nan)
