"""Faults that users have reported of other libraries, each with its right result."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1, make_multilabel_classification

from bpxp import MLPClassifier, MLPRegressor, Stop, load, save

X, Y = make_friedman1(96, 5, noise=0.3, random_state=0)
LABELS = np.digitize(Y, [12, 16])
ADAM = {"hidden_layer_sizes": (6,), "solver": "adam"}
short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_text_labels_with_early_stopping():
    names = np.array(["a", "b", "c"])
    by_number, by_name = (
        MLPClassifier(**ADAM, early_stopping=True).fit(X, y) for y in (LABELS, names[LABELS])
    )
    assert_array_equal(by_name.predict_proba(X), by_number.predict_proba(X))
    assert_array_equal(by_name.predict(X), names[by_number.predict(X)])


@pytest.mark.parametrize("settings", [{}, ADAM], ids=str)
def test_two_rows_of_a_constant_target(settings):
    model = MLPRegressor(**settings, early_stopping=True).fit([[0, 1], [1, 3]], [7.5, 7.5])
    assert model.validation_loss_curve_ is None
    assert_array_equal(model.predict([[0, 1], [9, -9]]), 7.5)


def test_ten_rows_of_a_frame_with_early_stopping_warn_of_nothing():
    frame = pd.DataFrame(X[:10], columns=list("abcde"))
    model = MLPRegressor(early_stopping=True).fit(frame, Y[:10])
    assert np.isfinite(model.predict(frame)).all()
    assert model.feature_names_in_.tolist() == list("abcde")


@pytest.mark.parametrize("solver", ["sgd", "adam"])
@pytest.mark.parametrize("n_networks", [1, 2])
def test_a_huge_step_is_reported_as_divergence(solver, n_networks):
    model = MLPRegressor(**ADAM | {"solver": solver}, learning_rate_init=1e6, n_networks=n_networks)
    with pytest.warns(RuntimeWarning, match="Training diverged"):
        model.fit(X, Y)
    assert all(np.isfinite(w).all() for member in model.estimators_ for w in member.coefs_)


@pytest.mark.parametrize("settings", [{}, ADAM], ids=str)
def test_partial_fit_goes_on_after_early_stopping(settings):
    model = MLPRegressor(**settings, early_stopping=True).fit(X, Y)
    epochs, before = len(model.loss_curve_), model.score(X, Y + 3)
    for _ in range(30):
        model.partial_fit(X, Y + 3)
    assert len(model.loss_curve_) == epochs + 30
    assert model.score(X, Y + 3) > before + 0.03


@pytest.mark.parametrize("settings", [{}, ADAM], ids=str)
def test_saving_and_loading_does_not_change_partial_fit(settings, tmp_path):
    model = MLPRegressor(**settings).fit(X, Y)
    for _ in range(400):  # long past the end of the validation curve
        model.partial_fit(X, Y)
    save(model, tmp_path / "model.bpxp")
    copies = pickle.loads(pickle.dumps(model)), load(tmp_path / "model.bpxp")
    for loaded in copies:
        assert loaded.validation_loss_curve_ == model.validation_loss_curve_
    expected = model.partial_fit(X, Y).predict(X)
    for loaded in copies:
        assert_array_equal(loaded.partial_fit(X, Y).predict(X), expected)


@short
@pytest.mark.parametrize("settings", [{}, ADAM, {"solver": "lbfgs"}], ids=str)
def test_each_warm_fit_runs_max_iter_epochs(settings):
    model = MLPClassifier(**settings, warm_start=True, max_iter=3)
    for fits in (1, 2):
        model.fit(X, LABELS)
        assert (model.n_iter_, len(model.loss_curve_)) == (3, 3 * fits)
    whole = MLPClassifier(**settings, warm_start=True, max_iter=6).fit(X, LABELS)
    assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=1e-6)


def test_batches_may_lack_declared_classes():
    model = MLPClassifier(hidden_layer_sizes=16, learning_rate_init=0.01)
    for _ in range(60):
        for label in range(3):
            model.partial_fit(X[label == LABELS], LABELS[label == LABELS], classes=[0, 1, 2])
    assert model.score(X, LABELS) > 0.7
    with pytest.raises(ValueError, match=r"\[3\].*\[0, 1, 2\]"):
        model.partial_fit(X[:1], [3])


def test_a_stream_may_begin_with_a_single_row():
    x, y = 1e9 + 50 * X, 1e6 + Y
    model = MLPRegressor(hidden_layer_sizes=16, learning_rate_init=0.01)
    for i in list(range(len(x))) * 8:
        model.partial_fit(x[i : i + 1], y[i : i + 1])
    assert model.score(x, y) > 0.7
    assert_array_equal(model.input_ranges_.T, [x.min(axis=0), x.max(axis=0)])


@pytest.mark.parametrize("other", [LABELS + 1, LABELS % 2])
def test_a_warm_refit_with_other_classes(other):
    model = MLPClassifier(**ADAM, warm_start=True).fit(X, LABELS)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=r"\[0, 1, 2\]") as error:
        model.fit(X, other)
    assert str(np.unique(other).tolist()) in str(error.value)
    assert_array_equal(model.predict_proba(X), before)


def test_the_shuffle_differs_from_one_partial_fit_to_the_next():
    # A short last batch counts for more, so a tiny step shows which rows were in it.
    model = MLPRegressor(**ADAM | {"solver": "sgd"}, momentum=0, batch_size=95, dtype="float64")
    model.set_params(learning_rate_init=1e-8).partial_fit(X, Y).partial_fit(X, Y)
    first, second, third = (model.partial_fit(X, Y).predict(X) for _ in range(3))
    assert not np.allclose(1e8 * (second - first), 1e8 * (third - second), rtol=0.01)


@pytest.mark.parametrize("solver", ["lbfgs", "lm"])
def test_a_verbose_full_batch_run_tells_why_it_stopped(solver, capsys):
    model = MLPRegressor(hidden_layer_sizes=2, solver=solver, max_iter=10**9, verbose=True)
    model.set_params(alpha=0.1).fit(X, Y)
    out, err = capsys.readouterr()
    assert model.stop_reason_ in (str(Stop.CONVERGED), str(Stop.STALLED))
    assert model.stop_reason_ in out
    assert "loss=" in err
    assert len(model.loss_curve_) == model.n_iter_ > 3
    assert model.loss_curve_[-1] < model.loss_curve_[0]


def test_several_labels_a_row_get_independent_probabilities():
    x, y = make_multilabel_classification(96, 5, n_classes=5, n_labels=3, random_state=0)
    model = MLPClassifier().fit(x, y)
    p = model.predict_proba(x)
    assert_array_equal(model.predict(x), p > 0.5)
    assert p.sum(axis=1).mean() == pytest.approx(y.sum(axis=1).mean(), rel=0.1)
    assert np.mean(model.predict(x) == y) > np.mean((y.mean(axis=0) > 0.5) == y)


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier])
def test_rows_of_no_weight_are_absent(kind):
    y = Y if kind is MLPRegressor else LABELS
    junk, weight = np.full((200, 5), 1e12), np.r_[np.zeros(200), np.ones(96)]
    padded = kind().fit(np.vstack([junk, X]), np.r_[np.full(200, 9), y], weight)
    plain = kind().fit(X, y, weight[200:])
    assert_array_equal(padded.predict(X), plain.predict(X))
    assert padded.validation_loss_curve_ == plain.validation_loss_curve_


def test_a_column_of_targets_is_the_same_as_a_vector():
    flat, column = (MLPRegressor().fit(X, y).predict(X) for y in (Y, Y[:, None]))
    assert flat.shape == column.shape == (96,)
    assert_array_equal(flat, column)


def test_degrees_in_and_real_units_out():
    angle, between = np.arange(0, 361, 6.0)[:, None], np.arange(3, 360, 6.0)[:, None]
    model = MLPRegressor().fit(angle, 100 + 50 * np.sin(np.radians(angle[:, 0])))
    assert_allclose(model.predict(between), 100 + 50 * np.sin(np.radians(between[:, 0])), atol=0.1)


@pytest.mark.parametrize("settings", [{}, ADAM, {"hidden_layer_sizes": 6}], ids=str)
def test_a_constant_column_is_harmless_even_if_it_later_varies(settings):
    model = MLPRegressor(**settings).fit(np.c_[X, np.full(96, 0.1)], Y)
    assert model.unused_columns_ == ("x5",)
    assert model.score(np.c_[X, np.full(96, 0.1)], Y) > 0.7
    assert_allclose(*(model.predict(np.c_[X, np.full(96, value)]) for value in (0.1, 1e3)))


def test_only_text_columns_and_one_wholly_blank():
    frame = pd.DataFrame({"colour": ["red", "blue", "green"] * 8, "notes": None})
    with pytest.warns(UserWarning, match=r"\['notes'\] are unused"):
        model = MLPRegressor().fit(frame, [1, 5, 3] * 8)
    assert_allclose(model.predict(frame[:3]), [1, 5, 3], atol=0.01)
    assert model.unused_columns_ == ("notes",)


def test_every_kind_of_blank_is_the_same():
    frame = pd.DataFrame({"text": pd.Series(["a", "b", None, np.nan, pd.NA, ""] * 4, dtype=object)})
    model = MLPRegressor().fit(frame, [1, 2, 3, 3, 3, 3] * 4)
    assert model.columns_[0].categories == ("a", "b")
    assert len(set(model.predict(frame[2:6]))) == 1
    assert model.predict(frame[2:3]) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("solver", ["lm", "bayesian_lm"])
def test_levenberg_marquardt_with_duplicate_columns_and_more_weights_than_rows(solver):
    x, penalty = np.c_[X, X][:20], {"alpha": 0} if solver == "lm" else {}
    model = MLPRegressor(hidden_layer_sizes=12, solver=solver, **penalty).fit(x, Y[:20])
    assert model.score(x, Y[:20]) > 0.6
    if solver == "lm":  # the error can fall no further
        assert model.stop_reason_ in (str(Stop.CONVERGED), str(Stop.STALLED))


@short
def test_levenberg_marquardt_on_38_rows_of_45120_inputs():
    x = np.random.default_rng(0).normal(size=(38, 45_120))
    model = MLPRegressor(hidden_layer_sizes=2, solver="lm", max_iter=12).fit(x, x[:, 0])
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@pytest.mark.parametrize("y", [Y, Y[None, :]])
def test_samples_in_columns(y):
    with pytest.raises(ValueError, match="transpose"):
        MLPRegressor().fit(X.T, y)


def test_a_network_that_diverges_is_left_out_of_the_mean():
    model = MLPRegressor(**ADAM | {"solver": "sgd"}, n_networks=3, warm_start=True).fit(X, Y)
    network = model.groups_[0].network
    network.weights = [w * np.array([1, 1e6, 1], "f4")[:, None, None] for w in network.weights]
    with pytest.warns(RuntimeWarning, match="Training diverged"):
        model.fit(X, Y)
    assert model.n_networks_ == 2
    assert model.score(X, Y) > 0.5


def test_a_category_that_the_first_batch_lacked_is_reported():
    model = MLPRegressor().partial_fit([["a"], ["b"]], [1, 2]).partial_fit([["b"], [None]], [2, 3])
    with pytest.warns(UserWarning, match=r"\['x0'\] have new categories"):
        model.partial_fit([["c"]], [3])
