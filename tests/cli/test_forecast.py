from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bpxp

MONTHS = pd.date_range("2021-01", periods=42, freq="MS")
PRICE = np.random.default_rng(0).uniform(1, 2, 42).round(2)
SALES = 100 + np.arange(42) + np.resize([0, 5, 9, 4, 0, -3, -9, -4, 1, 2, 8, 20], 42)


def written(folder="t-forecast"):
    return pd.read_csv(f"{folder}/forecast.csv")


@pytest.mark.parametrize(
    "when",
    [
        {"Month": MONTHS.strftime("%b %Y")},
        {"Year": MONTHS.year, "Month": MONTHS.strftime("%B")},
        {"date": MONTHS.strftime("%b-%y")},
        {"period": MONTHS.strftime("%Y%m")},
        {"Date": (MONTHS - pd.Timestamp("1899-12-30")).days},
        {"year": MONTHS.year, "month": MONTHS.month},
    ],
)
def test_a_file_gives_dated_forecasts_a_model_and_a_report(run, when):
    pd.DataFrame(when | {"=<b>sales": SALES})[35::-1].to_csv("t.csv", index=False, sep=";")
    assert "less than naive" in run("forecast t.csv --horizon 6").out
    table = written()
    assert list(pd.to_datetime(table.iloc[:, 0])) == list(MONTHS[36:])
    assert_allclose(table["forecast_=<b>sales"], SALES[36:], atol=0.5)
    assert_allclose(bpxp.load("t-forecast/model.bpxp").predict(6).iloc[:, 0], table.iloc[:, 1])
    page = Path("t-forecast/report.html").read_text("utf-8")
    assert (page.count("<svg"), "<b>sales" in page) == (2, False)
    assert "every month" in run("info t-forecast").out
    assert "Forecaster" in run("export t-forecast f.onnx", status=1).err
    assert "bpxp forecast --model" in run("predict t-forecast t.csv", status=1).err


def test_drivers_come_from_the_blank_rows_or_a_file(run):
    table = pd.DataFrame({"month": MONTHS, "sales": SALES - 30 * PRICE, "price": PRICE})
    table.assign(sales=table["sales"][:36]).to_csv("t.csv", index=False)
    run("forecast t.csv")
    assert_allclose(written()["forecast_sales"], table["sales"][36:], atol=1)
    assert "never made up" in run("forecast t.csv --horizon 7 --out b", status=1).err

    table[:36].to_csv("past.csv", index=False)
    table[:35:-1].drop(columns="sales").rename(columns=str.upper).to_csv("next.csv", index=False)
    run("forecast past.csv --target sales --future next.csv --out b")
    pd.testing.assert_frame_equal(written("b"), written())
    line = "forecast past.csv --target sales --horizon 2 --out c"
    assert "never made up" in run(f"{line} --inputs price", status=1).err
    assert "price (no future values)" in run(line).out


def test_a_saved_model_takes_new_rows(run):
    table = pd.DataFrame({"month": MONTHS, "sales": SALES})
    table[:36].to_csv("t.csv", index=False)
    run("forecast t.csv --horizon 1")
    table[30:40].to_csv("new.csv", index=False)
    assert "Added 4 new rows" in run("forecast new.csv --horizon 2 --model t-forecast").out
    assert_allclose(written("new-forecast")["forecast_sales"], SALES[40:], atol=0.5)
    table.assign(sales=SALES + 1).to_csv("other.csv", index=False)
    assert "differ" in run("forecast other.csv --horizon 1 --model t-forecast", status=1).err


def test_several_series_in_one_column(run):
    shops = [
        pd.DataFrame({"month": MONTHS, "shop": s, "sales": k * SALES})
        for k, s in [(1, "a"), (2, "b")]
    ]
    pd.concat([shop[:36] for shop in shops]).to_csv("t.csv", index=False)
    assert "--group shop" in run("forecast t.csv --horizon 6", status=1).err
    run("forecast t.csv --horizon 6 --group shop")
    assert_allclose(written()["forecast_b"], 2 * SALES[36:], atol=1)


