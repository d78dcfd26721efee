"""How a model of a table is put to the test: on rows among the others, and on later ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth

from bpxp.evaluation.rows import Rows, firsts
from bpxp.evaluation.series import Order
from bpxp.evaluation.splits import Split, dealt, forwards
from bpxp.evaluation.twins import find_twins, with_twins
from bpxp.fitted import Schema

MOST_TO_FOLD = 2000  # rows; a fifth of more than this is a fair test by itself
FILE_ORDER = "in the file's order"
_FOLDS = 5
_MOST_SINGLY = 30  # runs of values: without a fifth of them, a design may not settle its surface
_MOST_FACTORS, _FULL_LEVERAGE = 6, 0.99  # so many runs can fit no quadratic of more
# The test of a series predicts a quarter of it ahead, from each of these shares of it.
_HORIZON, _ORIGINS = 0.25, (0.5, 0.625, 0.75)
_FEWEST_TO_FORECAST_FROM = 5  # rows


class Trial(NamedTuple):
    splits: list[Split]
    groups: np.ndarray  # each row's label: those with the same one share their errors
    method: str


def related_rows(x: pd.DataFrame, t: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Labels for the groups, joined with the twins that an estimator would find."""
    schema = Schema.survey(x)
    spread = np.where(np.ptp(t, axis=0), t.std(axis=0), 1)
    twins = find_twins(Rows(schema.read(x), t / spread, None), schema.is_category)
    return twins if groups is None else with_twins(groups, twins)


def at_random(groups: np.ndarray, classes: np.ndarray, folds: int | None, seed: int) -> Trial:
    n = groups.max() + 1
    if n < 2:
        raise ValueError("All the rows belong together, so none can test the model; add others.")
    k = _how_many(folds or (n if n <= _MOST_SINGLY and not classes.any() else None), n, len(groups))
    splits = dealt(groups, classes, k if k > 1 else min(n, _FOLDS), seed)[:k]
    method = f"{k}-fold cross-validation" if k > 1 else "a random fifth of the rows, held out"
    if k == n and not folds:
        method = "leave-one-out cross-validation"
    if n < len(groups):
        method += f", with related rows kept together in {n:,} groups"
    return Trial(splits, groups, method)


def sparing_the_centre(trial: Trial, x: pd.DataFrame) -> Trial:
    """Without its split for a run that alone shows whether a response bends, as a design's centre.

    Its leverage in a quadratic is 1: however good the model, the other runs cannot predict it.
    """
    z = x.select_dtypes("number").to_numpy(float)[firsts(trial.groups)]
    if len(trial.splits) < len(z) or not 1 < z.shape[1] <= _MOST_FACTORS or np.isnan(z).any():
        return trial
    z = np.column_stack([np.ones(len(z)), (z - z.mean(axis=0)) / (z.std(axis=0) + 1e-300)])
    leverage = np.square(orth((z[:, :, None] * z[:, None, :]).reshape(len(z), -1))).sum(axis=1)
    needed = np.flatnonzero(leverage > _FULL_LEVERAGE)
    if len(needed) != 1 or np.square(z[:, 1:]).sum(axis=1).argmin() != needed[0]:
        return trial
    splits = [split for split in trial.splits if trial.groups[split.held[0]] != needed[0]]
    method = f"{trial.method}; but the design's centre stays in, as no other run can predict it"
    return Trial(splits, trial.groups, method)


def in_time(order: Order, groups: np.ndarray, folds: int | None) -> Trial:
    """The later half in steps, or the last fifth."""
    n = order.time.max() + 1
    k = _how_many(folds, n // 2, len(groups))
    edges = np.linspace(n - (n // 2 if k > 1 else max(n // 5, 1)), n, k + 1).astype(int)
    splits = _forwards(order, groups, [(edges[i], edges[i + 1]) for i in range(k)])
    method = f"the last {'half' if k > 1 else 'fifth'} {_by(order)}, predicted from earlier rows"
    return Trial(splits, groups, method)


def ahead(order: Order, groups: np.ndarray, classes: np.ndarray | None) -> Trial | None:
    """A test of forecasts, to stand beside one at random. None if too little comes before."""
    n = order.time.max() + 1
    origins = _ORIGINS if len(groups) <= MOST_TO_FOLD else _ORIGINS[-1:]
    starts = sorted({min(n - 1, round(n * origin)) for origin in origins})
    splits = [
        split
        for split in _forwards(order, groups, [(s, s + int(np.ceil(n * _HORIZON))) for s in starts])
        if len(split.learn) >= _FEWEST_TO_FORECAST_FROM
        and (classes is None or np.ptp(classes[split.learn]))
    ]
    if not splits:
        return None
    most = max(len(split.held) for split in splits)
    return Trial(splits, groups, f"up to {most:,} rows ahead {_by(order)}")


def _forwards(order: Order, groups: np.ndarray, spans: list[tuple[int, int]]) -> list[Split]:
    """A group that a split parts is not tested; unless most are, as shops that trade all along."""
    splits = []
    for learn, held in forwards(order.time, spans):
        seen = np.isin(groups[held], groups[learn])
        splits.append(Split(learn, held[~seen] if seen.mean() < 0.5 else held))
    return splits


def _how_many(folds: int | None, most: int, rows: int) -> int:
    if folds and folds > most:
        raise ValueError(f"These rows make at most {most} folds; give a lower --folds.")
    return folds or (min(_FOLDS, most) if rows <= MOST_TO_FOLD else 1)


def _by(order: Order) -> str:
    return f"by {order.column}" if order.column else FILE_ORDER
