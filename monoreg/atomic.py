"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MOST_LINKS = 40  # Linux follows no more than this


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether the path is a pipe, a device or an open descriptor, such as /dev/stdout."""
    path = Path(path)
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or _descriptor(path) is not None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write to, and put it in `path`'s place once the block has succeeded.

    A symbolic link is written through, and an existing file keeps its mode, group and owner.
    A stream cannot be replaced, so it is sent the content.
    """
    path = Path(path)
    with (_sending if is_stream(path) else _renaming)(path) as scratch:
        yield scratch


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `path` once the block has succeeded.

    `path` must not exist, or be an empty folder. Nothing is ever replaced.
    """
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        with suppress(FileNotFoundError):
            target.rmdir()
        scratch.rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _renaming(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        if target.is_file():
            scratch.touch(0o600)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if target.is_file():
            with suppress(OSError, AttributeError):  # needs the right to, and is absent on Windows
                os.chown(scratch, -1, target.stat().st_gid)
                os.chown(scratch, target.stat().st_uid, -1)
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _sending(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, path.name)
        yield scratch
        sys.stdout.flush()
        # Opening /dev/stdout anew would empty a file that the shell has opened to append to.
        descriptor = _descriptor(path)
        destination = path if descriptor is None else os.dup(descriptor)
        with open(destination, "wb") as stream, scratch.open("rb") as content:
            shutil.copyfileobj(content, stream)


def _descriptor(path: Path) -> int | None:
    """The number of this process's open file that the path leads to, if it leads to one."""
    for _ in range(_MOST_LINKS):
        located = Path(os.path.realpath(path.parent), path.name)
        if found := re.fullmatch(rf"(?:/dev|/proc/{os.getpid()})/fd/(\d+)", located.as_posix()):
            return int(found[1])
        if not path.is_symlink():
            break
        path = located.parent / path.readlink()
    return None
