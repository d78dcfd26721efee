"""Levenberg-Marquardt beside torch-levenberg-marquardt, every optimiser's time to a low error,
and working memory against the number of rows.

python benchmarks/second_order.py [iteration] [short] [curves] [memory]
"""

import math
import sys
import time
import tracemalloc
import warnings

import numpy as np
from common import alone, best_of, header, row, seconds
from peers import Workload, with_jax

import bpxp

PROBLEMS = [((8, 10, 1), 1000), ((8, 30, 30, 1), 5000), ((10, 40, 6), 3000), ((401, 10, 2), 60)]
SHORT_PROBLEMS = [
    *[((1, 10, 1), 100), ((3, 8, 1), 300), ((6, 14, 1), 800), ((13, 20, 1), 500)],
    *[((4, 12, 12, 1), 2000), ((11, 25, 20, 1), 4000), ((20, 30, 1), 10_000)],
    *[((7, 18, 3), 1200), ((9, 16, 12, 5), 900), ((120, 8, 1), 80)],
]
ITERATIONS, SHORT_RUN = 10, 6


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


def torch_trainer(weights, device="cpu"):
    """The peer's model, from these weights, and what trains it."""
    import torch
    import torch_levenberg_marquardt as lm

    layers = [torch.nn.Linear(w.shape[1] - 1, len(w), dtype=torch.float64) for w in weights]
    for layer, w in zip(layers, weights, strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(w[:, 1:]), torch.tensor(w[:, 0])
    model = torch.nn.Sequential(*[m for layer in layers for m in (layer, torch.nn.Tanh())][:-1])
    loss = lm.loss.MSELoss()
    return model, lm.training.LevenbergMarquardtModule(
        model.to(device), loss, solve_method="cholesky"
    )


def torch_iterations(sizes, rows, device="cpu"):
    import torch

    x, y, net = problem(sizes, rows)
    x, y = torch.from_numpy(x).to(device), torch.from_numpy(y).to(device)

    def run():
        model, trainer = torch_trainer(net.weights, device)
        taken = seconds(lambda: [trainer.training_step(x, y) for _ in range(ITERATIONS)])
        return taken / ITERATIONS, ((model(x) - y) ** 2).mean().item()

    return min(run() for _ in range(3))


def short_run(library, sizes, rows):
    """Seconds to construct a network and take a few steps, once compiled; and the error left."""
    x, y, start = problem(sizes, rows)

    def ours():
        net = bpxp.Network(sizes, output="linear", dtype="float64")
        return 2 * net.train((x, y), bpxp.LevenbergMarquardt(), SHORT_RUN).loss[-1] / sizes[-1]

    def theirs():
        import torch

        (_, trainer), data = torch_trainer(start.weights), [torch.from_numpy(a) for a in (x, y)]
        return [trainer.training_step(*data) for _ in range(SHORT_RUN)][-1][1].item()

    run = ours if library == "bpxp" else theirs
    return best_of(run, 5), run()


def short():
    header("Sizes", "Rows", "bpxp, ms", "torch-levenberg-marquardt, ms", "Ratio", "Errors")
    for sizes, rows in SHORT_PROBLEMS:
        ours, theirs = (alone(short_run, library, sizes, rows) for library in ("bpxp", "torch"))
        times = ours[0] * 1e3, theirs[0] * 1e3, f"{theirs[0] / ours[0]:.1f}x"
        row(["-".join(map(str, sizes)), rows, *times, f"{ours[1]:.2g}, {theirs[1]:.2g}"])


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
    for name in sys.argv[1:] or ("iteration", "short", "curves", "memory"):
        globals()[name]()
