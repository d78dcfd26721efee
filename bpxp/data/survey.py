"""One pass over a dataset, to check it and to note what a network must know of it."""

import math

import numpy as np

from bpxp.backend import Array, namespace, to_numpy
from bpxp.data.arrays import dense, extremes, is_sparse
from bpxp.nn.randomness import MAX_ROWS


def widths(x: Array, y: Array, weight: Array | None) -> tuple[int, int, int | None]:
    return x.shape[1], y.shape[1], None if weight is None else weight.shape[1]


class Survey:
    def __init__(self) -> None:
        self.rows = 0
        self.total = 0.0  # the rows' weight
        self.weighted_rows = 0.0  # how many have any
        self.whole_targets = True  # whether a lone column of targets could be labels
        self.on_host = True  # whether all of it is NumPy's or SciPy's
        self.ranges = dict.fromkeys(("x", "y", "y_sum", "weight"), (math.inf, -math.inf))

    def add(self, x: Array, y: Array, weight: Array | None) -> None:
        n, xp = x.shape[0], namespace(y)
        if not n:
            return
        if not self.rows:
            self.widths = widths(x, y, weight)
        elif widths(x, y, weight) != self.widths:
            raise ValueError(
                f"The chunk at row {self.rows} has {widths(x, y, weight)} columns of x, y and "
                f"weight, where the first has {self.widths}."
            )
        self.on_host &= all(
            isinstance(a, np.ndarray | None) or is_sparse(a) for a in (x, y, weight)
        )
        if is_sparse(x) and np.isfinite(x.data).all():
            x = np.append(x.data, [0.0])
        self._widen("x", *extremes("x", dense(x), self.rows))
        counted: Array = None
        if weight is not None and weight.shape[1] in (1, y.shape[1]):
            counted = to_numpy(weight) != 0  # the other targets may be anything
            y, xp = np.where(counted, to_numpy(y), 0), np
        self._widen("y", *extremes("y", y, self.rows))
        if y.shape[1] > 1:
            with np.errstate(all="ignore"):
                sums = xp.sum(xp.astype(y, xp.float32, copy=False), axis=1)
            sums = sums if counted is None else np.where(counted.all(axis=1), sums, 1)
            self._widen("y_sum", float(xp.min(sums)), float(xp.max(sums)))
        elif self.whole_targets and xp.isdtype(y.dtype, "real floating"):
            self.whole_targets = bool(xp.all(y == xp.floor(y)))
        if weight is None:
            self.total, self.weighted_rows = self.total + n, self.weighted_rows + n
        else:
            self._widen("weight", *extremes("weight", weight, self.rows))
            shares = to_numpy(weight)
            self.total += shares.sum(dtype=float) / shares.shape[1]
            self.weighted_rows += np.count_nonzero(shares) / shares.shape[1]
        self.rows += n

    def _widen(self, name: str, low: float, high: float) -> None:
        self.ranges[name] = min(low, self.ranges[name][0]), max(high, self.ranges[name][1])

    def check(self) -> None:
        if not 0 < self.rows <= MAX_ROWS:
            raise ValueError(f"The data has {self.rows or 'no'} rows; it needs 1 to {MAX_ROWS:,}.")
        if self.ranges["weight"][0] < 0 or self.total == 0:
            raise ValueError("weight must not be negative, nor zero for every row.")
