"""MATLAB's performance, stopping rules and training record, around `Network.train`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bpxp.backend import to_numpy
from bpxp.common import checks
from bpxp.data.dataset import Dataset
from bpxp.fitted.inputs import moments
from bpxp.jit import Engine
from bpxp.matlab.parameters import Parameters, optimizer, shows_progress
from bpxp.matlab.processing import Processing
from bpxp.network import Network
from bpxp.nn.model import Model
from bpxp.training.history import History, Stop
from bpxp.training.objective import Objective
from bpxp.training.ranks import Ranks
from bpxp.training.stopping import Curves, Threshold

_ENDLESS = 2**31 - 1  # epochs
FLAT, MU_SPENT = "Minimum gradient reached.", "Maximum MU reached."
GOAL_MET = "Performance goal met."


@dataclass(frozen=True, repr=False)
class Record:
    """MATLAB's `tr`. Each curve starts at epoch 0, the untrained net, and rows count from 0."""

    trainFcn: str
    stop: str
    num_epochs: int
    best_epoch: int
    trainInd: np.ndarray
    valInd: np.ndarray
    testInd: np.ndarray
    epoch: np.ndarray
    time: np.ndarray
    perf: np.ndarray
    vperf: np.ndarray  # NaN without such rows, as is tperf
    tperf: np.ndarray
    gradient: np.ndarray
    val_fail: np.ndarray
    mu: np.ndarray | None  # these three are None for a trainer that has no such thing
    lr: np.ndarray | None
    gamk: np.ndarray | None
    samples: int = 0  # all that it was given

    trainMask = property(lambda self: self._mask(self.trainInd))
    valMask = property(lambda self: self._mask(self.valInd))
    testMask = property(lambda self: self._mask(self.testInd))
    best_perf = property(lambda self: float(self.perf[self.best_epoch]))
    best_vperf = property(lambda self: float(self.vperf[self.best_epoch]))
    best_tperf = property(lambda self: float(self.tperf[self.best_epoch]))

    def _mask(self, chosen: np.ndarray) -> list[np.ndarray]:
        """As MATLAB has it: a cell with a row of 1 for these samples, and NaN for the others."""
        count = self.samples or 1 + np.r_[self.trainInd, self.valInd, self.testInd].max()
        return [np.where(np.isin(np.arange(count), chosen), 1.0, np.nan)[None, :]]

    def __repr__(self) -> str:
        return (
            f"Record({self.trainFcn!r}, num_epochs={self.num_epochs}, "
            f"best_epoch={self.best_epoch}, best_perf={self.best_perf:.4g}, stop={self.stop!r})"
        )


def performance(function: str, t: np.ndarray, y: np.ndarray) -> float:
    """The mean of (y - t)², or of -t log y, over the entries that are not NaN."""
    tiny = np.finfo(float).tiny
    terms = (y - t) ** 2 if function == "mse" else -t * np.log(np.maximum(y, tiny))
    if function == "crossentropy" and t.shape[1] == 1:
        terms -= (1 - t) * np.log(np.maximum(1 - y, tiny))
    terms = terms[~np.isnan(terms)]
    return float(terms.mean()) if terms.size else math.nan


def check_probabilities(t: np.ndarray, outputFcn: str) -> None:
    wrong_sum = outputFcn == "softmax" and np.any(abs(t.sum(axis=1) - 1) > 0.02)
    if wrong_sum or np.any((t < 0) | (t > 1)):
        raise ValueError(
            "softmax or crossentropy needs one column of 0 and 1, or rows that sum to 1. For "
            "labels, give train ind2vec(labels); or, if they count from 0, fit np.eye(k)[labels]."
        )


