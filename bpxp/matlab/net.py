"""A network that behaves as MATLAB's `network` object does."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bpxp import checks
from bpxp.backend import to_numpy
from bpxp.description import Column, Description, Member, Scaled
from bpxp.jit import Jit
from bpxp.matlab import division
from bpxp.matlab.parameters import Parameters, defaults, optimizer
from bpxp.matlab.processing import Processing, table, tables
from bpxp.matlab.training import Record, Run, check_probabilities, loss_for, performance
from bpxp.network import Network
from bpxp.nn.activations import LINEAR, RELU
from bpxp.nn.initialisers import NguyenWidrow

TRANSFER = {"tansig": "tanh", "logsig": "sigmoid", "purelin": "linear", "poslin": "relu"}


def _function(kind: str) -> Any:
    """trainFcn or its like: the name that goes with a set of parameters, which it resets."""
    held = kind.replace("Fcn", "Param")
    return property(
        lambda net: getattr(net, held).function,
        lambda net, name: setattr(net, held, defaults(kind, name)),
    )


class Net:
    """What `fitnet`, `patternnet`, `newff` and `load` return. Samples are rows, counted from 0.

    Parameters
    ----------
    transferFcn : each layer's, the output's last: tansig, logsig, purelin, poslin or softmax.
    performFcn : "mse" or "crossentropy". trainlm and trainbr use mse whatever this is.
    divideFcn : "dividerand", "divideind" or "dividetrain".
    seed : k draws what ``rng(k)`` does, and 0 what a fresh MATLAB does. None draws a fresh seed.
        A RandomState is taken up from where it stands.
    backend, device, jit : as for `Network`. The precision is always float64.
    parameters : any of `trainParam` and `divideParam`, such as ``epochs=50`` or ``valRatio=0.2``.
    """

    trainFcn, divideFcn, performFcn = map(_function, ("trainFcn", "divideFcn", "performFcn"))
    trainParam: Parameters
    divideParam: Parameters
    performParam: Parameters
    network: Network  # on processed data. Until the net is configured, it only marks the device
    input: Processing
    output: Processing
    ranges: np.ndarray  # of the processed inputs
    initial: np.ndarray | None  # the weights that `revert` goes back to
    record_: Record
    _hidden: tuple[int, ...]
    _transfer: tuple[str, ...]
    _stream: np.ndarray  # the Mersenne Twister's key and position
    _flat: bool  # whether the targets had shape (n,)
    frozen: bool  # whether some saved weights have learn = false

    def __init__(
        self,
        hiddenSizes: int | Sequence[int],
        trainFcn: str,
        outputFcn: str,
        *,
        transferFcn: Sequence[str] | None = None,
        performFcn: str = "mse",
        divideFcn: str = "dividerand",
        seed: int | np.random.RandomState | None = 0,
        backend: Any = "numpy",
        device: Any = None,
        jit: Jit = None,
        **parameters: Any,
    ) -> None:
        self._hidden = tuple(
            checks.whole("A layer's size", n) for n in np.ravel(hiddenSizes).tolist()
        )
        names = ["tansig"] * len(self._hidden) + [outputFcn] if transferFcn is None else transferFcn
        self._transfer = tuple(str(name).lower() for name in np.ravel(names))
        if len(self._transfer) != len(self._hidden) + 1:
            raise ValueError("transferFcn needs a name for each hidden layer, and the output's.")
        for name in self._transfer[: -1 if self._transfer[-1] == "softmax" else None]:
            checks.named("transferFcn", name, TRANSFER)
        self.trainFcn, self.divideFcn, self.performFcn = trainFcn, divideFcn, performFcn
        self._set(parameters)
        self.network = Network([1, 1], backend=backend, device=device, dtype="float64", jit=jit)
        self.initial, self._flat, self.frozen = None, False, False
        if not isinstance(seed, np.random.RandomState):
            seed = np.random.RandomState(
                None if seed is None else checks.whole("seed", seed, 0) or 5489
            )
        self._keep(seed)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in Net.__annotations__ and not hasattr(Net, name):
            raise AttributeError(f"A net has no {name!r}. Parameters go in net.trainParam.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"Net({list(self._hidden)}, {self.trainFcn!r}, transferFcn={list(self._transfer)})"

    def _set(self, parameters: dict[str, Any]) -> None:
        self.trainParam, self.divideParam = copy(self.trainParam), copy(self.divideParam)
        for name, value in parameters.items():
            holder = self.divideParam if name.endswith(("Ratio", "Ind")) else self.trainParam
            try:
                setattr(holder, name, value)
            except AttributeError as error:
                raise TypeError(*error.args) from None
        optimizer(self.trainParam)

    def _rng(self) -> np.random.RandomState:
        rng = np.random.RandomState(0)
        rng.set_state(("MT19937", self._stream[:-1].astype(np.uint32), self._stream[-1], 0, 0.0))
        return rng

    def _keep(self, rng: Any) -> None:
        self._stream = np.append(*rng.get_state()[1:3])

    def _new_network(self, loss: str = "squared") -> Network:
        sizes = [len(self.input.keep), *self._hidden, len(self.output.keep)]
        *hidden, last = (TRANSFER.get(name, name) for name in self.transferFcn)
        here, jit = self.network.backend, self.network.engine.compiled
        return Network(sizes, hidden, last, loss=loss, backend=here, dtype="float64", jit=jit)

    def _layers(self) -> list[np.ndarray]:
        """Read-only copies, with the bias in column 0."""
        self._check_configured()
        layers = [to_numpy(layer).copy() for layer in self.network.weights]
        for layer in layers:
            layer.flags.writeable = False
        return layers

    def _check_configured(self) -> None:
        if not hasattr(self, "input"):
            raise RuntimeError("The net has no weights yet. Call fit(x, t) or configure(x, t).")

    IW = property(lambda self: self._layers()[0][:, 1:], doc="IW{1,1}.")
    LW = property(lambda self: tuple(w[:, 1:] for w in self._layers()[1:]), doc="LW{2,1}, ...")
    b = property(lambda self: tuple(w[:, 0] for w in self._layers()), doc="b{1}, b{2}, ...")

    @property
    def transferFcn(self) -> tuple[str, ...]:
        """Each layer's function. Over a single output, logsig stands in for softmax."""
        single = self._transfer[-1] == "softmax" and hasattr(self, "output")
        if single and len(self.output.keep) == 1:
            return (*self._transfer[:-1], "logsig")
        return self._transfer

    def getwb(self) -> np.ndarray:
        """All weights, layer by layer: the bias, then the weights column by column."""
        return flat(self._layers())

    def setwb(self, wb: Any) -> Self:
        self._check_configured()
        wb, model = to_numpy(wb).ravel(), self.network.model
        if wb.size != model.n_weights:
            raise ValueError(f"wb has {wb.size} numbers, but the net has {model.n_weights}.")
        parts = model.split(wb[None, :], np)
        self.network.weights = [part.ravel().reshape(part.shape[1:], order="F") for part in parts]
        return self

    def configure(self, x: Any, t: Any) -> Self:
        """Take the sizes and ranges from this data, and `init`. The first `fit` does so itself."""
        (x, targets), scale = tables(x, t), self._transfer[-1] != "softmax"
        inputs = Processing.fitted("x", x, True)
        outputs = Processing.fitted("t", targets, scale and self.performFcn == "mse")
        self._flat = to_numpy(t).ndim == 1
        return self.build(inputs, outputs, np.array([-1.0, 1.0]))

    def build(
        self, input: Processing, output: Processing, ranges: np.ndarray, wb: Any = None
    ) -> Self:
        """Configure with this processing, and with these weights or else new ones."""
        self.input, self.output, self.ranges = input, output, ranges
        self.network = self._new_network()
        return self.init() if wb is None else self.setwb(wb)

    def init(self) -> Self:
        """Draw new weights as `initnw` does, going on from the net's last random number."""
        self._check_configured()
        rng, model = self._rng(), self.network.model
        # A layer with no active range is plain uniform, as a linear one is.
        model = replace(model, hidden=tuple(LINEAR if f == RELU else f for f in model.hidden))
        self.initial = flat(NguyenWidrow(ranges=self.ranges.tolist()).draw(model, rng, np))
        self._keep(rng)
        return self.revert()

    def revert(self) -> Self:
        """Go back to the initial weights: those that `init` drew, or that the file holds."""
        self._check_configured()
        if self.initial is None:
            raise RuntimeError("The file holds no initial weights. Use init() to draw new ones.")
        return self.setwb(self.initial)

    def fit(
        self, x: Any, t: Any, split: Any = None, *, progress: bool | None = None, **parameters: Any
    ) -> Self:
        """MATLAB's `train`: go on from the present weights, keep the best, and set `record_`.

        `split` is the (train, val, test) rows, in place of `divideFcn`. `parameters`, such as
        ``epochs=50``, hold for this call only. Ctrl-C keeps the best weights so far.
        """
        net, rows = copy(self), tables(x, t)  # an error leaves self as it was
        defaults("trainFcn", net.trainFcn)
        net._set(parameters)
        if not hasattr(net, "input"):
            if len(rows[0]) < rows[0].shape[1] == rows[1].shape[1]:
                raise ValueError(
                    f"x and t of shape {rows[0].shape} seem to have samples in columns. Pass the "
                    "transpose (.T) or, if the rows are the samples, call configure(x, t) first."
                )
            net.configure(x, t)
        net._flat = to_numpy(t).ndim == 1
        x, t = table("x", rows[0], net.input.size), table("t", rows[1], net.output.size)
        if net.frozen:
            raise ValueError("Some weights have learn = false. To train all, set frozen = False.")
        if net.performFcn == "crossentropy":
            check_probabilities(t[:, net.output.keep], net.transferFcn[-1])
        network = net._new_network(loss_for(net._performFcn(), net.transferFcn[-1], net.output, t))
        network.weights = net.network.weights
        if split is None:
            split = division.divide(net.divideParam, len(x), rng := net._rng())
            net._keep(rng)
        elif set(parameters) & set(net.divideParam.values):
            raise TypeError("Give either split or the parameters of divideFcn, not both.")
        split = division.checked(split, len(x))
        run = Run(network, net.trainParam, net.output, net.input.apply(x), t, split)
        try:
            run.train(progress)
        finally:
            if (history := network.history) is not None and history.initial and history.stop:
                net.trainParam, net.divideParam = self.trainParam, self.divideParam
                vars(self).update(vars(net), network=network, record_=run.record(history))
        return self

    def _performFcn(self) -> str:
        plain = defaults("performFcn", self.performFcn)
        for name, value in plain.values.items():
            if self.performParam.values[name] != value:
                raise ValueError(
                    f"performParam.{name} is not supported. To do without it, set it to {value!r}."
                )
        return "mse" if self.trainFcn in ("trainlm", "trainbr") else plain.function

    def predict(self, x: Any) -> np.ndarray:
        """``net(x)``, in the targets' units, as a NumPy array. A NaN input gives a NaN row."""
        self._check_configured()
        z = self.input.apply(table("x", x, self.input.size))
        missing = np.isnan(z).any(axis=1)
        z[missing] = 0
        y = self.output.reverse(to_numpy(self.network.outputs(z)))
        y[missing] = np.nan
        return y[:, 0] if self._flat else y

    __call__ = predict

    def perform(self, t: Any, y: Any) -> float:
        """The performance that training lowers, of outputs y against targets t."""
        self._check_configured()
        t, y = table("t", t, self.output.size), table("y", y, self.output.size)
        if len(t) != len(y):
            raise ValueError(f"t has {len(t)} rows but y has {len(y)}.")
        return performance(self._performFcn(), t, y)

    def describe(self) -> Description:
        """The net from raw inputs to real answers, for export."""
        (*hidden, last), given, output = self._layers(), self.input, self.output
        model, k, kind = self.network.model, output.size, self.transferFcn[-1]
        # A constant target gets a unit that counts for nothing, even in a softmax's sum.
        whole, scale = np.zeros((k, last.shape[1])), np.zeros(k)
        whole[:, 0] = -1e4 * (kind == "softmax")
        whole[output.keep], scale[output.keep] = last, 1 / output.gain
        member = Member(
            (Scaled(given.keep, given.offset - given.level / given.gain, 1 / given.gain),),
            replace(model, sizes=(*model.sizes[:-1], k)),
            model.join([layer[None] for layer in (*hidden, whole)], np),
            np.ones(1),
        )
        classifies = kind == "softmax" or (k, kind, self.performFcn) == (
            1,
            "logsig",
            "crossentropy",
        )
        return Description(
            tuple(Column(f"x{i + 1}") for i in range(given.size)),
            (member,),
            tuple(f"y{i + 1}" for i in range(k)),
            output.reverse(np.zeros((1, len(last))))[0],
            scale,
            tuple(range(max(k, 2))) if classifies else None,
        )


def flat(layers: Sequence[np.ndarray]) -> np.ndarray:
    """Layers with the bias in column 0, in `getwb` order."""
    return np.concatenate([layer.ravel("F") for layer in layers])
