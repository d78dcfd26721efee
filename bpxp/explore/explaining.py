"""How the answers follow the inputs: along slices, and as shares of their variance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from bpxp.explore.scores import Table
from bpxp.explore.space import Space, own_intervals, runs_of
from bpxp.fitted import FittedModel, describe
from bpxp.fitted.intervals import COVERAGE

_MOST_CATEGORIES, _MOST_VARIED = 12, 200
_SOBOL_ROWS, _FEWEST_SOBOL_ROWS = 1 << 16, 1 << 9  # in all, and for each input


class Slices(NamedTuple):
    """The model, with all but an input or two held at a typical row."""

    model: FittedModel
    space: Space
    runs: np.ndarray | None
    typical: np.ndarray

    @classmethod
    def of(cls, model: Any, X: Any, at: Mapping[Any, Any] | None, bounds: Any = None) -> Slices:
        """Typical is `at`; or else the median or the commonest, or the middle with no rows."""
        fitted = describe(model)
        runs = runs_of(fitted, X)
        space = Space.of(fitted, runs, bounds)
        typical = np.where(space.schema.is_category, space.low, (space.low + space.high) / 2)
        for extent in filter(None, (each.extent for each in own_intervals(fitted))):
            typical = np.where(space.whole | ~space.varies, typical, extent.centre)
        for i, column in enumerate(() if runs is None else runs.T):
            if len(
                known := column[(column >= 0) if space.schema.is_category[i] else ~np.isnan(column)]
            ):
                typical[i] = stats.mode(known).mode if space.whole[i] else np.median(known)
        held = Space.of(fitted, runs, bounds, at, constraints=())
        space = replace(
            space, low=np.fmin(space.low, held.low), high=np.fmax(space.high, held.high)
        )
        return cls(fitted, space, runs, held.nearest(typical[None])[0])

    def levels(self, i: int, points: int) -> np.ndarray:
        if i in self.space.choices:
            return self.space.choices[i][:_MOST_CATEGORIES]
        return np.unique(
            self.space.from_unit(np.linspace(0, np.ones(len(self.typical)), points))[:, i]
        )

    def rows(self, values: Mapping[int, np.ndarray]) -> np.ndarray:
        x = np.tile(self.typical, (next(iter(values.values())).size, 1))
        for i, column in values.items():
            x[:, i] = column.ravel()
        return self.space.projected(
            x, ~self.space.whole & ~np.isin(np.arange(x.shape[1]), list(values))
        )

    def answers(self, x: np.ndarray) -> np.ndarray:
        """NaN where no other input could make up for these, as a mixture's must."""
        possible: Any = (self.space.violations(x) < 1e-6).all(axis=1)
        return np.where(possible[:, None], self.model.answers(x), np.nan)

    def curve(self, i: int, points: int = 80) -> tuple[np.ndarray, np.ndarray, Any]:
        """An input's levels, the answers there, and the ends of their intervals or None."""
        x = self.rows({i: (levels := self.levels(i, points))})
        ends = self.model.interval(x, COVERAGE) if self.model.intervals else None
        y = self.answers(x)
        return levels, y, ends and tuple(end + 0 * y for end in ends)


def sensitivity(
    model: Any, *, bounds: Any = None, fixed: Any = None, X: Any = None, seed: int = 0
) -> Table:
    """Sobol indices, as ``[output][input]["first" or "total"]``.

    They are the shares of an output's variance that an input causes alone, and with its
    interactions, when all vary evenly and independently within their bounds. The settings are
    `optimize`'s. Each is an estimate, to about 0.01.
    """
    fitted = describe(model)
    space = Space.of(fitted, runs_of(fitted, X), bounds, fixed)
    for each in space.constraints:
        if (each.coefficients != 0)[space.varies].any():
            raise ValueError(
                f"Sobol indices need independent inputs, but {each.text}. Use rank_inputs."
            )
    varied = np.flatnonzero(space.varies)
    if not 0 < len(varied) <= _MOST_VARIED:
        raise ValueError(f"From 1 to {_MOST_VARIED} inputs must vary, not {len(varied)}. Fix some.")

    def answers(u: np.ndarray) -> np.ndarray:
        cube = np.zeros((u.shape[1], len(space.low)))
        cube[:, varied] = u[: len(varied)].T
        return fitted.answers(space.from_unit(cube)).T

    n = max(_FEWEST_SOBOL_ROWS, _SOBOL_ROWS >> int(len(varied) + 1).bit_length())
    dists = [stats.uniform()] * max(2, len(varied))  # SciPy needs two
    found = stats.sobol_indices(func=answers, n=n, dists=dists, rng=seed)
    first, total = (
        np.atleast_2d(a).clip(0, 1).tolist() for a in (found.first_order, found.total_order)
    )
    names = [space.schema.names[i] for i in varied]
    return Table(
        (
            output,
            {name: {"first": first[j][i], "total": total[j][i]} for i, name in enumerate(names)},
        )
        for j, output in enumerate(fitted.outputs)
    )
