"""Every check and benchmark that needs a GPU, the most informative first, within ten minutes.

    python benchmarks/gpu.py --download wheels   # beforehand, on a machine with a network
    python benchmarks/gpu.py --wheels wheels --out results.md [part ...]
    python benchmarks/gpu.py --toy               # a rehearsal, with no GPU

It runs from a checkout, and installs nothing. The machine must have CuPy and bpxp's large
dependencies. A peer that is missing or fails is reported and passed over. The exit status is 1
if one of bpxp's own checks or measurements fails or is cut off.
"""

# Only the standard library is imported up here, as the rest may still be inside the wheels.
import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import redirect_stdout
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from common import best_of, header, row, run_limited, seconds

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
STAND_IN = ROOT / "tests" / "host_cupy" / "startup"


class Tests(NamedTuple):
    path: str
    chosen: str  # for pytest's -k
    toy: str  # likewise, in a rehearsal


TESTS = {
    "card": Tests("tests/jit/cuda/test_card.py", "", "test_a_captured_product"),
    "kernels": Tests("tests/jit/cuda/test_kernels.py", "", "test_wide_indices"),
    "sanitized": Tests(
        "tests/jit/cuda/test_kernels.py", "test_adam or test_full_batches", "test_wide_indices"
    ),
    "suite": Tests("tests", "cupy", "cupy and test_one_update_worked_on_paper"),
}

# The small packages that a machine set up for PyTorch, JAX and CuPy may lack.
WHEELS = {
    "bpxp": "array-api-compat cloudpickle joblib platformdirs psutil safetensors threadpoolctl "
    "tqdm",
    "pytest": "pytest iniconfig packaging pluggy pygments pytest-xdist execnet",
    "tests": "array-api-strict hypothesis sortedcontainers",
    "optional": "openpyxl et-xmlfile python-calamine torch-levenberg-marquardt",
}
PLATFORMS = [f"manylinux{glibc}_x86_64" for glibc in ("_2_28", "_2_17", "2014", "2010")]

GOALS = {  # how many times as fast as the fastest peer
    "tiny": 3,
    "small": 2,
    "image": 1.5,
    "wide": 1,
    "256 tiny": 2,
    "256 small": 2,
    "huge": 1,
    **{
        f"{name}, {precision}": 1 for name in ("wide", "huge") for precision in ("tf32", "bfloat16")
    },
}
MARQUARDT_GOAL = 3
STEPS_A_SECOND, FLOPS_A_SECOND = 10_000, 4e12  # guesses, to choose how many epochs to time
TOY_SLACK = 10  # the stand-in may have everything still to compile
LINES_SHOWN = 60  # of a failure's output
RESULT = "RESULT "  # starts each line in which a worker reports


# Setting up


def download(folder, python_version):
    names = " ".join(WHEELS.values()).split()
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    command += [f"--python-version={python_version}", *(f"--platform={p}" for p in PLATFORMS)]
    return subprocess.run([*command, "--dest", folder, *names]).returncode


def installed(distribution):
    return any(metadata.distributions(name=distribution))


def unpack_missing(wheels, target):
    """Unzip the wheels of packages that are not installed, and return their names."""
    unpacked = []
    for wheel in sorted(wheels.glob("*.whl")):
        name = wheel.name.partition("-")[0]
        if name not in unpacked and not installed(name):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(target)
            unpacked.append(name)
    return unpacked


def environment(unpacked, toy):
    """For every process that is started."""
    folders = [*([STAND_IN] if toy else []), ROOT, HERE, unpacked]
    if os.environ.get("PYTHONPATH"):
        folders.append(os.environ["PYTHONPATH"])
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTHONUNBUFFERED": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    if toy:
        env |= {"BPXP_HOST_CUPY": "1", "JAX_PLATFORMS": "cpu"}
    return env


def pytest_exception_interact(call, report):
    """As a plugin of pytest's: skip a file of tests that needs a package which is not here."""
    cause = call.excinfo.value.__cause__
    if report.when == "collect" and isinstance(cause, ModuleNotFoundError):
        package = (cause.name or "bpxp").partition(".")[0]
        if package not in ("bpxp", "cupy"):
            report.outcome = "skipped"
            report.longrepr = report.nodeid, 1, f"{package} is not installed"


# Workers. Each runs in a process of its own, and yields (case, a function that measures it).


def machine_cases(toy):
    import cupy

    import bpxp

    runtime = cupy.cuda.runtime
    yield "GPU", lambda: runtime.getDeviceProperties(0)["name"].decode()
    yield "GPUs", runtime.getDeviceCount
    yield "CUDA driver", runtime.driverGetVersion
    yield "CuPy", lambda: cupy.__version__
    yield "bpxp", lambda: f"{bpxp.__version__}, from {Path(bpxp.__file__).parent}"


