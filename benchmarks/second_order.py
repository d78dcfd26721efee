"""Levenberg-Marquardt beside torch-levenberg-marquardt, every optimiser's time to a low error,
and working memory against the number of rows.

python benchmarks/second_order.py [iteration] [curves] [memory]
"""

import math
import sys
import time
import tracemalloc
import warnings
from itertools import pairwise

import numpy as np
from common import alone, header, row, seconds
from peers import Workload, with_jax

import bpxp

PROBLEMS = [((8, 10, 1), 1000), ((8, 30, 30, 1), 5000), ((10, 40, 6), 3000), ((401, 10, 2), 60)]
ITERATIONS = 10


def problem(sizes, rows):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, sizes[0]))
    y = np.sin(2 * x @ rng.standard_normal((sizes[0], sizes[-1])) / sizes[0] ** 0.5)
    return x, y, bpxp.Network(sizes, output="linear", dtype="float64")


def our_iterations(sizes, rows, device="cpu"):
    x, y, net = problem(sizes, rows)
    net = net.to("cupy", jit=True) if device == "cuda" else net
    x, y = map(net.backend.asarray, (x, y))
    data, optimizer = bpxp.Dataset(x, y), bpxp.LevenbergMarquardt(min_gradient=0)
    start = net.weights

    def run():
        net.weights = start
        return seconds(lambda: net.train(data, optimizer, ITERATIONS)) / net.history.epochs

    first, *rest = (run() for _ in range(4))
    return min(rest), net.test(data), (first - min(rest)) * net.history.epochs


def torch_iterations(sizes, rows, device="cpu"):
    import torch
    import torch_levenberg_marquardt as lm

    x, y, net = problem(sizes, rows)
    x, y = torch.from_numpy(x).to(device), torch.from_numpy(y).to(device)

    def run():
        layers = [torch.nn.Linear(a, b, dtype=torch.float64) for a, b in pairwise(sizes)]
        for layer, w in zip(layers, net.weights, strict=True):
            layer.weight.data, layer.bias.data = torch.tensor(w[:, 1:]), torch.tensor(w[:, 0])
        model = torch.nn.Sequential(*[m for layer in layers for m in (layer, torch.nn.Tanh())][:-1])
        trainer = lm.training.LevenbergMarquardtModule(
            model.to(device), lm.loss.MSELoss(), solve_method="cholesky"
        )
        taken = seconds(lambda: [trainer.training_step(x, y) for _ in range(ITERATIONS)])
        return taken / ITERATIONS, ((model(x) - y) ** 2).mean().item()

    return min(run() for _ in range(3))


def iteration():
    header(
        "Sizes",
        "Rows",
        "bpxp, ms",
        "torch-levenberg-marquardt, ms",
        "Ratio",
        "Compile, s",
        "Mean squared error: bpxp, peer",
    )
    for sizes, rows in PROBLEMS:
        ours, error, compiling = alone(our_iterations, sizes, rows)
        theirs, their_error = alone(torch_iterations, sizes, rows)
        name, errors = "-".join(map(str, sizes)), f"{error:.2g}, {their_error:.2g}"
        row(
            [
                name,
                rows,
                ours * 1e3,
                theirs * 1e3,
                f"{theirs / ours:.1f}x",
                f"{compiling:.2f}",
                errors,
            ]
        )


CURVES = {
    "sinc": ((1, 12, 1), lambda x: np.sinc(3 * x[:, 0])),
    "ripple": ((2, 20, 1), lambda x: np.sin(3 * x[:, 0]) * np.cos(2 * x[:, 1])),
    "Gaussian": ((3, 24, 1), lambda x: np.exp(-np.sum(x**2, axis=1))),
}
GOAL, LIMIT = 1e-5, 10  # a mean squared error, and the seconds allowed to reach it
OPTIMIZERS = ("LevenbergMarquardt", "BayesianLM", "LBFGS", "SCG", "Rprop", "AdaptiveGD", "Adam")


def time_to_goal(curve, method):
    """Seconds, without compiling; infinite if the goal was not reached."""
    sizes, function = CURVES[curve]
    work = Workload(curve, sizes, 32, 512, "float64")
    x = np.random.default_rng(0).uniform(-1, 1, (work.rows, sizes[0]))
    y = function(x)[:, None]
    if method in OPTIMIZERS:
        for epochs in (2, 10**9):
            net, began = work.network(), time.perf_counter()
            history = net.train(
                (x, y), getattr(bpxp, method)(), epochs, goal=GOAL / 2, time_limit=LIMIT
            )
        return time.perf_counter() - began if history.stop is bpxp.Stop.GOAL else math.inf
    if method == "JAX Adam":
        (train, weights), net, taken = with_jax(work, x, y), work.network(), 0.0
        train(100)
        while taken < LIMIT:
            taken += seconds(lambda: train(100))
            net.weights = weights()
            if net.test((x, y)) <= GOAL:
                return taken
        return math.inf
    from sklearn.neural_network import MLPRegressor

    warnings.simplefilter("ignore")
    for iterations in np.geomspace(50, 50_000, 25).astype(int):  # it has no goal: search for one
        options = {"solver": "lbfgs", "alpha": 0, "tol": 0, "max_fun": 10**6, "random_state": 0}
        model = MLPRegressor("squared_error", sizes[1:-1], "tanh", max_iter=iterations, **options)
        taken = seconds(lambda: model.fit(x, y[:, 0]))  # noqa: B023 (called at once)
        if np.mean((model.predict(x) - y[:, 0]) ** 2) <= GOAL:
            return taken
    return math.inf


def curves():
    header(f"Milliseconds to an error of {GOAL:g}", *CURVES)
    for method in (*OPTIMIZERS, "scikit-learn L-BFGS", "JAX Adam"):
        times = [alone(time_to_goal, curve, method) for curve in CURVES]
        row([method, *(t * 1e3 if t < math.inf else "not reached" for t in times)])


def peak_megabytes(rows):
    x, y, net = problem((8, 20, 2), rows)
    net.train((x[:1000], y[:1000]), bpxp.LevenbergMarquardt(), 1)
    tracemalloc.start()
    net.train((x, y), bpxp.LevenbergMarquardt(), 2)
    return tracemalloc.get_traced_memory()[1] / 1e6


def memory():
    header("Rows of 8-20-2", "Peak MB allocated beyond the data")
    for rows in (100_000, 1_000_000):
        row([f"{rows:,}", alone(peak_megabytes, rows)])


if __name__ == "__main__":
    for name in sys.argv[1:] or ("iteration", "curves", "memory"):
        globals()[name]()
