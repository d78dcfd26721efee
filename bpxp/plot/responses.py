"""Plots of how a model's answers follow one input or two, while the others are held."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bpxp.backend import to_numpy
from bpxp.explore.explaining import Slices
from bpxp.explore.space import position, shown
from bpxp.nn.tasks import Classes, Values
from bpxp.plot.drawing import GUIDE, axes_or_new, dots, in_any_script, label_of

_MOST_PANELS, _PANELS_A_ROW, _MOST_CLASSES = 8, 4, 10
_MOST_HELD_NAMED, _MOST_MARKED = 4, 500


@in_any_script
def effects(
    model: Any,
    X: Any = None,
    inputs: Sequence[Any] | None = None,
    *,
    output: Any = None,
    at: Mapping[Any, Any] | None = None,
    figure: Figure | None = None,
) -> np.ndarray:
    """A panel for each input: the answer along it, in a band that holds 90% of new rows.

    The others are held `at` given values, or else at those typical of X, which a dashed line marks.
    By default the inputs are the eight that move the answer most. Returns an array of axes.
    """
    slices = Slices.of(model, X, at)
    schema, j = slices.model.schema, _output(slices, output)
    if inputs is None:
        varying = np.flatnonzero(slices.space.varies).tolist()
        moved = {
            i: np.ptp(slices.model.answers(slices.rows({i: slices.levels(i, 9)}))[:, j])
            for i in varying
        }
        columns = sorted(sorted(moved, key=lambda i: -moved[i])[:_MOST_PANELS])
    else:
        columns = [
            position(n, schema.names, "input")
            for n in ([inputs] if isinstance(inputs, str) else inputs)
        ]
    if not columns:
        raise ValueError("No input varies, so there is no effect to draw.")
    across = min(len(columns), _PANELS_A_ROW)
    down = -(-len(columns) // across)
    if figure is None:
        figure = axes_or_new(None).figure  # type: ignore[assignment]
        assert figure is not None
        figure.clear()
    figure.set_size_inches(max(4.7, 0.6 + 2.2 * across), 0.3 + 2.4 * down)
    axes = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for ax, i in zip(axes, columns, strict=False):
        levels, answers, ends = slices.curve(i)
        low, high = (end[:, j] for end in ends or (answers, answers))
        banded = ends is not None and not np.isinf(high).any()
        if slices.space.whole[i] and len(levels) <= _MOST_CLASSES + 2:
            spread = abs(np.array([low, high]) - answers[:, j]) if banded else None
            ax.errorbar(range(len(levels)), answers[:, j], spread, fmt="o", capsize=3)
            names = [label_of(_spelt(shown(schema, i, level)), 12) for level in levels]
            slant: Any = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 20 else {}
            ax.set_xticks(range(len(levels)), names, **slant)
            ax.margins(x=0.2)
        else:
            ax.plot(levels, answers[:, j], linewidth=1.8)
            if banded:
                ax.fill_between(levels, low, high, alpha=0.16, linewidth=0)
            ax.axvline(slices.typical[i], **GUIDE)
            _scale(ax.xaxis, slices, i)
        ax.set_xlabel(label_of(schema.names[i], 26))
    for ax in axes[::across]:
        ax.set_ylabel(_output_label(slices, j))
    for ax in axes[len(columns) :]:
        ax.remove()
    return axes[: len(columns)]


@in_any_script
def contour(
    model: Any,
    x: Any,
    y: Any,
    X: Any = None,
    *,
    output: Any = None,
    at: Mapping[Any, Any] | None = None,
    bounds: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The answer over two inputs, with the runs of X marked. A response surface knows its own.

    The others are held as in `effects`. With ``at=best.inputs`` it is the slice through an optimum,
    which a star marks.
    """
    slices = Slices.of(model, X, at, bounds)
    ax, (a, b), grid, answers = _plane(slices, x, y, ax)
    j = _output(slices, output)
    filled = ax.contourf(*grid, answers[..., j], 12, cmap="viridis")
    ax.figure.colorbar(filled, ax=ax, label=_output_label(slices, j))
    marks: dict[str, Any] = {
        "color": "white",
        "markeredgecolor": "black",
        "linestyle": "",
        "clip_on": False,
    }
    if slices.runs is not None:
        runs = slices.runs[:_MOST_MARKED]
        runs = runs[
            ((runs >= slices.space.low) & (runs <= slices.space.high))[:, [a, b]].all(axis=1)
        ]
        ax.plot(
            *runs[:, [a, b]].T,
            marker="o",
            markersize=5 if len(runs) < 100 else 2.5,
            markeredgewidth=0.6,
            **marks,
        )
    if {a, b} <= {position(name, slices.model.schema.names, "input") for name in at or ()}:
        ax.plot(*slices.typical[[a, b]], marker="*", markersize=14, **marks | {"color": "red"})
    return ax


