"""Everything that a model file may hold, by its tag.

Tags and the names of their parts are the format: add to them, and never change one. When a class
or field is renamed, map the old name to it here.
"""

from typing import Any

from bpxp.formats.model_file import networks
from bpxp.formats.model_file.tree import Kind, record
from bpxp.history import History, Stop
from bpxp.network import Network
from bpxp.nn import activations, initialisers, losses
from bpxp.optim import adaptive, lbfgs, levenberg_marquardt, rprop, scg, schedules, stochastic


def _text(cls: type, write: Any, read: Any) -> Kind:
    return Kind(cls, lambda value: {"text": write(value)}, lambda text: read(text))


def _items(cls: type, take: Any = list) -> Kind:
    return Kind(cls, lambda value: {"items": take(value)}, lambda items: cls(items))


_RECORDS: dict[str, type] = {
    "softmax": activations.Softmax,
    "squared": losses.Squared,
    "absolute": losses.Absolute,
    "huber": losses.Huber,
    "quantile": losses.Quantile,
    "poisson": losses.Poisson,
    "binary_cross_entropy": losses.BinaryCrossEntropy,
    "cross_entropy": losses.CrossEntropy,
    "xavier": initialisers.Xavier,
    "he": initialisers.He,
    "nguyen_widrow": initialisers.NguyenWidrow,
    "constant": schedules.Constant,
    "cosine": schedules.Cosine,
    "step": schedules.Step,
    "sgd": stochastic.SGD,
    "adam": stochastic.Adam,
    "adam_state": stochastic.AdamState,
    "adaptive_gd": adaptive.AdaptiveGD,
    "adaptive_gd_state": adaptive.AdaptiveState,
    "rprop": rprop.Rprop,
    "rprop_state": rprop.RpropState,
    "scg": scg.SCG,
    "scg_state": scg.SCGState,
    "lbfgs": lbfgs.LBFGS,
    "lbfgs_state": lbfgs.LBFGSState,
    "levenberg_marquardt": levenberg_marquardt.LevenbergMarquardt,
    "bayesian_lm": levenberg_marquardt.BayesianLM,
    "bayesian_lm_state": levenberg_marquardt.BayesianState,
}

CORE: dict[str, Kind] = {
    "float": _text(float, repr, float),  # inf, -inf and nan, which JSON lacks
    "tuple": _items(tuple),
    "dict": _items(dict, lambda value: [list(pair) for pair in value.items()]),
    "stop": _text(Stop, lambda stop: stop.name, lambda name: Stop[name]),
    "history": Kind(History, networks.history_parts, networks.build_history),
    "network": Kind(Network, networks.network_parts, networks.build_network, needs_reader=True),
    "activation": Kind(
        activations.Activation,
        networks.activation_parts,
        networks.build_activation,
        needs_reader=True,
    ),
    **{tag: record(cls) for tag, cls in _RECORDS.items()},
}


def kinds(family: str) -> dict[str, Kind]:
    """The table for one family of models. Only the estimators bring in scikit-learn."""
    if family == "estimators":
        from bpxp.formats.model_file.estimators import KINDS
    elif family == "matlab":
        from bpxp.formats.model_file.matlab import KINDS
    else:
        return CORE
    return CORE | KINDS
