"""Finding a benchmark file: in the folder `MONOREG_DATA`, or else by a checked download."""

import gzip
import hashlib
import lzma
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch

from monoreg.errors import InputError

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, "": open}


@dataclass(frozen=True)
class Source:
    """One file of a data set.

    Attributes:
        name: Its path under `MONOREG_DATA`. It may be stored with `.gz` or `.xz` added.
        url: Where to download it, if anywhere.
        sha256: The checksum of its uncompressed content, if its copies all agree.
    """

    name: str
    url: str | None = None
    sha256: str | None = None

    def find(self) -> Path:
        """The path of the checked file. It keeps the `.gz` or `.xz` ending if it has one."""
        folder = os.environ.get("MONOREG_DATA")
        root = Path(folder).expanduser() if folder else Path(pooch.os_cache("monoreg"))
        copies = [root / f"{self.name}{ending}" for ending in _OPENERS]
        path = next((copy for copy in copies if copy.is_file()), None)
        if path is None and folder:
            raise InputError(
                f"The data file {root / self.name} is missing. Put it there, "
                "or point MONOREG_DATA to the folder that holds it."
            )
        path = path or self._download(root)
        self._check(path)
        return path

    def _download(self, root: Path) -> Path:
        remedy = f"Set MONOREG_DATA to a folder that holds {self.name}."
        if self.url is None:
            raise InputError(f"The data file {self.name} has no public download. {remedy}")
        path = root / f"{self.name}{_compression(self.url)}"
        try:
            pooch.retrieve(self.url, None, path.name, path.parent)
        except OSError as error:
            raise InputError(f"Could not download {self.url} ({error}). {remedy}") from None
        return path

    def _check(self, path: Path) -> None:
        if self.sha256 is None:
            return
        try:
            with _OPENERS[_compression(path.name)](path, "rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            found = f"unreadable ({error})"
        if found != self.sha256:
            raise InputError(
                f"{path} has the wrong checksum: {found}, not {self.sha256}. "
                "Delete it and fetch it again."
            )


def _compression(name: str) -> str:
    return next(ending for ending in _OPENERS if name.endswith(ending))
