"""The one inference of a column's kind from its cells."""

from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from monoreg.schema.cells import DURATION, are_iso_dates, distinct_labels, parse_numbers

Kind = Literal["number", "boolean", "date", "duration", "ordered", "category"]

# A whole number with a leading zero, such as the postcode 00501, is a code and no quantity.
ZERO_PADDED = r"0\d+"

_BY_DTYPE: dict[str, Kind] = {"b": "boolean", "M": "date", "m": "duration"}
_BY_DTYPE |= dict.fromkeys("iufc", "number")
_BY_OBJECTS: dict[str, Kind] = {"boolean": "boolean"}
_BY_OBJECTS |= dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "number")
_BY_OBJECTS |= dict.fromkeys(("date", "datetime", "datetime64"), "date")
_BY_OBJECTS |= dict.fromkeys(("timedelta", "timedelta64"), "duration")

# Text with up to this many values is taken for codes, even if they are digits.
_MOST_DIGIT_CODES = 10
# Above this share of numbers, the other values are more likely spoilt cells than levels.
_SHARE_OF_NUMBERS = 0.9


def stored_kind(cells: pd.Series) -> Kind:
    """The kind that the column's type states. Text of any sort is a "category"."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "ordered" if cells.cat.ordered else "category"
    if isinstance(cells.dtype, pd.PeriodDtype):
        return "date"
    if types.is_object_dtype(cells.dtype):
        return _BY_OBJECTS.get(types.infer_dtype(cells), "category")
    if types.is_numeric_dtype(cells.dtype) and cells.dtype.kind == "O":  # Arrow's decimals
        return "number"
    return _BY_DTYPE.get(cells.dtype.kind, "category")


def intended_kind(cells: pd.Series, constrained: bool) -> Kind:
    """The kind to learn a column as: the stored one, unless text spells dates or numbers.

    Args:
        constrained: Whether the user gave the column a direction or a shape, and so takes it
            to have an order. Without one, the `category` type always means unordered levels.
    """
    kind = stored_kind(cells)
    if isinstance(cells.dtype, pd.CategoricalDtype) and not constrained:
        return "category"
    if kind != "category":
        return kind
    labels = distinct_labels(cells)
    if labels.empty:
        return "category"
    if are_iso_dates(labels):
        return "date"
    if labels.str.fullmatch(DURATION).all():
        return "duration"
    return "number" if _spell_numbers(labels, constrained) else "category"


def _spell_numbers(labels: pd.Series, constrained: bool) -> bool:
    """Whether distinct labels are numbers, perhaps beside a few spoilt cells."""
    share = np.isfinite(parse_numbers(labels)).mean()
    if constrained:
        return bool(share > 0.5)
    if len(labels) <= _MOST_DIGIT_CODES or labels.str.fullmatch(ZERO_PADDED).any():
        return False
    return bool(share > _SHARE_OF_NUMBERS)
