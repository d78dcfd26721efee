"""An estimator's `predict`, whose compiled code is kept from call to call."""

import pickle

import joblib
import numpy as np
import pytest
from helpers import curve
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp.fitted.feedback import Delays, closed_loop
from bpxp.jit import Engine


@pytest.fixture
def fitted():
    x, y = curve(300, 4)
    return bpxp.MLPRegressor(hidden_layer_sizes=(80, 60)).partial_fit(x, y[:, 0]), x, y[:, 0]


def test_any_number_of_rows_in_either_dtype_equals_the_plain_maths_as_the_model_changes(fitted):
    model, x, y = fitted
    for _ in range(2):
        expected = model.describe().answers(x, Engine(bpxp.backend.resolve(), False))[:, 0]
        for rows in (1, 3, 5, 64, 65, 300, 2):
            assert_allclose(model.predict(x[:rows]), expected[:rows], atol=1e-12)
            assert_allclose(model.predict(x[:rows].astype("float32")), expected[:rows], atol=1e-5)
        model.partial_fit(x, 2 * y)


def test_predicting_leaves_no_trace_in_a_pickle(fitted):
    model, x, _ = fitted
    before, answers = joblib.hash(model), model.predict(x)
    assert joblib.hash(model) == before
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(x), answers)


def test_a_float32_row_that_overflows_float32_still_gets_its_answer(fitted):
    model, x, _ = fitted
    row = np.full_like(x[:1], 3e38, "float32")
    assert_allclose(model.predict(row), model.predict(row.astype(float)), equal_nan=False)


def test_a_closed_loop_follows_a_number_that_its_activation_reads():
    gain = [1.0]
    f = bpxp.Activation(lambda z, xp: xp.tanh(gain[0] * z), lambda z, a, xp: gain[0] * (1 - a * a))
    model = bpxp.fitted.describe(bpxp.Network([1, 3, 1], f))
    start = Delays((), (1,)), np.zeros((3001, 0)), np.ones((1, 1)), np.array([1]), 3000
    for gain[0] in (1.0, 0.1):
        engines = (Engine(bpxp.backend.resolve(), compiled) for compiled in (True, False))
        assert_allclose(*(closed_loop(model, *start, each)[0, :5] for each in engines), rtol=1e-9)


def test_a_loss_of_ones_own_is_taken_as_it_stands_when_the_network_is_made():
    class Scaled(bpxp.nn.losses.Loss):
        name = "scaled"

        def value(self, u, t, xp):
            return self.factor * (u - t) ** 2

        def gradient(self, u, t, weight, xp):
            return 2 * self.factor * weight * (u - t)

    loss, found = Scaled(), []
    for loss.factor in (1.0, 3.0):
        found.append(bpxp.Network([2, 1], loss=loss).train(curve(), None, 1, "full").loss[0])
    assert found[1] == pytest.approx(3 * found[0])
