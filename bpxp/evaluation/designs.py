"""What the runs of a designed experiment cannot show, however many of them are held out.

A run that is left out tests a model only at the design's own points. New settings lie elsewhere,
where two shapes that agree at every run may differ.
"""

from dataclasses import replace

import numpy as np

from bpxp.evaluation.rows import equal_rows, firsts
from bpxp.fitted.extent import Extent
from bpxp.fitted.inputs import moments, root_mean_square
from bpxp.fitted.kernels import Products, Slopes, Term
from bpxp.fitted.process import Process
from bpxp.fitted.schema import Schema

_MOST_RUNS = 600  # distinct ones; the cost is their cube
_ORTHOGONAL = 0.25  # of the mean squared correlation that chance gives two columns
_HOLLOW = 0.5  # of the greatest squared radius: the least stretch with no run that counts
_FEWEST_ON_A_SHELL = 4  # the corners of a square; fewer are stray rows
# The error half-way out, over the drop from the centre to the shell, if the model explains nothing
# on the shell. With this, 90% intervals hold on Gaussian peaks and on cones.
_SAG = 0.4
_INTERACTION = 0.5  # the deviation of that between two strongest factors, over their main effect
_SETTINGS = 512  # at least; made up to average over
_LEAST_VARIANCE = 1e-8  # of the strongest effect's, so that a covariance can be inverted


def with_design(
    extent: Extent, schema: Schema, x: np.ndarray, actual: np.ndarray, errors: np.ndarray
) -> Extent:
    """The extent, with what is left untested if the rows that gave these errors are a design."""
    extent = replace(extent, hollow=None, sag=None, aliased=None)
    if len(runs := x[firsts(equal_rows(x))]) > _MOST_RUNS:
        return extent
    factors, z = _factors(runs)
    if not _is_orthogonal(z):
        return extent
    extent = _with_hollow(extent, extent.offsets(x, schema), actual, errors)
    if len(runs) > len(factors) * (len(factors) + 1) / 2:  # enough for every interaction
        return extent
    each = zip(extent.influence[:, factors], root_mean_square(errors), strict=True)
    return replace(extent, aliased=np.array([_aliased(z, *output) for output in each]))


def _factors(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that vary and have no blank; and their standardised values.

    A category enters by its index, which in a design is orthogonal to the rest too.
    """
    mean, deviation = moments(runs, None)
    factors = np.flatnonzero((deviation > 0) & ~np.isnan(runs).any(axis=0))
    return factors, (runs - mean)[:, factors] / deviation[factors]


def _is_orthogonal(z: np.ndarray) -> bool:
    """Whether the columns are far less correlated than those of a random sample would be."""
    n, d = z.shape
    if not 1 < d < n:
        return False
    squares = np.square(z.T @ z / n)[np.triu_indices(d, 1)]
    return bool(squares.mean() < _ORTHOGONAL / (n - 1))


def _with_hollow(extent: Extent, z: np.ndarray, actual: np.ndarray, errors: np.ndarray) -> Extent:
    """Runs at the centre and on a shell fit a dome and a spike equally well.

    The only sign of which it is lies on the shell. So the doubt is the drop from the centre, times
    the root of the share of the variation on the shell that the model fails to predict. (A cone
    is nearly quadratic on the shell, so the share itself would be too little.) A plane is taken
    out of that variation first, since a slope lies under a spike as readily as under a dome.
    """
    squared_radii = np.square(z).sum(axis=1)
    ordered = np.sort(squared_radii)
    widest = np.diff(ordered).argmax()
    inner, outer = hollow = ordered[widest : widest + 2].copy()
    on_shell = squared_radii > inner
    if outer - inner <= _HOLLOW * ordered[-1] or on_shell.sum() < _FEWEST_ON_A_SHELL:
        return extent
    mean, shell = actual[on_shell].mean(axis=0), z[on_shell] - z[on_shell].mean(axis=0)
    centred = actual[on_shell] - mean
    variation = root_mean_square(centred - shell @ np.linalg.lstsq(shell, centred)[0])
    missed = root_mean_square(errors[on_shell])
    share = np.divide(missed, variation, out=np.ones(len(mean)), where=missed < variation)
    drop = abs(actual[~on_shell].mean(axis=0) - mean)
    return replace(extent, hollow=hollow, sag=_SAG * drop * np.sqrt(share))


def _aliased(z: np.ndarray, influence: np.ndarray, error: float) -> float:
    """The deviation that interactions add at a typical setting, if the runs confound them.

    Each has a prior in proportion to its two factors' effects. The answer is how much they add to
    the posterior variance of a plane, so it is small wherever the runs rule them out.
    """
    if not (unit := influence.max()) > 0:
        return 0.0
    logs = np.log(np.maximum(np.square(influence / unit), _LEAST_VARIANCE))
    # `Products` counts each pair twice; and its squares are left to the extent's gaps.
    pairs = logs + np.log(_INTERACTION / np.sqrt(2))
    plane, products = Slopes(logs[None]), Products(np.array([pairs, np.full(len(logs), -np.inf)]))
    noise = np.array([max((error / unit) ** 2, _LEAST_VARIANCE), 0])
    new = np.random.default_rng(0).permuted(np.tile(z, (_SETTINGS // len(z) + 1, 1)), axis=0)

    def variance(*terms: Term) -> float:
        return Process(terms, noise, z, np.ones(len(z)), np.arange(len(z))).variance(new).mean()

    return unit * np.sqrt(max(variance(plane, products) - variance(plane), 0))
