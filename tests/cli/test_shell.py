"""Suggested commands, arguments and pipes, in each system's shell."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import bpxp.cli
from bpxp.cli import shell
from bpxp.cli.console import typed

AWKWARD = [
    *("强度(MPa)", "cost in $", "$x", "a,b", "10,5", "@home", "it's", "it’s $5", "“best”", "a`b"),
    *("#1", "a;b", "a|b", "a&b", "{a}", "a<b", "-a.b", "-1.5", "1kb", "007", "x=1..5", "50%"),
    *('size (")', '"a b"', "my data\\", "D:\\data\\试验.xlsx", " a", "a\nb", ""),
]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("强度", "强度"),
        ("D:\\data\\t-1.csv", "D:\\data\\t-1.csv"),
        ("-1.5", "-1.5"),
        ("强度(MPa)", '"强度(MPa)"'),
        ("10,5", '"10,5"'),
        ("@home", '"@home"'),
        ("it's", '"it\'s"'),
        ("it's $5", "'it''s $5'"),
    ],
)
def test_on_windows_commands_are_quoted_for_powershell(monkeypatch, word, expected):
    monkeypatch.setattr(sys, "platform", "win32")
    assert typed("bpxp", options={"target": word}) == f"bpxp --target {expected}"


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell 7")
@pytest.mark.parametrize("passing", ["Legacy", "Standard"], ids=["as 5.1", "as 7"])
def test_powershell_hands_over_the_very_words(monkeypatch, passing):
    monkeypatch.setattr(shell, "_in_powershell_7", lambda: passing == "Standard")
    Path("echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    line = " ".join(map(shell.quote_for_powershell, [sys.executable, "echo.py", *AWKWARD]))
    Path("run.ps1").write_text(f"$PSNativeCommandArgumentPassing = '{passing}'\n& {line}", "utf-8")
    offline = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    said = subprocess.check_output(["pwsh", "-NoProfile", "run.ps1"], env=os.environ | offline)
    assert json.loads(said) == AWKWARD


def test_pipes_get_utf8_unless_another_encoding_is_asked_for():
    legacy = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}  # Windows needs none
    script = """
from bpxp.cli import main, say
main(["--version"]), say("\\u5f3a"), say("\\u5ea6", aside=True)
"""
    for env, expected in (legacy, "utf-8"), ({"PYTHONIOENCODING": "gbk"}, "gbk"):
        run = [sys.executable, "-c", script]
        done = subprocess.run(run, env=os.environ | env, capture_output=True, check=True)
        assert (done.stdout.split()[-1] + done.stderr.strip()).decode(expected) == "强度"


def test_a_star_is_not_taken_for_the_names_of_files():
    Path("2xa").touch()
    done = subprocess.run([sys.executable, "-m", "bpxp", "2*a"], capture_output=True)
    assert b"'2*a'" in done.stderr


def test_on_windows_a_path_may_start_at_home(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(sys, "argv", ["bpxp", "~/t.csv", "~size", "%HOME%"])
    assert shell.arguments() == [f"{tmp_path}/t.csv", "~size", "%HOME%"]


@pytest.mark.parametrize(
    ("build", "remedy"),
    [("win-arm64", "x64 build of Python"), ("win-amd64", "pip install pyarrow")],
)
def test_windows_on_arm_is_told_how_to_get_pyarrow(monkeypatch, capsys, build, remedy):
    monkeypatch.setattr(bpxp.cli, "find_spec", lambda name: name != "pyarrow")
    monkeypatch.setattr(sysconfig, "get_platform", lambda: build)
    assert bpxp.cli.main(["demo"]) == 1
    assert remedy in capsys.readouterr().err
