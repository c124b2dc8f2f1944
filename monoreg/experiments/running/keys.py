"""Refusing config keys that nothing reads.

A section with a `_target_` is checked by the function that it calls. This module checks the rest.
"""

import functools
import re
import warnings
from collections.abc import Collection
from importlib.resources import files
from typing import Any

from omegaconf import DictConfig, OmegaConf

from monoreg.errors import InputError, suggest

_SECTIONS = ("data", "model", "penalty", "trainer", "logger", "experiment", "hydra")
_TOP = (*_SECTIONS, "seed", "seeds", "methods", "baseline", "output_dir")
_OF_THE_SUPERVISED_STUDY = ("backbone", "repair", "metric")
_OF_ANY_EXPERIMENT = ("run", "review", "direction")


def check_keys(config: DictConfig, overridden: Collection[str]) -> None:
    """Refuse a key that is neither read nor interpolated. A user's experiment may read any."""
    read = _experiment_keys().get(config.experiment.run)
    if read is None:
        return
    known = [*_TOP, *(f"experiment.{key}" for key in sorted(read))]
    if "audit_seconds" in read:
        known += _OF_THE_SUPERVISED_STUDY
    top = [str(key) for key in config if key != "metric" or config.metric is not None]
    text = OmegaConf.to_yaml(config)
    for key in [*top, *(f"experiment.{key}" for key in config.experiment)]:
        if key not in known and not re.search(rf"\$\{{[^}}]*\b{re.escape(key)}\b", text):
            name = key.rpartition(".")[2]
            homes = [f"{part}.{name}" for part in _SECTIONS[:-1] if name in config[part]]
            homes = [home for home in homes if home != key]
            advice = f"Did you mean {homes[0]!r}?" if homes else suggest(key, known)
            raise InputError(f"Nothing reads the setting {key!r}. {advice}")
    # These only warn, as `compare` gives one trainer's settings to all its methods.
    trees = str(config.model.get("_target_")).endswith(".BoostedTrees")
    for key in overridden:
        if trees and key.startswith("trainer."):
            warnings.warn(f"Boosted trees do not use {key}. Theirs are under model.", stacklevel=2)
        elif key in ("model.hidden", "model.activation") and config.get("backbone"):
            warnings.warn(f"The backbone takes the place of {key}.", stacklevel=2)
        elif key == "trainer.violation_cost" and not config.penalty:
            warnings.warn(f"A method with no penalty does not use {key}.", stacklevel=2)


@functools.cache
def _experiment_keys() -> dict[object, set[str]]:
    """For each of our experiments' functions, the keys that our configs give it."""
    configs: dict[str, Any] = {
        path.name.removesuffix(".yaml"): OmegaConf.create(path.read_text(encoding="utf-8"))
        for path in files("monoreg.conf").joinpath("experiment").iterdir()
        if path.name.endswith(".yaml")
    }

    def function(config: Any) -> str:
        bases = (configs[each] for each in config.get("defaults", ()) if each in list(configs))
        return config.get("experiment", {}).get("run") or function(next(bases))

    keys: dict[object, set[str]] = {}
    for config in configs.values():
        found = keys.setdefault(function(config), set(_OF_ANY_EXPERIMENT))
        found.update(config.get("experiment", ()))
    return keys
