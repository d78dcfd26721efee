"""Workbooks, Parquet and .mat files, and tables as their authors saved them."""

from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pytest
import scipy.io
from pandas.testing import assert_frame_equal

from bpxp.formats.table import column_types, list_variables, read_table, source_rows

FRAME = pd.DataFrame(
    {
        "id": ["007", "012"],
        "day": np.array(["2024-01-05", "2024-02-17T06:30"], "M8[us]"),
        "x": [1.234, np.nan],
        "ok": [True, False],
        "n": [3, 4],
    }
)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_notes_a_title_and_a_margin(tmp_path):
    data = [
        ["Trial 4"],
        [],
        [None, *FRAME],
        [None, "007", datetime(2024, 1, 5), 1.234, True, "3"],
        [None, "012", datetime(2024, 2, 17, 6, 30), "#N/A", False, 4],
    ]
    path = workbook(tmp_path / "t.XLSX", notes=[["About"], ["Measured twice"]], data=data)
    frame = read_table(path)
    assert_frame_equal(frame, FRAME)
    assert list(source_rows(frame)) == [4, 5]
    assert "Read sheet 'data'" in frame.attrs["notes"][0]
    assert list(read_table(path, sheet="notes")) == list(read_table(path, sheet=1)) == ["About"]
    with pytest.raises(ValueError, match=r"no sheet 'x'.*'notes', 'data'"):
        read_table(path, sheet="x")


def test_stored_numbers_survive_typed_decimal_commas(tmp_path):
    path = workbook(tmp_path / "t.xlsx", data=[["x", "y"], [1.234, "2,5"], ["3,5", 1.125]])
    assert read_table(path).to_dict("list") == {"x": [1.234, 3.5], "y": [2.5, 1.125]}


def test_an_empty_workbook(tmp_path):
    with pytest.raises(ValueError, match="no rows of data"):
        read_table(workbook(tmp_path / "t.xlsx", data=[]))


def test_parquet_and_gzip(tmp_path):
    FRAME.astype({"id": "category"}).set_index("id").to_parquet(tmp_path / "t.parquet")
    FRAME.to_csv(tmp_path / "t.csv.gz", index=False)
    assert_frame_equal(read_table(tmp_path / "t.parquet"), FRAME)
    assert_frame_equal(read_table(tmp_path / "t.csv.gz"), FRAME)


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".parquet", ".mat", ".csv.gz"])
def test_damaged_and_missing_files(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    with pytest.raises(FileNotFoundError):
        read_table(path)
    path.write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match="is damaged"):
        read_table(path)


@pytest.mark.parametrize(("n", "width"), [(6, 2), (3, 8), (4, 4)])
@pytest.mark.parametrize("across", [False, True])
def test_mat_samples_in_rows_or_columns(tmp_path, n, width, across):
    x, t = np.split(np.random.default_rng(0).normal(size=(n, width + 1)), [width], axis=1)
    scipy.io.savemat(tmp_path / "t.mat", {"P": x.T, "T": t.T} if across else {"P": x, "T": t})
    frame = read_table(tmp_path / "t.mat")
    assert np.array_equal(frame, np.hstack([x, t]))
    assert frame.attrs["variables"] == {"P": [f"P{j + 1}" for j in range(width)], "T": ["T"]}


def test_mat_variables(tmp_path):
    path = tmp_path / "t.mat"
    labels = np.array(["up", "down", "up"], object)
    scipy.io.savemat(path, {"a": np.eye(3, 2), "b": np.ones(5), "k": labels, "s": {"f": 1}})
    assert list_variables(path) == {"a": (3, 2), "b": (1, 5), "k": (1, 3), "s": (1, 1)}
    assert list(read_table(path, variables=["a", "k"])["k"]) == list(labels)
    assert read_table(path, variables="a", transpose=True).shape == (2, 3)
    for variables, message in [
        ([], r"holds a \(3x2\), b \(1x5\)"),
        (["z"], "variables="),
        (["a", "b"], "differ in their number of samples"),
        (["s"], "not a matrix"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_table(path, variables=variables)


@pytest.mark.parametrize(
    ("name", "shape", "last", "n_blank"),
    [
        ("16组数据.xlsx", (16, 8), "预测酶活", 16),
        ("data.mat", (135, 6), "T", 0),
        ("神经网络1：辛烷值和光谱分析.xlsx", (60, 403), "吸光度401", 10),
        ("西瓜数据集3.0.csv", (17, 9), "好瓜", 0),
        ("trainin.txt", (15, 2), "column2", 0),
        ("trainout.txt", (15, 1), "column1", 0),
    ],
)
def test_files_as_saved(data_dir, name, shape, last, n_blank):
    frame = read_table(data_dir / "as-saved" / name)
    assert (frame.shape, frame.columns[-1], frame.isna().sum().sum()) == (shape, last, n_blank)


@pytest.mark.parametrize(
    "name",
    "adult california concrete energy kin8nm letter power spambase vehicle wine_red".split(),  # noqa: SIM905
)
def test_public_tables_equal_pandas(data_dir, name):
    path = data_dir / "tables" / f"{name}.csv.gz"
    expected = pd.read_csv(path, na_values="?")
    assert_frame_equal(read_table(path), expected, check_dtype=False, rtol=1e-14, atol=0)


def test_a_far_cell_is_refused_before_it_takes_gigabytes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    book.active["AZ1048576"] = "oops"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="reaches to AZ1048576"):
        read_table(tmp_path / "t.xlsx")


def test_no_changed_tag_in_a_mat_file_crashes_the_process(tmp_path):
    scipy.io.savemat(path := tmp_path / "t.mat", {"P": np.ones((2, 3)), "T": np.ones((1, 3))})
    data, refused = path.read_bytes(), 0
    for place in range(128, 184):
        for value in 0, 8, 14, 247:
            path.write_bytes(data[:place] + bytes([value]) + data[place + 1 :])
            try:
                assert len(read_table(path)) in (3, 6)
            except ValueError:
                refused += 1
    assert refused > 80


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_refused_file_is_not_left_open(tmp_path, name):
    frame = pd.DataFrame({"x": [*range(300_000 if name == "t.csv" else 9), "low", 1], "y": 1.5})
    (frame.to_csv if name == "t.csv" else frame.to_excel)(tmp_path / name, index=False)
    with pytest.raises(ValueError, match="'low'") as held:
        read_table(tmp_path / name)
    process = psutil.Process()
    mapped = process.memory_maps() if hasattr(process, "memory_maps") else []
    assert held.tb
    assert str(tmp_path / name) not in [each.path for each in [*process.open_files(), *mapped]]


def test_a_stored_number_is_never_read_by_another_files_decimal_mark(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1,5;2\n2,25;3\n")
    types = column_types(read_table(tmp_path / "t.csv"))
    path = workbook(tmp_path / "t.xlsx", data=[["a", "b"], [1.125, 1], [2.375, 2]])
    assert list(read_table(path, types=types)["a"]) == [1.125, 2.375]
