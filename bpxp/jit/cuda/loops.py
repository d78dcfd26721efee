"""Elementwise and reducing kernels in CUDA C++, with the last axis across the threads.

A kernel's text shares its items among `threads` threads, of which this one is `thread`. Those may
be one thread block or a whole grid. Slot i's address is the variable `s<i>`, and the Python
numbers are in the `Call` named `latest`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bpxp.jit.kernels import Instruction, Loop, View
from bpxp.jit.trace import CURSOR, NUMBERS

WARP = 32
_WHOLE = {1: "char", 2: "short", 4: "int", 8: "long long"}
_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "remainder": "%"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!=", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
    **{"bitwise_left_shift": "<<", "bitwise_right_shift": ">>"},
}
_TEMPLATES = {
    **{"where": "{} ? {} : {}", "astype": "{}", "negative": "-{}"},
    "bitcast": "__float_as_int({})",
}
_WRAPPING = ("add", "subtract", "multiply", "negative", "bitwise_left_shift")
_REDUCTIONS = {
    "sum": (0, "total + term"),
    "max": (-math.inf, "term > total || term != term ? term : total"),  # NaN wins
}


class Text(NamedTuple):
    """A kernel's code, and the number of threads that it can keep busy."""

    code: str
    items: int


def c_type(dtype: np.dtype) -> str:
    if dtype.kind in "iu":
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_WHOLE[dtype.itemsize]}"
    return {"bool": "bool", "float32": "float", "float64": "double"}[dtype.name]


def literal(value: Any) -> str:
    if not isinstance(value, float):
        return f"{int(value)}LL"
    if math.isfinite(value):
        return repr(value)
    return f"__longlong_as_double({np.float64(value).view(np.int64)}LL)"


def element(view: View, at: Sequence[str]) -> str:
    """The view's element at these indices, which are C expressions."""
    buffer = view.buffer
    if buffer.slot == CURSOR:
        return ("first", "count", "step")[buffer.start // 8]
    if buffer.slot == NUMBERS:
        return (
            f"latest.number[{buffer.start // 8}].{'real' if buffer.dtype.kind == 'f' else 'whole'}"
        )
    terms = [f"{i} * {stride}" for i, stride in zip(at, view.strides, strict=True) if stride]
    if view.index:
        terms.append(f"{element(view.index, at)} * {view.step}LL")
    pointer = f"({c_type(buffer.dtype)}*)(s{buffer.slot} + {buffer.start})"
    return f"({pointer})[{' + '.join([str(view.offset), *terms])}]"


def unravel(item: str, names: Sequence[str], shape: Sequence[int]) -> list[str]:
    """Declare the indices of an item, counted in row-major order."""
    return [
        f"const Index {name} = {item} / {math.prod(shape[axis + 1 :])}{f' % {n}' * (axis > 0)};"
        for axis, (name, n) in enumerate(zip(names, shape, strict=True))
    ]


def braced(head: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{head} {{".lstrip(), *lines]).replace("\n", "\n  ") + "\n}"


def each_item(items: int, lines: Sequence[str]) -> str:
    return braced(f"for (Item item = thread; item < {items}; item += threads)", lines)


def write_loop(loop: Loop, threads: int) -> Text:
    """`threads` is about how many will run it."""
    at = [f"i{axis}" for axis in range(len(loop.shape))]
    values = [
        f"const {c_type(line.dtype)} v{i} = {_value(line, loop.body, at)};"
        for i, line in enumerate(loop.body)
    ]
    stores = [f"{element(view, at)} = v{value};" for view, value in loop.stores]
    if loop.reduction:
        return _write_reduction(loop, at, values + stores, threads)
    # The compiler cannot tell that no store changes a number, so load each before the loop.
    fixed = [i for i, line in enumerate(loop.body) if loop.shape and _is_number(line)]
    varying = [value for i, value in enumerate(values) if i not in fixed]
    items = math.prod(loop.shape)
    body = each_item(items, [*unravel("item", at, loop.shape), *varying, *stores])
    return Text(braced("", [*(values[i] for i in fixed), body]), items)


def _is_number(line: Instruction) -> bool:
    return line.op == "load" and not line.detail.index and not any(line.detail.strides)


def _value(line: Instruction, body: Sequence[Instruction], at: Sequence[str]) -> str:
    op, args = line.op, [f"v{i}" for i in line.args]
    if op == "load":
        return element(line.detail, at)
    if op == "const":
        return literal(line.detail)
    whole = body[line.args[0]].dtype.kind != "f"
    if whole and op in _WRAPPING:  # in C only unsigned numbers wrap around
        args = [f"(unsigned {_WHOLE[max(4, line.dtype.itemsize)]}){arg}" for arg in args]
    if op in _TEMPLATES:
        return _TEMPLATES[op].format(*args)
    if op in _OPERATORS and (whole or op != "remainder"):
        return f" {_OPERATORS[op]} ".join(args)
    if whole and op == "abs":
        return "{0} < 0 ? -{0} : {0}".format(*args)
    name = {"abs": "fabs", "remainder": "fmod"}.get(op, op)
    return f"{name}{'f' * (line.dtype == np.float32)}({', '.join(args)})"


def _write_reduction(loop: Loop, at: list[str], body: list[str], threads: int) -> Text:
    """Several lanes of a warp share each result, and combine their parts in a fixed order.

    Along the last axis they are neighbours. Along any other there are at most four, `gap` apart,
    so that neighbours still read 32 bytes in a row.
    """
    assert loop.reduction
    op, view, value = loop.reduction
    (start, combined), kind = _REDUCTIONS[op], c_type(view.buffer.dtype)
    axis = view.strides.index(0)
    length, results = loop.shape[axis], math.prod(loop.shape) // loop.shape[axis]
    last = axis == len(at) - 1
    most = WARP if last else max(1, min(4, length // 4, threads // results))
    ways = 1 << (min(most, length).bit_length() - 1)
    gap = 1 if last else WARP // ways
    items = -(-results * ways // WARP) * WARP  # whole warps, for every lane must shuffle

    def take_in(term: str) -> str:
        return f"{{ const {kind} term = {term}; total = {combined}; }}"

    i, others = at[axis], (loop.shape[:axis] + loop.shape[axis + 1 :])
    along = f"for (Index {i} = way; {i} < {length}; {i} += {ways})"
    distances = (gap << shift for shift in range(ways.bit_length() - 1))
    lines = [
        f"const Index way = item / {gap} % {ways};",
        f"const Item result = item / {gap * ways} * {gap} + item % {gap};",
        *unravel("result", at[:axis] + at[axis + 1 :], others),
        f"{kind} total = {literal(start)};",
        f"if (result < {results}) " + braced(along, [*body, take_in(f"v{value}")]),
        *(take_in(f"__shfl_xor_sync(~0u, total, {distance})") for distance in distances),
        f"if (result < {results} && way == 0) {element(view, at)} = total;",
    ]
    return Text(each_item(items, lines), items)
