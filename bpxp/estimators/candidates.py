"""The kinds of network that the automatic rule tries. To add one, add a row to `CANDIDATES`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bpxp.estimators.recipes import USUAL_ALPHA, Recipe, obeying
from bpxp.estimators.settings import STOCHASTIC, Settings
from bpxp.fitted.inputs import STEPS_APART
from bpxp.nn.model import count_weights

# Sizes of table, in rows.
_FEWEST_FOR_A_SURFACE, _MOST_FOR_A_SURFACE = 3, 600  # its cost is the cube of the rows
FEWEST_TO_FOLD = 8
_TANH_FROM = 40  # with fewer, a network beats a surface by luck alone
_EXACT = 12  # fewer cannot tell noise from signal, as in a truth table
_STEPS_FROM, _STEPS_FROM_FOR_CLASSES = 40, 100  # fewer cannot place soft steps
_WATCHED_FROM = 100  # a handful of held rows picks a worse epoch than a Bayesian prior does
_WIDE_FROM = 500  # fewer overfit a layer of more than 64 units
_SINGLE_FROM = 1000  # with more, noise outweighs the rounding of float32
_SMALL = 2000  # up to here a fit is quick, and from here the epochs are cut
_MARQUARDT_BELOW = 12_000  # with more, larger networks than it can afford do better
# From here a network varies so little with its rows that a mean of two does nearly as well as one
# of six, and a third kind adds next to nothing.
_LARGE, _NETWORKS_WHEN_LARGE = 20_000, 2

# Levenberg-Marquardt may take as many multiply-adds as Adam would: some for any table, and more
# for each row. In its rows x rows form, the work around the solve costs so many for each weight.
_BUDGET, _BUDGET_A_ROW, _OVERHEAD_A_WEIGHT = 5e9, 2e7, 200

_EPOCHS, _EPOCHS_POWER = 200, 0.4  # on a small table; they fall with this power of the rows
_LARGE_POWER = 0.15  # and by this much more on a large one, whose rows are more alike
_FEWEST_EPOCHS, _FEWEST_STEPS = 5, 1000  # the latter for layers that the user chose
_FULL_LENGTH_WEIGHTS = 2e5  # larger networks get fewer epochs, to bound the time
_MOST_STEPS, _MOST_STEP_CELLS = 256, 2e8  # soft steps in all; and times the rows, for memory
_MANY_ANSWERS = 50_000  # rows times classes, which can feed layers of 256
_RATE, _GENTLE_RATE = 0.01, 0.005  # the latter for soft steps on a large table
_SMOOTHING = 0.1  # of labels
_EVIDENCE_STEPS = 80  # to tune a surface; most stop far sooner


@dataclass(frozen=True)
class Problem:
    """All that the rule knows: the table's size, and the user's settings."""

    rows: int
    inputs: int  # with one for each number and category
    numbers: int  # that vary
    outputs: int
    classes: bool
    sparse: bool
    settings: Settings
    least_squares: bool = False  # whether the loss is the squared error
    positive: bool = False  # whether every target is
    rows_a_case: float = 0.0  # if it is a truth table, or the like; else 0
    readings: int = 0  # the rows before twins were merged

    @property
    def solver(self) -> str:
        """Adam or SGD, unless the settings rule both out."""
        solvers = self.settings.solvers
        return next((solver for solver in solvers if solver in STOCHASTIC), solvers[0])

    @property
    def small(self) -> bool:
        return self.rows < _SMALL

    @property
    def large(self) -> bool:
        return max(self.rows, self.readings) >= _LARGE and not self.small

    def weights(self, recipe: Recipe) -> int:
        sizes = [self.inputs + (recipe.steps or 0), *recipe.hidden_layer_sizes, self.outputs]
        return count_weights(sizes)

    def affords(self, recipe: Recipe) -> bool:
        """Whether Levenberg-Marquardt, in the smaller of its forms, is within its budget."""
        weights, residuals = float(self.weights(recipe)), self.rows * self.outputs
        step = residuals * weights**2
        if residuals < weights:
            step = residuals**2 * (4 * residuals + self.inputs) + _OVERHEAD_A_WEIGHT * weights
        within = step * recipe.max_iter < _BUDGET + _BUDGET_A_ROW * self.rows
        plane = recipe.is_linear and not self.classes
        return within and (plane or self.rows < _MARQUARDT_BELOW)

    def allows(self, bayesian: Recipe) -> bool:
        usable = not (self.sparse or self.settings.warm_start)
        return usable and "bayesian_lm" in self.settings.solvers and self.affords(bayesian)


def _linear(problem: Problem) -> Recipe:
    """Bayesian ridge regression, or its logistic kin."""
    steps = (
        1 if problem.large and problem.least_squares else 15
    )  # the first solves it, but for the prior
    return Recipe("bayesian_lm", (), "identity", steps, dtype="float64", keep_best=False)


def _tanh_sizes(problem: Problem) -> list[tuple[int, ...]]:
    """Small networks, largest first."""
    if problem.settings.layers is not None:
        return [problem.settings.layers]
    return [(16, 12), (12, 8), (8,)] if problem.small else [(16, 12), (12, 8)]


def _bayesian(problem: Problem) -> Recipe:
    """The largest small tanh network that Bayesian Levenberg-Marquardt can afford."""
    if problem.settings.layers == ():
        return _linear(problem)
    watched = problem.rows >= _WATCHED_FROM
    epochs = (70 if problem.small else 50) if watched else 40
    dtype = "float64" if problem.rows < _SINGLE_FROM else "float32"
    recipes = [
        Recipe("bayesian_lm", sizes, "tanh", epochs, dtype=dtype, keep_best=watched)
        for sizes in _tanh_sizes(problem)
    ]
    return next(filter(problem.affords, recipes), recipes[-1])


def _small_tanh(problem: Problem) -> Recipe:
    """On the very smallest tables its weight decay is fixed, and weak."""
    recipe = _bayesian(problem)
    exact = replace(recipe, solver="lm", alpha=0.01, max_iter=100)
    return exact if problem.rows < _EXACT else recipe


def _suits_small_tanh(problem: Problem) -> bool:
    values_or_linear = not problem.classes or problem.settings.layers == ()
    return values_or_linear and problem.allows(_small_tanh(problem))


def _by_batches(
    problem: Problem, sizes: tuple[int, ...], activation: str, length: float, **fields: Any
) -> Recipe:
    """A recipe for Adam or SGD, with `length` times the usual epochs."""
    rows, layers = problem.rows, problem.settings.layers
    batch = 2 ** int(np.clip(np.log2(rows) / 2 + 1.2, 3, 8))  # about twice the root of the rows
    epochs = (
        _EPOCHS * min(1, _SMALL / rows) ** _EPOCHS_POWER * min(1, _LARGE / rows) ** _LARGE_POWER
    )
    if layers:
        epochs = max(epochs, _FEWEST_STEPS / np.ceil(rows / batch))
    if problem.classes:
        fields |= {"smoothing": _SMOOTHING, "weight_decay": 0.1 if problem.small else 0.05}
    elif problem.large:
        length *= 0.3
    elif not problem.small:
        length *= 0.7  # as there is one kind more to train
    sizes = sizes if layers is None else layers
    recipe = Recipe(problem.solver, sizes, activation, 1, batch_size=batch, **fields)
    length *= min(1, _FULL_LENGTH_WEIGHTS / problem.weights(recipe)) ** 0.5
    return replace(recipe, max_iter=max(_FEWEST_EPOCHS, int(length * epochs)))


def _smooth(problem: Problem) -> Recipe:
    """SiLU behind clipped inputs; or, with the user's layers, scikit-learn's ReLU."""
    activation = "silu" if problem.settings.layers is None else "relu"
    alike = {"steps": 0, "learning_rate_init": _RATE}
    if not problem.classes:
        return _by_batches(problem, (64, 64, 64), activation, 2, weight_decay=0.05, **alike)
    width = 256 if problem.rows * (problem.outputs - 1) > _MANY_ANSWERS else _width(problem)
    return _by_batches(problem, (width, width), activation, 0.6, **alike)


def _width(problem: Problem) -> int:
    return 128 if problem.rows >= _WIDE_FROM and not problem.large else 64


def _soft_steps(problem: Problem) -> dict[str, Any]:
    """The fields for inputs with soft steps: more of them for more columns and rows."""
    steps = (problem.numbers + 4) * problem.rows**0.5 / 4
    steps = min(steps, _MOST_STEPS, _MOST_STEP_CELLS / problem.rows)
    rate = _RATE if problem.small or problem.large else _GENTLE_RATE
    return {"steps": STEPS_APART * int(steps // STEPS_APART), "learning_rate_init": rate}


def _stepped_relu(problem: Problem) -> Recipe:
    sizes, fields = (_width(problem),) * 2, _soft_steps(problem)
    if problem.classes:
        length = 0.4 if problem.large else 0.9
        return _by_batches(problem, sizes, "relu", length, dropout=0.15, **fields)
    decay = 0.1 if problem.small or problem.large else 0.2
    length = 1.5 if problem.large else 1
    return _by_batches(problem, sizes, "relu", length, weight_decay=decay, **fields)


def _stepped_shallow(problem: Problem) -> Recipe:
    """With one layer and heavy dropout, it is all but a sum of a curve for each column."""
    return _by_batches(problem, (64,), "relu", 0.4, dropout=0.5, **_soft_steps(problem))


def _suits_steps(problem: Problem) -> bool:
    return problem.rows >= (_STEPS_FROM_FOR_CLASSES if problem.classes else _STEPS_FROM)


def _stepped_silu(problem: Problem) -> Recipe:
    return _by_batches(problem, (64, 64, 64), "silu", 1, weight_decay=0.05, **_soft_steps(problem))


def _shallow(problem: Problem) -> Recipe:
    """scikit-learn's own network: a strong alpha can shrink deeper ones to nothing."""
    return replace(_smooth(problem), hidden_layer_sizes=(100,), activation="relu", steps=None)


