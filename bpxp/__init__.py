"""Back-propagation networks, written once against the Array API and compiled for speed."""

from bpxp.dataset import Dataset
from bpxp.history import History, Stop
from bpxp.network import Network
from bpxp.nn.activations import Activation
from bpxp.nn.initialisers import NguyenWidrow
from bpxp.nn.losses import Huber, Quantile
from bpxp.optim.schedules import Cosine, Step
from bpxp.optim.stochastic import SGD, Adam

__version__ = "0.1.0"
__all__ = [
    "SGD",
    "Activation",
    "Adam",
    "Cosine",
    "Dataset",
    "History",
    "Huber",
    "Network",
    "NguyenWidrow",
    "Quantile",
    "Step",
    "Stop",
]
