"""Several targets fitted apart, as they must be if some are blank, and joined into one model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bpxp.backend import to_numpy
from bpxp.estimators.group import Group
from bpxp.fitted import FittedModel, Schema
from bpxp.fitted.intervals import Separate
from bpxp.fitted.transforms import NO_FLOOR, Floored, Rescaled
from bpxp.network import Network
from bpxp.nn.tasks import Counts

_LOG_OF_NOTHING = -700.0


class Part(NamedTuple):
    outputs: np.ndarray  # the positions of its targets
    model: FittedModel
    groups: list[Group]


def alike(y: np.ndarray) -> list[np.ndarray]:
    """The positions of the targets, in sets that are blank in the same rows."""
    _, first, which = np.unique(np.isnan(y), axis=1, return_index=True, return_inverse=True)
    return [np.flatnonzero(which.ravel() == i) for i in np.argsort(first)]


def joined(parts: list[Part], schema: Schema) -> tuple[FittedModel, list[Group]]:
    """One model of all the targets. Each network gives 0 for those of the other parts."""
    order = np.argsort(np.concatenate([part.outputs for part in parts]))

    def table(name: str) -> np.ndarray:
        each = (p.model.scaling.tables.get(name, np.full(len(p.outputs), NO_FLOOR)) for p in parts)
        return np.concatenate(list(each))[order]

    scaling = Rescaled(np.arange(len(order)), table("offset"), table("scale"))
    if any(isinstance(part.model.scaling, Floored) for part in parts):
        scaling = Floored(scaling.columns, scaling.offset, scaling.scale, table("floor"))
    groups = [_widened(g, part, len(order), len(parts)) for part in parts for g in part.groups]
    names = [name for part in parts for name in part.model.outputs]
    each = tuple((part.outputs, part.model.schema, part.model.intervals) for part in parts)
    model = FittedModel(
        schema,
        tuple(group.member() for group in groups),
        scaling,
        tuple(names[i] for i in order),
        parts[0].model.task,
        Separate(each) if all(part.model.intervals for part in parts) else None,  # type: ignore[arg-type]
    )
    return model, groups


def _widened(group: Group, part: Part, outputs: int, parts: int) -> Group:
    """Its share shrinks so that all add up to 1, and its outputs grow to match."""
    old = group.network
    *hidden, last = (to_numpy(layer) for layer in old.weights)
    wide = np.zeros((*last.shape[:-2], outputs, last.shape[-1]))
    if isinstance(part.model.task, Counts):  # whose outputs are exponentials
        wide[..., 0], wide[..., part.outputs, :] = _LOG_OF_NOTHING, last
        wide[..., part.outputs, 0] += np.log(parts)
    else:
        wide[..., part.outputs, :] = parts * last
    network = Network(
        (*old.sizes[:-1], outputs),
        list(old.model.hidden),
        loss=old.model.loss,
        n_networks=old.n_networks,
        backend=old.backend,
        dtype="float64",
        jit=old.engine.compiled,
    )
    network.weights = [*hidden, wide]
    choices = group.choices | {"targets": part.model.outputs}
    return replace(group, network=network, choices=choices, share=group.share / parts)
