"""Time read_table against pandas.read_csv on tables of a million rows.

python benchmarks/read_table.py [ROWS]
"""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bpxp.formats.table import read_table


def tables(n: int) -> dict[str, tuple[pd.DataFrame, dict]]:
    rng = np.random.default_rng(0)
    floats = pd.DataFrame(rng.normal(size=(n, 8)).round(5)).add_prefix("x")
    integers = pd.DataFrame(rng.integers(0, 1000, (n, 8))).add_prefix("x")
    mixed = floats.iloc[:, :4].assign(
        count=integers["x0"],
        gaps=floats["x4"].mask(floats["x5"] > 1),
        city=rng.choice(["Lyon", "Zürich", "北京"], n),
        day=rng.choice(pd.date_range("2020", "2024").strftime("%Y-%m-%d"), n),
    )
    return {
        "decimals": (floats, {}),
        "integers": (integers, {}),
        "mixed": (mixed, {}),
        "text IDs": (mixed.assign(id=[f"S{i}" for i in range(n)]), {}),
        "decimal commas": (floats, {"sep": ";", "decimal": ","}),
        "spaces": (floats, {"sep": " "}),
        "mixed, GBK": (mixed, {"encoding": "gbk"}),
        "decimals, an empty row": (floats.drop(n // 2).reindex(floats.index), {}),
    }


def main(n: int = 1_000_000) -> None:
    print("| Table | pandas, s | read_table, s | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (frame, dialect) in tables(n).items():
            frame.to_csv(path, index=False, **dialect)
            assert read_table(path).shape == frame.dropna(how="all").shape
            theirs, ours = (
                min(timeit.repeat(read, number=1, repeat=3))
                for read in (partial(pd.read_csv, path, **dialect), partial(read_table, path))
            )
            print(f"| {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
