"""scikit-learn estimators: `Network`s behind encoding, scaling and automatic choices."""

from bpxp.estimators.classifier import MLPClassifier
from bpxp.estimators.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
