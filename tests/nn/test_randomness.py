"""The hashed row orders and dropout masks are as good as drawn ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bpxp.nn.randomness import MAX_ROWS, Grid, dropout_factor, shuffled, subkeys


def orders(n, epochs, key=1, positions=None):
    keys = subkeys(np.array([[key]], np.int32), np.arange(epochs, dtype=np.int32)[:, None], 6, np)
    return shuffled(np.arange(positions or n, dtype=np.int32)[None], Grid.of(n), keys, np)


@given(st.integers(1, 5000), st.integers(-(2**31), 2**31 - 1))
def test_an_order_holds_each_row_once(n, key):
    assert (np.sort(orders(n, 3, key)) == np.arange(n)).all()


@pytest.mark.parametrize("n", [MAX_ROWS, MAX_ROWS - 1, MAX_ROWS // 2 + 1, MAX_ROWS // 2 - 1])
def test_the_longest_orders_stay_in_range(n):
    for rows in orders(n, 3, positions=20_000):
        assert len(set(rows)) == 20_000
        assert 0 <= rows.min() < n / 100
        assert n * 0.99 < rows.max() < n


@pytest.mark.parametrize("n", [2, 7, 31, 100])
def test_any_row_is_as_likely_at_any_position(n):
    counts = [np.bincount(column, minlength=n) for column in orders(n, 4000).T]
    assert stats.chisquare(np.ravel(counts), ddof=2 * n - 2).pvalue > 1e-3


@pytest.mark.parametrize("n", [1000, 1023, 1025, 60_000])
@pytest.mark.parametrize("pattern", ["sorted", "alternating"])
def test_batches_of_ordered_data_are_mixed_as_by_chance(n, pattern):
    rows = orders(n, 1 + 400_000 // n)[:, : n // 32 * 32].reshape(-1, 32)
    labels = rows < n // 2 if pattern == "sorted" else rows % 2
    assert labels.sum(axis=1).var() == pytest.approx(32 / 4 * (n - 32) / (n - 1), rel=0.1)


def test_dropout_keeps_the_mean_and_is_independent():
    position, keys = np.arange(2000, dtype=np.int32)[None], np.array([[3], [4]], np.int32)
    factor = dropout_factor(position, 50, keys, 0.3, np.float64, np)
    assert set(np.unique(factor)) == {0, 1 / 0.7}
    assert factor.mean() == pytest.approx(1, abs=0.005)
    assert abs(np.corrcoef(factor.reshape(100, -1)) - np.eye(100)).max() < 0.1