def test_train_points_here(run):
    pd.DataFrame({"month": MONTHS, "sales": np.r_[SALES[:36], [np.nan] * 6]}).to_csv(
        "t.csv", index=False
    )
    said = run("train t.csv --time-order --folds 1").out
    assert said.strip().endswith("bpxp forecast t.csv --target sales --horizon 6")


def test_a_table_of_years_by_months(run):
    table = pd.DataFrame(SALES[:36].reshape(3, 12), columns=MONTHS[:12].strftime("%b"))
    table.set_axis(pd.Index([2021, 2022, 2023], name="Year")).to_csv("t.csv")
    run("forecast t.csv --horizon 6")
    assert_allclose(written()["forecast_value"], SALES[36:], atol=0.5)


def test_one_blank_row_names_the_target_and_unread_times_are_refused(run):
    table = pd.DataFrame({"month": MONTHS, "sales": np.r_[SALES[:-1], np.nan], "price": PRICE})
    table.to_csv("t.csv", index=False)
    run("forecast t.csv")
    assert_allclose(written()["forecast_sales"], SALES[-1], atol=0.5)
    table.assign(month=[f"M{i}" for i in range(42)]).to_csv("odd.csv", index=False)
    assert "--time none" in run("forecast odd.csv", status=1).err


@pytest.mark.parametrize(
    "write",
    [
        lambda table: table.to_csv("new.csv"),
        lambda table: table.tz_localize(None).to_csv("new.csv"),
        lambda table: table.tz_convert("UTC").to_csv("new.csv", date_format="%Y-%m-%dT%H:%M:%SZ"),
        lambda table: table.to_parquet("new.parquet"),
    ],
    ids=["offsets", "local", "utc", "parquet"],
)
@pytest.mark.parametrize(("start", "step"), [("2024-10-25 13:00", "h"), ("2024-09-20", "D")])
def test_a_model_with_a_time_zone_takes_a_files_dates(run, write, start, step):
    when = pd.date_range(start, periods=42, freq=step, tz="Europe/Berlin", name="when")
    table = pd.DataFrame({"price": PRICE, "sales": 100 + np.arange(42) - 30 * PRICE}, when)
    bpxp.save(bpxp.Forecaster(None).fit(table["sales"][:34], table[["price"]][:34]), "f.bpxp")
    write(table.assign(sales=table["sales"][:40])[30:])  # the clocks go back in these rows
    (file,) = Path().glob("new.*")
    assert "Added 6 new rows" in run(f"forecast {file} --model f.bpxp --out b").out
    assert list(written("b")["when"]) == list(when[40:].astype(str))
    assert_allclose(written("b")["forecast_sales"], table["sales"][40:], atol=0.5)


def test_a_day_that_is_always_blank_stays_so(run):
    days = pd.date_range("2024-01-01", periods=41)
    pd.DataFrame(
        {"day": days, "sales": np.where(days.day_of_week == 6, np.nan, SALES[:41])}
    ).to_csv("t.csv", index=False)
    said = run("forecast t.csv --horizon 3").out
    assert ("A forecast is blank" in said, "too few errors" in said) == (True, False)
    assert written().iloc[:, 1:].isna().sum(axis=1).tolist() == [3, 0, 0]


@pytest.mark.parametrize(
    ("start", "option", "last"),
    [(30, "", -3), (30, "--no-allow-negative", 0), (25, "", 0), (25, "--allow-negative", None)],
)
def test_the_history_decides_on_zero_unless_overruled(run, start, option, last):
    pd.DataFrame({"stock": np.maximum(start - np.arange(28), 0)}).to_csv("t.csv", index=False)
    run(f"forecast t.csv --horizon 6 {option}")
    if last is None:
        assert written()["low_stock"].min() < 0
    else:
        assert written()["forecast_stock"].iloc[-1] == pytest.approx(last, abs=0.01)
