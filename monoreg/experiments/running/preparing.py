"""From a composed config to a run that is ready to start: checked, with its data, and named."""

import functools
import inspect
import json
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf

from monoreg.data import Splits
from monoreg.errors import InputError
from monoreg.experiments.running.job import RunData, build, build_trainer
from monoreg.experiments.running.keys import check_keys
from monoreg.experiments.running.overrides import key_of
from monoreg.experiments.running.provenance import code_digests, named_code
from monoreg.experiments.storing.record import Run
from monoreg.experiments.studies.supervised import SUPERVISED_DATA
from monoreg.experiments.studies.tasks.data import TaskData
from monoreg.models.fitting.dispatch import learner_of
from monoreg.models.fitting.networks import NetworkLearner

# What cannot change a run's result, and so stays out of its record and its identity.
_INCIDENTAL = (
    "hydra",
    "logger",
    "output_dir",
    "methods",
    "seeds",
    "baseline",
    "metric",
    "data.path",
    "trainer.progress",
    "trainer.checkpoint_seconds",
)
_LABELS = ("data", "method", "seed")


def prepare(config: DictConfig, hydra: Any, command: str) -> tuple[Run, RunData]:
    """Describe a run and load its data. Faults that need no training to show are raised here.

    Args:
        hydra: The config's `hydra` node, which says what was chosen and overridden.
        command: Stands for one start of the program, whose runs share their data and code.
    """
    _check(config, hydra)
    data, source = _load(OmegaConf.to_yaml(config.data, resolve=True), command)
    recorded = _without_incidental(config)
    supervised = isinstance(data, SUPERVISED_DATA)
    labels = _labels(hydra, supervised) | {"seed": recorded.pop("seed")}
    overrides = [line for line in hydra.overrides.task if _worth_listing(line)]
    code = _code(tuple(sorted(named_code(recorded))), command)
    return Run("", source, labels, overrides, recorded, supervised, code), data


def _check(config: DictConfig, hydra: Any) -> None:
    if type(config.seed) is not int or not 0 <= config.seed < 2**32:
        raise InputError(f"seed is {config.seed!r}. Give a whole number of 0 or more.")
    if unset := [key for key in config.data if OmegaConf.is_missing(config.data, key)]:
        raise InputError(f"This data needs {' and '.join(f'data.{k}=...' for k in unset)}.")
    check_keys(config, [key_of(line) for line in hydra.overrides.task])
    build_trainer(config)
    if config.get("backbone"):
        build(config.backbone, _partial_=True)
    for part in ("model", "penalty", "repair", "logger"):
        if config.get(part) and config[part].get("_partial_"):
            factory = build(config[part], without=("weight",) if part == "penalty" else ())
            if part in ("model", "penalty"):
                _check_constructor(part, config[part]._target_, factory)


def _check_constructor(part: str, target: str, factory: Callable[..., Any]) -> None:
    """A model or a penalty is called with the constraints and the domain, and a model with data."""
    if learner_of(factory)[0] is not NetworkLearner:  # it builds itself as it learns
        return
    try:
        signature = inspect.signature(factory)
        data = {"data": None} if part == "model" and "data" in signature.parameters else {}
        signature.bind("constraints", "domain", **data)
    except TypeError as error:
        message = f"The {part} {target} cannot be called as {part}(constraints, domain): {error}."
        if part == "model":
            message += " A module with any other constructor goes under backbone."
        raise InputError(message) from None


@functools.lru_cache(maxsize=1)
def _load(data_yaml: str, command: str) -> tuple[RunData, str]:
    """The data and its fingerprint, read once for the successive runs of one command."""
    with _fixed_global_generators():
        data = build(DictConfig(OmegaConf.create(data_yaml)))
        if isinstance(data, Splits):
            data = TaskData(data)
        if not isinstance(data, RunData):
            raise InputError(
                f"data._target_ returned a {type(data).__name__}. Return a monoreg.data.Splits, "
                "or a monoreg.data.table.Table."
            )
        return data, data.fingerprint()


@contextmanager
def _fixed_global_generators() -> Iterator[None]:
    """A data function that draws without a seed must give each job and command the same rows."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@functools.cache
def _code(names: tuple[str, ...], command: str) -> dict[str, str]:
    """Read once, since an edit during a sweep does not reach the modules that are imported."""
    return code_digests(names)


def _without_incidental(config: DictConfig) -> dict[str, Any]:
    kept = {str(key): config[key] for key in config if key not in _INCIDENTAL}
    plain: dict[str, Any] = {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in kept.items()
    }
    for key in _INCIDENTAL:
        section, _, name = key.partition(".")
        plain.get(section, {}).pop(name, None)
    return json.loads(json.dumps(plain))  # as it will be read back, with text for every key


def _worth_listing(line: str) -> bool:
    key = key_of(line)
    return key not in (*_LABELS, *_INCIDENTAL) and key.partition(".")[0] not in _INCIDENTAL


def _labels(hydra: Any, supervised: bool) -> dict[str, Any]:
    choices = hydra.runtime.choices
    labels = {group: choices[group] for group in ("data", "method", "model", "penalty")}
    if not supervised:
        labels["method"] = choices["experiment"]
    elif "method" not in map(key_of, hydra.overrides.task):
        labels["method"] = "{model}+{penalty}".format(**labels)
    return labels
