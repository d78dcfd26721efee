"""From a table's matrix to a network's inputs: scaling, soft steps and indicators."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from bpxp.backend import Array, Namespace
from bpxp.description import Column, Indicators, Scaled
from bpxp.estimators.columns import Matrix

Inputs = tuple[Scaled | Indicators, ...]
_CELLS_AT_ONCE = 1 << 21


def soft_clip(z: Array, limit: Array, xp: Namespace) -> Array:
    """z near 0, bending to ±limit far from it (Holzmüller et al. 2024)."""
    return z / xp.sqrt(1 + (z / limit) * (z / limit))


def soft_clip_slope(z: np.ndarray, limit: np.ndarray) -> np.ndarray:
    return (1 + (z / limit) ** 2) ** -1.5


def moments(values: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, without its blanks. A constant's is exactly 0."""
    known = ~np.isnan(values)
    shares = known if weight is None else known * weight[:, None]
    total = np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
    low = np.nan_to_num(np.fmin.reduce(values))
    span = np.fmax(np.fmax.reduce(values) - low, np.finfo(float).tiny)
    unit = np.where(known, (values - low) / span, 0.0)  # on [0, 1], where no square overflows
    mean = np.einsum("ij,ij->j", shares, unit) / total
    unit -= mean
    return low + span * mean, span * np.sqrt(np.einsum("ij,ij,ij->j", shares, unit, unit) / total)


class Summary:
    """What the training rows say of each column, from which inputs of any kind are made."""

    def __init__(
        self, matrix: Matrix, columns: Sequence[Column], weight: np.ndarray | None
    ) -> None:
        self.matrix, self.columns, self.weight = matrix, columns, weight
        self.numeric = np.flatnonzero([column.kind != "category" for column in columns])
        if sparse.issparse(matrix):  # not centred, so that its zeros stay; its blanks count as 0
            self.low, self.high = (f(axis=0).toarray() for f in (matrix.nanmin, matrix.nanmax))
            self.mean, self.deviation = np.zeros(len(columns)), np.fmax(-self.low, self.high)
            self.blanks = np.zeros(len(columns), bool)
        else:
            self.low, self.high = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
            self.mean, self.deviation = moments(matrix, weight)
            self.blanks = np.isnan(matrix).any(axis=0)
        self.varies = self.high > self.low

    def inputs(self, steps: int | None) -> Inputs:
        """Standardised numbers if `steps` is None; or else clipped, and that many steps of each."""
        parts = [self._standardised()] if steps is None else [self._clipped(), self._steps(steps)]
        return tuple(p for p in (*parts, self._indicators) if len(p.columns)) or (self._blank,)

    @cached_property
    def unused(self) -> np.ndarray:
        """Which columns are the same in every row, as far as a network can tell."""
        unused = np.ones(len(self.columns), bool)
        unused[self.numeric[self.varies[self.numeric]]] = unused[self._indicators.columns] = False
        return unused

    def _standardised(self) -> Scaled:
        which = self.numeric
        mean, deviation = self.mean[which], self.deviation[which]
        scale = np.where(deviation > 0, deviation, np.where(mean, abs(mean), 1.0))
        return Scaled(which, mean, scale, mean)

    def _quantiles(self, column: int, levels: np.ndarray) -> np.ndarray:
        values = self.matrix[:, column]
        known = ~np.isnan(values)
        weight = None if self.weight is None else self.weight[known]
        return np.quantile(values[known], levels, weights=weight, method="inverted_cdf")

    def _clipped(self) -> Scaled:
        """Scaled by the spread of the bulk, so that a few wild values do not flatten the rest."""
        which = self.numeric[self.varies[self.numeric]]
        levels = np.array([0.1, 0.5, 0.9])
        low, median, high = np.reshape([self._quantiles(i, levels) for i in which], (-1, 3)).T
        scale = np.where(high > low, (high - low) / 2.56, self.deviation[which])
        centre = np.clip(self.mean[which], low, high)
        return Scaled(which, centre, scale, median, soft_clip, (np.full(len(which), 3.0),))

    def _steps(self, count: int) -> Scaled:
        """A soft step across each gap between quantiles of the rows, or of the distinct values."""
        steps = []
        for i in self.numeric[self.varies[self.numeric]] if count else ():
            levels, values = np.linspace(0, 1, count + 1), self.matrix[:, i]
            edges = np.unique(self._quantiles(i, levels))
            if len(edges) <= count // 2:  # mostly ties
                distinct = np.unique(values[~np.isnan(values)])
                edges = np.union1d(edges, np.quantile(distinct, levels, method="inverted_cdf"))
            if len(edges) > 2:
                median = self._quantiles(i, np.array(0.5))
                steps += [(i, (a + b) / 2, (b - a) / 2, median) for a, b in pairwise(edges)]
        which, centre, scale, fill = np.reshape(steps, (-1, 4)).T
        return Scaled(which.astype(int), centre, scale, fill, soft_clip, (np.ones(len(which)),))

    @cached_property
    def _indicators(self) -> Indicators:
        pairs = [
            (i, category)
            for i, column in enumerate(self.columns)
            if self.varies[i] or (self.blanks[i] and self.low[i] == self.high[i])
            for category in range(-int(self.blanks[i]), len(column.categories))
        ]
        return Indicators(*np.array(pairs, int).reshape(-1, 2).T)

    @property
    def _blank(self) -> Indicators:
        """A network needs an input, even if no column offers one."""
        return Indicators(np.zeros(1, int), np.full(1, -1))


def sources(inputs: Inputs) -> np.ndarray:
    """The column behind each input."""
    return np.concatenate([part.columns for part in inputs])


def encode(matrix: Matrix, inputs: Inputs, dtype: str = "float64") -> Matrix:
    """The networks' inputs for some rows. They are worked out in float64, whatever the `dtype`."""
    if sparse.issparse(matrix):
        (part,) = inputs
        assert isinstance(part, Scaled)
        values = np.nan_to_num(matrix.data / part.scale[matrix.indices]).astype(dtype)
        return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
    out = np.empty((len(matrix), sum(len(part.columns) for part in inputs)), dtype)
    step = max(1, _CELLS_AT_ONCE // out.shape[1])
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        np.concatenate([_values(matrix[rows], part) for part in inputs], axis=1, out=out[rows])
    return out


def _scaled(matrix: np.ndarray, part: Scaled) -> np.ndarray:
    x = matrix[:, part.columns]
    return (np.where(np.isnan(x), part.fill, x) - part.centre) / part.scale


def _values(matrix: np.ndarray, part: Scaled | Indicators) -> np.ndarray:
    if isinstance(part, Indicators):
        x = matrix[:, part.columns]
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
