"""The estimators' parameters, their checks, and which solvers each can apply to."""

import warnings
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bpxp import checks
from bpxp.jit import Jit

STOCHASTIC = ("adam", "sgd")
SOLVERS = (*STOCHASTIC, "bayesian_lm", "lm", "lbfgs", "scg", "rprop")

_ONLY_FOR = {
    **dict.fromkeys(("beta_1", "beta_2", "epsilon"), ("adam",)),
    **dict.fromkeys(("momentum", "nesterovs_momentum", "power_t"), ("sgd",)),
    **dict.fromkeys(("batch_size", "learning_rate_init", "shuffle", "dropout"), STOCHASTIC),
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
    "learning_rate_init": "(0, inf)",
    "validation_fraction": "[0, 1)",
}


@dataclass(eq=False, repr=False, kw_only=True)
class Settings:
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
    n_jobs: int | None = None
    backend: Any = "numpy"
    dtype: str = "auto"
    jit: Jit = None


def given_settings(estimator: Settings) -> dict[str, Any]:
    """The parameters that are not "auto", checked."""
    values = ((field.name, getattr(estimator, field.name)) for field in fields(estimator))
    given = {name: v for name, v in values if not (isinstance(v, str) and v == "auto")}
    for name in given.keys() & _INTERVALS.keys():
        given[name] = checks.number(name, given[name], _INTERVALS[name])
    for name in given.keys() & {"batch_size", "max_iter", "max_fun", "n_networks"}:
        given[name] = checks.whole(name, given[name])
    for name in given.keys() & {"shuffle", "warm_start", "nesterovs_momentum", "early_stopping"}:
        if not isinstance(given[name], bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {given[name]!r}.")
        given[name] = bool(given[name])
    for name, choices in (("solver", SOLVERS), ("learning_rate", _SCHEDULES_FOR)):
        if name in given:
            given[name] = checks.named(name, given[name], {choice: choice for choice in choices})
    if given.get("n_iter_no_change", np.inf) != np.inf:
        checks.whole("n_iter_no_change", given["n_iter_no_change"])
    if "hidden_layer_sizes" in given:
        sizes = np.array(given["hidden_layer_sizes"], object).ravel()
        given["hidden_layer_sizes"] = tuple(checks.whole("hidden_layer_sizes", n) for n in sizes)
    if "hidden_layer_sizes" in given or given["warm_start"]:
        given.setdefault("n_networks", 1)
    if given["shuffle"]:
        del given["shuffle"]
    if given.get("validation_fraction") == 0:
        given["early_stopping"] = False
    return given


def solvers_for(given: dict[str, Any], possible: tuple[str, ...], warn: bool) -> tuple[str, ...]:
    """The solvers that the settings leave open. Settings that cannot apply are taken out."""
    solvers = (given["solver"],) if "solver" in given else possible
    needs = _ONLY_FOR | {"learning_rate": _SCHEDULES_FOR.get(given.get("learning_rate", ""), ())}
    idle = []
    for name in sorted(needs.keys() & given.keys(), key=lambda name: (len(needs[name]), name)):
        left = tuple(solver for solver in solvers if solver in needs[name])
        idle += [] if left else [name]
        solvers = left or solvers
    reasons = dict.fromkeys(idle, f"solver={solvers[0]!r}")
    if "power_t" in given and "power_t" not in idle:
        schedule = given.setdefault("learning_rate", "invscaling")
        reasons |= {} if schedule == "invscaling" else {"power_t": f"learning_rate={schedule!r}"}
    if given.get("validation_fraction") and given.get("early_stopping") is False:
        reasons["validation_fraction"] = "early_stopping=False"
    if given.get("dropout") and given.get("hidden_layer_sizes") == ():
        reasons["dropout"] = "no hidden layer"
    notes = [
        f"{name}={given.pop(name)!r} has no effect with {why}" for name, why in reasons.items()
    ]
    if notes and warn:
        warnings.warn("; ".join(notes) + ". Leave it out.", UserWarning, stacklevel=4)
    return solvers
