"""The network that users hold: weights on a backend, to train and to predict with."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from bpxp.backend import Array, resolve
from bpxp.common import checks
from bpxp.common.assignable import AssignableList
from bpxp.data.arrays import check_values, numeric
from bpxp.data.dataset import Dataset
from bpxp.jit import Engine, Precision, has_compiler
from bpxp.nn import initialisers
from bpxp.nn.activations import Activation
from bpxp.nn.architecture import build_model
from bpxp.nn.losses import Loss
from bpxp.nn.tasks import Classes, task_of
from bpxp.optim.stochastic import Adam, Stochastic
from bpxp.training import prediction, settings
from bpxp.training.by_hand import HandStep, LayerValues
from bpxp.training.gauss_newton import SecondOrder
from bpxp.training.history import History, Stop
from bpxp.training.learner import Learner
from bpxp.training.loop import Loop
from bpxp.training.objective import Objective
from bpxp.training.progress import Progress
from bpxp.training.ranks import Ranks
from bpxp.training.stopping import StopRule

Callback = Callable[["Network"], bool | None]
Combine = Literal["mean", "best", "each"]
_NEW_COPIES, _TRAINING_COPIES = 4, 10  # of the weights, that are in memory at once


class Network:
    """A multilayer perceptron, or several of one shape. It takes numbers as they are.

    Parameters
    ----------
    sizes : the number of inputs, of units in each hidden layer, and of outputs.
    activation : "tanh", "sigmoid", "relu", "leaky_relu", "silu", "identity" or an `Activation`;
        or a list of them, one for each hidden layer.
    output : "softmax", "linear", "exp" or any activation. By default it suits the loss; if that
        is not given either, it is softmax for several outputs and linear for one.
    loss : "cross_entropy", "binary_cross_entropy", "squared", "absolute", "huber", "quantile",
        "poisson", or an object such as ``Quantile(0.9)``. By default it suits the output.
    init : "xavier", "he", "nguyen-widrow" or a `NguyenWidrow`. By default He for ReLU and its
        kin, and Xavier for the rest.
    n_networks : how many independently seeded networks to train together.
    backend : "numpy", "cupy", "cupy:1", "torch" or an Array API namespace.
    device : a device of that namespace, if not its default.
    dtype : "float32" or "float64".
    seed : fixes the initial weights, row orders and dropout masks. None draws a fresh one. A list
        gives each network its own.
    jit : False runs the maths as plain array calls, and True compiles it. By default NumPy's and
        CuPy's are compiled.
    precision : "bfloat16" rounds the operands of every matrix product to 8 significant bits, which
        speeds up large networks. Sums and weights stay in float32. "tf32" keeps 11, on a GPU.

    Examples
    --------
    >>> xor = Dataset([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> net = Network([2, 8, 2], seed=0)
    >>> history = net.train(xor, Adam(lr=0.05), epochs=200)
    >>> net.test(xor)
    1.0
    """

    def __init__(
        self,
        sizes: Iterable[int],
        activation: str | Activation | Sequence[str | Activation] = "tanh",
        output: str | Activation | None = None,
        *,
        loss: str | Loss | None = None,
        init: str | initialisers.Initialiser | None = None,
        n_networks: int = 1,
        backend: Any = "numpy",
        device: Any = None,
        dtype: Any = "float32",
        seed: int | Sequence[int] | None = 0,
        jit: bool | None = None,
        precision: Precision = None,
    ) -> None:
        self.model = model = build_model(sizes, activation, output, loss)
        self.n_networks = k = checks.whole("n_networks", n_networks)
        self.flat_targets = False  # whether it last learnt from targets of shape (n,)
        self._settle(Engine.choose(resolve(backend, dtype, device), jit, precision))
        self._require(_NEW_COPIES, "Use fewer or smaller layers, or fewer networks.")
        init = initialisers.chosen(init, model)
        streams = _streams(seed, k)
        layers = [[layer[None] for layer in init.draw(model, rng, np)] for rng in streams]
        self.keys = np.array([rng.integers(-(2**31), 2**31) for rng in streams], np.int32)
        with self.backend.active():
            w = np.concatenate([model.join(each, np) for each in layers])
            self.learner = Learner(self.backend.asarray(w))

    def _settle(self, engine: Engine) -> None:
        self.backend, self.engine = engine.backend, engine
        self._predictor = prediction.Predictor(self.model, self.engine)
        self._hand = HandStep(self.model, self.engine)

    def __getstate__(self) -> dict[str, Any]:
        """CuPy would unpickle its arrays on the current card, whichever they were on."""
        if not self.backend.is_gpu:
            return vars(self)
        with self.backend.active():
            return vars(self) | {"learner": self.learner.moved(resolve(dtype=self.backend.dtype))}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if self.backend.is_gpu:
            with self.backend.active():
                self.learner = self.learner.moved(self.backend)

    def __copy__(self) -> Network:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _require(self, copies: int, remedy: str) -> None:
        weights = self.n_networks * self.model.n_weights
        n_bytes = copies * weights * np.dtype(self.backend.dtype_name).itemsize
        self.backend.require(n_bytes, f"A network of {weights:,} weights", remedy)

    def __repr__(self) -> str:
        model, many = self.model, f", n_networks={self.n_networks}" * (self.n_networks > 1)
        hidden = model.hidden[0] if len({f.name for f in model.hidden}) == 1 else list(model.hidden)
        rounding = f", precision={self.precision!r}" if self.precision else ""
        return (
            f"Network({list(model.sizes)}, activation={hidden}, output={model.output}{many}, "
            f"backend={self.backend.name!r}, dtype={self.backend.dtype_name!r}{rounding})"
        )

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.model.sizes

    @property
    def precision(self) -> Precision:
        return self.engine.precision

    @property
    def epoch(self) -> int:
        """The epochs trained so far, over all `train` calls."""
        return self.learner.epoch

    @property
    def history(self) -> History | None:
        """The record of the latest `train` call, even one that is running or was interrupted."""
        return self.learner.history

    @property
    def weights(self) -> list[Array]:
        """Each layer's (fan_out, 1 + fan_in) array, with the bias in column 0. Assignable.

        With several networks, each array has a leading axis for them.
        """
        with self.backend.active():
            return AssignableList(self, "weights", self._layers(self.learner.w))

    @weights.setter
    def weights(self, layers: Sequence[Any]) -> None:
        arrays, backend = [numeric("weights", layer) for layer in layers], self.backend
        shapes = [(self.n_networks, fan_out, 1 + fan_in) for fan_in, fan_out in self.model.fans]
        given = [tuple(array.shape) for array in arrays]
        if given not in (shapes, [shape[1:] for shape in shapes]):
            expected = [shape[self.n_networks == 1 :] for shape in shapes]
            raise ValueError(f"weights must have shapes {expected}, bias in column 0, not {given}.")
        with backend.active():
            for array in arrays:
                check_values("weights", array, backend.dtype_name)
            full = map(backend.xp.broadcast_to, map(backend.asarray, arrays), shapes, strict=True)
            self.learner.assign(self.model.join(list(full), backend.xp))

    @property
    def flat_weights(self) -> Array:
        """All the weights, (networks, n_weights): layer by layer, unit by unit, bias first."""
        return self.learner.w

    def subset(self, networks: Sequence[int]) -> Network:
        """The networks of these numbers, with their weights and seeds but no optimiser's state."""
        return Network.joined([self], networks)

    @staticmethod
    def joined(parts: Sequence[Network], networks: Sequence[int] | None = None) -> Network:
        """Like networks as one, or the given numbers among them. As for `subset`."""
        backend, keys = parts[0].backend, np.concatenate([part.keys for part in parts])
        rows = np.arange(len(keys))[slice(None) if networks is None else list(networks)]
        with backend.active():
            w = backend.xp.concat([part.learner.w for part in parts])
            w = backend.xp.take(w, backend.asarray(rows, "int64"), axis=0)
        whole = parts[0]._with(Learner(w, epoch=max(part.epoch for part in parts)))
        whole.keys, whole.n_networks = keys[rows], len(rows)
        return whole

    def _with(self, learner: Learner) -> Network:
        twin = copy(self)
        twin.learner = learner
        return twin

    def _layers(self, w: Array) -> list[Array]:
        layers = self.model.split(w, self.backend.xp)
        return [layer[0, ...] for layer in layers] if self.n_networks == 1 else layers

    def to(
        self,
        backend: Any,
        *,
        dtype: Any = None,
        device: Any = None,
        jit: bool | None = None,
        precision: Precision | Literal["same"] = "same",
    ) -> Network:
        """A copy on another backend or in another dtype, ready to train on.

        By default the `precision` of its products goes with it, where that is possible.
        """
        moved = copy(self)
        if jit is None and has_compiler(self.backend) and not self.engine.compiled:
            jit = False
        there = resolve(backend, dtype or self.backend.dtype_name, device)
        if precision == "same":
            moved._settle(Engine.choose(there, jit).inheriting(self.precision))
        else:
            moved._settle(Engine.choose(there, jit, precision))
        with moved.backend.active():
            moved.learner = self.learner.moved(moved.backend)
        return moved

    def train(
        self,
        data: Dataset | tuple[Any, ...],
        optimizer: settings.Optimizer | None = None,
        epochs: int = 100,
        batch_size: int | Literal["full"] | None = None,
        *,
        l2: float = 0.0,
        regularization: float = 0.0,
        dropout: float = 0.0,
        shuffle: bool = True,
        validation: Dataset | tuple[Any, ...] | None = None,
        test: Dataset | tuple[Any, ...] | None = None,
        patience: int | None = None,
        min_delta: float = 0.0,
        goal: float | None = None,
        time_limit: float | None = None,
        stop: Sequence[StopRule] = (),
        keep_best: bool | None = None,
        snapshots: Sequence[int] = (),
        callback: Callback | Sequence[Callback] | None = None,
        progress: bool | None = None,
        comm: Any = None,
    ) -> History:
        """Train for some more epochs, going on from the last call.

        Parameters
        ----------
        data, validation : a `Dataset`, or a tuple (x, y).
        test : a third set, whose loss is recorded as the curve "test_loss" and decides nothing.
        optimizer : by default ``Adam()``. Its state is kept from the last call if it is of
            the same class and, for a full-batch one, has the same settings.
        batch_size : rows a step, or "full". By default 32 for SGD and Adam, and all for the rest.
        l2 : adds l2 * W / m to the gradient of all but the biases, where m is the batch size or,
            for a full batch, the total weight of the rows.
        regularization : adds this times mean(w²), biases included, to the loss of every set, as
            MATLAB does. It is for full-batch optimisers, in place of `l2`.
        dropout : the share of hidden units that each sample leaves out.
        shuffle : False keeps the rows in order.
        patience, min_delta : stop a network after `patience` epochs in a row in which the watched
            loss (on the validation set, or else the training set) has not beaten its best by
            `min_delta`.
        goal : stop a network once its training loss is this low.
        time_limit : stop after this many seconds. An epoch that is cut short counts as one.
        stop : further rules, such as those of `bpxp.training.stopping`.
        keep_best : end with the weights of the lowest watched loss, rather than the last. By
            default, true if there is a validation set.
        snapshots : epochs of this run whose weights to note in the history's `snapshots`. A network
            that stopped sooner gives its last.
        callback : called with the network after each epoch; returns True to stop. Or a list.
            If it has a method `after_run`, that is called once the call's result is in place.
        progress : whether to show a bar. By default a run shows one on a terminal after 2 seconds.
        comm : an mpi4py communicator, if `data` and `validation` are this rank's shards.

        Ctrl-C raises KeyboardInterrupt, and leaves the network as the last whole epoch left it.
        Divergence does the same, with a RuntimeWarning in place of the exception.
        """
        ranks, learner = Ranks(comm), self.learner
        optimizer = Adam() if optimizer is None else optimizer
        with ranks.failing_together(), self.backend.active():
            rules = [*settings.rules(patience, min_delta, goal), *stop]
            keep_best = validation is not None if keep_best is None else keep_best
            if time_limit is not None:
                time_limit = checks.number("time_limit", time_limit, "(0, inf]")
            epochs, l2 = checks.whole("epochs", epochs, 0), checks.number("l2", l2)
            snapshots = [checks.whole("Each of snapshots", epoch) for epoch in snapshots]
            self._require(_TRAINING_COPIES, "Training keeps several copies of them: use fewer.")
            data, watched = _dataset(data), {"validation": validation, "test": test}
            sets = {name: _dataset(each) for name, each in watched.items() if each is not None}
            ranks.check_same(learner.w, self.keys, epochs, optimizer, l2, *rules, *sets.values())

            kind = SecondOrder if getattr(optimizer, "needs_curvature", False) else Objective
            k, penalty = self.n_networks, checks.number("regularization", regularization)
            objective = kind(self.model, self.engine, data, k, l2, ranks, penalty)
            monitors = {
                f"{name}_loss": Objective(self.model, self.engine, each, k, 0, ranks, penalty)
                for name, each in sets.items()
            }
            callbacks, fingerprint = settings.Callbacks(callback, ranks), None
            if callbacks.any or learner.run:  # only a callback can save a run that is still open
                fingerprint = (
                    0 if validation is None else int(ranks.sum(sets["validation"].fingerprint()))
                )
            span = learner.span(epochs, fingerprint)
            method = settings.Method(
                optimizer, batch_size, shuffle, dropout, time_limit is not None
            )
            stepper = method.stepper(objective, self.keys, span)

            history = learner.begin(span, optimizer, fingerprint)
            self.flat_targets = data.flat_targets
            self._hand.forget()
            run = Loop(
                learner,
                stepper,
                monitors,
                rules,
                keep_best,
                snapshots,
                time_limit,
                partial(callbacks.after_epoch, self) if callbacks.any else None,
                Progress(len(span), progress if ranks.rank == 0 else False),
                self.engine,
                ranks,
            )()
            callbacks.after_run(self._with(replace(learner, run=run)))
        if ranks.rank == 0 and history.stop is Stop.DIVERGED:
            warnings.warn(f"{Stop.DIVERGED} The last finite weights are kept.", RuntimeWarning, 2)
        elif (
            ranks.rank == 0
            and validation
            and not np.isfinite(history.final("validation_loss")).all()
        ):
            warnings.warn("The validation loss overflowed. Scale the data.", RuntimeWarning, 2)
        return history

    def outputs(self, x: Any, combine: Combine = "mean") -> Array:
        """The output layer's values, (rows, outputs): probabilities, for a classifier.

        Several networks give their "mean", which leaves out any that diverged; that of the "best"
        by the loss last watched; or "each" of their own, along a leading axis.
        """
        y = self._predictor.few(self.learner.w, x) if combine == "mean" else None
        return self._over_rows(prediction.outputs, x, combine, lambda y: y) if y is None else y

    def predict(self, x: Any, combine: Combine = "mean") -> Array:
        """Classes or values for the rows of x. See `outputs` for `combine`.

        A softmax output gives labels, and binary cross-entropy 0 or 1 for each output. A single
        output has shape (rows,) if the targets last trained on had, and otherwise (rows, 1).
        """
        if combine == "mean" and (y := self._predictor.few(self.learner.w, x)) is not None:
            return self._decide(y)
        return self._over_rows(prediction.outputs, x, combine, self._decide)

    def __call__(self, x: Any) -> Array:
        """The same as `outputs`, so that ``shap.Explainer`` and the like take the network."""
        return self.outputs(x)

    def input_gradients(self, x: Any, combine: Combine = "mean") -> Array:
        """The derivative of each output by each input, (rows, outputs, inputs)."""
        return self._over_rows(prediction.input_gradients, x, combine, lambda y: y)

    def _decide(self, y: Array) -> Array:
        task = task_of(self.model, self.flat_targets)
        y = task.decide(y, self.backend.xp)
        single = self.flat_targets and not isinstance(task, Classes) and y.shape[-1] == 1
        return y[..., 0] if single else y

    def _over_rows(
        self, function: Any, x: Any, combine: str, finish: Callable[[Array], Array]
    ) -> Array:
        if combine not in ("mean", "best", "each"):
            raise ValueError(f"combine must be 'mean', 'best' or 'each', not {combine!r}.")
        xp, w, x = self.backend.xp, self.learner.w, prediction.checked_inputs(x, self.model)
        with self.backend.active():
            if self.n_networks > 1 and len(members := self.learner.members(combine)) < w.shape[0]:
                w = xp.take(w, self.backend.asarray(members, "int64"), axis=0)
            results = []
            for y in self._predictor.pieces(function, w, x):
                if combine != "each":
                    y = xp.mean(y, axis=0) if w.shape[0] > 1 else y[0, ...]
                results.append(finish(y))
            axis = 1 if combine == "each" else 0
            return xp.concat(results, axis=axis) if len(results) > 1 else results[0]

    def test(
        self, data: Dataset | tuple[Any, ...], combine: Literal["mean", "best"] = "mean"
    ) -> float:
        """A classifier's accuracy, or else the mean squared error, under the data's weights."""
        if combine == "each":
            raise ValueError("test gives one number: combine must be 'mean' or 'best'.")
        return prediction.score(self.model, _dataset(data), lambda x: self.outputs(x, combine))

    def forward(self, x: Any) -> Array:
        """The first third of a step by hand: the outputs for a batch, (rows, outputs)."""
        x = prediction.checked_inputs(x, self.model)
        with self.backend.active():
            y = self._hand.forward(self.learner.w, x)
        return y[0, ...] if self.n_networks == 1 else y

    def backward(self, y: Any, weight: Any = None) -> float:
        """Find the `gradients` for the targets of the last `forward`. Returns the mean loss."""
        with self.backend.active():
            loss, self.flat_targets = self._hand.backward(y, weight)
            return loss

    @property
    def gradients(self) -> tuple[Array, ...]:
        """What `backward` found, laid out like `weights`. `update` obeys edits made in place."""
        with self.backend.active():
            return tuple(self._layers(self._hand.gradient()))

    @property
    def layers(self) -> list[LayerValues]:
        """Each layer's `sums` and `activations` after `forward`, and `deltas` after `backward`."""
        return self._hand.layers()

    def update(self, optimizer: Stochastic, l2: float = 0.0) -> None:
        """Take one step of SGD or Adam along the `gradients`."""
        with self.backend.active():
            self._hand.update(self.learner, optimizer, checks.number("l2", l2))


def _streams(seed: Any, count: int) -> list[np.random.Generator]:
    """A generator for each network. The first is the same however many there are."""
    if isinstance(seed, list | tuple | np.ndarray):
        if len(seed) != count:
            raise ValueError(f"seed must be one number, or {count}: one for each network.")
        return [_streams(each, 1)[0] for each in seed]
    entropy = None if seed is None else checks.whole("seed", seed, 0)
    return np.random.default_rng(entropy).spawn(count)


def _dataset(data: Any) -> Dataset:
    if isinstance(data, tuple) and len(data) in (2, 3):
        return Dataset(*data)
    if not isinstance(data, Dataset):
        raise TypeError(
            f"Expected a bpxp.Dataset(x, y) or a tuple (x, y), not {type(data).__name__}."
        )
    return data
