"""How the codes of one column become inputs of a network.

As the code of a constrained column rises, no input moves but its "value" inputs, and they never
fall. So a network that is monotone in those inputs is monotone in the raw column.

The fields of the encoders are written to model files: they are part of the format.
"""

import math
import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from monoreg.encoding.expansion import Input
from monoreg.errors import InputError
from monoreg.schema.cells import as_labels, as_numbers, first_cell
from monoreg.schema.column import Column

# Fewer cells than this say too little about a column to call it drift.
FEWEST_FOR_DRIFT = 10
# A share of missing cells has drifted if it moves this far, or if half of the filled cells go.
_MISSING_SHARE_SHIFT = 0.2
# The shift must also be beyond chance: e^-10 bounds how often training's share would give it.
_LEAST_SURPRISE = 10.0


class DriftWarning(UserWarning):
    """A column differs from training in its range, its levels or its share of missing cells.

    The estimators give it when they score rows. To stop a job that would score such rows:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=DriftWarning):
    ...     warnings.warn("A column has drifted.", DriftWarning)
    Traceback (most recent call last):
    monoreg.encoding.columns.DriftWarning: A column has drifted.
    """


@dataclass(frozen=True)
class NumberEncoder:
    """Encodes a column that has an order. Its code is clipped to the training range.

    A missing cell becomes `fill`, and sets a flag if training had missing cells. So does each
    special code, with a flag of its own.

    Attributes:
        direction: 1 or -1 if the output must rise or fall along the column, and otherwise 0.
        shape: "valley" or "peak". The column then gives two monotone inputs: its code up to
            `turn`, and its code from there on.
        curvature: 1 if the output must be convex on the training range, and -1 if concave.
        fill: The training median.
        offset: Subtracted where float32 could not tell the codes apart, as with timestamps.
        scale: A factor for codes that are too large or too small for float32.
        unseen: The special codes that training did not have. They count as missing.
        flag_values: What each flag in turn is where it is set. It is below 1 if few training rows
            set it, which moves the score of such rows towards that of the median.
    """

    column: Column
    direction: int = 0
    shape: str | None = None
    turn: float | None = None
    curvature: int = 0
    fill: float = 0.0
    offset: float = 0.0
    scale: float = 1.0
    unseen: tuple[float, ...] = ()
    flag_values: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        """The raw column's name."""
        return self.column.name

    def inputs(self) -> list[Input]:
        """The inputs that this column gives: its values, and then its flags."""
        name, low, high = self.name, self.column.low, self.column.high
        if self.turn is None:
            return [self._value(name, low, high, self.direction), *self._flags()]
        last_direction = 1 if self.shape == "valley" else -1
        return [
            self._value(f"{name} below its {self.shape}", low, self.turn, -last_direction),
            self._value(f"{name} above its {self.shape}", self.turn, high, last_direction),
            *self._flags(),
        ]

    def check(self, cells: pd.Series, codes: np.ndarray) -> None:
        """Warn of cells that are unlike those of training."""
        column = self.column
        if not column.missing and np.isnan(codes).any():
            warnings.warn(
                f"Column {self.name!r} had no missing cells in training. Those it has now are "
                f"scored as the training median, {column.label(self.fill)}.",
                stacklevel=2,
            )
        _warn_of_missing_share(column, codes)
        in_order = column.in_order(codes)
        outside = np.count_nonzero(in_order & ((codes < column.low) | (codes > column.high)))
        if 2 * outside > np.count_nonzero(in_order) >= FEWEST_FOR_DRIFT:
            warnings.warn(
                f"Most of column {self.name!r} lies outside its training range, "
                f"{column.label(column.low)} to {column.label(column.high)}, and is scored as the "
                "nearer end of that range. Check the column's unit, or fit again on rows like "
                "these.",
                DriftWarning,
                stacklevel=2,
            )

    def _value(self, name: str, low: float, high: float, direction: int) -> Input:
        def encoded(code: float) -> float:
            return (code - self.offset) * self.scale

        return Input(
            name,
            self.name,
            "value",
            low=encoded(low),
            high=encoded(high),
            direction=direction,
            missing=encoded(min(max(self.fill, low), high)),
            as_missing=self.column.special,
            clip=(low, high),
            offset=self.offset,
            scale=self.scale,
            curvature=self.curvature,
        )

    def _flags(self) -> list[Input]:
        name, column, flags = self.name, self.column, []
        values = iter(self.flag_values)
        if column.missing:
            value = next(values)
            flag = Input(f"{name} is missing", name, "flag", missing=value, on_value=value)
            flags.append(flag._replace(as_missing=self.unseen))
        for code in column.special:
            if code not in self.unseen:
                label = f"{name}={column.label(code)}"
                flags.append(Input(label, name, "flag", level=code, on_value=next(values)))
        return flags


