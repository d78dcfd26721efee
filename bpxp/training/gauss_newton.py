"""The damped Gauss-Newton system of an objective, in whichever of its two forms is smaller."""

from functools import partial
from typing import Any

import numpy as np

from bpxp.backend import Array, Namespace, blas, cholesky
from bpxp.jit import Block, Job
from bpxp.jit.eager import arrays, whole_block
from bpxp.nn import curvature, propagation
from bpxp.nn.model import Model
from bpxp.optim.fullbatch import Curvature, Point
from bpxp.training.feed import Tables
from bpxp.training.objective import Objective, forward_block

_BLOCK_ITEMS = 1 << 23


def _jacobian(
    model: Model, own: Any, tables: Tables, block: Block, xp: Namespace
) -> curvature.Jacobian:
    return curvature.jacobian(model, *forward_block(model, own, tables, block, xp), xp)


def _pair_sums(model: Model, own: Any, tables: Tables, block: Block, xp: Namespace) -> Array:
    return curvature.pair_sums(_jacobian(model, own, tables, block, xp), tables.extra, xp)


class SecondOrder(Objective):
    """An objective that also gives its curvature."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        model, backend = self.model, self.backend
        if not model.loss.smooth:
            raise ValueError(
                f"The {model.loss.name} loss has no curvature for Levenberg-Marquardt to use. "
                "Use loss='huber', or bpxp.Rprop() or bpxp.Adam()."
            )
        if self.engine.precision == "bfloat16":
            raise ValueError(
                "Levenberg-Marquardt needs more digits than precision='bfloat16' keeps. Use "
                "bpxp.Adam(), or a copy made by net.to(net.backend, precision=None)."
            )
        residuals = self.count * model.sizes[-1]
        at_hand = self.ranks.comm is None and not self.feed.data.streamed
        self.by_rows = at_hand and residuals < model.n_weights
        side = residuals if self.by_rows else model.n_weights
        # The most numbers that a row takes, in products of two layers' inputs or of their deltas.
        widest = (
            (1 + max(model.sizes[:-1])) ** 2
            + max(model.sizes[1:]) ** 2
            + model.sizes[-1] * model.width
        )
        size = max(32, min(64 if model.n_weights < 200 else 256, _BLOCK_ITEMS // widest // 16 * 16))
        items = 6 * side**2 + (residuals * model.width if self.by_rows else size * widest)
        backend.require(
            16 * side**2 + items * len(self.totals) * np.dtype(backend.dtype_name).itemsize,
            f"Levenberg-Marquardt on {model.n_weights:,} weights and {residuals:,} residuals",
            "Use bpxp.LBFGS(), bpxp.SCG() or bpxp.Adam(), or a smaller network.",
        )
        if backend.xp is np:
            blas.routine("potrf", np.dtype(backend.dtype))  # loaded now, to limit its threads
            self.threaded_blas |= self.by_rows and side >= 1500
        if not self.by_rows:
            self.feed.extra = tuple(backend.asarray(p, "int32") for p in curvature.pairs(model, np))
            self.positions = backend.asarray(curvature.pair_positions(model, np).ravel(), "int64")
            eager_width = widest + model.sizes[-1] * max(model.sizes[1:]) ** 2
            self.job = Job(partial(_pair_sums, model), size, 3 * eager_width)

    def _choose(self, networks: np.ndarray) -> None:
        super()._choose(networks)
        self._penalty_curvature = self.xp.where(self.penalised, self.l2 / self.total, 0.0)

    def curvature(self, point: Point) -> Curvature:
        return _ByRows(self, point) if self.by_rows else _ByWeights(self, point)

    def known_precision(self) -> Array | None:
        return self.total / 2 if self.model.loss.link else None

    def diagonal(self, damping: Array) -> Array:
        """The penalty's curvature, plus the damping."""
        return damping + self._penalty_curvature


class _ByWeights:
    def __init__(self, objective: SecondOrder, point: Point) -> None:
        self.objective, self.point, xp = objective, point, objective.xp
        sums = objective.sum(_pair_sums, point.w, objective.job)
        entries = xp.take(sums / objective.total, objective.positions, axis=1)
        self.matrix = xp.reshape(entries, (*point.w.shape, -1))

    def solve(self, damping: Array, prior_gradient: Array, active: Array) -> Array:
        diagonal, right = self.objective.diagonal(damping), self.point.gradient + prior_gradient
        return cholesky.solve(self.objective.backend, self.matrix, diagonal, right, active)

    def effective_parameters(self, damping: Array) -> Array:
        objective, diagonal = self.objective, self.objective.diagonal(damping)
        inverse = cholesky.inverse_diagonal(objective.backend, self.matrix, diagonal)
        return objective.xp.sum(1 - diagonal * inverse, axis=1, keepdims=True)


class _ByRows:
    """With D the diagonal, u the penalty's gradient and m the total weight, by Woodbury's identity

    (J'J / m + D)⁻¹ (J'r / m + u) = D⁻¹ u + D⁻¹ J' (J D⁻¹ J' + m I)⁻¹ (r - J D⁻¹ u).
    """

    def __init__(self, objective: SecondOrder, point: Point) -> None:
        self.objective, self.w, xp = objective, point.w, objective.xp
        ((tables, count),) = objective.feed.chunks()
        block, own = whole_block(0, count, objective.backend), (point.w, objective.offset)
        self.j = _jacobian(objective.model, own, arrays(tables), block, xp)
        self.of_biases, self.of_weights = curvature.kernels(self.j, xp)

    def _system(self, damping: Array) -> tuple[Array, Array]:
        """J D⁻¹ J', and the m to add to its diagonal."""
        total = self.objective.total
        decayed = damping + self.objective.l2 / total
        for_biases = decayed if self.objective.regularized else damping
        matrix = self.of_biases * (1 / for_biases[..., None])
        matrix = matrix + self.of_weights * (1 / decayed[..., None])
        return matrix, self.objective.xp.broadcast_to(total, matrix.shape[:2])

    def solve(self, damping: Array, prior_gradient: Array, active: Array) -> Array:
        objective, j = self.objective, self.j
        model, xp, diagonal = objective.model, objective.xp, objective.diagonal(damping)
        u = propagation.penalised(
            prior_gradient, self.w, objective.l2 / objective.total, objective.penalised, xp
        )
        right = j.residuals - curvature.times(model, j, u / diagonal, xp)
        flat = xp.reshape(right, (right.shape[0], -1))
        y = cholesky.solve(objective.backend, *self._system(damping), flat, active)
        return (u + curvature.transpose_times(model, j, xp.reshape(y, right.shape), xp)) / diagonal

    def effective_parameters(self, damping: Array) -> Array:
        objective = self.objective
        inverse = cholesky.inverse_diagonal(objective.backend, *self._system(damping))
        return objective.xp.sum(1 - objective.total * inverse, axis=1, keepdims=True)
