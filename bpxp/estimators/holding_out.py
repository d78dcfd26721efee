"""Which rows an estimator's networks hold out: by its own rule, or by the user's `cv`."""

import warnings
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from bpxp.estimators.candidates import FEWEST_TO_FOLD, Problem
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.settings import STOCHASTIC
from bpxp.evaluation.rows import equal_rows, firsts
from bpxp.evaluation.splits import Folds, Split, fair_order, in_turns
from bpxp.evaluation.twins import Pooled

_FEWEST_TO_SPARE = 100  # for a lone network to give up some rows unasked
_FEWEST_FOLDS, _MOST_FOLDS = 5, 10
_MANY = 600  # groups: from here folds are of one size, which is quicker, and a few are never held
MOST_SPLITS = 200  # each is a network of every kind


def holds_out(problem: Problem, recipe: Recipe) -> bool:
    settings = problem.settings
    if settings.n_splits or settings.early_stopping is not None:
        return bool(settings.n_splits or settings.early_stopping)
    if problem.rows_a_case:
        return False
    stochastic = recipe.solver in STOCHASTIC
    own_rules = settings.watches_for_plateau if stochastic else settings.solver_named
    can_spare = problem.rows >= _FEWEST_TO_SPARE and not (own_rules or settings.warm_start)
    return recipe.n_networks > 1 or can_spare or settings.validation_fraction is not None


def own_folds(pooled: Pooled, problem: Problem, recipe: Recipe, seed: int) -> Folds | None:
    """Folds for several networks, and a tenth of the groups for one. None if there are too few."""
    t, groups, k, settings = pooled.rows.t, pooled.groups, recipe.n_networks, problem.settings
    n = groups.max() + 1
    if n < 2 or (len(t) < FEWEST_TO_FOLD and not settings.n_splits):
        return None
    usual = np.clip(k, _FEWEST_FOLDS, _MOST_FOLDS) if k > 1 and not problem.large else _MOST_FOLDS
    folds = settings.n_splits or usual
    size = np.clip(n * (settings.validation_fraction or 1 / folds), 1, max(1, n - 2))
    if n >= _MANY:
        size = int(size + 1e-9)
    strata = t.argmax(axis=1) if problem.classes and problem.outputs > 1 else t[:, 0]
    last = None
    if problem.classes and k == 1:  # which must not lose a class's only row
        last = (np.bincount(strata.astype(int)) == 1)[strata.astype(int)]
    return in_turns(
        groups, fair_order(groups, strata, seed, last), 1 if problem.sparse else k, size
    )


def read_cv(cv: Any, X: Any, y: Any, groups: Any) -> list[Split] | int | None:
    """The user's splits of the rows given; or how many folds they ask the rule for."""
    if cv is None:
        return None
    splitter = check_cv(cv)
    if isinstance(cv, Integral):
        found: Any = int(cv)
    else:
        with warnings.catch_warnings():  # the groups count here, even if the splitter has no use
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            splits = list(islice(splitter.split(X, y, groups), MOST_SPLITS + 1))
        found = [Split(np.asarray(learn), np.asarray(held)) for learn, held in splits]
        if any(a.dtype.kind not in "iu" or np.isin(a, b).any() for a, b in found):
            raise ValueError(
                "Each split of cv must be two lists of row numbers, with none in both."
            )
    if not 0 < (found if isinstance(found, int) else len(found)) <= MOST_SPLITS:
        raise ValueError(
            f"cv must make from 1 to {MOST_SPLITS} splits, since each trains its own networks. "
            "Use KFold or GroupKFold."
        )
    return found


def stages(splits: list[Split], given: np.ndarray) -> np.ndarray | None:
    """If the splits go forward in time, labels of the rows that they all treat alike.

    `given` is each usable row's position in X.
    """
    sides = np.column_stack(
        [np.isin(given, s.learn) + 2.0 * np.isin(given, s.held) for s in splits]
    )
    forward = all(s.learn.max(initial=0) < s.held.min(initial=len(given)) for s in splits)
    return equal_rows(sides) if forward or not sides.all() else None


def users_folds(splits: list[Split], pooled: Pooled, given: np.ndarray, in_time: bool) -> Folds:
    """Their splits, of the pooled rows. Unless in time, a group follows its first row."""
    together = pooled.twins if in_time else pooled.groups[pooled.source]
    group = together[firsts(pooled.source)]  # of each pooled row
    first_row = firsts(together)[group]
    leader = given[first_row]
    found = [Split(*(np.flatnonzero(np.isin(leader, rows)) for rows in split)) for split in splits]
    if not (found := [split for split in found if len(split.learn) and len(split.held)]):
        raise ValueError(
            "No split of cv has rows on both sides, once related rows are together. "
            "Shuffle the splits, or leave cv out."
        )
    return Folds(found, pooled.groups)