@in_any_script
def decision_boundary(
    model: Any, X: Any, y: Any, inputs: Sequence[Any] = (0, 1), *, ax: Axes | None = None
) -> Axes:
    """Where a classifier picks each class, over two inputs, with the rows X by their labels y."""
    plain = Slices.of(model, X, None)
    if len(inputs) != 2:
        raise ValueError(f"inputs must name two, not {inputs!r}.")
    if isinstance(task := plain.model.task, Values) and len(plain.model.outputs) > 1:
        raise ValueError("decision_boundary takes a classifier. For values, use contour.")
    space, columns = plain.space, [position(n, plain.model.schema.names, "input") for n in inputs]
    margin = np.where(np.isin(np.arange(len(space.low)), columns), space.span / 6, 0)
    roomy = replace(space, low=space.low - margin, high=space.high + margin)
    ax, (a, b), grid, p = _plane(plain._replace(space=roomy), columns[0], columns[1], ax, 200)
    p = np.concatenate([1 - p, p], axis=-1) if p.shape[-1] == 1 else p
    labels, y = np.asarray(task.labels if isinstance(task, Classes) else (0, 1)), to_numpy(y)
    actual = labels[y.argmax(axis=1)] if y.ndim == 2 and y.shape[1] > 1 else y.ravel()
    if len(rows := space.schema.read(X)) != len(actual):
        raise ValueError(
            f"X has {len(rows)} rows and y has {len(actual)}. Each needs one a sample."
        )
    for k, label in enumerate(labels[:_MOST_CLASSES]):
        lead = p[..., k] - np.delete(p, k, axis=-1).max(axis=-1)
        ax.contourf(*grid, lead, [0, np.inf], colors=f"C{k}", alpha=0.18)
        dots(
            ax, rows[actual == label, a], rows[actual == label, b], label=f"“{label_of(label, 20)}”"
        )
        ax.lines[-1].set_color(f"C{k}")
    ax.legend(fontsize="small")
    return ax


def _plane(slices: Slices, x: Any, y: Any, ax: Axes | None, points: int = 60) -> tuple[Any, ...]:
    """Labelled axes, the two inputs' positions, their grid, and the answers on it."""
    schema, space = slices.model.schema, slices.space
    a, b = (position(name, schema.names, "input") for name in (x, y))
    if a == b or not (space.varies & ~schema.is_category)[[a, b]].all():
        raise ValueError(
            f"{x!r} and {y!r} must be two numbers that vary. For a category, use effects."
        )
    grid = np.meshgrid(*(np.linspace(space.low[i], space.high[i], points) for i in (a, b)))
    answers = slices.answers(slices.rows({a: grid[0], b: grid[1]}))
    ax = axes_or_new(ax)
    ax.set(xlabel=label_of(schema.names[a]), ylabel=label_of(schema.names[b]))
    _scale(ax.xaxis, slices, a)
    _scale(ax.yaxis, slices, b)
    others = [i for i in np.flatnonzero(space.varies).tolist() if i not in (a, b)]
    if 0 < len(others) <= _MOST_HELD_NAMED and not space.constraints:
        values = (_spelt(shown(schema, i, slices.typical[i])) for i in others)
        pairs = zip((schema.names[i] for i in others), values, strict=True)
        held = (f"{label_of(name, 14)} = {label_of(value, 14)}" for name, value in pairs)
        ax.set_title(f"At {', '.join(held)}", fontsize="small", pad=8)
    return ax, (a, b), grid, answers.reshape(points, points, -1)


def _scale(axis: Any, slices: Slices, i: int) -> None:
    if slices.model.columns[i].kind == "date":  # which both count in days since 1970
        axis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=5))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def _spelt(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _output(slices: Slices, output: Any) -> int:
    """By default the first; or the second of two classes."""
    outputs = slices.model.outputs
    if output is None:
        return int(len(outputs) == 2 and isinstance(slices.model.task, Classes))
    return position(output, outputs, "output")


def _output_label(slices: Slices, j: int) -> str:
    name = label_of(slices.model.outputs[j], 26)
    return name if isinstance(slices.model.task, Values) else f"Probability of {name}"
