"""What a file holds beside the fitted model, so that each kind of object can train on.

That part is plain dictionaries, whose keys are the format. The weights are not in it.
"""

from collections.abc import Iterator
from dataclasses import asdict
from inspect import signature
from typing import Any

import numpy as np

import bpxp
from bpxp.backend import resolve
from bpxp.common import checks
from bpxp.common.tree import flatten
from bpxp.fitted import FittedModel, Member
from bpxp.formats.model_file.shapes import check_model, expect
from bpxp.jit import Engine
from bpxp.matlab import DelayNet, Net
from bpxp.network import Network
from bpxp.optim.stochastic import SGD, Adam
from bpxp.training.history import Stop
from bpxp.training.learner import Learner, Pause, Run

Parts = dict[str, Any]
Place = dict[str, Any]  # backend, device and jit

# Only these optimisers' states enter compiled code. The others' meet NumPy's own checks.
_COMPILED = {"SGD": SGD(), "Adam": Adam()}
_SPLITTERS = (
    *("KFold", "GroupKFold", "StratifiedKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
    *("ShuffleSplit", "GroupShuffleSplit", "StratifiedShuffleSplit", "PredefinedSplit"),
    *("RepeatedKFold", "RepeatedStratifiedKFold", "LeaveOneGroupOut", "LeavePGroupsOut"),
    *("LeaveOneOut", "LeavePOut"),
)


def of_network(net: Network) -> Parts:
    learner = net.learner
    run = learner.run and {
        "first": learner.run.first,
        "last": learner.run.last,
        "validation": learner.run.validation,
        "best_weights": learner.run.best_w,
        "pause": learner.run.pause and list(learner.run.pause),
    }
    return {
        "keys": net.keys,
        "precision": net.precision,
        "flat_targets": bool(net.flat_targets),
        "epoch": int(learner.epoch),
        "optimizer": learner.optimizer,
        "state": learner.state,
        "state_is_local": learner.local,
        "scores": learner.scores,
        "history": learner.history,
        "run": run,
    }


def to_network(member: Member, parts: Parts, place: Place) -> Network:
    """Every shape is held against the weights before anything is built."""
    model, w, optimizer, run = member.model, member.weights, parts["optimizer"], parts["run"]
    sizes = {"k": len(w), "n": model.n_weights}
    expect("keys", parts["keys"], "k", sizes, "i")
    _check_state(parts["state"], optimizer, w)
    if parts["scores"] is not None:
        expect("scores", parts["scores"], "k", sizes)
    if parts["history"] is not None:
        expect("history", parts["history"].best_epochs, "k", sizes, "i")
    if run is not None:
        first, last = (checks.whole(name, run[name], 0) for name in ("first", "last"))
        pause = Pause(*run["pause"]) if run["pause"] else None
        run = Run(first, last, run["validation"], run["best_weights"], pause)
        expect("best weights", run.best_w, "kn", sizes)
        if pause:
            expect("last weights", pause.w, "kn", sizes)
            _check_state(pause.state, optimizer, w)
            if len(pause.stops) != len(w) or not set(pause.stops) <= {None, *Stop}:
                raise ValueError("its stops do not fit its networks")

    shape: tuple[Any, Any, Any] = model.sizes, model.hidden, model.output
    engine = Engine.choose(resolve(place["backend"], w.dtype, place["device"]), place["jit"])
    place = place | {"precision": engine.inheriting(parts.get("precision")).precision}
    net = Network(*shape, loss=model.loss, n_networks=len(w), dtype=w.dtype, **place)
    net.keys, net.flat_targets = parts["keys"].astype(np.int32), bool(parts["flat_targets"])
    local, epoch = bool(parts["state_is_local"]), checks.whole("epoch", parts["epoch"], 0)
    records = parts["history"], parts["scores"]
    with net.backend.active():
        net.learner = Learner(w, parts["state"], optimizer, local, epoch, run, *records).moved(
            net.backend
        )
    return net


def _check_state(state: Any, optimizer: str | None, w: np.ndarray) -> None:
    shapes = [np.shape(leaf) for leaf in flatten(state)[0]]
    fitting = [(len(w), *shape[1:]) for shape in shapes]
    if state is not None and optimizer in _COMPILED:
        fitting = [leaf.shape for leaf in flatten(_COMPILED[optimizer].init(w, np))[0]]
    if shapes != fitting:
        raise ValueError("its optimiser's state does not fit its weights")


def of_estimator(estimator: Any) -> Parts:
    parameters = estimator.get_params(deep=False)
    del parameters["backend"], parameters["jit"]  # those are for load to say
    parameters["cv"] = _of_splitter(parameters["cv"])
    if not estimator.__sklearn_is_fitted__():
        return {"parameters": parameters}
    groups = [
        {
            "network": of_network(g.network),
            "history": g.history,
            "choices": g.choices,
            "share": g.share,
        }
        for g in estimator.groups_
    ]
    return {
        "parameters": parameters,
        "groups": groups,
        "iterations": estimator.n_iter_,
        "rows_seen": estimator.t_,
        "sparse": estimator.sparse_,
        "tally": estimator.tally_ and asdict(estimator.tally_),
    }


def _of_splitter(cv: Any) -> Any:
    """One of scikit-learn's splitters as its name and arguments. Splits are saved as they are."""
    from sklearn import model_selection

    if (name := type(cv).__name__) in _SPLITTERS and type(cv) is getattr(model_selection, name):
        known = vars(cv) | getattr(cv, "cvargs", {})
        return {"name": name, "arguments": {k: known[k] for k in signature(type(cv)).parameters}}
    if (hasattr(cv, "split") and not isinstance(cv, str)) or isinstance(cv, Iterator):
        raise TypeError(
            f"A model file cannot hold cv={cv!r:.80}. The fit is done with it, so call "
            "set_params(cv=None) first."
        )
    return cv


def _to_splitter(cv: Any) -> Any:
    from sklearn import model_selection

    if not isinstance(cv, dict):
        return cv
    if cv["name"] not in _SPLITTERS:
        raise ValueError("its cv is not a splitter")
    return getattr(model_selection, cv["name"])(**cv["arguments"])


def to_estimator(kind: str, model: FittedModel | None, parts: Parts, place: Place) -> Any:
    from bpxp.estimators.group import Group  # these bring in scikit-learn
    from bpxp.estimators.tally import Tally

    cls = {"MLPRegressor": bpxp.MLPRegressor, "MLPClassifier": bpxp.MLPClassifier}[kind]
    parameters = parts["parameters"] | {"cv": _to_splitter(parts["parameters"].get("cv"))}
    if parameters.get("precision") == "tf32":  # as its networks do, it keeps that only on a GPU
        engine = Engine.choose(resolve(place["backend"], device=place["device"]), place["jit"])
        parameters["precision"] = engine.inheriting("tf32").precision
    estimator = cls(**parameters, backend=place["backend"], jit=place["jit"])
    if model is None:
        return estimator
    estimator.model_, estimator.groups_ = model, []
    for member, group in zip(model.members, parts["groups"], strict=True):
        network = to_network(member, group["network"], place)
        expect("history", group["history"].best_epochs, "k", {"k": network.n_networks}, "i")
        records = group["history"], dict(group["choices"]), float(group["share"])
        estimator.groups_.append(Group(member.inputs, network, *records))
    estimator.n_iter_, estimator.t_ = parts["iterations"], parts["rows_seen"]
    estimator.sparse_ = parts["sparse"]
    estimator.tally_ = None if parts["tally"] is None else Tally(**parts["tally"])
    estimator.n_features_in_ = len(model.columns)
    if model.schema.named:
        estimator.feature_names_in_ = np.array(model.schema.names, object)
    return estimator


# Each part's name in the file, and the attribute of a MATLAB net that holds it.
_OF_A_NET = {
    "hidden": "_hidden",
    "transfer": "_transfer",
    "steps": "steps",
    "random_state": "_stream",
    "flat_targets": "flat_targets",
    "record": "record_",
    **{name: name for name in ("trainParam", "divideParam", "performParam")},
    "input": "x_map",
    "output": "t_map",
    **{name: name for name in ("ranges", "initial", "frozen")},
}


def of_matlab(net: Net | DelayNet) -> Parts:
    if isinstance(net, DelayNet):
        lines = {name: getattr(net, name) for name in ("delays", "closed", "ahead", "names")}
        return of_matlab(net.net) | {"delay_lines": lines}
    parts = {name: vars(net)[held] for name, held in _OF_A_NET.items() if held in vars(net)}
    return parts | ({"network": of_network(net.network)} if "input" in parts else {})


def to_matlab(member: Member | None, parts: Parts, place: Place) -> Net | DelayNet:
    net = Net(parts["hidden"], "trainlm", "purelin", transferFcn=parts["transfer"], **place)
    vars(net).update({held: parts[name] for name, held in _OF_A_NET.items() if name in parts})
    if parts["random_state"] is not None:
        expect("random state", parts["random_state"], "s", {"s": 625}, "iu")
        if not 0 <= parts["random_state"][-1] <= 624:
            raise ValueError("its random state is out of range")
    if (member is None) == ("input" in parts):
        raise ValueError("it has only one of its weights and its processing")
    if member is not None:
        net.network = to_network(member, parts["network"], place)
        if net.network.sizes != (len(net.x_map.keep), *parts["hidden"], len(net.t_map.keep)):
            raise ValueError("its layers do not fit its processing")
        check_model(net.describe())
    return DelayNet(net, **parts["delay_lines"]) if "delay_lines" in parts else net
