"""A namespace whose arrays compute nothing, and remember how they were made."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
FLOATING = (
    *("divide", "pow", "abs", "sqrt", "floor", "ceil", "exp", "expm1", "log", "log1p"),
    *("tanh", "sin", "cos", "tan", "atan", "sinh", "cosh"),
)
ELEMENTWISE = (
    *COMPARISONS,
    *FLOATING,
    *("add", "subtract", "multiply", "remainder", "negative"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
)
_ORIGIN = np.zeros(1, np.int8)


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Node, *other: Any) -> Any:
        return getattr(self.xp, name)(*((*other, self) if reflected else (self, *other)))

    return method


class Node:
    """One recorded value.

    `op` is an elementwise function, or one of: input and data (arrays given or fixed), const (a
    number), view, take, copy, bitcast, transpose, concat, matmul, sum, max. A *weak* node stands
    for a Python number: it takes the dtype of the array that it meets.
    """

    __array_ufunc__ = None  # so that NumPy's functions refuse it, and its scalars defer to it
    device = None

    def __init__(
        self,
        xp: Recorder,
        op: str,
        args: tuple[Node, ...],
        shape: tuple[int, ...],
        dtype: np.dtype,
        detail: Any,
        weak: bool,
    ) -> None:
        self.xp, self.op, self.args, self.detail = xp, op, args, detail
        self.shape, self.dtype, self.weak = shape, dtype, weak
        self.ndim, self.size = len(shape), math.prod(shape)

    def __bool__(self) -> bool:
        raise TypeError("it branches on a value, which needs xp.where")

    def __pos__(self) -> Node:
        return self

    def __getitem__(self, key: Any) -> Node:
        key = key if isinstance(key, tuple) else (key,)
        return self.xp.view(self, lambda a: a[key if ... in key else (*key, ...)])

    @property
    def mT(self) -> Node:
        return self.xp.view(self, np.matrix_transpose)

    @property
    def transposed(self) -> bool:
        """Whether it is a view whose columns, and not its rows, lie along memory."""
        return self.op == "view" and self.ndim > 1 and self.detail[1][-2] == 1 != self.detail[1][-1]

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __xor__ = _operator("bitwise_or"), _operator("bitwise_xor")
    __lshift__ = _operator("bitwise_left_shift")
    __rlshift__ = _operator("bitwise_left_shift", True)
    __rshift__ = _operator("bitwise_right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __abs__ = _operator("negative"), _operator("abs")
    __mod__, __matmul__ = _operator("remainder"), _operator("matmul")
    __invert__ = _operator("logical_not")
    __hash__ = object.__hash__


def layout(shape: Sequence[int], offset: int = 0, strides: Sequence[int] | None = None) -> Any:
    """A NumPy array that is never read. With one-byte items, it does our stride arithmetic."""
    if strides is None:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return as_strided(as_strided(_ORIGIN, (offset + 1,), (1,))[offset:], shape, strides)


def placement(array: np.ndarray) -> tuple[int, tuple[int, ...]]:
    """The offset and strides of a view of a `layout`, in items."""
    strides = tuple(s if n > 1 else 0 for n, s in zip(array.shape, array.strides, strict=True))
    return array.ctypes.data - _ORIGIN.ctypes.data, strides


class Recorder:
    """The part of the Array API that can be compiled. Equal expressions are recorded once."""

    int32, float32, float64 = np.dtype("int32"), np.dtype("float32"), np.dtype("float64")
    pi, e, inf, nan, finfo = math.pi, math.e, math.inf, math.nan, np.finfo
    precision: str | None = None  # of the products, if it is less than their dtype's

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Any, Node] = {}

    def __getattr__(self, name: str) -> Callable[..., Node]:
        if name not in ELEMENTWISE:
            raise AttributeError(f"the compiler has no xp.{name}")
        return partial(self.elementwise, name)

    def node(
        self,
        op: str,
        args: Sequence[Node],
        shape: Sequence[int],
        dtype: Any,
        detail: Any = None,
        weak: bool = False,
    ) -> Node:
        key = op, tuple(map(id, args)), tuple(shape), np.dtype(dtype), detail, weak
        if key not in self._known:
            self._known[key] = Node(self, op, tuple(args), *key[2:])
            self.nodes.append(self._known[key])
        return self._known[key]

    # Making arrays

    def full(self, shape: Sequence[int], value: Any, *, dtype: Any, device: None = None) -> Node:
        return self.node("const", (), shape, dtype, np.dtype(dtype).type(value).item())

    def full_like(self, x: Node, value: Any) -> Node:
        return self.full(x.shape, value, dtype=x.dtype)

    def zeros_like(self, x: Node) -> Node:
        return self.full(x.shape, 0, dtype=x.dtype)

    def ones_like(self, x: Node) -> Node:
        return self.full(x.shape, 1, dtype=x.dtype)

    def asarray(self, x: Any, *, dtype: Any = None, device: None = None) -> Node:
        if isinstance(x, Node):
            return self.astype(x, dtype or x.dtype)
        x = np.asarray(x, dtype)
        return self.node("data", (), x.shape, x.dtype, x.tobytes())

    def arange(self, stop: int, *, dtype: Any, device: None = None) -> Node:
        return self.asarray(np.arange(stop, dtype=dtype))

    def eye(self, n: int, *, dtype: Any, device: None = None) -> Node:
        return self.asarray(np.eye(n, dtype=dtype))

    # Elementwise

    def elementwise(self, op: str, *operands: Any) -> Node:
        args = [self._along_rows(x) for x in self._promote(operands, floating=op in FLOATING)]
        shape = np.broadcast_shapes(*(x.shape for x in args))
        if op == "add" and args[0].dtype == bool:
            op = "bitwise_or"
        if op == "remainder" and args[0].dtype.kind == "f":  # it has the divisor's sign
            return args[0] - self.floor(args[0] / args[1]) * args[1]
        if op == "multiply":
            for x, y in (args, args[::-1]):
                if y.op == "const" and y.detail == 1 and x.shape == shape:
                    return x
        dtype = bool if op in COMPARISONS else args[0].dtype
        return self.node(op, args, shape, dtype, weak=all(map(_is_weak, operands)))

    def _promote(self, operands: Sequence[Any], floating: bool = False) -> list[Node]:
        """The operands as nodes of one dtype, by NumPy's rules."""
        kinds = [
            (x.dtype.type(0).item() if x.weak else x.dtype) if isinstance(x, Node) else x
            for x in (x.item() if isinstance(x, np.generic) else x for x in operands)
        ]
        dtype = np.result_type(*kinds, *[0.0] * floating)
        if dtype.kind == "i" and all(map(_is_weak, operands)):
            dtype = self.int32
        return [
            self.astype(x, dtype) if isinstance(x, Node) else self.full((), x, dtype=dtype)
            for x in operands
        ]

    def _along_rows(self, x: Node) -> Node:
        """x, transposed in memory first if a loop along its rows would jump about."""
        if x.op == "view" and x.detail[1][-1:] > (1,) and 1 in x.detail[1]:
            return self.node("transpose", [x], x.shape, x.dtype)
        return x

    def astype(self, x: Node, dtype: Any, *, copy: bool = True) -> Node:
        return x if x.dtype == dtype else self.node("astype", [x], x.shape, dtype)

    def copy(self, x: Node) -> Node:
        """A node of its own, never shared, that can be given a place of its own."""
        return self.node("copy", [x], x.shape, x.dtype, len(self.nodes))

    def where(self, condition: Node, x: Any, y: Any) -> Node:
        args = [condition, *self._promote([x, y])]
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        return self.node("where", args, shape, args[1].dtype)

    def power(self, x: Any, exponent: Any) -> Node:
        if not isinstance(exponent, Node) and exponent in range(1, 9):
            return reduce(self.multiply, [x] * int(exponent))
        return self.pow(x, exponent)

    def square(self, x: Node) -> Node:
        return x * x

    def maximum(self, x: Any, y: Any) -> Node:
        return self.where((x > y) | (x != x), x, y)  # NaN wins, from either side

    def minimum(self, x: Any, y: Any) -> Node:
        return self.where((x < y) | (x != x), x, y)

    def clip(self, x: Node, min: Any = None, max: Any = None) -> Node:
        x = x if min is None else self.maximum(x, min)
        return x if max is None else self.minimum(x, max)

    def sign(self, x: Node) -> Node:
        return self.where(x > 0, 1, self.where(x < 0, -1, x))

    def logaddexp(self, x: Any, y: Any) -> Node:
        return self.maximum(x, y) + self.log1p(self.exp(-abs(x - y)))

    def reciprocal(self, x: Node) -> Node:
        return 1 / x

    def isnan(self, x: Node) -> Node:
        return x != x

    def isinf(self, x: Node) -> Node:
        return abs(x) == math.inf

    def logical_not(self, x: Node) -> Node:
        return x ^ True

    def logical_and(self, x: Node, y: Node) -> Node:
        return x & y

    def logical_or(self, x: Node, y: Node) -> Node:
        return x | y

    # Rearranging

    def view(self, x: Node, rearrange: Callable[[np.ndarray], np.ndarray]) -> Node:
        """x's memory seen as NumPy would see it after `rearrange`."""
        base, place = (x.args[0], x.detail) if x.op == "view" else (x, ())
        seen = rearrange(layout(x.shape, *place))
        if base.op == "const":
            return self.full(seen.shape, base.detail, dtype=x.dtype)
        if seen.shape == base.shape and placement(seen) == placement(layout(base.shape)):
            return base
        return self.node("view", [base], seen.shape, x.dtype, placement(seen), x.weak)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        try:
            return self.view(x, lambda a: np.reshape(a, shape, copy=False))
        except ValueError:  # these strides cannot express the new shape
            return self.view(self.copy(x), lambda a: np.reshape(a, shape, copy=False))

    def permute_dims(self, x: Node, axes: Sequence[int]) -> Node:
        return self.view(x, lambda a: np.permute_dims(a, axes))

    def broadcast_to(self, x: Node, shape: Sequence[int]) -> Node:
        return self.view(x, lambda a: np.broadcast_to(a, shape))

    def take(self, x: Node, indices: Node, *, axis: int) -> Node:
        """The indices must be within range, and not negative: nothing checks them."""
        axis %= x.ndim
        shape = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
        return self.node("take", [x, indices], shape, x.dtype, axis)

    def concat(self, arrays: Sequence[Node], *, axis: int) -> Node:
        shape = list(arrays[0].shape)
        shape[axis] = sum(x.shape[axis] for x in arrays)
        parts = [self.copy(x) for x in self._promote(arrays)]
        return self.node("concat", parts, shape, parts[0].dtype, axis % len(shape))

    def padded(self, x: Node, width: int) -> Node:
        """x, stored in rows of `width` items. The rest of each row is never written or read."""
        rows = self.node("concat", [self.copy(x)], (*x.shape[:-1], width), x.dtype, x.ndim - 1)
        return rows[..., : x.shape[-1]]

    # Contracting

    def operand(self, x: Node, axis: int) -> Node:
        """x as a product that sums along this axis, -1 or -2, is to read it."""
        return x

    def matmul(self, a: Node, b: Node) -> Node:
        a, b = self._promote([a, b])
        if a.shape[-1] == 1 and self.precision != "bfloat16":
            return a * b
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        operands = self.operand(a, -1), self.operand(b, -2)
        return self.node("matmul", operands, shape, a.dtype, self.precision)

    def sum(self, x: Node, *, axis: int, keepdims: bool = False) -> Node:
        return self._reduce("sum", x, axis % x.ndim, keepdims)

    def max(self, x: Node, *, axis: int, keepdims: bool = False) -> Node:
        return self._reduce("max", x, axis % x.ndim, keepdims)

    def _reduce(self, op: str, x: Node, axis: int, keepdims: bool) -> Node:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        if x.shape[axis] > 1:
            x = self.node(op, [x], (*before, 1, *after), x.dtype, axis)
        return x if keepdims else self.reshape(x, (*before, *after))


def _is_weak(x: Any) -> bool:
    return not isinstance(x, Node) or x.weak
