"""Checks of users' arrays, with errors that name the row, the cause and the remedy."""

import math
from typing import Any

import array_api_compat as compat
import numpy as np

from bpxp.backend import Array, beside, namespace, to_numpy

_PLAIN = {np.dtype(name) for name in ("float32", "float64", "int64")}
_QUICK_CHECK_UP_TO = 10_000  # numbers; for more, BLAS would wake threads that then spin


def numeric(name: str, values: Any) -> Array:
    """An array of real numbers, left on its own device if it has one."""
    if type(values) is np.ndarray and values.dtype in _PLAIN:
        return values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill them in, or drop those rows.")
    if not isinstance(values, np.ndarray | np.generic) and compat.is_array_api_obj(values):
        values = values.detach() if compat.is_torch_array(values) else values
        if not namespace(values).isdtype(values.dtype, "complex floating"):
            return values
    try:
        values = to_numpy(values)
        if values.dtype.kind == "O" or values.dtype.char in "eg" or not values.dtype.isnative:
            values = values.astype(float)
    except (TypeError, ValueError) as error:
        problem = str(error)
    else:
        if values.dtype.kind in "biuf":
            return values
        problem = f"its dtype is {values.dtype}"
    raise ValueError(
        f"{name} must be a rectangular array of real numbers ({problem}). MLPClassifier and "
        "MLPRegressor take text, categories and blanks."
    )


def is_sparse(values: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices, without importing SciPy to ask."""
    return hasattr(values, "tocsr")


def dense(values: Any) -> Array:
    return values.toarray() if is_sparse(values) else values


def extremes(name: str, values: Array, first_row: int = 0) -> tuple[float, float]:
    """The least and greatest value, which must be finite. It makes no large temporary."""
    xp = namespace(values)
    if values.dtype == xp.bool:
        return 0.0, 1.0
    with beside(values):
        ends = (values.min(), values.max()) if xp is np else (xp.min(values), xp.max(values))
        low, high = map(float, ends)
    if not (math.isfinite(low) and math.isfinite(high)):
        row, *column = np.argwhere(~np.isfinite(host := to_numpy(values)))[0]
        where = f"row {first_row + row}" + "".join(f", column {c}" for c in column)
        kind = "NaN" if np.isnan(host[row, *column]) else "infinity"
        raise ValueError(
            f"{name} holds {kind} at {where}. Drop or fill in such rows; MLPClassifier and "
            "MLPRegressor fill in blank inputs themselves."
        )
    return low, high


def check_values(name: str, values: Array, dtype: str, first_row: int = 0) -> None:
    """Refuse NaN, infinity, and what the dtype cannot hold."""
    plain = type(values) is np.ndarray and values.flags.c_contiguous and values.dtype.kind == "f"
    if plain and values.size <= _QUICK_CHECK_UP_TO and np.vdot(values, values) < 3e38:
        return
    check_range(name, *extremes(name, values, first_row), dtype)


def check_range(name: str, low: float, high: float, dtype: str) -> None:
    if dtype == "float32" and max(-low, high) > 3.4e38:
        raise ValueError(
            f"{name} reaches {max(low, high, key=abs):.3g}, beyond float32. Scale it, or use "
            "dtype='float64'."
        )


def check_inputs(shape: tuple[int, ...], n_inputs: int) -> None:
    if len(shape) == 2 and shape[1] == n_inputs:
        return
    remedy = "Put one sample in each row."
    if len(shape) == 2 and shape[0] == n_inputs:
        remedy = "Its transpose fits: pass x.T, with one sample in each row."
    elif shape == (n_inputs,):
        remedy = "For a single sample, pass x[None, :]."
    raise ValueError(
        f"x has shape {tuple(shape)} but the network takes {n_inputs} inputs. {remedy}"
    )


def some_rows(n: int, most: int, seed: int = 0) -> np.ndarray:
    """The positions of up to so many of n rows, drawn at random but the same every time."""
    return np.random.default_rng(seed).permutation(n)[:most]
