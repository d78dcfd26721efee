"""Like networks behind one set of inputs: trained together, or spread over joblib's workers."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from bpxp.backend import resolve, to_numpy
from bpxp.dataset import Dataset
from bpxp.description import Member
from bpxp.estimators.columns import Matrix
from bpxp.estimators.folds import Folds
from bpxp.estimators.inputs import Inputs, encode
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.settings import STOCHASTIC
from bpxp.history import History, Stop
from bpxp.jit import Engine
from bpxp.network import Network
from bpxp.training import prediction

_COMPILE_ABOVE = 2e9  # weights times rows, to repay compiling a prediction
_LEAST_RATE = 1e-6


class Rows(NamedTuple):
    """What to learn from."""

    x: Matrix
    t: np.ndarray  # (rows, outputs): scaled values, or 0 and 1
    weight: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.x[rows], self.t[rows], None if self.weight is None else self.weight[rows])


@dataclass
class Group:
    """Like networks, what they take in, and the record of their training."""

    recipe: Recipe
    inputs: Inputs
    network: Network
    share: float = 1.0  # of the answer, split evenly among the networks
    curves: dict[str, np.ndarray] = field(default_factory=dict)  # each (epochs, networks)
    best_epochs: tuple[int, ...] = ()  # behind the weights that each network kept, counted from 1
    stops: tuple[str, ...] = ()  # why each network's latest run ended

    def describe(self) -> Member:
        k, weights = self.network.n_networks, to_numpy(self.network.learner.w).astype(float)
        return Member(self.inputs, self.network.model, weights, np.full(k, self.share / k))

    def evaluate(
        self, z: Matrix, function: Callable[..., Any] = prediction.outputs, which: Any = slice(None)
    ) -> np.ndarray:
        """Each network's outputs, or input gradients, for encoded rows. Always in float64."""
        model, backend = self.network.model, resolve(self.network.backend, "float64")
        with backend.active():
            w = backend.asarray(self.network.learner.w[which, :])
            worthwhile = w.shape[0] * w.shape[1] * z.shape[0] > _COMPILE_ABOVE
            engine = Engine.choose(backend, None if worthwhile else False)
            pieces = prediction.Predictor(model, engine).pieces(function, w, z)
            return np.concatenate([to_numpy(piece) for piece in pieces], axis=1)

    def held_out(self, x: Matrix, folds: Folds) -> tuple[np.ndarray, np.ndarray]:
        """The rows held out, and for each the mean output of the networks that did not see it."""
        held = folds.rows(np.arange(self.network.n_networks))[1]
        total = np.zeros((x.shape[0], self.network.sizes[-1]))
        for i, rows in enumerate(held):
            total[rows] += self.evaluate(encode(x[rows], self.inputs), which=slice(i, i + 1))[0]
        rows, counts = np.unique(held, return_counts=True)
        return rows, total[rows] / counts[:, None]

    def only(self, which: slice) -> "Group":
        """A copy with some of the networks."""
        network, k = _joined([self.network], which), self.network.n_networks
        curves = {name: curve[:, which] for name, curve in self.curves.items()}
        record = curves, self.best_epochs[which], self.stops[which]
        return Group(
            self.recipe, self.inputs, network, self.share * network.n_networks / k, *record
        )

    def train(
        self,
        recipe: Recipe,
        data: Rows,
        folds: Folds | None = None,
        n_jobs: int | None = 1,
        verbose: bool = False,
        score: Callable[..., float] | None = None,
    ) -> None:
        """Train on. Each network keeps its best epoch on its rows held out, if there are any."""
        k = self.network.n_networks
        data = Rows(encode(data.x, self.inputs, self.network.backend.precision), *data[1:])
        if k == 1:  # it keeps its optimiser's state, as networks that may be split up cannot
            runs = [_train(self.network, recipe, data, folds, np.arange(1), verbose, score)]
        else:
            parts = np.array_split(np.arange(k), min(k, effective_n_jobs(n_jobs)))
            networks = (_joined([self.network], slice(p[0], p[-1] + 1)) for p in parts)
            runs = Parallel(n_jobs if len(parts) > 1 else 1)(
                delayed(_train)(network, recipe, data, folds, part, verbose, score)
                for network, part in zip(networks, parts, strict=True)
            )
            self.network = _joined([run.network for run in runs], slice(None))
        self._record(runs)
        if k > 1 and len(runs) > 1 and Stop.DIVERGED.value in self.stops:  # workers are not heard
            warnings.warn(f"{Stop.DIVERGED} The last finite weights are kept.", RuntimeWarning, 2)

    def _record(self, runs: Sequence["_Run"]) -> None:
        before, epochs = len(self.curves.get("loss", ())), max(len(r.curves["loss"]) for r in runs)
        for name in dict.fromkeys([*self.curves, *runs[0].curves]):
            table, start = np.full((before + epochs, self.network.n_networks), np.nan), 0
            table[:before] = self.curves.get(name, np.nan)
            for curve in (run.curves[name] for run in runs if name in run.curves):
                table[before : before + len(curve), start : start + curve.shape[1]] = curve
                start += curve.shape[1]
            self.curves[name] = table
        self.best_epochs = tuple(before + epoch for run in runs for epoch in run.best_epochs)
        self.stops = tuple(str(stop) for run in runs for stop in run.stops)


