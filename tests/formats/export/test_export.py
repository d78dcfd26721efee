"""Exports run by ONNX Runtime, gcc and Python. test_export_consumers.py has the other three."""

import ast
import ctypes
import dataclasses
import json
import re
import runpy
import shutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import onnx
import openpyxl
import pandas as pd
import pytest
from export_cases import AWKWARD, Case, case_named, each_case, mixed, of_network, raw_table
from hypothesis import given, settings
from hypothesis import strategies as st

import bpxp
from bpxp.fitted import Column, Schema
from bpxp.formats.export import SUFFIXES
from bpxp.nn.tasks import Classes

STRICT = "-std=c99 -pedantic -Wall -Wextra -Wshadow -Wdouble-promotion -Wconversion -Werror"


def onnx_session(model):
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime", reason="onnxruntime has no wheel for this Python")
    return import_module("onnxruntime").InferenceSession(model)


def run_onnx(case, path, **options):
    bpxp.export(case.model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    session, rows = onnx_session(path), np.array(case.numbers(), object)
    is_text, feed = np.array([column.kind == "category" for column in case.columns]), {}
    for given_ in session.get_inputs():
        kind = {"tensor(float)": "float32", "tensor(double)": float, "tensor(string)": str}
        feed[given_.name] = rows[:, is_text == (given_.name == "text")].astype(kind[given_.type])
    return session.run(None, feed)


def compile_c(model, path):
    if not shutil.which("gcc"):
        pytest.skip("running the C export needs gcc")
    bpxp.export(model, path)
    command = ["gcc", *STRICT.split(), "-shared", "-fPIC", path, "-o", f"{path}.so", "-lm"]
    subprocess.run(command, check=True)
    return ctypes.CDLL(f"{path}.so")


def c_strings(library, name, count):
    return [text.decode() for text in (ctypes.c_char_p * count).in_dll(library, name)]


def run_python(case, path):
    bpxp.export(case.model, path)
    module = runpy.run_path(path)
    if case.labels:
        return module["predict"](case.rows), module["classify"](case.rows)
    return [module["predict"](case.rows)]


@each_case
def test_onnx_runtime_gives_the_models_answers(name, tmp_path):
    case_named(name).check(*run_onnx(case_named(name), tmp_path / "model.onnx"))


@each_case
def test_python_gives_the_models_answers(name, tmp_path):
    case_named(name).check(*run_python(case_named(name), tmp_path / "model.py"))


@each_case
def test_c_gives_the_models_answers(name, tmp_path):
    case, answers, best = case_named(name), [], []
    library = compile_c(case.model, tmp_path / "2nd try.c")
    real = ctypes.c_float if "float x[" in (tmp_path / "2nd try.c").read_text() else ctypes.c_double
    for row in case.numbers():
        for i, column in enumerate(case.columns):
            if column.kind == "category":
                library.model_2nd_try_category.restype = real
                row[i] = library.model_2nd_try_category(i, str(row[i]).encode())
        x, y = (real * len(row))(*row), (real * case.answers.shape[1])()
        library.model_2nd_try_predict(x, y)
        answers.append(list(y))
        best += [library.model_2nd_try_classify(x)] if case.labels else []
    if case.labels:
        classes = c_strings(library, "model_2nd_try_classes", case.answers.shape[1])
        case, best = case._replace(labels=list(map(str, case.labels))), [classes[i] for i in best]
    case.check(answers, best or None)


@pytest.mark.parametrize(
    ("make", "targets", "method"),
    [
        (bpxp.MLPRegressor, lambda y: y, "predict"),
        (lambda: bpxp.MLPRegressor("poisson", (3,)), lambda y: np.round(9 * y**2), "predict"),
        (lambda: bpxp.MLPClassifier((3,)), lambda y: np.c_[y > 0, y > 1], "predict_proba"),
    ],
    ids=["automatic", "counts", "several labels"],
)
def test_other_estimators_export(make, targets, method, tmp_path):
    frame, y = raw_table()
    model = make().fit(frame, targets(y))
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    case = Case(model, rows, getattr(model, method)(frame).reshape(len(y), -1), None, 1e-9)
    case.check(*run_onnx(case, tmp_path / "m.onnx"))
    case.check(*run_python(case, tmp_path / "m.py"))


def test_c_and_python_need_nothing_else(tmp_path):
    model = case_named("mixed_classifier").model
    compile_c(model, tmp_path / "m.c")
    assert re.findall("#include.*", (tmp_path / "m.c").read_text()) == ["#include <math.h>"]
    needed = subprocess.check_output(["nm", "-uj", tmp_path / "m.c.so"], text=True).split()
    assert {s.partition("@")[0] for s in needed if s[0] != "_"} <= {"cos", "exp", "sqrt", "tanh"}
    bpxp.export(model, tmp_path / "m.py")
    nodes = ast.walk(ast.parse((tmp_path / "m.py").read_bytes()))
    imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    assert imports == ["import numpy as np"]


def test_onnx_has_one_matrix_in_and_the_predictions_first(tmp_path):
    bpxp.export(case_named("single_precision").model, tmp_path / "M.ONNX")
    session = onnx_session((tmp_path / "M.ONNX").read_bytes())
    assert [(x.type, x.shape) for x in session.get_inputs()] == [("tensor(float)", ["rows", 4])]
    assert [(y.name, y.shape) for y in session.get_outputs()] == [
        ("probabilities", ["rows", 3]),
        ("label", ["rows"]),
    ]


def test_centring_keeps_its_digits_in_single_precision(tmp_path):
    """Folded into the bias, a centre of 1e7 would leave no correct digit in float32."""
    model = case_named("mixed_regressor").model
    member = model.members[1]
    inputs = dataclasses.replace(member.inputs[0], columns=np.arange(3), centre=np.full(3, 1e7))
    member = dataclasses.replace(member, inputs=(inputs,), shares=np.ones(1))
    model = dataclasses.replace(model, schema=Schema.of_numbers(list("abc")), members=(member,))
    steps = np.array([[1.0, -3, 2], [0, 5, -1]])
    y = 100 - 7 * (member.weights[:, :1] + steps / inputs.scale @ member.weights[:, 1:].T)
    case = Case(model, (1e7 + steps).tolist(), y, None, 1e-6)
    (answers,) = run_onnx(case, tmp_path / "m.onnx", dtype="float32")
    assert answers.dtype == np.float32
    case.check(answers)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_kriging_keeps_its_answers_in_single_precision(noise, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.random((400, 4))
    y = np.sin(4 * x[:, 0] + x[:, 1]) + x[:, 2] * x[:, 3] + rng.normal(0, noise, 400)
    model = bpxp.MLPRegressor().fit(x[:100], y[:100])
    assert model.choices_[0]["surface"] == "kriging"
    (answers,) = run_onnx(Case(model, x.tolist(), y), tmp_path / "m.onnx", dtype="float32")
    assert np.std(answers[:, 0] - model.predict(x)) < 0.005 * y.std()


def test_a_network_on_any_backend_exports(place, tmp_path):
    net = bpxp.Network([3, 4, 2], output="linear", dtype="float64", **place)
    case = of_network(net.to("numpy", jit=False))
    case.check(*run_python(case._replace(model=net), tmp_path / "m.py"))


def test_python_reads_a_frame_by_its_names(tmp_path):
    case = case_named("mixed_regressor")
    bpxp.export(case.model, tmp_path / "m.py")
    predict = runpy.run_path(tmp_path / "m.py")["predict"]
    frame = pd.DataFrame(case.rows, columns=[c.name for c in case.columns])
    frame[AWKWARD[2]] = pd.to_datetime(frame[AWKWARD[2]])
    frame[AWKWARD[1]] = frame[AWKWARD[1]].astype("string")
    case.check(predict(frame.iloc[:, ::-1]))
    with pytest.raises(ValueError, match=r"lacks the columns.*温度"):
        predict(frame.iloc[:, 1:])
    with pytest.raises(ValueError, match="each row needs 5 inputs"):
        predict(np.zeros((5, 2)))


KINDS = np.arange(30) % 3
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(KINDS, "D")


def of_one_column(values):
    frame = pd.DataFrame({"size": np.linspace(0, 1, 30), "other": values})
    model = bpxp.MLPRegressor(hidden_layer_sizes=(3,), solver="adam", n_networks=1)
    return model.fit(frame, KINDS + frame["size"]), frame


@pytest.mark.parametrize(
    "values",
    [
        pd.to_timedelta(KINDS, "h"),
        DAYS.tz_localize("Asia/Tokyo"),
        pd.Categorical(DAYS),
        pd.Categorical(DAYS.as_unit("ns")),
        pd.Categorical(pd.to_timedelta(KINDS, "h").as_unit("ns")),
        pd.Categorical(np.array([1, 2, np.inf])[KINDS]),
        [1, "1", np.nan, "a", "a"] * 6,
    ],
    ids=[
        "durations",
        "time zone",
        "dates as categories",
        "nanosecond dates as categories",
        "durations as categories",
        "infinite category",
        "mixed",
    ],
)
def test_python_reads_a_column_as_the_estimator_does(values, tmp_path):
    model, frame = of_one_column(values)
    bpxp.export(model, tmp_path / "m.py")
    predict = runpy.run_path(tmp_path / "m.py")["predict"]
    for x in (frame, {"size": frame["size"].tolist(), "other": values}):
        np.testing.assert_allclose(predict(x), model.predict(frame), atol=1e-9)


def test_python_matches_numbers_to_categories_that_were_text(tmp_path):
    model, frame = of_one_column(["1", "2", "3+"] * 10)
    bpxp.export(model, tmp_path / "m.py")
    predict = runpy.run_path(tmp_path / "m.py")["predict"]
    numbers = frame[:2].astype(float)
    np.testing.assert_allclose(predict(numbers), model.predict(frame[:2]), atol=1e-9)


def test_python_takes_a_series_for_its_one_input(tmp_path):
    x = pd.Series([1.0, 2, 4], name="angle")
    net = bpxp.matlab.fitnet(2, jit=False).configure(x, x**2)
    bpxp.export(net, tmp_path / "m.py")
    np.testing.assert_allclose(runpy.run_path(tmp_path / "m.py")["predict"](x), net(x))


@pytest.mark.parametrize("suffix", [".onnx", ".c", ".xlsx"])
def test_categories_spelt_alike_are_refused(suffix, tmp_path):
    model = case_named("mixed_regressor").model
    columns = (*model.columns[:3], Column("code", "category", (3, "3")), model.columns[4])
    with pytest.raises(ValueError, match="'code' holds 3 both as text and not"):
        bpxp.export(
            dataclasses.replace(model, schema=dataclasses.replace(model.schema, columns=columns)),
            tmp_path / f"m{suffix}",
        )


@pytest.mark.parametrize("name", ["first", "category", "layer1", "output"])
def test_a_c_files_name_collides_with_nothing_in_it(name, tmp_path):
    library = compile_c(case_named("mixed_binary").model, tmp_path / f"{name}.c")
    assert c_strings(library, f"{name}_classes", 2) == ["-1", "7"]


@settings(max_examples=15)
@given(
    st.lists(
        st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1),
        min_size=5,
        max_size=5,
        unique=True,
    )
)
def test_any_names_stay_text(tmp_path_factory, names):
    folder, model = tmp_path_factory.mktemp("names"), case_named("mixed_binary").model
    columns = [dataclasses.replace(c, name=n) for c, n in zip(model.columns, names, strict=True)]
    schema = dataclasses.replace(model.schema, columns=tuple(columns))
    task = Classes(np.array(names[:2], object))
    model = dataclasses.replace(model, schema=schema, task=task, outputs=tuple(names[:2]))
    assert c_strings(compile_c(model, folder / "m.c"), "m_inputs", 5) == names
    for suffix in (".py", ".onnx", ".xlsx"):
        bpxp.export(model, folder / f"m{suffix}")
    assert runpy.run_path(folder / "m.py")["INPUTS"] == names
    listed = {p.key: json.loads(p.value) for p in onnx.load(folder / "m.onnx").metadata_props}
    assert listed["x"] + listed["text"] == names[::2] + names[1::2]
    header = openpyxl.load_workbook(folder / "m.xlsx")["Predict"][1][:5]
    assert {cell.data_type for cell in header} == {"s"}


@pytest.mark.parametrize("suffix", [".c", ".py", ".m"])
def test_code_does_not_grow_with_the_ensemble(suffix, tmp_path):
    def code_lines(*sizes, k):
        bpxp.export(bpxp.Network(sizes, n_networks=k), tmp_path / f"model{suffix}")
        lines = (tmp_path / f"model{suffix}").read_text().splitlines()
        return sum(not re.match(r' *["\d-]', line) for line in lines)

    assert code_lines(2, 3, 2, k=1) == code_lines(20, 50, 5, k=7)


def own(value):
    return bpxp.Network([1, 2, 1], bpxp.Activation(value, value, "mine"), dtype="float64")


@pytest.mark.parametrize(
    ("model", "name", "options", "message"),
    [
        (own(lambda z, xp: xp.atan(z)), "a.onnx", {}, "cannot express xp.atan.*'mine'"),
        (own(lambda z, xp: xp.acos(z)), "a.c", {}, "activation 'mine'.*xp.acos"),
        (own(lambda z, xp: np.sin(z)), "a.py", {}, "activation 'mine'.*functions of xp"),
        (own(lambda z, xp: z - xp.max(z, axis=-2)), "a.m", {}, "activation 'mine'"),
        (own(lambda z, xp: z if z > 0 else 0), "a.tex", {}, "activation 'mine'.*xp.where"),
        (bpxp.Network([500, 500, 1]), "a.tex", {}, "at most 250,000 weights.*has 251,001"),
        (bpxp.Network([500, 500, 1]), "a.xlsx", {}, "at most 250,000 weights"),
        (bpxp.Network([1, 9000, 1]), "a.xlsx", {}, "16,384 columns"),
        (bpxp.Network([1, 1]), "a.json", {}, r"\.onnx, \.c, \.py"),
        (bpxp.Network([1, 1]), "my-model.m", {}, "'my-model' will not do"),
        (bpxp.Network([1, 2, 1]), "tanh.m", {}, "'tanh' will not do"),
        (bpxp.Network([1, 1]), "a.py", {"dtype": "float32"}, "dtype is for .onnx and .c"),
        (bpxp.Network([1, 1]), "a.c", {"dtype": "int8"}, "dtype must be"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(model, name, options, message, tmp_path):
    (tmp_path / name).write_text("before")
    with pytest.raises(ValueError, match=message):
        bpxp.export(model, tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "bpxp.formats.export.onnx", raising=False)
    with pytest.raises(ImportError, match=r"bpxp\[onnx\]"):
        bpxp.export(bpxp.Network([1, 1]), tmp_path / "m.onnx")


def test_only_fitted_models_export(tmp_path):
    with pytest.raises(TypeError, match="not a DataFrame"):
        bpxp.export(pd.DataFrame(), tmp_path / "m.c")
    with pytest.raises(TypeError, match=r"model is the first argument"):
        bpxp.export("m.c", bpxp.Network([1, 1]))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_exporting_leaves_one_file(suffix, tmp_path):
    bpxp.export(mixed("softmax", tuple(AWKWARD)).model, tmp_path / f"model{suffix}")
    assert [path.name for path in tmp_path.iterdir()] == [f"model{suffix}"]