def _by_heart(problem: Problem) -> Recipe:
    """With next to no weight decay, and no rows held out."""
    recipe = Recipe("lm", (32,), "tanh", 100, dtype="float64", alpha=1e-3, tol=1e-7)
    if problem.affords(recipe) and not problem.sparse:
        return recipe
    return _by_batches(problem, (128,), "silu", 1, learning_rate_init=_RATE)


def _surface(problem: Problem) -> Recipe:
    return Recipe("evidence", (), "identity", _EVIDENCE_STEPS, dtype="float64")


def _logged_surface(problem: Problem) -> Recipe:
    return replace(_surface(problem), logged=True)


def _suits_surface(problem: Problem) -> bool:
    few = _FEWEST_FOR_A_SURFACE <= problem.rows <= _MOST_FOR_A_SURFACE
    is_open = problem.settings.leave_the_model_open and not problem.sparse
    return few and problem.least_squares and is_open


def _surface_suffices(problem: Problem) -> bool:
    return _suits_surface(problem) and FEWEST_TO_FOLD <= problem.rows < _TANH_FROM


class Candidate(NamedTuple):
    recipe: Callable[[Problem], Recipe]
    suits: Callable[[Problem], Any]


# The first that suits is the safest alone.
CANDIDATES = (
    Candidate(_surface, _suits_surface),
    Candidate(_logged_surface, lambda p: _suits_surface(p) and p.positive),
    Candidate(_small_tanh, lambda p: _suits_small_tanh(p) and not _surface_suffices(p)),
    Candidate(_smooth, lambda p: not (_suits_small_tanh(p) or _suits_surface(p))),
    Candidate(_stepped_relu, _suits_steps),
    Candidate(
        _stepped_shallow,
        lambda p: _suits_steps(p) and p.classes and not p.large and p.settings.layers is None,
    ),
    Candidate(_stepped_silu, lambda p: not (p.small or p.large or p.classes)),
    Candidate(_shallow, lambda p: p.settings.layers is None and p.settings.overrides.get("alpha")),
    Candidate(
        _linear,
        lambda p: p.settings.layers is None and p.allows(_linear(p)) and not _suits_surface(p),
    ),
)


