"""CSV and TSV files as text cells. Arrow parses them, a block of whole rows at a time."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet
import fsspec.implementations.local
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from monoreg.data.io.cells import TEXT
from monoreg.data.io.header import HEADER_WITHIN, find_header
from monoreg.errors import InputError

MAX_CELL, MAX_ROW = 131_072, 2**24  # characters
_BLOCK = 2**22  # characters
_SAMPLE = 2**22  # bytes that show the encoding
_SEPARATORS = ",;\t|"
_RARE_SEPARATORS = " ^~"  # They are common in names and titles, so the rows must bear them out.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_END = "\x1eend"


class Delimited:
    """A text file, whose header is the row that names the most of the `wanted` columns.

    Args:
        encoding: If not given, it is detected among UTF-8, UTF-16 and `code_page`.
    """

    def __init__(
        self, path: Path, wanted: Sequence[str], encoding: str | None, code_page: str = "cp1252"
    ) -> None:
        self.path = path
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
        candidates: list[tuple[Any, ...]] = []
        for separator in _SEPARATORS + _RARE_SEPARATORS:
            rows, ends = [], []
            reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # a wrong separator can make one giant cell
                for row in reader:
                    rows.append(row)
                    ends.append(reader.line_num)
            if not rows:
                continue
            merit, place = find_header(rows, wanted)
            if separator in _SEPARATORS or _only_separator(rows[place:], merit[0], candidates):
                candidates.append((merit, separator, rows[place], place + 1, ends[place]))
        best = max(candidates, key=lambda each: each[0], default=((0, 0), ",", [], 0, 0))
        _, self.separator, self.header, self._header_row, self._header_lines = best
        if top and not candidates:
            raise self._too_long(1)
        self._spaced = bool(top) and top[self._header_lines - 1].count(f"{self.separator} ") >= max(
            1, len(self.header) - 1
        )

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows under the header, by row number. The cells that a short row lacks are null."""
        last = self._header_row
        with self._open("rt") as file:
            for _ in range(self._header_lines):
                file.readline()
            while block := self._block(file, _BLOCK):
                while (chunk := self._parse(block, last)) is None:  # it ends inside quotes
                    more = self._block(file, 2 * MAX_CELL)
                    self._check_quotes(block + more, last, whole=not more)
                    if not more:
                        raise InputError(f"A quote after row {last} of {self.path} is not closed.")
                    block += more
                last += len(chunk)
                yield chunk

    def _open(self, mode: str) -> Any:
        text = {"encoding": self.encoding, "newline": ""} if mode == "rt" else {}
        files = fsspec.implementations.local.LocalFileSystem()
        compression = fsspec.utils.infer_compression(self.path.name.lower())
        return files.open(str(self.path), mode, compression=compression, **text)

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


def _only_separator(rows: list[list[str]], named: int, others: Sequence[Any]) -> bool:
    """Whether a rare separator finds more names than the `others`, and splits most rows too."""
    header, *rest = rows
    is_plain = not set(_SEPARATORS) & set("".join(header))
    is_best = named > 0 and all(named > merit[0] for merit, *_ in others)
    whole = sum(len(row) >= len(header) > 1 for row in rest)
    return is_plain and is_best and 2 * whole > len(rest)


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")