def overhead_cases(toy):
    import cupy

    from bpxp.jit.cuda.card import card

    gpu, x, count = card(0), cupy.zeros(32), 10 if toy else 1000
    (kernel,) = gpu.load('extern "C" __global__ void one(double* x) { *x += 1; }', ["one"])

    def launches():
        for _ in range(count):
            kernel((1,), (1,), (x,))

    def operations():
        for _ in range(count):
            x + x

    def microseconds(way):
        return {"microseconds": best_of(lambda: (way(), gpu.wait())) / count * 1e6}

    yield "A node of a graph", lambda: microseconds(gpu.captured(launches))
    yield "A launch from Python", partial(microseconds, launches)
    yield "An eager operation", partial(microseconds, operations)


def time_steps(start, work, seconds_of_work):
    """`start` is one of the functions in peers.py. At least an epoch is timed."""
    x, y = work.data()
    train, weights = start(work, x, y)
    steps = work.rows // work.batch
    wanted = seconds_of_work * min(STEPS_A_SECOND, FLOPS_A_SECOND / work.flops)
    epochs = max(1, math.ceil(wanted / steps))
    step = best_of(lambda: train(epochs)) / (epochs * steps)
    net = work.network(jit=False)
    net.weights = weights()
    net.forward(x[:500])
    return {"microseconds": step * 1e6, "loss": float(net.backward(y[:500]))}


def shrunk(work):
    """A toy of the same kind."""
    sizes = tuple(min(size, 4) for size in work.sizes)
    return work._replace(sizes=sizes, batch=8, rows=16, networks=min(work.networks, 2))


def training_cases(toy, library):
    from peers import STANDARD, Workload, with_bpxp, with_jax, with_torch

    start = {
        "bpxp": with_bpxp,
        "bpxp, eager": partial(with_bpxp, jit=False),
        "JAX": with_jax,
        "PyTorch, eager": with_torch,
        "PyTorch, graphs": partial(with_torch, graphs=not toy),
    }[library]
    tiny, small, image, wide = STANDARD
    huge = Workload("huge", (1024, 4096, 4096, 10), 4096, 32_768)
    many = [work._replace(name=f"256 {work.name}", networks=256) for work in (tiny, small)]
    rounded = [
        work._replace(name=f"{work.name}, {precision}", precision=precision)
        for precision in ("tf32", "bfloat16")
        for work in (wide, huge)
    ]
    works = [tiny, small, image, wide]
    works += [] if "PyTorch" in library else many
    works += [huge] if library == "bpxp, eager" else [huge, *rounded]
    device = "cpu" if toy and "bpxp" not in library else "cuda"
    seconds_of_work = 0 if toy or "eager" in library else 1
    for work in map(shrunk, works) if toy else works:
        yield work.name, partial(time_steps, start, work._replace(device=device), seconds_of_work)


def estimator_cases(toy, backend):
    import numpy as np

    from bpxp import MLPRegressor

    rows, options = (100, {"max_iter": 2}) if toy else (20_000, {})
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2 * rows, 8))
    y = np.sin(x @ rng.standard_normal(8) / 2) + x[:, 0] * x[:, 1] + rng.normal(0, 0.1, 2 * rows)

    def fit():
        model = MLPRegressor(backend=backend, random_state=0, **options)
        taken = seconds(lambda: model.fit(x[:rows], y[:rows]))
        return {"seconds": taken, "test R2": float(model.score(x[rows:], y[rows:]))}

    yield f"{rows:,} x 8, the first fit", fit
    yield f"{rows:,} x 8, once compiled", fit


def marquardt_cases(toy, library):
    from second_order import PROBLEMS, our_iterations, torch_iterations

    timer = our_iterations if library == "bpxp" else torch_iterations
    device = "cpu" if toy and library != "bpxp" else "cuda"

    def iteration(sizes, rows):
        taken, error, *_ = timer(sizes, rows, device)
        return {"milliseconds": taken * 1e3, "error": float(error)}

    for sizes, rows in [((3, 4, 1), 50)] if toy else PROBLEMS:
        yield f"{'-'.join(map(str, sizes))}, {rows} rows", partial(iteration, sizes, rows)


def crossover_cases(toy, device):
    from peers import STANDARD, Workload, with_bpxp

    small = STANDARD[1]
    works = [
        Workload(f"16-{width}-{width}-10", (16, width, width, 10), 128, 12_800)
        for width in (8, 32, 64, 128, 256, 512, 1024)
    ]
    works += [
        small._replace(name=f"{networks} small", networks=networks, rows=6400)
        for networks in (1, 4, 16, 64, 256)
    ]
    seconds_of_work = 0 if toy else 0.05
    for work in map(shrunk, works) if toy else works:
        work = work._replace(device=device)
        yield work.name, partial(time_steps, with_bpxp, work, seconds_of_work)


