"""Linear constraints on the inputs: as users write them, and as the training rows kept them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from bpxp.fitted import FittedModel, Schema
from bpxp.fitted.inputs import moments

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_FLAT = 0.15  # standard deviations: rows within so thin a slab lie on a plane, but for rounding
_NEARLY = 0.04  # of a coefficient, to be taken for 0 or 1
_MOST_KEPT = 5  # more equalities are the smoothness of a spectrum, and not a recipe
_SPARE_RUNS = 3  # beyond the inputs; fewer lie on some plane by chance


class Linear(NamedTuple):
    """low <= coefficients . x <= high."""

    coefficients: np.ndarray
    low: float
    high: float
    text: str
    kept: bool = False  # whether it is the training rows', and not the user's

    def excess(self, x: np.ndarray) -> np.ndarray:
        value = np.nan_to_num(x) @ self.coefficients
        return value - np.clip(value, self.low, self.high)


def linear(text: str, schema: Schema) -> Linear:
    """From such as "sand + 2 * clay <= 80" or "a + b = c"."""
    numbers = {c.name: i for i, c in enumerate(schema.columns) if c.kind != "category"}
    folded = {name.lower(): i for name, i in numbers.items()}
    names = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
    term = re.compile(rf"\s*([-+]|^)\s*(?:(?:({_NUMBER})\s*\*?\s*)?({names})|({_NUMBER}))\s*", re.I)
    sides = re.fullmatch(r"(.+?)(<=?|>=?|==?|≤|≥)(.+)", str(text))
    coefficients, constant = np.zeros(len(schema.columns)), 0.0
    for side, sign in [(sides[1], 1), (sides[3], -1)] if sides else ():
        for minus, factor, name, alone in term.findall(side):
            size = sign * float(minus + (factor or alone or "1"))
            coefficients[numbers.get(name, folded.get(name.lower(), 0))] += size * bool(name)
            constant -= size * (not name)
    if not (sides and coefficients.any()) or term.sub("", sides[1]) or term.sub("", sides[3]):
        raise ValueError(
            f"The constraint {text!r} cannot be read. Write one such as 'a + 2 * b <= 10', with "
            f"=, <= or >=, and inputs among {[schema.names[i] for i in numbers.values()][:20]}."
        )
    low = -np.inf if sides[2][0] in "<≤" else constant
    return Linear(coefficients, low, np.inf if sides[2][0] in ">≥" else constant, text)


def kept_in_training(model: FittedModel, runs: np.ndarray | None) -> Iterator[Linear]:
    """Equalities that every training row kept, as a mixture's parts do. Off them, no row says."""
    extent = getattr(model.intervals, "extent", None)
    if runs is not None:
        centre, spread = moments(runs, None)
        used = ~model.schema.is_category & (spread > 0) & (np.isnan(runs).mean(axis=0) < 0.2)
        runs = runs[~np.isnan(runs[:, used]).any(axis=1)]
        centre = moments(runs, None)[0] if len(runs) else centre
        if len(np.unique(runs[:, used], axis=0)) < used.sum() + _SPARE_RUNS or used.sum() < 2:
            return
        z = (runs - centre)[:, used] / spread[used]
        axes = np.zeros((len(used), used.sum()))
        axes[used] = np.linalg.svd(z, full_matrices=False).Vh.T
        flat = axes[:, np.ptp(z @ axes[used], axis=0) < _FLAT]
    elif extent:
        centre, spread = extent.centre, extent.spread
        flat = extent.axes[:, np.ptp(extent.reach, axis=0) < _FLAT]
    else:
        return
    if not 0 < flat.shape[1] <= _MOST_KEPT:
        return
    leaders = qr(flat.T, pivoting=True)[2][: flat.shape[1]]  # so that each has few terms
    for axis in np.linalg.solve(flat.T[:, leaders], flat.T):
        counts = abs(axis) > _NEARLY * abs(axis).max()
        coefficients = np.divide(axis, spread, np.zeros(len(axis)), where=counts)
        coefficients /= coefficients[abs(coefficients).argmax()]
        if (abs(coefficients[counts]) > 1 - _NEARLY).all():
            coefficients = np.rint(coefficients)
        value = float(np.nan_to_num(centre) @ coefficients)
        slack = _NEARLY * abs(coefficients * np.where(counts, spread, 0)).max()
        value = next((v for v in (0.0, float(f"{value:.2g}")) if abs(v - value) < slack), value)
        each = zip(coefficients, model.schema.names, strict=True)
        terms = [f"{'-+'[bool(c > 0)]} {abs(c):.3g} * {name}" for c, name in each if c]
        text = " ".join(terms).replace(" 1 * ", " ").removeprefix("+ ")
        yield Linear(
            coefficients, value, value, f"{text} = {value:.4g}, as in every training row", True
        )
