"""How to train some networks, and the user's settings laid over that."""

from dataclasses import dataclass, fields, replace
from functools import partial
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

_USUAL_BATCH = 200  # scikit-learn's
_FULL_BATCH: dict[str, Any] = {
    "bayesian_lm": partial(BayesianLM, mu=5.0, mu_dec=0.3, mu_inc=4.0, decay=0.03, every=5),
    "lm": partial(LevenbergMarquardt, mu=0.1, mu_dec=0.3, mu_inc=4.0),
    "lbfgs": LBFGS,
    "scg": SCG,
    "rprop": Rprop,
}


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
    alpha_batch: int | None = None  # the batch size that alpha is meant for, if not the one in use
    tol: float = 0.0
    n_iter_no_change: float | None = None  # None: a third of max_iter, among folds
    keep_best: bool = True  # the epoch of least loss on the rows held out, and not the last
    batch_size: int | None = None
    learning_rate: str = "cosine"
    learning_rate_init: float = 0.001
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

    def l2(self, rows: int) -> float:
        """A step divides the penalty by its batch size, so smaller batches need less of it."""
        if not (self.alpha_batch and self.batch_size):
            return self.alpha
        return self.alpha * min(self.batch_size, rows) / min(self.alpha_batch, rows)

    def optimizer(self, rows: int, epochs_done: int) -> Optimizer:
        """For epochs of so many rows. Only the "invscaling" schedule looks at the two."""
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
SHAPE = ("hidden_layer_sizes", "activation", "n_networks", "steps", "dtype")


@dataclass(frozen=True)
class InverseScaling:
    """1 / (t + 1)^power, for the t rows seen in all the whole epochs so far."""

    power: float
    rows: int
    epochs_done: int

    def __call__(self, epoch: Array, epochs: int, xp: Namespace) -> Array:
        return ((xp.floor(epoch) + self.epochs_done) * self.rows + 1) ** -self.power


def obeying(recipe: Recipe, given: dict[str, Any]) -> Recipe:
    """The recipe with the user's settings in place of its own."""
    own = {name: given[name] for name in given.keys() & _SETTINGS}
    most, stochastic = given.get("max_iter"), recipe.solver in STOCHASTIC
    plateau = stochastic and watches_for_plateau(given)
    changes: dict[str, Any] = {"weight_decay": 0.0} if "alpha" in own else {}
    if "batch_size" not in own:
        changes["alpha_batch"] = _USUAL_BATCH
    if plateau or given["warm_start"]:  # then the run has no known end to decay towards
        changes |= {"learning_rate": "constant", "learning_rate_init": 0.001, "smoothing": 0.0}
    if plateau:
        changes |= {"tol": 1e-4, "n_iter_no_change": 10, "max_iter": 1000}
    elif given.get("early_stopping"):
        changes |= {"n_iter_no_change": 10, "keep_best": True}
    if most:  # a ceiling on an automatic plan
        open_ended = plateau or (not stochastic and "solver" in given)
        rate = (changes | own).get("learning_rate_init", recipe.learning_rate_init)
        needed = recipe.max_iter * max(1, recipe.learning_rate_init / rate)  # more, if slower
        changes["max_iter"] = most if open_ended else int(min(most, needed))
        changes["cut_short"] = plateau or recipe.solver == "lbfgs" or 2 * most < recipe.max_iter
    return replace(recipe, **changes | own)


def watches_for_plateau(given: dict[str, Any]) -> bool:
    """Whether the user asks to stop when the loss levels off, and not after a planned run."""
    asked = given.keys() & {"tol", "n_iter_no_change"} or given.get("early_stopping")
    return bool(asked) or given.get("learning_rate") == "adaptive"


def for_partial_fit(recipe: Recipe, solver: str, given: dict[str, Any]) -> Recipe:
    """One epoch at a steady rate, for networks that any recipe may have made."""
    own = {name: given[name] for name in given.keys() & _SETTINGS}
    own |= {"n_iter_no_change": np.inf}
    if own.get("learning_rate") != "invscaling":
        own["learning_rate"] = "constant"
    steady: dict[str, Any] = {"batch_size": _USUAL_BATCH, "alpha": 1e-4}
    shape = {name: getattr(recipe, name) for name in SHAPE}
    return Recipe(solver, max_iter=1, **steady | own | shape)
