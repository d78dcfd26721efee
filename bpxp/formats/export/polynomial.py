"""Planes and quadratic surfaces, multiplied out in the raw inputs."""

import numpy as np

from bpxp.fitted import FittedModel, Member
from bpxp.fitted.transforms import Indicators, Picked, Scaled, Transform

_FAR = 100  # standard deviations from 0, past which an input's powers would cancel
Factor = tuple[int, int | None]  # a column; and a category, if it is that one's indicator


def is_polynomial(member: Member) -> bool:
    activations = [f.name for f in member.model.activations]
    return activations in (["linear"], ["square", "linear"]) and all(map(_is_plain, member.inputs))


def _is_plain(transform: Transform) -> bool:
    if type(transform) is Scaled:
        return bool((abs(transform.centre) < _FAR * abs(transform.scale)).all())
    return type(transform) in (Picked, Indicators)


def quadratic_forms(model: FittedModel) -> tuple[list[Factor], np.ndarray]:
    """The factors v; and for each of the networks' outputs, the triangle Q of [1 v] Q [1 v]'."""
    entries = [_entries(member) for member in model.members]
    factors = list(dict.fromkeys(factor for each in entries for factor, _, _ in each))
    size = 1 + len(factors)
    forms = np.zeros((model.members[0].model.sizes[-1], size, size))
    for member, own in zip(model.members, entries, strict=True):
        to_inputs = np.zeros((1 + len(own), size))  # from [1 v] to [1 z]
        to_inputs[0, 0] = 1
        for row, (factor, centre, scale) in zip(to_inputs[1:], own, strict=True):
            row[[0, 1 + factors.index(factor)]] = -centre / scale, 1 / scale
        first, *last = member.model.split(member.weights.astype(float), np)
        sums = first @ to_inputs
        if last:
            forms += np.einsum("k,kou,kui,kuj->oij", member.shares, last[0][..., 1:], sums, sums)
            forms[:, 0, 0] += member.shares @ last[0][..., 0]
        else:
            forms[:, 0] += np.tensordot(member.shares, sums, 1)
    return factors, np.triu(forms + np.triu(forms.mT, 1))


def _entries(member: Member) -> list[tuple[Factor, float, float]]:
    """Each input's factor, centre and scale."""
    found: list[tuple[Factor, float, float]] = []
    for each in member.inputs:
        for i, column in enumerate(each.columns.tolist()):
            category = int(each.category[i]) if isinstance(each, Indicators) else None
            centre, scale = (each.centre[i], each.scale[i]) if isinstance(each, Scaled) else (0, 1)
            found.append(((column, category), centre, scale))
    return found
