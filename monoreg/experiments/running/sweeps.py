"""The verbs `train`, `compare` and `report`. Hydra's launchers and sweepers do the scheduling."""

import os
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import joblib
from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from monoreg.errors import InputError
from monoreg.experiments.reporting.report import write_report
from monoreg.experiments.reporting.summary import describe, results
from monoreg.experiments.running.configs import Configs, lines, parse, settings, unknown_key
from monoreg.experiments.running.job import build
from monoreg.experiments.running.runner import Runner
from monoreg.experiments.running.store import REPORT, Run, Store
from monoreg.training import ranks

FAILED = 1


def train(
    overrides: Sequence[str],
    config_dir: str | None = None,
    multirun: bool = False,
    show: bool = False,
) -> int:
    """One run, or a sweep by Hydra's sweeper."""
    given = parse(overrides)
    _refuse(
        given, {"methods": "Use monoreg compare.", "seeds": "Use compare, or -m 'seed=range(5)'."}
    )
    if not {"method", "model", "penalty", "experiment"} & {each.key_or_group for each in given}:
        given = [*parse(["method=dln"]), *given]
    sweep = next((each for each in given if each.is_sweep_override()), None)
    if sweep is not None and not multirun:
        raise InputError(f"{sweep.input_line} asks for several runs. Add -m, or quote the value.")
    with Configs.opened(config_dir) as configs:
        configs.check_choices(given)
        jobs = _expand(given, only=configs.groups)
        for job in jobs:
            kept, keys = configs.applicable(job)
            if dropped := [each for each in job if each not in kept]:
                raise unknown_key(dropped[0], keys, "This run has no")
        if show:
            config = configs.compose(jobs[0], sweep=multirun)
            print(OmegaConf.to_yaml({key: config[key] for key in config if key != "hydra"}), end="")
            return 0
        return _multirun(configs, given, jobs) if multirun else _single(configs.compose(given))


def compare(overrides: Sequence[str], config_dir: str | None = None) -> int:
    """Each method with each seed, through Hydra's launcher, and then the report."""
    given = parse(overrides)
    _refuse(given, {"method": "Write 'methods=[mixup,dln]'."})
    if any(each.key_or_group == "seed" and each.is_sweep_override() for each in given):
        raise InputError("compare takes seeds=N, and counts that many from seed on.")
    with Configs.opened(config_dir) as configs:
        configs.check_choices(given)
        shared = [each for each in given if _about_the_sweep(each, configs)]
        master = configs.compose(shared, sweep=True)
        if "params" not in master.hydra.sweeper or "direction" in master.hydra.sweeper:
            raise InputError("compare runs every combination. For a search, use monoreg train -m.")
        preset = [f"{key}={value}" for key, value in (master.hydra.sweeper.params or {}).items()]
        keys = {each.key_or_group for each in given}
        given = [each for each in parse(preset) if each.key_or_group not in keys] + given
        variants = _per_method(configs, given, master.methods)
        runner = _checked_runner(configs, master, variants)
        seeds = parse([f"seed={seed}" for seed in _seeds(master)])
        jobs = [lines([*variant, seed]) for variant in variants for seed in seeds]
        return _sweep(runner, master, lambda: _launch(configs, master, runner, jobs))


def report(overrides: Sequence[str]) -> int:
    """Write the report again from what is stored."""
    store = Store(
        Path(settings("report", overrides, output_dir="outputs")["output_dir"])
        .expanduser()
        .resolve()
    )
    if not (runs := store.runs()):
        raise InputError(
            f"There are no runs in {store.root}. Give the output_dir of train or compare."
        )
    _conclude(store, runs)
    return 0


def _single(config: DictConfig) -> int:
    with ranks.joined():
        runner = Runner.at(config.output_dir)
        try:
            run, data = runner.prepare(config, config.hydra)
            run = runner.execute(run, config, data)
        finally:
            runner.close()
        if ranks.rank() != 0:
            return 0
    runner.store.publish(run)
    _conclude(runner.store, [runner.review(run, config, data)], config.logger)
    return 0


def _multirun(configs: Configs, given: list[Override], jobs: list[list[Override]]) -> int:
    master = configs.compose(given, sweep=True)
    fixed = [[first for each in job for first in _first(each)] for job in jobs]
    runner = _checked_runner(configs, master, fixed)
    words, keys = configs.words(given), {each.key_or_group for each in given}
    sweeper = master.hydra.sweeper
    if "direction" in sweeper and "hydra.sweeper.direction" not in keys:
        config = configs.compose(fixed[-1])
        classifies = (
            getattr(runner.prepare(config, config.hydra)[1], "task", "") == "classification"
        )
        direction = config.experiment.get("direction", "maximize" if classifies else "minimize")
        words.append(f"hydra.sweeper.direction={direction}")
    if "max_batch_size" in sweeper and (size := _at_once(master)):
        words.append(f"hydra.sweeper.max_batch_size={size}")
    return _sweep(runner, master, lambda: configs.hydra.multirun("config", runner, words))


