"""Where a table's bytes are. The reader passes over a file more than once, so it needs a file."""

import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

from monoreg.atomic import is_stream
from monoreg.errors import InputError

_NEVER_TABLES = (".", "__macosx", "readme", "license", "licence")  # how such names begin


def local_file(path: Path) -> Path:
    """`path` itself, or a temporary copy of what a pipe sends or a zip archive holds."""
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if ".tar" in suffixes or ".tgz" in suffixes:
        raise InputError(f"{path} is a tar archive. Unpack it, and name the table's file.")
    status = path.stat()
    if is_stream(path):
        return Path(_drained(path, status.st_ino).name)
    if suffixes[-1:] == [".zip"]:
        return Path(_unzipped(path, status.st_mtime_ns, status.st_size).name)
    return path


# The caches keep each copy until the program ends. Their further arguments tell versions apart.
@cache
def _drained(path: Path, inode: int) -> IO[bytes]:
    with path.open("rb") as stream:
        return _copy(stream, path.name)


@cache
def _unzipped(path: Path, modified: int, size: int) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        tables = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not is_extra(member.filename)
        ]
        if len(tables) != 1:
            raise InputError(
                f"{path} holds {len(tables)} files {tables[:5]}, but a table must be one file. "
                "Unpack it, and join the parts or name one."
            )
        with archive.open(tables[0]) as member:
            return _copy(member, PurePosixPath(tables[0]).name)


def is_extra(name: str) -> bool:
    """Whether a file of this name comes with a table, as a README does, and is none itself."""
    return any(part.lower().startswith(_NEVER_TABLES) for part in PurePosixPath(name).parts)


def _copy(stream: IO[bytes], name: str) -> IO[bytes]:
    copy = tempfile.NamedTemporaryFile(suffix=name[-40:])  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.flush()
    return copy
