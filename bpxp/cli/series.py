"""What a table asks of `bpxp forecast`: its times, targets and drivers, and the rows to come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bpxp.cli import files, times
from bpxp.cli.console import count, listed, typed
from bpxp.cli.question import Question, is_aside, spelled, useless
from bpxp.evaluation.series import order_in_time
from bpxp.forecast.layout import MOST_TARGETS

_FEWEST_FOR_A_SERIES = 12  # rows, for `bpxp train` to point here


@dataclass
class Record:
    targets: list[str]  # the file's columns
    y: pd.DataFrame  # up to the last row that has a target
    x: pd.DataFrame | None
    ahead: pd.DataFrame  # the drivers in the rows after that
    decisions: list[tuple[str, str, str]]
    time: list[str]  # the file's columns


def ask(
    frame: pd.DataFrame,
    future: pd.DataFrame | None,
    target: Sequence[str] | None = None,
    time: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    group: Sequence[str] | None = None,
) -> Record:
    targets, chosen, ignored, groups = (
        files.find(frame, n) for n in (target, inputs, ignore, group)
    )
    when, clock = times.find(frame.drop(columns=targets + chosen + ignored + groups), time)
    roles = [*targets, *chosen, *ignored, *groups]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is given two roles; name it in only one option.")
    table = _in_order(frame, when)
    spare = [n for n in frame if n not in roles + clock and frame[n].notna().any()]
    targets = targets or _likely_targets(table[spare], frame)
    files.require_sound(frame, targets + chosen)
    if words := [name for name in targets if table[name].dtype.kind not in "ifb"]:
        raise ValueError(f"{words[0]!r} does not hold numbers; choose another with --target.")
    others = [name for name in spare if name not in targets]
    decisions = [
        ("Time", listed(clock) or "the order of the rows", "--time"),
        ("Target", listed(targets), "" if target else "--target"),
    ]
    named = targets
    if groups:
        if chosen or future is not None or when is None:
            raise ValueError("--group needs times, and takes no drivers. Forecast each on its own.")
        table = _side_by_side(table, groups, targets)
        decisions.append(("Series", f"{table.shape[1]:,}: {listed(table)}", "--group"))
        decisions += [("Left out", f"{listed(others)} (with --group)", "")] if others else []
        targets, others = list(table), []
    elif not table.index.is_unique:
        _suggest_group(table[others])

    known = table[targets].notna().any(axis=1).to_numpy()
    if not known.any():
        raise ValueError(f"{listed(targets)} has no values; choose another with --target.")
    end = len(known) - int(known[::-1].argmax())
    past, ahead = table.iloc[:end], table.iloc[end:]
    if future is not None:
        ahead = _future(future, list(frame), clock)
        ahead = ahead[ahead.index > past.index[-1]] if ahead.index.name else ahead
    reasons = {n: _unusable(past[n], ahead, frame) for n in others if not chosen}
    drivers = chosen or [name for name in others if not reasons[name]]
    if lacking := [name for name in drivers if name not in ahead or ahead[name].isna().all()]:
        raise ValueError(
            f"The future of {listed(lacking)} is needed, and is never made up. Add rows with a "
            "blank target at the end of the file, or give --future."
        )
    if future is not None and not drivers:
        raise ValueError(
            f"--future has no column of {listed(others) or 'drivers'}. Name them alike."
        )
    files.require_sound(frame, drivers)
    decisions.append(("Drivers", listed(drivers) or "none", "--inputs, --ignore"))
    for why in filter(None, dict.fromkeys(reasons.values())):
        names = listed(name for name in reasons if reasons[name] == why)
        decisions.append(("Left out", f"{names} ({why})", "--future" if "future" in why else ""))
    x = past[drivers] if drivers else None
    return Record(named, past[targets], x, ahead[drivers], decisions, clock)


def _in_order(frame: pd.DataFrame, when: pd.Series | None) -> pd.DataFrame:
    return frame if when is None else frame.set_axis(pd.Index(when)).sort_index(kind="stable")


def _likely_targets(table: pd.DataFrame, frame: pd.DataFrame) -> list[str]:
    """The last column of numbers; or the one that is blank for longest at the end."""
    faulty = frame.attrs.get("faults", {})
    numbers = [n for n in table if table[n].dtype.kind in "if" or n in faulty]
    numbers = [name for name in numbers if not is_aside(table[name])] or numbers
    if not numbers:
        raise ValueError("No column of numbers is left to forecast; name one with --target.")
    blanks = {name: int(table[name].notna().to_numpy()[::-1].argmax()) for name in numbers}
    return [max(reversed(numbers), key=blanks.__getitem__)]


def _unusable(column: pd.Series, ahead: pd.DataFrame, frame: pd.DataFrame) -> str:
    if column.name not in ahead or ahead[column.name].isna().all():
        return "no future values"
    if column.dtype.kind == "M":
        return "dates"
    column = column.reset_index(drop=True)
    return useless(column, column.index, column.name == frame.columns[0])


def _future(future: pd.DataFrame, names: list[str], clock: list[str]) -> pd.DataFrame:
    found = zip(files.match(future, names), names, strict=True)
    future = future.rename(columns={theirs: ours for theirs, ours in found if theirs})
    files.require_sound(future, names)
    when = times.find(future, clock if set(clock) <= set(future) else None)[0] if clock else None
    return _in_order(future, when)


def _side_by_side(table: pd.DataFrame, groups: list[str], targets: list[str]) -> pd.DataFrame:
    labels = table[groups].map(spelled).agg(" ".join, axis=1)
    if labels.nunique() * len(targets) > MOST_TARGETS:
        raise ValueError(f"--group makes {labels.nunique():,} series; the limit is {MOST_TARGETS}.")
    long = table[targets].set_index(labels, append=True)
    if not long.index.is_unique:
        time, label = long.index[long.index.duplicated()][0]
        raise ValueError(f"{label} has {time} more than once. Average or add up its rows.")
    wide = long.unstack()
    names = [label if len(targets) == 1 else f"{name} {label}" for name, label in wide]
    return wide.set_axis(names, axis=1)


def _suggest_group(table: pd.DataFrame) -> None:
    for name, column in table.items():
        few = 1 < column.nunique() <= len(table) / 4
        if few and pd.MultiIndex.from_arrays([table.index, column]).is_unique:
            raise ValueError(
                f"The times repeat, once for each {name}. To forecast each of those, give "
                f"{typed('--group', name)}."
            )


def pointer(
    frame: pd.DataFrame, question: Question, file: Path, reading: Mapping[str, Any], in_time: bool
) -> str:
    """What `bpxp train` says of a table that is a series, or nothing."""
    order = order_in_time(frame.drop(columns=question.targets))
    waiting = len(frame) - len(question.y)
    dated = order and order.column and frame[order.column].is_unique
    dated = dated and order and (frame[order.column].dtype.kind == "M" or waiting)
    if question.classify or not (in_time or dated) or len(question.y) < _FEWEST_FOR_A_SERIES:
        return ""
    options = {"target": question.targets, **reading, "horizon": waiting or 12}
    its = (
        f", so its {count(waiting, 'prediction')} for later times would be no forecast"
        if waiting
        else ""
    )
    return (
        f"The table looks like a series, and this model knows nothing of seasons or of the latest "
        f"values{its}. To forecast: {typed('bpxp', 'forecast', file, options=options)}"
    )
