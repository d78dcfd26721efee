"""One small network, taught to imitate a larger model (Buciluă et al. 2006)."""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bpxp.common import checks
from bpxp.estimators import MLPClassifier, MLPRegressor
from bpxp.estimators.group import Group
from bpxp.estimators.recipes import Recipe
from bpxp.explore.space import Space, runs_of
from bpxp.fitted import FittedModel, describe, transforms
from bpxp.fitted.extent import Extent
from bpxp.fitted.inputs import Summary, moments, root_mean_square, scale_for
from bpxp.fitted.intervals import Intervals
from bpxp.fitted.transforms import Floored, LookedUp, Picked, Rescaled, to_probabilities
from bpxp.network import Network
from bpxp.nn.model import count_weights
from bpxp.nn.tasks import Classes, Values
from bpxp.optim.lbfgs import LBFGS
from bpxp.optim.levenberg_marquardt import LevenbergMarquardt

_ROWS, _ROWS_A_WEIGHT, _TEST_ROWS, _MOST_GIVEN = 4000, 24, 2000, 50_000
_SWAPPED = 1 / 8  # of the cells, which come from another row
_CROWDED = 60  # rows: among fewer, made-up ones lie anywhere between two
_MARQUARDT_BUDGET = 2e10  # multiply-adds a step
_STARTS, _TRIAL_STEPS, _STEPS = 3, 25, 150
_SECOND_LAYER = 0.6  # of the first's units


class Compression(NamedTuple):
    """What `compress` lost, on rows that the small network was not taught."""

    weights: int
    weights_before: int
    difference: dict[str, float]  # the RMS, between the two models' answers
    error_before: dict[str, float]  # the larger one's on unseen rows, if it is known

    def __str__(self) -> str:
        lines = [f"{self.weights:,} weights stand for {self.weights_before:,}."]
        for name, difference in self.difference.items():
            line = f"{name}: the answers differ by {difference:.3g} (RMS)"
            if before := self.error_before.get(name):
                line += f", beside an error of {before:.3g} on unseen rows"
            lines.append(f"{line}.")
        return "\n".join(lines)


def compress(model: Any, X: Any = None, max_weights: int = 500, *, seed: int = 0) -> Any:
    """An estimator of one network, with at most so many weights, that imitates the model.

    It learns the model's answers on rows made up from those of X, which should be the training
    rows. Without X it learns them all over the training ranges, which is harder. Print its
    `compression_` for what was lost. For intervals, `calibrate` it on fresh rows.
    """
    fitted, rng = describe(model), np.random.default_rng(seed)
    most = checks.whole("max_weights", max_weights)
    if fitted.n_weights <= most and isinstance(model, MLPRegressor | MLPClassifier):
        same: Any = copy(model)
        same.compression_ = Compression(fitted.n_weights, fitted.n_weights, {}, {})
        return same
    given = runs_of(fitted, X, _MOST_GIVEN)
    given = Space.of(fitted).sample(_ROWS, rng) if given is None else given
    x = _made_up(fitted, given, max(_ROWS, min(_ROWS_A_WEIGHT * most, 24_000)), rng)

    summary = Summary(given, fitted.schema, None)
    summary = summary.only(np.flatnonzero(~summary.unused & _used(fitted)))
    summary.effects = tuple(t for t in fitted.members[0].inputs if isinstance(t, LookedUp))[:1]
    inputs = summary.inputs(None) + summary.logs_of_decades()
    blank, t, loss = _task(fitted, fitted.answers(x))
    z = transforms.apply(inputs, x, np)
    network, solver = _taught(z, t, _layers(z.shape[1], t.shape[1], most), loss, seed)

    choices = Recipe(solver, network.sizes[1:-1], "tanh", _STEPS).choices()
    assert network.history is not None
    group = Group(inputs, network, network.history, choices)
    kind: Any = MLPRegressor if isinstance(blank.task, Values) else MLPClassifier
    small = kind(hidden_layer_sizes=network.sizes[1:-1], activation="tanh").holding(blank, [group])

    if isinstance(blank.task, Values) and len(given) > given.shape[1] + 2:
        # So that `optimize` still keeps to where the rows lay.
        rows, k = np.tile(given[:2000], (10, 1)), len(blank.outputs)
        extent = Extent.of(rows, fitted.schema.widened(given), np.zeros((k, given.shape[1])))
        small.model_ = replace(small.model_, intervals=Intervals(np.zeros((0, k)), extent=extent))

    new = _made_up(fitted, given, _TEST_ROWS, rng, with_given=False)
    ours, theirs = small.model_.answers(new), fitted.answers(new)
    if isinstance(fitted.task, Classes):
        theirs = fitted.task.probabilities(theirs, np)
    known = fitted.intervals is not None and len(fitted.intervals.residuals)
    errors = np.sqrt(np.nanmean(fitted.intervals.residuals**2, axis=0)).tolist() if known else []  # type: ignore[union-attr]
    small.compression_ = Compression(
        network.model.n_weights,
        fitted.n_weights,
        dict(zip(blank.outputs, root_mean_square(ours - theirs).tolist(), strict=True)),
        dict(zip(blank.outputs, errors, strict=False)),
    )
    return small


