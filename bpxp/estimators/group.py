"""Like networks behind one set of inputs, as they are while they can still be trained."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bpxp.backend import resolve, to_numpy
from bpxp.estimators.recipes import Recipe
from bpxp.fitted import Member
from bpxp.fitted.inputs import Summary
from bpxp.fitted.transforms import Transform, sources
from bpxp.jit import Jit
from bpxp.network import Network
from bpxp.nn.initialisers import NguyenWidrow
from bpxp.nn.losses import Loss
from bpxp.training.history import History, Stop

# With one or two columns and a dozen rows, tiling lets a small network follow a wiggly curve.
_TILED, _MOST_TILED_COLUMNS, _FEWEST_TILED_ROWS = NguyenWidrow(ranges=(-2, 2)), 2, 12
_COMPILE_ABOVE = 1e6  # weights times rows, to repay compiling a few full-batch steps


@dataclass(frozen=True)
class Group:
    inputs: tuple[Transform, ...]
    network: Network
    history: History  # of all its training, over any number of calls
    choices: dict[str, Any]  # of the recipe that it was fitted by
    share: float = 1.0  # of the answer, split evenly among the networks
    cut_short: bool = field(default=False, compare=False)  # whether to warn if its epochs ran out

    def member(self) -> Member:
        weights, k = to_numpy(self.network.flat_weights), self.network.n_networks
        return Member(self.inputs, self.network.model, weights, np.full(k, self.share / k))

    def subset(self, which: Sequence[int]) -> "Group":
        return replace(self, network=self.network.subset(which), history=self.history.subset(which))

    def without_diverged(self) -> "Group":
        """Unless they all did."""
        which = [i for i, stop in enumerate(self.history.stops) if stop is not Stop.DIVERGED]
        return self.subset(which) if 0 < len(which) < self.network.n_networks else self


@dataclass(frozen=True)
class Builder:
    """Makes untrained groups for one table."""

    summary: Summary
    targets: np.ndarray
    loss: Loss
    backend: Any
    jit: Jit
    complete: bool  # whether these are all the rows, so that what is constant will stay so

    def __call__(self, recipe: Recipe, seed: int, relevance: np.ndarray | None = None) -> Group:
        inputs, (rows, outputs) = self.summary.inputs(recipe.steps, relevance), self.targets.shape
        columns, jit = sources(inputs), self.jit
        brief = recipe.is_linear and len(columns) * outputs * rows < _COMPILE_ABOVE
        if jit is None and brief and not resolve(self.backend).is_gpu:
            jit = False
        curve = len(self.summary.varying) <= _MOST_TILED_COLUMNS and rows >= _FEWEST_TILED_ROWS
        network = Network(
            (len(columns), *recipe.hidden_layer_sizes, outputs),
            recipe.activation,
            loss=self.loss,
            init=_TILED if curve and recipe.activation == "tanh" else "xavier",
            n_networks=recipe.n_networks,
            backend=self.backend,
            dtype=recipe.dtype,
            seed=seed,
            jit=jit,
        )
        # Weights from a constant input, or to a constant target, start at 0 and so stay there.
        unused, flat = self.summary.unused[columns], abs(self.targets).max(axis=0) == 0
        if self.complete and (unused.any() or flat.any()):
            layers = [to_numpy(layer).copy() for layer in network.weights]
            layers[0][..., 1:] *= ~unused
            layers[-1] *= ~flat[:, None]
            network.weights = layers
        return Group(inputs, network, History(recipe.n_networks), recipe.choices())
