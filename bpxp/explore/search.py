"""The least of a cost over a `Space`: batched evolution finds the basins, SciPy their floors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bpxp.explore.space import Space
from bpxp.fitted import FittedModel

Merit = Callable[[np.ndarray], np.ndarray]  # of each row; lower is better
TOLERANCE = 1e-7  # of a constraint, as a share of its scale
_PENALTY = 1e3  # for each such share that a row breaks one by
_GENERATIONS, _PARENTS, _CHILDREN = 6, 48, 256
_STARTS, _APART = 12, 0.1  # for the gradients, at least so many ranges from one another
_LEVELS, _SCANS = 24, 4  # along each input, from the best row
_LOW_DECADES = np.geomspace(1e-9, 0.03, 24)  # of a range, since even levels skip all the low doses


class Limit(NamedTuple):
    output: int
    low: float
    high: float


def evolved(merit: Merit, space: Space, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """These rows and their descendants, the best first."""
    values = merit(x)
    for generation in range(_GENERATIONS):
        parents = x[np.argsort(values)[:_PARENTS]]
        a, b, c = parents[rng.integers(len(parents), size=(3, _CHILDREN))]
        # Each cell may be drawn afresh (a bound as often as not), or be nudged or differenced.
        fresh = space.from_unit(np.clip(rng.uniform(-0.25, 1.25, a.shape), 0, 1))
        nudged = a + rng.normal(0, 0.2 / (1 + generation), a.shape) * space.span
        changed = rng.random(a.shape) < max(0.25, 1 / max(1, space.varies.sum()))
        ways = [np.where(changed, other, a) for other in (fresh, nudged, b)] + [a + b - c]
        children = space.nearest(np.array(ways)[np.arange(_CHILDREN) % 4, np.arange(_CHILDREN)])
        x, values = np.vstack([x, children]), np.append(values, merit(children))
    return x[np.argsort(values, kind="stable")]


def scanned(merit: Merit, space: Space, row: np.ndarray) -> np.ndarray:
    """The best of the rows that differ from this in one input, and of all those changes at once."""
    even = np.linspace(0, 1, max([_LEVELS, *map(len, space.choices.values())]))
    levels = space.from_unit(np.outer(np.append(even, _LOW_DECADES), np.ones(len(row))))
    columns = np.flatnonzero(space.varies)
    tried = np.vstack([row, *(np.where(np.arange(len(row)) == i, levels, row) for i in columns)])
    values = merit(tried := space.nearest(tried))
    each, together = values[1:].reshape(len(columns), len(levels)), row.copy()
    better = each.min(axis=1) < values[0]
    together[columns[better]] = levels[each.argmin(axis=1), columns][better]
    finalists = np.vstack([tried[values.argmin()], space.nearest(together[None])])
    return finalists[merit(finalists).argmin()]


@dataclass(frozen=True)
class Search:
    model: FittedModel
    space: Space
    cost: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # of answers, and its slope by each
    limits: Sequence[Limit]
    scale: np.ndarray  # of each output

    def violations(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(rows, the constraints and then the limits)."""
        each = [
            abs(y[:, j] - np.clip(y[:, j], low, high)) / self.scale[j]
            for j, low, high in self.limits
        ]
        return np.column_stack([self.space.violations(x), *each])

    def merit(self, x: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
        y = self.model.answers(x) if y is None else y
        broken = np.maximum(self.violations(x, y) - TOLERANCE / 2, 0).sum(axis=1)
        return np.nan_to_num(self.cost(y)[0] + _PENALTY * broken + (broken > 0), nan=np.inf)

    def finalists(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A few polished rows from these, the best first."""
        starts = self._spread_out(evolved(self.merit, self.space, x, rng))
        if not (self.limits or self.space.constraints):
            starts = self.ranked(np.vstack([starts, self._descended(starts, 25)]))
        rows = self.ranked(np.array([self.polished(row) for row in self._spread_out(starts)[:3]]))
        for _ in range(_SCANS if self.space.varies.any() else 0):
            moved = scanned(self.merit, self.space, rows[0])
            if np.diff(self.merit(np.array([moved, rows[0]])))[0] < TOLERANCE:
                break
            rows = np.vstack([self.polished(moved), rows])
        return rows

    def ranked(self, x: np.ndarray) -> np.ndarray:
        return x[np.argsort(self.merit(x), kind="stable")]

    def polished(self, row: np.ndarray) -> np.ndarray:
        if (
            counted := self.space.counted & (self.space.span > 1)
        ).any():  # first as if they were not
            relaxed = replace(self, space=replace(self.space, whole=self.space.whole & ~counted))
            row = self.ranked(np.vstack([row, self.space.nearest(relaxed.polished(row)[None])]))[0]
        constrained = self.limits or self.space.constraints
        found = self._within_limits(row) if constrained else self._descended(row[None], 40)
        return self.ranked(np.vstack([row, self.space.nearest(found)]))[0]

    def _spread_out(self, ranked: np.ndarray) -> np.ndarray:
        ranked, kept = ranked[: 50 * _STARTS], list[np.ndarray]()
        while len(ranked) and len(kept) < _STARTS:
            kept.append(ranked[0])
            ranked = ranked[self.space.distances(ranked, ranked[:1])[:, 0] > _APART]
        return np.array(kept)

    def _moved(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The rows, with their continuous inputs at these points of the unit cube."""
        x, space, free = x.copy(), self.space, self.space.smooth
        x[:, free] = space.low[free] + u.reshape(len(x), -1) * space.span[free]
        return x

    def _unit(self, x: np.ndarray) -> np.ndarray:
        return ((x - self.space.low) / self.space.span)[:, self.space.smooth].ravel()

    def _answers(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With their gradients in the unit cube."""
        return self.model.answers(x), (self.model.gradients(x) * self.space.span)[
            ..., self.space.smooth
        ]

    def _descended(self, x: np.ndarray, calls: int) -> np.ndarray:
        """All the rows at once, as one sum: a call then costs hardly more than for one."""

        def objective(u: np.ndarray) -> tuple[float, np.ndarray]:
            y, gradients = self._answers(self._moved(x, u))
            cost, slopes = self.cost(y)
            return cost.sum(), np.einsum("ro,roi->ri", slopes, gradients).ravel()

        if not (start := self._unit(x)).size:
            return x
        options = {"maxfun": calls, "maxls": 8, "ftol": 1e-13, "gtol": 1e-9}
        found = minimize(
            objective, start, (), "L-BFGS-B", True, bounds=[(0, 1)] * len(start), options=options
        )
        return self._moved(x, found.x)

    def _within_limits(self, row: np.ndarray) -> np.ndarray:
        space, x = self.space, row[None]
        movable = [c for c in space.constraints if c.coefficients[space.smooth].any()]
        a = np.array([c.coefficients for c in movable]).reshape(-1, len(row))
        outputs = [limit.output for limit in self.limits]
        size = np.append(abs(a) @ space.span, self.scale[outputs])
        low, high = np.array([each[1:3] for each in [*movable, *self.limits]]).reshape(-1, 2).T
        equal = low == high
        above, below = np.isfinite(low) & ~equal, np.isfinite(high) & ~equal

        @lru_cache(1)
        def at(u: tuple[float, ...]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
            y, gradients = self._answers(moved := self._moved(x, np.array(u)))
            cost, slopes = self.cost(y)
            values = np.append(a @ np.nan_to_num(moved[0]), y[0, outputs])
            jacobian = (
                np.vstack([(a * space.span)[:, space.smooth], gradients[0, outputs]])
                / size[:, None]
            )
            over, under = (values - low) / size, (high - values) / size
            return {
                "cost": (cost[0], slopes[0] @ gradients[0]),
                "eq": (over[equal], jacobian[equal]),
                "ineq": (
                    np.append(over[above], under[below]),
                    np.vstack([jacobian[above], -jacobian[below]]),
                ),
            }

        if not (start := self._unit(x)).size:
            return x
        constraints = [
            {
                "type": k,
                "fun": lambda u, k=k: at((*u,))[k][0],
                "jac": lambda u, k=k: at((*u,))[k][1].copy(),
            }
            for k in ("eq", "ineq")
            if len(at((*start,))[k][0])
        ]
        settings = {"bounds": [(0, 1)] * len(start), "options": {"maxiter": 30, "ftol": 1e-10}}
        found = minimize(
            lambda u: at((*u,))["cost"],
            start,
            (),
            "SLSQP",
            True,
            constraints=constraints,
            **settings,
        )
        return self._moved(x, np.nan_to_num(found.x))
