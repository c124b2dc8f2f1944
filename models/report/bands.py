"""Cutting a column into bands of values, or into its levels."""

from typing import NamedTuple

import numpy as np

from monoreg.encoding.columns import Category, Column, Date, Ordered
from monoreg.models.explain.curves import MOST_LEVELS, is_special
from monoreg.models.explain.outcomes import mid_ranks

_CUTS = np.r_[0.02, np.arange(1, 10) / 10, 0.98]  # shares of the weight: tenths, and the tails


class Band(NamedTuple):
    """Row positions under a label. `ends` are their least and greatest code, if in order."""

    label: str
    rows: np.ndarray
    ends: tuple[float, float] | None = None


def bands(column: Column, codes: np.ndarray, weight: np.ndarray) -> list[Band]:
    """Every row in one band: values in order first, then special codes and missing cells."""
    if isinstance(column, Category):
        shown = range(min(len(column.levels), MOST_LEVELS))
        found = [Band(_text(column, code), np.flatnonzero(codes == code)) for code in shown]
        found.append(Band("(other)", np.flatnonzero(~np.isin(codes, shown))))
    else:
        found = _in_order(column, codes, weight)
        found += [Band(_text(column, c), np.flatnonzero(codes == c)) for c in column.special]
        found.append(Band("(missing)", np.flatnonzero(np.isnan(codes))))
    return [band for band in found if len(band.rows)]


def span(column: Column, low: float, high: float) -> str:
    """A range of codes in the table's own terms."""
    return _text(column, low) if low == high else f"{_text(column, low)} to {_text(column, high)}"


def number(value: float) -> str:
    """Four significant digits, or a whole number from 1,000 on."""
    if not np.isfinite(value):
        return "n/a"
    if 1e3 <= abs(value) < 1e15:
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.0f}"
    return f"{value:.4g}"


def _in_order(column: Column, codes: np.ndarray, weight: np.ndarray) -> list[Band]:
    rows = np.flatnonzero(~is_special(column, codes))
    distinct, groups = np.unique(codes[rows], return_inverse=True)
    if len(distinct) > MOST_LEVELS:
        groups = np.searchsorted(_CUTS, mid_ranks(codes[rows], weight[rows]))
    found = []
    for members in (rows[groups == group] for group in np.unique(groups)):
        low, high = codes[members].min(), codes[members].max()
        found.append(Band(span(column, low, high), members, (low, high)))
    return found


def _text(column: Column, code: float) -> str:
    cell = column.write(np.array([code], dtype=float))[0]
    if isinstance(column, Category | Ordered):
        return cell or "(missing)"
    return f"{cell:%Y-%m-%d}" if isinstance(column, Date) else number(cell)
