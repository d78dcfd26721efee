"""Saving, loading, copying and resuming."""

import copy
import dataclasses
import datetime
import os
import pickle
import runpy
import stat
import subprocess
import sys
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
import pytest
from export_cases import AWKWARD, raw_table
from safetensors.numpy import load_file

import bpxp
from bpxp.backend import to_numpy
from bpxp.formats.model_file import ModelFileError, summary
from bpxp.nn.losses import Squared
from bpxp.optim.stochastic import Stochastic

X = np.random.default_rng(0).normal(size=(70, 3))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
TRAIN, HELD = (X[:45], Y[:45]), (X[45:], Y[45:])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "模型 1.bpxp"


def through_file(model, path, **options):
    bpxp.save(model, path)
    return bpxp.load(path, **options)


def assert_same(a, b, where="model"):
    """Equal in every attribute, to any depth, but for the clock and compiled code."""
    assert type(a) is type(b), where
    if isinstance(a, bpxp.Network):
        a, b = ([n.model, n.keys, n.flat_targets, n.backend.dtype_name, n.learner] for n in (a, b))
    if isinstance(a, bpxp.History):
        a, b = (vars(h) | {"_tables": h.curves | {"seconds": 0}} for h in (a, b))
    if isinstance(a, np.random.RandomState):
        a, b = a.get_state(), b.get_state()
    if hasattr(a, "__dlpack__"):
        np.testing.assert_array_equal(to_numpy(a), to_numpy(b), where, strict=True)
    elif isinstance(a, dict):
        assert a.keys() == b.keys(), where
        for key in a:
            assert_same(a[key], b[key], f"{where}.{key}")
    elif isinstance(a, list | tuple):
        assert_same(dict(enumerate(a)), dict(enumerate(b)), where)
    elif dataclasses.is_dataclass(a) and not hasattr(a, "get_params"):
        assert_same(
            *({f.name: getattr(v, f.name) for f in dataclasses.fields(v)} for v in (a, b)), where
        )
    elif hasattr(a, "predict"):
        assert_same(vars(a), vars(b), where)
    else:
        assert a == b or (a != a and b != b), where


def network():
    net = bpxp.Network(
        [3, 5, 4, 1], ["relu", "tanh"], loss=bpxp.Huber(0.3), n_networks=2, jit=False
    )
    net.train(TRAIN, epochs=4, validation=HELD)
    return net, X, lambda model: model.train(TRAIN, epochs=2, dropout=0.2)


def regressor():
    frame, y = raw_table()
    seed = np.random.RandomState(5)
    model = bpxp.MLPRegressor(bpxp.Quantile(0.8), (4,), n_networks=2, random_state=seed)
    return model.fit(frame, y), frame, lambda model: model.partial_fit(frame, y)


def classifier():
    frame, y = raw_table()
    labels = pd.Series(np.where(y > 0.5, AWKWARD[0], AWKWARD[2]))
    model = bpxp.MLPClassifier((4,), class_weight={AWKWARD[0]: 2.0}, dtype="float64")
    model.partial_fit(frame, labels, classes=labels.unique())
    return model, frame, lambda model: model.partial_fit(frame, labels)


def fitnet():
    model = bpxp.matlab.fitnet(3, seed=7, jit=False).fit(X, Y, epochs=3)
    return model, X, lambda model: model.init().fit(X, Y, epochs=2)


def by_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path)


@pytest.mark.parametrize("make", [network, regressor, classifier, fitnet])
def test_every_kind_of_copy_is_the_same_model_and_trains_on_alike(make, path):
    model, x, train_on = make()
    jit = {"jit": False} if make in (network, fitnet) else {}
    copies = [through_file(model, path, **jit), by_joblib(model, path)]
    copies += [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    for other in copies:
        assert_same(model, other)
        np.testing.assert_array_equal(model.predict(x), other.predict(x), strict=True)
    before = model.predict(x)
    for each in copies:
        train_on(each)
    np.testing.assert_array_equal(model.predict(x), before)
    train_on(model)
    for other in copies:
        np.testing.assert_array_equal(model.predict(x), other.predict(x))


def test_an_automatic_ensemble_is_kept_whole(path):
    frame, y = raw_table()
    model = bpxp.MLPRegressor().fit(frame, y)
    assert_same(model, loaded := through_file(model, path))
    assert_same(model.predict_interval(frame), loaded.predict_interval(frame))


@pytest.mark.parametrize(
    "make",
    [
        lambda: bpxp.Network([2, 3], seed=None),
        lambda: bpxp.MLPClassifier([2, 3], tol=np.float32(0.5), n_iter_no_change=np.inf),
        lambda: bpxp.matlab.patternnet([3, 2], epochs=7),
    ],
)
def test_an_untrained_model_is_kept(make, path):
    assert_same(model := make(), through_file(model, path))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([2**62 + 1, -3]),
        np.array([1, 200], np.uint8),
        np.array([1.0, 2.0], np.float32),
        np.array(["温度", "=1"]),
        np.array(["type", "\ud800"], object),
        np.array(["2024-01-01", "1960-05-06"], "datetime64[D]"),
    ],
    ids=lambda labels: labels.dtype.name,
)
def test_labels_keep_their_type(labels, path):
    model = bpxp.MLPClassifier((2,))
    model.partial_fit(X[:2], labels, classes=labels)
    assert_same(model, loaded := through_file(model, path))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


