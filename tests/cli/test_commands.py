"""The commands, run as a person types them."""

import codecs
import contextlib
import html
import io
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose

import bpxp
import bpxp.report
from bpxp.cli import main

CHEAP = "--layers 6 --solver lbfgs --epochs 100 --folds 2"
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def trial(n=60):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"run": range(1, n + 1), "site": rng.choice(["North", "Süd"], n)})
    frame["dose"], frame["heat"] = rng.uniform(-2, 2, n).round(2), rng.uniform(20, 90, n).round(1)
    frame["yield"] = (5 * frame.dose**2 + frame.heat / 10 + 3 * (frame.site == "Süd")).round(2)
    return frame


def save(frame, name="trial.csv"):
    frame.to_csv(name, index=False)
    return frame


def predictions(folder="trial-model"):
    return pd.read_csv(f"{folder}/predictions.csv")


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def test_a_regression_from_start_to_end(run):
    frame = trial()
    truth = frame["yield"].copy()
    frame.loc[[3, 40], "yield"] = np.nan
    save(frame)
    said = run("train trial.csv", charts=True)
    assert "run (row numbers)" in said.out
    assert "58 to learn from, and 2 with a blank target" in said.out
    assert "Fit 6 of 6" in said.err

    table = predictions()
    assert table["file_row"].tolist() == list(range(2, 62))
    assert table.index[table.prediction_kind == "new"].tolist() == [3, 40]
    unseen = table[table.prediction_kind == "unseen"]
    ours, linear = map(float, re.search(r"RMSE +(\S+) +(\S+)", said.out).groups())
    assert ours == pytest.approx(rmse(unseen["yield"], unseen.predicted_yield), rel=0.01)
    assert ours < linear / 2
    assert_allclose(table.predicted_yield[[3, 40]], truth[[3, 40]], atol=3)

    run("predict trial-model trial.csv --out again.csv")
    again, model = pd.read_csv("again.csv"), bpxp.load("trial-model/model.bpxp")
    assert_allclose(again.predicted_yield, model.predict(frame[["site", "dose", "heat"]]))
    assert_allclose(again.high_yield[[3, 40]], table.high_yield[[3, 40]])
    assert rmse(model.residuals_, 0) == pytest.approx(ours, rel=0.3)
    assert_allclose(again.high_yield, model.predict_interval(frame[["site", "dose", "heat"]])[1])

    assert f"heat: {frame.heat.min():g} to {frame.heat.max():g}" in run("info trial-model").out
    run("export trial-model model.py")
    bpxp.export(model, Path("trial-model/model.py"))
    assert Path("model.py").read_bytes() == Path("trial-model/model.py").read_bytes()


@pytest.mark.parametrize("options", ["--folds 2", "--folds 1", "--folds 2 --time-order"])
def test_a_rows_target_has_no_say_in_its_unseen_prediction(run, options):
    frame, line = save(trial()), f"train trial.csv --layers 4 --overwrite {options}"
    run(line)
    before = predictions()
    row = before.index[before.prediction_kind == "unseen"][0]
    frame.loc[row, "yield"] += 100
    save(frame)
    run(line)
    moved = predictions().predicted_yield != before.predicted_yield
    assert not moved[row]
    assert moved.any()


def test_the_reports_command_repeats_the_run(run):
    trial().rename(columns={"yield": "it's $y"}).to_csv("my trial.csv", sep=";", index=False)
    run(f"train --seed 3 --no-transpose {CHEAP}", "my trial.csv", "--target", "it's $y")
    page = Path("my trial-model/report.html").read_text("utf-8")
    command = html.unescape(re.search("<code>bpxp (.*)</code>", page)[1])
    if sys.platform == "win32":  # `run` reads sh, which doubles no quote to escape it
        command = command.replace("'it''s $y'", '"it\'s $y"')
    run(command)
    assert predictions("my trial-model-again").equals(predictions("my trial-model"))
    run(command.replace("--seed 3", "--seed 4 --overwrite"))
    assert not predictions("my trial-model-again").equals(predictions("my trial-model"))


def test_saved_variants_give_the_clean_files_result(run):
    frame = save(trial())
    run(f"train trial.csv {CHEAP}")
    text = "试验 4\n\n" + frame.to_csv(sep=";", decimal=",", index=False) + "\n;;;;\n"
    Path("a.csv").write_text(text, "utf-16")
    frame.to_excel("b.xlsx", index=False, startrow=2, startcol=1)
    frame.to_parquet("c.parquet")
    frame.to_csv("d.txt", sep=" ", index=False, header=False)
    frame.T.to_csv("e.tsv", sep="\t", header=False)
    for name in "a.csv", "b.xlsx", "c.parquet", "d.txt", "e.tsv":
        run(f"train {name} {CHEAP}")
        found = predictions(f"{name[0]}-model").filter(like="predicted_")
        assert_allclose(found.iloc[:, 0], predictions().predicted_yield, err_msg=name)


