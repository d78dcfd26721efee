"""A small network drawn as units and weights."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bpxp.fitted import describe, transforms
from bpxp.plot.drawing import axes_or_new, in_any_script, label_of

_MOST_UNITS, _MOST_WRITTEN = 24, 30  # in a layer; and weights between two, to write their values


@in_any_script
def network(model: Any, *, ax: Axes | None = None) -> Axes:
    """One network's units with their biases, and its weights: blue if positive, wider if larger.

    An estimator's and a MATLAB net's weights are those that act on its scaled inputs.
    """
    fitted = describe(model)
    member, sizes = fitted.members[0], fitted.members[0].model.sizes
    if sum(len(each.shares) for each in fitted.members) > 1 or max(sizes) > _MOST_UNITS:
        raise ValueError(
            f"A diagram shows one network of up to {_MOST_UNITS} units a layer. Make one with "
            "bpxp.compress(model, X, max_weights=60)."
        )
    ax, layers = axes_or_new(ax), [w[0] for w in member.model.split(member.weights, np)]
    heights = [(n - 1) / 2 - np.arange(n) for n in sizes]
    largest, size = max(abs(w[:, 1:]).max() for w in layers) or 1, min(30, 190 / max(sizes))
    centred: dict[str, Any] = {"ha": "center", "va": "center", "size": min(8, size / 3.4)}
    for depth, w in enumerate(layers):
        for i, j in product(*map(range, (sizes[depth + 1], sizes[depth]))):
            weight, start, end = w[i, 1 + j], heights[depth][j], heights[depth + 1][i]
            colour, width = "C0" if weight > 0 else "C3", 0.3 + 2.7 * abs(weight) / largest
            ax.plot((depth, depth + 1), (start, end), color=colour, linewidth=width, alpha=0.6)
            if w[:, 1:].size <= _MOST_WRITTEN:
                # Clear of the units, of each other, and of the crossing half-way.
                along = 0.22 + 0.5 * (i + 0.5) / len(w) if len(w) > 2 else 0.3
                box = {"color": "white", "pad": 0.8, "alpha": 0.85}
                ax.text(
                    depth + along,
                    start + along * (end - start),
                    f"{weight:.2f}",
                    bbox=box,
                    zorder=4,
                    **centred,
                )
        for bias, height in zip(w[:, 0], heights[depth + 1], strict=True):
            ax.text(depth + 1, height, f"{bias:+.2f}", zorder=4, **centred)
    for depth, each in enumerate(heights):
        ax.plot([depth] * len(each), each, "o", ms=size, color="white", mec="0.3", zorder=3)
    inputs = [fitted.schema.names[i] for i in transforms.sources(member.inputs)]
    for name, height in zip(inputs, heights[0], strict=True):
        ax.annotate(
            label_of(name, 14),
            (0, height),
            (-size * 0.7, 0),
            textcoords="offset points",
            ha="right",
            va="center",
        )
    for name, height in zip(fitted.outputs[-sizes[-1] :], heights[-1], strict=True):
        ax.annotate(
            label_of(name, 14),
            (len(layers), height),
            (size * 0.7, 0),
            textcoords="offset points",
            va="center",
        )
    ax.set_xticks(range(len(sizes)), ["input", *(f.name for f in member.model.activations)])
    ax.set(yticks=[], xlim=(-0.45, len(layers) + 0.45), ylim=(-max(sizes) / 2, max(sizes) / 2))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax
