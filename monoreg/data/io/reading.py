"""The one reader of users' tables, for `train`, `predict` and `audit`.

A *reading* is a dict of JSON values that says how a file was read. A model keeps that of its
training file, which settles what a later file leaves open. docs/files.md lists its keys.
"""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from monoreg.data.io.cells import MISSING, MISSING_TEXT, TEXT, CellError, spread, without_missing
from monoreg.data.io.dates import possible_orders, read_dates, to_iso
from monoreg.data.io.files import FileOptions, TableFile
from monoreg.data.io.header import refuse_repeats
from monoreg.data.io.kinds import Kind, kind_of
from monoreg.data.io.levels import read_levels
from monoreg.data.io.numbers import plain_numbers, read_numbers, shown_mark, unit_key
from monoreg.data.io.rows import RowFilter
from monoreg.encoding.cells import first_cell
from monoreg.errors import InputError

_USUAL_MARK = {",": ".", ";": ","}  # by separator
_NATIVE: dict[str, Kind] = {"boolean": "true/false"}
_NATIVE |= dict.fromkeys(("integer", "floating", "timedelta64", "empty"), "number")


class Reader:
    """Turns the cells of one file into floats, booleans, ISO dates and categoricals.

    Args:
        wanted: Columns that the header must have.
        levels: For text columns, the levels that are known. Each is data, even "NULL" or "Total".
        verbatim: Text columns in which two spellings are always two levels.
        stored: The reading of the file that a model was trained on.
    """

    def __init__(
        self,
        path: str | Path,
        wanted: Sequence[str],
        options: FileOptions,
        levels: Mapping[str, Collection[str]] | None = None,
        verbatim: Collection[str] = (),
        stored: Mapping[str, Any] | None = None,
    ) -> None:
        self.options, self.levels, self.verbatim = options, levels or {}, verbatim
        self.stored = stored or {}
        self.file = TableFile(path, wanted, options, self.stored.get("code_page"))
        self.rows = RowFilter(self.file.path, {*chain.from_iterable(self.levels.values())})
        self.marks = {*map(str, options.missing), *self.stored.get("missing", ())}
        self.decimal = self.file.decimal
        self.units: dict[str, str] = {}
        self.orders: dict[str, str] = {}

    def chunks(self, kinds: Mapping[str, Kind]) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each chunk of data rows as it stands in the file, and its columns `kinds` as read."""
        empty = True
        for chunk in map(self._without_notes, self.file.chunks()):
            if len(chunk):
                empty = False
                yield self._read(chunk, kinds)
        if empty:
            raise self._no_rows()

    def whole(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """All the rows of `columns`, each of the kind that its cells show, and the reading."""
        refuse_repeats(columns, self.file.path)
        if not (chunks := list(self.file.chunks())):
            raise self._no_rows()
        chunk = self._without_notes(pd.concat(chunks))
        if chunk.empty:
            raise self._no_rows()
        for place, (name, unnamed) in enumerate(chunk.items(), 1):
            if not name and unnamed.astype(TEXT).str.strip().ne("").any():
                message = f"Column {place} of {self.file.path} has no name, and is left out."
                warnings.warn(message, stacklevel=2)
        kinds = {name: "text" if name in text else self._kind(chunk[name]) for name in columns}
        try:
            frame = self._read(chunk, kinds)[1]
        except CellError as error:
            if not (prefix := self.options.prefix):
                raise
            raise InputError(
                f"{error} A column of labels goes in {prefix}text, and a mark for missing values "
                f"in {prefix}missing."
            ) from None
        return frame, self._reading(frame, kinds)

    def _no_rows(self) -> InputError:
        return InputError(f"{self.file.path} has a header but no rows.")

    def _without_notes(self, chunk: pd.DataFrame) -> pd.DataFrame:
        return chunk if self.file.is_parquet else self.rows.without_notes(chunk)

    def _present(self, cells: pd.Series) -> pd.Series:
        """Text with null for each missing number or date."""
        return without_missing(cells, MISSING | self.marks)

    def _native(self, cells: pd.Series) -> pd.Series:
        """A Parquet column that is not text, in pandas' own types."""
        values = pa.array(cells)
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.string()).cast(pa.float64())
        cells = values.to_pandas().set_axis(cells.index).rename(cells.name)
        if self.marks and pd.api.types.is_numeric_dtype(cells):
            codes = pd.to_numeric(pd.Series(list(self.marks)), errors="coerce").dropna()
            cells = cells.mask(cells.isin(codes))
        return cells.astype("category") if cells.name in self.verbatim else cells

    def _kind(self, cells: pd.Series) -> Kind:
        if cells.dtype != TEXT:
            held = pd.api.types.infer_dtype(self._native(cells))
            return _NATIVE.get(held, "date" if held.startswith("date") else "text")
        # Parquet could have held them as numbers, so a few digits stored as text are codes.
        if self.file.is_parquet and plain_numbers(cells) is not None and cells.nunique() <= 10:
            return "text"
        sample = self._present(spread(cells, 1000))
        if sample.count() >= 500 and (kind := kind_of(sample)) != "true/false":
            return kind
        return kind_of(self._present(cells))

    def _read(
        self, chunk: pd.DataFrame, kinds: Mapping[str, Kind]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        spelled = {name: kind for name, kind in kinds.items() if chunk[name].dtype == TEXT}
        numbers = {name: chunk[name] for name, kind in spelled.items() if kind == "number"}
        self._settle_decimal(numbers)
        read = {name: self._numbers(cells) for name, cells in numbers.items()}
        if not self.file.is_parquet and (totals := self.rows.totals(chunk, read)).any():
            chunk, read = chunk[~totals], {name: each[~totals] for name, each in read.items()}
        dates = {name: self._present(chunk[name]) for name in spelled if kinds[name] == "date"}
        self._settle_dates(dates)
        for name, kind in kinds.items():
            if name not in spelled:
                read[name] = self._native(chunk[name])
            elif kind == "date":
                read[name] = self._dates(dates[name])
            elif kind == "true/false":
                read[name] = self._present(chunk[name]).str.lower().eq("true").astype("boolean")
            elif kind == "text":
                read[name] = self._levels(chunk[name])
        return chunk, pd.DataFrame({name: read[name] for name in kinds})

    def _numbers(self, cells: pd.Series) -> pd.Series:
        name, mark, unit = str(cells.name), self.decimal or ".", ""
        if self.marks or (numbers := plain_numbers(cells, mark)) is None:
            cells = self._present(cells)
            numbers, unit = read_numbers(cells, mark)
        if unit or (np.abs(numbers) > 0).any():
            trained = self._stored(name, "unit") if unit else None
            earlier = self.units.setdefault(name, trained or unit)
            if unit_key(earlier) != unit_key(unit):
                where = "in training" if trained else "further up"
                raise InputError(
                    f"Column {name!r} has {first_cell(cells, cells.notna())}, but its unit {where} "
                    f"is {repr(earlier) if earlier else 'not written'}. Convert it to one unit."
                )
        return pd.Series(numbers, cells.index, name=name)

    def _dates(self, cells: pd.Series) -> pd.Series:
        return read_dates(cells, self.orders.get(str(cells.name))).astype("string")

    def _levels(self, cells: pd.Series) -> pd.Series:
        known = self.levels.get(str(cells.name))
        # Where the levels are known, a word such as NA that is none of them is a missing value.
        marks = (MISSING_TEXT if known is None else MISSING) | self.marks
        missing = marks - {*(known or ())} | {""}
        return read_levels(cells, missing, known or (), merge=cells.name not in self.verbatim)

    def _stored(self, name: str, key: str) -> Any:
        return self.stored.get("columns", {}).get(name, {}).get(key)

    def _settle_decimal(self, columns: dict[str, pd.Series]) -> None:
        """The mark that a cell shows, else that of training in such a file, else the usual one."""
        if self.decimal is not None:
            return
        self.decimal, undecided = shown_mark(cells.head(400) for cells in columns.values())
        if self.decimal is None:
            self.decimal, undecided = shown_mark(columns.values())
        if self.decimal is not None or not undecided:
            return
        for chunk in self.file.chunks():
            self.decimal, more = shown_mark(chunk[name] for name in columns)
            if self.decimal is not None:
                return
            undecided = more | undecided
        usual = _USUAL_MARK.get(str(self.file.separator))
        if self.stored.get("separator") == self.file.separator and self.stored.get("decimal"):
            self.decimal = self.stored["decimal"]
        elif set(undecided) == {usual}:
            self.decimal = usual
        else:
            cells = next(cells for mark, cells in undecided.items() if mark != usual)
            key = f"{self.options.prefix}decimal"
            raise InputError(
                f"Column {cells.name!r} has {first_cell(cells, cells.notna())}, which could be a "
                "fraction or thousands, and no other cell tells. Name the decimal mark: "
                f""""{key}='.'" or "{key}=','"."""
            )

    def _settle_dates(self, columns: dict[str, pd.Series]) -> None:
        """The order that a column's cells show, else that of the other columns, or of training."""
        orders = {k: possible_orders(cells) for k, cells in columns.items() if k not in self.orders}
        if self.options.dates is not None:
            self.orders |= {name: self.options.dates for name in orders if orders[name]}
            return
        if any(len(each) > 1 for each in orders.values()):
            distinct = {name: columns[name] for name in orders}
            for chunk in self.file.chunks():
                for name, seen in distinct.items():
                    days = chunk[name].str.strip().str.replace(r"[ T].*:.*", "", regex=True)
                    distinct[name] = pd.concat([seen, days]).drop_duplicates()
            orders = {name: possible_orders(cells) for name, cells in distinct.items()}
        self.orders |= {name: each[0] for name, each in orders.items() if len(each) == 1}
        shown = set(self.orders.values())
        for name, possible in orders.items():
            trained = self._stored(name, "dates")
            if len(possible) > 1:
                choices = [*shown] if len(shown) == 1 else [trained]
                if choices[0] not in possible:
                    raise self._open_order(columns[name], possible)
                self.orders[name] = choices[0]
            if possible and trained not in (None, self.orders[name]):
                warnings.warn(
                    f"The dates of column {name!r} are {self.orders[name]} in this file, but were "
                    f"{trained} in training.",
                    stacklevel=2,
                )

    def _open_order(self, cells: pd.Series, possible: list[str]) -> InputError:
        cells = cells.dropna()
        two = [len({to_iso(cell, order) for order in possible}) > 1 for cell in cells[:1000]]
        keys = " or ".join(f"{self.options.prefix}dates={order}" for order in possible)
        return InputError(
            f"Column {cells.name!r} has {first_cell(cells, two)}, and no cell tells which part is "
            f"the day. Add {keys}."
        )

    def _reading(self, frame: pd.DataFrame, kinds: Mapping[str, Kind]) -> dict[str, Any]:
        columns = {
            name: {
                "kind": kind,
                "unit": self.units.get(name) or None,
                "dates": self.orders.get(name),
                "missing": int(frame[name].isna().sum()),
            }
            for name, kind in kinds.items()
        }
        return {
            "separator": self.file.separator,
            "encoding": self.file.encoding,
            "code_page": self.options.encoding,
            "decimal": self.decimal,
            "missing": sorted(self.marks),
            "verbatim": sorted(self.verbatim),
            "rows": len(frame),
            "left_out": self.rows.left_out,
            "columns": columns,
        }


def read_rows(
    path: str | Path,
    wanted: Sequence[str] = (),
    text: Sequence[str] = (),
    only: bool = False,
    levels: Mapping[str, Collection[str]] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A file's named columns, or `only` the wanted ones. Those in `text` or `levels` are labels.

    `options` are those of `FileOptions`.
    """
    text = [*text, *(levels or ())]
    needed = list(dict.fromkeys([*wanted, *text]))
    reader = Reader(path, needed, FileOptions(**options), levels, verbatim=text)
    return reader.whole(wanted if only else list(filter(None, reader.file.columns)), text)[0]
