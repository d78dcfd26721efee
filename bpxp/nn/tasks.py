"""What a model's outputs mean, and how they become answers. Samples are rows here."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from bpxp.backend import Array, Namespace
from bpxp.nn.activations import Softmax
from bpxp.nn.losses import BinaryCrossEntropy, Poisson
from bpxp.nn.model import Model


@dataclass(frozen=True)
class Values:
    """Regression: the outputs are the answers."""

    least: ClassVar[float] = -math.inf  # that a true value can be

    def decide(self, y: Array, xp: Namespace) -> Array:
        return y


@dataclass(frozen=True)
class Counts(Values):
    """Regression of what cannot be negative."""

    least = 0.0


@dataclass(frozen=True)
class Labels:
    """Yes or no for each output, whose value is the probability of yes."""

    def decide(self, y: Array, xp: Namespace) -> Array:
        return xp.astype(y > 0.5, xp.int64)


@dataclass(frozen=True)
class Classes:
    """One class of several. The outputs are their probabilities, or the second's of two."""

    labels: Any  # a NumPy vector, or a range

    def probabilities(self, y: Array, xp: Namespace) -> Array:
        """One for each class."""
        return xp.concat([1 - y, y], axis=-1) if y.shape[-1] < len(self.labels) else y

    def decide(self, y: Array, xp: Namespace) -> Array:
        """The position of the likeliest class."""
        return xp.argmax(self.probabilities(y, xp), axis=-1)


type Task = Values | Labels | Classes


def task_of(model: Model, one_label_a_row: bool = False) -> Task:
    """What a network does, with any classes numbered from 0. Sigmoids can do either task."""
    outputs, binary = model.sizes[-1], isinstance(model.loss, BinaryCrossEntropy)
    if isinstance(model.output, Softmax) or (binary and one_label_a_row and outputs > 1):
        return Classes(range(outputs))
    return Labels() if binary else Counts() if isinstance(model.loss, Poisson) else Values()
