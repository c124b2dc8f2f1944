"""Composing configs from the command line's overrides, with a quick word on a mistyped one."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from monoreg.errors import InputError, require, suggest
from monoreg.experiments.running.overrides import lines

_PLUGINS = {
    "joblib": ("hydra_joblib_launcher", "joblib"),
    "submitit_local": ("hydra_submitit_launcher", "submitit"),
    "submitit_slurm": ("hydra_submitit_launcher", "submitit"),
    "ray": ("hydra_ray_launcher", "ray"),
    "optuna": ("hydra_optuna_sweeper", "optuna"),
}


class Configs:
    """The config tree `monoreg.conf`, and a folder of the user's beside it."""

    def __init__(self, extra: list[str]) -> None:
        self.hydra: Any = GlobalHydra.instance().hydra
        self.loader: Any = GlobalHydra.instance().config_loader()
        self.extra = extra
        # All backbones are the user's, so that group has no folder of ours.
        self.groups = {*self.loader.list_groups(""), "backbone"} - {"hydra", "__pycache__"}

    @classmethod
    @contextmanager
    def opened(cls, config_dir: str | None = None) -> Iterator["Configs"]:
        if config_dir is not None and not Path(config_dir).is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder.")
        extra = [f"hydra.searchpath=['file://{Path(config_dir).resolve()}']"] if config_dir else []
        if os.getcwd() not in sys.path:  # last, so that a file there hides no installed package
            sys.path.append(os.getcwd())
        with initialize_config_module("monoreg.conf", job_name="monoreg", version_base="1.3"):
            yield cls(extra)

    def compose(self, overrides: Sequence[Override], *, sweep: bool = False) -> DictConfig:
        """The whole config, with its `hydra` node."""
        mode = RunMode.MULTIRUN if sweep else RunMode.RUN
        return self.loader.load_configuration("config", self.words(overrides), mode)

    def words(self, overrides: Sequence[Override]) -> list[str]:
        """What to hand Hydra for these overrides."""
        return [*self.extra, *lines(overrides)]

    def check_choices(self, overrides: Sequence[Override]) -> None:
        """Refuse a choice that its group does not offer, or whose plugin is not installed."""
        for override in overrides:
            group = override.key_or_group
            if group in ("hydra/launcher", "hydra/sweeper") and override.value() in _PLUGINS:
                module, extra = _PLUGINS[str(override.value())]
                require(f"hydra_plugins.{module}", extra=extra)
            if group in self.groups and not override.is_delete():
                offered = self.loader.get_group_options(
                    group, config_name="config", overrides=self.extra
                )
                for choice in _values(override):
                    if choice is not None and choice not in offered:
                        advice = f"Write {group}/{choice}.yaml in a folder, and give --config-dir."
                        advice = suggest(choice, offered) if offered else advice
                        raise InputError(f"Unknown {group} {choice!r}. {advice}")

    def applicable(self, overrides: Sequence[Override]) -> tuple[list[Override], set[str]]:
        """Those of one run's overrides whose key it has, and all the keys that it has."""
        chosen = [each for each in overrides if self._chooses(each)]
        defaults = dict(_walk(OmegaConf.to_container(self.compose(chosen))))
        kept = [each for each in overrides if self._chooses(each) or _applies(each, defaults)]
        return kept, {key for key in defaults if not key.startswith("hydra")}

    def _chooses(self, override: Override) -> bool:
        key = override.key_or_group
        return key in self.groups or "/" in key or override.is_hydra_override()


def unknown_key(override: Override, keys: set[str], opening: str) -> InputError:
    """The error for an override that changes nothing."""
    key = override.key_or_group
    section = key.partition(".")[0]
    if section == "penalty" and not any(each.startswith("penalty.") for each in keys):
        advice = "Choose a method with a penalty, such as mixup."
    else:
        advice = suggest(key, sorted(keys, key=lambda each: (not each.startswith(section), each)))
    return InputError(f"{opening} setting {key!r}. {advice}")


def _values(override: Override) -> list[Any]:
    if override.is_sweep_override():
        return list(override.sweep_iterator()) if override.is_discrete_sweep() else []
    return [override.value()]


def _walk(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield f"{prefix}{key}", value
        if isinstance(value, dict | list):
            yield from _walk(value, f"{prefix}{key}.")


def _applies(override: Override, defaults: dict[str, Any]) -> bool:
    key = override.key_or_group
    if override.is_add() or override.is_force_add():
        # A key can be added anywhere but to a penalty or a repair that the method lacks.
        section = key.partition(".")[0]
        return bool(defaults.get(section)) if section in ("penalty", "repair") else True
    if key not in defaults:
        return False
    default = defaults[key]
    for value in _values(override):
        if isinstance(value, str) and not value.startswith("${"):
            if isinstance(default, list):
                raise InputError(f"{key} takes a list. Write '{key}=[{value}]'.")
            if isinstance(default, int | float) and value != "auto":
                raise InputError(f"{key} takes a value such as {default}, not {value!r}.")
    return True
