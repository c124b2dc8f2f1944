"""Launching jobs so that a sweep outlives the death of one job's process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from monoreg.errors import InputError
from monoreg.experiments.running.configs import Configs
from monoreg.experiments.running.runner import Runner
from monoreg.experiments.storing.record import Run

Words = Sequence[str]


class Launcher:
    """Wraps a Hydra launcher. A job whose process died is stored as a failed run."""

    def __init__(self, configs: Configs, master: DictConfig, runner: Runner) -> None:
        self.master, self.runner = master, runner
        self.context = HydraContext(config_loader=configs.loader, callbacks=Callbacks(master))
        self.plugin: Any = Plugins.instance().instantiate_launcher(self.context, runner, master)

    def launch(self, job_overrides: Sequence[Words], initial_job_idx: int) -> list[JobReturn]:
        """Hydra's `Launcher.launch`: one result for each job."""
        jobs = list(job_overrides)
        try:
            with _waiting_for_every_job(self.plugin):
                results = self.plugin.launch(jobs, initial_job_idx=initial_job_idx)
        except Exception as error:
            return self._after_crash(jobs, initial_job_idx, error)
        return [
            self._failed(job, result) if isinstance(result, Exception) else result
            for job, result in zip(jobs, results, strict=True)
        ]

    def _after_crash(self, jobs: list[Words], first: int, error: Exception) -> list[JobReturn]:
        """A pool such as joblib's stops all its workers when one dies, and cannot say which.

        So each job that was running is tried alone, and those that had not begun go on together.
        """
        runs = [self._run_of(job) for job in jobs]
        waiting = [i for i, run in enumerate(runs) if not self.runner.started(run)]
        if len(waiting) == len(jobs):
            raise error  # the launcher itself does not work
        results = {}
        for i, run in enumerate(runs):
            if (score := self.runner.returned(run)) is not None:
                results[i] = _completed(score)
            elif len(jobs) == 1:
                results[i] = self._failed(jobs[i], error)
            elif i not in waiting:
                (results[i],) = self.launch([jobs[i]], first + i)
        if waiting:
            rest = self.launch([jobs[i] for i in waiting], first + waiting[0])
            results.update(zip(waiting, rest, strict=True))
        return [results[i] for i in range(len(jobs))]

    def _run_of(self, job: Words) -> Run:
        config = self.context.config_loader.load_sweep_config(self.master, list(job))
        return self.runner.prepare(config, config.hydra)[0]

    def _failed(self, job: Words, error: Exception) -> JobReturn:
        run = self._run_of(job)
        if (score := self.runner.returned(run)) is None:
            cause = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            advice = "It may have run out of time or memory"
            score = self.runner.fail(run, InputError(f"Its process was killed. {advice} ({cause})"))
        return _completed(score)


def multirun(configs: Configs, words: Words, runner: Runner) -> None:
    """What Hydra's `multirun` does, with our `Launcher` under its sweeper."""
    master = configs.hydra.compose_config("config", list(words), RunMode.MULTIRUN, True)
    launcher = Launcher(configs, master, runner)
    launcher.context.callbacks.on_multirun_start(config=master, config_name="config")
    sweeper: Any = Plugins.instance().instantiate_sweeper(
        config=master, hydra_context=launcher.context, task_function=runner
    )
    getattr(sweeper, "sweeper", sweeper).launcher = launcher  # a plugin wraps its implementation
    sweeper.sweep(arguments=OmegaConf.to_container(master.hydra.overrides.task))
    launcher.context.callbacks.on_multirun_end(config=master, config_name="config")


def _completed(score: float) -> JobReturn:
    return JobReturn(status=JobStatus.COMPLETED, _return_value=score)


@contextmanager
def _waiting_for_every_job(plugin: Any) -> Iterator[None]:
    """Have a submitit job return its error: raised, it ends the wait while others are queued."""
    if "submitit" not in type(plugin).__module__:
        yield
        return
    from submitit.core import core, utils

    results = core.Job.results

    def results_or_error(job: Any) -> list[Any]:
        try:
            return results(job)
        except utils.UncompletedJobError as error:
            return [error]

    setattr(core.Job, "results", results_or_error)  # noqa: B010
    try:
        yield
    finally:
        setattr(core.Job, "results", results)  # noqa: B010
