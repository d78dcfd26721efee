"""From a table's matrix to a network's inputs: scaling, soft steps and indicators."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bpxp.backend import Array, Namespace
from bpxp.description import Column, Indicators, Scaled
from bpxp.estimators.columns import Matrix, pieces

Inputs = tuple[Scaled | Indicators, ...]
_ROWS_FOR_QUANTILES = 50_000
_MOST_STEPS = 48  # for one column
_FEWEST_TO_SIZE_BY = 5  # values in a sparse column
_TINY = np.finfo(float).tiny


def soft_clip(z: Array, limit: Array, xp: Namespace) -> Array:
    """z near 0, bending to ±limit far from it (Holzmüller et al. 2024)."""
    return z / xp.sqrt(1 + (z / limit) * (z / limit))


def soft_clip_slope(z: np.ndarray, limit: np.ndarray) -> np.ndarray:
    return (1 + (z / limit) ** 2) ** -1.5


def _soft_clipped(
    columns: np.ndarray, centre: Array, half_width: Array, fill: Array, limit: Array
) -> Scaled:
    """Inputs that rise from -limit to limit, mostly within `half_width` of the centre."""
    return Scaled(columns, centre, half_width / limit, fill, soft_clip, (limit,))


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


def reined_in(values: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """The values, with those far beyond the bulk (6 deviations, if it is normal) brought nearer."""
    low, high = np.quantile(values, [0.1, 0.9], axis=0, weights=weight, method="inverted_cdf")
    reach = np.where(high > low, 2 * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


def scale_for(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The deviation. For a constant, which later batches may vary, its size is a fair guess."""
    return np.where(deviation > 0, deviation, np.where(mean, abs(mean), 1.0))


def ranges(matrix: Matrix) -> np.ndarray:
    """Each column's least and greatest value, (columns, 2); NaN if it is wholly blank."""
    if sparse.issparse(matrix):
        return np.column_stack([f(axis=0).toarray() for f in (matrix.nanmin, matrix.nanmax)])
    return np.array([np.fmin.reduce(matrix), np.fmax.reduce(matrix)]).T


def _at_least_typical(sizes: np.ndarray, matrix: Matrix, weight: np.ndarray | None) -> np.ndarray:
    """Sparse columns' sizes. That of a rare one says little, and new values could dwarf it."""
    repeats = np.ones(matrix.shape[0]) if weight is None else weight / min(1, weight.min())
    rare, seen = repeats @ (matrix != 0) < _FEWEST_TO_SIZE_BY, sizes[sizes > 0]
    return np.where(rare, np.fmax(sizes, np.median(seen)), sizes) if seen.size else sizes


