"""The classic network, by hand and through `train`; its weights, predictions and scores."""

import copy
import pickle

import numpy as np
import pytest
from helpers import Textbook, classes, curve, flat, regressor
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp.backend import to_numpy


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
def test_train_is_the_textbook_with_a_short_last_batch(place, activation, dtype, tolerance):
    x, y = classes(50)
    net = bpxp.Network([4, 7, 5, 3], activation, dtype=dtype, **place)
    book, losses = Textbook(net.weights, activation), []
    history = net.train((x, y), bpxp.SGD(0.1, 0.9), 3, 16, l2=0.3, shuffle=False)
    for _ in range(3):
        batches = [(x[i : i + 16], y[i : i + 16]) for i in range(0, 50, 16)]
        losses.append(sum(book.step(a, b, 0.1, 0.9, 0.3, 16) * len(a) for a, b in batches) / 50)
    assert_allclose(flat(net.weights), flat(book.weights), atol=tolerance)
    assert_allclose(history.loss, losses, atol=tolerance)
    assert_allclose(to_numpy(net.outputs(x)), book.forward(x), atol=tolerance)
    assert to_numpy(net.weights[0]).dtype == dtype


def test_a_step_by_hand_is_the_textbook(place):
    data = bpxp.Dataset(*classes(50))
    net = bpxp.Network([4, 7, 3], dtype="float64", **place)
    book = Textbook(net.weights, "tanh")
    for _ in range(5):
        x, y = data.next_batch(16)
        assert_allclose(to_numpy(net.forward(x)), book.forward(x), atol=1e-12)
        assert net.backward(y) == pytest.approx(book.step(x, y, 0.1, 0.9, 0.3, 16))
        net.update(bpxp.SGD(0.1, 0.9), l2=0.3)
    assert_allclose(flat(net.weights), flat(book.weights), atol=1e-12)


def test_one_update_worked_on_paper(place):
    net = regressor([1, 1], **place)
    net.weights = [[[1.0, 2.0]]]  # y = 1 + 2 x = 7, so the error is 3
    net.train(([[3.0]], [4.0]), bpxp.SGD(0.1), epochs=1, l2=0.5)
    assert_allclose(flat(net.weights), [1 - 0.1 * 3, 2 - 0.1 * (3 * 3 + 0.5 * 2)])


def test_labels_and_one_hot_rows_are_the_same(place):
    x, y = classes()
    nets = [bpxp.Network([4, 5, 3], **place) for _ in range(3)]
    for net, targets in zip(nets, [y, np.eye(3)[y], y[:, None].astype(float)], strict=True):
        net.train((x, targets), epochs=2)
        assert_array_equal(flat(net.weights), flat(nets[0].weights))
        assert net.test((x, targets)) == np.mean(to_numpy(net.predict(x)) == y)


def test_predictions_take_the_shape_of_the_targets(place):
    x, y = curve()
    column, vector = regressor(**place), regressor(**place)
    column.train((x, y), epochs=2)
    vector.train((x, y[:, 0]), epochs=2)
    assert_array_equal(to_numpy(column.predict(x)), to_numpy(vector.predict(x))[:, None])
    assert vector.test((x, y)) == pytest.approx(np.mean((to_numpy(column.predict(x)) - y) ** 2))


def test_scores_are_weighted(place):
    x, y = curve(outputs=2)
    net, weight = regressor([2, 3, 2], **place), np.arange(50.0)
    errors = np.mean((to_numpy(net.predict(x)) - y) ** 2, axis=1)
    assert net.test((x, y, weight)) == pytest.approx(np.average(errors, weights=weight))


def test_several_labels_a_row(place):
    x, _ = classes(40)
    y = (x[:, :3] > 0).astype(int)
    net = bpxp.Network([4, 3], output="sigmoid", **place)
    net.train((x, y), bpxp.LBFGS(), 25)
    assert_array_equal(to_numpy(net.predict(x)), y)
    assert net.test((x, y)) == 1


def test_weights_are_assignable_whole_or_a_layer_at_a_time(place):
    net = bpxp.Network([2, 3, 2], **place)
    assert [tuple(w.shape) for w in net.weights] == [(3, 3), (2, 4)]
    given = [np.ones((3, 3)), np.zeros((2, 4))]
    net.weights = given
    given[0][:] = 5
    net.weights[1] = np.full((2, 4), 2.0)
    assert_array_equal(flat(net.weights), [1] * 9 + [2] * 8)


def test_weights_that_were_read_stay_as_they_were(place):
    net = regressor(**place)
    before, snapshot = net.weights, flat(net.weights)
    net.train(curve(), epochs=1)
    assert_array_equal(flat(before), snapshot)
    assert not np.array_equal(flat(net.weights), snapshot)


def test_writing_into_a_layer_changes_the_network():
    net = regressor()
    net.train(curve(), epochs=1)
    net.weights[1][:] = 0
    assert not net.predict(curve()[0]).any()


