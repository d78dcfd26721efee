"""Which transforms a table's columns get: scaling, clipping, soft steps and indicators."""

from copy import copy
from functools import cached_property

import numpy as np

from bpxp.data.arrays import dense, is_sparse, some_rows
from bpxp.fitted.schema import Matrix, Schema, ranges
from bpxp.fitted.transforms import Indicators, Logged, Scaled, SoftClipped, Transform

_ROWS_FOR_QUANTILES = 50_000
_MOST_STEPS = 48  # for one column
STEPS_APART = 8  # the number of steps is a multiple of this: few shapes, for few compilations
_FEWEST_TO_SIZE_BY = 5  # values in a sparse column
_BULK, _BULK_IN_DEVIATIONS = (0.1, 0.9), 2.56  # its quantiles, and how far apart a normal's are
_CLIP_AT = 3  # deviations
# An input's gain is (floor + its column's share of the greatest relevance) ** power, so that no
# column is silenced, and a doubtful ranking is only partly believed.
_RELEVANCE_FLOOR, _RELEVANCE_POWER = 0.01, 0.6
_STEPS_SIZE = 2.2  # the root sum of squares of one column's steps, at most
# For one column. If it has more categories, only those with so many rows get one.
_MOST_INDICATORS, _FEWEST_TO_INDICATE = 128, 100
_KNEE = 1e-4  # of a positive column's least value, so that a power of it is all but linear in logs
_DECADES = 100  # as a ratio
_WIDE_BULK = 50  # likewise; an exponential distribution's is 22
_MORE_SKEW = 1.0  # that a log may add, and still suit a column
_ROUNDING = 4 * np.finfo(float).eps
_TINY = np.finfo(float).tiny


def _soft_clipped(
    columns: np.ndarray, centre: np.ndarray, reach: np.ndarray, fill: np.ndarray, limit: np.ndarray
) -> SoftClipped:
    """Inputs that rise from -limit to limit, mostly within `reach` of the centre."""
    return SoftClipped(columns, centre, reach / limit, fill, limit)


