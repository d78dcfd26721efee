"""The regular grid that a record's times lie on, and the seasons that go with it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bpxp.forecast import months
from bpxp.forecast.months import DAY, Schedule

_WEEK, _YEAR = 7 * DAY, 365.25 * DAY
_JITTER = 0.3  # of a step, that a time may be off the grid by
_SHORTEST_BY_MONTHS = 5 * DAY  # from one working day to another, at three a month
# Slots of a day or week that never have a row are closed, as at weekends, if there are cycles
# enough to show it, and too many such slots for chance.
_FEWEST_CYCLES, _LEAST_CLOSED, _LEAST_FILLED = 2.5, 1 / 8, 0.7
_MOST_SLOTS = 20_000
_MOST_STEPS_A_ROW = 10
_NAMES = {_WEEK: "week", DAY: "day", DAY // 24: "hour", 60_000_000: "minute", 1_000_000: "second"}


@dataclass(frozen=True)
class Clock:
    """Row i is at start + step * (cycle * (i // n) + slots[i % n]), for n slots.

    Times are microseconds since 1970, unless they are plain numbers.
    """

    unit: Literal["number", "microsecond", "month"]
    start: float
    step: float
    cycle: int = 1
    slots: tuple[int, ...] = (0,)
    schedule: Schedule | None = None  # if the unit is the month

    def times(self, rows: np.ndarray) -> np.ndarray:
        cycles, slot = np.divmod(rows, len(self.slots))
        ticks = self.step * (self.cycle * cycles + np.array(self.slots)[slot])
        if self.unit == "number":
            return self.start + ticks
        if self.schedule:
            ticks = (self.start + ticks) * len(self.schedule.days)
            return self.schedule.times(np.rint(ticks).astype(np.int64))
        return int(self.start) + np.rint(ticks).astype(np.int64)

    def rows(self, times: np.ndarray) -> np.ndarray:
        in_units = self.schedule.ticks(times) / len(self.schedule.days) if self.schedule else times
        exact = (in_units - self.start) / self.step
        cycles, position = np.divmod(np.rint(exact).astype(np.int64), self.cycle)
        off = (abs(exact - np.rint(exact)) > _JITTER) | ~np.isin(position, self.slots)
        if off.any():
            raise ValueError(
                f"{self.spelt(times[off][0])} does not fit times that come {self}. Correct it, "
                "or resample the rows to regular times."
            )
        return cycles * len(self.slots) + np.searchsorted(self.slots, position)

    def from_row(self, row: int) -> Clock:
        cycles, slot = divmod(row, len(self.slots))
        ticks = self.step * (self.cycle * cycles + self.slots[slot])
        slots = sorted((each - self.slots[slot]) % self.cycle for each in self.slots)
        return replace(self, start=self.start + ticks, slots=tuple(slots))

    @property
    def seasons(self) -> tuple[float, ...]:
        """The rows in a day, a week and a year, where they are several."""
        if self.unit != "microsecond":
            return (12 / self.step,) if self.unit == "month" and self.step <= 6 else ()
        rows = [period / self.step * len(self.slots) / self.cycle for period in (DAY, _WEEK, _YEAR)]
        if self.cycle * self.step == _WEEK:  # some days are closed
            days = len(np.unique(self.times(np.arange(len(self.slots))) // DAY % 7))
            rows[0] = len(self.slots) / days if len(self.slots) % days == 0 else 0
        return tuple(round(each, 6) for each in rows if each >= 2)

    def spelt(self, time: float) -> str:
        if self.unit == "number":
            return f"{time:.15g}"
        return np.datetime_as_string(np.datetime64(int(time), "us"), "auto").replace("T", " ")

    def __str__(self) -> str:
        size, name = self.step, ""
        if self.schedule and len(self.schedule.days) > 1:
            return f"{len(self.schedule.days)} times a month"
        if self.unit == "month":
            size, name = (size / 12, "year") if size % 12 == 0 else (size, "month")
        elif self.unit == "microsecond":
            length = next((each for each in _NAMES if size % each == 0), min(_NAMES))
            size, name = size / length, _NAMES[length]
        every = f"every {name}" if size == 1 and name else f"every {size:g} {name}".strip()
        every += "s" if size != 1 and name else ""
        if self.cycle == 1:
            return every
        period = _NAMES[round(self.cycle * self.step)]
        return f"{every}, in {len(self.slots)} of a {period}'s {self.cycle}"


def find(times: np.ndarray, are_dates: bool) -> Clock:
    """The clock of these times, which are in order. Row 0 is the first."""
    clock = Clock("microsecond" if are_dates else "number", times[0].item(), 1)
    gaps = np.diff(times)
    if not gaps.all():
        raise ValueError(
            f"The time {clock.spelt(times[gaps.argmin()])} comes more than once. Average or add up "
            "its rows; give each series a column of its own; or, if the clocks went back, use UTC."
        )
    in_weeks = gaps.min() % _WEEK == 0 and not (gaps % gaps.min()).any()
    may_be_monthly = are_dates and gaps.min() >= _SHORTEST_BY_MONTHS and not in_weeks
    clock = _even(clock, times)
    if may_be_monthly and (monthly := _monthly(times)):
        by_months, evenly = _hits(monthly, times), _hits(clock, times)
        # Dates that are only roughly a month apart stay monthly, unless all are evenly spaced.
        if by_months >= evenly or (monthly.step >= 1 and evenly < len(times)):
            clock = monthly
    steps = np.diff(clock.rows(times))
    if not steps.all() or np.mean(steps == 1) < 0.5:
        odd = int(steps.argmin() if not steps.all() else (steps > 1).argmax())
        raise ValueError(
            f"The times are irregular: some come {clock}, but {clock.spelt(times[odd + 1])} "
            f"follows {clock.spelt(times[odd])}. Resample the rows to regular times."
        )
    if steps.sum() > _MOST_STEPS_A_ROW * len(times):
        before, after = map(clock.spelt, times[steps.argmax() :][:2])
        raise ValueError(
            f"The times come {clock}, but leap from {before} to {after}. Correct that, or leave "
            "out the rows on one side of it."
        )
    return clock


def _monthly(times: np.ndarray) -> Clock | None:
    if not (schedule := months.find(times)):
        return None
    ticks, n = np.rint(schedule.ticks(times)), len(schedule.days)
    if not np.diff(ticks).all():
        return None
    step = _usual(np.diff(ticks)) if n == 1 else 1 / n
    return Clock("month", float(ticks[0] / n), step, schedule=schedule)


def _hits(clock: Clock, times: np.ndarray) -> int:
    """How many of the times it gives exactly."""
    rows = np.arange(round((times[-1] - times[0]) / _SHORTEST_BY_MONTHS) + 1)
    return int(np.isin(times, clock.times(rows)).sum())


def _usual(gaps: np.ndarray) -> float:
    """The gap between neighbours that have nothing missing between them."""
    short = gaps[gaps < 1.5 * np.quantile(gaps, 0.25, method="lower")]
    return np.quantile(short, 0.5, method="lower").item()


def _even(clock: Clock, times: np.ndarray) -> Clock:
    since, step = times - times[0], _usual(np.diff(times))
    ticks = np.append(0, np.cumsum(np.rint(np.diff(times) / step))).astype(np.int64)
    drifts = abs(since[-1] - step * ticks[-1]) > _JITTER * step
    if drifts and np.diff(ticks).all():  # the step is a logger's, or was rounded
        step = float(since[-1] / ticks[-1])
    offset = np.quantile(since - step * ticks, 0.5, method="lower").item()
    clock = replace(clock, start=clock.start + offset, step=step)
    for period in (_WEEK, DAY) if clock.unit == "microsecond" else ():
        cycle = int(period // step)
        if period % step or not 2 < cycle <= min(_MOST_SLOTS, ticks[-1] / _FEWEST_CYCLES):
            continue
        slots = np.unique(ticks % cycle)
        filled = len(ticks) / ((ticks[-1] + 1) / cycle * len(slots))
        if len(slots) <= (1 - _LEAST_CLOSED) * cycle and filled >= _LEAST_FILLED:
            return replace(clock, cycle=cycle, slots=tuple(slots.tolist()))
    return clock
