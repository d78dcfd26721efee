"""One step of back-propagation in a 2-2-2 network, number by number.

The weights, inputs and targets are those of Matt Mazur's "A Step by Step Backpropagation Example"
(2015), so each figure can be checked against it. There the biases stay fixed; here they learn too.
"""

import numpy as np

import bpxp

np.set_printoptions(precision=9)
net = bpxp.Network([2, 2, 2], "sigmoid", output="sigmoid", loss="squared", dtype="float64")
net.weights = [  # a row for each unit: its bias, and then its weights
    [[0.35, 0.15, 0.20], [0.35, 0.25, 0.30]],
    [[0.60, 0.40, 0.45], [0.60, 0.50, 0.55]],
]
bpxp.plot.network(net).figure.savefig("network.png")

net.forward([[0.05, 0.10]])
for name, layer in zip(("hidden", "output"), net.layers, strict=True):
    print(f"{name} sums, z = W a + b:       ", layer.sums[0])
    print(f"{name} activations, a = f(z):   ", layer.activations[0])

print(f"error, the sum of (a - t)² / 2:   {net.backward([[0.01, 0.99]]):.9f}")
hidden, output = net.layers
print("output deltas, (a - t) a (1 - a):", output.deltas[0])
print("hidden deltas, (W'δ) a (1 - a):  ", hidden.deltas[0])
print("gradients, δ times [1, a of the layer before]:", *net.gradients, sep="\n")

net.update(bpxp.SGD(0.5, momentum=0))
print("new weights, W - 0.5 gradient:", *net.weights, sep="\n")
