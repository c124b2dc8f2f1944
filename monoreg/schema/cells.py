"""Reading the cells of one raw column as numbers, dates, durations or labels."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api import types

from monoreg.errors import InputError
from monoreg.schema.levels import label_of

LARGEST_NUMBER = 1e30  # leaves room for sums and differences in float32
SECONDS_A_DAY = 86_400
# As pandas and Python write a duration: "3 days 04:00:00", "1 day, 0:00:30" or "3 days".
DURATION = r"(?:(?:-?\d+ days?,? \+?)?\d+:\d\d:\d\d(?:\.\d+)?|-?\d+ days?)"

_ISO_DATE = r"\d{4}-\d{2}-\d{2}([ T].*)?"
# In seconds, so that arithmetic keeps a column's own unit, and with it dates before 1677.
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
_DAY = pd.Timedelta(days=1).as_unit("s")


def first_cell(cells: pd.Series, where: ArrayLike) -> str:
    """Quote the first cell where the mask holds, with its row label."""
    position = int(np.argmax(np.asarray(where)))
    value = cells.iloc[position]
    shown = repr(value) if isinstance(value, str) else str(value)
    return f"{shown[:60]} in row {cells.index[position]}"


def as_labels(cells: pd.Series) -> pd.Series:
    """Each cell's label, as a categorical. Blank cells are missing."""
    places, values = pd.factorize(cells)
    spelled = np.array([*(label_of(value) or None for value in values), None], dtype=object)
    codes, labels = pd.factorize(spelled)
    return pd.Series(pd.Categorical.from_codes(codes[places], labels), index=cells.index)


def distinct_labels(cells: pd.Series) -> pd.Series:
    """The labels that occur in the column."""
    return as_labels(cells).cat.categories.to_series().astype(str)


def has_durations(cells: pd.Series) -> bool:
    """Whether the cells are stored as durations, by NumPy, by Arrow or as Python objects."""
    if types.is_object_dtype(cells.dtype):
        return types.infer_dtype(cells) in ("timedelta", "timedelta64")
    return cells.dtype.kind == "m"


def parse_numbers(cells: pd.Series) -> np.ndarray:
    """The cells as float64, NaN where a cell is missing or is no number. Durations give days."""
    if types.is_complex_dtype(cells):
        raise InputError(f"Complex data not supported, as in column {cells.name!r}.")
    if types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan)
    if has_durations(cells):
        stored = cells if isinstance(cells.dtype, np.dtype) else cells.astype(object)
        return (pd.to_timedelta(stored) / _DAY).to_numpy(np.float64, na_value=np.nan)
    places, distinct = pd.factorize(cells)
    return np.array([*map(_number_of, distinct.tolist()), np.nan])[places]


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


def as_duration_days(cells: pd.Series) -> np.ndarray:
    """Durations as days, NaN where missing. A plain number has no unit, so it is refused."""
    if has_durations(cells):
        return parse_numbers(cells)
    labels = as_labels(cells).cat
    text = labels.categories.to_series().astype(str)
    durations = pd.to_timedelta(text.where(text.str.fullmatch(DURATION)), errors="coerce")
    days = np.append((durations / _DAY).to_numpy(np.float64, na_value=np.nan), np.nan)[labels.codes]
    _refuse_unread(cells, days, "durations such as '3 days 04:00:00'")
    return days


def are_iso_dates(text: pd.Series) -> bool:
    """Whether each of the strings is a valid ISO 8601 date."""
    if not text.str.fullmatch(_ISO_DATE).all():
        return False
    return bool(_parse_dates(text).notna().all())


def as_days(cells: pd.Series) -> np.ndarray:
    """Dates as days since 1970-01-01 UTC, NaN where missing. A period counts as its first day."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    is_stamp = cells.dtype.kind == "M" and not isinstance(cells.dtype, pd.ArrowDtype)
    stamps = _parse_dates(cells if is_stamp else as_labels(cells).astype(object))
    days = ((stamps - _EPOCH) / _DAY).to_numpy(np.float64, na_value=np.nan)
    _refuse_unread(cells, days, "dates such as 2024-01-31")
    return days


def _number_of(cell: object) -> float:
    text = str(cell).strip().lower()
    if text in ("true", "false"):
        return float(text == "true")
    if isinstance(cell, float | np.floating):
        return float(cell)
    try:
        # Python would read the code "1_2" as 12.
        return np.nan if "_" in text else float(text)
    except ValueError:
        return np.nan


def _parse_dates(cells: pd.Series) -> pd.Series:
    return pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")


def _refuse_unread(cells: pd.Series, values: np.ndarray, expected: str) -> None:
    """Refuse a cell that is not blank and still gave NaN."""
    unread = np.isnan(values)
    if not unread.any():
        return
    unread[unread] = as_labels(cells[unread]).notna().to_numpy()
    if unread.any():
        raise InputError(
            f"Column {cells.name!r} holds {expected}, but has the text "
            f"{first_cell(cells, unread)}. Correct the cell, or leave it empty if it is missing."
        )
