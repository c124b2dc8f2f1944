"""Learning one column's kind, range and levels from its training cells."""

import math
import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pandas.api import types

from monoreg.encoding.cells import as_labels, holds_dates, label_of, parse_numbers
from monoreg.encoding.columns import Category, Column, Date, Exposure, Number, Ordered
from monoreg.encoding.effects import level_effects
from monoreg.errors import InputError

MAX_LEVELS = 100_000
_INDICATORS = 24  # most levels of one column that get an input of their own
_READ_AS_MISSING = ("none", "na", "n/a", "nan", "null")  # by pandas.read_csv
_DATE_OR_AMOUNT = re.compile(
    r"\d{1,4}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d{2,4}([ T].*)?|[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[%$€£¥]"
)
N = TypeVar("N", bound=Number)


@dataclass(frozen=True)
class Declared:
    """What the user has said of one column."""

    direction: int = 0
    shape: str | None = None
    order: Sequence[Hashable] | None = None
    special: Sequence[Hashable] = ()
    exposure: bool = False


def fit_column(
    cells: pd.Series, declared: Declared, target: np.ndarray, weight: np.ndarray
) -> Column:
    """The column for these cells, given a standardised target and effective weights."""
    constrained = bool(declared.direction or declared.shape)
    categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    if declared.exposure:
        return _fit_range(_blank(Exposure, cells, declared), cells, weight)
    if declared.order is None and constrained and categorical and cells.cat.ordered:
        special = set(map(_level, declared.special))
        order = [level for level in cells.cat.categories if _level(level) not in special]
        declared = replace(declared, order=order)
    if declared.order is not None:
        return _fit_ordered(cells, declared, weight)
    if types.is_numeric_dtype(cells) or types.is_timedelta64_dtype(cells):
        return _fit_number(Number, cells, declared, weight)
    if (constrained or not categorical) and holds_dates(cells):
        return _fit_number(Date, cells, declared, weight)
    if (constrained or not categorical) and _meant_as_numbers(cells, constrained):
        return _fit_number(Number, cells, declared, weight)
    if constrained:
        raise InputError(
            f"Column {cells.name!r} holds text, so it has no direction. List its levels from "
            f"lowest output to highest: ordered={{{cells.name!r}: [...]}}."
        )
    return _fit_category(cells, target, weight)


def refuse_over(count: int, limit: int, what: str) -> None:
    """Refuse a table that is past one of the limits."""
    if count > limit:
        raise InputError(
            f"The table has {count:,} {what}, and the limit is {limit:,}. "
            "Leave out identifiers and free text."
        )


def _meant_as_numbers(cells: pd.Series, constrained: bool) -> bool:
    """Whether a column of text or objects is numbers, perhaps with a few spoilt cells."""
    if types.infer_dtype(cells) in ("boolean", "integer", "floating", "mixed-integer-float"):
        return True
    distinct = as_labels(cells).cat.categories.to_series()
    numeric = np.isfinite(parse_numbers(distinct)) & ~distinct.str.match(r"0\d").to_numpy(bool)
    if constrained:
        return bool(numeric.sum() * 2 > len(distinct))
    return len(distinct) > 10 and bool(numeric.mean() > 0.9)


def _blank(kind: type[N], cells: pd.Series, declared: Declared, **fields: Any) -> N:
    """A column that can parse its cells, and has no range yet."""
    name, direction = str(cells.name), declared.direction
    return kind(name, direction, 0.0, 0.0, 0.0, 0.0, False, shape=declared.shape, **fields)


def _fit_range(column: N, cells: pd.Series, weight: np.ndarray) -> N:
    codes = column.parse(cells)
    in_order = column.in_order(codes)
    values, weight = (codes[in_order], weight[in_order]) if in_order.any() else (np.zeros(1),) * 2
    weights = weight if np.ptp(weight) else None
    shares = [0.05, 0.5, 0.95]
    lower, fill, upper = np.quantile(
        values, shares, method="inverted_cdf", weights=weights
    ).tolist()
    low, high = float(values.min()), float(values.max())
    spread = (upper - lower) or (high - low)  # of most rows, whatever the outliers
    unseen = [code for code in column.special if code not in codes]
    if unseen:
        warnings.warn(
            f"Column {column.name!r} never has the special code {column.shown(unseen[0])} in "
            "training, so that code will be scored as a missing cell.",
            stacklevel=2,
        )
    # Networks square their inputs and divide by their gaps in float32. A power of 2 is exact.
    exponent = max(math.frexp(spread or high)[1], math.frexp((high - low) or high)[1] - 60)
    return replace(
        column,
        low=low,
        high=high,
        fill=fill,
        offset=fill if abs(fill) > 1e3 * spread > 0 else 0.0,
        scale=2.0 ** min(-exponent, 1023) if not -20 <= exponent <= 40 else 1.0,
        holds=_holds(cells, values),
        flags_missing=bool(np.isnan(codes).any()),
        turn=fill if column.shape else None,
        unseen=unseen,
    )


