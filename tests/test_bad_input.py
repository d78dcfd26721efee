"""Each mistake gets an error that names its cause, before any generated code runs."""

from importlib.util import find_spec

import numpy as np
import pytest
from helpers import classes, flat
from numpy.testing import assert_array_equal

import bpxp
from bpxp import Dataset, Network
from bpxp.jit.cpu.program import CpuProgram

X, Y = classes(10)


def spoilt(value, array=X):
    array = array.astype(float)
    array[(7, 2)[: array.ndim]] = value
    return array


CONSTRUCTION = {
    "sizes must list": lambda: Network([4]),
    "whole number of at least 1, not 0": lambda: Network([4, 0, 3]),
    "whole number of at least 1, not 2.5": lambda: Network([4, 2.5, 3]),
    "Unknown activation 'tahn'. Did you mean 'tanh'": lambda: Network([4, 3], "tahn"),
    "Unknown output": lambda: Network([4, 3], output="max"),
    "Unknown loss": lambda: Network([4, 3], loss="hinge"),
    "Unknown init": lambda: Network([4, 3], init="zeros"),
    "Unknown backend 'cuda'.*'cupy'": lambda: Network([4, 3], backend="cuda"),
    "no device 'cuda'.*backend='cupy'": lambda: Network([4, 3], device="cuda"),
    "dtype must be": lambda: Network([4, 3], dtype="float16"),
    "softmax over one output": lambda: Network([4, 1], output="softmax"),
    "needs output='exp'": lambda: Network([4, 1], output="linear", loss="poisson"),
    "one for each hidden layer": lambda: Network([4, 3, 3], ["tanh", "relu"]),
    "seed must be a whole": lambda: Network([4, 3], seed=-1),
    "no compiler": lambda: Network([4, 3], backend="array_api_strict", jit=True),
    "GB free.*smaller layers": lambda: Network([10**6, 10**6, 3]),
    "GB free.*fewer networks": lambda: Network([4, 3], n_networks=10**12),
    r"Adam's lr must be a number in \[0, inf\), not nan": lambda: bpxp.Adam(float("nan")),
    "momentum": lambda: bpxp.SGD(nesterov=True),
    "Unknown schedule": lambda: bpxp.SGD(schedule="linear"),
    r"q must be a number in \(0, 1\), not 90": lambda: bpxp.Quantile(90),
}
USE = {
    "x holds NaN at row 7, column 2": lambda net: net.train((spoilt(np.nan), Y)),
    "x holds infinity at row 7": lambda net: net.predict(spoilt(np.inf)),
    "y holds NaN at row 7": lambda net: net.train((X, spoilt(np.nan, Y))),
    "beyond float32": lambda net: net.train((spoilt(1e300), Y)),
    "x reaches -1e.300": lambda net: net.predict(spoilt(-1e300)),
    "masked": lambda net: net.predict(np.ma.masked_greater(X, 0)),
    "transpose.*fits": lambda net: net.train((X.T, Y)),
    "Its transpose fits": lambda net: net.predict(X.T),
    "single sample": lambda net: net.predict(X[0]),
    r"shape \(10, 3\) but the network takes 4": lambda net: net.train((X[:, :3], Y)),
    "flattens images": lambda net: net.train((X.reshape(10, 2, 2), Y)),
    "x has 10 rows but y has 9": lambda net: net.train((X, Y[:9])),
    "no rows": lambda net: net.train((X[:0], Y[:0])),
    "x has no rows": lambda net: net.predict(X[:0]),
    "from 0 to 2, but y runs from 1 to 3": lambda net: net.train((X, Y + 1)),
    "y runs from -1": lambda net: net.test((X, Y - 1)),
    "whole numbers.*output='linear'": lambda net: net.train((X, Y / 2)),
    "y has 2 columns but the network has 3": lambda net: net.train((X, X[:, :2])),
    "targets from 0 to 1": lambda net: net.train((X, X[:, :3])),
    "sum to 1.*output='sigmoid'": lambda net: net.train((X, X[:, :3] > 0)),
    "real numbers.*MLPClassifier": lambda net: net.train((X, Y.astype(str))),
    "rectangular": lambda net: net.predict([[1, 2, 3, 4], [1]]),
    "complex128": lambda net: net.predict(X * 1j),
    "must not be negative": lambda net: net.train((X, Y, -np.ones(10))),
    "nor zero for every row": lambda net: net.train((X, Y, np.zeros(10))),
    "weight has 2 columns": lambda net: net.train((X, Y, np.ones((10, 2)))),
    "row numbers from 0 to 9": lambda net: net.train(Dataset(X, Y, rows=[[0, 10]])),
    "is for 2 networks": lambda net: net.train(Dataset(X, Y, rows=[[0], [1]])),
    "takes 4 inputs": lambda net: net.train((X, Y), validation=(X[:, :2], Y)),
    "Expected a bpxp.Dataset": lambda net: net.train(X, Y),
    "or a tuple .x, y., not float": lambda net: net.train((X, Y), validation=0.2),
    "a tuple .x, y., not ndarray": lambda net: net.train((X, Y), validation=X),
    "such as bpxp.Adam": lambda net: net.train((X, Y), "adam"),
    "optimizer must be": lambda net: net.train((X, Y), bpxp.LevenbergMarquardt),
    "batch_size must be": lambda net: net.train((X, Y), batch_size=0),
    "epochs must be": lambda net: net.train((X, Y), epochs=-1),
    "l2 must be": lambda net: net.train((X, Y), l2=-1),
    "dropout must be": lambda net: net.train((X, Y), dropout=1),
    "takes no batch_size": lambda net: net.train((X, Y), bpxp.LBFGS(), batch_size=4),
    "takes no dropout": lambda net: net.train((X, Y), bpxp.SCG(), dropout=0.1),
    "needs a patience": lambda net: net.train((X, Y), min_delta=0.1),
    "callback must be": lambda net: net.train((X, Y), callback="log"),
    "used up after one epoch": lambda net: net.train(Dataset(iter([(X, Y)]))),
    "combine must be": lambda net: net.predict(X, "median"),
    "Call forward": lambda net: net.backward(Y),
    "no gradient yet": lambda net: net.update(bpxp.SGD()),
    "Use train for the rest": lambda net: net.update(bpxp.LBFGS()),
    r"must have shapes \[\(5, 5\), \(3, 6\)\]": lambda net: setattr(net, "weights", [X, X]),
    "weights holds NaN": lambda net: net.weights.__setitem__(0, np.full((5, 5), np.nan)),
}
ERRORS = (ValueError, TypeError, RuntimeError, MemoryError)