class Summary:
    """What the training rows say of each column, from which inputs of any kind are made."""

    def __init__(
        self, matrix: Matrix, columns: Sequence[Column], weight: np.ndarray | None
    ) -> None:
        self.matrix, self.ranges = matrix, ranges(matrix)
        low, high = self.ranges.T
        if sparse.issparse(matrix):  # not centred, so that its zeros stay; its blanks count as 0
            self.mean, self.deviation = np.zeros(len(columns)), np.fmax(-low, high)
            self.deviation = _at_least_typical(self.deviation, matrix, weight)
            blanks = np.zeros(len(columns), bool)
        else:
            self.mean, self.deviation = moments(matrix, weight)
            blanks = np.isnan(matrix).any(axis=0) & ~np.isnan(low)
        self.numeric = np.flatnonzero([column.kind != "category" for column in columns])
        self.varying = self.numeric[(high > low)[self.numeric]]
        pairs = [
            (i, category)
            for i in np.flatnonzero((high > low) | blanks).tolist()
            for category in range(-int(blanks[i]), len(columns[i].categories))
        ]
        self.indicators = Indicators(*np.array(pairs, int).reshape(-1, 2).T)
        self.unused = np.ones(len(columns), bool)
        self.unused[self.varying] = self.unused[self.indicators.columns] = False

    def inputs(self, steps: int | None, relevance: np.ndarray | None = None) -> Inputs:
        """Standardised numbers if `steps` is None, and else clipped ones and that many soft steps.

        Columns of more `relevance` get more of the steps, and larger inputs.
        """
        parts: list[Scaled | Indicators]
        if steps is None or not self.varying.size:
            mean, deviation = self.mean[self.numeric], self.deviation[self.numeric]
            parts = [Scaled(self.numeric, mean, scale_for(mean, deviation), mean)]
        else:
            gain = np.ones(len(self.varying)) if relevance is None else relevance[self.varying]
            gain = (gain / (gain.max() or 1) + 0.01) ** 0.6
            gain /= np.sqrt(np.mean(gain**2))
            parts = [self._clipped(gain), self._steps(steps, gain)]
        never_blank = Indicators(np.zeros(1, int), np.full(1, -1))  # as a network needs an input
        parts.append(self.indicators)
        return tuple(p for p in parts if len(p.columns)) or (never_blank,)

    @cached_property
    def _sorted(self) -> np.ndarray:
        """The varying columns, each in order with its blanks last."""
        n = len(self.matrix)
        rows = np.random.default_rng(0).permutation(n)[:_ROWS_FOR_QUANTILES]
        extremes = self.ranges[self.varying].T  # which a sample of the rows could miss
        return np.sort(np.vstack([self.matrix[np.ix_(rows, self.varying)], extremes]), axis=0)

    def _quantile(self, level: float) -> np.ndarray:
        known = (~np.isnan(self._sorted)).sum(axis=0)
        return self._sorted[(level * known).astype(int), np.arange(len(known))]

    def _clipped(self, gain: np.ndarray) -> Scaled:
        """Scaled by the spread of the bulk, so that a few wild values do not flatten the rest."""
        low, median, high = map(self._quantile, (0.1, 0.5, 0.9))
        spread = np.where(high > low, (high - low) / 2.56, self.deviation[self.varying])
        centre = np.clip(self.mean[self.varying], low, high)
        return _soft_clipped(self.varying, centre, 3 * spread, median, 3 * gain)

    def _steps(self, total: int, gain: np.ndarray) -> Scaled:
        """Steps between quantiles, shared among the columns by D'Hondt's rule."""
        gaps = (self._sorted[1:] > self._sorted[:-1]).sum(axis=0)
        ordinal = np.arange(1, _MOST_STEPS + 1)[:, None]
        claims = (gain / ordinal * ((ordinal <= gaps) & (gaps > 1))).ravel()
        total = min(total, int((claims > 0).sum()) // 8 * 8)  # few shapes, for few compilations
        counts = np.bincount(np.argsort(-claims, kind="stable")[:total] % len(gain))
        blocks, median = [np.empty((0, 5))], self._quantile(0.5)
        for i in np.flatnonzero(counts):
            column = self._sorted[:, i]
            values, ties = np.unique(column[~np.isnan(column)], return_counts=True)
            rank = np.cumsum(np.sqrt(ties)) - np.sqrt(ties) / 2  # so that ties do not take them all
            edges = np.interp(np.linspace(rank[0], rank[-1], counts[i] + 1), rank, values)
            half = np.diff(edges) / 2
            limit = gain[i] * min(1, 2.2 / np.sqrt(counts[i]))
            block = np.broadcast_arrays(self.varying[i], edges[:-1] + half, half, median[i], limit)
            blocks.append(np.column_stack(block)[half > 0])
        columns, *rest = np.vstack(blocks).T.copy()
        return _soft_clipped(columns.astype(int), *rest)


def sources(inputs: Inputs) -> np.ndarray:
    """The column behind each input."""
    return np.concatenate([part.columns for part in inputs])


def encode(matrix: Matrix, inputs: Inputs, dtype: str = "float64") -> Matrix:
    """The networks' inputs for some rows. They are worked out in float64, whatever the `dtype`."""
    if sparse.issparse(matrix):
        values = np.nan_to_num(matrix.data / linear_part(inputs)[1][matrix.indices]).astype(dtype)
        return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
    out = np.empty((len(matrix), sum(len(part.columns) for part in inputs)), dtype)
    for rows in pieces(*out.shape):
        np.concatenate([_values(matrix[rows], part) for part in inputs], axis=1, out=out[rows])
    return out


def _scaled(matrix: np.ndarray, part: Scaled) -> np.ndarray:
    z = matrix.take(part.columns, axis=1)
    if (blank := np.isnan(z)).any():
        np.copyto(z, part.fill, where=blank)  # type: ignore[arg-type]
    z -= part.centre
    z /= part.scale
    return z


def _values(matrix: np.ndarray, part: Scaled | Indicators) -> np.ndarray:
    if isinstance(part, Indicators):
        x = matrix.take(part.columns, axis=1)
        return np.where(part.categories < 0, np.isnan(x), x == part.categories)
    z = _scaled(matrix, part)
    return part.function(z, *part.parameters, np) if part.function else z


def slopes(matrix: np.ndarray, inputs: Inputs) -> np.ndarray:
    """The derivative of each input by its column, (rows, inputs). An indicator's is 0."""
    blocks = [np.zeros((len(matrix), len(part.columns))) for part in inputs]
    for block, part in zip(blocks, inputs, strict=True):
        if isinstance(part, Scaled):
            bend = soft_clip_slope(_scaled(matrix, part), *part.parameters) if part.function else 1
            block[...] = bend / part.scale
    return np.hstack(blocks)


def linear_part(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The centre and scale of each input that is linear in its column; 0 and 1 for the others."""
    blocks = [
        (part.centre, part.scale)
        if isinstance(part, Scaled) and not part.function
        else (np.zeros(len(part.columns)), np.ones(len(part.columns)))
        for part in inputs
    ]
    centre, scale = np.hstack(blocks)
    return centre, scale
