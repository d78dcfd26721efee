"""Text files and workbooks as grids of strings, and Parquet files as they are.

A grid is an Arrow table with a row for every row of the file. A null is a field that a short line
does not have.
"""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

import chardetng_py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import webencodings
from openpyxl.utils import column_index_from_string
from python_calamine import CalamineError

from bpxp.fitted.spelling import NUMBER
from bpxp.formats.table.reading import Reading, clean_names, damaged

DECOMPRESS: dict[str, Any] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_BYTES_TO_DETECT_BY = 1 << 18  # the detector takes a tenth of a second for each megabyte
# A sheet is read as one block from A1. Past so many cells, so many of them must hold something.
_LARGE_SHEET, _LEAST_FILLED = 2_000_000, 0.02
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def read_text(
    path: Path, encoding: str | None, sep: str | None, quotes: bool | None, reading: Reading
) -> pa.Table:
    with damaged(path, EOFError, zlib.error, lzma.LZMAError):
        data = DECOMPRESS.get(path.suffix.lower(), bytes)(path.read_bytes())
    text = _decode(data, encoding, reading)
    for old, new in [("\0", ""), ("\r\n", "\n"), ("\r", "\n")]:
        text = text.replace(old, new) if old[0] in text else text
    sep = {"tab": "\t", "\\t": "\t", "space": " "}.get(sep or "", sep)
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's convention
        sep, text = sep or hint[1], text[hint.end() - 1 :]
    if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\n\r'):
        raise ValueError(f"separator={sep!r} is not usable; give one character, 'tab' or 'space'.")
    lines = [line for line in text[:500_000].split("\n")[:200] if line.strip()]
    if not sep and lines and all("，" in s and not re.search("[,;\t|]", s) for s in lines[-3:]):
        text, lines = text.replace("，", ","), [line.replace("，", ",") for line in lines]
    reading.separator = sep = sep or _find_separator(lines)
    try:
        width = _usual_width(lines, sep)[0]
        grid = _split(text if quotes is not False else text.replace('"', "”"), sep, width)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise ValueError(f"The file cannot be split ({error}); check its quotes.") from error
    if quotes is None and '"' in text:
        _check_quotes(grid, sep, width, odd=bool(text.count('"') % 2))
    if grid.num_columns > 1:
        reading.notes.append(f"Columns are separated by {SEPARATORS.get(sep, repr(sep))}.")
    step = 1 + len(grid) * grid.num_columns // 5000
    sample = grid.take(np.arange(len(grid) - 1, -1, -step))
    reading.find_decimal(cell for column in sample for cell in column.to_pylist() if cell)
    return grid


def _decode(data: bytes, encoding: str | None, reading: Reading) -> str:
    start = int((np.frombuffer(data or b" ", np.int8) < 0).argmax())  # where it is first not ASCII
    start, end = data.rfind(b"\n", 0, start) + 1, data.find(b"\n", start + _BYTES_TO_DETECT_BY)
    try:
        if encoding:
            return data.decode(encoding).removeprefix("\ufeff")
        guess = chardetng_py.detect(data[start : None if end < 0 else end], allow_utf8=True)
        text, found = webencodings.decode(data, guess, "strict")
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"The text cannot be decoded ({error}); give its encoding=.") from error
    if not found.name.startswith("utf"):
        reading.notes.append(
            f"The encoding seems to be {found.name}; if words look wrong, name another."
        )
    return text


def _fields(line: str, sep: str) -> list[str]:
    line = line.replace("\t", " ").strip() if sep == " " else line
    return next(csv.reader([line[:100_000]], delimiter=sep, skipinitialspace=True), [])


def _usual_width(lines: list[str], sep: str) -> tuple[int, float]:
    """The most common number of fields, and the share of the lines that have it."""
    counts = Counter(len(_fields(line, sep)) for line in reversed(lines or [sep]))
    width, count = counts.most_common(1)[0]
    return width, count / counts.total()


def _find_separator(lines: list[str]) -> str:
    """The separator that splits most lines alike. Spaces count only between numbers, or last."""
    lines = [line for line in lines if line[0] not in "#%`"] or lines
    width, share = {}, {}
    for sep in SEPARATORS:
        width[sep], share[sep] = _usual_width(lines, sep)
        if width[sep] == 1:
            share[sep] = sum(sep in line.strip() for line in lines) / (2 * len(lines) + 1)
    best = max("\t;|,", key=share.__getitem__)
    words = " ".join(lines[len(lines) // 2 :]).split()[:2000]
    numeric = [bool(re.fullmatch(NUMBER, word)) for word in words]
    if width[" "] > 1 and all(numeric):
        return "\t" if width["\t"] >= width[" "] and share["\t"] >= share[" "] else " "
    if width[best] == 1 and width[" "] > 1 and any(numeric):
        return " "
    return best if share[best] else ","


def _split(text: str, sep: str, width: int) -> pa.Table:
    """Arrow splits the lines of the usual width, and the csv module any others."""
    if sep == " ":
        lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
        if '"' in text:
            return _grid([_fields(line, sep) for line in lines.to_pylist()])
        top = pa.array(_top_rows(lines[:200].to_pylist(), width), pa.list_(lines.type))
        rest = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines[200:]))
        return _grid(pa.concat_arrays([top, rest]))
    if '"' in text and f'{sep} "' in text:
        return _grid(list(csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True)))
    odd: dict[int, list[str]] = {}
    data = (text if text.endswith("\n") else text + "\n").encode()

    def set_aside(row: pa.csv.InvalidRow) -> str:
        odd[(row.number or 0) - 1] = next(csv.reader([row.text], delimiter=sep))
        return "skip"

    names = [str(j) for j in range(width)]
    parsing = {"delimiter": sep, "newlines_in_values": '"' in text, "ignore_empty_lines": False}
    for threads in True, False:  # only one thread alone can number the odd lines
        odd.clear()
        grid = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, use_threads=threads, block_size=1 << 23),
            pa.csv.ParseOptions(invalid_row_handler=set_aside, **parsing),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        if not odd:
            return grid
    usual = np.delete(np.arange(len(grid) + len(odd)), list(odd))
    grid = pa.concat_tables([grid, _grid(list(odd.values()))], promote_options="default")
    return grid.take(np.argsort(np.r_[usual, list(odd)], kind="stable"))