class _Run(NamedTuple):
    network: Network
    curves: dict[str, np.ndarray]
    best_epochs: list[int]
    stops: list[Stop | None]


def _joined(networks: Sequence[Network], which: slice) -> Network:
    """Some of the networks of these, as one `Network` with no optimiser's state."""
    from copy import copy

    from bpxp.training.learner import Learner

    joined, backend = copy(networks[0]), networks[0].backend
    with backend.active():
        w = backend.xp.concat([network.learner.w for network in networks])[which, :]
    joined.learner = Learner(w, epoch=max(network.epoch for network in networks))
    joined.keys, joined.n_networks = np.concatenate([n.keys for n in networks])[which], w.shape[0]
    return joined


def _datasets(data: Rows, folds: Folds | None, which: np.ndarray) -> list[Any]:
    if folds is None:
        return [Dataset(*data), None]
    if len(which) == 1 or not folds.stride:
        return [Dataset(*data.take(rows[0])) for rows in folds.rows(which[:1])]
    return [Dataset(*data, rows=rows) for rows in folds.rows(which)]


def _train(
    network: Network,
    recipe: Recipe,
    data: Rows,
    folds: Folds | None,
    which: np.ndarray,
    verbose: bool,
    score: Callable[..., float] | None,
) -> _Run:
    """Train the networks of these numbers. With `score`, note it on the held rows each epoch."""
    if recipe.smoothing:
        even = 1 / data.t.shape[1] if network.model.output.name == "softmax" else 0.5
        data = data._replace(t=data.t + recipe.smoothing * (even - data.t))
    training, validation = _datasets(data, folds, which)
    held = [data.take(rows) for rows in folds.rows(which)[1]] if score and folds else []
    scores: list[list[float]] = []

    def note_scores(network: Network) -> None:
        assert score
        each = (to_numpy(network.outputs(rows.x, "each"))[i] for i, rows in enumerate(held))
        scores.append([score(y, rows) for y, rows in zip(each, held, strict=True)])

    histories: list[History] = []
    left = min(recipe.max_iter, recipe.max_fun or recipe.max_iter)
    patient = recipe.n_iter_no_change < left
    while True:
        history = network.train(
            training,
            recipe.optimizer(len(training), network.epoch),
            left,
            recipe.batch_size if recipe.solver in STOCHASTIC else None,
            l2=recipe.alpha,
            dropout=recipe.dropout if network.model.hidden else 0.0,
            shuffle=recipe.shuffle,
            validation=validation,
            patience=int(recipe.n_iter_no_change) + 1 if patient else None,
            min_delta=recipe.tol if patient else 0.0,
            keep_best=validation is not None and recipe.solver != "bayesian_lm",
            callback=note_scores if held else None,
            progress=verbose,
        )
        histories.append(history)
        left -= len(history)
        stalled = history.stop is Stop.NO_IMPROVEMENT and recipe.learning_rate_init > _LEAST_RATE
        if not (stalled and left and recipe.learning_rate == "adaptive"):
            break
        recipe = replace(recipe, learning_rate_init=recipe.learning_rate_init / 5)

    curves = {"loss": [h.loss for h in histories]}
    if validation:
        curves["validation_loss"] = [h.curves.get("validation_loss", h.loss) for h in histories]
    if held:
        curves["validation_score"] = [np.array(scores)]
    tables = {name: np.concatenate(c).reshape(-1, len(which)) for name, c in curves.items()}
    best_epochs = history.best_epochs + len(tables["loss"]) - len(history)
    return _Run(network, tables, best_epochs.tolist(), history.stops)
