"""Tune a Gaussian process's prior to its rows, by the evidence (MacKay 1992)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from bpxp.evaluation.rows import firsts
from bpxp.fitted.process import JITTER, Inverse, Process
from bpxp.training.history import Stop
from bpxp.training.stopping import Deadline

# How far the inputs' log parameters are expected to lie from their mean. With no such prior, few
# rows would switch inputs on and off by chance.
_SPREAD = 4.0
_LOG_BOUNDS, _LOG_NOISE_BOUNDS = (-25, 6), (-28, 12)  # past which nothing changes but rounding
# On an input with so few levels, a unit is still exp(-0.3) of its height one level away.
_FEW_LEVELS, _NARROWEST = 12, 0.3
_TOLERANCE = 0.03  # in the log of the evidence, over three steps


class Tuned(NamedTuple):
    process: Process
    cost: float  # minus the log of the evidence, but for a term that depends on the rows alone
    losses: list[float]  # half the mean squared error on its own rows, after each step
    stop: Stop


def tune(
    start: Process, ties: np.ndarray, t: np.ndarray, steps: int, deadline: Deadline | None = None
) -> Tuned:
    """Inputs with the same label in `ties` share their parameters.

    Each column of t has a scale of its own, which is set to its likeliest throughout.
    """
    free, leaders = np.flatnonzero(start.noise), firsts(ties)
    first = np.vstack([term.logs for term in start.terms])[:, leaders]
    logs = np.hstack([np.log(start.noise[free]), first.ravel()])
    bounds = [_LOG_NOISE_BOUNDS] * len(free)
    bounds += [(_LOG_BOUNDS[0], most) for most in _most(start)[:, leaders].ravel()]
    latest, losses, costs = [np.nan], list[float](), [np.inf]

    def with_logs(logs: np.ndarray) -> Process:
        noise, rest = np.zeros(2), logs[len(free) :].reshape(first.shape)[:, ties]
        noise[free] = np.exp(logs[: len(free)])
        each = np.split(rest, np.cumsum([len(term.logs) for term in start.terms])[:-1])
        terms = (type(term)(own.copy()) for term, own in zip(start.terms, each, strict=True))
        return replace(start, noise=noise, terms=tuple(terms))

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        cost, by_noise, by_input, latest[0] = cost_and_gradient(with_logs(logs), t)
        own = logs[len(free) :].reshape(first.shape)
        apart = (own - own.mean(axis=1, keepdims=True)) / _SPREAD
        by_terms = np.array([np.bincount(ties, each) for each in by_input]) + apart / _SPREAD
        return cost + np.square(apart).sum() / 2, np.hstack([by_noise[free], by_terms.ravel()])

    def after_step(intermediate_result: object) -> None:
        losses.append(latest[0])
        costs.append(intermediate_result.fun)  # type: ignore[attr-defined]
        if (deadline and deadline.passed) or np.ptp(costs[-4:]) < _TOLERANCE:
            raise StopIteration

    options = {"maxiter": steps, "ftol": 0}
    found = minimize(
        objective, logs, (), "L-BFGS-B", True, bounds=bounds, callback=after_step, options=options
    )
    stop = Stop.EPOCHS if len(losses) >= steps else Stop.STALLED
    if deadline and deadline.passed:
        stop = Stop.TIME_LIMIT
    return Tuned(with_logs(found.x), float(found.fun), losses or latest, stop)


def _most(process: Process) -> np.ndarray:
    """The greatest value of each term's logs. No unit may be much narrower than its input's steps.

    The rows of a design could not tell such units from wider ones, but between its levels the
    surface would sag.
    """
    steps = np.diff(np.sort(process.z, axis=0), axis=0)
    usual = np.square(steps).sum(axis=0) / np.maximum(steps.sum(axis=0), 1e-300)
    each = [np.full(term.logs.shape, _LOG_BOUNDS[1], float) for term in process.terms]
    levels = (steps > 0).sum(axis=0) + 1
    is_indicator = np.isin(process.z, (0, 1)).all(axis=0)
    for term, most in zip(process.terms, each, strict=True):
        if term.has_widths:
            few = (levels > 1) & (levels <= _FEW_LEVELS) & ~is_indicator
            most[-1, few] = np.minimum(np.log(_NARROWEST / usual[few] ** 2), _LOG_BOUNDS[1])
    return np.vstack(each)


def cost_and_gradient(
    process: Process, t: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, float]:
    """The cost; its derivatives by the logs of the noise and of the terms; and the training loss.

    For each output the cost is ((n - 1) log s + log |K|) / 2, where s = t'P t / (n - 1) is its
    scale. The derivative by K is (P - P t t'P / s) / 2 (Rasmussen and Williams 2006, section 5.4).
    """
    (n, outputs), own, shared = t.shape, process.noise[0] / process.weight, process.noise[1]
    matrices, pullbacks = zip(
        *(term.differentiated(process.z) for term in process.terms), strict=True
    )
    inverse = Inverse.of(process.noisy(matrices))
    dual = inverse.solve(t)[0]
    scales = np.maximum((dual * t).sum(axis=0) / (n - 1), np.finfo(float).tiny)
    cost = ((n - 1) * np.log(scales).sum() + outputs * inverse.log_determinant) / 2

    # As triangles, which is half the work: (outputs K⁻¹ - less less') / 2.
    less = np.column_stack([np.sqrt(outputs) * inverse.intercept, dual / np.sqrt(scales)])
    by_k = lapack.dlauum(inverse.root, lower=True, overwrite_c=True)[0]
    by_k = blas.dsyrk(-0.5, less, outputs / 2, by_k, lower=True, overwrite_c=True)
    by_k = np.add(by_k, by_k.T, order="C")
    by_k[np.diag_indices(n)] /= 2
    by_noise = np.array([by_k.diagonal() @ own, shared and shared * by_k[process.together].sum()])
    by_k[np.diag_indices(n)] *= 1 + JITTER
    by_terms = np.vstack([pullback(by_k) for pullback in pullbacks])
    loss = np.average(np.square(own[:, None] * dual).sum(axis=1), weights=process.weight) / 2
    return cost, by_noise, by_terms, loss