def _refuse(given: Sequence[Override], advice: dict[str, str]) -> None:
    for each in given:
        if each.key_or_group in advice:
            raise InputError(f"{each.input_line} is not for this verb. {advice[each.key_or_group]}")
        if each.key_or_group == "output_dir" and each.is_sweep_override():
            raise InputError("Give one output_dir. Each run has its own folder inside it.")


def _about_the_sweep(override: Override, configs: Configs) -> bool:
    top = override.key_or_group.partition(".")[0]
    plain = top in ("methods", "seeds", "seed", "output_dir", "logger")
    return plain or override.is_hydra_override() or override.key_or_group in configs.groups


def _expand(given: Sequence[Override], only: set[str] | None = None) -> list[list[Override]]:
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


def _first(override: Override) -> list[Override]:
    """The override with the first value that it sweeps. An interval has none."""
    if override.is_sweep_override() and not override.is_discrete_sweep():
        return []
    return _expand([override])[0]


def _per_method(configs: Configs, given: list[Override], methods: Any) -> list[list[Override]]:
    """The overrides of each method in each combination, less those whose key it lacks."""
    if not OmegaConf.is_list(methods) or not methods:
        raise InputError("methods takes a list of one or more, as 'methods=[mixup,dln]'.")
    choices = parse([f"method={method}" for method in dict.fromkeys(methods)])
    configs.check_choices(choices)
    rest = [each for each in given if each.key_or_group != "seed" and not each.is_hydra_override()]
    found: list[list[Override]] = []
    for job in _expand(rest):
        fitted = [configs.applicable([*job, choice]) for choice in choices]
        for each in job:
            if not any(each in kept for kept, _ in fitted):
                keys = set().union(*(keys for _, keys in fitted))
                raise unknown_key(each, keys, f"None of {', '.join(methods)} has the")
        found += [kept for kept, _ in fitted if kept not in found]
    return found


def _seeds(master: DictConfig) -> range:
    if type(master.seeds) is not int or master.seeds < 1 or type(master.seed) is not int:
        raise InputError(f"seeds is {master.seeds!r} and seed {master.seed!r}. Try seeds=5 seed=0.")
    return range(master.seed, master.seed + master.seeds)


def _checked_runner(configs: Configs, master: DictConfig, jobs: list[list[Override]]) -> Runner:
    """A runner for the sweep, once each setting's config and data have been found sound."""
    runner = Runner.at(master.output_dir)
    try:
        for job in jobs:
            config = configs.compose(job)
            runner.prepare(config, config.hydra)
    except BaseException:
        runner.close()
        raise
    return runner


def _at_once(master: DictConfig) -> int | None:
    """How many jobs to hand over together. Only submitit's local launcher needs a limit."""
    if master.hydra.runtime.choices["hydra/launcher"] != "submitit_local":
        return None
    threads = os.environ.setdefault("OMP_NUM_THREADS", "1")
    return max(1, joblib.cpu_count() // int(threads))


def _launch(configs: Configs, master: DictConfig, runner: Runner, jobs: list[list[str]]) -> None:
    context = HydraContext(config_loader=configs.loader, callbacks=Callbacks(master))
    launcher = Plugins.instance().instantiate_launcher(context, runner, master)
    size = _at_once(master) or len(jobs)
    for start in range(0, len(jobs), size):
        for job in launcher.launch(jobs[start : start + size], initial_job_idx=start):
            _ = job.return_value  # raises what went wrong outside the run itself


def _sweep(runner: Runner, master: DictConfig, launch: Callable[[], Any]) -> int:
    """Launch, and report on whatever has finished, however the launch ends."""
    try:
        launch()
    finally:
        if runs := runner.close():
            _conclude(runner.store, runs, master.logger)
    return FAILED if any(run.error for run in runs) else 0


def _conclude(store: Store, runs: list[Run], logger: DictConfig | None = None) -> None:
    write_report(store)
    print(describe(runs))
    print(f"\nReport: {store.root / REPORT}")
    if logger is not None and any(run.tabular for run in runs):
        with build(logger)("results", store.root, {}) as log:
            log({"results": results(runs)})
