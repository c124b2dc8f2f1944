"""Carrying out one run: naming it, skipping it if it is finished, and storing what it gives."""

import functools
import inspect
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

from monoreg.data.io.own import FileTable, read_table
from monoreg.data.table import Table
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, Outcome, build
from monoreg.experiments.running.keys import check_keys
from monoreg.experiments.running.store import MODEL, VALIDATION, Run, Store, digest, run_name
from monoreg.experiments.studies.tabular import write_validation
from monoreg.models import load
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.moved import with_released_targets
from monoreg.training import ranks

# What cannot change a run's result, and so stays out of its hash and its listed overrides.
_INCIDENTAL = (
    "hydra",
    "logger",
    "output_dir",
    "methods",
    "seeds",
    "baseline",
    "data.path",
    "trainer.progress",
    "trainer.checkpoint_seconds",
)
# The keys of `data=table` that enter a hash only when set, so that older runs keep theirs.
_OPTIONAL = [
    name
    for name, parameter in inspect.signature(read_table).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
]
_LABELS = ("data", "method", "seed")


@dataclass(frozen=True)
class Runner:
    """The task that Hydra's launchers call, perhaps in another process or on another machine.

    Attributes:
        manifest: A folder in which each job leaves a file under its run's name, and then writes
            its score there. That is how a command learns of its own runs.
        worst: The score of a failed run. A search needs a number, and learns to avoid this one.
    """

    store: Store
    manifest: Path
    worst: float = math.inf

    @classmethod
    def at(cls, output_dir: Any) -> "Runner":
        store = Store(Path(str(output_dir)).expanduser().resolve())
        store.claim()
        return cls(store, Path(tempfile.mkdtemp(prefix="manifest-", dir=store.work)))

    def __call__(self, config: DictConfig) -> float:
        """Run one job of a sweep and return its validation score."""
        run, data = self.prepare(config, HydraConfig.get())
        self._record(run, "")
        try:
            run, _ = self.execute(run, config, data)
        except Exception as error:
            if not isinstance(error, InputError):
                traceback.print_exc()
            return self.fail(run, error)
        score = (
            self.worst if run.validation is None or math.isnan(run.validation) else run.validation
        )
        self._record(run, str(score))
        return score

    def fail(self, run: Run, error: Exception) -> float:
        """Store the run as failed, unless it has been finished, and return its score."""
        if self.store.finished(run) is None:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            print(f"monoreg: {run.name} failed: {kind}{error}", file=sys.stderr)
            self.store.write(replace(run, error=f"{kind}{error}"))
        self._record(run, str(self.worst))
        return self.worst

    def started(self, run: Run) -> bool:
        return (self.manifest / run.name).exists()

    def returned(self, run: Run) -> float | None:
        """The score that the run's job returned, if it got that far."""
        text = (self.manifest / run.name).read_text() if self.started(run) else ""
        return float(text) if text else None

    def _record(self, run: Run, score: str) -> None:
        self.manifest.mkdir(parents=True, exist_ok=True)  # a queued job may outlive its command
        (self.manifest / run.name).write_text(score)

    def close(self) -> list[Run]:
        """The stored runs among those that were called."""
        names = {path.name for path in self.manifest.iterdir()}
        shutil.rmtree(self.manifest, ignore_errors=True)
        return [run for run in self.store.runs() if run.name in names] if names else []

    def prepare(self, config: DictConfig, hydra: Any) -> tuple[Run, Any]:
        """Name a run and load its data. Faults that need no training to show are raised here."""
        if type(config.seed) is not int or not 0 <= config.seed < 2**32:
            raise InputError(f"seed is {config.seed!r}. Give a whole number of 0 or more.")
        if unset := [key for key in config.data if OmegaConf.is_missing(config.data, key)]:
            raise InputError(f"This data needs {' and '.join(f'data.{k}=...' for k in unset)}.")
        check_keys(config, list(map(_key, hydra.overrides.task)))
        plain = {str(key): _plain(config[key]) for key in config if key not in _INCIDENTAL}
        for part in ("trainer", "model", "penalty", "logger"):
            if config[part].get("_partial_") or part == "trainer":
                build(config[part], without=("weight",) if part == "penalty" else ())
        data, source = _load(OmegaConf.to_yaml(config.data, resolve=True), self.manifest)
        for key in _INCIDENTAL:
            section, _, name = key.partition(".")
            plain.get(section, {}).pop(name, None)
        for key in _OPTIONAL if isinstance(data, FileTable) else ():
            if plain["data"].get(key) in (None, []):
                plain["data"].pop(key, None)
        tabular = isinstance(data, Table)
        labels = _labels(hydra, tabular) | {"seed": plain.pop("seed")}
        setting = digest(with_released_targets(plain), source, labels["method"])
        overrides = [line for line in hydra.overrides.task if _worth_listing(line)]
        name = run_name(labels, digest(setting, labels["seed"]))
        return Run(name, setting, source, labels, overrides, plain, tabular), data

    def execute(self, run: Run, config: DictConfig, data: Any) -> tuple[Run, Outcome | None]:
        """The finished run, and its outcome if it was trained now. The first rank alone writes."""
        first = ranks.rank() == 0
        folder = self.store.work / run.name
        with ExitStack() as stack:
            if first:  # the same command started twice waits here, and then finds the run done
                stack.enter_context(FileLock(f"{folder}.lock"))
            if (
                stored := ranks.from_first(self.store.finished(run) if first else None)
            ) is not None:
                return stored, None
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
                self.store.write_model(run, outcome.model)
                run = self.store.write(run, outcome.figures)
                shutil.rmtree(folder)
        return run, outcome

    def review(self, run: Run, config: DictConfig, data: Any, outcome: Outcome | None) -> Run:
        """Add one model's pictures and validation report, which a sweep does not stop to draw."""
        page = self.store.file(run, VALIDATION)
        done = run.figures and (page.exists() or not run.tabular)
        if done or "review" not in config.experiment:
            return run
        if outcome is None and not self.store.file(run, MODEL).exists():
            return run
        model = load(self.store.file(run, MODEL)) if outcome is None else outcome.model
        if run.tabular and isinstance(model, MonotoneEstimator):
            verdict = None if outcome is None else outcome.verdict
            write_validation(model, data, config, run.name, page, verdict)
        figures = get_method(config.experiment.review)(model, data)
        return self.store.write(replace(run, figures=list(figures)), figures)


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
