"""Fit a noisy curve with a network far too large for it, with and without Bayesian decay."""

import numpy as np

import bpxp

rng = np.random.default_rng(0)
x, grid = np.linspace(-1, 1, 80), np.linspace(-1, 1, 1000)
noisy = bpxp.Dataset(x, np.sin(5 * x) + rng.normal(0, 0.1, x.size))
truth = bpxp.Dataset(grid, np.sin(5 * grid))

for optimizer in (bpxp.LevenbergMarquardt(), bpxp.BayesianLM()):
    net = bpxp.Network([1, 20, 1], output="linear", init="nguyen-widrow", dtype="float64")
    history = net.train(noisy, optimizer, epochs=200)
    print(f"{type(optimizer).__name__}: {net.test(truth) ** 0.5:.3f} from the true curve")
print(f"Effective parameters: {history.curves['effective_parameters'][-1]:.0f} of 61")
