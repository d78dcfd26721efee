"""Train a group by a recipe, in this process or spread over joblib's workers."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from bpxp.dataset import Dataset
from bpxp.estimators.folds import Folds, Rows
from bpxp.estimators.group import Group, evaluate, some_of, table_of
from bpxp.estimators.inputs import encode
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.settings import STOCHASTIC
from bpxp.history import History, Stop
from bpxp.network import Network

_LEAST_RATE = 1e-6
_ABSURD_LOSS = 1e4  # for each output, where the targets are of size 1
_CURVES = ("loss", "validation_loss", "validation_score")


@dataclass(frozen=True)
class Trainer:
    """What is the same for all the groups of one fit."""

    data: Rows
    folds: Folds | None = None
    n_jobs: int | None = 1
    verbose: bool = False
    score: Callable[[np.ndarray, Rows], float] | None = None  # to note on held rows each epoch

    def fit(self, group: Group, recipe: Recipe) -> None:
        """Several networks start and end without an optimiser's state, however they are spread."""
        k, encoded = group.network.n_networks, self._encoded(group, recipe)
        apart = recipe.learning_rate == "adaptive"  # each network lowers its own rate
        parts = np.array_split(np.arange(k), k if apart else min(k, effective_n_jobs(self.n_jobs)))
        networks = [some_of([group.network], part) for part in parts]
        runs = Parallel(self.n_jobs if len(parts) > 1 else 1)(
            delayed(encoded._train)(group.network if k == 1 else network, recipe, part)
            for network, part in zip(networks, parts, strict=True)
        )
        trained, histories, processes = zip(*runs, strict=True)
        group.network = trained[0] if k == 1 else some_of(trained, np.arange(k))
        _append(group.history, histories)

        told = Stop.DIVERGED in group.history.stops and os.getpid() in processes  # by `Network`
        last = table_of(group.history).get("loss", np.empty((0, k)))[-1:]
        size = group.network.sizes[-1] * max(1, abs(self.data.t).mean())
        for i in np.nonzero(last > _ABSURD_LOSS * size)[1]:
            group.history.stops[i] = Stop.DIVERGED
        if Stop.DIVERGED in group.history.stops and not told:
            warnings.warn(str(Stop.DIVERGED), RuntimeWarning, 5)
        if self.verbose:
            shape = "-".join(map(str, group.network.sizes))
            epochs = max(map(len, histories))
            print(f"{k} x {shape}, {recipe.solver}, {epochs} epochs: {group.history.stop}")

    def go_on(self, group: Group, recipe: Recipe) -> None:
        """Train in this process, and keep the optimiser's state."""
        network, history, (x, t, weight) = group.network, group.history, self.data
        everyone = np.arange(network.n_networks)
        plain = recipe.learning_rate == "constant" and not recipe.dropout
        if not (plain and len(t) <= (recipe.batch_size or 0)):
            run = self._encoded(group, recipe)._train(network, recipe, everyone)[1]
            _append(history, (run,))
            return
        # One batch is one step, which by hand takes half the time.
        network.forward(encode(x, group.inputs, network.backend.precision))
        loss = network.backward(t, weight)
        try:
            network.update(recipe.optimizer(len(t), 0), recipe.alpha)  # type: ignore[arg-type]
        except FloatingPointError as error:
            warnings.warn(str(error), RuntimeWarning, 4)
            history.stops = [Stop.DIVERGED] * len(everyone)
        else:
            history.extend(1, dict.fromkeys(history.curves, np.nan) | {"loss": loss})
            history.best_epochs[:], history.stops = len(history), [Stop.EPOCHS] * len(everyone)

    def _encoded(self, group: Group, recipe: Recipe) -> "Trainer":
        x, t, weight = self.data
        if recipe.smoothing:
            t = t + recipe.smoothing * (np.average(t, axis=0, weights=weight) - t)
        z = encode(x, group.inputs, group.network.backend.precision)
        return Trainer(Rows(z, t, weight), self.folds, self.n_jobs, self.verbose, self.score)

    def _datasets(self, which: np.ndarray) -> tuple[Dataset, Dataset | None]:
        if self.folds is None:
            return Dataset(*self.data), None
        training, validation = (
            Dataset(*self.data, rows=rows)
            if self.folds.stride
            else Dataset(*self.data.take(rows[0]))
            for rows in self.folds.rows(which)
        )
        return training, validation

    def _train(
        self, network: Network, recipe: Recipe, which: np.ndarray
    ) -> tuple[Network, History, int]:
        """Train the networks of these numbers. Each keeps its best epoch on its rows held out."""
        training, validation = self._datasets(which)
        rows = len(training) if training.rows is None else training.rows.shape[1]
        left, runs = min(recipe.max_iter, recipe.max_fun or recipe.max_iter), []
        keep_best = self.folds is not None and (recipe.keep_best or not self.folds.stride)
        patience = recipe.n_iter_no_change
        if patience is None:  # give up on a planned run only long after its best epoch
            patience = max(15, left // 3) if keep_best and recipe.n_networks > 1 else np.inf
        patient = patience < left
        while True:
            scores: list[list[float]] = []
            history = network.train(
                training,
                recipe.optimizer(rows, network.epoch),
                left,
                recipe.batch_size if recipe.solver in STOCHASTIC else None,
                l2=recipe.l2(rows),
                dropout=recipe.dropout if network.model.hidden else 0.0,
                shuffle=recipe.shuffle,
                validation=validation,
                patience=int(patience) + 1 if patient else None,
                min_delta=recipe.tol if patient else 0.0,
                keep_best=keep_best,
                callback=self._scorer(which, scores),
                progress=self.verbose,
            )
            runs.append((history, scores))
            left -= len(history)
            levelled = history.stop is Stop.NO_IMPROVEMENT and recipe.learning_rate == "adaptive"
            if not (levelled and left and recipe.learning_rate_init > _LEAST_RATE):
                break
            recipe = replace(recipe, learning_rate_init=recipe.learning_rate_init / 5)
        if len(runs) > 1 or scores:
            history = History(len(which))
            for run, scores in runs:
                _append(history, (run,), np.array(scores[: len(run)]))
        return network, history, os.getpid()

    def _scorer(
        self, which: np.ndarray, scores: list[list[float]]
    ) -> Callable[[Network], None] | None:
        if not (self.folds and (score := self.score)):
            return None
        held = [self.data.take(rows) for rows in self.folds.rows(which)[1]]

        def note(network: Network) -> None:
            each = (some_of([network], [i]) for i in range(len(which)))
            scores.append(
                [score(evaluate(one, r.x)[0], r) for one, r in zip(each, held, strict=True)]
            )

        return note


def _append(whole: History, parts: tuple[History, ...], scores: np.ndarray | None = None) -> None:
    """Add a run to a history. Its networks are those of the `parts`, end to end."""
    before, start, blank = len(whole), 0, dict.fromkeys(whole.curves, np.nan)
    for part in parts:
        curves = {name: curve for name, curve in table_of(part).items() if name in _CURVES}
        which = np.arange(start, start := start + len(part.stops))
        if scores is not None and scores.size:
            curves["validation_score"] = np.where(np.isnan(curves["loss"]), np.nan, scores)
        whole.epochs = before
        whole.extend(len(part), blank | curves, which)
        whole.best_epochs[which] = before + part.best_epochs
    whole.epochs = before + max(map(len, parts))
    whole.stops = [stop for part in parts for stop in part.stops]
