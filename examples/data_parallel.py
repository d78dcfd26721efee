"""Levenberg-Marquardt on rows spread over MPI ranks. Run it again to resume from its checkpoint.

OMP_NUM_THREADS=1 mpiexec -n 2 python examples/data_parallel.py
"""

from pathlib import Path

import numpy as np
from mpi4py import MPI

import bpxp

comm, path = MPI.COMM_WORLD, Path("data_parallel.bpxp")
x = np.random.default_rng(comm.rank).uniform(-1, 1, (20_000, 4))  # each rank has its own rows
shard = bpxp.Dataset(x, np.exp(-np.sum(x**2, axis=1)))

net = bpxp.load(path) if path.exists() else bpxp.Network([4, 16, 1], dtype="float64")
save = bpxp.Checkpoint(path)
net.train(shard, bpxp.LevenbergMarquardt(), epochs=30 - net.epoch, callback=save, comm=comm)
if comm.rank == 0:
    print(f"{comm.size} ranks, {net.epoch} epochs: mean squared error {net.test(shard):.2e}")
