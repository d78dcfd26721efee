"""`bpxp train` and `bpxp demo`: say what was decided, fit, test, and write the three files."""

import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bpxp
from bpxp import report
from bpxp.backend import resolve
from bpxp.cli import files, models, prediction, relations, series, testing
from bpxp.cli.console import say, say_decisions, typed
from bpxp.cli.fits import Fits
from bpxp.cli.question import Question, ask
from bpxp.common.atomic import write_atomically
from bpxp.estimators.settings import read_settings
from bpxp.evaluation import columns
from bpxp.formats.table import column_types, source_rows
from bpxp.report import verdict
from bpxp.report.assessment import Assessment

RESULTS = (models.FILE_NAME, "report.html", "predictions.csv")


class Options(NamedTuple):
    """The command's options, by the step that takes them."""

    asked: dict[str, Any]
    reading: dict[str, Any]
    fitting: dict[str, Any]
    splitting: dict[str, Any]


def train(
    file: Path, target_file: Path | None, options: Options, out: Path | None, overwrite: bool
) -> None:
    asked, reading, fitting, splitting = options
    out = out or files.folder_for(file, "model")
    files.check_folder(out, RESULTS, overwrite, [file, target_file])
    frame = files.read(file, target_file, asked.get("inputs"), asked.get("target"), reading)
    source = files.announce(frame, file)

    question = ask(frame, **asked)
    if splitting.get("time_order"):  # any column may hold the dates
        files.require_sound(frame, frame.columns.drop(files.find(frame, asked["ignore"])))
    test = testing.plan(question, frame.loc[question.y.index], **splitting)
    x, y = test.x, test.y
    decisions = [*question.decisions, ("Test", test.main.method, "--folds, --time-order")]
    pointer = series.pointer(frame, question, file, reading, bool(splitting.get("time_order")))
    decisions += [("Series", pointer, "")] if pointer else []
    say_decisions(decisions)

    estimator = _estimator(question, splitting["seed"], **fitting)
    if estimator.time_limit:  # the same for each, so that the test is of the model that is saved
        estimator.time_limit /= test.fits + 1
    fits = Fits(estimator, question, test)
    found, model = test.run(fits.each), fits.on_all_rows()
    if not question.classify:
        model.model_ = test.with_intervals(model.model_, found)
    findings = _findings(model, x, y, found)

    sources = [path for path in (file, target_file) if path]
    given = asked | reading | fitting | splitting | {"out": f"{out.resolve().name}-again"}
    notes: dict[str, Any] = {
        "command": typed("bpxp", "train", *sources, options=given),
        "scores": verdict.summary(findings),
        "columns": list(frame),
        "targets": question.targets,
        "answers": list(y),
        "types": column_types(frame[question.targets]),
        "blanks": reading.get("blanks") or [],
    }
    table, remarks = _predictions(models.Saved(model.describe(), notes), frame, question, found)
    facts = [source]
    facts += [(subject, decision) for subject, decision, _ in decisions]
    page = report.render(model, x, y, findings, file.name, facts, notes["command"])
    models.write_results(out, RESULTS, model, {"bpxp train": notes}, page, files.as_csv(table))
    say("\n".join(["", *(f"Wrote {out / name}" for name in RESULTS), *remarks]))
    say("\n".join(["", *notes["scores"]]))
    if pointer:
        say(f"\n{pointer}")


def _findings(model: Any, x: pd.DataFrame, y: pd.DataFrame, found: Assessment) -> verdict.Findings:
    classify = found.classes is not None
    copies = {name: columns.copies(x, target, classify) for name, target in y.items()}
    if classify:
        learnt = 1.0 * (y.to_numpy() == model.classes_), model.predict_proba(x)
    else:
        learnt = y.to_numpy(), model.predict(x).reshape(y.shape)
    return verdict.Findings(found, model.describe(), learnt, copies, relations.familiar(x))


def _estimator(question: Question, seed: int, backend: str | None, **given: Any) -> Any:
    if (layers := given.get("layers")) is not None:
        if not re.fullmatch(r"\[?[1-9]\d*([-,，x ] ?[1-9]\d*)*\]?", layers):
            raise ValueError(f"--layers takes sizes such as 10 or 16,8, not {layers!r}.")
        given["layers"] = tuple(map(int, re.findall(r"\d+", layers)))
    names = {"layers": "hidden_layer_sizes", "epochs": "max_iter", "networks": "n_networks"}
    settings = {names.get(name, name): v for name, v in given.items() if v is not None}
    kind = bpxp.MLPClassifier if question.classify else bpxp.MLPRegressor
    if not question.classify:
        settings["outliers"] = "keep"  # the question has already left any out
    estimator = kind(random_state=seed, backend=resolve(backend or "numpy").name, **settings)
    read_settings(estimator)  # a mistake shows before a folder is made
    return estimator


def _predictions(
    saved: models.Saved, frame: pd.DataFrame, question: Question, found: Assessment
) -> tuple[pd.DataFrame, list[str]]:
    """One row for each row of data. Where a row was tested unseen, that is its prediction."""
    outputs = saved.outputs(question.x)
    outputs[found.actual.index] = found.outputs
    kinds = np.full(len(frame), "new", object)
    kinds[question.y.index], kinds[found.actual.index] = "fitted", "unseen"
    added, remarks = prediction.predicted(saved, outputs), []
    added.insert(len(saved.answers), "prediction_kind", kinds)
    if (new := kinds == "new").any():
        cautions = prediction.cautions(saved, question.x[new])
        added, remarks = added.join(cautions), prediction.remarks(cautions)
    added["file_row"] = source_rows(frame)
    return files.beside(frame, added), remarks


def demo(out: Path | None, overwrite: bool, backend: str | None, jit: bool | None) -> None:
    folders = (Path("bpxp-demo" + f"-{i}" * (i > 1)) for i in itertools.count(1))
    out = out or next(folder for folder in folders if overwrite or not folder.exists())
    files.check_folder(out, [*RESULTS, "digits.csv"], overwrite, [])
    out.mkdir(parents=True, exist_ok=True)
    from sklearn.datasets import load_digits

    digits = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
    write_atomically(out / "digits.csv", files.as_csv(digits))
    say("Handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak; UCI), as scikit-learn has them.")
    quick = {"layers": "64", "networks": 3, "backend": backend, "jit": jit}
    options = Options({}, {}, quick, {"folds": 1, "seed": 0})
    train(out / "digits.csv", None, options, out, overwrite)
    say(f"\nOpen {out / 'report.html'}, then try a table of your own: bpxp train FILE")
