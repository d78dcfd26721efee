"""A Gaussian process on some rows: the Bayesian answer for a layer of output weights.

The intercept has a flat prior, as in ordinary Kriging. With K the rows' covariance, everything then
follows from P = K⁻¹ - K⁻¹ 1 1' K⁻¹ / (1' K⁻¹ 1) (Rasmussen and Williams 2006, section 2.7).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from bpxp.backend.blas import inverse_root
from bpxp.fitted.kernels import Term
from bpxp.fitted.schema import pieces

JITTER = 1e-10  # of each variance, added so that rounding leaves the matrix positive definite
_CELLS_AT_ONCE = 1 << 18


class Inverse(NamedTuple):
    root: np.ndarray  # R, with R'R = K⁻¹
    log_determinant: float  # of K, and of 1' K⁻¹ 1 for the intercept

    @classmethod
    def of(cls, covariance: np.ndarray) -> Inverse:
        """It uses up the matrix."""
        root = inverse_root(covariance)
        log_determinant = -2 * np.log(root.diagonal()).sum()
        return cls(root, log_determinant + np.log(np.square(root.sum(axis=1)).sum()))

    @property
    def intercept(self) -> np.ndarray:
        """u, with P = K⁻¹ - u u'."""
        ones = self.root.sum(axis=1)
        return ones @ self.root / np.linalg.norm(ones)

    def solve(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The dual coefficients P t, (rows, outputs); and the intercepts.

        They go through the roots, which lose half as many digits as P does.
        """
        ones, scaled = self.root.sum(axis=1), self.root @ t
        intercepts = ones @ scaled / (ones @ ones)
        return self.root.T @ (scaled - np.outer(ones, intercepts)), intercepts


@dataclass(frozen=True)
class Process:
    """Its variances are all relative: one more factor for each output would give real ones."""

    terms: tuple[Term, ...]
    noise: np.ndarray  # the variance of a row's own noise, and of that which its group shares
    z: np.ndarray  # (rows, inputs)
    weight: np.ndarray
    groups: np.ndarray

    def only(self, rows: np.ndarray) -> Process:
        return replace(self, z=self.z[rows], weight=self.weight[rows], groups=self.groups[rows])

    def noisy(self, signal: Sequence[np.ndarray]) -> np.ndarray:
        """K, from the terms' matrices."""
        k = reduce(np.add, signal) if signal[1:] else signal[0].copy()
        if self.noise[1]:
            k += self.noise[1] * self.together
        k[np.diag_indices_from(k)] += JITTER * k.diagonal() + self.noise[0] / self.weight
        return k

    @property
    def together(self) -> np.ndarray:
        return self.groups[:, None] == self.groups

    @cached_property
    def inverse(self) -> Inverse:
        return Inverse.of(self.noisy([self._to_rows(self.z)]))

    def mean(self, t: np.ndarray, new: np.ndarray) -> np.ndarray:
        dual, intercepts = self.inverse.solve(t)
        return self._to_rows(new) @ dual + intercepts

    def variance(self, new: np.ndarray) -> np.ndarray:
        """Of a reading at each new row, in a new group.

        It is k(z, z) - k' K⁻¹ k + (1 - 1' K⁻¹ k)² / (1' K⁻¹ 1), and the noise.
        """
        root, found = self.inverse.root, []
        ones = root.sum(axis=1)
        for z in pieces(new, _CELLS_AT_ONCE // max(self.z.shape)):
            prior, seen = sum(term.variance(z) for term in self.terms), self._to_rows(z) @ root.T
            left = prior - np.square(seen).sum(axis=1) + (1 - seen @ ones) ** 2 / (ones @ ones)
            found.append(np.maximum(left, 0) + JITTER * prior + self.noise.sum())
        return np.concatenate(found)

    def left_out(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `mean` and `variance` for each row, from all the others (Dubrule 1983)."""
        root = self.inverse.root
        variance = 1 / (np.square(root).sum(axis=0) - self.inverse.intercept**2)
        mean = t - variance[:, None] * self.inverse.solve(t)[0]
        return mean, np.maximum(variance - self.noise[0] / self.weight, 0) + self.noise[0]

    def _to_rows(self, z: np.ndarray) -> np.ndarray:
        return reduce(np.add, (term.between(z, self.z) for term in self.terms))
