"""What happened beside what was predicted, for one output of a model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monoreg.models.explain.outputs import ScoringModel, per_unit, read_quietly, select, subject
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.inputs import as_frame, as_target, as_weights
from monoreg.models.fitting.objectives import Tweedie
from monoreg.reporting.metrics import mid_ranks

_SIDES = np.array([-1.96, 0, 1.96])  # standard errors to the ends and middle of a 95% interval
_MOST_GROUPS, _FEWEST_IN_A_GROUP = 10, 15


@dataclass(frozen=True)
class ActualVsExpected:
    """Rows' actual and expected values for each unit of their weight, which includes exposure.

    Attributes:
        quantile: The quantile that is predicted, or None for the mean.
        power: The variance is proportional to the mean to this power. None for a 0/1 outcome.
    """

    name: str
    actual: np.ndarray
    expected: np.ndarray
    weight: np.ndarray
    quantile: float | None
    power: float | None

    def __getitem__(self, rows: Any) -> "ActualVsExpected":
        return replace(
            self, actual=self.actual[rows], expected=self.expected[rows], weight=self.weight[rows]
        )

    def joined(self, other: "ActualVsExpected") -> "ActualVsExpected":
        """These rows, and then the other's."""
        return replace(
            self,
            actual=np.r_[self.actual, other.actual],
            expected=np.r_[self.expected, other.expected],
            weight=np.r_[self.weight, other.weight],
        )

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of one value a row."""
        return float(np.average(values, weights=self.weight))

    def observed(self) -> np.ndarray:
        """The statistic that the model predicts, between the ends of its 95% interval."""
        shares = self.weight / self.weight.sum()
        count = 1 / (shares @ shares)
        if (level := self.quantile) is not None:
            levels = (level + _SIDES * (level * (1 - level) / count) ** 0.5).clip(0, 1)
            return np.quantile(self.actual, levels, weights=shares, method="inverted_cdf")
        mean = self.mean(self.actual)
        if self.power is None:  # Wilson's interval
            spread = np.sqrt(max(mean * (1 - mean), 0) / count + (_SIDES / (2 * count)) ** 2)
            return (mean + _SIDES**2 / (2 * count) + _SIDES * spread) / (1 + _SIDES**2 / count)
        ends = mean + _SIDES * np.linalg.norm(shares * (self.actual - mean))
        return ends.clip(0) if self.power else ends

    def by_prediction(self) -> list["ActualVsExpected"]:
        """Up to ten groups of equal weight, from the lowest predictions to the highest."""
        count = np.clip(len(self.weight) // _FEWEST_IN_A_GROUP, 1, _MOST_GROUPS)
        groups = np.minimum(mid_ranks(self.expected, self.weight) * count, count - 1).astype(int)
        return [self[groups == group] for group in np.unique(groups)]


def read_outcomes(
    fitted: FittedModel, X: Any, y: Any, sample_weight: Any = None
) -> tuple[np.ndarray, list[ActualVsExpected]]:
    """The codes of the rows that have weight, and their outcome under each output."""
    frame = as_frame(X)
    weight = as_weights(sample_weight, frame)
    kept = weight > 0
    codes, target = read_quietly(fitted, X)[kept], fitted.read_target(as_target(y, frame)[kept])
    return codes, outcomes_of(fitted, codes, target, weight[kept])


def outcomes_of(
    fitted: ScoringModel, codes: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> list[ActualVsExpected]:
    """The outcome under each output, for targets from `read_target` and weights above 0."""
    objective, exposure = fitted.objective, fitted.exposures(codes)
    responses, outcomes = fitted.response(per_unit(fitted, codes)), []
    for output in range(objective.width):
        power: float | None = None
        if fitted.classes is None:
            actual = target / exposure
            power = objective.power if isinstance(objective, Tweedie) else 0.0
        else:
            actual = (target > output).astype(float)
        quantile = objective.quantiles[output] if objective.quantiles else None
        name, expected = subject(fitted, output), select(responses, output)
        outcomes.append(
            ActualVsExpected(name, actual, expected, weight * exposure, quantile, power)
        )
    return outcomes
