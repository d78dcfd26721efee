"""Machine code that is still alive when Python ends."""

import subprocess
import sys

# Numba hooks llvmlite's lock like this, and its hooks stop working as its modules are cleared.
SCRIPT = """
import sys, llvmlite.binding as llvm, bpxp

def hook(finalizing=sys.is_finalizing):
    assert not finalizing()

llvm.ffi.register_lock_callback(hook, hook)
net = bpxp.Network([1, 3, 1], jit=True)
net.predict([1.0])
"""


def test_llvm_is_not_called_while_python_shuts_down():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
