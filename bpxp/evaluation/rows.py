"""Rows to learn from, and labels that say which of them belong together.

Labels are whole numbers from 0 up with none left out, one for each row.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads its parts on first use

from bpxp.fitted.schema import Matrix


class Rows(NamedTuple):
    x: Matrix
    t: np.ndarray  # (rows, outputs): scaled values, or 0 and 1
    weight: np.ndarray | None

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(self.x[rows], self.t[rows], None if self.weight is None else self.weight[rows])

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.t)) if self.weight is None else self.weight


def labels_of(keys: Any) -> np.ndarray:
    """The same label for equal keys, numbered in the order that they first appear."""
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[labels.ravel()]


def equal_rows(x: Matrix) -> np.ndarray:
    """The same label for equal rows. A blank equals a blank."""
    if scipy.sparse.issparse(
        x
    ):  # as one number a row: a random code for each value, times its column's
        x, rng = x.sorted_indices(), np.random.default_rng(0)
        values, which = np.unique(x.data, return_inverse=True)
        x.data = (rng.random(len(values)) * (values != 0))[which]
        x = (x @ rng.random(x.shape[1]))[:, None]
    x = np.ascontiguousarray(np.where(np.isnan(x), np.inf, x + 0.0))  # one NaN, and one zero
    return labels_of(x.view(np.dtype((np.void, x.shape[1] * x.itemsize))))


def in_both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same label for rows that are together in both."""
    return labels_of(first * (second.max() + 1) + second)


def in_either(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same label for rows that are together in either, or through a chain of such rows."""
    n = len(first)
    return labels_of(linked(first, n + second, 2 * n)[first])


def linked(a: np.ndarray, b: np.ndarray, n: int) -> np.ndarray:
    """Labels for n things, of which each a[i] is linked to b[i]."""
    links = scipy.sparse.coo_array((np.ones(len(a)), (a, b)), shape=(n, n))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1].astype(int)


def firsts(labels: np.ndarray) -> np.ndarray:
    """The first row of each label."""
    return np.unique(labels, return_index=True)[1]


def pairs(labels: np.ndarray) -> float:
    """How many pairs of rows are together."""
    sizes = np.bincount(labels).astype(float)
    return float(sizes @ (sizes - 1)) / 2


def sums(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The sum of the rows of each label."""
    return scipy.sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels))))) @ values


def means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return sums(values, labels) / np.bincount(labels)[:, None]


def variance_within(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each column's variance among rows that are together."""
    squares = np.square(values - means(values, labels)[labels]).sum(axis=0)
    return squares / max(1, len(labels) - labels.max() - 1)


def worth(labels: np.ndarray, shared: float) -> np.ndarray:
    """What each row adds to the evidence, if rows that are together share this much of their error.

    m such rows tell as much as m / (1 + (m - 1) shared) separate ones (Kish 1965).
    """
    return 1 / (1 + (np.bincount(labels)[labels] - 1) * shared)
