"""Give each column its type: numbers, booleans, dates or text.

Plain numbers and ISO dates take one Arrow cast. Any other column is judged by its distinct cells.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bpxp.formats.table.cells import AMOUNT, Cells, Kind, tidy
from bpxp.formats.table.reading import DATE, NUMBER, UNIT, Reading, fold

TIME = pa.timestamp("us")
USUAL_BLANKS = ["", "?", "NA", "N/A", "NaN", "nan", "null", "NULL", "None"]

MISSING_CODES = (-999, -999.25, -999.9, -9999, -9999.9, -99999)


class Kinds(NamedTuple):
    """The types that the caller asks for."""

    required: Mapping[str, Kind]
    if_present: Mapping[str, Kind]

    def of(self, names: list[str]) -> list[Kind]:
        folded, kinds = {fold(name): name for name in names}, {}
        for name, kind in [*self.if_present.items(), *self.required.items()]:
            if isinstance(kind, str) and kind not in ("number", "boolean", "date", "text"):
                raise ValueError(f"{kind!r} is not a type; give number, boolean, date or text.")
            if name in self.required and fold(name) not in folded:
                raise ValueError(f"There is no column {name!r}; choose among {names[:30]}.")
            kinds[name if name in names else folded.get(fold(name))] = kind
        return [kinds.get(name) for name in names]


def convert_all(
    table: pa.Table, kinds: Kinds, strict: bool, reading: Reading
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The typed columns and, unless `strict`, what is wrong with each that had to stay text."""
    names, columns, faults = table.column_names, {}, {}
    for name, kind in zip(names, kinds.of(names), strict=True):
        try:
            columns[name] = _convert(name, table[name], kind, reading)
            if kind is None:
                _refuse_codes(name, columns[name], reading)
        except ValueError as error:
            if strict:
                raise
            columns[name], faults[name] = _convert(name, table[name], "text", reading), str(error)
    return pd.DataFrame(columns, copy=False), faults


def _convert(name: str, column: pa.ChunkedArray, kind: Kind, reading: Reading) -> Any:
    gappy = column.type == pa.int64() and column.null_count  # so it would become floats
    if not _is_stored(column.type, kind) or (gappy and (pc.max(column).as_py() or 0) >= 10**16):
        try:
            column = column.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise ValueError(
                f"Column {name!r} holds {column.type}; save it as plain values."
            ) from None
        sample = column.take(np.arange(0, len(column), 1 + len(column) // 1000))
        # A cast that fails is slow, so let it fail on a few cells.
        if (target := plain_type(sample, kind, reading)) != pa.string():
            column = _cast(column, target, reading) or column
        elif len(column) > 10_000 and _are_labels(Cells(name, sample, kind, reading)):
            column = pc.utf8_trim_whitespace(column)
            return _without(column, [""] * (kind == "text") or USUAL_BLANKS, reading).to_pandas()
    if column.type == TIME:
        return np.require(column.to_numpy(), requirements="W")
    if column.type != pa.string():
        values = tidy(column.to_numpy(), reading)
        if values.dtype.kind == "f" and (infinite := np.isinf(values)).any():
            raise ValueError(
                f"'{values[infinite][0]}' in {reading.axis} {reading.rows[infinite][0]}, column "
                f"{name!r}, is not finite; correct it, or give blanks='{values[infinite][0]}'."
            )
        return values
    cells = Cells(name, column, kind, reading)
    if kind is None and cells.are_codes():
        cells.note("the digits are IDs, so they stay text")
        return cells.words()
    parsers = {"number": cells.numbers, "date": cells.dates, "boolean": cells.booleans}
    for attempt, parse in parsers.items():
        if kind in (None, attempt) and (parsed := parse()) is not None:
            return parsed
    return cells.words()


def _refuse_codes(name: str, values: Any, reading: Reading) -> None:
    """Instruments write -999 for no value. It is no measurement if the others are far above."""
    if values.dtype.kind not in "if" or (code := np.fmin.reduce(values)) not in MISSING_CODES:
        return
    if (others := values[values > code]).size and others.min() > code / 10:
        raise ValueError(
            f"{code:g} in {reading.axis} {reading.rows[values == code][0]}, column {name!r}, may "
            f"mean no value; give blanks='{code:g}' if so, or else numbers={name!r}."
        )


def _is_stored(stored: pa.DataType, kind: Kind) -> bool:
    """Whether a column already has a type that will do."""
    numeric = pa.types.is_integer(stored) or pa.types.is_floating(stored)
    return (numeric and kind in (None, "number")) or (stored == TIME and kind in (None, "date"))


def _are_labels(sample: Cells) -> bool:
    """Whether cells are words that never repeat, so that there are no spellings to merge."""
    values = sample.matching(f"{AMOUNT}|{NUMBER}{UNIT}|{DATE}")
    is_text = sample.kind == "text" or (sample.kind is None and not values.any())
    return is_text and sample.counts.max() == 1


def plain_type(column: pa.ChunkedArray, kind: Kind, reading: Reading) -> pa.DataType:
    """The type to which Arrow can cast every cell, or else string."""
    for target in pa.int64(), pa.float64(), TIME:
        if _is_stored(target, kind) and (values := _cast(column, target, reading)):
            return target if values.null_count < len(values) else pa.string()
    return pa.string()


def _cast(cells: pa.ChunkedArray, target: pa.DataType, reading: Reading) -> pa.ChunkedArray | None:
    if pc.any(pc.starts_with(cells[:50], " ")).as_py():
        cells = pc.ascii_trim_whitespace(cells)
    cells = _without(cells, USUAL_BLANKS, reading)
    if target != TIME and pc.any(_padded(cells)).as_py():
        return None
    if (target == pa.float64() or cells.null_count) and pc.any(_long(cells)).as_py():
        return None
    if target == pa.float64() and reading.likely_decimal != ".":
        cells = pc.replace_substring(cells, ".", "!")  # it may separate thousands, so fail
        if reading.likely_decimal == ",":
            cells = pc.replace_substring(cells, ",", ".")
    try:
        return cells.cast(target)
    except pa.ArrowInvalid:
        return None


def _padded(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    zeros = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    return pc.ascii_is_alnum(cells.filter(zeros))


def _long(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whole numbers that a float would round."""
    return pc.ascii_is_decimal(cells.filter(pc.greater(pc.binary_length(cells), 16)))


def _without(cells: pa.ChunkedArray, blanks: list[str], reading: Reading) -> pa.ChunkedArray:
    blank = pc.is_in(cells, pa.array(blanks + reading.blanks))
    return pc.if_else(blank, None, cells) if pc.any(blank).as_py() else cells
