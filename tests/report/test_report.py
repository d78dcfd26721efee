"""The test on unseen rows, its verdict, and the page."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from trials import planned, table

import bpxp
from bpxp import report
from bpxp.report.assessment import Assessment, assess
from bpxp.report.verdict import Findings, verdicts

HOSTILE = "</text><script>alert(1)</script>"


NETWORK = bpxp.fitted.describe(bpxp.Network([1, 2, 1]))


def findings(found, model=NETWORK):
    return Findings(found, model, (found.targets, found.targets), {})


def verdict_on(actual, ours, linear, classes=None):
    found = Assessment(pd.DataFrame(actual), ours, linear, classes, "", [], np.arange(len(actual)))
    return verdicts(findings(found))[0]


def test_the_linear_model_recovers_a_plane_with_categories_and_dates():
    x = table(60)[0].assign(c=["a", "b", None] * 20, d=pd.date_range("2024-01-01", periods=60))
    y = pd.DataFrame({"y": 2 * x.x + 3 * (x.c == "b") + 0.1 * x.index})
    found = assess(
        lambda parts: [DummyRegressor().fit(rows, y.y[rows]) for rows in parts],
        x,
        y,
        False,
        planned(x, y).main,
    )
    assert_allclose(found.linear, found.actual, atol=1e-4)
    (verdict,) = verdicts(findings(found))
    assert "no better than the average" in verdict.headline
    assert "prefer it" in verdict.sentences[0]


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    y, noise = rng.normal(size=(200, 1)), rng.normal(size=(200, 1))
    verdict = verdict_on(y, y + noise / 4, y - noise / 4)
    measures = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    shown = [float(score[1][0]) for score in verdict.scores]
    assert_allclose(shown, [measure(y, y + noise / 4) for measure in measures], rtol=5e-3)

    classes, p = np.array(["a", "b", "c"]), rng.dirichlet([1, 1, 1], 200)
    picked = classes[p.argmax(axis=1)]
    y = np.where(rng.random(200) < 0.3, "a", picked)
    verdict = verdict_on(y, p, p[::-1], classes)
    accuracies = metrics.accuracy_score(y, picked), metrics.balanced_accuracy_score(y, picked)
    expected = [f"{share:.1%}" for share in accuracies] + [f"{metrics.log_loss(y, p):.3f}"]
    assert [score[1][0] for score in verdict.scores] == expected
    assert verdict.sentences[0].startswith("The model is one network. It does better")


def test_no_winner_is_named_for_a_trifle_or_by_chance():
    y, noise, other = np.random.default_rng(0).normal(size=(3, 200, 1))
    for ours, linear in (noise, 1.005 * noise), (1e-12 * noise, 1e-8 * noise), (noise, other):
        verdict = verdict_on(y, y + ours, y + linear)
        assert "no clear difference" in verdict.sentences[0]


class Page(HTMLParser):
    def __init__(self, x, y, classify=False):
        super().__init__()
        kind = bpxp.MLPClassifier if classify else bpxp.MLPRegressor

        def fit(rows):
            model = kind(hidden_layer_sizes=3, solver="adam", early_stopping=True)
            return model.fit(x.iloc[rows], y.iloc[rows, 0] if classify else y.iloc[rows])

        found = assess(
            lambda parts: map(fit, parts),
            x,
            y,
            classify,
            planned(x, y, classify=classify, folds=2).main,
        )
        model = fit(np.arange(len(x)))
        self.tags, self.links, self.texts = [], [], {}
        learnt = findings(found, model.describe())
        self.feed(report.render(model, x, y, learnt, HOSTILE, [("File", HOSTILE)], HOSTILE))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        if self.tags:
            self.texts.setdefault(self.tags[-1], []).append(data.strip())

    def titles(self):
        return [text for text in self.texts["h3"] if text and not text.endswith(".")]


def test_a_regression_page_keeps_names_as_text_and_needs_no_other_file():
    x, y = table(60)
    names = ["温度", r"$\frac{$", "<script>", "a & b"]
    page = Page(pd.DataFrame({n: x.x**i for i, n in enumerate(names, 1)}), y.add_suffix(HOSTILE))
    assert "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert set(names) <= set(page.texts["text"])
    assert HOSTILE in page.texts["code"]
    assert page.titles()[:4] == [
        "Predicted against actual",
        "Errors",
        "Which inputs matter",
        "The two leading inputs",
    ]


def test_one_input_gets_a_curve_for_each_target():
    x, y = table(40)
    page = Page(pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40)}), y.assign(z=x.x))
    assert page.titles().count("Fitted curve") == page.titles().count("Errors") == 2


def test_a_classification_page_shows_every_label():
    labels = ["_low", "$5 to $9", "好"]
    page = Page(table(60)[0], pd.DataFrame({"grade": labels * 20}), classify=True)
    assert page.titles()[:2] == ["Confusion matrix", "ROC curves"]
    assert all(sum(label in text for text in page.texts["text"]) == 3 for label in labels)
