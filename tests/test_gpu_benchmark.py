"""benchmarks/gpu.py, rehearsed on the stand-in as if on a bare machine with a folder of wheels."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import host_cupy
import pytest

pytestmark = pytest.mark.skipif(
    os.environ.get("BPXP_HOST_CUPY") != "1", reason="BPXP_HOST_CUPY is not 1"
)

SCRIPT = Path(host_cupy.__file__).parents[2] / "benchmarks" / "gpu.py"
PACKAGES = Path(sysconfig.get_path("purelib"))
LACKING = "array_api_compat", "bpxp", "jax", "openpyxl", "torch", ".pth"
PARTS = "checks", "training", "estimator", "marquardt", "suite", "overheads", "crossover"

# It notes its arguments, and runs the command that follows its options.
SANITIZER = """#!/bin/sh
echo "$BPXP_NO_POOL $*" >> "$0.log"
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@"
"""


@pytest.fixture
def bare(tmp_path):
    """A function that runs the script with a Python that has all our packages but `LACKING`."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for entry in PACKAGES.iterdir():
        if not any(name in entry.name for name in LACKING):
            (packages / entry.name).symlink_to(entry)
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "BPXP_HOST_CUPY")}
    env["PATH"] = f"{tmp_path}{os.pathsep}{env['PATH']}"

    def run(*arguments):
        command = [tmp_path / "env/bin/python", SCRIPT, "--toy", "--out", "out.md", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert not done.stderr
        return done.returncode, (tmp_path / "out.md").read_text("utf-8")

    return run


@pytest.fixture
def wheels(tmp_path):
    """A package that bpxp needs, a broken peer, and a NumPy that must not replace the real one."""
    folder = tmp_path / "wheels"
    folder.mkdir()
    with zipfile.ZipFile(folder / "array_api_compat-1-py3-none-any.whl", "w") as wheel:
        for path in PACKAGES.glob("array_api_compat/**/*.py"):
            wheel.write(path, path.relative_to(PACKAGES))
    for name in "jax", "numpy":
        with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", f"raise OSError('this {name} is broken')")
    return folder


def test_every_part_runs_from_a_checkout_and_wheels(bare, wheels, tmp_path):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(SANITIZER)
    sanitizer.chmod(0o755)
    status, results = bare("--wheels", wheels)
    assert status == 0, results
    assert "Taken from wheels: array_api_compat, jax\n" in results
    assert [line[3:] for line in results.splitlines() if line[:3] == "## "] == [*PARTS, "Summary"]

    summary = results.partition("| Job | Result |\n| --- | --- |\n")[2]
    verdicts = dict(line.strip("| ").split(" | ") for line in summary.splitlines())
    assert {job: verdict for job, verdict in verdicts.items() if verdict != "passed"} == {
        "training, JAX": "failed",
        "training, PyTorch, graphs": "not installed",
        "training, PyTorch, eager": "not installed",
        "marquardt, torch-levenberg-marquardt": "not installed",
    }
    assert "this jax is broken" in results
    assert "openpyxl is not installed" in results
    for case in "tiny", "256 small", "huge, tf32", "100 x 8, once compiled", "3-4-1, 50 rows":
        assert f"\n| {case} | " in results

    memcheck, racecheck = sanitizer.with_suffix(".log").read_text().splitlines()
    assert memcheck.startswith("1 ")
    for line in memcheck, racecheck:
        assert "--report-api-errors=no" in line
        assert "-p no:benchmark" in line


def test_without_the_wheels_it_names_what_is_missing(bare):
    status, results = bare()
    assert status == 1
    assert "No module named 'array_api_compat'" in results


def test_jobs_that_are_cut_off_are_reported_and_fail_the_run(bare, wheels):
    status, results = bare("--wheels", wheels, "--slack", "1e-5", "suite", "overheads")
    assert status == 1
    assert "| suite | cut off |" in results
    assert "| overheads | cut off |" in results


def test_an_unknown_part_is_refused(tmp_path):
    command = [sys.executable, SCRIPT, "speed"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "there is no part 'speed'; choose from checks" in done.stderr
