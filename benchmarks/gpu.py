"""Every check and benchmark that needs a GPU, cut off so that all end within ten minutes.

python benchmarks/gpu.py [checks] [overheads] [training] [marquardt] [crossover]

It needs bpxp's test extra, CuPy, JAX and PyTorch for CUDA, torch-levenberg-marquardt, and
compute-sanitizer on the PATH. It fails if a check fails or a part is cut off.
"""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from common import alone, best_of, header, row
from peers import Workload, with_bpxp, with_jax, with_torch
from second_order import PROBLEMS, our_iterations, torch_iterations
from training import SETS

ROOT, DEVICE = Path(__file__).parent.parent, "cuda"
SECONDS = {"checks": 240, "overheads": 15, "training": 190, "marquardt": 55, "crossover": 60}

TINY, SMALL, IMAGE, WIDE = SETS["standard"]
HUGE = Workload("huge", (1024, 4096, 4096, 10), 4096, 32_768)
GOALS = {  # how many times as fast as the fastest peer
    TINY: 3,
    SMALL: 2,
    IMAGE: 1.5,
    WIDE: 1,
    HUGE: 1,
    TINY._replace(name="256 tiny", networks=256): 2,
    SMALL._replace(name="256 small", networks=256): 2,
    WIDE._replace(name="wide, TF32", tf32=True): 1,
    HUGE._replace(name="huge, TF32", tf32=True): 1,
}
LIBRARIES = {
    "bpxp": with_bpxp,
    "bpxp, eager": partial(with_bpxp, jit=False),
    "JAX": with_jax,
    "PyTorch, eager": with_torch,
    "PyTorch, graphs": partial(with_torch, graphs=True),
}


def checks():
    """The tests and both sanitizers, side by side."""
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short"]
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--print-limit=10"]
    sanitized = [*pytest, "tests/test_cuda.py", "-k", "test_adam or test_full_batches"]
    commands = {
        "capture, streams and memory": [*pytest, "tests/test_cuda_card.py"],
        "kernels against NumPy": [*pytest, "tests/test_cuda.py"],
        "the suite, eager and compiled": [*pytest, "-k", "cupy", "-n", "logical"],
        "memcheck": [*sanitizer, "--tool=memcheck", *sanitized],
        "racecheck": [*sanitizer, "--tool=racecheck", *sanitized],
    }

    def run(name):
        env = os.environ | {"BPXP_BACKENDS": "cupy-eager,cupy-compiled", "OMP_NUM_THREADS": "1"}
        if name == "memcheck":  # within a pool's blocks it would see no edges
            env["BPXP_NO_POOL"] = "1"
        command = limited(SECONDS["checks"] - 10, *commands[name])
        return subprocess.run(command, cwd=ROOT, env=env, text=True, capture_output=True)

    with ThreadPoolExecutor(len(commands)) as pool:
        results = dict(zip(commands, pool.map(run, commands), strict=True))
    for name, done in results.items():
        if done.returncode:
            print(f"\n{name}:\n{done.stdout[-4000:]}{done.stderr[-1000:]}")
    header("Check", "Result", "Last line")
    for name, done in results.items():
        row([name, verdict(done.returncode), done.stdout.strip().rpartition("\n")[2]])
    sys.exit(any(done.returncode for done in results.values()))


def overheads(count=1000):
    import cupy

    from bpxp.jit.cuda.card import card

    gpu, x = card(0), cupy.zeros(32)
    (kernel,) = gpu.load('extern "C" __global__ void one(double* x) { *x += 1; }', ["one"])

    def launches():
        for _ in range(count):
            kernel((1,), (1,), (x,))

    ways = {
        "A node of a graph": gpu.captured(launches),
        "A launch from Python": launches,
        "An eager operation": lambda: [x + x for _ in range(count)],
    }
    header("Overhead", "Microseconds")
    for name, way in ways.items():
        row([name, best_of(lambda way=way: (way(), gpu.wait())) / count * 1e6])