def test_nets_saved_by_matlab_are_kept_and_exported(data_dir, path, tmp_path):
    files = sorted((data_dir / "matlab").glob("*.mat"))
    assert files
    for file in files:
        net = bpxp.matlab.load(file)
        assert_same(net, through_file(net, path))
        x = net.x_map.reverse(np.random.default_rng(0).uniform(-1, 1, (4, len(net.x_map.keep))))
        bpxp.export(net, tmp_path / "net.py")
        exported = runpy.run_path(tmp_path / "net.py")["predict"](x)
        np.testing.assert_allclose(exported.ravel(), net.predict(x).ravel(), 1e-9, 1e-12)


def test_a_range_is_kept_as_a_list(path):
    assert through_file(bpxp.MLPClassifier(range(2, 4)), path).hidden_layer_sizes == [2, 3]


@pytest.mark.parametrize("dtype", [float, np.float64, np.dtype("float64")])
def test_a_dtype_is_kept_by_its_name(dtype, path):
    assert through_file(bpxp.MLPRegressor(dtype=dtype), path).dtype == "float64"


def test_a_file_moves_between_backends(place, path):
    net = bpxp.Network([3, 4, 1], dtype="float64", **place)
    net.train(TRAIN, bpxp.SCG(), epochs=3)
    on_host = through_file(net, path)
    assert on_host.backend.name == "numpy"
    np.testing.assert_allclose(on_host.predict(X), to_numpy(net.predict(X)), atol=1e-12)
    assert_same(net, through_file(on_host, path, **place))
    for other in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert_same(net, other)


def test_an_estimator_takes_the_backend_of_load(path):
    model, x, _ = classifier()
    loaded = through_file(model, path, backend="array_api_strict")
    assert loaded.backend == loaded.groups_[0].network.backend.name == "array_api_strict"
    np.testing.assert_allclose(loaded.predict_proba(x), model.predict_proba(x), atol=1e-12)
    assert through_file(loaded, path).backend == "numpy"
    with pytest.raises(ValueError, match=r"^Unknown backend"):
        bpxp.load(path, "gpu")


def test_a_network_needs_no_pickle_scikit_learn_or_locale(path):
    """In the child, pickle is fatal and Python's locale has a decimal comma."""
    code = """if True:
        import locale, sys, bpxp
        locale._override_localeconv = {"decimal_point": ",", "thousands_sep": "."}
        sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit("pickle"))
        bpxp.save(bpxp.load(sys.argv[1]), sys.argv[1])
        assert not {"sklearn", "pandas"} & set(sys.modules)
    """
    bpxp.save(network()[0], path)
    before = path.read_bytes()
    subprocess.run([sys.executable, "-c", code, path], check=True, env=os.environ | {"LC_ALL": "C"})
    assert path.read_bytes() == before


def test_summary_and_safetensors_read_the_file(path):
    net, notes = network()[0], {"target": AWKWARD[2], "type": [1, None, float("inf")]}
    bpxp.save(net, path, metadata=notes)
    assert summary(path) == {
        "format": 2,
        "written_by": bpxp.__version__,
        "class": "Network",
        "networks": [{"sizes": [3, 5, 4, 1], "n_networks": 2, "dtype": "float32", "epoch": 4}],
        "metadata": notes,
    }
    assert any(np.array_equal(each, net.flat_weights) for each in load_file(path).values())


