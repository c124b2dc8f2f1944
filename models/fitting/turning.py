"""Where a valley or a peak turns.

The turning point is fixed before training. Each side of it is then an ordinary monotone input,
so any monotone model keeps the shape, and the same proof covers it.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import isotonic_regression

from monoreg.encoding.columns import Category, Column, Number
from monoreg.encoding.encoding import Encoding
from monoreg.models.fitting.objectives import Objective

_MOST_ROWS = 200_000
_PASSES = 12
_RIDGE = 2.0  # average rows


def with_turning_points(
    encoding: Encoding, codes: np.ndarray, y: np.ndarray, weight: np.ndarray, objective: Objective
) -> Encoding:
    """Turn each shaped column where its effect does in an additive model of all the columns."""
    if not any(column.shape for column in encoding.columns):
        return encoding
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    codes, weight = codes[rows], weight[rows]
    used = [j for j, column in enumerate(encoding.columns) if column.inputs()]
    bins = [_bins(encoding.columns[j], codes[:, j], weight) for j in used]
    effects, precisions = _backfit(bins, objective.scaled(y[rows]).double(), weight, objective)
    columns = list(encoding.columns)
    for j, own, effect, precision in zip(used, bins, effects, precisions, strict=True):
        column = columns[j]
        if isinstance(column, Number) and column.shape and column.in_order(codes[:, j]).any():
            seen = np.unique(own[column.in_order(codes[:, j])])
            sign = 1 if column.shape == "valley" else -1
            lowest = _bottom(sign * effect[seen], precision[seen])
            inside = own == seen[lowest]
            turn = np.quantile(codes[inside, j], 0.5, weights=weight[inside], method="inverted_cdf")
            # Data that only rises, or only falls, keeps the whole range on one side.
            ends = {0: column.low, len(seen) - 1: column.high}
            columns[j] = replace(column, turn=float(ends.get(lowest, turn)))
    return Encoding(columns)


def _bins(column: Column, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Bin numbers that rise with the code. Missing cells and special codes come after them."""
    if isinstance(column, Category):
        return codes.astype(int)
    count = int(np.clip(len(codes) ** 0.5 / 2, 4, 100 if column.shape else 24))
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


def _backfit(
    bins: list[np.ndarray], y: torch.Tensor, weight: np.ndarray, objective: Objective
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each bin's effect on all outputs alike, and its precision, by Newton steps a column."""
    effects = [np.zeros(each.max() + 1) for each in bins]
    precisions, output = list(effects), np.zeros(len(y))
    for j, own in [*enumerate(bins)] * _PASSES:
        outputs = torch.from_numpy(output)[:, None].expand(-1, objective.width)
        gradient, curvature = (d.sum(1).numpy() * weight for d in objective.derivatives(outputs, y))
        ridge = _RIDGE * curvature.mean() + 1e-12
        precisions[j] = np.bincount(own, curvature) + ridge
        step = (-(np.bincount(own, gradient) + ridge * effects[j]) / precisions[j]).clip(-1, 1)
        effects[j] += step
        output += step[own]
    return effects, precisions


def _bottom(values: np.ndarray, weight: np.ndarray) -> int:
    """The middle of the lowest stretch of the closest sequence that falls and then rises."""

    def fit(split: int) -> np.ndarray:
        sides = (slice(split), False), (slice(split, None), True)
        return np.concatenate(
            [
                isotonic_regression(values[side], weights=weight[side], increasing=rising).x
                for side, rising in sides
                if len(values[side])
            ]
        )

    best = min(map(fit, range(len(values))), key=lambda each: weight @ (each - values) ** 2)
    lowest = np.flatnonzero(best == best.min())
    return int(lowest[len(lowest) // 2])
