"""Every numerical test runs on each device present, or on those that BPXP_BACKENDS names."""

import atexit
import os
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import host_cupy
import pytest
from hypothesis import HealthCheck, settings

# Compiled code is shared between the tests' processes, and kept out of the user's own folder.
if "BPXP_CACHE" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(prefix="bpxp-cache-")
    os.environ["BPXP_CACHE"] = _CACHE.name
    atexit.register(_CACHE.cleanup)

# Resolved now, as tests change the current folder, and on Windows with it the drive.
_DATA = Path(os.environ["BPXP_DATA"]).resolve() if os.environ.get("BPXP_DATA") else None

ON_STAND_IN = os.environ.get("BPXP_HOST_CUPY") == "1"
if ON_STAND_IN:
    host_cupy.install()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

PLACES = {
    "numpy-eager": lambda: {"backend": "numpy", "jit": False},
    "numpy-compiled": lambda: {"backend": "numpy", "jit": True},
    "strict": lambda: {
        "backend": import_module("array_api_strict"),
        "device": import_module("array_api_strict").Device("device1"),
    },
    "torch": lambda: {"backend": "torch"},
    "cupy-eager": lambda: {"backend": "cupy", "jit": False},
    "cupy-compiled": lambda: {"backend": f"cupy:{_last_card()}"},  # so, if two, not the current
}


def _last_card():
    return import_module("cupy").cuda.runtime.getDeviceCount() - 1


def _present():
    names = ["numpy-eager", "numpy-compiled", "strict"]
    if find_spec("cupy") and import_module("cupy").is_available():
        names += ["cupy-eager", "cupy-compiled"]
    return names


# A backend that is asked for by name and is missing fails its tests. It never skips.
NAMES = os.environ["BPXP_BACKENDS"].split(",") if os.environ.get("BPXP_BACKENDS") else _present()


@pytest.fixture(params=NAMES, scope="session")
def place(request):
    """Keywords for `Network` that put it on one device and one path."""
    return PLACES[request.param]()


@pytest.fixture(autouse=True)
def fresh_matlab():
    """So that no test's nets depend on which tests ran before it."""
    import_module("bpxp.matlab").rng()


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public reference data, which is not part of the project."""
    if not _DATA:
        pytest.skip("BPXP_DATA does not name the folder of reference data")
    return _DATA
