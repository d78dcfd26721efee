"""Where the training rows lay, and how much less sure an answer is away from them."""

from dataclasses import dataclass

import numpy as np

from bpxp.data.arrays import some_rows
from bpxp.fitted.cells import UNKNOWN
from bpxp.fitted.inputs import moments, size_of
from bpxp.fitted.schema import Schema

_GAPS = 4  # the widest in each column
_ROWS = 20_000  # a sample that shows the gaps and the axes well enough
_ROWS_AN_AXIS, _MOST_AXES = 10, 100  # with fewer rows, every new one is off the axes
_SPREADS_A_RANGE = 4  # at most, so that a long tail is not measured by its bulk
# A category that was never seen differs from those that were, and not just from their mean.
_NEW_CATEGORY = 1.5


@dataclass(frozen=True)
class Extent:
    """A distance d from the training rows adds (influence d² / (1 + d))² to an answer's variance.

    d is in units of `spread`. The error grows at first as a missed curvature's would, and then as
    a wrong slope's. A blank or category that training never had adds the whole influence.
    """

    influence: np.ndarray  # (outputs, columns): how far each column moves each answer, as an RMS
    drift: np.ndarray  # (outputs, columns): a random walk's step, for each unit past a range
    centre: np.ndarray  # (columns,)
    spread: np.ndarray  # (columns,)
    gaps: np.ndarray  # (2, gaps, columns): the ends of stretches with no training value
    axes: np.ndarray  # (columns, axes): principal axes, which show how columns go together
    reach: np.ndarray  # (2, axes): the least and greatest position on each
    unseen: np.ndarray  # (2, columns): 1 if training had no blank; 1 if no unknown category

    @classmethod
    def of(cls, x: np.ndarray, schema: Schema, influence: np.ndarray) -> "Extent":
        unknown = schema.is_category & (x == UNKNOWN).any(axis=0)
        unseen = 1.0 - np.array([np.isnan(x).any(axis=0), unknown])
        x = x[some_rows(len(x), _ROWS)]
        centre, deviation = moments(x, None)
        spread = np.fmax(deviation, np.ptp(schema.ranges, axis=1) / _SPREADS_A_RANGE)
        spread = np.where(spread > 0, spread, np.inf)

        values = np.sort(x, axis=0)
        widest = np.argsort(-np.diff(values, axis=0), axis=0, kind="stable")[:_GAPS]
        gaps = np.array([np.take_along_axis(values, widest + end, axis=0) for end in (0, 1)])

        numbers = np.flatnonzero(~schema.is_category & (deviation > 0) & (unseen[0] > 0))
        if not 1 < len(numbers) <= min(_MOST_AXES, len(x) / _ROWS_AN_AXIS):
            numbers = numbers[:0]
        z = ((x - centre) / spread)[:, numbers]
        axes = np.zeros((x.shape[1], len(numbers)))
        axes[numbers] = np.linalg.eigh(z.T @ z).eigenvectors
        along = z @ axes[numbers]
        reach = np.array([along.min(axis=0), along.max(axis=0)])
        return cls(influence, 0 * influence, centre, spread, gaps, axes, reach, unseen)

    def deviation(self, x: np.ndarray, schema: Schema) -> np.ndarray:
        """The root of what each row's distance adds to each answer's variance, (rows, outputs)."""
        low, high = schema.ranges.T  # NaN for a category
        outside = _past(x, low, high)
        in_gap = np.zeros(x.shape)
        for start, end in zip(*self.gaps, strict=True):
            in_gap = np.fmax(in_gap, np.minimum(x - start, end - x))
        distance = outside / self.spread + np.minimum(in_gap / self.spread, 1)
        distance[(low == high) & (outside > 0)] = 1  # a constant gives no scale to measure by
        doubt = _growth(distance) + np.isnan(x) * self.unseen[0]
        doubt += _NEW_CATEGORY * (schema.is_category & (x == UNKNOWN)) * self.unseen[1]

        z = np.nan_to_num((np.clip(x, low, high) - self.centre) / self.spread)
        off_axes = _growth(_past(z @ self.axes, *self.reach))
        off_axes[np.isnan(x) @ self.axes.any(axis=1)] = 0  # whose place on them is not known
        squares = doubt**2 + off_axes**2 @ self.axes.T**2
        unit = size_of(self.influence.T)
        influence, drift = self.influence.T / unit, self.drift.T / unit
        return unit * np.sqrt(squares @ influence**2 + outside @ drift**2)


def _past(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.fmax(np.fmax(low - x, x - high), 0)


def _growth(distance: np.ndarray) -> np.ndarray:
    return distance * (distance / (1 + distance))
