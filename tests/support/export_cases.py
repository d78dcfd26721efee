"""The models that every export is tried on, each with its rows and the right answers."""

import datetime
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import bpxp
from bpxp.fitted import Column, FittedModel, Member, Schema, describe
from bpxp.fitted.transforms import Indicators, Rescaled, Scaled, to_probabilities
from bpxp.nn.activations import ACTIVATIONS
from bpxp.nn.architecture import build_model
from bpxp.nn.tasks import Classes, Values

# Text that would break out of a string, comment, formula or pattern in one format or another.
AWKWARD = [
    "温度 °C",
    "=1+1",
    'it\'s "x" */ 50% \\n',
    "a*",
    "ab",
    "AB",
    "Ελλάς Москва 한글",
    "??/ $x_1^2$ {#&~} \\input{x}",
    "\"\"\"''' ]] ... $name",
    "two\nlines\x07 _x0041_",
]


class Case(NamedTuple):
    model: Any
    rows: list[list[Any]]  # None is a blank
    answers: np.ndarray  # (rows, outputs)
    labels: list[Any] | None = None
    tolerance: float = 1e-11

    @property
    def columns(self):
        return describe(self.model).columns

    def numbers(self):
        """The rows with NaN for a blank number, days for a date and "" for blank text."""

        def number(value, column):
            if column.kind == "category":
                return "" if value is None else value
            if isinstance(value, datetime.date):
                return float((value - datetime.date(1970, 1, 1)).days)
            return np.nan if value is None else value

        return [list(map(number, row, self.columns, strict=False)) for row in self.rows]

    def check(self, answers, labels=None):
        answers = np.reshape(np.array(answers, float), self.answers.shape)
        slack = self.tolerance * np.nanmax(np.abs(self.answers))
        np.testing.assert_allclose(answers, self.answers, rtol=0, atol=slack)
        assert self.labels == (labels if labels is None else list(labels))


def of_network(net, scale=1.0, tolerance=1e-11):
    x = scale * np.random.default_rng(1).normal(size=(6, net.sizes[0]))
    labels = net.predict(x).tolist() if net.model.output.name == "softmax" else None
    return Case(net, x.tolist(), net.outputs(x).astype(float), labels, tolerance)


def every_activation():
    names = sorted({f.name for f in ACTIVATIONS.values()})
    sizes = [3, *[4] * len(names), 2]
    return of_network(
        bpxp.Network(sizes, names, "linear", dtype="float64", n_networks=3, jit=False)
    )


def single_precision():
    return of_network(bpxp.Network([4, 5, 3], "silu", n_networks=2, jit=False), tolerance=1e-5)


def arctangent():
    own = bpxp.Activation(lambda z, xp: xp.atan(z), lambda z, a, xp: 1 / (1 + z * z))
    return of_network(bpxp.Network([2, 3, 1], own, jit=False), tolerance=1e-5)


def huge_logits():
    net = bpxp.Network([2, 6, 6, 3], ["silu", "relu"], dtype="float64", jit=False)
    return of_network(net, scale=1e6)


def huge_sigmoids():
    return of_network(bpxp.Network([1, 4, 2], "silu", "sigmoid", dtype="float64", jit=False), 1e6)


def every_operation():
    """An activation of the user's own, with all that the formats share."""

    def value(z, xp):
        size = xp.abs(z) + 0.5
        waves = xp.sin(z) - (xp.cos(z) - xp.tan(z / 9)) + xp.sinh(z / 3) / xp.cosh(-z)
        growth = xp.log(size) * xp.log1p(size) - xp.expm1(-(z**2)) + size**-1.5 + (-z) ** 3 / 50
        steps = xp.floor(z) - xp.ceil(3 * z) + z % 0.7 + xp.sign(z) + xp.clip(z, -0.5, 0.4)
        truths = ((z >= 0.1) & (z <= 1)) | ~(z != 0.3) | ((z > -1) ^ (z < -0.2))
        casts = xp.astype(truths, z.dtype) + xp.astype(xp.astype(2 * z, xp.int32), z.dtype)
        return waves + xp.sqrt(size) * growth - steps + casts + xp.logaddexp(z, -2.0)

    own = bpxp.Activation(value, lambda z, a, xp: 1.0, "*/ odd")
    return of_network(bpxp.Network([2, 7, 1], own, dtype="float64", jit=False))


