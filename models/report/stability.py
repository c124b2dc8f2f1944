"""How far the scored rows have moved from the training rows, column by column."""

import numpy as np

from monoreg.models.explain.curves import commonest_levels
from monoreg.schema.column import Column

# The usual reading of the index among credit modellers.
SOME_SHIFT, LARGE_SHIFT = 0.1, 0.25
_BANDS = 10


def population_stability(
    column: Column, train: tuple[np.ndarray, np.ndarray], scored: tuple[np.ndarray, np.ndarray]
) -> float:
    """The sum over bands of (p - q) log(p / q), for the codes and weights of two sets of rows.

    The bands are the training rows' tenths or their commonest levels, each special code, and
    missing cells. Each gets half a row more, so that an empty one does not make the sum infinite.
    """
    bands = _bands(column, np.r_[train[0], scored[0]], *train)
    shares = []
    for own, (_, weight) in zip(np.split(bands, [len(train[0])]), (train, scored), strict=True):
        mass = np.bincount(own, weight / weight.mean(), bands.max() + 1) + 0.5
        shares.append(mass / mass.sum())
    return float((shares[0] - shares[1]) @ np.log(shares[0] / shares[1]))


def rows_outside(column: Column, codes: np.ndarray, train_codes: np.ndarray | None) -> int:
    """How many of the codes lie beyond the training range, or are levels that it lacks.

    Without `train_codes`, the column itself must describe the training rows.
    """
    if not column.is_ordered:
        known = np.arange(len(column.levels)) if train_codes is None else train_codes
        is_known_gap = np.isnan(codes) & np.isnan(known).any()
        return int((~np.isin(codes, known) & ~is_known_gap).sum())
    low, high = column.low, column.high
    if train_codes is not None:
        seen = train_codes[column.in_order(train_codes)]
        low, high = seen.min(initial=np.inf), seen.max(initial=-np.inf)
    return int((column.in_order(codes) & ((codes < low) | (codes > high))).sum())


def _bands(column: Column, codes: np.ndarray, train: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A number from 0 up for each of the codes' bands."""
    if not column.is_ordered:
        keys = np.where(np.isin(codes, commonest_levels(column, train)), codes, -1)
        return np.unique(keys, return_inverse=True)[1]
    in_order = column.in_order(train)
    edges = np.unique(train[in_order])
    if len(edges) > _BANDS:
        shares = np.arange(1, _BANDS) / _BANDS
        edges = np.quantile(
            train[in_order], shares, weights=weight[in_order], method="inverted_cdf"
        )
    apart = np.unique(np.where(column.in_order(codes), np.inf, codes), return_inverse=True)[1]
    keys = np.where(column.in_order(codes), np.searchsorted(edges, codes), -1 - apart)
    return np.unique(keys, return_inverse=True)[1]
