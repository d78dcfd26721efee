"""Back-propagation networks, written once against the Array API and compiled for speed."""

from bpxp.dataset import Dataset
from bpxp.history import History, Stop
from bpxp.network import Network
from bpxp.nn.activations import Activation
from bpxp.nn.initialisers import NguyenWidrow
from bpxp.nn.losses import Huber, Quantile
from bpxp.optim.adaptive import AdaptiveGD
from bpxp.optim.lbfgs import LBFGS
from bpxp.optim.levenberg_marquardt import BayesianLM, LevenbergMarquardt
from bpxp.optim.rprop import Rprop
from bpxp.optim.scg import SCG
from bpxp.optim.schedules import Cosine, Step
from bpxp.optim.stochastic import SGD, Adam

__version__ = "0.1.0"
__all__ = [
    "LBFGS",
    "SCG",
    "SGD",
    "Activation",
    "Adam",
    "AdaptiveGD",
    "BayesianLM",
    "Cosine",
    "Dataset",
    "History",
    "Huber",
    "LevenbergMarquardt",
    "Network",
    "NguyenWidrow",
    "Quantile",
    "Rprop",
    "Step",
    "Stop",
]