def serve(worker, *arguments):
    """Report each case as soon as it is measured. One that fails does not stop the rest."""
    failed = False
    for case, measure in globals()[worker](*arguments):
        try:
            print(RESULT + json.dumps([case, measure()]))
        except ModuleNotFoundError:
            raise
        except Exception:
            print(f"{case} failed:\n{traceback.format_exc(limit=-3)}")
            failed = True
    return int(failed)


# Starting processes, and noting how they end


class Tee:
    def __init__(self, *files):
        self.files = files

    def write(self, text):
        for file in self.files:
            file.write(text)
            file.flush()

    def flush(self):
        pass


class Run:
    def __init__(self, env, toy, slack):
        self.env, self.toy, self.slack = env, toy, slack
        self.verdicts, self.failed = {}, False

    def measure(self, name, limit, worker, *arguments, optional=False):
        """What a worker reports by case, as far as it gets in `limit` seconds."""
        results, other_lines = {}, []

        def take(line):
            if line.startswith(RESULT):
                case, result = json.loads(line.removeprefix(RESULT))
                results[case] = result
                print(f"- {name}: {case}: {in_words(result)}")
            else:
                other_lines.append(line)

        job = json.dumps([worker.__name__, self.toy, *arguments])
        verdict = self._start([sys.executable, HERE / "gpu.py", "--worker", job], limit, take)
        if verdict == "failed" and other_lines and "ModuleNotFoundError" in other_lines[-1]:
            verdict, other_lines = "not installed", other_lines[-1:]
        self._note(name, verdict, other_lines, excused=optional)
        return results

    def pytest(self, tests, *options):
        chosen = TESTS[tests].toy if self.toy else TESTS[tests].chosen
        command = [sys.executable, "-m", "pytest", TESTS[tests].path, "-k", chosen, *options]
        return [*command, "-v", "-rfEs", "--tb=short", "-p", "no:benchmark"]

    def check(self, limit, commands):
        """Run {name: (command, variables)} side by side, or in turn in a rehearsal."""

        def run(name):
            (command, variables), lines = commands[name], []
            variables = {"BPXP_BACKENDS": "cupy-eager,cupy-compiled", **variables}
            return name, self._start(command, limit, lines.append, variables), lines

        with ThreadPoolExecutor(1 if self.toy else len(commands)) as pool:
            for done in as_completed([pool.submit(run, name) for name in commands]):
                name, verdict, lines = done.result()
                self._note(name, verdict, lines, excused=verdict == "not installed")
                for line in filter(sums_up, lines):
                    print(f"  - {line.strip('= ')}")

    def _start(self, command, limit, on_line, variables=None):
        env = self.env | (variables or {})
        return run_limited(command, limit * self.slack, on_line, cwd=ROOT, env=env)

    def _note(self, name, verdict, lines, excused):
        self.verdicts[name] = verdict
        print(f"- {name}: {verdict}")
        if verdict != "passed":
            self.failed |= not excused
            if lines:
                print("\n```", *lines[-LINES_SHOWN:], "```\n", sep="\n")


def sums_up(line):
    """Whether a line of pytest's or the sanitizer's tells of a failure, a lack or the totals."""
    totals = line.startswith("=") and any(word in line for word in ("passed", "failed", "SUMMARY"))
    return totals or "FAILED" in line or "is not installed" in line


def in_words(result):
    if not isinstance(result, dict):
        return str(result)
    return ", ".join(f"{name} {value:.4g}" for name, value in result.items())


def compare(quantity, results, ours, rivals, goal=lambda case: None):
    """Tabulate {library: {case: result}}, with the fastest rival's time over ours."""
    header(quantity.capitalize(), *results, "Ratio", "Goal")
    for case in dict.fromkeys(case for cases in results.values() for case in cases):
        times = {name: cases[case][quantity] for name, cases in results.items() if case in cases}
        others = [times[name] for name in rivals if name in times]
        ratio = outcome = ""
        if others and ours in times:
            gain = min(others) / times[ours]
            ratio = f"{gain:.2f}x"
            if goal(case):
                outcome = f"{goal(case)}x, {'met' if gain >= goal(case) else 'missed'}"
                if len(others) < len(rivals):
                    outcome += f" against {len(others)} of {len(rivals)} peers"
        row([case, *(times.get(name, "") for name in results), ratio, outcome])


# The parts. Their limits, in seconds, add up to under ten minutes.


def checks(run):
    """Capture, streams and memory, and the generated kernels against NumPy."""
    run.check(80, {name: (run.pytest(name), {}) for name in ("card", "kernels")})


