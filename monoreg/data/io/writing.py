"""Writing a table in the format that its file's extension names, all or nothing."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import fsspec.utils
import pandas as pd
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from pyarrow import parquet

from monoreg.atomic import new_folder, replacing
from monoreg.data.io.cells import TEXT, matches
from monoreg.data.io.formats.files import WORKBOOKS
from monoreg.data.io.formats.folder import PARQUET
from monoreg.errors import InputError

_ROWS_PER_FILE = 1_000_000  # of a folder
_COMPRESSED = (".gz", ".bz2", ".xz")
_TAB_SEPARATED = (".tsv", ".tab")
# CSV under one of these names would be taken for a damaged file.
_NOT_WRITTEN = (
    *(*WORKBOOKS, ".zip", ".zst", ".lz4", ".lzma", ".7z", ".tar", ".tgz", ".json", ".jsonl"),
    *(".ndjson", ".xml", ".html", ".md", ".feather", ".arrow", ".orc", ".avro", ".pkl", ".pickle"),
    *(".npy", ".npz", ".h5", ".hdf5", ".db", ".sqlite", ".dta", ".sav", ".sas7bdat", ".rds"),
)
_FORMULA = r"(?s)(\s*[=+\-@]|[\t\r]).*"
# A signed number or a dash runs nothing.
_NUMBER = r"\s*(-+|[+-]?\p{Sc}?[.,]?\d([\d.,']|\p{Zs}\d{3})*([eE][+-]?\d+)? ?[%\p{Sc}]?)\s*"


def output_format(path: Path) -> str:
    """ "csv", "tsv" or "parquet". A name that stands for another format is refused."""
    is_compressed = path.suffix.lower() in _COMPRESSED
    suffix = Path(path.stem if is_compressed else path).suffix.lower()
    if path.is_dir() or suffix in _NOT_WRITTEN or (is_compressed and suffix in PARQUET):
        raise InputError(
            f"Cannot write a table to {path}. Name a file that ends in .csv, .tsv or .parquet; "
            "the first two may add .gz, .bz2 or .xz."
        )
    if suffix in PARQUET:
        return "parquet"
    return "tsv" if suffix in _TAB_SEPARATED else "csv"


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> int:
    """Write chunks that have the same columns and types, and return the number of rows.

    CSV and TSV are UTF-8. In them, text that a spreadsheet would take for a formula gets an
    apostrophe in front.
    """
    table_format = output_format(path)
    with replacing(path) as scratch:
        if table_format == "parquet":
            return _write_parquet(chunks, scratch)
        compression = fsspec.utils.infer_compression(path.name.lower())
        return _write_text(chunks, scratch, "\t" if table_format == "tsv" else ",", compression)


def write_folder(chunks: Iterable[pd.DataFrame], path: Path) -> int:
    """Write the chunks as a new folder of Parquet files, whose names keep the rows in order."""
    rows, remaining = 0, iter(chunks)
    with new_folder(path) as scratch:
        for number, first in enumerate(remaining):
            for_one_file = _first_rows(chain([first], remaining), _ROWS_PER_FILE)
            rows += _write_parquet(for_one_file, scratch / f"part-{number:06}.parquet")
    return rows


def _first_rows(chunks: Iterable[pd.DataFrame], enough: int) -> Iterator[pd.DataFrame]:
    for chunk in chunks:
        yield chunk
        if (enough := enough - len(chunk)) <= 0:
            return


def _write_text(
    chunks: Iterable[pd.DataFrame], path: Path, separator: str, compression: str | None
) -> int:
    rows = 0
    text = {"encoding": "utf-8", "newline": ""}
    with LocalFileSystem().open(str(path), "wt", compression=compression, **text) as file:
        for place, chunk in enumerate(chunks):
            names = _defused(pd.Series(chunk.columns, dtype=object)).tolist()
            safe = pd.concat([_defused(cells) for _, cells in chunk.items()], axis=1)
            header = names if place == 0 else False
            # With CRLF as the line end, a lone CR or LF inside a cell is quoted too.
            safe.to_csv(file, sep=separator, header=header, index=False, lineterminator="\r\n")
            rows += len(chunk)
    return rows


def _write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> int:
    rows, tables = 0, map(_as_arrow, chunks)
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            rows += len(table)
    return rows


def _as_arrow(chunk: pd.DataFrame) -> pa.Table:
    """The chunk under distinct names, which Parquet's readers need."""
    names: list[str] = []
    for place, name in enumerate(chunk.columns, 1):
        names.append(name if name and name not in names else f"{name} (column {place})".strip())
    return pa.table([pa.array(cells) for _, cells in chunk.items()], names)


def _defused(cells: pd.Series) -> pd.Series:
    if cells.dtype == pd.ArrowDtype(pa.float32()):  # pandas would write the digits of a float64
        return cells.astype(TEXT)
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells if cells.dtype == TEXT else cells.astype(object).map(str, "ignore").astype(TEXT)
    risky = matches(text, _FORMULA)
    return text.mask(risky & ~matches(text, _NUMBER), "'" + text) if risky.any() else text
