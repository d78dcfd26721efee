"""What a table asks: which columns to predict, from which, and whether they are classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bpxp.cli.console import count, listed, typed
from bpxp.cli.files import find, require_sound
from bpxp.cli.relations import relate
from bpxp.evaluation.columns import is_whole
from bpxp.evaluation.slips import mistyped
from bpxp.fitted import Schema
from bpxp.formats.table import source_rows

FEWEST_ROWS = 5
MOST_CLASSES = 1000
_COUNTED = "row|run|sample|serial|case|patient|subject|specimen|participant|record|trial"
_ID_NAME = re.compile(
    r"(?i:(^|[^a-z])(id|idx|uuid|code)|#|nummer|^(index|stdorder|no\.?|nr\.?|column1|unnamed: 0)|"
    rf"(^|^file_)({_COUNTED})|({_COUNTED})[ _]?(no\.?|nr\.?|num|number|order))$"
    r"|[a-z](Id|ID)$|[编序组学番工样]号$"
)
_REMARKS_NAME = re.compile(
    r"(?i)(notes?|comments?|remarks?|bemerkung(en)?|kommentar|remarques?|备注|備考|说明)"
)
_TIME_NAME = re.compile(
    r"(?i)(((?-i:x)|t|time|age|(second|minute|hour|day|week|month|year|cycle)s?)(?![a-z])|"
    r"时间|天数|時間)"
)
_CLASS_NAME = re.compile(r"(?i)(^|[^a-z])(class|label|category|type|species)$|(类[别型]?|标签)$")
_CAN_BE_KEPT = ("row numbers", "IDs", "remarks", "groups", "replicate numbers")


@dataclass
class Question:
    x: pd.DataFrame  # every row's inputs
    y: pd.DataFrame  # the answers, for the rows that have them
    targets: list[str]
    classify: bool
    groups: np.ndarray | None  # a label for each row of y, if some belong together
    decisions: list[tuple[str, str, str]]  # the subject, what was decided, how to overrule it


def ask(
    frame: pd.DataFrame,
    target: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    keep: Sequence[str] | None = None,
    task: str | None = None,
    group: Sequence[str] | None = None,
    outliers: str | None = None,
) -> Question:
    """Settle whatever the options leave open."""
    targets, chosen, ignored, kept = (find(frame, n) for n in (target, inputs, ignore, keep))
    if twice := set(targets) & {*chosen, *ignored, *kept} | set(ignored) & {*chosen, *kept}:
        raise ValueError(f"{twice.pop()!r} is given two roles; name it in only one option.")
    taken = {*chosen, *ignored, *kept}
    spare = [name for name in frame if name not in taken and frame[name].notna().any()]
    likely = [name for name in spare if not is_aside(frame[name])] or spare
    targets = targets or [name for name in frame.attrs["targets"] if name in spare] or likely[-1:]
    if not targets:
        raise ValueError("No column is left to predict; name one with --target.")
    require_sound(frame, targets + kept + (chosen or spare))
    classify, reason = _task(frame[targets].dropna(how="all"), task)
    y = answers(frame[targets], classify)

    others = [name for name in frame if name not in targets]
    reasons = dict.fromkeys(ignored, "as asked")
    if chosen:
        reasons = dict.fromkeys([n for n in others if n not in chosen + kept], "as asked")
    else:
        reasons |= {name: "other targets" for name in frame.attrs["targets"] if name in others}
        for name in others:
            reasons.setdefault(name, useless(frame[name], y.index, name == frame.columns[0]))
        reasons = {name: why for name, why in reasons.items() if why and name not in kept}
    if all(name in reasons for name in others):  # then 1, 2, 3 is the x of a curve
        reasons = {name: why for name, why in reasons.items() if why != "row numbers"}
    used = list(dict.fromkeys(chosen + [name for name in others if name not in reasons]))
    if outliers not in (None, "auto", "keep"):
        raise ValueError(f"--outliers is auto or keep, not {outliers!r}.")
    blank, slips = len(frame) - len(y), y.index[:0]
    if used and not (classify or outliers == "keep"):
        slips = _mistyped(frame.loc[y.index, used], y)
        y = y.drop(slips)
    related = relate(frame[others], y.index, used, group)
    unusable = {
        n: why for n, why in related.unusable.items() if n in used and n not in chosen + kept
    }
    if len(unusable) < len(used):
        reasons, used = reasons | unusable, [name for name in used if name not in unusable]
    if not used:
        raise ValueError(
            f"No column is left to predict {listed(targets)} from; name some with --inputs, or "
            "give --separator if the columns ran together."
        )

    other_task = "regression" if classify else "classification"
    first = frame[targets[0]]
    is_open = not task and len(targets) == 1 and is_whole(first) and first.nunique() <= 50
    decisions = [
        ("Target", listed(targets), "" if target else _other_target(frame, targets)),
        ("Task", reason, f"--task {other_task}" * is_open),
        ("Inputs", f"{len(used):,}: {listed(used)}", "--inputs, --ignore"),
    ]
    if words := [name for name in used if frame[name].dtype.kind == "O"]:
        decisions.append(("Categories", listed(words), ""))
    for why in dict.fromkeys(reasons.values()):
        names = listed(name for name in reasons if reasons[name] == why)
        decisions.append(("Left out", f"{names} ({why})", "--keep" * (why in _CAN_BE_KEPT)))
    if len(slips):
        lines = listed(np.asarray(source_rows(frame))[slips])
        said = (
            f"{count(len(slips), 'row')} left out, with a target far beyond all the rest: {lines}"
        )
        decisions.append(("Mistyped", said, "--outliers keep"))
    if related.reason:
        decisions.append(
            ("Related", related.reason, "" if group else "--group COLUMN, --group none")
        )
    if gaps := int(frame[used].isna().any(axis=1).sum()):
        decisions.append(("Blanks", f"{count(gaps, 'row')} with a blank input, still used", ""))
    new = f", and {blank:,} with a blank target to predict" if blank else ""
    decisions.append(("Rows", f"{len(y):,} to learn from{new}", ""))
    return Question(frame[used], y, targets, classify, related.groups, decisions)


def _mistyped(x: pd.DataFrame, y: pd.DataFrame) -> pd.Index:
    schema = Schema.survey(x)
    return y.index[mistyped(schema.read(x), y.to_numpy(), schema.is_category)]


def answers(targets: pd.DataFrame, classify: bool) -> pd.DataFrame:
    """The rows that have a target. Classes are one column, of whole numbers, bools or text."""
    y = targets.dropna(how="any" if classify else "all")
    if not classify:
        return y.astype(float)
    if y.shape[1] > 1:
        return pd.DataFrame({"class": y.to_numpy(float).argmax(axis=1) + 1}, y.index)
    if y.dtypes.iloc[0].kind == "b":
        return y.astype(bool)
    return y.astype(int) if is_whole(y.iloc[:, 0]) else y.map(spelled)


def spelled(label: object) -> str:
    """A class's name, the same for 2 and 2.0."""
    return f"{label:.15g}" if isinstance(label, float) else str(label)


