"""Rows that are not data. A row counts as data unless its own cells prove otherwise."""

import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monoreg.data.io.cells import MISSING, has_words, matches, stripped
from monoreg.data.io.formats.files import TableFile
from monoreg.errors import InputError

_SUMS = "totals?|totaal|totale|sum|summe|somme|suma|gesamt(summe|ergebnis)?|итого|合計|合计"
_SUM = rf"(?i)\W*((grand |sub-? ?)?({_SUMS})( (for|of|général|general)\b.*)?|.* total)\W*"
_SUMMARY = rf"{_SUM}|(?i)\W*(average|avg|mean|median|count|min|max|all|overall)\W*"
_SUM_TOLERANCE = 1e-3  # Cells are often rounded for display, and their total is not.
_END_ROWS = 3  # A block of summary rows at the end of a table is seldom longer.
_MOST_WARNINGS = 10


class RowFilter:
    """Finds the rows that are not data in the successive chunks of one file, and warns of each.

    Args:
        levels: Text that is known to be data, although it may read "Total".
        outcome: What happens to such a row, to end the warning with.

    Attributes:
        count: How many such rows there have been, not counting empty ones.
        doubtful: The numbers of the last chunk's rows that may be totals, but are not proved to be.
    """

    def __init__(self, file: TableFile, levels: Collection[str], outcome: str) -> None:
        self.file, self.levels, self.outcome = file, list(levels), outcome
        self.count = 0
        self.doubtful: list[int] = []
        # For each number column, the sum and the count of the nonzero numbers in earlier chunks.
        self._all_above = self._section_above = np.zeros((2, 1))

    def by_layout(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """The chunk less the skipped and empty rows, notes, ruled lines and repeated headers."""
        options = self.file.options
        chunk = chunk[~chunk.index.isin(options.skip_rows)] if options.skip_rows else chunk
        if self.file.is_parquet:
            return chunk
        filled = (
            np.array([pc.binary_length(stripped(c)).fill_null(0) for _, c in chunk.items()]).T > 0
        )
        if not (has_cells := filled.any(axis=1)).all():
            chunk, filled = chunk[has_cells], filled[has_cells]
        named = chunk.loc[:, chunk.columns != ""]
        is_short = named.iloc[:, -1].isna().to_numpy()
        chunk = self.without(
            chunk,
            {
                "a note": self._notes(chunk, filled, is_short),
                "the header again": _repeated_headers(named),
                "a ruled line": _ruled_lines(named),
            },
        )
        for number in named.index[is_short].intersection(chunk.index)[:1]:
            raise InputError(
                f"Row {number} of {self.file.path} has {chunk.loc[number].count()} cells, but the "
                f"header has {chunk.shape[1]}. Complete the row, or if it is no data, add "
                f"'{options.prefix}skip_rows=[{number}]'."
            )
        return chunk

    def labels(self, chunk: pd.DataFrame) -> pd.Series:
        """For each row that has one, its first cell that reads "Total", "Average" or the like."""
        found = [pd.Series([], dtype=object)]
        for _, cells in [] if self.file.is_parquet else chunk.items():
            if has_words(cells):
                distinct = pc.unique(pa.array(cells))
                words = set(distinct.filter(matches(distinct, _SUMMARY)).to_pylist())
                if words := words.difference(self.levels):
                    found.append(cells[cells.isin(list(words))].astype(object))
        labels = pd.concat(found)
        return labels[~labels.index.duplicated() & ~labels.index.isin(self.file.options.keep_rows)]

    def totals(self, numbers: pd.DataFrame, labels: pd.Series) -> np.ndarray:
        """Which rows have both the label of a total and the sums of the rows beside them."""
        labels = labels.reindex(numbers.index)
        says_sum = labels.notna().to_numpy(copy=True)
        says_sum[says_sum] = matches(pa.array(labels[says_sum], pa.string()), _SUM)
        at_an_end = np.arange(len(numbers)) >= len(numbers) - _END_ROWS
        at_an_end[0] = True
        values = np.nan_to_num(numbers.to_numpy(np.float64))
        adds_up = self._add_up(values, says_sum, says_sum | at_an_end)

        # A label that mostly stands in rows that do not add up is a level.
        share = pd.Series(adds_up, numbers.index).groupby(labels).transform("mean").to_numpy()
        proved = says_sum & adds_up & (share > 0.5)
        is_unique = (labels.notna() & ~labels.duplicated(keep=False)).to_numpy()
        if says_sum.any():
            is_largest = (np.abs(values) >= np.abs(values[~proved]).max(axis=0, initial=0)) & (
                values != 0
            )
            at_an_end |= says_sum & is_largest.any(axis=1)
        doubtful = (is_unique & at_an_end) | (says_sum & (share > 0.5)) | (adds_up & ~says_sum)
        self.doubtful = (
            numbers.index[doubtful & ~proved].difference(self.file.options.keep_rows).tolist()
        )
        return proved

    def without(self, chunk: pd.DataFrame, rows_by_kind: dict[str, np.ndarray]) -> pd.DataFrame:
        """The chunk less these rows, each of which gets a warning."""
        unwanted = np.logical_or.reduce(list(rows_by_kind.values()))
        for place in np.flatnonzero(unwanted)[: max(0, _MOST_WARNINGS - self.count)]:
            kind = next(kind for kind, rows in rows_by_kind.items() if rows[place])
            warnings.warn(
                f"{self.quote(chunk, chunk.index[place])} is {kind}, and {self.outcome}.",
                stacklevel=2,
            )
        if self.count <= _MOST_WARNINGS < self.count + unwanted.sum():
            warnings.warn(
                f"More rows of {self.file.path} are no data, and are not named.", stacklevel=2
            )
        self.count += int(unwanted.sum())
        return chunk[~unwanted] if unwanted.any() else chunk

    def quote(self, chunk: pd.DataFrame, number: int) -> str:
        """A row's number and first cells, to begin a message with."""
        cells = [str(cell).strip() for cell in chunk.loc[number].dropna()]
        return f"Row {number} of {self.file.path} ({', '.join(filter(None, cells))[:60]})"

    def _notes(self, chunk: pd.DataFrame, filled: np.ndarray, is_short: np.ndarray) -> np.ndarray:
        """Rows of one cell that cannot be a value of its column, such as "Source: the ledger"."""
        found = is_short.copy()
        found[is_short] = matches(chunk.iloc[is_short, 0], r"(?s)# .*")  # it may hold the separator
        is_lone = (filled.sum(axis=1) == 1) & (is_short | (chunk.shape[1] > 2))
        for place in np.flatnonzero(filled[is_lone].any(axis=0)):
            rows, column = is_lone & filled[:, place], chunk.iloc[:, place].str.strip()
            cells = column[rows]
            is_sentence = matches(cells, r"(?s).*\pL.* .*|.* .*\pL.*|#.*|```")
            is_sentence &= ~cells.isin([*MISSING, *self.levels]).to_numpy(bool)
            has_no_sentences = not matches(column[~is_lone][:1000], r"(?s).*\S \S.*").any()
            found[rows] |= is_sentence & (is_short[rows] | has_no_sentences)
        return found

    def _add_up(self, values: np.ndarray, says_sum: np.ndarray, tested: np.ndarray) -> np.ndarray:
        """Which of the `tested` rows hold the sums of a stretch of rows that has no label."""
        data = np.where(says_sum[:, None], 0, values)
        cuts = np.flatnonzero(tested)
        # For each stretch that begins at a cut, the sum and the count of each column.
        stretches = np.stack(
            [np.add.reduceat(each, cuts, dtype=float) for each in (data, data != 0)], 1
        )
        found = np.zeros(len(values), dtype=bool)
        for place, stretch in zip(cuts, stretches, strict=True):
            candidates = [self._all_above, self._section_above]
            if place == 0:  # a total may also head its rows
                candidates.append(stretches.sum(axis=0) - [data[0], data[0] != 0])
            found[place] = any(
                _is_total(values[place], *each, says_sum[place]) for each in candidates
            )
            self._all_above = self._all_above + stretch
            self._section_above = stretch if says_sum[place] else self._section_above + stretch
        return found


def _is_total(row: np.ndarray, sums: np.ndarray, counts: np.ndarray, has_label: bool) -> bool:
    """Whether half of the row's numbers are these sums. Without a label, chance must be slight."""
    agrees = (row != 0) & (counts >= 2) & np.isclose(row, sums, rtol=_SUM_TOLERANCE, atol=0)
    if 2 * agrees.sum() < max(1, np.count_nonzero(row)):
        return False
    return has_label or bool((agrees & (counts >= 10)).any() or (agrees & (counts >= 3)).sum() > 1)


def _repeated_headers(chunk: pd.DataFrame) -> np.ndarray:
    # Under a header of numbers, such as 0, 1, 2, a row of data could read the same.
    found = np.full(len(chunk), not all(name.isdigit() for name in chunk.columns))
    for name, cells in chunk.items():
        if found.any():
            text = pc.utf8_lower(pc.utf8_trim(pa.array(cells[found]), " \ufeff"))
            found[found] = np.array(pc.equal(text, str(name).lower()).fill_null(False))
    return found


def _ruled_lines(chunk: pd.DataFrame) -> np.ndarray:
    found = matches(chunk.iloc[:, 0], r"\s*[-=_*+:]{3,}\s*")
    for _, cells in chunk.items() if found.any() else ():
        found &= matches(cells.fillna(""), r"\s*[-=_*+:]*\s*")
    return found
