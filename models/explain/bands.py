"""Cutting a column into bands of values, or into its levels."""

from typing import NamedTuple

import numpy as np

from monoreg.models.explain.curves import MOST_LEVELS, commonest_levels
from monoreg.reporting.metrics import mid_ranks
from monoreg.reporting.pages import format_number
from monoreg.schema.column import Column

_CUTS = np.r_[0.02, np.arange(1, 10) / 10, 0.98]  # shares of the weight: tenths, and the tails


class Band(NamedTuple):
    """Row positions under a label. `ends` are their least and greatest code, if in order."""

    label: str
    rows: np.ndarray
    ends: tuple[float, float] | None = None


def bands(column: Column, codes: np.ndarray, weight: np.ndarray) -> list[Band]:
    """Every row in one band: values in order first, then special codes and missing cells."""

    def band_of(code: float) -> Band:
        return Band(_text(column, code), np.flatnonzero(codes == code))

    if column.is_ordered:
        found = [*_bands_in_order(column, codes, weight), *map(band_of, column.special)]
        found.append(Band("(missing)", np.flatnonzero(np.isnan(codes))))
    else:
        shown = commonest_levels(column, codes)
        found = [*map(band_of, shown), Band("(other)", np.flatnonzero(~np.isin(codes, shown)))]
    return [band for band in found if len(band.rows)]


def span(column: Column, low: float, high: float) -> str:
    """A range of codes in the table's own terms."""
    return _text(column, low) if low == high else f"{_text(column, low)} to {_text(column, high)}"


def _bands_in_order(column: Column, codes: np.ndarray, weight: np.ndarray) -> list[Band]:
    rows = np.flatnonzero(column.in_order(codes))
    distinct, groups = np.unique(codes[rows], return_inverse=True)
    if len(distinct) > MOST_LEVELS:
        groups = np.searchsorted(_CUTS, mid_ranks(codes[rows], weight[rows]))
    found = []
    for group in np.unique(groups):
        members = rows[groups == group]
        low, high = codes[members].min(), codes[members].max()
        found.append(Band(span(column, low, high), members, (low, high)))
    return found


def _text(column: Column, code: float) -> str:
    if column.kind == "number":
        return format_number(code)
    return column.label(np.floor(code) if column.kind == "date" else code)
