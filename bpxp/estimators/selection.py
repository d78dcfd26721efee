"""Train the candidates in turn, and share out the answer by their errors on rows held out."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bpxp.backend import to_numpy
from bpxp.backend.blas import one_blas_thread
from bpxp.data.arrays import some_rows
from bpxp.estimators import surfaces
from bpxp.estimators.candidates import Problem, candidates, with_screened
from bpxp.estimators.effects import with_effects, without_copies
from bpxp.estimators.group import Builder, Group
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.screening import useful_columns
from bpxp.estimators.surfaces import Surface
from bpxp.estimators.training import Trainer
from bpxp.evaluation.judge import Judge
from bpxp.evaluation.rows import labels_of
from bpxp.evaluation.splits import Folds
from bpxp.fitted import member
from bpxp.fitted.intervals import Posterior
from bpxp.fitted.transforms import sources
from bpxp.training.history import Stop

_ROUNDS = 10  # of blending, so that shares are tenths
_SCOUTS = 2  # networks of a kind, which show whether the rest are worth training
_WELL_BEHIND, _TRIFLE = 1.1, 0.005  # in the mean error
# A small table's scouts see few rows, so they must lose by more. That is likely only once an
# earlier candidate has left no more than this share of a blank model's error.
_HOPELESS, _NEARLY_SOLVED, _FEWEST_SCOUTED = 2.0, 0.05, 100
_ROWS_FOR_RELEVANCE = 512
_ROWS_A_COLUMN = 15  # with fewer, relevance is noise that would leak into the held rows
# A row whose expected squared error is more than so many times the median counts for less, since
# nothing else predicts it: the centre of a Box-Behnken design is one.
_UNPREDICTABLE = 4.0
_LEFT_UNEXPLAINED = 0.5  # of the variance; a handful of rows is then more likely a curve than noise
# The deviation of logs that span about five decades; and a median error in them, as a share of it.
_MANY_DECADES, _CLOSE_IN_LOGS = 2.5, 0.1


@dataclass(frozen=True)
class Entry:
    """A candidate that has been trained."""

    recipe: Recipe
    group: Group
    outputs: np.ndarray  # for each row, with no say from it; NaN if it was never held out
    surface: Surface | None = None
    variances: np.ndarray | None = None  # that the surface expects in those outputs
    sharpening: float = 1.0  # a factor on the logits, which the outputs have and the group lacks


class Unseen(NamedTuple):
    """A model's outputs for rows that it did not learn from, and what a surface expected."""

    outputs: np.ndarray
    expected: tuple[Posterior, np.ndarray] | None = None


class Outcome(NamedTuple):
    groups: list[Group]  # that earn a share, largest first
    outputs: np.ndarray | None = None  # their blend, as an `Entry` has it
    posterior: Posterior | None = None  # if a surface leads
    variances: np.ndarray | None = None

    def at(self, rows: np.ndarray) -> Unseen:
        assert self.outputs is not None
        if self.posterior is None or self.variances is None:
            return Unseen(self.outputs[rows])
        return Unseen(self.outputs[rows], (self.posterior, self.variances[rows]))


