"""The test matrix. `nox` runs the default sessions; `nox -l` lists them all."""

import os
import tempfile
import tomllib
from pathlib import Path

import nox

PROJECT = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
TORCH = "torch==2.13.0"
# These need more than pip's wheels of the test extra, so each has a session of its own.
APART = {
    "mpi": ["tests/training/test_mpi.py"],
    "consumers": ["tests/formats/export/test_consumers.py"],
    "docs": ["tests/test_docs.py"],
}
# The stand-in redirects functions inside this very build of CuPy.
HOST_CUPY = [
    "cupy-cuda13x==14.2.0",
    "cuda-bindings==13.0.*",
    "nvidia-cuda-nvrtc==13.0.*",
    "nvidia-cuda-runtime==13.0.*",
]
ON_CUPY = ["-k", "cupy or cuda or gpu"]
GENERATED_CODE = ["tests/jit/test_cpu.py", "tests/test_network.py", "tests/nn/test_gradients.py"]

nox.options.sessions = ["tests"]
nox.options.reuse_venv = "yes"


def pytest(session, *paths, **env):
    apart = [f"--ignore={path}" for paths in APART.values() for path in paths]
    session.run("pytest", "-q", "-n", "auto", *(session.posargs or paths or apart), env=env)


@nox.session
def tests(session):
    """The suite, on every device present."""
    session.install("-e", ".[test]")
    pytest(session)


@nox.session
@nox.parametrize(
    "backend", ["numpy-eager", "numpy-compiled", "strict"], ids=["eager", "compiled", "strict"]
)
def backend(session, backend):
    """The suite on one backend alone."""
    session.install("-e", ".[test]")
    pytest(session, BPXP_BACKENDS=backend)


@nox.session
def torch(session):
    """The numerical tests on PyTorch's tensors, and every path against its own optimisers."""
    session.install("-e", ".[test]", TORCH)
    pytest(session, "-k", "torch", BPXP_BACKENDS="torch")
    pytest(session, "tests/optim/test_against_pytorch.py")


@nox.session
def cupy(session):
    """The suite on a GPU, eager and compiled. Set BPXP_CUDA=12 for CUDA 12."""
    session.install("-e", f".[test,cuda{os.getenv('BPXP_CUDA', '13')}]")
    pytest(session, *ON_CUPY, BPXP_BACKENDS="cupy-eager,cupy-compiled")


@nox.session
def host_cupy(session):
    """The same on real CuPy with no GPU, over a stand-in for two cards. Needs g++ and x86-64."""
    session.install("-e", ".[test]", *HOST_CUPY)
    pytest(session, *ON_CUPY, BPXP_BACKENDS="cupy-eager,cupy-compiled", BPXP_HOST_CUPY="1")


@nox.session
def older_cpus(session):
    """Code generated for AVX2 and for baseline x86-64."""
    session.install("-e", ".[test]")
    for level in ("x86-64-v3", "x86-64"):
        pytest(session, *GENERATED_CODE, BPXP_CPU=level, BPXP_BACKENDS="numpy-compiled")


@nox.session
def oldest(session):
    """The oldest supported release of each core dependency."""
    session.install("-e", ".[test]", *(pin.replace(">=", "==") for pin in PROJECT["dependencies"]))
    pytest(session, BPXP_BACKENDS="numpy-eager,numpy-compiled")


@nox.session
def mpi(session):
    """Several ranks on this machine."""
    session.install("-e", ".[test,mpi]", "mpich")
    pytest(session, *APART["mpi"])


@nox.session
def consumers(session):
    """Exports run by Octave, LibreOffice and LaTeX, which must be installed: see .ci/run."""
    session.install("-e", ".[test]")
    pytest(session, *APART["consumers"])


@nox.session
def docs(session):
    """The examples, and the code in the docs and docstrings."""
    session.install("-e", ".[test,mpi]", "mpich", "dask[distributed]")
    pytest(session, *APART["docs"])


@nox.session(python=["3.11", "3.13"])
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def installed(session, source):
    """`bpxp demo` away from the checkout, installed from a wheel or from the last commit."""
    with tempfile.TemporaryDirectory() as folder:
        url = f"git+{Path.cwd().as_uri()}"
        if source == "wheel":
            session.run("python", "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ".")
            url = next(Path(folder).glob("*.whl")).as_uri()
        session.install("--force-reinstall", "--no-deps", f"bpxp @ {url}")
        session.install(f"bpxp[app] @ {url}")
        with session.chdir(folder):
            session.run("bpxp", "demo")


@nox.session
def lint(session):
    session.install("ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session):
    session.install("-e", ".[app,onnx]", "mypy")
    session.run("mypy")


@nox.session
def benchmarks(session):
    """Every CPU benchmark, or one: nox -s benchmarks -- training standard."""
    session.install("-e", ".[test,mpi]", "mpich", "jax", TORCH, "torch-levenberg-marquardt")
    every = ["training", "second_order", "interfaces", "scale", "read_table"]
    for name, *args in [session.posargs] if session.posargs else [[name] for name in every]:
        session.run("python", f"benchmarks/{name}.py", *args)
