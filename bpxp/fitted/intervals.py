"""Prediction intervals, from a model's errors on rows that it did not learn from."""

import math
from dataclasses import dataclass

import numpy as np

COVERAGE = 0.9  # by default


@dataclass(frozen=True)
class Intervals:
    residuals: np.ndarray  # (rows, outputs), in real units

    def half_width(self, coverage: float) -> np.ndarray:
        """Conformal: a quantile of the errors' sizes (Lei et al. 2018), or infinite if too few."""
        sizes = np.sort(abs(self.residuals), axis=0)
        sizes = np.vstack([sizes, np.full(sizes.shape[1], np.inf)])
        return sizes[math.ceil(round(coverage * len(sizes), 9)) - 1]
