"""A short cut for large text files: find the layout in an excerpt, and let Arrow parse the rest.

It gives up on anything irregular, and the file is then read cell by cell, with the usual messages.
"""

import copy
import mmap
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bpxp.formats.table.columns import USUAL_BLANKS, Kinds, plain_type
from bpxp.formats.table.reading import Reading

LARGE = 1 << 20  # bytes
HEAD, MIDDLE, TAIL = 150, 300, 50  # lines in the excerpt


def read_bulk(
    data: bytes | mmap.mmap,
    read: Callable[[bytes, Reading], pa.Table],
    kinds: Kinds,
    reading: Reading,
) -> tuple[pa.Table, Reading] | None:
    """What `read` would find in the data, but with plain numbers and dates already parsed."""
    if len(data) < LARGE:
        return None
    *head, _ = data[: LARGE // 4].split(b"\n", HEAD)
    _, *tail = data[-LARGE // 4 :].rsplit(b"\n", TAIL)
    if len(head) < HEAD or len(tail) < TAIL:
        return None
    places = np.linspace(LARGE // 4, len(data) - LARGE // 4, MIDDLE, dtype=int)
    starts = [data.find(b"\n", place) + 1 for place in places]
    lines = head + [data[start : data.find(b"\n", start)] for start in starts] + tail
    excerpt, reading = b"\n".join(lines), copy.deepcopy(reading)
    stray = b"\0" in excerpt or b"\r" in excerpt.replace(b"\r\n", b"")
    if stray or any(line.count(b'"') % 2 for line in lines):
        return None  # UTF-16, or lines that are not rows
    try:
        sample = read(excerpt, reading)
        if not len(sample) or reading.axis != "row":
            return None
        first, last = reading.rows[[0, -1]]
        if first > HEAD or last <= HEAD + MIDDLE:
            return None
        start = sum(len(line) + 1 for line in lines[: first - 1])
        stop = len(data) - sum(len(line) + 1 for line in lines[last:])
        names = sample.column_names
        types = {
            name: plain_type(sample[name], kind, reading)
            for name, kind in zip(names, kinds.of(names), strict=True)
        }
        quoted = data.find(b'"', start) >= 0
        body = pa.py_buffer(data)[start:stop]
        table = _parse(body, types, quoted, reading)
    except ValueError:  # Arrow's and the decoder's errors too
        return None
    kept = np.ones(len(table), bool)
    if len(valueless := _valueless_rows(table)) or quoted:
        breaks = np.flatnonzero(np.frombuffer(body, np.uint8) == ord("\n"))
        if len(breaks) + 1 != len(table):
            return None
        edges, filler = start + np.r_[0, breaks, len(body)], f' "\t\r\n{reading.separator}'.encode()
        kept[valueless] = [bool(data[edges[i] : edges[i + 1]].strip(filler)) for i in valueless]
    reading.rows = first + np.flatnonzero(kept)
    return table if kept.all() else table.filter(kept), reading


def _parse(body: pa.Buffer, types: dict, quoted: bool, reading: Reading) -> pa.Table:
    blanks = USUAL_BLANKS + reading.blanks
    return pa.csv.read_csv(
        pa.BufferReader(body),
        pa.csv.ReadOptions(column_names=list(types), encoding=reading.encoding),
        pa.csv.ParseOptions(
            delimiter=reading.separator, newlines_in_values=quoted, ignore_empty_lines=False
        ),
        pa.csv.ConvertOptions(
            column_types=types,
            null_values=[word for word in blanks if word or reading.separator != " "],
            decimal_point=reading.likely_decimal or ".",
        ),
    )


def _valueless_rows(table: pa.Table) -> np.ndarray:
    """The rows that are empty, or hold only blanks such as NA."""
    valueless = None
    for cells in table:
        empty = pc.equal(cells, "") if cells.type == pa.string() else cells.is_null()
        valueless = empty if valueless is None else pc.and_(valueless, empty)
        if not pc.any(valueless).as_py():
            break
    return pc.indices_nonzero(valueless).to_numpy().astype(int)
