"""Twins: rows with the same inputs, or all but. Each gives away the others' answers."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from bpxp.data.arrays import some_rows
from bpxp.evaluation import rows
from bpxp.evaluation.rows import Rows
from bpxp.fitted.inputs import standardised

# Inputs that recur in use
_FEW_LEVELS = 12  # in a column that is set, and not measured
_OFTEN = 5  # rows for each distinct input, on average
_FEWEST_TO_TEST = 9  # distinct inputs, for a 90% interval
_BY_CHANCE = 0.6  # of the equal pairs, if independent columns would make as many
_MOSTLY_SHARED = 0.5  # of an error

# Inputs that were read again with a little noise. Most rows then have a few others very near, and
# the next far off. Among evenly scattered rows, under a third show such a jump.
_MOST_NEAR, _JUMP, _MOST_ROWS_JUMP = 12, 5.0, 0.6
_PROBES, _FEWEST_NEAR_ROWS, _MOST_CELLS = 200, 20, 2_000_000
_SEARCH_AXES = 8  # a tree is slow in more, so wider rows are searched for in a random projection
_TIGHT = 0.02  # of a column's variance: if knots hold more, their mean would lose its effect

_NEIGHBOUR_ROWS = 1000  # a sample in which to compare each row with its nearest


def find_twins(data: Rows, is_category: np.ndarray) -> np.ndarray:
    """A label for each set of twins. Rows whose inputs recur in use are each on their own."""
    equal = rows.equal_rows(data.x)
    if sparse.issparse(data.x):
        return equal
    first = rows.firsts(equal)
    levels = np.array([len(np.unique(column)) for column in data.x[first[:_NEIGHBOUR_ROWS]].T])
    if not (is_category | (levels <= _FEW_LEVELS)).all():
        near = rows.labels_of(_near(data.x[first])[equal])
        if near.max() == equal.max():
            return equal
        return rows.in_both(near, rows.equal_rows(np.where(is_category, data.x, 0 * data.x)))
    nothing_between = bool((is_category | (levels <= 2)).all())
    alone = len(first) < len(equal) and _recur(data, equal, nothing_between)
    return np.arange(len(equal)) if alone else equal


def _recur(data: Rows, equal: np.ndarray, nothing_between: bool) -> bool:
    """Whether new rows will have these very inputs, so that a fair test has them too."""
    n, sizes = len(equal), np.bincount(equal)
    often = n >= _OFTEN * len(sizes)
    if often and sizes.std() > sizes.mean():  # as uneven as no plan of replicates is
        return True
    every_pair = n * (n - 1) / 2
    chances = (rows.pairs(rows.labels_of(column)) / every_pair for column in data.x.T)
    complete = every_pair * np.prod(list(chances)) >= _BY_CHANCE * rows.pairs(equal)
    if nothing_between or often:
        return bool(complete or shared_error(data, equal) < _MOSTLY_SHARED)
    differ = (data.t != data.t[rows.firsts(equal)][equal]).any()
    return bool(complete and differ and len(sizes) < _FEWEST_TO_TEST)


def _near(x: np.ndarray) -> np.ndarray:
    """Labels for distinct rows, which are the same where the rows fall into tight little knots."""
    n = len(x)
    if n < _FEWEST_NEAR_ROWS or x.size > _MOST_CELLS:
        return np.arange(n)
    z = _ranked(x)
    distances = np.partition(cdist(z[some_rows(n, _PROBES)], z), _MOST_NEAR, axis=1)
    distances = np.sort(distances[:, : _MOST_NEAR + 1], axis=1)[:, 1:]
    near, far = distances[:, :-1], distances[:, 1:]
    jumps = far > _JUMP * near
    probes = np.flatnonzero(jumps.any(axis=1))
    if len(probes) < _MOST_ROWS_JUMP * len(jumps):
        return np.arange(n)
    last = jumps.shape[1] - 1 - jumps[probes, ::-1].argmax(axis=1)
    radius = np.sqrt(np.median(near[probes, last]) * np.median(far[probes, last]))
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(z.shape[1], _SEARCH_AXES))).Q
    shadows = z @ axes  # which are no further apart than the rows
    found = KDTree(shadows).query(shadows, _MOST_NEAR, distance_upper_bound=radius)[1].T
    a, b = [], []
    for other in found:
        some = np.flatnonzero(other < n)
        a.append(close := some[np.linalg.norm(z[some] - z[other[some]], axis=1) < radius])
        b.append(other[close])
    knots = rows.linked(np.hstack(a), np.hstack(b), n)
    return np.where(np.bincount(knots)[knots] > 2 * _MOST_NEAR, n + np.arange(n), knots)


def shared_error(data: Rows, twins: np.ndarray) -> float:
    """How much of their error twins share: 1 for copies, and 0 for independent readings.

    It compares the scatter among twins with that between neighbouring inputs.
    """
    within, sizes = rows.variance_within(data.t, twins).sum(), np.bincount(twins)
    if not within or len(sizes) < 2:
        return 1.0
    some = some_rows(len(sizes), min(_NEIGHBOUR_ROWS, max(2, _MOST_CELLS // data.x.shape[1])))
    z, mean = standardised(data.x[rows.firsts(twins)[some]]), rows.means(data.t, twins)[some]
    nearest = (cdist(z, z) + np.diag(np.full(len(z), np.inf))).argmin(axis=1)
    between = np.square(mean - mean[nearest]).sum(axis=1).mean() / 2
    common = max(0.0, between - within * np.mean(1 / sizes[some]))
    return common / (common + within)


def _ranked(x: np.ndarray) -> np.ndarray:
    """With each column's values evenly spaced, so that a skewed one's bulk does not look tight."""
    return standardised(np.column_stack([np.unique(c, return_inverse=True)[1] for c in x.T]) + 0.0)


@dataclass(frozen=True)
class Pooled:
    """The rows to train on, and how they stand to those that were given."""

    rows: Rows
    groups: np.ndarray  # labels of those that must stay on one side of a split
    twins: np.ndarray  # for each row given: the label of its set of twins
    source: np.ndarray  # for each row given: which of these rows holds it

    @classmethod
    def plain(cls, data: Rows) -> Pooled:
        each = np.arange(len(data.t))
        return cls(data, each, each, each)


def keep_together(data: Rows, twins: np.ndarray, groups: np.ndarray | None) -> Pooled:
    """The rows as they are, in groups that take in their twins and any of the user's own."""
    together = twins if groups is None else with_twins(groups, twins)
    return Pooled(data, together, rows.in_both(twins, together), np.arange(len(twins)))


