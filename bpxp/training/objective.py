"""The loss over a whole dataset, and its derivatives: all that a full-batch optimiser sees."""

import operator
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from bpxp.backend import Array, Namespace
from bpxp.common.tree import map_leaves
from bpxp.data.dataset import Dataset
from bpxp.jit import Block, Engine, Job, Program
from bpxp.nn import propagation
from bpxp.nn.model import Model
from bpxp.optim.fullbatch import Point
from bpxp.training.feed import Feed, Tables, block_size, gather
from bpxp.training.ranks import Ranks


def forward_block(
    model: Model, own: Any, tables: Tables, block: Block, xp: Namespace
) -> tuple[list[propagation.Layer], Array, Array]:
    """A block's forward pass, targets and weights. `own` is the networks' (weights, offset)."""
    w, offset = own
    x, t, weight = gather(model, tables, offset, block, w.dtype, xp)
    return propagation.forward(model, w, x, xp), t, weight


def summed_loss(model: Model, own: Any, tables: Tables, block: Block, xp: Namespace) -> Array:
    return propagation.loss(model, *forward_block(model, own, tables, block, xp), xp)


def summed_gradient(model: Model, own: Any, tables: Tables, block: Block, xp: Namespace) -> Any:
    return propagation.loss_and_gradient(model, *forward_block(model, own, tables, block, xp), xp)


class Objective:
    """value = (the weighted sum of the loss + l2 |W|² / 2) / the total weight.

    `regularization` takes the place of l2. It adds itself times mean(w²), over the biases too, and
    counts as part of the loss.
    """

    def __init__(
        self,
        model: Model,
        engine: Engine,
        data: Dataset,
        networks: int,
        l2: float,
        ranks: Ranks,
        regularization: float = 0.0,
    ) -> None:
        self.model, self.engine, self.ranks, self.l2 = model, engine, ranks, l2
        self.backend, self.xp = engine.backend, engine.backend.xp
        self.feed = Feed(data, model, self.backend, networks)
        self.count, self.totals, used = ranks.sum(
            (self.feed.count, self.feed.total, data.weighted_rows)
        )
        self._residuals = np.maximum(self.totals, used) * model.sizes[-1]
        self.regularized = bool(regularization)
        if regularization:
            if l2 or np.ptp(self.totals):
                raise ValueError("regularization goes with neither l2 nor sets of unequal rows.")
            self.l2 = 2 * regularization * float(np.max(self.totals)) / model.n_weights
        self.penalised = self.backend.asarray(model.not_bias(np) | self.regularized, "bool")
        self.threaded_blas = not engine.compiled  # whether BLAS does the heavy work
        self._programs: dict[Callable[..., Any], Program] = {}
        self._choose(np.arange(networks))

    def only(self, networks: np.ndarray) -> Objective:
        """The objective of the given networks alone."""
        some = copy(self)
        some._choose(networks)
        return some

    def _choose(self, networks: np.ndarray) -> None:
        self.offset = self.backend.asarray(self.feed.offset[networks], "int32")
        self.total = self.backend.asarray(self.totals[networks])
        self.n_residuals = self.backend.asarray(self._residuals[networks])

    def value(self, w: Array) -> Point:
        return self.point(w, self.sum(summed_loss, w), None)

    def gradient(self, w: Array) -> Point:
        return self.point(w, *self.sum(summed_gradient, w))

    def point(self, w: Array, loss: Array, gradient: Array | None) -> Point:
        """From sums over the rows to means, with the penalty."""
        if not self.l2:
            loss = loss / self.total
            return Point(w, loss, loss, None if gradient is None else gradient / self.total)
        penalty_gradient = propagation.penalised(0.0, w, self.l2, self.penalised, self.xp)
        value = loss + self.xp.sum(penalty_gradient * w, axis=1, keepdims=True) / 2
        gradient = None if gradient is None else (gradient + penalty_gradient) / self.total
        return Point(
            w, (value if self.regularized else loss) / self.total, value / self.total, gradient
        )

    def sum(self, function: Callable[..., Any], w: Array, job: Job | None = None) -> Any:
        """A block function's results, summed over the blocks of every chunk of every rank."""
        if function not in self._programs:
            size, width = block_size(self.model, self.feed.count), self.model.width
            job = job or Job(partial(function, self.model), size, width)
            self._programs[function] = self.engine.program(job)
        total = None
        for tables, count in self.feed.chunks():
            part = self._programs[function].sum((w, self.offset), tables, count)
            total = part if total is None else map_leaves(operator.add, total, part)
        return self.ranks.sum(total, self.backend)
