"""The scores that a validator compares: deviance, AUC, Gini and KS."""

import numpy as np
from sklearn import metrics

from monoreg.models.explain.outcomes import Outcome, mid_ranks


def scores(outcome: Outcome) -> dict[str, float]:
    """The weighted scores that suit the outcome. NaN stands for one that these rows cannot give."""
    actual, expected, weight = outcome.actual, outcome.expected, outcome.weight
    gini = _gini(outcome)
    if outcome.quantile is not None:
        error = actual - expected
        return {
            "Pinball loss": outcome.mean(error * (outcome.quantile - (error < 0))),
            "Coverage": outcome.mean(actual <= expected),
            "Gini": gini,
        }
    if outcome.power is None:
        loss = metrics.log_loss(actual, expected, sample_weight=weight, labels=[0, 1])
        found = {"Mean deviance": 2 * loss, "AUC": (1 + gini) / 2}
    else:
        # A gamma model may meet a 0 that its deviance does not allow.
        allowed = not outcome.power or (actual >= 0 if outcome.power < 2 else actual > 0).all()
        deviance = metrics.mean_tweedie_deviance
        options = {"sample_weight": weight, "power": outcome.power}
        found = {"Mean deviance": deviance(actual, expected, **options) if allowed else np.nan}
    found["Gini"] = gini
    if actual.min() >= 0:
        found["KS"] = _ks(outcome)
        found["Actual / expected"] = outcome.mean(actual) / (outcome.mean(expected) or np.nan)
    return found


def _gini(outcome: Outcome) -> float:
    """The Lorenz curve's area over that of a perfect order: 2 AUC - 1 for a 0/1 outcome."""
    if not np.ptp(outcome.actual):
        return np.nan
    centred = outcome.actual - outcome.mean(outcome.actual)
    ours, perfect = (
        outcome.mean(centred * (mid_ranks(values, outcome.weight) - 0.5))
        for values in (outcome.expected, outcome.actual)
    )
    return ours / perfect + 0.0  # not -0


def _ks(outcome: Outcome) -> float:
    """The largest gap between the cumulative shares of the target and of the rest of the weight."""
    if not np.ptp(outcome.actual):
        return np.nan
    _, groups = np.unique(outcome.expected, return_inverse=True)
    others = 1 - outcome.actual if outcome.power is None else 1
    first, second = (
        np.bincount(groups, outcome.weight * each).cumsum() for each in (outcome.actual, others)
    )
    return float(np.abs(first / first[-1] - second / second[-1]).max())
