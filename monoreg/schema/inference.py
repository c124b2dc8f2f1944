"""Describing columns from their cells.

Another library's model gets the cells as they are stored, so `describe_column` keeps their type
and exact values. Our estimators read the cells themselves, so `learn_column` also parses text,
merges the spellings of a level, and follows what the user has said of the column.
"""

import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
from pandas.api import types

from monoreg.errors import InputError
from monoreg.schema.cells import as_labels
from monoreg.schema.column import REAL, WHOLE, Column
from monoreg.schema.kinds import Kind, intended_kind, stored_kind
from monoreg.schema.levels import Spellings, distinct_levels, label_of
from monoreg.schema.schema import Schema, refuse_over

MAX_LEVELS = 100_000

_LARGEST_EXACT_INTEGER = 2**53  # in float64
_READ_AS_MISSING_BY_PANDAS = ("none", "na", "n/a", "nan", "null")
_DATE_OR_AMOUNT = re.compile(
    r"\d{1,4}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d{2,4}([ T].*)?|[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[%$€£¥]"
)
# With fewer rows than this, or levels, each value can well be distinct without being a mistake.
_FEWEST_ROWS_FOR_IDENTIFIER = 30
_FEWEST_UNCONVERTED_LEVELS = 25


@dataclass(frozen=True)
class ColumnHints:
    """What the user has said of a column that bears on what it holds.

    Attributes:
        constrained: Whether it has a direction or a shape, and so must have an order.
        order: Its levels from first to last.
        special: Its cells that stand outside the order.
    """

    constrained: bool = False
    order: Sequence[Hashable] | None = None
    special: Sequence[Hashable] = ()


def infer_schema(frame: pd.DataFrame) -> tuple[Schema, np.ndarray]:
    """The smallest schema that holds the rows as they are stored, and their codes."""
    columns, codes = zip(*(describe_column(cells) for _, cells in frame.items()), strict=True)
    return Schema(columns), np.column_stack(codes)


def describe_column(cells: pd.Series, kind: Kind | None = None) -> tuple[Column, np.ndarray]:
    """The column as it is stored, and the codes of its cells. The range leaves out infinities.

    Give the `kind` of text that is known to spell dates or durations.
    """
    kind, absent = kind or stored_kind(cells), cells.isna().to_numpy()
    if isinstance(cells.dtype, pd.CategoricalDtype) and len(cells.cat.categories):
        column, codes = _stored_categories(cells, absent)
    elif kind in ("ordered", "category"):
        column, codes = _stored_values(cells, absent, ordered=False)
    else:
        column, codes = _stored_range(cells, absent, kind)
    share = float(absent.mean()) if len(cells) else None
    missing = bool(np.isnan(codes).any())
    return replace(column, dtype=cells.dtype, missing=missing, missing_share=share), codes


def learn_column(
    cells: pd.Series, hints: ColumnHints, weight: np.ndarray | None = None
) -> tuple[Column, np.ndarray]:
    """The column as our estimators read it, and the codes of its cells.

    Unordered levels come commonest first, by the rows' `weight`.
    """
    kind = "ordered" if hints.order is not None else intended_kind(cells, hints.constrained)
    if kind == "category" and hints.constrained:
        raise InputError(
            f"Column {cells.name!r} holds text, so it has no direction. List its levels from "
            f"lowest output to highest: ordered={{{cells.name!r}: [...]}}."
        )
    if kind == "category":
        column, codes = _learn_category(cells, weight)
    elif kind == "ordered":
        column, codes = _learn_order(cells, hints)
    else:
        column, codes = _learn_range(cells, kind, hints.special)
    if not hints.constrained and _looks_like_identifier(column, codes):
        warnings.warn(
            f"Column {cells.name!r} looks like an identifier: nearly every row has a value of "
            "its own. Leave it out unless it says something about new rows.",
            stacklevel=2,
        )
    return replace(column, missing_share=float(column.is_absent(codes).mean())), codes


