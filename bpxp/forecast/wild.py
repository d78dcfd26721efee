"""Values that are probably mistyped: a slipped decimal point, a stray 0, or one beyond all else."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bpxp.forecast.series import Series

_RANGES = 2.0  # of the other values, that one must lie beyond them by
_FEWEST, _FEWEST_DISTINCT = 20, 8  # others. Fewer show too little of what is possible

_NEIGHBOURS = 7  # whose median is the level. Three slips in a row do not move it
# In logs, from that level: a slip is over 4.5 times off, and near a power of ten if it is too
# high. Nearly all the other values must be within about twice, and near it they must change slowly.
_FAR, _NEAR_A_DECADE, _TAME, _NEARLY_ALL, _SLOWLY = 1.5, 0.35, 0.75, 0.99, 0.3
_SUNK = 0.3  # of its highest level so far. Below that, noise alone may take a series to 0
_FEW, _FEW_SHARE = 3, 0.05  # of the values. More are a habit of the series
_CYCLES_TO_ADJUST = 3  # that show a season's shape in spite of a slip
_USUAL_SEASONS = (4, 7, 12, 24, 52)  # for a series whose own are not yet known
_USUAL_DRIVERS = (0.05, 0.95)  # quantiles


def wild(series: Series, hindsight: int, seasons: tuple[float, ...] | None) -> np.ndarray:
    """A mask like y. The first so many rows are held against each other, and later ones only
    against those before them. So a leap counts from the second value that bears it out.
    """
    mask = np.zeros(series.y.shape, bool)
    for j, column in enumerate(series.y.T):
        rows = np.flatnonzero(~np.isnan(column))
        early = int(np.searchsorted(rows, hindsight))
        if len(np.unique(column[rows[:early]])) <= _FEWEST_DISTINCT:
            continue
        slips = _slips(column[rows], rows, series.x[rows], early, seasons)
        mask[rows[slips], j] = True
        rows, early = rows[~slips], int((~slips[:early]).sum())
        if early > _FEWEST:
            mask[rows, j] = _beyond_the_rest(column[rows], early)
    return mask


def _beyond_the_rest(values: np.ndarray, early: int) -> np.ndarray:
    low, high = (np.roll(each.accumulate(values), 1) for each in (np.minimum, np.maximum))
    least, next_least, next_most, most = np.sort(values[:early])[[0, 1, -2, -1]]
    low[:early] = np.where(values[:early] == least, next_least, least)
    high[:early] = np.where(values[:early] == most, next_most, most)
    return np.maximum(values - high, low - values) > _RANGES * (high - low)


def _slips(
    values: np.ndarray,
    rows: np.ndarray,
    x: np.ndarray,
    early: int,
    seasons: tuple[float, ...] | None,
) -> np.ndarray:
    """The few values of a steady, positive series that are 0, or about ten times off."""
    none, positive = np.zeros(len(values), bool), values > 0
    if (values[:early] < 0).any():
        return none
    off, steady = _from_the_level(values, rows, early, seasons)
    far = abs(off) > _FAR
    if not far.any() or np.quantile(abs(off[:early][~far[:early]]), _NEARLY_ALL) > _TAME:
        return none
    usual = x[:early][~far[:early]]  # the drivers, beside ordinary values
    far &= ~_recurs(far, rows, early, seasons)
    count, seen = np.cumsum(far), np.maximum(np.arange(1, len(far) + 1), early)
    far &= count[seen - 1] <= np.maximum(_FEW, _FEW_SHARE * seen)

    # With nothing after it to show otherwise, the second in a row is believed.
    if far[early - 2 : early].all():
        far[np.flatnonzero(~far[:early])[-1] : early] = False
    far[early:] &= abs(off[early - 1 : -1]) <= _FAR

    decades = np.where(positive, off, 0) / np.log(10)
    mistyped = (off < 0) | (abs(decades - decades.round()) * np.log(10) < _NEAR_A_DECADE)

    # A driver at an unusual value, such as a holiday's mark, may be the cause.
    low, high = np.quantile(usual, _USUAL_DRIVERS, axis=0)
    low, high = low - (high - low) / 2, high + (high - low) / 2
    driven = (x < np.maximum(low, usual.min(axis=0))) | (x > np.minimum(high, usual.max(axis=0)))
    return far & mistyped & steady & ~driven.any(axis=1) & (values >= 0)


def _from_the_level(
    values: np.ndarray, rows: np.ndarray, early: int, seasons: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The log of each value over its neighbours', and whether those change slowly."""
    positive = values > 0
    logs, known = np.log(values[positive]), int(positive[:early].sum())
    season = int(seasons[0]) if seasons and seasons[0] % 1 == 0 else 1
    if season > 1 and early >= _CYCLES_TO_ADJUST * season:
        phases = rows[positive] % season
        swings = logs[:known] - _running_median(logs[:known], known, max(season | 1, _NEIGHBOURS))
        for phase in np.unique(phases[:known]):
            logs[phases == phase] -= np.median(swings[phases[:known] == phase])
    off, level = np.full(len(values), -np.inf), _running_median(logs, known, _NEIGHBOURS)
    off[positive] = logs - level
    mended = np.where(abs(logs - level) > _FAR, level, logs)
    changes = _running_median(abs(np.diff(mended, prepend=mended[1])), known, _NEIGHBOURS)
    latest = np.maximum(np.cumsum(positive) - 1, 0)
    runs_out = ~positive & (off[positive][latest] < -_TAME)  # as in 3, 2, 1, 0
    highest = np.maximum.accumulate(level)
    highest[:_NEIGHBOURS] = level[:known].max()  # a series may well start from nothing
    runs_out |= (off < 0) & (level < highest + np.log(_SUNK))[latest]
    return off, (changes[latest] < _SLOWLY) & ~runs_out


