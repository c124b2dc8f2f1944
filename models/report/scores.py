"""The scores that a validator compares: deviance, AUC, Gini and KS, with their intervals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monoreg.models.explain.outcomes import ActualVsExpected
from monoreg.models.explain.outputs import sample_positions
from monoreg.reporting import metrics

_RESAMPLES = 60  # They give a standard error to within about a tenth of itself.
_MOST_RESAMPLED = 5000  # rows. The margin for more is scaled down from that of a sample.
_FEWEST_RESAMPLED = 20  # rows, under which resampling says little
# Training and test scores are far apart at these gaps, if those are beyond their margins too.
_RELATIVE_LOSS_GAP, _GINI_GAP = 0.1, 0.1


class Score(NamedTuple):
    """A score, and half of its 95% interval. Either may be NaN."""

    value: float
    margin: float


def scores_with_margins(outcome: ActualVsExpected) -> dict[str, Score]:
    """`scores`, with margins from a Bayesian bootstrap of the rows, which gives each a weight."""
    values, rows = scores(outcome), len(outcome.weight)
    if rows < _FEWEST_RESAMPLED:
        return {name: Score(value, np.nan) for name, value in values.items()}
    sample, random = outcome[sample_positions(rows, _MOST_RESAMPLED)], np.random.default_rng(0)
    size = len(sample.weight)
    draws = [
        scores(replace(sample, weight=sample.weight * random.exponential(size=size)))
        for _ in range(_RESAMPLES)
    ]
    factor = 1.96 * (size / rows) ** 0.5
    return {
        name: Score(value, factor * float(np.std([draw[name] for draw in draws], ddof=1)))
        for name, value in values.items()
    }


def far_apart(train: dict[str, Score], test: dict[str, Score]) -> str | None:
    """The heading of the loss or of Gini, if the training and test rows give it far apart."""
    loss = next(iter(test))
    for name, least in ((loss, _RELATIVE_LOSS_GAP * test[loss].value), ("Gini", _GINI_GAP)):
        gap = abs(train[name].value - test[name].value)
        if gap > least and gap > np.hypot(train[name].margin, test[name].margin):
            return name
    return None


def scores(outcome: ActualVsExpected) -> dict[str, float]:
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
