"""Models saved to one file and loaded again, with no pickle. See docs/file-format.md."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import bpxp
from bpxp.backend import resolve, to_numpy
from bpxp.common import checks
from bpxp.common.atomic import destination
from bpxp.fitted import FittedModel, Member, describe
from bpxp.formats.export import SUFFIXES
from bpxp.formats.model_file import container, format1, tags, training
from bpxp.formats.model_file.container import FilePath, ModelFileError
from bpxp.formats.model_file.shapes import check_model
from bpxp.formats.model_file.tree import Kind, Reader, Writer
from bpxp.jit import Engine
from bpxp.network import Network

__all__ = ["Checkpoint", "ModelFileError", "load", "load_fitted", "save", "summary"]

_TRAINING_OF: dict[str, Callable[[Any], training.Parts]] = {
    "network": training.of_network,
    "estimators": training.of_estimator,
    "matlab": training.of_matlab,
}


def save(model: Any, path: FilePath, *, metadata: Any = None) -> None:
    """Write a `Network`, estimator, `Forecaster` or `bpxp.matlab` net, with all it needs to go on.

    `metadata` is any JSON of your own, which `summary` gives back. The file is replaced
    atomically: a crash leaves the old one.
    """
    family = _family(model)
    _check_path(path)
    if family == "forecast":
        fitted, rest = None, _forecasts().of_forecaster(model)
    else:
        is_fitted = family == "network" or model.__sklearn_is_fitted__()
        fitted, rest = describe(model) if is_fitted else None, _TRAINING_OF[family](model)
    write = Writer(_kinds(family))
    networks = [rest] if family == "network" else [g["network"] for g in rest.get("groups", ())]
    networks += [rest["network"]] if "network" in rest else []
    document = {
        "written_by": bpxp.__version__,
        "family": family,
        "class": type(model).__name__,
        "metadata": json.dumps(metadata, default=_listed),  # as text, since it may hold NaN
        "networks": list(map(_outline, fitted.members if fitted else (), networks, strict=False)),
        "model": write(fitted),
        "training": write(rest),
    }
    container.write(path, document, write.arrays)


def load(
    path: FilePath,
    backend: Any = "numpy",
    *,
    custom: Iterable[Any] = (),
    device: Any = None,
    jit: bool | None = None,
) -> Any:
    """The model that `save` wrote, on any backend. No code in the file is run.

    `custom` lists what the model uses of your own making: activations, a loss, a schedule, or the
    classes of an optimiser and its state. `backend`, `device` and `jit` are as for `Network`.
    A foreign, damaged or newer file raises `ModelFileError`, which is a ValueError.
    """
    place = {"backend": backend, "device": device, "jit": jit}
    Engine.choose(resolve(backend, device=device), jit)  # so that its errors are not called damage
    document, fitted, parts = _read(path, custom)
    member = fitted.members[0] if fitted and fitted.members else None
    with container.refusing_damage(path):
        if document["family"] == "estimators":
            return training.to_estimator(document["class"], fitted, parts, place)
        if document["family"] == "forecast":
            return _forecasts().to_forecaster(parts, place)
        if document["family"] == "matlab":
            return training.to_matlab(member, parts, place)
        if member is None:
            raise ValueError("it has no weights")
        return training.to_network(member, parts, place)


def load_fitted(path: FilePath, *, custom: Iterable[Any] = ()) -> FittedModel:
    """Only what prediction needs: the `describe()` of the model. It imports no scikit-learn."""
    document, fitted, _ = _read(path, custom)
    if document["family"] == "forecast":
        return load(path).describe()
    if fitted is None:
        raise ModelFileError(f"The model in {path} was saved before it was fitted.")
    return fitted


def _read(path: FilePath, custom: Any) -> tuple[dict[str, Any], FittedModel | None, training.Parts]:
    custom = list(custom) if isinstance(custom, Iterable) else [custom]
    document, arrays = container.read(path)
    with container.refusing_damage(path):
        if document["format"] == 1:
            old = Reader(format1.KINDS, arrays, custom)(document["model"])
            fitted, parts = format1.content(document["family"], old)
        else:
            read = Reader(_kinds(document["family"]), arrays, custom)
            fitted, parts = read(document["model"]), read(document["training"])
        if fitted is not None:
            check_model(fitted)
    return document, fitted, parts


def _forecasts() -> Any:
    from bpxp.formats.model_file import forecasts

    return forecasts


def _kinds(family: str) -> dict[str, Kind]:
    return _forecasts().KINDS if family == "forecast" else tags.KINDS


def summary(path: FilePath) -> dict[str, Any]:
    """What a file holds, from its header alone: the weights are neither read nor checked.

    The keys are "format", "written_by", "class", "metadata", and "networks", which lists the
    "sizes", "n_networks", "dtype" and "epoch" of each `Network` inside.
    """
    document, _ = container.read(path, header_only=True)
    with container.refusing_damage(path):
        facts = {key: document[key] for key in ("format", "written_by", "class", "networks")}
        return facts | {"metadata": json.loads(document["metadata"])}


class Checkpoint:
    """A callback for `Network.train` that saves after `every` so many epochs, and at the end.

    The file holds the unfinished run. Load it and call ``train(..., epochs=total - net.epoch)``
    with the same arguments, and it ends bit for bit as the unbroken run would have.
    """

    def __init__(self, path: FilePath, every: int = 1) -> None:
        self.path, self.every = path, checks.whole("Checkpoint's every", every)
        _check_path(path)  # a mistake should show now, and not after hours of training

    def __call__(self, net: Network) -> None:
        run = net.learner.run
        if net.epoch % self.every == 0 or (run and net.epoch == run.last):
            save(net, self.path)

    def after_run(self, net: Network) -> None:
        """Save the model that `train` returns, with its best weights in place."""
        save(net, self.path)


def _check_path(path: FilePath) -> None:
    """Under another format's suffix it would mislead, and might replace the user's net.mat."""
    if (suffix := Path(path).suffix.lower()) in (*SUFFIXES, ".mat"):
        raise ValueError(
            f"Cannot save to {Path(path).name!r}: a model file is not a {suffix} file. End its "
            f"name in .bpxp, or use bpxp.export for {', '.join(SUFFIXES)}."
        )
    destination(path)


def _listed(value: Any) -> Any:
    if not hasattr(value, "dtype") or (array := to_numpy(value)).dtype.kind not in "biufU":
        raise TypeError(f"metadata must be JSON, which cannot hold a {type(value).__name__}.")
    return array.tolist()


def _outline(member: Member, network: training.Parts) -> dict[str, Any]:
    shape = {"sizes": list(member.model.sizes), "n_networks": len(member.weights)}
    return shape | {"dtype": member.weights.dtype.name, "epoch": network["epoch"]}


def _family(model: Any) -> str:
    package = [*type(model).__module__.split("."), ""][:2]
    if type(model) is Network:
        return "network"
    if (
        package[0] == "bpxp"
        and package[1] in (*_TRAINING_OF, "forecast")
        and hasattr(model, "predict")
    ):
        return package[1]
    raise TypeError(
        "A model file holds a bpxp Network, MLPRegressor, MLPClassifier, Forecaster or bpxp.matlab "
        f"model, not a {type(model).__name__}. Call save(model, path); or use joblib."
    )
