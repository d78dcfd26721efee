"""Optimisers that take one step from the gradient of each batch."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from bpxp.backend import Array, Namespace
from bpxp.common import checks
from bpxp.optim.schedules import SCHEDULES, Constant, Schedule


@dataclass(frozen=True)
class Stochastic:
    """Subclass this with `init` and `step` to add an optimiser. Keep settings in float fields."""

    lr: float
    _: KW_ONLY
    schedule: Schedule | str = Constant()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        checks.numbers(self, lr="[0, inf)")
        if not callable(self.schedule):
            object.__setattr__(self, "schedule", checks.named("schedule", self.schedule, SCHEDULES))

    def init(self, w: Array, xp: Namespace) -> Any:
        """What is remembered between steps: arrays with one row a network."""
        raise NotImplementedError

    def step(
        self, w: Array, gradient: Array, state: Any, lr: float, not_bias: Array, xp: Namespace
    ) -> tuple[Array, Any]:
        """The next weights and state, at the scheduled rate `lr`."""
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Stochastic):
    """Stochastic gradient descent: v <- momentum v - lr g, then w <- w + v.

    With `nesterov` the step is momentum v - lr g, using the new v (Sutskever et al. 2013).
    """

    lr: float = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.numbers(self, momentum="[0, 1)")
        object.__setattr__(self, "nesterov", bool(self.nesterov))
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0, such as 0.9.")

    def init(self, w: Array, xp: Namespace) -> Array:
        return xp.zeros_like(w)

    def step(
        self, w: Array, gradient: Array, state: Array, lr: float, not_bias: Array, xp: Namespace
    ) -> tuple[Array, Array]:
        v = self.momentum * state - lr * gradient
        return w + (self.momentum * v - lr * gradient if self.nesterov else v), v


class AdamState(NamedTuple):
    mean: Array
    square: Array
    mean_share: Array  # 1 - beta1^t, the weight that the average has gathered
    square_share: Array  # 1 - beta2^t


@dataclass(frozen=True)
class Adam(Stochastic):
    """w <- w - lr m / (sqrt(v) + eps), for running means m of g and v of g² (Kingma and Ba 2015).

    `weight_decay` shrinks all but the biases by lr * weight_decay a step, apart from the gradient,
    as in AdamW (Loshchilov and Hutter 2019).
    """

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.numbers(self, beta1="[0, 1)", beta2="[0, 1)", eps="(0, 1]", weight_decay="[0, inf)")

    def init(self, w: Array, xp: Namespace) -> AdamState:
        return AdamState(*(xp.zeros_like(x) for x in (w, w, w[:, :1], w[:, :1])))

    def step(
        self, w: Array, gradient: Array, state: AdamState, lr: float, not_bias: Array, xp: Namespace
    ) -> tuple[Array, AdamState]:
        b1, b2 = self.beta1, self.beta2
        state = AdamState(
            b1 * state.mean + (1 - b1) * gradient,
            b2 * state.square + (1 - b2) * gradient * gradient,
            b1 * state.mean_share + (1 - b1),
            b2 * state.square_share + (1 - b2),
        )
        root = xp.sqrt(state.square_share)  # both corrections act on scalars
        move = (
            (lr * root / state.mean_share) * state.mean / (xp.sqrt(state.square) + self.eps * root)
        )
        return w - move - lr * self.weight_decay * xp.where(not_bias, w, 0.0), state
