"""Elementwise functions, recorded once and printed through a table of operations."""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bpxp.jit.record import Node, Recorder

# What a format that lacks an operation computes in its place.
_IDENTITIES: dict[str, Callable[..., Node]] = {
    "expm1": lambda xp, x: xp.exp(x) - 1,
    "log1p": lambda xp, x: xp.log(1 + x),
    "sinh": lambda xp, x: (xp.exp(x) - xp.exp(-x)) / 2,
    "cosh": lambda xp, x: (xp.exp(x) + xp.exp(-x)) / 2,
    "tan": lambda xp, x: xp.sin(x) / xp.cos(x),
    "ceil": lambda xp, x: -xp.floor(-x),
    "remainder": lambda xp, x, y: x - y * xp.floor(x / y),
    "not_equal": lambda xp, x, y: ~(x == y),
    "bitwise_xor": lambda xp, x, y: (x | y) & ~(x & y),
}


class _Reals(Recorder):
    """Records with one kind of number, as the formats have: a cast only makes a truth 0 or 1."""

    def astype(self, x: Node, dtype: Any, *, copy: bool = True) -> Node:
        match x.dtype.kind, np.dtype(dtype).kind:
            case "b", "f" | "i":
                return self.where(x, 1.0, 0.0)
            case "f", "b":
                return x != 0
            case "f", "i":
                return self.where(x < 0, self.ceil(x), self.floor(x))
        return x

    def where(self, condition: Node, x: Any, y: Any) -> Node:
        truths = all(isinstance(v, Node) and v.dtype.kind == "b" for v in (x, y))
        if truths:  # ONNX Runtime cannot choose between these
            return self.where(condition, self.astype(x, float), self.astype(y, float)) > 0
        return super().where(condition, x, y)

    def full(self, shape: Sequence[int], value: Any, *, dtype: Any, device: None = None) -> Node:
        return super().full(shape, value, dtype=bool if np.dtype(dtype).kind == "b" else float)

    def asarray(self, x: Any, *, dtype: Any = None, device: None = None) -> Node:
        if isinstance(x, Node):
            return super().asarray(x, dtype=dtype)
        return self.full((), float(x), dtype=float)

    def take(self, x: Node, indices: Node, *, axis: int) -> Node:
        return self.node("take", [x, indices], (), float)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return x

    def logical_not(self, x: Node) -> Node:
        return self.node("not", [x], x.shape, bool)

    def not_equal(self, x: Any, y: Any) -> Node:
        return self.isnan(x) if x is y else self.elementwise("not_equal", x, y)

    def isnan(self, x: Node) -> Node:
        return self.node("isnan", [x], x.shape, bool)


class Formula:
    """`function(*variables, xp)` as an expression graph. `what` is its name in messages."""

    def __init__(self, what: str, function: Callable[..., Any], n_variables: int = 1) -> None:
        xp = _Reals()
        variables = [xp.node("input", (), (), float, i) for i in range(n_variables)]
        try:
            self.result = xp.asarray(function(*variables, xp), dtype=float)
        except Exception as error:
            raise ValueError(
                f"Cannot export {what}: write it with operators and the elementwise functions of "
                f"xp ({error})."
            ) from error
        self.what, self.is_identity = what, self.result is variables[0]

    def fold[T](
        self,
        variables: Sequence[T],
        number: Callable[[float], T],
        apply: Callable[[str, list[T], bool], T],
        known: Container[str],
    ) -> T:
        """Work up from the leaves with `apply(operation, operands, is the result used twice?)`."""
        uses: Counter[int] = Counter()

        @cache
        def resolve(node: Node) -> Node:
            """The node itself, or its equal in operations that are known."""
            if node.op not in known and node.op in _IDENTITIES:
                return resolve(_IDENTITIES[node.op](node.xp, *node.args))
            if node.op not in known and node.op not in ("input", "const"):
                raise ValueError(f"This format cannot express xp.{node.op}, used by {self.what}.")
            uses.update(id(resolve(arg)) for arg in node.args)
            return node

        @cache
        def visit(node: Node) -> T:
            if not node.args:
                return variables[node.detail] if node.op == "input" else number(node.detail)
            return apply(node.op, [visit(resolve(arg)) for arg in node.args], uses[id(node)] > 1)

        return visit(resolve(self.result))


class _Term(NamedTuple):
    text: str
    rank: int = 9  # how tightly it binds


_RANKS = {"bitwise_or": 1, "bitwise_and": 1, "add": 3, "subtract": 3, "multiply": 4, "divide": 4}
_COMPARISON = 2
OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
}


def calls(template: str, names: str) -> dict[str, str]:
    """Table entries for the functions of one argument that keep their names, such as "np.@({})"."""
    return {name: template.replace("@", name) for name in names.split()}


@dataclass(frozen=True)
class Dialect:
    """How a language writes formulas.

    A template must bind as tightly as a call does. In it {} is an operand as it stands, and {x}
    and {y} are the first two, in brackets if they need them.
    """

    operators: Mapping[str, str]
    templates: Mapping[str, str]
    infinity: str
    number: Callable[[float], str] = repr
    brackets: str = "({})"
    assignment: str = "{} = {}"
    declaration: str = ""  # what comes before the first assignment of a temporary

    def assign(self, target: str, formula: Formula, variables: Sequence[str]) -> list[str]:
        """Statements that set the target, with a temporary for each value that is used twice."""
        statements: list[str] = []
        value = self.print(formula, variables, statements)
        return [*statements, self.assignment.format(target, value)]

    def print(
        self, formula: Formula, variables: Sequence[str], statements: list[str] | None = None
    ) -> str:
        """The formula as an expression; written out in full, unless it may add `statements`."""

        def tight(term: _Term, rank: int) -> str:
            return term.text if term.rank >= rank else self.brackets.format(term.text)

        def number(value: float) -> _Term:
            if math.isnan(value):
                return _Term(f"{self.infinity} - {self.infinity}", 0)
            size = self.infinity if math.isinf(value) else self.number(abs(float(value)))
            return _Term(f"-{size}", 0) if value < 0 else _Term(size)

        def apply(op: str, args: list[_Term], again: bool) -> _Term:
            if op in self.templates:
                bracketed = {name: tight(arg, 9) for name, arg in zip("xy", args, strict=False)}
                term = _Term(self.templates[op].format(*(arg.text for arg in args), **bracketed))
            elif op == "negative":
                term = _Term(f"-{tight(args[0], 9)}", 0)
            else:  # a right operand of equal rank keeps its brackets, and so its rounding
                rank = _RANKS.get(op, _COMPARISON)
                left, right = tight(args[0], max(rank, 3)), tight(args[1], max(rank + 1, 3))
                term = _Term(f"{left} {self.operators[op]} {right}", rank)
            if len(term.text) > 10**5:
                raise ValueError(
                    f"Written out in full, {formula.what} is too long for this format."
                )
            if again and statements is not None:
                name = f"t{len(statements)}"
                statements.append(self.declaration + self.assignment.format(name, term.text))
                return _Term(name)
            return term

        known = {*self.operators, *self.templates, "negative"}
        return formula.fold(list(map(_Term, variables)), number, apply, known).text
