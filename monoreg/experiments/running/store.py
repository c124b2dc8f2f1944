"""The runs kept under an `output_dir`. A run is finished once its `run.json` has no error."""

import hashlib
import json
import re
import warnings
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from safetensors.torch import save_model
from torch import nn

from monoreg.atomic import replacing
from monoreg.errors import InputError
from monoreg.models import load, save

FORMAT = 2
MODEL, METRICS, RESULTS, REPORT = "model.safetensors", "metrics.json", "results.csv", "report.html"
VALIDATION = "validation.html"
_RECORD, _WEIGHTS = "run.json", "state_dict.safetensors"


@dataclass(frozen=True)
class Run:
    """The record of one run.

    Attributes:
        name: Its folder, which ends in a hash of its config and data.
        setting: The same hash without the seed: runs that share it are repeats.
        source: The fingerprint of its data.
        labels: Its data, method, seed, model and penalty, by name.
        figures: The captions of `figure0.png`, `figure1.png` and so on.
        checksums: The SHA-256 of each of its other files, by name. Format 1 has none.
    """

    name: str
    setting: str
    source: str
    labels: dict[str, Any]
    overrides: list[str]
    config: dict[str, Any]
    tabular: bool
    validation: float | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    figures: list[str] = field(default_factory=list)
    error: str | None = None
    checksums: dict[str, str] | None = None


def digest(*values: Any) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def run_name(labels: dict[str, Any], hashed: str) -> str:
    return re.sub(r"[^\w+-]", "_", "{data}-{method}-seed{seed}-".format(**labels)) + hashed


@dataclass(frozen=True)
class Store:
    """`runs/` holds results. `work/` holds checkpoints and locks, and may be deleted at rest."""

    root: Path

    @property
    def work(self) -> Path:
        return self.root / "work"

    def claim(self) -> None:
        """Make the folders, unless that would mean replacing a file that is not ours."""
        if not (self.root / "runs").is_dir():
            for name in (MODEL, METRICS, RESULTS, REPORT, VALIDATION):
                if (self.root / name).exists():
                    raise InputError(
                        f"{self.root / name} exists, but not the runs that it came from, so it "
                        "would be lost. Move it, or choose another output_dir."
                    )
        for folder in (self.root / "runs", self.work):
            folder.mkdir(parents=True, exist_ok=True)

    def file(self, run: Run, name: str) -> Path:
        return self.root / "runs" / run.name / name

    def figures(self, run: Run) -> dict[str, Path]:
        return {text: self.file(run, f"figure{i}.png") for i, text in enumerate(run.figures)}

    def finished(self, run: Run) -> Run | None:
        """The stored result of this very run, if it is whole."""
        path = self.file(run, _RECORD)
        stored = _read(path) if path.exists() else None
        if stored is None or stored.error is not None:
            return None
        if damaged := self._damaged(stored):
            message = f"{self.file(run, damaged)} is missing or damaged, so its run starts again."
            warnings.warn(message, stacklevel=2)
            return None
        return stored

    def _damaged(self, run: Run) -> str | None:
        """The name of a file of the run that is not as it was written."""
        if run.checksums is not None:
            now = self._checksums(run)
            return next((k for k, stored in run.checksums.items() if now.get(k) != stored), None)
        try:
            load(self.file(run, MODEL))
        except InputError:
            return MODEL
        return None

    def _checksums(self, run: Run) -> dict[str, str]:
        paths = [self.file(run, name) for name in (MODEL, _WEIGHTS, METRICS)]
        return {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest()
            for path in [*paths, *self.figures(run).values()]
            if path.is_file()
        }

    def runs(self) -> list[Run]:
        records = map(_read, sorted(self.root.glob(f"runs/*/{_RECORD}")))
        return [run for run in records if run is not None]

    def write_model(self, run: Run, model: Any) -> None:
        """Store the model. Of one that a model file cannot hold, store the weights alone."""
        for name in (MODEL, VALIDATION):
            self.file(run, name).unlink(missing_ok=True)
        try:
            save(model, self.file(run, MODEL))
        except InputError as error:
            if isinstance(error.__cause__, OSError):
                raise
            kept = "The run's results are kept"
            if isinstance(network := getattr(model, "network_", model), nn.Module):
                with replacing(self.file(run, _WEIGHTS)) as scratch:
                    save_model(network, str(scratch))
                kept += f", and its weights are in {self.file(run, _WEIGHTS)}"
            warnings.warn(f"{error} {kept}.", stacklevel=2)

    def write(self, run: Run, figures: dict[str, Figure] | None = None) -> Run:
        """Store the pictures and then the record, which is what marks the run as there."""
        for caption, figure in (figures or {}).items():
            with replacing(self.figures(run)[caption]) as scratch:
                figure.savefig(scratch, dpi=110, bbox_inches="tight")
        if not run.tabular and run.error is None:
            _write_json(self.file(run, METRICS), run.metrics, indent=2)
        run = replace(run, checksums=self._checksums(run))
        _write_json(self.file(run, _RECORD), {"format": FORMAT, **asdict(run)})
        return run

    def publish(self, run: Run) -> None:
        """Copy a run's model and figures to the top. Those they replace stay in `runs/`."""
        for name in (MODEL, METRICS, VALIDATION):
            if self.file(run, name).exists():
                with replacing(self.root / name) as scratch:
                    scratch.write_bytes(self.file(run, name).read_bytes())
            elif (self.root / name).exists():
                warnings.warn(f"{self.root / name} is from an earlier run.", stacklevel=2)


def _write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=indent) + "\n")


def _read(path: Path) -> Run | None:
    try:
        record = json.loads(path.read_bytes())
        if (version := record.pop("format")) <= FORMAT:
            return Run(**record)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        warnings.warn(f"{path} is damaged ({error}), so its run counts as not done.", stacklevel=2)
        return None
    raise InputError(f"{path} has format {version}, from a newer monoreg. Upgrade to read it.")
