"""Modules that released configs name in `_target_`, and where they are now."""

import importlib
from collections.abc import Callable
from types import ModuleType

_MOVED = {
    "monoreg.data.benchmarks": "monoreg.data.datasets.benchmarks",
    "monoreg.data.images": "monoreg.data.datasets.images",
    "monoreg.data.own": "monoreg.data.io.own",
    "monoreg.data.scenes": "monoreg.data.datasets.scenes",
    "monoreg.data.shapes3d": "monoreg.data.datasets.shapes3d",
    "monoreg.data.shift": "monoreg.data.datasets.shift",
    "monoreg.experiments.group_cnn": "monoreg.experiments.studies.group_cnn",
    "monoreg.experiments.tabular": "monoreg.experiments.studies.tabular",
    "monoreg.experiments.tracking": "monoreg.experiments.running.tracking",
    "monoreg.experiments.vae": "monoreg.experiments.studies.vae",
    "monoreg.models.cnn": "monoreg.models.vision.cnn",
    "monoreg.models.vae": "monoreg.models.vision.vae",
}


def moved_modules(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for `package` that finds its moved modules under their released names."""

    def find(name: str) -> ModuleType:
        if f"{package}.{name}" not in _MOVED:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(_MOVED[f"{package}.{name}"])

    return find


def with_released_targets(config: object) -> object:
    """A plain config with each moved target under its released name, which a run's hash covers."""
    if isinstance(config, dict):
        return {key: with_released_targets(value) for key, value in config.items()}
    if isinstance(config, str):
        for released, current in _MOVED.items():
            if config.startswith(f"{current}."):
                return released + config.removeprefix(current)
    return config
