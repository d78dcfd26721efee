"""A network that behaves as MATLAB's `network` object does."""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bpxp.backend import to_numpy
from bpxp.common import checks
from bpxp.fitted import FittedModel, Member, Schema
from bpxp.fitted.methods import ScikitLearnProtocol
from bpxp.matlab import division, stream, units
from bpxp.matlab import layers as layout
from bpxp.matlab.parameters import (
    Parameters,
    defaults,
    nearest,
    optimizer,
    performance_used,
    regularization,
)
from bpxp.matlab.processing import USUAL_STEPS, Processing, column_names, table, tables
from bpxp.matlab.structure import Structure
from bpxp.matlab.training import (
    Record,
    Run,
    check_probabilities,
    each_performance,
    loss_for,
    performance,
)
from bpxp.network import Network
from bpxp.nn.losses import LOSSES
from bpxp.nn.tasks import Classes, Task, Values
from bpxp.training.history import History

_PARAMETERS = ("trainParam", "divideParam", "performParam")


def _detached(network: Network) -> Network:
    """A copy whose weights can change with no effect on the original's."""
    twin = copy(network)
    twin.learner = copy(network.learner)
    return twin


def _function(kind: str) -> Any:
    """trainFcn or its like: the name that goes with a set of parameters, which it resets."""
    held = kind.replace("Fcn", "Param")
    return property(
        lambda net: getattr(net, held).function,
        lambda net, name: vars(net).update({held: defaults(kind, name)}),
    )


