"""Rows of one specimen, known by the measurements that they share."""

import math

import numpy as np
import pandas as pd

from bpxp.evaluation import rows
from bpxp.evaluation.columns import is_whole, labels

_FEWEST_SPECIMENS = 8  # fewer values are the levels of a factor
# So are fewer than this, if they are crossed with more factors than a curve or a surface has.
_MOST_LEVELS, _MOST_LOADS = 20, 2
_STARTS, _MOST_ROWS, _MOST_COLUMNS = 4, 20_000, 50  # tried and looked at, to bound the time
_ALSO_EQUAL, _TIMES_CHANCE = 0.3, 3  # of pairs that are equal so far, for a column to be shared too
_SURPRISE = 8  # times chance, in all; columns that are merely correlated reach 3 or 4
_MOST_SETTINGS = 16  # columns of a designed experiment
_ROUNDING_TIES = 0.05  # rounding makes ties only if more of the possible values are taken


def shared_measurements(x: pd.DataFrame) -> list[str]:
    """The columns that describe a specimen, if its rows differ only in others, such as a load."""
    x = x.iloc[:_MOST_ROWS]
    codes = {name: labels(x[[name]]) for name in x.columns[:_MOST_COLUMNS]}
    repeated = [
        name
        for name, code in codes.items()
        if x[name].dtype.kind in "ifO"
        and code.max() + 1 >= _FEWEST_SPECIMENS
        and (np.bincount(code)[code] > 1).mean() > 0.5
    ]
    starts = sorted(repeated, key=lambda name: rows.pairs(codes[name]))[:_STARTS]
    found = max((_shared_with(start, x, codes) for start in starts), key=len, default=[])
    if not found:
        return _all_but_one(x, codes)
    others = len(codes) - len(found)
    factor = others > _MOST_LOADS and labels(x[found]).max() + 1 < _MOST_LEVELS
    return [name for name in x if name in found] if others and not factor else []


def _all_but_one(x: pd.DataFrame, codes: dict[str, np.ndarray]) -> list[str]:
    """Settings of a few levels each, whose few combinations recur with each value of one column."""
    every_pair = len(x) * (len(x) - 1) / 2
    chances = {name: rows.pairs(code) / every_pair for name, code in codes.items()}
    if not 2 < x.shape[1] <= _MOST_SETTINGS:
        return []
    for load in sorted(codes, key=chances.__getitem__):
        rest = [name for name in codes if name != load]
        together = labels(x[rest])
        sizes, pairs = np.bincount(together), rows.pairs(together)
        by_chance = every_pair * np.prod([chances[name] for name in rest])
        alike = sizes.std() < sizes.mean() / 2 and (sizes > 1).mean() > 0.9  # as if by a plan
        varies = rows.pairs(rows.in_both(together, codes[load])) < pairs / 2
        if alike and varies and len(sizes) >= _FEWEST_SPECIMENS and pairs > 2 * by_chance:
            return rest
    return []


def numbering(specimens: pd.DataFrame) -> list[str]:
    """Those of a specimen's columns that only name it, or count 1, 2, 3."""
    n = labels(specimens).max() + 1
    return [
        name
        for name, column in specimens.items()
        if column.nunique() == n
        and specimens.shape[1] > 1
        and (column.dtype.kind == "O" or (is_whole(column) and np.ptp(column) + 1 == n))
    ]


def _shared_with(start: str, x: pd.DataFrame, codes: dict[str, np.ndarray]) -> list[str]:
    """Rows that agree in one of a specimen's columns agree in the rest, far beyond chance."""
    every_pair, together, shared = len(x) * (len(x) - 1) / 2, codes[start], [start]
    surprise = {}  # how many times more pairs agree in a column than chance would have it
    while others := [name for name in codes if name not in shared]:
        before = rows.pairs(together)
        kept = {name: rows.pairs(rows.in_both(together, codes[name])) / before for name in others}
        by_chance = {name: rows.pairs(codes[name]) / every_pair for name in others}
        fitting = [
            name
            for name in others
            if kept[name] >= max(_ALSO_EQUAL, min(1, _TIMES_CHANCE * by_chance[name]))
        ]
        if not fitting:
            break
        shared.append(best := max(fitting, key=kept.__getitem__))
        together, surprise[best] = rows.in_both(together, codes[best]), kept[best] / by_chance[best]

    def confirms(name: str) -> bool:
        """Not if it is the same quantity in other units, or has only a few levels."""
        ranks = 0 if x[start].dtype.kind == "O" else x[[start, name]].rank().corr().iloc[0, 1]
        return codes[name].max() + 1 >= _FEWEST_SPECIMENS / 2 and abs(ranks) < 0.98

    numbers = (name for name in shared[1:] if x[name].dtype.kind in "if")
    repeats = (np.bincount(together)[together] > 1).mean()
    confirmed = math.prod(surprise[name] for name in numbers if confirms(name)) >= _SURPRISE
    return shared if confirmed or (repeats > 0.9 and _fine(x[start])) else []


def _fine(column: pd.Series) -> bool:
    """Whether it is measured so finely that rounding would not make its values repeat."""
    if column.dtype.kind == "O":
        return False
    values = np.unique(column.dropna().to_numpy(float))
    span = np.ptp(values)
    return bool(len(values) * np.diff(values).min(initial=span) < _ROUNDING_TIES * span)
