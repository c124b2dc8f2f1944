"""Telling from its cells whether a column holds numbers, dates, truth values or levels."""

from typing import Literal

import pandas as pd

from monoreg.data.io.cells import distinct, joined, matches, spread
from monoreg.data.io.dates import share_of_dates
from monoreg.data.io.numbers import (
    MARKS,
    are_digits,
    is_symbol,
    plain_numbers,
    split_numbers,
    units_of,
)

Kind = Literal["number", "date", "true/false", "text"]
# A column with this share of numbers is a number column with faults, not a text column.
_MOSTLY = 0.8
_FEW_LEVELS = 20


def kind_of(cells: pd.Series) -> Kind:
    """The kind of a column whose missing cells are null."""
    present = cells.dropna() if cells.hasnans else cells
    sample = spread(present, 1000)
    if any(plain_numbers(sample, mark) is not None for mark in MARKS):
        compact = len(sample) and matches(sample, r"\d{8}").all()  # as 20240131
        return "date" if compact and share_of_dates(sample) == 1 else "number"
    if matches(sample, "(?i:true|false)").all() and matches(present, "(?i:true|false)").all():
        return "true/false"
    if joined(sample).replace(b" ", b"").isalpha():  # spares the slow patterns below
        return "text"
    parts = split_numbers(sample)
    numeric = are_digits(parts.digits)
    units = units_of(parts[numeric])
    worded = any(unit and not is_symbol(unit) for unit in units)  # as "3 kg", but also "2024Q3"
    views = spread(sample, 100), distinct(sample)[:100]  # a word may stand for many missing dates
    if (worded or not numeric.all()) and any(share_of_dates(view) >= _MOSTLY for view in views):
        return "date"
    if worded:
        if numeric.all() and len(units) == 1:
            return "number"
        # "2 weeks" and "1 month", or "12A" and "7F", are labels; so are "2 years" and "10+ years".
        bare = (parts.unit[numeric] == "").mean() >= _MOSTLY
        if not bare and (sample.nunique() <= _FEW_LEVELS or len(units) > 3):
            return "text"
    # Many distinct numbers beside one or two words: the words most likely stand for missing values.
    one_mark = sample[~numeric].nunique() <= 2 and sample[numeric].nunique() > _FEW_LEVELS
    return "number" if numeric.mean() >= _MOSTLY or one_mark else "text"
