"""Give each column its type: numbers, booleans, dates or text.

Plain numbers and ISO dates take one Arrow cast. Any other column is judged by its distinct cells.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells, Kind, whole_if_possible
from .reading import Reading, fold

TIME = pa.timestamp("us")
USUAL_BLANKS = ["", "?", "NA", "N/A", "NaN", "nan", "null", "NULL", "None"]


def convert_all(
    table: pa.Table, declared: Mapping[str, Kind], types: Mapping[str, Kind], reading: Reading
) -> pd.DataFrame:
    names, kinds = table.column_names, {}
    folded = {fold(name): name for name in names}
    for name, kind in [*types.items(), *declared.items()]:
        if isinstance(kind, str) and kind not in ("number", "boolean", "date", "text"):
            raise ValueError(f"{kind!r} is not a type; give number, boolean, date or text.")
        if name in declared and fold(name) not in folded:
            raise ValueError(f"There is no column {name!r}; choose among {names[:30]}.")
        kinds[name if name in names else folded.get(fold(name))] = kind
    columns = {name: _convert(name, table[name], kinds.get(name), reading) for name in names}
    return pd.DataFrame(columns, copy=False)


def _convert(name: str, column: pa.ChunkedArray, kind: Kind, reading: Reading) -> Any:
    stored = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if stored and kind in (None, "number") and not reading.blanks:
        values = column.to_numpy()
        if not np.isinf(values).any():
            return whole_if_possible(values)
    try:
        column = column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise ValueError(
            f"Column {name!r} holds {column.type}, not single values; drop it."
        ) from None
    if kind in (None, "number", "date") and (plain := _plain(column, kind, reading)) is not None:
        return plain
    cells = Cells(name, column, kind, reading)
    if kind is None and cells.are_codes():
        reading.notes.append(f"{name!r} has leading zeros, so it is text.")
        return cells.words()
    parsers = {"number": cells.numbers, "date": cells.dates, "boolean": cells.booleans}
    for attempt, parse in parsers.items():
        if kind in (None, attempt) and (values := parse()) is not None:
            return values
    return cells.words()


def _plain(column: pa.ChunkedArray, kind: Kind, reading: Reading) -> np.ndarray | None:
    """The values, if Arrow reads every cell as it stands or with a change of decimal mark."""
    blanks = pa.array(USUAL_BLANKS + reading.blanks)

    def cast(cells: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray:
        if pc.any(pc.starts_with(cells[:50], " ")).as_py():
            cells = pc.ascii_trim_whitespace(cells)
        if pc.any(blank := pc.is_in(cells, blanks)).as_py():
            cells = pc.if_else(blank, None, cells)
        if target == pa.float64() and reading.likely_decimal != ".":
            cells = pc.replace_substring(cells, ".", "!")  # it may separate thousands, so fail
            if reading.likely_decimal == ",":
                cells = pc.replace_substring(cells, ",", ".")
        return cells.cast(target)

    sample = column.take(np.arange(0, len(column), 1 + len(column) // 200))
    for target in [pa.int64(), pa.float64()] * (kind != "date") + [TIME] * (kind != "number"):
        try:
            cast(sample, target)  # a cast that fails is slow, so let it fail on a few cells
            values = cast(column, target).to_numpy()
        except pa.ArrowInvalid:
            continue
        if target == TIME:
            return values
        if target == pa.int64():
            padded = pc.and_(pc.starts_with(column, "0"), pc.greater(pc.binary_length(column), 1))
            if pc.any(padded).as_py():
                return None
        return None if np.isinf(values).any() else whole_if_possible(values)
    return None
