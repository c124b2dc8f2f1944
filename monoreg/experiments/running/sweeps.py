"""What every sweep does before and after its jobs. Hydra's launchers do the scheduling."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import joblib
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from monoreg.atomic import is_stream
from monoreg.data.io.own import FileTable
from monoreg.errors import InputError
from monoreg.experiments.reporting.report import write_report
from monoreg.experiments.reporting.summary import View, results, with_headlines
from monoreg.experiments.reporting.terminal import describe
from monoreg.experiments.running.configs import Configs
from monoreg.experiments.running.job import build
from monoreg.experiments.running.overrides import parse
from monoreg.experiments.running.runner import Runner
from monoreg.experiments.storing.record import Run
from monoreg.experiments.storing.store import REPORT, RESULTS, Store

FAILED = 1


def refuse_keys(given: Sequence[Override], advice: dict[str, str]) -> None:
    for each in given:
        if each.key_or_group in advice:
            raise InputError(f"{each.input_line} is not for this verb. {advice[each.key_or_group]}")
        if each.key_or_group == "output_dir" and each.is_sweep_override():
            raise InputError("Give one output_dir. Each run has its own folder inside it.")


def expand(given: Sequence[Override], only: set[str] | None = None) -> list[list[Override]]:
    """Every combination of the values that the overrides sweep, or of those with `only` keys."""

    def choices(each: Override) -> list[Override]:
        if not each.is_sweep_override() or (only is not None and each.key_or_group not in only):
            return [each]
        if not each.is_discrete_sweep():
            raise InputError(f"{each.input_line} needs a search: train -m hydra/sweeper=optuna.")
        return parse(
            [f"{each.get_key_element()}={value}" for value in each.sweep_string_iterator()]
        )

    return [list(job) for job in product(*map(choices, given))]


def checked_runner(configs: Configs, master: DictConfig, jobs: list[list[Override]]) -> Runner:
    """A runner for the sweep, once each setting's config and data have been found sound."""
    runner = Runner.at(master, replaces=(RESULTS, REPORT))
    try:
        for job in jobs:
            config = configs.compose(job)
            if master.hydra.runtime.choices["hydra/launcher"] != "basic":
                refuse_stream(config)
            data = runner.check(config)
        print_reading(data)
    except BaseException:
        runner.close()
        raise
    return replace(runner, environment=_job_environment(master))


def refuse_stream(config: DictConfig) -> None:
    """For a command with several processes, each of which reads the data."""
    if is_stream(path := str(config.data.get("path"))):
        raise InputError(
            f"data.path={path} can be read only once, and each process reads the data. Save it as "
            "a file first."
        )


def print_reading(data: Any) -> None:
    if isinstance(data, FileTable):
        print(data.describe(), end="\n\n", flush=True)


def jobs_at_once(master: DictConfig) -> int | None:
    """How many jobs to hand over together. Only submitit's local launcher needs a limit."""
    if not _is_local_submitit(master):
        return None
    threads = os.environ.setdefault("OMP_NUM_THREADS", "1")
    return max(1, joblib.cpu_count() // int(threads))


def _job_environment(master: DictConfig) -> dict[str, str | None]:
    """submitit's local launcher hides every GPU unless it is asked for a number of them.

    Asking would hand out the first ones of the machine, so the jobs get this command's own.
    """
    if _is_local_submitit(master) and master.hydra.launcher.gpus_per_node is None:
        return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
    return {}


def _is_local_submitit(master: DictConfig) -> bool:
    return master.hydra.runtime.choices["hydra/launcher"] == "submitit_local"


def run_sweep(runner: Runner, master: DictConfig, launch: Callable[[], Any]) -> int:
    """Launch, and report on whatever has finished, however the launch ends."""
    try:
        launch()
    finally:
        if runs := runner.close():
            summarise(runner.store, runs, master.logger, View(master.baseline, master.metric))
    return FAILED if any(run.error for run in runs) else 0


def summarise(
    store: Store, runs: list[Run], logger: DictConfig | None, view: View, export: bool = True
) -> None:
    """Write the report of the whole store, and print the table of `runs`."""
    exported = write_report(store, view, export)
    print(describe(runs, view))
    print(f"\nReport: {store.root / REPORT}")
    if exported is not None:
        print(f"LaTeX and SVG: {exported}")
    if logger is not None and any(run.supervised for run in runs):
        with build(logger)("results", store.root, {}) as log:
            log({"results": results(with_headlines(runs, view.metric))})