def test_the_backends_own_arrays_go_in_and_come_out(place):
    net = bpxp.Network([4, 5, 3], **place)
    x, y = classes()
    on_device = net.backend.asarray(x), net.backend.asarray(y, "int64")
    net.train(on_device, epochs=2)
    twin = bpxp.Network([4, 5, 3], **place)
    twin.train((x, y), epochs=2)
    out = net.outputs(on_device[0])
    assert (type(out), out.device) == (type(on_device[0]), on_device[0].device)
    assert_array_equal(to_numpy(out), to_numpy(twin.outputs(x)))


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net)), lambda net: net.to("numpy")],
    ids=["deepcopy", "pickle", "to"],
)
def test_a_copy_trains_on_as_the_original_does(place, duplicate):
    net = regressor(n_networks=2, **place)
    net.train(curve(), epochs=2)
    net.predict(curve()[0])
    twin = duplicate(net)
    for each in (net, twin):
        each.train(curve(), epochs=2)
    assert_allclose(flat(twin.weights), flat(net.weights), atol=1e-12)


def test_next_batch_visits_each_row_once_a_round():
    data = bpxp.Dataset(np.arange(10), np.arange(10) * 2)
    x, y = (
        np.concatenate(parts) for parts in zip(*[data.next_batch(4) for _ in range(5)], strict=True)
    )
    assert_array_equal(y, 2 * x[:, 0])
    assert sorted(x[:10, 0]) == sorted(x[10:, 0]) == list(range(10))
    assert list(x[:10, 0]) != list(x[10:, 0])
    in_order = bpxp.Dataset(np.arange(10), np.arange(10), shuffle=False)
    assert_array_equal(in_order.next_batch(12)[1], np.arange(12) % 10)


def test_the_readme_task_is_learnt(place):
    net = bpxp.Network([4, 12, 3], **place)
    net.train(classes(300), bpxp.Adam(0.05), epochs=10, batch_size=50)
    assert net.test(classes(200, seed=1)) > 0.9


@pytest.mark.parametrize("jit", [True, False])
def test_an_activation_with_float64_constants_leaves_the_network_float32(jit):
    two = np.float64(2)
    doubled = bpxp.Activation(lambda z, xp: z * xp.asarray(two), lambda z, a, xp: two)
    net = bpxp.Network([2, 3, 1], doubled, jit=jit)
    net.train(curve(), bpxp.SGD(0.05), epochs=50)
    assert net.weights[0].dtype == net.predict(curve()[0]).dtype == np.float32
    assert net.test(curve()) < 0.2


def test_a_step_by_hand_that_overflows_leaves_the_weights(place):
    net = bpxp.Network([1, 1], **place)
    before = flat(net.weights)
    net.forward([1e20])
    net.backward([0.0])
    with pytest.raises(FloatingPointError, match="diverged"):
        net.update(bpxp.SGD(lr=1e10))
    assert_array_equal(flat(net.weights), before)


def test_a_few_rows_follow_the_weights_and_equal_many():
    net, (x, y) = regressor(), curve(200)
    for change in (
        lambda: None,
        lambda: net.train((x, y), epochs=1),
        lambda: net.weights[0].fill(0.3),
    ):
        change()
        few = [net.predict(x[:1]), net.predict(x[1:2]), net.predict(x[2:60]), net.predict(x[60:63])]
        assert_allclose(np.concatenate(few), net.predict(x)[:63], atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("bad", "message"), [(np.inf, "infinity"), (np.nan, "NaN")])
def test_one_bad_input_among_many_is_found_though_tanh_would_hide_it(dtype, bad, message):
    net, x = bpxp.Network([40, 5, 1]), np.ones((1000, 40), dtype)
    assert_allclose(net.predict(x), np.tile(net.predict(x[:1]), (1000, 1)), rtol=1e-5)
    x[777, 13] = bad
    with pytest.raises(ValueError, match=f"{message} at row 777, column 13"):
        net.predict(x)


@pytest.mark.parametrize("rows", [1, 37, 4500])
def test_a_step_by_hand_on_any_number_of_rows_is_a_full_batch_step(place, rows):
    rng = np.random.default_rng(0)
    x, y, weight = rng.normal(size=(rows, 3)), rng.integers(0, 2, rows), rng.uniform(1, 2, rows)
    by_hand, trained = (bpxp.Network([3, 5, 2], dtype="float64", **place) for _ in range(2))
    assert_allclose(to_numpy(by_hand.forward(x)), to_numpy(trained.outputs(x)))
    loss = by_hand.backward(y, weight)
    by_hand.update(bpxp.SGD(0.5))
    assert_allclose(loss, trained.train((x, y, weight), bpxp.SGD(0.5), 1, "full").loss[0])
    assert_allclose(flat(by_hand.weights), flat(trained.weights))
