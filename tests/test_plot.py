"""Each plot draws the right numbers on the axes that it is given."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import bpxp
from bpxp import plot

X = np.linspace(-1, 1, 40)[:, None]


@pytest.fixture
def ax():
    return Figure().subplots()


def texts(items):
    return [item.get_text() for item in items]


def test_learning_curves_of_a_network_and_an_estimator(ax):
    net = bpxp.Network([1, 3, 1], output="linear", jit=False)
    with pytest.raises(ValueError, match="trained"):
        plot.learning_curves(net, ax=ax)
    history = net.train((X, X), bpxp.SGD(0.1), epochs=9, validation=(X, X / 2))
    assert plot.learning_curves(net, ax=ax) is ax
    training, validation, best = ax.lines
    assert_allclose(training.get_xydata().T, [np.arange(1, 10), history.loss])
    assert_allclose(validation.get_ydata(), history.validation_loss)
    assert best.get_xdata()[0] == history.best_epoch

    model = bpxp.MLPRegressor(hidden_layer_sizes=3).fit(X, X[:, 0] ** 2)
    assert_allclose(plot.learning_curves(model, ax=ax).lines[3].get_ydata(), model.loss_curve_)


def test_predictions_and_errors(ax):
    plot.predicted_vs_actual([1, 2, 3], [[1.5], [2], [5]], ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[1, 1.5], [2, 2], [3, 5]])
    assert ax.get_xlim() == ax.get_ylim()
    bars = plot.error_histogram([1, 2, 3], [1, 2, 5], ax=ax).patches
    filled = [(bar.get_center()[0], bar.get_height()) for bar in bars if bar.get_height()]
    assert_allclose(filled, [(-2, 1), (0, 2)], atol=0.25)
    with pytest.raises(ValueError, match="one length"):
        plot.error_histogram([1, 2, 3], [1, 2], ax=ax)


def test_the_fitted_curve_is_the_models(ax):
    x, y = pd.DataFrame({"dose": X[:, 0]}), pd.Series(X[:, 0] ** 2, name="effect")
    model = bpxp.MLPRegressor(hidden_layer_sizes=3).fit(x, y)
    grid, curve = plot.fitted_curve(model, x, y, ax=ax).lines[1].get_data()
    assert_allclose(curve, model.predict(pd.DataFrame({"dose": grid})))
    assert (grid[0], grid[-1], ax.get_xlabel(), ax.get_ylabel()) == (-1, 1, "dose", "effect")


@pytest.mark.parametrize("labels", [("a", "b"), (False, True), (2, 10)])
def test_the_confusion_matrix_has_actual_classes_in_rows(ax, labels):
    a, b = labels
    plot.confusion_matrix([a, a, a, b], [a, b, b, b], ax=ax)
    cells = {text.get_position()[::-1]: text.get_text() for text in ax.texts}
    assert cells == {(0, 0): "1", (0, 1): "2", (1, 0): "0", (1, 1): "1"}
    assert texts(ax.get_yticklabels()) == [str(a), str(b)]


def test_roc_areas_equal_scikit_learns(ax):
    rng = np.random.default_rng(0)
    actual, p = rng.choice(["a", "b"], 50), rng.dirichlet([1, 1, 1], 50)
    legend = plot.roc_curves(actual, p, ["a", "b", "absent"], ax=ax).get_legend()
    expected = {f"“{c}”: {roc_auc_score(actual == c, p[:, j]):.3f}" for j, c in enumerate("ab")}
    assert set(texts(legend.texts)) == expected


def test_the_inputs_that_matter_most_come_first(ax):
    plot.input_importance({"a": 0.1, "b": 0.6, "c": 0.3}, most=2, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == [0.6, 0.3]
    assert texts(ax.get_yticklabels()) == ["b", "c"]
    assert ax.yaxis_inverted()


def test_without_axes_a_plot_makes_its_own():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    ax = bpxp.plot.predicted_vs_actual([1, 2], [1, 2])
    assert ax is plt.gca()
    plt.close(ax.figure)


@pytest.fixture(scope="module")
def surface():
    x = pd.DataFrame(np.random.default_rng(0).random((20, 3)), columns=["a", "b", "c"])
    return bpxp.MLPRegressor().fit(x, x.a**2 - x.b + x.c + np.sin(99 * x.c) / 1e3), x


def test_effects_and_contours_are_slices_of_the_truth(surface):
    model, x = surface
    (ax,) = bpxp.plot.effects(model, inputs="a", at={"b": 0.5, "c": 0}, figure=Figure())
    a, y = ax.lines[0].get_data()
    assert_allclose(y, a**2 - 0.5, atol=0.01)
    assert ax.collections  # the band

    ax = bpxp.plot.contour(model, "b", "a", at={"c": 0}, ax=Figure().subplots())
    assert_allclose(np.sort(ax.lines[0].get_xdata()), np.sort(x.b))
    assert ax.collections[0].zmax == pytest.approx(x.a.max() ** 2 - x.b.min(), abs=0.01)


def test_a_decision_boundary_and_a_diagram_show_the_weights():
    net = bpxp.Network([2, 2], dtype="float64")
    net.weights = [[[0, 1, 0], [0, 0, 1]]]  # the first class if x1 > x2
    x = np.random.default_rng(0).normal(size=(30, 2))
    ax = bpxp.plot.decision_boundary(net, x, x.argmax(axis=1), ax=Figure().subplots())
    region = ax.collections[0].get_paths()[0]
    assert region.contains_points([(0.5, 0.3), (0.3, 0.5)]).tolist() == [True, False]
    corners = bpxp.plot.decision_boundary(net, np.eye(2), [0, 1], ax=Figure().subplots())
    assert_allclose(corners.get_xlim(), [-1 / 6, 7 / 6])
    texts = [text.get_text() for text in bpxp.plot.network(net, ax=Figure().subplots()).texts]
    assert texts[:4] == ["1.00", "0.00", "0.00", "1.00"]


def test_a_label_falls_back_on_a_font_that_has_its_letters():
    """Matplotlib's own STIX fonts have this one, and its default lacks it."""
    ax = bpxp.plot.predicted_vs_actual([1, 2, 4], [2, 4, 8], name="⌓", ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())  # which would warn of a missing glyph
    assert len(ax.xaxis.label.get_fontfamily()) == 2
    assert "Fit: 2 x" in ax.get_legend().get_texts()[0].get_text()