def measure(library, work, seconds_of_work=1.0):
    """Microseconds a step, and the loss reached."""
    x, y = work.data()
    train, weights = LIBRARIES[library](work, x, y)
    steps = work.rows // work.batch
    wanted = 1 if "eager" in library else seconds_of_work * min(10_000, 4e12 / work.flops)
    epochs = math.ceil(wanted / steps)
    step = best_of(lambda: train(epochs)) / (epochs * steps)
    net = work.network(jit=False)
    net.weights = weights()
    net.forward(x[:500])
    return step * 1e6, net.backward(y[:500])


def measure_all(library):
    """One process serves every workload, as starting one takes seconds."""
    return {
        work: measure(library, work._replace(device=DEVICE))
        for work in GOALS
        if not (work.networks > 1 and "PyTorch" in library)
        and not (work.tf32 and library == "bpxp, eager")
    }


def training():
    results = {}
    for library in LIBRARIES:
        results[library] = alone(measure_all, library)
        print(library, *(f"{step:.3g}" for step, _ in results[library].values()), flush=True)
    header("Microseconds a step", *LIBRARIES, "Ratio", "Goal", "Loss: bpxp, JAX")
    for work, goal in GOALS.items():
        steps = {name: found[work][0] for name, found in results.items() if work in found}
        ratio = min(step for name, step in steps.items() if "bpxp" not in name) / steps["bpxp"]
        losses = ", ".join(f"{results[name][work][1]:.3g}" for name in ("bpxp", "JAX"))
        row(
            [work.name, *(steps.get(name, "") for name in LIBRARIES), *against(ratio, goal), losses]
        )


def iterations(timer):
    return [timer(sizes, rows, DEVICE) for sizes, rows in PROBLEMS]


def marquardt():
    both = [alone(iterations, timer) for timer in (our_iterations, torch_iterations)]
    header("Sizes", "Rows", "bpxp, ms", "Peer, ms", "Ratio", "Goal", "Error: bpxp, peer")
    for (sizes, rows), ours, theirs in zip(PROBLEMS, *both, strict=True):
        times, errors = (ours[0] * 1e3, theirs[0] * 1e3), f"{ours[1]:.2g}, {theirs[1]:.2g}"
        row(["-".join(map(str, sizes)), rows, *times, *against(theirs[0] / ours[0], 3), errors])


def crossover():
    series = {
        "Width w of 16-w-w-10, batches of 128": {
            w: Workload("", (16, w, w, 10), 128, 12_800) for w in (8, 32, 64, 128, 256, 512, 1024)
        },
        "Networks of 16-64-64-26, batches of 64": {
            k: SMALL._replace(networks=k, rows=6400) for k in (1, 4, 16, 64, 256)
        },
    }
    for title, works in series.items():
        header(title, "CPU, microseconds a step", "GPU")
        beats_from = None
        for size, work in works.items():
            cpu, gpu = (measure("bpxp", work._replace(device=d), 0.05)[0] for d in ("cpu", DEVICE))
            beats_from = (beats_from or size) if gpu < cpu else None
            row([size, cpu, gpu])
        print(f"\nThe GPU is faster from {beats_from}." if beats_from else "\nThe CPU ends ahead.")


def against(ratio, goal):
    return f"{ratio:.2f}x", f"{goal}x, {'met' if ratio >= goal else 'missed'}"


def limited(seconds, *command):
    return ["timeout", "--kill-after=3", str(seconds), *command]


def verdict(status):
    return {0: "passed", 124: "cut off", 127: "not installed"}.get(status, "failed")


def main(names):
    if unknown := set(names) - set(SECONDS):
        sys.exit(f"There is no part {min(unknown)!r}.\n\n{__doc__}")
    if len(names) == 1:
        return globals()[names[0]]()
    subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv"], check=True)
    statuses = {
        name: subprocess.run(limited(SECONDS[name], sys.executable, __file__, name)).returncode
        for name in names or SECONDS
    }
    header("Part", "Result")
    for name, status in statuses.items():
        row([name, verdict(status)])
    return sys.exit(any(statuses.values()))


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    main(sys.argv[1:])
