"""Columns with too many categories for an indicator each: the rarer ones enter by their effects.

A category's effect is the mean of its rows' targets, after a plane through the other columns, and
shrunk by how little its rows tell (Micci-Barreca 2001). While the networks train, no row's own
target is in the effect that it sees.
"""

import numpy as np

from bpxp.data.arrays import some_rows
from bpxp.evaluation.rows import Rows
from bpxp.evaluation.splits import Folds, Split, parts
from bpxp.fitted import transforms
from bpxp.fitted.inputs import Summary, root_mean_square
from bpxp.fitted.transforms import LookedUp, Transform

_MOST_DIRECTIONS = 8  # of the targets, for each column; more are reduced to their principal axes
_ROWS_FOR_PLANE, _ROWS_A_SLOPE = 20_000, 20  # with fewer for each slope, it would fit the noise


def with_effects(
    summary: Summary, data: Rows, groups: np.ndarray, users: Folds | None = None
) -> tuple[tuple[LookedUp, ...], Rows]:
    """The effects, and the rows to train on.

    Each column's table has the effects from every row, and then a copy for each split that has
    only those from the rows that it learns from. A row's index is moved into its own split's copy.
    """
    if not summary.rare:
        return (), data
    usable = users.splits[0].learn if users and users.given else np.arange(len(data.t))
    splits = [Split(usable[~part], usable[part]) for part in parts(groups[usable])]
    splits += users.splits if users else []
    copy = np.zeros(len(data.t), int)
    for i, split in enumerate(splits, 1):
        copy[split.held] = i

    x, residuals = data.x.copy(), _residuals(summary, data, usable)
    columns, tables = [], []
    for column, is_rare in summary.rare.items():
        rare = np.isin(x[:, column], np.flatnonzero(is_rare))
        index = np.where(rare, x[:, column], 0).astype(int)
        for residual in residuals.T:
            each = [
                _effects(index[rows], residual[rows], (data.weights * rare)[rows], len(is_rare))
                for rows in [usable, *(split.learn for split in splits)]
            ]
            columns.append(column)
            tables.append(np.concatenate(each))
        x[:, column] += rare * copy * len(is_rare)
    return (_looked_up(columns, tables),), data._replace(x=x)


def without_copies(inputs: tuple[Transform, ...], summary: Summary) -> tuple[Transform, ...]:
    """Trained networks' inputs, with only the effects that new rows will use."""

    def trimmed(effects: LookedUp) -> LookedUp:
        entries = zip(effects.columns, effects.start.astype(int), strict=True)
        tables = [effects.values[start : start + len(summary.rare[i])] for i, start in entries]
        return _looked_up(effects.columns.tolist(), tables)

    return tuple(trimmed(each) if isinstance(each, LookedUp) else each for each in inputs)


def _looked_up(columns: list[int], tables: list[np.ndarray]) -> LookedUp:
    start = np.cumsum([1.0, *map(len, tables[:-1])])
    return LookedUp(np.array(columns), start, np.concatenate([[0.0], *tables]))


def _residuals(summary: Summary, data: Rows, usable: np.ndarray) -> np.ndarray:
    """What the other columns leave of the targets, in a few directions of unit size."""
    sample, inputs = usable[some_rows(len(usable), _ROWS_FOR_PLANE)], summary.inputs(None)[:1]
    left = data.t - data.t[sample].mean(axis=0)
    if len(inputs[0].columns) * _ROWS_A_SLOPE <= len(sample):
        z = transforms.apply(inputs, data.x, np)
        left = left - z @ np.linalg.lstsq(z[sample], left[sample])[0]
    if left.shape[1] > _MOST_DIRECTIONS:
        left = left @ np.linalg.svd(left[sample], full_matrices=False).Vh[:_MOST_DIRECTIONS].T
    size = root_mean_square(left[sample])
    return left / np.where(size > 0, size, 1)


def _effects(index: np.ndarray, values: np.ndarray, weight: np.ndarray, size: int) -> np.ndarray:
    """n mean / (n + within / between) for a category of n rows, by the two variances."""
    if not weight.any():
        return np.zeros(size)
    weight = weight / weight[weight > 0].mean()
    counts, sums = np.bincount(index, weight, size), np.bincount(index, weight * values, size)
    total, means = counts.sum(), sums / np.where(counts > 0, counts, 1)
    within = weight @ (values - means[index]) ** 2 / max(1, total - np.count_nonzero(counts))
    between = weight @ values**2 / total - within
    shrunk = counts * between + within
    return np.divide(between * sums, shrunk, np.zeros(size), where=(shrunk > 0) & (between > 0))
