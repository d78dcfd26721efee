"""What a table's names and values show of how its rows are related: specimens, repeats, time."""

import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from bpxp.evaluation import rows

FEWEST_GROUPS = 5  # that an ID must name; with fewer it is a category
_THING = (
    "patient|subject|participant|person|individual|animal|specimen|sample|coupon|batch|lot|probe|"
    "pt|mrn|u?subj|pid|name"
)
_NUMBER = r"[ _.-]*(no\.?|nr\.?|num|number|name|code|label|index|#)"
_ID_NAME = re.compile(
    rf"(?i:(^|[^a-z])(id|uuid)|^({_THING})(id|{_NUMBER})?|#|^(run|case|exp|experiment){_NUMBER})$"
    r"|[a-z](Id|ID)$|[编样]号$|^(试[样件]|样[品本]|患者|批次|姓名)$"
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
_MOST_MONTHS = 12  # a count that starts again is time only if it is more than a season
_FEWEST_TIMES = 8  # for a quarter of them to be held out

# Measurements that rows share
_FEWEST_SPECIMENS = 8  # fewer values are the levels of a factor
# So are fewer than this, if they are crossed with more factors than a curve or a surface has.
_MOST_LEVELS, _MOST_LOADS = 20, 2
_STARTS, _MOST_ROWS, _MOST_COLUMNS = 4, 20_000, 50  # tried and looked at, to bound the time
_ALSO_EQUAL, _TIMES_CHANCE = 0.3, 3  # of pairs that are equal so far, for a column to be shared too
_SURPRISE = 8  # times chance, in all; columns that are merely correlated reach 3 or 4
_MOST_SETTINGS = 16
_ROUNDING_TIES = 0.05  # rounding makes ties only if more of the possible values are taken

_LEAST_CORRELATION, _STANDARD_ERRORS = 0.2, 3  # of neighbouring errors
_COPY = 0.9999  # correlation of ranks


class Order(NamedTuple):
    time: np.ndarray  # each row's rank in time; equal for rows of one date
    column: str | None  # None if it is the file's order


def labels(columns: pd.DataFrame) -> np.ndarray:
    """The same label for rows that are equal in these columns. One that is all blank is alone."""
    keys = rows.labels_of(pd.util.hash_pandas_object(columns, index=False).to_numpy())
    return rows.labels_of(np.where(columns.isna().all(axis=1), -1 - np.arange(len(keys)), keys))


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def filled_down(column: pd.Series) -> pd.Series:
    """An ID that is typed only on the first of its rows, as in merged cells, on all of them."""
    known = column.dropna()
    once = len(known) <= len(column) / 2 and known.is_unique and column.notna().iloc[0]
    return column.ffill() if once and is_id_name(str(column.name)) else column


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
        if x[name].dtype.kind in "ifO"
        and code.max() + 1 >= _FEWEST_SPECIMENS
        and (np.bincount(code)[code] > 1).mean() > 0.5
    ]
    starts = sorted(repeated, key=lambda name: rows.pairs(codes[name]))[:_STARTS]
    found = max((_shared_with(start, x, codes) for start in starts), key=len, default=[])
    if not found:
        return _all_but_one(x, codes)
    others = len(codes) - len(found)
    factor = others > _MOST_LOADS and labels(x[found]).max() + 1 < _MOST_LEVELS
    return [name for name in x if name in found] if others and not factor else []


def _all_but_one(x: pd.DataFrame, codes: dict[str, np.ndarray]) -> list[str]:
    """Settings of a few levels each, whose few combinations recur with each value of one column."""
    every_pair = len(x) * (len(x) - 1) / 2
    chances = {name: rows.pairs(code) / every_pair for name, code in codes.items()}
    if not 2 < x.shape[1] <= _MOST_SETTINGS:
        return []
    for load in sorted(codes, key=chances.__getitem__):
        rest = [name for name in codes if name != load]
        together = labels(x[rest])
        sizes, pairs = np.bincount(together), rows.pairs(together)
        by_chance = every_pair * np.prod([chances[name] for name in rest])
        alike = sizes.std() < sizes.mean() / 2 and (sizes > 1).mean() > 0.9  # as if by a plan
        varies = rows.pairs(rows.in_both(together, codes[load])) < pairs / 2
        if alike and varies and len(sizes) >= _FEWEST_SPECIMENS and pairs > 2 * by_chance:
            return rest
    return []


def numbering(specimens: pd.DataFrame) -> list[str]:
    """Those of a specimen's columns that only name it, or count 1, 2, 3."""
    n = labels(specimens).max() + 1
    return [
        name
        for name, column in specimens.items()
        if column.nunique() == n
        and specimens.shape[1] > 1
        and (column.dtype.kind == "O" or (_is_whole(column) and np.ptp(column) + 1 == n))
    ]


def _shared_with(start: str, x: pd.DataFrame, codes: dict[str, np.ndarray]) -> list[str]:
    """Rows that agree in one of a specimen's columns agree in the rest, far beyond chance."""
    every_pair, together, shared = len(x) * (len(x) - 1) / 2, codes[start], [start]
    surprise = {}  # how many times more pairs agree in a column than chance would have it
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
        together, surprise[best] = rows.in_both(together, codes[best]), kept[best] / by_chance[best]

    def confirms(name: str) -> bool:
        """Not if it is the same quantity in other units, or has only a few levels."""
        ranks = 0 if x[start].dtype.kind == "O" else x[[start, name]].rank().corr().iloc[0, 1]
        return codes[name].max() + 1 >= _FEWEST_SPECIMENS / 2 and abs(ranks) < 0.98

    numbers = (name for name in shared[1:] if x[name].dtype.kind in "if")
    repeats = (np.bincount(together)[together] > 1).mean()
    confirmed = math.prod(surprise[name] for name in numbers if confirms(name)) >= _SURPRISE
    return shared if confirmed or (repeats > 0.9 and _fine(x[start])) else []


def _fine(column: pd.Series) -> bool:
    """Whether it is measured so finely that rounding would not make its values repeat."""
    if column.dtype.kind == "O":
        return False
    values = np.unique(column.dropna().to_numpy(float))
    span = np.ptp(values)
    return bool(len(values) * np.diff(values).min(initial=span) < _ROUNDING_TIES * span)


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
        counted = name.lower().startswith(("day", "week", "period")) and _is_whole(column)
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
            return list(numbers.columns[abs(numbers.rank().corrwith(target.rank())) > _COPY])
    classes = labels(target.to_frame())
    few = (name for name in x if x[name].nunique() == classes.max() + 1)
    return [name for name in few if np.array_equal(labels(x[[name]]), classes)]


def _is_whole(values: pd.Series) -> bool:
    return values.dtype.kind in "if" and bool((values % 1 == 0).all())
