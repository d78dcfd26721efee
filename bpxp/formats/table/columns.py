"""Give each column its type. Plain numbers and ISO dates take one Arrow cast, of every row.

Any other column is read by its distinct cells, as `fitted/column.py` reads them everywhere.
"""

import unicodedata
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bpxp.fitted.column import Cells, Column, Conventions, Found, MisfitError
from bpxp.fitted.spelling import TRUTH, moments
from bpxp.formats.table.reading import Reading

TIME = pa.timestamp("us")
USUAL_BLANKS = ["", "?", "NA", "N/A", "NaN", "nan", "null", "NULL", "None"]
MISSING_CODES = (-999, -999.25, -999.9, -9999, -9999.9, -99999)
_MANY_LABELS = 10_000  # distinct words, which are then IDs with no spellings to merge
_MAYBE_THOUSANDS = r"^[-+]?(\d+|[1-9]\d?\d?[.,]\d{3})$"
_REMEDIES = {
    "cell": "correct it, or give blanks={cell!r} if it means no value",
    "unit": "convert it",
    "decimal": "give decimal='.' or decimal=','",
    "date_order": "give date_order='dmy', date_order='mdy' or date_order='ymd'",
    "ditto": "write out what it stands for",
}

Known = Column | None  # with no categories, a "category" is text that is kept as written


class Typed(NamedTuple):
    column: Column
    values: Any
    notes: tuple[str, ...] = ()
    doubt: str = ""  # the error to give, should the default that it was read by prove wrong
    fault: str = ""  # why it had to stay text


def convert_all(table: pa.Table, known: Mapping[str, Known], reading: Reading) -> list[Typed]:
    def convert(name: str, cells: pa.ChunkedArray) -> Typed:
        try:
            return _convert(name, cells, known.get(name), reading)
        except ValueError as error:
            as_text = _convert(name, cells, Column(name, "category"), reading)
            return as_text._replace(fault=str(error))

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        typed = list(pool.map(convert, table.column_names, table.columns))
    # If one column is plainly not written as the other table's was, no other can be taken to be.
    for way in "decimal", "date_order":
        before = [getattr(known.get(name), way, "") for name in table.column_names]
        pairs = [(a, getattr(each.column, way)) for a, each in zip(before, typed, strict=True)]
        pairs += [(a, reading.only_decimal) for a in before if way == "decimal"]
        if any(a and b and a != b and "ymd" not in (a, b) for a, b in pairs):
            each = zip(before, typed, strict=True)
            typed = [t._replace(fault=t.doubt) if a and t.doubt else t for a, t in each]
    return typed


def plain_types(sample: pa.Table, known: Mapping[str, Known], reading: Reading) -> dict[str, Any]:
    """The type to which Arrow can cast each column, or else string."""
    types, mark = {}, reading.likely_decimal
    for name, cells in zip(sample.column_names, sample.columns, strict=True):
        like = known.get(name)
        same_mark = not like or like.decimal in ("", mark)
        typed = _by_cast(name, cells, like, mark, reading) if same_mark else None
        dtype = typed.values.dtype if typed else np.dtype(str)
        zoned = dtype.kind == "M" and _any(pc.ends_with(cells, "Z"))
        types[name] = pa.timestamp("us", "UTC") if zoned else pa.from_numpy_dtype(dtype)
    return types


def _convert(name: str, cells: pa.ChunkedArray, known: Known, reading: Reading) -> Typed:
    if pa.types.is_dictionary(cells.type):  # a file's declared categories are believed
        known = known or Column(name, "category")
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.float64())
    kind, mark = known and known.kind, (known and known.decimal) or reading.likely_decimal
    mark, stored = reading.decimal or mark, cells.type
    if pa.types.is_timestamp(stored) and kind in (None, "date"):
        times = np.require(cells.cast(TIME, safe=False), requirements="W")
        return Typed(Column(name, "date"), times)
    exact = pa.types.is_floating(stored) or (pa.types.is_integer(stored) and not cells.null_count)
    if exact and kind in (None, "number"):
        column = Column(name, decimal=(reading.separator and mark) or "")
        return Typed(column, _tidy(name, cells.to_numpy(), known, reading))
    if pa.types.is_duration(stored):
        return Typed(Column(name, unit="days"), cells.to_numpy() / np.timedelta64(1, "D"))
    if stored != pa.string():
        try:
            cells, mark = cells.cast(pa.string()), "."
        except pa.ArrowException:
            raise ValueError(f"Column {name!r} holds {stored}; save it as plain values.") from None
    if kind == "category" and not (known and known.categories):
        words = _without(pc.utf8_trim_whitespace(cells), ["", *reading.blanks])
        if not pc.all(pc.string_is_ascii(words)).as_py():
            words = pa.array([w and unicodedata.normalize("NFC", w) for w in words.to_pylist()])
        return Typed(Column(name, "category"), words.cast(pa.string()).to_pandas())
    quick = _by_cast(name, cells, known, mark, reading)
    return quick or _by_cells(name, cells, known, mark, reading)


