"""Activation functions, each beside its derivative."""

from collections.abc import Callable
from dataclasses import dataclass

from bpxp.backend import Array, Namespace


@dataclass(frozen=True, repr=False, eq=False)
class Activation:
    """An elementwise function and its derivative.

    Parameters
    ----------
    value : ``(z, xp) -> a``, written with operators and the functions of the namespace `xp`.
    slope : ``(z, a, xp) -> da/dz``. It is given both input and output, to use the cheaper.
    name : what messages and model files call it.
    active : s, where the function does its bending within [-s, s]. Nguyen-Widrow needs it.
    bounds : the range of the output, which Nguyen-Widrow takes as the next layer's input range.

    Examples
    --------
    >>> sine = Activation(lambda z, xp: xp.sin(z), lambda z, a, xp: xp.cos(z), name="sine")
    """

    value: Callable[[Array, Namespace], Array]
    slope: Callable[[Array, Array, Namespace], Array]
    name: str = "custom"
    active: float | None = None
    bounds: tuple[float, float] = (-1.0, 1.0)

    def forward(self, z: Array, xp: Namespace) -> Array:
        return xp.astype(self.value(z, xp), z.dtype, copy=False)

    def backward(self, z: Array, a: Array, delta: Array, xp: Namespace) -> Array:
        """The chain rule: from dL/da to dL/dz."""
        return xp.astype(delta * self.slope(z, a, xp), z.dtype, copy=False)

    def both_ways(self, z: Array, xp: Namespace) -> Array:
        return self.backward(z, self.forward(z, xp), z, xp)

    @property
    def is_built_in(self) -> bool:
        return ACTIVATIONS.get(self.name) is self

    def __repr__(self) -> str:
        return repr(self.name)

    def __reduce_ex__(self, protocol: object) -> str | tuple[object, ...]:
        if self.is_built_in:
            return self.name.upper()  # pickled by reference, as its lambdas cannot be
        return Activation, (self.value, self.slope, self.name, self.active, self.bounds)


@dataclass(frozen=True, repr=False)
class Softmax:
    """y = exp(z) / sum(exp(z)) over a layer's units. For the output layer only."""

    name = "softmax"
    active = None

    def value(self, z: Array, xp: Namespace) -> Array:
        e = xp.exp(z - xp.max(z, axis=-2, keepdims=True))
        return e * (1 / xp.sum(e, axis=-2, keepdims=True))

    forward = value

    def backward(self, z: Array, a: Array, delta: Array, xp: Namespace) -> Array:
        """The Jacobian is diag(y) - y y'."""
        return a * (delta - xp.sum(a * delta, axis=-2, keepdims=True))

    def __repr__(self) -> str:
        return repr(self.name)


def logistic(z: Array, xp: Namespace) -> Array:
    return 1 / (1 + xp.exp(-z))


TANH = Activation(lambda z, xp: xp.tanh(z), lambda z, a, xp: 1 - a * a, "tanh", active=2.0)
SIGMOID = Activation(logistic, lambda z, a, xp: a * (1 - a), "sigmoid", 4.0, bounds=(0.0, 1.0))
RELU = Activation(
    lambda z, xp: xp.where(z < 0, 0.0, z), lambda z, a, xp: xp.astype(a > 0, a.dtype), "relu"
)
LEAKY_RELU = Activation(
    lambda z, xp: xp.where(z < 0, 0.01 * z, z),
    lambda z, a, xp: xp.where(a > 0, xp.ones_like(a), 0.01),
    "leaky_relu",
)
SILU = Activation(
    lambda z, xp: z * logistic(z, xp), lambda z, a, xp: a + (1 - a) * logistic(z, xp), "silu"
)
LINEAR = Activation(lambda z, xp: z, lambda z, a, xp: 1.0, "linear")
EXP = Activation(lambda z, xp: xp.exp(z), lambda z, a, xp: a, "exp")
SQUARE = Activation(lambda z, xp: z * z, lambda z, a, xp: 2 * z, "square")
SOFTMAX = Softmax()

ACTIVATIONS = {f.name: f for f in (TANH, SIGMOID, RELU, LEAKY_RELU, SILU, LINEAR, EXP, SQUARE)}
ACTIVATIONS |= {"identity": LINEAR, "logistic": SIGMOID}
OUTPUTS: dict[str, Activation | Softmax] = {"softmax": SOFTMAX, **ACTIVATIONS}
