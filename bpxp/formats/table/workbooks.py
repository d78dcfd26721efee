"""A workbook's sheet as a grid of strings."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from bpxp.fitted.spelling import spelt
from bpxp.formats.table.reading import Reading, damaged
from bpxp.formats.table.sources import as_grid

# A sheet is read as one block from A1. Past so many cells, so many of them must hold something.
_LARGE_SHEET, _LEAST_FILLED = 2_000_000, 0.02


def read_workbook(path: Path, sheet: str | int | None, reading: Reading) -> pa.Table:
    """The named sheet, or else the first that holds a table rather than a few notes."""
    with damaged(path, CalamineError, BadZipFile), pd.ExcelFile(path, "calamine") as workbook:
        names = candidates = workbook.sheet_names
        if sheet is not None:
            candidates = [name for name in names if name == sheet] or [
                name for i, name in enumerate(names, 1) if str(sheet) in (str(i), name)
            ]
            if not candidates:
                raise ValueError(f"{path.name} has no sheet {sheet!r}; choose one of {names}.")
        best = (-1, "", [[""]])
        for name in candidates:
            if path.suffix.lower() in (".xlsx", ".xlsm"):
                _check_extent(path, names.index(name), name)
            rows = _sheet_rows(workbook.book, name, merges=path.suffix.lower() != ".ods")
            size = sum(cell != "" for row in rows[:100] for cell in row)
            if size > 3 * best[0] and best[0] < 50:
                best = (size, name, rows)
            if best[0] >= 50:
                break
    _, name, rows = best
    if len(names) > 1:
        reading.notes.append(f"Read sheet {name!r}, of {', '.join(map(repr, names))}.")
    reading.find_decimal({cell for row in rows for cell in row if isinstance(cell, str)})
    mark = reading.likely_decimal or "."

    def spell(cell: object) -> str:
        if isinstance(cell, timedelta):
            minutes, seconds = divmod(abs(cell.total_seconds()), 60)
            sign = "-" if cell.days < 0 else ""
            return f"{sign}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return spelt(cell, mark) if isinstance(cell, float) else str(cell)

    return as_grid([[spell(cell) for cell in row] for row in rows])


def _check_extent(path: Path, position: int, name: str) -> None:
    with ZipFile(path) as book:
        part = f"xl/worksheets/sheet{position + 1}.xml"
        xml = book.read(part) if part in book.namelist() else b""
    cells = re.findall(rb'c r="([A-Z]+)(\d+)"[^>]*[^/]>', xml)
    if not cells:
        return
    right = max(cells, key=lambda cell: (len(cell[0]), cell[0]))
    from openpyxl.utils import column_index_from_string  # slow to load, and rarely needed

    size = int(cells[-1][1]) * column_index_from_string(right[0].decode())
    if size > _LARGE_SHEET and len(cells) < _LEAST_FILLED * size:
        far = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (right, cells[-1])))
        raise ValueError(f"Sheet {name!r} reaches to {far}, nearly empty; delete stray cells.")


def _sheet_rows(book: Any, name: str, merges: bool) -> list[list[Any]]:
    """The cells. One that is merged down a column stands in each of its rows."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if left == right < len(row) and set(row) != {""}:
                row[left] = rows[top][left]
    return rows
