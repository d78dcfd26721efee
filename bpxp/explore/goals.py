"""What is asked of the outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bpxp.explore.search import Limit
from bpxp.explore.space import listed, position


def directions(outputs: Sequence[str], maximize: Any, minimize: Any) -> dict[int, float]:
    """For each output that is a goal, the sign that makes it a cost."""
    signs: dict[int, float] = {}
    for given, sign in (maximize, -1.0), (minimize, 1.0):
        if given is True and len(outputs) > 1 and "True" not in outputs:
            raise ValueError(f"The model has several outputs. Name one of {list(outputs[:20])}.")
        if given is None or (given is False and "False" not in outputs):
            continue
        for name in listed(given):
            j = 0 if name is True and len(outputs) == 1 else position(name, outputs, "output")
            if signs.setdefault(j, sign) != sign:
                raise ValueError(f"{outputs[j]!r} cannot be both maximised and minimised.")
    return signs


def limits(outputs: Sequence[str], given: Any) -> list[Limit]:
    """From {output: (low, high)}, with None for no end, or {output: value}."""
    if given is not None and not isinstance(given, Mapping):
        if len(outputs) > 1:
            raise ValueError(f"Say which output is meant, as in {{{outputs[0]!r}: {given}}}.")
        given = {outputs[0]: given}
    found = []
    for name, ends in (given or {}).items():
        low, high = ends if isinstance(ends, list | tuple) else (ends, ends)
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
        if not low <= high or (np.isinf(low) and np.isinf(high)):
            raise ValueError(f"{name!r} cannot be from {low:g} to {high:g}. Give a number, or two.")
        found.append(Limit(position(name, outputs, "output"), low, high))
    return found


def spelt(limit: Limit, outputs: Sequence[str]) -> str:
    name, low, high = outputs[limit.output], limit.low, limit.high
    if low == high:
        return f"{name} = {low:g}"
    ends = [f"{name} >= {low:g}"] * (low > -np.inf) + [f"{name} <= {high:g}"] * (high < np.inf)
    return " and ".join(ends)
