"""Rows that follow one another in time, known by a column or by their errors."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from bpxp.evaluation import rows
from bpxp.evaluation.columns import NUMBER, is_whole

_TIME_NAME = re.compile(
    rf"(?i)(year|jahr|年份?|date|day|tag|天数?|日期|week|month|quarter|period|hour|time|(?-i:t))({NUMBER})?"
)
_MOST_MONTHS = 12  # a count that starts again is time only if it is more than a season
_FEWEST_TIMES = 8  # for a quarter of them to be held out
_LEAST_CORRELATION, _STANDARD_ERRORS = 0.2, 3  # of neighbouring errors


class Order(NamedTuple):
    time: np.ndarray  # each row's rank in time; equal for rows of one date
    column: str | None  # None if it is the file's order


def order_in_time(table: pd.DataFrame) -> Order | None:
    """By the first column of dates; or else by a day or year number."""
    for name, column in table.select_dtypes("datetime").items():
        if column.nunique() > 1:
            return Order(pd.factorize(column, sort=True)[0], name)
    for name, column in table.select_dtypes("number").items():
        if not (_TIME_NAME.fullmatch(name) and column.nunique() > 1) or column.hasnans:
            continue
        years = is_whole(column) and column.between(1800, 2200).all()
        days = name.lower().startswith("day") and column.is_unique
        in_order = column.is_monotonic_increasing or column.is_monotonic_decreasing
        counted = name.lower().startswith(("day", "week", "period")) and is_whole(column)
        in_runs = counted and column.nunique() > _MOST_MONTHS and (column.diff() == 1).mean() > 0.8
        if column.nunique() >= _FEWEST_TIMES and (years or days or in_order or in_runs):
            return Order(pd.factorize(column, sort=True)[0], name)
        if years and column.is_monotonic_increasing:
            return Order(np.arange(len(table)), None)
    return None


def errors_follow_on(errors: np.ndarray, actual: np.ndarray, groups: np.ndarray) -> bool:
    """Whether each group's error, in the file's order, is like the one before.

    Not in a file that is sorted by its target, where the errors would be so anyway.
    """
    groups = rows.labels_of(groups)
    errors, actual = rows.means(errors, groups), rows.means(actual, groups)
    steps = np.diff(actual, axis=0)
    in_runs = (steps != 0).any(axis=1).sum() < len(np.unique(actual, axis=0))
    by_value = ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).any()
    if by_value or (in_runs and np.isin(actual, (0, 1)).all()):
        return False
    errors = errors - errors.mean(axis=0)
    least = max(_LEAST_CORRELATION, _STANDARD_ERRORS / np.sqrt(len(errors)))
    return bool(((errors[1:] * errors[:-1]).sum(axis=0) > least * (errors**2).sum(axis=0)).any())
