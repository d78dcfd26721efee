"""Small tables, and the test that `bpxp train` would plan for them."""

import numpy as np
import pandas as pd

from bpxp.cli.question import Question
from bpxp.cli.testing import plan


def table(n, seed=0):
    values = np.random.default_rng(seed).normal(size=(n, 2))
    return pd.DataFrame({"x": values[:, 0]}), pd.DataFrame({"y": values[:, 1]})


def planned(x, y, whole=None, seed=0, classify=False, **options):
    classify = classify or y.dtypes.iloc[0].kind == "O"
    question = Question(x, y, list(y), classify, None, [])
    return plan(question, (x if whole is None else whole).join(y), seed, **options)
