"""scikit-learn's own tests of its MLP, from its installed package, with the import swapped."""

import re
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import sklearn
from sklearn.neural_network import MLPRegressor as Theirs

import bpxp


@pytest.mark.skipif(not sklearn.__version__.startswith("1.9."), reason="counted for 1.9")
def test_most_of_scikit_learns_own_tests_pass(tmp_path):
    source = (files("sklearn.neural_network.tests") / "test_mlp.py").read_text("utf-8")
    swapped = source.replace("from sklearn.neural_network import MLP", "from bpxp import MLP")
    assert swapped != source
    (tmp_path / "test_mlp.py").write_text(swapped, "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", "sklearn.conftest"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert int(re.search(r"(\d+) passed", report)[1]) >= 44, report


def test_passing_scikit_learns_default_values_changes_nothing():
    x = np.random.default_rng(0).normal(size=(30, 2))
    y = np.sin(2 * x[:, 0]) + x[:, 1]
    theirs = Theirs().get_params()
    for name in ("hidden_layer_sizes", "activation", "solver", "random_state"):  # real choices
        del theirs[name]
    found = bpxp.MLPRegressor(**theirs).fit(x, y).predict(x)
    np.testing.assert_array_equal(found, bpxp.MLPRegressor().fit(x, y).predict(x))
