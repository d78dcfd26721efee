"""What the two kinds of file have in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bpxp.fitted.feedback import Delays, read_delays
from bpxp.matlab.delays import DelayNet
from bpxp.matlab.layers import getwb
from bpxp.matlab.net import Net
from bpxp.matlab.processing import Processing

ONLY = "Only plain feed-forward nets load, and those of narnet, narxnet and timedelaynet."


class Line(NamedTuple):
    """One of the first layer's sources."""

    processing: Processing
    delays: tuple[int, ...]
    kind: str  # "input"; or the output fed back, "open" or "closed"

    @classmethod
    def of(cls, processing: Processing, delays: Any, kind: str = "input") -> Line:
        return cls(processing, read_delays("The net's delays", delays, 0), kind)


def with_delays(net: Net, lines: Sequence[Line], ahead: int) -> Net | DelayNet:
    """The net, behind its lines unless they are one input with no delay."""
    kinds = [line.kind for line in lines]
    if kinds == ["input"] and lines[0].delays == (0,):
        return net
    if kinds not in (["input"], ["open"], ["closed"], ["input", "open"], ["input", "closed"]):
        raise ValueError("The net has several inputs, other than a narxnet's x and then t.")
    if kinds[-1] != "input" and lines[-1].processing.size != net.t_map.size:
        raise ValueError("The net's second input is not its output, as a narxnet's is.")
    each = [tuple(delay + ahead for delay in line.delays) for line in lines]
    inputs, feedback = (
        each[0] if kinds[0] == "input" else (),
        each[-1] if kinds[-1] != "input" else (),
    )
    return DelayNet(net, Delays(inputs, feedback), "closed" in kinds, ahead)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name to whatever is wrong with the net in it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError(f"{path.name}: The net is incomplete or damaged: {error!r}.") from error


def assemble(
    layers: Sequence[np.ndarray],
    transfer: Sequence[str],
    input: Processing,
    output: Processing,
    options: dict[str, Any],
) -> Net:
    """A net of these layers, each with its bias in column 0, with MATLAB's default training."""
    sizes = [len(input.keep), *map(len, layers)]
    if [w.shape[1] - 1 for w in layers] != sizes[:-1] or sizes[-1] != len(output.keep):
        shapes = [w[:, 1:].shape for w in layers]
        raise ValueError(
            f"Weights of shapes {shapes} do not lead from {sizes[0]} inputs to "
            f"{len(output.keep)} outputs."
        )
    if np.isnan(np.delete(output.constants, output.keep)).any():
        raise ValueError("The outputs' removeconstantrows lacks its constants.")
    net = Net(sizes[1:-1], "trainlm", transfer[-1], transferFcn=transfer, **options)
    if transfer[-1] == "softmax":
        if sizes[-1] == 1:
            raise ValueError("The net's output is a softmax over one unit, which is always 1.")
        net.trainFcn, net.performFcn = "trainscg", "crossentropy"
    return net.adopt(input, output).setwb(getwb(layers))
