"""Any saved model behind one face, and what `bpxp info` says of it and of this machine."""

import platform
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bpxp
from bpxp.backend import resolve, thread_count, to_numpy
from bpxp.cli.console import count, listed
from bpxp.description import Description
from bpxp.formats.export.plan import describe_network
from bpxp.formats.model_file import summary
from bpxp.jit import Engine

FILE_NAME = "model.bpxp"


@dataclass
class Saved:
    """An estimator, a `Network` or a MATLAB net, and what `bpxp train` noted beside it."""

    model: Any
    notes: dict[str, Any]

    @cached_property
    def description(self) -> Description:
        is_network = isinstance(self.model, bpxp.Network)
        return describe_network(self.model) if is_network else self.model.describe()

    @property
    def inputs(self) -> list[str]:
        return [column.name for column in self.description.columns]

    @property
    def has_names(self) -> bool:
        return hasattr(self.model, "feature_names_in_")

    @property
    def answers(self) -> list[str]:
        """The name of each thing predicted."""
        plain = ["class"] if self.description.classes else list(self.description.outputs)
        return self.notes.get("answers", plain)

    @property
    def targets(self) -> list[str]:
        """The columns that held the answers: several for one class, if it was one-hot."""
        return self.notes.get("targets", self.answers)

    @property
    def ranges(self) -> np.ndarray:
        """Each input's least and greatest value in training, or NaN where that is unknown."""
        return getattr(self.model, "input_ranges_", np.full((len(self.inputs), 2), np.nan))

    def table(self, x: pd.DataFrame) -> Any:
        """Inputs, in the model's order, as the model takes them."""
        return x.set_axis(self.inputs, axis=1) if self.has_names else x.to_numpy()

    def outputs(self, x: pd.DataFrame) -> np.ndarray:
        """(rows, answers) of values, or (rows, classes) of probabilities."""
        if isinstance(self.model, bpxp.Network):
            numbers = x.to_numpy(float, na_value=np.nan)
            y = to_numpy(self.model.outputs(np.where(np.isnan(numbers), 0, numbers)))
            y = np.where(np.isnan(numbers).any(axis=1, keepdims=True), np.nan, y)
        else:
            y = getattr(self.model, "predict_proba", self.model.predict)(self.table(x))
        y = y.reshape(len(x), -1)
        return np.hstack([1 - y, y]) if self.description.classes and y.shape[1] == 1 else y


def load(path: Path, backend: str | None = None, jit: bool | None = None) -> Saved:
    path, backend = path / FILE_NAME if path.is_dir() else path, backend or "numpy"
    if path.suffix.lower() in (".mat", ".m"):
        return Saved(bpxp.matlab.load(path, backend=backend, jit=jit), {})
    model, metadata = bpxp.load(path, backend, jit=jit), summary(path)["metadata"]
    return Saved(model, metadata.get("bpxp train", {}) if isinstance(metadata, dict) else {})


def outline(saved: Saved) -> list[str]:
    description = saved.description
    classes = f", one of {listed(description.classes)}" if description.classes else ""
    lines = [f"{type(saved.model).__name__} that predicts {listed(saved.answers)}{classes}"]
    for member in description.members:
        sizes, weights = "-".join(map(str, member.model.sizes)), member.model.n_weights
        lines.append(
            f"  {count(len(member.shares), 'network')} of {sizes} units and {weights:,} weights: "
            f"{member.shares.sum():.0%} of the answer"
        )
    lines += ["", f"From {count(len(description.columns), 'input')}"]
    for column, ends in zip(description.columns, saved.ranges, strict=True):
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
