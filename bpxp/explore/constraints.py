"""Linear constraints on the inputs: as users write them, and as the training rows kept them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from bpxp.fitted import FittedModel, Schema

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_FLAT = 5e-3  # in standard deviations: rows that stray less from a plane lie on it but for rounding
_SPARE_RUNS = 3  # beyond the inputs; fewer lie on some plane by chance


class Linear(NamedTuple):
    """low <= coefficients . x <= high."""

    coefficients: np.ndarray
    low: float
    high: float
    text: str

    def excess(self, x: np.ndarray) -> np.ndarray:
        value = np.nan_to_num(x) @ self.coefficients
        return value - np.clip(value, self.low, self.high)


def linear(text: str, schema: Schema) -> Linear:
    """From such as "sand + 2 * clay <= 80" or "a + b = c"."""
    numbers = {c.name.lower(): i for i, c in enumerate(schema.columns) if c.kind != "category"}
    names = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
    term = re.compile(rf"\s*([-+]|^)\s*(?:(?:({_NUMBER})\s*\*?\s*)?({names})|({_NUMBER}))\s*", re.I)
    sides = re.fullmatch(r"(.+?)(<=?|>=?|==?|≤|≥)(.+)", str(text))
    coefficients, constant = np.zeros(len(schema.columns)), 0.0
    for side, sign in [(sides[1], 1), (sides[3], -1)] if sides else ():
        for minus, factor, name, alone in term.findall(side):
            size = sign * float(minus + (factor or alone or "1"))
            coefficients[numbers.get(name.lower(), 0)] += size * bool(name)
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
        centre, spread = runs.mean(axis=0), runs.std(axis=0)
        used = ~model.schema.is_category & (spread > 0)
        if len(np.unique(runs[:, used], axis=0)) < used.sum() + _SPARE_RUNS or used.sum() < 2:
            return
        z = (runs - centre)[:, used] / spread[used]
        axes = np.zeros((len(used), used.sum()))
        axes[used] = np.linalg.svd(z, full_matrices=False).Vh.T
        flat = axes[:, np.ptp(z @ axes[used], axis=0) < _FLAT * 2]
    elif extent:
        centre, spread = extent.centre, extent.spread
        flat = extent.axes[:, np.ptp(extent.reach, axis=0) < _FLAT * 2]
    else:
        return
    if not flat.size:
        return
    leaders = qr(flat.T, pivoting=True)[2][: flat.shape[1]]  # so that each has few terms
    for axis in np.linalg.solve(flat.T[:, leaders], flat.T):
        coefficients = np.divide(axis, spread, np.zeros(len(axis)), where=abs(axis) > _FLAT)
        coefficients /= coefficients[abs(coefficients).argmax()]
        value = float(np.nan_to_num(centre) @ coefficients)
        terms = (
            f"{c:+.3g} * {n}" for c, n in zip(coefficients, model.schema.names, strict=True) if c
        )
        text = re.sub(r"([-+])(1 \* )?(?<!e[-+])", r"\1 ", " ".join(terms)).removeprefix("+ ")
        yield Linear(
            coefficients, value, value, f"{text} = {round(value, 9):.4g}, as in every training row"
        )