@dataclass(frozen=True)
class CategoryEncoder:
    """Encodes unordered levels, which come commonest first.

    A level that training did not see is scored as the average level: the indicators take their
    `shares`, the effect is 0, and the code is one past the last.

    Attributes:
        shares: For each of the first levels, which have an indicator each, its share of the rows.
        effects: Each level's shrunken mean of the standardised target, where there are more
            levels than indicators.
        coded: Whether the code itself is an input, for an embedding or a tree.
    """

    direction: ClassVar[int] = 0
    shape: ClassVar[None] = None
    curvature: ClassVar[int] = 0

    column: Column
    shares: tuple[float, ...] = ()
    effects: tuple[float, ...] = ()
    coded: bool = False

    @property
    def name(self) -> str:
        """The raw column's name."""
        return self.column.name

    def inputs(self) -> list[Input]:
        """The inputs that this column gives."""
        name, levels, inputs = self.name, self.column.levels, []
        for code, share in enumerate(self.shares):
            label = f"{name} is missing" if levels[code] is None else f"{name}={levels[code]}"
            inputs.append(Input(label, name, "indicator", missing=share, level=code))
        if self.effects:
            low, high = min(0, *self.effects), max(0, *self.effects)
            inputs.append(Input(f"{name} effect", name, "effect", low, high, table=self.effects))
        if self.coded:
            count = len(levels)
            inputs.append(Input(name, name, "code", 0, count, missing=count, clip=(0, count)))
        return inputs

    def check(self, cells: pd.Series, codes: np.ndarray) -> None:
        """Warn of cells that are unlike those of training."""
        levels, unseen = self.column.levels, np.isnan(codes)
        if None in levels:
            _warn_of_missing_share(self.column, codes)
        elif unseen.any():
            _warn_of_missing_share(self.column, np.where(as_labels(cells).isna(), np.nan, 0))
        if 2 * np.count_nonzero(unseen) > len(codes) >= FEWEST_FOR_DRIFT:
            more = " and more" if len(levels) > 5 else ""
            warnings.warn(
                f"Most of column {self.name!r} has levels that training did not see, which are "
                f"scored as its average level. Training had {list(levels[:5])}{more}. Check how "
                "the column is spelled, or fit again on rows like these.",
                DriftWarning,
                stacklevel=2,
            )
        elif unseen.any():
            warnings.warn(
                f"Column {self.name!r} has levels that training did not see, such as "
                f"{first_cell(cells, unseen)}. They are scored as its average level.",
                stacklevel=2,
            )


@dataclass(frozen=True)
class ExposureEncoder:
    """Stands for the column that the prediction is proportional to. The network does not see it."""

    direction: ClassVar[int] = 0
    shape: ClassVar[None] = None
    curvature: ClassVar[int] = 0

    column: Column

    @property
    def name(self) -> str:
        """The raw column's name."""
        return self.column.name

    def inputs(self) -> list[Input]:
        """No inputs."""
        return []

    def check(self, cells: pd.Series, codes: np.ndarray) -> None:
        """Refuse an exposure that is missing, or not above 0."""
        exposures(cells)


ColumnEncoder = NumberEncoder | CategoryEncoder | ExposureEncoder


def exposures(cells: pd.Series) -> np.ndarray:
    """The cells as numbers above 0."""
    values = as_numbers(cells)
    if not (values > 0).all():
        raise InputError(
            f"The exposure {cells.name!r} has {first_cell(cells, ~(values > 0))}. An exposure "
            "must be above 0: correct the cell, or drop the row."
        )
    return values


def _warn_of_missing_share(column: Column, codes: np.ndarray) -> None:
    if len(codes) < FEWEST_FOR_DRIFT:
        return
    now, trained = float(column.is_absent(codes).mean()), column.missing_share
    if trained is None:
        has_drifted, before = now == 1, ""
    else:
        # A response curve fills a column with one value, which is no fault of the data.
        is_held_constant = now == 0 and np.ptp(codes) == 0
        has_drifted = not is_held_constant and _shares_differ(trained, now, len(codes))
        before = f", against {trained:.0%} in training"
    if has_drifted:
        warnings.warn(
            f"Column {column.name!r} is missing in {now:.0%} of the rows{before}. Check how the "
            "column is filled, or fit again on rows like these.",
            DriftWarning,
            stacklevel=3,
        )


def _shares_differ(trained: float, now: float, rows: int) -> bool:
    """Whether a share of missing cells is both far from training's and beyond chance."""
    lost_half = 1 - now < (1 - trained) / 2
    if abs(now - trained) < _MISSING_SHARE_SHIFT and not lost_half:
        return False
    expected = min(max(trained, 1e-3), 1 - 1e-3)  # a sample's 0% or 100% is no certainty
    pairs = (now, expected), (1 - now, 1 - expected)
    divergence = sum(share * math.log(share / usual) for share, usual in pairs if share)
    return rows * divergence > _LEAST_SURPRISE
