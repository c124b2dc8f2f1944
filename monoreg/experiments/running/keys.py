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

_SECTIONS = ("data", "model", "penalty", "trainer", "logger", "experiment")
_TOP = (*_SECTIONS, "hydra", "seed", "seeds", "methods", "baseline", "output_dir")
_SUPERVISED_STUDY = "monoreg.experiments.studies.supervised.run"
_OF_THE_SUPERVISED_STUDY = ("backbone", "repair", "metric")
_OF_ANY_EXPERIMENT = ("run", "review", "direction")


def check_keys(config: DictConfig, overridden: Collection[str]) -> None:
    """Refuse a key that is neither read nor interpolated. A user's experiment may read any."""
    read = _experiment_keys().get(config.experiment.run)
    if read is None:
        return
    known = [*_TOP, *(f"experiment.{key}" for key in sorted(read))]
    if config.experiment.run == _SUPERVISED_STUDY:
        known += _OF_THE_SUPERVISED_STUDY
    present = [str(key) for key in config if key != "metric" or config.metric is not None]
    present += [f"experiment.{key}" for key in config.experiment]
    text = OmegaConf.to_yaml(config)
    for key in present:
        is_interpolated = re.search(rf"\$\{{[^}}]*\b{re.escape(key)}\b", text)
        if key not in known and not is_interpolated:
            raise InputError(f"Nothing reads the setting {key!r}. {_advice(key, config, known)}")
    for key in overridden:
        # These only warn, as `compare` gives one trainer's settings to all its methods.
        if reason := _why_unused(key, config):
            warnings.warn(reason, stacklevel=2)


def _advice(key: str, config: DictConfig, known: list[str]) -> str:
    """Points to a section that has a key of the same name, as `trainer.lr` for `lr`."""
    name = key.rpartition(".")[2]
    for section in _SECTIONS:
        if name in config[section] and f"{section}.{name}" != key:
            return f"Did you mean '{section}.{name}'?"
    return suggest(key, known)


def _why_unused(key: str, config: DictConfig) -> str | None:
    section, _, name = key.partition(".")
    model = str(config.model.get("_target_")).removeprefix("monoreg.models.")
    if section == "trainer" and model in ("BoostedTrees", "AdditiveModel"):
        return f"{model} does not use {key}. Its settings are under model."
    if key == "trainer.violation_cost" and not config.penalty:
        return f"A method with no penalty does not use {key}."
    if key in ("model.hidden", "model.activation") and config.get("backbone"):
        return f"The backbone takes the place of {key}."
    optimizer = config.trainer.get("optimizer")
    if section == "trainer" and isinstance(optimizer, DictConfig) and name in optimizer:
        return f"trainer.optimizer.{name} takes the place of {key}."
    return None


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
