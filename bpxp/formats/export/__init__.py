"""A fitted model as a file for other programs, from raw inputs to real units or probabilities."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from bpxp.backend import resolve
from bpxp.common.atomic import write_atomically
from bpxp.fitted import describe
from bpxp.formats.export.plain_text import equation
from bpxp.formats.export.plan import lower
from bpxp.formats.export.single_precision import for_float32
from bpxp.network import Network

__all__ = ["SUFFIXES", "export"]

# Each suffix's module, which has `write(plan) -> bytes`.
SUFFIXES = {
    ".onnx": "onnx",
    ".c": "c",
    ".py": "python",
    ".m": "matlab",
    ".xlsx": "spreadsheet",
    ".tex": "latex",
}
_EXTRAS = {".onnx": "onnx", ".xlsx": "app"}
_MANY_WEIGHTS = 5000


class Exported(NamedTuple):
    path: Path
    bytes: int
    weights: int

    def __repr__(self) -> str:
        said = f"{self.path}: {self.weights:,} weights, in {max(1, round(self.bytes / 1000)):,} kB."
        if self.weights > _MANY_WEIGHTS:
            said += " For a paper or a microcontroller, make a small one with bpxp.compress."
        return said


def export(model: Any, path: str | os.PathLike[str], *, dtype: Any = None) -> Exported:
    """Write a `Network`, an estimator or a `bpxp.matlab` model in the format of the path's suffix.

    The suffixes are .onnx, .c, .py, .m, .xlsx, .tex, and .txt for its `equation`. Scaling,
    categories and every network of an ensemble are included. The file is replaced atomically.
    Print the result for its size.

    `dtype` is that of .onnx and .c. By default it is a `Network`'s own, and float64 for
    the other models, whose raw inputs may lie far from zero.
    """
    fitted, suffix = describe(model), Path(path).suffix.lower()
    if suffix not in (*SUFFIXES, ".txt"):
        raise ValueError(
            f"Cannot export to {Path(path).name!r}: its suffix must be {', '.join(SUFFIXES)} "
            "or .txt. To keep a model for bpxp itself, use bpxp.save."
        )
    if suffix in (".onnx", ".c"):
        dtype = dtype or (model.backend.dtype_name if isinstance(model, Network) else None)
    elif dtype is not None:
        raise ValueError(f"A {suffix} export is always float64: dtype is for .onnx and .c.")
    if suffix == ".txt":
        write_atomically(path, content := f"{equation(fitted)}\n".encode())
        return Exported(Path(path), len(content), fitted.n_weights)
    try:
        writer = import_module(f"{__name__}.{SUFFIXES[suffix]}")
    except ModuleNotFoundError as error:
        wanted = f"bpxp[{_EXTRAS[suffix]}]" if suffix in _EXTRAS else error.name
        raise ImportError(
            f"A {suffix} export needs {error.name}: pip install '{wanted}'"
        ) from error
    dtype = resolve(dtype=dtype or "float64").dtype_name
    plan = lower(for_float32(fitted) if dtype == "float32" else fitted, Path(path).stem, dtype)
    write_atomically(path, content := writer.write(plan))
    return Exported(Path(path), len(content), fitted.n_weights)
