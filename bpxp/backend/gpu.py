"""CuPy's cards: finding one, computing on it, and getting data there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

OLDEST_CUPY = 14  # earlier arrays have no .mT
# CuPy stages an upload in pinned memory, rounded up to a power of two and then kept for good.
# That lets a small one go without waiting, and would make a large one cost its size again.
_PINNED_AT_MOST = 1 << 20


def find(device: Any) -> Any:
    """The card of this number, or CuPy's current one for None."""
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise ImportError(
            "backend='cupy' needs CuPy and an NVIDIA GPU. Install bpxp with its cuda12 or cuda13 "
            "extra, or use backend='numpy'."
        ) from error
    if int(cupy.__version__.partition(".")[0]) < OLDEST_CUPY:
        raise ImportError(
            f"backend='cupy' needs CuPy {OLDEST_CUPY} or later, not {cupy.__version__}. Upgrade "
            "it, or use backend='numpy'."
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(
            f"backend='cupy' found no usable GPU ({error}). Check the driver with nvidia-smi, "
            "or use backend='numpy'."
        ) from error
    index = getattr(device, "id", device)
    if index is not None and index >= count:
        raise ValueError(f"There is no GPU {index}: use 'cupy:0' to 'cupy:{count - 1}'.")
    return cupy.cuda.Device(index)


@contextmanager
def active(index: int) -> Iterator[None]:
    cupy = import_module("cupy")
    try:
        with cupy.cuda.Device(index), np.errstate(all="ignore"):  # the host still casts and sums
            yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"GPU {index} ran out of memory. The network is unharmed: use a smaller batch, "
            "fewer networks, or Dataset(..., chunk_rows=...) to stream the data."
        ) from error


@cache
def total_bytes(index: int) -> int:
    return import_module("cupy").cuda.Device(index).mem_info[1]


def free_bytes(device: Any) -> int:
    return device.mem_info[0] + import_module("cupy").get_default_memory_pool().free_bytes()


def wait() -> None:
    """Return once the current stream's work is done."""
    import_module("cupy").cuda.get_current_stream().synchronize()


def upload(values: np.ndarray, index: int) -> Any:
    cupy = import_module("cupy")
    with cupy.cuda.Device(index):
        if values.nbytes <= _PINNED_AT_MOST:
            return cupy.asarray(values)
        array = cupy.empty(values.shape, values.dtype)
        array.set(values)  # the driver stages it, a piece at a time
        return array


def overlapped[T](uploads: Iterator[T], index: int) -> Iterator[T]:
    """The items, each uploaded on a second stream while the card works on the one before."""
    main, side = import_module("cupy").cuda.get_current_stream(), _upload_stream(index)
    in_use = None
    try:
        while True:
            with side:
                item = next(uploads, None)
            if item is None:
                return
            main.wait_event(side.record())
            # Dropping an item lets later uploads reuse its memory, so they wait for its work.
            side.wait_event(main.record())
            in_use = item
            yield in_use
    finally:
        side.wait_event(main.record())


@cache
def _upload_stream(index: int) -> Any:
    """One for each card, since CuPy's pool keeps memory apart for each stream."""
    cupy = import_module("cupy")
    with cupy.cuda.Device(index):
        return cupy.cuda.Stream(non_blocking=True)
