"""Rows among the data that are not samples: repeated headers, totals and other statistics.

A row is a statistic if its values are that of the rows above. A label only says how much
coincidence to allow for.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bpxp.fitted.spelling import MARKS, NUMBER, amount, fold, plain
from bpxp.formats.table.columns import Typed
from bpxp.formats.table.reading import Reading

_SUM = (
    r"(grand |sub-?|sous-)?totale?s?|sum|(zwischen)?summe|gesamt|somme|итого|[合总総小][计計]|总和"
)
_MEAN = r"mean|average|avg|mittelwert|durchschnitt|moyenne|promedio|平均[值値]?|均值"
_SD = r"s\.?d|st(d|andard)?\.? ?(dev(iation)?|abweichung)?|标准差|標準偏差"
# Each with its usual labels. Without one, only the first two are looked for in a lone row.
_STATISTICS: list[tuple[str, Callable[[np.ndarray], Any]]] = [
    (_SUM, np.sum),
    (_MEAN, np.mean),
    (_SD, lambda v: v.std(ddof=1)),
    (_SD, np.std),
    ("min(imum)?|最小值", np.min),
    ("max(imum)?|最大值", np.max),
    ("median", np.median),
    ("range", np.ptp),
    ("n|count", len),
    ("variance|方差", lambda v: v.var(ddof=1)),
    ("sem?", lambda v: v.std(ddof=1) / len(v) ** 0.5),
    ("cv|%?rsd", lambda v: v.std(ddof=1) / v.mean()),
    ("cv|%?rsd", lambda v: 100 * v.std(ddof=1) / v.mean()),
]
_LABELS = "|".join(label for label, _ in _STATISTICS)
_LABELLED = 3  # how many of the first columns may hold a row's label
_LAST, _MOST_SUSPECTS, _LONG = 12, 3000, 50_000  # rows; a long table's last two are enough
_ODDS_IF_APART, _ODDS = 30, 1e4  # against a coincidence, for a row that is set apart and for any
_ODDS_IF_NEXT = 5  # for one that is set apart and follows a statistic
_MOST_WORK = 50_000_000  # suspects times rows
_FEW_LEVELS = 5  # of a designed factor, whose centre point is the mean by design


def repeated_headers(table: pa.Table, reading: Reading) -> list[int]:
    """Rows that hold the names again, with a title above them and the units below."""
    found, names, units = set(), list(map(fold, table.column_names)), {"", *reading.below_names}
    for name in table.column_names[:_LABELLED]:
        is_text = table[name].type == pa.string()
        for i in pc.indices_nonzero(pc.equal(table[name], name)).to_pylist() if is_text else ():
            if len(names) > 1 and all(map(str.startswith, names, _cells(table, i), strict=False)):
                title, *rest = _cells(table, max(i - 1, 0))
                found |= {i - 1, i} if i and not (any(rest) or re.fullmatch(NUMBER, title)) else {i}
                while (i := i + 1) < len(table) and {*_cells(table, i)} <= units:
                    found.add(i)
    return sorted(found)


def _cells(table: pa.Table, i: int) -> list[str]:
    return [fold(str(column[i])) if column[i].is_valid else "" for column in table]


def statistics(table: pa.Table, typed: list[Typed], reading: Reading) -> list[int]:
    columns = [v for each in typed if (v := _numbers(each, reading)) is not None]
    if not columns:
        return []
    n, found, odd = len(table), list[int](), _odd_rows(table, typed)
    last = range(max(2, n - (2 if n > _LONG else _LAST)), n)
    labels = {i: _label(table, i) for i in sorted({*odd, *last})}
    for i, label in labels.items():
        above = np.delete(np.arange(i), found) if found else np.arange(i)
        breaks = np.flatnonzero(np.diff(above) > 1) if found else above[:0]
        spans = [above, above[breaks[-1] + 1 :]] if len(breaks) else [above]
        in_block = i - 1 in found or (i + 1 in odd and _to_the_end(i, n, odd))
        needed = _ODDS_IF_APART * max(1, len(odd) / 4) if in_block or i in odd else _ODDS
        needed = _ODDS_IF_NEXT if i - 1 in found and i in odd else needed
        if any(_is_statistic(columns, i, s, label, in_block, needed) for s in spans if len(s) > 1):
            found.append(i)
    found = [i for i in found if i in odd or _to_the_end(i, n, {*found, *odd})]

    # A label that is mostly on samples is a category. One that is mostly on statistics is not.
    uses, fits = Counter(labels.values()), Counter(labels[i] for i in found)
    summary_labels = {label for label in fits if 2 * fits[label] >= uses[label]}
    found = [i for i in found if labels[i] in summary_labels or not labels[i]]
    for i in sorted(labels.keys() - found):
        label, in_footer = labels[i], _to_the_end(i, n, odd | {n - 1})
        named = uses[label] == 1 and re.fullmatch(f"{_SUM}|{_MEAN}", label)
        beside = i in odd and (i - 1 in found or i + 1 in found)
        if (label and label in summary_labels) or (in_footer and (named or beside)):
            raise ValueError(
                f"{label!r} in {reading.axis} {reading.rows[i]} may be a summary, but not one that "
                f"fits the rows above; delete it, or give footer={n - i}, or else footer=0."
            )
    return found


def _to_the_end(i: int, n: int, rows: set[int]) -> bool:
    return all(row in rows for row in range(i, n))


def _label(table: pa.Table, i: int) -> str:
    cells = (cell for cell in _cells(table, i)[:_LABELLED] if cell and not amount(cell))
    words = [re.sub(r" ?\(.*|[.:]$", "", cell) for cell in cells]
    return next((word for word in words if re.fullmatch(_LABELS, word)), " ".join(words))


def _numbers(typed: Typed, reading: Reading) -> np.ndarray | None:
    """The column's, even if it also holds a label or two."""
    if typed.fault and typed.values.dtype.kind == "O":
        mark = MARKS.index(reading.likely_decimal or ".")
        parsed = {text: amount(plain(text)) for text in typed.values.dropna().unique()}
        return typed.values.map({t: a.values[mark] for t, a in parsed.items() if a}).to_numpy(float)
    return typed.values if typed.values.dtype.kind in "if" else None


