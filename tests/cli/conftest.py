import shlex
from types import SimpleNamespace

import pytest

import bpxp.report
from bpxp.cli import main


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BPXP_TRACEBACK", raising=False)


@pytest.fixture
def run(capsys, monkeypatch):
    def run(line, *paths, status=0, charts=False):
        command, *words = shlex.split(line)
        with monkeypatch.context() as patch:
            if not charts:  # drawing takes most of a small run's time
                patch.setattr(bpxp.report, "_lessons", lambda *_: ())
                patch.setattr(bpxp.report, "_results", lambda *_: ())
            code = main([command, *map(str, paths), *words])
        said = capsys.readouterr()
        assert code == status, said.err
        return SimpleNamespace(out=said.out, err=said.err)

    return run
