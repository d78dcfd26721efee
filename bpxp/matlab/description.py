"""A net from raw inputs to real answers, for export."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bpxp.description import Column, Description, Member, Scaled
from bpxp.matlab.processing import Processing
from bpxp.nn.model import Model


def describe(
    model: Model, layers: Sequence[np.ndarray], input: Processing, output: Processing, binary: bool
) -> Description:
    """`binary` says that the one output is the probability of class 1."""
    *hidden, last = layers
    size, softmax = output.size, model.output.name == "softmax"
    # A constant target gets a unit that counts for nothing, even in a softmax's sum.
    every_unit, scale = np.zeros((size, last.shape[1])), np.zeros(size)
    every_unit[:, 0] = -1e4 * softmax
    every_unit[output.keep], scale[output.keep] = last, 1 / output.gain
    member = Member(
        inputs=(Scaled(input.keep, input.offset - input.level / input.gain, 1 / input.gain),),
        model=replace(model, sizes=(*model.sizes[:-1], size)),
        weights=model.join([layer[None] for layer in (*hidden, every_unit)], np),
        shares=np.ones(1),
    )
    labels: tuple[str | int, ...] = output.names if output.names else tuple(range(size))
    classes = labels if softmax else (0, 1) if binary else None
    return Description(
        columns=tuple(map(Column, _names(input, "x"))),
        members=(member,),
        outputs=_names(output, "y"),
        offset=output.reverse(np.zeros((1, len(last))))[0],
        scale=scale,
        classes=classes,
    )


def _names(end: Processing, letter: str) -> tuple[str, ...]:
    return end.names or tuple(f"{letter}{i + 1}" for i in range(end.size))
