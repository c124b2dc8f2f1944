"""The scores of an estimator on a table's rows, by its loss."""

from typing import Any

import numpy as np
from sklearn import metrics

from monoreg.data.table import Table
from monoreg.models.explain.outputs import read_quietly
from monoreg.models.fitting.objectives import Tweedie


def scores(estimator: Any, table: Table, split: str) -> dict[str, float]:
    """Weighted scores by name, the headline first."""
    (x, y), fitted = table.xy(split), estimator.fitted_
    codes, weights = read_quietly(fitted, x), table.weights(split)
    weight = np.ones(len(x)) if weights is None else weights.to_numpy(float)
    # A model may go on to train on the validation rows. This is from before it does.
    response = estimator.validation_response_ if split == "validation" else fitted.response(codes)
    target = fitted.read_target(y)
    if table.task == "classification":
        found = _of_classes(target, response.reshape(len(x), -1), weight)
    else:
        found = _of_values(fitted.objective, target, response, weight, fitted.exposures(codes))
    return {name: float(value) for name, value in found.items()}


def _of_classes(target: np.ndarray, reaching: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
    """`reaching` holds P(class >= k) for each class but the first."""
    chances = -np.diff(reaching, prepend=1, append=0)
    own = chances[np.arange(len(target)), target.astype(int)]
    found = {
        "accuracy": np.average(chances.argmax(axis=1) == target, weights=weight),
        "log loss": np.average(-np.log(own.clip(np.finfo(float).eps)), weights=weight),
    }
    if reaching.shape[1] == 1 and 0 < target.mean() < 1:
        found["AUC"] = metrics.roc_auc_score(target, reaching[:, 0], sample_weight=weight)
    return found


def _of_values(
    objective: Any, y: np.ndarray, response: np.ndarray, weight: np.ndarray, exposure: np.ndarray
) -> dict[str, Any]:
    if objective.name in ("quantile", "quantiles"):
        errors, levels = y[:, None] - response.reshape(len(y), -1), np.array(objective.quantiles)
        covered = np.average(errors <= 0, axis=0, weights=weight)
        pinball = np.average((errors * (levels - (errors < 0))).mean(axis=1), weights=weight)
        coverage = zip(levels, covered, strict=True)
        return {"pinball": pinball} | {f"coverage of {level:g}": share for level, share in coverage}
    rmse = metrics.root_mean_squared_error(y, response, sample_weight=weight)
    absolute = metrics.mean_absolute_error(y, response, sample_weight=weight)
    if isinstance(objective, Tweedie):
        deviance = metrics.mean_tweedie_deviance(
            y / exposure,
            response / exposure,
            sample_weight=weight * exposure,
            power=objective.power,
        )
        ratio = (weight @ y) / (weight @ response)
        return {"deviance": deviance, "actual / expected": ratio, "rmse": rmse}
    if objective.name == "absolute":
        return {"mae": absolute, "rmse": rmse}
    return {"rmse": rmse, "mean absolute error": absolute}
