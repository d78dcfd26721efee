"""Each method's part in the forecast, from its errors so far (Bates and Granger 1969)."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from bpxp.fitted.inputs import size_of
from bpxp.forecast.knots import independent, knots, tents

# As many errors as the belief in the first method alone is worth. On short business series,
# networks that win on a few errors mostly lose afterwards.
_PRIOR_ERRORS = 12.0
_LEAST_WORTH = 0.06  # of an error far ahead: methods differ by more than their shared surprises
_LEAST_SHARE = 0.05
_FIRMLY = 1e3  # the weight of the row that makes the shares sum to 1


@dataclass(frozen=True)
class Shares:
    names: tuple[str, ...]
    knots: np.ndarray
    table: np.ndarray  # (knots, targets, methods)

    @classmethod
    def trusting(cls, name: str, targets: int) -> Shares:
        return cls((name,), np.ones(1), np.ones((1, targets, 1)))

    @classmethod
    def of(cls, errors: dict[str, np.ndarray], origins: np.ndarray) -> Shares:
        """From errors (origins, steps, targets), which are NaN where the truth is unknown."""
        each = np.stack(list(errors.values()), axis=-1)
        known = ~np.isnan(each).any(axis=-1)
        steps = int(np.flatnonzero(known.any(axis=(0, 2))).max(initial=0)) + 1
        at = knots(steps)
        by_target = [
            _at_knots(each[:, :steps, j], known[:, :steps, j], origins, tents(at, steps))
            for j in range(each.shape[2])
        ]
        table = np.stack(by_target, axis=1)
        table[table < np.minimum(_LEAST_SHARE, table.max(axis=-1, keepdims=True))] = 0
        used = table.any(axis=(0, 1)) | (np.arange(len(errors)) == 0)
        table = table[..., used] / table.sum(axis=-1, keepdims=True)
        return cls(tuple(np.array(list(errors))[used].tolist()), at, table)

    def by_step(self, steps: int) -> np.ndarray:
        """(steps, targets, methods)."""
        return np.tensordot(tents(self.knots, steps), self.table, 1)

    def blend(self, forecasts: dict[str, np.ndarray]) -> np.ndarray:
        """A method that had too few complete rows to learn from leaves its part to the first."""
        first = forecasts[self.names[0]]
        each = np.stack([forecasts.get(name, first) for name in self.names], axis=-1)
        return (each * self.by_step(first.shape[1])).sum(axis=-1)


def _at_knots(
    errors: np.ndarray, known: np.ndarray, origins: np.ndarray, parts: np.ndarray
) -> np.ndarray:
    """For one target, the shares w that minimise  n |E w|² / |E best|² + prior |w - first|²."""
    methods, counts = errors.shape[-1], known.sum(axis=0)
    errors = np.where(known[..., None], errors, 0) / size_of(errors[known].ravel())
    products = np.einsum("osa,osb->sab", errors, errors) / np.maximum(counts, 1)[:, None, None]
    least = np.diagonal(products, axis1=1, axis2=2).min(axis=1)
    products /= np.maximum(least, np.finfo(float).eps ** 2)[:, None, None]
    worth = np.maximum(independent(known, origins), _LEAST_WORTH * counts)
    first, found = np.eye(methods)[0], []
    for part in parts.T:
        weight = part / np.arange(1, len(part) + 1)  # each octave of steps counts the same
        values, vectors = np.linalg.eigh(np.tensordot(weight * worth / weight.sum(), products, 1))
        root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
        rows = np.vstack([root, np.sqrt(_PRIOR_ERRORS) * (np.eye(methods) - first[:, None])])
        firmly = _FIRMLY * np.linalg.norm(rows, axis=0).min(initial=np.inf) + _FIRMLY
        sides = np.append(np.zeros(len(rows)), firmly)
        shares = nnls(np.vstack([rows, np.full(methods, firmly)]), sides)[0]
        found.append(shares / shares.sum())
    return np.array(found)