def test_own_activations_are_passed_again_and_recognised(path):
    sine = bpxp.Activation(lambda z, xp: xp.sin(z), lambda z, a, xp: xp.cos(z))
    square = bpxp.Activation(lambda z, xp: z * z, lambda z, a, xp: 2 * z)
    impostor = dataclasses.replace(square, name="tanh")
    net = bpxp.Network([3, 4, 4, 1], [sine, square], impostor, jit=False)
    assert_same(net, through_file(net, path, custom=[impostor, square, sine]))
    with pytest.raises(ModelFileError, match=r"own activation 'custom'.*load\(path, custom="):
        bpxp.load(path)
    with pytest.raises(ModelFileError, match="its values differ"):
        bpxp.load(path, custom=sine)
    with pytest.raises(ModelFileError, match="own activation 'tanh'"):
        bpxp.load(path, custom=[sine, square])


@dataclasses.dataclass(frozen=True)
class Tilted(Squared):
    tilt: float = 0.0


class Trail(NamedTuple):
    total: np.ndarray


class Summing(Stochastic):
    def init(self, w, xp):
        return Trail(xp.zeros_like(w))

    def step(self, w, gradient, state, lr, not_bias, xp):
        return w - lr * state.total, Trail(state.total + gradient)


def test_an_own_loss_and_optimiser_are_passed_again(path):
    net = bpxp.Network([3, 1], loss=Tilted(0.25), jit=False)
    net.train(TRAIN, Summing(0.01), epochs=2)
    assert_same(net, through_file(net, path, custom=[Tilted, Trail]))
    with pytest.raises(ModelFileError, match=r"custom=\[Trail\]"):
        bpxp.load(path, custom=[Tilted(0.25)])
    with pytest.raises(ModelFileError, match="'Tilted' that you passed"):
        bpxp.load(path, custom=[Tilted(0.5), Trail])


def test_what_cannot_be_saved_leaves_the_old_file(path):
    path.write_text("before")
    with pytest.raises(TypeError, match=r"not a .*Path. Call save\(model, path\)"):
        bpxp.save(path, bpxp.Network([1, 1]))
    with pytest.raises(TypeError, match="a timedelta"):
        bpxp.save(bpxp.MLPClassifier(class_weight={datetime.timedelta(1): 2}), path)
    with pytest.raises(FileNotFoundError, match="create the folder"):
        bpxp.save(bpxp.Network([1, 1]), path.parent / "absent" / "m.bpxp")
    with pytest.raises(IsADirectoryError):
        bpxp.save(bpxp.Network([1, 1]), path.parent)
    assert [file.read_text() for file in path.parent.iterdir()] == ["before"]


