"""Weighted scores of predictions, from plain arrays.

Each function gives its headline score first. NaN stands for a score that the rows cannot give,
such as the AUC of rows that all have one class.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import mean_tweedie_deviance


class Metric(NamedTuple):
    """How a report names a score. `higher_is_better` is None if it should be near a target."""

    label: str
    higher_is_better: bool | None


METRICS = {
    "accuracy": Metric("accuracy", True),
    "log_loss": Metric("log loss", False),
    "auc": Metric("AUC", True),
    "rmse": Metric("RMSE", False),
    "mae": Metric("mean absolute error", False),
    "pinball": Metric("pinball loss", False),
    "deviance": Metric("mean deviance", False),
    "gini": Metric("Gini", True),
    "ks": Metric("KS", True),
    "coverage": Metric("coverage", None),
    "actual_over_expected": Metric("actual / expected", None),
}
_POWERS = {"poisson": 1.0, "gamma": 2.0}


def describe_metric(name: str) -> Metric:
    """The entry of `METRICS`. A name that is not listed is its own label.

    >>> describe_metric("coverage_0.9").label
    'coverage of 0.9'
    """
    if name.startswith("coverage_"):
        return Metric(f"coverage of {name.removeprefix('coverage_')}", None)
    return METRICS.get(name, Metric(name, None))


def class_scores(
    labels: np.ndarray, probabilities: np.ndarray, weight: np.ndarray | None = None
) -> dict[str, float]:
    """Accuracy, log loss and AUC of `probabilities` (rows, classes), for labels 0, 1 and so on.

    With more than two classes, the AUC is the mean of each class's against the rest.

    >>> class_scores(np.array([0, 1]), np.array([[0.9, 0.1], [0.6, 0.4]]))["auc"]
    1.0
    """
    labels, probabilities = labels.astype(int), probabilities.astype(np.float64)
    own = probabilities[np.arange(len(labels)), labels]
    classes = [1] if probabilities.shape[1] == 2 else np.unique(labels).tolist()
    ginis = [gini((labels == k).astype(float), probabilities[:, k], weight) for k in classes]
    return {
        "accuracy": _mean(probabilities.argmax(axis=1) == labels, weight),
        "log_loss": _mean(-np.log(own.clip(np.finfo(float).eps)), weight),
        "auc": (1 + float(np.mean(ginis))) / 2,
    }


def value_scores(
    y: np.ndarray,
    prediction: np.ndarray,
    weight: np.ndarray | None = None,
    *,
    loss: str = "squared",
    quantiles: Sequence[float] = (0.5,),
    power: float = 1.5,
    exposure: np.ndarray | None = None,
) -> dict[str, float]:
    """The scores that suit a regression's `loss`, which is named as in `MonotoneRegressor`.

    Args:
        prediction: (rows,), or (rows, quantiles) under the quantile loss.
        exposure: Under a log link, what each row's `y` and `prediction` are totals over.

    >>> value_scores(np.array([1.0, 3.0]), np.array([2.0, 2.0]), loss="absolute")
    {'mae': 1.0, 'rmse': 1.0}
    """
    if loss in ("quantile", "quantiles"):
        return quantile_scores(y, prediction, quantiles, weight)
    errors = np.abs(y.astype(np.float64) - prediction)
    unit = float(errors.max()) or 1.0  # so that no square overflows or underflows
    rmse, mae = unit * _mean((errors / unit) ** 2, weight) ** 0.5, _mean(errors, weight)
    if loss == "absolute":
        return {"mae": mae, "rmse": rmse}
    if loss not in ("poisson", "gamma", "tweedie"):
        return {"rmse": rmse, "mae": mae}
    exposure = np.ones(len(y)) if exposure is None else exposure
    rate_weight = exposure if weight is None else weight * exposure
    power = _POWERS.get(loss, power)
    return {
        "deviance": mean_deviance(y / exposure, prediction / exposure, power, rate_weight),
        "actual_over_expected": actual_over_expected(y, prediction, weight),
        "rmse": rmse,
    }


def quantile_scores(
    y: np.ndarray,
    prediction: np.ndarray,
    quantiles: Sequence[float],
    weight: np.ndarray | None = None,
) -> dict[str, float]:
    """The mean pinball loss, and as `coverage_<quantile>` the share at or under each quantile."""
    errors = y[:, None] - prediction.reshape(len(y), -1)
    losses = errors * (np.array(quantiles) - (errors < 0))
    scores = {"pinball": _mean(losses.mean(axis=1), weight)}
    for quantile, own_errors in zip(quantiles, errors.T, strict=True):
        scores[f"coverage_{quantile:g}"] = _mean(own_errors <= 0, weight)
    return scores


def mean_deviance(
    y: np.ndarray, prediction: np.ndarray, power: float, weight: np.ndarray | None = None
) -> float:
    """The Tweedie deviance: power 0 is the squared error, 1 Poisson's and 2 the gamma's."""
    if power > 0 and not (y.min() >= 0 and prediction.min() > 0):
        return np.nan
    if power >= 2 and y.min() == 0:
        return np.nan
    return float(mean_tweedie_deviance(y, prediction, sample_weight=weight, power=power))


def actual_over_expected(
    y: np.ndarray, prediction: np.ndarray, weight: np.ndarray | None = None
) -> float:
    """The actual total over the predicted one."""
    return _mean(y, weight) / (_mean(prediction, weight) or np.nan)


def gini(y: np.ndarray, prediction: np.ndarray, weight: np.ndarray | None = None) -> float:
    """The Lorenz curve's area over that of a perfect order: 2 AUC - 1 for a 0/1 target."""
    weight = np.ones(len(y)) if weight is None else weight
    if not np.ptp(y[weight > 0]):
        return np.nan
    centred = y - _mean(y, weight)
    achieved = _mean(centred * (mid_ranks(prediction, weight) - 0.5), weight)
    perfect = _mean(centred * (mid_ranks(y, weight) - 0.5), weight)
    return achieved / perfect + 0.0  # Adding 0 turns -0 into 0.


def kolmogorov_smirnov(prediction: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The largest gap between the cumulative shares of two masses, in the predictions' order.

    For two classes, the masses are each row's weight in the one class and in the other.
    """
    if not (first.any() and second.any()):
        return np.nan
    _, ties = np.unique(prediction, return_inverse=True)
    totals = [np.bincount(ties, mass).cumsum() for mass in (first, second)]
    shares = [each / each[-1] for each in totals]  # Both end at exactly 1.
    return float(np.abs(shares[0] - shares[1]).max())


def mid_ranks(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The share of the weight below each value, with half of that which equals it."""
    _, ties = np.unique(values, return_inverse=True)
    totals = np.bincount(ties, weight)
    return ((totals.cumsum() - totals / 2) / totals.sum())[ties]


def _mean(values: np.ndarray, weight: np.ndarray | None) -> float:
    return float(np.average(values, weights=weight))
