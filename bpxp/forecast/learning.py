"""The one place where a forecaster's networks are trained: by `MLPRegressor`."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bpxp.fitted import FittedModel


@dataclass(frozen=True)
class Learner:
    """The user's wishes for all the networks."""

    layers: tuple[int, ...] | None
    seed: int
    backend: Any
    jit: bool | None

    def fit(
        self,
        x: np.ndarray,
        y: np.ndarray,
        usual_layers: tuple[int, ...],
        groups: np.ndarray | None = None,
        **recipe: Any,
    ) -> FittedModel:
        from sklearn.exceptions import ConvergenceWarning  # a saved forecaster needs none of it

        from bpxp.estimators import MLPRegressor

        estimator = MLPRegressor(
            hidden_layer_sizes=usual_layers if self.layers is None else self.layers,
            outliers="keep",
            random_state=self.seed,
            backend=self.backend,
            jit=self.jit,
            **recipe,
        )
        with warnings.catch_warnings():  # the back-test judges the result
            warnings.simplefilter("ignore", ConvergenceWarning)
            return replace(estimator.fit(x, y, groups=groups).describe(), intervals=None)
