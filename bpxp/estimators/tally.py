"""The scaling of a stream of batches, as far as it is known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.fitted.inputs import moments

_ROWS_TO_SCALE_BY = 100


@dataclass(frozen=True)
class Tally:
    """Each column's mean and standard deviation in the first rows.

    A column that is constant in those is `late`. Its spread is its widest departure since.
    """

    rows: int = 0
    mean: Any = 0.0
    spread: Any = 0.0
    late: Any = True

    @property
    def is_final(self) -> bool:
        return self.rows >= _ROWS_TO_SCALE_BY and not self.late.any()

    def after(self, values: np.ndarray, weight: np.ndarray | None) -> Tally:
        """With one more batch; itself, if that changes nothing."""
        n, old, spread = self.rows, self.mean, self.spread
        if n >= _ROWS_TO_SCALE_BY:
            reach = np.fmax.reduce(abs(values - old))
            wider = self.late & (reach > spread)
            return replace(self, spread=np.where(wider, reach, spread)) if wider.any() else self
        new, deviation = moments(values, weight)
        new = np.where(np.isnan(values).all(axis=0), old, new)  # a blank column stays as it was
        share = len(values) / (n + len(values))
        within = np.hypot(np.sqrt(1 - share) * spread, np.sqrt(share) * deviation)
        spread = np.hypot(within, np.sqrt(share * (1 - share)) * (new - old))
        return Tally(n + len(values), old + share * (new - old), spread, spread == 0)
