"""Dates that go by the calendar's months: the 1st and the 15th, or each last working day."""

from typing import Literal, NamedTuple

import numpy as np

DAY = 86_400_000_000  # times are microseconds since 1970
MONTH = 365.25 / 12 * DAY
_WORKING_DAYS = "1111100"  # from Monday
_MOST_A_MONTH = 3
# From the month's first, or from its end if negative. Of those that fit alike, the first is taken.
_DAYS = (0, -1, 14, 7, 21, -7, *range(1, 30), -2, -3, -4)
_MOSTLY = 0.8  # of the dates must keep to a rule, since holidays move some
_FEWEST_MONTHS, _FEWEST_FOR_OWN_WEEK = 2, 20  # and dates, that show which weekdays never come
_LATEST = 400  # dates, that are looked at
_MOST_SPREAD, _NEAR_THE_END = 7 * DAY, 4 * DAY  # of dates that keep to no rule


class Schedule(NamedTuple):
    """Tick i is on days[i % n] of month i // n, for n days; or on the `weekdays`' nearest."""

    days: tuple[int, ...]
    time_of_day: int = 0
    weekdays: str = "1111111"
    roll: Literal["forward", "backward"] = "forward"

    def times(self, ticks: np.ndarray) -> np.ndarray:
        months, which = np.divmod(ticks, len(self.days))
        day = np.array(self.days)[which]
        first, following = _first_days(months), _first_days(months + 1)
        dates = np.where(day < 0, following + day, np.minimum(first + day, following - 1))
        dates = np.busday_offset(dates.astype("M8[D]"), 0, self.roll, weekmask=self.weekdays)
        return dates.astype(np.int64) * DAY + self.time_of_day

    def ticks(self, times: np.ndarray) -> np.ndarray:
        """With a fraction for a time that is off. If it is monthly, any day is its month's."""
        n, months = len(self.days), _months(times)
        near = n * months + np.arange(-1, n + 1)[:, None]
        off = times - self.times(near)
        nearest = abs(off).argmin(axis=0), np.arange(len(times))
        if n == 1:
            return np.where(off[nearest] == 0, near[nearest], months)
        return near[nearest] + off[nearest] * n / MONTH


def find(times: np.ndarray) -> Schedule | None:
    """The one that these times keep to, if any. They are in order."""
    n = max(1, round(MONTH / np.median(np.diff(times))))
    if n > _MOST_A_MONTH or len(times) <= _FEWEST_MONTHS * n:
        return None
    dates = times[-_LATEST:] // DAY * DAY
    seen = np.unique((dates // DAY + 3) % 7)  # 1970 began on a Thursday
    weeks = [_WORKING_DAYS]
    if len(seen) == 1 or len(dates) >= _FEWEST_FOR_OWN_WEEK:
        weeks.append("".join(str(int(day in seen)) for day in range(7)))
    rules = [Schedule(())]
    rules += [Schedule((), 0, week, roll) for week in weeks for roll in ("backward", "forward")]
    share, best = max((_on_best_days(rule, n, dates) for rule in rules), key=lambda each: each[0])
    if share >= _MOSTLY:
        return best._replace(time_of_day=int(np.quantile(times % DAY, 0.5, method="higher")))
    return _roughly_monthly(times) if n == 1 else None


def _on_best_days(rule: Schedule, n: int, dates: np.ndarray) -> tuple[float, Schedule]:
    """The share of the dates that the rule gives with its best n days, and it with those."""
    near = _months(dates) + np.arange(-1, 2)[:, None]
    hits = np.array([(rule._replace(days=(d,)).times(near) == dates).any(axis=0) for d in _DAYS])
    days, missed = [], np.ones(len(dates), bool)
    for _ in range(n):
        best = int((hits & missed).sum(axis=1).argmax())
        days.append(_DAYS[best])
        missed &= ~hits[best]
    share = 1 - missed.mean() if len(set(days)) == n else 0
    return share, rule._replace(days=tuple(sorted(days, key=lambda day: (day < 0, day))))


def _roughly_monthly(times: np.ndarray) -> Schedule | None:
    """On the usual day, if all are near it."""
    months = _months(times)
    since, until = (times - Schedule((0,)).times(each) for each in (months, months + 1))
    if not np.diff(months).all() or np.ptp(since) > _MOST_SPREAD:
        return None
    at_the_end = until.min() >= -_NEAR_THE_END and np.ptp(until) <= np.ptp(since)
    usual = int(np.quantile(until if at_the_end else since, 0.5, method="higher"))
    return Schedule((usual // DAY,), usual % DAY)


def _first_days(months: np.ndarray) -> np.ndarray:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def _months(times: np.ndarray) -> np.ndarray:
    return times.astype("M8[us]").astype("M8[M]").astype(np.int64)
