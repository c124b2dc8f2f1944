"""A user's file of any format, or a folder of Parquet files, as a header and chunks of rows."""

import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError

from monoreg.data.io.cells import TEXT
from monoreg.data.io.formats.delimited import Delimited
from monoreg.data.io.formats.folder import PARQUET, ParquetFolder, RowGroup
from monoreg.data.io.formats.header import column_names
from monoreg.data.io.formats.source import local_file
from monoreg.data.io.formats.workbook import Workbook
from monoreg.data.io.options import FileOptions
from monoreg.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CHUNK_CELLS = 400_000  # about as many as a block of a text file has
_DAMAGE = (
    *(OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile),
    *(pa.ArrowException, CalamineError),
)


class TableFile:
    """A file with the columns `wanted`, whatever their letter case and spacing in its header.

    Args:
        code_page: The encoding to assume for text that is not Unicode.

    Attributes:
        columns: All the names, the wanted ones spelled as they were asked for.
        separator, encoding: Those of a text file, and otherwise None.
        folder: The Parquet files, if the path is a folder, and otherwise None.
        decimal: The decimal mark, where the user or the format settles it.
    """

    def __init__(
        self,
        path: str | Path,
        wanted: Sequence[str],
        options: FileOptions,
        code_page: str | None = None,
    ) -> None:
        self.path, self.options = Path(path).expanduser(), options
        self.separator: str | None = None
        self.encoding: str | None = None
        self.decimal = options.decimal
        self._uncomputed: list[tuple[int, int]] = []
        with self._explained():
            self._local = local_file(self.path)
            self.folder = ParquetFolder(self.path) if self.path.is_dir() else None
            self.is_parquet = self.folder is not None or self._local.suffix.lower() in PARQUET
            if self.is_parquet:
                schema = self.folder.schema if self.folder else parquet.read_schema(self._local)
                header = [name for name in schema.names if not name.startswith("__index_level_")]
                self._stored_names, self._chunks = header, self._parquet_chunks
            elif self._local.suffix.lower() in WORKBOOKS:
                book = Workbook(self.path, self._local, wanted, options)
                header, self.decimal, self._uncomputed = book.header, book.decimal, book.uncomputed
                self._chunks = lambda: iter([book.rows] if len(book.rows) else [])
            else:
                text = Delimited(self.path, self._local, wanted, options.encoding, code_page)
                header, self._chunks = text.header, text.chunks
                self.separator, self.encoding = text.separator, text.encoding
        self.columns = column_names(header, wanted, self.path)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows, numbered as in a spreadsheet. Cells are text, but Parquet keeps its types."""
        with self._explained():
            for chunk in self._chunks():
                yield chunk.set_axis(self.columns, axis=1)

    def rows_of(
        self, group: RowGroup, wanted: np.ndarray, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """As `chunks` gives them, the rows at the ascending positions `wanted` in a row group."""
        assert self.folder is not None
        columns = self.columns if columns is None else columns
        stored = [self._stored_names[self.columns.index(name)] for name in columns]
        with self._explained():
            cells = _as_frame(self.folder.read(group, stored, wanted, self._chunk_rows))
        return cells.set_axis(columns, axis=1).set_axis(1 + group.rows.start + wanted)

    def refuse_uncomputed(self, columns: Collection[str]) -> None:
        """Refuse a formula in one of these columns that would be read as a missing cell."""
        numbers = {number for number, name in enumerate(self.columns, 1) if name in columns}
        for row, number in self._uncomputed:
            if number in numbers and row not in self.options.skip_rows:
                raise InputError(
                    f"Column {self.columns[number - 1]!r} has a formula with no stored value in "
                    f"row {row}. Open {self.path} in a spreadsheet and save it, to compute it."
                )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not all in one encoding ({error}). Save it again as UTF-8, or "
                f"name its encoding, as in {self.options.prefix}encoding=cp1252."
            ) from None
        except _DAMAGE as error:
            raise InputError(
                f"{self.path} is cut short or unreadable ({error}). Export it again, and check "
                "that its extension is that of its format."
            ) from None

    @property
    def _chunk_rows(self) -> int:
        return max(1, _CHUNK_CELLS // len(self.columns))

    def _parquet_chunks(self) -> Iterator[pd.DataFrame]:
        start = 1
        for batch in self._parquet_batches():
            yield _as_frame(batch).set_axis(range(start, start + len(batch)))
            start += len(batch)

    def _parquet_batches(self) -> Iterator[pa.RecordBatch]:
        if self.folder is not None:
            for group in self.folder.row_groups:
                yield from self.folder.batches(group, self._stored_names, self._chunk_rows)
            return
        with parquet.ParquetFile(self._local, pre_buffer=False, buffer_size=1 << 20) as file:
            yield from file.iter_batches(self._chunk_rows, columns=self._stored_names)


def _as_frame(cells: pa.RecordBatch | pa.Table) -> pd.DataFrame:
    return cells.to_pandas(ignore_metadata=True, types_mapper=_pandas_type)


def _pandas_type(arrow_type: pa.DataType) -> pd.ArrowDtype:
    return TEXT if pa.types.is_large_string(arrow_type) else pd.ArrowDtype(arrow_type)
