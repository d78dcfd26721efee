"""Rows among the data that are not samples: repeated headers, totals and other statistics."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bpxp.formats.table.reading import NUMBER, Reading, fold

TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "somme", "totale", "итого"}
TOTALS |= {"合计", "总计", "总和", "合計", "総計"}
SUBTOTALS = {"subtotal", "sub-total", "zwischensumme", "sous-total", "小计", "小計"}
MEANS = {"mean", "average", "avg", "mittelwert", "durchschnitt", "moyenne", "promedio"}
MEANS |= {"平均", "平均值", "均值", "平均値"}
# Alone, these could be a name, a state or a setting.
OTHERS = {"sd", "s.d", "std", "stdev", "std dev", "std. dev", "standard deviation", "variance"}
OTHERS |= {"se", "sem", "cv", "rsd", "%rsd", "median", "range", "count", "n", "standardabweichung"}
OTHERS |= {"min", "max", "minimum", "maximum", "标准差", "方差", "最大值", "最小值", "標準偏差"}
SPELLINGS = pa.array(
    spell(word) + end
    for word in TOTALS | SUBTOTALS | MEANS | OTHERS
    for spell in (str.lower, str.capitalize, str.title, str.upper)
    for end in ("", ".", ":", "：", " ")
)
LABELLED = 3  # how many of the first columns may hold a row's label


def without_asides(table: pa.Table, summaries: bool, reading: Reading) -> pa.Table:
    """Leave out repeats of the header and, if `summaries`, rows labelled as statistics."""
    for name in table.column_names[:LABELLED]:
        if table[name].type == pa.string():
            repeats = _repeated_headers(table, name, reading)
            table = _drop(table, repeats, "repeats of the header", reading)
            if summaries:
                found = _summaries(table, name, reading)
                table = _drop(table, found, "totals or other statistics", reading)
    return table


def without_bare_total(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Leave out a last row that adds up the others, whatever its label."""
    sums = 0
    for _, column in frame.select_dtypes("number").items():
        terms, last = column.to_numpy()[:-1], float(column.iloc[-1])
        # In a doubling series, too, each value is about the sum of those before it.
        if len(terms) >= 5 and abs(last) / 2.5 > np.fmax.reduce(abs(terms[:99])):
            with np.errstate(over="ignore", invalid="ignore"):
                sums += abs(np.nansum(terms) - last) <= 1e-3 * abs(last)
    if sums < (1 if frame.iloc[-1:].isna().any(axis=None) else 2):
        return frame
    reading.leave_out(reading.rows[-1:], "which adds up the others")
    reading.rows = reading.rows[:-1]
    return frame.iloc[:-1]


def _drop(table: pa.Table, positions: list[int], what: str, reading: Reading) -> pa.Table:
    if not positions:
        return table
    reading.leave_out(reading.rows[positions], f"as {what}")
    reading.rows = np.delete(reading.rows, positions)
    return table.take(np.delete(np.arange(len(table)), positions))


def _repeated_headers(table: pa.Table, name: str, reading: Reading) -> list[int]:
    """Rows that hold most of the names, with a title above them and the units below."""
    found = []
    for i in np.flatnonzero(
        pc.equal(pc.ascii_trim_whitespace(table[name]), name).fill_null(False)
    ).tolist():
        same = sum(a == fold(b) for a, b in zip(_cells(table, i), table.column_names, strict=True))
        if same > max(table.num_columns / 2, 1):
            title, *rest = _cells(table, max(i - 1, 0))
            if i and not any(rest) and not re.fullmatch(NUMBER, title):
                found.append(i - 1)
            found.append(i)
            if i + 1 < len(table) and set(_cells(table, i + 1)) <= {"", *reading.units}:
                found.append(i + 1)
    return found


def _cells(table: pa.Table, i: int) -> list[str]:
    return [fold(str(column[i])) if column[i].is_valid else "" for column in table]


def _summaries(table: pa.Table, name: str, reading: Reading) -> list[int]:
    """Rows labelled as statistics, unless the labels look like categories of this column."""
    column = table[name].fill_null("")
    is_hit = pc.is_in(column, SPELLINGS).to_numpy()
    if not 0 < len(hits := np.flatnonzero(is_hit)) <= len(column) / 2:
        return []
    words = pd.Series([fold(w).rstrip(".:") for w in column.take(hits).to_pylist()], hits)
    runs = words.groupby(hits - np.arange(len(hits)))  # of adjacent rows
    others = column.filter(~is_hit).to_pandas()
    numeric = np.mean([bool(re.fullmatch(f" *{NUMBER} *|", cell)) for cell in others[:99]]) > 0.9
    names = len(others) >= 8 and others.nunique() > 0.8 * len(others)
    # A, A, Mean, B, B, Mean
    sections = 1 < runs.ngroups == others.nunique() == (others != others.shift()).sum()
    found: list[int] = []
    for _, run in runs:
        said, once = set(run), words.isin(run).sum() == len(run) == run.nunique()
        clear = bool(said - OTHERS) and run.is_unique
        last = run.index[-1] == len(column) - 1
        gappy = last and "" in _cells(table, len(table) - 1)
        if (
            said & SUBTOTALS
            or (clear and (numeric or names or sections or (once and gappy)))
            or (once and len(run) > 1 and (clear or last))
        ):
            found += list(run.index)
        elif once and clear and last:
            raise ValueError(
                f"{column[-1].as_py()!r} in {reading.axis} {reading.rows[-1]} may be a summary or "
                "a category; delete the row, or give footer=0 if it is a sample."
            )
    return found
