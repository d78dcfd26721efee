"""Build the stand-in's libraries once, in a cache that any number of processes may share."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

NATIVE = Path(__file__).resolve().parent / "native"
SANITIZER = os.environ.get("BPXP_SANITIZE")
SANITIZE = [f"-fsanitize={SANITIZER}", "-fno-sanitize-recover=all", "-g"] if SANITIZER else []
COMPILE = ["g++", "-std=c++17", "-fPIC", "-pipe", f"-I{NATIVE}"]

_DRIVER = "libcuda.so.1"
_LIBRARIES = (  # those that CuPy links to, and those that cuda.pathfinder loads with them
    "libcublas.so.13",
    "libcublasLt.so.13",
    "libcurand.so.10",
    "libcusolver.so.12",
    "libcusparse.so.12",
    "libnvJitLink.so.13",
)

seconds = 0.0  # that this process has spent in `timed` blocks


@contextmanager
def timed():
    """Count a block as compiling. Such blocks may nest."""
    global seconds
    before, began = seconds, time.perf_counter()
    try:
        yield
    finally:
        seconds = before + time.perf_counter() - began


def run(*command, stdin=""):
    """What a tool prints. A preloaded sanitizer is not passed on to it."""
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(command, input=stdin, env=env, text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"The stand-in's {command[0]} failed:\n{done.stderr[:3000]}")
    return done.stdout


@cache
def cupy_folder():
    return Path(find_spec("cupy").origin).parent


@cache
def _cache_folder():
    """There is one for each version of CuPy, of g++ and of this file."""
    default = Path(tempfile.gettempdir(), f"bpxp-host-cupy-{os.getuid()}")
    root = Path(os.environ.get("BPXP_HOST_CUPY_CACHE") or default)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if root.stat().st_uid != os.getuid():  # its code is going to be run
        raise PermissionError(f"{root} is someone else's. Set BPXP_HOST_CUPY_CACHE.")
    cupy_version = (cupy_folder() / "_version.py").read_text()
    folder = root / _digest(cupy_version, run("g++", "--version"), Path(__file__).read_text())
    folder.mkdir(exist_ok=True)
    return folder.resolve()


def _digest(*contents):
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:24]


def cached(name, contents, make):
    """A folder that `make(folder)` has filled, now or when these contents were last seen."""
    folder = _cache_folder() / f"{name}-{_digest(*contents)}"
    finished = folder / "finished"
    if not finished.exists():
        import fcntl  # not at the top: Windows lacks it, and imports this module too

        folder.mkdir(exist_ok=True)
        with timed(), open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                make(folder)
                finished.touch()
    return folder


@cache
def driver():
    """The loaded stand-in. From now on the names of NVIDIA's libraries lead to it."""
    sources = [path.read_text() for path in sorted(NATIVE.iterdir())]
    folder = cached("driver", [sources, SANITIZE], _build_libraries)
    library = ctypes.CDLL(str(folder / _DRIVER), ctypes.RTLD_GLOBAL)
    for name in _LIBRARIES:
        ctypes.CDLL(str(folder / name))
    return library


def _build_libraries(folder):
    def link(name, code, *options):
        naming = "-o", folder / name, f"-Wl,-soname,{name}"
        run(*COMPILE, "-shared", *naming, "-xc++", "-", "-xnone", *options, stdin=code)

    together = "".join(f'#include "{path.name}"\n' for path in sorted(NATIVE.glob("*.cpp")))
    link(_DRIVER, together, "-O2", *SANITIZE)
    served = set(run("nm", "-D", "--defined-only", folder / _DRIVER).split())
    wanted = _imported_symbols()
    # Each library depends on the driver for what that serves, and has stubs for the rest.
    for library in _LIBRARIES:
        names = {name for name, _, version in wanted if version == library} - served
        stubs = ["int missing(const char* name);"]
        stubs += [f'extern "C" int {name}() {{ return missing(__func__); }}' for name in names]
        script = folder / "version"
        script.write_text(f"{library} {{ global: *; }};")
        options = f"-Wl,--version-script={script}", "-Wl,--no-as-needed", folder / _DRIVER
        link(library, "\n".join(stubs), *options)


def _imported_symbols():
    """(name, "@", library) for each function that CuPy's bindings need in order to load."""
    packages = cupy_folder().parent
    modules = [*packages.glob("cupy_backends/cuda/libs/*.so"), *packages.glob("cupyx/*.so")]
    return [symbol.partition("@") for symbol in run("nm", "-D", "-u", *modules).split()]