def training(run):
    """A step beside JAX and PyTorch, at equal precision."""
    peers = {"JAX": 55, "PyTorch, graphs": 30, "PyTorch, eager": 25}
    results = {
        name: run.measure(f"training, {name}", limit, training_cases, name, optional=name in peers)
        for name, limit in {"bpxp": 50, **peers, "bpxp, eager": 25}.items()
    }
    compare("microseconds", results, "bpxp", peers, GOALS.get)


def estimator(run):
    """A default MLPRegressor, beside the CPU."""
    results = {
        "GPU": run.measure("estimator, GPU", 30, estimator_cases, "cupy"),
        "CPU": run.measure("estimator, CPU", 25, estimator_cases, "numpy", optional=True),
    }
    compare("seconds", results, "GPU", ["CPU"])


def marquardt(run):
    """An iteration of Levenberg-Marquardt, in float64."""
    peer = "torch-levenberg-marquardt"
    results = {
        "bpxp": run.measure("marquardt, bpxp", 25, marquardt_cases, "bpxp"),
        peer: run.measure(f"marquardt, {peer}", 25, marquardt_cases, peer, optional=True),
    }
    compare("milliseconds", results, "bpxp", [peer], lambda case: MARQUARDT_GOAL)


def suite(run):
    """The suite, eager and compiled, and compute-sanitizer on the generated kernels."""
    options = ["-p", "gpu"]  # this file, for its hook
    if installed("pytest-xdist"):
        options += ["-n", "1" if run.toy else "logical"]
    # CuPy provokes errors from the API as it probes the machine, and handles them.
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    sanitized = ["--print-limit=10", *run.pytest("sanitized")]
    commands = {
        "suite": (run.pytest("suite", *options), {"OMP_NUM_THREADS": "1"}),
        # Within the pool's blocks, memcheck would see no edges.
        "memcheck": ([*sanitizer, "--tool=memcheck", *sanitized], {"BPXP_NO_POOL": "1"}),
        "racecheck": ([*sanitizer, "--tool=racecheck", *sanitized], {}),
    }
    run.check(150, commands)


def overheads(run):
    """The cost of a graph's node, a launch and an eager operation."""
    run.measure("overheads", 10, overhead_cases)


def crossover(run):
    """A step by width and by number of networks, to find where the GPU overtakes the CPU."""
    results = {
        "GPU": run.measure("crossover, GPU", 25, crossover_cases, "cuda"),
        "CPU": run.measure("crossover, CPU", 20, crossover_cases, "cpu", optional=True),
    }
    compare("microseconds", results, "GPU", ["CPU"])


PARTS = {
    part.__name__: part
    for part in (checks, training, estimator, marquardt, suite, overheads, crossover)
}


def report(args, scratch):
    print("# bpxp on a GPU\n")
    if args.toy:
        print("A rehearsal on the host at toy sizes. Its times mean nothing.\n")
    if args.wheels:
        print(f"- Taken from wheels: {', '.join(unpack_missing(args.wheels, scratch)) or 'none'}")
        sys.path.append(scratch)
    slack = args.slack * (TOY_SLACK if args.toy else 1)
    run = Run(environment(scratch, args.toy), args.toy, slack)
    run.measure("machine", 20, machine_cases)
    if run.verdicts["machine"] in ("failed", "not installed"):
        print("\nCuPy or bpxp cannot start here, so no part was run.")
        return 1
    for name in args.parts or PARTS:
        print(f"\n## {name}\n\n{PARTS[name].__doc__}\n")
        PARTS[name](run)
    print("\n## Summary")
    header("Job", "Result")
    for verdict in run.verdicts.items():
        row(verdict)
    return int(run.failed)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option, this_python = parser.add_argument, "{}.{}".format(*sys.version_info)
    option("parts", nargs="*", metavar="part", help=f"of {', '.join(PARTS)}; all by default")
    option("--wheels", type=Path, metavar="DIR", help="take missing packages from this folder")
    option("--out", type=Path, default="gpu-results.md", help="added to as results arrive")
    option("--slack", type=float, default=1, help="multiply every time limit by this")
    option("--toy", action="store_true", help="rehearse at toy sizes on the tests' stand-in")
    option("--download", metavar="DIR", help="only fill this folder with wheels")
    option("--python-version", default=this_python, help="the GPU machine's, for --download")
    option("--worker", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.worker:
        return serve(*args.worker)
    if args.download:
        return download(args.download, args.python_version)
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if args.wheels and not args.wheels.is_dir():
        parser.error(f"{args.wheels} is not a folder; make it with --download")
    with (
        tempfile.TemporaryDirectory() as scratch,
        args.out.open("a", encoding="utf-8") as file,
        redirect_stdout(Tee(file, sys.stdout)),
    ):
        return report(args, scratch)


if __name__ == "__main__":
    sys.exit(main())
