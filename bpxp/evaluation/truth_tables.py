"""Tables that are to be learnt by heart, since no row of them can be told from the others."""

import numpy as np
from scipy import sparse

from bpxp.evaluation.rows import Rows, equal_rows, firsts

_MOST_CASES = 256  # a larger table has rows enough to show its rule


def rows_a_case(data: Rows, is_category: np.ndarray, classes: bool) -> float:
    """How often each input occurs, if this is a truth table or has one row for each class; else 0.

    A truth table has every combination of inputs that are yes or no, or categories. It gives each
    combination one answer, which is a class or else one of two values.
    """
    (n, outputs), t = data.t.shape, data.t
    if classes and 2 < n <= outputs and (t.sum(axis=1) == 1).all() and t.sum(axis=0).max() == 1:
        return 1.0
    if sparse.issparse(data.x) or np.isnan(data.x).any():
        return 0.0
    cases = 1
    for column, category in zip(data.x.T, is_category, strict=True):
        levels = len(np.unique(column))
        cases *= levels
        if cases > min(n, _MOST_CASES) or (levels > 2 and not category):
            return 0.0
    case = equal_rows(data.x)
    complete, certain = case.max() + 1 == cases > 1, (t == t[firsts(case)][case]).all()
    two_valued = ((t == t.min(axis=0)) | (t == t.max(axis=0))).all()
    return n / cases if complete and certain and two_valued else 0.0
