"""scikit-learn's own checks, and scripts written for its classes of the same names."""

import inspect
import pickle
import warnings

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.datasets import load_iris, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from bpxp import MLPClassifier, MLPRegressor

KINDS = MLPClassifier, MLPRegressor
REPEATED_ROWS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
X, Y = make_friedman1(96, 5, noise=0.3, random_state=0)
short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def target(kind):
    return Y if kind is MLPRegressor else np.digitize(Y, [12, 16])


def answers(model, x=X):
    return getattr(model, "predict_proba", model.predict)(x)


@estimator_checks.parametrize_with_checks(
    [kind() for kind in KINDS],
    expected_failed_checks=lambda _: dict.fromkeys(REPEATED_ROWS, "folds and batches are of rows"),
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("check", REPEATED_ROWS)
@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "lbfgs", "hidden_layer_sizes": 5},
        {"solver": "lbfgs", "early_stopping": False},
        {"solver": "lm", "hidden_layer_sizes": 5},
    ],
    ids=str,
)
def test_a_weight_equals_repeated_rows_with_a_full_batch(kind, check, settings):
    getattr(estimator_checks, check)(kind.__name__, kind(**settings))


@pytest.mark.parametrize("kind", KINDS)
def test_column_names_are_checked(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(solver="adam"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_parameters_are_scikit_learns_in_its_order(kind):
    theirs = inspect.signature(getattr(neural_network, kind.__name__)).parameters.values()
    ours = inspect.signature(kind).parameters.values()
    assert [(p.name, p.kind) for p in ours][: len(theirs)] == [(p.name, p.kind) for p in theirs]


@short
@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "adam", "beta_1": 0.8, "beta_2": 0.99, "epsilon": 1e-14},
        {"solver": "sgd", "momentum": 0.7, "nesterovs_momentum": True},
        {"solver": "sgd", "momentum": 0.7, "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_settings_take_scikit_learns_steps(kind, settings):
    x, y = StandardScaler().fit_transform(X), target(kind)
    y = (y - y.mean()) / y.std() if kind is MLPRegressor else y
    shared = {"hidden_layer_sizes": (6,), "activation": "tanh", "alpha": 0.3, "batch_size": 32}
    shared |= {"learning_rate_init": 0.02, "shuffle": False, "max_iter": 4, **settings}
    start = kind(**shared | {"max_iter": 1, "learning_rate_init": 1e-300}, dtype="float64").fit(
        x, y
    )
    theirs = getattr(neural_network, kind.__name__)(**shared)
    layers = zip(start.coefs_, start.intercepts_, strict=True)
    theirs._init_coef = lambda *_: tuple(map(np.array, next(layers)))
    ours = kind(**shared, tol=1e-4, dtype="float64").fit(x, y)
    assert_allclose(answers(ours, x), answers(theirs.fit(x, y), x), atol=1e-9)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert len(ours.loss_curve_) == 4


def test_pipeline_and_grid_search():
    x, y = load_iris(return_X_y=True)
    grid = {"mlpclassifier__alpha": [1e-2, 1e4]}
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((6,), "tanh", solver="lbfgs"))
    search = GridSearchCV(pipeline, grid, cv=3).fit(x, y)
    assert search.best_params_ == {"mlpclassifier__alpha": 1e-2}
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_workers_give_the_bits_of_one_process(kind):
    alone, spread = (kind(n_jobs=n).fit(X, target(kind)) for n in (None, 2))
    assert_array_equal(answers(spread), answers(alone))
    assert spread.loss_curve_ == alone.loss_curve_
    with joblib.parallel_config("threading"):
        assert_array_equal(answers(kind(n_jobs=4).fit(X, target(kind))), answers(alone))
    for model in (alone, spread):
        model.partial_fit(X, target(kind))
    assert_array_equal(answers(spread), answers(alone))


def test_every_backend_gives_the_same_model(place):
    from bpxp.backend import resolve

    backend = resolve(place["backend"], "float64")
    x, y = backend.asarray(X), backend.asarray(Y)
    for settings in ({"solver": "adam"}, {"solver": "bayesian_lm", "n_networks": 2}):
        settings |= {"hidden_layer_sizes": 4, "max_iter": 5, "dtype": "float64"}
        with pytest.warns(ConvergenceWarning):
            here, there = (
                MLPRegressor(**settings, backend=b).fit(*data)
                for b, data in (("numpy", (X, Y)), (place["backend"], (x, y)))
            )
        assert_allclose(there.predict(x), here.predict(X), rtol=1e-6)
        assert_allclose(there.input_gradients(x), here.input_gradients(X), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "solver"),
    [
        ({"momentum": 0.5}, "sgd"),
        ({"learning_rate": "adaptive"}, "sgd"),
        ({"beta_2": 0.99}, "adam"),
        ({"batch_size": 16}, "adam"),
        ({"dropout": 0.1}, "adam"),
        ({"alpha": 0.1}, "adam"),
        ({"max_fun": 50}, "lbfgs"),
        ({"loss": "absolute_error"}, "adam"),
        ({}, "bayesian_lm"),
    ],
    ids=str,
)
def test_a_setting_selects_its_solver(settings, solver):
    model = MLPRegressor(hidden_layer_sizes=(6,), **settings).fit(X, Y)
    assert (model.solver_, model.n_networks_, model.hidden_layer_sizes_) == (solver, 1, (6,))
    for name in settings.keys() - {"loss"}:
        assert model.choices_[0][name] == settings[name]


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "lbfgs", "batch_size": 8, "momentum": 0.5},
        {"solver": "adam", "learning_rate": "invscaling"},
        {"solver": "bayesian_lm", "alpha": 0.1},
        {"solver": "sgd", "learning_rate": "constant", "power_t": 0.3},
        {"early_stopping": False, "validation_fraction": 0.2},
    ],
    ids=str,
)
def test_a_setting_that_cannot_apply_warns_once(settings):
    with pytest.warns(UserWarning, match=f"{list(settings)[-1]}=.* has no effect") as caught:
        MLPRegressor(hidden_layer_sizes=(6,), n_networks=2, **settings).fit(X, Y)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "adamw"},
        {"alpha": -1},
        {"hidden_layer_sizes": (4, 0)},
        {"max_iter": 1.5},
        {"activation": "rel"},
        {"early_stopping": "yes"},
        {"loss": "cross_entropy"},
        {"dropout": 1},
        {"n_networks": 0},
        {"backend": "jax"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named_and_harms_nothing(settings):
    model = MLPRegressor(hidden_layer_sizes=(6,)).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=next(iter(settings))):
        model.set_params(**settings).fit(X[:, :2], -Y)
    assert_array_equal(model.predict(X), before)


