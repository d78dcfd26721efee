"""Which of a table's columns say when each row was, and those times."""

import calendar
import re
from collections.abc import Sequence

import pandas as pd

from bpxp.cli import files
from bpxp.cli.console import listed
from bpxp.evaluation.columns import is_whole
from bpxp.evaluation.series import order_in_time
from bpxp.fitted import frames
from bpxp.fitted.spelling import CLOCK
from bpxp.forecast import numbered

_PARTS = {
    "year": "year|yr|jahr|ann[eé]e|a[ñn]o|年份?",
    "quarter": "quarter|qtr|quartal|trimestre|季度",
    "month": "month|mon|mo|monat|mois|mes|月份?",
    "week": "week|wk|kw|woche|semaine|semana|周",
    "day": "day|tag|jour|d[ií]a|日",
    "hour": "hour|hr|stunde|heure|hora|小?时",
    "minute": "minute|分",
}
_TIME_NAME = re.compile(
    rf"(?i)date|datum|time|period|日期|时间|y+m+d*|(year)?[ _]?({'|'.join(_PARTS.values())})"
)
_SERIALS = (20_000, 70_000)  # a spreadsheet's numbers for the days of 1954 to 2091
_MONTH_AND_YEAR = r"[A-Za-z]{3,9}[-/ ']\d\d"
_OFFSET = re.compile(r"(?i):\d\d.*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)\s*$")
_MONTHS = {name.lower(): i for i, name in enumerate(calendar.month_abbr) if name}


def unfolded(frame: pd.DataFrame) -> pd.DataFrame:
    """A table of years by months, as one with a row for each month. Any other stays as it is."""
    months = [name for name in frame if name[:3].lower() in _MONTHS and name.isalpha()]
    if len(months) != 12 or not is_whole(years := frame.iloc[:, 0]):
        return frame
    long = frame[months].assign(year=years).melt("year", var_name="month", value_name="value")
    long.attrs = frame.attrs | {"notes": [*frame.attrs["notes"], "Each row is a year's months."]}
    return long


def in_zone(table: pd.DataFrame, zone: str, in_utc: bool) -> pd.DataFrame:
    """With its index of a file's dates in this zone. They were read as UTC, or else as local."""
    index = table.index
    if not isinstance(index, pd.DatetimeIndex):
        return table
    if in_utc:
        return table.set_axis(index.tz_localize("UTC").tz_convert(zone))
    in_summer = ~index.duplicated()  # the first of an hour that comes twice as the clocks go back
    local = index.tz_localize(zone, ambiguous=in_summer, nonexistent="shift_forward")
    return table.set_axis(local)


def have_offsets(written: pd.Series) -> bool:
    """Whether these dates, as text, say how they stand to UTC."""
    return bool(written.dropna().astype(str).str.contains(_OFFSET).any())


def find(frame: pd.DataFrame, asked: Sequence[str] | None) -> tuple[pd.Series | None, list[str]]:
    """The times, or None for the file's order; and the columns that they come from."""
    if files.says_none(frame, asked):
        return None, []
    table = frame[files.find(frame, asked)] if asked else frame
    parts = {
        part: name
        for part, pattern in _PARTS.items()
        for name in table
        if re.fullmatch(pattern, name, re.IGNORECASE)
    }
    table = table.assign(**{name: _as_dates(table[name]) for name in table})
    dates = [name for name in table if table[name].dtype.kind == "M"]
    if dates:
        times, used = _with_time_of_day(table, dates[0], parts)
    elif "year" in parts and parts.keys() & {"month", "quarter", "week"}:
        times, used = _assembled(table, parts), list(parts.values())
    else:
        files.require_sound(frame, table.columns if asked else frame.columns[:1])
        order = order_in_time(table)
        name = table.columns[0] if asked else order and order.column
        if not name:
            _refuse_unread(table)
            return None, []
        times, used = table[name], [name]
        if times.dtype.kind not in "if":
            raise ValueError(f"{name!r} holds neither dates nor numbers; give another --time.")
    if asked and (idle := [name for name in table if name not in used]):
        raise ValueError(f"{listed(idle)} cannot be joined to {listed(used)} as one time.")
    return times.rename(used[0] if len(used) == 1 else "time"), used


def _with_time_of_day(
    table: pd.DataFrame, date: str, parts: dict[str, str]
) -> tuple[pd.Series, list[str]]:
    """Where the dates repeat, another column may have the hours."""
    found = frames.as_read(table)[0]
    hours = [name for name in table if name in found and found[name].unit == CLOCK]
    hours += [parts["hour"]] if "hour" in parts and table[parts["hour"]].dtype.kind in "if" else []
    if table[date].is_unique or not hours:
        return table[date], [date]
    used = [date, hours[0], *([parts["minute"]] if "minute" in parts else [])]
    since_midnight = table[hours[0]] + sum(table[name] / 60 for name in used[2:])
    return table[date] + pd.to_timedelta(since_midnight, unit="h").dt.round("s"), used


def _as_dates(column: pd.Series) -> pd.Series:
    """Dates that only a series shows to be such: Jan-19; and, under a time's name, numbers."""
    if column.dtype.kind == "O" and column.astype(str).str.fullmatch(_MONTH_AND_YEAR).all():
        dates = pd.to_datetime(column.str[:3] + column.str[-2:], format="%b%y", errors="coerce")
        is_days = (
            column.str[-2:].nunique() > 2 * column.str[:3].nunique()
            and column.str[-2:].max() <= "31"
        )
        return column if dates.hasnans or is_days else dates
    if column.dtype.kind in "if" and _TIME_NAME.fullmatch(str(column.name)):
        numbers = column.to_numpy(float)
        if style := numbered.style_of(numbers):
            return pd.Series(numbered.as_dates(numbers, style).astype("M8[us]"), column.index)
        if "dat" in str(column.name).lower() and column.between(*_SERIALS).all():
            return pd.to_datetime(column, unit="D", origin="1899-12-30").dt.round("s")
    return column


def _refuse_unread(table: pd.DataFrame) -> None:
    """The rows' order is no safe stand-in for times that are there, but cannot be read."""
    for name, column in table.items():
        if column.dtype.kind == "O" and _TIME_NAME.fullmatch(str(name)) and column.is_unique:
            raise ValueError(
                f"{name!r} seems to hold times, but {column.iloc[0]!r} is not read as one. Write "
                "them as 2024-01-31; or, if the oldest row is first, give --time none."
            )


def _assembled(table: pd.DataFrame, parts: dict[str, str]) -> pd.Series:
    values = {part: _counted(table[name]) for part, name in parts.items()}
    week = values.pop("week", None)
    if week is not None and "month" not in values:
        numbers = (100 * values["year"] + week).to_numpy(float)
        return pd.Series(numbered.as_dates(numbers, "yyyyww").astype("M8[us]"), table.index)
    if (quarter := values.pop("quarter", None)) is not None:
        values.setdefault("month", 3 * quarter - 2)
    times = pd.to_datetime(pd.DataFrame({"day": 1} | values), errors="coerce")
    if times.isna().any():
        row = table[list(parts.values())][times.isna()].iloc[0]
        raise ValueError(f"{listed(f'{n} {v}' for n, v in row.items())} is no date. Correct it.")
    return times


def _counted(column: pd.Series) -> pd.Series:
    """Whole numbers, from those or from Jan and Q1."""
    if is_whole(column):
        return column.ffill()  # a year is often written only once
    words = column.astype(str).str.lower()
    return words.str[:3].map(_MONTHS).fillna(pd.to_numeric(words.str.lstrip("q"), errors="coerce"))
