"""Reading the cells of one raw column as numbers, dates or labels."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from monoreg.errors import InputError

LARGEST_NUMBER = 1e30
_ISO_DATE = r"\d{4}-\d{2}-\d{2}([ T].*)?"
_TRUTH = {"true": "True", "false": "False"}


def first_cell(cells: pd.Series, where: Any) -> str:
    """Quote the first cell where the mask holds, with its row label."""
    position = int(np.argmax(np.asarray(where)))
    value = cells.iloc[position]
    shown = repr(value) if isinstance(value, str) else str(value)
    return f"{shown[:60]} in row {cells.index[position]}"


def label_of(value: Hashable) -> str:
    """Spell a level so that 36, 36.0 and " 36" are one level, as are True and "TRUE"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = str(value).strip()
    return _TRUTH.get(text.lower(), text)


def as_labels(cells: pd.Series) -> pd.Series:
    """Each cell's label, as a categorical; blank cells are missing."""
    codes, values = pd.factorize(cells)
    spelled = np.array([*(label_of(value) or None for value in values), None], dtype=object)
    merged, labels = pd.factorize(spelled)
    return pd.Series(pd.Categorical.from_codes(merged[codes], labels), index=cells.index)


def parse_numbers(cells: pd.Series) -> np.ndarray:
    """The cells as float64, NaN where a cell is missing or is no number."""
    if types.is_complex_dtype(cells):
        raise InputError(f"Complex data not supported, as in column {cells.name!r}.")
    if types.is_timedelta64_dtype(cells):
        cells = cells / pd.Timedelta(days=1)
    if not types.is_numeric_dtype(cells):
        labels = as_labels(cells).cat
        spelled = labels.categories.to_series().replace({"True": "1", "False": "0"})
        values = pd.to_numeric(spelled, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        return np.append(values, np.nan)[labels.codes]
    return cells.to_numpy(np.float64, na_value=np.nan)


def as_numbers(cells: pd.Series) -> np.ndarray:
    """The cells as float64, NaN where missing. Text and infinities are refused."""
    values = parse_numbers(cells)
    if not types.is_numeric_dtype(cells):
        _refuse_unread(cells, values, "numbers")
    huge = np.abs(values) > LARGEST_NUMBER
    if huge.any():
        raise InputError(
            f"Column {cells.name!r} has {first_cell(cells, huge)}. Numbers must be finite and "
            f"within ±{LARGEST_NUMBER:g}; leave a cell empty if its value is missing."
        )
    return values


def holds_dates(cells: pd.Series) -> bool:
    """Whether the column has a date type, or every cell is a valid ISO 8601 date."""
    if types.is_datetime64_any_dtype(cells) or isinstance(cells.dtype, pd.PeriodDtype):
        return True
    spelled = as_labels(cells).cat.categories.to_series().astype(str)
    if spelled.empty or not spelled.str.fullmatch(_ISO_DATE).all():
        return False
    return bool(_parse_dates(spelled).notna().all())


def as_days(cells: pd.Series) -> np.ndarray:
    """Dates as days since 1970-01-01 UTC, NaN where missing. A period counts as its first day."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    stamps = _parse_dates(cells if types.is_datetime64_any_dtype(cells) else as_labels(cells))
    days = (stamps - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1).as_unit("s")
    values = days.to_numpy(np.float64, na_value=np.nan)
    _refuse_unread(cells, values, "dates such as 2024-01-31")
    return values


def _parse_dates(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    return pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")


def _refuse_unread(cells: pd.Series, values: np.ndarray, expected: str) -> None:
    unread = np.isnan(values)
    if not unread.any():
        return
    unread[unread] = as_labels(cells[unread]).notna().to_numpy()
    if unread.any():
        raise InputError(
            f"Column {cells.name!r} holds {expected}, but has the text "
            f"{first_cell(cells, unread)}. Correct the cell, or leave it empty if it is missing."
        )
