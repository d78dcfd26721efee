"""MATLAB's parameters by name, their defaults, and the optimiser that each trainer stands for."""

import difflib
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bpxp.common import checks
from bpxp.optim.adaptive import AdaptiveGD
from bpxp.optim.fullbatch import FullBatch
from bpxp.optim.levenberg_marquardt import BayesianLM, LevenbergMarquardt
from bpxp.optim.rprop import Rprop
from bpxp.optim.scg import SCG

_STOPS = {"epochs": 1000, "time": math.inf, "goal": 0.0, "min_grad": 1e-5, "max_fail": 6}
_LM = _STOPS | {"min_grad": 1e-7, "mu": 1e-3, "mu_dec": 0.1, "mu_inc": 10.0, "mu_max": 1e10}
_GD = _STOPS | {"lr": 0.01}
_GDA = _GD | {"lr_inc": 1.05, "lr_dec": 0.7, "max_perf_inc": 1.04}
_RATIOS = {"trainRatio": 0.7, "valRatio": 0.15, "testRatio": 0.15}
_PLAIN = {"regularization": 0.0, "normalization": "none"}

# For each kind of function, those that we have, with their parameters' defaults.
FUNCTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "trainFcn": {
        "trainlm": _LM,
        "trainbr": _LM | {"mu": 5e-3, "max_fail": 0},
        "trainscg": _STOPS | {"min_grad": 1e-6, "sigma": 5e-5, "lambda_": 5e-7},
        "trainrp": _STOPS | {"delta0": 0.07, "delt_inc": 1.2, "delt_dec": 0.5, "deltamax": 50.0},
        "traingd": _GD,
        "traingdm": _GD | {"mc": 0.9},
        "traingda": _GDA,
        "traingdx": _GDA | {"mc": 0.9},
    },
    "divideFcn": {
        **dict.fromkeys(["dividerand", "divideblock", "divideint"], _RATIOS),
        "divideind": {"trainInd": (), "valInd": (), "testInd": ()},
        "dividetrain": {},
    },
    "performFcn": {"mse": _PLAIN, "crossentropy": _PLAIN},
}
# Every trainer takes these. They are held only once they are set.
_DISPLAY = {"showWindow": True, "showCommandLine": False, "show": 25}
# MATLAB lets a trainer be given another's parameter, or this one of older releases, and ignores it.
_OF_ANY_TRAINER = {"mem_reduc"}.union(*FUNCTIONS["trainFcn"].values())
_SPELLINGS = {"lambda": "lambda_"}
_NEAREST = {
    "msereg": "mse",
    **dict.fromkeys(["trainbfg", "trainbfgc"], "trainlm"),
    **dict.fromkeys(["traincgb", "traincgf", "traincgp", "trainoss"], "trainscg"),
    **dict.fromkeys(["trainb", "trainbu", "trainc", "trainr", "trainru", "trains"], "traingd"),
}

# The optimiser's name for each parameter, and the values that it may take.
_SETTINGS = {
    "min_grad": ("min_gradient", "[0, inf)"),
    "mu": ("mu", "(0, inf)"),
    "mu_dec": ("mu_dec", "(0, 1]"),
    "mu_inc": ("mu_inc", "(1, inf)"),
    "mu_max": ("mu_max", "(0, inf]"),
    "sigma": ("sigma", "(0, inf)"),
    "lambda_": ("damping", "(0, inf)"),
    "delta0": ("step_size", "(0, inf)"),
    "delt_inc": ("grow", "[1, inf)"),
    "delt_dec": ("shrink", "(0, 1]"),
    "deltamax": ("max_step", "(0, inf)"),
    "lr": ("lr", "(0, inf)"),
    "mc": ("momentum", "[0, 1)"),
    "lr_inc": ("grow", "[1, inf)"),
    "lr_dec": ("shrink", "(0, 1]"),
    "max_perf_inc": ("max_increase", "[1, inf]"),
}
_OPTIMIZERS: dict[str, Callable[..., FullBatch]] = {
    "trainlm": LevenbergMarquardt,
    "trainbr": partial(BayesianLM, decay=None, every=1),
    "trainscg": SCG,
    "trainrp": Rprop,
}
_MOST_MU = 1e30  # the optimisers' own cap
_FIXED_RATE = {"momentum": 0.0, "grow": 1.0, "shrink": 1.0, "max_increase": math.inf}


