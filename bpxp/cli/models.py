"""Any saved model behind one face, and what `bpxp info` says of it and of this machine."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bpxp
from bpxp.backend import resolve
from bpxp.backend.processor import thread_count
from bpxp.cli.console import count, listed
from bpxp.common.atomic import together, write_atomically
from bpxp.fitted import FittedModel
from bpxp.formats.model_file import load_fitted, summary
from bpxp.jit import Engine
from bpxp.nn.tasks import Classes

FILE_NAME = "model.bpxp"


@dataclass
class Saved:
    """A fitted model, and what `bpxp train` noted beside it."""

    model: FittedModel
    notes: dict[str, Any]
    kind: str = ""  # the class that it was saved from
    engine: Engine | None = None

    @property
    def inputs(self) -> list[str]:
        return self.model.schema.names

    @property
    def answers(self) -> list[str]:
        """The name of each thing predicted."""
        return self.notes.get(
            "answers", ["class"] if self.model.classes else list(self.model.outputs)
        )

    @property
    def targets(self) -> list[str]:
        """The columns that held the answers: several for one class, if it was one-hot."""
        return self.notes.get("targets", self.answers)

    def matrix(self, x: pd.DataFrame) -> np.ndarray:
        """For inputs that are in the model's order, whatever they are called."""
        return self.model.schema.read(x.set_axis(self.inputs, axis=1))

    def outputs(self, x: pd.DataFrame) -> np.ndarray:
        """(rows, answers) of values, or (rows, classes) of probabilities."""
        y, task = self.model.answers(self.matrix(x), self.engine), self.model.task
        return task.probabilities(y, np) if isinstance(task, Classes) else y


def load(path: Path, backend: str | None = None, jit: bool | None = None) -> Saved:
    path = path / FILE_NAME if path.is_dir() else path
    engine = Engine.choose(resolve(backend or "numpy"), jit)
    if path.suffix.lower() in (".mat", ".m"):
        return Saved(bpxp.matlab.load(path).describe(), {}, "Net", engine)
    model, facts = load_fitted(path), summary(path)
    notes = facts["metadata"].get("bpxp train", {}) if isinstance(facts["metadata"], dict) else {}
    return Saved(model, notes, facts["class"], engine)


def write_results(
    out: Path, names: Sequence[str], model: Any, notes: Any, page: str, csv: bytes
) -> None:
    """A model, its report and its table, under these three names: all of them, or none."""
    out.mkdir(parents=True, exist_ok=True)
    with together([out / name for name in names]) as (saved, report, table):
        bpxp.save(model, saved, metadata=notes)
        write_atomically(report, page.encode(errors="surrogateescape"))
        write_atomically(table, csv)


def info(path: Path) -> list[str]:
    file = path / FILE_NAME if path.is_dir() else path
    if file.suffix.lower() in (".mat", ".m") or summary(file)["class"] != "Forecaster":
        return outline(load(path))
    from bpxp.cli import forecasting

    return forecasting.outline(bpxp.load(file))


def outline(saved: Saved) -> list[str]:
    model = saved.model
    classes = f", one of {listed(model.classes)}" if model.classes else ""
    lines = [f"{saved.kind} that predicts {listed(saved.answers)}{classes}"]
    for member in model.members:
        sizes, weights = "-".join(map(str, member.model.sizes)), member.model.n_weights
        lines.append(
            f"  {count(int(sum(member.shares > 0)), 'network')} of {sizes} units and "
            f"{weights:,} weights: {member.shares.sum():.0%} of the answer"
        )
    lines += ["", f"From {count(len(model.columns), 'input')}"]
    for column, ends in zip(model.columns, model.schema.ranges, strict=True):
        if np.isnan(ends).any():
            span = listed(column.categories) or column.kind
        elif column.kind == "date":
            span = "{:%Y-%m-%d} to {:%Y-%m-%d}".format(*pd.to_datetime(ends, unit="D"))
        else:
            span = "{:g} to {:g}".format(*ends)
        lines.append(f"  {column.name}: {span}")
    if saved.notes:
        lines += ["", *saved.notes["scores"], "", f"Made by: {saved.notes['command']}"]
    return lines


def backends() -> list[str]:
    lines = [f"bpxp {bpxp.__version__}, Python {platform.python_version()}, {platform.platform()}"]
    for name in ("numpy", "cupy", "torch"):
        try:
            backend = resolve(name) if find_spec(name) else None
        except (ImportError, RuntimeError) as error:
            lines.append(f"  {name}: unusable: {error.__cause__ or error}")
            continue
        if backend is None:
            lines.append(f"  {name}: not installed")
            continue
        module = import_module(name)
        place = count(thread_count(), "CPU thread")
        if name == "cupy":
            place = count(module.cuda.runtime.getDeviceCount(), "GPU")
        mode = "compiled" if Engine.choose(backend, None).compiled else "not compiled"
        lines.append(f"  {name}: version {module.__version__}, {place}, {mode}")
    return lines
