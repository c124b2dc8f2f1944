"""A folder that is too large for memory: a sample of its rows, and the rest where they lie.

The sample is read and split as a whole table would be, and so settles what each column is. The
rest are then dealt to the training and test rows in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from monoreg.arguments import check_integer
from monoreg.data.io.formats.folder import ParquetFolder, RowGroup
from monoreg.data.io.reading import Reader
from monoreg.data.keys import SplitKeys
from monoreg.data.stored import StoredRows
from monoreg.data.table import Table, check_amounts, filled, times_of
from monoreg.data.tasks import refuse_missing
from monoreg.errors import InputError
from monoreg.schema.cells import as_labels, as_numbers, first_cell
from monoreg.schema.levels import label_of, positions

# A sample of this size fixes the quantiles and the commoner levels well, and the copies that a
# fit makes of it stay under a gigabyte.
_MOST_SAMPLE_ROWS, _MOST_SAMPLE_CELLS = 1_000_000, 10_000_000
_FEWEST_SAMPLE_ROWS = 100
_CODES = {"train": 0, "test": 1}
_UNUSED = 2  # in the sample, skipped, of weight 0, or validation rows beyond the sample's


class Periods(NamedTuple):
    """A split by time: the column, and when the validation rows and the test rows begin."""

    column: str
    validation: float
    test: float


def draw_sample(reader: Reader, keys: SplitKeys) -> pd.DataFrame | None:
    """The cells of random rows from all over a folder, or None if the table is read whole."""
    folder, size = reader.file.folder, keys.sample_rows
    if size is None:
        size = min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_CELLS // len(reader.file.columns))
    elif folder is None:
        raise InputError(
            "data.sample_rows is for a folder of Parquet files, and one file is read whole. Leave "
            "the key out, or name the folder."
        )
    if folder is None or folder.count <= check_integer(
        "data.sample_rows", size, _FEWEST_SAMPLE_ROWS
    ):
        return None
    edges = np.linspace(0, folder.count, size + 1).astype(np.int64)
    chosen = np.random.default_rng(keys.seed).integers(edges[:-1], edges[1:])
    chunks = []
    for group in folder.row_groups:
        first, last = np.searchsorted(chosen, [group.rows.start, group.rows.stop])
        if first < last:
            chunks.append(reader.file.rows_of(group, chosen[first:last] - group.rows.start))
    return pd.concat(chunks)


@dataclass(frozen=True)
class RestOfFolder:
    """The rows of a folder that are not in its sample.

    Attributes:
        splits: A code for each row of the folder, which says which split it is read for.
        classes: The sample's values of a classification's target.
    """

    reader: Reader
    folder: ParquetFolder
    splits: np.ndarray
    target: str
    classes: pd.Series | None

    @classmethod
    def beside(
        cls, sample: Table, reader: Reader, keys: SplitKeys, periods: Periods | None
    ) -> "RestOfFolder":
        """Check the target of every row, and deal the rows to the splits."""
        folder, frames = reader.file.folder, [sample.train, sample.validation, sample.test]
        assert folder is not None
        classes = None
        if sample.task == "classification":
            classes = pd.concat([frame[sample.target] for frame in frames]).drop_duplicates()
        rest = cls(reader, folder, np.full(folder.count, _UNUSED, np.int8), sample.target, classes)
        dealer = _Dealer(sample, keys, periods)
        time = periods.column if periods else None
        roles = [sample.target, sample.weight, sample.exposure, sample.group, time]
        columns = list(dict.fromkeys(name for name in roles if name))
        is_wanted = np.ones(folder.count, bool)
        is_wanted[np.concatenate([frame.index for frame in frames]) - 1] = False
        for group in folder.row_groups:
            if len(wanted := np.flatnonzero(is_wanted[group.rows])):
                rows = rest._read(group, wanted, columns)
                rest.splits[rows.index - 1] = dealer.codes(rows)
        return rest

    def pieces(self, split: str, columns: Sequence[str]) -> list[StoredRows[pd.DataFrame]]:
        """The rows of a split, with a piece for each row group that has any."""
        if split not in _CODES:
            return []
        pieces = []
        for group in self.folder.row_groups:
            if count := np.count_nonzero(self.splits[group.rows] == _CODES[split]):
                read = partial(self._read_split, group, _CODES[split], columns)
                pieces.append(StoredRows(int(count), read))
        return pieces

    def _read_split(
        self, group: RowGroup, code: int, columns: Sequence[str], which: slice
    ) -> pd.DataFrame:
        return self._read(group, np.flatnonzero(self.splits[group.rows] == code)[which], columns)

    def _read(self, group: RowGroup, wanted: np.ndarray, columns: Sequence[str]) -> pd.DataFrame:
        rows = self.reader.like_the_first(self.reader.file.rows_of(group, wanted, columns))
        if self.target in rows:
            rows[self.target] = self._checked_target(rows[self.target])
        return rows

    def _checked_target(self, cells: pd.Series) -> pd.Series:
        refuse_missing(cells, cells.isna())
        if self.classes is None:
            return pd.Series(as_numbers(cells), cells.index)
        labels = list(map(label_of, self.classes))
        found = positions(as_labels(cells), labels)
        if np.isnan(found).any():
            raise InputError(
                f"The target {self.target!r} has {first_cell(cells, np.isnan(found))}, but the "
                f"sample has only {labels}. Correct the cell, or raise data.sample_rows."
            )
        return self.classes.iloc[found.astype(int)].set_axis(cells.index)


class _Dealer:
    """Gives further rows the split that the sample's rule would have given them.

    The sample has validation rows enough. So further rows are trained on in their place, unless
    they share a time or a group with them.
    """

    def __init__(self, sample: Table, keys: SplitKeys, periods: Periods | None) -> None:
        self.sample, self.keys, self.periods = sample, keys, periods
        self.code_of_group: dict[str, int] = {}
        if sample.group is not None:
            for split in ("train", "validation", "test"):
                labels = as_labels(getattr(sample, split)[sample.group]).unique()
                self.code_of_group |= dict.fromkeys(labels, _CODES.get(split, _UNUSED))

    def codes(self, rows: pd.DataFrame) -> np.ndarray:
        sample = self.sample
        if self.periods is not None:
            name, *starts = self.periods
            period = np.searchsorted(starts, times_of(filled(rows, name, "time")), "right")
            codes = np.array([_CODES["train"], _UNUSED, _CODES["test"]])[period]
        elif sample.group is not None:
            numbers, labels = pd.factorize(as_labels(filled(rows, sample.group, "group")))
            drawn = self._at_random(pd.util.hash_array(np.asarray(labels, dtype=object)))
            of_group = list(map(self.code_of_group.get, labels, drawn.tolist()))
            codes = np.array(of_group)[numbers]
        else:
            codes = self._at_random(pd.util.hash_array(rows.index.to_numpy()))
        if sample.exposure is not None:
            check_amounts("exposure", rows[sample.exposure])
        if sample.weight is not None:
            check_amounts("weight", rows[sample.weight])
            codes[as_numbers(rows[sample.weight]) == 0] = _UNUSED
        return codes

    def _at_random(self, hashes: np.ndarray) -> np.ndarray:
        """A draw that depends on the hash and the seed alone, wherever the row lies."""
        uniform = pd.util.hash_array(hashes + np.uint64(self.keys.seed)) / 2.0**64
        return np.where(uniform < self.keys.test, _CODES["test"], _CODES["train"])
