"""What to train: the automatic rule, and the user's settings laid over it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.backend import Array, Namespace
from bpxp.estimators.settings import STOCHASTIC
from bpxp.optim.lbfgs import LBFGS
from bpxp.optim.levenberg_marquardt import BayesianLM, LevenbergMarquardt
from bpxp.optim.rprop import Rprop
from bpxp.optim.scg import SCG
from bpxp.optim.schedules import Cosine
from bpxp.optim.stochastic import SGD, Adam
from bpxp.training.settings import Optimizer

_FULL_BATCH: dict[str, Any] = {
    "bayesian_lm": BayesianLM,
    "lm": LevenbergMarquardt,
    "lbfgs": LBFGS,
    "scg": SCG,
    "rprop": Rprop,
}


@dataclass(frozen=True)
class Problem:
    """All that the rule knows of the data."""

    rows: int
    inputs: int  # with one for each number and category
    numbers: int
    outputs: int
    classes: bool
    sparse: bool


@dataclass(frozen=True)
class Recipe:
    """How to build and train some like networks. Most names are the estimators' own."""

    solver: str
    hidden_layer_sizes: tuple[int, ...]
    activation: Any
    max_iter: int
    n_networks: int = 5
    steps: int | None = None  # soft steps for each number beside its clipped value; None: linear
    dtype: str = "float32"
    alpha: float = 0.0
    tol: float = 0.0
    n_iter_no_change: float = np.inf
    batch_size: int | None = None
    learning_rate: str = "cosine"
    learning_rate_init: float = 0.003
    power_t: float = 0.5
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    beta_1: float = 0.9
    beta_2: float = 0.95
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    dropout: float = 0.0
    smoothing: float = 0.0
    shuffle: bool = True
    max_fun: int | None = None
    cut_short: bool = False  # whether running out of epochs deserves a warning

    def optimizer(self, rows: int, epochs_done: int) -> Optimizer:
        if self.solver not in STOCHASTIC:
            return _FULL_BATCH[self.solver](min_gradient=max(self.tol, 1e-10))
        schedule: Any = Cosine(warmup=0.05) if self.learning_rate == "cosine" else "constant"
        if self.learning_rate == "invscaling":
            schedule = InverseScaling(self.power_t, rows, epochs_done)
        rate = self.learning_rate_init
        if self.solver == "sgd":
            nesterov = bool(self.nesterovs_momentum and self.momentum)
            return SGD(rate, self.momentum, nesterov, schedule=schedule)
        moments = self.beta_1, self.beta_2, self.epsilon
        return Adam(rate, *moments, self.weight_decay, schedule=schedule)


@dataclass(frozen=True)
class InverseScaling:
    """1 / (t + 1)^power, for the t rows seen in all the whole epochs so far."""

    power: float
    rows: int
    epochs_done: int

    def __call__(self, epoch: Array, epochs: int, xp: Namespace) -> Array:
        return ((xp.floor(epoch) + self.epochs_done) * self.rows + 1) ** -self.power


def candidates(problem: Problem, solvers: tuple[str, ...], given: dict[str, Any]) -> list[Recipe]:
    """The recipes worth trying. If they cannot be compared, the first is the one to use."""
    layers = given.get("hidden_layer_sizes")
    small = second_order(problem, layers)
    stochastic = [solver for solver in solvers if solver in STOCHASTIC][:1]
    recipes = []
    if not stochastic or ("bayesian_lm" in solvers and _affordable(problem, small)):
        recipes += [replace(small, solver=solvers[0]) if not stochastic else small]
    for solver in stochastic:
        recipes += first_order(problem, solver, layers)
    linear = second_order(problem, ())
    if layers is None and "bayesian_lm" in solvers and _affordable(problem, linear):
        recipes += [linear]
    if problem.sparse or given.get("n_networks") == 1:
        recipes = [replace(recipes[0], steps=None)]
    return [obeying(recipe, given) for recipe in recipes]


def second_order(problem: Problem, layers: tuple[int, ...] | None) -> Recipe:
    layers = (12,) if layers is None else layers
    steps = 0 if layers else None
    return Recipe("bayesian_lm", layers, "tanh", 50 if layers else 15, 5, steps, "float64")


def _affordable(problem: Problem, recipe: Recipe) -> bool:
    sizes = np.array([problem.inputs, *recipe.hidden_layer_sizes, problem.outputs])
    weights, residuals = float((sizes[:-1] + 1) @ sizes[1:]), problem.rows * problem.outputs
    return not problem.sparse and weights * residuals * min(weights, residuals) < 1e9


def first_order(problem: Problem, solver: str, layers: tuple[int, ...] | None) -> list[Recipe]:
    layers = (64, 64) if layers is None else layers
    batch = 32 if problem.rows < 2000 else 128
    plain = Recipe(solver, layers, "relu", 60, steps=0, batch_size=batch)
    return [plain, replace(plain, steps=8)]


def obeying(recipe: Recipe, given: dict[str, Any]) -> Recipe:
    """The recipe with the user's settings in place of its own."""
    own = {name: value for name, value in given.items() if name in Recipe.__dataclass_fields__}
    own.pop("solver", None)
    most, stochastic = own.pop("max_iter", None), recipe.solver in STOCHASTIC
    plateau = own.keys() & {"tol", "n_iter_no_change"} or own.get("learning_rate") == "adaptive"
    if stochastic and (plateau or given["warm_start"]):  # the run has no end to decay towards
        recipe = replace(recipe, learning_rate="constant", learning_rate_init=0.001)
    if plateau and stochastic:
        recipe = replace(recipe, tol=1e-4, n_iter_no_change=10)
    if recipe.solver in _FULL_BATCH and recipe.solver != "bayesian_lm":
        recipe = replace(recipe, alpha=1e-4, tol=1e-4, max_iter=200)
    if plateau or not stochastic:
        recipe = replace(recipe, max_iter=most or recipe.max_iter)
    if most:
        cut_short = bool(plateau) or 2 * most < recipe.max_iter
        recipe = replace(recipe, max_iter=min(most, recipe.max_iter), cut_short=cut_short)
    return replace(recipe, **own)


def for_partial_fit(recipe: Recipe, solver: str, given: dict[str, Any]) -> Recipe:
    """One epoch at a steady rate, for networks that any recipe may have made."""
    if recipe.solver != solver:
        recipe = replace(recipe, solver=solver, alpha=0.0)
    steady = obeying(replace(recipe, batch_size=200), given | {"warm_start": True})
    rate = "invscaling" if steady.learning_rate == "invscaling" else "constant"
    return replace(steady, max_iter=1, n_iter_no_change=np.inf, tol=0.0, learning_rate=rate)
