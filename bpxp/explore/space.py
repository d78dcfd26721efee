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
from bpxp.fitted import Column, FittedModel, Schema, cells
from bpxp.fitted.intervals import Intervals, Separate
from bpxp.fitted.spelling import TRUTH, fold

_MOST_RUNS = 2000  # that stand for the training rows
_PROJECTIONS = 100


def position(name: Any, names: Sequence[str], what: str) -> int:
    """Of an input or output: by name, in any letter case, or else by number from 0."""
    for same in (str, fold):
        if found := [i for i, each in enumerate(names) if same(each) == same(str(name))]:
            return found[0]
    numbered = any(each.isdecimal() for each in names) and what == "output"  # as classes may be
    if type(name) is int and 0 <= name < len(names) and not numbered:
        return name
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose among {list(names[:20])}."
    raise ValueError(f"The model has no {what} {name!r}; {hint}")


def listed(given: Any) -> list[Any]:
    """One thing or several, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _values(column: Column, given: list[Any]) -> np.ndarray:
    try:
        values = cells.read(np.array(given, object).reshape(len(given)), column)
    except ValueError:
        raise ValueError(f"{column.name!r} takes {column.kind}s, and not {given}.") from None
    if column.kind == "category" and (values == cells.UNKNOWN).any():
        known = list(column.categories[:20])
        raise ValueError(f"{column.name!r} has the categories {known}, and not all of {given}.")
    return values


def own_intervals(model: FittedModel) -> list[Intervals]:
    if isinstance(model.intervals, Separate):
        return [own for _, _, own in model.intervals.parts]
    return [model.intervals] if model.intervals else []


def runs_of(model: FittedModel, X: Any = None, most: int = _MOST_RUNS) -> np.ndarray | None:
    """Some rows of X; or else the training rows, which only a response surface keeps."""
    if X is not None:
        if not (x := model.schema.read(X)).shape[0]:
            raise ValueError("X has no rows. Give the training rows, or leave it out.")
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
    ) -> Space:
        schema = model.schema if runs is None else model.schema.widened(runs)
        space = cls.within(schema, bounds, fixed, whole, _yes_or_no(model, runs))
        own = [linear(text, schema) for text in listed(constraints)]
        replaced = [each.coefficients != 0 for each in own if each.low == each.high]
        kept = [
            each
            for each in (kept_in_training(model, runs) if own or constraints is None else ())
            if not any(np.array_equal(each.coefficients != 0, inputs) for inputs in replaced)
        ]
        return replace(space, constraints=(*own, *kept))

    @classmethod
    def within(
        cls, schema: Schema, bounds: Any, fixed: Any, whole: Any, yes_or_no: Any = False
    ) -> Space:
        names, (low, high) = schema.names, schema.ranges.T.copy()
        is_whole = schema.is_category | yes_or_no
        is_whole[[position(name, names, "input") for name in listed(whole)]] = True
        categories = np.flatnonzero(schema.is_category).tolist()
        choices = {i: np.arange(len(schema.columns[i].categories), dtype=float) for i in categories}
        bounds = bounds if isinstance(bounds, Mapping) else dict(enumerate(listed(bounds)))
        held = {name: [value] for name, value in (fixed or {}).items()}
        for name, given in [*bounds.items(), *held.items()]:
            i = position(name, names, "input")
            values = _values(schema.columns[i], listed(given) or [None])
            if i in choices or len(values) != 2:
                choices[i] = np.unique(values)
            else:
                low[i], high[i] = np.where(np.isnan(values), (low[i], high[i]), values)
        low[is_whole], high[is_whole] = np.ceil(low[is_whole]), np.floor(high[is_whole])
        for i, values in choices.items():
            low[i], high[i] = values[[0, -1]] if len(values) else (np.nan, np.nan)
            is_whole[i] = True
        for i, name in enumerate(names):
            unknown = np.isnan([low[i], high[i]]).all()
            if i in choices or (unknown and schema.had_blanks[i]):
                continue
            if unknown:
                raise ValueError(
                    f"The model keeps no range for {name!r}. Give the training rows X."
                )
            if not -np.inf < low[i] <= high[i] < np.inf:
                raise ValueError(
                    f"{name!r} cannot run from {low[i]:g} to {high[i]:g}. Give both its bounds, "
                    "the lower first."
                )
        return cls(schema, low, high, is_whole, {i: v for i, v in choices.items() if len(v) > 1})

    @cached_property
    def counted(self) -> np.ndarray:
        """Which inputs take any whole number in a range."""
        return self.whole & self.varies & ~np.isin(np.arange(len(self.low)), list(self.choices))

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
        for i, values in self.choices.items():
            x[:, i] = values[abs(x[:, [i]] - values).argmin(axis=1)]
        smooth = self.varies & ~self.whole
        if self.counted.any():
            x = self.projected(x, smooth | self.counted)
            x[:, self.counted] = np.round(x[:, self.counted])
        x = self.projected(x, smooth)
        for each in self.constraints:  # what rounding has left over goes to whole numbers in turn
            for i in np.flatnonzero(self.counted & (each.coefficients != 0)).tolist():
                steps = np.round(each.excess(x) / each.coefficients[i], 6)
                steps = np.sign(steps) * np.ceil(abs(steps))
                x[:, i] = np.clip(x[:, i] - steps, self.low[i], self.high[i])
        return x

    def projected(self, x: np.ndarray, movable: np.ndarray) -> np.ndarray:
        """Onto each constraint in turn, along those movable inputs that no bound has stopped."""
        for _ in range(_PROJECTIONS if self.constraints else 0):
            for each in self.constraints:
                excess = each.excess(x)[:, None]
                way = -np.sign(excess) * each.coefficients * self.span**2 * movable
                way *= np.where(way > 0, x < self.high, x > self.low)
                reach = abs(way @ each.coefficients)[:, None]
                moved = x + way * abs(excess) / np.where(reach > 0, reach, 1)
                x = np.clip(moved, self.low, self.high)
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
