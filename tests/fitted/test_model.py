"""The fitted model as a value of its own."""

import runpy
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
from numpy.testing import assert_allclose

import bpxp
from bpxp.fitted import describe
from bpxp.fitted.transforms import Transform

X = np.random.default_rng(0).uniform(0.5, 3, (20, 2))


@dataclass(frozen=True)
class Logarithm(Transform):
    shift: np.ndarray

    def value(self, x, xp):
        return xp.log(x + self.shift)

    def slope(self, x, xp):
        return 1 / (x + self.shift)


def test_a_new_transform_needs_no_other_code(tmp_path):
    net, shift = bpxp.Network([2, 4, 1], dtype="float64", jit=False), np.array([1.0, 2.0])
    plain = describe(net)
    inputs = (Logarithm(np.array([1, 0]), shift),)
    model = replace(plain, members=(replace(plain.members[0], inputs=inputs),))
    expected = net.outputs(np.log(X[:, ::-1] + shift))
    assert_allclose(model.predict(X), expected)

    differences = [(model.predict(X + h) - model.predict(X - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(model.gradients(X), np.stack(differences, axis=-1), atol=1e-8)

    bpxp.export(model, tmp_path / "m.py")
    assert_allclose(runpy.run_path(tmp_path / "m.py")["predict"](X), expected[:, 0])


def test_a_saved_estimator_predicts_without_scikit_learn(tmp_path):
    model = bpxp.MLPRegressor(hidden_layer_sizes=2, solver="lm", jit=False).fit(X, X[:, 0])
    bpxp.save(model, tmp_path / "m.bpxp")
    script = """
import sys
from bpxp.formats.model_file import load_fitted
print(load_fitted("m.bpxp").predict([[1.5, 2]]).item())
assert "sklearn" not in sys.modules
"""
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert_allclose(float(found), model.predict([[1.5, 2]]))
