"""The columns that a model takes, and a table read against them as one matrix of numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from bpxp.backend import to_numpy
from bpxp.data.arrays import dense, is_sparse
from bpxp.fitted import cells

# float64, or a CSR array if that would be too large. A blank is NaN, a date is days since 1970,
# and text is the index of its category, or `cells.UNKNOWN`.
Matrix: TypeAlias = Any
_ROUNDING = 1e-9  # of a range, which writing a number to a file may move it by


@dataclass(frozen=True)
class Column:
    name: str
    kind: cells.Kind = "number"
    categories: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    ranges: np.ndarray  # (columns, 2): the least and greatest number in training, or NaN
    named: bool  # whether the names are the user's own
    had_blanks: np.ndarray  # for each column, whether any training row had one

    @classmethod
    def of_numbers(cls, names: list[str], named: bool = False) -> "Schema":
        unknown, none = np.full((len(names), 2), np.nan), np.zeros(len(names), bool)
        return cls(tuple(map(Column, names)), unknown, named, none)

    @classmethod
    def survey(cls, table: Any) -> "Schema":
        """What kind each column is, and its categories. The ranges are left to `widened`."""
        given = list(getattr(table, "columns", ()))
        names = list(map(str, given)) or [f"x{i}" for i in range(table.shape[1])]
        schema = cls.of_numbers(names, {type(name) for name in given} == {str})
        if _all_numbers(table):
            return schema
        kinds = (cells.survey(name, _column(table, i)) for i, name in enumerate(names))
        columns = (Column(name, *kind) for name, kind in zip(names, kinds, strict=True))
        return replace(schema, columns=tuple(columns))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_category(self) -> np.ndarray:
        return np.array([column.kind == "category" for column in self.columns])

    def widened(self, x: Matrix) -> "Schema":
        """With ranges that take in these rows too."""
        new, old = ranges(x), self.ranges
        wider = np.column_stack([np.fmin(old[:, 0], new[:, 0]), np.fmax(old[:, 1], new[:, 1])])
        wider[self.is_category] = np.nan
        blanks = self.had_blanks if is_sparse(x) else self.had_blanks | np.isnan(x).any(axis=0)
        return Schema(self.columns, wider, self.named, blanks)

    def read(self, table: Any) -> Matrix:
        """A DataFrame's columns are found by name, if the model has names; else by position."""
        table = as_table(table)
        if self.named and hasattr(table, "columns") and list(table.columns) != self.names:
            if missing := [name for name in self.names if name not in table.columns]:
                raise ValueError(
                    f"X lacks the columns {missing}. To go by position, pass an array."
                )
            table = table[self.names]
        if len(table.shape) == 1 == len(self.columns):
            table = table.reshape(-1, 1)
        if table.shape[1:] != (len(self.columns),):
            raise ValueError(
                f"X has shape {table.shape}, but the model takes {len(self.columns)} columns. Put "
                "one sample in each row."
            )
        if is_sparse(table):
            x = table.astype(float, copy=False)
        elif _all_numbers(table) and all(c.kind != "category" for c in self.columns):
            x = np.ascontiguousarray(table, float)
        else:
            each = enumerate(self.columns)
            x = np.column_stack(
                [cells.read(_column(table, i), c.name, c.kind, c.categories) for i, c in each]
            )
        if np.isinf(x.data if is_sparse(x) else x).any():
            rows, columns = (abs(x) == np.inf).nonzero()
            raise ValueError(
                f"Input X contains infinity in row {rows[0]} of column "
                f"{self.names[columns[0]]!r}. Replace it with a number, or with NaN for a blank."
            )
        return x

    def beyond(self, x: np.ndarray) -> np.ndarray:
        """How far each cell is outside its range, as a share of it; infinite for a new category."""
        low, high = self.ranges.T
        outside = np.fmax(np.fmax(low - x, x - high), 0) / np.where(high > low, high - low, 1)
        outside[outside < _ROUNDING] = 0
        return np.where(self.is_category & (x == cells.UNKNOWN), np.inf, outside)


def as_table(x: Any) -> Any:
    """A DataFrame, CSR matrix or NumPy array, from any of those or lists of rows."""
    if type(x) is np.ndarray or hasattr(x, "columns"):
        return x
    if is_sparse(x):
        return x.tocsr()
    if isinstance(x, np.ma.MaskedArray):
        x = x.tolist()  # with None for what is masked
    if isinstance(x, list | tuple):  # so that text does not turn its row's numbers into text
        return np.array(x, dtype=None if np.asarray(x).dtype.kind in "fiubcM" else object)
    return to_numpy(x)


def ranges(x: Matrix) -> np.ndarray:
    """Each column's least and greatest value, (columns, 2); NaN if it is wholly blank."""
    if is_sparse(x):
        return np.column_stack([f(axis=0).toarray().ravel() for f in (x.nanmin, x.nanmax)])
    return np.array([np.fmin.reduce(x), np.fmax.reduce(x)]).T


def pieces(x: Matrix, rows: int) -> Iterator[np.ndarray]:
    """The matrix in dense runs of so many rows, and at least one."""
    rows = max(1, rows)
    return (dense(x[start : start + rows]) for start in range(0, x.shape[0], rows))


def _all_numbers(table: Any) -> bool:
    dtypes = table.dtypes if hasattr(table, "columns") else [table.dtype]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)


def _column(table: Any, i: int) -> Any:
    if hasattr(table, "iloc"):
        return table.iloc[:, i]
    return table[table.columns[i]] if hasattr(table, "columns") else table[:, i]
