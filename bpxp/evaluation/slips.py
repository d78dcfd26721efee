"""Targets that are plainly mistyped, as opposed to the far end of a long tail."""

import numpy as np

from bpxp.data.arrays import is_sparse, some_rows
from bpxp.fitted.inputs import standardised
from bpxp.fitted.schema import Matrix

_FEWEST_ROWS, _FEWEST_FOR_A_SHIFT = 20, 10
# In decades: the others must lie within a factor of six, and a slip 3.5 times beyond them all.
_ONE_ORDER, _CLEAR_GAP = 0.8, 0.55
_FITS_BACK, _SHIFT_SURPRISE = 3, 6  # deviations of the others' logs: once corrected, and as it is
# In deviations of the others about their plane: a true value near zero is far off only in logs.
_FITS_THE_PLANE, _PLAIN_SURPRISE = 4.0, 5.0
_ROUNDING = 1e-6  # of a value, which is all the room that an exact plane leaves
_MOST_FOR_A_PLANE = 2000  # rows, to bound the time
_ROWS_PER_SLOPE = 2  # with fewer, the plane is taken to be level
# The others bend towards a row if a cone about it rises by so many deviations, and by this share of
# the way to it.
_BENDS, _LEAST_RISE = 2.0, 0.05
_MOST_SLIPS, _TAIL = 0.02, 0.1  # of the rows
_FEWEST_IN_TAIL = 8
_LEAST_LEAP = 3.0  # from the farthest ordinary value to the nearest slip, as a ratio of distances
_SURPRISE = 12.0  # minus the log of the chance of such a leap, in a tail as long as this one
_FAR = 0.5  # of the other rows' range, for an input to account for a wild target
_SHOULDER = 3.0  # times the median distance from the median
_AS_NEAR = 1.2  # times the least distance, so that both neighbours on a grid count
_MOST_IN_A_CURVE = 2  # measured inputs. With more, many rows lie at an end of one by chance
_MOST_LEVELS, _ROWS_A_LEVEL = 12, 3  # of an input that is set, and not measured
_MOST_IN_ALL = 200  # more are a part of the data, however large the table


