"""Products of lower precision. Only their operands are rounded: the sums stay in float32."""

from typing import Any, Literal

from bpxp.backend import Array, Backend, Namespace
from bpxp.jit.record import Node, Recorder

type Precision = Literal["bfloat16", "tf32"] | None

_TENSOR_CORES_FROM = 80  # the first compute capability that has either
_SPLITTER = 2.0**16 + 1  # float32 has 16 more bits of mantissa than bfloat16
_HUGE, _SHRINK = 2.0**100, 2.0**-32  # above the first, times _SPLITTER might overflow
_NAN_BITS = 0x7FC00000


def unsuited(precision: Precision, backend: Backend, compiled: bool) -> str | None:
    """Why products cannot have this precision here, and what to do; or None if they can."""
    if precision is None:
        return None
    if precision not in ("bfloat16", "tf32"):
        return f"precision must be 'bfloat16', 'tf32' or None, not {precision!r}."
    if backend.dtype_name != "float32":
        return f"precision={precision!r} is for dtype='float32', not float64. Give one of the two."
    if precision == "tf32" and not (backend.is_gpu and compiled):
        return "precision='tf32' is for compiled code on a GPU. Use 'bfloat16', or leave it unset."
    if backend.is_gpu and compiled and int(backend.device.compute_capability) < _TENSOR_CORES_FROM:
        return (
            f"precision={precision!r} needs compute capability 8.0, which {backend.name} lacks. "
            "Leave it unset."
        )
    return None


class RoundingNamespace:
    """A namespace whose `matmul` rounds its operands to bfloat16: the eager reference."""

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)

    def matmul(self, a: Array, b: Array) -> Array:
        return self._xp.matmul(rounded(a, self._xp), rounded(b, self._xp))


def rounded(x: Array, xp: Namespace) -> Array:
    """The nearest bfloat16, ties to even, by Veltkamp's splitting: the Array API has no bits."""
    huge = xp.abs(x) > _HUGE
    small = xp.where(huge, x * _SHRINK, x)
    spread = small * _SPLITTER
    high = spread - (spread - small)
    return xp.where(xp.isinf(x), x, xp.where(huge, high / _SHRINK, high))


class Tf32Recorder(Recorder):
    """The tensor cores round these operands themselves."""

    precision = "tf32"


class Bfloat16Recorder(Recorder):
    """Each operand is rounded and stored once, as its processor wants it. See `stored`."""

    precision = "bfloat16"

    def __init__(self) -> None:
        super().__init__()
        self._stored: dict[tuple[Node, int], Node] = {}

    def operand(self, x: Node, axis: int) -> Node:
        if x.transposed:  # it is rounded in the order in which it lies
            return self.operand(x.mT, -1 if axis == -2 else -2).mT
        key = x, self.stored_axis(axis)
        if key not in self._stored:
            self._stored[key] = self.stored(*key)
        return self._stored[key]

    def stored_axis(self, summed: int) -> int:
        """Products that sum along different axes share a stored operand if this is the same."""
        return summed

    def stored(self, x: Node, axis: int) -> Node:
        raise NotImplementedError

    def bits(self, x: Node) -> Node:
        """An int32 whose upper half is the nearest bfloat16, ties to even."""
        bits = self.node("bitcast", [x], x.shape, self.int32)
        return self.where(x != x, _NAN_BITS, bits + 0x7FFF + ((bits >> 16) & 1))
