"""Where a valley or a peak turns.

The turning point is fixed before training. Each side of it is then an ordinary monotone input,
so any monotone model keeps the shape, and the same proof covers it.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression

from monoreg.encoding.columns import ColumnEncoder, NumberEncoder
from monoreg.encoding.encoding import Encoding
from monoreg.models.fitting.backfitting import Block, RowLoss, backfit
from monoreg.models.fitting.objectives import Objective

_MOST_ROWS = 200_000  # More would not move a turning point by a bin.
_PENALTY = 0.03  # Little, as it need only keep the effect of a bin with no events finite.
_SWEEPS, _TOLERANCE = 30, 1e-5  # Columns that move together take many sweeps to tell apart.
# A shaped column's bins set how finely it can turn. The others need only be allowed for.
_FEWEST_BINS, _MOST_BINS, _MOST_BINS_IF_SHAPED = 4, 24, 100


def with_turning_points(
    encoding: Encoding, codes: np.ndarray, y: np.ndarray, weight: np.ndarray, objective: Objective
) -> Encoding:
    """Turn each shaped column where its effect does in an additive model of all the columns."""
    if not any(encoder.shape for encoder in encoding.encoders):
        return encoding
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    codes, y, weight = codes[rows], y[rows], weight[rows]
    encoders = list(encoding.encoders)
    used = [position for position in range(len(encoders)) if position != encoding.exposure]
    bins = [_bins(encoders[position], codes[:, position], weight) for position in used]
    loss = RowLoss(objective, objective.scaled(y).double().numpy(), weight / weight.mean())
    penalties = [_PENALTY * loss.noise(np.zeros(len(y)))] * len(used)
    fit = backfit(
        [Block(each, each.max() + 1) for each in bins],
        penalties,
        loss,
        sweeps=_SWEEPS,
        tolerance=_TOLERANCE,
    )
    _, curvature = loss.derivatives(fit.output)
    for position, own_bins, effect in zip(used, bins, fit.coefficients, strict=True):
        encoder = encoders[position]
        if isinstance(encoder, NumberEncoder) and encoder.shape:
            precision = np.bincount(own_bins, curvature) + curvature.mean()
            turn = _turn(encoder, codes[:, position], weight, own_bins, effect, precision)
            encoders[position] = replace(encoder, turn=turn)
    return replace(encoding, encoders=encoders)


def _bins(encoder: ColumnEncoder, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Bin numbers that rise with the code. Missing cells and special codes come after them."""
    column = encoder.column
    if not column.is_ordered:
        return codes.astype(int)
    most = _MOST_BINS_IF_SHAPED if encoder.shape else _MOST_BINS
    count = int(np.clip(len(codes) ** 0.5 / 2, _FEWEST_BINS, most))
    in_order, bins = column.in_order(codes), np.full(len(codes), count + 1)
    if in_order.any():
        values, shares = codes[in_order], np.linspace(0, 1, count + 1)[1:]
        edges = np.unique(values)
        if len(edges) > count:
            edges = np.quantile(values, shares, weights=weight[in_order], method="inverted_cdf")
        bins[in_order] = np.searchsorted(edges, values)
    for number, code in enumerate(column.special, start=count + 2):
        bins[codes == code] = number
    return bins


def _turn(
    encoder: NumberEncoder,
    codes: np.ndarray,
    weight: np.ndarray,
    bins: np.ndarray,
    effect: np.ndarray,
    precision: np.ndarray,
) -> float | None:
    """The median code of the bin at which the bins' effects turn."""
    column = encoder.column
    ordered_bins = np.unique(bins[column.in_order(codes)])
    if not len(ordered_bins):
        return encoder.turn
    sign = 1 if encoder.shape == "valley" else -1
    lowest = _bottom(sign * effect[ordered_bins], precision[ordered_bins])
    # Data that only rise, or only fall, keep the whole range on one side.
    if lowest == len(ordered_bins) - 1:
        return float(column.high)
    if lowest == 0:
        return float(column.low)
    inside = bins == ordered_bins[lowest]
    return float(np.quantile(codes[inside], 0.5, weights=weight[inside], method="inverted_cdf"))


def _bottom(values: np.ndarray, weight: np.ndarray) -> int:
    """The middle of the lowest stretch of the closest sequence that falls and then rises."""

    def valley_at(split: int) -> np.ndarray:
        sides = (slice(split), False), (slice(split, None), True)
        return np.concatenate(
            [
                isotonic_regression(values[side], weights=weight[side], increasing=rising).x
                for side, rising in sides
                if len(values[side])
            ]
        )

    best = min(map(valley_at, range(len(values))), key=lambda each: weight @ (each - values) ** 2)
    lowest = np.flatnonzero(best == best.min())
    return int(lowest[len(lowest) // 2])
