"""A dataset as one network needs it: checked against it, on its device, a block at a time."""

import mmap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, Backend, Namespace, namespace
from bpxp.data.arrays import check_inputs, check_range
from bpxp.data.dataset import Chunk, Dataset
from bpxp.data.survey import widths
from bpxp.jit import Block, Table
from bpxp.nn.activations import SIGMOID, SOFTMAX
from bpxp.nn.losses import BinaryCrossEntropy, CrossEntropy, Poisson
from bpxp.nn.model import Model

MEDIUM, LARGE = 30_000, 300_000  # weights that outgrow the nearest cache, and the next
_KEPT_AS_THEY_ARE = ("uint8", "int8", "uint16", "int16")
_SUM_TOLERANCE = 0.02  # for probabilities that were rounded to two places
_KEPT_DTYPES = set(map(np.dtype, _KEPT_AS_THEY_ARE))


class Tables(NamedTuple):
    x: Table
    t: Table  # one label a row, or a value for each output
    weight: Table | None
    rows: Table | None  # the rows to use: each network's own, end to end
    extra: Any = None  # whatever else a block function needs

    @classmethod
    def of(cls, chunk: Chunk, backend: Backend, extra: Any = None) -> Tables:
        x, t, weight, _ = chunk.map(lambda a: Table(on_device(a, backend)))
        rows = (
            None
            if chunk.rows is None
            else Table(backend.asarray(chunk.rows.reshape(-1, 1), "int32"))
        )
        return cls(x, t, weight, rows, extra)


class Batch(NamedTuple):
    """Samples in columns: (networks or 1, units, samples)."""

    x: Array
    t: Array
    weight: Array  # 0 for padding


def columns(table: Array, rows: Array, dtype: object, xp: Namespace) -> Array:
    """The (networks, samples) `rows` of a table, as (networks, table's columns, samples)."""
    picked = xp.take(table, xp.reshape(rows, (-1,)), axis=0)
    return xp.reshape(xp.astype(picked, dtype, copy=False), (*rows.shape, table.shape[1])).mT


def gather(
    model: Model, tables: Tables, offset: Array, block: Block, dtype: object, xp: Namespace
) -> Batch:
    """The samples of a block. `offset` is where each network's part of `tables.rows` begins."""
    rows = block.index
    if tables.rows is not None:
        rows = columns(tables.rows, offset + rows, xp.int32, xp)[:, 0, :]
    x, t = columns(tables.x, rows, dtype, xp), columns(tables.t, rows, dtype, xp)
    weight = xp.astype(block.real, dtype)[:, None, :]
    if tables.weight is not None:
        weight = weight * columns(tables.weight, rows, dtype, xp)
    if t.shape[1] < model.sizes[-1]:  # labels become one-hot columns
        t = xp.astype(t == xp.arange(model.sizes[-1], dtype=dtype, device=t.device)[:, None], dtype)
    elif tables.weight is not None:  # a target with no weight may be anything, NaN included
        t = xp.where(weight > 0, t, 0.0)
    return Batch(x, t, weight)


