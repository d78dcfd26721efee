"""An assessment in figures and in plain words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats
from sklearn.metrics import log_loss, r2_score, recall_score

from bpxp.evaluation.rows import labels_of, means
from bpxp.evaluation.trial import FILE_ORDER
from bpxp.fitted import FittedModel, Member
from bpxp.fitted.intervals import COVERAGE
from bpxp.fitted.transforms import Logged
from bpxp.report.assessment import Assessment

_NETWORK, _LINEAR, _OF_LOGS = "a network", "a linear model", "a linear model on logs"
_FEW_ROWS = 50
_POOR_FIT = 0.25  # of the error of a plain guess, that is removed on the training rows
_WORSE = 1.25  # times another mean squared error, to count as more than luck


@dataclass
class Verdict:
    """How well one target is predicted."""

    target: str
    headline: str
    sentences: list[str]  # that any reader must see
    details: list[str]
    models: list[str]  # this one, and those that it is compared with
    scores: list[tuple[str, list[str], str]]  # a measure, each model's figure, and its meaning


@dataclass
class Findings:
    """All that a verdict rests on."""

    tested: Assessment
    model: FittedModel  # that was then fitted to all the rows
    learnt: tuple[np.ndarray, np.ndarray]  # those rows' targets as outputs, and its own for them
    copies: dict[str, list[str]]  # for each target, the inputs that are the same thing
    familiar: Sequence[str] = ()  # inputs whose categories the test has always seen before


def figure(value: float) -> str:
    """Three significant digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:#.3g}"


def verdicts(findings: Findings) -> list[Verdict]:
    if (classes := findings.tested.classes) is not None:
        return [_classes(findings, classes)]
    return [_values(findings, j) for j in range(findings.tested.actual.shape[1])]


def cautions(findings: Findings) -> list[str]:
    rows, groups = len(findings.tested.actual), len(np.unique(findings.tested.groups))
    few = f"{groups} rows" if groups == rows else f"{groups} groups of rows"
    said = [f"Only {few} could be tested, so these figures are rough."] * (groups < _FEW_ROWS)
    for target, names in findings.copies.items():
        said += [
            f"The input {name} merely copies {target}, so the test proves nothing. Unless it is "
            "known before the target is, leave it out with --ignore."
            for name in names
        ]
    if findings.familiar:
        said.append(
            f"The figures are for rows whose {' and '.join(findings.familiar[:3])} have been seen "
            "before. If new rows will bring new ones, as with batches or people, give --group."
        )
    return said


def summary(findings: Findings) -> list[str]:
    """The verdicts as lines of text."""
    found = findings.tested
    lines = [f"Tested on {len(found.actual):,} unseen rows: {found.method}.", *cautions(findings)]
    for verdict in verdicts(findings):
        lines += ["", f"{verdict.target}: {verdict.headline}", *verdict.sentences]
        for measure, (ours, *others), _ in [("", verdict.models, ""), *verdict.scores]:
            lines.append(f"  {measure:<20}{ours:>10}" + "".join(f"{other:>15}" for other in others))
    return lines


def _lead(ours: np.ndarray, theirs: np.ndarray, groups: np.ndarray, trifle: float = 0.0) -> int:
    """1 if our mean loss is lower, by over 2% and by a paired t-test; -1 if higher; else 0."""
    gain = means((theirs.astype(float) - ours)[:, None], labels_of(groups))
    free = len(gain) - 1
    clear = free and abs(gain.mean()) > stats.t.ppf(0.975, free) * gain.std() / np.sqrt(free)
    matters = abs(gain.mean()) > max(0.02 * theirs.mean(), trifle)
    return int(np.sign(gain.mean())) if clear and matters else 0


def _kind(member: Member) -> str:
    """A surface of the target's logs ends in a layer of exp units, which is left aside here."""
    first = member.model.hidden[0].name if member.model.hidden else None
    if first == "exp":
        return "a Kriging surface" if member.model.sizes[1] > member.model.sizes[-1] else _OF_LOGS
    if first is None:
        return _OF_LOGS if any(isinstance(each, Logged) for each in member.inputs) else _LINEAR
    return "a quadratic surface" if first == "square" else _NETWORK


def _answering(model: FittedModel, output: int) -> FittedModel:
    """With only the members that have a say in this output, as targets may be fitted apart."""
    own = (m for m in model.members if m.model.split(m.weights, np)[-1][:, output, 1:].any())
    return replace(model, members=tuple(own) or model.members)


def _winner(model: FittedModel, lead: int, theirs: str) -> str:
    """What the model is, and how it compares with the plain linear one."""
    kinds = Counter(_kind(member) for member in model.members for _ in member.shares)
    if set(kinds) == {_LINEAR}:
        return (
            "The model that won is linear: no network did clearly better. Below, it is compared "
            "with plain ridge or logistic regression."
        )
    parts = [kind for kind in kinds if kind != _NETWORK]
    if networks := kinds[_NETWORK]:
        parts.insert(0, "one network" if networks == 1 else f"{networks} networks")
    name = " and ".join(parts)
    if len(kinds) > 1 or networks > 1:
        name = f"a mean of {name}"
    compared = {
        1: f"It does better than a linear model, {theirs}.",
        0: f"These rows show no clear difference from a linear model, {theirs}.",
        -1: f"A linear model, {theirs}, does better here: prefer it.",
    }
    return f"The model is {name}. {compared[lead]}"


def _in_time(method: str, result: str) -> str:
    why = "The rows have an order in time"
    if method.endswith(FILE_ORDER):
        why = (
            "Neighbouring rows are alike, as in a time series (if they are specimens, give --group)"
        )
    return (
        f"{why}, and that figure is for filling in between known rows. For forecasts, go by later "
        f"rows: {method}, {result}."
    )


