"""Matching the cells of a column to known levels."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from monoreg.encoding.cells import as_labels, first_cell
from monoreg.errors import InputError

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?")
_TRUTH = {"true": "1", "false": "0"}


def positions(labels: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Each label's position among the levels, or NaN. The level "" takes the missing cells.

    A label that is no level stands for the one level, if any, that it spells another way: in
    another letter case, or as the same number.
    """
    spelled = [*labels.cat.categories, ""]
    found = pd.Index(levels, dtype=object).get_indexer(spelled)
    if (found[:-1] < 0).any():
        alike = pd.Series(range(len(levels)), map(_folded, levels))
        alike = alike[~alike.index.duplicated(keep=False)]
        found = np.where(found < 0, alike.reindex(map(_folded, spelled), fill_value=-1), found)
    return np.where(found < 0, np.nan, found)[labels.cat.codes]


def ranks(cells: pd.Series, levels: list[str]) -> np.ndarray:
    """Each cell's position among ordered levels, NaN where missing."""
    labels = as_labels(cells)
    codes = positions(labels, levels)
    unlisted = np.isnan(codes) & labels.notna().to_numpy()
    if unlisted.any():
        raise InputError(
            f"Column {cells.name!r} has {first_cell(cells, unlisted)}, which is not in its order "
            f"{[level or None for level in levels[:20]]}. Correct the cell, or list the level in "
            "`ordered` and fit again."
        )
    return codes


def levels_at(levels: list[str], codes: np.ndarray) -> np.ndarray:
    """The inverse of `positions`, with None for a missing cell."""
    cells = np.array([*(level or None for level in levels), None], dtype=object)
    return cells[np.nan_to_num(np.round(codes), nan=-1).astype(int)]


def _folded(label: str) -> str:
    text = unicodedata.normalize("NFKC", label).casefold()
    text = _TRUTH.get(text, text)
    if len(text) > 40 or not _NUMBER.fullmatch(text):
        return text
    number = Decimal(text)
    if number == number.to_integral_value():
        return str(int(number))
    # A fraction that has been through float32 takes the short spelling that it had before.
    value = float(number)
    single = abs(value) < 1e38 and float(np.float32(value)) == value
    return repr(float(str(np.float32(value))) if single else value)