@dataclass(frozen=True)
class Wave(Scaled):
    """A transform that no export has heard of."""

    speed: np.ndarray

    def value(self, x, xp):
        z = super().value(x, xp)
        return xp.cos(self.speed * z) / xp.sqrt(1 + z * z)


def mixed(output, classes=None):
    """Text, dates, blanks, a huge offset, and two shapes of network; worked out here by hand."""
    rng, n = np.random.default_rng(2), 1 if classes is None or len(classes) == 2 else len(classes)
    columns = (
        Column(AWKWARD[0]),
        Column(AWKWARD[1], "category", tuple(AWKWARD)),
        Column(AWKWARD[2], "date"),
        Column(AWKWARD[7], "category", (3, 10)),
        Column(AWKWARD[9]),
    )
    rows = [
        [1e9 + i / 4, text, datetime.date(2024, 1 + i, 5), (3, 10, 7)[i % 3], rng.normal()]
        for i, text in enumerate([*AWKWARD, "never seen", None])
    ]
    rows[1][0] = rows[2][2] = rows[3][3] = None

    centre, scale, fill = np.array([[1e9, 19900, 0], [2, 90, 1], [1e9 + 1, 19800, 0]])
    plain = Scaled(np.array([0, 2, 4]), centre, scale, fill)
    speeds = np.array([0.5, 3.0])
    waves = Wave(np.array([4, 4]), np.zeros(2), np.full(2, 2.0), None, speeds)
    flags = Indicators(np.array([1] * 11 + [3, 3, 0]), np.array([*range(10), -1, 0, 1, -1.0]))
    models = (
        build_model([19, 5, n], "tanh", output, None),
        build_model([3, n], "tanh", output, None),
    )
    weights = rng.normal(size=(2, models[0].n_weights)), rng.normal(size=(1, models[1].n_weights))
    members = (
        Member((plain, flags, waves), models[0], weights[0], np.array([0.5, 0.3])),
        Member((plain,), models[1], weights[1], np.array([0.2])),
    )
    offset, gain = (0.0, 1.0) if classes else (100.0, -7.0)
    schema = Schema(columns, np.full((5, 2), np.nan), True, np.ones(5, bool))
    scaling, task = Rescaled(np.arange(1), np.full(1, offset), np.full(1, gain)), Values()
    if classes:
        scaling, task = to_probabilities(len(classes)), Classes(np.array(classes))
    model = FittedModel(schema, members, scaling, classes or (AWKWARD[8],), task)

    finish, answers = {"linear": np.positive, "sigmoid": expit, "softmax": softmax}[output], []
    for a, text, date, code, b in rows:
        days = (date - datetime.date(1970, 1, 1)).days if date else 19800
        z = [((a or 1e9 + 1) - 1e9) / 2, (days - 19900) / 90, b]
        marks = [text == known for known in [*AWKWARD, None]] + [code == 3, code == 10, a is None]
        u = [1, *z, *marks, *np.cos(speeds * b / 2) / np.hypot(1, b / 2)]
        y = 0.2 * finish(weights[1].reshape(n, 4) @ [1, *z])
        for share, w in zip([0.5, 0.3], weights[0], strict=True):
            y += share * finish(w[100:].reshape(n, 6) @ [1, *np.tanh(w[:100].reshape(5, 20) @ u)])
        answers.append([1 - y[0], y[0]] if output == "sigmoid" else offset + gain * y)
    labels = classes and [classes[i] for i in np.argmax(answers, axis=1)]
    return Case(model, rows, np.array(answers), labels)


def raw_table(rows=60):
    rng = np.random.default_rng(3)
    size, kind = 1e6 + rng.normal(size=rows), rng.choice(AWKWARD[:5], rows)
    days = [
        datetime.date(2024, 1, 1) + datetime.timedelta(int(d)) for d in rng.integers(0, 99, rows)
    ]
    frame = pd.DataFrame({AWKWARD[0]: size, AWKWARD[1]: kind, AWKWARD[2]: days})
    y = np.sin(size - 1e6) + (kind == "ab")
    frame.iloc[0, 0] = frame.iloc[1, 1] = None
    return frame, y


def estimator(cls, targets, **settings):
    frame, y = raw_table()
    model = cls(hidden_layer_sizes=(5,), n_networks=2, solver="adam", **settings)
    model.fit(frame, targets(y))
    frame = frame.iloc[:8].copy()
    frame.iloc[2, 1] = "never seen"
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    if cls is bpxp.MLPRegressor:
        return Case(model, rows, model.predict(frame).reshape(8, -1), None, 1e-9)
    return Case(model, rows, model.predict_proba(frame), model.predict(frame).tolist(), 1e-9)