def merge(pooled: Pooled, by_mean: bool, counts: bool) -> Pooled:
    """Make twins one row, with a weight for what they add to one another.

    Parameters
    ----------
    by_mean : whether the loss depends on their targets only through the mean. If not, only twins
        with equal targets become one.
    counts : whether a weight is a count of evidence, as in a likelihood with no noise level to
        estimate. If not, it is a precision, and no row is more than one piece of evidence.
    """
    data, twins = pooled.rows, pooled.twins
    if twins.max() + 1 == len(twins):
        return pooled
    source = twins if by_mean else rows.in_both(twins, rows.equal_rows(data.t.astype(float)))
    equal = rows.in_both(source, rows.equal_rows(data.x))
    if equal.max() > source.max() and rows.variance_within(_ranked(data.x), source).max() > _TIGHT:
        source = equal
    worth, first = rows.worth(twins, shared_error(data, twins)), rows.firsts(source)
    each = worth * data.weights
    weight = np.bincount(source, each)
    t = rows.sums(data.t * each[:, None], source) / weight[:, None]
    if not counts:
        weight *= np.minimum(np.bincount(source, worth), 1).sum() / worth.sum()
    x = data.x[first]
    if not sparse.issparse(x):  # the mean, which is exact where twins are equal
        x = x + rows.means(np.nan_to_num(data.x - x[source]), source)
    merged = Rows(x, t, None if np.allclose(weight, 1) else weight)
    return Pooled(merged, pooled.groups[first], twins, source)


def with_twins(groups: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """Groups that have twins in common become one, unless that leaves too few to split.

    It would if each group is a run of the same plan.
    """
    joined = rows.in_either(groups, twins)
    return joined if np.bincount(joined).max() <= len(groups) / 2 else groups
