"""Python runs this as it starts, if its folder is on PYTHONPATH."""

import os
import sys

# The folder of tests is importable for this one import alone.
sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
try:
    import host_cupy
finally:
    del sys.path[0]

host_cupy.install()
