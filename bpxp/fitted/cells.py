"""One column of an array or a frame, as numbers. A declared type is believed; text is read."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from bpxp.fitted.column import Cells, Column, Conventions, MisfitError
from bpxp.fitted.spelling import CLOCK, spelt

UNKNOWN = -2  # the index of a category that training did not have
FEW_CATEGORIES = 16  # among more, a spelling that is seen only once is taken for an ID
_COMPACT_FROM = 1e6  # a number this large, in a column of dates, is one such as 20240131
_REMEDIES = {
    "cell": "Correct it, or make it blank. If the column holds categories, give it that dtype.",
    "unit": "Convert it.",
    "decimal": "Convert the column to numbers.",
    "date_order": "Convert the column to dates.",
    "ditto": "Write out what it stands for, or give the column the dtype 'category'.",
}


def cells_of(values: Any) -> np.ndarray:
    """A column as numbers or dates if its dtype says so, and else as objects, None for blanks."""
    pandas = sys.modules.get("pandas")  # its own types can only be here if it has been imported
    if pandas and isinstance(values.dtype, pandas.PeriodDtype | pandas.DatetimeTZDtype):
        times = values.array
        values = times.to_timestamp() if hasattr(times, "to_timestamp") else times.tz_convert(None)
    behind_narwhals = hasattr(values, "to_native") and _is_declared(values)
    cells = np.array(values.to_list(), object) if behind_narwhals else np.asarray(values)
    if cells.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give real and imaginary parts as columns.")
    if cells.dtype.kind == "M":
        return cells.astype("datetime64[us]")  # as Python would make integers of nanoseconds
    if cells.dtype.kind in "fiubm":
        return cells
    cells = cells.astype(object)
    cells[pandas.isna(cells) if pandas else cells != cells] = None
    cells[cells == ""] = None
    return cells


def survey(name: str, values: Any, known: Column | None = None) -> Column:
    """What the column is. `known` is what `read_table` found, which holds if the dtype agrees."""
    declared = _is_declared(values)
    if not declared and (stored := _stored(values)) is not None:
        column = Column(name, "date" if stored.dtype.kind == "M" else "number")
        column = replace(column, unit="days") if _is_duration(values) else column
        return replace(known, name=name) if known and known.kind == column.kind else column
    labels, index = _distinct(values)
    counts = np.bincount(index, minlength=len(labels))
    if not (declared or (known and known.kind == "category")):
        with _naming(name, labels, index):
            column, found, *_ = _as_text(name, labels, counts).read()
        if column.kind != "category":
            return column
        each = zip(labels, found, strict=True)
        labels = [word if isinstance(label, str) else label for label, word in each]
    totals = Counter[Any]()
    for label, count in zip(labels, counts.tolist(), strict=True):
        totals[label] += count
    del totals[None]
    fewest = 2 if len(totals) > FEW_CATEGORIES else 1
    return Column(
        name, "category", tuple(sorted((c for c in totals if totals[c] >= fewest), key=str))
    )


def read(values: Any, column: Column) -> np.ndarray:
    """Floats: a date is days since 1970, and a category is its index."""
    name, is_date = column.name, column.kind == "date"
    if column.kind != "category" and (stored := _stored(values)) is not None:
        if stored.dtype.kind == "M" and not is_date:
            raise ValueError(f"Column {name!r} held numbers in training, but now it holds dates.")
        if stored.dtype.kind == "M" or not (is_date and (stored >= _COMPACT_FROM).any()):
            return _as_floats(stored) * (24 if column.unit == CLOCK and _is_duration(values) else 1)
    labels, index = _distinct(values)
    with _naming(name, labels, index):
        found = (
            _as_text(name, labels, np.bincount(index, minlength=len(labels))).read(column).values
        )
    if column.kind != "category":
        return _as_floats(found)[index]
    codes = _codes(column.categories) | {None: np.nan}
    each = zip(labels, found, strict=True)
    return np.array([codes.get(label, codes.get(word, UNKNOWN)) for label, word in each], float)[
        index
    ]


def _is_declared(values: Any) -> bool:
    """As categories: by pandas, by pandas over Arrow, or by any frame behind narwhals."""
    return str(values.dtype).startswith(("category", "dictionary", "Categorical", "Enum"))


def _is_duration(values: Any) -> bool:
    return str(values.dtype).lower().startswith(("timedelta", "duration"))


def _stored(values: Any) -> np.ndarray | None:
    """The column as floats or dates, unless it has text."""
    if str(values.dtype) in ("str", "string", "String", "category"):
        return None
    cells = cells_of(values)
    if cells.dtype.kind == "m":
        return cells / np.timedelta64(1, "D")
    if cells.dtype.kind == "O":
        kinds = set(map(type, cells.tolist())) - {type(None)}
        if not all(
            issubclass(kind, int | float | np.number | np.bool_ | Decimal) for kind in kinds
        ):
            return None
    return cells if cells.dtype.kind == "M" else np.ascontiguousarray(cells, float)


def _as_floats(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "M":
        return values
    return (values - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _distinct(values: Any) -> tuple[list[Any], np.ndarray]:
    """The distinct cells as text or numbers, None for a blank; and each row's index among them."""
    rows = None
    if hasattr(values, "factorize") and values.dtype != object:
        rows, values = values.factorize(use_na_sentinel=False)
    cells = cells_of(values)
    cells = cells.astype("timedelta64[us]") if cells.dtype.kind == "m" else cells
    labels: dict[Any, int] = {}
    index = np.array([labels.setdefault(_label(c), len(labels)) for c in cells.tolist()], int)
    return list(labels), index if rows is None else index[rows]


def _label(cell: Any) -> Any:
    if type(cell) is str or cell is None:
        return cell
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return None if cell != cell else cell if isinstance(cell, int | float) else str(cell)


def _as_text(name: str, labels: list[Any], counts: np.ndarray) -> Cells:
    texts = ["" if c is None else spelt(c) if type(c) is float else str(c) for c in labels]
    return Cells(name, texts, counts, Conventions())


@contextmanager
def _naming(name: str, labels: list[Any], index: np.ndarray) -> Iterator[None]:
    try:
        yield
    except MisfitError as error:
        place = f"row {(index == error.cell).argmax()} of column {name!r}"
        message = f"{labels[error.cell]!r} in {place} {error}. {_REMEDIES[error.remedy]}"
        raise ValueError(message) from None


def _codes(categories: Sequence[Any]) -> dict[Any, float]:
    """Each one's index. The number 1 matches "1", as a file may lack the "3+" that made it text."""
    codes = {category: float(i) for i, category in enumerate(categories)}
    numerals = [c for c in codes if str(c).removeprefix("-").replace(".", "", 1).isdecimal()]
    return {float(c): codes[c] for c in numerals} | {str(c): codes[c] for c in codes} | codes
