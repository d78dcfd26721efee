"""Each elementwise operation as vector code. exp, log and tanh are inline: libm is scalar."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from bpxp.jit.cpu.ir import Value

_LN2_HIGH = 355 / 512  # so few bits that a product with any exponent is exact
_LN2_LOW = -2.1219444005469058277e-4  # log 2 less the above

# A minimax fit of tanh(x) / x in x², within 2e-8 on [0, 9].
_TANH_ABOVE = (1.0, 0.1338398, 0.0034989961, 2.0661266e-05, 1.3419826e-08)
_TANH_BELOW = (1.0, 0.467173, 0.025890207, 0.00032910387, 7.804731e-07)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for c in coefficients[-2::-1]:
        total = total * x + c
    return total


def _clip(x: Value, low: float, high: float) -> Value:
    """NaN passes through."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _bits(x: Value) -> Value:
    return x.cast("bitcast", np.dtype(f"i{x.dtype.itemsize}"))


def _power_of_two(n: Value, dtype: np.dtype) -> Value:
    info = np.finfo(dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).cast("bitcast", dtype)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """The integer n and the small q with exp(x) = 2^n (1 + q)."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # adding it rounds to a whole number
    shifted = x * (1 / math.log(2)) + shift
    n = shifted - shift
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = [1 / math.factorial(k) for k in range(2, 8 if x.dtype.itemsize == 4 else 14)]
    return _bits(shifted) - _bits(x.like(shift)), _polynomial(r, series) * (r * r) + r


def exp(x: Value) -> Value:
    limit = 1.2 * math.log(np.finfo(x.dtype).max)  # well past overflow and underflow
    n, q = _split_exp(_clip(x, -limit, limit))
    half = n >> 1  # 2^n itself may be out of range
    return (q + 1) * _power_of_two(half, x.dtype) * _power_of_two(n - half, x.dtype)


def _small_expm1(x: Value) -> Value:
    """exp(x) - 1 for |x| <= 40, and that of ±40 beyond."""
    n, q = _split_exp(_clip(x, -40, 40))
    scale = _power_of_two(n, x.dtype)
    return scale * q + (scale - 1)


def expm1(x: Value) -> Value:
    return (x > 40).select(exp(x), _small_expm1(x))


def tanh(x: Value) -> Value:
    if x.dtype.itemsize == 8:
        e = _small_expm1(x + x)
        return e / (e + 2)
    square = x * x
    square = (square > 82).select(82, square)
    return _clip(x * _polynomial(square, _TANH_ABOVE) / _polynomial(square, _TANH_BELOW), -1, 1)


def log(x: Value) -> Value:
    """x = 2^n m with m near 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    digits = np.finfo(x.dtype).nmant
    exponent = (_bits(x) - _bits(x.like(math.sqrt(0.5)))) >> digits
    m = (_bits(x) - (exponent << digits)).cast("bitcast", x.dtype)
    n, s = exponent.astype(x.dtype), (m - 1) / (m + 1)
    series = [2 / (2 * k + 1) for k in range(5 if x.dtype.itemsize == 4 else 11)]
    result = n * _LN2_HIGH + (s * _polynomial(s * s, series) + n * _LN2_LOW)
    result = (x < math.inf).select(result, x)
    return (x < 0).select(math.nan, x.equal(0).select(-math.inf, result))


def log1p(x: Value) -> Value:
    """The second term puts back what rounding took from 1 + x."""
    u = x + 1
    return log(u) + ((u > 0) & (u < 2)).select((x - (u - 1)) / u, 0)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "remainder": operator.mod,
    "negative": lambda x: x * -1,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Value.equal,
    "not_equal": Value.not_equal,
    "where": Value.select,
    "bitcast": _bits,
    "abs": _intrinsic("fabs"),
    **{f.__name__: f for f in (exp, expm1, tanh, log, log1p)},
    **{
        name: _intrinsic(name)
        for name in ("sqrt", "floor", "ceil", "pow", "sin", "cos", "tan", "atan", "sinh", "cosh")
    },
}
REDUCTIONS: dict[str, tuple[float, Callable[[Value, Value], Value]]] = {
    "sum": (0.0, operator.add),
    "max": (-math.inf, lambda a, b: ((b > a) | b.not_equal(b)).select(b, a)),
}
