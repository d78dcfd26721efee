"""Train one group by one recipe, in this process or spread over joblib's workers."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy import sparse

from bpxp.backend import Array, Backend, to_numpy
from bpxp.data.dataset import Dataset, pick
from bpxp.estimators.group import Group
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.settings import STOCHASTIC
from bpxp.evaluation.rows import Rows
from bpxp.evaluation.splits import Folds
from bpxp.fitted import transforms
from bpxp.fitted.member import Inputs, on_backend
from bpxp.fitted.schema import Matrix
from bpxp.network import Network
from bpxp.training.history import History, Stop
from bpxp.training.stopping import Deadline, StopRule, Threshold

_SLOWING, _LEAST_RATE = 5, 1e-6  # of scikit-learn's adaptive rate
_LASTING = ("activation", "corrects")  # of a group's choices: as it was spelt, and its purpose
_LEAST_PATIENCE = 15  # epochs
_ABSURD_LOSS = 1e4  # for each output, where the targets are of size 1
# Choosing an epoch flatters a few rows held out, so they are judged at so many epochs. With this
# many groups in a fold, it flatters their error too little to repay that.
_SNAPSHOTS, _TOO_MANY_TO_FLATTER = 14, 200
# The inputs worked out at once: a cache's worth, or a launch's.
_CPU_CELLS, _GPU_CELLS = 1 << 15, 1 << 23


@dataclass(frozen=True)
class Trainer:
    """What is the same for all the groups of one fit."""

    data: Rows
    folds: Folds | None = None
    n_jobs: int | None = 1
    verbose: bool = False
    score: Callable[[np.ndarray, Rows], float] | None = None  # to note on held rows each epoch
    deadline: Deadline | None = None

    def fit(self, group: Group, recipe: Recipe, first: int = 0) -> tuple[Group, np.ndarray | None]:
        """The trained group; and perhaps its earlier weights, as (networks, epochs, weights).

        Its networks take the splits from the `first` on. Several start and end without an
        optimiser's state, however they are spread.
        """
        network, k = group.network, group.network.n_networks
        apart = recipe.learning_rate == "adaptive"  # each network lowers its own rate
        parts = np.array_split(np.arange(k), k if apart else min(k, effective_n_jobs(self.n_jobs)))
        subsets = [network] if k == 1 else [network.subset(part.tolist()) for part in parts]
        runs = Parallel(self.n_jobs if len(parts) > 1 else 1)(
            delayed(self._train)(subset, group.inputs, recipe, first + part)
            for subset, part in zip(subsets, parts, strict=True)
        )
        networks, histories, earlier = zip(*runs, strict=True)
        group.history.append(run := History.joined(histories))
        if len(parts) > 1 and run.stop is Stop.DIVERGED:  # a worker's own warning may not arrive
            warnings.warn(str(Stop.DIVERGED), RuntimeWarning, 5)
        if self.verbose:
            loss, shape = np.median(run.final("loss")), "-".join(map(str, network.sizes))
            networks_of = f"{k} x {shape}, {recipe.solver}"
            print(f"Iteration {len(run)}, loss = {loss:.4g}; {networks_of}. {run.stop}")
        network = networks[0] if k == 1 else Network.joined(networks)
        choices = recipe.choices() | {k: v for k, v in group.choices.items() if k in _LASTING}
        group = replace(group, network=network, choices=choices, cut_short=recipe.cut_short)
        return group, None if earlier[0] is None else np.concatenate(earlier)

    def targets(self, recipe: Recipe) -> np.ndarray:
        """With any label smoothing."""
        _, t, weight = self.data
        if not recipe.smoothing:
            return t
        return t + recipe.smoothing * (np.average(t, axis=0, weights=weight) - t)

    def one_epoch(self, group: Group, recipe: Recipe) -> None:
        """Train in this process, and keep the optimiser's state."""
        network, history, (x, t, weight) = group.network, group.history, self.data
        plain = recipe.learning_rate == "constant" and not recipe.dropout
        if not (plain and len(t) <= (recipe.batch_size or 0)):
            everyone = np.arange(network.n_networks)
            history.append(self._train(network, group.inputs, recipe, everyone)[1])
            return
        # One batch is one step, which by hand takes half the time.
        network.forward(encoded(x, group.inputs, network.backend))
        loss = network.backward(t, weight)
        try:
            network.update(recipe.optimizer(len(t), 0), recipe.alpha)  # type: ignore[arg-type]
        except FloatingPointError as error:
            warnings.warn(str(error), RuntimeWarning, 4)
            history.stops = [Stop.DIVERGED] * network.n_networks
        else:
            history.extend(1, dict.fromkeys(history.tables, np.nan) | {"loss": loss})
            history.best_epochs[:], history.stops = len(history), [Stop.EPOCHS] * network.n_networks

    def _train(
        self, network: Network, inputs: Inputs, recipe: Recipe, which: np.ndarray
    ) -> tuple[Network, History, np.ndarray | None]:
        """Train the networks of these numbers. Each keeps its best epoch on its rows held out."""
        t = self.targets(recipe)
        data = Rows(encoded(self.data.x, inputs, network.backend), t, self.data.weight)
        training, validation = self._datasets(data, which)
        rows = len(training) if training.rows is None else training.rows.shape[1]
        epochs = min(recipe.max_iter, recipe.max_fun or np.inf)
        stochastic = recipe.solver in STOCHASTIC
        keep_best = self.folds is not None and (recipe.keep_best or self.folds.given)
        snapshots = self._snapshots(int(epochs)) if keep_best else []
        patience = recipe.n_iter_no_change
        if patience is None:  # give up on a planned run only long after its best epoch
            several = keep_best and recipe.n_networks > 1
            patience = max(_LEAST_PATIENCE, epochs // 3) if several else np.inf
        absurd = _ABSURD_LOSS * t.shape[1] * max(1, np.mean(t**2))
        rules: list[StopRule] = [self.deadline] if self.deadline else []
        rules += [Threshold("loss", Stop.DIVERGED, high=absurd)] * stochastic

        whole, scores = History(len(which)), list[list[float]]()
        while True:
            run = network.train(
                training,
                recipe.optimizer(rows, network.epoch),
                int(epochs) - len(whole),
                recipe.batch_size if stochastic else None,
                l2=recipe.l2(rows),
                dropout=recipe.dropout if network.model.hidden else 0.0,
                shuffle=recipe.shuffle,
                validation=validation,
                patience=int(patience) + 1 if patience < epochs else None,
                min_delta=recipe.tol if patience < epochs else 0.0,
                stop=rules,
                keep_best=keep_best,
                snapshots=snapshots,
                callback=self._scorer(data, which, scores),
                progress=self.verbose,
            )
            whole.append(run)
            noted = list(run.snapshots.values())
            run.snapshots = {}
            levelled = run.stop is Stop.NO_IMPROVEMENT and recipe.learning_rate == "adaptive"
            if not (levelled and len(whole) < epochs and recipe.learning_rate_init > _LEAST_RATE):
                break
            recipe = replace(recipe, learning_rate_init=recipe.learning_rate_init / _SLOWING)
        if scores:
            stopped = np.isnan(whole.tables["loss"]) if len(whole) else True
            whole.record("validation_score", np.where(stopped, np.nan, scores[: len(whole)]))
        with network.backend.active():
            earlier = to_numpy(network.backend.xp.stack(noted, axis=1)) if noted else None
        return network, whole, earlier

    def _snapshots(self, epochs: int) -> list[int]:
        assert self.folds is not None
        groups = len(np.unique(self.folds.groups[self.folds.splits[0].held]))
        spaced = np.unique(np.geomspace(1, epochs, _SNAPSHOTS).round()).astype(int).tolist()
        return spaced if groups < _TOO_MANY_TO_FLATTER else []

    def _datasets(self, data: Rows, which: np.ndarray) -> tuple[Dataset, Dataset | None]:
        if self.folds is None:
            return Dataset(*data), None
        if self.folds.given or sparse.issparse(data.x):
            learn, held = self.folds.splits[-1]
            return Dataset(*_take(data, learn)), Dataset(*_take(data, held))
        n, sides = len(data.t), list(zip(*self.folds.splits, strict=True))
        sizes = [max(map(len, side)) for side in sides]
        if any(len(rows) < size for side, size in zip(sides, sizes, strict=True) for rows in side):
            # Networks that train together need as many rows each. One of no weight fills them up.
            data = _take(data, np.append(np.arange(n), 0))._replace(
                weight=np.append(data.weights, 0)
            )
        padded = [
            [np.pad(rows, (0, size - len(rows)), constant_values=n) for rows in side]
            for side, size in zip(zip(*self.folds.of(which), strict=True), sizes, strict=True)
        ]
        return Dataset(*data, rows=np.array(padded[0])), Dataset(*data, rows=np.array(padded[1]))

    def _scorer(
        self, data: Rows, which: np.ndarray, scores: list[list[float]]
    ) -> Callable[[Network], None] | None:
        if not (self.folds and (score := self.score)):
            return None
        held = [_take(data, split.held) for split in self.folds.of(which)]

        def note(network: Network) -> None:
            outputs = (network.subset([i]).outputs(rows.x) for i, rows in enumerate(held))
            scores.append([score(to_numpy(y), rows) for y, rows in zip(outputs, held, strict=True)])

        return note


def encoded(x: Matrix, inputs: Inputs, backend: Backend) -> Array:
    """The networks' inputs on their device, worked out in float64. A sparse matrix stays so."""
    if sparse.issparse(x):
        values = np.nan_to_num(x.data / inputs[0].tables["scale"][x.indices])
        return sparse.csr_array((values.astype(backend.dtype_name), x.indices, x.indptr), x.shape)
    xp, width = backend.xp, sum(len(each.columns) for each in inputs)
    step = max(1, (_CPU_CELLS if xp is np else _GPU_CELLS) // width)
    with backend.active():
        inputs = inputs if xp is np else on_backend(inputs, backend)
        z = xp.empty((len(x), width), dtype=backend.dtype, device=backend.device)
        for start in range(0, len(x), step):
            part = transforms.apply(inputs, backend.asarray(x[start : start + step], "float64"), xp)
            z[start : start + part.shape[0], :] = xp.astype(part, backend.dtype, copy=False)
    return z


def _take(data: Rows, rows: np.ndarray) -> Rows:
    """Like `Rows.take`, for inputs that are on a device."""
    x = data.x[rows] if sparse.issparse(data.x) else pick(data.x, rows)
    return Rows(x, data.t[rows], None if data.weight is None else data.weight[rows])
