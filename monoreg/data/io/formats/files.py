"""A user's file of any format, as a header and chunks of rows."""

import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError

from monoreg.data.io.cells import TEXT
from monoreg.data.io.formats.delimited import Delimited
from monoreg.data.io.formats.header import column_names
from monoreg.data.io.formats.source import local_file
from monoreg.data.io.formats.workbook import Workbook
from monoreg.data.io.options import FileOptions
from monoreg.errors import InputError

PARQUET = (".parquet", ".pq")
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
            self.is_parquet = self._local.suffix.lower() in PARQUET
            if self.is_parquet:
                header, self._chunks = self._parquet_columns(), self._parquet_chunks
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

    def _parquet_columns(self) -> list[str]:
        names = parquet.read_schema(self._local).names
        return [name for name in names if not name.startswith("__index_level_")]

    def _parquet_chunks(self) -> Iterator[pd.DataFrame]:
        start, size = 1, max(1, _CHUNK_CELLS // len(self.columns))
        with parquet.ParquetFile(self._local, pre_buffer=False, buffer_size=1 << 20) as file:
            for batch in file.iter_batches(size, columns=self._parquet_columns()):
                frame = batch.to_pandas(ignore_metadata=True, types_mapper=_pandas_type)
                yield frame.set_axis(range(start, start + len(frame)))
                start += len(frame)


def _pandas_type(arrow_type: pa.DataType) -> pd.ArrowDtype:
    return TEXT if pa.types.is_large_string(arrow_type) else pd.ArrowDtype(arrow_type)
