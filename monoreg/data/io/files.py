"""A user's file of any format, as a header and chunks of rows."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError

from monoreg.arguments import check_choice
from monoreg.data.io.cells import TEXT
from monoreg.data.io.dates import ORDERS
from monoreg.data.io.delimited import Delimited
from monoreg.data.io.header import HEADER_WITHIN, column_names, find_header
from monoreg.data.io.numbers import MARKS
from monoreg.errors import InputError

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CHUNK_CELLS = 400_000
_DAMAGE = (
    *(OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile),
    *(pa.ArrowException, CalamineError),
)


@dataclass(frozen=True)
class FileOptions:
    """What a user may say of a file that does not tell. docs/files.md explains each.

    Attributes:
        prefix: What stands before these keys on the command line, for messages.
    """

    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    prefix: str = ""

    def __post_init__(self) -> None:
        if self.decimal not in (None, *MARKS):
            raise InputError(f"{self.prefix}decimal is {self.decimal!r}. Give a point or a comma.")
        if self.dates is not None:
            check_choice(f"{self.prefix}dates", self.dates, ORDERS)
        try:
            "".encode(str(self.encoding or "utf-8"))
        except LookupError:
            raise InputError(
                f"Unknown {self.prefix}encoding {self.encoding!r}. Give a name such as cp1251."
            ) from None


class TableFile:
    """A file with the columns `wanted`, whatever their letter case and spacing in its header.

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
        self.is_parquet = self.path.suffix.lower() in PARQUET
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Name one file that holds the whole table.")
        if not self.path.is_file():
            raise InputError(f"There is no file {self.path}. Check the path.")
        with self._explained():
            if self.is_parquet:
                header, self._chunks = self._parquet_columns(), self._parquet
            elif self.path.suffix.lower() in WORKBOOKS:
                header, rows = self._sheet(wanted)
                self._chunks = lambda: iter([rows])
            else:
                text = Delimited(self.path, wanted, options.encoding, code_page or "cp1252")
                header, self._chunks = text.header, text.chunks
                self.separator, self.encoding = text.separator, text.encoding
        self.columns = column_names(header, wanted, self.path)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows, numbered as in a spreadsheet. Cells are text, but Parquet keeps its types."""
        with self._explained():
            for chunk in self._chunks():
                yield chunk.set_axis(self.columns, axis=1)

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
            advice = "Export it again, and check that its extension is that of its format."
            raise InputError(
                f"{self.path} is cut short or unreadable ({error}). {advice}"
            ) from None

    def _sheet(self, wanted: Sequence[str]) -> tuple[list[str], pd.DataFrame]:
        """The header and rows of the sheet that names the most wanted columns."""
        sheets = pd.read_excel(
            self.path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
        key = f"{self.options.prefix}sheet"
        if self.options.sheet is not None:
            name = check_choice(key, str(self.options.sheet), sheets)
            sheets = {name: sheets[name]}
        found = {
            name: find_header(rows.head(HEADER_WITHIN).map(str).to_numpy().tolist(), wanted)
            for name, rows in sheets.items()
        }
        best = max(found, key=lambda name: found[name][0])
        alike = [name for name in found if found[name][0][0] == len(set(wanted))]
        if wanted and len(alike) > 1:
            raise InputError(
                f"The sheets {alike[0]!r} and {alike[1]!r} of {self.path} both have these columns. "
                f"""Name one: "{key}='{alike[0]}'"."""
            )
        rows, place = sheets[best], found[best][1]
        if any(isinstance(cell, float) for cell in rows.to_numpy().flat):
            self.decimal = self.decimal or "."
        rows = rows.map(self._spelled).astype(TEXT).set_axis(range(1, len(rows) + 1))
        return ([] if rows.empty else rows.iloc[place].tolist()), rows.iloc[place + 1 :]

    def _spelled(self, cell: Any) -> str:
        if isinstance(cell, datetime) and cell.time() == time():
            return cell.date().isoformat()
        return str(cell).replace(".", str(self.decimal)) if isinstance(cell, float) else str(cell)

    def _parquet_columns(self) -> list[str]:
        names = parquet.read_schema(self.path).names
        return [name for name in names if not name.startswith("__index_level_")]

    def _parquet(self) -> Iterator[pd.DataFrame]:
        start, size = 1, max(1, _CHUNK_CELLS // len(self.columns))
        with parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 20) as file:
            for batch in file.iter_batches(size, columns=self._parquet_columns()):
                frame = batch.to_pandas(ignore_metadata=True, types_mapper=_arrow_type)
                yield frame.set_axis(range(start, start + len(frame)))
                start += len(frame)


def _arrow_type(kind: pa.DataType) -> pd.ArrowDtype:
    return TEXT if pa.types.is_large_string(kind) else pd.ArrowDtype(kind)