def _holds(cells: pd.Series, values: np.ndarray) -> str:
    if types.infer_dtype(cells) == "boolean":
        return "booleans"
    return "integers" if (values == values.round()).all() else "reals"


def _fit_number(kind: type[N], cells: pd.Series, declared: Declared, weight: np.ndarray) -> N:
    column = _blank(kind, cells, declared)
    if declared.special:
        try:
            codes = column.parse(pd.Series(list(declared.special), dtype=object))
        except InputError:
            codes = np.array([np.nan])
        if np.isnan(codes).any():
            raise InputError(
                f"Column {cells.name!r} holds {kind.kind}s, but its special codes are "
                f"{list(declared.special)}. Give {kind.kind}s. A missing cell needs no code: it "
                "has a score of its own."
            )
        column = replace(column, special=list(dict.fromkeys(codes.tolist())))
    column = _fit_range(column, cells, weight)
    if kind is Number and not (column.direction or column.shape) and _counts_rows(column, cells):
        _warn_of_identifier(cells)
    return column


def _counts_rows(column: Number, cells: pd.Series) -> bool:
    named_as_id = column.name.lower().replace(" ", "_").split("_")[-1] in ("id", "key")
    if not (named_as_id or len(cells) - 1 <= column.high - column.low < 2 * len(cells)):
        return False
    distinct = np.unique(column.parse(cells))
    return len(distinct) == len(cells) and (named_as_id or bool((distinct % 1 == 0).all()))


def _level(value: Hashable) -> str:
    return "" if pd.isna(value) is True else label_of(value)


def _fit_ordered(cells: pd.Series, declared: Declared, weight: np.ndarray) -> Ordered:
    order = declared.order
    listed = [] if order is None or isinstance(order, str) else list(map(_level, order))
    if len(set(listed)) < max(2, len(listed)):
        raise InputError(
            f"The order of column {cells.name!r} must list two or more levels, each once; "
            f"got {order!r}."
        )
    refuse_over(len(listed), MAX_LEVELS, f"levels in column {cells.name!r}")
    apart = list(dict.fromkeys(map(_level, declared.special)))
    if both := [level for level in apart if level in listed]:
        raise InputError(
            f"The level {both[0]!r} of column {cells.name!r} is both in its order and special. "
            "Keep it in one list."
        )
    special = [float(len(listed) + k) for k in range(len(apart))]
    column = _blank(Ordered, cells, declared, levels=listed + apart, special=special)
    column = _fit_range(column, cells, weight)
    if column.flags_missing:
        _refuse_level_read_as_missing(column, cells)
    return replace(column, low=0.0, high=len(listed) - 1.0, offset=0.0)


def _refuse_level_read_as_missing(column: Ordered, cells: pd.Series) -> None:
    codes = column.parse(cells)
    for code, level in enumerate(column.levels):
        if level.lower() in _READ_AS_MISSING and code not in codes:
            raise InputError(
                f"Column {column.name!r} has missing cells but never the level {level!r}, which "
                "may have been read as missing. To give missing cells that place in the order, "
                "write None (null in a config) instead of the text."
            )


def _fit_category(cells: pd.Series, target: np.ndarray, weight: np.ndarray) -> Category:
    labels = as_labels(cells).cat.add_categories("").fillna("").cat.remove_unused_categories()
    names, codes = labels.cat.categories.tolist(), labels.cat.codes.to_numpy()
    refuse_over(len(names), MAX_LEVELS, f"levels in column {cells.name!r}")
    if len(names) > 0.95 * len(cells):
        _warn_of_identifier(cells)
    totals = np.bincount(codes, weight)
    order = sorted(range(len(names)), key=lambda code: (-totals[code], names[code]))
    levels, shares = [names[code] for code in order], totals[order] / totals.sum()
    if len(levels) <= _INDICATORS:
        return Category(
            str(cells.name), levels, shares[: 1 if len(levels) == 2 else None].tolist(), []
        )
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        _warn_of_unconverted(cells, levels)
    common = shares[:_INDICATORS][shares[:_INDICATORS] >= max(0.01, 10 / totals.sum())]
    effects = level_effects(codes, target, weight, len(levels))[order]
    return Category(str(cells.name), levels, common.tolist(), effects.tolist())


def _warn_of_unconverted(cells: pd.Series, levels: list[str]) -> None:
    alike = [level for level in levels[:100] if _DATE_OR_AMOUNT.fullmatch(level)]
    if len(alike) > 0.8 * len(levels[:100]):
        warnings.warn(
            f"Column {cells.name!r} holds text such as {alike[0]!r}, and is read as "
            f"{len(levels):,} unordered levels. Convert it to dates or numbers, or give it the "
            "`category` type if levels are meant.",
            stacklevel=2,
        )


def _warn_of_identifier(cells: pd.Series) -> None:
    if len(cells) >= 30:
        warnings.warn(
            f"Column {cells.name!r} looks like an identifier: nearly every row has a value of "
            "its own. Leave it out unless it says something about new rows.",
            stacklevel=2,
        )
