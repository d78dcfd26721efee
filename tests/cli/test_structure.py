"""What `bpxp train` finds of specimens, repeats and time, and whether its figures then hold."""

import re

import numpy as np
import pandas as pd
import pytest

from bpxp.cli.relations import relate
from bpxp.evaluation import columns, series

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def things(n, readings, seed=0):
    """Each has four measurements and an error of its own."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    table = pd.DataFrame((20 * x + 100).round(), columns=list("abcd"))
    table["y"] = x[:, 0] + rng.normal(0, 0.7, n)
    table = table.loc[table.index.repeat(readings)].rename_axis("thing").reset_index()
    return table.assign(y=table.y + rng.normal(0, 0.05, len(table)))


def counted(table):
    return table.drop(columns="thing").assign(Replicate=table.groupby("thing").cumcount() + 1)


def loaded(table):
    load = 1.5 * table.groupby("thing").cumcount()
    return table.drop(columns="thing").assign(load=load, y=table.y + load)


def visited(table):
    noise = np.random.default_rng(0).normal(0, 4, (len(table), 4))
    table = table.assign(**table[list("abcd")] + noise).sample(frac=1, random_state=0)
    return table.assign(**{"Patient ID": "P" + table.pop("thing").astype(str)})


def stated(said, row="RMSE"):
    return float(re.search(rf"  {row}  +([\d.]+)", said)[1])


def on_new_rows(run, new):
    new.to_csv("new.csv", index=False)
    run("predict t-model new.csv --out p.csv --overwrite")
    found = pd.read_csv("p.csv")
    error = np.sqrt(np.mean((found.y - found.predicted_y) ** 2))
    return error, found.y.between(found.low_y, found.high_y).mean()


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        (counted, "all but Replicate the same"),
        (loaded, "the same a, b, c, d"),
        (visited, "the same Patient ID"),
    ],
)
def test_the_error_stated_is_that_on_fresh_specimens(run, form, reason):
    form(things(60, 3)).to_csv("t.csv", index=False)
    said = run("train t.csv --target y").out
    assert f"60 groups of rows with {reason}" in said
    error, covered = on_new_rows(run, form(things(400, 3, seed=1)))
    assert stated(said) == pytest.approx(error, rel=0.25)
    assert covered > 0.83


def test_group_overrules_what_is_found(run):
    visited(things(20, 3)).assign(site=list("nsew") * 15).to_csv("t.csv", index=False)
    line = "train t.csv --target y --layers 2 --solver lm --epochs 3 --folds 2 --overwrite"
    assert "4 groups of rows with the same site" in run(f"{line} --group SITE").out
    assert "kept together" not in run(f"{line} --group none").out
    assert "no column 'sight'" in run(f"{line} --group sight", status=1).err


def test_specimens_are_found_however_they_are_typed():
    rng, each = np.random.default_rng(0), np.arange(30).repeat(4)
    mixes = np.column_stack(np.unravel_index(rng.permutation(6**3)[:30], (6, 6, 6)))
    table = pd.DataFrame(10 * mixes[each], columns=list("abc")).assign(age=[3, 7, 28, 90] * 30)
    measured = table.assign(a=rng.normal(size=30)[each], c=rng.normal(size=120))
    merged_cells = [None if i % 4 else f"P{i}" for i in range(120)]
    for form, unusable in [
        (table, []),
        (measured.assign(who=[f"Person {i}" for i in each]), ["who"]),
        (measured.assign(ref=2001 + each), ["ref"]),
        (measured.assign(Patient=merged_cells), ["Patient"]),
    ]:
        found = relate(form, form.index, list(form), None)
        assert (found.groups.tolist(), list(found.unusable)) == (each.tolist(), unusable)


def test_a_group_that_is_typed_on_its_first_row_takes_in_the_rest(run):
    table = things(12, 4).rename(columns={"thing": "board"})
    table.loc[0, "y"] = np.nan  # the first name is on a row that is not learnt from
    table.assign(board=table.board.mask(table.board.duplicated())).to_csv("t.csv", index=False)
    said = run("train t.csv --group board --folds 1").out
    assert "12 groups of rows with the same board" in said


def test_a_row_with_no_group_is_refused(run):
    table = things(12, 4)
    table.assign(thing=table.thing.mask(table.index == 5)).to_csv("t.csv", index=False)
    assert "Row 7 has no thing" in run("train t.csv --group thing", status=1).err


def test_a_run_that_keeps_its_setting_is_a_thing_and_no_replicate_number():
    runs, minutes = np.indices((6, 5)).reshape(2, -1)
    table = pd.DataFrame({"run": runs + 1, "temp": 40 + 20 * (runs % 3), "minutes": 2**minutes})
    measured = table.assign(temp=table.temp + np.random.default_rng(0).normal(0, 0.3, 30))
    for form in (table, measured):
        assert relate(form, form.index, list(form), None).groups.tolist() == runs.tolist()


def test_a_trial_number_that_sets_the_load_does_not_hide_the_specimens():
    table = things(30, 6)
    table = table.assign(trial=table.groupby("thing").cumcount() + 1).drop(columns="y")
    table["load"] = 10 * table.trial
    for form in (table.drop(columns="thing"), table.rename(columns={"thing": "subject"})):
        assert relate(form, form.index, list(form), None).groups.tolist() == table.thing.tolist()


def test_a_factor_that_several_columns_describe_is_no_specimen():
    grid = pd.DataFrame(np.indices((12, 4, 4, 5)).reshape(4, -1).T, columns=list("abcd"))
    table = grid.assign(area=np.random.default_rng(0).normal(size=12)[grid.a])
    assert relate(table, table.index, list(table), None).groups is None


@pytest.mark.parametrize("seed", range(5))
def test_unrelated_rows_are_not_grouped(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(50, 8, (300, 3)).round(), columns=["age", "celsius", "score"])
    table = table.assign(fahrenheit=1.8 * table.celsius + 32, level=rng.integers(1, 4, 300))
    assert relate(table, table.index, list(table), None).groups is None


@pytest.mark.parametrize("time", ["day", "date", "nothing"])
def test_a_series_gets_both_errors(run, time):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"u": rng.normal(size=160).cumsum(), "y": rng.normal(size=160).cumsum()})
    if time != "nothing":
        table.insert(0, time, np.arange(160) if time == "day" else pd.date_range("2024", None, 160))
    table.to_csv("t.csv", index=False)
    said = run("train t.csv --layers 8 --solver bayesian_lm --folds 3").out
    assert "filling in between known rows. For forecasts" in said
    assert "up to 40 rows ahead" in said
    assert stated(said, "RMSE, later rows") > 1.2 * stated(said)
    if time == "day":  # and the intervals go on widening
        on_new_rows(run, pd.DataFrame({"day": [80, 170, 200], "u": table.u[80], "y": 0}))
        assert (np.diff(pd.read_csv("p.csv").eval("high_y - low_y")) > 0).all()


def test_a_file_sorted_by_its_target_is_no_series():
    y, alone = np.sort(np.random.default_rng(0).normal(size=(200, 1)), axis=0), np.arange(200)
    assert not series.errors_follow_on(y / 2, y, alone)
    assert series.errors_follow_on(y / 2, y + np.cos(alone)[:, None], alone)


def test_the_verdict_names_a_linear_winner_a_copy_and_a_failed_fit(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    table.assign(y=3 * table.a + rng.normal(size=60)).to_csv("t.csv", index=False)
    said = run("train t.csv --folds 2").out
    assert "The model that won is linear" in said
    assert not re.search("copies|cannot fit|in time", said)

    table.assign(y=1.8 * table.b + 32).to_csv("t.csv", index=False)
    said = run("train t.csv --folds 2 --layers 2 --solver rprop --epochs 1 --overwrite").out
    assert "The input b merely copies y" in said
    assert "cannot fit even its own training rows" in said


def test_a_total_that_only_grows_is_no_copy_of_the_year_but_its_log_is_one():
    total = pd.Series(np.random.default_rng(0).uniform(1, 9, 40).cumsum())
    x = pd.DataFrame({"year": range(1980, 2020), "log": np.log10(total), "flat": 1})
    assert columns.copies(x, total, classify=False) == ["log"]


def test_intervals_hold_after_a_trend_that_no_input_shows(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"u": rng.normal(size=250)})
    table["y"] = table.u + 0.05 * table.index + rng.normal(0, 0.5, 250)
    table[:200].to_csv("t.csv", index=False)
    run("train t.csv --layers 2 --solver bayesian_lm --folds 2")
    assert on_new_rows(run, table[200:])[1] > 0.85
