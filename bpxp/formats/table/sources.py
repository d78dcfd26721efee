"""Text files as grids of strings, and Parquet files as they are.

A grid is an Arrow table with a row for every row of the file. A null is a field that a short line
does not have.
"""

import bz2
import csv
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import webencodings

from bpxp.fitted.spelling import NUMBER
from bpxp.formats.table.encoding import guess_encoding
from bpxp.formats.table.reading import Reading, clean_names, damaged

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BYTES_TO_DETECT_BY = 1 << 18  # the detector takes a tenth of a second for each megabyte
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def load(path: Path) -> bytes:
    opened = OPENERS.get(path.suffix.lower(), open)
    with damaged(path, EOFError, zlib.error, lzma.LZMAError), opened(path, "rb") as file:
        return file.read()


def read_text(
    data: bytes, encoding: str | None, sep: str | None, quotes: bool | None, reading: Reading
) -> pa.Table:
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
    step = 1 + len(grid) * grid.num_columns // 2000
    sample = grid.take(np.arange(len(grid) - 1, -1, -step))
    reading.find_decimal(cell for column in sample for cell in column.to_pylist() if cell)
    return grid


def _decode(data: bytes, encoding: str | None, reading: Reading) -> str:
    start = int((np.frombuffer(data or b" ", np.int8) < 0).argmax())  # where it is first not ASCII
    start, end = data.rfind(b"\n", 0, start) + 1, data.find(b"\n", start + _BYTES_TO_DETECT_BY)
    try:
        if encoding:
            reading.encoding = encoding
            return data.decode(encoding).removeprefix("\ufeff")
        guess = guess_encoding(data[start : None if end < 0 else end])
        text, found = webencodings.decode(data, guess, "strict")
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"The text cannot be decoded ({error}); give its encoding=.") from error
    reading.encoding = found.codec_info.name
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
            return as_grid([_fields(line, sep) for line in lines.to_pylist()])
        top = pa.array(_top_rows(lines[:200].to_pylist(), width), pa.list_(lines.type))
        rest = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines[200:]))
        return as_grid(pa.concat_arrays([top, rest]))
    if '"' in text and f'{sep} "' in text:
        return as_grid(list(csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True)))
    odd: dict[int, list[str]] = {}
    data = (text if text.endswith("\n") else text + "\n").encode()

    def set_aside(row: pa.csv.InvalidRow) -> str:
        odd[row.number - 1] = next(csv.reader([row.text], delimiter=sep))
        return "skip"

    names = [str(j) for j in range(width)]
    grid = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pa.csv.ParseOptions(
            delimiter=sep,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    if not odd:
        return grid
    usual = np.delete(np.arange(len(grid) + len(odd)), list(odd))
    grid = pa.concat_tables([grid, as_grid(list(odd.values()))], promote_options="default")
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


def as_grid(rows: list[list[str]] | pa.Array) -> pa.Table:
    lists = pa.array(rows, pa.list_(pa.string())) if isinstance(rows, list) else rows
    offsets, cells = lists.offsets.to_numpy(), lists.values
    lengths = np.diff(offsets)
    width = range(lengths.max(initial=0))
    return pa.table(
        {str(j): cells.take(pa.array(offsets[:-1] + j, mask=lengths <= j)) for j in width}
    )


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
