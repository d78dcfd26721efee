"""The columns that a model takes, and a table read against them as one matrix of numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.data.arrays import dense, is_sparse
from bpxp.fitted import cells, frames
from bpxp.fitted.column import Column

# float64, or a CSR array if that would be too large. A blank is NaN, a date is days since 1970,
# and text is the index of its category, or `cells.UNKNOWN`.
type Matrix = Any
_ROUNDING = 1e-9  # of a range, which writing a number to a file may move it by
_SINGLE = 1e-6  # of a constant, likewise
_ULPS = 8  # that arithmetic may leave between values that are in truth the same
_WHOLE_IN_SINGLE = 2**16  # below this, so few steps of float32 are a small fraction of 1


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    ranges: np.ndarray  # (columns, 2): the least and greatest number in training, or NaN
    named: bool  # whether the names are the user's own
    had_blanks: np.ndarray  # for each column, whether any training row had one

    @classmethod
    def of_numbers(cls, names: list[str], named: bool = False) -> Schema:
        unknown, none = np.full((len(names), 2), np.nan), np.zeros(len(names), bool)
        return cls(tuple(map(Column, names)), unknown, named, none)

    @classmethod
    def survey(cls, table: Any) -> Schema:
        """What kind each column is, and its categories. The ranges are left to `widened`."""
        given = frames.names(table)
        names = given or [f"x{i}" for i in range(table.shape[1])]
        schema = cls.of_numbers(names, not frames.are_positions(given))
        known = frames.as_read(table)[0]
        if frames.all_numbers(table) and not known:
            return schema
        each = (cells.survey(n, frames.column(table, i), known.get(n)) for i, n in enumerate(names))
        return replace(schema, columns=tuple(each))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_category(self) -> np.ndarray:
        return np.array([column.kind == "category" for column in self.columns])

    def widened(self, x: Matrix) -> Schema:
        """With ranges that take in these rows too."""
        new, old = ranges(x), self.ranges
        low, high = np.fmin(old[:, 0], new[:, 0]), np.fmax(old[:, 1], new[:, 1])
        wider = np.column_stack([low, high])
        wider[self.is_category] = np.nan
        blanks = self.had_blanks if is_sparse(x) else self.had_blanks | np.isnan(x).any(axis=0)
        return Schema(self.columns, wider, self.named, blanks)

    def read(self, table: Any) -> Matrix:
        """A DataFrame's columns are found by name, if the model has names; else by position."""
        table = frames.as_table(table)
        if hasattr(table, "columns"):
            table = frames.by_name(table, self.names, self.named)
            self._check_as_read(table)
        if len(table.shape) == 1 == len(self.columns):
            table = table.reshape(-1, 1)
        if table.shape[1:] != (len(self.columns),):
            raise ValueError(
                f"X has shape {table.shape}, but the model takes {len(self.columns)} columns. Put "
                "one sample in each row."
            )
        if is_sparse(table):
            x = table.astype(float, copy=False)
        elif frames.all_numbers(table) and all(c.kind == "number" for c in self.columns):
            x = np.ascontiguousarray(table, float)
        else:
            x = np.column_stack(
                [self._read(frames.column(table, i), i) for i in range(table.shape[1])]
            )
        if np.isinf(x.data if is_sparse(x) else x).any():
            rows, columns = (abs(x) == np.inf).nonzero()
            raise ValueError(
                f"Input X contains infinity in row {rows[0]} of column "
                f"{self.names[columns[0]]!r}. Replace it with a number, or with NaN for a blank."
            )
        return x

    def _read(self, values: Any, i: int) -> np.ndarray:
        column = self.columns[i]
        try:
            return cells.read(values, column)
        except ValueError:
            if column.kind == "number" and self.had_blanks[i] and np.isnan(self.ranges[i, 0]):
                return np.full(len(values), np.nan)  # it was wholly blank, and so is not used
            raise

    def _check_as_read(self, table: Any) -> None:
        """That `read_table` did not take this file's cells otherwise than training's."""
        found, assumed = frames.as_read(table)
        for ours in self.columns if found else ():
            if (theirs := found.get(ours.name)) is None or theirs.kind != ours.kind:
                continue
            if ours.unit and theirs.unit and ours.unit != theirs.unit:
                raise ValueError(
                    f"Column {ours.name!r} is in {theirs.unit}, but training's was in {ours.unit}. "
                    "Convert it in the file; or convert it here, and call X.attrs.clear()."
                )
            ways = {c.decimal or c.date_order for c in (ours, theirs)} - {""}
            if ours.name in assumed and len(ways) > 1:
                raise ValueError(
                    f"Column {ours.name!r} can be read in two ways, and training's was read the "
                    "other way. Use read_table(path, types=model), or give decimal= or date_order=."
                )

    def beyond(self, x: np.ndarray) -> np.ndarray:
        """How far each cell is outside its range, as a share of it; infinite for a new category."""
        low, high = self.ranges.T
        outside = past(x, low, high) / np.where(high > low, high - low, 1)
        outside[outside < np.where(high > low, _ROUNDING, _ROUNDING + _SINGLE * abs(low))] = 0
        return np.where(self.is_category & (x == cells.UNKNOWN), np.inf, outside)


def past(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far each value lies outside its bounds; 0 for a blank."""
    below, above = low - x, x - high
    farther = np.fmax(below, above)
    return np.fmax(farther, 0)


def ranges(x: Matrix) -> np.ndarray:
    """Each column's least and greatest value, (columns, 2); NaN if it is wholly blank.

    They are equal if the column is constant but for rounding, in float64 or in float32.
    """
    if is_sparse(x):
        return np.column_stack([f(axis=0).toarray().ravel() for f in (x.nanmin, x.nanmax)])
    low, high = ends = np.array([np.fmin.reduce(x), np.fmax.reduce(x)])
    with np.errstate(over="ignore"):
        single = ((ends == ends.astype(np.float32)) & (abs(ends) < _WHOLE_IN_SINGLE)).all(axis=0)
        step = np.where(single, np.finfo(np.float32).eps, np.finfo(float).eps) * abs(low)
        return np.array([low, np.where(high - low <= _ULPS * step, low, high)]).T


def pieces(x: Matrix, rows: int) -> Iterator[np.ndarray]:
    """The matrix in dense runs of so many rows, and at least one."""
    rows = max(1, rows)
    return (dense(x[start : start + rows]) for start in range(0, x.shape[0], rows))