def surface(function, kind):
    x = np.random.default_rng(5).uniform(1, 3, (36, 2))
    model = bpxp.MLPRegressor().fit(x[:30], function(*x[:30].T))
    assert model.choices_[0]["surface"] == kind
    return Case(model, x[30:].tolist(), model.predict(x[30:])[:, None], None, 1e-7)


def many_categories():
    rng = np.random.default_rng(6)
    shop = np.arange(420) % 140
    frame = pd.DataFrame({"shop": [f"s{i}" for i in shop], "x": rng.normal(size=420)})
    model = bpxp.MLPRegressor(hidden_layer_sizes=3, solver="adam").fit(frame, shop % 7 + frame.x)
    rows = [["s0", 1.0], ["s139", 0.0], ["s77", None], ["new", 2.0], [None, 1.0]]
    return Case(model, rows, model.predict(pd.DataFrame(rows, columns=frame.columns))[:, None])


def loose_spellings():
    frame = pd.DataFrame(
        {"fuel": ["natural gas ", "Heizöl ", None] * 20, "x": np.linspace(0, 1, 60)}
    )
    y = frame.x + np.arange(60) % 3
    model = bpxp.MLPRegressor(hidden_layer_sizes=3, solver="adam").fit(frame, y)
    typed = [
        "natural gas ",
        "Natural Gas",
        " NATURAL GAS",
        "heizöl",
        "HEIZÖL ",
        "N/A",
        "#N/A",
        " ",
        "Öle",
        "gas",
    ]
    rows = [[text, 0.5] for text in typed]
    answers = model.predict(pd.DataFrame(rows, columns=frame.columns))
    assert len(set(answers.round(9))) == 4  # each category, a blank, and neither
    return Case(model, rows, answers[:, None])


def matlab_net(make, targets):
    x = np.random.default_rng(4).normal(size=(40, 3)) * [1, 0, 50] + 300
    net = make(4, jit=False).fit(x, targets(x), epochs=5)
    y = net.predict(x[:6]).reshape(6, -1)
    classifies = make is bpxp.matlab.patternnet and y.shape[1] > 1
    return Case(net, x[:6].tolist(), y, y.argmax(axis=1).tolist() if classifies else None)


MAKERS = {
    "regressor": lambda: estimator(bpxp.MLPRegressor, lambda y: np.c_[1e4 + y, -y]),
    "classifier": lambda: estimator(
        bpxp.MLPClassifier, lambda y: np.array(AWKWARD[:3])[np.digitize(y, [-0.3, 0.6])]
    ),
    "binary_classifier": lambda: estimator(bpxp.MLPClassifier, lambda y: y > 0.2),
    "kriging": lambda: surface(lambda a, b: np.sin(3 * a) * np.cos(2 * b), "kriging"),
    "quadratic": lambda: surface(lambda a, b: (a - 2) ** 2 - a * b, "quadratic"),
    "power_law": lambda: surface(lambda a, b: a**5 / b * (1 + np.sin(1e4 * a) / 99), "linear"),
    "many_categories": many_categories,
    "loose_spellings": loose_spellings,
    "fitnet": lambda: matlab_net(bpxp.matlab.fitnet, lambda x: 7 * x[:, 0] + x[:, 2]),
    "patternnet": lambda: matlab_net(
        bpxp.matlab.patternnet, lambda x: np.eye(3)[np.digitize(x[:, 0], [299.5, 300.5])]
    ),
    "one_output_patternnet": lambda: matlab_net(bpxp.matlab.patternnet, lambda x: x[:, 0] > 300),
    "every_activation": every_activation,
    "every_operation": every_operation,
    "single_precision": single_precision,
    "arctangent": arctangent,
    "huge_logits": huge_logits,
    "huge_sigmoids": huge_sigmoids,
    "mixed_regressor": lambda: mixed("linear"),
    "mixed_binary": lambda: mixed("sigmoid", (-1, 7)),
    "mixed_classifier": lambda: mixed("softmax", tuple(AWKWARD)),
}


@cache
def case_named(name):
    return MAKERS[name]()


each_case = pytest.mark.parametrize("name", MAKERS)
