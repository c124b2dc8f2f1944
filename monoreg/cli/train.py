"""The verb `train`: one run, or a sweep by Hydra's sweeper."""

from collections.abc import Sequence

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from monoreg.errors import InputError
from monoreg.experiments.running.configs import Configs, parse, unknown_key
from monoreg.experiments.running.runner import Runner
from monoreg.experiments.running.sweeps import (
    checked_runner,
    expand,
    jobs_at_once,
    refuse_keys,
    run_sweep,
    summarise,
)
from monoreg.training import ranks


def train(
    overrides: Sequence[str],
    config_dir: str | None = None,
    multirun: bool = False,
    show: bool = False,
) -> int:
    """One run, or a sweep by Hydra's sweeper."""
    given = parse(overrides)
    refuse_keys(
        given, {"methods": "Use monoreg compare.", "seeds": "Use compare, or -m 'seed=range(5)'."}
    )
    if not {"method", "model", "penalty", "experiment"} & {each.key_or_group for each in given}:
        given = [*parse(["method=dln"]), *given]
    sweep = next((each for each in given if each.is_sweep_override()), None)
    if sweep is not None and not multirun:
        raise InputError(f"{sweep.input_line} asks for several runs. Add -m, or quote the value.")
    with Configs.opened(config_dir) as configs:
        configs.check_choices(given)
        jobs = expand(given, only=configs.groups)
        for job in jobs:
            kept, keys = configs.applicable(job)
            if dropped := [each for each in job if each not in kept]:
                raise unknown_key(dropped[0], keys, "This run has no")
        if show:
            config = configs.compose(jobs[0], sweep=multirun)
            print(OmegaConf.to_yaml({key: config[key] for key in config if key != "hydra"}), end="")
            return 0
        return _multirun(configs, given, jobs) if multirun else _single(configs.compose(given))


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
    summarise(runner.store, [runner.review(run, config, data)], config.logger)
    return 0


def _multirun(configs: Configs, given: list[Override], jobs: list[list[Override]]) -> int:
    master = configs.compose(given, sweep=True)
    fixed = [[first for each in job for first in _first(each)] for job in jobs]
    runner = checked_runner(configs, master, fixed)
    words, keys = configs.words(given), {each.key_or_group for each in given}
    sweeper = master.hydra.sweeper
    if "direction" in sweeper and "hydra.sweeper.direction" not in keys:
        config = configs.compose(fixed[-1])
        classifies = (
            getattr(runner.prepare(config, config.hydra)[1], "task", "") == "classification"
        )
        direction = config.experiment.get("direction", "maximize" if classifies else "minimize")
        words.append(f"hydra.sweeper.direction={direction}")
    if "max_batch_size" in sweeper and (size := jobs_at_once(master)):
        words.append(f"hydra.sweeper.max_batch_size={size}")
    return run_sweep(runner, master, lambda: configs.hydra.multirun("config", runner, words))


def _first(override: Override) -> list[Override]:
    """The override with the first value that it sweeps. An interval has none."""
    if override.is_sweep_override() and not override.is_discrete_sweep():
        return []
    return expand([override])[0]
