"""Kriging networks for float32, in which their large weights would no longer cancel."""

from dataclasses import replace

import numpy as np

from bpxp.fitted import FittedModel, Member
from bpxp.fitted.transforms import LoggedSquared, ScaledSquared

_POINTS = 4000
_NARROWINGS = (1, 3, 10, 30, 100)  # factors on the exponents: narrower units need smaller weights
_ROUNDING = float(np.finfo(np.float32).eps)


def for_float32(model: FittedModel) -> FittedModel:
    members = (_steadied(each) if _is_kriging(each) else each for each in model.members)
    return replace(model, members=tuple(members))


def _is_kriging(member: Member) -> bool:
    return any(isinstance(each, ScaledSquared | LoggedSquared) for each in member.inputs)


def _steadied(member: Member) -> Member:
    hidden, output, *rest = (layer[0] for layer in member.model.split(member.weights, np))
    inputs = _among_the_centres(hidden)
    wanted = np.exp(inputs @ hidden.T) @ output[:, 1:].T + output[:, 0]
    each = (_refitted(factor * hidden, inputs, wanted) for factor in _NARROWINGS)
    _, hidden, output = min(each, key=lambda found: found[0])
    weights = np.hstack([layer.ravel() for layer in (hidden, output, *rest)])
    return replace(member, weights=weights[None])


def _refitted(
    hidden: np.ndarray, inputs: np.ndarray, wanted: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """The least error with this hidden layer, rounding counted as noise; and the two layers."""
    units = np.exp(inputs @ hidden.T)
    noise = _ROUNDING * np.linalg.norm(units * (1 + abs(inputs) @ abs(hidden.T)), axis=0)
    design = np.vstack([np.pad(units, ((0, 0), (1, 0)), constant_values=1), np.diag([0, *noise])])
    wanted = np.pad(wanted, ((0, design.shape[1]), (0, 0)))
    output = np.linalg.lstsq(design, wanted)[0]
    return float(np.linalg.norm(design @ output - wanted)), hidden, output.T


def _among_the_centres(hidden: np.ndarray) -> np.ndarray:
    """Rows of [1, z, z²], on lines through two training rows. The units are centred on those."""
    slopes, bends = np.split(hidden[:, 1:], 2, axis=1)
    whole = bends.all(axis=1)  # the others are along one input
    centres, rng = -slopes[whole] / (2 * bends[whole]), np.random.default_rng(0)
    a, b = centres[rng.integers(len(centres), size=(2, _POINTS))]
    z = np.vstack([centres, a + rng.uniform(-0.2, 1.2, (_POINTS, 1)) * (b - a)])
    return np.column_stack([np.ones(len(z)), z, z**2])
