"""How the size of a model's errors varies from row to row."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bpxp.evaluation.splits import parts
from bpxp.fitted import Member, Schema, transforms
from bpxp.fitted.inputs import Summary, root_mean_square
from bpxp.fitted.schema import Matrix
from bpxp.fitted.transforms import Scaled, Transform
from bpxp.nn.architecture import build_model

_FEWEST_ROWS = 20  # of evidence; fewer cannot show that noise varies
_STEPS_A_COLUMN, _STEPS_AN_ANSWER, _MOST_STEPS = 4, 8, 96
_MOST_INPUTS = 300  # past this, only the answers are used
_PENALTIES = np.array([1e9, 1000, 300, 100, 30, 10, 3])  # the first leaves a constant
_LEAST_GAIN = 2.0  # in log likelihood, to leave the constant
_ITERATIONS = 6
_WIDENINGS = 3  # of a step, each of which takes in the errors of more rows
_MOST_RATIO = 6.0  # of an error to its expected size, so that one wild row does not steer the fit


def fit_noise(
    x: Matrix,
    answers: np.ndarray,
    residuals: np.ndarray,
    errors: np.ndarray,
    schema: Schema,
    groups: np.ndarray,
    weight: np.ndarray,
) -> tuple[Member | None, np.ndarray]:
    """A model of the log of the errors' size, if it varies; and the errors over their sizes.

    The log is a sum of a smooth function of each column and of each answer. Every error is
    divided by a size that was fitted without its group. `residuals` are the same errors in the
    answers' units.
    """
    typical = np.average(abs(errors), axis=0, weights=weight)
    if weight.sum() < _FEWEST_ROWS or not typical.all() or not groups.any():
        return None, errors
    inputs, z = _features(x, answers, residuals, schema)
    sizes = abs(errors) / typical

    unseen = np.empty((*sizes.shape, len(_PENALTIES)))
    for part in parts(groups):
        coefficients = _regress(z[~part], sizes[~part], weight[~part])
        unseen[part] = np.tensordot(z[part], coefficients, 1)
    ratio = sizes[..., None] * np.exp(-unseen)
    excess = np.log(np.maximum(ratio / _MOST_RATIO, 1))  # past the cap, the loss grows as a log
    losses = np.tensordot(weight, unseen + np.minimum(ratio, _MOST_RATIO) * (1 + excess), 1)
    varies = losses[:, 0] - losses.min(axis=1) > _LEAST_GAIN
    if not varies.any():
        return None, errors

    best, outputs = losses.argmin(axis=1), np.arange(len(typical))
    layer = _regress(z, sizes, weight)[:, outputs, best] * varies
    model = build_model((z.shape[1] - 1, len(typical)), "identity", "identity", "squared")
    noise = Member(inputs, model, layer.T.reshape(1, -1), np.ones(1))
    return noise, errors * np.exp(-unseen[:, outputs, best] * varies)


def _features(
    x: Matrix, answers: np.ndarray, residuals: np.ndarray, schema: Schema
) -> tuple[tuple[Transform, ...], np.ndarray]:
    """Transforms of the columns and answers side by side; and their values, after a leading 1."""
    k = answers.shape[1]
    summary = Summary(answers, Schema.of_numbers([""] * k), None)
    sharp = summary.inputs(min(_STEPS_AN_ANSWER * k, _MOST_STEPS))
    of_answers = tuple(_blunted(each, answers, residuals) for each in sharp)
    inputs = tuple(replace(each, columns=each.columns + x.shape[1]) for each in of_answers)
    values = [np.ones((len(answers), 1)), transforms.apply(of_answers, answers, np)]
    if not sparse.issparse(x) and x.shape[1] <= _MOST_INPUTS:
        of_columns = Summary(x, schema, None).inputs(min(_STEPS_A_COLUMN * x.shape[1], _MOST_STEPS))
        if len(transforms.sources(of_columns)) <= _MOST_INPUTS:
            inputs += of_columns
            values.append(transforms.apply(of_columns, x, np))
    return inputs, np.hstack(values)


def _blunted(step: Transform, answers: np.ndarray, residuals: np.ndarray) -> Transform:
    """The transform, made too wide to tell apart answers that differ by less than their errors.

    Leaving out a high row lowers its own answer a little. Where the model is nearly flat, a sharp
    step would read each error off that shift, which new rows do not have.
    """
    if not isinstance(step, Scaled):
        return step
    distances, own = abs(answers[:, step.columns] - step.centre), residuals[:, step.columns]
    scale = step.scale
    for _ in range(_WIDENINGS):
        near = distances <= np.maximum(scale, distances.min(axis=0))
        scale = np.maximum(scale, root_mean_square(own * near) / np.sqrt(near.mean(axis=0)))
    return replace(step, scale=scale)


def _regress(z: np.ndarray, sizes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Coefficients b, (features, outputs, penalties), for sizes whose mean is exp(z b).

    This is ridge regression with an exponential likelihood, by Fisher scoring. Its information
    matrix is Z'WZ at every step, so one factorisation serves them all:
    b <- (Z'WZ + penalty)⁻¹ Z'W (z b + size / exp(z b) - 1).
    """
    ridge = np.diag(np.arange(z.shape[1]) > 0)  # which spares the intercept
    weighted = z.T * weight
    inverses = np.linalg.inv(weighted @ z + _PENALTIES[:, None, None] * ridge)
    b = np.zeros((z.shape[1], sizes.shape[1], len(_PENALTIES)))
    for _ in range(_ITERATIONS):
        log_size = np.tensordot(z, b, 1)
        working = log_size + np.minimum(sizes[..., None] * np.exp(-log_size), _MOST_RATIO) - 1
        b = np.einsum("pij,jop->iop", inverses, np.tensordot(weighted, working, 1))
    return b
