"""A fitted estimator as JSON: all that it holds besides its network."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.estimators.estimators import MonotoneClassifier, MonotoneRegressor
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.multi_output import OBJECTIVES
from monoreg.models.persistence.arguments import pack, unpack
from monoreg.models.persistence.classes import StorableModel

_ESTIMATORS = {each.__name__: each for each in (MonotoneClassifier, MonotoneRegressor)}
# These parameters are code or random states, and only `fit` reads them.
_NOT_SAVED = ("model", "penalty", "trainer", "random_state")


def describe_estimator(estimator: MonotoneEstimator) -> dict[str, Any]:
    """The "estimator" entry of a file's description."""
    check_is_fitted(estimator)
    if type(estimator) not in _ESTIMATORS.values():
        raise InputError(
            f"Cannot save a {type(estimator).__name__}: the file would not hold what the subclass "
            "changes. Save a MonotoneClassifier or a MonotoneRegressor."
        )
    fitted, parameters = estimator.fitted_, estimator.get_params(deep=False)
    entry = {
        "class": type(estimator).__name__,
        "parameters": pack({k: v for k, v in parameters.items() if k not in _NOT_SAVED}),
        "encoding": fitted.encoding.to_json(),
        "named": fitted.named,
        "loss": {"name": fitted.objective.name, **asdict(fitted.objective)},
        "reference": _with_null_for_nan(fitted.reference),
    }
    if fitted.classes is not None:
        entry["classes"] = pack(fitted.classes)
    return entry


def build_estimator(entry: Mapping[str, Any], network: StorableModel) -> MonotoneEstimator:
    """The estimator that `describe_estimator` described, around its loaded network."""
    estimator = _ESTIMATORS[entry["class"]](**unpack(entry["parameters"]))
    loss = dict(entry["loss"])
    objective = OBJECTIVES[loss.pop("name")](**loss)
    encoding = Encoding.from_json(entry["encoding"])
    reference = np.array(entry["reference"], dtype=np.float64)
    classes = entry.get("classes")
    fitted = FittedModel(encoding, objective, network, entry["named"], reference, classes)
    return estimator.set_fitted(fitted)


def _with_null_for_nan(codes: np.ndarray) -> list[list[float | None]]:
    """JSON has no NaN."""
    return [[None if np.isnan(code) else code for code in row] for row in codes.tolist()]
