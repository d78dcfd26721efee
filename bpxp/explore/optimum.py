"""The settings at which a model's answers are best."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.backend.blas import one_blas_thread
from bpxp.explore import goals
from bpxp.explore.search import TOLERANCE, Search
from bpxp.explore.space import Space, own_intervals, runs_of
from bpxp.fitted import FittedModel, describe
from bpxp.fitted.intervals import COVERAGE
from bpxp.nn.losses import Squared

_FIRST_ROWS = 1024
_FRONT = 15  # trade-offs that are tried between the goals' own optima
_SHARPNESS = 20.0  # of the smooth maximum over the goals' weighted shortfalls
_ON_A_BOUND, _SAME = 1e-6, 1e-4  # in ranges
_LONELY = 1.5  # times the distance from its neighbour that nine runs in ten are within

Cost = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Optimum:
    """What `optimize` found. Print it for a summary.

    Attributes
    ----------
    inputs, outputs : the settings and the model's answers there, by name.
    intervals : the lower and upper end for each output, if the model has intervals.
    on_bounds : the inputs that a bound stopped.
    far_from_data : whether no training row is near, so that only a run can confirm the answer.
    notes : all that in words.
    front : with several goals, the optima that none other beats on every goal. This one is their
        best compromise.
    """

    inputs: dict[str, Any]
    outputs: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    on_bounds: tuple[str, ...]
    far_from_data: bool
    notes: tuple[str, ...]
    front: tuple[Optimum, ...] = ()

    def __str__(self) -> str:
        width = max(map(len, [*self.inputs, *self.outputs])) + 2
        lines = [
            f"  {name:<{width}}{value:.8g}"
            if isinstance(value, float)
            else f"  {name:<{width}}{value}"
            for name, value in self.inputs.items()
        ]
        lines = ["Set", *lines, "to get"]
        for name, value in self.outputs.items():
            ends = "  ({:.5g} to {:.5g})".format(*self.intervals[name]) if self.intervals else ""
            lines.append(f"  {name:<{width}}{value:.5g}{ends}")
        return "\n".join([*lines, *self.notes])


def optimize(
    model: Any,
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
    coverage: float = COVERAGE,
    seed: int = 0,
) -> Optimum:
    """The inputs at which an estimator, a `Network` or a `bpxp.matlab` net does best.

    Parameters
    ----------
    maximize, minimize : an output's name, True for the only one, or a list. A classifier's outputs
        are its classes' probabilities. Several goals give a Pareto `front`.
    target : ``{output: value}`` to come as near to as possible; beside another goal, to meet.
    bounds : ``{input: (low, high)}``, or a list of categories or of three or more values. By
        default an input has its training range.
    fixed : ``{input: value}``.
    whole : the inputs that take whole numbers.
    constraints : linear ones on the inputs, such as ``["a + b + c = 1", "a <= 2 * b"]``. Any
        equality that all the training rows kept is kept too, unless this is ``[]``.
    subject_to : ``{output: (low, high)}``, with None for no end.
    X : the training rows, to tell how far the answer is from them.

    Examples
    --------
    >>> x = np.linspace(0, 10, 15)[:, None]
    >>> model = bpxp.MLPRegressor().fit(x, 5 - (x[:, 0] - 3) ** 2)
    >>> round(bpxp.optimize(model, maximize=True).inputs["x0"], 2)
    3.0
    """
    fitted, rng = describe(model), np.random.default_rng(seed)
    outputs, runs = fitted.outputs, runs_of(fitted, X)
    signs, targets = goals.directions(outputs, maximize, minimize), goals.limits(outputs, target)
    if not (signs or targets):
        raise ValueError("Give a goal: maximize=, minimize= or target=.")
    space = Space.of(fitted, runs, bounds, fixed, whole, constraints)
    limits = goals.limits(outputs, subject_to) + (targets if signs else [])

    with one_blas_thread():
        x = space.sample(_FIRST_ROWS, rng)
        x = x if runs is None else np.vstack([x, space.nearest(runs[:_FIRST_ROWS])])
        spread = np.nanstd(fitted.answers(x[:128]), axis=0)
        scale = np.where(spread > 0, spread, 1.0)
        costs = [_directed(j, sign / scale[j]) for j, sign in signs.items()] or [
            _missed(targets, scale)
        ]
        searches = [Search(fitted, space, cost, limits, scale) for cost in costs]
        rows = np.array([search.finalists(x, rng)[0] for search in searches])
        _require_feasible(searches[0], rows[0], x, rng)
        if len(signs) > 1:
            rows = _front(searches, rows, x, rng)

    found = [_described(fitted, space, row, runs, coverage) for row in rows]
    notes = [f"It keeps {each.text}." for each in space.constraints if each.kept]
    for each in [] if signs else targets:
        got = found[0].outputs[outputs[each.output]]
        if abs(got - np.clip(got, each.low, each.high)) > _SAME * scale[each.output]:
            notes.append(
                f"The target {goals.spelt(each, outputs)} is out of reach; this is nearest."
            )
    best = replace(found[0], notes=(*notes, *found[0].notes))
    first = outputs[next(iter(signs), 0)]
    front = tuple(sorted(found, key=lambda each: each.outputs[first]))
    return replace(best, front=front) if len(signs) > 1 else best


def _directed(output: int, factor: float) -> Cost:
    return lambda y: (factor * y[:, output], factor * (np.arange(y.shape[1]) == output) + 0 * y)


def _missed(targets: list[Any], scale: np.ndarray) -> Cost:
    def cost(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        miss = np.zeros(y.shape)
        for j, low, high in targets:
            miss[:, j] = (y[:, j] - np.clip(y[:, j], low, high)) / scale[j]
        return np.vecdot(miss, miss), 2 * miss / scale

    return cost


def _require_feasible(search: Search, row: np.ndarray, x: np.ndarray, rng: Any) -> None:
    model, space = search.model, search.space
    broken = search.violations(row[None], model.answers(row[None]))[0] > TOLERANCE
    if not broken.any():
        return
    texts = [c.text for c in space.constraints] + [
        goals.spelt(g, model.outputs) for g in search.limits
    ]
    if not broken[: len(space.constraints)].any():
        for limit in search.limits:  # is any out of reach by itself?
            alone = replace(search, cost=_missed([limit], search.scale), limits=[])
            nearest = model.answers(alone.finalists(x, rng)[:1])
            if alone.cost(nearest)[0][0] > _SAME**2:
                raise ValueError(
                    f"No allowed setting gives {goals.spelt(limit, model.outputs)}: the nearest is "
                    f"{nearest[0, limit.output]:.5g}. Loosen it, or widen the bounds."
                )
    failing = [text for text, is_broken in zip(texts, broken, strict=True) if is_broken]
    others = [text for text in texts if text not in failing]
    raise ValueError(
        f"No setting within the bounds keeps {'; '.join(failing)}"
        + (f" together with {'; '.join(others)}" if others else "")
        + ". Loosen a constraint, or widen the bounds."
    )


def _front(searches: list[Search], ends: np.ndarray, x: np.ndarray, rng: Any) -> np.ndarray:
    """By Tchebycheff's method, which also finds a front's hollows. The compromise comes first."""
    search, k = searches[0], len(searches)

    def each_cost(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        costs, slopes = zip(*(each.cost(y) for each in searches), strict=True)
        return np.array(costs), np.array(slopes)

    at_ends = each_cost(search.model.answers(ends))[0]
    ideal, span = at_ends.min(axis=1)[:, None], np.maximum(np.ptp(at_ends, axis=1), _SAME)

    def weighted(weights: np.ndarray) -> Cost:
        def cost(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (costs, slopes), factors = each_cost(y), (weights / weights.max() / span)[:, None]
            shortfalls = _SHARPNESS * factors * (costs - ideal)
            worst = np.logaddexp.reduce(shortfalls)
            parts = np.exp(shortfalls - worst) * factors
            return worst / _SHARPNESS, np.einsum("gr,gro->ro", parts, slopes)

        return cost

    between = (
        np.linspace((1, 0), (0, 1), _FRONT + 1)[1:-1]
        if k == 2
        else rng.dirichlet([1] * k, _FRONT * k)
    )
    rows = [replace(search, cost=weighted(np.ones(k))).finalists(x, rng)[0], *ends]
    x = np.vstack([x, rows])
    y = search.model.answers(x)
    for weights in between:
        one = replace(search, cost=weighted(weights))
        rows.append(one.polished(x[one.merit(x, y).argmin()]))
        x, y = np.vstack([x, rows[-1]]), np.vstack([y, search.model.answers(rows[-1][None])])
    x = np.array(rows)
    y = search.model.answers(x)
    costs = each_cost(y)[0].T / span
    kept = [i for i in range(len(x)) if (search.violations(x[[i]], y[[i]]) <= TOLERANCE).all()]
    for i in reversed(kept.copy()):
        if any((costs[j] <= costs[i] + _SAME).all() for j in kept if j != i):
            kept.remove(i)
    return x[kept]


def _unlearnt(model: FittedModel) -> list[str]:
    """The outputs whose errors on unseen rows are as large as their own spread."""
    tested = all(own.extent and len(own.residuals) for own in own_intervals(model))
    if not (model.intervals and tested):
        return []
    if not isinstance(model.members[0].model.loss, Squared):  # the scale is then no deviation
        return []
    errors = model.intervals.residuals / model.scaling.tables["scale"]
    return np.array(model.outputs)[np.nanmean(np.square(errors), axis=0) >= 1].tolist()


def _described(
    model: FittedModel, space: Space, row: np.ndarray, runs: np.ndarray | None, coverage: float
) -> Optimum:
    x, names, intervals = row[None], np.array(space.schema.names), {}
    y = model.answers(x)
    if model.intervals and len(model.intervals.residuals):
        low, high = (end[0].tolist() for end in model.interval(x, coverage))
        intervals = dict(zip(model.outputs, zip(low, high, strict=True), strict=True))
    # Ten times the least dose is no bound, however near it is on a range of many decades.
    unit = np.where(space.low > 0, np.minimum(space.span, space.low), space.span)
    gap = np.minimum((row - space.low) / unit, (space.high - row) / space.span)
    roomy = space.varies & ~space.schema.is_category & ~(space.whole & (space.span == 1))
    stopped = tuple(names[roomy & (gap < _ON_A_BOUND)].tolist())
    outside = names[model.beyond(x)[0] > 0].tolist()

    far = bool(outside)
    if runs is not None and len(runs) > 1:
        between = space.distances(runs, runs)
        usual = np.quantile(np.where(between > 0, between, np.inf).min(axis=1), 0.9, method="lower")
        far |= bool(space.distances(x, runs).min() > _LONELY * usual)
    else:
        for own in own_intervals(model):
            if own.extent and len(own.residuals):
                far |= bool(
                    (own.extent.deviation(x, model.schema) > own.residuals.std(axis=0)).any()
                )

    notes = [f"The intervals hold {coverage:.0%} of new runs."] if intervals else []
    if unlearnt := _unlearnt(model):
        notes.append(f"The model predicts {', '.join(unlearnt)} no better than its average does.")
    if stopped:
        notes.append(f"It lies on a bound of {', '.join(stopped)}: there may be better beyond.")
    if far:
        where = (
            f"outside the training range of {', '.join(outside)}"
            if outside
            else "far from any training row"
        )
        notes.append(f"It is {where}, so confirm it with a run.")
    outputs = dict(zip(model.outputs, y[0].tolist(), strict=True))
    return Optimum(space.by_name(row), outputs, intervals, stopped, far, tuple(notes))
