"""Samples to learn from: checked once, and handed out in batches or chunks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import Array, beside, namespace, to_numpy
from bpxp.common import checks
from bpxp.common.tree import map_leaves
from bpxp.data.arrays import dense, is_sparse, numeric
from bpxp.data.survey import Survey
from bpxp.nn.randomness import MAX_ROWS, mix

CHUNK_BYTES = 1 << 26
_BLOCKS_IN_CHUNK = 128


class Chunk(NamedTuple):
    """Samples that are in memory together."""

    x: Array  # (n, inputs)
    y: Array  # (n, columns)
    weight: Array | None  # (n, 1) or (n, outputs)
    rows: np.ndarray | None = None  # if only some of the n are meant

    def map(self, function: Callable[[Array], Any]) -> Chunk:
        """The function of each array, as a chunk of all its rows."""
        weight = None if self.weight is None else function(self.weight)
        return Chunk(function(self.x), function(self.y), weight)

    def gathered(self) -> Chunk:
        """The rows that are meant, dense and side by side."""
        return self if self.rows is None else self.map(partial(pick, rows=self.rows))


class Dataset:
    """Inputs and targets, one sample a row.

    Parameters
    ----------
    x : (n, inputs) numbers of any backend; (n,) for one input. Integers, such as uint8 images,
        are converted a batch at a time. A memory-mapped array or sparse matrix is streamed.
        Or, with no `y`, any re-iterable source of ``(x, y)`` or ``(x, y, weight)`` chunks.
    y : (n,) labels from 0 up, (n, classes) one-hot rows or probabilities, or (n, outputs) values.
    weight : (n,) or (n, outputs), not negative. A weight of 2 counts a row twice, and a target
        whose weight is 0 may be NaN.
    rows : (n_networks, m) row numbers, to give each network its own rows, as for folds.
    total : what the weighted sum of the loss is divided by; by default, the total weight.
    chunk_rows : stream the arrays in chunks of this many rows, as for data larger than a GPU.
    shuffle, seed : the order of `next_batch`. Training has an order of its own.

    Examples
    --------
    >>> data = Dataset([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> x, y = data.next_batch(3)
    >>> len(data), x.shape, y.shape
    (4, (3, 2), (3,))
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        weight: Any = None,
        *,
        rows: Any = None,
        total: float | None = None,
        chunk_rows: int | None = None,
        shuffle: bool = True,
        seed: int | None = 0,
    ) -> None:
        self._source: Iterable[Any] | None = None
        self.chunk_rows = None if chunk_rows is None else checks.whole("chunk_rows", chunk_rows)
        if y is None:
            self._source = _reiterable(x, weight is None and chunk_rows is None)
        else:
            lazy = isinstance(x, np.memmap) or is_sparse(x)
            self.x, self.y, self.weight = self._whole = self._shaped(x, y, weight)[:3]
            if lazy and chunk_rows is None:
                self.chunk_rows = max(1, CHUNK_BYTES // (self.x.shape[1] * self.x.dtype.itemsize))
        self.survey = Survey()
        for chunk in self.chunks():
            if chunk.rows is not None:  # they are in order, so a slice will do
                chunk = _between(chunk, int(chunk.rows[0]), int(chunk.rows[-1]) + 1)
            with beside(chunk.y):
                self.survey.add(chunk.x, chunk.y, chunk.weight)
        self.survey.check()
        self.total, self.weighted_rows = np.array([self.survey.total]), self.survey.weighted_rows
        self.rows = None if rows is None else self._own_rows(to_numpy(rows))
        if total is not None:
            self.total[:] = checks.number("total", total, "(0, inf)")
        self._order, self._shuffle, self._seed = np.empty(0, int), shuffle, seed
        self._rng: np.random.Generator | None = None

    def __len__(self) -> int:
        return self.survey.rows

    @property
    def streamed(self) -> bool:
        return self._source is not None or self.chunk_rows is not None

    def next_batch(self, n: int) -> tuple[Array, Array]:
        """The next n rows of x and y. When the rows run out, it goes round again."""
        if self._source is not None:
            raise TypeError("next_batch needs arrays. Iterate over the source of chunks instead.")
        self._rng = self._rng or np.random.default_rng(self._seed)
        missing = checks.whole("n", n) - len(self._order)
        if missing > 0:
            rounds = np.tile(np.arange(len(self)), (-(-missing // len(self)), 1))
            rounds = self._rng.permuted(rounds, axis=1) if self._shuffle else rounds
            self._order = np.append(self._order, rounds)
        rows, self._order = self._order[:n], self._order[n:]
        y = pick(self.y, rows)
        return pick(self.x, rows), y[:, 0] if self.flat_targets else y

    def chunks(self, multiple: int = 1, rng: np.random.Generator | None = None) -> Iterator[Chunk]:
        """Every row once, in chunks whose length, but for the last, is a multiple of `multiple`.

        With `rng`, each chunk of an array is made of blocks from all over it.
        """
        if self._source is not None:
            yield from _regrouped((self._shaped(*_parts(part)) for part in self._source), multiple)
        elif self.chunk_rows is None:
            yield Chunk(*self._whole)
        else:
            n, length = self.x.shape[0], max(multiple, self.chunk_rows // multiple * multiple)
            size = max(1, length // _BLOCKS_IN_CHUNK)
            blocks = np.arange(n // size) if rng is None else rng.permutation(n // size)
            blocks = np.append(blocks, n // size)  # the short one stays last
            for start in range(0, n, length):
                block, within = np.divmod(np.arange(start, min(start + length, n)), size)
                yield Chunk(*self._whole, blocks[block] * size + within)

    def fingerprint(self) -> int:
        """The sum of a hash of each row, which depends on no order, chunks, shards or backend."""
        total = 0 if self.rows is None else int(mix(self.rows).sum(dtype=np.int64))
        for chunk in map(Chunk.gathered, self.chunks()):
            arrays = [to_numpy(array) for array in chunk[:3] if array is not None]
            words = np.ascontiguousarray(np.hstack(arrays), float).view(np.int32)
            cells = mix(mix(words) + np.arange(words.shape[1], dtype=np.int32))
            total += int(mix(cells.sum(axis=1, dtype=np.int32)).sum(dtype=np.int64))
        return total

    def _shaped(self, x: Any, y: Any, weight: Any = None) -> Chunk:
        x = x.tocsr() if is_sparse(x) else _columns("x", numeric("x", x))
        y = numeric("y", y)
        self.flat_targets = y.ndim == 1
        y = _columns("y", y)
        if x.shape[0] != y.shape[0]:
            hint = "Each needs one row a sample."
            if x.shape[1] in y.shape or y.shape[1] == x.shape[0]:
                hint = "If samples are in columns, pass the transpose (.T), which fits."
            raise ValueError(f"x has {x.shape[0]} rows but y has {y.shape[0]}. {hint}")
        if weight is not None:
            weight = _columns("weight", numeric("weight", weight))
            if weight.shape[0] != x.shape[0]:
                raise ValueError(f"weight has {weight.shape[0]} rows but x has {x.shape[0]}.")
        return Chunk(x, y, weight)

    def _own_rows(self, rows: np.ndarray) -> np.ndarray:
        if self._source is not None:
            raise ValueError("rows= needs arrays, not a source of chunks.")
        valid = rows.ndim == 2 and rows.dtype.kind in "iu" and 0 < rows.size <= MAX_ROWS
        if not valid or rows.min() < 0 or rows.max() >= len(self):
            raise ValueError(f"rows must be (n_networks, m) row numbers from 0 to {len(self) - 1}.")
        if self.streamed:
            raise ValueError("rows= needs data that is in memory, not streamed.")
        shares = np.ones(len(self)) if self.weight is None else to_numpy(self.weight).mean(axis=1)
        self.total = shares[rows].sum(axis=1, dtype=float)
        self.weighted_rows = float(np.count_nonzero(shares[rows], axis=1).min())
        if not self.weighted_rows:
            raise ValueError("weight is zero for every one of some network's rows.")
        return rows.astype(np.int32)


def pick(array: Array, rows: np.ndarray) -> Array:
    """The given rows of an array of any kind, dense."""
    if is_sparse(array):
        return array[rows].toarray()
    xp = namespace(array)
    with beside(array):
        return xp.take(array, xp.asarray(rows, device=array.device), axis=0)


def _columns(name: str, values: Array) -> Array:
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}. Give it one row a sample and at least one "
            f"column; {name}.reshape(len({name}), -1) flattens images."
        )
    return values[:, None] if values.ndim == 1 else values


def _reiterable(source: Any, alone: bool) -> Iterable[Any]:
    if hasattr(source, "shape") or not isinstance(source, Iterable) or not alone:
        raise TypeError("Dataset takes x and y, or only a source of (x, y) chunks.")
    if isinstance(source, Iterator):
        raise TypeError(
            "A generator is used up after one epoch. Pass a list, or an object whose __iter__ "
            "starts again."
        )
    return source


def _parts(chunk: Any) -> tuple[Any, ...]:
    if (
        not isinstance(chunk, tuple | list)
        or not all(map(np.ndim, chunk[:1]))
        or len(chunk) not in (2, 3)
    ):
        raise TypeError("Dataset takes x and y, or a source of (x, y) or (x, y, weight) tuples.")
    return tuple(chunk)


def _regrouped(chunks: Iterator[Chunk], multiple: int) -> Iterator[Chunk]:
    """Hold back the rows past a multiple, and put them before the next chunk."""
    held = None
    for chunk in chunks:
        chunk = chunk.map(dense)
        if held:
            chunk = map_leaves(lambda old, new: np.concatenate([old, to_numpy(new)]), held, chunk)
        cut, held = chunk.x.shape[0] // multiple * multiple, None
        if cut < chunk.x.shape[0]:  # copied, as the source may fill its arrays again
            held = _between(chunk, cut, chunk.x.shape[0]).map(lambda a: to_numpy(a).copy())
        if cut:
            yield _between(chunk, 0, cut)
    if held:
        yield held


def _between(chunk: Chunk, start: int, stop: int) -> Chunk:
    return chunk.map(lambda a: a[start:stop, :])
