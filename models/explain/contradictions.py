"""Finding a constraint that the data contradict, with the other columns allowed for."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from monoreg.encoding.columns import NumberEncoder
from monoreg.models.explain.bands import Band, bands, span
from monoreg.models.explain.outcomes import ActualVsExpected
from monoreg.models.explain.outputs import ScoringModel, per_unit, select

STANDARD_ERRORS = 4.0  # Up to 286 pairs of ranges are compared for a column.
_FEWEST_ROWS = 20  # in a range, for its mean residual to be about normal


class Contradiction(NamedTuple):
    """The outcome moves against `direction` from the range `before` to the range `after`."""

    before: str
    after: str
    direction: int
    standard_errors: float


def find_contradiction(
    fitted: ScoringModel,
    position: int,
    codes: np.ndarray,
    outcome: ActualVsExpected,
    output: int,
    threshold: float = STANDARD_ERRORS,
) -> Contradiction | None:
    """The clearest wrong-way step between two adjacent runs of bands, if it is beyond chance.

    The step must show against the model's predictions, and against those with the column held at
    its median. The first alone may be a slope that is too steep, the second an interaction.
    """
    encoder = fitted.encoders[position]
    if not (isinstance(encoder, NumberEncoder) and (encoder.direction or encoder.shape)):
        return None
    column = encoder.column
    ordered = [band for band in bands(column, codes[:, position], outcome.weight) if band.ends]
    if len(ordered) < 2:
        return None
    low, high = np.array([band.ends for band in ordered]).T
    # The first run of bands goes from `start` up to `cut`, and the second from there up to `stop`.
    start, cut, stop = np.array(list(combinations(range(len(ordered) + 1), 3))).T
    directions = _directions(encoder, low[start], high[stop - 1])

    def wrong_way_steps(expected: np.ndarray) -> np.ndarray:
        sums = _running_sums(ordered, outcome, expected)
        return -directions * _steps(sums[cut] - sums[start], sums[stop] - sums[cut])

    sizes = wrong_way_steps(outcome.expected)
    if sizes.max() > threshold:  # Only then is the model worth another call.
        held = per_unit(fitted, codes).copy()
        held[:, position] = encoder.fill
        sizes = np.minimum(sizes, wrong_way_steps(select(fitted.response(held), output)))
    worst = sizes.argmax()
    if not sizes[worst] > threshold:
        return None
    before = span(column, low[start[worst]], high[cut[worst] - 1])
    after = span(column, low[cut[worst]], high[stop[worst] - 1])
    return Contradiction(before, after, int(directions[worst]), float(sizes[worst]))


def _directions(encoder: NumberEncoder, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The way that the model must go over each range: 0 if it may go either."""
    if encoder.turn is None:
        return np.full(len(low), encoder.direction)
    side = np.select([low >= encoder.turn, high <= encoder.turn], [1, -1], 0)
    return side if encoder.shape == "valley" else -side


def _running_sums(
    ordered: Sequence[Band], outcome: ActualVsExpected, expected: np.ndarray
) -> np.ndarray:
    """Up to each band: the rows, residual, slope of the link, and two estimates of the variance."""
    weight, residual = outcome.weight, outcome.actual - expected
    slope = variance = np.ones_like(expected)
    if outcome.quantile is not None:
        residual = outcome.quantile - (residual <= 0)
    elif outcome.power is None:
        slope = variance = (expected * (1 - expected)).clip(1e-6)
    elif outcome.power > 0:
        slope = expected / expected.max()
        variance = slope**outcome.power
    residual = residual / (np.abs(residual).max() or 1.0)  # so that no square underflows
    # The residuals' own squares understate the variance of a band that has few events.
    squares = (weight * residual) ** 2
    pooled = weight * variance * squares.sum() / (weight @ variance)
    terms = np.c_[np.ones_like(weight), weight * residual, weight * slope, squares, pooled]
    return np.cumsum([np.zeros(5), *(terms[band.rows].sum(0) for band in ordered)], axis=0)


def _steps(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The rise of the residual on the link's scale, in standard errors, for each pair of sums."""
    rows, residual, slope, squares, pooled = np.stack([before, after]).transpose(2, 0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt((np.maximum(squares, pooled) / slope**2).sum(axis=0))
        steps = (residual[1] / slope[1] - residual[0] / slope[0]) / error
    return np.where((rows.min(axis=0) >= _FEWEST_ROWS) & np.isfinite(steps), steps, 0.0)
