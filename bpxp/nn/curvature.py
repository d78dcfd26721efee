"""The Gauss-Newton matrix G = J'J, from the layers' structure and without forming J.

J has a row for each sample q and output k. Within layer l that row is the outer product of the
layer's delta D_l[k, :, q] and its input a_l[:, q], with a leading 1.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from bpxp.backend import Array, Namespace
from bpxp.nn.model import Model
from bpxp.nn.propagation import Layer, affine, backward, loss_input, weight_gradient


class Jacobian(NamedTuple):
    """J in factors, scaled so that J'J is the curvature and J'r the gradient."""

    layers: Sequence[Layer]
    deltas: Sequence[Array]  # each (outputs, networks, units, samples)
    residuals: Array  # r: (networks, outputs, samples)


def jacobian(
    model: Model, layers: Sequence[Layer], t: Array, weight: Array, xp: Namespace
) -> Jacobian:
    """One backward pass for each output, all at once along a leading axis."""
    u, loss = loss_input(model, layers), model.loss
    root = xp.sqrt(loss.curvature(u, t, weight, xp))
    unit = xp.eye(model.sizes[-1], dtype=u.dtype, device=u.device)[:, None, :, None]
    seeds = _by_output(root, xp) * loss.directions(u, unit, xp)
    residuals = loss.gradient(u, t, weight, xp) / xp.where(root > 0, root, 1.0)
    return Jacobian(layers, backward(model, layers, seeds, xp), residuals)


def _by_output(values: Array, xp: Namespace) -> Array:
    """(networks, outputs, samples) as (outputs, networks, 1, samples), to go with the deltas."""
    return xp.permute_dims(values, (1, 0, 2))[:, :, None, :]


# With more residuals than weights: the weights x weights matrix.


def pairs(model: Model, xp: Namespace) -> list[Array]:
    """For each layer in turn, the index pairs i <= j of its units, and then of its inputs."""
    sizes = [n for fan_in, fan_out in model.fans for n in (fan_out, 1 + fan_in)]
    return [xp.stack(xp.nonzero(xp.triu(xp.ones((n, n), dtype=xp.bool)))) for n in sizes]


def pair_sums(j: Jacobian, upper: Sequence[Array], xp: Namespace) -> Array:
    """Each distinct entry of G once, (networks, entries). `upper` is from `pairs`.

    The entry for weight (i, p) of layer l and weight (j, r) of layer m is

        sum over q of (sum over k of D_l[k, i, q] D_m[k, j, q]) a_l[p, q] a_m[r, q]

    so a block of G is one matrix product, whose cost does not depend on the number of outputs.
    Within a layer both factors are symmetric, and a quarter of the entries is enough.
    """
    inputs = [
        xp.concat([xp.ones_like(x[:, :1, :]), x], axis=1)
        for x in (layer.inputs for layer in j.layers)
    ]
    blocks = []
    for first, second in combinations_with_replacement(range(len(inputs)), 2):
        if first == second:
            d = xp.sum(_own_products(j.deltas[first], upper[2 * first], xp), axis=0)
            a = _own_products(inputs[first], upper[2 * first + 1], xp)
        else:
            d = _flat(xp.sum(_products(j.deltas[first], j.deltas[second]), axis=0), xp)
            a = _flat(_products(inputs[first], inputs[second]), xp)
        blocks.append(xp.reshape(xp.matmul(d, a.mT), (d.shape[0], -1)))
    return xp.concat(blocks, axis=1)


def _products(a: Array, b: Array) -> Array:
    return a[..., :, None, :] * b[..., None, :, :]


def _flat(products: Array, xp: Namespace) -> Array:
    return xp.reshape(products, (products.shape[0], -1, products.shape[-1]))


def _own_products(a: Array, upper: Array, xp: Namespace) -> Array:
    return xp.take(a, upper[0, :], axis=a.ndim - 2) * xp.take(a, upper[1, :], axis=a.ndim - 2)


def pair_positions(model: Model, xp: Namespace) -> Array:
    """Where each entry of G, (weights, weights), lies among the `pair_sums`."""
    shapes = [(fan_out, 1 + fan_in) for fan_in, fan_out in model.fans]
    blocks, start = {}, 0
    for first, second in combinations_with_replacement(range(len(shapes)), 2):
        d, a = (
            _pair_numbers(n, m, first == second, xp)
            for n, m in zip(shapes[first], shapes[second], strict=True)
        )
        across = int(a[-1, -1]) + 1
        block = (start + across * d)[:, None, :, None] + a[None, :, None, :]
        blocks[first, second] = block = xp.reshape(block, (d.shape[0] * a.shape[0], -1))
        blocks[second, first] = block.T
        start = int(block[-1, -1]) + 1
    layers = range(len(shapes))
    return xp.concat([xp.concat([blocks[i, j] for j in layers], axis=1) for i in layers], axis=0)


def _pair_numbers(n: int, m: int, symmetric: bool, xp: Namespace) -> Array:
    i, j = xp.arange(n)[:, None], xp.arange(m)
    if not symmetric:
        return i * m + j
    i, j = xp.minimum(i, j), xp.maximum(i, j)
    return i * n - i * (i + 1) // 2 + j


# With fewer residuals than weights: the residuals x residuals matrix.


def kernels(j: Jacobian, xp: Namespace) -> tuple[Array, Array]:
    """J J' over the biases, the sum of D_l' D_l; and over the rest, of (D_l' D_l) * (a_l' a_l)."""
    k, outputs, n = j.residuals.shape
    of_biases = of_weights = 0.0
    for layer, delta in zip(j.layers, j.deltas, strict=True):
        d = xp.reshape(xp.permute_dims(delta, (1, 2, 0, 3)), (k, -1, outputs * n))
        dd = xp.reshape(xp.matmul(d.mT, d), (k, outputs, n, outputs, n))
        aa = xp.matmul(layer.inputs.mT, layer.inputs)
        of_biases, of_weights = of_biases + dd, of_weights + dd * aa[:, None, :, None, :]
    shape = (k, outputs * n, outputs * n)
    return xp.reshape(of_biases, shape), xp.reshape(of_weights, shape)


def times(model: Model, j: Jacobian, v: Array, xp: Namespace) -> Array:
    """J v, shaped like the residuals."""
    parts = zip(model.split(v, xp), j.layers, j.deltas, strict=True)
    total = sum(xp.sum(d * affine(part, layer.inputs, xp), axis=2) for part, layer, d in parts)
    return xp.permute_dims(total, (1, 0, 2))


def transpose_times(model: Model, j: Jacobian, r: Array, xp: Namespace) -> Array:
    """J' r, as flat vectors."""
    deltas = [xp.sum(delta * _by_output(r, xp), axis=0) for delta in j.deltas]
    return weight_gradient(model, j.layers, deltas, xp)
