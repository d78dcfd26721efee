"""A fitted model from raw inputs to real answers, as plain data. Every export is made from this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bpxp.backend import Array
from bpxp.nn.model import Model


@dataclass(frozen=True)
class Column:
    """A raw input: a number, a date (as days since 1970), or text with these categories."""

    name: str
    kind: Literal["number", "date", "category"] = "number"
    categories: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Scaled:
    """Network inputs z = (x - centre) / scale, and then `function(z, *parameters, xp)` if given.

    Every array has one entry for each of these inputs, and a column may feed several. A blank
    takes the value `fill`; with no `fill`, it makes the answer NaN.
    """

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    fill: np.ndarray | None = None
    function: Callable[..., Array] | None = None  # elementwise, written with the namespace xp
    parameters: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True)
class Indicators:
    """Network inputs that are 1 where a column holds the category of that index, and else 0.

    The index -1 stands for a blank, in a column of any kind.
    """

    columns: np.ndarray
    categories: np.ndarray


@dataclass(frozen=True)
class Member:
    """Networks of one shape behind one set of inputs, which are those of `inputs` end to end."""

    inputs: tuple[Scaled | Indicators, ...]
    model: Model
    weights: np.ndarray  # (networks, n_weights), float64, laid out as `Model.split` reads them
    shares: np.ndarray  # each network's weight in the mean; they sum to 1 over all members


@dataclass(frozen=True)
class Description:
    """answer = offset + scale * (the weighted mean of all the networks' outputs).

    For a classifier the answers are probabilities. If `classes` has two labels and there is one
    output, that is the probability of the second. Without `classes`, sigmoid outputs are
    independent probabilities.
    """

    columns: tuple[Column, ...]
    members: tuple[Member, ...]
    outputs: tuple[str, ...]  # their names
    offset: np.ndarray
    scale: np.ndarray
    classes: tuple[Any, ...] | None = None
