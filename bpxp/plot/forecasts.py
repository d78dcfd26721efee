"""A forecast after its history, and a back-test's errors by step."""

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import bpxp
from bpxp.plot.drawing import axes_or_new, in_any_script, label_of

_SHADES = (0.3, 0.15)  # of the inner and the outer band
_HORIZONS_SHOWN, _FEWEST_SHOWN = 8, 150  # of the history


def _number_of(output: int | str, names: list[str]) -> int:
    if output in names:
        return names.index(str(output))
    if not (isinstance(output, int) and 0 <= output < len(names)):
        raise ValueError(f"output must be one of {names[:20]}, or its number, not {output!r}.")
    return output


@in_any_script
def forecast(
    forecaster: bpxp.Forecaster,
    horizon: int,
    X: Any = None,
    *,
    output: int | str = 0,
    coverage: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The latest history, the forecast, and a fan of its 50% and its `coverage` intervals."""
    predicted = forecaster.predict(horizon, X)
    layout, y = forecaster.fitted_.layout, forecaster.fitted_.history.y
    j, n = _number_of(output, layout.targets.names), len(y)
    rows = np.arange(max(0, n - max(_HORIZONS_SHOWN * horizon, _FEWEST_SHOWN)), n + horizon)
    times = layout.timeline.times(rows) if layout.timeline else rows

    def own(values: Any) -> np.ndarray:
        return np.reshape(np.asarray(values), (horizon, -1))[:, j]

    ax, marker = axes_or_new(ax), "o" if horizon < 3 else None
    ax.plot(times[:-horizon], y[rows[:-horizon], j], color="0.25", linewidth=1, label="history")
    ax.plot(times[-horizon:], own(predicted), color="C0", marker=marker, label="forecast")
    for share, shade in zip((0.5, coverage), _SHADES, strict=True):
        low, high = map(own, forecaster.predict_interval(horizon, X, share))
        if np.isfinite(high).any():
            band = ax.vlines if horizon == 1 else ax.fill_between
            style: dict[str, Any] = {
                "color": "C0",
                "alpha": shade,
                "linewidth": 8 if horizon == 1 else 0,
            }
            band(times[-horizon:], low, high, label=f"{100 * share:g}%", **style)
    if times.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_ylabel(label_of(layout.targets.names[j]))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4)
    return ax


@in_any_script
def backtest(result: bpxp.Backtest, *, output: int | str = 0, ax: Axes | None = None) -> Axes:
    """The error at each step ahead, of the forecaster and of the simple rules."""
    ax, j = axes_or_new(ax), _number_of(output, list(result.targets))
    for name, errors in result.errors_of(j).items():
        marker = "." if len(errors) < 30 else None
        ax.plot(np.arange(1, len(errors) + 1), errors, marker=marker, label=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Steps ahead", ylabel=f"Mean absolute error of {label_of(result.targets[j], 20)}")
    ax.set_ylim(bottom=0)
    ax.legend()
    return ax
