"""The times of a table's rows: found in its index or a column, and written back in their style."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timezone
from typing import Any, NamedTuple

import numpy as np

from bpxp.fitted import Column, cells, frames
from bpxp.forecast import clock as clocks
from bpxp.forecast import numbered
from bpxp.forecast.clock import Clock
from bpxp.forecast.months import DAY


class Stamps(NamedTuple):
    """Each row's time: microseconds in UTC for a date, or else a number."""

    values: np.ndarray
    column: Column
    zone: str
    period: str  # the frequency, if they were pandas' periods


def split(table: Any, known: Column | None = None) -> tuple[Any, Stamps | None]:
    """The table without its times, and those if it has any.

    They are an index of dates, the first column of dates, or an index of durations, or of
    numbers that has a name.
    """
    index = table.index if hasattr(table, "iloc") else None
    if index is not None and index.nlevels > 1:
        raise ValueError("The index has several levels. Give each series a column: unstack().")
    sources: list[Any] = [] if index is None else [(None, str(index.name or ""), index.to_series())]
    if hasattr(table, "columns") and not frames.all_numbers(table):
        sources += [(i, n, frames.column(table, i)) for i, n in enumerate(frames.names(table))]
    numbers = None
    for place, name, values in sources:
        is_known = known and known.kind == "date" and name and name == known.name
        column = known if known and is_known else cells.survey(name, values)
        if column.kind == "date":
            others = [i for i in range(table.shape[1]) if i != place]
            return frames.columns(table, others), _stamps(values, column)
        if place is None and (name or column.unit == "days") and column.kind == "number":
            numbers = _stamps(values, column)
    return table, numbers


def _stamps(values: Any, column: Column) -> Stamps:
    style = column.unit if column.kind == "date" else ""  # of dates that are written as numbers
    as_numbers = style and cells.cells_of(values).dtype.kind in "if"
    times = cells.read(values, Column(column.name) if as_numbers else column)
    if np.isnan(times).any():
        raise ValueError(
            f"Row {np.isnan(times).argmax()} has no time, counting from 0. Fill it in, or leave "
            "the row out."
        )
    if column.kind == "number" and not column.unit and (style := numbered.style_of(times)):
        column, as_numbers = Column(column.name, "date", unit=style), True
    if as_numbers:
        times = numbered.as_dates(times, style).astype(float)
    if column.kind == "date":
        times = np.rint(times * DAY).astype(np.int64)
    period = values.array.freqstr if str(values.dtype).startswith("period") else ""
    return Stamps(times, column, _zone_name(getattr(values.dtype, "tz", None)), period)


def _zone_name(zone: Any) -> str:
    if name := "" if zone is None else getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if zone is not None and zone.utcoffset(None) is None:
        raise ValueError("The dates' time zone has no name. Use tz_convert('Europe/Berlin') or so.")
    return "" if zone is None else str(timezone(zone.utcoffset(None)))


@dataclass(frozen=True)
class Timeline:
    clock: Clock
    column: Column
    zone: str
    period: str
    local: bool  # whether the clock keeps the zone's time, as days do, and not UTC

    @classmethod
    def of(cls, stamps: Stamps) -> Timeline:
        """Dates with a zone may keep to local time or to UTC. The better fit decides."""
        found, errors = [], []
        for local in (True, False) if stamps.zone else (False,):
            times = np.sort(_wall(stamps.values, stamps.zone) if local else stamps.values)
            try:
                clock = clocks.find(times, stamps.column.kind == "date")
            except ValueError as error:
                errors.append(error)
                continue
            exact = np.mean(clock.times(clock.rows(times)) == times)
            by_calendar = clock.unit == "month" or clock.step >= DAY or clock.cycle > 1
            found.append((exact, local == by_calendar, cls(clock, *stamps[1:], local)))
        if not found:
            raise errors[-1]
        return max(found, key=lambda each: each[:2])[2]

    def moved_to(self, stamps: Stamps) -> Timeline:
        """For another record at the same rate, whose first row is to be row 0."""
        with suppress(ValueError):  # it need not lie on this grid
            return replace(self, clock=self.clock.from_row(int(self.rows(stamps).min())))
        return Timeline.of(stamps)

    def rows(self, stamps: Stamps) -> np.ndarray:
        if (stamps.column.kind, bool(stamps.zone)) != (self.column.kind, bool(self.zone)):
            ours = "dates with a time zone" if self.zone else f"plain {self.column.kind}s"
            raise ValueError(f"The history's times are {ours}, and these are not. Convert them.")
        rows = self.clock.rows(_wall(stamps.values, self.zone) if self.local else stamps.values)
        distinct, counts = np.unique(rows, return_counts=True)
        if (counts > 1).any():
            twice = self.spelt(distinct[counts.argmax()])
            raise ValueError(f"The time {twice} comes more than once. Keep one of its rows.")
        return rows

    def phase(self, rows: np.ndarray) -> np.ndarray:
        """People's days follow the local clock, which summer time moves."""
        if self.local or not self.zone:
            return rows.astype(float)
        times = self.clock.times(rows)
        return rows + (_wall(times, self.zone) - times) / self.clock.step

    def spelt(self, row: int) -> str:
        time = self.clock.times(np.array([row]))
        return self.clock.spelt((time if self.local else _wall(time, self.zone))[0])

    def times(self, rows: np.ndarray) -> np.ndarray:
        times = self.clock.times(rows)
        if self.column.kind == "date":
            return times.astype("M8[us]")
        return (
            times.astype(np.int64) if not (self.clock.start % 1 or self.clock.step % 1) else times
        )

    def index(self, rows: np.ndarray) -> Any:
        import pandas as pd

        index: Any = pd.Index(self.times(rows), name=self.column.name or None)
        if self.column.unit == "days":
            return pd.to_timedelta(index, unit="D").round("us")
        if self.zone and self.local:
            summer = np.ones(len(rows), bool)
            return index.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")
        if self.zone:
            return index.tz_localize("UTC").tz_convert(self.zone)
        return index.to_period(pd.Period("2000", self.period).freq) if self.period else index


def _wall(utc: np.ndarray, zone: str) -> np.ndarray:
    if not zone:
        return utc
    import pandas as pd  # only its dates have a zone

    local = pd.DatetimeIndex(utc.astype("M8[us]"), tz="UTC").tz_convert(zone).tz_localize(None)
    return local.to_numpy("M8[us]").astype(np.int64)
