"""One network's weights in the user's units, as scikit-learn lays them out."""

import numpy as np

from bpxp.fitted import FittedModel, transforms
from bpxp.fitted.transforms import Scaled
from bpxp.nn.tasks import Counts, Values


def unscaled(model: FittedModel) -> list[np.ndarray]:
    """Each layer's [b W], with the scaling of inputs and targets folded in. They are read-only."""
    member, (centre, scale), (gain, shift) = model.members[0], _inputs(model), _targets(model)
    layers = [layer[0] for layer in member.model.split(member.weights.astype(float), np)]
    layers[0][:, 1:] /= scale
    layers[0][:, 0] -= layers[0][:, 1:] @ centre
    layers[-1] *= gain[:, None]
    layers[-1][:, 0] += shift
    for layer in layers:
        layer.flags.writeable = False
    return layers


def scaled(model: FittedModel, layers: list[np.ndarray]) -> list[np.ndarray]:
    """The reverse of `unscaled`, in place."""
    (centre, scale), (gain, shift) = _inputs(model), _targets(model)
    layers[-1][:, 0] -= shift
    layers[-1] /= gain[:, None]
    layers[0][:, 0] += layers[0][:, 1:] @ centre
    layers[0][:, 1:] *= scale
    return layers


def encode(model: FittedModel, x: np.ndarray) -> np.ndarray:
    """What the `unscaled` layers apply to."""
    centre, scale = _inputs(model)
    return transforms.apply(model.members[0].inputs, x, np) * scale + centre


def _inputs(model: FittedModel) -> np.ndarray:
    """The centre and scale of each input that is linear in its column; 0 and 1 for the others."""
    parts = [
        [each.centre, each.scale]
        if type(each) is Scaled
        else np.tile([[0], [1]], len(each.columns))
        for each in model.members[0].inputs
    ]
    return np.hstack(parts)


def _targets(model: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """The factor and the term that the last layer takes on."""
    tables, n = model.scaling.tables, model.members[0].model.sizes[-1]
    if isinstance(model.task, Counts):  # s exp(z) = exp(z + log s)
        return np.ones(n), np.log(tables["scale"])
    if isinstance(model.task, Values):
        return tables["scale"], tables["offset"]
    return np.ones(n), np.zeros(n)
