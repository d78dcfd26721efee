"""What a table's names and values show of how its rows are related: specimens, repeats, time."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from bpxp.evaluation import rows

FEWEST_GROUPS = 5  # that an ID must name; with fewer it is a category
_THING = (
    "patient|subject|participant|person|individual|animal|specimen|sample|coupon|batch|lot|probe"
)
_NUMBER = r"[ _.-]?(no\.?|nr\.?|num|number|name|code|label|index|#)"
_ID_NAME = re.compile(
    rf"(?i:(^|[^a-z])(id|uuid)|^({_THING})(id|{_NUMBER})?|[a-z]{_NUMBER}(?<=#)|^(run|case){_NUMBER})$"
    r"|[a-z](Id|ID)$|[编样]号$|^(试[样件]|样[品本]|患者|批次)$"
)
_REPLICATE = r"rep|replicate|replication|repeat|repetition|duplicate|wiederholung|重复|平行样?"
_REPLICATE_NAME = re.compile(rf"(?i)({_REPLICATE})({_NUMBER}|[ _]?id)?")
_COUNTER_NAME = re.compile(
    rf"(?i)({_REPLICATE}|trial|run|reading|measurement|sample|specimen|test)({_NUMBER})?"
)
_MOST_REPLICATES = 12
_TIME_NAME = re.compile(
    rf"(?i)(year|jahr|年份?|date|day|tag|天数?|日期|week|month|quarter|period|hour|time|t)({_NUMBER})?"
)
_FEWEST_TIMES = 8  # for a quarter of them to be held out

# Measurements that rows share
_FEWEST_SPECIMENS = 8  # fewer values are the levels of a factor
_STARTS, _MOST_ROWS, _MOST_COLUMNS = 4, 20_000, 50  # tried and looked at, to bound the time
_ALSO_EQUAL, _TIMES_CHANCE = 0.3, 3  # of pairs that are equal so far, for a column to be shared too
_ROUNDING_TIES = 0.05  # rounding makes ties only if more of the possible values are taken

_LEAST_CORRELATION, _STANDARD_ERRORS = 0.2, 3  # of neighbouring errors
_COPY = 0.9999  # correlation


class Order(NamedTuple):
    time: np.ndarray  # each row's rank in time; equal for rows of one date
    column: str | None  # None if it is the file's order


def labels(columns: pd.DataFrame) -> np.ndarray:
    """The same label for rows that are equal in these columns. One that is all blank is alone."""
    keys = rows.labels_of(pd.util.hash_pandas_object(columns, index=False).to_numpy())
    return rows.labels_of(np.where(columns.isna().all(axis=1), -1 - np.arange(len(keys)), keys))


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def repeating_id(table: pd.DataFrame) -> str | None:
    """A column that names a patient, specimen or the like, who has several rows.

    Of several it is the one with the fewest names, since a patient's samples go with the patient.
    """
    counts = {
        name: values.nunique()
        for name, column in table.items()
        if is_id_name(name)
        and ((values := column.dropna()).dtype.kind == "O" or _is_whole(values))
        and FEWEST_GROUPS <= values.nunique() < len(values)
    }
    return min(counts, key=counts.__getitem__, default=None)


def replicate_counter(x: pd.DataFrame) -> tuple[str, np.ndarray] | None:
    """A column that numbers the readings of one thing, and a label for each such thing."""
    for name, column in x.items():
        if not (
            _COUNTER_NAME.fullmatch(name) and 1 < column.nunique() <= _MOST_REPLICATES < len(x)
        ):
            continue
        if x.shape[1] == 1 or not (column.dtype.kind == "O" or _is_whole(column.dropna())):
            continue
        things = labels(x.drop(columns=name))
        if things.max() < 0.75 * len(x) and labels(x).max() > 0.9 * len(x):
            return name, things
        if _REPLICATE_NAME.fullmatch(name):  # the inputs were measured again too
            restarts = np.diff(pd.factorize(column, sort=True)[0], prepend=-1) <= 0
            return name, restarts.cumsum() - restarts[0] if restarts.mean() < 0.6 else things
    return None


def shared_measurements(x: pd.DataFrame) -> list[str]:
    """The columns that describe a specimen, if its rows differ only in others, such as a load."""
    x = x.iloc[:_MOST_ROWS]
    codes = {name: labels(x[[name]]) for name in x.columns[:_MOST_COLUMNS]}
    repeated = [
        name
        for name, code in codes.items()
        if x[name].dtype.kind in "if"
        and code.max() + 1 >= _FEWEST_SPECIMENS
        and (np.bincount(code)[code] > 1).mean() > 0.5
    ]
    starts = sorted(repeated, key=lambda name: rows.pairs(codes[name]))[:_STARTS]
    found = max((_shared_with(start, x, codes) for start in starts), key=len, default=[])
    return [name for name in x if name in found] if len(found) < len(codes) else []


def _shared_with(start: str, x: pd.DataFrame, codes: dict[str, np.ndarray]) -> list[str]:
    """Rows that agree in one of a specimen's columns agree in the rest, far beyond chance."""
    every_pair, together, shared = len(x) * (len(x) - 1) / 2, codes[start], [start]
    while others := [name for name in codes if name not in shared]:
        before = rows.pairs(together)
        kept = {name: rows.pairs(rows.in_both(together, codes[name])) / before for name in others}
        by_chance = {name: rows.pairs(codes[name]) / every_pair for name in others}
        fitting = [
            name
            for name in others
            if kept[name] >= max(_ALSO_EQUAL, min(1, _TIMES_CHANCE * by_chance[name]))
        ]
        if not fitting:
            break
        shared.append(best := max(fitting, key=kept.__getitem__))
        together = rows.in_both(together, codes[best])

    def confirms(name: str) -> bool:
        """Not if it is the same quantity in other units, or has only a few levels."""
        ranks = x[[start, name]].rank().corr().iloc[0, 1]
        return codes[name].max() + 1 >= _FEWEST_SPECIMENS / 2 and abs(ranks) < 0.98

    values = np.unique(x[start].dropna().to_numpy(float))
    span = np.ptp(values)
    finely_measured = len(values) * np.diff(values).min(initial=span) < _ROUNDING_TIES * span
    numbers = (name for name in shared[1:] if x[name].dtype.kind in "if")
    repeats = (np.bincount(together)[together] > 1).mean()
    return shared if any(map(confirms, numbers)) or (finely_measured and repeats > 0.9) else []


