"""The forward and backward pass (Rumelhart, Hinton and Williams 1986)."""

from collections.abc import Sequence
from typing import NamedTuple

from bpxp.backend import Array, Namespace
from bpxp.nn.model import Model


class Layer(NamedTuple):
    """What the forward pass leaves for the backward one."""

    weights: Array  # W, without the bias
    inputs: Array
    z: Array  # W inputs + b
    a: Array  # f(z)
    mask: Array | None  # dropout's factor on a: 0, or 1 / (1 - rate)


def affine(layer: Array, inputs: Array, xp: Namespace) -> Array:
    """W inputs + b, for a layer [b W]."""
    return xp.matmul(layer[..., 1:], inputs) + layer[..., :1]


def forward(
    model: Model, w: Array, x: Array, xp: Namespace, dropout: Sequence[Array] = ()
) -> list[Layer]:
    """Every layer's values for the samples x. `dropout` has a factor for each hidden layer."""
    layers = []
    for i, (layer, f) in enumerate(zip(model.split(w, xp), model.activations, strict=True)):
        z = affine(layer, x, xp)
        a = f.forward(z, xp)
        mask = dropout[i] if i < len(dropout) else None
        layers.append(Layer(layer[..., 1:], x, z, a, mask))
        x = a if mask is None else a * mask
    return layers


def loss_input(model: Model, layers: Sequence[Layer]) -> Array:
    """What the loss is a function of: the last z if it absorbs the activation, else the output."""
    return layers[-1].z if model.loss.link else layers[-1].a


def backward(model: Model, layers: Sequence[Layer], delta: Array, xp: Namespace) -> list[Array]:
    """Every layer's dL/dz, from the derivative of L by the `loss_input`."""
    if not model.loss.link:
        delta = model.output.backward(layers[-1].z, layers[-1].a, delta, xp)
    deltas = [delta]
    for i in reversed(range(len(model.hidden))):
        delta = xp.matmul(layers[i + 1].weights.mT, delta)
        if layers[i].mask is not None:
            delta = delta * layers[i].mask
        delta = model.hidden[i].backward(layers[i].z, layers[i].a, delta, xp)
        deltas.append(delta)
    return deltas[::-1]


def weight_gradient(
    model: Model, layers: Sequence[Layer], deltas: Sequence[Array], xp: Namespace
) -> Array:
    """dL/d[b W] = delta [1 inputs'], summed over samples, as flat vectors."""
    blocks = []
    for layer, delta in zip(layers, deltas, strict=True):
        by_bias = xp.sum(delta, axis=-1, keepdims=True)
        blocks.append(xp.concat([by_bias, xp.matmul(delta, layer.inputs.mT)], axis=-1))
    return model.join(blocks, xp)


def loss(model: Model, layers: Sequence[Layer], t: Array, weight: Array, xp: Namespace) -> Array:
    """The weighted sum of the loss over outputs and samples, shape (networks, 1)."""
    terms = weight * model.loss.value(loss_input(model, layers), t, xp)
    return xp.sum(xp.sum(terms, axis=-2), axis=-1, keepdims=True)


def loss_and_gradient(
    model: Model, layers: Sequence[Layer], t: Array, weight: Array, xp: Namespace
) -> tuple[Array, Array]:
    """`loss`, and its derivative by the flat weights."""
    value = loss(model, layers, t, weight, xp)
    deltas = backward(
        model, layers, model.loss.gradient(loss_input(model, layers), t, weight, xp), xp
    )
    return value, weight_gradient(model, layers, deltas, xp)


def penalised(gradient: Array, w: Array, decay: Array, not_bias: Array, xp: Namespace) -> Array:
    """The gradient with that of the penalty decay |W|² / 2, which spares the biases."""
    return gradient + decay * xp.where(not_bias, w, 0.0)


def input_jacobian(model: Model, layers: Sequence[Layer], xp: Namespace) -> Array:
    """dy/dx, (networks, samples, outputs, inputs): a backward pass for each output, all at once."""
    last = layers[-1]
    unit = xp.eye(model.sizes[-1], dtype=last.a.dtype, device=last.a.device)[:, None, :, None]
    delta = unit * xp.ones_like(last.a)
    if model.loss.link:
        delta = model.output.backward(last.z, last.a, delta, xp)
    by_input = xp.matmul(layers[0].weights.mT, backward(model, layers, delta, xp)[0])
    return xp.permute_dims(by_input, (1, 3, 0, 2))
