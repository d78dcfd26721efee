"""From the names and sizes that a user gives to a checked `Model`."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any

from bpxp.common import checks
from bpxp.nn.activations import ACTIVATIONS, OUTPUTS, Activation, Softmax
from bpxp.nn.losses import LOSSES, Loss
from bpxp.nn.model import Model

MAX_LAYERS = 256
_USUAL_LOSS = {"softmax": "cross_entropy", "sigmoid": "binary_cross_entropy", "exp": "poisson"}


def build_model(
    sizes: Iterable[int],
    activation: str | Activation | Sequence[str | Activation],
    output: str | Activation | Softmax | None,
    loss: str | Loss | None,
) -> Model:
    widths = tuple(sizes) if isinstance(sizes, Iterable) else ()
    if not 2 <= len(widths) <= MAX_LAYERS:
        raise ValueError(
            "sizes must list the inputs, any hidden layers and the outputs, such as [4, 16, 3], "
            f"with at most {MAX_LAYERS} in all."
        )
    widths = tuple(checks.whole("Each of sizes", n) for n in widths)
    each = (
        list(activation)
        if isinstance(activation, list | tuple)
        else [activation] * (len(widths) - 2)
    )
    if len(each) != len(widths) - 2:
        raise ValueError(f"Give one activation, or {len(widths) - 2}: one for each hidden layer.")
    if isinstance(activation, str):  # checked even if there is no hidden layer
        checks.named("activation", activation, ACTIVATIONS)
    hidden = tuple(_choice("activation", f, Activation, ACTIVATIONS) for f in each)

    if loss is not None:
        loss = _choice("loss", loss, Loss, LOSSES)
    if output is None and isinstance(loss, Loss):
        output = loss.link or "linear"
    last = _choice(
        "output",
        output or ("softmax" if widths[-1] > 1 else "linear"),
        Activation | Softmax,
        OUTPUTS,
    )
    built_in = OUTPUTS.get(last.name) is last or isinstance(last, Softmax)
    if not isinstance(loss, Loss):
        loss = LOSSES[_USUAL_LOSS.get(last.name, "squared") if built_in else "squared"]
    elif loss.name == "cross_entropy" and last.name == "sigmoid":
        loss = LOSSES["binary_cross_entropy"]
    if loss.link and not (built_in and loss.link == last.name):
        raise ValueError(f"The {loss.name} loss needs output={loss.link!r}, not {last.name!r}.")
    if isinstance(last, Softmax) and widths[-1] == 1:
        raise ValueError(
            "A softmax over one output is always 1. Use output='sigmoid' for two classes, or "
            "output='linear' for values."
        )
    return Model(widths, hidden, last, loss)


def _choice(kind: str, given: Any, classes: Any, choices: dict[str, Any]) -> Any:
    # Compiled code is found again by its loss, so a user's own is taken as it stands today.
    given = copy(given) if isinstance(given, Loss) else given
    return given if isinstance(given, classes) else checks.named(kind, given, choices)