def _check_quotes(grid: pa.Table, sep: str, width: int, odd: bool) -> None:
    """A stray quote or a ditto mark swallows the rows up to the next one."""
    for column in grid:
        long = pc.indices_nonzero(pc.match_substring(column, "\n"))
        for row, cell in zip(long.to_pylist(), column.take(long).to_pylist(), strict=True):
            fields, rows = cell.count(sep), cell.count("\n")
            if fields >= max(width - 1, 1) and (odd or fields == (width - 1) * rows):
                raise ValueError(
                    f"Row {row + 1} opens a quote that takes in the next rows; correct it, or give "
                    "quotes=False if such marks are plain text, or quotes=True if it is one cell."
                )


def _top_rows(lines: list[str], width: int) -> list[list[str]]:
    """Split at spaces, but not within names such as Time (s) on the line above the numbers."""
    rows = [re.split(r"[ \t]+", line.strip()) for line in lines]
    full = [i for i, row in enumerate(rows) if len(row) == width]
    first = next((i for i in full if any(re.fullmatch(NUMBER, cell) for cell in rows[i])), 0)
    above = [i for i in range(first) if re.search(r"\w", lines[i])]
    if above and above[-1] not in full:
        header = lines[above[-1]].strip().lstrip("#% ")
        for gap in r"\s{2,}|\t", r"\s+(?![\s(\[])":
            if len(names := re.split(gap, header)) == width:
                rows[above[-1]] = names
    return rows


def _grid(rows: list[list[str]] | pa.Array) -> pa.Table:
    lists = pa.array(rows, pa.list_(pa.string())) if isinstance(rows, list) else rows
    offsets, cells = lists.offsets.to_numpy(), lists.values
    lengths = np.diff(offsets)
    width = range(lengths.max(initial=0))
    return pa.table(
        {str(j): cells.take(pa.array(offsets[:-1] + j, mask=lengths <= j)) for j in width}
    )


def read_workbook(path: Path, sheet: str | int | None, reading: Reading) -> pa.Table:
    """The named sheet, or else the first that holds a table rather than a few notes."""
    with (
        damaged(path, CalamineError, zipfile.BadZipFile),
        pd.ExcelFile(path, engine="calamine") as workbook,
    ):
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
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", mark)
        if isinstance(cell, timedelta):
            return "{}:{:02}:{:02}".format(
                *divmod(cell // timedelta(minutes=1), 60), cell.seconds % 60
            )
        return str(cell)

    return _grid([[spell(cell) for cell in row] for row in rows])


def _check_extent(path: Path, position: int, name: str) -> None:
    with zipfile.ZipFile(path) as book:
        parts = [
            n for n in book.namelist() if re.fullmatch(rf"xl/worksheets/sheet{position + 1}.xml", n)
        ]
        xml = b"".join(map(book.read, parts))
    cells = re.findall(rb'c r="([A-Z]+)(\d+)"[^>]*[^/]>', xml)
    if not cells:
        return
    right = max(cells, key=lambda cell: (len(cell[0]), cell[0]))
    size = int(cells[-1][1]) * column_index_from_string(right[0].decode())
    if size > _LARGE_SHEET and len(cells) < _LEAST_FILLED * size:
        far = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (right, cells[-1])))
        raise ValueError(
            f"Sheet {name!r} reaches to {far}, but is nearly empty; delete any stray cell."
        )


def _sheet_rows(book: Any, name: str, merges: bool) -> list[list[Any]]:
    """The cells. One that is merged down a column stands in each of its rows."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if left == right < len(row) and set(row) != {""}:
                row[left] = rows[top][left]
    return rows


def read_parquet(path: Path, reading: Reading) -> pa.Table:
    with damaged(path, pa.ArrowException):
        frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    for name, column in frame.items():
        if isinstance(column.dtype, pd.PeriodDtype):
            frame[name] = column.dt.to_timestamp()
    frame.columns = clean_names(map(str, frame.columns), reading)
    reading.rows = np.arange(1, len(frame) + 1)
    return pa.Table.from_pandas(frame)
