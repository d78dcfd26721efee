"""The test on unseen rows, its verdict, and the page."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.dummy import DummyRegressor

import bpxp
from bpxp import report
from bpxp.report.assessment import Assessment, assess, plan_test
from bpxp.report.verdict import verdicts

HOSTILE = "</text><script>alert(1)</script>"


def table(n, seed=0):
    values = np.random.default_rng(seed).normal(size=(n, 2))
    return pd.DataFrame({"x": values[:, 0]}), pd.DataFrame({"y": values[:, 1]})


@settings(max_examples=30)
@given(st.integers(12, 80), st.integers(1, 6), st.integers(1, 3), st.integers(0, 99))
def test_neither_a_tested_row_nor_a_copy_of_it_is_learnt_from(n, folds, copies, seed):
    x, y = (pd.concat([part] * copies, ignore_index=True) for part in table(n, seed))
    splits = plan_test(x, y, False, x, seed, folds).splits
    for learn, held in splits:
        assert not set(learn % n) & set(held % n)
        assert len(learn) + len(held) == len(x)
    tested = np.concatenate([held for _, held in splits])
    assert len(set(tested)) == len(tested) == (len(x) if folds > 1 else copies * -(-n // 5))


@pytest.mark.parametrize("folds", [None, 1, 3])
def test_in_time_order_only_the_past_is_learnt_from(folds):
    x, y = table(40)
    days = pd.DataFrame({"day": pd.to_datetime(np.random.default_rng(0).permutation(40), unit="D")})
    for whole, times in (days, days.day.to_numpy()), (x, np.arange(40)):
        splits = plan_test(x, y, False, whole, 0, folds, time_order=True).splits
        assert all(times[learn].max() < times[held].min() for learn, held in splits)
        assert sum(len(held) for _, held in splits) == (8 if folds == 1 else 20)


def test_folds_share_out_each_class_and_a_large_table_is_split_once():
    x, y = table(50)[0], pd.DataFrame({"y": ["rare"] * 5 + ["usual"] * 45})
    assert [(held < 5).sum() for _, held in plan_test(x, y, True, x, 0).splits] == [1] * 5
    with pytest.raises(ValueError, match="only one class"):
        plan_test(x[4:], y[4:], True, x[4:], 0)
    x, y = table(2001)
    assert len(plan_test(x, y, False, x, 0).splits) == 1


def test_the_linear_model_recovers_a_plane_with_categories_and_dates():
    x = table(60)[0].assign(c=["a", "b", None] * 20, d=pd.date_range("2024-01-01", periods=60))
    y = pd.DataFrame({"y": 2 * x.x + 3 * (x.c == "b") + 0.1 * x.index})
    found = assess(DummyRegressor().fit, x, y, False, plan_test(x, y, False, x, 0))
    assert_allclose(found.linear, found.actual, atol=1e-4)
    (verdict,) = verdicts(found)
    assert "no better than the average" in verdict.headline
    assert "prefer it" in verdict.sentences[0]


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    y, noise = rng.normal(size=(200, 1)), rng.normal(size=(200, 1))
    (verdict,) = verdicts(Assessment(pd.DataFrame(y), y + noise / 4, y - noise / 4, None, ""))
    measures = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    shown = [float(score[1]) for score in verdict.scores]
    assert_allclose(shown, [measure(y, y + noise / 4) for measure in measures], rtol=5e-3)

    classes, p = np.array(["a", "b", "c"]), rng.dirichlet([1, 1, 1], 200)
    picked = classes[p.argmax(axis=1)]
    y = np.where(rng.random(200) < 0.3, "a", picked)
    (verdict,) = verdicts(Assessment(pd.DataFrame(y), p, p[::-1], classes, ""))
    accuracies = metrics.accuracy_score(y, picked), metrics.balanced_accuracy_score(y, picked)
    expected = [f"{share:.1%}" for share in accuracies] + [f"{metrics.log_loss(y, p):.3f}"]
    assert [score[1] for score in verdict.scores] == expected
    assert verdict.sentences[0].startswith("It does better")


def test_no_winner_is_named_for_a_trifle_or_by_chance():
    y, noise, other = np.random.default_rng(0).normal(size=(3, 200, 1))
    for ours, linear in (noise, 1.005 * noise), (1e-12 * noise, 1e-8 * noise), (noise, other):
        (verdict,) = verdicts(Assessment(pd.DataFrame(y), y + ours, y + linear, None, ""))
        assert "no clear difference" in verdict.sentences[0]


class Page(HTMLParser):
    def __init__(self, x, y, classify=False):
        super().__init__()
        kind = bpxp.MLPClassifier if classify else bpxp.MLPRegressor

        def fit(x, y):
            return kind(hidden_layer_sizes=3, solver="adam", early_stopping=True).fit(x, y)

        found = assess(fit, x, y, classify, plan_test(x, y, classify, x, 0, folds=2))
        model = fit(x, y.iloc[:, 0] if classify else y)
        self.tags, self.links, self.texts = [], [], {}
        self.feed(report.render(model, x, y, found, HOSTILE, [("File", HOSTILE)], HOSTILE))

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
        "Learning curves",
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


def test_replicates_stay_on_one_side_of_a_split():
    x, y = pd.DataFrame({"x": np.arange(60) // 3 + 0.5}), pd.DataFrame({"y": np.arange(60.0)})
    for learn, held in plan_test(x, y, False, x, 0).splits:
        assert set(x.x[learn]).isdisjoint(x.x[held])


def test_a_forecast_learns_nothing_from_its_own_date():
    x = pd.DataFrame({"day": pd.date_range("2024", periods=13).repeat(7)[::-1]})
    y = pd.DataFrame({"y": np.arange(91.0)})
    trial = plan_test(x, y, False, x, 0, time_order=True)
    assert [x.day[a].max() < x.day[b].min() for a, b in trial.splits] == [True] * 5
    assert not trial.caution
    assert "--time-order" in plan_test(x, y, False, x, 0).caution
