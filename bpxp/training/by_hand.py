"""One training step in three calls, for those who want to watch or write the loop."""

from typing import Any

import numpy as np

from bpxp.arrays import check_values, dense
from bpxp.backend import Array, Backend
from bpxp.dataset import Dataset
from bpxp.history import Stop
from bpxp.nn import propagation
from bpxp.nn.model import Model
from bpxp.optim.schedules import Constant
from bpxp.optim.stochastic import Stochastic
from bpxp.training.feed import check_targets, one_hot
from bpxp.training.learner import Learner
from bpxp.training.prediction import checked_inputs


class HandStep:
    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.backend = model, backend
        self.layers: list[propagation.Layer] = []
        self.gradient: Array = None
        self.not_bias: Array = None

    def __reduce__(self) -> tuple[Any, ...]:
        return HandStep, (self.model, self.backend)

    def forward(self, w: Array, x: Any) -> Array:
        x, xp = dense(checked_inputs(x, self.model)), self.backend.xp
        check_values("x", x, self.backend.precision)
        self.layers = propagation.forward(self.model, w, self.backend.asarray(x).mT[None, ...], xp)
        self.gradient = None
        return xp.asarray(self.layers[-1].a.mT, copy=True)

    def backward(self, y: Any, weight: Any) -> float:
        if not self.layers:
            raise RuntimeError("Call forward(x) before backward(y).")
        backend, xp = self.backend, self.backend.xp
        data = Dataset(np.zeros(self.layers[0].inputs.shape[-1], bool), y, weight)
        check_targets(data, self.model, backend.precision)
        self.total = data.total.item()
        t = one_hot(self.model, backend.asarray(data.y).mT[None, ...], xp)
        shares = backend.asarray(np.ones((1, 1)) if weight is None else data.weight).mT / self.total
        loss, self.gradient = propagation.loss_and_gradient(self.model, self.layers, t, shares, xp)
        return float(xp.sum(loss)) / loss.shape[0]

    def found(self) -> Array:
        if self.gradient is None:
            raise RuntimeError("There is no gradient yet: call forward(x) and backward(y) first.")
        return self.gradient

    def update(self, learner: Learner, optimizer: Stochastic, l2: float) -> None:
        if not isinstance(optimizer, Stochastic):
            raise TypeError(f"update takes SGD or Adam, not {optimizer!r}. Use train for the rest.")
        if optimizer.schedule != Constant():
            raise ValueError("A schedule needs train's epochs. By hand, pass each step's own lr.")
        gradient, w, xp = self.found(), learner.w, self.backend.xp
        if self.not_bias is None:
            self.not_bias = self.backend.asarray(self.model.not_bias(np), "bool")
        if l2:
            gradient = propagation.penalised(gradient, w, l2 / self.total, self.not_bias, xp)
        learner.adopt(optimizer)
        memory = optimizer.init(w, xp) if learner.memory is None else learner.memory
        w, memory = optimizer.step(w, gradient, memory, optimizer.lr, self.not_bias, xp)
        if not xp.all(xp.isfinite(w)):
            raise FloatingPointError(f"{Stop.DIVERGED} The last finite weights are kept.")
        learner.w, learner.memory = w, memory
        self.layers, self.gradient = [], None
