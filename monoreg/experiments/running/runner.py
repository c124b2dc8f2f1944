"""Carrying out one run: naming it, skipping it if it is finished, and storing what it gives."""

import math
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_method
from omegaconf import DictConfig, OmegaConf

from monoreg.errors import InputError
from monoreg.experiments.running import provenance
from monoreg.experiments.running.job import Job, Outcome, RunData, build
from monoreg.experiments.running.preparing import prepare
from monoreg.experiments.running.tracking import Send, discard
from monoreg.experiments.storing.record import Run
from monoreg.experiments.storing.store import MODEL, VALIDATION, Store
from monoreg.experiments.studies import supervised
from monoreg.experiments.studies.tabular import write_validation
from monoreg.experiments.studies.tasks.data import TaskData
from monoreg.models import load
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.reporting.metrics import describe_metric
from monoreg.training import ranks


@dataclass(frozen=True)
class Runner:
    """The task that Hydra's launchers call, perhaps in another process or on another machine.

    Attributes:
        manifest: A folder in which each job leaves a file under its run's name, and then writes
            its score there. That is how a command learns of its own runs.
        worst: The score of a failed run. A search needs a number, and learns to avoid this one.
        environment: Variables that each job sets before it starts, or deletes if they are None.
    """

    store: Store
    manifest: Path
    worst: float = math.inf
    environment: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def at(cls, config: DictConfig, replaces: Iterable[str]) -> "Runner":
        """A runner in `config.output_dir`, for a command that writes the files `replaces` there."""
        _refuse_outputs_among_inputs(config)
        store = Store.at(config.output_dir)
        store.claim(replaces)
        return cls(store, Path(tempfile.mkdtemp(prefix="manifest-", dir=store.work)))

    def __call__(self, config: DictConfig) -> float:
        """Run one job of a sweep and return its validation score."""
        for name, value in self.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        run, data = self.prepare(config, HydraConfig.get())
        self._record(run, "")
        try:
            run, _ = self.execute(run, config, data)
        except Exception as error:
            if not isinstance(error, InputError):
                traceback.print_exc()
            return self.fail(run, error)
        if _is_our_study(config):  # a stored run may have another headline
            run = run.with_headline(supervised.headline(config, data))
        score = run.validation
        if score is None or math.isnan(score):
            score = self.worst
        self._record(run, str(score))
        return score

    def fail(self, run: Run, error: Exception) -> float:
        """Store the run as failed, unless it has been finished, and return its score."""
        if self.store.finished(run) is None:
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            print(f"monoreg: {run.name} failed: {kind}{error}", file=sys.stderr)
            self.store.write(_stamped(replace(run, error=f"{kind}{error}")))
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

    def prepare(self, config: DictConfig, hydra: Any) -> tuple[Run, RunData]:
        """The run that a config describes, under its folder's name, and its data."""
        run, data = prepare(config, hydra, command=str(self.manifest))
        _refuse_input_among_outputs(config, self.store)
        return self.store.named(run), data

    def check(self, config: DictConfig) -> RunData:
        """Raise what would stop a run that is still to do, and return its data."""
        run, data = self.prepare(config, config.hydra)
        if not _is_our_study(config):
            return data
        supervised.headline(config, data)  # a finished run is shown by it too
        if not self.store.has_result(run):
            try:
                supervised.check(config, data)
            except InputError as error:
                raise InputError(f"With method {run.labels['method']}: {error}") from error
        return data

    def direction(self, config: DictConfig) -> str:
        """Whether a sweeper should "maximize" or "minimize" what this run returns."""
        if "direction" in config.experiment or not _is_our_study(config):
            return config.experiment.get("direction", "minimize")
        metric = supervised.headline(config, self.prepare(config, config.hydra)[1])
        higher_is_better = describe_metric(metric).higher_is_better
        if higher_is_better is None and metric != "loss":
            raise InputError(
                f"Say which way metric={metric} is better: hydra.sweeper.direction=maximize or "
                "minimize."
            )
        return "maximize" if higher_is_better else "minimize"

    def execute(self, run: Run, config: DictConfig, data: RunData) -> tuple[Run, Outcome | None]:
        """The finished run, and its outcome if it was trained now. The first rank alone writes."""
        is_first_rank = ranks.rank() == 0
        folder = self.store.work / run.name
        with ExitStack() as stack:
            stored = None
            if is_first_rank:  # the same command started twice waits here, and finds the run done
                stack.enter_context(FileLock(f"{folder}.lock"))
                stored = self.store.finished(run)
            if (stored := ranks.from_first(stored)) is not None:
                return stored, None
            folder.mkdir(exist_ok=True)
            log: Send = discard
            if is_first_rank:
                described = {**run.config, "seed": config.seed, "method": run.labels["method"]}
                logger = build(config.logger)
                log = stack.enter_context(logger(run.name, self.store.root, described))
            outcome: Outcome = get_method(config.experiment.run)(Job(config, data, folder, log))
            test_scores = outcome.details.get("scores", {}).get("test", {})
            log(outcome.metrics | {f"test_{name}": score for name, score in test_scores.items()})
            run = replace(
                run,
                validation=float(outcome.validation),
                metrics=outcome.metrics,
                details=outcome.details,
            )
            if is_first_rank:
                self.store.set_aside(run)
                if config.get("backbone") or isinstance(data, TaskData):
                    self.store.write_weights(run, outcome.model)
                else:
                    self.store.write_model(run, outcome.model)
                run = self.store.write(_stamped(run), outcome.figures)
                shutil.rmtree(folder)
        return run, outcome

    def review(self, run: Run, config: DictConfig, data: Any, outcome: Outcome | None) -> Run:
        """Add one model's pictures and validation report, which a sweep does not stop to draw."""
        page, model_file = self.store.file(run, VALIDATION), self.store.file(run, MODEL)
        needs_page = run.supervised and not page.exists()
        if isinstance(data, TaskData):  # These pictures and the page are about columns.
            return run
        if "review" not in config.experiment or (run.figures and not needs_page):
            return run
        if outcome is None and not model_file.exists():
            return run
        model = load(model_file) if outcome is None else outcome.model
        if needs_page and isinstance(model, MonotoneEstimator):
            verdict = None if outcome is None else outcome.verdict
            write_validation(model, data, config, run.name, page, verdict)
        if run.figures:
            return run
        return self.store.write(run, get_method(config.experiment.review)(model, data))


def _is_our_study(config: DictConfig) -> bool:
    return get_method(config.experiment.run) is supervised.run


def _stamped(run: Run) -> Run:
    """The run with the time, and with the versions and the commit that produced it."""
    return replace(
        run,
        versions=provenance.versions(),
        git=provenance.git_state(run.code),
        finished_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
    )


def _refuse_outputs_among_inputs(config: DictConfig) -> None:
    """Our files would be taken for data the next time that the folder is read."""
    if (path := OmegaConf.select(config, "data.path")) is None:
        return
    folder, output = (Path(str(each)).expanduser().resolve() for each in (path, config.output_dir))
    if "target" in config.data and folder.is_dir() and output.is_relative_to(folder):
        raise InputError(f"output_dir lies inside the data's folder, {path}. Choose another.")


def _refuse_input_among_outputs(config: DictConfig, store: Store) -> None:
    """Our own `results.csv` may be replaced, but not while it is the data."""
    path = Path(str(config.data.get("path"))).expanduser()
    if path.is_file() and store.files.holds(path):
        raise InputError(
            f"data.path is {path}, which a report in this output_dir replaces. Copy it, or choose "
            "another output_dir."
        )
