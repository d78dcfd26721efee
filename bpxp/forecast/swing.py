"""How errors grow with the forecast, in a series that rests on 0 or crosses it.

No `Power` suits such a series. Errors of one size would be too small for a shop's busy hours, and
would pass the test only by the hours when it is shut.
"""

from dataclasses import dataclass, replace

import numpy as np

_POWERS = (0.25, 0.5, 0.75, 1.0)  # a count's is 0.5, and a percentage error's 1
_BASES = (0.01, 0.03, 0.1, 0.3)  # of the range of the forecasts
_EVIDENCE = 4.0  # in log odds, against errors of one size
_FEWEST_MISSES = 3  # for the exact zeros to be set apart


@dataclass(frozen=True)
class Swing:
    """An error's size is in step with (base + level) ** power.

    The level is 0 at the `least` forecast that was tested, and 1 at `span` above that.
    """

    least: float = 0.0
    span: float = 1.0
    base: float = 1.0
    power: float = 0.0
    shut: float = 0.0  # the chance that a forecast of 0 is exactly right

    @classmethod
    def of(cls, forecasts: np.ndarray, actual: np.ndarray) -> Swing:
        """The likeliest, given forecasts of one step ahead, whose errors are nearly independent."""
        known = ~np.isnan(actual)
        forecasts, actual = forecasts[known], actual[known]
        exact = (forecasts == 0) & (actual == 0)
        errors, rest = (actual - forecasts)[~exact], forecasts[~exact]
        if np.count_nonzero(errors) < _FEWEST_MISSES:
            return cls()
        alike = cls(shut=float(exact.sum() / ((forecasts == 0).sum() + 1)))
        if not np.ptp(rest):
            return alike
        errors /= abs(errors).max()

        def cost(swing: Swing) -> float:
            """Minus the log likelihood of normal errors, with their scale at its best."""
            sizes = swing(rest)
            return len(rest) * np.log(np.mean((errors / sizes) ** 2)) / 2 + np.log(sizes).sum()

        spanned = replace(alike, least=float(rest.min()), span=float(np.ptp(rest)))
        each = (replace(spanned, base=base, power=power) for base in _BASES for power in _POWERS)
        best = min(each, key=cost)
        return best if cost(best) + _EVIDENCE < cost(alike) else alike

    def __call__(self, forecasts: np.ndarray) -> np.ndarray:
        return (self.base + np.maximum(forecasts - self.least, 0) / self.span) ** self.power

    def levelled(self, errors: np.ndarray, forecasts: np.ndarray) -> np.ndarray:
        """The errors at one size. A closed step's 0 says nothing of the others', and is NaN."""
        exact = (forecasts == 0) & (errors == 0) & (self.shut > 0)
        return np.where(exact, np.nan, errors / self(forecasts))

    def widths(self, forecasts: np.ndarray, coverage: float) -> np.ndarray:
        """A factor on the interval about each forecast."""
        return np.where((forecasts == 0) & (self.shut >= coverage), 0, self(forecasts))
