"""Checks of settings, with errors that name the argument, its value and the remedy."""

import difflib
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any


def whole(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def count(name: str, value: Any, least: int = 1) -> int:
    """Like `whole`, but it may come as a float, as all of MATLAB's numbers do."""
    is_whole_float = isinstance(value, float) and value.is_integer()
    return whole(name, int(value) if is_whole_float else value, least)


def number(name: str, value: Any, interval: str = "[0, inf)") -> float:
    """`value` as a float, if it lies in an interval written like "(0, 1]"."""
    low, high = map(float, interval[1:-1].split(","))
    x = float(value) if isinstance(value, Real) else math.nan
    if not (low < x < high or (x, interval[0]) == (low, "[") or (x, interval[-1]) == (high, "]")):
        raise ValueError(f"{name} must be a number in {interval}, not {value!r}.")
    return x


def numbers(settings: object, **intervals: str) -> None:
    """Check the named fields of a frozen dataclass, and make them floats."""
    for field, interval in intervals.items():
        name = f"{type(settings).__name__}'s {field}"
        object.__setattr__(settings, field, number(name, getattr(settings, field), interval))


def named[T](kind: str, name: Any, choices: Mapping[str, T]) -> T:
    """The choice of that name, in any letter case, with - and _ alike."""
    plain = {key.replace("-", "_"): choice for key, choice in choices.items()}
    key = str(name).lower().replace("-", "_")
    if key in plain:
        return plain[key]
    near = difflib.get_close_matches(key, choices, n=1)
    hint = f"Did you mean {near[0]!r}? " if near else ""
    raise ValueError(f"Unknown {kind} {name!r}. {hint}The choices are {', '.join(choices)}.")
