"""Several ranks, a file streamed from disk, shared cores, many fits, and many rows.

python benchmarks/scale.py [ranks] [streaming] [sharing] [slow_core] [many_fits] [rows]
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from common import alone, best_of, header, row, seconds
from second_order import problem
from training import SETS

import bpxp


def one_rank():
    from mpi4py import MPI

    comm, (x, y, net) = MPI.COMM_WORLD, problem((8, 20, 1), 500_000)
    shard = bpxp.Dataset(*(np.array_split(a, comm.size)[comm.rank] for a in (x, y)))
    start = net.weights

    def run():
        net.weights = start
        net.train(shard, bpxp.LevenbergMarquardt(), 5, comm=comm)

    taken = best_of(run)
    if comm.rank == 0:
        print(taken, net.history.loss[-1])


def time_ranks(count):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", str(count), sys.executable, __file__, "one_rank"]
    return [
        *map(
            float,
            subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}).split(),
        )
    ]


def ranks():
    (one, loss), (two, same_loss) = alone(time_ranks, 1), alone(time_ranks, 2)
    assert np.isclose(loss, same_loss)
    what = "Two single-threaded ranks against one: Levenberg-Marquardt, 8-20-1 x 500,000"
    row([what, f"{one / two:.2f}x as fast ({two / 5:.2f} s an iteration)"])


def time_streaming(dtype):
    rows, rng = round(4e9 / 784 / np.dtype(dtype).itemsize), np.random.default_rng(0)
    piece, y = rng.integers(0, 2, (10_000, 784)).astype(dtype), rng.integers(0, 10, rows)
    with tempfile.TemporaryDirectory() as folder:
        x = np.memmap(Path(folder, "x"), dtype, "w+", shape=(rows, 784))
        for start in range(0, rows, len(piece)):
            x[start : start + len(piece)] = piece[: rows - start]
        x.flush()
        net = bpxp.Network([784, 128, 10])
        tracemalloc.start()
        net.train(streamed := bpxp.Dataset(x, y), epochs=1, batch_size=128)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sets, times = [streamed, bpxp.Dataset(np.array(x), y)], [[], []]
        for i in (0, 1) * 3:
            times[i].append(seconds(lambda: net.train(sets[i], epochs=1, batch_size=128)))  # noqa: B023
    return min(times[1]) / min(times[0]), peak / 1e6


def streaming():
    for dtype in ("float32", "uint8"):
        share, peak = alone(time_streaming, dtype)
        what = f"784-128-10 on a cached 4 GB file of {dtype}"
        row([what, f"{share:.0%} of the in-memory speed; {peak:.0f} MB allocated"])


def time_image():
    work = SETS["standard"][2]
    net, data = work.network(), bpxp.Dataset(*work.data())
    net.train(data, epochs=1, batch_size=work.batch)
    return seconds(lambda: net.train(data, epochs=150, batch_size=work.batch))


def sharing():
    one = alone(time_image)
    with ThreadPoolExecutor(2) as pool:
        two = max(pool.map(alone, [time_image] * 2))
    row(
        [
            "Two threaded processes at once, on the image workload",
            f"{two / one:.2f}x the time of one",
        ]
    )


def time_wide(slowed):
    """If `slowed`, a busy process takes half of one core, as if that were a slower kind."""
    work = SETS["standard"][3]
    net, data = work.network(), bpxp.Dataset(*work.data())
    if not slowed:
        return best_of(lambda: net.train(data, epochs=2, batch_size=work.batch))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            psutil.Process(busy.pid).cpu_affinity(psutil.Process().cpu_affinity()[-1:])
            return time_wide(False)
        finally:
            busy.kill()


def slow_core():
    ratio = alone(time_wide, True) / alone(time_wide, False)
    row(["The wide workload, with half of one of the two cores taken", f"{ratio:.2f}x the time"])


def memory_over_fits():
    rng, marks = np.random.default_rng(0), []
    for i in range(1, 2001):
        sizes = [*rng.integers(1, 40, 2).tolist(), 1]
        x = rng.standard_normal((rng.integers(10, 300), sizes[0]))
        bpxp.Network(sizes).train((x, x[:, 0]), epochs=2, batch_size=16)
        if i % 500 == 0:
            marks.append(f"{psutil.Process().memory_info().rss / 1e6:.0f}")
    return ", ".join(marks)


def many_fits():
    row(
        [
            "Resident MB after 500, 1,000, 1,500 and 2,000 fits of random shapes",
            alone(memory_over_fits),
        ]
    )


def time_rows(count, kind):
    x, y, net = problem((16, 24, 1), count)
    return best_of(lambda: net.train((x, y), kind(), 2))


def rows():
    for kind in (bpxp.Adam, bpxp.LevenbergMarquardt):
        few, many = (alone(time_rows, count, kind) for count in (100_000, 1_000_000))
        row([f"{kind.__name__} on 1,000,000 rows against 100,000", f"{many / few:.1f}x the time"])


if __name__ == "__main__":
    if sys.argv[1:] != ["one_rank"]:
        header("Check", "Result")
    for part in sys.argv[1:] or ("ranks", "streaming", "sharing", "slow_core", "many_fits", "rows"):
        globals()[part]()
