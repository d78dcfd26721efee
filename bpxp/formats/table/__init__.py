"""Read a table as a person saved it: text, a workbook, Parquet or a .mat file.

A source becomes a grid of cells, `layout` finds the names and the data in it, and `columns` gives
each column its type.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bpxp.fitted import frames
from bpxp.fitted.column import ANY_UNIT
from bpxp.formats.column_types import OTHERS, column_types, known_columns
from bpxp.formats.table import bulk
from bpxp.formats.table.asides import repeated_headers, statistics
from bpxp.formats.table.columns import convert_all, plain_types
from bpxp.formats.table.layout import find_table
from bpxp.formats.table.matfile import list_variables, read_mat
from bpxp.formats.table.reading import Reading
from bpxp.formats.table.sources import load, read_parquet, read_text
from bpxp.formats.table.workbooks import read_workbook

__all__ = ["OTHERS", "column_types", "list_variables", "read_table", "source_rows"]

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    quotes: bool | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    variables: str | Iterable[str] = (),
    header: int | None = None,
    first_row: int | None = None,
    footer: int | None = None,
    transpose: bool | None = None,
    date_order: str | None = None,
    blanks: str | Iterable[str] = (),
    text: str | Iterable[str] = (),
    numbers: str | Iterable[str] = (),
    types: Any = None,
    strict: bool = True,
) -> pd.DataFrame:
    """Read a table into columns of numbers, booleans, dates and text, one row for each sample.

    What is left out is worked out from the file and reported in ``frame.attrs["notes"]``. Where a
    file can be read in two ways, a ValueError names the cell and the keyword that settles it.

    Parameters
    ----------
    encoding, separator : of a text file, such as "gbk" and ";" (or "tab", or "space").
    quotes : whether quotation marks enclose cells, or are plain text.
    decimal : "." or ",".
    sheet : a workbook's sheet, by name or by number from 1.
    variables : the variables of a .mat file. A matrix P gives columns P1, P2, ...
    header : the row of column names, from 1 as a spreadsheet counts; 0 if there is none.
    first_row : the row where the data start.
    footer : how many rows at the end, not counting empty ones, are not data. With 0, totals
        and statistics are kept wherever they stand.
    transpose : whether samples are in columns.
    date_order : "dmy", "mdy" or "ymd", for dates such as 01/02/2024.
    blanks : more words that mean a missing value.
    text : columns to keep as they are written, less surrounding spaces.
    numbers : columns to read as numbers, despite leading zeros or a -999.
    types : a fitted model, or `column_types` of another table, to read this one alike.
    strict : if False, a column with a cell that does not fit is kept as text, and
        ``frame.attrs["faults"]`` has the error's message under its name.
    """
    path = Path(path).expanduser()
    suffix, variables = path.suffix.lower(), _names(variables)
    is_grid = suffix not in (".mat", ".parquet", ".pq")
    is_text = is_grid and suffix not in WORKBOOKS
    scopes: list[tuple[bool, dict[str, object]]] = [
        (is_text, {"encoding": encoding, "separator": separator, "quotes": quotes}),
        (is_grid, {"header": header, "first_row": first_row, "footer": footer}),
        (is_grid or suffix == ".mat", {"transpose": transpose}),
        (suffix in WORKBOOKS, {"sheet": sheet}),
        (suffix == ".mat", {"variables": variables or None}),
    ]
    for applies, options in scopes:
        for name, value in options.items():
            if value is not None and not applies:
                raise ValueError(f"{name}= does not apply to a file like {path.name}; omit it.")
    if not path.stat().st_size:
        raise ValueError(f"{path.name} is empty; save or export it again.")

    reading = Reading(decimal, date_order, _names(blanks))
    attrs: dict[str, object] = {}
    declared = dict.fromkeys(_names(text), "text") | dict.fromkeys(_names(numbers), "number")

    def from_grid(grid: pa.Table, reading: Reading) -> pa.Table:
        return find_table(grid, header, first_row, footer, transpose, reading)

    def from_text(data: bytes, reading: Reading) -> pa.Table:
        return from_grid(read_text(data, encoding, separator, quotes, reading), reading)

    def types_of(sample: pa.Table, reading: Reading) -> dict[str, pa.DataType]:
        known = known_columns(sample.column_names, types or {}, declared)
        return plain_types(sample, known, reading)

    if suffix == ".mat":
        table, attrs["variables"] = read_mat(path, variables, transpose, reading)
    elif not is_grid:
        table = read_parquet(path, reading)
    elif suffix in WORKBOOKS:
        table = from_grid(read_workbook(path, sheet, reading), reading)
    else:
        large = path.stat().st_size >= bulk.LARGE and quotes is not False
        quick = bulk.read_bulk(path, from_text, types_of, reading) if large else None
        table, reading = quick or (from_text(load(path), reading), reading)
    if is_grid:
        table = reading.without(table, repeated_headers(table, reading), "repeats of the header")
    if not table.num_rows:
        raise ValueError(f"{path.name} has no rows of data; save it again with its values.")

    known = known_columns(table.column_names, types or {}, declared)
    typed = convert_all(table, known, reading)
    if is_grid and footer != 0 and (found := statistics(table, typed, reading)):
        table = reading.without(table, found, "statistics of the rows above")
        typed = convert_all(table, known, reading)

    columns, faults = [], dict[str, str]()
    for column, _, notes, _, fault in typed:
        name, like = column.name, known.get(column.name)
        unit = column.unit or reading.units.get(name, "") * (column.kind == "number")
        own = reading.units.get(name)
        if like and own and like.unit not in ("", ANY_UNIT, own):
            fault = f"Column {name!r} is in {own}, but training's was in {like.unit}; convert it."
        if fault and strict:
            raise ValueError(fault)
        faults |= {name: fault} if fault else {}
        reading.notes += [f"In {name!r}, {note}." for note in notes]
        columns.append(replace(column, unit=unit))
    frame = pd.DataFrame({each.column.name: each.values for each in typed}, copy=False)
    attrs[frames.AS_READ] = frames.note_as_read(columns, [t.column.name for t in typed if t.doubt])
    if not strict:
        attrs["faults"] = faults
    # Runs of row numbers, in a string: pandas copies and compares attrs at every operation.
    starts = np.flatnonzero(np.diff(reading.rows, prepend=-1) != 1)
    runs = zip(reading.rows[starts], np.diff(starts, append=len(frame)), strict=True)
    frame.attrs = {"notes": reading.notes, "rows": " ".join(f"{a}+{n}" for a, n in runs), **attrs}
    return frame


def source_rows(frame: pd.DataFrame) -> np.ndarray:
    """The file's row number for each row of a frame from `read_table`, or of a selection of it."""
    runs = (map(int, run.split("+")) for run in frame.attrs["rows"].split())
    return np.concatenate([np.arange(first, first + n) for first, n in runs])[frame.index]


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]
