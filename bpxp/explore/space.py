"""The settings that a question ranges over, as rows of the model's own matrix."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.stats import qmc

from bpxp.data.arrays import dense, some_rows
from bpxp.explore.constraints import Linear, kept_in_training, linear
from bpxp.fitted import FittedModel, Schema, cells
from bpxp.fitted.intervals import Intervals, Separate
from bpxp.fitted.spelling import TRUTH, fold

_MOST_RUNS = 2000  # that stand for the training rows
_PROJECTIONS = 100


def position(name: Any, names: Sequence[str], what: str) -> int:
    """Of an input or output: by name, in any letter case, or else by number from 0."""
    for same in (str, fold):
        if found := [i for i, each in enumerate(names) if same(each) == same(str(name))]:
            return found[0]
    if type(name) is int and 0 <= name < len(names):
        return name
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose among {list(names[:20])}."
    raise ValueError(f"The model has no {what} {name!r}; {hint}")


def own_intervals(model: FittedModel) -> list[Intervals]:
    if isinstance(model.intervals, Separate):
        return [own for _, _, own in model.intervals.parts]
    return [model.intervals] if model.intervals else []


def runs_of(model: FittedModel, X: Any = None, most: int = _MOST_RUNS) -> np.ndarray | None:
    """Some rows of X; or else the training rows, which only a response surface keeps."""
    if X is not None:
        x = model.schema.read(X)
        return dense(x[np.sort(some_rows(x.shape[0], most))])
    kept = [each.posterior.rows for each in own_intervals(model) if each.posterior]
    return np.unique(np.vstack(kept), axis=0) if kept else None


def shown(schema: Schema, i: int, value: float) -> Any:
    """A cell of the matrix as the user would write it."""
    column = schema.columns[i]
    if np.isnan(value) or (column.kind == "category" and value < 0):
        return None
    if column.kind == "date":
        return np.datetime64(round(value * 86_400), "s")
    return column.categories[int(value)] if column.kind == "category" else float(value)


def as_table(schema: Schema, x: np.ndarray) -> Any:
    """Rows that `predict` takes: a DataFrame if the model has names, and else an array."""
    if all(column.kind == "number" for column in schema.columns):
        rows: Any = x
    else:
        rows = np.array([[shown(schema, i, v) for i, v in enumerate(row)] for row in x], object)
    if not (schema.named and find_spec("pandas")):
        return rows
    return import_module("pandas").DataFrame(rows.tolist(), columns=schema.names)


@dataclass(frozen=True)
class Space:
    schema: Schema
    low: np.ndarray
    high: np.ndarray  # equal to `low` for an input that is fixed, or NaN if it stays blank
    whole: np.ndarray  # which inputs are whole numbers or categories
    choices: Mapping[int, np.ndarray]  # for those that take only listed values
    constraints: tuple[Linear, ...] = ()

    @classmethod
    def of(
        cls,
        model: FittedModel,
        runs: np.ndarray | None = None,
        bounds: Any = None,
        fixed: Mapping[Any, Any] | None = None,
        whole: Iterable[Any] = (),
        constraints: Any = None,
    ) -> "Space":
        schema = model.schema if runs is None else model.schema.widened(runs)
        space = cls.within(schema, bounds, fixed, whole, _yes_or_no(model, runs))
        if constraints is None:
            return replace(space, constraints=tuple(kept_in_training(model, runs)))
        each = [constraints] if isinstance(constraints, str) else constraints
        return replace(space, constraints=tuple(linear(one, schema) for one in each))

    @classmethod
    def within(
        cls, schema: Schema, bounds: Any, fixed: Any, whole: Iterable[Any], yes_or_no: Any = False
    ) -> "Space":
        names, (low, high) = schema.names, schema.ranges.T.copy()
        is_whole = schema.is_category | yes_or_no
        is_whole[
            [position(n, names, "input") for n in ([whole] if isinstance(whole, str) else whole)]
        ] = True
        choices = {
            int(i): np.arange(len(schema.columns[i].categories), dtype=float)
            for i in np.flatnonzero(schema.is_category)
        }
        bounds = (
            bounds if bounds is None or isinstance(bounds, Mapping) else dict(enumerate(bounds))
        )
        held = {name: [value] for name, value in (fixed or {}).items()}
        for name, given in [*(bounds or {}).items(), *held.items()]:
            i = position(name, names, "input")
            given = list(given) if isinstance(given, list | tuple | set | np.ndarray) else [given]
            values = cells.read(np.array(given, object), schema.columns[i])
            if i in choices and (values == cells.UNKNOWN).any():
                known = list(schema.columns[i].categories[:20])
                raise ValueError(
                    f"{names[i]!r} has the categories {known}, and not all of {given}."
                )
            if i in choices or len(values) != 2:
                choices[i] = np.unique(values)
            else:
                low[i], high[i] = np.where(np.isnan(values), (low[i], high[i]), values)
        for i, values in choices.items():
            low[i], high[i], is_whole[i] = (
                (*values[[0, -1]], True) if len(values) else (np.nan, np.nan, True)
            )
        counted = is_whole & np.isin(np.arange(len(names)), list(choices), invert=True)
        low[counted], high[counted] = np.ceil(low[counted]), np.floor(high[counted])
        for i, name in enumerate(names):
            unused = schema.had_blanks[i] and np.isnan([low[i], high[i]]).all()
            if not (unused or i in choices or -np.inf < low[i] <= high[i] < np.inf):
                raise ValueError(
                    f"{name!r} cannot run from {low[i]:g} to {high[i]:g}. Give bounds=, the lower "
                    "first; or the rows X, to take their range."
                )
        return cls(schema, low, high, is_whole, {i: v for i, v in choices.items() if len(v) > 1})

    @cached_property
    def varies(self) -> np.ndarray:
        return self.high > self.low

    @cached_property
    def smooth(self) -> np.ndarray:
        """The positions of the inputs that vary continuously."""
        return np.flatnonzero(self.varies & ~self.whole)

    @cached_property
    def span(self) -> np.ndarray:
        return np.where(self.varies, self.high - self.low, 1.0)

    def from_unit(self, u: np.ndarray) -> np.ndarray:
        """Rows for points of the unit cube, each value of a whole number being equally likely."""
        x = self.low + u * self.span * self.varies
        x[:, self.whole] = np.minimum(self.low + np.floor(u * (self.span + 1)), self.high)[
            :, self.whole
        ]
        for i, values in self.choices.items():
            x[:, i] = values[np.minimum(u[:, i] * len(values), len(values) - 1).astype(int)]
        return x

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.nearest(self.from_unit(qmc.LatinHypercube(len(self.low), rng=rng).random(n)))

    def nearest(self, x: np.ndarray) -> np.ndarray:
        """Allowed rows near these. Some may still break a constraint."""
        x = np.clip(np.where(np.isnan(x), self.low, x), self.low, self.high)
        x[:, self.whole & self.varies] = np.round(x[:, self.whole & self.varies])
        for i, values in self.choices.items():
            x[:, i] = values[abs(x[:, [i]] - values).argmin(axis=1)]
        for _ in range(_PROJECTIONS if self.constraints else 0):
            for each in self.constraints:  # along the inputs that are not yet stopped by a bound
                excess = each.excess(x)[:, None]
                way = (
                    -np.sign(excess)
                    * each.coefficients
                    * self.span**2
                    * (self.varies & ~self.whole)
                )
                way *= np.where(way > 0, x < self.high, x > self.low)
                reach = abs(way @ each.coefficients)[:, None]
                x = np.clip(
                    x + way * abs(excess) / np.where(reach > 0, reach, 1), self.low, self.high
                )
            if self.violations(x).max() < 1e-12:
                break
        return x

    def violations(self, x: np.ndarray) -> np.ndarray:
        """(rows, constraints), each as a share of what the inputs' ranges can move it by."""
        each = [abs(c.excess(x)) / (abs(c.coefficients) @ self.span) for c in self.constraints]
        return np.array(each).reshape(-1, len(x)).T

    def distances(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Between every two rows, in ranges. Different categories are one range apart."""
        squares = np.zeros((len(a), len(b)))
        span = np.fmax(self.high - self.low, 0)
        span = np.where(span > 0, span, np.ptp(self.schema.ranges, axis=1))
        for i in np.flatnonzero((span > 0) | self.schema.is_category):
            apart = np.nan_to_num(a[:, [i]] - b[:, i])
            squares += (
                apart != 0 if self.schema.columns[i].kind == "category" else (apart / span[i]) ** 2
            )
        return np.sqrt(squares)

    def by_name(self, row: np.ndarray) -> dict[str, Any]:
        values = {name: shown(self.schema, i, row[i]) for i, name in enumerate(self.schema.names)}
        counted = (
            name for name, whole in zip(values, self.whole & self.varies, strict=True) if whole
        )
        return values | {
            n: int(values[n]) for n in counted if type(values[n]) is float and values[n] % 1 == 0
        }


def _yes_or_no(model: FittedModel, runs: np.ndarray | None) -> np.ndarray:
    """The columns that held nothing but 0 and 1."""
    marked = np.array([column.unit == TRUTH for column in model.columns])
    if runs is not None:
        marked |= (np.isin(runs, (0, 1)) | np.isnan(runs)).all(axis=0)
    for extent in filter(None, (each.extent for each in own_intervals(model))):
        marked |= (extent.gaps[:, :1].reshape(2, -1).T == (0, 1)).all(axis=1) & (
            model.schema.ranges == (0, 1)
        ).all(axis=1)
    return marked