def merged_levels(cells: pd.Series) -> list[str]:
    """A text column's levels, each in its commonest spelling. Warns if some had several."""
    counts = as_labels(cells).value_counts(sort=False)
    labels = [label for _, label in sorted(zip(-counts, counts.index, strict=True))]
    levels = distinct_levels(labels)
    if len(levels) < len(labels):
        kept = set(levels)
        other = next(label for label in labels if label not in kept)
        usual = levels[Spellings(levels).find(other) or 0]
        warnings.warn(
            f"Column {cells.name!r} has other spellings of a level: {other!r} is read as "
            f"{usual!r}. To keep them apart, give it the `category` type, or list it in data.text.",
            stacklevel=2,
        )
    return levels


def _stored_categories(cells: pd.Series, absent: np.ndarray) -> tuple[Column, np.ndarray]:
    levels = cells.cat.categories
    are_rising_numbers = levels.dtype.kind in "biuf" and levels.is_monotonic_increasing
    ordered = bool(cells.cat.ordered or are_rising_numbers)
    column = Column.of_levels(str(cells.name), levels.to_numpy(object), ordered)
    return replace(column, missing_marker=np.nan), np.where(absent, np.nan, cells.cat.codes)


def _stored_values(
    cells: pd.Series, absent: np.ndarray, ordered: bool
) -> tuple[Column, np.ndarray]:
    """A level for each distinct value."""
    places, found = pd.factorize(cells, sort=True)
    levels, codes = list(found), np.where(absent, np.nan, places)
    # An encoder may tell None from NaN, so each marker after the first is a level of its own.
    marks = cells.to_numpy(object)[absent]
    mark_types, _ = pd.factorize(np.array([type(mark).__name__ for mark in marks], object))
    markers = marks[np.unique(mark_types, return_index=True)[1]]
    for mark_type in range(1 if levels else 0, len(markers)):
        codes[np.flatnonzero(absent)[mark_types == mark_type]] = len(levels)
        levels.append(markers[mark_type])
    column = Column.of_levels(str(cells.name), levels, ordered and len(found) > 0)
    return replace(column, missing_marker=markers[0] if len(markers) else np.nan), codes


def _stored_range(cells: pd.Series, absent: np.ndarray, kind: Kind) -> tuple[Column, np.ndarray]:
    present = cells[~absent]
    column = Column(str(cells.name), kind, 0.0, 0.0)
    codes = np.full(len(cells), np.nan)
    codes[~absent] = column.read(present) if kind in ("date", "duration") else present.astype(float)
    finite = codes[np.isfinite(codes)]
    if not len(finite):
        return _stored_values(cells, absent, ordered=True)
    cell_type = type(present.iloc[0]) if types.is_object_dtype(cells.dtype) else None
    precision = _stored_precision(present, kind, cell_type)
    if precision == WHOLE and np.abs(finite).max() >= _LARGEST_EXACT_INTEGER:
        return _stored_values(cells, absent, ordered=True)  # codes could not tell them apart
    column = replace(
        column,
        low=float(finite.min()),
        high=float(finite.max()),
        precision=precision,
        cell_type=cell_type,
        missing_marker=cells[absent].iloc[0] if absent.any() else np.nan,
    )
    return column, codes


def _stored_precision(present: pd.Series, kind: Kind, cell_type: type | None) -> np.dtype:
    if kind == "date":
        return WHOLE if date in (cell_type, present.dtype.type) else REAL
    if kind == "boolean" or types.infer_dtype(present) == "integer":
        return WHOLE
    if present.dtype.kind == "f":
        return np.dtype(f"f{min(getattr(present.dtype, 'itemsize', 8), 8)}")
    return REAL


def _learn_range(
    cells: pd.Series, kind: Kind, special: Sequence[Hashable]
) -> tuple[Column, np.ndarray]:
    column = Column(str(cells.name), kind, 0.0, 0.0)
    if special:
        column = replace(column, special=_special_codes(column, special))
    codes = column.read(cells)
    values = codes[column.in_order(codes)]
    if len(values):
        column = replace(column, low=float(values.min()), high=float(values.max()))
    precision = WHOLE if (values == values.round()).all() else REAL
    return replace(column, precision=precision, missing=bool(np.isnan(codes).any())), codes


