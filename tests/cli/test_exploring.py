"""From a table to its optimum, its next runs and a small export, by the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def test_a_whole_study(run):
    bounds = "--bounds temp=40..80 --bounds n=1..9 --bounds kind=Pd,Pt"
    run(f"suggest --runs 14 {bounds} --whole n --out t.csv")
    table = pd.read_csv("t.csv")
    table["y"] = 90 - (table.temp - 62) ** 2 / 20 - (table.n - 4.3) ** 2 + 3 * (table.kind == "Pt")
    table["cost"] = table.temp + np.random.default_rng(0).normal(0, 0.01, 14)
    table.to_csv("t.csv", index=False)
    run("train t.csv --target y,cost --folds 1", charts=True)
    assert "The two leading inputs" in Path("t-model/report.html").read_text("utf-8")

    run("optimize t-model --maximize y --limit cost<=55 --limit cost>=45 --whole n --out best.csv")
    best = pd.read_csv("best.csv").iloc[0]
    assert [best.temp, best.n, best.kind] == pytest.approx([55, 4, "Pt"], abs=0.1)
    assert "trade-offs" in run("optimize t-model --maximize y --minimize cost --fix kind=Pd").out
    assert "--maximize, --minimize or --target" in run("optimize t-model", status=1).err

    run("suggest t-model --maximize y --out next.csv")
    assert pd.read_csv("next.csv").predicted_y.max() > 92
    assert "weights stand for" in run("export t-model m.txt --max-weights 30").out
    assert "cost = " in Path("m.txt").read_text()
