"""Microseconds a step of `Network.train`, beside JAX, PyTorch and scikit-learn.

python benchmarks/training.py [standard] [near] [many] [random] [--seed N] [--peers JAX ...]
"""

import argparse
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import alone, best_of, header, row, seconds
from peers import LIBRARIES, STANDARD, Workload

import bpxp
from bpxp.backend.processor import thread_count
from bpxp.jit.cpu import ir, target

SETS = {
    "standard": STANDARD,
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


def peak_flops():
    """The float32 rate of all cores, each doing nothing but independent multiply-adds."""
    cpu, module, single = target.host(), ir.Module(), np.dtype("float32")
    f, lanes, rounds = module.define("spin", ir.POINTER), cpu.vector_bytes // 4, 50_000_000
    sums = [f.args[0].plus(i * lanes, single).load(single, lanes) for i in range(12)]
    factor = sums[0]
    with f.loop(0, rounds, sums):
        sums[:] = [factor.intrinsic("fmuladd", factor, total) for total in sums]
    f.args[0].store(sum(sums[1:], sums[0]))
    code, cores = target.MachineCode(str(module), cpu), thread_count()
    with ThreadPoolExecutor(cores) as pool:
        memory = [bytes(12 * cpu.vector_bytes) for _ in range(cores)]
        taken = best_of(lambda: list(pool.map(code.function("spin"), memory)))
    return 2 * 12 * lanes * rounds * cores / taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["standard", "near", "many"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", default=list(LIBRARIES)[1:])
    args = parser.parse_args()
    sets = SETS | {"random": random_workloads(args.seed)}
    peak = alone(peak_flops)
    print(f"bpxp {bpxp.__version__}; peak rate {peak / 1e9:.0f} GFLOP/s in float32")
    header(
        *("Workload", "Sizes", "Batch", "bpxp", *args.peers),
        *("Ratio", "Of peak", "Compile, s", "Loss: bpxp, fastest peer"),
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
                f"{work.flops / step / peak * np.dtype(work.dtype).itemsize / 4:.0%}",
                f"{compiling:.2f}",
                f"{loss:.3g}, {fastest[2]:.3g}",
            ]
        )


if __name__ == "__main__":
    main()