@dataclass
class Parameters:
    """A function's parameters, read and set as attributes: ``net.trainParam.epochs = 50``."""

    function: str
    values: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if "values" not in vars(self):  # as while it is being copied
            raise AttributeError(name)
        known = (_DISPLAY if self._is_a_trainers else {}) | self.values
        if (name := _SPELLINGS.get(name, name)) not in known:
            raise AttributeError(self._unknown(name))
        return known[name]

    def __setattr__(self, name: str, value: Any) -> None:
        name = _SPELLINGS.get(name, name)
        if name in self.__dataclass_fields__:
            vars(self)[name] = value
            return
        if name not in self.values and not (self._is_a_trainers and name in _DISPLAY):
            if not (self._is_a_trainers and name in _OF_ANY_TRAINER):
                raise AttributeError(self._unknown(name))
            said = f"{self.function} has no {name}, so setting it has no effect, as in MATLAB."
            warnings.warn(said, stacklevel=2)
        vars(self)["values"] = self.values | {name: value}

    def with_values(self, given: Any) -> Parameters:
        """A copy that is set from other parameters, or from a dictionary."""
        twin = Parameters(self.function, self.values)
        for name, value in dict(given.values if isinstance(given, Parameters) else given).items():
            setattr(twin, name, value)
        return twin

    def __dir__(self) -> list[str]:
        return list(self.values)

    @property
    def _is_a_trainers(self) -> bool:
        return self.function in FUNCTIONS["trainFcn"]

    def _unknown(self, name: str) -> str:
        others = [*_DISPLAY, *sorted(_OF_ANY_TRAINER)] if self._is_a_trainers else []
        hint, known = nearest(name, [*self.values, *others]), ", ".join(self.values) or "none"
        return f"{self.function} has no parameter {name!r}.{hint} It has {known}."


def nearest(name: str, names: list[str]) -> str:
    """A sentence that offers the name that was probably meant, or nothing."""
    folded = {each.lower(): each for each in names}
    near = difflib.get_close_matches(name.lower(), folded, 1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def shows_progress(trainParam: Parameters) -> bool | None:
    """As the display options that were set say. None if there are none."""
    if not trainParam.values.keys() & _DISPLAY:
        return None
    often = 0 < trainParam.show < math.inf  # older scripts turn it off with NaN
    return bool(often and (trainParam.showWindow or trainParam.showCommandLine))


def defaults(kind: str, function: str) -> Parameters:
    """The parameters of a trainFcn, divideFcn or performFcn, which must be one that we have."""
    known, name = FUNCTIONS[kind], str(function).lower()
    name = "dividetrain" if (kind, name) == ("divideFcn", "") else name
    if name not in known:
        near = _NEAREST.get(name) or difflib.get_close_matches(name, known, 1, 0)[0]
        raise ValueError(
            f"{kind} {function!r} is not supported. The nearest is {near!r}; the choices are "
            f"{', '.join(known)}."
        )
    return Parameters(name, dict(known[name]))


def performance_used(trainFcn: str, performParam: Parameters) -> str:
    """The performFcn that this trainer lowers."""
    plain = defaults("performFcn", performParam.function)
    if performParam.normalization != "none":
        raise ValueError(
            "performParam.normalization is not supported. Set it to 'none', and scale the targets."
        )
    return "mse" if trainFcn in ("trainlm", "trainbr") else plain.function


def regularization(trainFcn: str, performParam: Parameters) -> float:
    """The share r in the performance (1 - r) error + r mean(wb²)."""
    share = checks.number("regularization", performParam.regularization, "[0, 1)")
    if share and trainFcn == "trainbr":
        raise ValueError("trainbr finds its own regularization. Set performParam's to 0.")
    return share


def optimizer(trainParam: Parameters) -> FullBatch:
    settings = {
        ours: checks.number(name, trainParam.values[name], interval)
        for name, (ours, interval) in _SETTINGS.items()
        if name in FUNCTIONS["trainFcn"][trainParam.function]
    }
    if "mu" in settings:
        settings["min_gradient"] /= 2  # the optimiser sees E / 2
        settings["mu_max"] = min(settings["mu_max"], _MOST_MU)
    if trainParam.function in _OPTIMIZERS:
        return _OPTIMIZERS[trainParam.function](**settings)
    return AdaptiveGD(**_FIXED_RATE | settings)
