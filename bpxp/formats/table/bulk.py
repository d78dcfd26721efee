"""A short cut for large text files: find the layout in an excerpt, and let Arrow parse the rest.

It gives up if any row does not fit, and the file is then read cell by cell.
"""

import copy
import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bpxp.formats.table.columns import USUAL_BLANKS
from bpxp.formats.table.reading import Reading

LARGE = 1 << 20  # bytes
_HEAD, _MIDDLE, _TAIL = 150, 300, 50  # lines in the excerpt


def read_bulk(
    path: Path,
    read: Callable[[bytes, Reading], pa.Table],
    types_of: Callable[[pa.Table, Reading], dict[str, pa.DataType]],
    reading: Reading,
) -> tuple[pa.Table, Reading] | None:
    """What `read` would find in the file, but with plain numbers and dates already parsed."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    *head, _ = data[: LARGE // 4].split(b"\n", _HEAD)
    _, *tail = data[-LARGE // 4 :].rsplit(b"\n", _TAIL)
    places = np.linspace(LARGE // 4, len(data) - LARGE // 4, _MIDDLE, dtype=int)
    starts = [data.find(b"\n", place) + 1 for place in places]
    lines = head + [data[start : data.find(b"\n", start)] for start in starts] + tail
    excerpt, reading = b"\n".join(lines), copy.deepcopy(reading)
    stray = b"\0" in excerpt or b"\r" in excerpt.replace(b"\r\n", b"")
    if stray or len(lines) < _HEAD + _MIDDLE + _TAIL or any(s.count(b'"') % 2 for s in lines):
        return None  # UTF-16, compressed, or lines that are not rows
    try:
        sample = read(excerpt, reading)
        first, last = reading.rows[[0, -1]]
        if first > _HEAD or last <= _HEAD + _MIDDLE or reading.axis != "row":
            return None
        start = sum(len(line) + 1 for line in lines[: first - 1])
        body = pa.py_buffer(data)[start : len(data) - sum(len(s) + 1 for s in lines[last:])]
        codes, sep = np.frombuffer(body, np.uint8), str(reading.separator)
        types, quoted = types_of(sample, reading), data.find(b'"', start) >= 0
        if pa.int64() in types.values() and _has_padded_digits(codes, sep):
            types = {name: pa.string() if t == pa.int64() else t for name, t in types.items()}
        blanks = [word for word in USUAL_BLANKS + reading.blanks if word or sep != " "]
        mark = reading.likely_decimal or "."
        table = pa.csv.read_csv(
            pa.BufferReader(body),
            pa.csv.ReadOptions(column_names=list(types), encoding=reading.encoding),
            pa.csv.ParseOptions(delimiter=sep, newlines_in_values=quoted, ignore_empty_lines=False),
            pa.csv.ConvertOptions(column_types=types, null_values=blanks, decimal_point=mark),
        )
    except ValueError, IndexError:  # Arrow's and the decoder's errors too
        return None
    first_cells, kept = table.column(0), np.ones(len(table), bool)
    blank = pc.equal(first_cells, "") if first_cells.type == pa.string() else first_cells.is_null()
    if len(maybe_empty := pc.indices_nonzero(blank).to_numpy().astype(int)) or quoted:
        edges = start + np.r_[0, np.flatnonzero(codes == ord("\n")), len(body)]
        if len(edges) != len(table) + 1:
            return None
        filler = f' "\t\r\n{sep}'.encode()
        kept[maybe_empty] = [bool(data[edges[i] : edges[i + 1]].strip(filler)) for i in maybe_empty]
    reading.rows = first + np.flatnonzero(kept)
    return table if kept.all() else table.filter(kept), reading


def _has_padded_digits(codes: np.ndarray, sep: str) -> bool:
    """Whether any field starts as 007 does."""
    for start in range(0, len(codes), LARGE // 4):
        part = codes[start : start + LARGE // 4 + 2]
        before, after = part[:-2], part[2:]
        opens = (before == ord(sep)) | (before <= ord('"'))
        if (opens & (part[1:-1] == ord("0")) & (after >= ord("0")) & (after != ord(sep))).any():
            return True
    return False