def loss_for(function: str, outputFcn: str, output: Processing, t: np.ndarray) -> str:
    """The network's loss for a performFcn, if such a net can learn these targets."""
    if np.delete((t != output.constants) & ~np.isnan(t), output.keep, axis=1).any():
        raise ValueError(
            "A column of t was constant when the net was configured, so it has no unit to learn "
            "other values. Start again with configure(x, t)."
        )
    if function == "mse":
        return "squared"
    if output.scales or outputFcn != ("softmax" if len(output.keep) > 1 else "logsig"):
        raise ValueError(
            "crossentropy needs unscaled targets, and a softmax output or a single logsig. Set "
            "performFcn = 'mse'."
        )
    return "cross_entropy"


@dataclass(frozen=True)
class MaxFail:
    """MATLAB's validation stop. Unlike with `Patience`, an epoch that only ties is no failure."""

    limit: float
    reason = Stop.NO_IMPROVEMENT

    def __call__(self, curves: Curves, state: Any) -> tuple[np.ndarray, Any]:
        if "validation_loss" not in curves:
            return np.zeros(curves["loss"].shape, bool), state
        fails, state = _count_fails(curves["validation_loss"][:, 0], state)
        return fails[:, None] >= self.limit, state


def _count_fails(errors: np.ndarray, state: Any = None) -> tuple[np.ndarray, Any]:
    """Each epoch's count of errors above the best, since that was reached; and where it stands."""
    (best, fails), counts = state or (math.inf, 0), []
    for error in errors.tolist():
        best, fails = (error, 0) if error < best else (best, fails + (error > best))
        counts.append(fails)
    return np.array(counts), (best, fails)


def usable(output: Processing, z: np.ndarray, t: np.ndarray) -> np.ndarray:
    return ~np.isnan(z).any(axis=1) & ~np.isnan(t[:, output.keep]).all(axis=1)


def dataset(model: Model, output: Processing, z: np.ndarray, t: np.ndarray, factor: Any) -> Dataset:
    """Rows whose loss is the error in the targets' own units, times `factor`, or one for each."""
    targets = output.apply(t)
    known, outputs = ~np.isnan(targets), targets.shape[1]
    weight = known * factor * (1 if model.loss.link else 2 / output.gain**2)
    if not known.all():  # such a target has no weight, and takes what probabilities lack of 1
        lacking = np.clip(1 - np.nansum(targets, axis=1, keepdims=True), 0, 1)
        fill = lacking / np.maximum(1, np.sum(~known, axis=1, keepdims=True))
        targets = np.where(known, targets, fill)
    n = np.count_nonzero(~np.isnan(t))  # BayesianLM reads it as total * outputs
    return Dataset(z, targets, weight / outputs, total=n / outputs)


def each_performance(
    model: Model,
    engine: Engine,
    output: Processing,
    z: np.ndarray,
    t: np.ndarray,
    w: np.ndarray,
    r: float,
) -> np.ndarray:
    """For each row of flat weights, with regularization r. They are the many networks' axis."""
    if not (rows := usable(output, z, t)).any():
        raise ValueError("Every sample has NaN, so there is nothing to score.")
    data, backend = dataset(model, output, z[rows], t[rows], 1 - r), engine.backend
    with backend.active(), np.errstate(all="ignore"):
        objective = Objective(model, engine, data, len(w), 0, Ranks(None), r)
        return to_numpy(objective.value(backend.asarray(w)).loss)[:, 0]


