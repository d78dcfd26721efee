"""`optimize` and `suggest`, on models whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.optimize import differential_evolution
from scipy.spatial.distance import cdist, pdist

import bpxp
from bpxp.explore.experiments import _log_improvement

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def process():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"temp": rng.uniform(40, 80, 36), "flow rate": rng.uniform(1, 9, 36)})
    x["catalyst"], x["stirred"] = rng.choice(["Pd", "Pt"], 36), rng.integers(0, 2, 36)
    gain = 90 - (x.temp - 62) ** 2 / 20 - (x["flow rate"] - 4.3) ** 2 + 3 * (x.catalyst == "Pt")
    y = pd.DataFrame({"yield": gain + x.stirred, "cost": x.temp + 2 * x["flow rate"]})
    return bpxp.MLPRegressor().fit(x, y + rng.normal(0, 0.01, y.shape)), x


@pytest.mark.parametrize(
    ("asked", "temp", "flow"),
    [
        ({}, 62, 4.3),
        ({"bounds": {"TEMP": (None, 55)}}, 55, 4.3),
        ({"fixed": {"temp": 50}, "whole": ["flow rate"]}, 50, 4),
        ({"bounds": {"flow rate": [1, 2, 5]}}, 62, 5),
        # By Lagrange: (temp - 62) / 10 = flow - 4.3, on the line temp + 2 flow = 58.6.
        ({"subject_to": {"cost": (None, 58.6)}}, 52, 3.3),
        ({"target": {"cost": 58.6}}, 52, 3.3),
        ({"constraints": ["temp <= 58.6 - 2 * flow rate"]}, 52, 3.3),
        ({"constraints": "temp + 2*flow rate = 58.6"}, 52, 3.3),
    ],
    ids=str,
)
def test_the_optimum_is_the_true_one(process, asked, temp, flow):
    best = bpxp.optimize(process[0], maximize="yield", **asked)
    expected = {"temp": temp, "flow rate": flow, "catalyst": "Pt", "stirred": 1}
    assert best.inputs == pytest.approx(expected, abs=0.05)
    assert_allclose(process[0].predict(pd.DataFrame([best.inputs]))[0], [*best.outputs.values()])
    low, high = best.intervals["yield"]
    assert low < 94 - (temp - 62) ** 2 / 20 - (flow - 4.3) ** 2 < high
    assert ("temp" in best.on_bounds) == (temp == 55)


def test_it_says_when_the_answer_is_far_from_the_data_or_short_of_its_target(process):
    best = bpxp.optimize(process[0], target={"cost": 500}, bounds={"temp": (40, 120)})
    assert best.far_from_data
    assert "out of reach" in str(best)
    assert "outside the training range of temp" in str(best)
    assert bpxp.optimize(process[0], target={"cost": 70}).outputs["cost"] == pytest.approx(70)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"subject_to": {"cost": (None, 10)}}, "cost <= 10: the nearest is 4"),
        (
            {"subject_to": {"cost": (None, 50), "yield": (93, None)}},
            "No setting.*(cost|yield).*(cost|yield)",
        ),
        ({"constraints": ["temp + flow rate = 5"]}, r"keeps temp \+ flow rate = 5"),
        ({"constraints": ["temp * flow rate = 5"]}, "cannot be read"),
        ({"bounds": {"tmep": (1, 2)}}, "did you mean 'temp'"),
        ({"bounds": {"temp": (70, 50)}}, "lower first"),
        ({"fixed": {"catalyst": "Au"}}, r"\['Pd', 'Pt'\]"),
        ({"minimize": "yield"}, "both"),
    ],
)
def test_an_impossible_request_names_its_cause(process, asked, message):
    with pytest.raises(ValueError, match=message):
        bpxp.optimize(process[0], maximize="yield", **asked)


def test_the_front_lies_on_the_true_trade_off(process):
    best = bpxp.optimize(process[0], "yield", "cost", bounds={"flow rate": (1, 9)})
    temp, flow = np.array([[*each.inputs.values()][:2] for each in best.front]).T
    assert len(temp) >= 12
    assert_allclose(((temp - 62) / 10 + 4.3)[temp > 42], flow[temp > 42], atol=0.05)
    assert (np.diff([each.outputs["cost"] for each in best.front]) > 0).all()


@pytest.mark.parametrize("rows", [25, 700])
def test_a_mixture_goes_on_summing_to_one_unasked(rows):
    x = np.random.default_rng(0).dirichlet([1, 1, 1], rows)
    model = bpxp.MLPRegressor(**({"n_networks": 2} if rows > 99 else {}))
    model.fit(x, x[:, 0] + 4 * x[:, 0] * x[:, 1])
    best = bpxp.optimize(model, maximize=True)
    assert sum(best.inputs.values()) == pytest.approx(1)
    assert best.inputs["x0"] == pytest.approx(0.625, abs=0.08)
    assert "x0 + x1 + x2 = 1" in str(best)
    assert_allclose(bpxp.suggest(model, 3).sum(axis=1), 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_rugged_network_is_searched_as_well_as_by_differential_evolution(seed):
    net = bpxp.Network([4, 20, 20, 1], "tanh", seed=seed, dtype="float64", jit=False)
    net.weights = [3 * layer for layer in net.weights]
    peer = differential_evolution(
        lambda v: net.predict(v.T).ravel(),
        [(-2, 2)] * 4,
        rng=0,
        vectorized=True,
        updating="deferred",
    )
    assert bpxp.optimize(net, minimize=True, bounds=[(-2, 2)] * 4).outputs["y1"] < peer.fun + 1e-3
    with pytest.raises(ValueError, match="keeps no range"):
        bpxp.optimize(net, minimize=True)


def test_a_rounded_mixture_is_kept_beside_a_cap_and_by_a_compressed_model():
    exact = np.random.default_rng(0).dirichlet([2] * 3, 30)
    x = pd.DataFrame(exact.round(2), columns=["T", "t", "c"])
    model = bpxp.MLPRegressor().fit(x, exact @ [10, 5, 2] + np.sin(6 * exact[:, 1]))
    for each in model, bpxp.compress(model, x, model.describe().n_weights - 1):
        best = bpxp.optimize(each, True, constraints="T <= 0.4")
        assert best.inputs["T"] == pytest.approx(0.4)
        assert sum(best.inputs.values()) == pytest.approx(1)
    with pytest.raises(ValueError, match=r"independent inputs, but T \+ t \+ c = 1"):
        bpxp.sensitivity(model)


def test_whole_numbers_with_a_fixed_sum():
    names = list("abcde")
    asked = {"bounds": dict.fromkeys(names, (0, 400)), "whole": names}
    x = bpxp.suggest(None, 35, constraints="a + b + c + d + e = 1000", **asked)
    assert (x.sum(axis=1) == 1000).all()
    top = np.array([150, 250, 210, 190, 200])
    model = bpxp.MLPRegressor().fit(x, np.square(x - top).sum(axis=1))
    assert [*bpxp.optimize(model, minimize=True, **asked).inputs.values()] == top.tolist()


def test_a_matlab_net_and_a_class_can_be_optimised():
    x = np.linspace(0, 10, 60)[:, None]
    net = bpxp.matlab.fitnet(3, jit=False).fit(x, (x[:, 0] - 3) ** 2)
    assert [*bpxp.optimize(net, minimize=True, X=x).inputs.values()] == pytest.approx([3], abs=0.1)
    model = bpxp.MLPClassifier().fit(x, np.where(abs(x[:, 0] - 5) < 2, "good", "bad"))
    assert 3.5 < bpxp.optimize(model, maximize="good").inputs["x0"] < 6.5


@pytest.mark.parametrize("z", [-30, -3, 0, 0.5, 6])
def test_the_expected_improvement_equals_its_integral(z):
    shift = min(z, 0) ** 2 / 2
    area = integrate.quad(lambda u: u * np.exp(shift + stats.norm.logpdf(u - z)), 0, 20)[0]
    assert _log_improvement(np.array(float(z))) == pytest.approx(np.log(area) - shift, rel=1e-6)


def test_suggested_runs_find_the_deeper_of_two_valleys():
    def f(x):
        return (6 * x[:, 0] - 2) ** 2 * np.sin(12 * x[:, 0] - 4)

    x = np.linspace(0, 0.6, 8)[:, None]
    for _ in range(9):
        x = np.vstack(
            [x, bpxp.suggest(bpxp.MLPRegressor().fit(x, f(x)), minimize=True, bounds=[(0, 1)])]
        )
    assert f(x).min() < -6.0


def test_suggested_runs_are_new_distinct_and_within_limits(process):
    model, x = process
    runs = bpxp.suggest(model, 5, "yield", subject_to={"cost": (None, 60)})
    assert model.predict(runs)[:, 1].max() < 60.5
    assert len(pd.concat([x, runs]).drop_duplicates()) == 41


def test_with_no_goal_it_goes_where_there_are_no_runs():
    x = np.random.default_rng(0).random((60, 2))
    x = x[x.min(axis=1) < 0.5][:35]
    runs = bpxp.suggest(bpxp.MLPRegressor().fit(x, np.sin(5 * x[:, 0]) * np.cos(4 * x[:, 1])), 4)
    assert runs[0].min() > 0.7
    assert min(pdist(runs).min(), cdist(runs, x).min()) > 0.05


def test_a_first_design():
    design = bpxp.suggest(None, 10, bounds={"a": (0, 10), "b": (5, 6), "kind": ["p", "q"]})
    assert sorted(design.a.astype(int)) == list(range(10))
    assert design.kind.value_counts().tolist() == [5, 5]
    mixture = bpxp.suggest(
        None, 8, bounds=dict.fromkeys("abc", (0, 1)), constraints="a + b + c = 1"
    )
    assert_allclose(mixture.sum(axis=1), 1)
    assert pdist(mixture).min() > 0.2
    with pytest.raises(ValueError, match="Only 4 runs"):
        bpxp.suggest(None, 5, bounds={"a": (0, 1), "b": (0, 1)}, whole=["a", "b"])


def test_an_optimum_of_pure_noise_says_so(process):
    rng = np.random.default_rng(1)
    noise = bpxp.MLPRegressor().fit(rng.random((25, 3)), rng.normal(50, 2, 25))
    assert "predicts y no better than its average" in str(bpxp.optimize(noise, maximize="y"))
    assert "no better" not in str(bpxp.optimize(process[0], maximize="yield"))


def test_so_does_one_of_several_targets_that_were_fitted_apart():
    rng = np.random.default_rng(1)
    x, noise = rng.random((25, 3)), rng.normal(50, 2, 25)
    model = bpxp.MLPRegressor().fit(x, np.column_stack([[np.nan, *x[1:, 0]], noise]))
    assert "predicts y1 no better than its average" in str(bpxp.optimize(model, maximize="y1"))
