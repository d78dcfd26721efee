"""What to train: the automatic rule, and the user's settings laid over it."""

from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import pairwise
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

_SMALL = 2000  # rows
_FULL_BATCH: dict[str, Any] = {
    "bayesian_lm": partial(BayesianLM, mu=5.0, mu_dec=0.3, mu_inc=4.0, decay=0.03, every=5),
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
    numbers: int  # that vary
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
    n_networks: int = 6
    steps: int | None = None  # soft steps, in all, beside clipped numbers; None for standardised
    dtype: str = "float32"
    alpha: float = 0.0
    tol: float = 0.0
    n_iter_no_change: float | None = None
    keep_best: bool = True  # the epoch of least loss on the rows held out, and not the last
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
    smoothing: float = 0.0  # of labels, towards the classes' frequencies
    shuffle: bool = True
    max_fun: int | None = None
    cut_short: bool = False  # whether running out of epochs deserves a warning

    @property
    def is_linear(self) -> bool:
        """Whether it is Bayesian ridge regression, or its logistic kin."""
        return self.solver == "bayesian_lm" and not self.hidden_layer_sizes

    def weights(self, problem: Problem) -> float:
        sizes = [problem.inputs + (self.steps or 0), *self.hidden_layer_sizes, problem.outputs]
        return float(sum((a + 1) * b for a, b in pairwise(sizes)))

    def optimizer(self, rows: int, epochs_done: int) -> Optimizer:
        if self.is_linear:
            return BayesianLM(mu=1e-3, decay=1.0, min_gradient=max(self.tol, 1e-10))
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


_SETTINGS = {field.name for field in fields(Recipe)} - {"solver", "max_iter"}
_SHAPE = ("hidden_layer_sizes", "activation", "n_networks", "steps", "dtype")


@dataclass(frozen=True)
class InverseScaling:
    """1 / (t + 1)^power, for the t rows seen in all the whole epochs so far."""

    power: float
    rows: int
    epochs_done: int

    def __call__(self, epoch: Array, epochs: int, xp: Namespace) -> Array:
        return ((xp.floor(epoch) + self.epochs_done) * self.rows + 1) ** -self.power


def candidates(problem: Problem, solvers: tuple[str, ...], given: dict[str, Any]) -> list[Recipe]:
    """The recipes worth trying, with the user's settings obeyed. The safest alone comes first."""
    layers = given.get("hidden_layer_sizes")
    solver = next((solver for solver in solvers if solver in STOCHASTIC), solvers[0])
    if solver not in STOCHASTIC:
        recipes = [_full_batch(problem, solver, layers)]
    else:
        recipes = _stochastic(problem, solver, layers)
        if "bayesian_lm" in solvers and not (problem.sparse or given["warm_start"]):
            small, linear = (_full_batch(problem, "bayesian_lm", each) for each in (layers, ()))
            few = problem.rows < (_SMALL if problem.classes else 6 * _SMALL)
            if few and _affordable(small, problem):  # in regression, for the first smooth one
                recipes = [small, *recipes[0 if problem.classes else 1 :]]
            if few and layers is None and _affordable(linear, problem):
                recipes.append(linear)
    if problem.sparse:
        recipes = [replace(recipes[0], steps=None, n_networks=1)]
    if given.get("n_networks") == 1:
        recipes = [replace(recipes[0], steps=None, smoothing=0.0)]
    return [obeying(recipe, given) for recipe in recipes]


def _affordable(recipe: Recipe, problem: Problem) -> bool:
    """Whether a Levenberg-Marquardt step takes few multiplications, in the smaller of its forms."""
    weights, residuals = recipe.weights(problem), problem.rows * problem.outputs
    effort = residuals * weights**2
    if residuals < weights:
        effort = residuals**2 * (8 * residuals + problem.inputs) + 200 * weights
    return effort < (2e7 + 1e5 * problem.rows) * (1 if problem.classes else 3)


def _full_batch(problem: Problem, solver: str, layers: tuple[int, ...] | None) -> Recipe:
    """A small tanh network: for Bayesian Levenberg-Marquardt, the largest that is affordable."""
    sizes = [(16, 12), (12, 8), (8,)] if layers is None else [layers]
    if solver != "bayesian_lm":
        tol = 1e-4 if solver == "lbfgs" else 1e-7
        return Recipe(solver, sizes[0], "tanh", 200, dtype="float64", alpha=1e-4, tol=tol)
    # A handful of rows held out would pick an epoch worse than the prior does.
    watched = problem.rows >= 100 and layers != ()
    epochs = (
        15
        if layers == ()
        else 70
        if watched and not problem.classes
        else 30
        if problem.classes
        else 40
    )
    dtype = "float32" if problem.classes or problem.rows > 1000 else "float64"
    base = Recipe(solver, (), "tanh", epochs, dtype=dtype, keep_best=watched)
    recipes = [replace(base, hidden_layer_sizes=each) for each in sizes]
    recipes = recipes if problem.rows < _SMALL else recipes[:2]
    return next((recipe for recipe in recipes if _affordable(recipe, problem)), recipes[-1])


def _stochastic(problem: Problem, solver: str, layers: tuple[int, ...] | None) -> list[Recipe]:
    """A smooth network; then, given rows enough, a piecewise linear one behind soft steps."""
    rows, small = problem.rows, problem.rows < _SMALL
    epochs = 200 * min(1, _SMALL / rows) ** 0.4
    batch = 2 ** int(np.clip(np.log2(rows) / 2 + 1.2, 3, 8))
    steps = 8 * int(min(problem.numbers * np.sqrt(rows) / 3, 256) // 8)
    width = 64 if rows < 500 else 128

    def adam(sizes: tuple[int, ...], f: str, length: float, rate: float, **more: Any) -> Recipe:
        recipe = Recipe(solver, sizes if layers is None else layers, f, 1, batch_size=batch, **more)
        length *= min(1, 2e5 / recipe.weights(problem)) ** 0.5  # less for very wide inputs
        return replace(recipe, max_iter=max(5, int(length * epochs)), learning_rate_init=rate)

    smooth, rate = "silu" if layers is None else "relu", 0.01 if small else 0.005
    if problem.classes:
        wide = 256 if rows * (problem.outputs - 1) > 50_000 else width
        alike = {"smoothing": 0.1, "weight_decay": 0.1 if small else 0.05}
        recipes = [
            adam((wide, wide), smooth, 0.6, 0.01, steps=0, **alike),
            adam((width, width), "relu", 0.4, rate, steps=steps, dropout=0.15, **alike),
        ]
        return recipes[: 1 if rows < 500 else 2]
    recipes = [
        adam((64, 64, 64), smooth, 2, 0.01, steps=0, weight_decay=0.05),
        adam((width, width), "relu", 1, rate, steps=steps, weight_decay=0.1 if small else 0.2),
        adam((64, 64, 64), "silu", 1, rate, steps=steps, weight_decay=0.05),
    ]
    return recipes[: 1 if rows < 40 else 2 if small else 3]


def obeying(recipe: Recipe, given: dict[str, Any]) -> Recipe:
    """The recipe with the user's settings in place of its own."""
    own = {name: given[name] for name in given.keys() & _SETTINGS}
    most, stochastic = given.get("max_iter"), recipe.solver in STOCHASTIC
    plateau = stochastic and watches_for_plateau(given)
    changes: dict[str, Any] = {"weight_decay": 0.0} if "alpha" in own else {}
    if plateau or given["warm_start"]:  # then the run has no known end to decay towards
        changes |= {"learning_rate": "constant", "learning_rate_init": 0.001, "smoothing": 0.0}
        changes["learning_rate_init"] *= 10 if recipe.solver == "sgd" else 1
    if plateau:
        changes |= {"tol": 1e-4, "n_iter_no_change": 10, "max_iter": 1000}
    elif given.get("early_stopping"):
        changes |= {"n_iter_no_change": 10, "keep_best": True}
    if most:  # a ceiling on an automatic plan
        open_ended = plateau or (not stochastic and "solver" in given)
        changes["max_iter"] = most if open_ended else min(most, recipe.max_iter)
        changes["cut_short"] = plateau or recipe.solver == "lbfgs" or 2 * most < recipe.max_iter
    return replace(recipe, **changes | own)


def watches_for_plateau(given: dict[str, Any]) -> bool:
    """Whether the user asks to stop when the loss levels off, and not after a planned run."""
    asked = given.keys() & {"tol", "n_iter_no_change"} or given.get("early_stopping")
    return bool(asked) or given.get("learning_rate") == "adaptive"


def for_warm_start(
    recipe: Recipe, problem: Problem, solvers: tuple[str, ...], given: dict[str, Any]
) -> Recipe:
    """What the settings now ask for, on networks that exist already."""
    shape = {name: getattr(recipe, name) for name in _SHAPE}
    if changed := [name for name in _SHAPE[:2] if given.get(name, shape[name]) != shape[name]]:
        raise ValueError(
            f"warm_start goes on with the same networks, so {changed[0]} cannot change."
        )
    solvers = (recipe.solver,) if recipe.solver in solvers else solvers
    layers = {"hidden_layer_sizes": recipe.hidden_layer_sizes}
    return replace(candidates(problem, solvers, given | layers)[0], **shape)


def for_partial_fit(recipe: Recipe, solver: str, given: dict[str, Any]) -> Recipe:
    """One epoch at a steady rate, for networks that any recipe may have made."""
    own = {name: given[name] for name in given.keys() & _SETTINGS}
    own |= {"n_iter_no_change": np.inf}
    if own.get("learning_rate") != "invscaling":
        own["learning_rate"] = "constant"
    steady: dict[str, Any] = {"batch_size": 200, "learning_rate_init": 0.001, "alpha": 1e-4}
    shape = {name: getattr(recipe, name) for name in _SHAPE}
    return Recipe(solver, max_iter=1, **steady | own | shape)
