"""How one raw column becomes inputs of a network.

Encoding has two steps. ``read`` gives one float64 *code* a cell: the number itself, or the
position of the level, and NaN if the cell is missing. ``inputs`` says how the network's inputs
follow from the code. As the code of a constrained column rises, no input moves but its values,
and they never fall.

The fields of these classes are written to model files: they are part of the format.
"""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from monoreg.encoding.cells import LARGEST_NUMBER, as_days, as_labels, as_numbers, first_cell
from monoreg.encoding.expansion import Input
from monoreg.encoding.levels import levels_at, positions, ranks
from monoreg.errors import InputError

FEWEST_FOR_DRIFT = 10  # cells


class DriftWarning(UserWarning):
    """Most of a column lies outside its training range, or has levels that training did not see."""


@dataclass(frozen=True)
class Number:
    """A numeric column, clipped to its training range and otherwise left in its own units.

    A missing cell becomes ``fill``, and sets a flag if training had missing cells. So does each
    ``special`` code, with a flag of its own unless it is ``unseen``. ``offset`` is subtracted
    where float32 could not tell the values apart (timestamps, say), and ``scale`` multiplies
    where it could not hold them.

    A ``shape``, "valley" or "peak", gives two monotone values: the number up to ``turn``, and
    the number from there on. ``holds`` is "booleans", "integers" or "reals": what training had.
    """

    kind: ClassVar[str] = "number"
    name: str
    direction: int
    low: float
    high: float
    fill: float
    offset: float
    flags_missing: bool
    scale: float = field(default=1.0, kw_only=True)
    holds: str = field(default="reals", kw_only=True)
    shape: str | None = field(default=None, kw_only=True)
    turn: float | None = field(default=None, kw_only=True)
    special: list[float] = field(default_factory=list, kw_only=True)
    unseen: list[float] = field(default_factory=list, kw_only=True)

    def inputs(self) -> list[Input]:
        """The inputs that this column gives."""
        name = self.name
        if self.turn is None:
            inputs = [self._value(name, self.low, self.high, self.direction)]
        else:
            last = 1 if self.shape == "valley" else -1
            inputs = [
                self._value(f"{name} below its {self.shape}", self.low, self.turn, -last),
                self._value(f"{name} above its {self.shape}", self.turn, self.high, last),
            ]
        if self.flags_missing:
            inputs += [Input(f"{name} is missing", name, "flag", missing=1, as_missing=self.unseen)]
        flagged = (code for code in self.special if code not in self.unseen)
        return inputs + [Input(f"{name}={self.shown(c)}", name, "flag", level=c) for c in flagged]

    def read(self, cells: pd.Series) -> np.ndarray:
        """The codes of the cells."""
        codes = self.parse(cells)
        if not self.flags_missing and np.isnan(codes).any():
            warnings.warn(
                f"Column {self.name!r} had no missing cells in training. Those it has now are "
                f"scored as the training median, {self.write(np.array([self.fill]))[0]}.",
                stacklevel=2,
            )
        in_order = self.in_order(codes)
        outside = np.count_nonzero(in_order & ((codes < self.low) | (codes > self.high)))
        if 2 * outside > np.count_nonzero(in_order) >= FEWEST_FOR_DRIFT:
            warnings.warn(
                f"Most of column {self.name!r} lies outside its training range, "
                f"{self.shown(self.low)} to {self.shown(self.high)}, and is scored as the nearer "
                "end of that range. Check the column's unit, or fit again on rows like these.",
                DriftWarning,
                stacklevel=2,
            )
        return codes

    def parse(self, cells: pd.Series) -> np.ndarray:
        """The codes of the cells, with no warnings."""
        codes = as_numbers(cells)
        if self.special and str(cells.dtype).lower().startswith("float32"):
            for code in self.special:
                codes = np.where(codes == np.float32(code), code, codes)
        return codes

    def code_of(self, cell: Any) -> float | None:
        """The code of one cell, or None if it takes `read` to convert, refuse or warn."""
        if not isinstance(cell, float | int):
            return None
        if cell != cell:
            return cell if self.flags_missing else None
        return cell if abs(cell) <= LARGEST_NUMBER and cell not in self._rounded_special else None

    def in_order(self, codes: np.ndarray) -> np.ndarray:
        """Whether each code is neither missing nor special."""
        return ~np.isnan(codes) & ~np.isin(codes, self.special)

    def write(self, codes: np.ndarray) -> Any:
        """The cells that these codes stand for."""
        return codes

    def shown(self, code: float) -> str:
        """One code as messages write it."""
        return str(int(code)) if code % 1 == 0 and abs(code) < 1e15 else f"{code:g}"

    def _value(self, name: str, low: float, high: float, direction: int) -> Input:
        first, fill, last = (
            (code - self.offset) * self.scale
            for code in (low, min(max(self.fill, low), high), high)
        )
        recipe = self.special, (low, high), self.offset, self.scale
        return Input(name, self.name, "value", first, last, direction, fill, *recipe)

    @cached_property
    def _rounded_special(self) -> set[float]:
        return {float(np.float32(code)) for code in self.special} - set(self.special)


