"""Train the candidates in turn, and share out the answer by their errors on rows held out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from bpxp.backend import resolve, to_numpy
from bpxp.estimators.folds import Rows
from bpxp.estimators.group import Group, influence
from bpxp.estimators.inputs import Summary, sources
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.training import Trainer
from bpxp.history import History
from bpxp.jit import Jit
from bpxp.network import Network
from bpxp.nn.initialisers import NguyenWidrow
from bpxp.nn.losses import Loss

_TILED = NguyenWidrow(ranges=(-2, 2))  # which lets a small network follow a wiggly curve or surface
_ROUNDS = 10
_EVIDENCE = 10  # twice the log of the likelihood ratio that is needed to leave a linear model
_ROWS_FOR_RELEVANCE = 512
_COMPILE_ABOVE = 1e6  # weights times rows, to repay compiling a few full-batch steps


@dataclass(frozen=True)
class Builder:
    """Makes untrained groups for one table."""

    summary: Summary
    targets: np.ndarray
    loss: Loss
    backend: Any
    jit: Jit
    complete: bool  # whether these are all the rows, so that what is constant will stay so

    def __call__(self, recipe: Recipe, seed: int, relevance: np.ndarray | None = None) -> Group:
        inputs, (rows, outputs) = self.summary.inputs(recipe.steps, relevance), self.targets.shape
        columns = sources(inputs)
        brief = recipe.is_linear and len(columns) * outputs * rows < _COMPILE_ABOVE
        tiled = recipe.activation == "tanh" and len(self.summary.varying) <= 2 and rows >= 12
        network = Network(
            (len(columns), *recipe.hidden_layer_sizes, outputs),
            recipe.activation,
            loss=self.loss,
            init=_TILED if tiled else "xavier",
            n_networks=recipe.n_networks,
            backend=self.backend,
            dtype=recipe.dtype,
            seed=seed,
            jit=False
            if brief and self.jit is None and not resolve(self.backend).is_gpu
            else self.jit,
        )
        # Weights from a constant input, or to a constant target, start at 0 and so stay there.
        unused, flat = self.summary.unused[columns], abs(self.targets).max(axis=0) == 0
        if self.complete and (unused.any() or flat.any()):
            layers = [to_numpy(layer).copy() for layer in network.weights]
            layers[0][..., 1:] *= ~unused
            layers[-1] *= ~flat[:, None]
            network.weights = layers
        return Group(recipe, inputs, network, History(recipe.n_networks))


def compete(
    recipes: list[Recipe], build: Builder, trainer: Trainer, seed: int, only_best: bool
) -> tuple[list[Group], np.ndarray, Rows]:
    """The groups that earn a share, largest first; their blend on the held rows; and those rows."""
    data, folds, loss = trainer.data, trainer.folds, build.loss
    assert folds is not None
    groups: list[Group] = []
    outputs: list[np.ndarray] = []

    @np.errstate(all="ignore")
    def error(y: np.ndarray) -> float:
        terms = (y - held.t) ** 2 if loss.link else loss.value(y, held.t, np)
        return float(np.nan_to_num(np.average(terms.sum(axis=1), weights=held.weight), nan=np.inf))

    def mean(shares: np.ndarray) -> np.ndarray:
        return np.tensordot(shares[shares > 0], np.array(outputs)[shares > 0], 1)

    # With few rows for each column, relevance is noise that would leak into the held rows.
    tall = len(data.t) >= 15 * data.x.shape[1]
    for i, recipe in enumerate(recipes):
        relevance = None
        if tall and recipe.steps and any(np.isfinite(y).all() for y in outputs):
            best = groups[int(np.argmin([error(y) for y in outputs]))]
            relevance = influence([best], data.x[folds.order[-_ROWS_FOR_RELEVANCE:]])
        group = build(recipe, seed + i, relevance)
        trainer.fit(group, recipe)
        rows, y = group.held_out(data.x, folds)
        held = data.take(rows)
        groups.append(group)
        outputs.append(_sharpen(group, y, held) if recipe.smoothing else y)

    shares = blend(np.array(outputs), error, 1 if only_best else _ROUNDS)
    # With few rows, a blend often beats a right linear model by luck.
    to_beat = error(outputs[-1]) * np.exp(-_EVIDENCE / len(held.t))
    if recipes[-1].is_linear and error(mean(shares)) >= to_beat:
        shares = np.eye(len(shares))[-1]
        if folds.stride and not only_best:  # it has no epoch to choose, and every row counts
            replace(trainer, folds=None).fit(groups[-1], recipes[-1])
    ranked = [i for i in np.argsort(-shares, kind="stable") if shares[i]]
    kept = [replace(groups[i].sound(), share=float(shares[i])) for i in ranked]
    return kept, mean(shares), held


def blend(outputs: np.ndarray, error: Callable[[np.ndarray], float], rounds: int) -> np.ndarray:
    """Each candidate's share, by adding to the mean whichever helps most (Caruana et al. 2004)."""
    counts, total = np.zeros(len(outputs)), np.zeros_like(outputs[0])
    for size in range(1, rounds + 1):
        best = np.argmin([error((total + each) / size) for each in outputs])
        counts[best] += 1
        total += outputs[best]
    return counts / rounds


def _sharpen(group: Group, p: np.ndarray, held: Rows) -> np.ndarray:
    """Undo label smoothing's doubt: scale the last layer to make the held labels likeliest.

    This is temperature scaling (Guo et al. 2017). It returns their new probabilities.
    """
    alone = group.network.model.output.name == "sigmoid"
    both, t = (np.stack([1 - a, a], axis=-1) if alone else a[:, None, :] for a in (p, held.t))
    logits, factors = np.log(np.maximum(both, 1e-300)), np.geomspace(0.7, 3, 12)
    likelihoods = [
        np.average(
            (t * log_softmax(factor * logits, axis=-1)).sum(axis=(1, 2)), weights=held.weight
        )
        for factor in factors
    ]
    factor = float(factors[np.argmax(likelihoods)])
    group.network.weights[-1] = factor * to_numpy(group.network.weights[-1])
    sharp = np.exp(log_softmax(factor * logits, axis=-1))
    return sharp[..., 1] if alone else sharp[:, 0]