@dataclass(frozen=True)
class Contest:
    build: Builder
    trainer: Trainer
    seed: int
    only_best: bool  # whether the user asked for one kind of network
    groups: np.ndarray  # a label for each row
    users: Folds | None  # the trainer's, if the user chose them
    raced: bool = False  # whether candidates are so costly that losers should be dropped early

    def run(self, problem: Problem, recipes: list[Recipe]) -> Outcome:
        summary = self.build.summary
        summary.effects, data = with_effects(summary, self.trainer.data, self.groups, self.users)
        contest = replace(self, trainer=replace(self.trainer, data=data), raced=not problem.small)
        if self.trainer.folds and problem.settings.leave_the_model_open and not problem.sparse:
            contest, recipes = contest._screened(problem, recipes)
        found = contest._compete(recipes) if self.trainer.folds else contest._alone(recipes)
        groups = [replace(g, inputs=without_copies(g.inputs, summary)) for g in found.groups]
        posterior = found.posterior and replace(
            found.posterior, inputs=without_copies(found.posterior.inputs, summary)
        )
        return found._replace(groups=groups, posterior=posterior)

    def _screened(self, problem: Problem, recipes: list[Recipe]) -> tuple[Contest, list[Recipe]]:
        """If a few columns stand out among many, networks on those alone compete as well."""
        rows, summary = self._rows_to_learn, self.build.summary
        useful = useful_columns(summary, self.trainer.data.take(rows), labels_of(self.groups[rows]))
        if useful is None:
            return self, recipes
        narrow = summary.only(useful)
        inputs, numbers = len(sources(narrow.inputs(None))), len(narrow.varying)
        problem = replace(problem, inputs=inputs, numbers=numbers)
        more = [replace(each, screened=True) for each in candidates(problem)]
        contest = replace(self, build=replace(self.build, useful=useful), raced=True)
        return contest, with_screened(recipes, more)

    @property
    def _rows_to_learn(self) -> np.ndarray:
        folds = self.trainer.folds
        return folds.splits[0].learn if folds and folds.given else np.arange(len(self.groups))

    def _compete(self, recipes: list[Recipe]) -> Outcome:
        entries: list[Entry] = []
        for recipe in recipes:
            if entries and self.trainer.deadline and self.trainer.deadline.passed:
                break
            if recipe.is_surface:
                # Two libraries' threads would fight over such small matrices.
                with one_blas_thread():
                    entries += self._surface(recipe, entries)
            else:
                entries += self._networks(recipe, entries, bool(recipes[0].smoothing))
        return self._blend([each for each in entries if self._spans_decades(each)][-1:] or entries)

    def _spans_decades(self, entry: Entry) -> bool:
        """Whether it is a surface that follows the targets' logs closely, over many decades.

        It then stands alone. A blend is judged by squared errors, and so by the few largest
        targets. The least share of a network would swamp all the small ones.
        """
        logs = entry.surface and entry.surface.logs
        if not (logs and (logs.deviation > _MANY_DECADES).all()):
            return False
        held = self._folds.held(entry.recipe.n_networks)
        ours, actual = (
            logs.scaling.value(t[held], np) for t in (entry.outputs, self.trainer.data.t)
        )
        with np.errstate(all="ignore"):
            errors = np.median(abs(np.log(ours / actual)), axis=0)
        return bool((errors < _CLOSE_IN_LOGS * logs.deviation).all())

    @property
    def _folds(self) -> Folds:
        assert self.trainer.folds is not None
        return self.trainer.folds

    @property
    def _everyone(self) -> Judge:
        data = self.trainer.data
        return Judge(data.t, data.weights, self.groups, self.build.loss)

    def _alone(self, recipes: list[Recipe]) -> Outcome:
        """With no rows to judge by: the first recipe, unless it is a surface that misses them."""
        t = self.trainer.data.t
        if recipes[0].is_surface:
            with one_blas_thread():
                group = self.build.solved(self._likeliest(recipes[0])[0], recipes[0])
            missed = 2 * group.history.loss[-1] > _LEFT_UNEXPLAINED * t.var(axis=0).sum()
            if not (missed and (recipes := [each for each in recipes if not each.is_surface])):
                return Outcome([group])
        recipe = replace(recipes[0], smoothing=0.0)  # there are no rows to undo it by
        return Outcome([self.trainer.fit(self.build(recipe, self.seed), recipe)[0]])

    def _likeliest(self, recipe: Recipe) -> list[Surface]:
        data, build, rows = self.trainer.data, self.build, self._rows_to_learn
        summary, scaling = build.summary_for(recipe), build.blank.scaling
        picked, among = (~summary.unused).sum(), (~build.summary.unused).sum()
        odds = np.log(float(math.comb(among, picked)))  # against having picked just these
        each = surfaces.untuned(summary, data, self.groups, scaling, recipe.logged, odds)
        return surfaces.likeliest(each, rows, recipe.max_iter, self.trainer.deadline)

    def _surface(self, recipe: Recipe, earlier: list[Entry]) -> list[Entry]:
        """It is not worth testing if an earlier surface has more evidence."""
        best, *_ = rivals = self._likeliest(recipe)
        if any(entry.surface and entry.surface.cost <= best.cost for entry in earlier):
            return []
        singly = not self.users and self.groups.max() + 1 == len(self.groups)
        limits = recipe.max_iter, self.trainer.deadline
        outputs, variances = surfaces.held_out(rivals, self._folds, singly, *limits)
        return [Entry(recipe, self.build.solved(best, recipe), outputs, best, variances)]

    def _networks(self, recipe: Recipe, earlier: list[Entry], sharpen: bool) -> list[Entry]:
        """None of them, if the first few are plainly no help."""
        trainer, seed, k = self.trainer, self.seed + len(earlier), recipe.n_networks
        relevance = self._relevance(earlier) if recipe.steps else None
        group = self.build(recipe, seed, relevance)
        behind = self._margin(earlier) if k >= 2 * _SCOUTS and not recipe.is_linear else None
        if behind:
            scouts, snapshots = trainer.fit(group.subset(range(_SCOUTS)), recipe)
            if self._is_beaten(
                self._tested(scouts, snapshots, recipe, sharpen)[0], earlier, behind
            ):
                return []
            rest, later = trainer.fit(group.subset(range(_SCOUTS, k)), recipe, _SCOUTS)
            group = scouts.joined(rest)
            if snapshots is not None and later is not None:
                snapshots = np.concatenate([snapshots, later])
        else:
            group, snapshots = trainer.fit(group, recipe)
        outputs, factor = self._tested(group, snapshots, recipe, sharpen)
        if self._folds.leave_rows_unused:  # the splits have served to find how long to train
            epochs = max(1, int(np.median(group.history.best_epochs)))
            shortened = replace(recipe, max_iter=epochs, cut_short=False)
            afresh = self.build(recipe, seed, relevance)
            group, _ = replace(trainer, folds=None, deadline=None).fit(afresh, shortened)
        return [Entry(recipe, group, outputs, sharpening=factor)]

    def _tested(
        self, group: Group, snapshots: np.ndarray | None, recipe: Recipe, sharpen: bool
    ) -> tuple[np.ndarray, float]:
        """An entry's outputs and its sharpening."""
        judge = replace(self._everyone, t=self.trainer.targets(recipe))
        outputs, factor = _held_out(group, snapshots, self.trainer, judge), 1.0
        if sharpen:
            held = self._folds.held(group.network.n_networks)
            factor, outputs[held] = self._everyone.only(held).sharpening(outputs[held])
        return outputs, factor

    def _margin(self, earlier: list[Entry]) -> float | None:
        """How far behind its scouts must be for a candidate to be dropped; None for no scouts."""
        if not earlier:
            return None
        if self.raced:
            return _WELL_BEHIND
        held = self._folds.held(_SCOUTS)
        judge = self._everyone.only(held)
        least = min(judge.errors(entry.outputs[held]).sum() for entry in earlier)
        all_but_solved = least < _NEARLY_SOLVED * judge.errors(0 * judge.t).sum()
        return _HOPELESS if all_but_solved and len(judge.t) >= _FEWEST_SCOUTED else None

    def _is_beaten(self, outputs: np.ndarray, earlier: list[Entry], behind: float) -> bool:
        """Whether it is well behind the best so far, and the least share of it would not help."""
        held = self._folds.held(_SCOUTS)
        judge, own = self._everyone.only(held), outputs[held]
        best = min((entry.outputs[held] for entry in earlier), key=lambda y: judge.errors(y).sum())
        theirs, ours, mixed = (
            judge.errors(y).sum() for y in (best, own, best + (own - best) / _ROUNDS)
        )
        return bool(ours > behind * theirs and mixed > (1 - _TRIFLE) * theirs)

    def _relevance(self, entries: list[Entry]) -> np.ndarray | None:
        """Each column's, to the best candidate so far."""
        x = self.trainer.data.x
        if not entries:
            return None
        held = self._folds.held(entries[0].recipe.n_networks)
        errors = [self._everyone.only(held).errors(each.outputs[held]).sum() for each in entries]
        if not np.isfinite(min(errors)):
            return None
        best = entries[int(np.argmin(errors))].group
        if len(x) < _ROWS_A_COLUMN * len(np.unique(sources(best.inputs))):
            return None
        sample = x[some_rows(len(x), _ROWS_FOR_RELEVANCE, self.seed)]
        model = replace(self.build.blank, members=(best.member(),))
        return model.relevance(sample, best.network.engine)

    def _blend(self, entries: list[Entry]) -> Outcome:
        judge, held = self._everyone, self._folds.held(entries[0].recipe.n_networks)
        if (variances := entries[0].variances) is not None:
            expected = (variances / np.median(variances[held], axis=0)).mean(axis=1)
            judge = replace(judge, weight=judge.weight * np.minimum(1, _UNPREDICTABLE / expected))
        entries = sorted(entries, key=lambda each: not each.group.network.model.hidden)
        last = entries[-1].group.network
        linear_weights = 0 if last.model.hidden else last.sizes[0] + 1
        each = np.array([entry.outputs[held] for entry in entries])
        rounds = 1 if self.only_best else _ROUNDS
        unseen = np.full(judge.t.shape, np.nan)
        shares, unseen[held] = judge.only(held).weigh(each, rounds, linear_weights)

        ranked = [i for i in np.argsort(-shares, kind="stable") if shares[i]]
        groups = [replace(self._finished(entries[i]), share=float(shares[i])) for i in ranked]
        lead = entries[ranked[0]]
        if lead.surface is None or lead.variances is None:
            return Outcome(groups, unseen)
        typical = np.median(lead.variances[held], axis=0)
        y = self.build.blank.scaling.value(self.trainer.data.t[self._rows_to_learn], np)
        posterior = lead.surface.posterior(typical, self.build.summary.matrix, y)
        return Outcome(groups, unseen, posterior, lead.variances)

    def _finished(self, entry: Entry) -> Group:
        group = entry.group
        if entry.recipe.is_linear and not (self._folds.given or self.only_best):
            # It has no epoch to choose, and every row counts.
            group, _ = replace(self.trainer, folds=None).fit(group, entry.recipe)
        if entry.sharpening != 1:
            group.network.weights[-1] = entry.sharpening * to_numpy(group.network.weights[-1])
        return group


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
