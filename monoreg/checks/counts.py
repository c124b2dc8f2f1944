"""How many of some points violate a model's constraints."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from monoreg.spec.layout import Feature

if TYPE_CHECKING:
    import pandas as pd

_Z = 1.959964  # The normal quantile of a two-sided 95% interval.
_QUANTILES = (0.5, 0.9, 0.99, 1)


@dataclass(frozen=True)
class Rate:
    """`violations` of `points` violate some constraint. None found is not a proof.

    Attributes:
        by_feature: the share of points that violate along each constrained feature.
        method: "gradient", "differences" or "sweep", or several of them joined by "and".
        outside: how many given rows lie outside the domain. They are not among the `points`.
        by_constraint: the share of points that violate each constraint, which is given in words.
        measure_falls: gives `falls` when that is first read. It is not pickled.

    >>> print(Rate(5, 100, {"age": 0.05}, "gradient"))
    5.00% of 100 points violate (95% interval 2.15% to 11.18%, by gradient)
    """

    violations: int
    points: int
    by_feature: dict[Feature, float]
    method: str
    outside: int = 0
    by_constraint: dict[str, float] = field(default_factory=dict, repr=False)
    measure_falls: "Callable[[], pd.DataFrame] | None" = field(
        default=None, repr=False, compare=False
    )

    @cached_property
    def falls(self) -> "pd.DataFrame | None":
        """For each given row and constrained feature, the largest wrong-way move along it, or 0.

        A row outside the domain has NaN. Uniform points have no table. A module that was counted
        by its gradient is swept now, so read this before you change the module.
        """
        return None if self.measure_falls is None else self.measure_falls()

    def fall_quantiles(self) -> dict[Feature, dict[str, float]]:
        """For each feature, the median, 0.9 and 0.99 quantiles and largest of `falls`."""
        if self.falls is None:
            return {}
        return {
            feature: {f"{share:g}": float(falls.quantile(share)) for share in _QUANTILES}
            for feature, falls in self.falls.items()
        }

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
        text = (
            f"{self.value:.2%} of {self.points:,} points violate "
            f"(95% interval {low:.2%} to {high:.2%}, by {self.method})"
        )
        if self.outside:
            text += f"; rows left out as outside the domain: {self.outside:,}"
        return text

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"measure_falls": None}  # It may hold the model.


def share_of(part: int, whole: int) -> float:
    """`part / whole`, or NaN if there is nothing to count."""
    return part / whole if whole else math.nan
