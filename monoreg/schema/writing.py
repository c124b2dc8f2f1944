"""Turning codes back into cells of the type that a model was given."""

from datetime import date, timedelta
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionDtype

from monoreg.schema.cells import SECONDS_A_DAY

Dtype: TypeAlias = np.dtype | ExtensionDtype


def write_dates(days: np.ndarray, dtype: Dtype | None) -> pd.Series:
    """Days since 1970 as timestamps, periods or dates, whichever `dtype` holds."""
    if dtype is None:
        return pd.Series(np.round(days * SECONDS_A_DAY).astype("datetime64[s]"))
    # A float64 count of days cannot tell a present-day microsecond from the next.
    stamps = pd.Series(np.round(days * SECONDS_A_DAY * 1e3).astype("datetime64[ms]"))
    if isinstance(dtype, pd.PeriodDtype):
        return stamps.dt.to_period(dtype.freq)
    if isinstance(dtype, pd.ArrowDtype) and dtype.type is date:
        return pd.Series([None if pd.isna(each) else each.date() for each in stamps], dtype=dtype)
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    if zone is not None:
        stamps = stamps.dt.tz_localize("UTC").dt.tz_convert(zone)
    return stamps.dt.as_unit(_time_unit(dtype)).astype(dtype)


def write_durations(days: np.ndarray, dtype: Dtype | None) -> pd.Series:
    """Days as durations."""
    durations = pd.Series(np.round(days * SECONDS_A_DAY * 1e6).astype("timedelta64[us]"))
    if dtype is None:
        return durations
    return durations.dt.as_unit(_time_unit(dtype)).astype(dtype)


def as_object(cell: object, cell_type: type | None) -> object:
    """A number, timestamp or duration as the Python type that a column of objects holds."""
    if cell_type is Decimal:
        return Decimal(repr(cell))
    if isinstance(cell, pd.Timestamp) and cell_type not in (None, pd.Timestamp):
        return cell.date() if cell_type is date else cell.to_pydatetime()
    if isinstance(cell, pd.Timedelta) and cell_type is timedelta:
        return cell.to_pytimedelta()
    return cell


def _time_unit(dtype: Dtype) -> str:
    if isinstance(dtype, np.dtype):
        return np.datetime_data(dtype)[0] if dtype.kind in "mM" else "us"
    return getattr(dtype, "pyarrow_dtype", dtype).unit
