"""What the operating system says of the processor, against psutil's account of it."""

import sys

import psutil
import pytest

from bpxp.backend import processor


def test_this_system_tells_its_cores_and_cache():
    ask = {"darwin": processor._of_macos, "win32": processor._of_windows}
    cores, cache_bytes = ask.get(sys.platform, processor._of_linux)()  # with no default behind it
    assert 1 <= cores <= psutil.cpu_count(logical=False)
    assert 1 << 16 <= cache_bytes <= 1 << 26
    assert processor.processor() == (cores, cache_bytes)


@pytest.mark.parametrize("failure", [OSError, ValueError, AttributeError])
def test_a_system_that_does_not_tell_gets_every_cpu(monkeypatch, failure):
    def refuse():
        raise failure

    for name in ("_of_linux", "_of_macos", "_of_windows"):
        monkeypatch.setattr(processor, name, refuse)
    assert processor.processor.__wrapped__().cores == psutil.cpu_count()
