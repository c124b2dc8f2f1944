"""A folder of Parquet files as one table, as Spark, DuckDB, Polars and pandas write it."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import dataset, parquet

from monoreg.data.io.formats.source import is_extra
from monoreg.errors import InputError

PARQUET = (".parquet", ".pq")
_TABLE_LOGS = ("_delta_log", ".hoodie")  # of Delta Lake and Hudi
_WHOLE_NUMBER = r"0|-?[1-9]\d{0,17}|__HIVE_DEFAULT_PARTITION__"  # The last is a missing cell.
# Arrow would otherwise hold a row group's bytes, and many batches ahead.
_LITTLE_MEMORY = {
    "batch_readahead": 1,
    "use_threads": False,
    "fragment_scan_options": dataset.ParquetFragmentScanOptions(pre_buffer=False),
}


@dataclass(frozen=True)
class RowGroup:
    """The smallest part of a Parquet file that can be read alone.

    Attributes:
        rows: Their positions in the whole table.
    """

    fragment: dataset.ParquetFileFragment
    rows: slice


class ParquetFolder:
    """The files in the order of their paths. A subfolder such as `year=2024` gives a column."""

    def __init__(self, path: Path) -> None:
        self.files = _data_files(path)
        in_files = _common_schema(self.files)
        in_paths = _partition_schema([file.relative_to(path) for file in self.files], in_files)
        self.schema = pa.unify_schemas([in_files, in_paths])
        table = dataset.dataset(
            list(map(str, self.files)),
            self.schema,
            format="parquet",
            partitioning=dataset.partitioning(in_paths, flavor="hive"),
            partition_base_dir=str(path),
        )
        self.row_groups: list[RowGroup] = []
        self.count = 0
        for file in table.get_fragments():
            for fragment in file.split_by_row_group():
                if rows := fragment.row_groups[0].num_rows:
                    self.row_groups.append(RowGroup(fragment, slice(self.count, self.count + rows)))
                    self.count += rows

    def batches(
        self, group: RowGroup, columns: Sequence[str], size: int
    ) -> Iterator[pa.RecordBatch]:
        """The rows of a row group, at most `size` at a time."""
        return group.fragment.to_batches(
            self.schema, list(columns), batch_size=size, **_LITTLE_MEMORY
        )

    def read(
        self, group: RowGroup, columns: Sequence[str], wanted: np.ndarray, size: int
    ) -> pa.Table:
        """The rows of a row group at the ascending positions `wanted`."""
        kept, start = [], 0
        for batch in self.batches(group, columns, size):
            first, last = np.searchsorted(wanted, [start, start + len(batch)])
            kept.append(batch.take(wanted[first:last] - start))
            start += len(batch)
        return pa.Table.from_batches(kept)

    def fingerprint(self) -> str:
        """A digest of every file's bytes, and of the cells that its path stands for."""
        digest = hashlib.sha256()
        for path in self.files:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        for group in self.row_groups:
            digest.update(str(group.fragment.partition_expression).encode())
        return digest.hexdigest()


def _data_files(folder: Path) -> list[Path]:
    """Every file but those that writers leave beside the data, such as `_SUCCESS`."""
    if logs := [name for name in _TABLE_LOGS if (folder / name).exists()]:
        raise InputError(
            f"{folder} has {logs[0]}, so its files may hold rows that were deleted or changed. "
            "Export the table to a folder of plain Parquet files."
        )
    walked = os.walk(folder, onerror=_raise, followlinks=True)
    files = []
    for path in sorted(Path(parent, name) for parent, _, names in walked for name in names):
        relative, suffix = path.relative_to(folder), path.suffix.lower()
        is_hidden = any(part.startswith((".", "_")) and "=" not in part for part in relative.parts)
        if is_hidden or (is_extra(path.name) and suffix not in PARQUET):
            continue
        if suffix not in (*PARQUET, ""):
            raise InputError(
                f"{folder} is a folder, which must hold Parquet files alone, but it has "
                f"{relative}. Move that out, or name one file that holds the whole table."
            )
        files.append(path)
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet file in it. Check the path.")
    return files


def _raise(error: OSError) -> None:
    """`os.walk` by itself passes over a subfolder that it may not read."""
    raise error


def _common_schema(files: Sequence[Path]) -> pa.Schema:
    """Arrow by itself takes the first file's columns, and fills in those that another lacks."""
    schemas = list(map(_schema_of, files))
    for file, schema in zip(files, schemas, strict=True):
        differing = set(schema.names) ^ set(schemas[0].names)
        if named := sorted(name for name in differing if not name.startswith("__index_level_")):
            raise InputError(
                f"Only one of {files[0]} and {file} has the column {named[0]!r}. Give every file "
                "the same columns."
            )
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"The files beside {files[0]} differ in a column's type ({error}). Write them again "
            "with one type for it."
        ) from None


def _schema_of(file: Path) -> pa.Schema:
    try:
        return parquet.read_schema(file).remove_metadata()
    except pa.ArrowInvalid:
        raise InputError(
            f"{file} is cut short, or is no Parquet file. Write it again, or move it out."
        ) from None


def _partition_schema(paths: Sequence[Path], in_files: pa.Schema) -> pa.Schema:
    """The columns in the subfolders' names. Arrow by itself would read the code 00501 as 501."""
    cells: dict[str, set[str]] = {}
    for folder in {name for path in paths for name in path.parent.parts if "=" in name}:
        name, _, cell = folder.partition("=")
        cells.setdefault(name, set()).add(cell)
    types = {}
    for name in sorted(cells.keys() - set(in_files.names)):
        are_numbers = all(re.fullmatch(_WHOLE_NUMBER, cell) for cell in cells[name])
        types[name] = pa.int64() if are_numbers else pa.string()
    return pa.schema(types)
