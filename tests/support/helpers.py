"""Small problems, and an independent textbook network to check against."""

import os

import numpy as np

import bpxp
from bpxp.backend import to_numpy


def examples(usual):
    """How many cases Hypothesis draws. Under an emulator, BPXP_EXAMPLES asks for fewer."""
    return min(usual, int(os.environ.get("BPXP_EXAMPLES", usual)))


def flat(layers):
    """A network's `weights` or `gradients` as one host vector."""
    return np.concatenate([to_numpy(layer).ravel() for layer in layers])


def set_flat(net, vector):
    shapes = [tuple(layer.shape) for layer in net.weights]
    parts = np.split(vector, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    net.weights = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def classes(n=50, inputs=4, labels=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, inputs))
    return x, (x @ np.random.default_rng(99).standard_normal((inputs, labels))).argmax(axis=1)


def curve(n=50, inputs=2, outputs=1, seed=0):
    x = np.random.default_rng(seed).uniform(-1, 1, (n, inputs))
    return x, np.sin(x @ np.random.default_rng(99).uniform(1, 2, (inputs, outputs)))


def regressor(sizes=(2, 6, 1), **options):
    return bpxp.Network(sizes, **{"output": "linear", "dtype": "float64"} | options)


class Textbook:
    """The classic softmax network, with samples in rows and a leading 1 on each layer's input."""

    def __init__(self, weights, activation):
        self.weights = [to_numpy(w).astype(float) for w in weights]
        self.velocity = [np.zeros_like(w) for w in self.weights]
        self.tanh = activation == "tanh"

    def forward(self, x):
        self.inputs = []
        for w in self.weights:
            self.inputs.append(np.column_stack([np.ones(len(x)), x]))
            z = self.inputs[-1] @ w.T
            x = np.tanh(z) if self.tanh else 1 / (1 + np.exp(-z))
        e = np.exp(z - z.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    def step(self, x, labels, lr, momentum, l2, nominal):
        y = self.forward(x)
        z = np.eye(y.shape[1])[labels]
        delta = y - z
        for w, v, a in reversed(list(zip(self.weights, self.velocity, self.inputs, strict=True))):
            gradient = delta.T @ a / len(x)
            gradient[:, 1:] += l2 * w[:, 1:] / nominal
            delta = (delta @ w * (1 - a * a if self.tanh else a * (1 - a)))[:, 1:]
            v[:] = momentum * v - lr * gradient
            w += v
        return -np.sum(z * np.log(y)) / len(x)


def bfloat16(x):
    """The nearest numbers of 8 significant bits, ties to even."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)