@pytest.mark.parametrize("write", [bpxp.save, bpxp.export])
def test_a_full_disk_leaves_the_old_file(write, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    name = "m.bpxp" if write is bpxp.save else "m.c"
    (tmp_path / name).write_text("before")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space.*{name}'"):
        write(bpxp.Network([1, 1]), tmp_path / name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["before"]


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    path.write_text("before")
    monkeypatch.setattr(os, "access", lambda *_: False)  # chmod would not bind an administrator
    with pytest.raises(PermissionError, match="read-only"):
        bpxp.save(bpxp.Network([1, 1]), path)


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_permissions_are_normal_and_then_kept_as_are_links(path, tmp_path):
    (tmp_path / "plain").touch()
    bpxp.save(bpxp.Network([1, 1]), path)
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o600)
    (tmp_path / "latest").symlink_to(path)
    bpxp.save(bpxp.Network([2, 1]), tmp_path / "latest")
    assert (stat.S_IMODE(path.stat().st_mode), bpxp.load(path).sizes) == (0o600, (2, 1))


def check_resuming(net, optimizer, epochs, path, place, **settings):
    """Resume from the checkpoint of each epoch in turn."""
    saved = []
    callbacks = [bpxp.Checkpoint(path), lambda net: saved.append(path.read_bytes())]
    history = net.train(TRAIN, optimizer, epochs, callback=callbacks, **settings)
    assert len(saved) == len(history) > 3
    for content in saved:
        path.write_bytes(content)
        resumed = bpxp.load(path, **place)
        resumed.train(
            TRAIN, optimizer, net.epoch - len(history) + epochs - resumed.epoch, **settings
        )
        assert_same(net, resumed)
    return history


def test_resumed_adam_equals_the_unbroken_run(place, path):
    net = bpxp.Network([3, 8, 1], n_networks=3, **place)
    net.train(TRAIN, epochs=2)
    adam = bpxp.Adam(0.3, schedule=bpxp.Cosine(warmup=0.1))
    settings = {"batch_size": 16, "dropout": 0.2, "l2": 1e-3, "validation": HELD, "patience": 2}
    history = check_resuming(net, adam, 8, path, place, **settings)
    assert len(set(np.isnan(history.loss).sum(axis=0))) > 1  # they stopped at different epochs
    assert (history.best_epochs < len(history)).any()


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("sizes", [[3, 4, 1], [3, 12, 1]], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "optimizer",
    [
        bpxp.SGD(0.05, 0.9, schedule=bpxp.Step(2)),
        bpxp.AdaptiveGD(),
        bpxp.Rprop(),
        bpxp.SCG(),
        bpxp.LBFGS(memory=3),
        bpxp.LevenbergMarquardt(),
        bpxp.BayesianLM(),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_every_optimiser_resumes_bit_for_bit(optimizer, sizes, jit, path):
    net = bpxp.Network(sizes, n_networks=2, dtype="float64", jit=jit)
    check_resuming(net, optimizer, 5, path, {"jit": jit}, validation=HELD)


def test_a_checkpoint_saves_every_so_often_and_at_the_end(path):
    seen = []
    net = bpxp.Network([3, 1], jit=False)
    note = lambda net: seen.append(path.exists() and bpxp.load(path).epoch)  # noqa: E731
    net.train(TRAIN, epochs=7, callback=[bpxp.Checkpoint(path, every=3), note])
    assert seen == [False, False, 3, 3, 3, 6, 7]
    with pytest.raises(ValueError, match="every must be a whole number"):
        bpxp.Checkpoint(path, every=0)
    with pytest.raises(FileNotFoundError, match="create the folder"):
        bpxp.Checkpoint(path.parent / "absent" / "m.bpxp", every=1000)


KILLER = """
import os, random, signal, sys, time, numpy as np, bpxp

path, net, epochs = sys.argv[1], bpxp.Network([300, 300, 1], jit=False), []
data, rng = (np.ones((1, 300)), np.ones(1)), random.Random(0)
bpxp.save(net, path)
for _ in range(50):
    if not (child := os.fork()):
        try:
            net.train(data, epochs=2000, callback=bpxp.Checkpoint(path), progress=False)
        finally:
            os._exit(1)
    before = os.stat(path).st_mtime_ns
    while os.stat(path).st_mtime_ns == before and not os.waitpid(child, os.WNOHANG)[0]:
        time.sleep(0.001)
    time.sleep(rng.uniform(0, 0.03))
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    net = bpxp.load(path, jit=False)
    print(net.epoch)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_killed_at_fifty_moments_always_leaves_a_file_that_loads(path):
    single = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", KILLER, path], env=single, timeout=200)
    epochs = list(map(int, output.split()))
    assert len(set(epochs)) == 50
    assert len(list(path.parent.iterdir())) > 1  # so some kills did land within a write


@pytest.mark.parametrize("name", ["net.mat", "net.ONNX", "net.py"])
def test_another_formats_file_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text("before")
    with pytest.raises(ValueError, match=r"\.bpxp, or use bpxp\.export"):
        bpxp.save(bpxp.Network([1, 1]), tmp_path / name)
    with pytest.raises(ValueError, match=r"\.bpxp"):
        bpxp.Checkpoint(tmp_path / name)
    assert (tmp_path / name).read_text() == "before"


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):  # the second is Windows'
        monkeypatch.setenv(name, str(tmp_path))
    bpxp.export(through_file(bpxp.Network([1, 1]), "~/net.bpxp"), "~/net.c")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.bpxp", "net.c"]


def test_metadata_may_hold_numpys_numbers(path):
    bpxp.save(bpxp.Network([1, 1]), path, metadata={"error": np.float32(0.5), "rows": np.arange(2)})
    assert summary(path)["metadata"] == {"error": 0.5, "rows": [0, 1]}
    with pytest.raises(TypeError, match="metadata must be JSON"):
        bpxp.save(bpxp.Network([1, 1]), path, metadata={"a set"})


@pytest.mark.parametrize("options", [{}, {"patience": 2}, {"goal": 1e-3}])
@pytest.mark.parametrize("every", [1, 4])
def test_the_last_checkpoint_is_the_model_that_the_run_returned(options, every, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(230, 3))
    y, path = x[:, 0] + rng.normal(size=230), tmp_path / "c.bpxp"
    net = bpxp.Network([3, 30, 1], dtype="float64", jit=False)
    options = options | {"validation": (x[30:], y[30:]), "callback": bpxp.Checkpoint(path, every)}
    history = net.train((x[:30], y[:30]), bpxp.LevenbergMarquardt(), 15, **options)
    assert history.best_epoch < len(history)
    np.testing.assert_array_equal(bpxp.load(path, jit=False).predict(x), net.predict(x))
