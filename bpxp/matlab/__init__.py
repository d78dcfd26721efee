"""MATLAB's shallow networks: its conventions, over bpxp's own optimisers and loop."""

from bpxp.matlab.constructors import fitnet, load, newff, patternnet
from bpxp.matlab.net import Net
from bpxp.matlab.training import Record

__all__ = ["Net", "Record", "fitnet", "load", "newff", "patternnet"]
