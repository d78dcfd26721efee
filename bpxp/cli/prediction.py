"""`bpxp predict`, and the columns that it and `bpxp train` add to a table."""

import codecs
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bpxp.cli import files
from bpxp.cli.console import count, explain, listed, say
from bpxp.cli.models import Saved
from bpxp.cli.question import answers, spelled
from bpxp.common.atomic import write_atomically
from bpxp.fitted.intervals import COVERAGE
from bpxp.formats.table import OTHERS, column_types


def predict(
    saved: Saved,
    file: Path,
    target_file: Path | None,
    inputs: Sequence[str] | None,
    target: Sequence[str] | None,
    coverage: float | None,
    reading: Mapping[str, Any],
    out: Path | None,
) -> None:
    if coverage is not None and saved.model.intervals is None:
        raise ValueError("This model gives no intervals, so leave out --coverage.")
    types = column_types(saved.model) | saved.notes.get("types", {})
    blanks = [*saved.notes.get("blanks", ()), *(reading["blanks"] or ())]

    def read(types: Mapping[str, Any]) -> pd.DataFrame:
        given = {**reading, "blanks": blanks, "types": {OTHERS: "text", **types}}
        return files.read(file, target_file, inputs, target, given)

    def wanted(frame: pd.DataFrame) -> dict[str, Any]:
        return dict.fromkeys(files.find(frame, target) + frame.attrs["targets"] + saved.targets)

    asked = {name: kind for name, kind in types.items() if not files.is_unnamed([name])}
    frame = read(asked := dict.fromkeys(saved.targets) | asked)
    here = _columns_here(saved, frame, inputs, target)
    names = [here[name] for name in saved.inputs]
    notes = [f"Read {count(len(frame), 'row')} from {file}."]
    by_place = files.match(frame, saved.inputs) != names or any(
        files.is_unnamed([n]) for n in names
    )
    if by_place or not asked.keys() >= wanted(frame).keys():
        frame = read(wanted(frame) | {here[name]: types.get(name) for name in here})
    if by_place:
        notes.append(f"The inputs are, in order, {listed(names)}.")
    notes += frame.attrs["notes"]
    files.require_sound(frame, names)
    x = frame[names]

    outputs = saved.outputs(x)
    added = pd.concat([predicted(saved, outputs), cautions(saved, x, coverage)], axis=1)
    notes += remarks(added)
    if gaps := int(x.isna().any(axis=1).sum()):
        notes.append(f"An input is blank in {count(gaps, 'row')}.")
    truth = files.find(frame, target) or frame.attrs["targets"]
    truth = truth or [here.get(name, "") for name in saved.targets]
    if faults := [frame.attrs["faults"][name] for name in truth if name in frame.attrs["faults"]]:
        notes.append(f"The error is not measured: {explain(ValueError(faults[0]))}")
    elif all(truth):
        notes += _errors(saved, frame[truth], added)
    content = files.as_csv(files.beside(frame, added))
    if out:
        write_atomically(out, content)
    else:
        text = content.removeprefix(codecs.BOM_UTF8)
        left = memoryview(text if sys.stdout.isatty() else content)
        while left:  # an unbuffered stream may take only a part
            left = left[sys.stdout.buffer.write(left) :]
        sys.stdout.flush()
    say("\n".join(notes + [f"Wrote {out}"] * bool(out)), aside=not out)


