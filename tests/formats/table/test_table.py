"""Text tables: their layout, and the spelling of their values."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from bpxp.formats.table import column_types, read_table, source_rows

CLEAN = "city,temp,y\nZürich,-1.5,3\nLyon,22.25,4\nZürich,7,12\n"
EXPECTED = pd.DataFrame(
    {"city": ["Zürich", "Lyon", "Zürich"], "temp": [-1.5, 22.25, 7], "y": [3, 4, 12]}
)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def listed(column):
    return [None if pd.isna(value) else value for value in column]


def one_column(cells):
    return "n,x\n" + "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells.split("|"), 1))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "cp1252"]),
        *(
            CLEAN.replace(",", sep)
            for sep in [";", "\t", "|", "，", " ", "   ", " \t", ", ", " , "]
        ),
        *(CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\n\n", ",\n", "\n,,\n", "\n \n"]),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("ü", "u\u0308"),
        CLEAN.replace("Zürich,7", " ZÜRICH ,7.0"),
        CLEAN.replace(",", ", ").replace(" temp", ' "temp"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Weather, 2024\n\n" + CLEAN,
        "Weather in the year 2024\n" + CLEAN.replace(",", " "),
        "# " + CLEAN.replace(",", " "),
        "Operator,Ann\nRows,3\n\n" + CLEAN,
        "Place,Measured,\n" + CLEAN,
        CLEAN.replace("y\n", "y\n,°C,kg\n"),
        CLEAN.replace("y\n", "y\n,(°C),\n"),
        CLEAN.replace("y\n", "y\n,-,-\n"),
        CLEAN + "Total,27.75,19\n\nSource: a survey\n",
        f"```csv\n{CLEAN}```\n",
    ],
)
def test_variants_equal_the_clean_table(read, content):
    assert_frame_equal(read(content), EXPECTED)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("反应温度", "gbk"),
        ("序号产量", "gbk"),
        ("朱镕基", "gbk"),
        ("T °C", "cp1252"),
        ("✅", "utf-8"),
        ("Δt", "utf-8"),
        ("Größe", "cp1252"),
        ("Concentração", "cp1252"),
        ("建筑面积", "gbk"),
        ("São João", "cp1252"),
        ("Температура", "cp1251"),
        ("サンプル", "cp932"),
        ("서울 부산", "cp949"),
    ],
)
def test_one_word_among_numbers_keeps_its_spelling(read, name, encoding):
    assert list(read((f"{name},y\n" + "1.5,2\n" * 50).encode(encoding))) == [name, "y"]


@pytest.mark.parametrize(
    ("names", "categories", "encoding"),
    [("温度,压力,产率", ["甲", "乙"], "gbk"), ("温度,圧力,収率", ["はい", "いいえ"], "cp932")],
)
def test_categories_in_every_row_do_not_outvote_the_names(read, names, categories, encoding):
    text = f"{names}\n" + "".join(f"{i}.5,{categories[i % 2]},{i}\n" for i in range(30))
    assert list(read(text.encode(encoding))) == names.split(",")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|?|NA|n/a|-|#DIV/0!||2.5", [1, *[None] * 6, 2.5]),
        ("−1.5|(2)|3-|１２|+4|1E3", [-1.5, -2, -3, 12, 4, 1000]),
        ("1.5D+02|2.0d-01", [150, 0.2]),
        ("1,234.5|1,000", [1234.5, 1000]),
        ("1.234,5|1.000|2\u00a0000", [1234.5, 1000, 2000]),
        ("$1,200.50|-$3", [1200.5, -3]),
        ("50%|12.5%", [0.5, 0.125]),
        ("5 kg|6.5 kg", [5, 6.5]),
        ("5kg|6kg", [5, 6]),
        ("007|12|?", ["007", "12", None]),
        ("9007199254740993|1", [9007199254740993, 1]),
        ("0|0.5|10", [0, 0.5, 10]),
        ("1. Single|2. Married|2. Married", ["1. Single", "2. Married", "2. Married"]),
        ("1 low|3 high|2 medium", ["1 low", "3 high", "2 medium"]),
        ("1 kg|2 kg", [1, 2]),
        ("1500 rpm|2000 rpm", [1500, 2000]),
        ("1960-64|1965-69", ["1960-64", "1965-69"]),
        ("1st|2nd|3rd|3rd", ["1st", "2nd", "3rd", "3rd"]),
        ("|".join(["2", "4", "more"] * 5), ["2", "4", "more"] * 5),
        ("TRUE|false|", [True, False, None]),
        ("None|Mild|NA|?", ["None", "Mild", None, None]),
        ("EU|NA|APAC", ["EU", "NA", "APAC"]),
        ("red|Red| Red |blue", ["Red", "Red", "Red", "blue"]),
        ("|", [None, None]),
    ],
)
def test_values(read, cells, expected):
    assert listed(read(one_column(cells))["x"]) == expected


@pytest.mark.parametrize("cells", ["1998 Q1|1998 Q2|1998 Q3", "1998 Jan|1998 Apr|1998 Jul"])
def test_a_year_and_its_part_are_no_number_with_a_unit(read, cells):
    assert [(day.year, day.month) for day in read(one_column(cells))["x"]] == [
        (1998, month) for month in (1, 4, 7)
    ]


@pytest.mark.parametrize(
    "cells",
    [
        "2024-02-01|2024-03-31",
        "2024/2/1|2024/3/31",
        "2024年2月1日|2024年3月31日",
        "01/02/2024|31/03/2024",
        "2/1/24|3/31/24",
        "01.02.2024|31.03.2024",
        "1 Feb 2024|March 31, 2024",
        "2/1/2024 12:00 AM|3/31/2024 0:00",
        "2024-02-01T01:00+01:00|2024-03-31T00:00Z",
    ],
)
def test_dates(read, cells):
    assert list(read(one_column(cells))["x"]) == list(pd.to_datetime(["2024-02-01", "2024-03-31"]))


@pytest.mark.parametrize(
    ("content", "message", "remedy", "expected"),
    [
        (one_column("1|low|3"), "'low' in row 3, column 'x'", {"blanks": "LOW"}, [1, None, 3]),
        (one_column("low|2|3"), "'low' in row 2, column 'x'", {"text": "x"}, ["low", "2", "3"]),
        (one_column("1|inf"), "'inf' in row 3", {"blanks": "inf"}, [1, None]),
        (one_column("1,234|5"), "'1,234' in row 2", {"decimal": ","}, [1.234, 5]),
        ("n;x\n1;1.234\n2;5\n", "'1.234' in row 2", {"decimal": ","}, [1234, 5]),
        (one_column("01/02/2024"), "row 2", {"date_order": "mdy"}, [pd.Timestamp("2024-01-02")]),
        ("k,x\na,1\nAverage,2\n", "row 3", {"footer": 0}, [1, 2]),
        ("k,2020,2021,2022\na,1,2,3\nb,2,1,1\n", "row 1", {"header": 1}, [3, 1]),
        ("x\n1,5\n2,5\n", "Row 2 has 2 fields, not 1", {"separator": ";"}, [1.5, 2.5]),
    ],
)
def test_a_message_names_the_cell_and_its_remedy_works(read, content, message, remedy, expected):
    with pytest.raises(ValueError, match=f"{message}.*{next(iter(remedy))}="):
        read(content)
    assert listed(read(content, **remedy).iloc[:, -1]) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "no rows of data"),
        ("x,y\n", {}, "no rows of data"),
        ("x,y\n1,2\n3,4,5\n6,7\n", {}, "Row 3 has 3 fields, not 2"),
        ("x,y,\n1,2,\n3,4,5\n6,7,\n", {}, "Row 3 runs into column 3"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n", {}, "Row 3 has 2 fields, not 3"),
        ('x,y\n1,a\n2,"b\n3,c\n4,d\n', {}, "quote"),
        (one_column("5 kg|6 kg|300 g"), {}, "'300 g' in row 4.*not a number in kg"),
        (one_column("inf|1.5|2|3|4|9"), {}, "inf.* in row 2"),
        (one_column("1.5|2.5|3,5"), {}, "'3,5' in row 4"),
        (one_column("2024-01-05|soon|2024-01-07"), {}, "'soon' in row 3.*not a date"),
        (one_column("13/01/2024|14/01/2024|01/15/2024"), {}, "'01/15/2024' in row 4"),
        (one_column("2024-02-30|2024-01-07"), {}, "'2024-02-30' in row 2"),
        (one_column("1.5|" * 3000 + "x"), {}, "'x' in row 3002"),
        (CLEAN, {"text": "town"}, "no column 'town'"),
        (CLEAN, {"numbers": "city"}, "'Zürich' in row 2"),
        (CLEAN, {"sheet": 1}, "sheet= does not apply"),
        (CLEAN, {"header": 9}, "header=9"),
        (CLEAN, {"first_row": 9}, "no rows of data"),
        (CLEAN, {"encoding": "ascii"}, "'ascii' codec.*encoding="),
        (CLEAN, {"separator": "::"}, "separator='::'"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x,1,2,3\ny,2,4,7\n", {}, {"x": [1, 2, 3], "y": [2, 4, 7]}),
        ("k,a,b,a,b\ny,2,4,7,1\n", {}, {"k": list("abab"), "y": [2, 4, 7, 1]}),
        ("1,2\n3,4\n", {}, {"column1": [1, 3], "column2": [2, 4]}),
        ("a,?\nb,4\nc,5\n", {}, {"column1": ["a", "b", "c"], "column2": [None, 4, 5]}),
        ("1,5 2,5\n3,5 4\n", {}, {"column1": [1.5, 3.5], "column2": [2.5, 4]}),
        ("0,1,2\n.5,.1,.2\n", {}, {"0": [0.5], "1": [0.1], "2": [0.2]}),
        ("x, x,\n1,2,3\n", {}, {"x": [1], "x_2": [2], "column3": [3]}),
        ("x,y\n1\n2,3\n", {}, {"x": [1, 2], "y": [None, 3]}),
        ("x,y\n1\n2\n", {}, {"x": [1, 2], "y": [None, None]}),
        ("Na,k\n1,a\n2,b\n", {}, {"Na": [1, 2], "k": ["a", "b"]}),
        ('"x" "k"\n"1" 5 "a b"\n', {}, {"column1": [1], "x": [5], "k": ["a b"]}),
        ("city\nNew York\nSan Jose\n", {}, {"city": ["New York", "San Jose"]}),
        ("c,k\n#f00,a\n#0f0,b\n", {}, {"c": ["#f00", "#0f0"], "k": ["a", "b"]}),
        ("k,x\nTotal,1\nTotal,2\n", {}, {"k": ["Total", "Total"], "x": [1, 2]}),
        ("1,2,3\n4,5,6\n", {"transpose": True}, {"column1": [1, 2, 3], "column2": [4, 5, 6]}),
        ("x,y\n0,0\n1,2\n9,9\n", {"first_row": 3, "footer": 1}, {"x": [1], "y": [2]}),
        ("x,y\n01,-999\n", {"numbers": "X", "blanks": "-999"}, {"x": [1], "y": [None]}),
        ("x,y\n1.50,NA\n", {"text": ["x", "y"]}, {"x": ["1.50"], "y": ["NA"]}),
    ],
)
def test_layouts(read, content, options, expected):
    assert {name: listed(c) for name, c in read(content, **options).items()} == expected


def test_notes_and_source_rows(read):
    frame = read("Title\n\nx;y\n1,5;2\n\n3;4\n5;6\nTotal;12\n")
    assert json.loads(json.dumps(frame.attrs))["notes"] == [
        "Columns are separated by semicolons.",
        "The decimal mark is a comma.",
        "The names are in row 3.",
        "Left out row 1, above the data.",
        "Left out row 8, as statistics of the rows above.",
    ]
    assert list(source_rows(frame)) == [4, 6, 7]
    assert list(source_rows(frame[frame["y"] != 4])) == [4, 7]


def test_a_one_row_file_gets_the_types_of_another(read):
    first = read("id,area,n,ok,hue,y\n007,NA,1,true,Red,1\n120,EU,2,false,?,2\n")
    types = json.loads(json.dumps(column_types(first)))
    second = read("ID,area,n,ok,hue\n120,NA,02,1,RED\n", types=types)
    assert second.iloc[0].tolist() == ["120", "NA", 2, True, "Red"]
    assert list(second.dtypes) == list(first.dtypes)[:-1]
    with pytest.raises(ValueError, match="'few' in row 2, column 'n'"):
        read("id,n,y\n120,few,3\n", types=types)


@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.integers(-(2**63), 2**63 - 1),
            st.text('ab;, "\t\n温', max_size=5).map("x{}x".format),
        ),
        min_size=1,
        max_size=8,
    ),
    sep=st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_comes_back_exactly(read, rows, sep):
    file = io.StringIO()
    csv.writer(file, delimiter=sep).writerows([("f", "i", "s"), *rows])
    frame = read(file.getvalue(), decimal=".", numbers=["f", "i"], footer=0, quotes=True, text="s")
    assert list(frame.itertuples(index=False, name=None)) == rows
    assert np.array_equal(source_rows(frame), np.arange(len(rows)) + 2)


def large():
    rows = (
        f"S{i},{i % 500:03},{i},{i / 8},{'Ab'[i % 2]},2024-01-{i % 28 + 1:02}"
        for i in range(30_000)
    )
    return ["id,code,n,x,k,day", *rows]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeffTitle\n\n" + text + "Total,,449985000,56248125,,\n\n",
        lambda text: text.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        lambda text: text.replace(",", " "),
        lambda text: text.replace("\nS9001,", "\n\n,,,,,\nS9001,"),
        lambda text: text.replace(",9001,", ',"9,001",'),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_large_file_reads_alike_however_it_is_saved(read, change):
    text = "\n".join(large()) + "\n"
    frame = read(change(text))
    expected = pd.read_csv(io.StringIO(text), dtype={"code": str}, parse_dates=["day"])
    assert_frame_equal(frame, expected, check_dtype=False)
    frame.loc[0, "x"] = 1.5  # the frame is the caller's to change


def test_a_code_deep_in_a_large_file_keeps_its_zeros(read):
    assert read("\n".join(large()).replace(",9001,", ",007,"))["n"][9001] == "007"


def test_a_stray_word_deep_in_a_large_file(read):
    with pytest.raises(ValueError, match="'low' in row 9003, column 'n'"):
        read("\n".join(large()).replace(",9001,", ",low,"))
