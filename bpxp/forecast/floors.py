"""Whether a series that has never been negative can be: sales cannot, but a temperature can."""

from enum import Enum, auto

import numpy as np
from scipy.special import log_ndtr

_ROWS = 1500  # the latest, that are judged
_FEWEST_CHANGES, _FEWEST_SEASONAL_CHANGES = 3, 8  # from one row, or one season, to the next
# In log odds: that it would have stayed above 0 by chance; and that its changes shrink with it.
_BOUNCED, _CLEARLY = 3.0, 2.0
_POISSON_LIKE = (0.5, 10.0)  # a count's variance, over its mean
# A steady fall lasts so many rows, and has this correlation with time. Its line reaches 0 within so
# many times as long again.
_SHORTEST_FALL, _STEADY, _SOON = 8, -0.7, 2.0
_EXACT = 1e-9  # of the largest value: changes that differ by less are alike


class Floor(Enum):
    FIRM = auto()  # neither the forecast nor its interval goes below 0
    UNCLEAR = auto()  # only the interval does
    NONE = auto()


def judge(y: np.ndarray, seasons: tuple[float, ...]) -> Floor:
    """From one target's history, which has NaN in its gaps."""
    if (y < 0).any():
        return Floor.NONE
    if (y == 0).sum() > 1 or not (y[-_ROWS:] > 0).any():
        return Floor.FIRM
    y = y[-_ROWS:]
    whole, top = not (y % 1 > 0).any(), float(np.nanmax(y))
    y = y / top
    fewest = {round(season): _FEWEST_SEASONAL_CHANGES for season in seasons[:1]} | {
        1: _FEWEST_CHANGES
    }
    each = [(lag, *_pairs(y, lag)) for lag in sorted(fewest)]
    if not (each := [pairs for pairs in each if len(pairs[1]) >= fewest[pairs[0]]]):
        return Floor.FIRM if whole else Floor.UNCLEAR
    lag, before, after = min(each, key=lambda pairs: np.var(pairs[2] - pairs[1]))
    drift, noise = np.mean(after - before), max(np.std(after - before), _EXACT)
    shrinks = _odds_of_shrinking(before, after)
    if shrinks > _CLEARLY or -log_ndtr((before + drift) / noise).sum() > _BOUNCED:
        return Floor.FIRM
    if not _falls(y, lag):
        return Floor.FIRM if whole else Floor.UNCLEAR
    dispersion = top * noise**2 / 2 / np.mean(after)
    counts = whole and _POISSON_LIKE[0] < dispersion < _POISSON_LIKE[1] and shrinks > -_CLEARLY
    return Floor.FIRM if counts else Floor.NONE


def may_cross(y: np.ndarray, seasons: tuple[float, ...]) -> bool:
    """Whether it is falling to 0, or has come down to within its own range of it, with no floor."""
    floor, known = judge(y, seasons), y[~np.isnan(y)]
    is_near = known[-1] < min(np.ptp(known), np.median(known))
    return floor is Floor.NONE or (floor is Floor.UNCLEAR and bool(is_near))


def _pairs(y: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    both = ~np.isnan(y[:-lag] + y[lag:])
    return y[:-lag][both], y[lag:][both]


def _odds_of_shrinking(before: np.ndarray, after: np.ndarray) -> float:
    """The log odds that changes are alike in square roots or in logs, and not as they stand."""
    positive = (before > 0) & (after > 0)
    if not positive.any():
        return 0.0
    before, after = before[positive], after[positive]
    level = np.exp(np.log((before + after) / 2).mean())
    changes = [
        after - before,
        2 * np.sqrt(level) * (np.sqrt(after) - np.sqrt(before)),
        level * np.log(after / before),
    ]
    plain, *curved = np.maximum(np.std(changes, axis=1), _EXACT)
    return float((len(after) - 1) * np.log(plain / min(curved)))


def _falls(y: np.ndarray, lag: int) -> bool:
    """Steadily towards 0, over all the rows or their last half, quarter and so on."""
    rows = np.flatnonzero(~np.isnan(y))
    values = np.convolve(y[rows], np.ones(lag) / lag, "valid")
    rows, count = rows[lag - 1 :], len(values)
    while count >= min(_SHORTEST_FALL, len(values)) and count > 2:
        t, v = rows[-count:] - rows[-1], values[-count:]
        slope, now = np.polyfit(t, v, 1)
        if slope * t.std() < _STEADY * v.std() - _EXACT and now < _SOON * slope * t[0]:
            return True
        count //= 2
    return False


def floored(
    values: np.ndarray,
    y: np.ndarray,
    origins: np.ndarray,
    seasons: tuple[float, ...],
    allow_negative: bool | None,
    is_interval: bool = False,
) -> np.ndarray:
    """(..., origins, steps, targets), each held at 0 as the history up to its origin bears out.

    `allow_negative` overrules that, unless it is None. What has been negative is never held.
    """
    if allow_negative:
        return values
    holds = (Floor.FIRM,) if is_interval else (Floor.FIRM, Floor.UNCLEAR)
    below = (values < 0).any(axis=-2).reshape(-1, len(origins), y.shape[1]).any(axis=0)
    below &= ~np.logical_or.accumulate(y < 0)[origins]
    if allow_negative is None:
        for i, j in np.argwhere(below):
            below[i, j] = judge(y[: origins[i] + 1, j], seasons) in holds
    return np.where(below[:, None], np.maximum(values, 0), values)