def test_predict_matches_names_and_flags_rows_outside_the_range(run):
    save(trial())
    run(f"train trial.csv {CHEAP} --blanks -999")
    rows = "50,a,north,1\n150,b,North,1\n50,c,West,1\n-999,d,North,1\n,e,North,1\n"
    Path("new.csv").write_text("HEAT,note,Site,dose\n" + rows)
    Path("out.csv").write_text(run("predict trial-model/model.bpxp new.csv").out, "utf-8")
    table = pd.read_csv("out.csv")
    row = pd.DataFrame({"site": ["North"], "dose": 1, "heat": 50})
    assert_allclose(table.predicted_yield[0], bpxp.load("trial-model/model.bpxp").predict(row))
    assert table.outside_range.tolist() == [False, True, True, True, True]
    assert table.outside_input[[1, 2]].tolist() == ["HEAT", "Site"]
    assert_allclose(table.predicted_yield[3], table.predicted_yield[4], rtol=1e-12)

    Path("bare.txt").write_text("north 1 50\nnorth 1 60\n")
    Path("other.csv").write_text("t,d,s\n50,1,NORTH\n")
    for given in "bare.txt", "other.csv --inputs s,d,t":
        run(f"predict trial-model {given} --out out.csv --overwrite")
        assert_allclose(pd.read_csv("out.csv").predicted_yield[0], table.predicted_yield[0])
    assert "needs site, dose, heat" in run("predict trial-model other.csv", status=1).err


def test_classes_with_dates_booleans_blanks_and_a_rare_class(run):
    frame = trial().assign(
        day=pd.date_range("2024-01-01", periods=60)[::-1], wet=[True, None, False] * 20
    )
    frame["grade"] = np.where(frame.dose > 0, "好", "=bad")
    frame.loc[[0, 1], "grade"] = "rare", None
    save(frame)
    run(f"train trial.csv {CHEAP}", charts=True)
    table = predictions()
    assert_allclose(table.filter(like="probability_").sum(axis=1), 1, atol=1e-6)
    assert table.probability_rare[0] == 0
    assert (table.predicted_grade == table.grade).mean() > 0.8
    assert set(table.grade.dropna()) == {"好", "'=bad", "rare"}
    assert "the accuracy is 100.0%" in run("predict trial-model trial.csv").err
    assert "day: 2024-01-01 to 2024-02-29" in run("info trial-model").out

    assert "by day" in run(f"train trial.csv {CHEAP} --time-order --out timed").out
    assert set(predictions("timed").prediction_kind[31:]) == {"fitted"}  # the earliest


def test_a_file_without_names_must_be_as_wide_as_the_model_expects(run):
    frame = trial()[["yield", "run", "site", "dose"]]
    frame.to_csv("trial.csv", index=False, header=False)
    run(f"train trial.csv --target column1 {CHEAP}")
    assert "RMSE of column1" in run("predict trial-model trial.csv --out whole.csv").out
    for first in 1, 2:
        frame.iloc[:, first:].to_csv("new.csv", index=False, header=False)
        assert "RMSE" not in run("predict trial-model new.csv --out p.csv --overwrite").out
        assert pd.read_csv("p.csv").predicted_column1.equals(
            pd.read_csv("whole.csv").predicted_column1
        )
    frame.assign(more=0.5).to_csv("new.csv", index=False, header=False)
    assert "takes 2 inputs" in run("predict trial-model new.csv", status=1).err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names are always Unicode")
def test_a_file_name_in_another_encoding():
    name = os.fsdecode("数据.csv".encode("gbk"))
    save(trial(), name)
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["train", name, "--out", "result", *CHEAP.split()]) == 0
    assert len(predictions("result")) == 60


def test_a_stray_word_matters_only_in_a_column_that_is_used(run):
    frame = trial().astype(object)
    frame.loc[3, "heat"] = "hot"
    save(frame)
    for options in "--ignore heat", "--inputs site,dose":
        run(f"train trial.csv {CHEAP} {options} --overwrite")
    Path("new.csv").write_text("site,dose,when,yield\nNorth,1,01/02/2024,TBD\n")
    assert "not measured: 'TBD'" in run("predict trial-model new.csv --out p.csv").out
    assert pd.read_csv("p.csv").when[0] == "01/02/2024"
    Path("new.csv").write_text("site,dose\nNorth,high\n")
    assert "'high' in row 2" in run("predict trial-model new.csv", status=1).err


