"""Train 784-128-10 on Fashion-MNIST (Xiao, Rasul and Vollgraf 2017).

python examples/fashion_mnist.py [FOLDER] [--backend cupy] [--rows N]

FOLDER holds the four .gz files. By default it is where Debian's dataset-fashion-mnist puts them.
"""

import argparse
import gzip
import sys
import time
from pathlib import Path

import numpy as np

import bpxp

DEBIAN = "/usr/share/datasets/fashion-mnist"


def read(folder, part):
    """Images as rows of 784 numbers from 0 to 1, and their labels."""
    files = [Path(folder, f"{part}-{kind}-ubyte.gz") for kind in ("images-idx3", "labels-idx1")]
    if not all(file.exists() for file in files):
        sys.exit(f"No Fashion-MNIST in {folder}. Install dataset-fashion-mnist, or name a folder.")
    images, labels = (np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8) for file in files)
    return images[16:].reshape(-1, 784) / np.float32(255), labels[8:]


def train(x, y, **options):
    net = bpxp.Network([784, 128, 10], activation="relu", **options)
    optimizer = bpxp.Adam(lr=0.002, schedule="cosine")
    net.train(bpxp.Dataset(x, y), optimizer, epochs=20, batch_size=128, dropout=0.1)
    return net


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", nargs="?", default=DEBIAN)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--rows", type=int, help="train on the first so many")
    args = parser.parse_args()
    (x, y), testing = read(args.folder, "train"), read(args.folder, "t10k")
    began = time.perf_counter()
    net = train(x[: args.rows], y[: args.rows], backend=args.backend)
    print(f"Trained in {time.perf_counter() - began:.1f} s; test accuracy {net.test(testing):.1%}")
