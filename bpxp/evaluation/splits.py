"""Splits of the rows that never part a group: for training, for testing, and in time."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bpxp.evaluation.rows import Rows, firsts, labels_of, means

_GOLDEN = (5**0.5 - 1) / 2
_PARTS = 5  # for cross-fitting


class Split(NamedTuple):
    learn: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class Folds:
    """What each network learns from and holds out. With more networks than splits, they repeat."""

    splits: list[Split]
    groups: np.ndarray  # each row's label
    given: bool = False  # whether the rows held out are the user's own, never to be learnt from

    def of(self, networks: np.ndarray) -> list[Split]:
        return [self.splits[i % len(self.splits)] for i in networks]

    def held(self, networks: int) -> np.ndarray:
        """The rows that any of so many networks holds out."""
        return np.unique(np.hstack([split.held for split in self.splits[:networks]]))

    @property
    def leave_rows_unused(self) -> bool:
        """As splits in time do."""
        return any(len(learn) + len(held) < len(self.groups) for learn, held in self.splits)


def in_turns(groups: np.ndarray, order: np.ndarray, splits: int, size: float) -> Folds:
    """Each split holds out the next `size` groups of their `order`, which goes round and round."""
    position, edges = np.argsort(order)[groups], np.floor(np.arange(splits + 1) * size + 1e-9)
    held = ((position - start) % len(order) < end - start for start, end in pairwise(edges))
    return Folds([Split(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in held], groups)


def fair_order(
    groups: np.ndarray, strata: np.ndarray, seed: int, last: np.ndarray | None = None
) -> np.ndarray:
    """Sorted by stratum and then dealt by the golden ratio, any run of groups is a fair sample.

    Groups with a row that is marked in `last` come at the end.
    """
    rng, n = np.random.default_rng(seed), groups.max() + 1
    ranked = np.lexsort((rng.random(n), means(strata[:, None], groups)[:, 0]))
    turns = (rng.random() + _GOLDEN * np.arange(n)) % 1
    if last is not None:
        delays = np.bincount(groups, last)
        turns = turns + delays[ranked]
    order = np.argsort(turns)
    return ranked[order]


def with_own_rows(
    data: Rows, groups: np.ndarray, validation: Rows, its_groups: np.ndarray
) -> tuple[Rows, Folds]:
    """The two as one, with every network holding out the same rows: the user's, which lead."""
    both, n = (validation, data), len(validation.t)
    x = (sparse.vstack if sparse.issparse(data.x) else np.vstack)([rows.x for rows in both])
    joined = Rows(x, np.vstack([rows.t for rows in both]), np.hstack([r.weights for r in both]))
    split = Split(np.arange(n, len(joined.t)), np.arange(n))
    return joined, Folds([split], np.hstack([its_groups, its_groups.max() + 1 + groups]), True)


def parts(groups: np.ndarray) -> list[np.ndarray]:
    """Masks of a few parts, so that a choice can be made without the rows that will judge it."""
    groups = labels_of(groups)
    part = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _PARTS
    return [part == i for i in range(part.max() + 1)]


def dealt(groups: np.ndarray, classes: np.ndarray, k: int, seed: int) -> list[Split]:
    """k folds, dealt the shuffled groups class by class."""
    first = firsts(groups)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), classes[first]))
    fold = np.argsort(order)[groups] % k
    return [Split(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(k)]


def forwards(time: np.ndarray, spans: list[tuple[int, int]]) -> list[Split]:
    """Each holds out the rows whose time is in a span [start, end), and learns from all before."""
    order = np.argsort(time, kind="stable")
    edges = np.searchsorted(time[order], spans)
    return [Split(order[:start], order[start:end]) for start, end in edges]
