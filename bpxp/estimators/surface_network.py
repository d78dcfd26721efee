"""A fitted surface, written out as the network that it is."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bpxp.estimators.surfaces import Surface
from bpxp.fitted.kernels import Bumps, Gaussians, Products, Slopes
from bpxp.fitted.process import Process
from bpxp.fitted.transforms import Transform, squared


class Layout(NamedTuple):
    inputs: tuple[Transform, ...]
    layers: list[np.ndarray]  # each [b W]
    activations: list[str]


def layout(surface: Surface) -> Layout:
    inputs = surface.inputs
    parts = [_of_process(*block) for block in surface.solved]
    if len(parts[0]) == 1:
        layers, activations = [np.vstack([part[0] for part in parts])], []
    else:
        hidden, last = zip(*parts, strict=True)
        biases, weights = np.vstack([a[:, :1] for a in last]), block_diag(*(a[:, 1:] for a in last))
        layers = [np.vstack(hidden), np.hstack([biases, weights])]
        activations = ["square" if surface.kind.name == "quadratic" else "exp"]
    if surface.kind.name == "kriging":
        inputs += tuple(map(squared, inputs))
    if logs := surface.logs:
        offset, scale = logs.scaling.offset, logs.scaling.scale
        layers[-1] = layers[-1] * logs.deviation[:, None]
        layers[-1][:, 0] += logs.mean + surface.smearing - np.log(scale)
        layers.append(np.column_stack([-offset / scale, np.eye(len(scale))]))
        activations.append("exp")
    return Layout(inputs, layers, activations)


def _of_process(process: Process, t: np.ndarray) -> list[np.ndarray]:
    z, (dual, intercepts) = process.z, process.inverse.solve(t)
    match process.terms:
        case [Slopes() as slopes]:
            return [np.column_stack([intercepts, slopes.coefficients(z, dual)])]
        case [Slopes() as slopes, Products() as products]:
            units, weights = _squared_units(
                slopes.coefficients(z, dual), products.coefficients(z, dual)
            )
        case terms:
            each = [term.units(z, dual) for term in terms if isinstance(term, Gaussians | Bumps)]
            units, weights = (np.vstack(arrays) for arrays in zip(*each, strict=True))
    return [units, np.column_stack([intercepts, weights.T])]


def _squared_units(slopes: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """b'z + z'Qz is a quadratic form in [1, z], and so a sum of squares along its eigenvectors."""
    forms = np.pad(products, ((0, 0), (1, 0), (1, 0)))
    forms[:, 0, 1:] = forms[:, 1:, 0] = slopes / 2
    values, vectors = np.linalg.eigh(forms)
    return np.vstack(list(vectors.mT)), block_diag(*values).T
