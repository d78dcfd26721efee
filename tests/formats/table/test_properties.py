"""Random tables, written as people write them, come back as they were or are refused."""

import csv
import io
import random
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bpxp.fitted import Schema
from bpxp.formats.table import column_types, read_table

WORDS = [
    ["AA", "Aa", "aa"],
    ["steel", "brass, hard", 'a "b"'],
    ["Min", "Max", "Ann", "Bo"],
    ["EU", "NA", "APAC"],
    ["007", "012", "120"],
    ["mM", "MM"],
    ["Zürich", "São João", "Köln"],
]
DATES = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d %b %Y",
    "%Y%m%d",
    "%d%m%Y",
    "%Y-%m-%dT00:00Z",
]


def random_column(rng, n, mark, dates):
    """Its name, its values and their spellings."""
    kind = rng.choice(["number", "number", "word", "date", "time"])
    if kind == "word":
        words = rng.choice(WORDS)
        values = [words[i] if i < len(words) else rng.choice(words) for i in range(n)]
        return kind, values, values
    if kind == "date":
        days = [date(2023, 1, 1) + timedelta(rng.randrange(700)) for _ in range(n)]
        return kind, list(map(pd.Timestamp, days)), [day.strftime(dates) for day in days]
    if kind == "time":
        minutes = [rng.randrange(1440) for _ in range(n)]
        return kind, [m / 60 for m in minutes], [f"{m // 60:02}:{m % 60:02}" for m in minutes]
    digits, size = rng.choice([0, 1, 2, 3]), rng.choice([1, 30, 5000])
    values = [round(rng.uniform(-0.2, 1) * size, digits) + 0.0 for _ in range(n)]
    form, unit = f"{rng.choice(['', ','])}.{digits}f", rng.choice(["", "", " kg", "°C"])
    marks = str.maketrans(".,", ",.") if mark == "," else {}
    cells = [format(value, form).translate(marks) + unit for value in values]
    if rng.random() < 0.3:
        values[-2], cells[-2] = np.nan, rng.choice(["", "?", "n/a", "-"])
    return kind, values, cells


def random_table(seed):
    """Its values, and a function that writes some of its rows to a path."""
    rng = random.Random(seed)
    n, mark, dates = rng.randint(5, 30), rng.choice(".,"), rng.choice(DATES)
    columns = [random_column(rng, n, mark, dates) for _ in range(rng.randint(1, 4))]
    columns.append(
        (
            "y",
            y := [round(rng.gauss(50, 9), 2) for _ in range(n)],
            [str(v).replace(".", mark) for v in y],
        )
    )
    names = [f"{kind} {'abcde'[j]}" for j, (kind, *_) in enumerate(columns)]
    dialect = {"delimiter": rng.choice(",;\t"), "lineterminator": rng.choice(["\n", "\r\n"])}
    dialect["quoting"] = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    title = rng.choice(["", "", "Trial 4\n\n"])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])

    def write(path, rows, width=None):
        lines = [names, *([cells[i] for *_, cells in columns] for i in rows)]
        csv.writer(file := io.StringIO(), **dialect).writerows(line[:width] for line in lines)
        path.write_bytes((title + file.getvalue()).encode(encoding))
        return path

    return pd.DataFrame(
        {name: values for name, (_, values, _) in zip(names, columns, strict=True)}
    ), write


def tables(tmp_path, seeds):
    """Those that are read; and nine in ten must be."""
    refused = []
    for seed in seeds:
        truth, write = random_table(seed)
        try:
            yield seed, truth, write, read_table(write(tmp_path / "a.csv", range(len(truth))))
        except ValueError as error:
            refused.append(str(error))
    assert len(refused) < 0.1 * len(seeds)
    assert all("row" in message.lower() and "=" in message for message in refused)


@pytest.mark.parametrize("start", [0, 150])
def test_the_same_values_come_back_or_a_refusal(tmp_path, start):
    for seed, truth, _, frame in tables(tmp_path, range(start, start + 150)):
        pd.testing.assert_frame_equal(frame, truth, check_dtype=False, obj=f"seed {seed}")


@pytest.mark.parametrize("start", [0, 60])
def test_any_rows_read_against_the_schema_as_they_did_in_training(tmp_path, start):
    for seed, _, write, frame in tables(tmp_path, range(start, start + 60)):
        schema, rng = Schema.survey(frame), random.Random(seed)
        for size in 1, 1, 3:
            rows = rng.sample(range(len(frame)), size)
            again = read_table(write(tmp_path / "b.csv", rows), types=column_types(frame))
            assert_allclose(schema.read(again), schema.read(frame)[rows], err_msg=f"seed {seed}")
