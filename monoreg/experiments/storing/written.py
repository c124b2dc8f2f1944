"""The files beside `runs/`, which each command replaces, and the proof that they are ours.

Names such as `results.csv` are common, and a user may edit a file that we wrote. So a list keeps
the checksum of each file as it was written, and no other content is ever replaced or deleted.
"""

import json
import shutil
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from monoreg.atomic import replacing
from monoreg.errors import InputError
from monoreg.experiments.storing.migrations.format_2 import unlisted_files
from monoreg.experiments.storing.record import checksum

LIST = "monoreg-files.json"
_NOT_OURS = "exists, and monoreg did not write it or it has been changed since"

Checksums = dict[str, list[str]]


@dataclass(frozen=True)
class WrittenFiles:
    """Writes under `root`. A name is a path from there, with forward slashes.

    Attributes:
        work: The folder for the lock, and for copies of what an earlier release wrote.
    """

    root: Path
    work: Path

    def claim(self, names: Iterable[str]) -> None:
        """Refuse now, before any work is done, if one of these files could not be replaced."""
        listed = self._listed()
        for name in names:
            if not self._may_replace(name, listed):
                raise InputError(
                    f"{self.root / name} {_NOT_OURS}, so it would be lost. Move it, or choose "
                    "another output_dir."
                )
        if listed and not (self.root / LIST).exists():
            with self._lock():
                self._save(self._listed())

    def holds(self, path: Path) -> bool:
        """Whether `path` is one of the files that we wrote."""
        written = (self.root / name for name in self._listed())
        return any(each.exists() and each.samefile(path) for each in written)

    def write(self, name: str, content: bytes) -> bool:
        """Write a file, unless someone else's has its name. Then warn, and return False."""
        with self._lock():
            listed = self._listed()
            if not self._may_replace(name, listed):
                message = f"{self.root / name} {_NOT_OURS}, so it is left as it is. Move it."
                warnings.warn(message, stacklevel=2)
                return False
            # The list comes first and holds both contents, in case we are killed in between.
            listed[name] = list(dict.fromkeys([checksum(content), *self._present(name)]))
            self._save(listed)
            with replacing(self.root / name) as scratch:
                scratch.write_bytes(content)
        return True

    def remove_others(self, folder: str, keep: Iterable[str]) -> None:
        """Delete the files that we wrote in `folder`, except for the names in `keep`."""
        with self._lock():
            listed = self._listed()
            present = {f"{folder}/{path.name}" for path in (self.root / folder).glob("*")}
            for name in present.intersection(listed).difference(keep):
                if self._may_replace(name, listed):
                    (self.root / name).unlink()
                del listed[name]
            self._save(listed)

    def _may_replace(self, name: str, listed: Checksums) -> bool:
        path = self.root / name
        if not path.exists():
            return not path.is_symlink() and not path.parent.is_file()
        return any(present in listed.get(name, ()) for present in self._present(name))

    def _present(self, name: str) -> list[str]:
        """The checksum of the file as it is now, or nothing if there is no such file."""
        path = self.root / name
        return [checksum(path.read_bytes())] if path.is_file() else []

    def _listed(self) -> Checksums:
        path = self.root / LIST
        if not path.exists():
            return {name: self._present(name) for name in unlisted_files(self.root)}
        try:
            return dict(json.loads(path.read_bytes())["sha256"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Delete it, and run the command again.") from None

    def _save(self, listed: Checksums) -> None:
        if not (self.root / LIST).exists():
            # With no checksum from the time of writing, an edit inside a page could go unseen.
            for name in unlisted_files(self.root):
                if name.endswith((".html", ".tex", ".svg", ".csv")):
                    with replacing(self.work / "before-upgrade" / name) as scratch:
                        shutil.copyfile(self.root / name, scratch)
        with replacing(self.root / LIST) as scratch:
            scratch.write_text(json.dumps({"sha256": listed}, indent=1, sort_keys=True) + "\n")

    def _lock(self) -> FileLock:
        self.work.mkdir(parents=True, exist_ok=True)
        return FileLock(self.work / "files.lock")
