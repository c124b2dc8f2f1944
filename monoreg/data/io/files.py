"""Reading CSV, TSV and Parquet files as people save them, a chunk of rows at a time."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from pyarrow import parquet

from monoreg.errors import InputError, suggest

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # lines
_CHUNK_CELLS = 400_000
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, pa.ArrowException)


class TableFile:
    """A file with the columns `wanted`, whatever their letter case and spacing in its header.

    The header of a text file is the line that names the most of them, which also settles the
    separator. Lines above it and empty rows are passed over.

    Attributes:
        columns: All the names, the wanted ones spelled as they were asked for.
        separator: None for Parquet.
    """

    def __init__(self, path: str | Path, wanted: Sequence[str]) -> None:
        self.path = Path(path).expanduser()
        self.separator: str | None = None
        if not self.path.is_file():
            raise InputError(f"There is no file {self.path}. Check the path.")
        if self.path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{self.path} is a workbook. Save the sheet as CSV UTF-8.")
        with self._explained():
            if self.path.suffix.lower() in (".parquet", ".pq"):
                header = self._parquet_columns()
            else:
                self.separator, self._header_line, header = self._find_header(wanted)
        self.columns = self._spelled(header, wanted)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows, labelled by line number (Parquet: from 1). A text file gives text cells."""
        size, empty = max(1, _CHUNK_CELLS // len(self.columns)), True
        with self._explained():
            for chunk in self._text(size) if self.separator else self._parquet(size):
                empty = False
                yield chunk.set_axis(self.columns, axis=1)
        if empty:
            raise InputError(f"{self.path} has a header but no rows.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise InputError(
                f"{self.path} is not in the encoding UTF-8. Save it again as CSV UTF-8."
            ) from None
        except _DAMAGE as error:
            raise InputError(f"{self.path} is cut short or unreadable ({error}).") from None

    def _open(self) -> Any:
        return LocalFileSystem().open(
            str(self.path), "rt", compression="infer", encoding="utf-8-sig", newline=""
        )

    def _find_header(self, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
        with self._open() as file:
            top = list(islice(file, _HEADER_WITHIN))
        keys = set(map(_key, wanted))
        candidates = []
        for separator in _SEPARATORS:
            reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # a wrong separator can make one giant field
                for cells in reader:
                    filled = [_key(cell) for cell in cells if cell.strip()]
                    merit = len(keys.intersection(filled)), len(filled)
                    candidates.append((merit, separator, reader.line_num, cells))
        merit, separator, line, header = max(
            candidates, key=lambda c: c[0], default=((0, 0), "", 0, [])
        )
        if not merit[1]:
            raise InputError(f"{self.path} is empty. It needs a header and rows.")
        return separator, line, header

    def _spelled(self, header: list[str], wanted: Sequence[str]) -> list[str]:
        names = [name.strip() for name in header]
        for name in wanted:
            places = [i for i, found in enumerate(names) if found == name.strip()]
            places = places or [i for i, found in enumerate(names) if _key(found) == _key(name)]
            if not places:
                advice = suggest(name, filter(None, names))
                raise InputError(
                    f"Column {name!r} is missing from the header of {self.path}. {advice}"
                )
            for place in places:
                names[place] = name
        named = pd.Index(filter(None, names))
        if named.has_duplicates:
            twice = named[named.duplicated()][0]
            raise InputError(f"{self.path} has the column {twice!r} twice. Rename one.")
        return names

    def _text(self, size: int) -> Iterator[pd.DataFrame]:
        rows = self._rows()
        while chunk := dict(islice(rows, size)):
            columns = zip(*chunk.values(), strict=True)
            cells = {
                i: pd.array(column, dtype="string[pyarrow]") for i, column in enumerate(columns)
            }
            yield pd.DataFrame(cells, index=list(chunk))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width, line = len(self.columns), self._header_line
        named = max(place for place, name in enumerate(self.columns, 1) if name)
        with self._open() as file:
            body = islice(file, self._header_line, None)
            reader = csv.reader(
                body, delimiter=str(self.separator), skipinitialspace=True, strict=True
            )
            try:
                for cells in reader:
                    start, line = line + 1, self._header_line + reader.line_num
                    if not "".join(cells).strip():
                        continue
                    if len(cells) != width:
                        if len(cells) < named or "".join(cells[width:]).strip():
                            raise InputError(
                                f"Row {start} of {self.path} has {len(cells)} cells, but the "
                                f"header has {width}. Complete the row, or quote a cell with "
                                f"{self.separator!r}."
                            )
                        cells = (cells + [""] * width)[:width]
                    yield start, cells
            except csv.Error as error:
                raise InputError(
                    f"Row {line + 1} of {self.path} cannot be read ({error}). Check its quotes."
                ) from None

    def _parquet_columns(self) -> list[str]:
        return [
            name
            for name in parquet.read_schema(self.path).names
            if not name.startswith("__index_level_")
        ]

    def _parquet(self, size: int) -> Iterator[pd.DataFrame]:
        start = 1
        with parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 20) as file:
            for batch in file.iter_batches(size, columns=self._parquet_columns()):
                frame = batch.to_pandas(ignore_metadata=True)
                yield frame.set_axis(range(start, start + len(frame)))
                start += len(frame)


def _key(name: str) -> str:
    return " ".join(name.casefold().split())