@dataclass(frozen=True)
class Date(Number):
    """A column of dates, coded as days since 1970."""

    kind: ClassVar[str] = "date"

    def parse(self, cells: pd.Series) -> np.ndarray:
        return as_days(cells)

    def code_of(self, cell: Any) -> float | None:
        if isinstance(cell, pd.Timestamp) and not (cell.microsecond or cell.nanosecond):
            return cell.timestamp() / 86_400
        if isinstance(cell, str) and cell[4::3] == "--":
            with suppress(ValueError):
                return (date.fromisoformat(cell) - date(1970, 1, 1)).days
        return math.nan if self.flags_missing and _is_blank(cell) else None

    def write(self, codes: np.ndarray) -> Any:
        return pd.to_datetime(np.round(codes * 86_400).astype("datetime64[s]"))

    def shown(self, code: float) -> str:
        return str(self.write(np.array([code]))[0]).removesuffix(" 00:00:00")


@dataclass(frozen=True)
class Exposure(Number):
    """The column that the prediction is proportional to. The network does not see it."""

    kind: ClassVar[str] = "exposure"

    def inputs(self) -> list[Input]:
        return []

    def read(self, cells: pd.Series) -> np.ndarray:
        return exposures(cells)

    def code_of(self, cell: Any) -> float | None:
        return cell if isinstance(cell, float | int) and 0 < cell <= LARGEST_NUMBER else None


@dataclass(frozen=True)
class Ordered(Number):
    """Levels in a stated order, coded by rank, and then any special ones.

    An unlisted level has no rank and is refused. The level "" gives missing cells a rank.
    """

    kind: ClassVar[str] = "ordered"
    levels: list[str]

    def parse(self, cells: pd.Series) -> np.ndarray:
        return ranks(cells, self.levels)

    def code_of(self, cell: Any) -> float | None:
        if _is_blank(cell) and self.flags_missing:
            return math.nan
        return _level_code(self._codes, cell)

    def write(self, codes: np.ndarray) -> Any:
        return levels_at(self.levels, codes)

    def shown(self, code: float) -> str:
        return self.levels[round(code)] or "(missing)"

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}


@dataclass(frozen=True)
class Category:
    """Unordered levels, commonest first; the level "" stands for a missing cell.

    The first ``len(shares)`` levels each set an indicator. A column with more levels than
    indicators also gives ``effects``, each level's shrunken mean of the standardised target.
    If ``coded``, the code itself replaces the indicators. A level that training did not see is
    scored as the average level: the indicators take their ``shares`` of the training rows, the
    effect is 0, and the code is ``len(levels)``.
    """

    kind: ClassVar[str] = "category"
    direction: ClassVar[int] = 0
    shape: ClassVar[None] = None
    special: ClassVar[tuple[float, ...]] = ()
    name: str
    levels: list[str]
    shares: list[float]
    effects: list[float]
    coded: bool = False

    def inputs(self) -> list[Input]:
        """The inputs that this column gives."""
        name, count = self.name, len(self.levels)
        labels = (f"{name}={level}" if level else f"{name} is missing" for level in self.levels)
        inputs = [
            Input(label, name, "indicator", missing=share, level=code)
            for code, (share, label) in enumerate(zip(self.shares, labels, strict=False))
        ]
        if self.effects:
            ends = min(0, *self.effects), max(0, *self.effects)
            inputs += [Input(f"{name} effect", name, "effect", *ends, table=self.effects)]
        if self.coded:
            inputs += [Input(name, name, "code", 0, count, missing=count, clip=(0, count))]
        return inputs

    def read(self, cells: pd.Series) -> np.ndarray:
        """The codes of the cells: NaN for a level that training did not see."""
        codes = positions(as_labels(cells), self.levels)
        unseen = np.isnan(codes)
        if 2 * np.count_nonzero(unseen) > len(codes) >= FEWEST_FOR_DRIFT:
            warnings.warn(
                f"Most of column {self.name!r} has levels that training did not see, which are "
                f"scored as its average level. Training had {self.levels[:5]}"
                f"{' and more' * (len(self.levels) > 5)}. Check how the column is spelled, or fit "
                "again on rows like these.",
                DriftWarning,
                stacklevel=2,
            )
        elif unseen.any():
            warnings.warn(
                f"Column {self.name!r} has levels that training did not see, such as "
                f"{first_cell(cells, unseen)}. They are scored as its average level.",
                stacklevel=2,
            )
        return codes

    def code_of(self, cell: Any) -> float | None:
        """The code of one cell, or None if it takes `read` to convert or warn."""
        return _level_code(self._codes, cell)

    def write(self, codes: np.ndarray) -> Any:
        """The cells that these codes stand for."""
        return levels_at(self.levels, codes)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}


Column = Number | Category
KINDS = {column.kind: column for column in (Number, Date, Exposure, Ordered, Category)}


def exposures(cells: pd.Series) -> np.ndarray:
    """The cells as numbers above 0."""
    values = as_numbers(cells)
    if not (values > 0).all():
        raise InputError(
            f"The exposure {cells.name!r} has {first_cell(cells, ~(values > 0))}. An exposure "
            "must be above 0: correct the cell, or drop the row."
        )
    return values


def _is_blank(cell: Any) -> bool:
    return cell is None or cell is pd.NA or cell is pd.NaT or (type(cell) is float and cell != cell)


def _level_code(codes: dict[str, int], cell: Any) -> int | None:
    if _is_blank(cell):
        return codes.get("")
    return codes.get(str(cell)) if type(cell) in (str, int, bool) else None
