"""The test matrix. `nox` runs the default sessions; `nox -l` lists them all."""

import os
import shlex
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import nox

TORCH = "torch>=2.16"
# These need more than pip's wheels of the test extra, so each has a session of its own.
APART = {
    "mpi": ["tests/training/test_mpi.py"],
    "consumers": ["tests/formats/export/test_consumers.py"],
    "docs": ["tests/test_docs.py"],
}
# The stand-in reaches inside CuPy, and serves the functions that this very release calls.
HOST_CUPY = [
    "cupy-cuda13x==14.3.0",
    "cuda-bindings==13.0.*",
    "nvidia-cuda-nvrtc==13.0.*",
    "nvidia-cuda-runtime==13.0.*",
]
ON_CUPY = ["-k", "cupy or cuda or gpu"]
GENERATED_CODE = ["tests/jit/test_cpu.py", "tests/test_network.py", "tests/nn/test_gradients.py"]
# The suite's own Python is the last for which onnxruntime and chardetng are built.
PYTHON, NEWEST_PYTHON = Path(".python-version").read_text("utf-8").strip(), "3.15"
# The newest Python that each system is promised. On Windows for Arm, llvmlite's wheels end sooner.
WHEELS = {
    "x86_64-pc-windows-msvc": NEWEST_PYTHON,
    "aarch64-pc-windows-msvc": PYTHON,
    "aarch64-apple-darwin": NEWEST_PYTHON,
    "x86_64-apple-darwin": NEWEST_PYTHON,
}
# These spend their time on many fits to check a statistic, or on generated code. Neither depends
# on Python's release, so `newest` leaves them to the other sessions.
NOT_AT_NEWEST = [
    "tests/cli/test_decisions.py",
    "tests/cli/test_structure.py",
    "tests/estimators/test_accuracy.py",
    "tests/estimators/test_awkward.py",
    "tests/estimators/test_few_rows.py",
    "tests/evaluation",
    "tests/explore",
    "tests/forecast",
    "tests/jit",
    "tests/nn/test_gradients.py",
]
# Emulation is slow, so it gets what depends on the processor or on the system.
ON_ARM = [
    *("tests/jit/test_cpu.py", "tests/jit/test_precision.py", "-k"),
    "products or equals_the_eager or last_place or rounding_is or threads or reductions",
]
ON_WINDOWS = [
    *("tests/jit/test_cpu.py", "tests/jit/test_disk.py", "tests/training/test_threads.py"),
    *("tests/cli/test_shell.py", "tests/cli/test_results.py", "tests/cli/test_commands.py"),
    *("tests/formats/model_file/test_saving.py", "tests/formats/table/test_table.py"),
    *("-k", "not files_as_their_authors"),
]

nox.options.sessions = ["tests"]
nox.options.reuse_venv = "yes"


def all_but(*left_out):
    apart = [path for paths in APART.values() for path in paths]
    return [f"--ignore={path}" for path in (*apart, *left_out)]


def pytest(session, *paths, **env):
    session.run("pytest", "-q", "-n", "auto", *(session.posargs or paths or all_but()), env=env)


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


@nox.session(python=NEWEST_PYTHON, reuse_venv=False)
def newest(session):
    """The newest Python, with the newest release of everything."""
    session.install("-e", ".[test]")
    pytest(session, *all_but(*NOT_AT_NEWEST), BPXP_BACKENDS="numpy-compiled")


def foreign_python(session, conda_platform, triple, packages):
    """The folder of a Python for another system, with the test extra in `packages`."""
    folder = session.cache_dir.resolve() / session.name
    if not folder.exists():
        create = f"micromamba create -y -q -c conda-forge --platform {conda_platform} -p"
        session.run_install(*create.split(), folder, f"python={PYTHON}", external=True)
    session.install("uv")  # unlike pip, it reads markers as the other system would
    install = "uv pip install -q -r pyproject.toml --extra test --only-binary :all:"
    session.run_install(
        *install.split(),
        f"--python-platform={triple}",
        f"--python-version={PYTHON}",
        f"--target={folder / packages}",
    )
    session.env.update(
        PYTHONPATH=os.getcwd(),
        PYTHONDONTWRITEBYTECODE="",  # or each process would compile every library again
        BPXP_BACKENDS="numpy-compiled",
        BPXP_EXAMPLES="8",
    )
    return folder


