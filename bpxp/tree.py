"""Nested tuples and dataclasses of arrays, taken apart and put together again."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
_LEAF = "leaf"


def flatten(tree: Any) -> tuple[list[Any], Hashable]:
    """The leaves (arrays and numbers) and the structure (all else, booleans included)."""
    leaves: list[Any] = []

    def visit(node: Any) -> Hashable:
        if isinstance(node, tuple):
            return type(node), None, tuple([visit(child) for child in node])
        if hasattr(node, "shape") or type(node) in (int, float):
            leaves.append(node)
            return _LEAF
        if hasattr(node, "__dataclass_fields__"):
            fields = vars(node)
            return type(node), tuple(fields), tuple([visit(child) for child in fields.values()])
        return None, None, node

    return leaves, visit(tree)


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


def map_leaves(function: Callable[..., Any], tree: T, *others: T) -> T:
    """`function` applied to the matching leaves of trees of one structure."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves, *(flatten(other)[0] for other in others)))
