"""Steering a test's jobs down one of the compiled GPU paths, on a card or on the stand-in."""

import os
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import pytest

from bpxp.jit.cuda import graph, program, resident
from bpxp.jit.cuda.card import Card

ON_STAND_IN = os.environ.get("BPXP_HOST_CUPY") == "1"
if os.environ.get("BPXP_BACKENDS"):
    HAS_CUPY = "cupy" in os.environ["BPXP_BACKENDS"]
else:
    HAS_CUPY = bool(find_spec("cupy")) and import_module("cupy").is_available()
if os.environ.get("BPXP_NO_POOL"):  # so that a sanitizer knows where each array ends
    import_module("cupy").cuda.set_allocator(None)

needs_cupy = pytest.mark.skipif(not HAS_CUPY, reason="no GPU: see nox -s host_cupy")
stand_in_only = pytest.mark.skipif(not ON_STAND_IN, reason="it looks inside the stand-in")

# Small shapes reach every path on a card that claims less shared memory than it has.
SHARED_BYTES = {"resident": None, "cramped": 7 << 10, "graph": 0}


@cache
def card_for(path):
    card = Card(import_module("cupy"), 0)
    if ON_STAND_IN:
        card.processors = 4  # so that a few rows are enough for thread blocks to take turns
    if SHARED_BYTES[path] is not None:
        card.shared_bytes = SHARED_BYTES[path]
    return card


@contextmanager
def compiling(path):
    """Send compiled jobs down this path. Yields the code of each call that is made."""
    used, plain = [], program.CudaProgram._compile

    def noting(*args, **options):
        used.append((compiled := plain(*args, **options)).code)
        return compiled

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "card", lambda index: card_for(path))
        patch.setattr(program.CudaProgram, "_compile", noting)
        if path == "graph":  # and small kernels reach cuBLAS, whole grids and several blocks
            patch.setattr(graph, "_SMALL_LOOP", 100)
            patch.setattr(graph, "_SMALL_PRODUCT", 100)
            patch.setattr(graph, "_REALIGN_ABOVE", 100)
            patch.setattr(program, "_MOST_ROWS", 256)
        if os.environ.get("BPXP_SANITIZE"):  # whose threads are real, and slow
            patch.setattr(resident, "THREADS", 128)
            patch.setattr(graph, "THREADS", 64)
        yield used
