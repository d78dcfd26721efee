"""X, y and sample_weight as scikit-learn's conventions take them, with its errors."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from bpxp.backend import to_numpy
from bpxp.data.arrays import dense
from bpxp.evaluation.rows import labels_of
from bpxp.fitted.cells import cells_of
from bpxp.fitted.frames import as_table

_DENSE_COLUMNS, _DENSE_CELLS = 256, 1 << 21  # a sparse matrix up to both is treated as dense


def table(x: Any) -> Any:
    """A DataFrame, CSR array or two-dimensional array, with at least one row and column."""
    if type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype.kind in "fiub":
        return x
    if hasattr(x, "columns") and 0 not in x.shape:
        return x
    x = check_array(as_table(x), "csr", dtype=None, ensure_all_finite=False, input_name="X")
    if not sparse.issparse(x):
        return x
    small = x.shape[1] <= _DENSE_COLUMNS and x.shape[0] * x.shape[1] <= _DENSE_CELLS
    return x.toarray() if small else sparse.csr_array(x)


def targets(y: Any, shape: tuple[int, int]) -> np.ndarray:
    """y as an array with a row for each of a table of this shape."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = blanks_for_masked(y)
    if y.ndim not in (1, 2) or len(y) != shape[0] or not y.size:
        hint = "Each needs one row a sample."
        if shape[1] in y.shape or shape[0] in y.shape:
            hint = "If samples are in columns, pass the transpose (.T), which fits."
        raise ValueError(
            f"Found inconsistent numbers of samples: X has shape {shape} and y {y.shape}. {hint}"
        )
    return y


def blanks_for_masked(y: Any) -> np.ndarray:
    if np.ma.is_masked(y):
        return np.where(y.mask, np.nan, y.data) if y.dtype.kind in "fiub" else as_table(y)
    return to_numpy(dense(y))


def weights(weight: Any, rows: int) -> np.ndarray:
    weight = to_numpy(weight).astype(float)
    if weight.shape not in ((), (rows,)):
        raise ValueError(f"sample_weight has shape {weight.shape}; it needs ({rows},).")
    if not (np.isfinite(weight).all() and weight.min() >= 0):
        raise ValueError("Sample and class weights must be finite and not negative.")
    if not weight.any():
        raise ValueError("The weight of every row is zero. At least one must be positive.")
    return np.full(rows, weight)


def groups(given: Any, rows: int, kept: np.ndarray) -> np.ndarray:
    """Labels for the rows that are `kept`, from names of any kind for all of them."""
    names = np.asarray(as_table(given))
    if names.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"groups has shape {names.shape}; it needs ({rows},): a name for each row."
        )
    cells, numbers = cells_of(names.ravel().astype(object))[kept].tolist(), dict[Any, int]()
    if None in cells:  # taken for rows of their own, they might be tested on their twins
        row = kept[cells.index(None)]
        raise ValueError(
            f"groups is blank in row {row}. If each name is typed only on its first "
            "row, fill it down, as with pandas' ffill(). Give a lone row a name of its own."
        )
    labels = labels_of([numbers.setdefault(name, i) for i, name in enumerate(cells)])
    if not labels.any():
        raise ValueError("Every row is in one group, so none can be held out. Leave groups out.")
    return labels
