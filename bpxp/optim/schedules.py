"""Schedules: the factor on the learning rate, from the epochs done and the epochs asked for."""

from collections.abc import Callable
from dataclasses import dataclass

from bpxp.backend import Array, Namespace
from bpxp.common import checks

type Schedule = Callable[[Array, int, Namespace], Array]


@dataclass(frozen=True)
class Constant:
    """The rate as given."""

    def __call__(self, epoch: Array, epochs: int, xp: Namespace) -> Array:
        return xp.ones_like(epoch)


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave from 1 to `final` over one `train` call (Loshchilov and Hutter 2017).

    The rate first rises from 0 over the share `warmup` of the run.
    """

    final: float = 0.0
    warmup: float = 0.0

    def __post_init__(self) -> None:
        checks.numbers(self, final="[0, 1]", warmup="[0, 1)")

    def __call__(self, epoch: Array, epochs: int, xp: Namespace) -> Array:
        done = epoch / epochs
        factor = self.final + (1 - self.final) * (1 + xp.cos(xp.pi * done)) / 2
        return factor * xp.minimum(done / self.warmup, 1.0) if self.warmup else factor


@dataclass(frozen=True)
class Step:
    """Multiply the rate by `factor` after each `every` epochs of a `train` call."""

    every: int = 10
    factor: float = 0.5

    def __post_init__(self) -> None:
        checks.whole("Step's every", self.every)
        checks.numbers(self, factor="(0, 1]")

    def __call__(self, epoch: Array, epochs: int, xp: Namespace) -> Array:
        return self.factor ** xp.floor(epoch / self.every)


SCHEDULES: dict[str, Schedule] = {"constant": Constant(), "cosine": Cosine(), "step": Step()}
