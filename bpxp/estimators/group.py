"""Like networks behind one set of inputs, and what they answer."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.arrays import dense
from bpxp.backend import resolve, to_numpy
from bpxp.description import Member
from bpxp.estimators.columns import Matrix, pieces
from bpxp.estimators.folds import Folds
from bpxp.estimators.inputs import Inputs, encode, sources
from bpxp.estimators.recipes import Recipe
from bpxp.history import History, Stop
from bpxp.jit import Engine
from bpxp.network import Network
from bpxp.training import prediction
from bpxp.training.learner import Learner

_COMPILE_ABOVE = 2e8  # weights times rows, to repay compiling a prediction


@dataclass
class Group:
    recipe: Recipe
    inputs: Inputs
    network: Network
    history: History  # of all its training, over any number of calls
    share: float = 1.0  # of the answer, split evenly among the networks

    def describe(self) -> Member:
        k, weights = self.network.n_networks, to_numpy(self.network.learner.w).astype(float)
        return Member(self.inputs, self.network.model, weights, np.full(k, self.share / k))

    def only(self, which: list[int]) -> "Group":
        """A copy with some of the networks, and the same share."""
        history, curves = History(len(which)), table_of(self.history)
        kept = {name: curve[:, which] for name, curve in curves.items()}
        history.extend(len(self.history), kept)
        history.best_epochs = self.history.best_epochs[which]
        history.stops = [self.history.stops[i] for i in which]
        return replace(self, network=some_of([self.network], which), history=history)

    def sound(self) -> "Group":
        """Without the networks that diverged, unless they all did."""
        stops = self.history.stops
        which = [i for i, stop in enumerate(stops) if stop is not Stop.DIVERGED]
        return self.only(which) if 0 < len(which) < len(stops) else self

    def outputs(self, x: Matrix) -> np.ndarray:
        return evaluate(self.network, encode(x, self.inputs)).mean(axis=0)

    def held_out(self, x: Matrix, folds: Folds) -> tuple[np.ndarray, np.ndarray]:
        """The rows held out, and for each the mean output of the networks that did not see it.

        That is NaN if one of them diverged.
        """
        held = folds.rows(np.arange(self.network.n_networks))[1]
        total = np.zeros((x.shape[0], self.network.sizes[-1]))
        for i, rows in enumerate(held):
            network = some_of([self.network], [i])
            for piece in pieces(len(rows), network.sizes[0]):
                total[rows[piece]] += evaluate(network, encode(x[rows[piece]], self.inputs))[0]
            if self.history.stops[i] is Stop.DIVERGED:
                total[rows] = np.nan
        rows, counts = np.unique(held, return_counts=True)
        return rows, total[rows] / counts[:, None]

    def by_column(self, x: Matrix, factor: np.ndarray) -> np.ndarray:
        """Each input's gradient times its factor, summed by column: (rows, outputs, columns)."""
        each = evaluate(self.network, encode(x, self.inputs), prediction.input_gradients)
        total = np.zeros((x.shape[1], self.network.sizes[-1], x.shape[0]))
        np.add.at(total, sources(self.inputs), (each.mean(axis=0) * factor[:, None, :]).T)
        return total.T


def influence(groups: Sequence[Group], x: Matrix) -> np.ndarray:
    """How far each column moves the outputs on these rows, as a root mean square.

    To first order, an input moves them by its gradient times its departure from its mean.
    """
    n, sizes = x.shape[0], [(g.network.n_networks, *g.network.sizes) for g in groups]
    parts = [x[rows] for rows in pieces(n, max(s[0] * s[1] * s[-1] for s in sizes))]
    means = [sum(encode(part, group.inputs).sum(axis=0) for part in parts) / n for group in groups]
    total = np.zeros(x.shape[1])
    for part in parts:
        moves = sum(
            group.share * group.by_column(part, dense(encode(part, group.inputs)) - mean)
            for group, mean in zip(groups, means, strict=True)
        )
        total += np.square(moves).sum(axis=(0, 1))
    return np.sqrt(total / n)


def evaluate(
    network: Network, z: Matrix, function: Callable[..., Any] = prediction.outputs
) -> np.ndarray:
    """Each network's outputs, or input gradients, in float64 however it was trained."""
    backend = resolve(network.backend, "float64")
    with backend.active():
        w = backend.asarray(network.learner.w)
        worthwhile = w.shape[0] * w.shape[1] * z.shape[0] > _COMPILE_ABOVE
        compiled = network.engine.compiled and (worthwhile or backend.is_gpu)
        predictor = prediction.Predictor(network.model, Engine(backend, compiled))
        return np.concatenate([to_numpy(y) for y in predictor.pieces(function, w, z)], axis=1)


def some_of(networks: Sequence[Network], which: Any) -> Network:
    """Those of these numbers among like networks, as one `Network` with no optimiser's state."""
    joined, backend, xp = copy(networks[0]), networks[0].backend, networks[0].backend.xp
    with backend.active():
        w = xp.concat([network.learner.w for network in networks])
        w = xp.take(w, backend.asarray(which, "int64"), axis=0)
    joined.learner = Learner(w, epoch=max(network.epoch for network in networks))
    joined.keys, joined.n_networks = np.concatenate([n.keys for n in networks])[which], len(which)
    return joined


def table_of(history: History) -> dict[str, np.ndarray]:
    """Its curves as (epochs, networks), even for one network."""
    return {name: c.reshape(-1, len(history.stops)) for name, c in history.curves.items()}
