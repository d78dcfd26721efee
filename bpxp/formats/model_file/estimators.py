"""The estimators' tags. Importing this module imports scikit-learn."""

import re
from functools import partial
from typing import Any

import numpy as np

from bpxp.description import Column, Indicators, Scaled
from bpxp.estimators import MLPClassifier, MLPRegressor
from bpxp.estimators.group import Group
from bpxp.estimators.inputs import soft_clip
from bpxp.estimators.recipes import Recipe
from bpxp.estimators.tally import Tally
from bpxp.formats.model_file.shapes import check_description
from bpxp.formats.model_file.tree import Kind, Reader, record

_FITTED = re.compile(r"[a-z]\w*_")  # scikit-learn's convention


def _parts(estimator: Any) -> dict[str, Any]:
    parameters = estimator.get_params(deep=False)
    del parameters["backend"], parameters["jit"]  # those are for load to say
    fitted = {name: value for name, value in vars(estimator).items() if _FITTED.fullmatch(name)}
    return {"parameters": parameters, "fitted": fitted}


def _build(cls: type, reader: Reader, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
    estimator = cls(**parameters, backend=reader.place["backend"], jit=reader.place["jit"])
    if not all(map(_FITTED.fullmatch, fitted)):
        raise ValueError("it has attributes that no estimator has")
    vars(estimator).update(fitted)
    if fitted:
        check_description(estimator.describe())
    return estimator


def _random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    if not 0 <= state[2] <= len(state[1]) == 624:
        raise ValueError("its random state is out of range")
    generator.set_state(state)
    return generator


KINDS = {
    "mlp_regressor": Kind(MLPRegressor, _parts, partial(_build, MLPRegressor), needs_reader=True),
    "mlp_classifier": Kind(
        MLPClassifier, _parts, partial(_build, MLPClassifier), needs_reader=True
    ),
    "random_state": Kind(np.random.RandomState, lambda r: {"state": r.get_state()}, _random_state),
    "soft_clip": Kind(soft_clip, lambda function: {}, lambda: soft_clip),
    "column": record(Column),
    "scaled": record(Scaled),
    "indicators": record(Indicators),
    "group": record(Group),
    "recipe": record(Recipe),
    "tally": record(Tally),
}
