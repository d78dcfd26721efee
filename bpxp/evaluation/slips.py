"""Targets that are plainly mistyped, as opposed to the far end of a long tail."""

import numpy as np

from bpxp.data.arrays import is_sparse
from bpxp.evaluation import decimals
from bpxp.fitted.inputs import standardised
from bpxp.fitted.schema import Matrix

_FEWEST_ROWS, _FEWEST_FOR_A_SHIFT = 20, 10
_MOST_SLIPS, _TAIL = 0.02, 0.1  # of the rows
_MOST_IN_ALL = 200  # more are a part of the data, however large the table
_FEWEST_IN_TAIL = 8
_LEAST_LEAP = 3.0  # from the farthest ordinary value to the nearest slip, as a ratio of distances
_SURPRISE = 12.0  # minus the log of the chance of such a leap, in a tail as long as this one
_FAR = 0.5  # of the other rows' range, for an input to account for a wild target
_SHOULDER = 3.0  # times the median distance from the median
_AS_NEAR = 1.2  # times the least distance, so that both neighbours on a grid count
_MOST_IN_A_CURVE = 2  # measured inputs. With more, many rows lie at an end of one by chance
_MOST_AT_AN_END = 30.0  # times the largest other value, that a curve may leap to with no shoulder
_MOST_LEVELS, _ROWS_A_LEVEL = 12, 3  # of an input that is set, and not measured


def mistyped(x: Matrix, y: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """The rows that have a target far beyond all the rest, with nothing in x to account for it."""
    found = [np.zeros(0, int)]
    for values in () if is_sparse(x) else y.T:
        known = np.flatnonzero(~np.isnan(values))
        if len(known) >= _FEWEST_FOR_A_SHIFT:
            found.append(known[_of_one_target(x, known, values[known], is_category)])
    return np.unique(np.concatenate(found))


def _of_one_target(
    x: np.ndarray, known: np.ndarray, values: np.ndarray, is_category: np.ndarray
) -> np.ndarray:
    most = int(np.clip(_MOST_SLIPS * len(values), 1, _MOST_IN_ALL))
    shifted = decimals.shifted(values, most)
    wild = _wild(values, most) if len(values) >= _FEWEST_ROWS else shifted[:0]
    if not len(odd := np.union1d(shifted, wild)):
        return odd
    z = standardised(x[known])
    steps = np.diff(np.sort(np.delete(z, odd, axis=0), axis=0), axis=0)
    levels = 1 + np.count_nonzero(steps, axis=0)
    is_setting = is_category | (levels <= min(_MOST_LEVELS, len(z) / _ROWS_A_LEVEL))
    is_curve = np.count_nonzero(~is_setting) <= _MOST_IN_A_CURVE
    is_screen = (is_category | (levels <= 2)).all()

    # No other rows surround the end of a curve, or a lone combination in a screen.
    ends = odd[(is_curve & _outside(z, odd, margin=0)) | (is_screen & _alone(z, odd))]
    if len(shifted):
        shifted = shifted[decimals.confirmed(z, values, shifted, np.isin(shifted, ends))]
    within_reach = abs(values[ends]) < _MOST_AT_AN_END * abs(np.delete(values, odd)).max()
    odd = np.union1d(shifted, np.setdiff1d(wild, ends[within_reach]))
    if not len(odd):
        return odd
    set_apart = _outside(z, odd, _FAR) | _own_setting(z, odd, is_setting)
    return odd[~(set_apart | _on_a_peak(z, values, odd))]


def _wild(values: np.ndarray, most: int) -> np.ndarray:
    """The few beyond a leap in the distance from the median.

    In a tail that falls as a power, k log(d_k / d_k+1) for the k-th greatest distance is drawn from
    one exponential distribution (Hill 1975). Its mean is taken from the distances that follow.
    """
    distances = abs(values - np.median(values))
    tail = max(_FEWEST_IN_TAIL, int(_TAIL * len(values)))
    order = np.argsort(-distances, kind="stable")[: most + tail + 1]
    if not distances[order[-1]] > 0:  # most values are equal, so there is no scale to judge by
        return order[:0]
    leaps = -np.diff(np.log(distances[order]))
    spacings = np.arange(1, len(order)) * leaps
    usual = spacings[most:].mean()
    beyond = (leaps[:most] > np.log(_LEAST_LEAP)) & (spacings[:most] > _SURPRISE * usual)
    return order[: np.flatnonzero(beyond).max(initial=-1) + 1]


def _outside(z: np.ndarray, wild: np.ndarray, margin: float) -> np.ndarray:
    """Whether each wild row lies beyond the others in some column, by this share of their range."""
    ordinary = np.delete(z, wild, axis=0)
    low, high = ordinary.min(axis=0), ordinary.max(axis=0)
    beyond = np.maximum(z[wild] - high, low - z[wild])
    return (beyond > margin * (high - low)).any(axis=1)


def _alone(z: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """Whether no other row has each wild row's inputs."""
    return np.array([(z == row).all(axis=1).sum() == 1 for row in z[wild]])


def _own_setting(z: np.ndarray, wild: np.ndarray, is_setting: np.ndarray) -> np.ndarray:
    """Whether each wild row has a setting that only wild rows have, as a control does."""
    ordinary, own = np.delete(z, wild, axis=0), []
    for row in z[wild]:
        is_set = is_setting | ((z == row).sum(axis=0) > 1)
        own.append((is_set & (ordinary != row).all(axis=0)).any())
    return np.array(own)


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
