"""What happens to data on its way into a net and out of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.backend import to_numpy
from bpxp.common import checks
from bpxp.data.arrays import numeric
from bpxp.fitted.inputs import moments
from bpxp.fitted.transforms import Rescaled, Scaled

STEPS = ("removeconstantrows", "mapminmax", "mapstd", "fixunknowns")
USUAL_STEPS = STEPS[:2]
_LEVELS = {"ymin": -1.0, "ymax": 1.0, "ymean": 0.0, "ystd": 1.0}


@dataclass(frozen=True)
class Processing:
    """Any chain of processing steps, as one: z = (x[:, keep] - offset) * gain + level."""

    keep: np.ndarray
    offset: np.ndarray
    gain: np.ndarray
    level: np.ndarray
    constants: np.ndarray  # one for each column of x, used where that column is not kept
    names: tuple[str, ...] = ()  # of the columns of x, if it was a DataFrame

    @classmethod
    def none(cls, size: int) -> Processing:
        zeros = np.zeros(checks.whole("The number of inputs or outputs", size))
        return cls(np.arange(size), zeros, zeros + 1, zeros, zeros)

    @classmethod
    def fitted(
        cls, name: str, x: np.ndarray, steps: tuple[str, ...], names: tuple[str, ...]
    ) -> Processing:
        """These steps, set by x. fixunknowns changes nothing: rows with NaN are left out."""
        low, high = np.fmin.reduce(x), np.fmax.reduce(x)
        if np.isnan(low).any():
            raise ValueError(f"Column {np.isnan(low).argmax()} of {name} is all NaN. Leave it out.")
        if not (high > low).any():
            raise ValueError(f"Every column of {name} is constant, so there is nothing to learn.")
        whole = cls.none(len(low))
        for step in steps:
            if step == "removeconstantrows":
                z, varies = whole.apply(low[None])[0], (high > low)[whole.keep]
                whole = whole.then(
                    step, {"keep": 1 + np.flatnonzero(varies), "constants": z[~varies]}
                )
            elif step != "fixunknowns":
                whole = whole.then(step, settings_for(step, whole.apply(x)) | _LEVELS)
        return replace(whole, names=names)

    def unscaled(self) -> Processing:
        zeros = np.zeros(len(self.keep))
        return replace(self, offset=zeros, gain=zeros + 1, level=zeros)

    @property
    def steps(self) -> tuple[str, ...]:
        """Those that would set it again, as far as it shows."""
        return USUAL_STEPS if self.scales else USUAL_STEPS[:1]

    @property
    def size(self) -> int:
        return len(self.constants)

    @property
    def scales(self) -> bool:
        return not np.allclose([self.gain - 1, self.offset - self.level], 0)

    def read(self, name: str, values: Any) -> np.ndarray:
        """A `table` of these columns. A DataFrame's are found by name, if they had names."""
        if self.names and hasattr(values, "columns") and column_names(values):
            if missing := [each for each in self.names if each not in values.columns]:
                raise ValueError(
                    f"{name} lacks the columns {missing}. To go by position, pass an array."
                )
            values = values[list(self.names)]
        return table(name, values, self.size)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return (x[:, self.keep] - self.offset) * self.gain + self.level

    def forward(self) -> Scaled:
        """`apply` as a transform. Training keeps to MATLAB's own order of the arithmetic."""
        return Scaled(self.keep, self.offset - self.level / self.gain, 1 / self.gain, None)

    def backward(self) -> Rescaled:
        """From z to every column of x, the constant ones too."""
        columns, offset, scale = (
            np.zeros(self.size, int),
            self.constants.copy(),
            np.zeros(self.size),
        )
        columns[self.keep], scaled = np.arange(len(self.keep)), self.forward()
        offset[self.keep], scale[self.keep] = scaled.centre, scaled.scale
        return Rescaled(columns, offset, scale)

    def reverse(self, z: np.ndarray) -> np.ndarray:
        x = np.tile(self.constants, (len(z), 1))
        x[:, self.keep] = (z - self.level) / self.gain + self.offset
        return x

    def labels(self, letter: str) -> list[str]:
        return list(self.names) or [f"{letter}{i + 1}" for i in range(self.size)]

    def then(self, function: str, settings: Mapping[str, Any]) -> Processing:
        """This followed by one of MATLAB's steps, given its settings, with indices from 1."""
        nothing_unknown = function == "fixunknowns" and not np.size(settings.get("unknown", 1))
        if nothing_unknown or np.any(settings.get("no_change", False)):
            return self
        if function == "removeconstantrows":
            keep, z = np.ravel(settings["keep"]).astype(int) - 1, np.zeros((1, len(self.keep)))
            z[0, np.delete(np.arange(z.size), keep)] = np.ravel(settings.get("constants", np.nan))
            kept = (part[keep] for part in (self.keep, self.offset, self.gain, self.level))
            return Processing(*kept, constants=self.reverse(z)[0])  # type: ignore[misc]
        if function not in ("mapminmax", "mapstd"):
            raise ValueError(
                f"The processing function {function!r} is not supported, only mapminmax, mapstd "
                "and removeconstantrows."
            )
        level = np.ravel(settings["ymin" if function == "mapminmax" else "ymean"])
        if "gain" in settings:
            offset, gain = np.ravel(settings["xoffset"]), np.ravel(settings["gain"])
        else:
            if function == "mapminmax":
                start, high, top = (np.ravel(settings[name]) for name in ("xmin", "xmax", "ymax"))
                before, after = high - start, top - level
            else:
                start, before, after = (np.ravel(settings[s]) for s in ("xmean", "xstd", "ystd"))
            varies = before > 0  # a constant row passes unchanged
            offset, gain = np.where(varies, start, level), after / np.where(varies, before, after)
        offset = self.offset + (offset - self.level) / self.gain
        return replace(self, offset=offset, gain=self.gain * gain, level=level + 0 * gain)


