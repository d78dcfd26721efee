"""Steps of a season that are always 0 or always blank, as a shop's Sundays are."""

import numpy as np
from scipy.special import bdtrc

from bpxp.forecast.series import Series, same_phase

_CYCLES = 8  # the latest, that are looked at
_FEWEST_SHUT = 3  # of those. It may have been open in one
_IN_A_ROW, _SELDOM = 6, 0.15  # cycles that suffice, beside this share of zeros at the other steps
_BY_CHANCE = 0.01  # that some step would seem closed, were the zeros and blanks scattered
_LONGEST = 1100  # steps in a season: a week of ten-minute ones
_LONGEST_TO_FIND = 31
_LATEST_CYCLES = 3  # so that one holiday does not hide a weekly opening
_NEARLY_ALL = 0.8  # of the shut steps, and of the open ones, for a driver to tell them apart


def applied(
    forecasts: np.ndarray, series: Series, origins: np.ndarray, seasons: tuple[float, ...]
) -> np.ndarray:
    """(..., origins, steps, targets), with 0 or NaN at each closed step, as its history has."""
    y, steps = series.y, np.arange(1, forecasts.shape[-2] + 1)
    whole = [int(each) for each in seasons if each % 1 == 0 and each <= _LONGEST]
    is_open, on = abs(y) > 0, _switched_on(series, int(origins.min()) + 1)
    shut_anyway = on[: len(y)] & ~is_open
    on_ahead = on[np.minimum(origins[:, None] + steps, len(on) - 1)]
    for season in whole:
        closed, blank = (mask[:, (steps - 1) % season] for mask in _closed(y, origins, season))
        for longer in (each for each in whole if each > season and each % season == 0):
            closed &= ~_usually(is_open, origins, steps, longer)  # as on Friday evenings
        if on_ahead.any():
            closed &= ~on_ahead | _usually(shut_anyway, origins, steps, season)
        forecasts = np.where(closed, np.where(blank, np.nan, 0), forecasts)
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


def _usually(mask: np.ndarray, origins: np.ndarray, steps: np.ndarray, season: int) -> np.ndarray:
    """(origins, steps, targets): whether it held at that phase in most of the latest seasons."""
    latest = same_phase(origins[:, None], steps, season)
    rows = latest - season * np.arange(_LATEST_CYCLES)[:, None, None]
    seen = (rows >= 0)[..., None]
    held = seen & mask[np.maximum(rows, 0)]
    return 2 * held.sum(axis=0) > seen.sum(axis=0)


def _switched_on(series: Series, known: int) -> np.ndarray:
    """For each row of x and each target, whether a driver such as the opening hours says "open".

    In the rows that are `known`, such a driver has one value when shut, and others when open.
    """
    past = series.before(known)
    on = np.zeros((len(series.x), past.y.shape[1]), bool)
    for target, values in enumerate(past.y.T):
        is_open = abs(values) > 0
        is_shut = ~is_open & np.logical_or.accumulate(~np.isnan(values))
        if is_open.any() and is_shut.any():
            off = np.median(past.x[is_shut], axis=0)
            agrees = (past.x == off) == is_shut[:, None]
            shares = np.minimum(agrees[is_shut].mean(axis=0), agrees[is_open].mean(axis=0))
            if len(switches := np.flatnonzero(shares >= _NEARLY_ALL)):
                on[:, target] = (series.x[:, switches] != off[switches]).all(axis=1)
    return on