class Run:
    """One call of MATLAB's `train`, on processed inputs z and raw targets t."""

    def __init__(
        self,
        network: Network,
        trainParam: Parameters,
        output: Processing,
        z: np.ndarray,
        t: np.ndarray,
        split: list[np.ndarray],
        regularization: float = 0.0,
        units: Any = 1.0,  # of each target that is kept, in which its error counts
    ) -> None:
        self.network, self.param, self.output = network, trainParam, output
        self.z, self.t, self.regularization = z, t, regularization
        self.optimizer = optimizer(trainParam)
        self.mu_max = getattr(self.optimizer, "mu_max", math.inf)
        self.function = "crossentropy" if network.model.loss.link else "mse"
        # E / the loss. Levenberg-Marquardt damps J'J / n, which is the curvature of E / 2.
        self.factor = 2 if self.optimizer.needs_curvature else 1
        self.max_fail = checks.number("max_fail", trainParam.max_fail, "[0, inf]") or math.inf
        if trainParam.function == "trainbr" and self.max_fail == math.inf and split[1].size:
            split = [np.sort(np.concatenate(split[:2])), split[1][:0], split[2]]
        self.split = split

        complete, share = usable(output, z, t), (1 - regularization) / self.factor / units**2
        sets = [(z[rows], t[rows]) for rows in (s[complete[s]] for s in split)]
        self.rows = sets[0]  # those to train on
        if not len(self.rows[0]):
            raise ValueError("No rows are left for training. Check the split, and look for NaN.")
        self.data = dataset(network.model, output, *self.rows, share)
        self.validation, self.test = (
            dataset(network.model, output, *each, share) if len(each[0]) else None
            for each in sets[1:]
        )

    def again(self, network: Network, trainParam: Parameters, units: np.ndarray) -> Run:
        """On the same rows, with the error of each target in these units."""
        rows = self.output, self.z, self.t, self.split
        return Run(network, trainParam, *rows, self.regularization, units[self.output.keep])

    def relative_errors(self) -> np.ndarray:
        """Each target's root mean square on the training rows, over its deviation."""
        z, t = self.rows
        errors = self.output.reverse(to_numpy(self.network.outputs(z))) - t
        (bias, spread), deviation = moments(errors, None), moments(t, None)[1]
        return np.hypot(bias, spread) / np.where(deviation > 0, deviation, np.inf)

    def train(self, progress: bool | None) -> None:
        epochs = self.param.epochs
        time = checks.number("time", self.param.time, "(0, inf]")
        self.network.train(
            self.data,
            self.optimizer,
            _ENDLESS if epochs == math.inf else checks.count("epochs", epochs, 0),
            regularization=self.regularization / self.factor,
            validation=self.validation,
            test=self.test,
            goal=checks.number("goal", self.param.goal) / self.factor,
            time_limit=time if time < math.inf else None,
            stop=[MaxFail(self.max_fail), Threshold("mu", Stop.STALLED, high=self.mu_max)],
            keep_best=True,
            progress=shows_progress(self.param) if progress is None else progress,
        )

    def record(self, history: History) -> Record:
        epochs, param = history.epochs, self.param
        curves = {
            name: np.append(first, history.curves.get(name, []))
            for name, first in (history.initial | {"seconds": np.zeros(1)}).items()
        }
        perf, gradient = self.factor * curves["loss"], self.factor * curves["gradient"]
        unknown = np.full(epochs + 1, np.nan)
        vperf, tperf = (
            self.factor * curves.get(n, unknown) for n in ("validation_loss", "test_loss")
        )
        val_fail = _count_fails(vperf)[0]
        reasons = {  # the first that holds
            "User stop.": history.stop is Stop.INTERRUPTED,
            str(Stop.DIVERGED): history.stop is Stop.DIVERGED,
            GOAL_MET: perf[-1] <= param.goal,
            "Maximum epoch reached.": epochs == param.epochs,
            "Maximum time elapsed.": history.stop is Stop.TIME_LIMIT,
            FLAT: gradient[-1] <= param.min_grad,
            MU_SPENT: "mu" in curves and curves["mu"][-1] >= self.mu_max,
            "Validation stop.": val_fail[-1] >= self.max_fail,
        }
        return Record(
            param.function,
            next((reason for reason, met in reasons.items() if met), str(history.stop)),
            epochs,
            history.best_epoch,
            trainInd=self.split[0],
            valInd=self.split[1],
            testInd=self.split[2],
            epoch=np.arange(epochs + 1),
            time=curves["seconds"],
            perf=perf,
            vperf=vperf,
            tperf=tperf,
            gradient=gradient,
            val_fail=val_fail,
            mu=curves.get("mu"),
            lr=curves.get("lr"),
            gamk=curves.get("effective_parameters"),
            samples=len(self.t),
        )
