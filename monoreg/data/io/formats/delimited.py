"""CSV and TSV files as text cells. Arrow parses them, a block of whole rows at a time."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import chardet
import fsspec.implementations.local
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from monoreg.data.io.cells import TEXT
from monoreg.data.io.formats.header import HEADER_WITHIN, find_header
from monoreg.errors import InputError

MAX_CELL, MAX_ROW = 131_072, 2**24  # characters
_BLOCK = 2**22  # characters
_SAMPLE = 2**22  # bytes that show the encoding
_SEPARATORS = ",;\t|"
_RARE_SEPARATORS = " ^~"  # They are common in names and titles, so the rows must bear them out.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_BLANK_LINES = ("\n\n", "\n\r", "\r\r", "\n ", "\n\x1a")  # how one may begin
_END = "\x1eend"  # Arrow finds this in a last row of ours, unless a quote is open


class _Layout(NamedTuple):
    """The top of a file under one separator: its header's merit and place, and its rows."""

    merit: tuple[int, int]
    separator: str
    header_row: int
    header_lines: int  # A quoted cell may hold line breaks, so there can be more lines than rows.
    rows: list[list[str]]  # from the header on


class Delimited:
    """A text file, whose header is the row that names the most of the `wanted` columns.

    Args:
        path, local: The file's name for messages, and where its bytes are.
        encoding: If not given, it is detected among UTF-8, UTF-16 and `code_page`.
    """

    def __init__(
        self,
        path: Path,
        local: Path,
        wanted: Sequence[str],
        encoding: str | None,
        code_page: str | None,
    ) -> None:
        self.path, self._local, code_page = path, local, code_page or "cp1252"
        with self._open("rb") as file:
            self.encoding = encoding or chardet.detect(
                file.read(_SAMPLE),
                max_bytes=_SAMPLE,
                include_encodings=[*_UNICODE, code_page],
                no_match_encoding=code_page,
            ).get("encoding")
        if self.encoding == "ascii":  # as far as was looked at
            self.encoding = "utf-8"
        if self.encoding is None:
            raise InputError(f"{path} is not text. Give a CSV, TSV, Parquet or Excel file.")
        with self._open("rt") as file:
            top = list(islice(_lines(self._block(file, 2**16)), HEADER_WITHIN))
        if not top:
            raise InputError(f"{path} is empty. It needs a header and rows.")
        if (layout := _best_layout(top, wanted)) is None:
            raise self._too_long(1)
        self._layout, self.separator, self.header = layout, layout.separator, layout.rows[0]
        spaces = top[layout.header_lines - 1].count(f"{self.separator} ")
        self._spaced = spaces >= max(1, len(self.header) - 1)  # as in "a, b, c"
        if _has_row_names(layout, top[layout.header_lines :]):
            self.header = ["", *self.header]

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows under the header, by row number. The cells that a short row lacks are null.

        A blank line is no row, unless the table has one column.
        """
        last = self._layout.header_row
        with self._open("rt") as file:
            for _ in range(self._layout.header_lines):
                file.readline()
            while block := self._block(file, _BLOCK):
                while (chunk := self._parse(block, last)) is None:  # it ends inside quotes
                    more = self._block(file, 2 * MAX_CELL)
                    self._check_quotes(block + more, last, whole=not more)
                    if not more:
                        raise InputError(f"A quote after row {last} of {self.path} is not closed.")
                    block += more
                last += len(chunk)
                if len(self.header) > 1 and _may_have_blank_lines(block):
                    chunk = chunk[
                        [
                            bool("".join(row).strip(" \x1a")) or len(row) > 1
                            for row in self._reader(block)
                        ]
                    ]
                yield chunk

    def _open(self, mode: str) -> Any:
        text = {"encoding": self.encoding, "newline": ""} if mode == "rt" else {}
        files = fsspec.implementations.local.LocalFileSystem()
        compression = fsspec.utils.infer_compression(self._local.name.lower())
        return files.open(str(self._local), mode, compression=compression, **text)

    def _block(self, file: IO[str], size: int) -> str:
        """About `size` characters, to the end of a line."""
        start, rest = file.read(size), file.readline(MAX_ROW)
        if len(rest) == MAX_ROW:
            raise InputError(
                f"{self.path} has a row of over {MAX_ROW:,} characters, which is the limit."
            )
        block = start + rest
        return block if block.endswith(("\n", "\r")) or not block else block + "\n"

    def _parse(self, block: str, last: int) -> pd.DataFrame | None:
        """The block's rows, numbered on from `last`. None if it ends inside a quoted cell."""
        width, separator = len(self.header), self.separator
        if self._spaced:  # Arrow knows a quote only straight after the separator
            block = block.replace(f'{separator} "', f'{separator}"')
        uneven: dict[int, str] = {}

        def set_aside(row: Any) -> str:
            uneven[row.number] = row.text
            return "skip"

        content = (block + separator * (width - 1) + _END).encode()
        names = list(map(str, range(width)))
        table = arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(content) + 1
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        if not table.num_rows or table[-1][-1].as_py() != _END:
            return None
        count = table.num_rows - 1 + len(uneven)
        longest = max(pc.max(pc.binary_length(column)).as_py() for column in table.columns)
        if longest > MAX_CELL or uneven or ('"' in block and count != block.count("\n")):
            self._check_quotes(block, last)
        numbers = np.delete(np.arange(1, count + 1), [number - 1 for number in uneven])
        chunk = table.slice(0, len(numbers)).to_pandas(types_mapper=pd.ArrowDtype)
        chunk.index = pd.Index(last + numbers)
        if self._spaced:
            chunk = chunk.apply(lambda cells: cells.str.lstrip(" "))
        if uneven:
            rows = [self._fitted(text, last + number) for number, text in uneven.items()]
            others = pd.DataFrame(rows, [last + number for number in uneven], names, TEXT)
            chunk = pd.concat([chunk, others]).sort_index()
        return chunk

    def _fitted(self, text: str, number: int) -> list[Any]:
        """A row with more or fewer cells than the header, at the header's width."""
        cells, width = next(self._reader(text), []), len(self.header)
        if "".join(cells[width:]).strip():
            raise InputError(
                f"Row {number} of {self.path} has {len(cells)} cells, but the header has {width}. "
                f"Quote each cell that holds a {self.separator!r}, or give each column a name."
            )
        return [*cells, *[None] * width][:width]

    def _check_quotes(self, block: str, last: int, whole: bool = True) -> None:
        """Refuse a stray quote, at which Arrow would take the following rows for one cell."""
        try:
            for _ in self._reader(block, strict=whole):
                last += 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise self._too_long(last + 1) from None
            raise InputError(
                f"Row {last + 1} of {self.path} cannot be read ({error}). Check its quotes."
            ) from None

    def _reader(self, text: str, strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(
            _lines(text), delimiter=self.separator, skipinitialspace=True, strict=strict
        )

    def _too_long(self, number: int) -> InputError:
        return InputError(
            f"Row {number} of {self.path} has a cell of over {MAX_CELL:,} characters, which is the "
            "limit. Check its quotes, or leave the column out."
        )


def _best_layout(top: list[str], wanted: Sequence[str]) -> _Layout | None:
    """The first lines under the separator that gives the best header. None if none gives a row."""
    layouts: list[_Layout] = []
    for separator in _SEPARATORS + _RARE_SEPARATORS:
        rows, ends = [], []
        reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # a wrong separator can make one giant cell
            for row in reader:
                rows.append(row)
                ends.append(reader.line_num)
        if rows:
            place, merit = find_header(rows, wanted)
            layout = _Layout(merit, separator, place + 1, ends[place], rows[place:])
            if separator in _SEPARATORS or _is_borne_out(layout, layouts):
                layouts.append(layout)
    return max(layouts, key=lambda each: each.merit, default=None)


def _is_borne_out(layout: _Layout, others: list[_Layout]) -> bool:
    """Whether a rare separator finds more names than the `others`, and splits most rows too."""
    (header, *rows), names_found = layout.rows, layout.merit[0]
    is_plain = not set(_SEPARATORS) & set("".join(header))
    is_best = names_found > 0 and all(names_found > other.merit[0] for other in others)
    return is_plain and is_best and 2 * sum(len(row) >= len(header) > 1 for row in rows) > len(rows)


def _has_row_names(layout: _Layout, lines: list[str]) -> bool:
    """Whether each row begins with a name that has no heading, as R's `write.table` saves it."""
    header, rows = layout.rows[0], [row for row in layout.rows[1:] if row]
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return False
    # A separator at the end of each row, or a decimal comma in each, adds a cell too.
    is_unambiguous = layout.separator != "," or lines[0].startswith('"')
    are_distinct = len({row[0] for row in rows}) == len(rows)
    return is_unambiguous and are_distinct and any(row[-1].strip() for row in rows)


def _may_have_blank_lines(block: str) -> bool:
    # Finding one character is far quicker than finding two, and mostly rules them out.
    starts = [start for start in _BLANK_LINES if start[1] in block]
    return any(start in block or block.startswith(start[1]) for start in starts)


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")
