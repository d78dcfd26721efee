"""What the exports to source code have in common."""

from collections.abc import Callable, Iterable

import numpy as np


def lines(values: np.ndarray, separator: str, number: Callable[[float], str] = repr) -> list[str]:
    """The numbers in order, four a line. Each reads back exactly."""
    texts = list(map(number, np.ravel(values).tolist()))
    return [separator.join(texts[i : i + 4]) for i in range(0, len(texts), 4)]


def indent(statements: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in statements]
