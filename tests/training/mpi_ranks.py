"""What each rank runs in test_mpi.py: python mpi_ranks.py SCENARIO FOLDER."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
from helpers import curve, flat, regressor
from mpi4py import MPI

import bpxp

comm, (scenario, folder) = MPI.COMM_WORLD, sys.argv[1:]
x, y = curve(400, 3, 2)
weight = np.linspace(0, 2, 400)
mine = slice(*[0, 7, 150, 400][comm.rank : comm.rank + 2]) if comm.size == 3 else slice(None)
shard, held_out = (x[mine], y[mine], weight[mine]), tuple(a[mine] for a in curve(400, 3, 2, seed=1))
checkpoint = Path(folder, "checkpoint.bpxp")


def report(**results):
    np.savez(Path(folder, f"{scenario}-{comm.rank}-of-{comm.size}"), **results)


def optimizers():
    results = {}
    for kind in (
        "LevenbergMarquardt",
        "BayesianLM",
        "LBFGS",
        "SCG",
        "Rprop",
        "AdaptiveGD",
        "SGD",
        "Adam",
    ):
        net = regressor([3, 5, 2], n_networks=2)
        optimizer = getattr(bpxp, kind)()
        history = net.train(shard, optimizer, 8, "full", l2=0.1, validation=held_out, comm=comm)
        results[kind] = np.concatenate([flat(net.weights), *history.loss, *history.validation_loss])
    report(**results)


def batches():
    net, calls = regressor([3, 8, 2]), []
    history = net.train(
        shard, bpxp.Adam(0.02), 30, 8, dropout=0.01, callback=calls.append, progress=True, comm=comm
    )
    timed = net.train(shard, bpxp.SGD(0), 10**9, 8, time_limit=0.2, comm=comm)
    report(w=flat(net.weights), loss=history.loss, calls=len(calls), timed=len(timed))


def resumable(die_at=None):
    def die(net):
        if net.epoch == die_at:
            os.kill(victim, signal.SIGKILL)
            signal.pause()

    victim = comm.bcast(os.getpid(), root=1)
    net = bpxp.load(checkpoint) if checkpoint.exists() else regressor([3, 8, 2])
    began, optimizer = net.epoch, bpxp.Adam(0.02, schedule="cosine")
    callbacks = [bpxp.Checkpoint(checkpoint), die]
    net.train(shard, optimizer, 10 - began, 16, validation=held_out, callback=callbacks, comm=comm)
    report(w=flat(net.weights), began=began)


def killed():
    resumable(die_at=4)


def bad_labels():
    labels = np.full(len(shard[0]), 7 if comm.rank == 2 else 0)
    bpxp.Network([3, 2]).train((shard[0], labels), comm=comm)


def nan_before_training():
    shard[0][0, 0] = np.nan if comm.rank == 1 else 0
    data = bpxp.Dataset(*shard)
    regressor([3, 2]).train(data, comm=comm)


def failing_callback():
    regressor([3, 2]).train(shard, callback=lambda net: 1 / 0, comm=comm)


def other_seeds():
    regressor([3, 2], seed=comm.rank).train(shard, comm=comm)


def other_networks():
    regressor([3, 2], n_networks=1 + comm.rank).train(shard, comm=comm)


globals()[scenario]()
