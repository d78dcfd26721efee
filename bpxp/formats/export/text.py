"""What the exports to source code have in common."""

from collections.abc import Callable, Iterable

import numpy as np

from bpxp.formats.export.plan import Plan, Transform


def lines(values: np.ndarray, separator: str, number: Callable[[float], str] = repr) -> list[str]:
    """The numbers in order, four a line. Each reads back exactly."""
    texts = list(map(number, np.ravel(values).tolist()))
    return [separator.join(texts[i : i + 4]) for i in range(0, len(texts), 4)]


def indent(statements: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in statements]


def table_names(step: Transform) -> list[str]:
    return [f"{step.name}_{name}" for name in step.tables]


def tables(plan: Plan) -> dict[str, np.ndarray]:
    """Every table of a plan by its name in the source. Positions are the only integers."""
    found = {}
    for step in [*(step for group in plan.groups for step in group.inputs), plan.answer]:
        found[f"{step.name}_picks"] = np.asarray(step.picks, int)
        found |= zip(
            table_names(step), (np.asarray(t, float) for t in step.tables.values()), strict=True
        )
    for group in plan.groups:
        found |= {layer.name: layer.table for layer in group.layers} | {group.name: group.shares}
    return found
