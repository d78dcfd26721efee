"""Steps of a season that are always 0 or always blank, as a shop's Sundays are."""

import numpy as np
from scipy.special import bdtrc

_CYCLES = 8  # the latest, that are looked at
_FEWEST_SHUT = 3  # of those. It may have been open in one
_IN_A_ROW, _SELDOM = 6, 0.15  # cycles that suffice, beside this share of zeros at the other steps
_BY_CHANCE = 0.01  # that some step would seem closed, were the zeros and blanks scattered
_LONGEST = 1100  # steps in a season: a week of ten-minute ones
_LONGEST_TO_FIND = 31


def applied(
    forecasts: np.ndarray, y: np.ndarray, origins: np.ndarray, seasons: tuple[float, ...]
) -> np.ndarray:
    """(..., origins, steps, targets), with 0 or NaN at each closed step, as its history has."""
    for season in (int(each) for each in seasons if each % 1 == 0 and each <= _LONGEST):
        closed, blank = _closed(y, origins, season)
        phases = np.arange(forecasts.shape[-2]) % season
        forecasts = np.where(closed[:, phases], np.where(blank, np.nan, 0)[:, phases], forecasts)
    return forecasts


def season_of_blanks(y: np.ndarray) -> tuple[float, ...]:
    """The shortest in which some step is always blank, if there is one."""
    for season in range(2, _LONGEST_TO_FIND + 1):
        closed, blank = _closed(y, np.array([len(y) - 1]), season)
        if (closed & blank).any():
            return (float(season),)
    return ()


def _closed(y: np.ndarray, origins: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks (origins, season, targets): which next steps are closed, and which are mostly blank."""
    rows = origins[:, None] - np.arange(_CYCLES * season)[::-1]
    rows = rows.reshape(len(origins), _CYCLES, season)
    values, begun = y[np.maximum(rows, 0)], rows[..., None] >= (~np.isnan(y)).argmax(axis=0)
    zero, blank = begun & (values == 0), begun & np.isnan(values)
    shut, cycles = (zero | blank).sum(axis=1), begun.sum(axis=1)
    nearly_always = (shut >= cycles - 1) & (shut >= _FEWEST_SHUT)
    running = zero[:, -_IN_A_ROW:].all(axis=1) | blank[:, -_IN_A_ROW:].all(axis=1)
    others = ~(nearly_always | running)
    seen = (cycles * others).sum(axis=1, keepdims=True)
    share = ((shut * others).sum(axis=1, keepdims=True) + 0.5) / (seen + 1)  # Jeffreys's estimate
    unlikely = season * bdtrc(shut - 1, cycles, share) < _BY_CHANCE
    closed = (nearly_always & unlikely) | (running & (share < _SELDOM))
    return closed, blank.sum(axis=1) > zero.sum(axis=1)
