"""Like networks behind one set of inputs, as they are while they can still be trained."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bpxp.backend import resolve, to_numpy
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.surface_network import layout
from bpxp.estimators.surfaces import Surface
from bpxp.fitted import FittedModel, Member
from bpxp.fitted.inputs import Summary
from bpxp.fitted.transforms import Transform, sources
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

    def subset(self, which: Sequence[int]) -> Group:
        return replace(self, network=self.network.subset(which), history=self.history.subset(which))

    def joined(self, other: Group) -> Group:
        network = Network.joined([self.network, other.network])
        return replace(self, network=network, history=History.joined([self.history, other.history]))

    def without_diverged(self) -> Group:
        """Unless they all did."""
        which = [i for i, stop in enumerate(self.history.stops) if stop is not Stop.DIVERGED]
        return self.subset(which) if 0 < len(which) < self.network.n_networks else self


@dataclass(frozen=True)
class Builder:
    """Makes untrained groups for one table."""

    blank: FittedModel  # that they are to be members of
    summary: Summary
    targets: np.ndarray
    loss: Loss
    backend: Any
    jit: bool | None
    complete: bool  # whether these are all the rows, so that what is constant will stay so
    useful: np.ndarray | None = None  # the few columns that stand out

    def summary_for(self, recipe: Recipe) -> Summary:
        screened = recipe.screened and self.useful is not None
        return self.summary.only(np.asarray(self.useful)) if screened else self.summary

    def __call__(self, recipe: Recipe, seed: int, relevance: np.ndarray | None = None) -> Group:
        summary, (rows, outputs) = self.summary_for(recipe), self.targets.shape
        inputs = summary.inputs(recipe.steps, relevance)
        if recipe.with_logs:
            inputs += summary.logs_of_decades()
        columns, jit = sources(inputs), self.jit
        brief = recipe.is_linear and len(columns) * outputs * rows < _COMPILE_ABOVE
        if jit is None and brief and not resolve(self.backend).is_gpu:
            jit = False
        curve = len(summary.varying) <= _MOST_TILED_COLUMNS and rows >= _FEWEST_TILED_ROWS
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
            precision=recipe.precision,
        )
        # Weights from a constant input, or to a constant target, start at 0 and so stay there.
        unused, flat = self.summary.unused[columns], abs(self.targets).max(axis=0) == 0
        if self.complete and (unused.any() or flat.any()):
            layers = [to_numpy(layer).copy() for layer in network.weights]
            layers[0][..., 1:] *= ~unused
            layers[-1] *= ~flat[:, None]
            network.weights = layers
        return Group(inputs, network, History(recipe.n_networks), recipe.choices())

    def solved(self, surface: Surface, recipe: Recipe) -> Group:
        """The surface as a group of one network. Its epochs are the steps that tuned its prior."""
        inputs, layers, activations = layout(surface)
        sizes = (len(sources(inputs)), *map(len, layers))
        place: dict[str, Any] = {"backend": self.backend, "dtype": "float64", "jit": self.jit}
        network = Network(sizes, activations, loss=self.loss, **place)
        network.weights = layers
        history, steps = History(1), max(len(each.losses) for each in surface.tuned)
        curves = (np.pad(e.losses, (0, steps - len(e.losses)), "edge") for e in surface.tuned)
        history.extend(steps, {"loss": sum(curves, np.zeros(steps))[:, None]})
        history.best_epochs[:], history.stops = steps, [surface.tuned[-1].stop]
        activation = activations[0] if activations else "identity"
        recipe = replace(recipe, hidden_layer_sizes=sizes[1:-1], activation=activation)
        choices = recipe.choices() | {"surface": surface.kind.name, "logged": recipe.logged}
        return Group(inputs, network, history, choices, cut_short=recipe.cut_short)