def _odd_rows(table: pa.Table, typed: list[Typed]) -> set[int]:
    """Those whose label is a statistic's, or is of another shape than the rest, or ends a run."""
    odd, most = set[int](), min(_MOST_SUSPECTS, _MOST_WORK // len(table))
    for column, each in zip(table.columns[:_LABELLED], typed, strict=False):
        if column.type != pa.string() or (len(table) > _LONG and each.values.dtype.kind != "O"):
            continue
        column = column.fill_null("")
        short = pc.unique(column.filter(pc.match_substring_regex(column, r"^\D*$|%|\(n ?=")))
        named = short.filter(
            pc.match_substring_regex(short, rf"(?i)^\s*({_LABELS})[.:：]?\s*(\(.*)?$")
        )
        marks = [pc.is_in(column, named), pc.is_in(column, short), pc.equal(column, "")]
        first, *shapes = (mark.to_numpy() for mark in marks)
        rows = [np.flatnonzero(first), *(np.flatnonzero(s) for s in shapes if s.mean() < 0.45)]
        if len(table) <= _MOST_SUSPECTS and each.column.kind == "category":
            same = np.diff(column.combine_chunks().dictionary_encode().indices.to_numpy()) == 0
            rows.append(2 + np.flatnonzero(same[:-1] & ~same[1:] & ~np.append(same[2:], False)))
        odd.update(*(found.tolist() for found in rows if len(found) <= most))
    return odd


def _is_statistic(
    columns: list[np.ndarray], i: int, above: np.ndarray, label: str, in_block: bool, needed: float
) -> bool:
    cells = [(float(column[i]), column) for column in columns if not np.isnan(column[i])]
    for k, (words, function) in enumerate(_STATISTICS if cells else ()):
        named = bool(re.fullmatch(words, label))
        if not (k < 2 or in_block or (named and function is not len)) or (
            not named and len(above) < 3
        ):
            continue
        odds, misses = 1.0, 0
        with warnings.catch_warnings(action="ignore"):
            for each in _odds(cells, above, function, named):
                odds, misses = odds * (each or 1), misses + (not each)
                if misses > len(cells) // 2 * named:  # a row of totals may have a ratio, too
                    break
            else:  # Max or SD alone could be a name, so it needs the odds that any other does
                if odds >= needed or (named and not misses and (k < 2 or in_block)):
                    return True
    return False


def _odds(
    cells: list[tuple[float, np.ndarray]], above: np.ndarray, function: Any, named: bool
) -> Iterator[float]:
    """For each cell, those against its matching as it does by chance; 0 if it does not."""
    for value, column in cells:
        values = column[above] if above[-1] >= len(above) else column[: len(above)]
        values = values if np.isfinite(values.sum()) else values[np.isfinite(values)]
        if len(values) < 2 or not np.isfinite(value):
            yield 0
            continue
        # The rows may be shown rounded, while a formula had all their digits.
        step, theirs = _last_digit(value), min(map(_last_digit, values[:20].tolist()))
        slack = (
            theirs * len(values) ** (0.5 if function is np.sum else -0.5) * (named and theirs < 1)
        )
        if not abs(function(values) - value) <= 0.501 * step + slack:
            yield 0
            continue
        levels = np.unique(values)
        designed = len(levels) <= _FEW_LEVELS and 2 * value == levels[0] + levels[-1]
        doubling = function is np.sum and abs(value) < 2.5 * abs(values).max()
        grid = theirs * np.gcd.reduce(np.rint(levels[:99] / theirs).astype(int))
        on_grid = abs(value / grid - np.rint(value / grid)) < 1e-6  # as settings are
        step = max(step + 2 * slack, grid * on_grid)
        if designed or doubling:  # either is the statistic by the design, and not by a formula
            yield 1
        elif value in levels:
            yield len(values) / np.count_nonzero(values == value)
        else:
            inside = levels[0] < value < levels[-1]
            yield max(1, (np.ptp(levels) if inside else abs(value)) / step / 2)


def _last_digit(value: float) -> float:
    return max(10.0 ** min(int(Decimal(f"{value:.10g}").as_tuple().exponent), 0), 1e-9 * abs(value))
