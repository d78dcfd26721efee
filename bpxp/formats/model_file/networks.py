"""A network's parts in a file. Every shape is held against the model before anything is built."""

from typing import Any

import numpy as np

from bpxp import checks
from bpxp.architecture import build_model
from bpxp.formats.model_file.container import ModelFileError
from bpxp.formats.model_file.shapes import expect
from bpxp.formats.model_file.tree import Reader
from bpxp.history import History, Stop
from bpxp.network import Network
from bpxp.nn.activations import ACTIVATIONS, Activation
from bpxp.optim.stochastic import SGD, Adam
from bpxp.training.learner import Learner, Run
from bpxp.tree import flatten

# Only these optimisers' states enter compiled code. The others' meet NumPy's own checks.
_COMPILED = {"SGD": SGD(), "Adam": Adam()}
_PROBES = np.array([[[-2.7, -0.9, -0.1, 0.2, 0.8, 3.1, 9.0]]])


def network_parts(net: Network) -> dict[str, Any]:
    model, learner, run = net.model, net.learner, net.learner.run
    return {
        "sizes": list(model.sizes),
        "hidden": list(model.hidden),
        "output": model.output,
        "loss": model.loss,
        "weights": learner.w,
        "keys": net.keys,
        "flat_targets": bool(net.flat_targets),
        "epoch": int(learner.epoch),
        "optimizer": learner.optimizer,
        "state": learner.state,
        "state_is_local": learner.local,
        "scores": learner.scores,
        "history": learner.history,
        "run": run and [run.first, run.last, run.best_w],
    }


def build_network(reader: Reader, **parts: Any) -> Network:
    model = build_model(parts["sizes"], parts["hidden"], parts["output"], parts["loss"])
    w, state, history, scores = (parts[name] for name in ("weights", "state", "history", "scores"))
    sizes = {"n": model.n_weights, "1": 1}
    expect("weights", w, "kn", sizes)
    expect("keys", parts["keys"], "k", sizes, "i")
    if scores is not None:
        expect("scores", scores, "k", sizes)
    if history is not None:
        expect("history", history.best_epochs, "k", sizes, "i")
    shapes = [np.shape(leaf) for leaf in flatten(state)[0]]
    fitting = [(len(w), *shape[1:]) for shape in shapes]
    if state is not None and parts["optimizer"] in _COMPILED:
        fitting = [leaf.shape for leaf in flatten(_COMPILED[parts["optimizer"]].init(w, np))[0]]
    if shapes != fitting:
        raise ValueError("its optimiser's state does not fit its weights")
    if run := parts["run"]:
        run = Run(checks.whole("first", run[0], 0), checks.whole("last", run[1], 0), run[2])
        expect("best weights", run.best_w, "kn", sizes)

    shape = model.sizes, model.hidden, parts["output"]
    net = Network(*shape, loss=model.loss, n_networks=len(w), dtype=w.dtype, **reader.place)
    net.keys, net.flat_targets = parts["keys"].astype(np.int32), bool(parts["flat_targets"])
    learner = Learner(
        w=w,
        state=state,
        optimizer=parts["optimizer"],
        local=bool(parts["state_is_local"]),
        epoch=checks.whole("epoch", parts["epoch"], 0),
        run=run or None,
        history=history,
        scores=scores,
    )
    with net.backend.active():
        net.learner = learner.moved(net.backend)
    return net


def history_parts(history: History) -> dict[str, Any]:
    shape = history.epochs, len(history.stops)
    return {
        "epochs": int(history.epochs),
        "curves": {name: curve.reshape(shape) for name, curve in history.curves.items()},
        "initial": history.initial,
        "stops": history.stops,
        "best_epochs": history.best_epochs,
    }


def build_history(
    epochs: int, curves: dict[str, Any], initial: dict[str, Any], stops: list[Any], best_epochs: Any
) -> History:
    sizes = {"e": checks.whole("epochs", epochs, 0), "k": len(stops)}
    expect("best epochs", best_epochs, "k", sizes, "i")
    for name, curve in curves.items():
        expect(f"{name} curve", curve, "ek", sizes)
    for name, values in initial.items():
        expect(f"first {name}", values, "k", sizes)
    if (
        bool(epochs) != ("loss" in curves)
        or not ((best_epochs >= 0) & (best_epochs <= epochs)).all()
    ):
        raise ValueError("its history does not cover its epochs")
    history = History(len(stops))
    if epochs:
        history.extend(epochs, curves)
    history.initial, history.best_epochs = initial, best_epochs
    history.stops = [None if stop is None else Stop(stop) for stop in stops]
    return history


def activation_parts(f: Activation) -> dict[str, Any]:
    """A user's own is known by its name and a few of its values, so that no other passes for it."""
    return {"name": f.name} | ({} if ACTIVATIONS.get(f.name) is f else {"values": _probe(f)})


def build_activation(reader: Reader, name: str, values: Any = None) -> Activation:
    if values is None:
        return ACTIVATIONS[name]
    named = [f for f in reader.custom if isinstance(f, Activation) and f.name == name]
    for f in named:
        if np.allclose(_probe(f), values, rtol=1e-6, equal_nan=True):
            return f
    raise ModelFileError(
        f"The activation {name!r} that you passed is not the one that this model was saved with: "
        "its values differ. Pass the original."
        if named
        else f"This model uses your own activation {name!r}, and a model file holds no code. "
        f"Pass it again: bpxp.load(path, custom=[bpxp.Activation(value, slope, name={name!r})])."
    )


def _probe(f: Activation) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(f.value(_PROBES.copy(), np), float).ravel()
