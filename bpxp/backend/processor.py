"""What the operating system says of the processor: its fast cores, their cache, and bfloat16."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import NamedTuple

_DEVICES = Path("/sys/devices")
_FAST = 0.7  # of the best core's capacity; Arm's middle cores pass, and its little ones do not
_USUAL_CACHE = 1 << 20  # bytes, where the system does not say
_AT_HWCAP2, _HWCAP2_BF16 = 26, 1 << 14  # from Linux's headers
_PF_ARM_V86_BF16 = 68  # from Windows'
_allowance: ContextVar[int] = ContextVar("allowance", default=sys.maxsize)


class Processor(NamedTuple):
    cores: int  # of the fastest kind, each counted once however many threads it can run
    cache_bytes: int  # of the second level, that one of them has to itself


def thread_count() -> int:
    """OMP_NUM_THREADS, or else the performance cores; and never more than this process's CPUs."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    # A machine of one core and two threads still gains by the second.
    wanted = int(asked) if asked.isdigit() else max(2, processor().cores)
    return max(1, min(cpus or 1, wanted, _allowance.get()))


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    """Limit the threads that work begun by this one may use."""
    token = _allowance.set(threads)
    try:
        yield
    finally:
        _allowance.reset(token)


@cache
def processor() -> Processor:
    try:
        cores, cache_bytes = {"darwin": _of_macos, "win32": _of_windows}.get(
            sys.platform, _of_linux
        )()
    except OSError, ValueError, AttributeError:
        cores = cache_bytes = 0
    return Processor(cores or os.cpu_count() or 1, cache_bytes or _USUAL_CACHE)


def arm_has_bfloat16() -> bool:
    """Whether this Arm processor has BFDOT, which LLVM does not list among its host's features."""
    if sys.platform == "darwin":
        return bool(_hardware("optional.arm.FEAT_BF16"))
    if sys.platform == "win32":
        return bool(ctypes.CDLL("kernel32").IsProcessorFeaturePresent(_PF_ARM_V86_BF16))
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP2)) & _HWCAP2_BF16)
    return False


def _of_linux() -> tuple[int, int]:
    cpus = [cpu for cpu in _DEVICES.glob("system/cpu/cpu[0-9]*") if (cpu / "topology").exists()]
    if (hybrid := _DEVICES / "cpu_core/cpus").exists():  # Intel lists its fast ones, as 0-7,16
        spans = [span.split("-") for span in hybrid.read_text().split(",")]
        cpus = [c for c in cpus if any(int(s[0]) <= int(c.name[3:]) <= int(s[-1]) for s in spans)]
    elif all((cpu / "cpu_capacity").exists() for cpu in cpus):
        capacity = {cpu: int((cpu / "cpu_capacity").read_text()) for cpu in cpus}
        cpus = [cpu for cpu in cpus if capacity[cpu] >= _FAST * max(capacity.values())]
    cores = {(cpu / "topology/thread_siblings_list").read_text() for cpu in cpus}
    sizes = [size.read_text() for cpu in cpus[:1] for size in cpu.glob("cache/index2/size")]
    return len(cores), int(sizes[0].rstrip("K\n")) << 10 if sizes else 0


def _of_macos() -> tuple[int, int]:
    if sharing := _hardware("perflevel0.cpusperl2"):
        return _hardware("perflevel0.physicalcpu"), _hardware("perflevel0.l2cachesize") // sharing
    return _hardware("physicalcpu"), _hardware("l2cachesize")


def _hardware(name: str) -> int:
    """One of macOS's hw. numbers, or 0 if it has none of that name."""
    value, size = ctypes.c_int64(), ctypes.c_size_t(8)
    answer = ctypes.byref(value), ctypes.byref(size)
    ctypes.CDLL(None).sysctlbyname(f"hw.{name}".encode(), *answer, None, ctypes.c_size_t())
    return value.value


def _of_windows() -> tuple[int, int]:
    """From a run of SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX records."""
    ask, every_kind = ctypes.CDLL("kernel32").GetLogicalProcessorInformationEx, 0xFFFF
    ask(every_kind, None, ctypes.byref(length := ctypes.c_uint32()))
    records = ctypes.create_string_buffer(length.value)
    if not ask(every_kind, records, ctypes.byref(length)):
        raise OSError
    classes, sizes, at = [], [], 0
    while at < length.value:
        kind, size, level, efficiency, n_bytes = struct.unpack_from("IIBBxxI", records, at)
        if kind == 0:  # a core; the higher its class, the faster
            classes.append(efficiency)
        elif kind == level == 2:  # a second-level cache; the fast cores' come first
            sizes.append(n_bytes)
        at += size
    return classes.count(max(classes)), sizes[0] if sizes else 0
