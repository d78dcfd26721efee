"""Dates that are written as one number: 20240131, 202401 for a month or a week, or 20241."""

import numpy as np

_YEARS = (1800, 2200)
# For each style, the power of ten that sets the year apart, and the last part that a year has.
_STYLES = {"yyyyq": (10, 4), "yyyymm": (100, 12), "yyyyww": (100, 53), "yyyymmdd": (10_000, 1231)}
_FEWEST_TO_TELL = 4
_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")


def style_of(numbers: np.ndarray) -> str:
    """Or nothing, if they are not such dates."""
    if len(numbers) < _FEWEST_TO_TELL or not (numbers % 1 == 0).all():
        return ""
    return next((style for style in _STYLES if _fit(numbers, style).all()), "")


def _fit(numbers: np.ndarray, style: str) -> np.ndarray:
    base, last = _STYLES[style]
    year, part = np.divmod(numbers, base)
    fits = (_YEARS[0] <= year) & (year <= _YEARS[1]) & (part >= 1) & (part <= last)
    return fits & (part > 100) & (part % 100 >= 1) & (part % 100 <= 31) if base > 100 else fits


def as_dates(numbers: np.ndarray, style: str) -> np.ndarray:
    """The first day of each. Weeks are ISO 8601's."""
    if not (fits := _fit(numbers, style)).all():
        raise ValueError(f"{numbers[~fits][0]:.15g} is not a date written as {style}. Correct it.")
    year, part = np.divmod(numbers.astype(np.int64), _STYLES[style][0])
    january = (year - 1970).astype("M8[Y]").astype("M8[M]")
    if style == "yyyyww":
        first = np.busday_offset(january.astype("M8[D]") + 3 * _DAY, 0, "backward", weekmask="Mon")
        return first + 7 * (part - 1) * _DAY
    if style == "yyyymmdd":
        return (january + (part // 100 - 1) * _MONTH).astype("M8[D]") + (part % 100 - 1) * _DAY
    return (january + (part - 1) * (3 if style == "yyyyq" else 1) * _MONTH).astype("M8[D]")
