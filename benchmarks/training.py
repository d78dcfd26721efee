"""Microseconds a step of `Network.train`, beside JAX, PyTorch and scikit-learn.

python benchmarks/training.py [standard] [near] [many] [random] [--seed N] [--peers JAX ...]
"""

import argparse
import math

import numpy as np
from common import alone, header, row, seconds
from peers import LIBRARIES, Workload

import bpxp

SETS = {
    "standard": [
        Workload("tiny", (8, 16, 1), 32, 16_000),
        Workload("small", (16, 64, 64, 26), 64, 16_000),
        Workload("image", (784, 128, 10), 128, 25_600),
        Workload("wide", (784, 1024, 1024, 10), 512, 10_240),
    ],
    "near": [
        Workload("near tiny", (5, 20, 3), 24, 12_000),
        Workload("near tiny", (11, 13, 1), 50, 15_000),
        Workload("near small", (20, 50, 70, 12), 100, 15_000),
        Workload("near small", (13, 80, 48, 1), 48, 14_400),
        Workload("near image", (600, 100, 7), 100, 20_000),
        Workload("near image", (1000, 150, 20), 200, 20_000),
        Workload("near wide", (500, 1200, 900, 30), 400, 8_000),
    ],
    "many": [
        Workload("64 tiny", (8, 16, 1), 32, 6_400, networks=64),
        Workload("64 small", (16, 64, 64, 26), 64, 3_200, networks=64),
    ],
}


def random_workloads(seed, count=30):
    rng = np.random.default_rng(seed)

    def between(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    for _ in range(count):
        hidden = [between(4, 600) for _ in range(rng.integers(1, 4))]
        sizes = (between(1, 1000), *hidden, int(rng.choice([1, between(2, 50)])))
        work = Workload(
            "random", sizes, between(1, 8000), 0, rng.choice(["float32", "float64"]).item()
        )
        steps = min(between(1, 1000), max(1, int(2e10 / work.flops)))
        yield work._replace(rows=work.batch * max(steps, -(-50 // work.batch)))


def measure(library, work):
    """Seconds a step (best of three), the first call's extra seconds, and the loss reached."""
    x, y = work.data()
    train, weights = LIBRARIES[library](work, x, y)
    steps = work.rows // work.batch
    epochs = max(1, round(min(2e10 / work.flops, 2000 / work.networks) / steps))
    first, *rest = (seconds(lambda: train(epochs)) for _ in range(4))
    net = work.network(jit=False)
    net.weights = weights()
    net.forward(x[:5000])
    return min(rest) / (epochs * steps), first - min(rest), net.backward(y[:5000])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["standard", "near", "many"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", default=list(LIBRARIES)[1:])
    args = parser.parse_args()
    sets = SETS | {"random": random_workloads(args.seed)}
    print(f"bpxp {bpxp.__version__}")
    header(
        *("Workload", "Sizes", "Batch", "bpxp", *args.peers),
        *("Ratio", "GFLOP/s", "Compile, s", "Loss: bpxp, fastest peer"),
    )
    for work in (work for name in args.sets for work in sets[name]):
        step, compiling, loss = alone(measure, "bpxp", work)
        peers = {p: alone(measure, p, work) for p in args.peers if work.networks == 1 or p == "JAX"}
        fastest = min(peers.values(), default=(math.nan,) * 3)
        row(
            [
                work.name + ", float64" * (work.dtype == "float64"),
                "-".join(map(str, work.sizes)),
                f"{work.batch}" + f" of {work.rows}" * (work.name == "random"),
                step * 1e6,
                *(peers[p][0] * 1e6 if p in peers else "" for p in args.peers),
                f"{fastest[0] / step:.1f}x",
                work.flops / step / 1e9,
                f"{compiling:.2f}",
                f"{loss:.3g}, {fastest[2]:.3g}",
            ]
        )


if __name__ == "__main__":
    main()
