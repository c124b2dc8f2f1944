"""Carrying out one run: naming it, skipping it if it is finished, and storing what it gives."""

import functools
import math
import shutil
import sys
import tempfile
import traceback
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_method
from omegaconf import DictConfig, OmegaConf

from monoreg.data.table import Table
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, Outcome, build
from monoreg.experiments.running.store import MODEL, Run, Store, digest, run_name
from monoreg.models import load, save
from monoreg.moved import with_released_targets
from monoreg.training import ranks

# What cannot change a run's result, and so stays out of its hash and its listed overrides.
_INCIDENTAL = (
    "hydra",
    "logger",
    "output_dir",
    "methods",
    "seeds",
    "data.path",
    "trainer.progress",
    "trainer.checkpoint_seconds",
)
_LABELS = ("data", "method", "seed")


@dataclass(frozen=True)
class Runner:
    """The task that Hydra's launchers call, perhaps in another process or on another machine.

    Each run leaves its name in the folder `roll`, which is how a command learns of its own runs.
    """

    store: Store
    roll: Path

    @classmethod
    def at(cls, output_dir: Any) -> "Runner":
        store = Store(Path(str(output_dir)).expanduser().resolve())
        store.claim()
        return cls(store, Path(tempfile.mkdtemp(prefix="roll-", dir=store.work)))

    def __call__(self, config: DictConfig) -> float:
        """Run one job of a sweep and return its validation score, NaN if it failed."""
        run, data = self.prepare(config, HydraConfig.get())
        (self.roll / run.name).touch()
        try:
            run = self.execute(run, config, data)
        except Exception as error:
            if not isinstance(error, InputError):
                traceback.print_exc()
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            print(f"monoreg: {run.name} failed: {kind}{error}", file=sys.stderr)
            self.store.write(replace(run, error=f"{kind}{error}"))
        return math.nan if run.validation is None else run.validation

    def close(self) -> list[Run]:
        """The stored runs among those that were called."""
        names = {path.name for path in self.roll.iterdir()}
        shutil.rmtree(self.roll, ignore_errors=True)
        return [run for run in self.store.runs() if run.name in names]

    def prepare(self, config: DictConfig, hydra: Any) -> tuple[Run, Any]:
        """Name a run and load its data. Faults that need no training to show are raised here."""
        if type(config.seed) is not int or not 0 <= config.seed < 2**32:
            raise InputError(f"seed is {config.seed!r}. Give a whole number of 0 or more.")
        if unset := [key for key in config.data if OmegaConf.is_missing(config.data, key)]:
            raise InputError(f"This data needs {' and '.join(f'data.{k}=...' for k in unset)}.")
        plain = {str(key): _plain(config[key]) for key in config if key not in _INCIDENTAL}
        for part in ("trainer", "model", "penalty"):
            if config[part].get("_partial_") or part == "trainer":
                build(config[part], without=("weight",) if part == "penalty" else ())
        data, source = _load(OmegaConf.to_yaml(config.data, resolve=True), self.roll)
        for key in _INCIDENTAL:
            section, _, name = key.partition(".")
            plain.get(section, {}).pop(name, None)
        tabular = isinstance(data, Table)
        labels = _labels(hydra, tabular) | {"seed": plain.pop("seed")}
        setting = digest(with_released_targets(plain), source, labels["method"])
        overrides = [line for line in hydra.overrides.task if _worth_listing(line)]
        name = run_name(labels, digest(setting, labels["seed"]))
        return Run(name, setting, source, labels, overrides, plain, tabular), data

    def execute(self, run: Run, config: DictConfig, data: Any) -> Run:
        """Train unless the run is finished already. Of several ranks, the first alone writes."""
        first = ranks.rank() == 0
        folder = self.store.work / run.name
        with ExitStack() as stack:
            if first:  # the same command started twice waits here, and then finds the run done
                stack.enter_context(FileLock(f"{folder}.lock"))
            if (stored := ranks.from_first(self.store.finished(run))) is not None:
                return stored
            folder.mkdir(exist_ok=True)
            log: Any = lambda figures: None  # noqa: E731
            if first:
                described = {**run.config, "seed": config.seed, "method": run.labels["method"]}
                log = stack.enter_context(
                    build(config.logger)(run.name, self.store.root, described)
                )
            outcome: Outcome = get_method(config.experiment.run)(Job(config, data, folder, log))
            log(outcome.metrics)
            run = replace(
                run,
                validation=float(outcome.validation),
                metrics=outcome.metrics,
                details=outcome.details,
                figures=list(outcome.figures),
            )
            if first:
                save(outcome.model, self.store.file(run, MODEL))
                self.store.write(run, outcome.figures)
                shutil.rmtree(folder)
        return run

    def review(self, run: Run, config: DictConfig, data: Any) -> Run:
        """Add the pictures of one model, which a sweep does not stop to draw."""
        if run.figures or "review" not in config.experiment:
            return run
        figures = get_method(config.experiment.review)(load(self.store.file(run, MODEL)), data)
        run = replace(run, figures=list(figures))
        self.store.write(run, figures)
        return run


@functools.lru_cache(maxsize=1)
def _load(data_yaml: str, command: Path) -> tuple[Any, str]:
    """The data and its fingerprint, read once for the successive runs of one command."""
    data = build(DictConfig(OmegaConf.create(data_yaml)))
    return data, data.fingerprint()


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _key(line: str) -> str:
    return line.lstrip("+~").partition("=")[0]


def _worth_listing(line: str) -> bool:
    key = _key(line)
    return key not in (*_LABELS, *_INCIDENTAL) and key.partition(".")[0] not in _INCIDENTAL


def _labels(hydra: Any, tabular: bool) -> dict[str, Any]:
    choices = hydra.runtime.choices
    labels = {group: choices[group] for group in ("data", "method", "model", "penalty")}
    if not tabular:
        labels["method"] = choices["experiment"]
    elif "method" not in map(_key, hydra.overrides.task):
        labels["method"] = "{model}+{penalty}".format(**labels)
    return labels
