"""The terms of an additive model as blocks of its convex fit.

A constraint becomes a sign. Along a constrained input a term is a sum of steps, and no step has a
negative height. Along a curved one it is a sum of hinges, and none has a negative weight.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monoreg.models.additive.axes import Axis
from monoreg.models.fitting.backfitting import Block

_FEWEST_PAIR_BANDS = 2


class Span(NamedTuple):
    """The functions of some bands that a term may be, and the prior precision of their weights."""

    basis: np.ndarray
    precision: np.ndarray

    def normalised(self) -> "Span":
        """Scaled so that a term of size 1 varies by about 1, which makes terms comparable."""
        centred = self.basis - self.basis.mean(axis=0)
        variance = (centred * np.linalg.solve(self.precision, centred.T).T).sum(axis=1).mean()
        return Span(self.basis, self.precision * variance)


@dataclass(frozen=True)
class BandedTerm:
    """A table over the bands of one axis, or of two."""

    axes: tuple[Axis, ...]
    block: Block


@dataclass(frozen=True)
class CurvedTerm:
    """A sum of `relu(side * (input - knot))`. The weights are the coefficients times `scales`."""

    axis: Axis
    side: int
    knots: np.ndarray
    scales: np.ndarray
    block: Block


def single_term(axis: Axis, smoothness: float) -> BandedTerm:
    """The term of one input. `smoothness` is the cost of its bends, next to that of its slope."""
    if axis.has_levels:
        return BandedTerm((axis,), Block(axis.bands, len(axis)))
    basis, precision = _curves(axis, smoothness).normalised()
    is_signed = axis.input.direction != 0
    return BandedTerm((axis,), Block(axis.bands, len(axis), basis, precision, is_signed))


def curved_term(axis: Axis, values: np.ndarray) -> CurvedTerm:
    """The convex or concave term of one input, which bends at the cuts."""
    curvature, direction = axis.input.curvature, axis.input.direction
    low, high = axis.input.low, axis.input.high
    # The hinges open towards the end at which the term is steepest.
    side = -1 if curvature * direction < 0 else 1
    knots = np.r_[low if side > 0 else high, axis.cuts]
    scales = np.full(len(knots), curvature / (high - low))
    if direction == 0:  # The first hinge is a straight line, which may then go either way.
        knots, scales = np.r_[knots[0], knots], np.r_[-scales[0], scales]
    distinct, cells = np.unique(values.astype(np.float64), return_inverse=True)
    basis = scales * np.maximum(side * (distinct[:, None] - knots), 0)
    # Each hinge costs as much as it varies, so that those in a long tail are not ruled out.
    precision = np.diag(np.ptp(basis, axis=0).clip(1e-6) * len(knots) ** 0.5)
    basis, precision = Span(basis, precision).normalised()
    return CurvedTerm(
        axis, side, knots, scales, Block(cells, len(distinct), basis, precision, True)
    )


def pair_term(first: Axis, second: Axis, most_cells: int) -> BandedTerm:
    """The term of two inputs, on fewer bands. It keeps each one's direction by itself."""
    first, second = _coarsened(first, second, most_cells)
    if second.input.direction and not first.input.direction:
        first, second = second, first
    if second.input.direction:
        span = _both_signed(first, second)
    else:
        along, across = contrasts(first), contrasts(second)
        if first.input.direction:
            across = _any_values(across)  # Each band of the second has steps of its own.
        span = Span(np.kron(along.basis, across.basis), np.kron(along.precision, across.precision))
    cells, count = first.bands * len(second) + second.bands, len(first) * len(second)
    block = Block(cells, count, *span.normalised(), non_negative=first.input.direction != 0)
    return BandedTerm((first, second), block)


def contrasts(axis: Axis) -> Span:
    """The functions of one axis whose mean over the rows is 0."""
    if axis.has_levels:
        basis, precision = np.eye(len(axis)), np.eye(len(axis))
    else:
        basis, precision = _curves(axis, smoothness=0)
    return Span(basis - axis.shares @ basis, precision).normalised()


def _curves(axis: Axis, smoothness: float) -> Span:
    """Steps, whose cost is the integral of the squared slope plus that of the squared bend."""
    to_slopes = np.diag(1 / axis.gaps)
    bends = np.diff(to_slopes, axis=0)
    between = (axis.gaps[1:] + axis.gaps[:-1]) / 2
    precision = to_slopes + smoothness * (bends.T / between) @ bends
    return Span((axis.input.direction or 1) * axis.steps, precision)


def _any_values(span: Span) -> Span:
    """The same prior on the values of the bands, with a constant added that they all share."""
    covariance = span.basis @ np.linalg.solve(span.precision, span.basis.T) + 1
    return Span(np.eye(len(covariance)), np.linalg.inv(covariance))


def _both_signed(first: Axis, second: Axis) -> Span:
    """Steps that are taken once both inputs have passed a cut, and once either has."""
    passed = [
        axis.steps if axis.input.direction > 0 else 1 - axis.steps for axis in (first, second)
    ]
    both = np.kron(passed[0], passed[1])
    either = 1 - np.kron(1 - passed[0], 1 - passed[1])
    precision = np.tile(1 / np.kron(first.gaps, second.gaps), 2)
    return Span(np.c_[both, either], np.diag(precision))


def _coarsened(first: Axis, second: Axis, most_cells: int) -> tuple[Axis, Axis]:
    """The two axes, with the longer one shortened until the table is small enough to read."""
    counts = [min(len(axis), most_cells // _FEWEST_PAIR_BANDS) for axis in (first, second)]
    while counts[0] * counts[1] > most_cells:
        counts[int(counts[1] > counts[0])] -= 1
    return first.coarsened(counts[0]), second.coarsened(counts[1])
