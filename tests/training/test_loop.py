"""The one loop: going on, stopping, the best weights, several networks."""

import _thread
import threading
import time

import numpy as np
import pytest
from helpers import classes, curve, flat, regressor
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp import Stop
from bpxp.backend import to_numpy


def noise(n=20, seed=0):
    """Nothing to learn, so the validation loss soon rises."""
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, 2)), rng.standard_normal(n)


def test_every_backend_has_the_same_row_order_and_masks(place):
    nets = [regressor(n_networks=2, **options) for options in (place, {"jit": False})]
    for net in nets:
        net.train(curve(), bpxp.Adam(0.01), 3, 16, dropout=0.2)
    assert_allclose(*(flat(net.weights) for net in nets), atol=1e-12)


def test_a_second_call_goes_on_from_the_first_bit_for_bit(place):
    whole, halves = regressor(**place), regressor(**place)
    losses = whole.train(curve(), epochs=4, dropout=0.1).loss
    parts = [halves.train(curve(), epochs=n, dropout=0.1).loss for n in (1, 3)]
    assert_array_equal(flat(halves.weights), flat(whole.weights))
    assert_array_equal(np.concatenate(parts), losses)
    assert halves.epoch == 4


def test_the_order_differs_between_epochs(place):
    net, seen = regressor([1, 1], **place), []
    x = np.arange(40.0)  # with inputs of 0 and a rate of 1, the bias becomes the last target
    net.train((0 * x, x), bpxp.SGD(1), 5, 1, callback=lambda net: seen.append(flat(net.weights)[0]))
    assert len(set(np.round(seen))) > 2


def test_a_row_weight_counts_like_repeats_in_a_full_batch(place):
    x, y = curve(20)
    repeats = np.arange(20) % 4
    weighted, repeated = regressor(**place), regressor(**place)
    weighted.train((x, y, repeats), bpxp.SGD(0.1), 3, "full", l2=0.5)
    repeated.train((x.repeat(repeats, 0), y.repeat(repeats, 0)), bpxp.SGD(0.1), 3, 1000, l2=0.5)
    assert_allclose(flat(weighted.weights), flat(repeated.weights), atol=1e-12)


def test_weights_matter_even_in_batches_of_one(place):
    net = regressor([1, 1], **place)
    net.weights = [[[0.0, 0.0]]]
    net.train(([0.0, 0.0], [1.0, 5.0], [4.0, 0.0]), bpxp.SGD(0.25), 1, 1)
    assert_allclose(flat(net.weights), [0.25 * 2, 0])  # the first row has twice the mean weight


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", np.ones(8)),
        ("cosine", (1 + np.cos(np.pi * np.arange(8) / 8)) / 2),
        (bpxp.Cosine(1, warmup=0.5), [0, 0.25, 0.5, 0.75, 1, 1, 1, 1]),
        (bpxp.Step(2, 0.1), [1] * 4 + [0.1] * 4),
    ],
)
def test_schedules(place, schedule, factors):
    net, biases = regressor([1, 1], loss="absolute", **place), [0]
    net.weights = [[[0.0, 0.0]]]  # the gradient of the bias is -1 throughout
    optimizer = bpxp.SGD(0.5, schedule=schedule)
    net.train(
        ([0.0, 0], [99.0, 99]),
        optimizer,
        4,
        1,
        callback=lambda n: biases.append(flat(n.weights)[0]),
    )
    assert_allclose(np.diff(biases), 0.5 * np.reshape(factors, (4, 2)).sum(axis=1))


@pytest.mark.parametrize("optimizer", [bpxp.Adam(0.05), bpxp.Rprop()], ids=["Adam", "Rprop"])
def test_early_stopping_restores_the_best_weights(place, optimizer):
    net, held_out = regressor([2, 20, 1], **place), noise(seed=1)
    history = net.train(noise(), optimizer, 500, validation=held_out, patience=4)
    assert history.stop is Stop.NO_IMPROVEMENT
    assert len(history) == len(history.loss) == history.best_epoch + 4
    assert history.best_epoch == np.argmin(history.validation_loss) + 1
    assert net.test(held_out) / 2 == pytest.approx(history.validation_loss.min())


def test_weights_that_only_get_worse_are_not_kept(place):
    net = regressor(**place)
    x, y = curve()
    start = flat(net.weights)
    history = net.train((x, y), epochs=3, validation=(x, to_numpy(net.predict(x))))
    assert history.best_epoch == 0
    assert_array_equal(flat(net.weights), start)


def test_keep_best_can_be_turned_off(place):
    plain, watched = regressor(**place), regressor(**place)
    plain.train(noise(), bpxp.Adam(0.1), 20)
    watched.train(noise(), bpxp.Adam(0.1), 20, validation=noise(seed=1), keep_best=False)
    assert_array_equal(flat(watched.weights), flat(plain.weights))


def test_min_delta_and_goal(place):
    stalled = regressor(**place).train(curve(), epochs=50, patience=3, min_delta=10)
    assert (stalled.stop, len(stalled)) == (Stop.NO_IMPROVEMENT, 4)
    reached = regressor(**place).train(curve(), bpxp.LBFGS(), goal=0.01)
    assert reached.stop is Stop.GOAL
    assert reached.loss[-1] <= 0.01 < reached.loss[-2]


def test_a_callback_sees_each_epoch_and_can_stop(place):
    seen = []
    callbacks = [lambda net: net.epoch == 3, lambda net: seen.append(len(net.history.loss))]
    assert regressor(**place).train(curve(), callback=callbacks).stop is Stop.CALLBACK
    assert seen == [1, 2, 3]