def _task(y: pd.DataFrame, task: str | None) -> tuple[bool, str]:
    """Whether to classify, and the reason in words."""
    if task not in (None, "regression", "classification"):
        raise ValueError(f"--task is regression or classification, not {task!r}.")
    if (fewest := y.count().min()) < FEWEST_ROWS:
        raise ValueError(
            f"Learning needs {FEWEST_ROWS} rows with a value for {listed(y)}, not {fewest}; add "
            "rows, choose another --target, or give --transpose if samples are in columns."
        )
    for name, column in y.items():
        if column.dtype.kind == "M" or column.nunique() == 1:
            problem = "holds dates" if column.dtype.kind == "M" else "is the same in every row"
            raise ValueError(f"The target {name!r} {problem}; choose another with --target.")
        if column.dtype.kind == "O" and (task == "regression" or y.shape[1] > 1):
            raise ValueError(f"The target {name!r} holds words; classify it, in a run of its own.")
    if task == "regression":
        return False, "regression"
    if y.shape[1] > 1:
        if y.astype(float).isin([0, 1]).all(axis=None) and (y.sum(axis=1) == 1).all():
            return True, f"classification: a 1 in one of the targets marks class 1 to {y.shape[1]}"
        if task:
            raise ValueError("Classify one target at a time, or columns with one 1 in each row.")
        return False, "regression"

    name, column = next(y.items())
    sizes = column.value_counts().sort_index()
    if not task and column.dtype.kind in "if" and len(sizes) > 2:
        # Codes for classes run 0, 1, 2 or 1, 2, 3, and unlike counts have no thin tail.
        coded = sizes.index[0] in (0, 1) and np.ptp(sizes.index) + 1 == len(sizes) <= 10
        named = _CLASS_NAME.search(name) and len(sizes) <= len(y) / 3
        if not (is_whole(column) and (named or (coded and sizes.min() >= 3))):
            return False, "regression"
    if len(sizes) > min(len(y) / 2, MOST_CLASSES):
        raise ValueError(
            f"The target {name!r} has {len(sizes):,} different values in {len(y):,} rows, too many "
            "to be classes; choose another with --target."
        )
    labels = np.unique(answers(y, True))
    return True, f"classification into {len(labels)} classes: {listed(labels)}"


def useless(column: pd.Series, known: pd.Index, is_first: bool) -> str:
    """Why a column can teach nothing, if that is so."""
    values, name = column[known].dropna(), str(column.name)
    if values.empty or column[known].nunique(dropna=False) == 1:
        return "no values" if values.empty else "always the same"
    if column.dtype.kind == "O":
        if is_aside(column):
            return "remarks" if _REMARKS_NAME.fullmatch(name) else "IDs"
        distinct = values.nunique() / len(values)
        if distinct == 1 < len(values) or (distinct > 0.9 and len(values) > 20):
            return "text that hardly repeats"
    elif is_whole(values) and not _TIME_NAME.match(name):
        steps = np.diff(values)
        counts = values.min() in (0, 1) and (steps > 0).all() and np.median(steps) == 1
        if counts and (is_first or _ID_NAME.search(name) or (steps == 1).all()):
            return "row numbers"
        if is_aside(values):
            return "IDs"
    return ""


def is_aside(column: pd.Series) -> bool:
    """Whether both the name and the values are those of IDs or of remarks."""
    values, name = column.dropna(), str(column.name)
    is_text = column.dtype.kind == "O"
    if is_text and _REMARKS_NAME.fullmatch(name):
        return True
    named = name != "column1" and bool(_ID_NAME.search(name))
    return named and (is_text or is_whole(values)) and values.is_unique


def _other_target(frame: pd.DataFrame, targets: list[str]) -> str:
    """Point to a column that is blank in just the last rows, which people leave to be filled."""
    known = frame.notna()
    for name in frame.columns[known.iloc[0] & ~known.iloc[-1]].drop(targets, errors="ignore"):
        ends_early = known[name].is_monotonic_decreasing and known[name].mean() >= 0.5
        if ends_early and known[targets].all(axis=None):
            return f"to fill the blanks at the end of {name}, {typed('--target', name)}"
    return "--target"