def settings_for(function: str, x: np.ndarray) -> dict[str, np.ndarray]:
    """What mapminmax or mapstd learns of each column."""
    if function == "mapminmax":
        return {"xmin": np.fmin.reduce(x), "xmax": np.fmax.reduce(x)}
    (mean, deviation), n = moments(x, None), (~np.isnan(x)).sum(axis=0)
    return {"xmean": mean, "xstd": deviation * np.sqrt(n / np.maximum(n - 1, 1))}


def column_names(values: Any) -> tuple[str, ...]:
    """Those of a DataFrame or Series, if they are distinct texts."""
    names = tuple(getattr(values, "columns", [getattr(values, "name", None)]))
    usable = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return tuple(map(str, names)) if usable else ()


def _numbers(name: str, values: Any) -> np.ndarray:
    """As float64 on the host. NaN marks a missing value."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    elif hasattr(values, "isna") and np.asarray(values).dtype == object:  # it may hold pandas' NA
        values = np.where(values.isna(), np.nan, np.asarray(values))
    return np.asarray(to_numpy(numeric(name, values)), float)


def table(name: str, values: Any, columns: int | None = None) -> np.ndarray:
    """Samples that are given in rows."""
    x = _numbers(name, values)
    x = x.reshape(-1, 1) if x.ndim < 2 and columns in (None, 1) else x
    if x.ndim != 2 or not x.size or columns not in (None, x.shape[1]):
        remedy = "Put one sample in each row."
        if x.shape[:1] == (columns,):
            fits = f"{name}.T" if x.ndim == 2 else f"{name}[None, :]"
            remedy = f"Methods take samples in rows, the transpose of sim's layout: {fits} fits."
        wanted = f", but the net takes {columns} columns" if columns else ""
        raise ValueError(f"{name} has shape {x.shape}{wanted}. {remedy}")
    if np.isinf(x).any():
        row = np.isinf(x).any(axis=1).argmax()
        raise ValueError(f"{name} holds infinity in sample {row}. Use NaN for a missing value.")
    return x


def in_columns(name: str, values: Any, rows: int | None = None) -> np.ndarray:
    """Samples that are given in columns, as a `table`. A vector is a row, if that can be meant."""
    x = _numbers(name, values)
    if x.ndim < 2:
        x = x.reshape(-1, 1) if x.size == rows else x.reshape(1, -1)
    if x.ndim != 2 or not x.size or rows not in (None, len(x)):
        wanted = f", but needs {rows} rows" if rows else ""
        fits = f": {name}.T fits" if x.shape[1:] == (rows,) else ""
        raise ValueError(
            f"{name} has shape {x.shape}{wanted}. Functions take samples in columns{fits}."
        )
    return table(name, x.T)


def check_columns(x: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two tables from `in_columns`, if they can be of the same samples."""
    if len(x) != len(t) or len(x) < x.shape[1] == t.shape[1]:
        raise ValueError(
            f"x has shape {x.T.shape} and t {t.T.shape}. Functions take samples in columns: if "
            "they are in rows, pass the transpose (.T)."
        )
    return x, t


def tables(x: Any, t: Any) -> tuple[np.ndarray, np.ndarray]:
    x, t = table("x", x), table("t", t)
    if len(x) != len(t):
        raise ValueError(
            f"x has shape {x.shape} and t {t.shape}, but each needs one row a sample. If samples "
            "are in columns, as in MATLAB, pass the transpose (.T)."
        )
    return x, t
