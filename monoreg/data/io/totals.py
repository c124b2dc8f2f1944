"""Telling totals from rows of data. A total is proved by its label and its sums together."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monoreg.data.io.cells import has_words, matches

_SUMS = "totals?|totaal|totale|sum|summe|somme|suma|gesamt(summe|ergebnis)?|итого|合計|合计"
_SUM = rf"(?i)\W*((grand |sub-? ?)?({_SUMS})( (for|of|général|general)\b.*)?|.* total)\W*"
_SUMMARY = rf"{_SUM}|(?i)\W*(average|avg|mean|median|count|min|max|all|overall)\W*"
_TOLERANCE = 1e-3  # Cells are often rounded for display, and their total is not.
_END_ROWS = 3  # A block of summary rows at the end of a table is seldom longer.


class Totals(NamedTuple):
    """Masks of the rows that are proved to be totals, and of the others that may be."""

    proved: np.ndarray
    doubtful: np.ndarray


def summary_labels(chunk: pd.DataFrame, levels: Collection[str]) -> pd.Series:
    """For each row that has one, its first cell that reads "Total", "Average" or the like."""
    found = [pd.Series([], dtype=object)]
    for _, cells in chunk.items():
        if has_words(cells):
            distinct = pc.unique(pa.array(cells))
            words = set(distinct.filter(matches(distinct, _SUMMARY)).to_pylist())
            found.append(cells[cells.isin(list(words.difference(levels)))].astype(object))
    labels = pd.concat(found)
    return labels[~labels.index.duplicated()]


class RunningSums:
    """Finds the totals in the successive chunks of one file."""

    def __init__(self) -> None:
        # For each number column, the sum and the count of the nonzero numbers in earlier rows:
        # in all of them, and in those since the last label.
        self._whole = self._section = np.zeros((2, 1))

    def find(self, numbers: pd.DataFrame, labels: pd.Series) -> Totals:
        """The totals among the next rows, given their number columns and `summary_labels`."""
        values, labels = np.nan_to_num(numbers.to_numpy(np.float64)), labels.reindex(numbers.index)
        has_label = labels.notna().to_numpy()
        says_sum = has_label.copy()
        says_sum[has_label] = matches(pa.array(labels[has_label], pa.string()), _SUM)
        is_at_an_end = np.arange(len(values)) >= len(values) - _END_ROWS
        is_at_an_end[0] = True
        adds_up = self._add_up(values, says_sum, tested=says_sum | is_at_an_end)
        if not has_label.any():
            return Totals(says_sum, adds_up)

        # A label that mostly stands in rows that do not add up is a level.
        share = pd.Series(adds_up, labels.index).groupby(labels).transform("mean").to_numpy()
        is_total_label = says_sum & (share > 0.5)
        proved = is_total_label & adds_up

        sizes = np.abs(values)
        holds_largest = ((sizes > 0) & (sizes >= sizes[~proved].max(axis=0, initial=0))).any(axis=1)
        is_only_one = has_label & ~labels.duplicated(keep=False).to_numpy()
        stands_out = is_only_one & (is_at_an_end | (says_sum & holds_largest))
        return Totals(proved, ~proved & (stands_out | is_total_label | (adds_up & ~says_sum)))

    def _add_up(self, values: np.ndarray, says_sum: np.ndarray, tested: np.ndarray) -> np.ndarray:
        """Which of the `tested` rows hold the sums of the rows above, or of their section."""
        data, starts = np.where(says_sum[:, None], 0, values), np.flatnonzero(tested)
        sums, counts = (np.add.reduceat(each, starts, dtype=float) for each in (data, data != 0))
        stretches = np.stack([sums, counts], axis=1)  # from each tested row to the next
        found = np.zeros(len(values), dtype=bool)
        for place, stretch in zip(starts, stretches, strict=True):
            others = [self._whole, self._section]
            if place == 0:  # a total may also head its rows
                others.append(stretches.sum(axis=0) - [data[0], data[0] != 0])
            found[place] = any(_agrees(values[place], each, says_sum[place]) for each in others)
            self._whole = self._whole + stretch
            self._section = stretch if says_sum[place] else self._section + stretch
        return found


def _agrees(row: np.ndarray, others: np.ndarray, has_label: bool) -> bool:
    """Whether at least half of the row's numbers are the sums of two or more other rows."""
    sums, counts = others
    is_sum = (row != 0) & (counts >= 2) & np.isclose(row, sums, rtol=_TOLERANCE, atol=0)
    if 2 * is_sum.sum() < max(1, np.count_nonzero(row)):
        return False
    # Without a label, one short sum is too often chance: it takes a long one, or two.
    return has_label or bool((counts[is_sum] >= 10).any() or (counts[is_sum] >= 3).sum() > 1)
