"""What one call leaves for the next, and what a user may do in between."""

import copy

import numpy as np
import pytest
from helpers import curve, flat, regressor
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp import Stop
from bpxp.backend import to_numpy


def test_the_mean_leaves_out_a_network_that_diverged(place):
    net, x = bpxp.Network([2, 3, 1], "identity", n_networks=3, **place), curve()[0]
    net.weights = [to_numpy(w) * np.array([1, 1e6, 1])[:, None, None] for w in net.weights]
    with pytest.warns(RuntimeWarning, match="diverged"):
        net.train(curve(), bpxp.SGD(0.1), epochs=10)
    each = to_numpy(net.outputs(x, "each"))
    assert_allclose(to_numpy(net.outputs(x)), each[::2].mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(
    "optimizer",
    [bpxp.Adam(0.05), bpxp.LBFGS(), bpxp.LevenbergMarquardt()],
    ids=["Adam", "LBFGS", "LM"],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_a_callback_may_change_the_weights(optimizer, in_place):
    def prune(net):
        if net.epoch == 3 and in_place:
            net.weights[0][:, 0] = 0
        elif net.epoch == 3:
            net.weights = [w * (np.arange(w.shape[1]) + i > 0) for i, w in enumerate(net.weights)]

    during, between = regressor(), regressor()
    assert during.train(curve(), optimizer, 6, callback=prune).stop is Stop.EPOCHS
    between.train(curve(), optimizer, 3)
    prune(between)
    between.weights = between.weights
    between.train(curve(), optimizer, 3)
    assert_array_equal(flat(during.weights), flat(between.weights))


def test_a_full_batch_optimisers_new_settings_take_effect():
    net = regressor()
    net.train(curve(), bpxp.AdaptiveGD(lr=1e-6), 2)
    assert net.train(curve(), bpxp.AdaptiveGD(lr=0.1), 2).initial["lr"] == 0.1


def test_an_exception_in_a_callback_ends_the_run():
    net = regressor()
    with pytest.raises(ZeroDivisionError):
        net.train(curve(), epochs=10, callback=lambda net: 1 / (net.epoch - 5))
    assert (net.history.stop, len(net.history)) == (Stop.INTERRUPTED, 5)
    assert len(net.train(curve(), epochs=5)) == 5


def test_an_open_run_is_taken_up_only_with_its_own_validation_set():
    copies, (x, y) = [], curve(seed=1)
    regressor().train(
        curve(),
        epochs=10,
        validation=(x, y),
        callback=lambda net: copies.append(copy.deepcopy(net)),
    )
    for validation, length in [((x, y), 10), ((x, y + 1), 6), (None, 6)]:
        assert (
            len(copy.deepcopy(copies[3]).train(curve(), epochs=6, validation=validation)) == length
        )


def test_only_true_from_a_callback_stops():
    assert len(regressor().train(curve(), epochs=3, callback=lambda net: net.test(curve()))) == 3
    assert len(regressor().train(curve(), callback=lambda net: net.history.loss[-1] < 99)) == 1


def test_an_epoch_that_is_cut_short_counts():
    net, data = regressor([2, 64, 64, 1], jit=False), bpxp.Dataset(*curve(100_000))
    history = net.train(data, batch_size=1, time_limit=0.1)
    assert (net.epoch, len(history), history.stop) == (1, 1, Stop.TIME_LIMIT)
    assert 1e-5 < history.loss[0] < 1


def test_a_stalled_network_leaves_its_neighbours_state_alone():
    pair, alone = regressor(n_networks=2), regressor()
    pair.weights = [w * np.array([1, 1e200])[:, None, None] for w in pair.weights]
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="diverged"):
            pair.train(curve(), bpxp.LBFGS(), 4)
    alone.train(curve(), bpxp.LBFGS(), 8)
    assert_array_equal(flat(w[0] for w in pair.weights), flat(alone.weights))


def test_the_best_network_is_remembered_until_the_weights_change():
    net = regressor(n_networks=5)
    net.train(curve(), epochs=5)
    best = net.test(curve(), "best")
    net.train(curve(), epochs=0)
    assert net.test(curve(), "best") == best
    net.weights = [w[::-1] for w in net.weights]
    with pytest.raises(RuntimeError, match="known to be best"):
        net.predict(curve()[0], "best")


@pytest.mark.parametrize("fill", [np.nan, 1e30, 1e300])
@pytest.mark.parametrize("optimizer", [bpxp.Adam(), bpxp.LevenbergMarquardt()], ids=["Adam", "LM"])
def test_a_target_with_no_weight_may_be_anything(place, optimizer, fill):
    (x, y), results = curve(outputs=2), []
    known = np.random.default_rng(0).random(y.shape) < 0.7
    for targets in (y, np.where(known, y, fill)):
        net, data = regressor([2, 3, 2], dtype="float32", **place), bpxp.Dataset(x, targets, known)
        history = net.train(data, optimizer, 3, validation=data)
        results.append([*flat(net.weights), *history.validation_loss, net.test(data)])
    assert_array_equal(*results)


def test_a_validation_loss_that_overflows_is_reported():
    x, y = curve()
    with pytest.warns(RuntimeWarning, match="validation loss overflowed"):
        bpxp.Network([2, 1]).train((x, y), epochs=2, validation=(x, y * 1e30))


def test_gradients_may_be_edited_by_hand_and_do_not_outlive_training():
    net, (x, y) = regressor(), curve()
    before = flat(net.weights)
    net.forward(x)
    net.backward(y[:, 0])
    assert net.predict(x).shape == (50,)
    for gradient in net.gradients:
        gradient[:] = 1
    net.update(bpxp.SGD(0.5))
    assert_allclose(flat(net.weights), before - 0.5)
    net.forward(x)
    with pytest.raises(ValueError, match="forward had 50 rows"):
        net.backward(y[:7])
    net.backward(y)
    net.train((x, y), epochs=1)
    with pytest.raises(RuntimeError, match="no gradient"):
        net.update(bpxp.SGD())


def test_a_copy_in_another_precision_stays_eager():
    moved = regressor(jit=False).to("numpy", dtype="float32")
    assert (moved.engine.compiled, moved.weights[0].dtype) == (False, np.float32)


@pytest.mark.parametrize("rule", [{"goal": 2e-3}, {"patience": 7, "min_delta": 1e-5}], ids=str)
def test_epochs_run_several_at_once_stop_where_single_ones_do(rule):
    nets = [regressor(n_networks=3) for _ in range(2)]
    for net, callback in zip(nets, (None, lambda net: None), strict=True):
        net.train(curve(), bpxp.Adam(0.003), 5000, 16, callback=callback, **rule)
    assert Stop.EPOCHS not in nets[0].history.stops
    assert_array_equal(nets[0].history.loss, nets[1].history.loss)
    assert_array_equal(flat(nets[0].weights), flat(nets[1].weights))
