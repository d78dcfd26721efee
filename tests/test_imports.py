"""The layering of the package: imports run down this list only."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bpxp

LEVELS = [
    ["__main__", "cli", "report", "plot"],
    ["formats"],
    ["explore", "forecast"],
    ["estimators", "matlab"],
    ["evaluation"],
    ["fitted"],
    ["network"],
    ["training"],
    ["data"],
    ["nn", "optim", "jit"],
    ["backend", "common"],
]
LEVEL = {name: i for i, names in enumerate(LEVELS) for name in names}
ROOT = Path(bpxp.__file__).parent
FILES = sorted(
    str(path.relative_to(ROOT)) for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"
)


def imported(file):
    for node in ast.walk(ast.parse((ROOT / file).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "write imports in full"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "import_module":
            yield getattr(node.args[0], "value", "")


@pytest.mark.parametrize("file", FILES)
def test_imports_run_downwards(file):
    own = Path(file).parts[0].removesuffix(".py")
    for name in map(str, imported(file)):
        library, part, *_ = [*name.split("."), ""]
        if library == "bpxp" and part not in (own, "__version__", ""):
            level = LEVEL.get(part, 0.5)  # the public names are for the top level alone
            assert level > LEVEL[own] or level == LEVEL[own] == 0, name
        if own == "fitted" and file != "fitted/methods.py":
            assert library not in ("sklearn", "pandas", "scipy"), name
        if library in ("cupy", "cupyx", "cupy_backends", "llvmlite", "cuda", "nvmath"):
            assert own in ("backend", "jit"), name
        if own in ("nn", "optim"):
            assert library in ("bpxp", *sys.stdlib_module_names), name


def test_importing_and_training_load_nothing_heavy():
    script = """
import sys, bpxp
assert "llvmlite" not in sys.modules
bpxp.Network([1, 1]).train(([0, 1], [0, 1]))
print(*{"sklearn", "pandas", "matplotlib", "cupy", "scipy", "torch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_without_llvmlite_everything_runs_on_plain_numpy():
    script = """
import sys
sys.modules["llvmlite"] = None
import numpy as np, pytest, bpxp
x = np.random.default_rng(0).random((60_000, 2))
model = bpxp.MLPRegressor(hidden_layer_sizes=(80, 60)).partial_fit(x[:99], x[:99, 0])
assert np.allclose(model.describe().predict(x).ravel(), model.predict(x))
assert not bpxp.Network([2, 1]).engine.compiled
with pytest.raises(ValueError, match="install llvmlite"):
    bpxp.Network([2, 1], jit=True)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