def mistyped(x: Matrix, y: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """The rows that have a target far beyond all the rest, with nothing in x to account for it."""
    found = [np.zeros(0, int)]
    for values in () if is_sparse(x) else y.T:
        known = np.flatnonzero(~np.isnan(values))
        wild = _shifted(values[known]) if len(known) >= _FEWEST_FOR_A_SHIFT else known[:0]
        if len(wild):
            wild = wild[_mended_by_a_shift(standardised(x[known]), values[known], wild)]
        if len(known) >= _FEWEST_ROWS:
            wild = np.union1d(wild, _wild(values[known]))
        if len(wild):
            z = standardised(x[known])
            true = _set_apart(z, wild, is_category) | _on_a_peak(z, values[known], wild)
            found.append(known[wild[~true]])
    return np.unique(np.concatenate(found))


def _decades(values: np.ndarray) -> np.ndarray:
    return np.log10(values / np.median(values))


def _shifted(values: np.ndarray) -> np.ndarray:
    """The few whose decimal point has slipped, among positive values of one order of magnitude."""
    if values.min() <= 0:
        return np.zeros(0, int)
    decades = _decades(values)
    shifts = np.rint(decades)
    rest, odd = decades[shifts == 0], np.flatnonzero(shifts)
    if len(odd) > np.clip(_MOST_SLIPS * len(values), 1, _MOST_IN_ALL) or np.ptp(rest) > _ONE_ORDER:
        return odd[:0]
    fits_back = abs((decades - shifts)[odd] - rest.mean()) <= _FITS_BACK * rest.std()
    surprising = abs(decades[odd]) > _SHIFT_SURPRISE * rest.std()
    apart = np.maximum(decades[odd] - rest.max(), rest.min() - decades[odd]) > _CLEAR_GAP
    return odd if (fits_back & surprising & apart).all() else odd[:0]


def _mended_by_a_shift(z: np.ndarray, values: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """Whether each odd row is far from the plane through the others, and near it once corrected.

    One that they bend towards does not count: it is the top of a peak, or the bottom of a bowl.
    """
    others = np.delete(np.arange(len(z)), odd)
    others = others[some_rows(len(others), _MOST_FOR_A_PLANE)]
    rows, n = np.append(others, odd), len(others)
    terms = np.ones((len(rows), 1))
    if n >= _ROWS_PER_SLOPE * z.shape[1]:
        terms = np.hstack([terms, z[rows]])
    # What the plane leaves of the targets, and of the distances from each odd row.
    distances = (np.linalg.norm(z[rows] - z[row], axis=1) for row in odd)
    columns, inverse = np.column_stack([values[rows], *distances]), np.linalg.pinv(terms[:n])
    left = columns - terms @ (inverse @ columns[:n])
    errors, misses, around, at_row = left[:n, 0], left[n:, 0], left[:n, 1:], left[n:, 1:].diagonal()
    spare, leverage = n - terms.shape[1], np.square(terms[n:] @ inverse).sum(axis=1)

    # A new value misses a least-squares fit by s sqrt(1 + h), where h is its leverage.
    corrected = (values / 10 ** _decades(values).round())[odd]
    doubt = np.maximum(np.sqrt(errors @ errors / spare * (1 + leverage)), _ROUNDING * corrected)
    fits_back = abs(misses + corrected - values[odd]) < _FITS_THE_PLANE * doubt

    # A cone about the row is one more term: the distance from it.
    spread = np.square(around).sum(axis=0) + _ROUNDING**2
    slope = errors @ around / spread
    variance = np.square(errors[:, None] - slope * around).sum(axis=0) / (spare - 1)
    cone_doubt = np.sqrt(variance * (1 + leverage + at_row**2 / spread))
    rise = np.sign(misses) * slope * at_row
    bends = rise > np.maximum(_BENDS * cone_doubt, _LEAST_RISE * abs(misses))
    return (abs(misses) > _PLAIN_SURPRISE * doubt) & fits_back & ~bends


def _wild(values: np.ndarray) -> np.ndarray:
    """The few beyond a leap in the distance from the median.

    In a tail that falls as a power, k log(d_k / d_k+1) for the k-th greatest distance is drawn from
    one exponential distribution (Hill 1975). Its mean is taken from the distances that follow.
    """
    distances = abs(values - np.median(values))
    most = int(np.clip(_MOST_SLIPS * len(values), 1, _MOST_IN_ALL))
    tail = max(_FEWEST_IN_TAIL, int(_TAIL * len(values)))
    order = np.argsort(-distances, kind="stable")[: most + tail + 1]
    if not distances[order[-1]] > 0:  # most values are equal, so there is no scale to judge by
        return order[:0]
    leaps = -np.diff(np.log(distances[order]))
    spacings = np.arange(1, len(order)) * leaps
    usual = spacings[most:].mean()
    beyond = (leaps[:most] > np.log(_LEAST_LEAP)) & (spacings[:most] > _SURPRISE * usual)
    return order[: np.flatnonzero(beyond).max(initial=-1) + 1]


def _set_apart(z: np.ndarray, wild: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """Whether each wild row's inputs are unusual too.

    They are if it is far out in some column, or at an end of a curve; or if it has a setting that
    only wild rows have, as a control does.
    """
    ordinary = np.delete(z, wild, axis=0)
    low, high = ordinary.min(axis=0), ordinary.max(axis=0)
    steps = np.diff(np.sort(ordinary, axis=0), axis=0)
    levels = 1 + np.count_nonzero(steps, axis=0)
    is_setting = is_category | (levels <= min(_MOST_LEVELS, len(z) / _ROWS_A_LEVEL))
    is_curve = np.count_nonzero(~is_setting) <= _MOST_IN_A_CURVE
    margin = 0 if is_curve else _FAR * (high - low)
    apart = []
    for row in z[wild]:
        far = (row > high + margin) | (row < low - margin)
        is_set = is_setting | ((z == row).sum(axis=0) > 1)
        theirs = is_set & (ordinary != row).all(axis=0)
        apart.append(far.any() or theirs.any())
    return np.array(apart)


def _on_a_peak(z: np.ndarray, values: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """Whether each wild row has a shoulder: a nearest row that is wild too, or the next highest."""
    is_wild, heights = np.isin(np.arange(len(z)), wild), values - np.median(values)
    least_shoulder = _SHOULDER * np.median(abs(heights))
    on_a_peak = []
    for row in wild:
        distances = np.linalg.norm(z - z[row], axis=1)
        distances[row] = np.inf
        towards = np.where(is_wild, -np.inf, np.sign(heights[row]) * heights)
        next_highest = towards.argmax()
        beside = distances[next_highest] <= _AS_NEAR * distances.min()
        shoulder = beside and towards[next_highest] > least_shoulder
        on_a_peak.append(shoulder or distances[is_wild].min() < distances[~is_wild].min())
    return np.array(on_a_peak)
