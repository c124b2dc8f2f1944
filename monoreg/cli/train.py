"""The verb `train`: one run, or a sweep by Hydra's sweeper."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from monoreg.errors import InputError
from monoreg.experiments.reporting.summary import View
from monoreg.experiments.running import launching
from monoreg.experiments.running.configs import Configs, unknown_key
from monoreg.experiments.running.overrides import parse
from monoreg.experiments.running.runner import Runner
from monoreg.experiments.running.sweeps import (
    checked_runner,
    expand,
    jobs_at_once,
    print_reading,
    refuse_keys,
    refuse_stream,
    run_sweep,
    summarise,
)
from monoreg.experiments.storing.store import PUBLISHED, REPORT, RESULTS, VALIDATION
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
    sweep = next((each for each in given if each.is_sweep_override()), None)
    if sweep is not None and not multirun:
        raise InputError(f"{sweep.input_line} asks for several runs. Add -m, or quote the value.")
    if not multirun:
        refuse_keys(given, {"baseline": "Use compare or report."})
    with Configs.opened(config_dir) as configs:
        configs.check_choices(given)
        if not {"method", "model", "penalty", "experiment"} & {each.key_or_group for each in given}:
            given = [*_default_method(given), *given]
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


def _default_method(given: list[Override]) -> list[Override]:
    """The hard method that suits a backbone, the user's own file, or any other data."""
    chosen = {each.key_or_group: each.value() for each in given}
    if chosen.get("backbone"):
        return parse(["method=constrained"])
    return parse(["method=default" if chosen.get("data") == "table" else "method=dln"])


def _single(config: DictConfig) -> int:
    with ranks.joined():
        if ranks.world_size() > 1:
            refuse_stream(config)
        runner = Runner.at(config, replaces=(RESULTS, REPORT, *PUBLISHED))
        try:
            runner.check(config)
            run, data = runner.prepare(config, config.hydra)
            if ranks.rank() == 0:
                print_reading(data)
            run, outcome = runner.execute(run, config, data)
        finally:
            runner.close()
        if ranks.rank() != 0:
            return 0
    try:
        run = runner.review(run, config, data, outcome)
    finally:
        published = runner.store.publish(run)
    summarise(runner.store, [run], config.logger, View(metric=config.metric), export=False)
    if VALIDATION in published:
        print(f"Validation report: {runner.store.root / VALIDATION}")
    return 0


def _multirun(configs: Configs, given: list[Override], jobs: list[list[Override]]) -> int:
    master = configs.compose(given, sweep=True)
    samples = [sample for job in jobs for sample in _each_value_once(job)]
    runner = checked_runner(configs, master, samples)
    words, keys = configs.words(given), {each.key_or_group for each in given}
    sweeper = master.hydra.sweeper
    if "direction" in sweeper:
        direction = str(sweeper.direction)
        if "hydra.sweeper.direction" not in keys:
            direction = runner.direction(configs.compose(samples[0]))
            words.append(f"hydra.sweeper.direction={direction}")
        runner = replace(runner, worst=-math.inf if "maximize" in direction else math.inf)
    if "max_batch_size" in sweeper and (size := jobs_at_once(master)):
        words.append(f"hydra.sweeper.max_batch_size={size}")
    return run_sweep(runner, master, lambda: launching.multirun(configs, words, runner))


def _each_value_once(job: list[Override]) -> Iterator[list[Override]]:
    """Jobs to check before a sweep: its first, and those that differ from it in one value."""
    choices = list(map(_values_to_check, job))
    first = [values[0] for values in choices]
    yield first
    for place, values in enumerate(choices):
        yield from ([*first[:place], value, *first[place + 1 :]] for value in values[1:])


def _values_to_check(override: Override) -> list[Override]:
    """Every value of a list, and the first and last of a range or an interval."""
    if override.is_interval_sweep():
        ends: Any = override.value()
        return parse([f"{override.get_key_element()}={end}" for end in (ends.start, ends.end)])
    values = [value for (value,) in expand([override])]
    return values[:: max(1, len(values) - 1)] if override.is_range_sweep() else values
