"""From a user's y and X to a `Series`, and from forecasts back to the user's kind of table."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bpxp.data.arrays import is_sparse
from bpxp.fitted import Schema, cells, frames
from bpxp.forecast.series import Series
from bpxp.forecast.timeline import Stamps, Timeline, split

FEWEST_VALUES = 4
MOST_TARGETS, MOST_DRIVERS = 500, 200  # the latter with one for each category
MOST_STEPS = 10_000_000
_SAME_STEP = 0.05  # the share by which two records' steps may differ


@dataclass(frozen=True)
class Given:
    """y or X, taken apart."""

    table: Any
    stamps: Stamps | None

    @classmethod
    def of(cls, name: str, data: Any, timeline: Timeline | None = None) -> Given:
        if hasattr(data, "to_frame") and not hasattr(data, "columns"):
            data = data.to_frame()
        table = frames.as_table(data)
        if is_sparse(table) or len(table.shape) not in (1, 2) or not table.shape[0]:
            raise ValueError(
                f"{name} must be a dense table with a row for each time, but its shape is "
                f"{table.shape}."
            )
        table = table[:, None] if len(table.shape) == 1 else table
        return cls(*split(table, timeline.column if timeline else None))

    @property
    def count(self) -> int:
        return self.table.shape[0]


@dataclass(frozen=True)
class Layout:
    targets: Schema
    drivers: Schema
    timeline: Timeline | None
    container: Literal["vector", "matrix", "series", "frame"]
    labels: tuple[Any, ...]  # the names of y or its columns, as pandas had them

    @classmethod
    def survey(cls, y: Any, X: Any) -> Layout:
        given, driving = Given.of("y", y), None if X is None else Given.of("X", X)
        _check_size(given)
        targets = Schema.survey(given.table)
        if words := [column.name for column in targets.columns if column.kind != "number"]:
            raise ValueError(
                f"y's columns {words} do not hold numbers. Pass drivers as X; if a column says "
                "which series a row belongs to, give each series a column of its own."
            )
        if not targets.named:
            names = (
                ["y"]
                if len(targets.columns) == 1
                else [f"y{i}" for i in range(given.table.shape[1])]
            )
            targets = Schema.of_numbers(names)
        drivers = Schema.of_numbers([])
        if driving is not None and driving.table.shape[1]:
            drivers = Schema.survey(driving.table)
            drivers = drivers.widened(drivers.read(driving.table))
        if twice := [n for n in drivers.names if targets.named and n in targets.names]:
            raise ValueError(f"{twice[0]!r} is in both y and X. Leave it out of X.")
        stamps = given.stamps or (driving.stamps if driving else None)
        is_flat = not hasattr(y, "columns") and np.ndim(frames.as_table(y)) == 1
        container: Any = "vector" if is_flat else "matrix"
        labels: tuple[Any, ...] = ()
        if hasattr(y, "iloc"):
            container = "series" if is_flat else "frame"
            labels = (y.name,) if is_flat else tuple(given.table.columns)
        labels = tuple(n if n is None or type(n) is int else str(n) for n in labels)
        layout = cls(targets, drivers, stamps and Timeline.of(stamps), container, labels)
        if len(layout.driver_names) > MOST_DRIVERS:
            raise ValueError(
                f"X has {len(layout.driver_names):,} columns, counting each category as one, and "
                f"the limit is {MOST_DRIVERS}. Keep the drivers that matter."
            )
        return layout

    @property
    def driver_names(self) -> list[str]:
        each = ([f"{c.name}={k}" for k in c.categories] or [c.name] for c in self.drivers.columns)
        return [name for names in each for name in names]

    def for_record(self, y: Any, X: Any) -> Layout:
        """For another record of the same system, which has times of its own."""
        each = (Given.of(n, data).stamps for n, data in (("y", y), ("X", X)) if data is not None)
        stamps = next(filter(None, each), None)
        if stamps is None or len(stamps.values) < 2:
            return replace(self, timeline=None)
        if self.timeline is None or stamps.column.kind != self.timeline.column.kind:
            return replace(self, timeline=Timeline.of(stamps))
        own, ours = self.timeline.moved_to(stamps), self.timeline.clock
        in_step = np.median(np.diff(np.sort(own.rows(stamps)))) == 1 and own.clock.unit == ours.unit
        if not (in_step and abs(own.clock.step / ours.step - 1) < _SAME_STEP):
            raise ValueError(
                f"These rows do not come {ours}, as those that it learnt from did. Resample them."
            )
        return replace(self, timeline=own)

    def extended(self, series: Series | None, y: Any, X: Any) -> Series:
        """The series with these rows after it. Without times, they follow on directly.

        A driver's blank is NaN. It is refused beside a new value of y, which would be put down to
        the wrong cause.
        """
        first = len(series) if series else 0
        given, driving = Given.of("y", y, self.timeline), self._driving(X)
        both_timed = bool(given.stamps and driving and driving.stamps and self.timeline)
        if driving and driving.count != given.count and not both_timed:
            raise ValueError(
                f"y has {given.count:,} rows and X has {driving.count:,}, but both need one for "
                "each time. Give the drivers' future to predict."
            )
        rows = self._rows(given.stamps or (driving.stamps if driving else None), first, given.count)
        if rows.min() < first:
            raise ValueError(
                f"The history already runs to {self.spelt(first - 1)}, but the new rows begin at "
                f"{self.spelt(rows.min())}. Give only later rows, or fit again."
            )
        if rows.max() - first > MOST_STEPS:
            raise ValueError(f"{self.spelt(rows.max())} is too far ahead. Correct it.")
        wanted = np.arange(first, rows.max() + 1)
        y = _placed(self.read_targets(given.table), rows, wanted)
        x = np.empty((len(wanted), 0))
        if driving:
            own = self._rows(driving.stamps, first, driving.count) if both_timed else rows
            if (lacking := np.setdiff1d(rows, own)).size > len(rows) / 2:
                raise ValueError(
                    f"X has no row for {self.spelt(lacking[0])}, nor for most of y's times. "
                    "Give both the same times."
                )
            x = _placed(self._read_drivers(driving.table), own, wanted)
        if series:
            self._require_drivers(y, x, first)
            y, x = np.vstack([series.y, y]), np.vstack([series.x, x])
        return Series(y, x, self._phase(len(y)))

    def _require_drivers(self, y: np.ndarray, x: np.ndarray, first: int) -> None:
        if (blanks := np.isnan(x) & ~np.isnan(y).all(axis=1, keepdims=True)).any():
            row, column = np.argwhere(blanks)[0].tolist()
            raise ValueError(
                f"X has no value of {self.driver_names[column]!r} for {self.spelt(first + row)}, "
                "and none is made up. Give it; or make y blank there too, so that the row is a gap."
            )

    def ahead(self, series: Series, horizon: int, X: Any) -> Series:
        """The series with its drivers for so many more steps."""
        wanted, driving = len(series) + np.arange(horizon), self._driving(X)
        x = np.empty((horizon, 0))
        if driving:
            if not (driving.stamps and self.timeline) and driving.count != horizon:
                raise ValueError(
                    f"X has {driving.count:,} rows, but needs one for each of the {horizon:,} "
                    "steps ahead, and no others."
                )
            rows = self._rows(driving.stamps, len(series), driving.count)
            x = self.complete(_placed(self._read_drivers(driving.table), rows, wanted), len(series))
        return Series(series.y, np.vstack([series.x, x]), self._phase(len(series) + horizon))

    def rows_of(self, y: Any) -> np.ndarray:
        """Where these rows lie in the history. Without times, they start where it does."""
        given = Given.of("y", y, self.timeline)
        return self._rows(given.stamps, 0, given.count)

    def drivers_alone(self, X: Any) -> Series:
        """A record that has no y."""
        driving = self._driving(X)
        assert driving is not None
        rows = self._rows(driving.stamps, 0, driving.count)
        x = _placed(self._read_drivers(driving.table), rows, np.arange(rows.max() + 1))
        return Series(
            np.empty((0, len(self.targets.columns))), self.complete(x, 0), self._phase(len(x))
        )

    def complete(self, x: np.ndarray, first: int) -> np.ndarray:
        if np.isnan(x).any():
            row, column = np.argwhere(np.isnan(x))[0].tolist()
            raise ValueError(
                f"X has no value of {self.driver_names[column]!r} for {self.spelt(first + row)}. "
                "A driver's future is never made up: give it, or fit without that driver."
            )
        return x

    def read_targets(self, table: Any) -> np.ndarray:
        if table.shape[1] != len(self.targets.columns) and not self.targets.named:
            raise ValueError(
                f"y has {table.shape[1]} columns, but the history has {len(self.targets.columns)}. "
                "Give a row for each time."
            )
        lone = table.shape[1] == 1 == len(self.targets.columns)
        schema = replace(self.targets, named=False) if lone else self.targets
        try:
            return schema.read(table)
        except ValueError as error:
            raise ValueError(str(error).replace("Input X", "y").replace("X ", "y ", 1)) from None

    def _driving(self, X: Any) -> Given | None:
        names = self.drivers.names
        if X is None and names:
            raise ValueError(
                f"It was fitted with the drivers {names}, so give X with their values at these "
                "times. A driver's future is never made up."
            )
        driving = None if X is None else Given.of("X", X, self.timeline)
        if driving and driving.table.shape[1] and not names:
            raise ValueError("It was fitted with no drivers, so leave X out.")
        return driving

    def _read_drivers(self, table: Any) -> np.ndarray:
        """With a column of 0 and 1 for each category."""
        if not self.drivers.columns:
            return np.empty((table.shape[0], 0))
        x, parts = self.drivers.read(table), []
        each = zip(x.T[..., None], self.drivers.columns, self.drivers.had_blanks, strict=True)
        for values, column, had_blanks in each:
            if column.categories:
                if (values == cells.UNKNOWN).any():
                    said = f"{column.name!r} has a rare or new category, which counts as none."
                    warnings.warn(said, stacklevel=5)
                marks = values == np.arange(len(column.categories))
                blank = 0 if had_blanks else np.nan  # as in a column that names only the holidays
                values = np.where(np.isnan(values), blank, marks)
            parts.append(values)
        return np.hstack(parts).astype(float)

    def _rows(self, stamps: Stamps | None, first: int, count: int) -> np.ndarray:
        return self.timeline.rows(stamps) if stamps and self.timeline else first + np.arange(count)

    def _phase(self, count: int) -> np.ndarray:
        rows = np.arange(count)
        return self.timeline.phase(rows) if self.timeline else rows.astype(float)

    def spelt(self, row: int) -> str:
        return self.timeline.spelt(row) if self.timeline else f"row {row:,}"

    def times(self, rows: np.ndarray) -> Any:
        """As an index, if y was pandas'."""
        if self.container in ("vector", "matrix"):
            return self.timeline.times(rows) if self.timeline else rows
        import pandas as pd

        return self.timeline.index(rows) if self.timeline else pd.Index(rows)

    def shaped(self, values: np.ndarray, first: int) -> Any:
        """Like y, for the rows from the `first` on."""
        if self.container in ("vector", "matrix"):
            return values[:, 0] if self.container == "vector" else values
        import pandas as pd

        index = self.times(first + np.arange(len(values)))
        if self.container == "series":
            return pd.Series(values[:, 0], index, name=self.labels[0])
        return pd.DataFrame(values, index, list(self.labels))


def _check_size(y: Given) -> None:
    rows, columns = y.table.shape
    if rows < FEWEST_VALUES or not 0 < columns <= MOST_TARGETS:
        raise ValueError(
            f"y has {rows:,} rows and {columns:,} columns of values, but needs at least "
            f"{FEWEST_VALUES} rows, and 1 to {MOST_TARGETS} columns. Time runs down the rows."
        )


def _placed(values: np.ndarray, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """On the run of rows that is wanted, with NaN where there are none."""
    placed, inside = np.full((len(wanted), values.shape[1]), np.nan), np.isin(rows, wanted)
    placed[rows[inside] - wanted[0]] = values[inside]
    return placed