def candidates(problem: Problem) -> list[Recipe]:
    """The recipes worth trying, with the user's settings obeyed."""
    if problem.rows_a_case:
        recipes = [_by_heart(problem)]
    elif problem.solver in STOCHASTIC:
        recipes = [each.recipe(problem) for each in CANDIDATES if each.suits(problem)]
    elif problem.solver == "bayesian_lm":
        recipes = [_bayesian(problem)]
    else:  # another full-batch solver, with scikit-learn's limits for L-BFGS
        sizes, tol = _tanh_sizes(problem)[0], 1e-4 if problem.solver == "lbfgs" else 1e-7
        fields: dict[str, Any] = {"dtype": "float64", "alpha": USUAL_ALPHA, "tol": tol}
        recipes = [Recipe(problem.solver, sizes, "tanh", _EPOCHS, **fields)]
    if problem.large:
        recipes = [replace(recipe, n_networks=_NETWORKS_WHEN_LARGE) for recipe in recipes]
    if problem.sparse or problem.settings.n_networks == 1:  # whose weights apply to X itself
        recipes = [replace(recipes[0], n_networks=1, steps=None, smoothing=0.0)]
    elif problem.settings.leave_the_model_open:
        recipes = [replace(recipe, with_logs=True) for recipe in recipes]
    return [obeying(recipe, problem.settings) for recipe in recipes]


def with_screened(recipes: list[Recipe], screened: list[Recipe]) -> list[Recipe]:
    """Both lists, the cheaper first. Soft steps come last and once: they follow the best so far."""
    plain = [recipe for recipe in screened + recipes if not recipe.steps]
    return plain + [recipe for recipe in recipes if recipe.steps]
