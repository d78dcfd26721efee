"""Train the candidates in turn, and share out the answer by their errors on rows held out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from bpxp.backend import to_numpy
from bpxp.estimators.candidates import Problem
from bpxp.estimators.group import Builder, Group
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.settings import STOCHASTIC
from bpxp.estimators.training import Trainer
from bpxp.evaluation.splits import Folds, Rows, fair_order
from bpxp.fitted import FittedModel, member
from bpxp.nn.losses import BinaryCrossEntropy
from bpxp.training.history import Stop

_FEWEST_TO_FOLD = 8  # rows
_FEWEST_TO_SPARE = 100  # for a lone network to give up some rows unasked
_FEWEST_FOLDS, _MOST_FOLDS = 5, 10
_ROUNDS = 10
_EVIDENCE = 10  # twice the log of the likelihood ratio that is needed to leave a linear model
_ROWS_FOR_RELEVANCE = 512
_ROWS_A_COLUMN = 15  # with fewer, relevance is noise that would leak into the held rows
_SHARPENINGS = np.geomspace(0.7, 3, 12)


def choose_folds(data: Rows, problem: Problem, recipe: Recipe, seed: int) -> Folds | None:
    """Folds for several networks, a tenth of the rows for one, or nothing."""
    n, k, settings = len(data.t), recipe.n_networks, problem.settings
    own_rules = (
        settings.watches_for_plateau if recipe.solver in STOCHASTIC else settings.solver_named
    )
    can_spare = n >= _FEWEST_TO_SPARE and not (own_rules or settings.warm_start)
    usual = k > 1 or can_spare or settings.validation_fraction is not None
    if n < _FEWEST_TO_FOLD or not (
        usual if settings.early_stopping is None else settings.early_stopping
    ):
        return None
    folds = np.clip(k, _FEWEST_FOLDS, _MOST_FOLDS) if k > 1 else _MOST_FOLDS
    size = int(np.clip(n * (settings.validation_fraction or 1 / folds) + 1e-9, 1, n - 2))
    strata = data.t.argmax(axis=1) if problem.classes and problem.outputs > 1 else data.t[:, 0]
    last = None
    if problem.classes and k == 1:  # which must not lose a class's only row
        last = (np.bincount(strata.astype(int)) == 1)[strata.astype(int)]
    return Folds(fair_order(strata, seed, last), size, 0 if problem.sparse else size)


def compete(
    recipes: list[Recipe],
    build: Builder,
    trainer: Trainer,
    blank: FittedModel,
    seed: int,
    only_best: bool,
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

    tall = len(data.t) >= _ROWS_A_COLUMN * data.x.shape[1]
    for i, recipe in enumerate(recipes):
        relevance = None
        if tall and recipe.steps and any(np.isfinite(y).all() for y in outputs):
            best = groups[int(np.argmin([error(y) for y in outputs]))]
            sample = data.x[folds.order[-_ROWS_FOR_RELEVANCE:]]
            relevance = replace(blank, members=(best.member(),)).relevance(
                sample, best.network.engine
            )
        group = trainer.fit(build(recipe, seed + i, relevance), recipe)
        rows, y = _held_out(group, data, folds)
        held = data.take(rows)
        groups.append(group)
        outputs.append(_sharpen(group, y, held) if recipe.smoothing else y)

    shares = blend(np.array(outputs), error, 1 if only_best else _ROUNDS)
    # With few rows, a blend often beats a right linear model by luck.
    to_beat = error(outputs[-1]) * np.exp(-_EVIDENCE / len(held.t))
    if recipes[-1].is_linear and error(mean(shares)) >= to_beat:
        shares = np.eye(len(shares))[-1]
        if folds.stride and not only_best:  # it has no epoch to choose, and every row counts
            groups[-1] = replace(trainer, folds=None).fit(groups[-1], recipes[-1])
    ranked = [i for i in np.argsort(-shares, kind="stable") if shares[i]]
    return [replace(groups[i], share=float(shares[i])) for i in ranked], mean(shares), held


def _held_out(group: Group, data: Rows, folds: Folds) -> tuple[np.ndarray, np.ndarray]:
    """The rows held out, and the mean output of the networks that did not see each, or NaN."""
    held = folds.rows(np.arange(group.network.n_networks))[1]
    networks, total = replace(group.member(), shares=np.ones(len(held))), np.zeros(data.t.shape)
    for i, rows in enumerate(held):
        total[rows] += networks.only([i]).blended(
            member.outputs, data.x[rows], group.network.engine
        )
        if group.history.stops[i] is Stop.DIVERGED:
            total[rows] = np.nan
    rows, counts = np.unique(held, return_counts=True)
    return rows, total[rows] / counts[:, None]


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
    alone = isinstance(group.network.model.loss, BinaryCrossEntropy)
    both, t = (np.stack([1 - a, a], axis=-1) if alone else a[:, None, :] for a in (p, held.t))
    logits = np.log(np.maximum(both, 1e-300))
    each = ((t * log_softmax(f * logits, axis=-1)).sum(axis=(1, 2)) for f in _SHARPENINGS)
    factor = float(
        _SHARPENINGS[np.argmax([np.average(terms, weights=held.weight) for terms in each])]
    )
    group.network.weights[-1] = factor * to_numpy(group.network.weights[-1])
    sharp = np.exp(log_softmax(factor * logits, axis=-1))
    return sharp[..., 1] if alone else sharp[:, 0]
