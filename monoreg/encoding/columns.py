"""How one raw column becomes inputs of a network.

Encoding has two steps. ``read`` gives one float64 *code* a cell: the number itself, or the
position of the level, and NaN if the cell is missing. ``expand`` turns codes into the network's
inputs with plain torch operations, so that it can be exported and audited. For a constrained
column the first input never falls as the code rises, and the others do not move.

The fields of these classes are written to model files: they are part of the format.
"""

import unicodedata
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from monoreg.encoding.cells import as_days, as_labels, as_numbers, first_cell
from monoreg.errors import InputError


@dataclass(frozen=True)
class Number:
    """A numeric column, clipped to its training range and otherwise left in its own units.

    A missing cell becomes ``fill``, and sets a second input if training had missing cells.
    ``offset`` is subtracted where float32 could not tell the values apart (timestamps, say).
    """

    kind: ClassVar[str] = "number"
    name: str
    direction: int
    low: float
    high: float
    fill: float
    offset: float
    flags_missing: bool

    def inputs(self) -> list[tuple[str, float, float]]:
        """The name and range of each input that this column gives."""
        value = (self.name, self.low - self.offset, self.high - self.offset)
        return [value, (f"{self.name} is missing", 0, 1)] if self.flags_missing else [value]

    def _parse(self, cells: pd.Series) -> np.ndarray:
        return as_numbers(cells)

    def read(self, cells: pd.Series) -> np.ndarray:
        """The codes of the cells."""
        codes = self._parse(cells)
        if not self.flags_missing and np.isnan(codes).any():
            warnings.warn(
                f"Column {self.name!r} had no missing cells in training. Those it has now are "
                f"scored as the training median, {self.write(np.array([self.fill]))[0]}.",
                stacklevel=2,
            )
        return codes

    def write(self, codes: np.ndarray) -> Any:
        """The cells that these codes stand for."""
        return codes

    def expand(self, codes: Tensor) -> Tensor:
        """Map codes (rows,) to inputs (rows, width)."""
        missing = codes.isnan()
        low, high, fill, offset = map(
            codes.new_tensor, (self.low, self.high, self.fill, self.offset)
        )
        value = torch.where(missing, fill, codes).maximum(low).minimum(high) - offset
        return torch.stack([value, missing.to(value.dtype)][: len(self.inputs())], dim=1)


@dataclass(frozen=True)
class Date(Number):
    """A column of dates, coded as days since 1970."""

    kind: ClassVar[str] = "date"

    def _parse(self, cells: pd.Series) -> np.ndarray:
        return as_days(cells)

    def write(self, codes: np.ndarray) -> Any:
        return pd.to_datetime(np.round(codes * 86_400), unit="s")


@dataclass(frozen=True)
class Ordered(Number):
    """Levels in a stated order, coded by rank. An unlisted level has no rank and is refused."""

    kind: ClassVar[str] = "ordered"
    levels: list[str]

    def _parse(self, cells: pd.Series) -> np.ndarray:
        return ranks(cells, self.levels)

    def write(self, codes: np.ndarray) -> Any:
        return _levels_at(self.levels, codes)


@dataclass(frozen=True)
class Category:
    """Unordered levels, commonest first; the level "" stands for a missing cell.

    The first ``len(shares)`` levels each set an indicator. A column with more levels than
    indicators also gives ``effects``, each level's shrunken mean of the standardised target.
    A level that training did not see is scored as the average level: the indicators take
    their ``shares`` of the training rows, and the effect is 0.
    """

    kind: ClassVar[str] = "category"
    direction: ClassVar[int] = 0
    name: str
    levels: list[str]
    shares: list[float]
    effects: list[float]

    def inputs(self) -> list[tuple[str, float, float]]:
        """The name and range of each input that this column gives."""
        indicated = self.levels[: len(self.shares)]
        names = [
            f"{self.name}={level}" if level else f"{self.name} is missing" for level in indicated
        ]
        inputs: list[tuple[str, float, float]] = [(name, 0, 1) for name in names]
        if self.effects:
            inputs.append((f"{self.name} effect", min(0, *self.effects), max(0, *self.effects)))
        return inputs

    def read(self, cells: pd.Series) -> np.ndarray:
        """The codes of the cells: NaN for a level that training did not see."""
        codes = _positions(as_labels(cells), self.levels)
        if np.isnan(codes).any():
            warnings.warn(
                f"Column {self.name!r} has levels that training did not see, such as "
                f"{first_cell(cells, np.isnan(codes))}. They are scored as its average level.",
                stacklevel=2,
            )
        return codes

    def write(self, codes: np.ndarray) -> Any:
        """The cells that these codes stand for."""
        return _levels_at(self.levels, codes)

    def expand(self, codes: Tensor) -> Tensor:
        """Map codes (rows,) to inputs (rows, width)."""
        rows = torch.where(codes.isnan(), len(self.levels), codes).long()
        return torch.from_numpy(self._table).to(codes)[rows]

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.vstack([np.eye(len(self.levels), len(self.shares)), self.shares])
        return np.column_stack([table, [*self.effects, 0.0]]) if self.effects else table


Column = Number | Category
KINDS = {column.kind: column for column in (Number, Date, Ordered, Category)}


def ranks(cells: pd.Series, levels: list[str]) -> np.ndarray:
    """Each cell's position among ordered levels, NaN where missing."""
    labels = as_labels(cells)
    codes = _positions(labels, levels)
    unlisted = np.isnan(codes) & labels.notna().to_numpy()
    if unlisted.any():
        raise InputError(
            f"Column {cells.name!r} has {first_cell(cells, unlisted)}, which is not in its order "
            f"{levels[:20]}. Correct the cell, or list the level in `ordered` and fit again."
        )
    return codes


def _positions(labels: pd.Series, levels: list[str]) -> np.ndarray:
    """A label that is no level stands for the one level, if any, that it spells in another case."""
    spelled = [*labels.cat.categories, ""]
    found = pd.Index(levels, dtype=object).get_indexer(spelled)
    if (found[:-1] < 0).any():
        alike = pd.Series(range(len(levels)), map(_folded, levels))
        alike = alike[~alike.index.duplicated(keep=False)]
        found = np.where(found < 0, alike.reindex(map(_folded, spelled), fill_value=-1), found)
    return np.where(found < 0, np.nan, found)[labels.cat.codes]


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def _levels_at(levels: list[str], codes: np.ndarray) -> np.ndarray:
    cells = np.array([*(level or None for level in levels), None], dtype=object)
    return cells[np.nan_to_num(np.round(codes), nan=-1).astype(int)]
