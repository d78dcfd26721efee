"""What a model expects of a run that has not been done, and how sure it is, the noise aside."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from bpxp.explore.space import Space
from bpxp.fitted import FittedModel, member, transforms
from bpxp.fitted.inputs import Summary
from bpxp.fitted.intervals import Posterior, Separate

_DEVIATION_A_MEDIAN = 1.48  # for normal errors
# Few runs of a hard function look like noise about a plane, which is the best guess but no guide.
# So past this share of the targets' deviation, a process that takes the runs at their word guides.
_POOR_ERROR = 0.3
_LENGTHS, _NOISE = (0.2, 1.5), (1e-6, 0.3)  # its bounds: in ranges; and of the targets' variance


class Expected(NamedTuple):
    """Each is (rows, outputs)."""

    mean: np.ndarray
    doubt: np.ndarray  # the deviation of that mean
    usual: np.ndarray  # the size of the model's errors where it has been tested


Belief = Callable[[np.ndarray], Expected]


def belief(model: FittedModel, space: Space, scale: np.ndarray) -> Belief:
    """`scale` is how much each output varies."""
    intervals = model.intervals
    if isinstance(intervals, Separate):
        each = [
            belief(replace(model.only(which), schema=schema, intervals=own), space, scale[which])
            for which, schema, own in intervals.parts
        ]
        order = np.argsort(np.concatenate([part[0] for part in intervals.parts]))
        return lambda x: Expected(*np.concatenate([one(x) for one in each], axis=2)[..., order])
    if not (intervals and len(intervals.residuals)):
        return _of_networks(model, scale / 2)
    usual = _DEVIATION_A_MEDIAN * np.median(abs(intervals.residuals), axis=0)
    if (posterior := intervals.posterior) is None:
        return _of_networks(model, usual)
    if (intervals.residuals.std(axis=0) > _POOR_ERROR * posterior.targets.std(axis=0)).all():
        return _of_runs(posterior, space)
    noise = np.array([each.noise.sum() for each in posterior.processes])[posterior.owners]

    def expected(x: np.ndarray) -> Expected:
        relative = np.maximum(posterior.variances(x) - noise, 0) / posterior.typical
        return Expected(y := model.answers(x), usual * np.sqrt(relative), usual + 0 * y)

    return expected


def _of_networks(model: FittedModel, usual: np.ndarray) -> Belief:
    """They are unsure where they disagree, and away from their rows."""
    extent = getattr(model.intervals, "extent", None)

    def expected(x: np.ndarray) -> Expected:
        y = model.answers(x)
        variance = extent.deviation(x, model.schema) ** 2 if extent else 0 * y
        for kind in model.members:
            each = np.hstack(list(kind.each(member.outputs, x)))
            spread = np.std([transforms.apply([model.scaling], one, np) for one in each], axis=0)
            variance += (kind.shares.sum() * spread) ** 2
        return Expected(y, np.sqrt(variance), usual + 0 * y)

    return expected


def _of_runs(posterior: Posterior, space: Space) -> Belief:
    def inputs(x: np.ndarray) -> np.ndarray:
        return transforms.apply(encoding, x, np) / np.where(span > 0, span, 1)

    encoding = Summary(posterior.rows, space.schema, None).inputs(None)
    span = np.ptp(transforms.apply(encoding, posterior.rows, np), axis=0)
    smooth = ConstantKernel(1.0, (0.1, 10)) * Matern(np.full(len(span), 0.5), _LENGTHS, nu=2.5)
    process = GaussianProcessRegressor(smooth + WhiteKernel(1e-3, _NOISE), normalize_y=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # on a bound
        process.fit(inputs(posterior.rows), posterior.targets)
    noise = process.kernel_.k2.noise_level * posterior.targets.var(axis=0)

    def expected(x: np.ndarray) -> Expected:
        mean, deviation = (a.reshape(len(x), -1) for a in process.predict(inputs(x), True))
        return Expected(mean, np.sqrt(np.maximum(deviation**2 - noise, 0)), 0 * mean)

    return expected
