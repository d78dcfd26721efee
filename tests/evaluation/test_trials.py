"""The splits of a table's test."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trials import planned, table


@settings(max_examples=30)
@given(st.integers(12, 80), st.integers(1, 6), st.integers(1, 3), st.integers(0, 99))
def test_neither_a_tested_row_nor_a_copy_of_it_is_learnt_from(n, folds, copies, seed):
    x, y = (pd.concat([part] * copies, ignore_index=True) for part in table(n, seed))
    splits = planned(x, y, seed=seed, folds=folds).main.splits
    for learn, held in splits:
        assert not set(learn % n) & set(held % n)
        assert len(learn) + len(held) == len(x)
    tested = np.concatenate([held for _, held in splits])
    assert len(set(tested)) == len(tested) == (len(x) if folds > 1 else copies * -(-n // 5))


@pytest.mark.parametrize("folds", [None, 1, 3])
def test_in_time_order_only_the_past_is_learnt_from(folds):
    x, y = table(40)
    days = pd.DataFrame({"day": pd.to_datetime(np.random.default_rng(0).permutation(40), unit="D")})
    for whole, times in (days, days.day.to_numpy()), (x, np.arange(40)):
        splits = planned(x, y, whole, folds=folds, time_order=True).main.splits
        assert all(times[learn].max() < times[held].min() for learn, held in splits)
        assert sum(len(held) for _, held in splits) == (8 if folds == 1 else 20)


def test_folds_share_out_each_class_and_a_large_table_is_split_once():
    x, y = table(50)[0], pd.DataFrame({"y": ["rare"] * 5 + ["usual"] * 45})
    assert [(held < 5).sum() for _, held in planned(x, y).main.splits] == [1] * 5
    with pytest.raises(ValueError, match="only one class"):
        planned(x[4:], y[4:])
    x, y = table(2001)
    assert len(planned(x, y).main.splits) == 1


def test_replicates_stay_on_one_side_of_a_split():
    x, y = pd.DataFrame({"x": np.arange(60) // 3 + 0.5}), pd.DataFrame({"y": np.arange(60.0)})
    for learn, held in planned(x, y).main.splits:
        assert set(x.x[learn]).isdisjoint(x.x[held])


def test_a_forecast_learns_nothing_from_its_own_date():
    x = pd.DataFrame({"day": pd.date_range("2024", periods=13).repeat(7)[::-1]})
    y = pd.DataFrame({"y": np.arange(91.0)})
    trial = planned(x, y, time_order=True).main
    assert [x.day[a].max() < x.day[b].min() for a, b in trial.splits] == [True] * 5
    later = planned(x, y).later.splits
    assert [x.day[a].max() < x.day[b].min() for a, b in later] == [True] * 3
