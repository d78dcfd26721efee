"""A net's layers, weights and processing, as scripts read and assign them."""

from typing import Any, Self

import numpy as np

from bpxp.backend import to_numpy
from bpxp.common import checks
from bpxp.common.assignable import AssignableList
from bpxp.data.arrays import numeric
from bpxp.matlab import layers as layout
from bpxp.matlab.processing import STEPS, USUAL_STEPS, Processing
from bpxp.network import Network


class Structure:
    """The part of a `Net` that holds its layers. It knows nothing of training."""

    network: Network  # on processed data. Until the net is configured, it only marks the device
    x_map: Processing  # from the raw inputs to the network's
    t_map: Processing  # and likewise for the targets
    ranges: np.ndarray  # of the processed inputs
    _hidden: tuple[int, ...]
    _transfer: tuple[str, ...]
    steps: tuple[tuple[str, ...], tuple[str, ...]]  # the processFcns of the inputs and the targets

    def _new_network(self, loss: str = "squared") -> Network:
        sizes = [len(self.x_map.keep), *self._hidden, len(self.t_map.keep)]
        *hidden, last = (layout.TRANSFER.get(name, name) for name in self.transferFcn)
        here, jit = self.network.backend, self.network.engine.compiled
        return Network(sizes, hidden, last, loss=loss, backend=here, dtype="float64", jit=jit)

    def _layers(self) -> list[np.ndarray]:
        """Read-only copies, with the bias in column 0."""
        self.configured()
        copies = [to_numpy(layer).copy() for layer in self.network.weights]
        for layer in copies:
            layer.flags.writeable = False
        return copies

    def configured(self) -> Self:
        """The net itself, or an error if it has no weights."""
        if not hasattr(self, "x_map"):
            raise RuntimeError(
                "The net has no weights yet. Call fit(x, t) or configure(x, t), or keep what train "
                "returns: net, tr = train(net, x, t)."
            )
        return self

    @property
    def IW(self) -> np.ndarray:
        """IW{1,1}. Assign it whole: its entries are read-only."""
        return self._layers()[0][:, 1:]

    @IW.setter
    def IW(self, weights: Any) -> None:
        self._assign({("IW", 0): weights})

    @property
    def LW(self) -> list[np.ndarray]:
        """LW{2,1}, LW{3,2} and so on. Assign the list, or one of them."""
        return AssignableList(self, "LW", [w[:, 1:] for w in self._layers()[1:]])

    @LW.setter
    def LW(self, weights: Any) -> None:
        each = _one_each("LW", weights, len(self._hidden))
        self._assign({(f"LW[{i}]", i + 1): w for i, w in enumerate(each)})

    @property
    def b(self) -> list[np.ndarray]:
        """b{1}, b{2} and so on. Assign the list, or one of them."""
        return AssignableList(self, "b", [w[:, 0] for w in self._layers()])

    @b.setter
    def b(self, biases: Any) -> None:
        each = _one_each("b", biases, len(self._hidden) + 1)
        self._assign({(f"b[{i}]", i): b for i, b in enumerate(each)}, biases=True)

    def _assign(self, values: dict[tuple[str, int], Any], biases: bool = False) -> None:
        """Each value is under its name and its layer's number."""
        weights = [layer.copy() for layer in self._layers()]
        for (name, number), value in values.items():
            part = weights[number][:, 0] if biases else weights[number][:, 1:]
            removed = self.x_map.size - len(self.x_map.keep) if name == "IW" else 0
            part[...] = _fitted_to(name, value, part.shape, removed)
        self.network.weights = weights

    layers = property(lambda self: tuple(Layer(self, i) for i in range(len(self._transfer))))
    input = property(lambda self: End(self, 0))
    output = property(lambda self: End(self, 1))
    inputs = property(lambda self: (self.input,))
    outputs = property(lambda self: (*[None] * len(self._hidden), self.output))
    numWeightElements = property(lambda self: self.configured().network.model.n_weights)

    def process_with(self, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        # Set `steps`. A configured net no longer has its data, so it can only give up a scaling.
        if hasattr(self, "x_map"):
            ends = [self.x_map, self.t_map]
            for i, (old, new) in enumerate(zip(self.steps, (inputs, outputs), strict=True)):
                before, after = ([s for s in steps if s.startswith("map")] for steps in (old, new))
                if after and after != before:
                    raise ValueError("The net is configured. Set a new scaling before that.")
                ends[i] = ends[i] if after else ends[i].unscaled()
            ranges = np.broadcast_to(self.ranges, (len(self.x_map.keep), 2))
            self.ranges = ends[0].apply(self.x_map.reverse(ranges.T)).T
            self.x_map, self.t_map = ends
        self.steps = inputs, outputs

    @property
    def transferFcn(self) -> tuple[str, ...]:
        """Each layer's function. Over a single output, logsig stands in for softmax."""
        single = self._transfer[-1] == "softmax" and hasattr(self, "t_map")
        if single and len(self.t_map.keep) == 1:
            return (*self._transfer[:-1], "logsig")
        return self._transfer

    @transferFcn.setter
    def transferFcn(self, names: Any) -> None:
        *hidden, last = layout.checked_transfer(names, len(self._transfer))
        self._transfer = *hidden, self._transfer[-1] if last == self.transferFcn[-1] else last
        if last == "softmax":  # whose outputs are probabilities as they stand
            self.process_with(self.steps[0], USUAL_STEPS[:1])
        if hasattr(self, "x_map"):
            weights, self.network = self.network.weights, self._new_network()
            self.network.weights = weights

    def getwb(self) -> np.ndarray:
        """All weights, layer by layer: the bias, then the weights column by column."""
        return layout.getwb(self._layers())

    def setwb(self, wb: Any) -> Self:
        """Set all weights, from a vector in the order of `getwb`."""
        self.configured()
        self.network.weights = layout.separatewb(self.network.model, to_numpy(wb))
        return self


def _fitted_to(name: str, value: Any, shape: tuple[int, ...], removed: int) -> np.ndarray:
    """The value in this shape. A vector may lie either way, but a matrix must be as it is."""
    array = to_numpy(numeric(name, value))
    if array.squeeze().shape == np.empty(shape).squeeze().shape:
        return array.reshape(shape)
    remedy = "It has a row for each unit of its layer."
    if array.size == np.prod(shape) and array.squeeze().ndim == 1:
        remedy = f"MATLAB's reshape(w, m, n) is w.reshape({shape}, order='F')."
    if removed:
        remedy = f"Inputs that are constant have no weights, and {removed} are."
    raise ValueError(f"{name} must have shape {shape}, not {array.shape}. {remedy}")


def _one_each(name: str, values: Any, count: int) -> list[Any]:
    """A list with an array for each of so many layers. A lone layer's may come bare."""
    is_list = isinstance(values, list | tuple) and len(values) == count
    if not (is_list or count == 1):
        raise ValueError(f"{name} takes a list of {count}, one for each layer. Or set {name}[0].")
    return list(values) if is_list else [values]


class Layer:
    """``net.layers{i}``."""

    __slots__ = ("_net", "_number")

    def __init__(self, net: Structure, number: int) -> None:
        self._net, self._number = net, number

    @property
    def size(self) -> int:
        return self._net.configured().network.sizes[1 + self._number]

    @property
    def transferFcn(self) -> str:
        return self._net.transferFcn[self._number]

    @transferFcn.setter
    def transferFcn(self, name: str) -> None:
        names = list(self._net.transferFcn)
        names[self._number] = name
        self._net.transferFcn = names


class End:
    """``net.input`` or ``net.output``."""

    __slots__ = ("_net", "_side")

    def __init__(self, net: Structure, side: int) -> None:
        self._net, self._side = net, side

    @property
    def size(self) -> int:
        net = self._net.configured()
        return (net.t_map if self._side else net.x_map).size

    @property
    def processFcns(self) -> tuple[str, ...]:
        return self._net.steps[self._side]

    @processFcns.setter
    def processFcns(self, names: Any) -> None:
        known = {name: name for name in STEPS}
        listed = [names] if isinstance(names, str) else list(names)
        own = tuple(checks.named("processFcn", name, known) for name in listed if name)
        inputs, outputs = self._net.steps
        self._net.process_with(*((inputs, own) if self._side else (own, outputs)))
