"""From a raw DataFrame to the rows that a network takes, keeping every constraint."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from monoreg.encoding.cells import (
    as_days,
    as_labels,
    as_numbers,
    holds_dates,
    label_of,
    parse_numbers,
)
from monoreg.encoding.columns import KINDS, Category, Column, Date, Number, Ordered, ranks
from monoreg.errors import InputError, suggest
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

MAX_COLUMNS = 5_000
MAX_INPUTS = 20_000
MAX_LEVELS = 100_000
_INDICATORS = 24  # most levels of one column that get an input of their own
_PRIOR_ROWS = 20.0  # a level's effect is shrunk as if it had this many more average rows
_FOLDS = 10


@dataclass(frozen=True)
class Encoding:
    """The fitted columns of a table, in order."""

    columns: list[Column]

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        target: np.ndarray,
        *,
        increasing: Iterable[Hashable] = (),
        decreasing: Iterable[Hashable] = (),
        ordered: Mapping[Any, Sequence[Hashable]] | None = None,
    ) -> Encoding:
        """Learn each column's kind, range and levels from the training rows.

        Columns are given by name, or by position if an integer. The output rises along each
        list in ``ordered``, unless that column is also in ``decreasing``.
        """
        frame = _named(frame)
        names = list(frame.columns)
        _refuse_over(len(names), MAX_COLUMNS, "columns")
        orders = {find_column(key, names): levels for key, levels in (ordered or {}).items()}
        directions = dict.fromkeys(orders, 1) | _directions(increasing, decreasing, names)
        encoding = cls(
            [_fit(frame[name], target, directions.get(name, 0), orders.get(name)) for name in names]
        )
        _refuse_over(len(encoding.domain), MAX_INPUTS, "inputs once its text columns are expanded")
        return encoding

    @property
    def names(self) -> list[str]:
        """The raw columns' names."""
        return [column.name for column in self.columns]

    @property
    def domain(self) -> Domain:
        """The box of the network's inputs. Every encoded row lies inside it."""
        inputs = [entry for column in self.columns for entry in column.inputs()]
        names, low, high = zip(*inputs, strict=True)
        return Domain(np.array(low, np.float32), np.array(high, np.float32), names=_distinct(names))

    @property
    def constraints(self) -> Constraints:
        """The constraints on the network's inputs."""
        directions: list[int] = []
        for column in self.columns:
            directions += [column.direction] + [0] * (len(column.inputs()) - 1)
        return Constraints.from_directions(directions)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The codes (rows, columns) of a frame. Columns are found by name; others are ignored."""
        frame = _named(frame)
        absent = [name for name in self.names if name not in frame.columns]
        if absent:
            others = [name for name in frame.columns if name not in self.names]
            hint = f" {suggest(absent[0], others)}" if others else " Add it."
            raise InputError(
                f"The table lacks the column {', '.join(map(repr, absent[:10]))}, which the model "
                f"was fitted on.{hint}"
            )
        return np.stack([column.read(frame[column.name]) for column in self.columns], axis=1)

    def write(self, codes: np.ndarray) -> pd.DataFrame:
        """The frame that these codes stand for."""
        cells = zip(self.columns, codes.T, strict=True)
        return pd.DataFrame({column.name: column.write(values) for column, values in cells})

    def expand(self, codes: Tensor) -> Tensor:
        """Map float64 codes (rows, columns) to the network's float32 inputs."""
        cells = zip(self.columns, codes.unbind(1), strict=True)
        return torch.cat([column.expand(values).float() for column, values in cells], dim=1)

    def expand_training(self, codes: np.ndarray, target: np.ndarray) -> Tensor:
        """Like ``expand``, but no row's own target enters the level effects that it is given."""
        rows = self.expand(torch.from_numpy(codes))
        folds = np.random.default_rng(0).permutation(len(codes)) % _FOLDS
        standard = _standardised(target)
        end = 0
        for column, values in zip(self.columns, codes.T, strict=True):
            end += len(column.inputs())
            if isinstance(column, Category) and column.effects:
                levels, (_, low, high) = values.astype(int), column.inputs()[-1]
                for held in (folds == fold for fold in range(_FOLDS)):
                    effects = _effects(levels[~held], standard[~held], len(column.levels))
                    rows[held, end - 1] = torch.tensor(
                        effects[levels[held]].clip(low, high)
                    ).float()
        return rows

    def to_json(self) -> list[dict[str, Any]]:
        """The encoding as JSON values."""
        return [{"kind": column.kind, **asdict(column)} for column in self.columns]

    @classmethod
    def from_json(cls, entries: list[dict[str, Any]]) -> Encoding:
        """The inverse of ``to_json``."""
        return cls([KINDS[entry.pop("kind")](**entry) for entry in map(dict, entries)])


def _fit(
    cells: pd.Series, target: np.ndarray, direction: int, order: Sequence[Hashable] | None
) -> Column:
    categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    if order is None and direction and categorical and cells.cat.ordered:
        order = list(cells.cat.categories)
    if order is not None:
        return _fit_ordered(cells, direction, order)
    if types.is_numeric_dtype(cells) or types.is_timedelta64_dtype(cells):
        return _fit_number(cells, direction)
    if not categorical and holds_dates(cells):
        return Date(**_summary(cells, as_days(cells), direction))
    if (direction or not categorical) and _meant_as_numbers(cells, bool(direction)):
        return _fit_number(cells, direction)
    if direction:
        raise InputError(
            f"Column {cells.name!r} holds text, so it has no direction. List its levels from "
            f"lowest output to highest: ordered={{{cells.name!r}: [...]}}."
        )
    return _fit_category(cells, target)


