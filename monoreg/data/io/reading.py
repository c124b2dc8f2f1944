"""The one reader of users' tables: whole, to learn their schema, or in chunks, for a known one."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.data.io.cells import TEXT, CellError, joined, spread
from monoreg.data.io.formats.files import TableFile
from monoreg.data.io.formats.header import refuse_repeats
from monoreg.data.io.kinds import has_padded_codes, spelled_kind
from monoreg.data.io.options import FileOptions
from monoreg.data.io.parsing import CellParser
from monoreg.data.io.rows import RowFilter
from monoreg.data.io.totals import RunningSums, summary_labels
from monoreg.errors import InputError
from monoreg.schema.column import WHOLE, Column
from monoreg.schema.inference import describe_column
from monoreg.schema.kinds import Kind, intended_kind
from monoreg.schema.schema import FileConventions, Schema


@dataclass(frozen=True)
class Chunk:
    """Some successive rows of a file, indexed by their row numbers.

    Attributes:
        cells: Every row and column, as it stands in the file.
        features: The rows that are data, with the schema's columns parsed.
    """

    cells: pd.DataFrame
    features: pd.DataFrame


class Reader:
    """Reads one file.

    Args:
        wanted: Columns that the header must have.
        levels: For some text columns, all the levels. Each is data, even "NULL" or "Total".
        trained: The schema of the model that the rows are for.
    """

    def __init__(
        self,
        path: str | Path,
        wanted: Sequence[str],
        options: FileOptions,
        levels: Mapping[str, Collection[str]] | None = None,
        trained: Schema | None = None,
    ) -> None:
        code_page = trained.file.code_page if trained and trained.file else None
        self.file = TableFile(path, wanted, options, code_page)
        self.parser = CellParser(self.file, levels or {}, trained)
        outcome = "is not scored" if trained else "is left out"
        self.rows = RowFilter(self.file, {*chain(*self.parser.levels.values())}, outcome)
        self._sums = RunningSums()
        self._kinds: dict[str, Kind] = {}

    @classmethod
    def for_model(cls, path: str | Path, trained: Schema, options: FileOptions) -> "Reader":
        """The reader of rows for a model with this schema."""
        levels = {c.name: [str(each) for each in c.levels if each] for c in trained if c.has_levels}
        return cls(path, trained.names, options, levels, trained)

    def chunks(self) -> Iterator[Chunk]:
        """Every row, in bounded memory, with each column read as the model's schema has it."""
        # A model takes 0 and 1 for a boolean too, and as numbers both spellings are read.
        kinds: dict[str, Kind] = {
            name: "number" if column.kind == "boolean" else column.kind
            for name, column in self.parser.trained.items()
        }
        self.file.refuse_uncomputed(kinds)
        has_rows = False
        for cells in self.file.chunks():
            data = self.rows.by_layout(cells)
            first = self.parser.trained.get(data.columns[0])
            if first is not None and not first.has_levels and not self.file.is_parquet:
                # A row that begins with "Total" in place of a number or a date cannot be scored.
                labelled = data.index.isin(self._labels(data.iloc[:, :1]).index)
                data = self.rows.without(data, {"a total": labelled})
            features = self._parse_without_totals(data, kinds)
            has_rows = has_rows or len(cells) > 0
            yield Chunk(cells, features)
        if not has_rows:
            raise self._no_rows()

    def whole(
        self,
        columns: Sequence[str],
        text: Collection[str] = (),
        quantities: Collection[str] = (),
        sample: pd.DataFrame | None = None,
    ) -> tuple[pd.DataFrame, Schema]:
        """All the rows of `columns` that are data, each of the kind that its cells show.

        Args:
            text: Columns of levels, whatever their cells look like.
            quantities: Columns whose digits are numbers, even with leading zeros or in Parquet.
            sample: The cells of some rows, to read in place of all.
        """
        refuse_repeats(columns, self.file.path)
        self.file.refuse_uncomputed(columns)
        chunks = list(self.file.chunks()) if sample is None else [sample]
        if not chunks or (data := self.rows.by_layout(pd.concat(chunks))).empty:
            raise self._no_rows()
        for place, (name, cells) in enumerate(data.items(), 1):
            if not name and cells.astype(TEXT).str.strip().ne("").any():
                message = f"Column {place} of {self.file.path} has no name, and is left out."
                warnings.warn(message, stacklevel=2)
        kinds: dict[str, Kind] = {
            name: "category" if name in text else self._kind(data[name], name in quantities)
            for name in columns
        }
        frame = self._parse_without_totals(data, kinds, ask=True)
        frame = frame.astype(dict.fromkeys(set(text).intersection(columns), "category"))
        self._kinds = kinds
        return frame, self._schema(data, frame, kinds)

    def like_the_first(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Further rows of a Parquet table, with each column of the kind that `whole` found."""
        return self._parse(self.rows.by_layout(cells), {name: self._kinds[name] for name in cells})

    def _no_rows(self) -> InputError:
        return InputError(f"{self.file.path} has a header but no rows.")

    def _kind(self, cells: pd.Series, is_quantity: bool) -> Kind:
        if cells.dtype != TEXT or (self.file.is_parquet and not is_quantity):
            return intended_kind(self.parser.stored_values(cells), is_quantity)
        # A sample spares a long column the search for missing marks, unless it is mostly missing.
        present = self.parser.present(spread(cells, 1000))
        if present.count() < 500 or spelled_kind(present) == "boolean":
            present = self.parser.present(cells)
        kind = spelled_kind(present)
        return (
            "category" if kind == "number" and not is_quantity and has_padded_codes(cells) else kind
        )

    def _parse_without_totals(
        self, data: pd.DataFrame, kinds: Mapping[str, Kind], ask: bool = False
    ) -> pd.DataFrame:
        """The parsed rows, less proved totals. With `ask`, a row that may be one is refused."""
        if data.empty or self.file.is_parquet:
            return self._parse(data, kinds)
        labels = self._labels(data)
        numbers: dict[str, Kind] = {name: kind for name, kind in kinds.items() if kind == "number"}
        if len(labels):  # a label may stand in a column of numbers
            cells = data[list(numbers)]
            parsed = self._parse(cells.mask(cells.isin(labels.unique().tolist())), numbers)
        else:
            parsed = self._parse(data, kinds)
        totals = self._sums.find(parsed[list(numbers)], labels)
        doubtful = data.index[totals.doubtful].difference(self.file.options.keep_rows).tolist()
        if ask and doubtful:
            listed, prefix = ",".join(map(str, doubtful)), self.file.options.prefix
            raise InputError(
                f"{self.rows.quote(data, doubtful[0])} may be a total. If so, add "
                f"'{prefix}skip_rows=[{listed}]'. If it is data, add "
                f"'{prefix}keep_rows=[{listed}]'."
            )
        if len(labels):
            return self._parse(self.rows.without(data, {"a total": totals.proved}), kinds)
        return parsed

    def _labels(self, data: pd.DataFrame) -> pd.Series:
        """The words such as "Total" in the rows that the user has not said to keep."""
        labels = summary_labels(data, self.rows.levels)
        return labels.drop(list(self.file.options.keep_rows), errors="ignore")

    def _parse(self, data: pd.DataFrame, kinds: Mapping[str, Kind]) -> pd.DataFrame:
        try:
            return self.parser.parse(data, kinds)
        except CellError as error:
            prefix = self.file.options.prefix
            labels = f"A column of labels goes in {prefix}text. " if prefix else ""
            raise InputError(
                f"{error} {labels}A mark for missing values goes in {prefix}missing, and a row "
                f"that is no data in {prefix}skip_rows."
            ) from None

    def _schema(self, data: pd.DataFrame, frame: pd.DataFrame, kinds: Mapping[str, Kind]) -> Schema:
        parser, columns = self.parser, []
        for name, kind in kinds.items():
            column = describe_column(frame[name], kind if kind in ("date", "duration") else None)[0]
            if column.missing_share == 1:
                column = replace(column, kind=kind, levels=())
            elif kind == "number" and self._spells_integers(data[name], column):
                column = replace(column, precision=WHOLE)
            unit, order = parser.units.get(name) or None, parser.date_orders.get(name)
            columns.append(replace(column, unit=unit, date_order=order, dtype=None))
        code_page, marks = self.file.options.encoding, tuple(sorted(parser.marks))
        return Schema(
            tuple(columns), FileConventions(self.file.separator, parser.decimal, code_page, marks)
        )

    def _spells_integers(self, cells: pd.Series, column: Column) -> bool:
        """Whether pandas would give the column an integer type. "3.0" is a float to it."""
        if cells.dtype != TEXT or column.missing or max(-column.low, column.high) >= 2**53:
            return False
        text = joined(cells)
        signs = self.parser.decimal or ".", "e", "E", "%"
        return not any(sign.encode() in text for sign in signs)


def read_rows(
    path: str | Path,
    wanted: Sequence[str] = (),
    text: Sequence[str] = (),
    only: bool = False,
    levels: Mapping[str, Collection[str]] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A file's named columns, or `only` the wanted ones, for a model that has no schema.

    The columns in `text` or `levels` are labels. `options` are those of `FileOptions`.
    """
    text = [*text, *(levels or ())]
    reader = Reader(path, list(dict.fromkeys([*wanted, *text])), FileOptions(**options), levels)
    columns = wanted if only else [name for name in reader.file.columns if name]
    frame, schema = reader.whole(columns, text, quantities=columns)
    integers = [each.name for each in schema if each.kind == "number" and each.precision == WHOLE]
    return frame.astype(dict.fromkeys(integers, np.int64))
