"""The other ways in: prediction, steps by hand, the estimators, a new process, a real job.

python benchmarks/interfaces.py [PART ...]
"""

import os
import runpy
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from common import alone, best_of, header, row, seconds
from peers import Workload
from second_order import ITERATIONS, problem, torch_iterations
from training import SETS, measure

import bpxp

HERE = Path(__file__).parent


def each_call(function):
    """Seconds a call, over enough calls to time."""
    function()
    calls = max(1, min(5000, int(0.1 / seconds(function))))
    return best_of(lambda: [function() for _ in range(calls)], 5) / calls


def compare(name, ours, peer, theirs):
    row([name, ours * 1e6, peer, theirs * 1e6, f"{theirs / ours:.1f}x"])


def time_predict(library, sizes, rows):
    net = bpxp.Network(sizes, output="linear")
    x = np.random.default_rng(0).standard_normal((rows, sizes[0]), "float32")
    if library == "bpxp":
        return each_call(lambda: net.predict(x))
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants, name = [], [], "x"  # the leanest graph: Gemm and Tanh, in float32
    for i, w in enumerate(net.weights):
        constants += [
            numpy_helper.from_array(a.copy(), f"{n}{i}")
            for n, a in (("w", w[:, 1:].T), ("b", w[:, 0]))
        ]
        nodes += [helper.make_node("Gemm", [name, f"w{i}", f"b{i}"], [f"z{i}"])]
        nodes += [helper.make_node("Tanh", [f"z{i}"], [name := f"a{i}"])]
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, None])] for n in ("x", f"z{i}")
    ]
    graph = helper.make_graph(nodes[:-1], "net", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": x})[0], net.predict(x), atol=1e-4)
    return each_call(lambda: session.run(None, {"x": x}))


def predict():
    for sizes, counts in [((16, 64, 64, 1), (200_000, 1000, 50, 1)), ((784, 128, 10), (10_000, 1))]:
        for rows in counts:
            ours, theirs = (alone(time_predict, name, sizes, rows) for name in ("bpxp", "onnx"))
            compare(
                f"`predict`, {'-'.join(map(str, sizes))} x {rows:,}", ours, "ONNX Runtime", theirs
            )


def time_by_hand(work):
    (x, y), net, adam = work._replace(rows=work.batch).data(), work.network(), bpxp.Adam()
    return each_call(lambda: (net.forward(x), net.backward(y), net.update(adam)))


def by_hand():
    for work in SETS["standard"]:
        theirs = alone(measure, "PyTorch", work)[0]
        compare(f"A step by hand, {work.name}", alone(time_by_hand, work), "PyTorch", theirs)


def time_estimator(library, work, whole):
    from sklearn import neural_network

    warnings.simplefilter("ignore")
    home, (x, y) = bpxp if library == "bpxp" else neural_network, work.data()
    model = (home.MLPClassifier if work.classes else home.MLPRegressor)(
        hidden_layer_sizes=work.sizes[1:-1],
        activation="tanh",
        solver="adam",
        batch_size=work.batch,
        max_iter=20,
        n_iter_no_change=20,
        early_stopping=False,
        random_state=0,
    )
    if whole:
        return best_of(lambda: model.fit(x, y.ravel()))
    x, y = x[: work.batch], y[: work.batch].ravel()
    model.partial_fit(x, y, **({"classes": np.arange(work.sizes[-1])} if work.classes else {}))
    return each_call(lambda: model.partial_fit(x, y))


def estimators():
    for name, whole in (("`fit`, 20 epochs", True), ("`partial_fit`, one batch", False)):
        for work in SETS["standard"][:2]:
            ours, theirs = (alone(time_estimator, lib, work, whole) for lib in ("bpxp", "sklearn"))
            compare(f"{name}, {work.name}", ours, "scikit-learn", theirs)


def time_estimator_predict(library, rows, dtype):
    from sklearn import neural_network

    warnings.simplefilter("ignore")
    home = bpxp if library == "bpxp" else neural_network
    x, y = Workload("", (16, 1), 0, 200_000, dtype).data()
    model = home.MLPRegressor(
        hidden_layer_sizes=(64, 64), activation="tanh", solver="adam", max_iter=1
    )
    model.fit(x[:1000], y[:1000, 0])
    return each_call(lambda: model.predict(x[:rows]))


def estimator_predict():
    for dtype, rows in product(("float64", "float32"), (200_000, 2000, 100, 10, 1)):
        times = (alone(time_estimator_predict, name, rows, dtype) for name in ("bpxp", "sklearn"))
        name = f"Estimator `predict`, 16-64-64-1 x {rows:,}, {dtype}"
        compare(name, next(times), "scikit-learn", next(times))


def time_fitnet(rows):
    x, y, _ = problem((8, 10, 1), rows)
    net = bpxp.matlab.fitnet(10, seed=0, divideFcn="dividetrain", epochs=ITERATIONS).configure(x, y)
    return best_of(lambda: net.revert().fit(x, y)) / (len(net.record_.perf) - 1)


def matlab():
    for rows in (50, 1000, 100_000):
        theirs = alone(torch_iterations, (8, 10, 1), rows)[0]
        name = f"An epoch of `matlab.fitnet(10)`, 8 inputs x {rows:,}"
        compare(name, alone(time_fitnet, rows), "torch-levenberg-marquardt", theirs)


def time_commands(rows):
    """Seconds for each command's second run, with its code cached; and to import pandas."""
    x, y, _ = problem((8, 10, 1), rows)
    y = y + np.random.default_rng(1).normal(0, 0.1, y.shape)
    with tempfile.TemporaryDirectory() as folder:
        names = ",".join([*"abcdefgh", "y"])
        np.savetxt(Path(folder, "t.csv"), np.hstack([x, y]), "%.5f", ",", header=names, comments="")
        env = os.environ | {"BPXP_CACHE": str(Path(folder, "cache"))}
        run = partial(subprocess.run, cwd=folder, env=env, check=True, capture_output=True)
        lines = "train t.csv --out result", "predict result t.csv --out p.csv"
        commands = [["-m", "bpxp", *line.split(), "--overwrite"] for line in lines]
        times = [best_of(partial(run, [sys.executable, *words]), 1) for words in commands]
        return *times, best_of(partial(run, [sys.executable, "-c", "import pandas"]))


def command_line():
    header("Rows of 8 inputs", "`bpxp train`, s", "`bpxp predict`, s", "Importing pandas, s")
    for rows in (50, 1000, 20_000):
        row([f"{rows:,}", *alone(time_commands, rows)])


def time_process(library):
    work = Workload("short", (8, 16, 1), 32, 1024)
    script = f"from peers import *; w = {work}; LIBRARIES[{library!r}](w, *w.data())[0](20)"
    with tempfile.TemporaryFile() as log:
        return best_of(
            lambda: subprocess.run([sys.executable, "-c", script], cwd=HERE, check=True, stderr=log)
        )


def new_process():
    ours = alone(time_process, "bpxp")
    for peer in ("JAX", "scikit-learn"):
        compare(
            "A new process: import, compile, 640 tiny steps", ours, peer, alone(time_process, peer)
        )


def time_fashion(library):
    """Seconds with compiling, test accuracy, and the peak of resident memory beyond the data."""
    example = runpy.run_path(HERE.parent / "examples/fashion_mnist.py")
    training, testing = (example["read"](example["DEBIAN"], part) for part in ("train", "t10k"))
    if library == "bpxp":
        fit = example["train"]
    else:
        from sklearn.neural_network import MLPClassifier

        warnings.simplefilter("ignore")
        fit = MLPClassifier(random_state=0).fit
    process, done = psutil.Process(), threading.Event()
    memory = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            memory.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    began = time.perf_counter()
    model = fit(*training)
    taken = time.perf_counter() - began
    done.set()
    return taken, np.mean(model.predict(testing[0]) == testing[1]), (max(memory) - memory[0]) / 1e6


def fashion():
    header("Fashion-MNIST", "Seconds", "Test accuracy", "MB beyond the data")
    for library in ("bpxp", "scikit-learn"):
        taken, accuracy, megabytes = alone(time_fashion, library)
        row([library, taken, f"{accuracy:.1%}", megabytes])


PARTS = (
    predict,
    by_hand,
    estimators,
    estimator_predict,
    matlab,
    new_process,
    fashion,
    command_line,
)

if __name__ == "__main__":
    header("Work", "bpxp, µs", "Peer", "Peer, µs", "Ratio")
    for part in [globals()[name] for name in sys.argv[1:]] or PARTS:
        part()
