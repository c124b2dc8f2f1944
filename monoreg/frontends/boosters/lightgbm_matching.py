"""Finds the column that each of a LightGBM model's lists of categories belongs to.

The model keeps a list for each pandas `category` column, in order, but not the columns' names. A
list that went to the wrong column would give the verdict on another model. So a match is taken
only if no other fits what the model and the rows show.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from monoreg.errors import InputError

_HOW_TO_SETTLE = (
    "Give those columns the `category` dtype or, for the command, list them as in "
    "'categories=[grade,region]'."
)


def category_positions(
    lists: Sequence[list[Any]], ranges: Sequence[str], frame: pd.DataFrame
) -> list[int]:
    """The column of each list. `ranges` is `feature_infos`: what training saw of each column."""
    is_text = np.array([dtype.kind == "O" for dtype in frame.dtypes])
    if is_text.sum() == len(lists):
        return np.flatnonzero(is_text).tolist()
    values = [cells.dropna().drop_duplicates() for _, cells in frame.items()]
    seen = [SeenInTraining(each) for each in ranges]
    pairs = [[(levels, *column) for column in zip(values, seen, strict=True)] for levels in lists]
    could_hold = np.array([[_could_hold(*pair) for pair in row] for row in pairs])
    keeps_values = np.array([[_keeps_values(*pair[:2]) for pair in row] for row in pairs])
    matches = _distinct_matches(could_hold, ~is_text, keeps_values)
    if len(matches) == 1:
        return matches[0]
    if not matches:
        raise InputError(
            f"The model was trained on {len(lists)} columns of categories, such as "
            f"{lists[0][:4]}, but these rows do not have as many that fit. They have text or "
            f"categories in {frame.columns[is_text].tolist()}. Give each column as it was in "
            "training."
        )
    # Of the columns in question, each must show the model only numbers that it was trained on.
    fits = np.array([[_fits(*pair) for pair in row] for row in pairs]) | is_text
    fits_as_number = [
        not is_text[k] and (not could_hold[:, k].any() or seen[k].includes(values[k]))
        for k in range(len(values))
    ]
    fitting = _distinct_matches(could_hold & fits, np.array(fits_as_number), keeps_values)
    first, second = (frame.columns[each].tolist() for each in matches)
    if len(fitting) != 1:
        raise InputError(
            "The model does not say which columns were pandas categories in training. They could "
            f"be {first} or {second}. {_HOW_TO_SETTLE}"
        )
    warnings.warn(
        "The model does not say which columns were pandas categories in training. Only with "
        f"{frame.columns[fitting[0]].tolist()} do the rows lie in the ranges that it was trained "
        "on, so those are taken.",
        stacklevel=2,
    )
    return fitting[0]


class SeenInTraining:
    """One of `feature_infos`: "[low:high]", the codes of a categorical feature, or "none"."""

    def __init__(self, text: str) -> None:
        numbers = [] if text == "none" else text.strip("[]").split(":")
        self.numbers = np.array(numbers, float)
        self.is_range = text.startswith("[")
        if not self.is_range:
            self.numbers = self.numbers[self.numbers >= 0]  # -1 is the bin for missing values.

    def could_be_codes(self, count: int) -> bool:
        """Whether these may be positions in a list of `count` categories."""
        return bool(np.isin(self.numbers, np.arange(count)).all())

    def includes(self, values: Any) -> bool:
        """Whether training may have seen these numbers. LightGBM forgets rare categories."""
        numbers = np.asarray(values, float)
        if not len(self.numbers):
            return True
        least = self.numbers.min() if self.is_range else 0
        return bool(((numbers >= least) & (numbers <= self.numbers.max())).all())


def _could_hold(levels: list[Any], values: pd.Series, seen: SeenInTraining) -> bool:
    if not seen.could_be_codes(len(levels)):
        return False
    if values.dtype.kind == "O" or not len(values):
        return True
    # A file's reader takes labels such as "007" for numbers, until it is told that they are text.
    as_numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce")
    return bool(values.astype(object).isin([*levels, *as_numbers]).any())


def _fits(levels: list[Any], values: pd.Series, seen: SeenInTraining) -> bool:
    as_numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").tolist()
    codes = {level: code for known in (as_numbers, levels) for code, level in enumerate(known)}
    cells = values.tolist()
    if not all(cell in codes for cell in cells):
        return False
    return not seen.is_range or seen.includes([codes[cell] for cell in cells])


def _keeps_values(levels: list[Any], values: pd.Series) -> bool:
    """Whether each value would be coded as itself, as by the list 0, 1, 2, ..."""
    return levels == list(range(len(levels))) and set(values.tolist()) <= set(levels)


def _distinct_matches(
    may_take: np.ndarray, may_be_number: np.ndarray, keeps_values: np.ndarray
) -> list[list[int]]:
    """Up to two ways to give the lists to columns in order, which would give different codes.

    `may_take` and `keeps_values` are (lists, columns).
    """
    # For each number of lists given so far: the matches, under the positions that matter.
    partial: list[dict[tuple[int, ...], list[int]]] = [{(): []}, *({} for _ in may_take)]
    for position in range(len(may_be_number)):
        extended = [dict(each) if may_be_number[position] else {} for each in partial]
        for number in np.flatnonzero(may_take[:, position]):
            for key, match in list(partial[number].items())[:2]:
                key = key if keeps_values[number, position] else (*key, position)
                extended[number + 1].setdefault(key, [*match, position])
        partial = extended
    return list(partial[-1].values())[:2]
