"""The mean of the last few seasons. It keeps a sharp pattern that waves would round off."""

from dataclasses import dataclass

import numpy as np

from bpxp.forecast.series import Series, held, same_phase
from bpxp.jit import Engine

_WEIGHTS = ((1.0,), (0.5, 0.3, 0.2), (0.25, 0.25, 0.2, 0.15, 0.15))  # the latest season's first
_ROWS_TO_CHOOSE = 2000


@dataclass(frozen=True)
class Repeating:
    season: int
    weights: tuple[float, ...]

    @classmethod
    def fit(cls, series: Series, season: int) -> Repeating:
        """With the weights that have lately done best."""
        rows = np.arange(season, len(series))[-_ROWS_TO_CHOOSE:]

        def error(method: Repeating) -> float:
            return np.nansum(abs(method.forecast(series, rows - 1, 1)[:, 0] - series.y[rows]))

        return min((cls(season, weights) for weights in _WEIGHTS), key=error)

    def forecast(
        self, series: Series, origins: np.ndarray, horizon: int, engine: Engine | None = None
    ) -> np.ndarray:
        """(origins, steps, targets)."""
        latest = same_phase(origins[:, None], np.arange(1, horizon + 1), self.season)
        total, weights = np.zeros(()), np.zeros(())
        for back, weight in enumerate(self.weights):
            rows = latest - back * self.season
            values = np.where(rows[..., None] >= 0, series.y[np.maximum(rows, 0)], np.nan)
            total = total + weight * np.nan_to_num(values)
            weights = weights + weight * ~np.isnan(values)
        return np.divide(total, weights, out=held(series.y)[latest], where=weights > 0)