@nox.session
def arm(session):
    """64-bit Arm Linux, under qemu-user on x86-64. See .ci/run for what must be installed."""
    packages = f"lib/python{PYTHON}/site-packages"
    folder = foreign_python(session, "linux-aarch64", "aarch64-manylinux_2_28", packages)
    # Like Apple's cores since the M2: bfloat16 and no SVE. Signed pointers are slow to emulate.
    qemu = "qemu-aarch64 -cpu max,sve=off,sme=off,pauth=off -L /usr/aarch64-linux-gnu"
    # The script stands in as sys.executable, so that child processes are emulated too.
    python, real = folder / "bin/emulated", shlex.quote(str(folder / "bin/python3"))
    python.write_text(f'#!/bin/sh\nPYTHONEXECUTABLE="$0" exec {qemu} {real} "$@"\n')
    python.chmod(0o755)
    run = partial(session.run, python, external=True, env={"OPENBLAS_NUM_THREADS": "1"})
    run("-c", "from bpxp.jit.cpu.target import host; assert host().has_bfloat16")
    run("-m", "pytest", "-q", "-n", "auto", *(session.posargs or ON_ARM))


@nox.session
def windows(session):
    """64-bit Windows, under Wine. See .ci/run for what must be installed."""
    folder = foreign_python(session, "win-64", "x86_64-pc-windows-msvc", "Lib/site-packages")
    # Wine 8 lacks what the optional _wmi calls; and ProcessPrng, which Rust's wheels import.
    (folder / "DLLs/_wmi.pyd").unlink(missing_ok=True)
    exports = folder / "random.def"
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    link = ["x86_64-w64-mingw32-ld", "--shared", "--entry=0", exports]
    session.run(*link, "-o", folder / "bcryptprimitives.dll", external=True)
    session.env.update(
        PYTHONPATH=f"Z:{Path.cwd()}",
        LC_ALL="C.UTF-8",  # which Wine turns into code page 1252
        WINEPREFIX=str(folder.with_name("wine")),
        WINEDEBUG="-all",
        # NumPy needs Microsoft's own C runtime. Nothing is to open a dialogue and wait.
        WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml=;winedbg.exe=d",
    )

    def python(*args):
        # Python cannot start on the handles that Wine makes of a file, so it is given pipes.
        piped = ["bash", "-o", "pipefail", "-c", ': | wine "$@" 2>&1 | cat', "wine"]
        session.run(*piped, folder / "python.exe", *args, external=True)

    if not session.posargs:
        with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
            python("-m", "bpxp", "demo")
    python("-m", "pytest", "-q", "-n", "auto", *(session.posargs or ON_WINDOWS))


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


@nox.session
@nox.parametrize(("python", "source"), [(PYTHON, "wheel"), (NEWEST_PYTHON, "git")])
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
def wheels(session):
    """On each system, the releases that an installer picks have wheels: no compiler is needed."""
    session.install("uv")
    lock = Path(session.create_tmp()) / "pylock.toml"
    resolve = "uv pip compile -q pyproject.toml --extra app --extra onnx --upgrade"
    for triple, python in WHEELS.items():
        system = f"--python-platform={triple}", f"--python-version={python}"
        session.run(*resolve.split(), *system, "-o", lock, env={"MACOSX_DEPLOYMENT_TARGET": "14.0"})
        packages = tomllib.loads(lock.read_text("utf-8"))["packages"]
        if lacking := [package["name"] for package in packages if not package.get("wheels")]:
            session.error(f"No wheel for Python {python} on {triple}: {', '.join(lacking)}")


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
    every = ["training", "precision", "second_order", "interfaces", "scale", "read_table"]
    for name, *args in [session.posargs] if session.posargs else [[name] for name in every]:
        session.run("python", f"benchmarks/{name}.py", *args)
