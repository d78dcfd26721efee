"""Data that arrives in chunks gives the in-memory result."""

import tracemalloc

import numpy as np
import pytest
from helpers import classes, curve, flat, regressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bpxp
from bpxp.backend import to_numpy
from bpxp.data import dataset

X, Y = curve(203, 3, 2)
WEIGHT = np.linspace(0, 2, 203)


def mapped(folder, x):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


class OneBuffer:
    """A reader that fills the same array again for each chunk, as file readers do."""

    def __iter__(self):
        buffer = np.empty((32, 6))
        for i in range(0, 203, 32):
            n = len(X[i : i + 32])
            buffer[:n] = np.column_stack([X, Y, WEIGHT])[i : i + 32]
            yield buffer[:n, :3], buffer[:n, 3:5], buffer[:n, 5]


SOURCES = {
    "memmap": lambda folder: bpxp.Dataset(mapped(folder, X), Y, WEIGHT, chunk_rows=50),
    "fortran": lambda folder: bpxp.Dataset(mapped(folder, np.asfortranarray(X)), Y, WEIGHT),
    "sparse": lambda folder: bpxp.Dataset(sparse.coo_array(X), Y, WEIGHT, chunk_rows=64),
    "list": lambda folder: bpxp.Dataset(
        [(X[a:b], Y[a:b], WEIGHT[a:b]) for a, b in [(0, 5), (5, 5), (5, 9), (9, 150), (150, 203)]]
    ),
    "reader": lambda folder: bpxp.Dataset(OneBuffer()),
}
METHODS = {
    "batches": {"optimizer": bpxp.Adam(0.01), "batch_size": 16, "shuffle": False},
    "full": {"optimizer": bpxp.SGD(0.1, 0.5), "batch_size": "full"},
    "LM": {"optimizer": bpxp.LevenbergMarquardt()},
    "LBFGS": {"optimizer": bpxp.LBFGS()},
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("source", SOURCES)
def test_it_equals_training_in_memory(place, tmp_path, source, method):
    results = []
    for data in (SOURCES[source](tmp_path), bpxp.Dataset(X, Y, WEIGHT)):
        net = regressor([3, 4, 2], **place)
        history = net.train(data, epochs=2, l2=0.1, validation=data, **METHODS[method])
        results.append(
            [*flat(net.weights), *history.loss, *history.validation_loss, net.test(data)]
        )
    assert_allclose(*results, atol=1e-9)


def test_blocks_are_shuffled_across_the_file_and_each_row_comes_once():
    data = bpxp.Dataset(np.arange(10_007), np.arange(10_007), chunk_rows=1000)
    rounds = [[c.rows for c in data.chunks(32, np.random.default_rng(seed))] for seed in (0, 1)]
    for chunks in rounds:
        assert_array_equal(np.sort(np.concatenate(chunks)), np.arange(10_007))
        assert all(len(rows) == 992 for rows in chunks[:-1])
        assert all(3500 < rows.mean() < 6500 for rows in chunks[:-1])
    assert not np.array_equal(rounds[0][0], rounds[1][0])


def test_a_file_sorted_by_class_is_learnt(tmp_path):
    x, y = classes(6000)
    order = np.argsort(y)
    data = bpxp.Dataset(mapped(tmp_path, x[order].astype("float32")), y[order], chunk_rows=500)
    net = bpxp.Network([4, 8, 3])
    net.train(data, bpxp.Adam(0.02), epochs=2)
    assert net.test(classes(500, seed=1)) > 0.95


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "bool", "float16"])
def test_other_dtypes_are_converted(place, dtype):
    x, y = (abs(X) * 100).astype(dtype), Y
    nets = [regressor([3, 4, 2], **place) for _ in range(2)]
    for net, inputs in zip(nets, (x, x.astype(float)), strict=True):
        net.train((inputs, y), epochs=1)
    assert_allclose(*(flat(net.weights) for net in nets), atol=1e-12)
    assert_allclose(to_numpy(nets[0].predict(x)), to_numpy(nets[1].predict(x.astype(float))))


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_a_mapped_file_is_never_converted_whole(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(dataset, "CHUNK_BYTES", 1 << 20)
    x, y = mapped(tmp_path, np.ones((200_000, 100), dtype)), np.zeros(200_000, "uint8")
    net = bpxp.Network([100, 2])
    net.train((x[:2000], y[:2000]), epochs=1)
    tracemalloc.start()
    net.train((x, y), epochs=1)
    labels = net.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak < x.size * 4 / 2


def test_a_bad_value_is_found_in_a_later_chunk():
    x = X.copy()
    x[170, 1] = np.nan
    for given in (x, sparse.csr_array(x)):
        with pytest.raises(ValueError, match="NaN at row 170, column 1"):
            bpxp.Dataset(given, Y, chunk_rows=50)


def test_a_source_that_changes_is_refused():
    chunks = [(X, Y)]
    data, net = bpxp.Dataset(chunks), regressor([3, 4, 2])
    for changed, message in [((X[:99], Y[:99]), "same 203 rows"), ((X[:, :2], Y), "same columns")]:
        chunks[0] = changed
        with pytest.raises(ValueError, match=message):
            net.train(data)
    with pytest.raises(ValueError, match="chunk at row 203"):
        bpxp.Dataset([(X, Y), (X[:, :2], Y)])
