"""Target encoding: what the rows of each level say about the target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monoreg.schema.column import Column

_PRIOR_ROWS = 20.0  # a level's effect is shrunk as if it had this many more average rows
_FOLDS = 10
# The curves that `unexplained` takes out need only be rough.
_KNOT_SHARES = (0.001, 0.25, 0.5, 0.75, 0.999)
_CURVE_ROWS, _MOST_CURVES = 50_000, 50
_CURVE_PRIOR_ROWS = 10.0  # the ridge penalty, on standardised ramps


def effective(weight: np.ndarray) -> np.ndarray:
    """Weights that add up to Kish's effective number of rows, whatever their scale."""
    weight = weight / weight.max()
    return weight * (weight.sum() / (weight @ weight))


def standardised(target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The target with a weighted mean of 0 and variance of 1."""
    centred = target - np.average(target, weights=weight)
    centred /= np.abs(centred).max() or 1.0  # so that no square underflows
    return centred / (np.average(centred**2, weights=weight) ** 0.5 or 1.0)


def unexplained(
    target: np.ndarray, weight: np.ndarray, columns: Sequence[Column], codes: Sequence[np.ndarray]
) -> np.ndarray:
    """What a sum of curves in the ordered columns leaves of the target, standardised.

    A level's mean of this says what the level itself adds. Its mean of the raw target would mostly
    repeat the numbers that its rows happen to have, such as a school's intake.
    """
    target, every = standardised(target, weight), 1 + len(target) // _CURVE_ROWS
    y, root = target[::every], np.sqrt(weight[::every])
    curves = []
    for column, values in zip(columns, codes, strict=True):
        if column.is_ordered and (curve := _Curve.of(column, values, every)) is not None:
            curves.append((abs(curve.ramps().sum(1) @ (y * root**2)), curve))
    kept = [curve for _, curve in sorted(curves, key=lambda each: -each[0])[:_MOST_CURVES]]
    if not kept:
        return target
    design = np.column_stack([curve.ramps() for curve in kept]) * root[:, None]
    gram = design.T @ design + _CURVE_PRIOR_ROWS * np.eye(design.shape[1])
    slopes = np.linalg.solve(gram, design.T @ (y * root))
    ends = np.cumsum([len(curve.knots) - 1 for curve in kept])
    for curve, own in zip(kept, np.split(slopes, ends[:-1]), strict=True):
        target -= curve.heights(own)
    return standardised(target, weight)


@dataclass(frozen=True)
class _Curve:
    """Ramps between a column's quantiles. A missing cell or a special code counts as the median.

    Attributes:
        every: The curve is fitted to one in this many rows.
    """

    column: Column
    codes: np.ndarray
    every: int
    knots: np.ndarray
    median: float

    @classmethod
    def of(cls, column: Column, codes: np.ndarray, every: int) -> "_Curve | None":
        """None for a column that does not vary."""
        seen = codes[::every][column.in_order(codes[::every])]
        if not len(seen):
            return None
        knots = np.quantile(seen, _KNOT_SHARES, method="inverted_cdf")
        distinct = np.unique(knots)
        return cls(column, codes, every, distinct, knots[2]) if len(distinct) > 1 else None

    def ramps(self) -> np.ndarray:
        """The standardised ramps of the rows that the curve is fitted to."""
        shares = self._shares()
        return (shares - shares.mean(0)) / shares.std(0)

    def heights(self, slopes: np.ndarray) -> np.ndarray:
        """The curve at every row, up to a constant, given the weights of `ramps`."""
        at_knots = np.r_[0, np.cumsum(slopes / self._shares().std(0))]
        return np.interp(self._filled(self.codes), self.knots, at_knots)

    def _shares(self) -> np.ndarray:
        values = self._filled(self.codes[:: self.every])
        return ((values[:, None] - self.knots[:-1]) / np.diff(self.knots)).clip(0, 1)

    def _filled(self, codes: np.ndarray) -> np.ndarray:
        return np.where(self.column.in_order(codes), codes, self.median)


def level_effects(
    levels: np.ndarray, target: np.ndarray, weight: np.ndarray, count: int
) -> np.ndarray:
    """The shrunken mean of a standardised target for each of `count` levels."""
    totals = np.bincount(levels, weight * target, count)
    return totals / (np.bincount(levels, weight, count) + _PRIOR_ROWS)


def cross_fitted(
    levels: np.ndarray, target: np.ndarray, weight: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Each row's level effect, from rows of other folds. A group lies in one fold."""
    groups = np.arange(len(levels)) if groups is None else groups
    folds = (np.random.default_rng(0).permutation(groups.max() + 1) % _FOLDS)[groups]
    effects = np.empty(len(levels))
    for held in (folds == fold for fold in range(_FOLDS)):
        others = level_effects(levels, target, weight * ~held, levels.max() + 1)
        effects[held] = others[levels[held]]
    return effects
