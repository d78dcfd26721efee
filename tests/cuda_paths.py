"""The compiled GPU paths for a test: on the card if there is one, and otherwise on a stand-in."""

import os
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import pytest

from bpxp.jit import Engine
from bpxp.jit.cuda import graph, program, resident
from bpxp.jit.cuda.card import Card
from bpxp.training.prediction import Predictor

if os.environ.get("BPXP_BACKENDS"):
    ON_GPU = "cupy" in os.environ["BPXP_BACKENDS"]
else:
    ON_GPU = bool(find_spec("cupy")) and import_module("cupy").is_available()
BACKEND = "cupy" if ON_GPU else "numpy"
if os.environ.get("BPXP_NO_POOL"):  # so that compute-sanitizer knows where each array ends
    import_module("cupy").cuda.set_allocator(None)

# Small shapes reach every path on a card that claims less shared memory than it has.
SHARED_BYTES = {"resident": None, "cramped": 6 << 10, "graph": 0}


@cache
def card_for(path):
    card = Card(import_module("cupy"), 0) if ON_GPU else import_module("cuda_host").HostCard()
    if SHARED_BYTES[path] is not None:
        card.shared_bytes = SHARED_BYTES[path]
    return card


@contextmanager
def compiling(path, tf32=False):
    """Send compiled jobs down this path. Yields the code of each call that is made."""
    card, plain, used = card_for(path), Engine.program, []

    def choose(engine, job):
        return program.CudaProgram(job, card, tf32) if engine.compiled else plain(engine, job)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "program", choose)
        patch.setattr(Predictor, "few", lambda *args: None)  # a short cut for the CPU's code alone
        for kind in (program.Resident, program.Graph):
            patch.setattr(kind, "run", _noting(kind.run, used))
        if path == "graph":  # and small kernels reach cuBLAS, whole grids and several blocks
            patch.setattr(graph, "_SMALL_LOOP", 100)
            patch.setattr(graph, "_SMALL_PRODUCT", 100)
            patch.setattr(graph, "_REALIGN_ABOVE", 100)
            patch.setattr(program, "_MOST_ROWS", 256)
        if os.environ.get("BPXP_SANITIZE"):  # whose threads are real, and slow
            patch.setattr(resident, "THREADS", 128)
            patch.setattr(graph, "THREADS", 64)
        yield used


def _noting(run, used):
    return lambda code, call: used.append(code) or run(code, call)
