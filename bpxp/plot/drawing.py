"""What all the plots share: axes, dots, and labels in any script."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.text import Text

from bpxp.backend import to_numpy

GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 1, "linestyle": "--"}


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # it picks a window system, which a report does not need

    return plt.subplots(layout="constrained")[1]


def pair(first: Any, second: Any) -> list[np.ndarray]:
    # MATLAB's functions give one output as a row.
    a, b = (x.T if x.ndim == 2 and len(x) == 1 else x for x in map(to_numpy, (first, second)))
    if not 0 < len(a) == a.size == len(b) == b.size:
        raise ValueError(f"Give two single columns of one length, not {a.shape} and {b.shape}.")
    return [a.ravel(), b.ravel()]


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, label: str | None = None) -> None:
    size, alpha = (5.5, 0.75) if len(x) < 300 else (3.5, 0.4)
    ax.plot(x, y, "o", markersize=size, alpha=alpha, markeredgewidth=0, label=label)


def label_of(name: Any, width: int = 40) -> str:
    """A user's words on one line, cut to fit, and never read as mathematics."""
    text = " ".join(str(name).split())
    wide = sum(letter >= "\u2e80" for letter in text)  # Chinese letters count double
    width = width * max(len(text), 1) // max(len(text) + wide, 1)
    if len(text) > width:  # long names often differ only at the end
        text = f"{text[: width - width // 3 - 1]}…{text[-(width // 3) :]}"
    return text.replace("$", r"\$")


def in_any_script[**P, R](draw: Callable[P, R]) -> Callable[P, R]:
    """After drawing, give each label whose font lacks a letter an installed one to fall back on."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> R:
        axes: Any = draw(*args, **kwargs)
        for text in np.ravel(axes)[0].figure.findobj(Text):
            if not (words := text.get_text()).isascii():
                font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
                missing = (letter for letter in words if not font.get_char_index(ord(letter)))
                others = filter(None, map(_font_with, missing))
                text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *others])))
        return axes

    return drawn


@cache
def _font_with(letter: str) -> str | None:
    """Plain sans-serif fonts come first. Last Resort has only a box for each letter."""
    fonts = font_manager.fontManager.ttflist
    for entry in sorted(fonts, key=lambda f: ("Sans" not in f.name, f.weight != 400, f.name)):
        usable = entry.style == "normal" and "Last" not in entry.name
        if usable and font_manager.get_font(entry.fname).get_char_index(ord(letter)):
            return entry.name
    return None
