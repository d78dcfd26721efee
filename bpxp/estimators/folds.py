"""Which rows each network learns from, and how the others' errors weigh the candidates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_GOLDEN = (5**0.5 - 1) / 2
_ROUNDS = 10


@dataclass(frozen=True)
class Folds:
    """The rows in some order. Each network holds out a run of `size`, `stride` after the last's."""

    order: np.ndarray
    size: int
    stride: int

    @classmethod
    def spread(cls, strata: np.ndarray, size: int, stride: int, seed: int) -> "Folds":
        """Any run of rows then samples the classes, or the target's range, evenly."""
        rng = np.random.default_rng(seed)
        ranked = np.lexsort((rng.random(len(strata)), strata))
        turns = (rng.random() + _GOLDEN * np.arange(len(strata))) % 1
        return cls(ranked[np.argsort(turns)], size, stride)

    def rows(self, networks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on and those held out, each (networks, rows)."""
        n = len(self.order)
        turned = self.order[(networks[:, None] * self.stride + np.arange(n)) % n]
        return np.sort(turned[:, self.size :]), np.sort(turned[:, : self.size])


def blend(outputs: np.ndarray, error: Callable[[np.ndarray], float]) -> np.ndarray:
    """Each candidate's share of the mean, in tenths, by greedy selection (Caruana et al. 2004)."""
    counts, total = np.zeros(len(outputs)), np.zeros_like(outputs[0])
    for size in range(1, _ROUNDS + 1):
        best = np.argmin([error((total + each) / size) for each in outputs])
        counts[best] += 1
        total += outputs[best]
    return counts / _ROUNDS
