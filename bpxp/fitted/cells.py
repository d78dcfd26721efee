"""One column's cells: what kind they are, and their values as numbers."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np

Kind = Literal["number", "date", "category"]
UNKNOWN = -2  # the index of a category that training did not have
FEW_CATEGORIES = 16  # among more, a spelling that is seen only once is taken for an ID
_FEW_STRAYS = 3  # spellings such as "?" and "n/a", among numbers
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.+-]+)?")


def cells_of(values: Any) -> np.ndarray:
    """A column as numbers or dates if its dtype says so, and else as objects, None for blanks."""
    cells = np.asarray(values)
    if cells.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give real and imaginary parts as columns.")
    if cells.dtype.kind == "M":
        return cells.astype("datetime64[us]")  # as Python would make integers of nanoseconds
    if cells.dtype.kind in "fiubm":
        return cells
    cells = cells.astype(object)
    pandas = sys.modules.get("pandas")  # its NA can only be here if it has been imported
    cells[pandas.isna(cells) if pandas else cells != cells] = None
    cells[cells == ""] = None
    return cells


def survey(name: str, values: Any) -> tuple[Kind, tuple[Any, ...]]:
    """The column's kind, and any categories."""
    cells, declared = cells_of(values), str(values.dtype) == "category"
    if not declared and _readable(_numbers, cells):
        return "number", ()
    present = [cell for cell in _labels(cells) if cell is not None]
    dated = not declared and (cells.dtype.kind == "M" or _DATE.fullmatch(str(present[0])))
    if dated and _readable(_days, cells):
        return "date", ()
    counts = Counter(present)
    if len(counts) > FEW_CATEGORIES:
        words = [cell for cell in counts if not _readable(_numbers, np.array([cell], object))]
        if not declared and len(words) <= _FEW_STRAYS:
            raise ValueError(
                f"Column {name!r} holds numbers, and also {words}. Make those cells blank, or "
                "give the column the dtype 'category'."
            )
        counts = Counter({cell: n for cell, n in counts.items() if n > 1})  # the rest are IDs
    return "category", tuple(sorted(counts, key=str))


def _readable(convert: Callable[[np.ndarray], np.ndarray], cells: np.ndarray) -> bool:
    try:
        convert(cells)
    except (TypeError, ValueError):
        return False
    return True


def _labels(cells: np.ndarray) -> list[Any]:
    """The cells as text or numbers, None for blanks."""
    cells = cells.astype("timedelta64[us]") if cells.dtype.kind == "m" else cells
    return [_plain(cell) if cell == cell else None for cell in cells.tolist()]


def _codes(categories: Sequence[Any]) -> dict[Any, float]:
    """Each one's index. The number 1 matches "1", as a file may lack the "3+" that made it text."""
    codes = {category: float(i) for i, category in enumerate(categories)}
    numerals = [c for c in codes if str(c).removeprefix("-").replace(".", "", 1).isdecimal()]
    return {float(c): codes[c] for c in numerals} | codes


def _plain(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)


def _floats(values: Any) -> np.ndarray:
    return np.ascontiguousarray(values, dtype=float)


def _numbers(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind == "M":
        raise TypeError("it holds dates")
    return cells / np.timedelta64(1, "D") if cells.dtype.kind == "m" else _floats(cells)


def _days(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind in "fiu":
        return _floats(cells)
    if cells.dtype.kind == "O":
        cells = np.array([None if cell is None else _in_utc(cell) for cell in cells])
    return (cells.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _in_utc(cell: Any) -> datetime:
    moment = datetime.fromisoformat(str(cell))
    return moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())


def _distinct(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Some cells, and the index among them of each row's."""
    if hasattr(values, "factorize"):
        index, found = values.factorize(use_na_sentinel=False)
        return cells_of(found), index
    return cells_of(values), np.arange(len(values))


def read(values: Any, name: str, kind: Kind, categories: Sequence[Any]) -> np.ndarray:
    if kind == "category":
        cells, index = _distinct(values)
        codes = _codes(categories) | {None: np.nan}
        found = _floats([codes.get(c, codes.get(str(c), UNKNOWN)) for c in _labels(cells)])
        return found[index]
    cells = cells_of(values)
    try:
        return _days(cells) if kind == "date" else _numbers(cells)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {name!r} held {kind}s in training, but not now ({error}). "
            "Correct those cells, or leave them blank."
        ) from error
