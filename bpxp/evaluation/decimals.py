"""Targets whose decimal point has slipped: a power of ten off, and ordinary once that is undone."""

from typing import NamedTuple

import numpy as np

from bpxp.data.arrays import some_rows

# In decades: the others must lie within a factor of six, and a slip 3.5 times beyond them all.
_ONE_ORDER, _CLEAR_GAP = 0.8, 0.55
_FITS_BACK, _SHIFT_SURPRISE = 3, 6  # deviations of the others' logs: once corrected, and as it is
# Likewise about their plane: a true value near zero is far off only in logs.
_FITS_THE_PLANE, _PLAIN_SURPRISE = 4.0, 5.0
# A row that no others surround may well be a curve's start, or a screen's one hit. It is a slip
# only if the plane predicts it to within this share, so that it would seldom fit by chance.
_CLOSELY_IF_LOW, _CLOSELY_IF_HIGH = 0.05, 0.1
_ROUNDING = 1e-6  # of a value, which is all the room that an exact plane leaves
_MOST_FOR_A_PLANE = 2000  # rows, to bound the time
_ROWS_PER_SLOPE = 2  # with fewer, the plane is taken to be level
# The others bend towards a row if a cone about it rises by so many deviations, and by this share of
# the way to it.
_BENDS, _LEAST_RISE = 2.0, 0.05


def shifted(values: np.ndarray, most: int) -> np.ndarray:
    """The few that are a power of ten off, among positive values of one order of magnitude."""
    if values.min() <= 0:
        return np.zeros(0, int)
    decades = _decades(values)
    shifts = np.rint(decades)
    rest, odd = decades[shifts == 0], np.flatnonzero(shifts)
    if len(odd) > most or np.ptp(rest) > _ONE_ORDER:
        return odd[:0]
    fits_back = abs((decades - shifts)[odd] - rest.mean()) <= _FITS_BACK * rest.std()
    surprising = abs(decades[odd]) > _SHIFT_SURPRISE * rest.std()
    apart = np.maximum(decades[odd] - rest.max(), rest.min() - decades[odd]) > _CLEAR_GAP
    return odd if (fits_back & surprising & apart).all() else odd[:0]


def confirmed(z: np.ndarray, values: np.ndarray, odd: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whether each odd row is far from the plane through the others, and near it once corrected.

    z holds the standardised inputs, and `ends` marks the odd rows that no others surround.
    """
    plane = _Plane.through_the_others(z, odd)
    errors, misses = plane.residuals(values[plane.rows])
    corrected = values[odd] / 10 ** _decades(values)[odd].round()
    # A new value misses a least-squares fit by s sqrt(1 + h), where h is its leverage.
    doubt = np.sqrt(errors @ errors / plane.freedom * (1 + plane.leverage))
    doubt = np.maximum(doubt, _ROUNDING * corrected)
    far = abs(misses) > _PLAIN_SURPRISE * doubt
    fits_back = abs(misses + corrected - values[odd]) < _FITS_THE_PLANE * doubt
    closely = doubt < np.where(misses < 0, _CLOSELY_IF_LOW, _CLOSELY_IF_HIGH) * corrected
    return far & fits_back & (closely | ~ends) & ~_bend_towards(z, values, odd, plane)


def _decades(values: np.ndarray) -> np.ndarray:
    return np.log10(values / np.median(values))


class _Plane(NamedTuple):
    """Least squares on some rows, which then predicts the odd ones."""

    rows: np.ndarray  # the others, and then the odd ones
    terms: np.ndarray  # for each of those rows
    inverse: np.ndarray  # the pseudo-inverse of the others' terms

    @classmethod
    def through_the_others(cls, z: np.ndarray, odd: np.ndarray) -> _Plane:
        others = np.delete(np.arange(len(z)), odd)
        others = others[some_rows(len(others), _MOST_FOR_A_PLANE)]
        rows = np.append(others, odd)
        terms = np.ones((len(rows), 1))
        if len(others) >= _ROWS_PER_SLOPE * z.shape[1]:
            terms = np.hstack([terms, z[rows]])
        return cls(rows, terms, np.linalg.pinv(terms[: len(others)]))

    @property
    def freedom(self) -> int:
        return self.inverse.shape[1] - self.inverse.shape[0]

    @property
    def leverage(self) -> np.ndarray:
        """Each odd row's."""
        return np.square(self.terms[self.inverse.shape[1] :] @ self.inverse).sum(axis=1)

    def residuals(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What it leaves of these values at its `rows`: at the others, and at the odd ones."""
        others = self.inverse.shape[1]
        left = columns - self.terms @ (self.inverse @ columns[:others])
        return left[:others], left[others:]


def _bend_towards(z: np.ndarray, values: np.ndarray, odd: np.ndarray, plane: _Plane) -> np.ndarray:
    """Whether each odd row tops a peak, or is the bottom of a bowl, that the others trace.

    The distance from the row is one more term, a cone. Its slope is that of the plane's errors on
    what the plane leaves of the distances (Frisch and Waugh 1933).
    """
    errors, misses = plane.residuals(values[plane.rows])
    distances = [np.linalg.norm(z[plane.rows] - z[row], axis=1) for row in odd]
    cones, at_odd_rows = plane.residuals(np.column_stack(distances))
    tips, squares = at_odd_rows.diagonal(), np.square(cones).sum(axis=0) + _ROUNDING**2
    slopes = errors @ cones / squares
    variances = np.square(errors[:, None] - slopes * cones).sum(axis=0) / (plane.freedom - 1)
    doubt = np.sqrt(variances * (1 + plane.leverage + tips**2 / squares))
    rise = np.sign(misses) * slopes * tips
    return rise > np.maximum(_BENDS * doubt, _LEAST_RISE * abs(misses))
