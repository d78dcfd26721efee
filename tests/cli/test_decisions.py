"""What `bpxp train` makes of a table, and how it writes one."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpxp.cli import files
from bpxp.cli.console import explain, say
from bpxp.cli.question import ask

N = 24
NOISE = np.random.default_rng(0).random((2, N))


def asked(columns, **options):
    frame = pd.DataFrame(columns)
    frame.attrs["targets"] = []
    return ask(frame, **options)


@pytest.mark.parametrize(
    ("name", "values", "classify"),
    [
        ("y", ["a", "b", "c"], True),
        ("y", [True, False], True),
        ("y", [-1, 1], True),
        ("y", [0.1, 0.9], True),
        ("y", [1, 2, 3, np.nan], True),
        ("glass type", [1, 2, 5, 7], True),
        ("quality", [4, 5, 6, 7], False),
        ("y", [10, 20, 30], False),
        ("faults", [0] * 12 + [1] * 8 + [2] * 3 + [3], False),
        ("y", range(N), False),
        ("y", [0.5, 1.5, 2.5], False),
    ],
)
def test_classes_are_told_from_quantities(name, values, classify):
    columns = {"x": NOISE[0], name: np.resize(values, N)}
    assert asked(columns).classify == classify
    if not isinstance(values[0], str):
        assert not asked(columns, task="regression").classify


@pytest.mark.parametrize(
    ("name", "values", "used"),
    [
        ("n", range(1, N + 1), False),
        ("n", [*range(9), *range(12, N + 3)], False),
        ("PatientID", np.arange(N)[::-1] * 37 + 1000, False),
        ("学号", np.arange(N) + 2024001, False),
        ("name", [f"sample {i}" for i in range(N)], False),
        ("Run", np.arange(N) * 7 % N + 1, False),
        ("PatientNo", np.arange(N) * 3 + 100, False),
        ("Notes", ["redo", None, "cracked"] * (N // 3), False),
        ("Reynolds No", np.arange(N) * 300 + 100, True),
        ("Day", range(1, N + 1), True),
        ("batch", [4] * N, False),
        ("later", [np.nan] * N, False),
        ("year", range(1990, 1990 + N), True),
        ("speed", range(0, 10 * N, 10), True),
        ("acid", np.arange(N)[::-1] * 3 + 5, True),
        ("NO", NOISE[1], True),
        ("ticked", ["x", None] * (N // 2), True),
    ],
)
def test_columns_that_teach_nothing_are_left_out_unless_asked_for(name, values, used):
    columns = {name: values, "x": NOISE[0], "y": NOISE[1]}
    assert (name in asked(columns).x) == used
    assert list(asked(columns, keep=[name]).x) == [name, "x"]
    assert list(asked(columns, inputs=[f"x,{name}"]).x) == ["x", name]
    assert list(asked(columns, ignore=[name]).x) == ["x"]


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"x": NOISE[0], "y": 3}, {}, "the same in every row"),
        ({"x": NOISE[0], "y": pd.date_range("2024", periods=N)}, {}, "holds dates"),
        ({"x": NOISE[0, :4], "y": NOISE[1, :4]}, {}, "needs 5 rows"),
        ({"y": NOISE[0]}, {}, "--separator"),
        ({"x": NOISE[0]}, {"inputs": ["x"]}, "name one with --target"),
        (
            {"a": NOISE[0], "b": NOISE[1]},
            {"target": ["a,b"], "task": "classification"},
            "one target",
        ),
    ],
)
def test_a_table_that_asks_nothing_is_refused(columns, options, cause):
    with pytest.raises(ValueError, match=cause):
        asked(columns, **options)


def test_a_lone_count_is_the_x_of_a_curve():
    assert list(asked({"day": range(N), "y": NOISE[0]}).x) == ["day"]


def test_the_target_is_the_last_column_with_values():
    columns = {"x": NOISE[0], "a,b": NOISE[1], "y": NOISE[1], "to do": np.nan}
    assert asked(columns).targets == ["y"]
    assert asked(columns, ignore=["Y"]).targets == ["a,b"]
    assert asked(columns, target=["a,b", "x"]).targets == ["a,b", "x"]


def test_ids_and_remarks_at_the_end_are_not_the_target():
    asides = {"SampleID": np.arange(N) * 3, "Comments": ["redo", "fine"] * (N // 2)}
    assert asked({"x": NOISE[0], "y": NOISE[1], **asides}).targets == ["y"]


def test_a_column_left_blank_at_the_end_is_suggested():
    question = asked({"octane": [*NOISE[0, :-3], *[np.nan] * 3], "a": NOISE[0], "b": NOISE[1]})
    assert question.decisions[0][2].endswith("--target octane")


def read_back(frame):
    return list(csv.reader(io.StringIO(files.as_csv(frame).decode("utf-8-sig"), newline="")))


def test_formulas_become_text_and_numbers_stay_numbers():
    words = ["=1+1", "@SUM(A1)", "-2+3", " +A1", "-5", "-", "温度"]
    frame = pd.DataFrame({"=x": words, "n": -1.25e-7, "day": pd.Timestamp("2024-03-01")})
    header, *rows = read_back(frame)
    assert header == ["'=x", "n", "day"]
    assert [row[0] for row in rows] == [f"'{word}" for word in words[:4]] + words[4:]
    assert {(float(row[1]), row[2]) for row in rows} == {(-1.25e-7, "2024-03-01")}


@given(
    st.text("=+-@1A,;\"'\t\r\n 温", min_size=1), st.floats(allow_nan=False, allow_infinity=False)
)
def test_any_cell_survives_and_none_can_run(word, number):
    _, (text, written) = read_back(pd.DataFrame({"t": [word], "n": [number]}))
    assert float(written) == number
    assert text in (word, f"'{word}")
    assert text[0] not in "=+-@\t\r" or text[1:].isdigit() or text in "+-"


def test_added_columns_never_replace_the_users():
    both = files.beside(pd.DataFrame({"a": [1], "a_": [2]}), pd.DataFrame({"a": [3]}))
    assert both.iloc[0].to_dict() == {"a": 1, "a_": 2, "a__": 3}


def test_remedies_are_options_and_the_users_words_are_untouched(capsys):
    error = ValueError("'header=3' isn't; give first_row=, decimal=',' or transpose=True.")
    assert explain(error) == "'header=3' isn't; give --first-row, --decimal , or --transpose."
    say("\x1b[2Jname")
    assert capsys.readouterr().out == "?[2Jname\n"


def test_a_mistyped_target_is_named_by_its_row_in_the_file(run):
    x = np.random.default_rng(0).uniform(1, 2, 40)
    table = pd.DataFrame({"x": x, "y": (3 * x + np.sin(50 * x) / 9) * np.where(x == x[6], 100, 1)})
    table.to_csv("t.csv", index=False)
    said = run("train t.csv").out
    assert "1 row left out, with a target far beyond all the rest: 8  [--outliers keep]" in said
    assert "Tested on 39 unseen rows" in said
    assert "Tested on 40 unseen rows" in run("train t.csv --outliers keep --overwrite").out


def test_a_design_is_left_out_run_by_run_and_compared_with_a_quadratic(run):
    table = pd.DataFrame([(a, b) for a in (1, 2, 3, 4) for b in (10, 20, 30)], columns=["a", "b"])
    noise = np.random.default_rng(0).normal(0, 0.1, 12)
    table["y"] = 9 - (table.a - 2.4) ** 2 - (table.b / 10 - 2) ** 2 * 2 + noise
    table.to_csv("t.csv", index=False)
    said = run("train t.csv", charts=True).out
    assert "leave-one-out" in said
    assert "The model is a quadratic surface" in said
    ours, linear, quadratic = map(float, said.partition("RMSE")[2].split()[:3])
    assert max(ours, quadratic) < 0.2 < 1 < linear


def test_targets_that_are_blank_in_different_rows_are_each_learnt_and_tested(run):
    rng = np.random.default_rng(0)
    x = rng.random(48)
    table = pd.DataFrame({"x": x, "a": 3 * x, "b": 9 - x}) + rng.normal(0, 0.01, (48, 3))
    table.loc[::3, "a"] = table.loc[1::3, "b"] = np.nan
    table.to_csv("t.csv", index=False)
    said = run("train t.csv --target a,b", charts=True).out
    assert "48 to learn from" in said
    assert "nan" not in said
    run("predict t-model t.csv --out p.csv")
    found = pd.read_csv("p.csv")
    assert abs(found.predicted_a - 3 * x).max() < 0.15
    assert (found.high_b - found.low_b).between(0.01, 0.2).all()


def test_predict_copies_unused_columns_as_written(run):
    pd.DataFrame({"x": [1.5, 2.5, 4, 7, 9, 3], "y": [3, 5, 8, 14, 18, 6]}).to_csv(
        "t.csv", index=False
    )
    pd.DataFrame({"x": [2, 3], "lot": ["50%", "01/02/2024"]}).to_csv("n.csv", index=False)
    run("train t.csv")
    run("predict t-model n.csv --out p.csv")
    assert pd.read_csv("p.csv").lot.tolist() == ["50%", "01/02/2024"]


def test_a_composite_designs_centre_stays_in_the_test(run):
    angles = np.arange(8) * np.pi / 4
    x = np.vstack([np.c_[np.cos(angles), np.sin(angles)], np.zeros((5, 2))]).round(3)
    y = 80 + x @ [1, 0.5] - x**2 @ [3, 2] + np.random.default_rng(0).normal(0, 0.1, 13)
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).to_csv("t.csv", index=False)
    said = run("train t.csv").out
    assert "Tested on 8 unseen rows" in said
    assert float(said.partition("RMSE")[2].split()[0]) < 0.4


@pytest.mark.parametrize(("risk", "said"), [(0.35, "are informative"), (0, "than guessing")])
def test_a_rare_class_is_judged_by_its_probabilities_too(run, risk, said):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"worn": 1 * (rng.random(1500) < 0.2), "load": rng.random(1500)})
    failed = rng.random(1500) < 0.02 + risk * table.worn
    table.assign(state=np.where(failed, "failed", "sound")).to_csv("t.csv", index=False)
    assert said in run("train t.csv --layers 2 --solver lbfgs --folds 3").out
