"""The automatic rule: which networks to try, from the table's size alone."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from bpxp.estimators.recipes import SHAPE, Recipe, obeying
from bpxp.estimators.settings import STOCHASTIC

Layers = tuple[int, ...] | None  # the user's, if any
_SMALL = 2000  # rows
_MOST_STEP_CELLS = 2e8  # rows times soft steps


@dataclass(frozen=True)
class Problem:
    """All that the rule knows of the data."""

    rows: int
    inputs: int  # with one for each number and category
    numbers: int  # that vary
    outputs: int
    classes: bool
    sparse: bool

    def weights(self, recipe: Recipe) -> float:
        sizes = [self.inputs + (recipe.steps or 0), *recipe.hidden_layer_sizes, self.outputs]
        return float(sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes)))

    def affords(self, recipe: Recipe) -> bool:
        """Whether Levenberg-Marquardt, in the smaller of its forms, costs no more than Adam."""
        weights, residuals = self.weights(recipe), self.rows * self.outputs
        step = residuals * weights**2
        if residuals < weights:
            step = residuals**2 * (4 * residuals + self.inputs) + 200 * weights
        return self.rows < 6 * _SMALL and step * recipe.max_iter < 5e9 + 2e7 * self.rows


def candidates(problem: Problem, solvers: tuple[str, ...], given: dict[str, Any]) -> list[Recipe]:
    """The recipes worth trying, with the user's settings obeyed. The safest alone comes first."""
    layers = given.get("hidden_layer_sizes")
    solver = next((solver for solver in solvers if solver in STOCHASTIC), solvers[0])
    if solver not in STOCHASTIC:
        recipes = [_full_batch(problem, solver, layers)]
    else:
        recipes = _stochastic(problem, solver, layers)
        if given.get("alpha") and layers is None:  # which can shrink deeper networks to nothing
            shallow = replace(recipes[0], hidden_layer_sizes=(100,), activation="relu", steps=None)
            recipes.append(shallow)
        if "bayesian_lm" in solvers and not (problem.sparse or given["warm_start"]):
            small, linear = (_full_batch(problem, "bayesian_lm", each) for each in (layers, ()))
            if problem.rows < 12:  # too few to tell noise from signal, as in a truth table
                small = replace(small, solver="lm", alpha=0.01, max_iter=100)
            if problem.affords(small) and (layers == () or not problem.classes):
                recipes[0] = small
            if problem.affords(linear) and layers is None:
                recipes.append(linear)
    if problem.sparse:
        recipes = [replace(recipes[0], n_networks=1)]
    if problem.sparse or given.get("n_networks") == 1:
        recipes = [replace(recipes[0], steps=None, smoothing=0.0)]
    return [obeying(recipe, given) for recipe in recipes]


def _full_batch(problem: Problem, solver: str, layers: Layers) -> Recipe:
    """A small tanh network: for Bayesian Levenberg-Marquardt, the largest that is affordable."""
    sizes = [(16, 12), (12, 8), (8,)][: 3 if problem.rows < _SMALL else 2]
    sizes = sizes if layers is None else [layers]
    if solver != "bayesian_lm":
        tol = 1e-4 if solver == "lbfgs" else 1e-7
        return Recipe(solver, sizes[0], "tanh", 200, dtype="float64", alpha=1e-4, tol=tol)
    if layers == ():
        return Recipe(solver, (), "identity", 15, dtype="float64", keep_best=False)
    watched = problem.rows >= 100  # a handful of held rows picks a worse epoch than the prior does
    dtype = "float64" if problem.rows < 1000 else "float32"
    epochs = 40 if not watched else 70 if problem.rows < _SMALL else 50
    recipes = [Recipe(solver, h, "tanh", epochs, dtype=dtype, keep_best=watched) for h in sizes]
    return next(filter(problem.affords, recipes), recipes[-1])


def _stochastic(problem: Problem, solver: str, layers: Layers) -> list[Recipe]:
    """A smooth network; then, given rows enough, others behind soft steps."""
    rows, small = problem.rows, problem.rows < _SMALL
    batch = 2 ** int(np.clip(np.log2(rows) / 2 + 1.2, 3, 8))
    epochs = 200 * min(1, _SMALL / rows) ** 0.4
    epochs = max(epochs, 1000 / np.ceil(rows / batch)) if layers else epochs
    steps = (problem.numbers + 4) * np.sqrt(rows) / 4
    steps = 8 * int(min(steps, 256, _MOST_STEP_CELLS / rows) // 8)
    width, rate = 64 if rows < 500 else 128, 0.01 if small else 0.005
    first = "silu" if layers is None else "relu"

    def plan(sizes: tuple[int, ...], f: str, length: float, rate: float, **more: Any) -> Recipe:
        recipe = Recipe(solver, sizes if layers is None else layers, f, 1, batch_size=batch, **more)
        length *= min(1, 2e5 / problem.weights(recipe)) ** 0.5  # less for very wide inputs
        return replace(recipe, max_iter=max(5, int(length * epochs)), learning_rate_init=rate)

    if problem.classes:
        wide = 256 if rows * (problem.outputs - 1) > 50_000 else width
        alike = {"smoothing": 0.1, "weight_decay": 0.1 if small else 0.05}
        return [
            plan((wide, wide), first, 0.6, 0.01, steps=0, **alike),
            plan((width, width), "relu", 0.4, rate, steps=steps, dropout=0.15, **alike),
        ][: 1 if rows < 100 else 2]
    length = 1 if small else 0.7  # as there is one kind more
    return [
        plan((64, 64, 64), first, 2 * length, 0.01, steps=0, weight_decay=0.05),
        plan((width, width), "relu", length, rate, steps=steps, weight_decay=0.1 if small else 0.2),
        plan((64, 64, 64), "silu", length, rate, steps=steps, weight_decay=0.05),
    ][: 1 if rows < 40 else 2 if small else 3]


def for_warm_start(
    recipe: Recipe, problem: Problem, solvers: tuple[str, ...], given: dict[str, Any]
) -> Recipe:
    """What the settings now ask for, on networks that exist already."""
    shape = {name: getattr(recipe, name) for name in SHAPE}
    for name in given.keys() & {"hidden_layer_sizes", "activation", "dtype"}:
        if given[name] != shape[name]:
            raise ValueError(f"warm_start goes on with the same networks, so {name} cannot change.")
    solvers = (recipe.solver,) if recipe.solver in solvers else solvers
    layers = {"hidden_layer_sizes": recipe.hidden_layer_sizes}
    return replace(candidates(problem, solvers, given | layers)[0], **shape)