def _columns_here(
    saved: Saved, frame: pd.DataFrame, inputs: Sequence[str] | None, target: Sequence[str] | None
) -> dict[str, str]:
    """The file's column for each of the model's: by name, or by position if one has no names."""
    wanted, own = saved.inputs, saved.inputs + saved.targets
    offered = list(frame.columns.drop(files.find(frame, target) + frame.attrs["targets"]))
    unnamed, layouts = files.is_unnamed(offered), [wanted]
    by_name = {
        name: found for name, found in zip(own, files.match(frame, own), strict=True) if found
    }
    if inputs:
        offered = files.find(frame, inputs)
    elif unnamed:  # like the training file, with its targets or without, or just the inputs
        whole = saved.notes.get("columns", wanted)
        layouts = [whole, [name for name in whole if name not in saved.targets], wanted]
    elif by_name.keys() >= set(wanted):
        return by_name
    elif saved.model.schema.named and "variables" not in frame.attrs:
        raise ValueError(
            f"The model needs {listed(name for name in wanted if name not in by_name)}, and the "
            f"file has {listed(frame)}. Add or rename columns, or list the inputs with --inputs."
        )
    for layout in layouts:
        if len(layout) == len(offered):
            spare = {k: v for k, v in by_name.items() if v not in offered and not unnamed}
            return spare | dict(zip(layout, offered, strict=True))
    raise ValueError(
        f"The model takes {count(len(wanted), 'input')} ({listed(wanted)}), not {len(offered):,}; "
        "name them in order with --inputs, or give --transpose if samples are in columns."
    )


def predicted(saved: Saved, outputs: np.ndarray) -> pd.DataFrame:
    """The answers, and each class's probability."""
    names = [f"predicted_{name}" for name in saved.answers]
    if (classes := saved.model.classes) is None:
        return pd.DataFrame(outputs, columns=names)
    table = pd.DataFrame(outputs, columns=[f"probability_{label}" for label in classes])
    labels = pd.Series(np.array(classes, object)[outputs.argmax(axis=1)], dtype=object)
    table.insert(0, names[0], labels.mask(np.isnan(outputs).any(axis=1)))
    return table


def cautions(saved: Saved, x: pd.DataFrame, coverage: float | None = None) -> pd.DataFrame:
    """Intervals, and a flag on rows outside the training range, if the model knows of these."""
    model, matrix, table = saved.model, saved.matrix(x), dict[str, Any]()
    if model.intervals:
        ends = model.interval(matrix, COVERAGE if coverage is None else coverage, saved.engine)
        low, high = (np.where(np.isfinite(end), end, np.nan) for end in ends)
        for j, name in enumerate(saved.answers):
            table |= {f"low_{name}": low[:, j], f"high_{name}": high[:, j]}
    if (model.schema.is_category | np.isfinite(model.schema.ranges[:, 0])).any():
        beyond = model.beyond(matrix)
        table["outside_range"] = flag = beyond.any(axis=1)
        table["outside_input"] = np.where(flag, x.columns[beyond.argmax(axis=1)], None)
    return pd.DataFrame(table, x.index)


def remarks(added: pd.DataFrame) -> list[str]:
    """What to know before relying on new predictions."""
    said = []
    if "outside_range" in added and (n := int(added["outside_range"].sum())):
        where = listed(added["outside_input"].value_counts().index, 5)
        said.append(f"Outside the training range, so less sure: {count(n, 'row')}, in {where}.")
    if any(name.startswith("low_") and added[name].isna().all() for name in added):
        said.append("The intervals are blank: too few rows were tested to tell their width.")
    return said


def _errors(saved: Saved, targets: pd.DataFrame, added: pd.DataFrame) -> list[str]:
    classify = saved.model.classes is not None
    y = answers(targets, classify)
    guesses = added.iloc[:, : len(saved.answers)].loc[y.index].dropna()
    if guesses.empty or y.shape[1] != guesses.shape[1]:
        return []
    y, rows = y.loc[guesses.index], f"On the {count(len(guesses), 'row')} with a true value"
    if classify:
        # A Network counts classes from 0, where `answers` counts one-hot columns from 1.
        y = y - 1 if targets.shape[1] > 1 and not saved.notes else y
        right = y.map(spelled).to_numpy() == guesses.map(spelled).to_numpy()
        return [f"{rows}, the accuracy is {right.mean():.1%}."]
    errors = ((y - guesses.to_numpy()) ** 2).mean() ** 0.5
    return [f"{rows}, the RMSE of {name} is {e:.4g}." for name, e in zip(y, errors, strict=True)]
