"""How to train some networks, and the user's settings laid over that."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bpxp.backend import Array, Namespace
from bpxp.estimators.settings import ONLY_FOR, STOCHASTIC, Settings
from bpxp.jit import Precision
from bpxp.network import Network
from bpxp.optim.lbfgs import LBFGS
from bpxp.optim.levenberg_marquardt import BayesianLM, LevenbergMarquardt
from bpxp.optim.rprop import Rprop
from bpxp.optim.scg import SCG
from bpxp.optim.schedules import Cosine
from bpxp.optim.stochastic import SGD, Adam
from bpxp.training.settings import Optimizer

# scikit-learn's defaults, for the runs that follow its rules.
USUAL_ALPHA, _USUAL_BATCH, _STEADY_RATE, _USUAL_TOL, _USUAL_PATIENCE = 1e-4, 200, 0.001, 1e-4, 10
_LONG_RUN = 1000  # epochs, for a run that waits for a plateau
_WARMUP = 0.05  # of a run, while Adam's averages settle
_LEAST_GRADIENT = 1e-10  # below this there is only rounding to follow
# Levenberg-Marquardt starts well damped, and changes its damping gently, for smoother networks.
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
    precision: Precision = None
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
    logged: bool = False  # whether a surface is of the targets' logs
    with_logs: bool = False  # whether inputs that span decades are given in logs as well
    screened: bool = False  # whether it takes only the few columns that stand out

    @property
    def is_surface(self) -> bool:
        """Whether it is one of `surfaces`, whose layers and activation follow from the rows."""
        return self.solver == "evidence"

    @property
    def is_linear(self) -> bool:
        """Whether it is Bayesian ridge regression, or its logistic kin."""
        return self.solver == "bayesian_lm" and not self.hidden_layer_sizes

    def choices(self) -> dict[str, Any]:
        """The fields that a user could have set, and that apply to this solver."""
        names = ["solver", "hidden_layer_sizes", "activation", "max_iter"]
        names += [name for name, solvers in ONLY_FOR.items() if self.solver in solvers]
        if self.solver in STOCHASTIC:
            names += ["learning_rate", "weight_decay"]
        return {name: getattr(self, name) for name in names}

    def l2(self, rows: int) -> float:
        """A step divides the penalty by its batch size, so smaller batches need less of it."""
        if not (self.alpha_batch and self.batch_size):
            return self.alpha
        return self.alpha * min(self.batch_size, rows) / min(self.alpha_batch, rows)

    def optimizer(self, rows: int, epochs_done: int) -> Optimizer:
        """For epochs of so many rows. Only the "invscaling" schedule looks at the two."""
        least = max(self.tol, _LEAST_GRADIENT)
        if self.is_linear:  # whose loss is so nearly quadratic that it needs little damping
            return BayesianLM(mu=1e-3, decay=1.0, every=1, min_gradient=least)
        if self.solver not in STOCHASTIC:
            return _FULL_BATCH[self.solver](min_gradient=least)
        schedule: Any = Cosine(warmup=_WARMUP) if self.learning_rate == "cosine" else "constant"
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


def obeying(recipe: Recipe, settings: Settings) -> Recipe:
    """The recipe with the user's settings in place of its own."""
    overrides, stochastic = settings.overrides, recipe.solver in STOCHASTIC
    plateau = stochastic and settings.watches_for_plateau
    new = replace(recipe, n_networks=settings.n_networks or settings.n_splits or recipe.n_networks)
    if "alpha" in overrides:
        new = replace(new, weight_decay=0.0)
    if "batch_size" not in overrides:
        new = replace(new, alpha_batch=_USUAL_BATCH)
    if plateau or settings.warm_start:  # then the run has no known end to decay towards
        new = replace(new, learning_rate="constant", learning_rate_init=_STEADY_RATE, smoothing=0.0)
    if plateau:
        new = replace(new, tol=_USUAL_TOL, n_iter_no_change=_USUAL_PATIENCE, max_iter=_LONG_RUN)
    elif settings.early_stopping:
        new = replace(new, n_iter_no_change=_USUAL_PATIENCE, keep_best=True)
    if settings.early_stopping is False:
        new = replace(new, keep_best=False)
    new = replace(new, **overrides)
    if (most := settings.max_iter) is None:
        return new
    # It is a ceiling on a planned run, which needs more epochs if it was given a slower rate.
    needed = recipe.max_iter * max(1, recipe.learning_rate_init / new.learning_rate_init)
    open_ended = plateau or (not stochastic and settings.solver_named)
    cut_short = plateau or recipe.solver == "lbfgs" or 2 * most < recipe.max_iter
    return replace(
        new, max_iter=most if open_ended else int(min(most, needed)), cut_short=cut_short
    )


def for_partial_fit(network: Network, settings: Settings) -> Recipe:
    """One epoch at a steady rate, for networks that any recipe may have made."""
    fields = {"batch_size": _USUAL_BATCH, "alpha": USUAL_ALPHA, **settings.overrides}
    if fields.get("precision", network.precision) != network.precision:
        raise ValueError("partial_fit goes on with the same networks, so precision cannot change.")
    fields |= shape_of(network) | {"n_iter_no_change": np.inf}
    if fields.get("learning_rate") != "invscaling":
        fields["learning_rate"] = "constant"
    return Recipe(settings.solvers[0], max_iter=1, **fields)


def shape_of(network: Network) -> dict[str, Any]:
    """The fields of a recipe that existing networks have settled."""
    return {
        "hidden_layer_sizes": network.sizes[1:-1],
        "activation": network.model.hidden[0] if network.model.hidden else "identity",
        "n_networks": network.n_networks,
        "dtype": network.backend.dtype_name,
        "precision": network.precision,
    }
