"""The runs kept under an `output_dir`. A run is finished once its `run.json` has no error."""

import functools
import json
import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from safetensors.torch import save_model
from torch import nn

from monoreg.atomic import replacing
from monoreg.errors import InputError
from monoreg.experiments.storing.migrations import migrated
from monoreg.experiments.storing.record import FORMAT, Run, checksum
from monoreg.experiments.storing.written import WrittenFiles
from monoreg.models import save
from monoreg.reporting.figures import svg_text

MODEL, METRICS, VALIDATION = "model.safetensors", "metrics.json", "validation.html"
RESULTS, REPORT = "results.csv", "report.html"
PUBLISHED = (MODEL, METRICS, VALIDATION)  # what a single `train` copies to the top
_RECORD, _WEIGHTS = "run.json", "state_dict.safetensors"
_KEPT = ".kept-"


class DamagedRecord(ValueError):
    """A `run.json` that cannot be read."""


@dataclass(frozen=True)
class Store:
    """`runs/` holds results. `work/` holds checkpoints and locks, and may be deleted at rest."""

    root: Path

    @classmethod
    def at(cls, output_dir: object) -> "Store":
        return cls(Path(str(output_dir)).expanduser().resolve())

    @property
    def work(self) -> Path:
        return self.root / "work"

    @property
    def files(self) -> WrittenFiles:
        """The one way to write outside `runs/` and `work/`."""
        return WrittenFiles(self.root, self.work)

    def claim(self, names: Iterable[str]) -> None:
        """Make the folders, unless writing the files `names` would replace someone else's."""
        self.files.claim(names)
        for folder in (self.root / "runs", self.work):
            folder.mkdir(parents=True, exist_ok=True)

    def file(self, run: Run, name: str) -> Path:
        return self.root / "runs" / run.name / name

    def runs(self) -> list[Run]:
        """Every stored run. Other tools keep folders under `runs/` too, and those are skipped."""
        records = map(_read_or_warn, sorted(self.root.glob(f"runs/*-seed*-*/{_RECORD}")))
        return [run for run in records if run is not None]

    def named(self, run: Run) -> Run:
        """The run under the name of the folder that holds it already, or else under a new one."""
        run = run.with_new_name()
        if not self.file(run, _RECORD).exists():
            for path in sorted(self.root.glob(f"runs/{run.name_prefix}*/{_RECORD}")):
                if _setting_in(path, path.stat().st_mtime_ns) == run.setting:
                    return replace(run, name=path.parent.name)
        return run

    def has_result(self, run: Run) -> bool:
        """Whether the run has a record with no error. `finished` also checks its files."""
        path = self.file(run, _RECORD)
        try:
            return path.exists() and _read(path).error is None
        except DamagedRecord:
            return False

    def finished(self, run: Run) -> Run | None:
        """The stored result of this very run, if it is whole."""
        path = self.file(run, _RECORD)
        stored = _read_or_warn(path) if path.exists() else None
        if stored is None or stored.error is not None:
            return None
        present = self._checksums(stored)
        for name, written in stored.checksums.items():
            if present.get(name) != written:
                message = f"{self.file(run, name)} is missing or damaged, so its run starts again."
                warnings.warn(message, stacklevel=2)
                return None
        return stored

    def set_aside(self, run: Run) -> None:
        """Before a run is stored again, rename its old files: the user may have changed them."""
        folder = self.file(run, _RECORD).parent
        old = [folder / name for name in (*PUBLISHED, _WEIGHTS)] + list(folder.glob("figure*"))
        for path in old:
            if path.is_file() and _KEPT not in path.name:
                path.replace(f"{path}{_KEPT}{checksum(path.read_bytes())[:8]}")

    def write_model(self, run: Run, model: Any) -> None:
        """Store the model. Of one that a model file cannot hold, store the weights alone."""
        try:
            save(model, self.file(run, MODEL))
        except InputError as error:
            if isinstance(error.__cause__, OSError):
                raise
            kept = "The run's results are kept"
            if self.write_weights(run, model):
                kept += f", and its weights are in {self.file(run, _WEIGHTS)}"
            warnings.warn(f"{error} {kept}.", stacklevel=2)

    def write_weights(self, run: Run, model: object) -> bool:
        """Store the state dict of a module, or of an estimator's network, if there is one."""
        network = getattr(model, "network_", model)
        if not isinstance(network, nn.Module):
            return False
        with replacing(self.file(run, _WEIGHTS)) as scratch:
            save_model(network.cpu(), str(scratch))
        return True

    def write(self, run: Run, figures: dict[str, Figure] | None = None) -> Run:
        """Store the pictures and then the record, which is what marks the run as there."""
        if figures:
            run = replace(run, figures={text: f"figure{i}.svg" for i, text in enumerate(figures)})
            for caption, figure in figures.items():
                with replacing(self.file(run, run.figures[caption])) as scratch:
                    scratch.write_text(svg_text(figure), encoding="utf-8")
        if not run.supervised and run.error is None:
            _write_json(self.file(run, METRICS), run.metrics, indent=2)
        run = replace(run, checksums=self._checksums(run))
        _write_json(self.file(run, _RECORD), {"format": FORMAT, **asdict(run)})
        return run

    def publish(self, run: Run) -> list[str]:
        """Copy a run's model and reports to the top, and return the names of those copied."""
        copied = []
        for name in PUBLISHED:
            if not self.file(run, name).exists():
                if (self.root / name).exists():
                    warnings.warn(f"{self.root / name} is not from this run.", stacklevel=2)
            elif self.files.write(name, self.file(run, name).read_bytes()):
                copied.append(name)
        return copied

    def _checksums(self, run: Run) -> dict[str, str]:
        paths = [self.file(run, name) for name in (MODEL, _WEIGHTS, METRICS, *run.figures.values())]
        return {path.name: checksum(path.read_bytes()) for path in paths if path.is_file()}


def _write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=indent) + "\n")


def _read(path: Path) -> Run:
    try:
        record = json.loads(path.read_bytes())
        version = record.pop("format")
        if version <= FORMAT:
            return replace(Run(**migrated(record, version, path.parent)), name=path.parent.name)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecord(error) from error
    raise InputError(f"{path} has format {version}, from a newer monoreg. Upgrade to read it.")


def _read_or_warn(path: Path) -> Run | None:
    try:
        return _read(path)
    except DamagedRecord as error:
        warnings.warn(f"{path} is damaged ({error}), so its run counts as not done.", stacklevel=2)
        return None


@functools.cache
def _setting_in(path: Path, modified: int) -> str | None:
    """Cached, since each trial of a search looks at all the trials before it."""
    try:
        return _read(path).setting
    except DamagedRecord:
        return None
