"""Train the candidates in turn, and share out the answer by their errors on rows held out."""

from dataclasses import replace

import numpy as np

from bpxp.backend import to_numpy
from bpxp.data.arrays import some_rows
from bpxp.estimators.group import Builder, Group
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.training import Trainer
from bpxp.evaluation.judge import Judge
from bpxp.fitted import FittedModel, member
from bpxp.training.history import Stop

_ROUNDS = 10  # of blending, so that shares are tenths
_ROWS_FOR_RELEVANCE = 512
_ROWS_A_COLUMN = 15  # with fewer, relevance is noise that would leak into the held rows


def compete(
    recipes: list[Recipe],
    build: Builder,
    trainer: Trainer,
    blank: FittedModel,
    seed: int,
    only_best: bool,
) -> tuple[list[Group], np.ndarray]:
    """The groups that earn a share, largest first; and their outputs for the rows held out.

    No row had a say in its own outputs. Those of a row that was never held out are NaN.
    """
    data, folds = trainer.data, trainer.folds
    assert folds is not None
    everyone = Judge(data.t, data.weights, folds.groups, build.loss)
    held = np.unique(np.hstack([s.held for s in folds.of(np.arange(recipes[0].n_networks))]))
    judge, tall = everyone.only(held), len(data.t) >= _ROWS_A_COLUMN * data.x.shape[1]
    groups: list[Group] = []
    outputs: list[np.ndarray] = []
    factors: dict[int, float] = {}  # on the logits
    for i, recipe in enumerate(recipes):
        if groups and trainer.deadline and trainer.deadline.passed:
            break
        relevance = None
        if tall and recipe.steps and any(np.isfinite(y).all() for y in outputs):
            best = groups[int(np.argmin([judge.errors(y).sum() for y in outputs]))]
            sample = data.x[some_rows(len(data.t), _ROWS_FOR_RELEVANCE, seed)]
            model = replace(blank, members=(best.member(),))
            relevance = model.relevance(sample, best.network.engine)
        group, earlier = trainer.fit(build(recipe, seed + i, relevance), recipe)
        y = _held_out(group, earlier, trainer, replace(everyone, t=trainer.targets(recipe)))[held]
        if recipes[0].smoothing:
            factors[i], y = judge.sharpening(y)
        if folds.leave_rows_unused:  # the splits have served to find how long to train
            epochs = max(1, int(np.median(group.history.best_epochs)))
            afresh = build(recipe, seed + i, relevance)
            shortened = replace(recipe, max_iter=epochs, cut_short=False)
            group, _ = replace(trainer, folds=None, deadline=None).fit(afresh, shortened)
        groups.append(group)
        outputs.append(y)

    linear = len(groups) == len(recipes) and recipes[-1].is_linear
    linear_weights = groups[-1].network.sizes[0] + 1 if linear else 0
    shares, blended = judge.weigh(np.array(outputs), 1 if only_best else _ROUNDS, linear_weights)
    if linear and shares[-1] and not (folds.given or only_best):
        # It has no epoch to choose, and every row counts.
        groups[-1], _ = replace(trainer, folds=None).fit(groups[-1], recipes[-1])
    for i, factor in factors.items():
        groups[i].network.weights[-1] = factor * to_numpy(groups[i].network.weights[-1])
    unseen = np.full(data.t.shape, np.nan)
    unseen[held] = blended
    ranked = [i for i in np.argsort(-shares, kind="stable") if shares[i]]
    return [replace(groups[i], share=float(shares[i])) for i in ranked], unseen


def _held_out(
    group: Group, earlier: np.ndarray | None, trainer: Trainer, judge: Judge
) -> np.ndarray:
    """Each row's mean output from the networks that held it out; NaN if one of them diverged.

    A network's best epoch was chosen by those very rows. So, given its `earlier` weights, each
    row takes the epoch that the others would have chosen.
    """
    assert trainer.folds is not None
    networks, x = group.member(), trainer.data.x
    total, counts = np.zeros(judge.t.shape), np.zeros((len(judge.t), 1))
    for i, (_, rows) in enumerate(trainer.folds.of(np.arange(len(networks.weights)))):
        epochs = replace(networks, weights=networks.weights[[i]] if earlier is None else earlier[i])
        each = np.hstack(list(epochs.each(member.outputs, x[rows], group.network.engine)))
        diverged = group.history.stops[i] is Stop.DIVERGED
        total[rows] += np.nan if diverged else judge.only(rows).best_for_others(each)
        counts[rows] += 1
    return total / np.where(counts, counts, np.nan)