def block_size(model: Model, rows: int, batched: bool = False) -> int:
    """How many of `rows` to work on at once.

    Narrow layers' values then stay in the nearest cache, and wide layers' weights are used many
    times for each fetch. Other than for a batch it is a power of two, so that code is reused.
    """
    units, weights = sum(model.sizes), model.n_weights
    least = most = 256 if units <= 32 else 128 if units <= 64 else 64
    if weights >= MEDIUM:
        least, most = 64, 256 if weights < LARGE else 512
    if not batched:
        return min(most, max(least, 1 << (rows - 1).bit_length()))
    blocks = max(1, round(rows / most - 0.01))
    return rows if blocks == 1 else 16 * -(-rows // (16 * blocks))


def on_device(values: Array, backend: Backend) -> Array:
    """Small integers stay small, and are converted as they are read. The rest are converted now."""
    if backend.xp is np and isinstance(values, np.ndarray):
        return np.ascontiguousarray(values, None if values.dtype in _KEPT_DTYPES else backend.dtype)
    kind = str(values.dtype).rpartition(".")[2]
    keep = kind in _KEPT_AS_THEY_ARE and (kind, backend.module) != ("uint16", "torch")
    values = backend.asarray(values, kind if keep else None)
    return np.ascontiguousarray(values) if backend.xp is np else values


class Feed:
    def __init__(self, data: Dataset, model: Model, backend: Backend, networks: int) -> None:
        check_inputs((len(data), data.survey.widths[0]), model.sizes[0])
        check_range("x", *data.survey.ranges["x"], backend.dtype_name)
        check_targets(data, model, backend.dtype_name)
        if data.rows is not None and len(data.rows) != networks:
            raise ValueError(f"rows= is for {len(data.rows)} networks, but there are {networks}.")
        self.data, self.backend = data, backend
        self.count = len(data) if data.rows is None else data.rows.shape[1]
        self.total = np.broadcast_to(data.total, networks)[:, None]
        self.offset = np.arange(networks)[:, None] * (0 if data.rows is None else self.count)
        self.extra: Any = None
        self._mapped: Chunk | None = None
        self._whole: tuple[Tables, int] | None = None

    def chunks(
        self, multiple: int = 1, rng: np.random.Generator | None = None
    ) -> Iterator[tuple[Tables, int]]:
        """Each chunk's tables and number of rows. The next is prepared while one is in use."""
        if not self.data.streamed:
            if self._whole is None:
                whole = next(self.data.chunks())._replace(rows=self.data.rows)
                self._whole = Tables.of(whole, self.backend, self.extra), self.count
            yield self._whole
            return
        chunks = map(self._fetch, self.data.chunks(multiple, rng))
        if self.data.survey.on_host:
            yield from self.backend.overlapped(self._counted(_read_ahead(chunks)))
        else:  # a GPU's arrays must be read on the caller's own thread, with its device and stream
            yield from self._counted(chunks)

    def _counted(self, chunks: Iterator[Chunk]) -> Iterator[tuple[Tables, int]]:
        seen = 0
        for chunk in chunks:
            count = chunk.x.shape[0] if chunk.rows is None else len(chunk.rows)
            if (seen := seen + count) > self.count:
                break
            yield Tables.of(chunk, self.backend, self.extra), count
        if seen != self.count:
            raise ValueError(
                f"The source of chunks must give the same {self.count} rows each time."
            )

    def _fetch(self, chunk: Chunk) -> Chunk:
        """Bring a chunk into memory. Rows that can be used where they lie are only touched."""
        x, y, weight, rows = chunk
        if rows is None:
            if widths(x, y, weight) != self.data.survey.widths:
                raise ValueError("The source of chunks must give the same columns each time.")
            return chunk.map(lambda a: namespace(a).asarray(a, copy=True))
        usable = (self.backend.dtype_name, *_KEPT_AS_THEY_ARE)
        direct = self.backend.xp is np and isinstance(x, np.ndarray) and y.nbytes < 1 << 25
        if direct and x.flags.c_contiguous and x.dtype.name in usable:
            step = max(1, mmap.PAGESIZE // x.strides[0])
            x[rows[::step], :: mmap.PAGESIZE // x.itemsize].max()
            self._mapped = self._mapped or chunk.map(lambda a: on_device(a, self.backend))
            return self._mapped._replace(rows=rows)
        return chunk.gathered()


def _read_ahead(source: Iterator[Chunk]) -> Iterator[Chunk]:
    reader = ThreadPoolExecutor(1)
    try:
        coming = reader.submit(next, source, None)
        while chunk := coming.result():
            coming = reader.submit(next, source, None)
            yield chunk
    finally:
        reader.shutdown(wait=False)  # Ctrl-C does not wait for a slow source


def check_targets(data: Dataset, model: Model, dtype: str) -> None:
    """Refuse targets that this network cannot learn from."""
    _, targets, weights = data.survey.widths
    outputs, (low, high) = model.sizes[-1], data.survey.ranges["y"]
    least, most = data.survey.ranges["y_sum"]
    for name in ("y", "weight"):
        check_range(name, *data.survey.ranges[name], dtype)
    if weights not in (None, 1, outputs):
        raise ValueError(f"weight has {weights} columns; it needs 1, or {outputs}, one an output.")
    if targets == 1 < outputs and model.output in (SOFTMAX, SIGMOID):
        if not data.survey.whole_targets or low < 0 or high >= outputs:
            raise ValueError(
                f"With {outputs} outputs, labels must be whole numbers from 0 to {outputs - 1}, "
                f"but y runs from {low:g} to {high:g}. Renumber them, or for values use "
                "output='linear'."
            )
    elif targets != outputs:
        raise ValueError(f"y has {targets} columns but the network has {outputs} outputs.")
    elif isinstance(model.loss, CrossEntropy | BinaryCrossEntropy) and (low < 0 or high > 1):
        raise ValueError(
            f"Cross-entropy needs targets from 0 to 1, but y runs from {low:g} to {high:g}. "
            "For values use output='linear'."
        )
    elif isinstance(model.loss, CrossEntropy) and max(1 - least, most - 1) > _SUM_TOLERANCE:
        raise ValueError(
            "A softmax output needs rows of y that sum to 1. For several labels a row use "
            "output='sigmoid'; for values, output='linear'."
        )
    elif isinstance(model.loss, Poisson) and low < 0:
        raise ValueError(f"The Poisson loss needs counts, but y goes down to {low:g}.")