def moments(values: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, without its blanks. A constant's is exactly 0."""
    known = ~np.isnan(values)
    shares = known if weight is None else known * weight[:, None]
    total = np.maximum(shares.sum(axis=0), _TINY)
    low = np.nan_to_num(np.fmin.reduce(values))
    span = np.fmax(np.fmax.reduce(values) - low, _TINY)
    unit = np.where(known, (values - low) / span, 0.0)  # on [0, 1], where no square overflows
    mean = np.einsum("ij,ij->j", shares, unit) / total
    unit -= mean
    return low + span * mean, span * np.sqrt(np.einsum("ij,ij,ij->j", shares, unit, unit) / total)


def standardised(x: Matrix) -> np.ndarray:
    """Each column in deviations from its mean, with 0 for a blank."""
    x = dense(x)
    mean, deviation = moments(x, None)
    return np.nan_to_num((x - mean) / np.where(deviation > 0, deviation, 1))


def skewness(values: np.ndarray) -> np.ndarray:
    mean, deviation = moments(values, None)
    return np.nanmean(((values - mean) / scale_for(mean, deviation)) ** 3, axis=0)


def size_of(values: np.ndarray) -> np.ndarray:
    """A unit for each column, in which its squares neither overflow nor vanish."""
    largest = abs(values).max(axis=0, initial=0)
    return np.where(largest > 0, largest, 1.0)


def root_mean_square(values: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    unit = size_of(values)
    return unit * np.sqrt(np.average((values / unit) ** 2, axis=0, weights=weight))


def winsorised(values: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """The values, with those far beyond the bulk (6 deviations, if it is normal) brought nearer."""
    low, high = np.quantile(values, _BULK, axis=0, weights=weight, method="inverted_cdf")
    reach = np.where(high > low, 2 * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


def scale_for(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The deviation. For a constant, which later batches may vary, its size is a fair guess."""
    return np.where(deviation > _ROUNDING * abs(mean), deviation, np.where(mean, abs(mean), 1.0))


def _at_least_typical(sizes: np.ndarray, matrix: Matrix, weight: np.ndarray | None) -> np.ndarray:
    """Sparse columns' sizes. That of a rare one says little, and new values could dwarf it."""
    repeats = np.ones(matrix.shape[0]) if weight is None else weight / min(1, weight.min())
    rare, seen = repeats @ (matrix != 0) < _FEWEST_TO_SIZE_BY, sizes[sizes > 0]
    return np.where(rare, np.fmax(sizes, np.median(seen)), sizes) if seen.size else sizes


def _rare(indices: np.ndarray, categories: int) -> np.ndarray:
    counts = np.bincount(indices[indices >= 0].astype(int), minlength=categories)
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    return (rank >= _MOST_INDICATORS) | (counts < _FEWEST_TO_INDICATE)


class Summary:
    """What the training rows say of each column, from which inputs of any kind are made."""

    def __init__(self, matrix: Matrix, schema: Schema, weight: np.ndarray | None) -> None:
        self.matrix, self.ranges, columns = matrix, ranges(matrix), schema.columns
        self.is_number = np.array([column.kind == "number" for column in columns])
        low, high = self.ranges.T
        if is_sparse(matrix):  # not centred, so that its zeros stay; its blanks count as 0
            self.mean, self.deviation = np.zeros(len(columns)), np.fmax(-low, high)
            self.deviation = _at_least_typical(self.deviation, matrix, weight)
            blanks = np.zeros(len(columns), bool)
        else:
            self.mean, self.deviation = moments(matrix, weight)
            blanks = np.isnan(matrix).any(axis=0) & ~np.isnan(low)
        self.deviation[(high == low) & (not is_sparse(matrix))] = 0
        self.numeric = np.flatnonzero(~schema.is_category)
        self.varying = self.numeric[(high > low)[self.numeric]]
        self.rare: dict[int, np.ndarray] = {}  # by column: which categories have no indicator
        for i, column in enumerate(columns):
            if len(column.categories) > _MOST_INDICATORS:
                self.rare[i] = _rare(matrix[:, i], len(column.categories))
        self.effects: tuple[Transform, ...] = ()  # inputs for those, which need the targets
        pairs = [
            (i, category)
            for i in np.flatnonzero((high > low) | blanks).tolist()
            for category in range(-int(blanks[i]), len(columns[i].categories))
            if category < 0 or i not in self.rare or not self.rare[i][category]
        ]
        marked, categories = np.array(pairs, int).reshape(-1, 2).T.copy()
        self.indicators = Indicators(marked, categories.astype(float))
        self.unused = np.ones(len(columns), bool)
        self.unused[self.varying] = self.unused[self.indicators.columns] = False
        self.unused[list(self.rare)] = False

    def only(self, columns: np.ndarray) -> Summary:
        """One that makes inputs from these columns alone."""
        narrow = copy(self)
        vars(narrow).pop("_sorted", None)
        narrow.numeric = np.intersect1d(self.numeric, columns)
        narrow.varying = np.intersect1d(self.varying, columns)
        narrow.indicators = self.indicators.only(columns)
        narrow.effects = tuple(each.only(columns) for each in self.effects)
        narrow.unused = self.unused | np.isin(np.arange(len(self.unused)), columns, invert=True)
        return narrow

    def inputs(
        self, steps: int | None, relevance: np.ndarray | None = None
    ) -> tuple[Transform, ...]:
        """Standardised numbers if `steps` is None, and else clipped ones and that many soft steps.

        Columns of more `relevance` get more of the steps, and larger inputs.
        """
        parts: list[Transform]
        if steps is None or not self.varying.size:
            parts = [self._standardised(self.numeric)]
        else:
            gain = np.ones(len(self.varying)) if relevance is None else relevance[self.varying]
            gain = (gain / (gain.max() or 1) + _RELEVANCE_FLOOR) ** _RELEVANCE_POWER
            gain /= np.sqrt(np.mean(gain**2))
            parts = [self._clipped(gain), self._steps(steps, gain)]
        never_blank = Indicators(np.zeros(1, int), np.full(1, -1.0))  # as a network needs an input
        parts += [self.indicators, *self.effects]
        return tuple(p for p in parts if len(p.columns)) or (never_blank,)

    def logged_inputs(self, exact: bool) -> list[tuple[Transform, ...]]:
        """Standardised inputs, with logs of the numbers that a log suits. Empty if none does.

        It suits what is never negative, unless it would pile most of the values up at one end.
        Unless they must be `exact`, the logs of a column that spans decades level off below its
        least value, so that 0 is not far from it.
        """
        low, high = self.ranges[self.varying].T
        x = self.matrix[:, self.varying]
        possible = self.is_number[self.varying] & (low >= 0) & ((low < x) & (x < high)).any(axis=0)
        columns, x = self.varying[possible], x[:, possible]
        least = np.where(x > 0, x, np.inf).min(axis=0)
        knee = np.where(low[possible] > 0, _KNEE * least, least)
        if not exact:
            knee = np.where(high[possible] > _DECADES * least, least, knee)
        logs = np.log1p(x / knee)
        if not (suits := abs(skewness(logs)) < abs(skewness(x)) + _MORE_SKEW).any():
            return []
        rest = self._standardised(np.setdiff1d(self.numeric, columns[suits]))
        parts = self._logged(columns[suits], knee[suits]), rest, self.indicators, *self.effects
        return [tuple(p for p in parts if len(p.columns))]

    def logs_of_decades(self) -> tuple[Logged, ...]:
        """Logs of the numbers whose bulk spans decades, as a series of doses does; or nothing.

        Scaled as they stand, all but the largest of them would look alike.
        """
        x, last = self._sorted, (~np.isnan(self._sorted)).sum(axis=0) - 1
        first, each = np.minimum((x <= 0).sum(axis=0), last), np.arange(len(self.varying))
        low, high = (x[(first + level * (last - first)).astype(int), each] for level in _BULK)
        wide = self.is_number[self.varying] & (x[0] >= 0) & (high > _WIDE_BULK * low)
        return (self._logged(self.varying[wide], x[first, each][wide]),) if wide.any() else ()

    def _logged(self, columns: np.ndarray, knee: np.ndarray) -> Logged:
        mean, deviation = moments(np.log1p(self.matrix[:, columns] / knee), None)
        return Logged(columns, knee, mean, deviation, knee * np.expm1(mean))

    def _standardised(self, columns: np.ndarray) -> Scaled:
        mean = self.mean[columns]
        return Scaled(columns, mean, scale_for(mean, self.deviation[columns]), mean)

    @cached_property
    def _sorted(self) -> np.ndarray:
        """The varying columns, each in order with its blanks last."""
        rows = some_rows(len(self.matrix), _ROWS_FOR_QUANTILES)
        extremes = self.ranges[self.varying].T  # which a sample of the rows could miss
        return np.sort(np.vstack([self.matrix[np.ix_(rows, self.varying)], extremes]), axis=0)

    def _quantile(self, level: float) -> np.ndarray:
        known = (~np.isnan(self._sorted)).sum(axis=0)
        return self._sorted[(level * known).astype(int), np.arange(len(known))]

    def _clipped(self, gain: np.ndarray) -> Scaled:
        """Scaled by the spread of the bulk, so that a few wild values do not flatten the rest."""
        low, high = map(self._quantile, _BULK)
        bulk = (high - low) / _BULK_IN_DEVIATIONS
        spread, median = np.where(bulk > 0, bulk, self.deviation[self.varying]), self._quantile(0.5)
        centre = np.clip(self.mean[self.varying], low, high)
        return _soft_clipped(self.varying, centre, _CLIP_AT * spread, median, _CLIP_AT * gain)

    def _steps(self, total: int, gain: np.ndarray) -> Scaled:
        """Steps between quantiles, shared among the columns by D'Hondt's rule."""
        gaps = (self._sorted[1:] > self._sorted[:-1]).sum(axis=0)
        ordinal = np.arange(1, _MOST_STEPS + 1)[:, None]
        claims = (gain / ordinal * ((ordinal <= gaps) & (gaps > 1))).ravel()
        total = min(total, int((claims > 0).sum()) // STEPS_APART * STEPS_APART)
        counts = np.bincount(np.argsort(-claims, kind="stable")[:total] % len(gain))
        blocks, median = [np.empty((0, 5))], self._quantile(0.5)
        for i in np.flatnonzero(counts):
            column = self._sorted[:, i]
            values, ties = np.unique(column[~np.isnan(column)], return_counts=True)
            rank = np.cumsum(np.sqrt(ties)) - np.sqrt(ties) / 2  # so that ties do not take them all
            edges = np.interp(np.linspace(rank[0], rank[-1], counts[i] + 1), rank, values)
            half = np.diff(edges) / 2
            limit = gain[i] * min(1, _STEPS_SIZE / np.sqrt(counts[i]))
            block = np.broadcast_arrays(self.varying[i], edges[:-1] + half, half, median[i], limit)
            blocks.append(np.column_stack(block)[half > 0])
        columns, *rest = np.vstack(blocks).T.copy()
        return _soft_clipped(columns.astype(int), *rest)
