"""The few columns that matter among many, found by forward selection.

A term joins only if chance would give so good a one, among all that were tried, in 1 table of 20.
So a column is next to never picked for its luck on the rows that are later held out.
"""

import numpy as np
from scipy import stats

from bpxp.data.arrays import some_rows
from bpxp.evaluation.rows import Rows, firsts
from bpxp.fitted import transforms
from bpxp.fitted.inputs import Summary

FEWEST_COLUMNS = 20  # among fewer, a network finds them by itself
_MOST_FOUND, _MOST_FOUND_SHARE = 24, 0.4  # more are not a few
_CHANCE = 0.05
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 20, 5000, 5_000_000
_MOST_TO_PAIR = 1000  # inputs, for trying the product of every two
_MOST_TERMS = 80
_LEAST_LEFT = 1e-6  # of a sum of squares; the rest may be rounding


def useful_columns(summary: Summary, data: Rows, groups: np.ndarray) -> np.ndarray | None:
    """None, unless a few stand out. One row speaks for each group."""
    rows, columns = firsts(groups), int((~summary.unused).sum())
    if columns < FEWEST_COLUMNS or len(rows) < _FEWEST_ROWS:
        return None
    inputs = summary.inputs(None)
    owners = transforms.sources(inputs)
    rows = rows[some_rows(len(rows), min(_MOST_ROWS, _MOST_CELLS // len(owners)))]
    most = min(_MOST_FOUND, _MOST_FOUND_SHARE * columns)
    search = _Search(transforms.apply(inputs, data.x[rows], np), data.t[rows])
    while search.terms < min(_MOST_TERMS, len(rows) // 2) and search.step():
        if len(np.unique(owners[search.found])) > most:
            return None
    return np.unique(owners[search.found]) if search.found else None


class _Search:
    """Its terms are each input, three powers of its rank, and products of two inputs' ranks."""

    def __init__(self, z: np.ndarray, t: np.ndarray) -> None:
        self.ranks = _unit(stats.rankdata(z, axis=0)) * np.sqrt(len(z))
        self.singles = _unit(np.hstack([z, self.ranks, self.ranks**2, self.ranks**3]))
        # With several outputs, it follows the three mixtures of them that vary most.
        self.left = np.linalg.svd(t - t.mean(axis=0), full_matrices=False).U[:, :3]
        self.left = self.left[:, : np.linalg.matrix_rank(t - t.mean(axis=0))]
        self.basis = np.full((len(z), 1), len(z) ** -0.5)
        self.found: list[int] = []

    @property
    def terms(self) -> int:
        return self.basis.shape[1]

    def step(self) -> bool:
        """Add the best term, if one is good enough. Those that chance has fewest of come first."""
        d, sizes = self.ranks.shape[1], np.square(self.left).sum(axis=0)
        if not (sizes > _LEAST_LEFT).any():
            return False
        left = (self.left / np.sqrt(np.maximum(sizes, _LEAST_LEFT))).T
        lengths = np.sqrt(np.maximum(np.square(self.singles).sum(axis=0), _LEAST_LEFT))
        correlations = abs(left @ self.singles) / lengths
        if self._is_significant(correlations):
            best = int(correlations.max(axis=0).argmax())
            return self._add(self.singles[:, best], [best % d])
        everything = [np.arange(d)] * (d <= _MOST_TO_PAIR)
        for first in [np.unique(self.found)] * bool(self.found) + everything:
            a, b = self.ranks[:, first], self.ranks
            lengths = np.sqrt(np.maximum(a.T**2 @ b**2, _LEAST_LEFT))
            correlations = np.array([abs((a.T * each) @ b) / lengths for each in left])
            if self._is_significant(correlations):
                i, j = divmod(int(correlations.max(axis=0).argmax()), d)
                return self._add(a[:, i] * b[:, j], [int(first[i]), j])
        return False

    def _is_significant(self, correlations: np.ndarray) -> bool:
        """By Bonferroni's bound. A squared correlation by chance has a beta distribution."""
        chance = stats.beta.sf(correlations.max() ** 2, 0.5, (len(self.left) - self.terms - 1) / 2)
        return bool(chance * correlations.size < _CHANCE)

    def _add(self, term: np.ndarray, inputs: list[int]) -> bool:
        new = _unit((term - self.basis @ (term @ self.basis))[:, None])
        self.basis = np.hstack([self.basis, new])
        self.left -= new @ (new.T @ self.left)
        self.singles -= new @ (new.T @ self.singles)
        self.found += inputs
        return True


def _unit(columns: np.ndarray) -> np.ndarray:
    """Centred, and of length 1 or else 0."""
    centred = columns - columns.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    return centred / np.where(lengths > _LEAST_LEFT, lengths, np.inf)