@pytest.mark.parametrize(("rows", "epochs"), [(50, 10**9), (300_000, 1)], ids=["between", "within"])
def test_the_time_limit_ends_a_run(place, rows, epochs):
    net = regressor([2, 64, 64, 1], **place)
    net.train(curve(), epochs=1, batch_size=1)
    before = flat(net.weights)
    assert net.train(curve(rows), None, epochs, 1, time_limit=0.1).stop is Stop.TIME_LIMIT
    assert not np.array_equal(flat(net.weights), before)


@pytest.mark.parametrize(
    "optimizer", [bpxp.Adam(), bpxp.Rprop(min_gradient=0)], ids=["Adam", "Rprop"]
)
def test_ctrl_c_leaves_a_usable_network(place, optimizer):
    net = regressor(**place)

    def interrupt():
        while net.epoch < 2:
            time.sleep(0.01)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        net.train(curve(), optimizer, epochs=10**9)
    assert net.history.stop is Stop.INTERRUPTED
    assert net.train(curve(), optimizer, epochs=1).stop is Stop.EPOCHS
    assert net.test(curve()) < regressor().test(curve())


def test_divergence_is_reported_and_leaves_the_last_finite_weights(place):
    net, twin = (bpxp.Network([2, 1], **place) for _ in range(2))
    with pytest.warns(RuntimeWarning, match="diverged.*learning rate"):
        history = net.train(curve(), bpxp.SGD(lr=30), epochs=1000)
    assert history.stop is Stop.DIVERGED
    assert len(history) > 2
    assert np.isfinite(history.loss).all()
    twin.train(curve(), bpxp.SGD(lr=30), epochs=len(history))
    assert_array_equal(flat(net.weights), flat(twin.weights))


def test_one_network_diverging_does_not_stop_the_rest(place):
    net = bpxp.Network([2, 3, 1], "identity", n_networks=2, **place)
    net.weights = [to_numpy(w) * np.array([1e6, 1])[:, None, None] for w in net.weights]
    with pytest.warns(RuntimeWarning, match="diverged"):
        history = net.train(curve(), bpxp.SGD(0.1), epochs=10)
    assert history.stops == [Stop.DIVERGED, Stop.EPOCHS]
    assert np.isfinite(flat(net.weights)).all()
    assert np.isfinite(to_numpy(net.predict(curve()[0], "best"))).all()


@pytest.mark.parametrize("optimizer", [bpxp.Adam(0.05), bpxp.LBFGS()], ids=["Adam", "LBFGS"])
def test_networks_trained_together_stop_as_they_would_alone(place, optimizer):
    options = {"epochs": 200, "validation": noise(seed=1), "patience": 3}
    together = regressor(n_networks=3, seed=[4, 5, 6], **place)
    history = together.train(noise(40), optimizer, **options)
    lengths = set()
    for i, seed in enumerate([4, 5, 6]):
        alone = regressor(seed=seed, **place)
        own = alone.train(noise(40), optimizer, **options)
        lengths.add(len(own))
        assert_allclose(flat(w[i, ...] for w in together.weights), flat(alone.weights), atol=1e-9)
        assert_allclose(history.loss[: len(own), i], own.loss)
        assert np.isnan(history.loss[len(own) :, i]).all()
    assert len(lengths) > 1


def test_predicting_with_the_mean_the_best_or_each(place):
    net, (x, y) = bpxp.Network([4, 5, 3], n_networks=4, **place), classes()
    history = net.train((x, y), epochs=3, validation=(x, y))
    each = to_numpy(net.outputs(x, "each"))
    assert len({member.tobytes() for member in each}) == 4
    assert_array_equal(to_numpy(net.predict(x)), each.mean(axis=0).argmax(axis=1))
    best = history.validation_loss.min(axis=0).argmin()
    assert_allclose(to_numpy(net.outputs(x, "best")), each[best], atol=1e-6)


@pytest.mark.parametrize("optimizer", [bpxp.Adam(), bpxp.BayesianLM()], ids=["Adam", "BayesianLM"])
def test_each_network_can_have_its_own_rows(place, optimizer):
    (x, y), weight, rows = curve(60), np.linspace(1, 2, 60), np.arange(60).reshape(2, 30)
    folds = regressor(n_networks=2, seed=[1, 2], **place)
    folds.train(bpxp.Dataset(x, y, weight, rows=rows), optimizer, 3, l2=0.1)
    for i, own in enumerate(rows):
        alone = regressor(seed=i + 1, **place)
        alone.train((x[own], y[own], weight[own]), optimizer, 3, l2=0.1)
        assert_allclose(flat(w[i, ...] for w in folds.weights), flat(alone.weights), atol=1e-9)


def test_progress_is_shown_only_when_wanted(capsys):
    regressor().train(curve(), epochs=5)
    assert capsys.readouterr() == ("", "")
    regressor().train(curve(), epochs=5, validation=curve(), progress=True)
    bar = capsys.readouterr().err
    assert all(word in bar for word in ("5/5", "loss", "validation"))


def test_moments_that_decay_never_become_subnormal(place):
    net = bpxp.Network([1, 1], **place)
    net.train(([1.0], [1.0]), bpxp.Adam(), epochs=1)
    net.train(([0.0], [0.0]), bpxp.Adam(), epochs=900)  # the weight's gradient is now 0
    assert to_numpy(net.learner.state.mean)[0, 1] == 0


def test_snapshots_are_the_weights_of_those_epochs_or_the_last(place):
    net = regressor(n_networks=2, **place)
    history = net.train(curve(), epochs=5, snapshots=[2, 9])
    for epoch, noted in history.snapshots.items():
        twin = regressor(n_networks=2, **place)
        twin.train(curve(), epochs=min(epoch, 5))
        assert_allclose(to_numpy(noted), to_numpy(twin.flat_weights), rtol=1e-6)
    assert list(history.snapshots) == [2, 9]