def _meant_as_numbers(cells: pd.Series, constrained: bool) -> bool:
    """Whether a column of text or objects is numbers, perhaps with a few spoilt cells."""
    if types.infer_dtype(cells) in ("boolean", "integer", "floating", "mixed-integer-float"):
        return True
    distinct = as_labels(cells).cat.categories.to_series()
    numeric = np.isfinite(parse_numbers(distinct)) & ~distinct.str.match(r"0\d").to_numpy(bool)
    if constrained:
        return bool(numeric.sum() * 2 > len(distinct))
    return len(distinct) > 10 and bool(numeric.mean() > 0.9)


def _summary(cells: pd.Series, codes: np.ndarray, direction: int) -> dict[str, Any]:
    present = codes[~np.isnan(codes)]
    low, fill, high = (
        np.quantile(present, [0, 0.5, 1], method="lower") if len(present) else (0, 0, 0)
    )
    return {
        "name": cells.name,
        "direction": direction,
        "low": float(low),
        "high": float(high),
        "fill": float(fill),
        "offset": float(fill) if abs(fill) > 1e3 * (high - low) > 0 else 0.0,
        "flags_missing": len(present) < len(codes),
    }


def _fit_number(cells: pd.Series, direction: int) -> Number:
    codes = as_numbers(cells)
    distinct = np.unique(codes)
    counts_rows = np.ptp(distinct) < 2 * len(codes) and (distinct % 1 == 0).all()
    named_as_id = str(cells.name).lower().replace(" ", "_").split("_")[-1] in ("id", "key")
    if not direction and len(distinct) == len(codes) and (counts_rows or named_as_id):
        _warn_of_identifier(cells)
    return Number(**_summary(cells, codes, direction))


def _fit_ordered(cells: pd.Series, direction: int, order: Sequence[Hashable]) -> Ordered:
    levels = [] if isinstance(order, str) else [label_of(level) for level in order]
    if len(set(levels) - {""}) < max(2, len(levels)):
        raise InputError(
            f"The order of column {cells.name!r} must list two or more levels, each once; "
            f"got {order!r}."
        )
    _refuse_over(len(levels), MAX_LEVELS, f"levels in column {cells.name!r}")
    column = Ordered(**_summary(cells, ranks(cells, levels), direction), levels=levels)
    return replace(column, low=0.0, high=len(levels) - 1.0, offset=0.0)


def _fit_category(cells: pd.Series, target: np.ndarray) -> Category:
    labels = as_labels(cells).cat.add_categories("").fillna("")
    counts = labels.cat.remove_unused_categories().value_counts()
    _refuse_over(len(counts), MAX_LEVELS, f"levels in column {cells.name!r}")
    if len(counts) > 0.95 * len(cells):
        _warn_of_identifier(cells)
    levels = sorted(counts.index, key=lambda level: (-counts[level], level))
    shares = counts[levels].to_numpy() / len(cells)
    if len(levels) <= _INDICATORS:
        return Category(
            str(cells.name), levels, shares[: 1 if len(levels) == 2 else None].tolist(), []
        )
    common = shares[:_INDICATORS][shares[:_INDICATORS] >= max(0.01, 10 / len(cells))]
    positions = labels.cat.set_categories(levels).cat.codes.to_numpy()
    effects = _effects(positions, _standardised(target), len(levels))
    return Category(str(cells.name), levels, common.tolist(), effects.tolist())


def _standardised(target: np.ndarray) -> np.ndarray:
    return (target - target.mean()) / (target.std() or 1.0)


def _effects(levels: np.ndarray, target: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(levels, target, count) / (np.bincount(levels, None, count) + _PRIOR_ROWS)


def _warn_of_identifier(cells: pd.Series) -> None:
    if len(cells) >= 30:
        warnings.warn(
            f"Column {cells.name!r} looks like an identifier: nearly every row has a value of "
            "its own. Leave it out unless it says something about new rows.",
            stacklevel=2,
        )


def _named(frame: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise InputError(f"Two columns are named {names[names.duplicated()][0]!r}; rename one.")
    return frame.set_axis(names, axis=1)


def find_column(feature: Hashable, names: list[str]) -> str:
    """The name of a column given by name or, if an integer, by position."""
    if isinstance(feature, int | np.integer) and not isinstance(feature, bool):
        if not 0 <= feature < len(names):
            raise InputError(
                f"There is no column at position {feature}: the table has {len(names)}."
            )
        return names[feature]
    if str(feature) not in names:
        raise InputError(f"There is no column {feature!r}. {suggest(feature, names)}")
    return str(feature)


def _directions(
    increasing: Iterable[Hashable], decreasing: Iterable[Hashable], names: list[str]
) -> dict[str, int]:
    rising, falling = (
        {find_column(feature, names) for feature in ([given] if np.isscalar(given) else given)}
        for given in (increasing, decreasing)
    )
    if rising & falling:
        raise InputError(
            f"Column {min(rising & falling)!r} is both increasing and decreasing; keep one."
        )
    return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)


def _distinct(names: Iterable[str]) -> list[str]:
    """Tell apart inputs that came to share a name, as a column "a=b" and level "b" of "a" do."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)


def _refuse_over(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"The table has {count:,} {what}, and the limit is {limit:,}. "
            "Leave out identifiers and free text."
        )
