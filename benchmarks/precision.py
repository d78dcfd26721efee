"""precision="bfloat16": a step beside the peers at either precision, and what it costs in accuracy.

python benchmarks/precision.py [speed] [learning]
"""

import runpy
import sys
from pathlib import Path

import numpy as np
from common import alone, header, row
from peers import STANDARD
from training import measure

from bpxp.jit.cpu.target import host

PRECISIONS = {"float32": None, "bfloat16": "bfloat16"}
SEEDS = 3


def speed():
    if not host().has_bfloat16:
        print("This processor has no bfloat16 instructions, so there is no speed to measure.")
        return
    runs = [(library, name) for library in ("bpxp", "JAX", "PyTorch") for name in PRECISIONS]
    header("Workload", *(f"{library}, {name}" for library, name in runs), "Ratio")
    for work in STANDARD[2:]:
        times = [
            alone(measure, library, work._replace(precision=PRECISIONS[name]))[0] * 1e6
            for library, name in runs
        ]
        row([work.name, *times, f"{min(times[2:]) / times[1]:.1f}x"])


def accuracies(precision):
    """On a processor without the instructions, the eager path does the rounding."""
    example = runpy.run_path(Path(__file__).parents[1] / "examples/fashion_mnist.py")
    training, testing = (example["read"](example["DEBIAN"], part) for part in ("train", "t10k"))
    options = {"precision": precision, "jit": not precision or host().has_bfloat16}
    return [example["train"](*training, seed=s, **options).test(testing) for s in range(SEEDS)]


def learning():
    header("Fashion-MNIST", "Mean test accuracy", "Each seed's")
    for name, precision in PRECISIONS.items():
        each = alone(accuracies, precision)
        row([name, f"{np.mean(each):.2%}", ", ".join(f"{a:.2%}" for a in each)])


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "learning"):
        globals()[part]()