def test_the_number_of_networks_is_obeyed():
    assert MLPRegressor(n_networks=3).fit(X, Y).n_networks_ == 3
    assert len(MLPRegressor(hidden_layer_sizes=6, n_networks=2).fit(X, Y).estimators_) == 2
    assert MLPRegressor(n_networks=1).fit(X, Y).coefs_[0].shape[0] == X.shape[1]


@pytest.mark.parametrize("kind", KINDS)
def test_early_stopping_keeps_the_best_epoch_and_its_scores(kind):
    y = target(kind)
    model = kind(hidden_layer_sizes=32, solver="adam", early_stopping=True, learning_rate_init=0.03)
    model.fit(X[:64], y[:64], X_val=X[64:], y_val=y[64:])
    assert model.n_iter_ == len(model.loss_curve_) == len(model.validation_scores_) < 1000
    assert model.best_epoch_ == 1 + np.argmin(model.validation_loss_curve_) < model.n_iter_
    kept = model.validation_scores_[model.best_epoch_ - 1]
    assert kept == pytest.approx(model.score(X[64:], y[64:]), abs=1e-6)
    assert model.best_validation_score_ == max(model.validation_scores_)


def test_an_adaptive_rate_trains_on_past_each_plateau():
    settings = {"hidden_layer_sizes": 6, "solver": "sgd", "tol": 0.01, "n_iter_no_change": 2}
    steady = MLPRegressor(**settings).fit(X, Y)
    adaptive = MLPRegressor(**settings, learning_rate="adaptive").fit(X, Y)
    assert adaptive.loss_curve_[: steady.n_iter_] == steady.loss_curve_
    assert steady.n_iter_ + 6 * 3 <= adaptive.n_iter_ < 1000


def test_seeds():
    def fit(seed):
        return MLPRegressor(hidden_layer_sizes=6, random_state=seed).fit(X, Y).predict(X)

    assert_array_equal(MLPRegressor(hidden_layer_sizes=6).fit(X, Y).predict(X), fit(0))
    assert_array_equal(fit(np.random.RandomState(3)), fit(3))
    assert not np.array_equal(fit(3), fit(4))
    assert not np.array_equal(fit(None), fit(None))


def test_weights_can_be_assigned_but_not_edited_in_place():
    model, other = (MLPRegressor(hidden_layer_sizes=6).fit(x, Y) for x in (X, 3 * X[::-1] + 1))
    model.coefs_, model.intercepts_ = other.coefs_, other.intercepts_
    assert_allclose(model.predict(X), other.predict(X), rtol=1e-9)
    model.intercepts_[-1] = model.intercepts_[-1] + 5
    assert_allclose(model.predict(X), other.predict(X) + 5, rtol=1e-9)
    with pytest.raises(ValueError, match="read-only"):
        model.coefs_[0][0, 0] = 1
    assert type(pickle.loads(pickle.dumps(model.coefs_))) is list


def test_a_generous_max_iter_neither_warns_nor_drags_on():
    with warnings.catch_warnings(action="error"):
        assert MLPRegressor(max_iter=10**6).fit(X, Y).n_iter_ <= 400
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert MLPRegressor(max_iter=2).fit(X, Y).n_iter_ == 2