def test_text_makes_numbers_into_categories(run):
    save(trial().assign(site=[10, 20, 30] * 20))
    run(f"train trial.csv {CHEAP} --text site")
    assert bpxp.load("trial-model/model.bpxp").columns_[0].categories == ("10", "20", "30")
    assert "Outside" not in run("predict trial-model trial.csv").err


def test_matlab_variables_with_one_hot_targets_and_a_test_set(run):
    x = np.random.default_rng(0).normal(size=(2, 90)) / 4 + np.arange(90) % 3 * 3
    t = np.eye(3)[:, np.arange(90) % 3]
    scipy.io.savemat("d.mat", {"A": x[:, :60], "B": t[:, :60], "At": x[:, 60:], "Bt": t[:, 60:]})
    assert "with --variables" in run("train d.mat", status=1).err
    run(f"train d.mat --inputs A --target B {CHEAP}")
    scipy.io.savemat("pair.mat", {"B": t[:, :60], "A": x[:, :60]})
    run(f"train pair.mat --target B {CHEAP}")
    assert predictions("pair-model").equals(predictions("d-model"))
    said = run("predict d-model d.mat --inputs At --target Bt --out test.csv")
    assert pd.read_csv("test.csv").predicted_class.tolist() == [1, 2, 3] * 10
    assert "30 rows with a true value, the accuracy is 100.0%" in said.out


def test_several_targets_in_a_file_of_their_own(run):
    frame = trial()
    np.savetxt("in.txt", frame[["dose", "heat"]])
    np.savetxt("out.txt", np.c_[frame.dose * 2, frame.heat - 1])
    run(f"train in.txt out.txt {CHEAP}")
    assert rmse(predictions("in-model").predicted_target2, frame.heat - 1) < 2
    assert "RMSE of target2" in run("predict in-model in.txt out.txt").err
    np.savetxt("out.txt", frame.dose[1:])
    assert "60 rows and out.txt has 59" in run("train in.txt out.txt --out b", status=1).err


@pytest.mark.parametrize("kind", ["regressor", "classifier", "network", "softmax", "matlab"])
def test_models_saved_from_python(run, kind):
    frame = save(trial()[["dose", "heat"]])
    x, y = frame.to_numpy(), frame.dose.to_numpy()
    model = {
        "regressor": lambda: bpxp.MLPRegressor(hidden_layer_sizes=3).fit(
            frame[["heat", "dose"]], y
        ),
        "classifier": lambda: bpxp.MLPClassifier(3, solver="lbfgs").fit(x, np.sign(y)),
        "network": lambda: bpxp.Network([2, 3, 1], output="linear"),
        "softmax": lambda: bpxp.Network([2, 3, 4], output="softmax"),
        "matlab": lambda: bpxp.matlab.fitnet(3).configure(x, y),
    }[kind]()
    bpxp.save(model, "m.bpxp", metadata=["mine"])
    expected = np.ravel(model.predict(frame[["heat", "dose"]] if kind == "regressor" else x))
    run("predict m.bpxp trial.csv --out p.csv")
    assert_allclose(pd.read_csv("p.csv").iloc[:, 2], expected, rtol=1e-6)
    assert "From 2 inputs" in run("info m.bpxp").out
    if kind != "regressor":
        Path("gap.csv").write_text("a,b\n1,2\n3,\n")
        run("predict m.bpxp gap.csv --out q.csv")
        assert pd.read_csv("q.csv").iloc[:, 2].isna().tolist() == [False, kind != "classifier"]
        assert "no intervals" in run("predict m.bpxp trial.csv --coverage .8", status=1).err


