"""The description of one raw column."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api import types

from monoreg.errors import InputError
from monoreg.schema.cells import (
    LARGEST_NUMBER,
    SECONDS_A_DAY,
    as_days,
    as_duration_days,
    as_labels,
    as_numbers,
    first_cell,
)
from monoreg.schema.kinds import Kind
from monoreg.schema.levels import Spellings, label_of
from monoreg.schema.writing import Dtype, as_object, write_dates, write_durations

WHOLE = np.dtype(np.int64)
REAL = np.dtype(np.float64)


@dataclass(frozen=True)
class Column:
    """What one raw column can hold, and how its cells map to numbers and back.

    Each cell has one float64 *code*. The code of a number is the number; of a boolean, 0 or 1; of
    a date, its days since 1970; of a duration, its days; and of a level, its position in
    `levels`. The code of a missing cell is NaN.

    >>> grade = Column.of_levels("grade", ["A", "B", "C"], ordered=True)
    >>> grade.read(pd.Series(["C", " a", None])).tolist()
    [2.0, 0.0, nan]
    >>> grade.shown([1.0])
    ('B',)

    Attributes:
        low, high: The least and the greatest code, not counting special ones.
        levels: The cells of an "ordered" or "category" column. If None is among them, missing
            cells have that level's code, and not NaN.
        values: The only numbers that a "number" column holds, ascending, if it is so limited.
        missing: Whether NaN is among the column's codes.
        missing_share: The share of the described rows in which the cell is missing, if known.
        special: Codes that stand outside the column's order, such as 98 for "no record".
        precision: The NumPy type whose numbers are the codes that the column can hold.
        dtype: The type in which a model takes the column, or None for the kind's usual one.
        cell_type: The Python type of the cells, where `dtype` is `object`.
        missing_marker: What stands for a missing cell among objects.
        unit: The unit that a file wrote beside the numbers, such as "%".
        date_order: The order of day and month in a file, such as "day_first".
    """

    name: str
    kind: Kind
    low: float
    high: float
    levels: tuple[Hashable, ...] = ()
    values: tuple[float, ...] | None = None
    missing: bool = False
    missing_share: float | None = None
    special: tuple[float, ...] = ()
    precision: np.dtype = REAL
    dtype: Dtype | None = None
    cell_type: type | None = None
    missing_marker: Hashable = None
    unit: str | None = None
    date_order: str | None = None

    @classmethod
    def of_levels(cls, name: str, levels: Iterable[Hashable], ordered: bool = False) -> Column:
        """A column that holds these levels and nothing else."""
        listed = tuple(levels)
        kind: Kind = "ordered" if ordered else "category"
        return cls(name, kind, 0.0, len(listed) - 1.0, listed, precision=WHOLE)

    @property
    def has_levels(self) -> bool:
        """Whether the codes are positions in `levels`."""
        return self.kind in ("ordered", "category")

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the codes means something."""
        return self.kind != "category"

    @cached_property
    def discrete_codes(self) -> np.ndarray | None:
        """The codes in the order, ascending. None for a range of numbers or dates."""
        if self.values is not None:
            codes = np.array(self.values, dtype=np.float64)
        elif self.has_levels or self.kind == "boolean":
            codes = np.arange(self.low, self.high + 1, dtype=np.float64)
        else:
            return None
        return codes[self.in_order(codes)]

    @cached_property
    def spellings(self) -> Spellings:
        """The tables that match a cell's text to a level."""
        return Spellings(self.levels)

    def in_order(self, codes: np.ndarray) -> np.ndarray:
        """Whether each code is neither missing nor special."""
        return ~np.isnan(codes) & ~np.isin(codes, self.special)

    def is_absent(self, codes: np.ndarray) -> np.ndarray:
        """Whether each code stands for a missing cell: that of the level None, or else NaN."""
        if self.has_levels and "" in self.spellings.exact:
            return codes == self.spellings.exact[""]
        return np.isnan(codes)

    def read(self, cells: pd.Series) -> np.ndarray:
        """The codes of the cells, which may lie outside the column's range.

        An unknown level of a "category" gives NaN. Any other cell that does not fit is refused.
        """
        if self.has_levels:
            return self._read_levels(cells)
        if self.kind == "date":
            return as_days(cells)
        if self.kind == "duration":
            return as_duration_days(cells)
        codes = as_numbers(cells)
        if self.special and str(cells.dtype).lower().startswith(("float32", "float[")):
            for code in self.special:  # float32 has turned -9.9 into -9.899999...
                codes = np.where(codes == np.float32(code), code, codes)
        return codes

    def code_of(self, cell: object) -> float | None:
        """The code of one plain cell, without the cost of pandas. None if it takes `read`."""
        if _is_missing(cell):
            if self.missing:
                return math.nan
            return self.spellings.exact.get("") if self.has_levels else None
        if self.has_levels:
            return self.spellings.exact.get(str(cell)) if type(cell) in (str, int, bool) else None
        if self.kind == "date":
            return _days_of(cell)
        if self.kind == "duration" or not isinstance(cell, float | int):
            return None
        return (
            cell if abs(cell) <= LARGEST_NUMBER and cell not in self._special_in_float32 else None
        )

    def write(self, codes: ArrayLike) -> pd.Series:
        """The cells that these codes stand for, in the column's own type."""
        codes = np.asarray(codes, dtype=np.float64)
        absent = np.isnan(codes)
        if self.has_levels:
            cells = self._level_array[np.where(absent, -1, codes.round()).astype(int)]
            return pd.Series(cells, dtype=object if self.dtype is None else self.dtype)
        if self.kind == "date":
            written = write_dates(codes, self.dtype)
        elif self.kind == "duration":
            written = write_durations(codes, self.dtype)
        else:
            written = self._write_numbers(codes, absent)
        if not types.is_object_dtype(written.dtype):
            return written
        objects = [
            self.missing_marker if is_absent else as_object(cell, self.cell_type)
            for cell, is_absent in zip(written.tolist(), absent, strict=True)
        ]
        return pd.Series(objects, dtype=object)

    def shown(self, codes: ArrayLike) -> tuple[Hashable, ...]:
        """The cells as plain values, for a verdict. Dates and durations are text."""
        cells = self.write(codes)
        is_time = cells.dtype.kind in "mM" or self.kind in ("date", "duration")
        return tuple((cells.astype(str) if is_time else cells).tolist())

    def label(self, code: float) -> str:
        """One code as short text, for a message or an axis."""
        if math.isnan(code):
            return "(missing)"
        if self.kind == "number":
            return str(int(code)) if code % 1 == 0 and abs(code) < 1e15 else f"{code:g}"
        if self.has_levels:
            return label_of(self.levels[round(code)]) or "(missing)"
        return str(self.write([code]).iloc[0]).removesuffix(" 00:00:00")

    def nearest(self, codes: np.ndarray) -> np.ndarray:
        """The nearest codes that the column's precision can hold."""
        rounded = codes.round() if self.precision == WHOLE else codes.astype(self.precision)
        return rounded.astype(np.float64)

    def shortest(self, first: float, last: float) -> float:
        """The code from `first` to `last` that has the fewest digits, for a readable example."""
        if not first < last:
            return first
        middle = first / 2 + last / 2
        # Seventeen digits tell any two float64 numbers apart.
        rounded = np.array([0, *(float(f"{middle:.{digits}g}") for digits in range(1, 18))])
        with np.errstate(over="ignore"):
            candidates = self.nearest(rounded)
        inside = candidates[(candidates >= first) & (candidates <= last)]
        return float(inside[0]) if len(inside) else first

    def shortest_in_pieces(self, starts: np.ndarray) -> np.ndarray:
        """`shortest` for each piece of the range, given the ascending codes that start them."""
        if self.discrete_codes is not None or self.special:
            return starts
        ends = np.r_[np.nextafter(starts[1:], -np.inf), self.high]
        return np.array(list(map(self.shortest, starts.tolist(), ends.tolist())))

    def ordinals(self, codes: np.ndarray) -> np.ndarray:
        """Integers in the order of the codes, such that neighbouring codes differ by 1."""
        if self.precision == WHOLE:
            return codes.astype(np.int64)
        # The bits of a positive float, read as an integer, rise with its value.
        bits = np.abs(codes).astype(self.precision).view(f"i{self.precision.itemsize}")
        return bits.astype(np.int64) * np.where(codes < 0, -1, 1)

    def from_ordinals(self, ordinals: np.ndarray) -> np.ndarray:
        """The inverse of `ordinals`."""
        if self.precision == WHOLE:
            return ordinals.astype(np.float64)
        sizes = np.abs(ordinals).astype(f"i{self.precision.itemsize}").view(self.precision)
        return sizes.astype(np.float64) * np.sign(ordinals)

    def pieces(self, breaks: Iterable[float] = ()) -> tuple[np.ndarray, np.ndarray]:
        """Cut the range into pieces, and give the first and the last code of each.

        A new piece starts at the first code that is not below a break. Each of the
        `discrete_codes` is a piece of its own. Special codes lie in no piece.
        """
        if self.discrete_codes is not None:
            return self.discrete_codes, self.discrete_codes
        special = np.array(self.special, dtype=np.float64)
        if self.precision != WHOLE:
            special = self.nearest(special)
        cuts = np.r_[list(breaks), special, np.nextafter(special, np.inf)]
        inside = cuts[(cuts > self.low) & (cuts <= self.high)]
        near = self.ordinals(self.nearest(inside))
        starts = np.unique(near + (self.from_ordinals(near) < inside))
        first = np.r_[self.low, self.from_ordinals(starts)]
        last = np.r_[self.from_ordinals(starts - 1), self.high]
        ordinary = ~np.isin(first, special)
        return first[ordinary], last[ordinary]

    def within(self, low: float | None, high: float | None) -> Column | None:
        """The part of the column whose codes lie from `low` to `high`. None if it is empty."""
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        first, last = self.pieces([low, np.nextafter(high, np.inf)])
        kept = (first >= low) & (last <= high)
        if not kept.any():
            return None
        return replace(
            self,
            low=float(first[kept][0]),
            high=float(last[kept][-1]),
            values=None if self.values is None else tuple(first[kept].tolist()),
            missing=False,
            special=tuple(code for code in self.special if low <= code <= high),
        )

    def in_order_of(self, order: Sequence[Hashable]) -> Column:
        """A "category" with its levels in this order, if all are listed. Its codes then change."""
        own = set(self.levels)
        if self.kind != "category" or not own <= set(order):
            return self
        return replace(self, kind="ordered", levels=tuple(each for each in order if each in own))

    def _read_levels(self, cells: pd.Series) -> np.ndarray:
        codes = self.spellings.find_all(cells)
        if self.dtype is not None:
            self._match_stored_values(cells, codes)
        unlisted = np.isnan(codes)
        if self.kind == "ordered" and unlisted.any():
            unlisted[unlisted] = as_labels(cells[unlisted]).notna().to_numpy()
            if unlisted.any():
                raise InputError(
                    f"Column {cells.name!r} has {first_cell(cells, unlisted)}, which is not in its "
                    f"order {list(self.levels[:20])}. Correct the cell, or list the level in "
                    "`ordered` and fit again."
                )
        return codes

    def _match_stored_values(self, cells: pd.Series, codes: np.ndarray) -> None:
        """Correct `codes` for a model of another library, which tells 1 from "1", None from NaN."""
        by_value = {_identity(level): code for code, level in enumerate(self.levels)}
        found = np.array([by_value.get(_identity(cell)) for cell in cells.tolist()], np.float64)
        certain = ~np.isnan(found) | cells.isna().to_numpy()
        codes[certain] = found[certain]

    def _write_numbers(self, codes: np.ndarray, absent: np.ndarray) -> pd.Series:
        dtype = self.dtype
        if dtype is None and self.kind == "boolean":
            dtype = np.dtype(object if absent.any() else bool)
        if dtype is None:
            return pd.Series(codes)
        if not types.is_object_dtype(dtype):
            return pd.Series(codes.round() if self.precision == WHOLE else codes).astype(dtype)
        present = self.nearest(np.where(absent, 0, codes))
        return pd.Series(
            present.astype(bool if self.kind == "boolean" else self.precision), dtype=object
        )

    @cached_property
    def _level_array(self) -> np.ndarray:
        """The levels, and at position -1 the marker of a missing cell."""
        return np.fromiter([*self.levels, self.missing_marker], object, len(self.levels) + 1)

    @cached_property
    def _special_in_float32(self) -> set[float]:
        return {float(np.float32(code)) for code in self.special} - set(self.special)


def _is_missing(cell: object) -> bool:
    if isinstance(cell, float):
        return math.isnan(cell)
    return cell is None or cell is pd.NA or cell is pd.NaT


def _identity(cell: Hashable) -> Hashable:
    """A key that is equal for equal cells. NaN is not equal to itself, but its type is."""
    return type(cell) if _is_missing(cell) else cell


def _days_of(cell: object) -> float | None:
    if isinstance(cell, pd.Timestamp) and not (cell.microsecond or cell.nanosecond):
        return cell.timestamp() / SECONDS_A_DAY
    if isinstance(cell, str) and cell[4::3] == "--":
        with suppress(ValueError):
            return (date.fromisoformat(cell) - date(1970, 1, 1)).days
    return None
