"""How many of some points violate a model's constraints."""

import math
from dataclasses import dataclass, field

from monoreg.spec.layout import Feature

_Z = 1.959964  # The normal quantile of a two-sided 95% interval.


@dataclass(frozen=True)
class Rate:
    """`violations` of `points` violate some constraint. None found is not a proof.

    Attributes:
        by_feature: the share of points that violate along each constrained feature.
        method: "gradient", "differences" or "sweep", or several of them joined by "and".
        outside: how many given rows lie outside the domain. They are not among the `points`.
        by_constraint: the share of points that violate each constraint, which is given in words.

    >>> print(Rate(5, 100, {"age": 0.05}, "gradient"))
    5.00% of 100 points violate (95% interval 2.15% to 11.18%, by gradient)
    """

    violations: int
    points: int
    by_feature: dict[Feature, float]
    method: str
    outside: int = 0
    by_constraint: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def value(self) -> float:
        """The share of points that violate, in [0, 1]. NaN if no row lies in the domain."""
        return share_of(self.violations, self.points)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the share."""
        count, total = self.violations, self.points
        centre = (count + _Z**2 / 2) / (total + _Z**2)
        half = (
            _Z * math.sqrt(share_of(count * (total - count), total) + _Z**2 / 4) / (total + _Z**2)
        )
        return (centre - half if count else 0.0, centre + half if count < total else 1.0)

    def __str__(self) -> str:
        if not self.points:
            return f"None of the {self.outside:,} rows lies in the domain"
        low, high = self.interval
        return (
            f"{self.value:.2%} of {self.points:,} points violate "
            f"(95% interval {low:.2%} to {high:.2%}, by {self.method})"
        ) + f"; rows left out as outside the domain: {self.outside:,}" * bool(self.outside)


def share_of(part: int, whole: int) -> float:
    """`part / whole`, or NaN if there is nothing to count."""
    return part / whole if whole else math.nan
