"""A fit that runs out of time, by a clock that the tests control."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

import bpxp
from bpxp.training.stopping import Deadline

X, Y = make_friedman1(400, 5, noise=0.5, random_state=0)


@pytest.mark.parametrize("kind", [bpxp.MLPRegressor, bpxp.MLPClassifier])
def test_with_no_time_at_all_the_first_kind_still_trains(kind):
    y = Y if kind is bpxp.MLPRegressor else Y > 14
    model = kind(time_limit=1e-9).fit(X[:150], y[:150])
    assert (len(model.choices_), model.history.stop) == (1, bpxp.Stop.TIME_LIMIT)
    assert model.n_iter_ >= 1


def test_a_model_that_was_cut_short_has_honest_intervals(monkeypatch):
    looks = iter(range(10**6))
    monkeypatch.setattr(Deadline, "passed", property(lambda _: next(looks) > 3))
    model = bpxp.MLPRegressor(time_limit=1).fit(X[:150], Y[:150])
    low, high = model.predict_interval(X[150:])
    assert model.history.stop is bpxp.Stop.TIME_LIMIT
    assert 0.83 < np.mean((low < Y[150:]) & (Y[150:] < high)) < 0.99


def test_ample_time_changes_nothing_and_none_is_refused():
    plain, limited = (bpxp.MLPRegressor(time_limit=t).fit(X[:50], Y[:50]) for t in (None, 1e6))
    np.testing.assert_array_equal(limited.predict(X), plain.predict(X))
    with pytest.raises(ValueError, match="time_limit"):
        bpxp.MLPRegressor(time_limit=0).fit(X, Y)