def test_nothing_is_overwritten_unasked(run):
    save(trial())
    Path("kept").mkdir()
    Path("kept/notes.txt").write_text("mine")
    run(f"train trial.csv {CHEAP} --out kept")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert before[Path("kept/predictions.csv")].startswith(codecs.BOM_UTF8)
    for line, remedy in [
        ("train trial.csv --out kept", "give --overwrite"),
        ("train kept/predictions.csv --out kept --overwrite", "is being read"),
        ("predict kept trial.csv --out kept/predictions.csv", "give --overwrite"),
        ("predict kept trial.csv --out trial.csv --overwrite", "is being read"),
        ("export kept kept/notes.txt", "give --overwrite"),
    ]:
        assert remedy in run(line, status=1).err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train absent.csv", "absent.csv: "),  # and then the system's own words
        ("train trial.csv --target yeild", "did you mean 'yield'?"),
        ("train trial.csv --target trial.csv", "a file of targets after the table"),
        ("train trial.csv --target dose --ignore dose", "two roles"),
        ("train trial.csv --target site --task regression", "holds words"),
        ("train trial.csv --task classification", "too many to be classes"),
        ("train trial.csv --task guess", "regression or classification"),
        ("train trial.csv --layers ten", "such as 10 or 16,8"),
        ("train trial.csv --solver newton", "The choices are"),
        ("train trial.csv --backend tpu", "Unknown backend"),
        ("train trial.csv --folds 61", "at most 60 folds"),
        ("train trial.csv --sheet 2", "--sheet does not apply"),
        ("train trial.csv --out trial.csv", "give --out a folder"),
        ("train stray.csv", "row 5, column 'dose', is not a number like the rest"),
        ("train stray.csv", "give --blanks text=high if it means no value, or --text dose"),
        ("info trial.csv", "not a bpxp model file"),
        ("predict absent trial.csv", "no model file"),
        ("predict absent trial.csv --out p.xlsx", "end p.xlsx with .csv"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(run, line, cause):
    stray = save(trial()).astype(object)
    stray.loc[3, "dose"] = "text=high"
    save(stray, "stray.csv")
    (message,) = run(line, status=1).err.splitlines()
    assert cause in message
    assert {path.name for path in Path().iterdir()} == {"trial.csv", "stray.csv"}


def test_a_warning_is_said_once_with_its_option(run):
    save(trial())
    warnings.simplefilter("always")
    said = run("train trial.csv --layers 3 --solver adam --epochs 2")
    assert said.err.count("Warning:") == said.err.count("Raise --epochs") == 1


def test_the_demo_leaves_an_earlier_one_alone(run):
    Path("bpxp-demo").mkdir()
    said = run("demo", charts=True)
    assert float(re.search(r"Accuracy +([\d.]+)%", said.out)[1]) > 95
    assert len(predictions("bpxp-demo-2")) == 1797
    assert not list(Path("bpxp-demo").iterdir())


def test_info_names_this_machines_backends(run):
    assert f"numpy: version {np.__version__}" in run("info").out


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")


def test_help_loads_nothing_heavy():
    done = python("""
import sys
from bpxp.cli import main
assert main(["--help"]) == main(["train", "--help"]) == 0
heavy = {"sklearn", "pandas", "pyarrow", "matplotlib", "scipy", "llvmlite", "jinja2"}
sys.exit(" ".join(heavy & set(sys.modules)) or 0)
""")
    assert (done.returncode, done.stderr) == (0, "")
    assert "predict" in done.stdout


def test_without_the_extra_one_sentence_says_what_to_install():
    done = python("""
import sys, runpy
sys.modules["typer"] = None
runpy.run_module("bpxp", run_name="__main__")
""")
    assert done.returncode == 1
    assert re.fullmatch(r".*pip install .*\[app\].*\n", done.stderr)


@pytest.mark.parametrize(
    ("names", "options", "target", "inputs", "rows", "new"),
    [
        (["16组数据.xlsx"], "", "实际酶活", 5, 16, 0),
        (["data.mat"], "", "T", 5, 135, 0),
        (["神经网络1：辛烷值和光谱分析.xlsx"], "--target 辛烷值", "辛烷值", 401, 60, 10),
        (["西瓜数据集3.0.csv"], "", "好瓜", 8, 17, 0),
        (["trainin.txt", "trainout.txt"], "", "target", 2, 15, 0),
    ],
)
def test_files_as_their_authors_saved_them(
    run, data_dir, names, options, target, inputs, rows, new
):
    paths = [data_dir / "as-saved" / name for name in names]
    run(f"train --out result --folds 2 {options}", *paths, charts=True)
    table, model = predictions("result"), bpxp.load("result/model.bpxp")
    assert table[f"predicted_{target}"].count() == len(table) == rows
    assert (table.prediction_kind == "new").sum() == new
    assert model.n_features_in_ == inputs
    assert hasattr(model, "classes_") == (target in ("好瓜", "target"))


def test_a_time_limit_is_shared_among_the_fits(run):
    save(trial())
    run(f"train trial.csv {CHEAP} --time-limit 600")
    assert bpxp.load("trial-model/model.bpxp").time_limit == 200
    assert "--time-limit 600" in run("info trial-model").out