def order_in_time(table: pd.DataFrame) -> Order | None:
    """By the first column of dates; or else by a day or year number."""
    for name, column in table.select_dtypes("datetime").items():
        if column.nunique() > 1:
            return Order(pd.factorize(column, sort=True)[0], name)
    for name, column in table.select_dtypes("number").items():
        if not (_TIME_NAME.fullmatch(name) and column.nunique() > 1) or column.hasnans:
            continue
        years = _is_whole(column) and column.between(1800, 2200).all()
        days = name.lower().startswith("day") and column.is_unique
        in_order = column.is_monotonic_increasing or column.is_monotonic_decreasing
        if column.nunique() >= _FEWEST_TIMES and (years or days or in_order):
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
    if ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).any() or (
        in_runs and np.isin(actual, (0, 1)).all()
    ):
        return False
    errors = errors - errors.mean(axis=0)
    least = max(_LEAST_CORRELATION, _STANDARD_ERRORS / np.sqrt(len(errors)))
    return bool(((errors[1:] * errors[:-1]).sum(axis=0) > least * (errors**2).sum(axis=0)).any())


def copies(x: pd.DataFrame, target: pd.Series, classify: bool) -> list[str]:
    """The inputs that are the target again, in other units or words. A lone input is a curve."""
    if x.shape[1] == 1:
        return []
    if not classify:
        numbers = x.select_dtypes("number")
        with np.errstate(all="ignore"):
            return list(numbers.columns[abs(numbers.corrwith(target)) > _COPY])
    classes = labels(target.to_frame())
    few = (name for name in x if x[name].nunique() == classes.max() + 1)
    return [name for name in few if np.array_equal(labels(x[[name]]), classes)]


def _is_whole(values: pd.Series) -> bool:
    return values.dtype.kind in "if" and bool((values % 1 == 0).all())
