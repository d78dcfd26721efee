"""Plots of how training went, and of predictions against the truth."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from sklearn import metrics

from bpxp.backend import to_numpy
from bpxp.explore.scores import of_values
from bpxp.plot.drawing import GUIDE, axes_or_new, dots, in_any_script, label_of, pair
from bpxp.training.history import History

_MOST_CLASSES, _MOST_CURVES = 30, 10


@in_any_script
def learning_curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """Loss by epoch, and the epoch kept, of any trained model or a `History`."""
    history = getattr(model, "history", model)
    if not isinstance(history, History) or not len(history):
        raise ValueError("learning_curves takes a trained model, or a History.")
    ax, best = axes_or_new(ax), int(np.median(history.best_epochs))
    means = [mean for mean in map(history.mean, ("loss", "validation_loss")) if mean is not None]
    for label, mean in zip(("Training", "Validation"), means, strict=False):
        ax.plot(np.arange(len(mean)) + 1, mean, label=label)
    # A training loss that falls to nothing must not flatten the validation loss.
    low, high = max(min(map(np.min, means)), means[-1].min() / 100), max(map(np.max, means))
    if 0 < 10 * low < high < np.inf:
        ax.set(yscale="log", ylim=(low / 1.3, high * 1.3))
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3) if high < 1e3 * low else (1,)))
        ax.yaxis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())
    ax.axvline(best, label=f"Best epoch: {best}", **GUIDE)
    ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="Epoch", ylabel="Loss")
    ax.legend()
    return ax


@in_any_script
def predicted_vs_actual(
    actual: Any, predicted: Any, *, name: str = "value", ax: Axes | None = None
) -> Axes:
    """A dot for each row, the line of perfect predictions, and the fitted line with its R."""
    ax, (actual, predicted) = axes_or_new(ax), pair(actual, predicted)
    dots(ax, actual, predicted)
    ends = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot(ends, ends, **GUIDE)
    known = ~np.isnan(actual + predicted)
    if known.any() and np.isfinite(r := of_values(actual[known], predicted[known])["R"]):
        slope = r * predicted[known].std() / actual[known].std()
        offset = predicted[known].mean() - slope * actual[known].mean()
        fit = f"Fit: {slope:.3g} x {'-+'[bool(offset >= 0)]} {abs(offset):.3g}, R = {r:.4f}"
        ax.plot(ends, offset + slope * np.array(ends), color="C1", linewidth=1.2, label=fit)
        ax.legend(loc="upper left")
    ax.set(
        xlim=ends,
        ylim=ends,
        xlabel=f"Actual {label_of(name)}",
        ylabel=f"Predicted {label_of(name)}",
    )
    return ax


@in_any_script
def error_histogram(
    actual: Any, predicted: Any, *, name: str = "value", ax: Axes | None = None
) -> Axes:
    """How many rows have each error, actual minus predicted."""
    ax, errors = axes_or_new(ax), np.subtract(*pair(actual, predicted))
    reach, bins = np.nanmax(abs(errors)) or 1, int(np.clip(len(errors) ** 0.5, 4, 25))
    ax.hist(errors, 2 * bins + 1, range=(-reach, reach), edgecolor="white", linewidth=0.4)
    ax.axvline(0, **GUIDE)
    ax.yaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel=f"Error in {label_of(name)}", ylabel="Rows")
    return ax


@in_any_script
def fitted_curve(model: Any, x: Any, y: Any, *, output: int = 0, ax: Axes | None = None) -> Axes:
    """The rows, and one output of a model of one input, with its 90% interval if it has one."""
    name = x.columns[0] if hasattr(x, "columns") else getattr(x, "name", "x")
    ax, label, (x, y) = axes_or_new(ax), getattr(y, "name", "y"), pair(x, y)
    low, high = np.nanmin(x), np.nanmax(x)
    grid = low + (high - low) * np.linspace(0, 1, 400)
    names = getattr(model, "feature_names_in_", None)
    rows = grid[:, None] if names is None else pd.DataFrame({names[0]: grid})

    def curve(values: Any) -> np.ndarray:
        return to_numpy(values).reshape(len(grid), -1)[:, output]

    dots(ax, x, y, label="Rows")
    ax.plot(grid, curve(model.predict(rows)), color="C1", linewidth=1.8, label="Model")
    with contextlib.suppress(AttributeError, ValueError):  # not every model has intervals
        lower, upper = map(curve, model.predict_interval(rows, 0.9))
        if np.isfinite(lower).all():
            ax.fill_between(grid, lower, upper, color="C1", alpha=0.16, lw=0, label="90% interval")
    if x.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(dates.AutoDateLocator()))
    ax.set(xlabel=label_of(name), ylabel=label_of(label))
    ax.legend()
    return ax


@in_any_script
def confusion_matrix(actual: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """Rows counted by actual and predicted class, shaded by their share of the actual class."""
    ax, (actual, predicted) = axes_or_new(ax), pair(actual, predicted)
    sizes = pd.Series(np.concatenate([actual, predicted])).value_counts()
    classes = np.sort(sizes.index[:_MOST_CLASSES].to_numpy())
    counts = pd.crosstab(actual, predicted).reindex(index=classes, columns=classes, fill_value=0)
    k, names = len(classes), [label_of(label, 16) for label in classes]
    shares = counts.to_numpy() / np.maximum(counts.sum(axis=1).to_numpy(), 1)[:, None]
    edges, size = np.arange(k + 1) - 0.5, min(13, 120 / k)
    ax.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.15)
    for (i, j), n in np.ndenumerate(counts.to_numpy()):
        if n or k <= 5:
            colour = "white" if shares[i, j] > 0.6 else "0.15"
            ax.text(j, i, str(n), ha="center", va="center", color=colour, size=size)
    slant: Any = {"rotation": 40, "ha": "right"} if k * max(map(len, names)) > 36 else {}
    ax.set_xticks(range(k), names, size=min(9, 1.4 * size), **slant)
    ax.set_yticks(range(k), names, size=min(9, 1.4 * size))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    some = f" (the {k} commonest of {len(sizes)} classes)" * (k < len(sizes))
    ax.set(xlabel=f"Predicted{some}", ylabel="Actual", ylim=(k - 0.5, -0.5))
    return ax


@in_any_script
def roc_curves(actual: Any, probabilities: Any, classes: Any, *, ax: Axes | None = None) -> Axes:
    """Each class against the rest, from `predict_proba` and `classes_`. Of many, the worst ten."""
    ax, actual, probabilities = axes_or_new(ax), to_numpy(actual).ravel(), to_numpy(probabilities)
    if probabilities.shape != (len(actual), len(classes)):
        raise ValueError(
            f"probabilities has shape {probabilities.shape}; it needs a row for each of the "
            f"{len(actual)} actual values and a column for each of the {len(classes)} classes."
        )
    curves = []
    for j in range(len(classes) == 2, len(classes)):  # of two classes, one mirrors the other
        if 0 < (members := actual == classes[j]).sum() < len(actual):
            false, true, _ = metrics.roc_curve(members, probabilities[:, j])
            curves.append((metrics.auc(false, true), j, false, true))
    for area, j, false, true in sorted(curves, key=lambda curve: curve[0])[:_MOST_CURVES]:
        ax.plot(false, true, label=f"“{label_of(classes[j], 20)}”: {area:.3f}")
    ax.plot((0, 1), (0, 1), **GUIDE)
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    if curves:
        title = "Area by class" + f", worst {_MOST_CURVES}" * (len(curves) > _MOST_CURVES)
        ax.legend(title=title, loc="lower right", fontsize="small", labelspacing=0.3, frameon=True)
    return ax


@in_any_script
def input_importance(
    shares: Mapping[str, float], *, most: int = 12, ax: Axes | None = None
) -> Axes:
    """A bar for each of the inputs that matter most, from an estimator's `rank_inputs`."""
    ax, top = axes_or_new(ax), sorted(shares, key=lambda name: -shares[name])[:most]
    bars = ax.barh(range(len(top)), [shares[name] for name in top], height=0.65)
    ax.bar_label(bars, [f"{shares[name]:.1%}" for name in top], padding=3)
    ax.set_yticks(range(len(top)), [label_of(name, 30) for name in top])
    ax.set_xticks([])
    ax.spines["bottom"].set_visible(False)
    ax.tick_params("y", length=0)
    ax.margins(x=0.22)
    some = f" (top {most} of {len(shares)})" * (most < len(shares))
    spare = max(6 - len(top), 0) / 2 + 0.6  # a few bars do not swell to fill the axes
    ax.set(xlabel=f"Share of influence{some}", ylim=(len(top) - 1 + spare, -spare))
    return ax