def _special_codes(column: Column, special: Sequence[Hashable]) -> tuple[float, ...]:
    try:
        codes = column.read(pd.Series(list(special), dtype=object))
    except InputError:
        codes = np.array([np.nan])
    if np.isnan(codes).any():
        raise InputError(
            f"Column {column.name!r} holds {column.kind}s, but its special codes are "
            f"{list(special)}. Give {column.kind}s. A missing cell needs no code: it has a score "
            "of its own."
        )
    return tuple(dict.fromkeys(codes.tolist()))


def _learn_order(cells: pd.Series, hints: ColumnHints) -> tuple[Column, np.ndarray]:
    apart = list(dict.fromkeys(map(label_of, hints.special)))
    order = hints.order
    if order is None:
        order = [level for level in cells.cat.categories if label_of(level) not in apart]
    listed = [] if isinstance(order, str) else list(map(label_of, order))
    if len(set(listed)) < max(2, len(listed)):
        raise InputError(
            f"The order of column {cells.name!r} must list two or more levels, each once; "
            f"got {order!r}."
        )
    refuse_over(len(listed), MAX_LEVELS, f"levels in column {cells.name!r}")
    if both := [level for level in apart if level in listed]:
        raise InputError(
            f"The level {both[0]!r} of column {cells.name!r} is both in its order and special. "
            "Keep it in one list."
        )
    levels = [level or None for level in listed + apart]
    column = replace(
        Column.of_levels(str(cells.name), levels, ordered=True),
        high=len(listed) - 1.0,
        special=tuple(map(float, range(len(listed), len(levels)))),
    )
    codes = column.read(cells)
    if np.isnan(codes).any():
        _refuse_level_read_as_missing(column, codes)
        column = replace(column, missing=True)
    return column, codes


def _refuse_level_read_as_missing(column: Column, codes: np.ndarray) -> None:
    for code, level in enumerate(column.levels):
        if label_of(level).lower() in _READ_AS_MISSING_BY_PANDAS and code not in codes:
            raise InputError(
                f"Column {column.name!r} has missing cells but never the level {level!r}, which "
                "may have been read as missing. To give missing cells that place in the order, "
                "write None (null in a config) instead of the text."
            )


def _learn_category(cells: pd.Series, weight: np.ndarray | None) -> tuple[Column, np.ndarray]:
    labels = as_labels(cells)
    found = labels.cat.categories.tolist()
    refuse_over(len(found), MAX_LEVELS, f"levels in column {cells.name!r}")
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        found = merged_levels(labels.rename(cells.name))
        _warn_of_unconverted_text(cells, found)
    if labels.hasnans:
        found.append("")
    places = Spellings(found).find_all(labels).astype(int)
    totals = np.bincount(places, weight, len(found))
    order = sorted(range(len(found)), key=lambda place: (-totals[place], found[place]))
    column = Column.of_levels(str(cells.name), (found[place] or None for place in order))
    return column, np.argsort(order)[places].astype(np.float64)


def _warn_of_unconverted_text(cells: pd.Series, levels: list[str]) -> None:
    sample = levels[:100]
    alike = [level for level in sample if _DATE_OR_AMOUNT.fullmatch(level)]
    if len(levels) >= _FEWEST_UNCONVERTED_LEVELS and len(alike) > 0.8 * len(sample):
        warnings.warn(
            f"Column {cells.name!r} holds text such as {alike[0]!r}, and is read as "
            f"{len(levels):,} unordered levels. Convert it to dates or numbers, or give it the "
            "`category` type if levels are meant.",
            stacklevel=2,
        )


def _looks_like_identifier(column: Column, codes: np.ndarray) -> bool:
    rows = len(codes)
    if rows < _FEWEST_ROWS_FOR_IDENTIFIER:
        return False
    if column.kind == "category":
        return len(column.levels) > 0.95 * rows
    if column.kind != "number":
        return False
    named_as_id = column.name.lower().replace(" ", "_").split("_")[-1] in ("id", "key")
    # A row counter stays dense when up to half of the rows have been held out or filtered.
    counts_rows = column.precision == WHOLE and rows - 1 <= column.high - column.low < 2 * rows
    return (named_as_id or counts_rows) and len(np.unique(codes)) == rows
