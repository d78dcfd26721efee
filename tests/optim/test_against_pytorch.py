"""A hundred steps beside PyTorch's autograd and optimisers. `nox -s torch` runs this file."""

import os

import numpy as np
import pytest
from helpers import classes, flat
from numpy.testing import assert_allclose

import bpxp
from bpxp.backend import to_numpy

if "torch" in os.environ.get("BPXP_BACKENDS", ""):
    import torch
else:
    torch = pytest.importorskip("torch")

PAIRS = {
    "sgd": (bpxp.SGD(0.05, 0.9), lambda p: torch.optim.SGD(p, 0.05, 0.9)),
    "nesterov": (bpxp.SGD(0.05, 0.9, True), lambda p: torch.optim.SGD(p, 0.05, 0.9, nesterov=True)),
    "adam": (bpxp.Adam(0.01), lambda p: torch.optim.Adam(p, 0.01)),
    "adamw": (
        bpxp.Adam(0.01, 0.8, 0.95, 1e-6, weight_decay=0.3),
        lambda p: torch.optim.AdamW(
            [{"params": p[::2], "weight_decay": 0}, {"params": p[1::2]}],
            0.01,
            (0.8, 0.95),
            1e-6,
            0.3,
        ),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_hundred_steps(place, name):
    x, y = classes(100)
    net = bpxp.Network([4, 9, 6, 3], dtype="float64", **place)
    layers = [to_numpy(w) for w in net.weights]
    parameters = [torch.tensor(p, requires_grad=True) for w in layers for p in (w[:, 0], w[:, 1:])]
    ours, theirs = PAIRS[name][0], PAIRS[name][1](parameters)

    net.train((x, y), ours, epochs=20, batch_size=20, shuffle=False, l2=0.1)
    for rows in np.tile(np.arange(100), 20).reshape(100, 20):
        a = torch.tensor(x[rows])
        for b, w in zip(parameters[::2], parameters[1::2], strict=True):
            a = torch.tanh(z := a @ w.T + b)
        penalty = sum((w**2).sum() for w in parameters[1::2]) * 0.1 / (2 * 20)
        theirs.zero_grad()
        (torch.nn.functional.cross_entropy(z, torch.tensor(y[rows])) + penalty).backward()
        theirs.step()
    expected = [
        np.column_stack([b.data, w.data])
        for b, w in zip(parameters[::2], parameters[1::2], strict=True)
    ]
    assert_allclose(flat(net.weights), flat(expected), rtol=0, atol=1e-9)