class Net(Structure, ScikitLearnProtocol):
    """What `fitnet`, `patternnet`, `newff` and `load` return. Samples are rows, counted from 0.

    Parameters
    ----------
    transferFcn : each layer's, the output's last: tansig, logsig, purelin, poslin or softmax.
    performFcn : "mse" or "crossentropy". trainlm and trainbr use mse whatever this is.
    divideFcn : "dividerand", "divideblock", "divideint", "divideind" or "dividetrain".
    seed : "shared" draws from the stream that `rng` restarts. Otherwise the net has its own: k
        draws what ``rng(k)`` would, None takes a fresh seed, and a RandomState is taken up.
    backend, device, jit : as for `Network`. The dtype is always float64.
    parameters : any of `trainParam` and `divideParam`, such as ``epochs=50`` or ``valRatio=0.2``.
    """

    trainFcn, divideFcn, performFcn = map(_function, ("trainFcn", "divideFcn", "performFcn"))
    trainParam: Parameters
    divideParam: Parameters
    performParam: Parameters
    initial: np.ndarray | None  # the weights that `revert` goes back to
    record_: Record
    _stream: np.ndarray | None  # its own Mersenne Twister's key and position
    flat_targets: bool  # whether the targets had shape (n,)
    frozen: bool  # whether some saved weights have learn = false
    _LEARNT = "x_map", "t_map", "ranges", "record_"

    def __init__(
        self,
        hiddenSizes: int | Sequence[int],
        trainFcn: str,
        outputFcn: str,
        *,
        transferFcn: Sequence[str] | None = None,
        performFcn: str = "mse",
        divideFcn: str = "dividerand",
        seed: Any = "shared",
        backend: Any = "numpy",
        device: Any = None,
        jit: bool | None = None,
        **parameters: Any,
    ) -> None:
        self._hidden = layout.layer_sizes(hiddenSizes)
        names = ["tansig"] * len(self._hidden) + [outputFcn] if transferFcn is None else transferFcn
        self._transfer = layout.checked_transfer(names, len(self._hidden) + 1)
        self.steps = USUAL_STEPS, USUAL_STEPS[:1] if outputFcn == "softmax" else USUAL_STEPS
        self.trainFcn, self.divideFcn, self.performFcn = trainFcn, divideFcn, performFcn
        self._set(parameters)
        self.network = Network([1, 1], backend=backend, device=device, dtype="float64", jit=jit)
        self.initial, self.flat_targets, self.frozen = None, False, False
        self._stream = None
        if not (isinstance(seed, str) and seed == "shared"):
            self._keep(seed if isinstance(seed, np.random.RandomState) else stream.seeded(seed))

    def __setattr__(self, name: str, value: Any) -> None:
        fields = Structure.__annotations__ | Net.__annotations__
        if name not in fields and not hasattr(Net, name):
            public = [each for each in (*fields, *dir(Net)) if each[0] != "_"]
            hint = nearest(name, public) or " Parameters go in net.trainParam."
            raise AttributeError(f"A net has no {name!r}.{hint}")
        if name in _PARAMETERS:  # the values are taken over, and the function stays
            value = getattr(self, name).with_values(value)
        super().__setattr__(name, value)

    def __copy__(self) -> Self:
        """One that can be changed and trained with no effect on this one."""
        twin = object.__new__(type(self))
        held = {name: copy(getattr(self, name)) for name in _PARAMETERS}
        vars(twin).update(vars(self), network=_detached(self.network), **held)
        return twin

    def __repr__(self) -> str:
        return f"Net({list(self._hidden)}, {self.trainFcn!r}, transferFcn={list(self._transfer)})"

    def _set(self, parameters: dict[str, Any]) -> None:
        for name, value in parameters.items():
            holder = self.divideParam if name.endswith(("Ratio", "Ind")) else self.trainParam
            try:
                setattr(holder, name, value)
            except AttributeError as error:
                raise TypeError(*error.args) from None
        optimizer(self.trainParam)

    def _rng(self) -> np.random.RandomState:
        if self._stream is None:
            return stream.SHARED
        rng = np.random.RandomState(0)
        rng.set_state(("MT19937", self._stream[:-1].astype(np.uint32), self._stream[-1], 0, 0.0))
        return rng

    def _keep(self, rng: Any) -> None:
        if rng is not stream.SHARED:
            key, position = rng.get_state()[1:3]
            self._stream = np.concatenate([key, [position]], dtype=np.int64)

    def draw_on_from(self, twin: Net) -> None:
        # After a copy has used some of this net's own random numbers, the next must get others.
        self._stream = twin._stream

    @property
    def divideMode(self) -> str:
        return "sample"

    @divideMode.setter
    def divideMode(self, mode: str) -> None:
        checks.named("divideMode", mode, {"sample": None, "time": None})  # which are both rows

    @property
    def plotFcns(self) -> tuple[str, ...]:
        return ()

    @plotFcns.setter
    def plotFcns(self, names: Any) -> None:
        if len(names):
            said = "There is no training window, so plotFcns has no effect. See bpxp.plot."
            warnings.warn(said, stacklevel=3)

    @property
    def feature_names_in_(self) -> tuple[str, ...]:
        """The inputs' names. As in scikit-learn, it is there only if a DataFrame gave them."""
        if not self.x_map.names:
            raise AttributeError("This net's inputs have no names.")
        return self.x_map.names

    @property
    def history(self) -> History | None:
        """The loop's own record of the last `fit`. `record_` is in MATLAB's terms."""
        return self.network.history

    def configure(self, x: Any, t: Any) -> Self:
        """Take the sizes and ranges from this data, and `init`. The first `fit` does so itself."""
        inputs, targets = tables(x, t)
        of_x, of_t = self.steps
        if self._transfer[-1] == "softmax" or self.performFcn != "mse":
            of_t = tuple(step for step in of_t if not step.startswith("map"))
        input = Processing.fitted("x", inputs, of_x, column_names(x))
        output = Processing.fitted("t", targets, of_t, column_names(t))
        ranges = input.apply(np.array([np.fmin.reduce(inputs), np.fmax.reduce(inputs)])).T
        self.steps, self.flat_targets = (of_x, of_t), to_numpy(t).ndim == 1
        vars(self).pop("record_", None)
        self._build(input, output, None if of_x == USUAL_STEPS else ranges)
        return self.init()

    def _build(self, input: Processing, output: Processing, ranges: np.ndarray | None) -> None:
        """Size the layers to fit this processing. `ranges` are [-1, 1] unless they are given."""
        self.x_map, self.t_map = input, output
        self.ranges = np.array([-1.0, 1.0]) if ranges is None else ranges
        self.network = self._new_network()

    def adopt(self, input: Processing, output: Processing, ranges: Any = None) -> Self:
        """Configure with processing that is already known. `init` or `setwb` must follow."""
        self.steps = input.steps, output.steps
        self._build(input, output, ranges)
        return self

    def init(self) -> Self:
        """Draw new weights as `initnw` does, going on from the net's last random number."""
        self.configured()
        rng = self._rng()
        self.initial = layout.getwb(layout.initnw(self.network.model, self.ranges, rng))
        self._keep(rng)
        return self.revert()

    def revert(self) -> Self:
        """Go back to the initial weights: those that `init` drew, or that the file holds."""
        self.configured()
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
        net = copy(self)  # so that an error leaves self as it was
        run = net._prepare(x, t, split, parameters)
        start = _detached(run.network)
        try:
            run.train(progress)
        finally:
            if (history := run.network.history) is not None and history.initial and history.stop:
                own = {name: getattr(self, name) for name in _PARAMETERS}
                vars(self).update(vars(net) | own, network=run.network, record_=run.record(history))
        if said := units.complaint(run, self.record_, start):
            warnings.warn(said, RuntimeWarning, 2)
        return self

    def _prepare(self, x: Any, t: Any, split: Any, parameters: dict[str, Any]) -> Run:
        """Check everything, configure if need be, and split the rows."""
        defaults("trainFcn", self.trainFcn)  # a file may name one that we lack
        self._set(parameters)
        if self.frozen:
            raise ValueError("Some weights have learn = false. To train all, set frozen = False.")
        (rows, inputs), (_, targets) = (each.shape for each in tables(x, t))
        if not hasattr(self, "x_map"):
            if rows < inputs == targets:
                raise ValueError(
                    f"x and t of shape {rows, inputs} seem to have samples in columns. Pass the "
                    "transpose (.T) or, if the rows are the samples, call configure(x, t) first."
                )
            self.configure(x, t)
        self.flat_targets = to_numpy(t).ndim == 1
        x, t = self.x_map.read("x", x), self.t_map.read("t", t)

        network, share = (
            self._new_network(self._loss(t)),
            regularization(self.trainFcn, self.performParam),
        )
        network.weights = self.network.weights

        if split is None:
            split = division.divide(self.divideParam, rows, rng := self._rng())
            self._keep(rng)
        elif set(parameters) & set(self.divideParam.values):
            raise TypeError("Give either split or the parameters of divideFcn, not both.")
        split = division.checked(split, rows)
        return Run(network, self.trainParam, self.t_map, self.x_map.apply(x), t, split, share)

    def _loss(self, t: np.ndarray) -> str:
        """The one that its performance on such targets needs."""
        function, outputFcn = self._performance(), self.transferFcn[-1]
        if function == "crossentropy" or self._transfer[-1] == "softmax":
            check_probabilities(t[:, self.t_map.keep], outputFcn)
        return loss_for(function, outputFcn, self.t_map, t)

    def _performance(self) -> str:
        return performance_used(self.trainFcn, self.performParam)

    def predict(self, x: Any) -> np.ndarray:
        """``net(x)``, in the targets' units, as a NumPy array. A NaN input gives a NaN row."""
        return self._shaped(self._answers(x))

    __call__ = predict

    def perform(self, t: Any, y: Any) -> float:
        """The performance that training lowers, of outputs y against targets t."""
        self.configured()
        t, y = self.t_map.read("t", t), self.t_map.read("y", y)
        if len(t) != len(y):
            raise ValueError(f"t has {len(t)} rows but y has {len(y)}.")
        r = regularization(self.trainFcn, self.performParam)
        penalty = r * float(np.mean(self.getwb() ** 2)) if r else 0.0
        return (1 - r) * performance(self._performance(), t, y) + penalty

    def performwb(self, population: Any, x: Any, t: Any) -> Any:
        """`perform` on this data for each row of weights, all at once. The net does not change.

        The rows are in the order of `getwb`. One vector gives one number.
        """
        model = self.configured().network.model
        single = np.ndim(population) == 1
        w = table("population", [population] if single else population, model.n_weights)
        x, t = tables(self.x_map.read("x", x), self.t_map.read("t", t))
        r, z = regularization(self.trainFcn, self.performParam), self.x_map.apply(x)
        model, w = replace(model, loss=LOSSES[self._loss(t)]), layout.as_flat(model, w)
        found = each_performance(model, self.network.engine, self.t_map, z, t, w, r)
        return float(found[0]) if single else found

    def describe(self) -> FittedModel:
        """The whole model, from raw inputs to real answers, as plain data."""
        self.configured()
        input, output, outputFcn = self.x_map, self.t_map, self.transferFcn[-1]
        task: Task = Values()
        if outputFcn == "softmax":
            task = Classes(np.array(output.names) if output.names else range(output.size))
        elif (output.size, outputFcn, self.performFcn) == (1, "logsig", "crossentropy"):
            task = Classes(range(2))
        weights = to_numpy(self.network.flat_weights)
        member = Member((input.forward(),), self.network.model, weights, np.ones(1))
        schema = Schema.of_numbers(input.labels("x"), bool(input.names))
        return FittedModel(schema, (member,), output.backward(), tuple(output.labels("y")), task)

    @property
    def _network(self) -> Network:
        return self.network

    def _matrix(self, X: Any) -> np.ndarray:
        return self.x_map.read("x", X)

    def _targets(self, y: Any) -> np.ndarray:
        return self.t_map.read("t", y)

    def _shaped(self, each_output: np.ndarray) -> np.ndarray:
        return each_output[:, 0] if self.flat_targets else each_output
