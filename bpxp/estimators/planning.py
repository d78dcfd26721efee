"""From the rows that `fit` was given to what it trains on: merged twins, recipes and folds."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bpxp.estimators.candidates import FEWEST_TO_FOLD, Problem
from bpxp.estimators.holding_out import holds_out, own_folds, stages, users_folds
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.settings import STOCHASTIC
from bpxp.evaluation.rows import Rows, in_both
from bpxp.evaluation.splits import Folds, Split, with_own_rows
from bpxp.evaluation.twins import Pooled, find_twins, keep_together, merge
from bpxp.fitted.inputs import Summary
from bpxp.nn.losses import Loss, Squared


class Given(NamedTuple):
    """The arguments of `fit`, checked."""

    rows: Rows
    positions: np.ndarray  # in X, which may also have rows of no weight
    groups: np.ndarray | None
    splits: list[Split] | None
    validation: Rows | None


class Choice(NamedTuple):
    """The recipes to try; or, with no summary, those by which the present networks go on."""

    summary: Summary | None
    problem: Problem
    recipes: list[Recipe]


class Plan(NamedTuple):
    choice: Choice
    data: Rows  # the pooled rows, after any of the user's validation rows
    folds: Folds | None
    pooled: Pooled
    too_few: bool  # whether there are rows enough to hold out, but not distinct ones


def plan(
    given: Given, choose: Callable[[Rows], Choice], loss: Loss, is_category: np.ndarray, seed: int
) -> Plan:
    choice, pooled = choose(given.rows), Pooled.plain(given.rows)
    folded = holds_out(choice.problem, choice.recipes[0])
    bayesian = choice.recipes[0].solver == "bayesian_lm"
    if given.groups is not None and (given.validation or not folded):
        warnings.warn("groups has no effect, as none of X is held out.", stacklevel=5)
    times = stages(given.splits, given.positions) if given.splits else None
    if folded or bayesian:
        twins = find_twins(given.rows, is_category)
        twins = twins if times is None else in_both(twins, times)  # none may bring the future back
        pooled = keep_together(given.rows, twins, given.groups)

    # To any other full-batch solver that the user chose, a repeated row is a weight of 2.
    weighs_evidence = bayesian or (folded and choice.problem.solver in STOCHASTIC)
    if weighs_evidence:
        likelihood = loss.link is not None
        pooled = merge(pooled, by_mean=likelihood or isinstance(loss, Squared), counts=likelihood)
        if pooled.rows is not given.rows:
            choice = choose(pooled.rows)

    data, folds = pooled.rows, None
    if given.splits:
        folds = users_folds(given.splits, pooled, given.positions, times is not None)
    elif folded:
        folds = own_folds(pooled, choice.problem, choice.recipes[0], seed)
    own_penalty = "alpha" in choice.problem.settings.overrides
    if folds and weighs_evidence and given.rows.weight is not None and not own_penalty:
        data = data._replace(weight=data.weights / given.rows.weight.mean())  # n rows' evidence
    if own := given.validation:
        data, folds = with_own_rows(data, pooled.groups, own, find_twins(own, is_category))
    too_few = (
        bool(folded or choice.problem.rows_a_case)
        and not folds
        and len(given.rows.t) >= FEWEST_TO_FOLD
    )
    return Plan(choice, data, folds, pooled, too_few)
