"""The description of a table: its columns in order, and how its file was written."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from monoreg.errors import InputError, suggest
from monoreg.schema.column import Column
from monoreg.schema.levels import label_of

MAX_COLUMNS = 5_000

_STORED_AS_THEY_ARE = (
    "name",
    "kind",
    "low",
    "high",
    "missing",
    "missing_share",
    "unit",
    "date_order",
)


@dataclass(frozen=True)
class FileConventions:
    """How a table's file was written. This settles what a later file leaves open.

    Attributes:
        separator: What stands between the cells of a text file.
        decimal: The decimal mark, if any cell showed it or the user named it.
        code_page: The text encoding, if the user named one.
        missing_marks: The user's own marks for a missing cell, such as "-999".
    """

    separator: str | None = None
    decimal: str | None = None
    code_page: str | None = None
    missing_marks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Schema:
    """The raw columns of a table. Rows are (rows, columns) arrays of codes: see `Column`.

    >>> debt, home = Column("debt", "number", 0, 9e4), Column.of_levels("home", ["own", "rent"])
    >>> schema = Schema((debt, home))
    >>> schema.read(pd.DataFrame({"home": ["RENT"], "debt": [500]})).tolist()
    [[500.0, 1.0]]
    """

    columns: tuple[Column, ...]
    file: FileConventions | None = None

    def __len__(self) -> int:
        return len(self.columns)

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __getitem__(self, feature: Hashable) -> Column:
        return self.columns[self.position(feature)]

    @cached_property
    def names(self) -> list[str]:
        """The columns' names."""
        return [column.name for column in self.columns]

    def position(self, feature: Hashable) -> int:
        """The position of a column given by name or, if an integer, by position."""
        if isinstance(feature, str) and feature in self._positions:
            return self._positions[feature]
        return self._positions[find_column(feature, self.names)]

    def with_column(self, column: Column) -> Schema:
        """The schema with `column` in place of the one that has its name."""
        columns = list(self.columns)
        columns[self.position(column.name)] = column
        return replace(self, columns=tuple(columns))

    def select(self, frame: pd.DataFrame) -> list[pd.Series]:
        """The cells of each column. They are found by name, and other columns are ignored."""
        frame = named(frame)
        absent = [name for name in self.names if name not in frame.columns]
        if absent:
            others = [name for name in frame.columns if name not in self._positions]
            hint = suggest(absent[0], others) if others else "Add it."
            raise InputError(
                f"The table lacks the column {', '.join(map(repr, absent[:10]))}, which the model "
                f"was fitted on. {hint}"
            )
        return [frame[name] for name in self.names]

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The codes (rows, columns) of a frame."""
        codes = np.empty((len(frame), len(self)))
        for position, cells in enumerate(self.select(frame)):
            codes[:, position] = self.columns[position].read(cells)
        return codes

    def write(self, codes: np.ndarray) -> pd.DataFrame:
        """The frame that these codes stand for."""
        cells = [column.write(each) for column, each in zip(self.columns, codes.T, strict=True)]
        return pd.concat(cells, axis=1).set_axis(self.names, axis=1)

    def to_json(self) -> dict[str, Any]:
        """The schema as JSON values. Levels are stored as text, and dtypes are not stored."""
        file = None
        if self.file is not None:
            file = asdict(self.file) | {"missing_marks": list(self.file.missing_marks)}
        return {"columns": [_column_to_json(column) for column in self.columns], "file": file}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Schema:
        """The inverse of `to_json`."""
        columns = tuple(map(_column_from_json, entry["columns"]))
        file = None if entry["file"] is None else FileConventions(**_with_tuples(entry["file"]))
        return cls(columns, file)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}


def named(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with distinct strings for column names."""
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise InputError(f"Two columns are named {names[names.duplicated()][0]!r}; rename one.")
    return frame if names.equals(frame.columns) else frame.set_axis(names, axis=1)


def find_column(feature: Hashable, names: Sequence[str]) -> str:
    """The name of a column given by name or, if an integer, by position."""
    if isinstance(feature, int | np.integer) and not isinstance(feature, bool):
        if not 0 <= feature < len(names):
            raise InputError(
                f"There is no column at position {feature}: the table has {len(names)}."
            )
        return names[int(feature)]
    if str(feature) not in names:
        raise InputError(f"There is no column {feature!r}. {suggest(feature, names)}")
    return str(feature)


def refuse_over(count: int, limit: int, what: str) -> None:
    """Refuse a table that is past one of the limits on its size."""
    if count > limit:
        raise InputError(
            f"The table has {count:,} {what}, and the limit is {limit:,}. "
            "Leave out identifiers and free text."
        )


def _column_to_json(column: Column) -> dict[str, Any]:
    entry = {field: getattr(column, field) for field in _STORED_AS_THEY_ARE}
    return entry | {
        "levels": [label_of(level) or None for level in column.levels],
        "values": None if column.values is None else list(column.values),
        "special": list(column.special),
        "precision": column.precision.name,
    }


def _column_from_json(entry: dict[str, Any]) -> Column:
    return Column(**_with_tuples(entry) | {"precision": np.dtype(entry["precision"])})


def _with_tuples(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}
