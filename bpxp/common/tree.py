"""Nested tuples and dataclasses of arrays, taken apart and put together again."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

_LEAF = "leaf"


def flatten(tree: Any) -> tuple[list[Any], Hashable]:
    """The leaves (arrays and numbers) and the structure (all else, booleans included)."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def _take_apart(node: Any, leaves: list[Any]) -> Any:
    kind = type(node)
    if hasattr(node, "shape") or kind is int or kind is float:
        leaves.append(node)
        return _LEAF
    if isinstance(node, tuple):
        return kind, None, tuple([_take_apart(child, leaves) for child in node])
    if hasattr(node, "__dataclass_fields__"):
        fields = vars(node)
        return kind, tuple(fields), tuple([_take_apart(child, leaves) for child in fields.values()])
    return None, None, node


def unflatten(structure: Hashable, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`. Dataclasses are filled in without being validated again."""
    return _build(structure, iter(leaves))


def _build(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure == _LEAF:
        return next(leaves)
    kind, names, children = structure
    if kind is None:
        return children
    values = [_build(child, leaves) for child in children]
    if names is None:
        return tuple.__new__(kind, values)
    node = object.__new__(kind)
    vars(node).update(zip(names, values, strict=True))
    return node


def map_leaves[T](function: Callable[..., Any], tree: T, *others: T) -> T:
    """`function` applied to the matching leaves of trees of one structure."""
    leaves, structure = flatten(tree)
    matching = (flatten(other)[0] for other in others)
    return unflatten(structure, map(function, leaves, *matching, strict=True))
