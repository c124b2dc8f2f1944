"""Decides a linear model, in which each column's features add up to a curve of that column."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.tables.domains.bisection import along
from monoreg.checks.tables.domains.pieces import PiecewiseFeatures
from monoreg.checks.tables.domains.table_domain import apart_codes
from monoreg.checks.tables.provers.base import DirectionTask, PartProver, unknown_step
from monoreg.ir.features import FeatureForm, Features, NotUnderstood
from monoreg.ir.parts import LinearPart

# What rounding may add to a sum of terms, as a share of their size. Terms that offset one another
# lose digits, as those of a spline or of principal components do.
_PLAIN_ROUNDING = 4 * float(np.finfo(float).eps)
_OFFSETTING_IN_FLOAT32, _OFFSETTING_IN_FLOAT64 = 1e-6, 1e-12
# However large the terms, a fall of this share of the column's whole effect is not rounding.
_NOTICEABLE = 1e-4
_POINTS_A_COEFFICIENT = 4  # For fitting a polynomial, so that a misfit shows.


@dataclass
class _Group:
    """Features whose weighted sum is, on each piece, a polynomial in one monotone argument."""

    indices: list[int]
    degree: int = 1
    argument: tuple[Features, int] | None = None


@dataclass(frozen=True)
class _Curve:
    """One column's share of a score.

    Attributes:
        ends: (pieces, 2), its value at both ends of each piece.
        turns: for each group, (pieces, points). The group is monotone from each point to the next.
        codes: those of all these points.
        rounding: a smaller fall counts as none.
    """

    ends: np.ndarray
    turns: list[np.ndarray]
    codes: np.ndarray
    rounding: float

    def largest_fall(self) -> float:
        """A bound on the largest fall within a piece, or from one piece to the next."""
        within = sum((np.maximum.accumulate(each, 1) - each).max(1) for each in self.turns)
        return float(max(np.max(within), (self.ends[:-1, 1] - self.ends[1:, 0]).max(initial=0)))

    def lowest(self) -> float:
        """A bound on its least value."""
        dips = sum(each.min(1) - each[:, 0] for each in self.turns)
        return float((self.ends[:, 0] + dips).min())


class LinearProver(PartProver):
    """Follows the curve piece by piece, and from each piece to the next."""

    tried = "the signs of the coefficients"

    def __init__(self, part: LinearPart, features: PiecewiseFeatures) -> None:
        super().__init__(features)
        self.part = part

    def prove(self, weights: np.ndarray, task: DirectionTask) -> Sequence[Obstacle]:
        coefficients = self.part.coefficients @ weights
        for index, sign in self.features.stated_signs(task.position).items():
            if sign * coefficients[index] >= 0:  # That term cannot fall.
                coefficients[index] = 0
        try:
            curve = self._curve(task.position, coefficients)
        except NotUnderstood as error:
            return [unknown_step(str(error))]
        if curve.largest_fall() <= min(curve.rounding, _NOTICEABLE * np.ptp(curve.ends)):
            return []
        rows, ends = self.domain.sample(32, task.random), self.features.ends(task.position)
        steps = np.diff(curve.ends.ravel())
        if steps.min() < -curve.rounding:
            task.refutes(rows, ends[steps.argmin() :][:2], exact=True)
        task.refutes(rows, self.domain.grid(task.position, 64))
        # Several groups may offset one another, so their falls alone show nothing.
        is_exact = len(curve.turns) == 1 and curve.largest_fall() > curve.rounding
        task.refutes(rows[:4], curve.codes, exact=is_exact)
        text = "the linear model has a term that goes the wrong way"
        return [Obstacle(Cause.HIDDEN_FALL, text, per_feature=True)]

    def holds_everywhere(self, weights: np.ndarray, task: DirectionTask) -> bool:
        signs, coefficients = (
            self.features.directions(task.position),
            self.part.coefficients @ weights,
        )
        return signs is not None and all(sign * coefficients[k] >= 0 for k, sign in signs.items())

    def is_convex(self, weights: np.ndarray, position: int, deadline: float) -> bool:
        coefficients = self.part.coefficients @ weights
        which = [k for k in self.features.of_column(position) if coefficients[k]]
        return all(self.features.is_straight(index, position) for index in which)

    def lowest(self, weights: np.ndarray) -> float:
        coefficients, reference = self.part.coefficients @ weights, self.domain.rows[0]
        lowest = float(self.part.scores(self.features.matrix(reference[None]))[0] @ weights)
        for position, column in enumerate(self.domain.columns):
            if not (which := [k for k in self.features.of_column(position) if coefficients[k]]):
                continue
            try:
                in_order = self._curve(position, coefficients).lowest()
            except NotUnderstood:
                return -np.inf
            codes = np.r_[reference[position], apart_codes(column)]
            at_reference, *apart = (
                self.features.along({position: codes}, which) @ coefficients[which]
            )
            lowest += np.min([in_order, *apart]) - at_reference
        return -np.inf if np.isnan(lowest) else lowest

    def _curve(self, position: int, coefficients: np.ndarray) -> _Curve:
        """Raises `NotUnderstood` with the name of a step."""
        features, ends = self.features, self.features.ends(position)
        which = [k for k in features.of_column(position) if coefficients[k] != 0]
        groups = self._groups(position, which)
        terms = np.zeros((len(ends), len(coefficients)))
        terms[:, which] = features.along({position: ends}, which) * coefficients[which]
        if not np.isfinite(terms).all():
            raise NotUnderstood("a step that gives NaN or infinity")
        rounding = self._rounding(position, which) * np.abs(terms).sum(1).max()
        turns, codes = [], [ends]
        for group in groups:
            if group.degree <= 1:
                turns.append(terms[:, group.indices].sum(1).reshape(-1, 2))
            else:
                values, places = self._turning_points(position, group, coefficients, rounding)
                turns.append(values)
                codes.append(places)
        return _Curve(
            terms.sum(1).reshape(-1, 2), turns, np.unique(np.concatenate(codes)), rounding
        )

    def _groups(self, position: int, which: list[int]) -> list[_Group]:
        groups: dict[Hashable, _Group] = defaultdict(lambda: _Group([]))
        is_listed = self.features.is_listed(position)
        for index in which:
            curves = self.features.curves(index, position)
            for curve in curves:
                if curve.form == FeatureForm.OPAQUE or (
                    curve.form == FeatureForm.ARBITRARY and not is_listed
                ):
                    raise NotUnderstood(curve.step)
            moving = [curve for curve in curves if curve.form != FeatureForm.CONSTANT]
            # Two monotone features may offset one another at the ends of a piece, but not between.
            keys = {
                index if each.form == FeatureForm.MONOTONE else each.argument for each in moving
            }
            if is_listed or not keys:
                continue
            if len(keys) > 1:
                raise NotUnderstood(
                    f"a sum of several curves in {self.features.features[index].step}"
                )
            group = groups[keys.pop()]
            group.indices.append(index)
            group.degree = max(group.degree, *(each.degree for each in moving))
            group.argument = moving[0].argument
        return list(groups.values())

    def _rounding(self, position: int, which: list[int]) -> float:
        features = self.features.features
        forms = [features[k].form for k in which if features[k].form != FeatureForm.CONSTANT]
        if all(form == FeatureForm.ARBITRARY for form in forms) or forms in (
            [FeatureForm.AFFINE],
            [FeatureForm.MONOTONE],
        ):
            return _PLAIN_ROUNDING
        column = self.domain.columns[position]
        is_single = np.float32 in (column.precision, getattr(features.example, "dtype", None))
        return _OFFSETTING_IN_FLOAT32 if is_single else _OFFSETTING_IN_FLOAT64

    def _turning_points(
        self, position: int, group: _Group, coefficients: np.ndarray, rounding: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A group's values (pieces, points) at the ends and where it turns, and their codes."""
        first, last = self.features.pieces(position)
        column = self.domain.columns[position]
        shares = (1 - np.cos(np.linspace(0, np.pi, _POINTS_A_COEFFICIENT * (group.degree + 1)))) / 2
        codes = column.nearest(np.outer(first, 1 - shares) + np.outer(last, shares))
        codes = codes.clip(first[:, None], last[:, None])
        at = {position: codes.ravel()}
        sums = self.features.along(at, group.indices) @ coefficients[group.indices]
        arguments = codes
        if group.argument is not None:
            earlier, index = group.argument
            arguments = along(earlier, self.domain, at, [index]).reshape(codes.shape)
        turns, places = np.empty_like(codes), np.empty_like(codes)
        for piece, (x, y) in enumerate(zip(arguments, sums.reshape(codes.shape), strict=True)):
            turns[piece], places[piece] = y, codes[piece]
            if len(np.unique(x)) <= group.degree + 1 or np.ptp(y) <= rounding:
                continue  # The piece is as narrow as rounding, or the polynomial as flat.
            along_piece = (x - x[0]) / (x[-1] - x[0])
            fit = Chebyshev.fit(along_piece, y, group.degree)
            if np.abs(fit(along_piece) - y).max() > _POINTS_A_COEFFICIENT * rounding:
                raise NotUnderstood(
                    f"{self.features.features[group.indices[0]].step}, which is no polynomial,"
                )
            roots = np.sort(fit.deriv().roots().real.clip(0, 1))
            chosen = np.r_[0, roots, np.ones(len(x) - len(roots) - 1)]
            turns[piece] = fit(chosen)
            places[piece] = column.nearest(np.interp(chosen, along_piece, codes[piece]))
        return turns, np.r_[places.ravel(), codes.ravel()]
