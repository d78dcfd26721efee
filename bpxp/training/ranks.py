"""The one place where MPI processes meet. A lone process has no one to meet."""

import atexit
import hashlib
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bpxp.backend import Backend, to_numpy
from bpxp.common.tree import flatten, unflatten


@atexit.register
def _end_a_failed_job() -> None:
    """A rank that dies of an exception outside `train`, as on bad data, must end the others too."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and hasattr(sys, "last_value") and mpi.Is_initialized() and not mpi.Is_finalized():
        Ranks(mpi.COMM_WORLD).abort()


class Ranks:
    def __init__(self, comm: Any = None) -> None:
        if comm is not None and not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be an mpi4py communicator, not {comm!r}.")
        self.comm = comm if comm is not None and comm.size > 1 else None
        self.rank: int = 0 if self.comm is None else comm.rank

    def sum[T](self, tree: T, backend: Backend | None = None) -> T:
        """Each leaf summed over the ranks, as arrays of `backend`, or else of the host."""
        if self.comm is None:
            return tree
        leaves, structure = flatten(tree)
        parts = [to_numpy(leaf) for leaf in leaves]
        own = np.concatenate([part.ravel() for part in parts])
        total = np.empty_like(own)
        self.comm.Allreduce(own, total)
        sums = np.split(total, np.cumsum([part.size for part in parts[:-1]], dtype=int))
        sums = [flat.reshape(part.shape) for flat, part in zip(sums, parts, strict=True)]
        return unflatten(structure, map(backend.asarray, sums) if backend else sums)

    def any(self, condition: bool) -> bool:
        return bool(self.sum(int(condition)))

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        return [value] if self.comm is None else self.comm.allgather(value)

    def check_same(self, *settings: Any) -> None:
        """Ranks that began differently would drift apart, or wait for each other for ever."""
        if self.comm is None:
            return
        leaves = flatten(settings)[0]
        digest = hashlib.sha256(b"".join(to_numpy(leaf).tobytes() for leaf in leaves)).digest()
        if len(set(self.gather((digest, *(type(s).__name__ for s in settings))))) > 1:
            raise ValueError(
                "The ranks differ in their network or settings. Give each the same sizes, seed, "
                "optimiser, epochs and stopping rules, and a validation shard to all or none."
            )

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """End the whole job on an exception, as the other ranks would wait for ever."""
        try:
            yield
        except BaseException:
            if self.comm is not None:
                print(f"Rank {self.comm.rank} failed:\n{traceback.format_exc()}", file=sys.stderr)
            self.abort()
            raise

    def abort(self) -> None:
        if self.comm is not None:
            sys.stderr.flush()
            time.sleep(0.1)  # for the launcher to pass on what was written
            self.comm.Abort(1)
