"""Rows to learn from, and which of them each network holds out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bpxp.fitted.schema import Matrix

_GOLDEN = (5**0.5 - 1) / 2


class Rows(NamedTuple):
    x: Matrix
    t: np.ndarray  # (rows, outputs): scaled values, or 0 and 1
    weight: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.x[rows], self.t[rows], None if self.weight is None else self.weight[rows])


@dataclass(frozen=True)
class Folds:
    """The rows in some order. Each network holds out a run of `size`, `stride` after the last's."""

    order: np.ndarray
    size: int
    stride: int

    def rows(self, networks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on and those held out, each (networks, rows)."""
        n = len(self.order)
        turned = self.order[(networks[:, None] * self.stride + np.arange(n)) % n]
        return np.sort(turned[:, self.size :]), np.sort(turned[:, : self.size])


def with_own_rows(data: Rows, validation: Rows) -> tuple[Rows, Folds]:
    """The two as one, with every network holding out the same rows: the user's."""
    both = validation, data
    x = (sparse.vstack if sparse.issparse(data.x) else np.vstack)([rows.x for rows in both])
    weights = [np.ones(len(rows.t)) if rows.weight is None else rows.weight for rows in both]
    joined = Rows(x, np.vstack([rows.t for rows in both]), np.concatenate(weights))
    return joined, Folds(np.arange(len(joined.t)), len(validation.t), 0)


def fair_order(strata: np.ndarray, seed: int, last: np.ndarray | None = None) -> np.ndarray:
    """Sorted by stratum and then dealt by the golden ratio, any run of rows is a fair sample."""
    rng, n = np.random.default_rng(seed), len(strata)
    ranked = np.lexsort((rng.random(n), strata))
    turns = (rng.random() + _GOLDEN * np.arange(n)) % 1
    return ranked[np.argsort(turns if last is None else turns + last[ranked])]
