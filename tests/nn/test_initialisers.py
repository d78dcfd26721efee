import numpy as np
import pytest
from helpers import flat
from numpy.testing import assert_allclose, assert_array_equal

import bpxp


def weights(sizes, activation="tanh", **options):
    return bpxp.Network(sizes, activation, "linear", dtype="float64", **options).weights


def test_xavier_fills_its_range_biases_too():
    (layer,) = weights([100, 500], init="xavier")
    for part in (layer[:, 0], layer[:, 1:]):
        assert 0.098 < part.max() <= 0.1
        assert -0.1 <= part.min() < -0.098


def test_he_has_variance_two_over_fan_in():
    (layer,) = weights([200, 300], init="he")
    assert layer[:, 1:].var() == pytest.approx(2 / 200, rel=0.02)
    assert not layer[:, 0].any()


@pytest.mark.parametrize(
    ("activation", "init"), [("relu", "he"), ("silu", "he"), ("tanh", "xavier")]
)
def test_the_default_suits_the_activation(activation, init):
    assert_array_equal(flat(weights([3, 4, 2], activation)), flat(weights([3, 4, 2], init=init)))


@pytest.mark.parametrize(
    ("activation", "init", "factor"),
    [
        ("tanh", "Nguyen_Widrow", 1.4),
        ("sigmoid", "nguyen-widrow", 2.8),
        ("tanh", bpxp.NguyenWidrow(active=1), 0.7),
    ],
)
def test_nguyen_widrow_spaces_rows_of_one_length(activation, init, factor):
    hidden, last = weights([3, 9, 2], activation, init=init)
    length = factor * 9 ** (1 / 3)
    assert_allclose(np.linalg.norm(hidden[:, 1:], axis=1), length)
    assert_allclose(
        hidden[:, 0] * np.sign(hidden[:, 1]), length * np.linspace(-1, 1, 9), atol=1e-12
    )
    assert 0.5 < abs(last).max() < 1


def test_nguyen_widrow_on_other_ranges_gives_the_same_units():
    ranges = np.array([[0, 360], [-5, 7]])
    plain = weights([2, 5, 1], init="nguyen-widrow")[0]
    moved = weights([2, 5, 1], init=bpxp.NguyenWidrow(ranges=ranges))[0]
    u = np.random.default_rng(0).uniform(-1, 1, (2, 7))
    x = ranges[:, :1] + (u + 1) / 2 * np.diff(ranges)
    assert_allclose(moved[:, 1:] @ x + moved[:, :1], plain[:, 1:] @ u + plain[:, :1])


def test_nguyen_widrow_gives_a_deeper_layer_the_range_of_the_sigmoid():
    second = weights([2, 4, 6, 1], "sigmoid", init="nguyen-widrow")[1]
    assert_allclose(np.linalg.norm(second[:, 1:] / 2, axis=1), 2.8 * 6 ** (1 / 4))


def test_nguyen_widrow_ignores_a_constant_input():
    hidden = weights([2, 4, 1], init=bpxp.NguyenWidrow(ranges=[[3, 3], [-1, 1]]))[0]
    assert not hidden[:, 1].any()
    assert_allclose(abs(hidden[:, 2]), 1.4 * 4)


def test_nguyen_widrow_refuses_an_activation_with_no_active_range():
    with pytest.raises(ValueError, match=r"active range.*'relu'.*init='he'"):
        weights([2, 4, 1], "relu", init="nguyen-widrow")


def test_every_backend_starts_from_the_same_weights(place):
    assert_array_equal(flat(weights([3, 4, 2], seed=5, **place)), flat(weights([3, 4, 2], seed=5)))
    assert not np.array_equal(flat(weights([3, 4, 2], seed=6)), flat(weights([3, 4, 2], seed=5)))
