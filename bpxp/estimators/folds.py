"""Rows to learn from, and which of them each network holds out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bpxp.estimators.columns import Matrix
from bpxp.estimators.recipes import Recipe, watches_for_plateau
from bpxp.estimators.settings import STOCHASTIC

_GOLDEN = (5**0.5 - 1) / 2
_FEWEST_TO_FOLD = 8
_FEWEST_TO_SPARE = 100  # for a lone network to give up some rows unasked


class Rows(NamedTuple):
    x: Matrix
    t: np.ndarray  # (rows, outputs): scaled values, or 0 and 1
    weight: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.x[rows], self.t[rows], None if self.weight is None else self.weight[rows])


@dataclass(frozen=True)
class Folds:
    """The rows in some order. Each network holds out a run of `size`, `stride` after the last's."""

    order: np.ndarray
    size: int
    stride: int

    def rows(self, networks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on and those held out, each (networks, rows)."""
        n = len(self.order)
        turned = self.order[(networks[:, None] * self.stride + np.arange(n)) % n]
        return np.sort(turned[:, self.size :]), np.sort(turned[:, : self.size])


def with_own_rows(data: Rows, validation: Rows) -> tuple[Rows, Folds]:
    """The two as one, with every network holding out the same rows: the user's."""
    both = validation, data
    x = (sparse.vstack if sparse.issparse(data.x) else np.vstack)([rows.x for rows in both])
    weights = [np.ones(len(rows.t)) if rows.weight is None else rows.weight for rows in both]
    joined = Rows(x, np.vstack([rows.t for rows in both]), np.concatenate(weights))
    return joined, Folds(np.arange(len(joined.t)), len(validation.t), 0)


def choose_folds(
    data: Rows, classes: bool, recipe: Recipe, given: dict[str, Any], seed: int
) -> Folds | None:
    """Folds for several networks, a tenth of the rows for one, or nothing."""
    n, k = len(data.t), recipe.n_networks
    spare = not (watches_for_plateau(given) if recipe.solver in STOCHASTIC else "solver" in given)
    usual = k > 1 or (spare and n >= _FEWEST_TO_SPARE and not given["warm_start"])
    wanted = given.get("early_stopping", usual or "validation_fraction" in given)
    if not wanted or n < _FEWEST_TO_FOLD:
        return None
    share = given.get("validation_fraction", 1 / np.clip(k, 5, 10) if k > 1 else 0.1)
    size = int(np.clip(n * share + 1e-9, 1, n - 2))

    # Sorted by target and then dealt by the golden ratio, any run of rows is a fair sample.
    rng = np.random.default_rng(seed)
    strata = data.t.argmax(axis=1) if classes and data.t.shape[1] > 1 else data.t[:, 0]
    ranked = np.lexsort((rng.random(n), strata))
    turns = (rng.random() + _GOLDEN * np.arange(n)) % 1
    if classes and k == 1:  # which must not lose a class's only row
        turns += (np.bincount(strata.astype(int)) == 1)[strata[ranked].astype(int)]
    return Folds(ranked[np.argsort(turns)], size, 0 if sparse.issparse(data.x) else size)
