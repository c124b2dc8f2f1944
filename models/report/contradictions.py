"""Finding a constraint that the data contradicts, with the other columns allowed for."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from monoreg.encoding.columns import Number
from monoreg.models.explain.drawing import is_constrained
from monoreg.models.explain.outcomes import Outcome
from monoreg.models.explain.outputs import per_unit, select
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.report.bands import Band, bands, span

STANDARD_ERRORS = 4.0  # up to 286 pairs of ranges are compared for a column
_FEWEST_ROWS = 20


class Contradiction(NamedTuple):
    """The outcome moves against `direction` from the range `before` to the range `after`."""

    before: str
    after: str
    direction: int
    standard_errors: float


def find_contradiction(
    fitted: FittedModel, position: int, codes: np.ndarray, outcome: Outcome, place: int
) -> Contradiction | None:
    """The clearest wrong-way step between two adjacent runs of bands, if it is beyond chance.

    The step must show against the model's predictions, and against those with the column held at
    its median. The first alone may be a slope that is too steep, the second an interaction.
    """
    column = fitted.encoding.columns[position]
    if not (isinstance(column, Number) and is_constrained(column)):
        return None
    held = per_unit(fitted, codes).copy()
    held[:, position] = column.fill
    neutral = select(fitted.response(held), place)
    ordered = [band for band in bands(column, codes[:, position], outcome.weight) if band.ends]
    ends = np.array([band.ends for band in ordered])
    sums = [_sums(ordered, outcome, expected) for expected in (outcome.expected, neutral)]
    worst, least = None, STANDARD_ERRORS
    for start, cut, stop in combinations(range(len(ordered) + 1), 3):
        direction = _direction(column, ends[start, 0], ends[stop - 1, 1])
        size = min(-direction * _step(each[start:cut], each[cut:stop]) for each in sums)
        if size > least:
            before = span(column, ends[start, 0], ends[cut - 1, 1])
            after = span(column, ends[cut, 0], ends[stop - 1, 1])
            worst, least = Contradiction(before, after, direction, size), size
    return worst


def _direction(column: Number, low: float, high: float) -> int:
    """The way that the model must go over this range: 0 if either."""
    if column.turn is None:
        return column.direction
    side = 1 if low >= column.turn else -1 if high <= column.turn else 0
    return side if column.shape == "valley" else -side


def _sums(bands: Sequence[Band], outcome: Outcome, expected: np.ndarray) -> np.ndarray:
    """For each band: its rows, residual, slope of the link, and two estimates of the variance."""
    weight, residual = outcome.weight, outcome.actual - expected
    slope = variance = np.ones_like(expected)
    if outcome.quantile is not None:
        residual = outcome.quantile - (residual <= 0)
    elif outcome.power is None:
        slope = variance = (expected * (1 - expected)).clip(1e-6)
    elif outcome.power:
        slope, variance = expected, expected**outcome.power
    # The residuals' own squares understate the variance of a band that has few events.
    squares = (weight * residual) ** 2
    pooled = weight * variance * squares.sum() / (weight @ variance)
    terms = np.c_[np.ones_like(weight), weight * residual, weight * slope, squares, pooled]
    return np.array([terms[band.rows].sum(0) for band in bands])


def _step(before: np.ndarray, after: np.ndarray) -> float:
    """The rise of the residual on the link's scale, in standard errors."""
    rows, residual, slope, squares, pooled = np.transpose([before.sum(0), after.sum(0)])
    error = np.sqrt((np.maximum(squares, pooled) / slope**2).sum())
    if rows.min() < _FEWEST_ROWS or not error:
        return 0.0
    return float(np.diff(residual / slope)[0] / error)
