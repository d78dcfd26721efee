"""The tags of `bpxp.matlab`."""

from typing import Any

from bpxp.formats.model_file.shapes import check_description, expect
from bpxp.formats.model_file.tree import Kind, record
from bpxp.matlab import Net, Record
from bpxp.matlab.parameters import Parameters
from bpxp.matlab.processing import Processing

# Each part's name in the file, and the attribute that holds it.
_ATTRIBUTES = {
    "hidden": "_hidden",
    "transfer": "_transfer",
    "scales": "_scales",
    "random_state": "_stream",
    "flat_targets": "_flat",
    "record": "record_",
    **{name: name for name in ("trainParam", "divideParam", "performParam", "network")},
    **{name: name for name in ("input", "output", "ranges", "initial", "frozen")},
}


def _parts(net: Net) -> dict[str, Any]:
    return {name: vars(net)[held] for name, held in _ATTRIBUTES.items() if held in vars(net)}


def _build(**parts: Any) -> Net:
    net = object.__new__(Net)
    vars(net).update({_ATTRIBUTES[name]: part for name, part in parts.items()})
    expect("random state", parts["random_state"], "s", {"s": 625}, "iu")
    if not 0 <= parts["random_state"][-1] <= 624:
        raise ValueError("its random state is out of range")
    if "input" in parts:
        if net.network.sizes != (len(net.input.keep), *parts["hidden"], len(net.output.keep)):
            raise ValueError("its layers do not fit its processing")
        check_description(net.describe())
    return net


KINDS = {
    "matlab_net": Kind(Net, _parts, _build),
    "matlab_record": record(Record),
    "matlab_parameters": record(Parameters),
    "matlab_processing": record(Processing),
}
