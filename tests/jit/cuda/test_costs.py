"""What a GPU would be asked to do, by the stand-in's counts of launches, waits and copies."""

import numpy as np
import pytest
from cuda_paths import compiling, stand_in_only
from helpers import classes, curve, regressor
from host_cupy import counting, dry

import bpxp

pytestmark = stand_in_only


def costs(run):
    """The counts of a second call, once all its code is compiled and checked."""
    run()
    with counting() as counts:
        run()
    counts["launches"] = sum(counts[k] for k in ("kernels", "blas", "memsets", "device_copies"))
    return counts


@pytest.mark.parametrize("networks", [1, 3])
def test_an_eager_step_of_the_tiny_workload_takes_at_most_60_launches(networks):
    net = bpxp.Network([8, 16, 1], n_networks=networks, backend="cupy", jit=False)
    counts = costs(lambda: net.train(curve(3200, 8), epochs=1, batch_size=32))
    assert counts["launches"] / 100 <= 60
    assert counts["syncs"] == 1


def test_the_eager_path_copies_nothing_to_multiply_it():
    net = bpxp.Network([8, 16, 16, 2], n_networks=3, backend="cupy", jit=False)
    first, second, _ = net.weights
    with counting() as counts:
        net.backend.xp.matmul(second[..., 1:].mT, first[..., 1:])
    assert +counts == {"blas": 1}


def test_a_large_eager_batch_is_one_block():
    net = bpxp.Network([1024, 4096, 4096, 10], backend="cupy", jit=False)
    net.forward(np.ones((1, 1024)))
    with dry(), counting() as counts:
        net.forward(np.ones((4096, 1024)))
        net.backward(np.zeros(4096))
    assert counts["blas"] == 3 * 3 - 1  # three products a layer, but two for the first


@pytest.mark.parametrize("path", ["resident", "graph"])
def test_many_validated_epochs_pass_between_waits_and_a_graph_is_captured_once(path):
    net = bpxp.Network([4, 6, 3], n_networks=2, backend="cupy")
    with compiling(path):
        with counting() as first:
            history = net.train(classes(64), epochs=100, batch_size=16, validation=classes(seed=1))
        with counting() as second:  # other data, rate and penalty
            net.train(classes(70, seed=2), bpxp.Adam(0.01), 100, 16, l2=1, validation=classes())
    assert len(history) == 100
    assert (first["captures"], second["captures"]) == (path == "graph", 0)
    assert second["syncs"] == second["downloads"] <= 5
    assert second["graph_launches"] == 500 * (path == "graph")


@pytest.mark.parametrize("path", ["resident", "graph"])
def test_streaming_never_waits_within_an_epoch(path):
    net, data = regressor(backend="cupy"), bpxp.Dataset(*curve(640), chunk_rows=64)
    with compiling(path):
        counts = costs(lambda: net.train(data, epochs=2))
    assert (counts["syncs"], counts["captures"]) == (2, 0)


def test_a_large_upload_is_not_staged_whole_in_pinned_memory():
    x = np.zeros((300_000, 8), "float32")
    with counting() as counts:
        bpxp.Network([8, 1], backend="cupy").backend.asarray(x)
    assert counts["pinned_bytes"] < x.nbytes / 10


@pytest.mark.parametrize(
    ("optimizer", "syncs", "launches"),
    [(bpxp.Rprop(), 1, 35), (bpxp.LevenbergMarquardt(mu=1e3, mu_dec=0.9), 2, 50)],
    ids=["Rprop", "LM"],
)
@pytest.mark.parametrize("networks", [1, 3])
def test_a_full_batch_iteration_reads_back_only_what_it_decides_on(
    optimizer, syncs, launches, networks
):
    net, data = regressor(n_networks=networks, backend="cupy"), curve(200)
    short, long = (costs(lambda n=n: net.train(data, optimizer, n)) for n in (1, 11))
    assert (long["syncs"] - short["syncs"]) / 10 == syncs
    assert (long["launches"] - short["launches"]) / 10 <= launches


def test_an_estimators_networks_train_together_for_many_epochs_between_waits():
    model = bpxp.MLPRegressor(hidden_layer_sizes=4, n_networks=6, solver="adam", backend="cupy")
    counts = costs(lambda: model.fit(*curve(36)))
    assert counts["syncs"] < model.n_iter_ / 10
    assert counts["kernels"] < 12 * model.n_iter_  # for all six, with their validation
