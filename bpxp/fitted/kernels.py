"""Priors over functions, as covariances between rows; and the hidden units that they stand for.

A kernel is a sum of terms. Given dual coefficients a, its function is sum over i of a_i k(z, z_i),
and each term can write its part of that as a network's layer. Every parameter is a log, and each
input has its own, which is automatic relevance determination (MacKay 1994).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

# From the derivative of a cost by each entry of the matrix, to that by each parameter.
type Pullback = Callable[[np.ndarray], np.ndarray]
_LEAST_EXPONENT = -100.0
_BUMPS = np.linspace(-2.4, 2.4, 13)  # their centres, in standard deviations


@dataclass(frozen=True)
class Term:
    logs: np.ndarray  # (kinds of parameter, inputs)
    has_widths: ClassVar[bool] = False  # whether the last kind is the r of exp(-r (a - b)²)

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """k(a_i, b_j) for every pair of rows."""
        raise NotImplementedError

    def variance(self, z: np.ndarray) -> np.ndarray:
        """k(z_i, z_i) for each row."""
        raise NotImplementedError

    def differentiated(self, z: np.ndarray) -> tuple[np.ndarray, Pullback]:
        raise NotImplementedError


class Slopes(Term):
    """k = sum over j of s_j a_j b_j: a plane, whose slope along input j has the variance s_j."""

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a * np.exp(self.logs)) @ b.T

    def variance(self, z: np.ndarray) -> np.ndarray:
        return z**2 @ np.exp(self.logs[0])

    def differentiated(self, z: np.ndarray) -> tuple[np.ndarray, Pullback]:
        return self.between(z, z), lambda g: np.exp(self.logs) * (z * (g @ z)).sum(axis=0)

    def coefficients(self, z: np.ndarray, dual: np.ndarray) -> np.ndarray:
        """(outputs, inputs)."""
        return dual.T @ z * np.exp(self.logs)


class Products(Term):
    """k = (sum over j of s_j a_j b_j)² + sum over j of q_j a_j² b_j²: all terms of second degree.

    The squares have the further variances q, since a peak is commoner than an interaction.
    """

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._root.between(a, b) ** 2 + self._squares.between(a**2, b**2)

    def variance(self, z: np.ndarray) -> np.ndarray:
        return self._root.variance(z) ** 2 + self._squares.variance(z**2)

    def differentiated(self, z: np.ndarray) -> tuple[np.ndarray, Pullback]:
        root, by_root = self._root.differentiated(z)
        squares, by_squares = self._squares.differentiated(z**2)
        return root**2 + squares, lambda g: np.vstack([by_root(2 * g * root), by_squares(g)])

    def coefficients(self, z: np.ndarray, dual: np.ndarray) -> np.ndarray:
        """The matrices Q of z'Qz, (outputs, inputs, inputs)."""
        scaled, squares = z * np.exp(self.logs[0]), self._squares.coefficients(z**2, dual)
        return (dual.T[:, None, :] * scaled.T) @ scaled + squares[..., None] * np.eye(z.shape[1])

    @property
    def _root(self) -> Slopes:
        return Slopes(self.logs[:1])

    @property
    def _squares(self) -> Slopes:
        return Slopes(self.logs[1:])


class Gaussians(Term):
    """k = exp(-sum over j of r_j (a_j - b_j)²): any smooth function, from a unit at each row."""

    has_widths = True

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return _exp(_with_squares(a) @ self._exponents(b).T)

    def variance(self, z: np.ndarray) -> np.ndarray:
        return np.ones(len(z))

    def differentiated(self, z: np.ndarray) -> tuple[np.ndarray, Pullback]:
        k = self.between(z, z)

        def pullback(g: np.ndarray) -> np.ndarray:
            m = g * k
            return 2 * np.exp(self.logs) * (z * (m @ z - m.sum(axis=1)[:, None] * z)).sum(axis=0)

        return k, pullback

    def units(self, z: np.ndarray, dual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A layer of exp units on [1, z, z²]; and their weights, (units, outputs)."""
        return self._exponents(z), dual

    def _exponents(self, centres: np.ndarray) -> np.ndarray:
        return _exponents(centres, np.broadcast_to(np.exp(self.logs), centres.shape))


class Bumps(Term):
    """A smooth curve along each input by itself, from a row of Gaussian units on that input.

    The first kind of parameter is the variance of their weights, and the second is their r.
    Such effects add up, so far fewer rows settle them than the `Gaussians` would need.
    """

    has_widths = True

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._features(a) @ self._features(b).T

    def variance(self, z: np.ndarray) -> np.ndarray:
        return np.square(self._features(z)).sum(axis=1)

    def differentiated(self, z: np.ndarray) -> tuple[np.ndarray, Pullback]:
        f = self._features(z)

        def pullback(g: np.ndarray) -> np.ndarray:
            m = (f * (g @ f)).reshape(*z.shape, -1)
            by_rate = (
                -2 * np.exp(self.logs[1]) * (m * (z[..., None] - _BUMPS) ** 2).sum(axis=(0, 2))
            )
            return np.array([m.sum(axis=(0, 2)), by_rate])

        return f @ f.T, pullback

    def units(self, z: np.ndarray, dual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As for `Gaussians`."""
        own = np.eye(z.shape[1]).repeat(len(_BUMPS), axis=0)  # each unit's input
        centres = own * np.tile(_BUMPS, z.shape[1])[:, None]
        deviations = own @ np.exp(self.logs[:1].T / 2)
        weights = deviations * (self._features(z).T @ dual)
        return _exponents(centres, own * np.exp(self.logs[1])), weights

    def _features(self, z: np.ndarray) -> np.ndarray:
        size, rate = self.logs[..., None]
        return _exp(size / 2 - np.exp(rate) * (z[..., None] - _BUMPS) ** 2).reshape(len(z), -1)


def _exp(values: np.ndarray) -> np.ndarray:
    """In place, and never so small that products of the results are slow subnormal numbers."""
    return np.exp(np.maximum(values, _LEAST_EXPONENT, out=values), out=values)


def _with_squares(z: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(z)), z, z**2])


def _exponents(centres: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """-sum of r (z - c)², multiplied out as weights on [1, z, z²]."""
    return np.column_stack([-(rates * centres**2).sum(axis=1), 2 * rates * centres, -rates])
