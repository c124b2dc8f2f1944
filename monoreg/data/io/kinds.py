"""Telling which type a column had before a text file or a workbook turned its cells into text."""

import pandas as pd
import pyarrow.compute as pc

from monoreg.data.io.cells import distinct, joined, matches, spread, stripped
from monoreg.data.io.dates import share_of_dates
from monoreg.data.io.numbers import (
    are_digits,
    are_grades,
    is_symbol,
    plain_numbers,
    split_numbers,
    units_of,
)
from monoreg.data.io.options import DECIMAL_MARKS
from monoreg.schema.cells import DURATION
from monoreg.schema.kinds import ZERO_PADDED, Kind

# A column with this share of numbers is a number column with faults, not a text column.
_MOSTLY = 0.8
_FEW_LEVELS = 20  # up to this many different cells may well be labels


def has_padded_codes(cells: pd.Series) -> bool:
    """Whether the cells are whole numbers of which some begin with 0, as postcodes do."""
    if matches(spread(cells, 1000), r".*\d[.,]\d.*").any():
        return False
    values = stripped(cells)
    return bool(matches(pc.unique(values.filter(pc.starts_with(values, "0"))), ZERO_PADDED).any())


def spelled_kind(cells: pd.Series) -> Kind:
    """The kind of a column whose missing cells are null."""
    present = cells.dropna() if cells.hasnans else cells
    sample = spread(present, 1000)
    if any(plain_numbers(sample, mark) is not None for mark in DECIMAL_MARKS):
        compact = len(sample) and matches(sample, r"\d{8}").all()  # as 20240131
        return "date" if compact and share_of_dates(sample) == 1 else "number"
    if matches(sample, "(?i:true|false)").all() and matches(present, "(?i:true|false)").all():
        return "boolean"
    if joined(sample).replace(b" ", b"").isalpha() or are_grades(sample):
        return "category"
    if b":" in joined(sample) and matches(sample, DURATION).all():
        return "duration"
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
            return "category"
    # Many distinct numbers beside one or two words: the words most likely stand for missing values.
    one_mark = sample[~numeric].nunique() <= 2 and sample[numeric].nunique() > _FEW_LEVELS
    return "number" if numeric.mean() >= _MOSTLY or one_mark else "category"
