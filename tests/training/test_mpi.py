"""Data-parallel training on this machine. `nox -s mpi` runs this file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SCRIPT = Path(__file__).with_name("mpi_ranks.py")


def launch(ranks, scenario, folder):
    mpiexec = shutil.which(
        "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )
    command = [mpiexec, "-n", str(ranks), sys.executable, SCRIPT, scenario, folder]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(
        command, capture_output=True, text=True, timeout=200, stdin=subprocess.DEVNULL, env=env
    )


def results(ranks, scenario, folder):
    done = launch(ranks, scenario, folder)
    assert done.returncode == 0, done.stderr
    return [dict(np.load(folder / f"{scenario}-{rank}-of-{ranks}.npz")) for rank in range(ranks)]


def test_unequal_shards_equal_one_process(tmp_path):
    (alone,), shared = results(1, "optimizers", tmp_path), results(3, "optimizers", tmp_path)
    assert len(alone) == 8
    for name, expected in alone.items():
        assert_allclose(shared[0][name], expected, rtol=0, atol=1e-7, err_msg=name)
        for other in shared[1:]:
            assert_array_equal(other[name], shared[0][name])


def test_batches_keep_the_ranks_together_and_only_the_first_reports(tmp_path):
    first, *others = results(3, "batches", tmp_path)
    assert first["loss"][-1] < first["loss"][0] / 5
    assert first["calls"] == 30
    for other in others:
        assert_array_equal(other["w"], first["w"])
        assert (other["calls"], other["timed"]) == (0, first["timed"])


def test_a_killed_rank_ends_the_job_and_the_resumed_run_equals_an_unbroken_one(tmp_path_factory):
    broken, unbroken = tmp_path_factory.mktemp("broken"), tmp_path_factory.mktemp("unbroken")
    assert launch(3, "killed", broken).returncode != 0
    resumed, whole = results(3, "resumable", broken)[0], results(3, "resumable", unbroken)[0]
    assert (resumed["began"], whole["began"]) == (4, 0)
    assert_array_equal(resumed["w"], whole["w"])


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("bad_labels", "labels must be whole numbers from 0 to 1"),
        ("nan_before_training", "x holds NaN at row 0"),
        ("failing_callback", "ZeroDivisionError"),
        ("other_seeds", "The ranks differ"),
        ("other_networks", "The ranks differ"),
    ],
)
def test_trouble_on_one_rank_ends_the_job_with_its_message(tmp_path, scenario, message):
    done = launch(3, scenario, tmp_path)
    assert done.returncode != 0
    assert message in done.stderr
