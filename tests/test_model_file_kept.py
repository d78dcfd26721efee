"""Files of format 1, which every later release must open. Each holds its own right answers.

`python tests/test_model_file_kept.py` writes those that are missing. Never replace one that a
release has shipped with: add another.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bpxp
from bpxp.formats.model_file import summary

FOLDER = Path(__file__).parent / "data" / "format1"
T = np.arange(24.0)
X = np.column_stack([np.sin(T), np.cos(3 * T)])
Y = X[:, 0] * X[:, 1]
TABLE = pd.DataFrame(
    {"温度": np.where(T == 3, np.nan, 300 + X[:, 0]), "kind": ["a", "=b", None] * 8}
)
LABELS = np.array(["low", "mid", "高"])[np.digitize(X[:, 0], [-0.5, 0.5])]


def train(net, **options):
    adam = bpxp.Adam(0.05, schedule="cosine")
    net.train((X, Y), adam, 6 - net.epoch, 8, dropout=0.1, validation=(X[:5], Y[:5]), **options)
    return net


def network():
    """A checkpoint from the middle of a run, whose answers are those at the end of it."""
    copies = []
    net = bpxp.Network([2, 3, 1], n_networks=2, dtype="float64", jit=False)
    train(net, callback=lambda net: copies.append(net.to("numpy", jit=False)))
    return copies[2]


MODELS = {
    "network": (network, lambda net: train(net).predict(X)),
    "regressor": (
        lambda: bpxp.MLPRegressor(hidden_layer_sizes=(2,), n_networks=2, solver="adam").fit(
            TABLE, Y
        ),
        lambda model: np.array([model.predict(TABLE), *model.predict_interval(TABLE, 0.5)]),
    ),
    "classifier": (
        lambda: bpxp.MLPClassifier((2,), solver="bayesian_lm").fit(TABLE, LABELS),
        lambda model: model.predict_proba(TABLE)[:, model.classes_ == "高"],
    ),
    "fitnet": (
        lambda: bpxp.matlab.fitnet(2, seed=1).fit(X, Y, epochs=3),
        lambda net: np.r_[
            net.predict(X), net.record_.perf, net.revert().getwb(), net.init().getwb()
        ],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_file_of_format_1_still_gives_its_answers(name):
    path = FOLDER / f"{name}.bpxp"
    assert summary(path)["format"] == 1
    answers = MODELS[name][1](bpxp.load(path, jit=False))
    np.testing.assert_allclose(answers, summary(path)["metadata"], rtol=1e-6, atol=1e-9)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, (make, answer) in MODELS.items():
        if not (path := FOLDER / f"{name}.bpxp").exists():
            bpxp.save(make(), path, metadata=answer(make()).tolist())
