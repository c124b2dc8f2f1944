"""From a run's record of format 1 to format 2."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from monoreg.experiments.storing.record import checksum

_MODEL = "model.safetensors"
_CURVES_DRAWN = 12
_MOVED_MODULES = {
    "monoreg.data.benchmarks": "monoreg.data.datasets.benchmarks",
    "monoreg.data.images": "monoreg.data.datasets.images",
    "monoreg.data.own": "monoreg.data.io.own",
    "monoreg.data.scenes": "monoreg.data.datasets.scenes",
    "monoreg.data.shapes3d": "monoreg.data.datasets.shapes3d",
    "monoreg.data.shift": "monoreg.data.datasets.shift",
    "monoreg.experiments.group_cnn": "monoreg.experiments.studies.group_cnn",
    "monoreg.experiments.tabular": "monoreg.experiments.studies.tabular",
    "monoreg.experiments.vae": "monoreg.experiments.studies.vae",
    "monoreg.models.cnn": "monoreg.models.vision.cnn",
    "monoreg.models.vae": "monoreg.models.vision.vae",
}


def to_format_2(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Format 1 had other module paths, no checksums, and a curve for every constrained column."""
    details = record["details"]
    if "curves" in details:
        drawn, rest = details["curves"][:_CURVES_DRAWN], details["curves"][_CURVES_DRAWN:]
        details = details | {"curves": drawn, "not_drawn": [curve["feature"] for curve in rest]}
    return record | {
        "config": _with_moved_modules(record["config"]),
        "details": details,
        "checksums": {_MODEL: _checksum_if_whole(folder / _MODEL)},
    }


def _with_moved_modules(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_moved_modules(each) for key, each in value.items()}
    if isinstance(value, str):
        module, _, name = value.rpartition(".")
        if module in _MOVED_MODULES:
            return f"{_MOVED_MODULES[module]}.{name}"
    return value


def _checksum_if_whole(model: Path) -> str:
    """For a file that is missing or cut short, a checksum that no file has."""
    try:
        with safe_open(model, "numpy"):
            return checksum(model.read_bytes())
    except (SafetensorError, OSError):
        return ""
