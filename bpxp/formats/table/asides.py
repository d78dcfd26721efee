"""Rows among the data that are not samples: repeated headers, totals and other statistics.

A row is a statistic if its values are that of the rows above. A label only says how much
coincidence to allow for.
"""

import re
import warnings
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
# Each with its usual labels. Only the first three are looked for in a row that is not set apart.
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
_ODDS_IF_APART, _ODDS = 30, 1e5  # against a coincidence, for a row that is set apart and for any
_FEW_LEVELS = 5  # of a designed factor, whose centre point is the mean by design


def repeated_headers(table: pa.Table, reading: Reading) -> list[int]:
    """Rows that hold most of the names, with a title above them and the units below."""
    found, names = set(), list(map(fold, table.column_names))
    for name in table.column_names[:_LABELLED]:
        is_text = table[name].type == pa.string()
        for i in pc.indices_nonzero(pc.equal(table[name], name)).to_pylist() if is_text else ():
            if sum(map(str.__eq__, _cells(table, i), names)) > max(len(names) / 2, 1):
                title, *rest = _cells(table, max(i - 1, 0))
                found |= {i - 1, i} if i and not (any(rest) or re.fullmatch(NUMBER, title)) else {i}
                while (i := i + 1) < len(table) and {*_cells(table, i)} <= {
                    "",
                    *reading.below_names,
                }:
                    found.add(i)
    return sorted(found)


def _cells(table: pa.Table, i: int) -> list[str]:
    return [fold(str(column[i])) if column[i].is_valid else "" for column in table]


def statistics(table: pa.Table, typed: list[Typed], reading: Reading) -> list[int]:
    columns = [v for each in typed if (v := _numbers(each, reading)) is not None]
    n, found, labels = len(table), list[int](), dict[int, str]()
    odd = _odd_rows(table, typed)
    for i in sorted({*odd, *range(max(2, n - (2 if n > _LONG else _LAST)), n)}) if columns else ():
        cells = _cells(table, i)[:_LABELLED]
        words = [cell.rstrip(".:") for cell in cells if cell and not amount(cell)]
        label = next((word for word in words if re.fullmatch(_LABELS, word)), " ".join(words))
        apart = i in odd or i - 1 in found
        above = np.delete(np.arange(i), found) if found else np.arange(i)
        breaks = np.flatnonzero(np.diff(above) > 1) if found else above[:0]
        spans = [above, above[breaks[-1] + 1 :]] if len(breaks) else [above]
        if any(_is_statistic(columns, i, rows, label, apart) for rows in spans if len(rows) > 1):
            found.append(i)
        labels[i] = label
    # A label that samples have too is a category.
    samples = {label for i, label in labels.items() if i not in found}
    found = [i for i in found if labels[i] not in samples or (i >= n - _LAST and not labels[i])]
    for i, label in labels.items():
        lone = i not in found and list(labels.values()).count(label) == 1
        in_block = (i - 1 in found or i + 1 in found) and i >= n - _LAST and set(range(i, n)) <= odd
        if lone and (in_block or (i == n - 1 and re.fullmatch(f"{_SUM}|{_MEAN}", label))):
            raise ValueError(
                f"{label!r} in {reading.axis} {reading.rows[i]} may be a summary, but not one that "
                f"fits the rows above; give footer={n - i} to leave it out, or else footer=0."
            )
    return found


def _numbers(typed: Typed, reading: Reading) -> np.ndarray | None:
    """The column's, even if it also holds a label or two."""
    if typed.fault and typed.values.dtype.kind == "O":
        mark = MARKS.index(reading.likely_decimal or ".")
        parsed = {text: amount(plain(text)) for text in typed.values.dropna().unique()}
        return typed.values.map({t: a.values[mark] for t, a in parsed.items() if a}).to_numpy(float)
    return typed.values if typed.values.dtype.kind in "if" else None


def _odd_rows(table: pa.Table, typed: list[Typed]) -> set[int]:
    """Those whose label is a statistic's, or is of another shape than the rest, or ends a run."""
    odd = set[int]()
    for column, each in zip(table.columns[:_LABELLED], typed, strict=False):
        if column.type != pa.string() or (len(table) > _LONG and each.values.dtype.kind != "O"):
            continue
        column = column.fill_null("")
        short = pc.unique(column.filter(pc.match_substring_regex(column, r"^\D*$")))
        named = short.filter(pc.match_substring_regex(short, rf"(?i)^\s*({_LABELS})[.:：]?\s*$"))
        marks = [pc.is_in(column, named), pc.is_in(column, short), pc.equal(column, "")]
        first, *shapes = (mark.to_numpy() for mark in marks)
        rows = [np.flatnonzero(first), *(np.flatnonzero(s) for s in shapes if s.mean() < 0.5)]
        if len(table) <= _MOST_SUSPECTS and each.column.kind == "category":
            same = np.diff(column.combine_chunks().dictionary_encode().indices.to_numpy()) == 0
            rows.append(2 + np.flatnonzero(same[:-1] & ~same[1:] & ~np.append(same[2:], False)))
        odd.update(*(found.tolist() for found in rows if len(found) <= _MOST_SUSPECTS))
    return odd


def _is_statistic(
    columns: list[np.ndarray], i: int, above: np.ndarray, label: str, apart: bool
) -> bool:
    cells = [(float(column[i]), column) for column in columns if not np.isnan(column[i])]
    apart = apart or len(cells) < len(columns) / 2
    with warnings.catch_warnings(action="ignore"):
        for words, function in _STATISTICS if apart else _STATISTICS[:3] * (len(above) >= 5):
            odds, misses, named = [], 0, re.fullmatch(words, label)
            for each in _odds(cells, above, function, apart):
                odds.append(each or 1)
                # A row of totals may also have a ratio or a mean, and a row of means a count.
                if (misses := misses + (not each)) > len(cells) // 2 * bool(named):
                    break
            else:
                needed = 0 if named and not misses else _ODDS_IF_APART if apart else _ODDS
                if cells and np.prod(odds) >= needed:
                    return True
    return False


def _odds(
    cells: list[tuple[float, np.ndarray]], above: np.ndarray, function: Any, apart: bool
) -> Iterator[float]:
    """For each cell, those against its matching as it does by chance; 0 if it does not."""
    for value, column in cells:
        values = column[above] if above[-1] >= len(above) else column[: len(above)]
        values = values[~np.isnan(values)] if np.isnan(values.sum()) else values
        digits = Decimal(f"{value:.10g}").as_tuple().exponent
        step = max(10.0 ** min(int(digits), 0), 1e-9 * abs(value)) if np.isfinite(value) else 0
        if len(values) < 2 or not abs(function(values) - value) <= 0.501 * step:
            yield 0
        elif function is np.sum and abs(value) < 2.5 * abs(values).max() and not apart:
            yield 0  # in a doubling series, too, each value is about the sum of those before it
        elif not values.min() <= value <= values.max():
            yield max(np.ptp(values), abs(value - values.mean())) / step
        elif 2 * value == values.min() + values.max() and len(np.unique(values)) <= _FEW_LEVELS:
            yield float(apart)
        elif value in values:
            yield len(values) / np.count_nonzero(values == value)
        else:
            yield max(1, np.ptp(values) / step / 2)