def _used(model: FittedModel) -> np.ndarray:
    used = np.concatenate([transforms.sources(each.inputs) for each in model.members])
    return np.isin(np.arange(len(model.columns)), used)


def _made_up(
    model: FittedModel, given: np.ndarray, n: int, rng: np.random.Generator, with_given: bool = True
) -> np.ndarray:
    """Rows like these: each has a few cells of another, and has moved towards a third."""
    a, b, c = given[rng.integers(len(given), size=(3, n))]
    x: Any = np.where(rng.random(a.shape) < _SWAPPED, b, a)
    crowding = min(1, _CROWDED / len(given))
    share = crowding * rng.random(a.shape)
    moved = x + share * np.nan_to_num(c - x)
    for logs in Summary(given, model.schema, None).logs_of_decades():  # which move by a factor
        j = logs.columns
        start, end = x[:, j] + logs.knee, c[:, j] + logs.knee
        moved[:, j] = start * np.nan_to_num(end / start, nan=1) ** share[:, j] - logs.knee
    x = np.where(model.schema.is_category, x, moved)
    own = given[rng.permutation(len(given))[: n * 2 // 3]]
    return np.vstack([own, x])[:n] if with_given else x


def _task(model: FittedModel, y: np.ndarray) -> tuple[FittedModel, np.ndarray, str]:
    """A model with no members yet, what its network should output, and the loss."""
    task, outputs = model.task, np.arange(y.shape[1])
    if isinstance(task, Values):
        mean, deviation = moments(y, None)
        scaling = Rescaled(outputs, mean, scale_for(mean, deviation))
        if isinstance(model.scaling, Floored):
            scaling = Floored(outputs, mean, scaling.scale, model.scaling.floor)
        return replace(model, scaling=scaling, task=Values()), (y - mean) / scaling.scale, "squared"
    if not isinstance(task, Classes):
        return replace(model, scaling=Picked(outputs)), y, "binary_cross_entropy"
    p, labels = task.probabilities(y, np), np.asarray(task.labels)
    names = tuple(map(str, labels.tolist()))
    blank = replace(
        model, scaling=to_probabilities(len(labels)), outputs=names, task=Classes(labels)
    )
    return (
        (blank, p, "cross_entropy")
        if len(labels) > 2
        else (blank, p[:, -1:], "binary_cross_entropy")
    )


def _layers(inputs: int, outputs: int, most: int) -> tuple[int, ...]:
    """The largest that fit: two hidden layers if there is room, or else one, or none."""
    shapes = [(inputs, outputs), *((inputs, h, outputs) for h in range(1, 7))]
    shapes += [
        (inputs, h, max(round(_SECOND_LAYER * h), min(h, outputs)), outputs) for h in range(6, 513)
    ]
    if not (fitting := [sizes for sizes in shapes if count_weights(sizes) <= most]):
        raise ValueError(
            f"Even a linear model has {count_weights(shapes[0]):,} weights; raise max_weights."
        )
    return max(fitting, key=count_weights)


def _taught(
    z: np.ndarray, t: np.ndarray, sizes: tuple[int, ...], loss: str, seed: int
) -> tuple[Network, str]:
    """The best of a few short runs, trained on."""
    network = Network(sizes, "tanh", loss=loss, n_networks=_STARTS, seed=seed)
    data, penalty = (z.astype(np.float32), t.astype(np.float32)), 1e-3
    if t.size * network.model.n_weights**2 < _MARQUARDT_BUDGET:
        solver, optimizer, length = "lm", LevenbergMarquardt(mu=1.0, mu_dec=0.3, mu_inc=4.0), 1
    else:
        solver, optimizer, length = "lbfgs", LBFGS(), 15  # type: ignore[assignment]
    trial = network.train(data, optimizer, length * _TRIAL_STEPS, l2=penalty)
    network = network.subset([int(np.nanargmin(trial.final("loss")))])
    network.train(data, optimizer, length * _STEPS, l2=penalty)
    return network, solver
