"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it there once the block has succeeded.

    A symbolic link is written through, and an existing file keeps its mode, group and owner.
    A pipe or a device cannot be replaced, so it is written to directly.
    """
    path = Path(path)
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path
        return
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
