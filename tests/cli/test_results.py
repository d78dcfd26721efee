"""A command's results are whole, whatever happens as they are written."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bpxp
from bpxp.cli import files, fits

TRAIN = "train t.csv --out m --overwrite --layers 3 --solver lm"
posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's limits and pipes")


@pytest.fixture(autouse=True)
def table(scratch):
    values = np.random.default_rng(0).normal(size=(200, 3)).round(3)
    pd.DataFrame(values, columns=list("aby")).to_csv("t.csv", index=False)


def contents():
    return {path.name: path.read_bytes() for path in Path("m").iterdir()}


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("failing", [1, 3, 4, 5, 6])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_all_three_files_are_replaced_or_none(run, monkeypatch, earlier, failing, error):
    Path("m").mkdir()
    for name in ("model.bpxp", "report.html", "predictions.csv") if earlier else ():
        Path("m", name).write_text(f"the earlier {name}")
    before, plain, renames = contents(), Path.replace, []

    def replace(path, target):
        if "m" in path.parts:
            renames.append(path)
            if len(renames) == failing:
                raise error
        return plain(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    run(f"{TRAIN} --folds 1", status=1 if isinstance(error, OSError) else 130)
    assert len(renames) >= failing
    assert contents() == before


def test_a_closed_folder_is_refused_before_training(run, monkeypatch):
    def closed(dir):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(files.tempfile, "TemporaryFile", closed)
    monkeypatch.setattr(bpxp.MLPRegressor, "fit", lambda *_, **__: pytest.fail("it trained"))
    assert "Permission denied. Change --out" in run(TRAIN, status=1).err


@posix
def test_a_closed_pipe_loses_no_result_and_a_short_write_is_an_error():
    import resource

    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "bpxp"]
    subprocess.run([*command, *TRAIN.split()], stdout=writer, stderr=writer, check=True)
    os.close(writer)
    assert len(contents()) == 3

    with Path("out.csv").open("wb") as out:
        done = subprocess.run(
            [*command, "predict", "m", "t.csv"],
            stdout=out,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        )
    assert done.returncode == 1
    assert b"File too large" in done.stderr


def test_fits_side_by_side_give_the_results_of_fits_in_turn(run, monkeypatch):
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(fits, "thread_count", lambda threads=threads: threads)
        run(TRAIN)
        results.append(contents()["predictions.csv"])
    assert results[0] == results[1]


def test_predict_loads_only_what_it_needs(run):
    run(f"{TRAIN} --folds 1")
    script = """
import sys, bpxp.cli
bpxp.cli.main(["predict", "m", "t.csv", "--out", "p.csv"])
heavy = {"sklearn", "matplotlib", "openpyxl", "llvmlite", "scipy.sparse", "scipy.linalg"}
sys.exit(" ".join(heavy & set(sys.modules)) or 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Path("p.csv").exists()
