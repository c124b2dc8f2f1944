"""The values that one raw column can hold, each coded as a float64. NaN is a missing value."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

_WHOLE, _FLOAT = np.dtype(np.int64), np.dtype(np.float64)
_NUMBERS = {"integer": _WHOLE, "floating": _FLOAT, "mixed-integer-float": _FLOAT}


@dataclass(frozen=True, eq=False)
class Column:
    """A number's code is the number. Any other value's is its position in `labels`.

    Attributes:
        low, high: the least and the greatest code.
        missing: whether the column may be missing.
        levels: the only codes in use, ascending, or None if all from `low` to `high` are.
        ordered: whether the order of the codes means something.
        dtype: the type in which the model gets the column.
        precision: the NumPy type that sets which numbers the column can hold.
        marker: what stands for a missing value in a column of objects.
    """

    low: float
    high: float
    missing: bool = False
    levels: np.ndarray | None = None
    labels: np.ndarray | None = None
    ordered: bool = True
    dtype: Any = _FLOAT
    precision: np.dtype = _FLOAT
    marker: Any = np.nan

    def write(self, codes: np.ndarray) -> pd.Series:
        """The values that some codes stand for."""
        absent = np.isnan(codes)
        if self.labels is None and not types.is_object_dtype(self.dtype):
            return pd.Series(codes).astype(self.dtype)
        known = np.where(absent, 0, codes).astype(self.precision)
        cells = known.astype(object) if self.labels is None else self.labels[known]
        cells[absent] = self.marker
        return pd.Series(cells, dtype=self.dtype)

    def shown(self, codes: Any) -> tuple[Any, ...]:
        """The values as a verdict gives them."""
        cells = self.write(np.asarray(codes, float))
        is_time = cells.dtype.kind in "mM" or isinstance(cells.dtype, pd.PeriodDtype)
        return tuple((cells.astype(str) if is_time else cells).tolist())

    def held(self, codes: np.ndarray) -> np.ndarray:
        """The nearest numbers that the column's type can hold."""
        rounded = codes.round() if self.precision == _WHOLE else codes.astype(self.precision)
        return rounded.astype(float)

    def shortest(self, first: float, last: float) -> float:
        """The code from `first` to `last` that has the fewest digits."""
        if not first < last:
            return first
        middle = first / 2 + last / 2
        rounded = np.array([0, *(float(f"{middle:.{digits}g}") for digits in range(1, 18))])
        with np.errstate(over="ignore"):
            held = self.held(rounded)
        return float(next(iter(held[(held >= first) & (held <= last)]), first))

    def ordinals(self, codes: np.ndarray) -> np.ndarray:
        """Integers in the order of the codes. Neighbouring values get neighbouring integers."""
        if self.precision == _WHOLE:
            return codes.astype(np.int64)
        bits = np.abs(codes).astype(self.precision).view(f"i{self.precision.itemsize}")
        return bits.astype(np.int64) * np.where(codes < 0, -1, 1)

    def from_ordinals(self, ordinals: np.ndarray) -> np.ndarray:
        """The inverse of `ordinals`."""
        if self.precision == _WHOLE:
            return ordinals.astype(float)
        sizes = np.abs(ordinals).astype(f"i{self.precision.itemsize}").view(self.precision)
        return sizes.astype(float) * np.sign(ordinals)

    def pieces(self, breaks: Any = ()) -> tuple[np.ndarray, np.ndarray]:
        """The first and last code of each level or interval. An interval starts at each break."""
        if self.levels is not None:
            return self.levels, self.levels
        breaks = np.array([each for each in breaks if self.low < each <= self.high], float)
        near = self.ordinals(self.held(breaks))
        starts = np.unique(near + (self.from_ordinals(near) < breaks))
        first, last = self.from_ordinals(starts), self.from_ordinals(starts - 1)
        return np.r_[self.low, first], np.r_[last, self.high]


def read_column(cells: pd.Series) -> tuple[Column, np.ndarray]:
    """What the cells show their column to hold, and their codes."""
    absent = cells.isna().to_numpy()
    if isinstance(cells.dtype, pd.CategoricalDtype) and len(names := cells.cat.categories):
        ordered = cells.cat.ordered or (
            names.dtype.kind in "biuf" and names.is_monotonic_increasing
        )
        codes = np.where(absent, np.nan, cells.cat.codes)
        return _labelled(names.to_numpy(object), codes, cells.dtype, ordered), codes
    if (precision := _precision(cells)) is not None:
        codes = np.full(len(cells), np.nan)
        codes[~absent] = cells[~absent].to_numpy(float)
        finite = codes[np.isfinite(codes)]
        if len(finite) and (precision != _WHOLE or np.abs(finite).max() < 2**53):
            levels = np.unique(finite) if types.is_bool_dtype(cells.dtype) else None
            marker = cells[absent].iloc[0] if absent.any() else np.nan
            column = Column(float(finite.min()), float(finite.max()), bool(absent.any()), levels)
            return replace(column, dtype=cells.dtype, precision=precision, marker=marker), codes
    return _read_labels(cells, absent)


def _read_labels(cells: pd.Series, absent: np.ndarray) -> tuple[Column, np.ndarray]:
    positions, found = pd.factorize(cells, sort=True)
    labels, codes = list(found), np.where(absent, np.nan, positions)
    # An encoder may tell None from NaN, so each mark after the first is a level of its own.
    marks = cells.to_numpy(object)[absent]
    kinds, _ = pd.factorize(np.array([type(mark).__name__ for mark in marks], object))
    markers = marks[np.unique(kinds, return_index=True)[1]]
    for kind in range(1 if labels else 0, len(markers)):
        codes[np.flatnonzero(absent)[kinds == kind]] = len(labels)
        labels.append(markers[kind])
    ordered = len(found) > 0 and (
        cells.dtype.kind in "iumM"
        or types.infer_dtype(cells) in ("boolean", "date", "period", "decimal")
    )
    array = np.fromiter(labels, object, len(labels))
    return _labelled(array, codes, cells.dtype, ordered, *markers[:1]), codes


def _labelled(
    labels: np.ndarray, codes: np.ndarray, dtype: Any, ordered: bool, marker: Any = np.nan
) -> Column:
    levels, missing = np.arange(len(labels), dtype=float), bool(np.isnan(codes).any())
    return Column(0, len(labels) - 1, missing, levels, labels, ordered, dtype, _WHOLE, marker)


def _precision(cells: pd.Series) -> np.dtype | None:
    if types.is_object_dtype(cells.dtype):
        return _NUMBERS.get(types.infer_dtype(cells))
    if cells.dtype.kind == "f":
        size = cells.dtype.itemsize if hasattr(cells.dtype, "itemsize") else 8
        return np.dtype(f"f{min(size, 8)}")
    return _WHOLE if cells.dtype.kind in "biu" else None