def _running_median(values: np.ndarray, early: int, width: int) -> np.ndarray:
    """Of those around each of the first so many, and of those up to each later one."""
    around = sliding_window_view(np.pad(values[:early], width // 2, "reflect"), width)
    up_to = sliding_window_view(np.pad(values, (width - 1, 0), "edge"), width)[early:]
    return np.median(np.vstack([around, up_to]), axis=1)


def _recurs(
    far: np.ndarray, rows: np.ndarray, early: int, seasons: tuple[float, ...] | None
) -> np.ndarray:
    """Which have their like a season away, as holidays do; or may yet prove to."""
    at, recurs = rows[far], np.zeros(len(far), bool)
    in_hindsight, lengths = at[at <= rows[early - 1]], seasons or ()
    if seasons is None:
        gaps = np.diff(in_hindsight)
        lengths = (*_USUAL_SEASONS, *np.unique(gaps[1:][(gaps[1:] == gaps[:-1]) & (gaps[1:] > 1)]))
    for lag in {round(whole(each)) for each in lengths for whole in (np.floor, np.ceil)}:
        like = np.isin(at - lag, at) | np.isin(at + lag, in_hindsight)
        habit = np.intersect1d(in_hindsight, in_hindsight + lag)  # which may have missed a turn
        like |= np.isin(at - 2 * lag, habit) | np.isin(at + 3 * lag, habit)
        if lag in lengths:  # a whole number, so that a habit keeps its phase
            like &= _lasting(far[:early], rows[:early], lag)[at % lag] | (at > rows[early - 1])
        recurs[far] |= like
    if seasons:
        recurs[far] |= (at - seasons[0] < rows[0]) & (at + seasons[0] > rows[early - 1])
    return recurs


def _lasting(far: np.ndarray, rows: np.ndarray, season: int) -> np.ndarray:
    """The phases that were far off in most seasons, or in the latest. Others were by chance."""
    lasting = 2 * np.bincount(rows % season, far, season) > np.bincount(rows % season, None, season)
    lasting[rows[far & (rows > rows[-1] - season)] % season] = True
    return lasting
