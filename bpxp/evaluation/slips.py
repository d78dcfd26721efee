"""Targets that are plainly mistyped, as opposed to the far end of a long tail."""

import numpy as np
import scipy  # which loads its parts on first use

from bpxp.data.arrays import is_sparse
from bpxp.fitted.inputs import standardised
from bpxp.fitted.schema import Matrix

_FEWEST_ROWS, _FEWEST_FOR_A_SHIFT = 20, 10
# In decades: the others must lie within a factor of six, and a slip 3.5 times beyond them all.
_ONE_ORDER, _CLEAR_GAP = 0.8, 0.55
_FITS_BACK, _SHIFT_SURPRISE = 3, 6  # deviations of the others' logs: once corrected, and as it is
# In deviations of the others about their plane: a true value near zero is far off only in logs.
_PLAIN_SURPRISE = 5.0
_ROWS_PER_SLOPE = 2  # with fewer, the plane is taken to be level
_BENDS = 4.0  # Student's t, past which the others plainly rise or fall towards a row
_MOST_SLIPS, _TAIL = 0.02, 0.1  # of the rows
_FEWEST_IN_TAIL = 8
_LEAST_LEAP = 3.0  # from the farthest ordinary value to the nearest slip, as a ratio of distances
_SURPRISE = 12.0  # minus the log of the chance of such a leap, in a tail as long as this one
_FAR = 0.5  # of the other rows' range, for an input to account for a wild target
_MOST_IN_ALL = 200  # more are a part of the data, however large the table


def mistyped(x: Matrix, y: np.ndarray) -> np.ndarray:
    """The rows that have a target far beyond all the rest, with nothing in x to account for it."""
    found = [np.zeros(0, int)]
    for values in () if is_sparse(x) else y.T:
        known = np.flatnonzero(~np.isnan(values))
        wild = _shifted(values[known]) if len(known) >= _FEWEST_FOR_A_SHIFT else known[:0]
        if len(wild):
            wild = wild[_off_the_plane(x[known], values[known], wild)]
        if len(known) >= _FEWEST_ROWS:
            wild = np.union1d(wild, _wild(values[known]))
        if len(wild):
            found.append(known[wild[~_explained(x[known], wild)]])
    return np.unique(np.concatenate(found))


def _shifted(values: np.ndarray) -> np.ndarray:
    """The few whose decimal point has slipped, among positive values of one order of magnitude."""
    if values.min() <= 0:
        return np.zeros(0, int)
    decades = np.log10(values / np.median(values))
    shifts = np.rint(decades)
    rest, odd = decades[shifts == 0], np.flatnonzero(shifts)
    if len(odd) > np.clip(_MOST_SLIPS * len(values), 1, _MOST_IN_ALL) or np.ptp(rest) > _ONE_ORDER:
        return odd[:0]
    fits_back = abs((decades - shifts)[odd] - rest.mean()) <= _FITS_BACK * rest.std()
    surprising = abs(decades[odd]) > _SHIFT_SURPRISE * rest.std()
    apart = np.maximum(decades[odd] - rest.max(), rest.min() - decades[odd]) > _CLEAR_GAP
    return odd if (fits_back & surprising & apart).all() else odd[:0]


def _off_the_plane(x: np.ndarray, values: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """Whether each odd row is far from the least-squares plane through the other rows.

    One that they bend towards is not: it is the top of a peak, or the bottom of a bowl.
    """
    others, z = np.isin(np.arange(len(x)), odd, invert=True), standardised(x)
    terms = np.ones((len(x), 1))
    if others.sum() >= _ROWS_PER_SLOPE * x.shape[1]:
        terms = np.hstack([terms, z])
    columns = np.column_stack([values, scipy.spatial.distance.cdist(z, z[odd])])
    slopes, _, rank, _ = np.linalg.lstsq(terms[others], columns[others])
    left, spare = columns - terms @ slopes, others.sum() - rank
    misses, distances = left[:, 0], left[others, 1:]
    size = np.linalg.norm(misses[others])
    # The partial correlation r of the targets with nearness has t = r sqrt((spare - 1) / (1 - r²)).
    least_r = _BENDS / np.sqrt(spare - 1 + _BENDS**2)
    towards = -np.sign(misses[odd]) * (misses[others] @ distances)
    bend = towards > least_r * size * np.linalg.norm(distances, axis=0)
    return ~bend & (abs(misses[odd]) > _PLAIN_SURPRISE * size / np.sqrt(spare))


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


def _explained(x: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """Whether each such row's inputs set it apart too.

    They do if it is far out in some column, if it shares a value with wild rows alone, or if the
    nearest row is wild as well, as on a narrow peak.
    """
    z = standardised(x)
    explained, ordinary = [], np.isin(np.arange(len(z)), wild, invert=True)
    low, high = np.quantile(z[ordinary], [0, 1], axis=0)
    for row in wild:
        far = (z[row] - high > _FAR * (high - low)) | (low - z[row] > _FAR * (high - low))
        same = z == z[row]
        theirs = (same.sum(axis=0) > 1) & ~same[ordinary].any(axis=0)
        distances = np.square(z - z[row]).sum(axis=1)
        distances[row] = np.inf
        beside = distances[~ordinary].min() < distances[ordinary].min()
        explained.append(far.any() or theirs.any() or beside)
    return np.array(explained)
