"""Rows and cells that stand among the data of a lab sheet without being data."""

import openpyxl
import pytest
from pandas.testing import assert_frame_equal

from bpxp.formats.table import column_types, read_table, source_rows

HEADER = ["sample,load,y", ",kN,mm"]
ROWS = [f"S{i},{i + 10.5},{i % 5 + 20}" for i in range(12)]


@pytest.fixture
def read(tmp_path):
    def read(lines, **options):
        (path := tmp_path / "table.csv").write_text("\n".join(lines), "utf-8")
        return read_table(path, **options)

    return read


@pytest.mark.parametrize(
    ("middle", "end"),
    [
        (HEADER, []),
        (HEADER[:1], []),
        (["", "Second day,,", *HEADER], []),
        (["Subtotal,78,130"], ["Subtotal,114,131", "Total,192,261"]),
        (["小计,78,130"], ["平均值,16,21.8", "标准差,3.6,1.5"]),
        ([], ["Average,16,22"]),
        ([], ["Min,10.5,20", "Max,21.5,24"]),
        ([], ["Mean:,16,22", "Std. Dev.,3.6,1.5", "n,12,12", "", "Note: dry"]),
        ([], [",192,261"]),
        ([], ["Yhteensä,192,261"]),
    ],
)
def test_a_sheet_equals_its_samples(read, middle, end):
    lines = [*HEADER, *ROWS[:6], *middle, *ROWS[6:], *end]
    frame = read(lines)
    assert_frame_equal(frame, read(HEADER + ROWS))
    assert [lines[row - 1] for row in source_rows(frame)] == ROWS


def test_a_mean_below_each_group(read):
    lines = ["group,y", "A,1", "A,3", "Mean,2", "B,5", "B,7", "Mean,6"]
    assert list(read(lines)["y"]) == [1, 3, 5, 7]
    assert len(read(lines, footer=0)) == 6


@pytest.mark.parametrize(
    "labels",
    [
        ["Good", "Average", "Poor"] * 4,
        ["mean", "max", "sum"] * 4,
        ["Male", "Female", "Total"] * 4,
        ["AL", "CA", "FL", "GA", "NY", "OH", "RI", "SC", "SD", "TX", "UT", "VA"],
        ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ida", "Jo", "Kim", "Max"],
    ],
)
def test_categories_and_names_are_not_statistics(read, labels):
    assert list(read(["k,y", *(f"{k},{i}" for i, k in enumerate(labels))])["k"]) == labels


def test_a_doubling_series_has_no_total(read):
    assert len(read(["dose,y", *(f"{2**i},{3 * 2**i}" for i in range(14))])) == 14


@pytest.mark.parametrize("header", ["Time (s) Load [kN] y", "# Time (s)   Load [kN]   y"])
def test_names_with_spaces_above_aligned_numbers(read, header):
    frame = read(["Rig 4, second run", header, "  0.5   12.0   1", "  1.0   14.5   2", "1.5 9 3"])
    assert list(frame) == ["Time (s)", "Load [kN]", "y"]
    assert list(frame["y"]) == [1, 2, 3]


def test_a_spread_is_left_out(read):
    assert list(read(["x,y", "1,5.5 ± 0.2", "2,6±1", "3,7"])["y"]) == [5.5, 6, 7]


@pytest.mark.parametrize("ids", [["110101199003070017", "?"], ["12345678901234567890", "12"]])
def test_long_ids_keep_every_digit(read, ids):
    assert read(["id,y", *(f"{i},1" for i in ids)])["id"][0] == ids[0]


def test_long_ids_survive_a_blank_deep_in_a_large_file(read):
    lines = ["id,y", *(f"{110101199003070017 + i},1" for i in range(60_000))]
    lines[9001] = ",1"
    assert read(lines)["id"][0] == "110101199003070017"


def test_a_code_for_no_value_is_not_taken_for_a_measurement(read):
    lines = ["x,y", "1,2.5", "2,-999", "3,4"]
    with pytest.raises(ValueError, match=r"-999 in row 3, column 'y'.*blanks=.*numbers="):
        read(lines)
    assert read(lines, numbers="y")["y"][1] == -999
    assert read([*lines, "4,-870"])["y"][1] == -999


