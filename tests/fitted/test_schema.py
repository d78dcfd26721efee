"""A column means the same in a file, in any library's frame, and in an array."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpxp
from bpxp.fitted import Schema

X = np.random.default_rng(0).random((60, 2))
QUICK = {"hidden_layer_sizes": (), "solver": "lm"}


def of(cells, **frame):
    table = pd.DataFrame({"c": cells}, **frame)
    schema = Schema.survey(table)
    return schema.columns[0], schema.read(table)[:, 0]


@pytest.mark.parametrize(
    "make",
    [
        lambda data: pd.DataFrame(data).astype({"ward": "category"}),
        lambda data: pl.DataFrame(data).cast({"ward": pl.Categorical}),
        lambda data: pa.table(data | {"ward": pa.array(data["ward"]).dictionary_encode()}),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_declared_types_are_believed(make):
    days = [datetime.date(1970, 1, 2 + i) for i in range(4)]
    table = make({"ward": ["101", "102", None, "101"], "day": days, "n": [1, None, 3, 4]})
    schema = Schema.survey(table)
    assert [c.kind for c in schema.columns] == ["category", "date", "number"]
    assert_array_equal(schema.read(table).T, [[0, 1, np.nan, 0], [1, 2, 3, 4], [1, np.nan, 3, 4]])
    model = bpxp.MLPRegressor(**QUICK).fit(table, [1, 2, 3, 4], sample_weight=[1, 1, 1, 0])
    assert_allclose(model.predict(table)[:3], [1, 2, 3], atol=0.01)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (pd.period_range("1970-02", periods=2, freq="M"), "date", [31, 59]),
        (pd.date_range("1970-01-02", periods=2, tz="Etc/GMT-12"), "date", [0.5, 1.5]),
        (["1970-02", "1970 Q2", "1970-01-03T12:00Z"], "date", [31, 90, 2.5]),
        ([datetime.time(8, 30), None], "number", [8.5, np.nan]),
        (["1", "2", "?", "1"], "number", [1, 2, np.nan, 1]),
        (["10²", "10⁻¹", "2.5×10³"], "number", [100, 0.1, 2500]),
        (["100±5%", "220±5%", "–3"], "number", [100, 220, -3]),
        (["1:10", "1:20", "1:100"], "category", [0, 2, 1]),
        (["2010-11", "2011-12"], "category", [0, 1]),
        (["AA", "Aa", "aa", "AA"], "category", [0, 1, 2, 0]),
        (["Red", "red ", "Red", "blue"], "category", [0, 0, 0, 1]),
        (["Cat", "CAT", "Cat"], "category", [1, 0, 1]),
    ],
)
def test_cells_of_a_frame(cells, kind, values):
    column, found = of(cells)
    assert column.kind == kind
    assert_allclose(found, values)


def test_an_exact_category_wins_over_a_looser_match():
    schema = Schema.survey(pd.DataFrame({"c": pd.Categorical(["AA", "Red", "RED", "Blue"])}))
    found = schema.read([["RED"], ["Red"], ["red"], ["blue"], ["aa"]])[:, 0]
    assert found.tolist() == [2, 3, -2, 1, -2]


def test_a_model_remembers_how_its_file_was_written(tmp_path):
    def read(text, **options):
        (tmp_path / "t.txt").write_text(text)
        return bpxp.read_table(tmp_path / "t.txt", **options)

    rows = "".join(f"{i},5 kg\t{900 * i:_},0\t{i + 12}/01/2024\t{i}\n" for i in range(1, 9))
    frame = read("mass\tload\tday\ty\n" + rows.replace("_", "."))
    bpxp.save(bpxp.MLPRegressor(**QUICK).fit(frame.drop(columns="y"), frame.y), tmp_path / "m.bpxp")
    model, names = bpxp.load(tmp_path / "m.bpxp"), "mass\tload\tday\n"
    new = read(names + "2\t1.200\t01/02/2024", types=model)
    assert new.iloc[0].tolist() == [2, 1200, pd.Timestamp("2024-02-01")]
    with pytest.raises(ValueError, match="'500 g' in row 2, column 'mass', is not in kg"):
        read(names + "500 g\t1\t01/02/2024", types=model)
    with pytest.raises(ValueError, match="'1.200' in row 2.*decimal="):  # noqa: RUF043
        read(names + "2.5\t1.200\t01/02/2024", types=model)
    with pytest.raises(ValueError, match="'mass' is in g, but training's was in kg"):
        model.predict(read(names + "500 g\t1\t2024-01-01"))
    with pytest.raises(ValueError, match="'load' can be read in two ways"):
        model.predict(read(names + "5 kg\t1.200\t2024-01-01"))


def test_names_that_are_numbers_and_targets_names_are_matched():
    x, y = pd.DataFrame(X, columns=[400, 550]), pd.DataFrame(X * [1, 9], columns=["a", "b"])
    model = bpxp.MLPRegressor(**QUICK).fit(x, y)
    assert model.score(x[[550, 400]].rename(columns=float), y[["b", "a"]]) > 0.9999
    with pytest.raises(ValueError, match=r"lacks the columns \['550'\]"):
        model.predict(x.rename(columns={550: 600}))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_column_that_is_constant_but_for_rounding_is_constant(dtype):
    x = X.astype(dtype)
    x[:, 1] = (x[:, 1] + 0.1) + (0.2 - x[:, 1]) if dtype == "float64" else (x[:, 1] * 0.3) / x[:, 1]
    model = bpxp.MLPRegressor().fit(x, 3 * X[:, 0] + X[:, 1] / 50)
    assert np.ptp(x[:, 1]) > 0
    assert model.unused_columns_ == ("x1",)
    assert model.predict([[0.5, 0.31]]) == pytest.approx(1.51, abs=0.02)
    assert not model.outside_range(x).any()


def test_a_wholly_blank_column_is_not_parsed():
    with pytest.warns(UserWarning, match="unused"):
        model = bpxp.MLPRegressor(**QUICK).fit(
            pd.DataFrame({"a": X[:, 0], "note": np.nan}), X[:, 0]
        )
    assert model.predict(pd.DataFrame({"a": [0.5], "note": ["new"]})) == pytest.approx(
        0.5, abs=0.01
    )


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_blank_target_is_left_out_singly(loss, tmp_path):
    rng = np.random.default_rng(1)
    x = rng.random((1120, 2))
    y = np.c_[3 + x.sum(axis=1), 20 + 9 * x[:, 0], 5 + x[:, 1]] + rng.normal(
        0, [0.02, 0.5, 0.1], (1120, 3)
    )
    mask = np.arange(120)[:, None] % 3 == [0, 1, 0]
    model = bpxp.MLPRegressor(loss=loss).fit(
        x[:120], np.ma.array(np.where(mask, -9999, y[:120]), mask=mask)
    )
    bpxp.save(model, tmp_path / "m.bpxp")
    model = bpxp.load(tmp_path / "m.bpxp")
    low, high = model.predict_interval(x[120:])
    assert_allclose(model.predict([[0.5, 0.5]]), [[4, 24.5, 5.5]], rtol=0.02)
    assert_allclose(((low < y[120:]) & (y[120:] < high)).mean(axis=0), 0.9, atol=0.09)
    assert model.score(x[:120], np.where(mask, np.nan, y[:120])) > 0.8
    assert np.isfinite(model.residuals_).sum(axis=0).tolist() == [80] * 3
    assert_allclose(
        np.tensordot(model.shares_, [e.predict(x) for e in model.estimators_], 1), model.predict(x)
    )
