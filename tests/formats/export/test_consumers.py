"""Exports run by GNU Octave, LibreOffice and TeX. These fail if a program is missing."""

import csv
import dataclasses
import json
import re
import subprocess

import numpy as np
import openpyxl
import pytest
from export_cases import AWKWARD, MAKERS, case_named, each_case
from openpyxl.formula.translate import Translator

import bpxp


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-3000:]
    return done.stdout.decode(errors="replace")


@each_case
def test_octave_gives_the_models_answers(name, tmp_path):
    case = case_named(name)
    bpxp.export(case.model, tmp_path / "model.m")

    def cell(value):
        return f"char({list(value.encode())})" if isinstance(value, str) else repr(value)

    rows = "; ".join(", ".join(map(cell, row)) for row in case.numbers())
    x = f"{{{rows}}}" if any(c.kind == "category" for c in case.columns) else f"[{rows}]"
    (tmp_path / "use.m").write_text(
        f"[y, label, names] = model({x});\n"
        "printf('%.17g ', y'); printf('\\n%s\\n%s', jsonencode(label), jsonencode(names.inputs));"
    )
    answers, labels, names = run(tmp_path, "octave", "-qfH", "--no-gui", "use.m").split("\n")
    case.check(answers.split(), json.loads(labels) or None)
    assert json.loads(names) == [column.name for column in case.columns]


def test_a_function_may_be_named_as_one_of_its_variables(tmp_path):
    case, names = case_named("patternnet"), ["m", "x", "y", "total", "label"]
    for name in names:
        bpxp.export(case.model, tmp_path / f"{name}.m")
    code = "".join(f"printf('%.17g ', {name}({case.rows[0]}));" for name in names)
    printed = run(tmp_path, "octave", "-qfH", "--no-gui", "--eval", code).split()
    case._replace(answers=case.answers[[0] * len(names)], labels=None).check(printed)


@pytest.fixture(scope="module")
def recalculated(tmp_path_factory):
    """Each workbook with its rows typed in and its formulas filled down, as a user would."""
    folder = tmp_path_factory.mktemp("sheets")
    for name in MAKERS:
        bpxp.export(case_named(name).model, folder / f"{name}.xlsx")
        book = openpyxl.load_workbook(folder / f"{name}.xlsx")
        sheet = book["Predict"]
        for number, row in enumerate(case_named(name).rows, 3):
            for first in sheet[2]:
                cell = sheet.cell(number, first.column)
                if first.column > len(row):
                    moved = first.value and Translator(first.value, first.coordinate)
                    cell.value = moved and moved.translate_formula(cell.coordinate)
                elif isinstance(value := row[first.column - 1], str):
                    cell.value = value.replace("_x", "_x005F_x").replace("\x07", "_x0007_")
                    cell.data_type = "s"
                else:
                    cell.value = value
        book.save(folder / f"{name}.xlsx")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    text = "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,false"  # UTF-8, every digit
    files = [f"{name}.xlsx" for name in MAKERS]
    run(folder, "soffice", profile, "--headless", "--convert-to", text, "--outdir", "out", *files)
    return folder / "out"


@each_case
def test_libreoffice_gives_the_models_answers(name, recalculated):
    case = case_named(name)
    with open(recalculated / f"{name}.csv", encoding="utf-8", newline="") as file:
        header, example, *rows = csv.reader(file)
    first, last = len(case.columns), len(case.columns) + case.answers.shape[1]
    labels = case.labels and [str(x).upper() if x is bool(x) else str(x) for x in case.labels]
    found = labels and [row[last] for row in rows]
    case._replace(labels=labels).check([row[first:last] for row in rows], found)
    assert header[:first] == [column.name for column in case.columns]
    assert np.isfinite(np.array(example[first:last], float)).all()


def typeset(model, engine, folder):
    bpxp.export(model, folder / "model.tex")
    log = run(folder, engine, "-interaction=nonstopmode", "-halt-on-error", "model.tex")
    assert "Missing character" not in (folder / "model.log").read_text(errors="replace")
    assert "Overfull \\hbox" not in log
    return run(folder, "pdftotext", "-layout", "model.pdf", "-")


@each_case
def test_the_document_compiles(name, tmp_path):
    assert "Weights" in typeset(case_named(name).model, "pdflatex", tmp_path)


@pytest.mark.parametrize("engine", ["xelatex", "lualatex"])
def test_names_are_printed_as_they_are(engine, tmp_path):
    printed = "".join(typeset(case_named("mixed_classifier").model, engine, tmp_path).split())
    for text in AWKWARD:
        assert "".join(text.replace("\x07", "(U+0007)").split()) in printed


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_european_letters_need_no_special_font(engine, tmp_path):
    letters = "".join(c for c in map(chr, range(0x100, 0x180)) if c not in "ĦħĸĿŀŉŦŧſ")
    names = ["cena € – ‰", "σ αβγδεζηθικλμνξπρστυφχψω ΓΔΘΛΞΠΣΥΦΨΩ", " ".join(letters), "‘’“”—", "x"]
    model = case_named("mixed_regressor").model
    columns = [
        dataclasses.replace(column, name=name, categories=(3, 10)[: len(column.categories)])
        for column, name in zip(model.columns, names, strict=True)
    ]
    schema = dataclasses.replace(model.schema, columns=tuple(columns))
    model = dataclasses.replace(model, schema=schema)
    printed = typeset(model, engine, tmp_path)
    assert "U+" not in printed
    assert {"€", "σ", "ł", "ő"} <= set(printed)


def test_the_printed_tables_give_the_models_answers(tmp_path):
    net = bpxp.Network([3, 3, 1], dtype="float64", seed=4)
    tables = typeset(net, "pdflatex", tmp_path).partition("Weights")[2].replace("−", "-")
    numbers = np.array(re.findall(r"-?\d\.\d+", tables), float)
    first, second, x = numbers[:12].reshape(3, 4), numbers[12:], [0.3, -1.0, 2.0]
    assert second @ [1, *np.tanh(first @ [1, *x])] == pytest.approx(net.predict([x]).item(), 1e-8)
