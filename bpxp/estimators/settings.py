"""The estimators' parameters, their checks, and which solvers each can apply to."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any

import numpy as np

from bpxp.common import checks
from bpxp.jit import Precision

STOCHASTIC = ("adam", "sgd")
SOLVERS = (*STOCHASTIC, "bayesian_lm", "lm", "lbfgs", "scg", "rprop")

ONLY_FOR = {
    **dict.fromkeys(("beta_1", "beta_2", "epsilon"), ("adam",)),
    **dict.fromkeys(("momentum", "nesterovs_momentum", "power_t"), ("sgd",)),
    **dict.fromkeys(("batch_size", "learning_rate_init", "shuffle", "dropout"), STOCHASTIC),
    "precision": STOCHASTIC,
    "max_fun": ("lbfgs",),
    "alpha": tuple(solver for solver in SOLVERS if solver != "bayesian_lm"),
}
_SCHEDULES_FOR = {
    **dict.fromkeys(("constant", "cosine"), STOCHASTIC),
    **dict.fromkeys(("invscaling", "adaptive"), ("sgd",)),
}
_INTERVALS = {
    **dict.fromkeys(("alpha", "power_t", "tol"), "[0, inf)"),
    **dict.fromkeys(("beta_1", "beta_2", "momentum", "dropout"), "[0, 1)"),
    "epsilon": "(0, 1]",
    "time_limit": "(0, inf]",
    "learning_rate_init": "(0, inf)",
    "validation_fraction": "[0, 1)",
}
_WHOLE = ("batch_size", "max_iter", "max_fun", "n_networks", "n_iter_no_change")
_SWITCHES = ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping")
_MAY_BE_NONE = ("time_limit", "precision")
_CHOICES = {
    "solver": SOLVERS,
    "precision": ("bfloat16", "tf32"),
    "learning_rate": tuple(_SCHEDULES_FOR),
}
_ELSEWHERE = (
    "loss",
    "class_weight",
    "random_state",
    "verbose",
    "n_jobs",
    "backend",
    "jit",
    "cv",
    "outliers",
)

# scikit-learn's defaults. There, passing one is the same as leaving it out, and so it is here
# while the rule has a say: the tuning until both solver and layers are named, the run until either.
_USUAL_TUNING = {
    **{"alpha": 1e-4, "beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-8, "max_fun": 15_000},
    **{"momentum": 0.9, "nesterovs_momentum": True, "power_t": 0.5},
}
_USUAL_RUN = {
    **{"learning_rate": "constant", "learning_rate_init": 0.001, "tol": 1e-4},
    **{"n_iter_no_change": 10, "early_stopping": False, "validation_fraction": 0.1},
}


@dataclass(eq=False, repr=False, kw_only=True)
class Parameters:
    """The keywords that both estimators take. "auto" leaves a choice to the data."""

    solver: str = "auto"
    alpha: float | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: str = "auto"
    learning_rate_init: float | str = "auto"
    power_t: float | str = "auto"
    max_iter: int | str = "auto"
    shuffle: bool = True
    random_state: Any = 0
    tol: float | str = "auto"
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float | str = "auto"
    nesterovs_momentum: bool | str = "auto"
    early_stopping: bool | str = "auto"
    validation_fraction: float | str = "auto"
    beta_1: float | str = "auto"
    beta_2: float | str = "auto"
    epsilon: float | str = "auto"
    n_iter_no_change: float | str = "auto"
    max_fun: int | str = "auto"
    dropout: float | str = "auto"
    n_networks: int | str = "auto"
    cv: Any = None
    time_limit: float | None = None
    n_jobs: int | None = None
    backend: Any = "numpy"
    dtype: str = "auto"
    jit: bool | None = None
    precision: Precision = None


@dataclass(frozen=True)
class Settings:
    """What the parameters ask for, checked. None leaves a choice to the data."""

    solvers: tuple[str, ...]  # those that they leave open
    solver_named: bool
    layers: tuple[int, ...] | None
    n_networks: int | None
    max_iter: int | None
    early_stopping: bool | None
    validation_fraction: float | None
    warm_start: bool
    n_splits: int | None  # of `cv`
    time_limit: float | None
    overrides: Mapping[str, Any]  # the rest, each to replace a recipe's field of the same name

    @property
    def leave_the_model_open(self) -> bool:
        """Whether they say nothing of the networks, or of how those are trained."""
        given = self.layers, self.n_networks, self.early_stopping, self.validation_fraction
        unnamed = not (self.solver_named or self.warm_start) and "bayesian_lm" in self.solvers
        return (
            unnamed and given == (None,) * 4 and dict(self.overrides) in ({}, {"dtype": "float64"})
        )

    @property
    def watches_for_plateau(self) -> bool:
        """Whether to stop when the loss levels off, and not after a planned run."""
        asked = self.overrides.keys() & {"tol", "n_iter_no_change"} or self.early_stopping
        return bool(asked) or self.overrides.get("learning_rate") == "adaptive"


def read_settings(
    parameters: Parameters,
    possible: tuple[str, ...] = SOLVERS,
    own_validation: bool = False,
    n_splits: int | None = None,
) -> tuple[Settings, str]:
    """The settings, and a warning about any that cannot apply."""
    values = _checked(parameters)
    solvers, idle = _solvers(values, possible)
    if "power_t" in values and "power_t" not in idle:
        schedule = values.setdefault("learning_rate", "invscaling")
        if schedule != "invscaling":
            idle["power_t"] = f"learning_rate={schedule!r}"
    if values.get("validation_fraction") and values.get("early_stopping") is False:
        idle["validation_fraction"] = "early_stopping=False"
    if values.get("dropout") and values.get("hidden_layer_sizes") == ():
        idle["dropout"] = "no hidden layer"
    if n_splits:
        idle |= _check_beside_cv(values, own_validation, n_splits)
    notes = [f"{name}={values.pop(name)!r} has no effect with {why}" for name, why in idle.items()]
    if own_validation and values.pop("validation_fraction", None):
        notes.append("validation_fraction has no effect with X_val")

    layers, warm_start = values.pop("hidden_layer_sizes", None), values.pop("warm_start")
    fraction = values.pop("validation_fraction", None)
    early_stopping = values.pop("early_stopping", None)
    settings = Settings(
        solvers,
        values.pop("solver", None) is not None,
        layers,
        values.pop(
            "n_networks", 1 if (layers is not None or warm_start) and not n_splits else None
        ),
        values.pop("max_iter", None),
        False if fraction == 0 else early_stopping,
        fraction,
        warm_start,
        n_splits,
        values.pop("time_limit", None),
        MappingProxyType(values),
    )
    return settings, "; ".join(notes) + ". Leave it out." if notes else ""


def _check_beside_cv(values: dict[str, Any], own_validation: bool, n_splits: int) -> dict[str, str]:
    """The settings that `cv` makes idle. One that contradicts it is an error."""
    if own_validation:
        raise ValueError("cv and X_val each say which rows to hold out. Give only one of them.")
    if values.get("n_networks", n_splits) < n_splits:
        raise ValueError(f"cv makes {n_splits} splits, so n_networks must be at least that.")
    return {"validation_fraction": "cv"} if "validation_fraction" in values else {}


def _checked(parameters: Parameters) -> dict[str, Any]:
    """Those that say something about the networks or their training."""
    values = {}
    for name in (field.name for field in fields(parameters) if field.name not in _ELSEWHERE):
        value = getattr(parameters, name)
        if (isinstance(value, str) and value == "auto") or (name in _MAY_BE_NONE and value is None):
            continue
        if name in _INTERVALS:
            value = checks.number(name, value, _INTERVALS[name])
        elif name in _WHOLE and not (name == "n_iter_no_change" and value == np.inf):
            value = checks.whole(name, value)
        elif name in _CHOICES:
            value = checks.named(name, value, {choice: choice for choice in _CHOICES[name]})
        elif name == "hidden_layer_sizes":
            value = tuple(checks.whole(name, n) for n in np.array(value, object).ravel())
        elif name in _SWITCHES:
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
            value = bool(value)
        values[name] = value
    no_wish: dict[str, Any] = {"shuffle": True}
    if not ("solver" in values and "hidden_layer_sizes" in values):
        no_wish |= _USUAL_TUNING
    if not ("solver" in values or "hidden_layer_sizes" in values):
        no_wish |= _USUAL_RUN
    return {name: v for name, v in values.items() if not (name in no_wish and v == no_wish[name])}


def _solvers(
    values: dict[str, Any], possible: tuple[str, ...]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The solvers that suit the most particular settings; and why each other setting is idle."""
    solvers = (values["solver"],) if "solver" in values else possible
    needs = ONLY_FOR | {"learning_rate": _SCHEDULES_FOR.get(values.get("learning_rate", ""), ())}
    idle = []
    for name in sorted(needs.keys() & values.keys(), key=lambda name: (len(needs[name]), name)):
        if left := tuple(solver for solver in solvers if solver in needs[name]):
            solvers = left
        else:
            idle.append(name)
    return solvers, dict.fromkeys(idle, f"solver={solvers[0]!r}")
