"""A user's table as one float64 matrix: numbers, days since 1970 and categories' indices."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from bpxp.arrays import dense
from bpxp.backend import to_numpy
from bpxp.description import Column

Matrix = Any  # float64 with NaN for blanks: an array, or a CSR array if that would be too large
MOST_CATEGORIES = 128
_FEW_CATEGORIES = 16
_FEW_STRAYS = 3  # spellings such as "?" and "n/a", among numbers
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.+-]+)?")
_UNKNOWN = -2.0
_NARROW = 256  # columns
_CELLS_AT_ONCE = 1 << 21


def pieces(rows: int, width: int) -> list[slice]:
    """Runs of rows that are each small enough to work on at once."""
    step = max(1, _CELLS_AT_ONCE // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def as_table(x: Any) -> Any:
    """A DataFrame, CSR array or two-dimensional array, with at least one row and column."""
    if type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype.kind in "fiub":
        return x
    if hasattr(x, "columns") and 0 not in x.shape:
        return x
    if isinstance(x, np.ma.MaskedArray):
        x = x.tolist()  # with None for what is masked
    if isinstance(x, list | tuple):
        x = np.array(x, dtype=None if np.asarray(x).dtype.kind in "fiubcM" else object)
    x = x if sparse.issparse(x) else to_numpy(x)
    x = check_array(x, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    if not sparse.issparse(x):
        return x
    if x.shape[1] <= _NARROW and len(pieces(*x.shape)) == 1:
        return x.toarray()
    return sparse.csr_array(x)


def survey(table: Any) -> tuple[Column, ...]:
    """What kind each column is, and its categories."""
    names = list(map(str, getattr(table, "columns", (f"x{i}" for i in range(table.shape[1])))))
    if _all_numbers(table):
        return tuple(map(Column, names))
    return tuple(_survey(name, _column(table, i)) for i, name in enumerate(names))


def read(table: Any, columns: Sequence[Column]) -> Matrix:
    """The matrix for a table whose columns are those surveyed."""
    if _all_numbers(table) and not any(column.kind == "category" for column in columns):
        matrix = table.astype(float, copy=False) if sparse.issparse(table) else _floats(table)
    else:
        matrix = np.column_stack([_read(_column(table, i), c) for i, c in enumerate(columns)])
    if np.isinf(matrix.data if sparse.issparse(matrix) else matrix).any():
        rows, where = (abs(matrix) == np.inf).nonzero()
        raise ValueError(
            f"Input X contains infinity in row {rows[0]} of column {columns[where[0]].name!r}. "
            "Replace it with a number, or with NaN for a blank."
        )
    return matrix


def with_new_categories(matrix: Matrix, columns: Sequence[Column]) -> list[str]:
    """The columns of few categories in which these rows have one that the survey did not find."""
    return [
        column.name
        for i, column in enumerate(columns)
        if column.kind == "category"
        and 0 < len(column.categories) <= _FEW_CATEGORIES
        and _UNKNOWN in matrix[:, i]
    ]


def targets(y: Any, shape: tuple[int, int]) -> np.ndarray:
    """y as an array with a row for each of a table of this shape."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = to_numpy(dense(y))
    if y.ndim not in (1, 2) or len(y) != shape[0] or not y.size:
        hint = "Each needs one row a sample."
        if shape[1] in y.shape or shape[0] in y.shape:
            hint = "If samples are in columns, pass the transpose (.T), which fits."
        raise ValueError(
            f"Found inconsistent numbers of samples: X has shape {shape} and y {y.shape}. {hint}"
        )
    return y


def on_host(*arrays: Any) -> list[Any]:
    return [None if array is None else to_numpy(dense(array)) for array in arrays]


def weights(weight: Any, rows: int) -> np.ndarray:
    weight = to_numpy(weight).astype(float)
    if weight.shape not in ((), (rows,)):
        raise ValueError(f"sample_weight has shape {weight.shape}; it needs ({rows},).")
    if not (np.isfinite(weight).all() and weight.min() >= 0):
        raise ValueError("Sample and class weights must be finite and not negative.")
    if not weight.any():
        raise ValueError("The weight of every row is zero. At least one must be positive.")
    return np.full(rows, weight)


def _all_numbers(table: Any) -> bool:
    dtypes = table.dtypes if hasattr(table, "columns") else [table.dtype]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)


def _floats(values: Any) -> np.ndarray:
    return np.ascontiguousarray(values, dtype=float)


def _column(table: Any, i: int) -> Any:
    if hasattr(table, "iloc"):
        return table.iloc[:, i]
    return table[table.columns[i]] if hasattr(table, "columns") else table[:, i]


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


def _survey(name: str, values: Any) -> Column:
    cells, declared = cells_of(values), str(values.dtype) == "category"
    if not declared and _readable(_numbers, cells):
        return Column(name)
    present = [cell for cell in _labels(cells) if cell is not None]
    dated = not declared and (cells.dtype.kind == "M" or _DATE.fullmatch(str(present[0])))
    if dated and _readable(_days, cells):
        return Column(name, "date")
    counts = Counter(present)
    if len(counts) > _FEW_CATEGORIES:
        words = [cell for cell in counts if not _readable(_numbers, np.array([cell], object))]
        if not declared and len(words) <= _FEW_STRAYS:
            raise ValueError(
                f"Column {name!r} holds numbers, and also {words}. Make those cells blank, or "
                "give the column the dtype 'category'."
            )
        counts = Counter({cell: n for cell, n in counts.items() if n > 1})  # the rest are IDs
    commonest = sorted(counts, key=lambda cell: (-counts[cell], str(cell)))[:MOST_CATEGORIES]
    return Column(name, "category", tuple(sorted(commonest, key=str)))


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


def _read(values: Any, column: Column) -> np.ndarray:
    cells = cells_of(values)
    if column.kind == "category":
        codes = _codes(column.categories) | {None: np.nan}
        return _floats([codes.get(c, codes.get(str(c), _UNKNOWN)) for c in _labels(cells)])
    try:
        return _days(cells) if column.kind == "date" else _numbers(cells)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {column.name!r} held {column.kind}s in training, but not now ({error}). "
            "Correct those cells, or leave them blank."
        ) from error
