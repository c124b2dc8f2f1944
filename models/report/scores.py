"""The scores that a validator compares: deviance, AUC, Gini and KS."""

import numpy as np

from monoreg.models.explain.outcomes import Outcome
from monoreg.reporting import metrics


def scores(outcome: Outcome) -> dict[str, float]:
    """The weighted scores that suit the outcome, by their headings. Some may be NaN."""
    actual, expected, weight = outcome.actual, outcome.expected, outcome.weight
    gini = metrics.gini(actual, expected, weight)
    if outcome.quantile is not None:
        pinball, coverage = metrics.quantile_scores(
            actual, expected, [outcome.quantile], weight
        ).values()
        return {"Pinball loss": pinball, "Coverage": coverage, "Gini": gini}
    if outcome.power is None:
        of_classes = metrics.class_scores(actual, np.c_[1 - expected, expected], weight)
        log_loss = of_classes["log_loss"]
        found = {"Log loss": log_loss, "Mean deviance": 2 * log_loss, "AUC": of_classes["auc"]}
        other_mass = weight * (1 - actual)
    else:
        found = {"Mean deviance": metrics.mean_deviance(actual, expected, outcome.power, weight)}
        other_mass = weight
    found["Gini"] = gini
    if actual.min() >= 0:
        ks = metrics.kolmogorov_smirnov(expected, weight * actual, other_mass)
        found["KS"] = ks if np.ptp(actual) else np.nan
        found["Actual / expected"] = metrics.actual_over_expected(actual, expected, weight)
    return found
