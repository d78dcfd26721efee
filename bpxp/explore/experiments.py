"""Which runs to do next: by expected improvement (Jones et al. 1998), or where least is known."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import erfcx, log_ndtr
from scipy.stats import qmc

from bpxp.backend.blas import one_blas_thread
from bpxp.common import checks
from bpxp.explore import goals
from bpxp.explore.belief import Belief, belief
from bpxp.explore.constraints import linear
from bpxp.explore.search import TOLERANCE, Limit, evolved
from bpxp.explore.space import Space, as_table, listed, runs_of
from bpxp.fitted import Column, Schema, cells, describe

_CANDIDATES, _MOST_RUNS = 1024, 1000
_SAME = 1e-3  # in ranges: a run this near to another repeats it
_GAP_DOUBT = 0.5  # of the model's usual error, that is put down to a gap among the runs
_TAIL = 4.0  # deviations: beyond these a model is wrong more often than a normal tail allows


def suggest(
    model: Any,
    n: int = 1,
    maximize: Any = None,
    minimize: Any = None,
    target: Any = None,
    *,
    bounds: Any = None,
    fixed: Mapping[Any, Any] | None = None,
    whole: Iterable[Any] = (),
    constraints: Any = None,
    subject_to: Mapping[Any, Any] | None = None,
    X: Any = None,
    seed: int = 0,
) -> Any:
    """The next n runs, all different, as rows that `predict` takes. The settings are `optimize`'s.

    With a goal, each is the run that is expected to improve most on the best so far. With none, it
    is where the model knows least. X is the runs done so far, which a response surface remembers.
    With None for the model, they are a first design that fills `bounds`.

    Examples
    --------
    >>> bpxp.suggest(None, 10, bounds={"temp": (40, 80), "catalyst": ["Pd", "Pt"]}).shape
    (10, 2)
    """
    n, rng = checks.whole("n", n), np.random.default_rng(seed)
    if n > _MOST_RUNS:
        raise ValueError(f"n must be at most {_MOST_RUNS:,}. For more, use scipy.stats.qmc.")
    if model is None:
        if any(each is not None for each in (maximize, minimize, target, subject_to, X)):
            raise ValueError("A first design has no goal and no rows. For those, give a model.")
        return _first_design(n, bounds, fixed or {}, whole, constraints, rng)
    fitted = describe(model)
    runs = runs_of(fitted, X)
    space = Space.of(fitted, runs, bounds, fixed, whole, constraints)
    signs = goals.directions(fitted.outputs, maximize, minimize)
    limits = goals.limits(fitted.outputs, subject_to)
    picked = np.empty((0, len(space.low)))
    with one_blas_thread():
        x = space.sample(_CANDIDATES, rng)
        x = x if runs is None else np.vstack([x, space.nearest(runs)])
        spread = fitted.answers(x).std(axis=0)
        scale, targets = np.where(spread > 0, spread, 1.0), goals.limits(fitted.outputs, target)
        outlook = _Outlook(
            belief(fitted, space, scale), scale, space, runs, signs, targets, limits, x
        )
        for _ in range(n):
            merit = outlook.merit(picked, rng)
            best = evolved(merit, space, x, rng)[:1]
            if not np.isfinite(merit(best)[0]):
                raise ValueError(
                    f"The bounds and constraints allow {len(picked)} new runs, not {n}."
                )
            picked = np.vstack([picked, best])
    for limit in limits:
        if (_beyond(fitted.answers(picked), limit) > _SAME * scale[limit.output]).all():
            unmet = goals.spelt(limit, fitted.outputs)
            warnings.warn(
                f"No run is expected to give {unmet}; these have the best chance.", stacklevel=2
            )
    return as_table(fitted.schema, picked)


@dataclass(frozen=True)
class _Outlook:
    expected: Belief
    scale: np.ndarray  # how much each output varies
    space: Space
    runs: np.ndarray | None
    signs: dict[int, float]
    targets: Sequence[Limit]
    limits: Sequence[Limit]
    sample: np.ndarray  # of the space

    def merit(self, picked: np.ndarray, rng: np.random.Generator) -> Any:
        """Minus the log of what a further run is worth, once those `picked` have been done."""
        space, scale = self.space, self.scale
        done = picked if self.runs is None else np.vstack([self.runs, picked])
        # With several goals, each run serves another mixture of them (Knowles 2006).
        weights = np.zeros(len(scale))
        weights[list(self.signs)] = rng.dirichlet([1.0] * len(self.signs)) * list(
            self.signs.values()
        )
        weights /= scale
        aimed = np.isin(np.arange(len(scale)), [limit.output for limit in self.targets])

        def cost(y: np.ndarray) -> np.ndarray:
            return y @ weights + sum(_beyond(y, t).clip(0) / scale[t.output] for t in self.targets)

        seen = self.expected(self.sample if self.runs is None else done).mean
        allowed = np.all(
            [_beyond(seen, limit) <= 0 for limit in self.limits] + [np.ones(len(seen))], axis=0
        )
        best = cost(seen)[allowed].min() if allowed.any() else cost(seen).max()
        # A run tells of its surroundings, out to about the usual distance from one.
        among = done if self.runs is not None else self.sample[-32:]
        reach = max(np.median(space.distances(self.sample[:256], among).min(axis=1)), _SAME)

        def merit(x: np.ndarray) -> np.ndarray:
            (y, doubt, usual), to_done = self.expected(x), space.distances(x, done)
            novelty = -np.expm1(-((to_done / reach) ** 2))
            doubt = np.hypot(
                doubt, _GAP_DOUBT * usual * np.sqrt(novelty.min(axis=1, initial=1))[:, None]
            )
            doubt *= np.sqrt(novelty[:, len(done) - len(picked) :].prod(axis=1))[:, None]
            doubt = np.maximum(doubt, TOLERANCE * scale)
            if self.signs or self.targets:
                deviation = np.linalg.norm(doubt * (abs(weights) + aimed / scale), axis=1)
                z = (best - cost(y)) / deviation
                z = np.where(z < -_TAIL, -_TAIL - np.log(np.maximum(-z / _TAIL, 1)), z)
                worth = np.log(deviation) + _log_improvement(z)
            else:
                worth = np.log(np.linalg.norm(doubt / scale, axis=1))
            for limit in self.limits:
                worth += log_ndtr(-_beyond(y, limit) / doubt[:, limit.output])
            barred = (to_done < _SAME).any(axis=1) | (space.violations(x) > TOLERANCE).any(axis=1)
            return np.where(barred | np.isnan(worth), np.inf, -worth)

        return merit


def _beyond(y: np.ndarray, limit: Limit) -> np.ndarray:
    """How far each row is outside the limit; negative within it."""
    return np.maximum(limit.low - y[:, limit.output], y[:, limit.output] - limit.high)


def _log_improvement(z: np.ndarray) -> np.ndarray:
    """log(φ(z) + z Φ(z)), without underflow far below the best (Ament et al. 2023)."""
    below = -abs(z)
    short = (
        np.log1p(below * np.sqrt(np.pi / 2) * erfcx(-below / np.sqrt(2)))
        - np.log(2 * np.pi) / 2
        - z**2 / 2
    )
    return np.where(z > 0, np.log(abs(z) + np.exp(short)), short)


def _first_design(
    n: int, bounds: Any, fixed: Mapping[Any, Any], whole: Any, constraints: Any, rng: Any
) -> Any:
    """A Latin hypercube; or, under constraints, allowed rows that are each far from the rest."""
    if not (isinstance(bounds, Mapping) and bounds):
        raise ValueError("A first design needs bounds=, such as {'temp': (40, 80)}.")
    levels = {str(k): listed(v) for k, v in {**bounds, **fixed}.items()}
    columns = tuple(
        Column(name, "category", tuple(given))
        if any(isinstance(v, bool) for v in given)
        else cells.survey(name, np.array(given, object))
        for name, given in levels.items()
    )
    schema = replace(Schema.of_numbers(list(levels), True), columns=columns)
    space = Space.within(schema, levels, None, whole)
    space = replace(space, constraints=tuple(linear(text, schema) for text in listed(constraints)))
    cube = qmc.LatinHypercube(len(columns), optimization="random-cd" if n <= 100 else None, rng=rng)
    rows = space.from_unit(cube.random(n))
    if space.constraints or len(np.unique(rows, axis=0)) < n:
        x = np.unique(space.sample(max(_CANDIDATES, 8 * n), rng), axis=0)
        if len(x := x[(space.violations(x) <= TOLERANCE).all(axis=1)]) < n:
            raise ValueError(
                f"Only {len(x)} runs were found within the bounds and constraints, not {n}."
            )
        nearest, order = np.full(len(x), np.inf), [int(rng.integers(len(x)))]
        for _ in range(n - 1):
            nearest = np.minimum(nearest, space.distances(x, x[order[-1:]])[:, 0])
            order.append(int(nearest.argmax()))
        rows = x[order]
    return as_table(schema, rows)
