"""What happened beside what was predicted, for one output of a model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monoreg.models.explain.outputs import per_unit, read_quietly, select, subject
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.inputs import as_frame, as_target, as_weights
from monoreg.models.fitting.objectives import Tweedie

_SIDES = np.array([-1.96, 0, 1.96])


@dataclass(frozen=True)
class Outcome:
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

    def __getitem__(self, rows: Any) -> "Outcome":
        return replace(
            self, actual=self.actual[rows], expected=self.expected[rows], weight=self.weight[rows]
        )

    def joined(self, other: "Outcome") -> "Outcome":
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

    def by_prediction(self) -> list["Outcome"]:
        """Up to ten groups of equal weight, from the lowest predictions to the highest."""
        count = np.clip(len(self.weight) // 15, 1, 10)
        groups = np.minimum(mid_ranks(self.expected, self.weight) * count, count - 1).astype(int)
        return [self[groups == group] for group in np.unique(groups)]


def read_outcomes(
    fitted: FittedModel, X: Any, y: Any, sample_weight: Any = None
) -> tuple[np.ndarray, list[Outcome]]:
    """The codes of the rows that have weight, and their outcome under each output."""
    frame, objective = as_frame(X), fitted.objective
    weight = as_weights(sample_weight, frame)
    kept = weight > 0
    codes, weight = read_quietly(fitted, X)[kept], weight[kept]
    target = fitted.read_target(as_target(y, frame)[kept])
    exposure = fitted.exposures(codes)
    expected = fitted.response(per_unit(fitted, codes))
    power = objective.power if isinstance(objective, Tweedie) else 0.0
    return codes, [
        Outcome(
            subject(fitted, place),
            target / exposure if fitted.classes is None else (target > place).astype(float),
            select(expected, place),
            weight * exposure,
            objective.quantiles[place] if objective.quantiles else None,
            power if fitted.classes is None else None,
        )
        for place in range(len(fitted.output_names))
    ]


def mid_ranks(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The share of the weight below each value, with half of that which equals it."""
    _, inverse = np.unique(values, return_inverse=True)
    totals = np.bincount(inverse, weight)
    return ((totals.cumsum() - totals / 2) / totals.sum())[inverse]
