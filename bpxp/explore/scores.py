"""The usual measures of a model's answers against the truth."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn import metrics as measures

from bpxp.backend import to_numpy
from bpxp.fitted import FittedModel, describe
from bpxp.fitted.methods import in_order
from bpxp.nn.tasks import Classes, Values


class Table(dict[str, Any]):
    """Nested dictionaries of numbers, which print as a table."""

    def __repr__(self) -> str:
        rows = list(_rows(self, ()))
        headings = list(dict.fromkeys(key for _, figures in rows for key in figures))
        lines = [[*[""] * len(rows[0][0]), *headings]]
        lines += [
            [*labels, *(f"{row[h]:.4g}" if h in row else "" for h in headings)]
            for labels, row in rows
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines
        )


def _rows(
    table: Mapping[str, Any], labels: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not any(isinstance(value, Mapping) for value in table.values()):
        yield labels, table
        return
    for key, inner in table.items():
        yield from _rows(inner, (*labels, str(key)))


def metrics(model: Any, X: Any, y: Any, splits: Mapping[str, Any] | None = None) -> Table:
    """The measures for each output, as ``[output][measure]``; or ``[split][output][measure]``.

    For values they are R, R², RMSE, MAE and MAPE (in percent, of the targets that are not 0). For
    classes they are accuracy, balanced accuracy and log loss under "all", and each class's
    precision, recall, F1 and area under the ROC curve. Blank targets are left out.

    `splits` gives row numbers by name, such as ``{"train": tr.trainInd, "test": tr.testInd}``. Only
    rows that the model did not learn from say how it will do on new ones.
    """
    fitted = describe(model)
    answers, y = fitted.answers(fitted.schema.read(X)), to_numpy(in_order(y, fitted))
    if len(y) != len(answers):
        raise ValueError(f"X has {len(answers)} rows and y has {len(y)}. Each needs one a sample.")
    y = y.reshape(len(y), -1)
    if splits is None:
        return _measured(fitted, answers, y)
    try:
        each = [(name, np.arange(len(y))[rows]) for name, rows in splits.items()]
    except IndexError as error:
        raise ValueError(
            f"splits must hold numbers of the {len(y)} rows, from 0: {error}."
        ) from None
    return Table(
        (name, _measured(fitted, answers[rows], y[rows])) for name, rows in each if len(rows)
    )


def _measured(model: FittedModel, answers: np.ndarray, y: np.ndarray) -> Table:
    if isinstance(task := model.task, Classes):
        labels, p = np.asarray(task.labels), task.probabilities(answers, np)
        actual = (
            y.argmax(axis=1)[:, None] == np.arange(len(labels)) if y.shape[1] > 1 else y == labels
        )
        if not actual.any(axis=1).all():
            raise ValueError(
                f"y has labels other than the model's, which are {labels.tolist()[:20]}."
            )
        picked = p.argmax(axis=1)[:, None] == np.arange(len(labels))
        each = {
            str(label): _of_class(actual[:, j], picked[:, j], p[:, j])
            for j, label in enumerate(labels)
        }
        overall = {
            "accuracy": float(picked[actual].mean()),
            "balanced accuracy": float(np.nanmean([own["recall"] for own in each.values()])),
            "log loss": float(-np.log(np.maximum(p[actual], np.finfo(float).eps)).mean()),
        }
        return Table({"all classes" if "all" in each else "all": overall} | each)
    if y.shape != answers.shape:
        raise ValueError(f"y has {y.shape[1]} columns, but the model has {answers.shape[1]}.")
    pairs = zip(model.outputs, y.astype(float).T, answers.T, strict=True)
    if isinstance(task, Values):
        return Table((name, of_values(t, a)) for name, t, a in pairs)
    return Table((name, _of_class(t > 0.5, p > 0.5, p)) for name, t, p in pairs)


@np.errstate(all="ignore")
def of_values(actual: np.ndarray, answers: np.ndarray) -> dict[str, float]:
    actual, answers = actual[~np.isnan(actual)], answers[~np.isnan(actual)]
    n, errors = np.float64(len(actual)), actual - answers
    a, b = actual - actual.sum() / n, answers - answers.sum() / n
    found = {
        "R": a @ b / np.sqrt(a @ a) / np.sqrt(b @ b),
        "R²": 1 - errors @ errors / (a @ a) if a.any() else np.nan,
        "RMSE": np.sqrt(errors @ errors / n),
        "MAE": abs(errors).sum() / n,
        "MAPE": 100
        * abs(errors / actual)[actual != 0].sum()
        / np.float64(np.count_nonzero(actual)),
    }
    return {name: float(value) for name, value in found.items()}


@np.errstate(all="ignore")
def _of_class(actual: np.ndarray, picked: np.ndarray, p: np.ndarray) -> dict[str, float]:
    hits = np.float64((actual & picked).sum())
    return {
        "precision": float(hits / picked.sum()),
        "recall": float(hits / actual.sum()),
        "F1": float(2 * hits / (picked.sum() + actual.sum())),
        "AUC": float(measures.roc_auc_score(actual, p)) if 0 < actual.sum() < len(p) else np.nan,
    }
