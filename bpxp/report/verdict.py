"""An assessment in figures and in plain words."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from sklearn.metrics import log_loss, r2_score, recall_score

from bpxp.fitted.intervals import COVERAGE
from bpxp.report.assessment import Assessment

_FEW_ROWS = 50


@dataclass
class Verdict:
    """How well one target is predicted."""

    target: str
    headline: str
    sentences: list[str]
    scores: list[tuple[str, str, str, str]]  # a measure, the network's, the linear one's, meaning


def figure(value: float) -> str:
    """Three significant digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:#.3g}"


def verdicts(found: Assessment) -> list[Verdict]:
    if found.classes is not None:
        return [_classes(found, found.classes)]
    return [_values(found, j) for j in range(found.actual.shape[1])]


def cautions(found: Assessment) -> list[str]:
    n = len(found.actual)
    few = f"Only {n} rows could be tested, so these figures are rough." * (n < _FEW_ROWS)
    return [caution for caution in (few, found.caution) if caution]


def summary(found: Assessment) -> list[str]:
    """The verdicts as lines of text."""
    lines = [f"Tested on {len(found.actual):,} unseen rows: {found.method}.", *cautions(found)]
    for verdict in verdicts(found):
        lines += ["", f"{verdict.target}: {verdict.headline}", verdict.sentences[0]]
        table = [("", "Network", "Linear model", ""), *verdict.scores]
        lines += [f"  {measure:<18}{ours:>10}{linear:>15}" for measure, ours, linear, _ in table]
    return lines


def _lead(ours: np.ndarray, theirs: np.ndarray, trifle: float = 0.0) -> int:
    """1 if our mean loss is lower, by over 2% and by a paired t-test; -1 if higher; else 0."""
    gain = theirs.astype(float) - ours
    free = len(gain) - 1
    clear = free and abs(gain.mean()) > stats.t.ppf(0.975, free) * gain.std() / np.sqrt(free)
    matters = abs(gain.mean()) > max(0.02 * theirs.mean(), trifle)
    return int(np.sign(gain.mean())) if clear and matters else 0


def _compared(lead: int, theirs: str) -> str:
    return {
        1: f"It does better than a linear model, {theirs}.",
        0: f"These rows show no clear difference from a linear model, {theirs}.",
        -1: f"A linear model, {theirs}, does better here: prefer it.",
    }[lead]


def _values(found: Assessment, j: int) -> Verdict:
    actual = found.actual.iloc[:, j].to_numpy()
    both = found.outputs[:, j], found.linear[:, j]
    misses = [abs(actual - predicted) for predicted in both]
    rmse = [figure(np.sqrt(np.mean(miss**2))) for miss in misses]
    mae = [figure(miss.mean()) for miss in misses]
    r2 = [r2_score(actual, p) if np.ptp(actual) else np.nan for p in both]
    share = "over 99.9%" if r2[0] > 0.999 else f"{r2[0]:.1%}"
    headline = f"The model explains {share} of the variation, with a typical error of {rmse[0]}."
    if np.isnan(r2[0]):  # the tested rows share one value
        headline = f"The model has a typical error of {rmse[0]}."
    elif r2[0] <= 0:
        headline = f"The model is no better than the average, with a typical error of {rmse[0]}."
    lead = _lead(misses[0] ** 2, misses[1] ** 2, trifle=1e-10 * actual.var())
    sentences = [
        _compared(lead, f"whose typical error is {rmse[1]}"),
        f"Of the predictions, {COVERAGE:.0%} are within "
        f"{figure(np.quantile(misses[0], COVERAGE, method='higher'))} of the actual values, "
        f"which run from {figure(actual.min())} to {figure(actual.max())}.",
    ]
    scores = [
        ("RMSE", rmse[0], rmse[1], "The typical error: the root of the mean squared error"),
        ("MAE", mae[0], mae[1], "The mean size of the errors"),
        ("R²", f"{r2[0]:.4f}", f"{r2[1]:.4f}", "1 is perfect; 0 is as good as the average"),
    ]
    return Verdict(found.actual.columns[j], headline, sentences, scores)


def _classes(found: Assessment, classes: np.ndarray) -> Verdict:
    actual = np.searchsorted(classes, found.actual.iloc[:, 0].to_numpy())
    both, present = (found.outputs, found.linear), np.unique(actual)
    wrong = [p.argmax(axis=1) != actual for p in both]
    accuracy = [f"{1 - w.mean():.1%}" for w in wrong]
    recalls = [recall_score(actual, p.argmax(axis=1), labels=present, average=None) for p in both]
    balanced = [f"{recall.mean():.1%}" for recall in recalls]
    scaled = (p / p.sum(axis=1, keepdims=True) for p in both)
    loss = [figure(log_loss(actual, p, labels=range(len(classes)))) for p in scaled]
    commonest = np.bincount(actual).argmax()
    guess, hardest = actual != commonest, recalls[0].argmin()
    headline = f"The model picks the right class for {accuracy[0]} of unseen rows."
    if wrong[0].mean() >= guess.mean():
        headline = f"{headline[:-1]}, no better than guessing."
    sentences = [
        _compared(_lead(*wrong), f"which gets {accuracy[1]} right"),
        f"Always answering “{classes[commonest]}” would get {1 - guess.mean():.1%} right.",
    ]
    if wrong[0].any():
        label, share = classes[present[hardest]], recalls[0][hardest]
        sentences.append(f"The hardest class is “{label}”: {share:.0%} of its rows are found.")
    scores = [
        ("Accuracy", accuracy[0], accuracy[1], "The share of rows given the right class"),
        ("Balanced accuracy", balanced[0], balanced[1], "The same, with all classes counted alike"),
        ("Log loss", loss[0], loss[1], "How good the probabilities are; lower is better"),
    ]
    return Verdict(found.actual.columns[0], headline, sentences, scores)
