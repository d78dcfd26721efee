"""How Nguyen-Widrow tiles the input range, and what that does for a curve fit.

python examples/nguyen_widrow.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import bpxp

x = np.linspace(-1, 1, 200)
data = bpxp.Dataset(x, np.sin(9 * x) * np.exp(-x) / 2)
figure, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")

for i, init in enumerate(["nguyen-widrow", "xavier"]):
    net = bpxp.Network([1, 12, 1], output="linear", init=init, n_networks=9, seed=0)
    bias, slope = net.weights[0][0].T  # the first network's hidden layer
    axes[i].plot(x, np.tanh(np.outer(x, slope) + bias), color=f"C{i}", linewidth=1)
    axes[i].set(title=f"Hidden units at the start: {init}", xlabel="input")

    history = net.train(data, bpxp.Adam(lr=0.01), epochs=1000, batch_size=20)
    median = np.median(history.loss, axis=1)
    axes[2].loglog(np.arange(1, 1001), median, label=init, linewidth=1)
    print(f"{init}: median loss {median[99]:.1e} after 100 epochs, {median[-1]:.1e} after 1,000")

axes[2].set(title="Median loss of nine networks", xlabel="epoch")
axes[2].legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "nguyen_widrow.png", dpi=90)