@pytest.mark.parametrize("message", CONSTRUCTION)
def test_construction(message):
    with pytest.raises(ERRORS, match=message):
        CONSTRUCTION[message]()


@pytest.mark.parametrize("message", USE)
def test_use_leaves_the_network_as_it_was(place, message, monkeypatch):
    monkeypatch.setattr(CpuProgram, "_call", lambda *args: pytest.fail("generated code ran"))
    net = Network([4, 5, 3], **place)
    before = flat(net.weights)
    with pytest.raises(ERRORS, match=message):
        USE[message](net)
    assert_array_equal(flat(net.weights), before)
    assert (net.epoch, net.history) == (0, None)


def test_a_missing_gpu_is_named():
    with pytest.raises((ImportError, RuntimeError, ValueError), match="GPU"):
        Network([4, 3], backend="cupy:99" if find_spec("cupy") else "cupy")


@pytest.mark.parametrize(
    "value", [lambda z, xp: np.tanh(z), lambda z, xp: z if z > 0 else 0, lambda z, xp: xp.erf(z)]
)
def test_an_activation_that_cannot_be_compiled_says_what_to_do(value):
    net = Network([4, 5, 3], bpxp.Activation(value, lambda z, a, xp: a))
    with pytest.raises(TypeError, match=r"xp.*jit=False"):
        net.train((X, Y))


def test_a_kinked_loss_is_refused_by_levenberg_marquardt():
    with pytest.raises(ValueError, match=r"no curvature.*huber"):
        Network([4, 1], loss="absolute").train((X, Y), bpxp.LevenbergMarquardt())
