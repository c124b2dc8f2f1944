"""Rows whose layout proves that they are no data, and the warnings for all rows that are not."""

import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monoreg.data.io.cells import MISSING, matches, stripped
from monoreg.data.io.formats.files import TableFile
from monoreg.errors import InputError

_MOST_WARNINGS = 10
_SENTENCE = r"(?s).*\pL.* .*|.* .*\pL.*|#.*|```"  # words and a space, a comment, or a fence


class RowFilter:
    """Sets aside rows of the successive chunks of one file, and warns of each.

    Args:
        levels: Text that is known to be data.
        outcome: What happens to such a row, to end the warning with.

    Attributes:
        count: How many rows have had a warning, or would have had but for their number.
    """

    def __init__(self, file: TableFile, levels: Collection[str], outcome: str) -> None:
        self.file, self.levels, self.outcome = file, levels, outcome
        self.count = 0

    def by_layout(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """The chunk less the skipped and empty rows, notes, ruled lines and repeated headers."""
        options = self.file.options
        if options.skip_rows:
            chunk = chunk[~chunk.index.isin(options.skip_rows)]
        if self.file.is_parquet:
            return chunk
        lengths = [pc.binary_length(stripped(cells)).fill_null(0) for _, cells in chunk.items()]
        filled = np.array(lengths).T > 0
        if not (has_cells := filled.any(axis=1)).all():
            chunk, filled = chunk[has_cells], filled[has_cells]
        named = chunk.loc[:, chunk.columns != ""]
        is_short = named.iloc[:, -1].isna().to_numpy()
        rows_by_kind = {
            "a note": self._notes(chunk, filled, is_short),
            "the header again": _repeated_headers(named),
            "a ruled line": _ruled_lines(named),
        }
        data = self.without(chunk, rows_by_kind)
        if len(cut_short := chunk.index[is_short].intersection(data.index)):
            row = cut_short[0]
            raise InputError(
                f"Row {row} of {self.file.path} has {data.loc[row].count()} cells, but the header "
                f"has {data.shape[1]}. Complete the row, or if it is no data, add "
                f"'{options.prefix}skip_rows=[{row}]'."
            )
        return data

    def without(self, chunk: pd.DataFrame, rows_by_kind: dict[str, np.ndarray]) -> pd.DataFrame:
        """The chunk less the rows of these masks, each of which gets a warning."""
        unwanted = np.logical_or.reduce(list(rows_by_kind.values()))
        for place in np.flatnonzero(unwanted):
            self.count += 1
            if self.count <= _MOST_WARNINGS:
                kind = next(kind for kind, rows in rows_by_kind.items() if rows[place])
                more = " Further such rows are not named." if self.count == _MOST_WARNINGS else ""
                row = self.quote(chunk, chunk.index[place])
                warnings.warn(f"{row} is {kind}, and {self.outcome}.{more}", stacklevel=2)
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
            is_value = column[rows].isin([*MISSING, *self.levels]).to_numpy(bool)
            is_sentence = matches(column[rows], _SENTENCE) & ~is_value
            others_have_spaces = matches(column[~is_lone], r"(?s).* .*").any()
            found[rows] |= is_sentence & (is_short[rows] | ~others_have_spaces)
        return found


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
