"""Where the training rows lay, and how much less sure an answer is away from them."""

from dataclasses import dataclass

import numpy as np

from bpxp.data.arrays import some_rows
from bpxp.fitted.cells import UNKNOWN
from bpxp.fitted.inputs import moments, root_mean_square, size_of
from bpxp.fitted.schema import Matrix, Schema, past

_GAPS = 4  # the widest in each column
_ROWS = 20_000  # a sample that shows the gaps and the axes well enough
_ROWS_AN_AXIS, _MOST_AXES = 10, 100  # with fewer rows, every new one is off the axes
_SPREADS_A_RANGE = 4  # at most, so that a long tail is not measured by its bulk
# A category that was never seen differs from those that were, and not just from their mean.
_NEW_CATEGORY = 1.5
_LEAST_SHARE = 1e-4  # of a column's least value: anything smaller, such as 0, counts as this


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
    # (outputs, columns): how far each answer moves over the lowest decade, of a column with several
    per_decade: np.ndarray | None = None
    # For a designed experiment: see `evaluation/designs.py`.
    hollow: np.ndarray | None = None  # (2,): squared radii between which there was no run
    sag: np.ndarray | None = None  # (outputs,): the deviation that this adds, half-way between them
    aliased: np.ndarray | None = None  # (outputs,): that of interactions which the runs confound

    @classmethod
    def of_sparse(cls, x: Matrix, schema: Schema, slopes: np.ndarray) -> Extent:
        """It knows each column's range alone. `slopes` is (outputs, columns), as an RMS."""
        columns, width = x.shape[1], np.ptp(schema.ranges, axis=1)
        varies = width > 0
        # The range of a rare column says little, so none is taken for less than a typical one.
        spread = np.fmax(width, np.median(width[varies]) if varies.any() else 1) / _SPREADS_A_RANGE
        influence = slopes * spread
        if (known := np.flatnonzero(np.nan_to_num(x.data))).size:
            # A column that was always 0, as a new word's is, may matter as much as a typical entry.
            some = known[some_rows(len(known), _ROWS)]
            typical = root_mean_square(slopes.T[x.indices[some]] * x.data[some, None])
            influence[:, ~varies] = typical[:, None] / _growth(np.ones(1))
        unseen = np.ones((2, columns))
        unseen[0, x.indices[np.isnan(x.data)]] = 0
        centre = np.nan_to_num(x.mean(axis=0))
        gaps, axes, reach = np.zeros((2, 1, columns)), np.zeros((columns, 0)), np.zeros((2, 0))
        return cls(influence, 0 * influence, centre, spread, gaps, axes, reach, unseen)

    @classmethod
    def of(cls, x: np.ndarray, schema: Schema, influence: np.ndarray) -> Extent:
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
        ranges, is_category = schema.ranges, schema.is_category  # a category's range is NaN
        if self.gaps.any() or self.axes.size:
            return np.hypot(self._deviation(x, ranges, is_category), self._below(x, ranges[:, 0]))
        # Of a sparse matrix's many columns, only the few that leave their range add anything.
        j = np.flatnonzero(~((x >= ranges[:, 0]) & (x <= ranges[:, 1])).all(axis=0))
        return self._only(j)._deviation(x[:, j], ranges[j], is_category[j])

    def untested(self, x: np.ndarray, schema: Schema) -> np.ndarray:
        """The root of what a design's blind spots add to each variance, (rows, outputs)."""
        added = np.zeros((len(x), len(self.influence)))
        if self.hollow is not None:
            inner, outer = self.hollow
            squared_radii = np.square(self.offsets(x, schema)).sum(axis=1)
            along = np.clip((squared_radii - inner) / (outer - inner), 0, 1)
            added += (4 * along * (1 - along))[:, None] * self.sag
        return added if self.aliased is None else np.hypot(added, self.aliased)

    def offsets(self, x: np.ndarray, schema: Schema) -> np.ndarray:
        """Of each row from the centre, in the numeric columns and in units of `spread`."""
        return np.nan_to_num((x - self.centre) / self.spread)[:, ~schema.is_category]

    def _below(self, x: np.ndarray, low: np.ndarray) -> np.ndarray | float:
        """A thousandth of the least dose is near it in plain units, but may act otherwise."""
        if self.per_decade is None:
            return 0.0
        j = np.flatnonzero(self.per_decade.any(axis=0))
        decades = -np.log10(np.clip(np.nan_to_num(x[:, j] / low[j], nan=1), _LEAST_SHARE, 1))
        return np.hypot.reduce(decades[:, None, :] * self.per_decade[:, j], axis=2, initial=0)

    def _only(self, j: np.ndarray) -> Extent:
        by_column = self.influence, self.drift, self.centre, self.spread, self.gaps
        influence, drift, centre, spread, gaps = (each[..., j] for each in by_column)
        return Extent(
            influence, drift, centre, spread, gaps, self.axes[j], self.reach, self.unseen[:, j]
        )

    def _deviation(self, x: np.ndarray, ranges: np.ndarray, is_category: np.ndarray) -> np.ndarray:
        low, high = ranges.T
        outside = past(x, low, high)
        in_gap = np.zeros(x.shape)
        for start, end in zip(*self.gaps, strict=True):
            after_start, before_end = x - start, end - x
            depth = np.minimum(after_start, before_end)
            in_gap = np.fmax(in_gap, depth)
        distance = outside / self.spread + np.minimum(in_gap / self.spread, 1)
        distance[(low == high) & (outside > 0)] = 1  # a constant gives no scale to measure by
        doubt = _growth(distance) + np.isnan(x) * self.unseen[0]
        doubt += _NEW_CATEGORY * (is_category & (x == UNKNOWN)) * self.unseen[1]

        z = np.nan_to_num((np.clip(x, low, high) - self.centre) / self.spread)
        off_axes = _growth(past(z @ self.axes, *self.reach))
        off_axes[np.isnan(x) @ self.axes.any(axis=1)] = 0  # whose place on them is not known
        squares = doubt**2 + off_axes**2 @ self.axes.T**2
        unit = size_of(self.influence.T)
        influence, drift = self.influence.T / unit, self.drift.T / unit
        return unit * np.sqrt(squares @ influence**2 + outside @ drift**2)


def _growth(distance: np.ndarray) -> np.ndarray:
    return distance * (distance / (1 + distance))
