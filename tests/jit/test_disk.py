"""Compiled code on disk: used when it is sound, and harmless when it is not."""

import os
import subprocess
import sys

import pytest

import bpxp
from bpxp.jit.cpu import disk

SCRIPT = """
import bpxp
from bpxp.jit.cpu import disk
keep, compiled = disk.keep, []
disk.keep = lambda *given: (compiled.append(1), keep(*given))
net = bpxp.Network([1, 3, 1])
net.train(([0, 1], [0, 1]), epochs=3)
print(len(compiled), net.flat_weights.tobytes().hex())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BPXP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run():
    return subprocess.check_output([sys.executable, "-W", "error", "-c", SCRIPT], text=True).split()


def test_a_second_run_compiles_nothing_and_damage_is_repaired(folder):
    count, weights = run()
    assert int(count) == len(list(folder.iterdir())) > 0
    assert run() == ["0", weights]
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert run() == [count, weights]
    assert run() == ["0", weights]


def test_code_under_another_name_is_not_used(folder):
    disk.keep("a", b"one")
    (first,) = folder.iterdir()
    disk.keep("b", b"two")
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert (disk.find("a"), disk.find("b"), disk.find("c")) == (b"one", None, None)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX's modes")
def test_what_others_could_write_is_not_used(folder):
    disk.keep("a", b"one")
    (path,) = folder.iterdir()
    path.chmod(0o666)
    assert disk.find("a") is None
    path.chmod(0o600)
    folder.chmod(0o777)
    disk.keep("b", b"two")
    assert (disk.find("a"), list(folder.iterdir())) == (None, [path])


def test_it_is_bounded_and_deletes_only_its_own(folder, monkeypatch):
    monkeypatch.setattr(disk, "_MOST_BYTES", 2500)
    for key in "ab":
        disk.keep(key, bytes(1000))
    (folder / "notes.code").write_bytes(bytes(9000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    disk.find("a")
    disk.keep("c", bytes(1000))
    assert [key for key in "abc" if disk.find(key)] == ["a", "c"]
    assert (folder / "notes.code").exists()


def test_off_and_unwritable(folder, monkeypatch):
    folder.write_text("a file in the way")
    disk.keep("a", b"one")
    assert disk.find("a") is None
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("BPXP_CACHE", "off")
    disk.keep("a", b"one")
    assert list(folder.parent.iterdir()) == [folder]


def test_ctrl_c_while_code_is_kept_is_not_lost(folder, monkeypatch):
    def interrupted(key, code):
        raise KeyboardInterrupt

    monkeypatch.setattr(disk, "keep", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bpxp.Network([3, 47, 2]).predict([[1, 2, 3]])