def test_a_faulty_column_can_be_kept_as_text(read):
    frame = read(["lot,y", "1,1", "2b,2", "3,3"], strict=False)
    assert frame.to_dict("list") == {"lot": ["1", "2b", "3"], "y": [1, 2, 3]}
    assert "'2b' in row 3" in frame.attrs["faults"]["lot"]


def test_a_merged_cell_stands_in_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in ["heat", "y"], [20, 1], [None, 2], [30, 3], [None, 4]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "merged.xlsx")
    assert list(read_table(tmp_path / "merged.xlsx")["heat"].fillna(0)) == [20, 20, 30, 0]


@pytest.mark.parametrize(
    "end",
    [
        ["Keskiarvo,16,21.75", "Hajonta,3.606,1.485"],
        [",,21.75"],
        ["", "Lowest,10.5,20", "Highest,21.5,24", "Max-Min,11,4"],
    ],
)
def test_statistics_are_known_by_their_values(read, end):
    assert len(read([HEADER[0], *ROWS, *end])) == 12


def test_a_label_alone_leaves_no_row_out(read):
    assert len(read([HEADER[0], *ROWS, "Min,15,22", "Max,13,21"])) == 14
    with pytest.raises(ValueError, match=r"'total' in row 14.*footer=1.*footer=0"):
        read([HEADER[0], *ROWS, "Total,15,22"])


@pytest.mark.parametrize("response", ["", "150"])
def test_a_designs_centre_point_is_not_a_mean(read, response):
    corners = [(a, b, c) for a in (100, 200) for b in (0.25, 0.75) for c in (10, 90)]
    lines = [f"{a},{b},{c},{a + 4 * b - 2}" for a, b, c in corners]
    assert len(read(["a,b,c,y", *lines, f"150,0.5,50,{response}"])) == 9


@pytest.mark.parametrize("marks", [['"', '"'], ['"big', '"small']])
def test_stray_quotes_swallow_no_rows(read, marks):
    lines = ["part,n", "steel,0", f"{marks[0]},1", f"{marks[1]},2", "tin,3"]
    with pytest.raises(ValueError, match=r"Row 3 opens a quote.*quotes=False"):
        read(lines)
    assert list(read(lines, quotes=False, text="part")["n"]) == [0, 1, 2, 3]


def test_a_header_of_three_rows_and_its_units(read):
    frame = read(["sample,peak,y", "no,load,", ",(kN),(mm)", *ROWS])
    assert (list(frame), len(frame)) == (["sample no", "peak load", "y"], 12)
    with pytest.raises(ValueError, match="'peak load' is in N, but training's was in kN"):
        read(["sample no,peak load,y", ",N,mm", *ROWS], types=column_types(frame))


@pytest.mark.parametrize(
    "text",
    [
        "x,a,b 20,1.2,3.3 40,2.1,4.5 60,, 80,4.2,6.6 100,5,7",
        "x,a,b 10,1.2,3.3 20,2.1,4.5 30,3,5 40,4.2,6.6 100,,",
        "id,y S1,9.9 S2,9.5 S3,12.2 S4,7.2 Blank,0.2",
        "name,age Ann,30 Bob,25 Cy,41 Max,41",
        "state,a CA,10 TX,14 NY,18 SD,4 WA,3",
        "element,share C,45.2 H,6.1 O,40.1 S,0.3 N,4",
    ],
)
def test_a_coincidence_leaves_no_sample_out(read, text):
    assert len(read(text.split())) == len(text.split()) - 1


def test_statistics_of_values_that_are_shown_rounded(read):
    lines = "id,a,b S1,10.1,5.2 S2,10.4,5.5 S3,10.9,5.1 Mean(n=3),10.48,5.25 SD,0.42,0.19"
    assert len(read(lines.split())) == 3


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b s1,ND,ND s2,1.2,3.4 s3,2.2,4.1 s4,5,6",
        "id,a,b s1,<0.1,<0.1 s2,<0.1,<0.2 s3,2.2,4.1 s4,5,6 s5,1,2",
        "id,T,mass_g a,1,2.5 b,2,3.5 id,T,mass_mg c,3,2600 d,4,2700",
        "n,lap 1,12:30 2,23:10 3,1:02:03",
        "n,day 1,24-01-15 2,24-01-16",
    ],
)
def test_what_only_looks_like_a_header_or_a_time_is_refused(read, text):
    with pytest.raises(ValueError, match=r"in row \d, column"):
        read(text.split())
