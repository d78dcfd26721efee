"""The variables of a MATLAB .mat file, side by side as one table."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy  # which loads its parts on first use

from bpxp.formats.table.reading import Reading, clean_names, damaged

_MOST_SPARSE, _MOST_COLUMNS = 1e8, 50_000  # cells, zeros included; and for any one variable
USUAL_PAIRS = ["p t", "x t", "x y", "input output", "inputs outputs", "inputs targets"]


def list_variables(path: str | os.PathLike[str]) -> dict[str, tuple[int, ...]]:
    """The name and shape of each variable in a .mat file."""
    return {name: shape for name, shape, _ in _load(scipy.io.whosmat, Path(path).expanduser())}


def read_mat(
    path: Path, names: list[str], transpose: bool | None, reading: Reading
) -> tuple[pa.Table, dict[str, list[str]]]:
    """The table, and the columns that each variable became."""
    shapes = list_variables(path)
    listing = ", ".join(f"{name} ({'x'.join(map(str, shape))})" for name, shape in shapes.items())
    names = names or _usual_variables(shapes)
    if not names or not set(names) <= set(shapes):
        raise ValueError(f"{path.name} holds {listing}; choose among these with variables=.")
    loaded = _load(scipy.io.loadmat, path, variable_names=names)
    arrays = {name: _matrix(name, loaded[name]) for name in names}

    # The number of samples is a length that every variable has; of two such, the greater.
    axes = slice(None) if transpose is None else slice(int(transpose), int(transpose) + 1)
    shared = set.intersection(*(set(array.shape[axes]) for array in arrays.values()))
    n = max(shared, default=0)
    if not n or (n == 1 and transpose is None and len(arrays) > 1):
        raise ValueError(
            f"{' and '.join(arrays)} differ in their number of samples; "
            f"choose among {listing} with variables=, or set transpose=."
        )
    if transpose is None:  # a square matrix lies as the others do
        transpose = any(array.shape[0] != n for array in arrays.values())
    columns, stems = [], []
    for name, array in arrays.items():
        across = array.shape[1] == n and (transpose or array.shape[0] != n)
        features = array if across else array.T
        if len(features) > _MOST_COLUMNS:
            raise ValueError(f"{name} would make {len(features):,} columns; set transpose=.")
        columns += [pa.array(feature) for feature in features]
        stems += [
            (name, f"{name}{j + 1}" if len(features) > 1 else name) for j in range(len(features))
        ]
        reading.notes.append(f"{name} has {n} samples, in {'columns' if across else 'rows'}.")
    if others := [name for name in shapes if name not in arrays]:
        reading.notes.append(f"Variables not read: {', '.join(others)}.")
    labels = clean_names([label for _, label in stems], reading)
    made: dict[str, list[str]] = {name: [] for name in arrays}
    for (name, _), label in zip(stems, labels, strict=True):
        made[name].append(label)
    reading.rows, reading.axis = np.arange(1, n + 1), "sample"
    return pa.table(columns, names=labels), made


def _load(read: Callable[..., Any], path: Path, **options: Any) -> Any:
    from bpxp.matlab.elements import checked  # only such files need that package

    with damaged(path, Exception):  # which SciPy shows as almost any kind
        return read(checked(path.read_bytes()), **options)


def _usual_variables(shapes: dict[str, tuple[int, ...]]) -> list[str]:
    """The only array, or inputs and targets under their customary names."""
    arrays = [name for name, shape in shapes.items() if np.prod(shape) > 1]
    folded = {name.lower(): name for name in arrays}
    for pair in map(str.split, USUAL_PAIRS):
        if set(pair) <= set(folded):
            return [folded[name] for name in pair]
    return arrays if len(arrays) == 1 else []


def _matrix(name: str, array: Any) -> np.ndarray:
    if scipy.sparse.issparse(array):
        if np.prod(array.shape, dtype=float) > _MOST_SPARSE:
            raise ValueError(f"{name} is too large for a table; give it to an estimator as it is.")
        array.tocsc().check_format()  # making it dense checks no index
        array = array.toarray()
    if array.dtype.kind == "U":  # a char matrix: one string for each row
        return array[:, None]
    if array.dtype == object and all(np.size(cell) <= 1 for cell in array.flat):  # a cell array
        cells = [str(np.ravel(cell)[0]) if np.size(cell) else "" for cell in array.flat]
        array = np.reshape(cells, array.shape)
    if array.ndim != 2 or array.dtype.kind not in "biufU":
        raise ValueError(f"{name} is not a matrix of real numbers or words; save it as one.")
    return array if array.dtype.kind == "U" else array.astype(float)
