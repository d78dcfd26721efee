"""A record on a regular grid of times, as the methods see it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Series:
    """Row t is step t. A forecast's *origin* is the last row of y that it may read."""

    y: np.ndarray  # (n, targets), with NaN for a gap
    x: np.ndarray  # the drivers as numbers, with no gaps once `filled`. It may go on past y
    phase: np.ndarray  # for each row of x, its time in steps, by the local clock

    def __len__(self) -> int:
        return len(self.y)

    def before(self, row: int) -> Series:
        return Series(self.y[:row], self.x[:row], self.phase[:row])

    def filled(self) -> Series:
        """With each driver's blank taking the value before it."""
        return replace(self, x=np.nan_to_num(held(self.x)))

    def padded(self, steps: int) -> Series:
        """With x and phase held for so many more steps, whose forecasts nobody will read."""
        rows = np.minimum(np.arange(len(self.x) + steps), len(self.x) - 1)
        return replace(self, x=self.x[rows], phase=self.phase[rows])


def last_known(values: np.ndarray) -> np.ndarray:
    """For each cell, the latest row that has a value in its column; at the start, the first."""
    known = ~np.isnan(values)
    rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return np.maximum(np.maximum.accumulate(rows * known), known.argmax(axis=0))


def held(values: np.ndarray) -> np.ndarray:
    """With each gap filled by the value before it. Interpolating would read the future."""
    return np.take_along_axis(values, last_known(values), axis=0)


def without(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """With gaps in those of these rows that it has."""
    return np.where(np.isin(np.arange(len(values)), rows)[:, None], np.nan, values)


def same_phase(origins: np.ndarray, steps: np.ndarray, season: Any) -> np.ndarray:
    """The latest row, up to each origin, that is whole seasons before the step; or else row 0."""
    seasons_back = (steps + season - 1) // season
    return np.maximum(origins + steps - seasons_back * season, 0)