def _by_cast(
    name: str, cells: pa.ChunkedArray, known: Known, mark: str | None, reading: Reading
) -> Typed | None:
    if _any(pc.starts_with(cells[:50], " ")):
        cells = pc.ascii_trim_whitespace(cells)
    cells = _without(cells, USUAL_BLANKS + reading.blanks)
    first, kind = cells[:1000].drop_null(), known and known.kind
    if not len(first) or (known and known.unit == TRUTH):
        return None
    if kind in (None, "date") and first[0].as_py()[4:5] == "-":
        in_utc = first[0].as_py().endswith("Z")
        times = _cast(cells, pa.timestamp("us", "UTC" if in_utc else None))
        return times and Typed(Column(name, "date"), np.array(times.cast(TIME).to_numpy()))
    if kind not in (None, "number") or any(moments(first[0].as_py(), compact=True) or ()):
        return None
    values = _cast(cells, pa.int64())
    if values is None and mark == "," and not _any(pc.match_substring(cells, ".")):
        values = _cast(pc.replace_substring(cells, ",", "."), pa.float64())
    elif values is None and mark == ".":
        values = _cast(cells, pa.float64())
    if values is None or (kind is None and _has_codes(cells, values)):
        return None
    unclear = pc.all(pc.match_substring_regex(first, _MAYBE_THOUSANDS)).as_py()
    if unclear and values.type != pa.int64() and len(cells) < _MANY_LABELS:
        return None  # so that it is known to have been assumed
    return Typed(Column(name, decimal=mark or ""), _tidy(name, values.to_numpy(), known, reading))


def _has_codes(cells: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    """Whether any cell is such as 007 or 0x1F, or is a whole number that a float would round."""
    if values.type == pa.int64():
        padded = _any(pc.greater(pc.binary_length(cells.filter(pc.starts_with(cells, "0"))), 1))
        if padded or not values.null_count:
            return padded
    return pc.max(pc.abs(values)).as_py() >= 1e16


def _any(marks: pa.ChunkedArray) -> bool:
    return bool(pc.any(marks).as_py())


def _cast(cells: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return cells[:1000].cast(target) and cells.cast(target)  # one that fails is slow
    except pa.ArrowInvalid:
        return None


def _without(cells: pa.ChunkedArray, blanks: list[str]) -> pa.ChunkedArray:
    blank = pc.is_in(cells, pa.array(blanks))
    return pc.if_else(blank, None, cells) if _any(blank) else cells


def _by_cells(
    name: str, cells: pa.ChunkedArray, known: Known, mark: str | None, reading: Reading
) -> Typed:
    conventions = Conventions(reading.decimal, reading.date_order, reading.blanks, mark)
    if not known and len(pc.unique(cells[:_MANY_LABELS])) == _MANY_LABELS:
        some = cells.take(np.arange(0, len(cells), len(cells) // 200)).fill_null("").to_pylist()
        if Cells(name, some, np.ones(len(some), int), conventions).kind == "category":
            words = _without(pc.utf8_trim_whitespace(cells), USUAL_BLANKS + reading.blanks)
            return Typed(Column(name, "category"), words.to_pandas())
    encoded = cells.fill_null("").combine_chunks().dictionary_encode()
    texts, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def message(cell: int, problem: str, remedy: str) -> str:
        text, row = texts[cell].strip(), reading.rows[(codes == cell).argmax()]
        cure = _REMEDIES[remedy].format(cell=text)
        if not known and remedy in ("cell", "ditto"):
            cure += f", or text={name!r} if the column holds categories"
        return f"{text!r} in {reading.axis} {row}, column {name!r}, {problem}; {cure}."

    try:
        found = Cells(name, texts, np.bincount(codes), conventions).read(known)
    except MisfitError as error:
        raise ValueError(message(error.cell, str(error), error.remedy)) from None
    way = "date_order" if found.column.kind == "date" else "decimal"
    doubt = "" if found.assumed is None else message(found.assumed, "can be read in two ways", way)
    return Typed(found.column, _spread(found, codes, known, reading), (*found.notes,), doubt)


def _spread(found: Found, codes: np.ndarray, known: Known, reading: Reading) -> Any:
    """The distinct cells' values, in each of their rows."""
    column, values = found.column, found.values
    if column.kind != "number":
        words = column.kind == "category"
        return pa.array(values, pa.string()).take(codes).to_pandas() if words else values[codes]
    values, blank = values[codes], np.isnan(values)[codes]
    if column.unit == TRUTH and np.isin(values[~blank], (0, 1)).all():
        return pd.arrays.BooleanArray(values == 1, blank) if blank.any() else values == 1
    return _tidy(column.name, values, known, reading)


def _tidy(name: str, values: np.ndarray, known: Known, reading: Reading) -> np.ndarray:
    """Blank out codes such as -999. Give integers if all are whole, so 12 and 12.0 read alike."""
    if reading.blanks:
        coded = np.isin(values, pd.to_numeric(reading.blanks, errors="coerce"))
        values = np.where(coded, np.nan, values) if coded.any() else values
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)

    def refusal(value: float, problem: str) -> ValueError:
        place = f"{reading.axis} {reading.rows[values == value][0]}, column {name!r}"
        return ValueError(f"{value:g} in {place}, {problem}.")

    for end in filter(np.isinf, (least, most)):
        raise refusal(end, f"is not finite; correct it, or give blanks='{end:g}'")
    # Instruments write -999 for no value. It is no measurement if the others are far above.
    suspect = not known and least in MISSING_CODES and most > least
    if suspect and values[values > least].min() > least / 10:
        remedy = f"give blanks='{least:g}' if so, or else numbers={name!r}"
        raise refusal(least, f"may mean no value; {remedy}")
    whole = max(-least, most) < 2**53 if values.dtype.kind == "f" else most < 2**63
    if whole and values.dtype.kind == "f":
        whole = all((part == np.rint(part)).all() for part in (values[:99], values))
    return np.require(values, np.int64 if whole else np.float64, "W")
