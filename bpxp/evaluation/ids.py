"""Columns whose names say which thing a row is of, or which reading of it."""

import re

import numpy as np
import pandas as pd

from bpxp.evaluation.columns import NUMBER, is_whole, labels

FEWEST_GROUPS = 5  # that an ID must name; with fewer it is a category
_THING = (
    "patient|subject|participant|person|individual|animal|specimen|sample|coupon|batch|lot|probe|"
    "pt|mrn|u?subj|pid|name"
)
_ID_NAME = re.compile(
    rf"(?i:(^|[^a-z])(id|uuid)|^({_THING})(id|{NUMBER})?|#|^(run|case|exp|experiment){NUMBER})$"
    r"|[a-z](Id|ID)$|[编样]号$|^(试[样件]|样[品本]|患者|批次|姓名)$"
)
_REPLICATE = r"rep|replicate|replication|repeat|repetition|duplicate|wiederholung|重复|平行样?"
_REPLICATE_NAME = re.compile(rf"(?i)({_REPLICATE})({NUMBER}|[ _]?id)?")
_COUNTER_NAME = re.compile(
    rf"(?i)({_REPLICATE}|trial|run|reading|measurement|sample|specimen|test)({NUMBER})?"
)
_MOST_REPLICATES = 12
_STEADY = 0.1  # of a setting's variance, that measuring it may add within a run


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def filled_down(column: pd.Series) -> pd.Series:
    """An ID that is typed only on the first of its rows, as in merged cells, on all of them."""
    known = column.dropna()
    typed_again = (known == known.shift()).any()
    once = len(known) <= len(column) / 2 and not typed_again and column.notna().iloc[0]
    return column.ffill() if once else column


def repeating_id(table: pd.DataFrame) -> str | None:
    """A column that names a patient, specimen or the like, who has several rows.

    Of several it is the one with the fewest names, since a patient's samples go with the patient.
    """
    counts = {
        name: values.nunique()
        for name, column in table.items()
        if is_id_name(name)
        and ((values := column.dropna()).dtype.kind == "O" or is_whole(values))
        and FEWEST_GROUPS <= values.nunique() < len(values)
    }
    return min(counts, key=counts.__getitem__, default=None)


def run_id(table: pd.DataFrame) -> str | None:
    """A column that numbers runs of several rows. A specimen's readings may look the same."""
    return next((name for name in table if _names_runs(table, name)), None)


def _names_runs(table: pd.DataFrame, name: str) -> bool:
    """Whether it is called "run" or the like, and each has a setting that it keeps throughout."""
    if not _COUNTER_NAME.fullmatch(name) or _REPLICATE_NAME.fullmatch(name):
        return False
    if table[name].dtype.kind != "O" and not is_whole(table[name].dropna()):
        return False
    runs = table.groupby(name)
    if not FEWEST_GROUPS <= runs.ngroups <= len(table) / 2:
        return False
    others = table.drop(columns=name)
    numbers = others.select_dtypes("number")
    steady = numbers.groupby(table[name]).var().mean() < _STEADY * numbers.var()
    return bool(steady.any() or ((runs.nunique().max() == 1) & (others.nunique() > 1)).any())


def replicate_counter(x: pd.DataFrame) -> tuple[str, np.ndarray] | None:
    """A column that numbers the readings of one thing, and a label for each such thing."""
    for name, column in x.items():
        if not (
            _COUNTER_NAME.fullmatch(name) and 1 < column.nunique() <= _MOST_REPLICATES < len(x)
        ):
            continue
        if x.shape[1] == 1 or not (column.dtype.kind == "O" or is_whole(column.dropna())):
            continue
        if _names_runs(x, name):
            continue
        things = labels(x.drop(columns=name))
        if things.max() < 0.75 * len(x) and labels(x).max() > 0.9 * len(x):
            return name, things
        if _REPLICATE_NAME.fullmatch(name):  # the inputs were measured again too
            restarts = np.diff(pd.factorize(column, sort=True)[0], prepend=-1) <= 0
            return name, restarts.cumsum() - restarts[0] if restarts.mean() < 0.6 else things
    return None
