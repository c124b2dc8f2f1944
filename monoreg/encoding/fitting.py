"""Fitting each column's encoder to its training codes."""

import math
import warnings

import numpy as np

from monoreg.encoding.columns import CategoryEncoder, NumberEncoder
from monoreg.encoding.effects import level_effects
from monoreg.encoding.roles import ColumnRole
from monoreg.errors import InputError
from monoreg.schema.column import Column

# More indicators than this would let one column outweigh the others in a network's first layer.
_MOST_INDICATORS = 24
# In a column with more levels, an indicator must be 1 in this share and this number of the rows.
_LEAST_SHARE, _FEWEST_ROWS = 0.01, 10
# A flag counts in full from this many rows on, where the standard error of their mean target is
# about a sixth of the target's deviation. In a small table, this share of the rows is enough.
_ROWS_FOR_FULL_FLAG, _SHARE_FOR_FULL_FLAG = 40, 0.2
# Float32 has seven digits, so codes this many spreads from 0 keep only four that tell them apart.
_SPREADS_FOR_OFFSET = 1e3
# Networks square their inputs and divide by their gaps. Both stay in range in float32 for
# spreads between these powers of 2, and for outliers up to 2^60 times the unit.
_SAFE_EXPONENTS = range(-20, 41)
_OUTLIER_EXPONENT = 60


def fit_number_encoder(
    column: Column, role: ColumnRole, codes: np.ndarray, weight: np.ndarray
) -> NumberEncoder:
    """The encoder of a column that has an order, given the rows' effective weights."""
    if role.curvature and (column.has_levels or column.kind == "boolean"):
        raise InputError(
            f"Column {column.name!r} holds levels, which have no distances, so it cannot be convex "
            "or concave. Give it a direction, or replace its levels by numbers."
        )
    lower, median, upper = _quantiles(column, codes, weight)
    spread = (upper - lower) or (column.high - column.low)  # of most rows, whatever the outliers
    is_far_from_zero = not column.has_levels and abs(median) > _SPREADS_FOR_OFFSET * spread > 0
    unseen = tuple(code for code in column.special if code not in codes)
    if unseen:
        warnings.warn(
            f"Column {column.name!r} never has the special code {column.label(unseen[0])} in "
            "training, so that code will be scored as a missing cell.",
            stacklevel=2,
        )
    flagged_rows = [np.isnan(codes)] if column.missing else []
    flagged_rows += [codes == code for code in column.special if code not in unseen]
    return NumberEncoder(
        column,
        direction=role.direction,
        shape=role.shape,
        turn=median if role.shape else None,
        curvature=role.curvature,
        fill=median,
        offset=median if is_far_from_zero else 0.0,
        scale=_safe_scale(column, spread),
        unseen=unseen,
        flag_values=tuple(_flag_value(weight, rows) for rows in flagged_rows),
    )


def has_effects(column: Column) -> bool:
    """Whether the column has so many levels that each is also known by its mean target."""
    return not column.is_ordered and len(column.levels) > _MOST_INDICATORS


def fit_category_encoder(
    column: Column, codes: np.ndarray, target: np.ndarray, weight: np.ndarray, coded: bool
) -> CategoryEncoder:
    """The encoder of unordered levels, given what `unexplained` leaves and effective weights.

    If `coded`, the level's code is an input in place of the indicators.
    """
    count, levels = len(column.levels), codes.astype(int)
    totals = np.bincount(levels, weight, count)
    shares, effects = totals / totals.sum(), np.empty(0)
    if count == 2:
        shares = shares[:1]  # the second indicator would only repeat the first
    elif has_effects(column):
        shares = shares[:_MOST_INDICATORS]
        shares = shares[shares >= max(_LEAST_SHARE, _FEWEST_ROWS / totals.sum())]
        effects = level_effects(levels, target, weight, count)
    kept_shares = () if coded else tuple(shares.tolist())
    return CategoryEncoder(column, kept_shares, tuple(effects.tolist()), coded)


def _flag_value(weight: np.ndarray, flagged: np.ndarray) -> float:
    """Less than 1 for a flag that too few rows set for its effect to be told from noise."""
    enough = min(_ROWS_FOR_FULL_FLAG, _SHARE_FOR_FULL_FLAG * weight.sum())
    return min(1.0, float(weight[flagged].sum() / enough))


def _quantiles(column: Column, codes: np.ndarray, weight: np.ndarray) -> list[float]:
    """The weighted 5%, 50% and 95% points of the codes that are neither missing nor special."""
    in_order = column.in_order(codes)
    if not in_order.any():
        return [0.0, 0.0, 0.0]
    weights = weight[in_order] if np.ptp(weight[in_order]) else None
    shares = [0.05, 0.5, 0.95]
    return np.quantile(codes[in_order], shares, method="inverted_cdf", weights=weights).tolist()


def _safe_scale(column: Column, spread: float) -> float:
    """1, or the power of 2 that brings the codes near 1. A power of 2 rounds nothing."""
    usual = math.frexp(spread or column.high)[1]
    widest = math.frexp((column.high - column.low) or column.high)[1]
    exponent = max(usual, widest - _OUTLIER_EXPONENT)
    if exponent in _SAFE_EXPONENTS:
        return 1.0
    return 2.0 ** min(-exponent, 1023)  # the largest power that float64 holds
