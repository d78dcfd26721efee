"""Raw tables in and real units out: kinds of column, scaling, weights by hand, gradients."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.datasets import make_friedman1

from bpxp import MLPClassifier, MLPRegressor
from bpxp.fitted.inputs import moments
from bpxp.fitted.transforms import Indicators, Logged, LoggedSquared, ScaledSquared, SoftClipped

X, Y = make_friedman1(96, 5, noise=0.3, random_state=0)
FUNCTIONS = {
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "silu": lambda z: z * special.expit(z),
    "logistic": special.expit,
    "sigmoid": special.expit,
    "softmax": lambda z: special.softmax(z, axis=1),
    "exp": np.exp,
    "square": np.square,
    "identity": lambda z: z,
    "linear": lambda z: z,
}


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 520
    return pd.DataFrame(
        {
            "size": np.where(rng.random(n) < 0.1, np.nan, rng.uniform(100, 200, n)),
            "colour": rng.choice(np.array(["red", "blue", None]), n),
            "grade": pd.Categorical(rng.choice([3, 1, 2], n)),
            "sold": pd.array(rng.choice(np.array([True, False, None]), n), "boolean"),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D"),
            "noise": rng.normal(size=n),
        }
    )


def price(frame):
    steps = 40 * (frame["size"] > 150) + 20 * (frame.colour == "red") + 8 * (frame.grade == 2)
    return (steps + frame.day.dt.day_of_year / 20).rename("price")


@pytest.fixture(scope="module", params=["values", "two classes", "three classes"])
def fitted(request, frame):
    y = price(frame)
    if request.param == "values":
        return MLPRegressor().fit(frame, y)
    edges = [40] if request.param == "two classes" else [25, 55]
    return MLPClassifier().fit(frame, np.array(["low", "mid", "top"])[np.digitize(y, edges)])


def answers(model, x):
    return getattr(model, "predict_proba", model.predict)(x)


def outputs(model, x):
    """The answers with one column for each output unit."""
    return answers(model, x).reshape(len(x), -1)[:, -model.n_outputs_ :]


def by_hand(model, x):
    for i, (w, b) in enumerate(zip(model.coefs_, model.intercepts_, strict=True), 2):
        assert w.dtype == b.dtype == np.float64
        x = FUNCTIONS[model.out_activation_ if i == model.n_layers_ else model.activation_](
            x @ w + b
        )
    return x


def test_the_kinds_of_column_are_found(fitted, frame):
    kinds = [(column.name, column.kind, column.categories) for column in fitted.columns_]
    assert kinds == [
        ("size", "number", ()),
        ("colour", "category", ("blue", "red")),
        ("grade", "category", (1, 2, 3)),
        ("sold", "number", ()),
        ("day", "date", ()),
        ("noise", "number", ()),
    ]
    assert_array_equal(fitted.input_ranges_[0], frame["size"].agg(["min", "max"]))
    assert np.isnan(fitted.input_ranges_[1]).all()


def test_the_description_worked_by_hand_equals_the_answers(fitted, frame):
    description, total = fitted.describe(), 0
    raw = frame.assign(day=(frame.day - pd.Timestamp(0)).dt.days).astype(object)
    for member in description.members:
        inputs = []
        for part in member.inputs:
            for i, j in enumerate(part.columns):
                column, cells = description.columns[j], raw.iloc[:, j]
                if isinstance(part, Indicators):
                    k = int(part.category[i])
                    inputs.append(cells.isna() if k < 0 else cells == column.categories[k])
                    continue
                x = cells.where(cells.notna(), part.fill[i]).to_numpy(float)
                if isinstance(part, Logged):
                    z = (np.log(1 + x / part.knee[i]) - part.shift[i]) / part.scale[i]
                else:
                    z = (x - part.centre[i]) / part.scale[i]
                z = z**2 if isinstance(part, ScaledSquared | LoggedSquared) else z
                clipped = isinstance(part, SoftClipped)
                inputs.append(z / np.hypot(1, z / part.limit[i]) if clipped else z)
        for w, share in zip(member.weights, member.shares, strict=True):
            a, layers = np.column_stack(inputs), member.model.split(w[None], np)
            for (layer,), f in zip(layers, member.model.activations, strict=True):
                a = FUNCTIONS[f.name](a @ layer[:, 1:].T + layer[:, 0])
            total = total + share * a
    scaling = description.scaling
    found = scaling.offset + scaling.scale * total[:, scaling.columns]
    answers = getattr(fitted, "predict_proba", fitted.predict)(frame)
    assert_allclose(found, answers.reshape(found.shape), rtol=1e-10, atol=1e-12)
    assert any("soft steps" in choice["inputs"] for choice in fitted.choices_)
    labels = getattr(fitted, "classes_", None)
    assert description.classes == (None if labels is None else tuple(labels))
    assert description.outputs == (("price",) if labels is None else tuple(map(str, labels)))


def test_an_ensemble_is_the_mean_of_its_members_worked_by_hand(fitted, frame):
    each = [by_hand(member, member.encode(frame)) for member in fitted.estimators_]
    mean = np.tensordot(fitted.shares_, each, 1)
    if hasattr(fitted, "classes_"):  # with the doubt of one more row
        assert_allclose(mean, outputs(fitted, frame), atol=1 / len(frame))
    else:
        assert_allclose(mean, outputs(fitted, frame), atol=1e-9)
    assert fitted.shares_.sum() == pytest.approx(1)
    with pytest.raises(AttributeError, match="estimators_"):
        _ = fitted.coefs_


def test_gradients_match_differences_in_real_units(fitted, frame):
    rows = frame.dropna()[:20]
    found = fitted.input_gradients(rows)
    assert found.shape == (*answers(fitted, rows).shape, 6)
    assert np.isnan(found[..., 1:3]).all()
    for name, step, size in (("size", 1e-6, 1e-6), ("day", pd.Timedelta(seconds=1), 1 / 86400)):
        up, down = (answers(fitted, rows.assign(**{name: rows[name] + d})) for d in (step, -step))
        slope = found[..., rows.columns.get_loc(name)]
        assert_allclose(slope, (up - down) / (2 * size), rtol=1e-3, atol=1e-4)


def test_the_ranking_finds_what_matters(fitted, frame):
    ranking = fitted.rank_inputs(frame)
    assert list(ranking.values()) == sorted(ranking.values(), reverse=True)
    assert min(ranking["size"], ranking["colour"]) > 2 * max(ranking["noise"], ranking["sold"])
    assert next(iter(ranking)) == "size"  # a step, where the gradient is nearly always 0
    assert sum(ranking.values()) == pytest.approx(1)


def test_a_linear_models_ranking_is_coefficient_times_spread():
    x = X * [1, 1e3, 1e-3, 5, 1]
    sizes = abs(np.array([1, 2e-3, -4e3, 0.1, 0])) * x.std(axis=0)
    model = MLPRegressor(hidden_layer_sizes=()).fit(x, x @ [1, 2e-3, -4e3, 0.1, 0])
    ranking = model.rank_inputs(x)
    assert_allclose([ranking[f"x{i}"] for i in range(5)], sizes / sizes.sum(), atol=1e-6)


def test_other_spellings_of_the_same_rows(fitted, frame):
    rows = frame[:30]
    zoned = rows.day.dt.tz_localize("UTC").dt.tz_convert(
        datetime.timezone(datetime.timedelta(hours=9))
    )
    for other in (
        rows.astype(object),
        rows.assign(day=rows.day.dt.date, grade=rows.grade.astype(float)),
        rows.assign(day=rows.day.astype(str), colour=rows.colour.astype("category")),
        rows.assign(day=zoned, size=rows["size"].astype("Float64")),
    ):
        assert_array_equal(answers(fitted, other), answers(fitted, rows))


def test_new_categories_and_blanks_are_answered_and_bad_cells_named(fitted, frame):
    rows = frame[:3]
    assert np.isfinite(answers(fitted, rows.assign(colour="pink", noise=None, day=pd.NaT))).all()
    with pytest.raises(ValueError, match="'low' in row 0 of column 'noise'"):
        fitted.predict(rows.assign(noise="low"))
    with pytest.raises(ValueError, match="infinity in row 1 of column 'size'"):
        fitted.predict(rows.assign(size=[1, np.inf, 2]))


def test_an_id_column_is_left_out():
    frame = pd.DataFrame({"id": [f"run {i}" for i in range(96)], "x": X[:, 0]})
    with pytest.warns(UserWarning, match=r"\['id'\]"):
        model = MLPRegressor(hidden_layer_sizes=3).fit(frame, Y)
    assert model.coefs_[0].shape == (1, 3)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MLPRegressor(hidden_layer_sizes=(6, 3)), Y),
        (MLPRegressor(hidden_layer_sizes=6, solver="adam"), np.c_[Y, 1e4 - 50 * Y]),
        (MLPRegressor("poisson", 6), np.round(Y * 10)),
        (MLPClassifier(6, "logistic"), Y > 14),
        (MLPClassifier(6, solver="adam"), np.digitize(Y, [12, 16])),
    ],
)
def test_coefs_applied_by_hand_to_raw_inputs_equal_the_answers(model, y):
    x = X * [1, 360, 1e-3, 5, 1e4] + [0, -180, 0, 1000, 0]
    assert_allclose(by_hand(model.fit(x, y), x), outputs(model, x), rtol=1e-9)
    assert model.score(x, y) > 0.6


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier])
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e200)])
def test_units_change_nothing(kind, offset, scale):
    x = np.round(X * 1024) / 1024  # which an offset leaves exact
    y = np.round(Y * 1024) / 1024 if kind is MLPRegressor else Y > 14
    plain = answers(kind().fit(x, y), x)
    moved = kind().fit(x * scale + offset, y * scale + offset if kind is MLPRegressor else y)
    found = answers(moved, x * scale + offset)
    found = (found - offset) / scale if kind is MLPRegressor else found
    # An offset rounds the mean, and training then takes a slightly different path.
    assert np.std(found - plain) < (0.03 if offset else 1e-4) * plain.std()


def test_validation_rows_play_no_part_in_scaling():
    model = MLPRegressor(hidden_layer_sizes=6).fit(X, Y, X_val=X + 100, y_val=Y + 100)
    assert_allclose(model.describe().members[0].inputs[0].centre, X.mean(axis=0))
    assert_allclose(model.describe().scaling.offset, Y.mean())


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(-99, 99) | st.none(), st.integers(1, 4)), min_size=1))
def test_weighted_moments_are_those_of_repeated_rows(rows):
    values, weight = np.array([(5, 1), *rows], float).T
    repeated = np.repeat(values, weight.astype(int))
    found = np.ravel(moments(values[:, None], weight))
    assert_allclose(found, [np.nanmean(repeated), np.nanstd(repeated)], atol=1e-12)


def test_a_small_sparse_matrix_is_the_same_as_a_dense_one():
    x = X * (X > 0.5)
    assert_array_equal(*(MLPRegressor().fit(a, Y).predict(a) for a in (x, sparse.coo_matrix(x))))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_large_sparse_matrix_is_never_dense_as_a_whole():
    x = sparse.random_array((20_000, 10_000), density=0.002, format="csr", rng=0)
    y = x @ np.resize([-1, 1], 10_000) > 0
    tracemalloc.start()
    try:
        model = MLPClassifier(4, max_iter=3).fit(x[:18_000], y[:18_000])
        model.partial_fit(x[:64], y[:64])
        accuracy, peak = model.score(x[18_000:], y[18_000:]), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000 * 10_000 * 4 / 2
    assert accuracy > 0.75
    rows = x[:5].toarray()
    assert_allclose(by_hand(model, rows), outputs(model, rows))
    assert_allclose(model.predict_proba(x[:5]), model.predict_proba(rows))
    assert_allclose(model.input_gradients(x[:5]), model.input_gradients(rows))
    assert model.rank_inputs(x[:5]) == pytest.approx(model.rank_inputs(rows))


def test_a_stray_word_among_numbers_is_named():
    frame = pd.DataFrame({"dose": ["low", *map(str, X[1:, 0].round())]})
    with pytest.raises(ValueError, match="'low' in row 0 of column 'dose' is not a number"):
        MLPRegressor().fit(frame, Y)


def test_dates_and_numbers_written_as_text_are_read():
    days = pd.date_range("1970-01-03", periods=96).astype(str)
    frame = pd.DataFrame({"dtype": X[:, 0].astype(str), "day": days})
    model = MLPRegressor(hidden_layer_sizes=3).fit(frame, Y)
    assert_allclose(model.encode(frame), np.c_[X[:, 0], np.arange(2, 98)])
