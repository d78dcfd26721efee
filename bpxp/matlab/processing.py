"""What happens to data on its way into a net and out of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.backend import to_numpy
from bpxp.common import checks
from bpxp.data.arrays import numeric
from bpxp.fitted.transforms import Rescaled, Scaled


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
    def none(cls, size: int) -> "Processing":
        zeros = np.zeros(checks.whole("The number of inputs or outputs", size))
        return cls(np.arange(size), zeros, zeros + 1, zeros, zeros)

    @classmethod
    def fitted(cls, name: str, x: np.ndarray, scale: bool, names: tuple[str, ...]) -> "Processing":
        """removeconstantrows, and then mapminmax if `scale`."""
        low, high = np.fmin.reduce(x), np.fmax.reduce(x)
        if np.isnan(low).any():
            raise ValueError(f"Column {np.isnan(low).argmax()} of {name} is all NaN. Leave it out.")
        varies = high > low
        if not varies.any():
            raise ValueError(f"Every column of {name} is constant, so there is nothing to learn.")
        removal = {"keep": 1 + np.flatnonzero(varies), "constants": low[~varies]}
        kept = cls.none(len(low)).then("removeconstantrows", removal)
        ranges = {"xmin": low[varies], "xmax": high[varies], "ymin": -1.0, "ymax": 1.0}
        return replace(kept.then("mapminmax", ranges) if scale else kept, names=names)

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

    def then(self, function: str, settings: Mapping[str, Any]) -> "Processing":
        """This followed by one of MATLAB's steps, given its settings, with indices from 1."""
        if np.any(settings.get("no_change", False)):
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


def column_names(values: Any) -> tuple[str, ...]:
    """Those of a DataFrame or Series, if they are distinct texts."""
    names = tuple(getattr(values, "columns", [getattr(values, "name", None)]))
    usable = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return tuple(map(str, names)) if usable else ()


def table(name: str, values: Any, columns: int | None = None) -> np.ndarray:
    """Samples in rows, as float64 on the host. NaN marks a missing value."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    elif hasattr(values, "isna") and np.asarray(values).dtype == object:  # it may hold pandas' NA
        values = np.where(values.isna(), np.nan, np.asarray(values))
    x = np.asarray(to_numpy(numeric(name, values)), float)
    x = x.reshape(-1, 1) if x.ndim < 2 and columns in (None, 1) else x
    if x.ndim != 2 or not x.size or columns not in (None, x.shape[1]):
        remedy = "Put one sample in each row."
        if x.shape[:1] == (columns,):
            fits = f"{name}.T" if x.ndim == 2 else f"{name}[None, :]"
            remedy = f"Samples go in rows, the transpose of MATLAB's layout: {fits} fits."
        wanted = f", but the net takes {columns} columns" if columns else ""
        raise ValueError(f"{name} has shape {x.shape}{wanted}. {remedy}")
    if np.isinf(x).any():
        row = np.isinf(x).any(axis=1).argmax()
        raise ValueError(f"{name} holds infinity at row {row}. Use NaN for a missing value.")
    return x


def tables(x: Any, t: Any) -> tuple[np.ndarray, np.ndarray]:
    x, t = table("x", x), table("t", t)
    if len(x) != len(t):
        raise ValueError(
            f"x has shape {x.shape} and t {t.shape}, but each needs one row a sample. If samples "
            "are in columns, as in MATLAB, pass the transpose (.T)."
        )
    return x, t