def _unfit(findings: Findings, outputs: Any) -> list[str]:
    """A warning, if the model does badly on the very rows that it learnt from."""
    t, y = (each[:, outputs] for each in findings.learnt)
    t, y = t[~np.isnan(t[:, 0])], y[~np.isnan(t[:, 0])]
    error, found = np.square(t - y).mean(), findings.tested
    share = 1 - error / (t.var(axis=0).mean() or 1)
    linear = np.nanmean(np.square(found.targets - found.linear)[:, outputs])
    if share >= _POOR_FIT and error <= _WORSE * linear + 0.01 * t.var(axis=0).mean():
        return []
    cause = "The inputs may not determine the target"
    if error > linear:
        cause = "Its training may have been too short, or the inputs may not determine the target"
    return [
        f"It cannot fit even its own training rows: it removes {max(share, 0):.0%} of a plain "
        f"guess's error on them. {cause}."
    ]


def _values(findings: Findings, j: int) -> Verdict:
    found = findings.tested
    known, models = found.actual.iloc[:, j].notna().to_numpy(), found.models
    actual, groups = found.actual.iloc[known, j].to_numpy(), found.groups[known]
    each = [outputs[known, j] for outputs in models.values()]
    misses = [abs(actual - predicted) for predicted in each]
    rmse = [figure(np.sqrt(np.mean(miss**2))) for miss in misses]
    mae = [figure(miss.mean()) for miss in misses]
    r2 = [r2_score(actual, p) if np.ptp(actual) else np.nan for p in each]
    share = "over 99.9%" if r2[0] > 0.999 else f"{r2[0]:.1%}"
    headline = f"The model explains {share} of the variation, with a typical error of {rmse[0]}."
    if np.isnan(r2[0]):  # the tested rows share one value
        headline = f"The model has a typical error of {rmse[0]}."
    elif r2[0] <= 0:
        headline = f"The model is no better than the average, with a typical error of {rmse[0]}."
    lead = _lead(misses[0] ** 2, misses[1] ** 2, groups, trifle=1e-10 * actual.var())
    sentences = [_winner(_answering(findings.model, j), lead, f"whose typical error is {rmse[1]}")]
    if found.quadratic is not None:
        lead = _lead(misses[0] ** 2, misses[2] ** 2, groups, trifle=1e-10 * actual.var())
        result = {1: "does worse", 0: "is not clearly different", -1: "does better"}
        sentences.append(
            f"A plain quadratic in every input, whose typical error is {rmse[2]}, {result[lead]}."
        )
    details = [
        f"Of the predictions, {COVERAGE:.0%} are within "
        f"{figure(np.quantile(misses[0], COVERAGE, method='higher'))} of the actual values, "
        f"which run from {figure(actual.min())} to {figure(actual.max())}.",
    ]
    scores = [
        ("RMSE", rmse, "The typical error: the root of the mean squared error"),
        ("MAE", mae, "The mean size of the errors"),
        ("R²", [f"{share:.4f}" for share in r2], "1 is perfect; 0 is as good as the average"),
    ]
    if later := found.later:
        errors = {name: (later.targets - y)[:, j] for name, y in later.models.items()}
        ahead = [figure(np.sqrt(np.nanmean(errors[m] ** 2))) if m in errors else "" for m in models]
        sentences.insert(0, _in_time(later.method, f"the typical error is {ahead[0]}"))
        scores.append(("RMSE, later rows", ahead, "The typical error of a forecast"))
    sentences += _unfit(findings, [j])
    return Verdict(found.actual.columns[j], headline, sentences, details, list(models), scores)


def _knows_the_odds(found: Assessment, actual: np.ndarray) -> bool:
    """Whether its log loss is clearly below that of the classes' shares, as with a rare class."""
    ours = found.outputs[np.arange(len(actual)), actual].clip(min=np.finfo(float).tiny)
    shares = np.bincount(actual) / len(actual)
    return _lead(-np.log(ours), -np.log(shares[actual]), found.groups) > 0


def _classes(findings: Findings, classes: np.ndarray) -> Verdict:
    found = findings.tested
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
        if _knows_the_odds(found, actual):
            headline = (
                f"The model's probabilities are informative, though its picks, right for "
                f"{accuracy[0]} of unseen rows, are no better than always answering "
                f"“{classes[commonest]}”."
            )
    lead = _lead(wrong[0], wrong[1], found.groups)
    sentences = [_winner(findings.model, lead, f"which gets {accuracy[1]} right")]
    details = [
        f"Always answering “{classes[commonest]}” would get {1 - guess.mean():.1%} right.",
    ]
    if wrong[0].any():
        label, share = classes[present[hardest]], recalls[0][hardest]
        details.append(f"The hardest class is “{label}”: {share:.0%} of its rows are found.")
    scores = [
        ("Accuracy", accuracy, "The share of rows given the right class"),
        ("Balanced accuracy", balanced, "The same, with all classes counted alike"),
        ("Log loss", loss, "How good the probabilities are; lower is better"),
    ]
    if later := found.later:
        right = (
            p.argmax(axis=1) == later.targets.argmax(axis=1) for p in (later.outputs, later.linear)
        )
        ours, linear = (f"{each.mean():.1%}" for each in right)
        sentences.insert(0, _in_time(later.method, f"it gets {ours} right"))
        scores.append(
            ("Accuracy, later rows", [ours, linear], "The share of forecasts that are right")
        )
    if not _knows_the_odds(found, actual):
        sentences += _unfit(findings, slice(None))
    return Verdict(
        found.actual.columns[0], headline, sentences, details, list(found.models), scores
    )
