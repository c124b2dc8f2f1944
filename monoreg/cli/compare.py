"""The verb `compare`: several methods over several seeds."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from monoreg.arguments import check_choice
from monoreg.errors import InputError
from monoreg.experiments.running.configs import Configs, unknown_key
from monoreg.experiments.running.launching import Launcher
from monoreg.experiments.running.overrides import lines, parse
from monoreg.experiments.running.runner import Runner
from monoreg.experiments.running.sweeps import (
    checked_runner,
    expand,
    jobs_at_once,
    refuse_keys,
    run_sweep,
)


def compare(overrides: Sequence[str], config_dir: str | None = None) -> int:
    """Each method with each seed, through Hydra's launcher, and then the report."""
    given = parse(overrides)
    refuse_keys(given, {"method": "Write 'methods=[mixup,dln]'."})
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
        methods = master.methods
        if master.get("backbone") and "methods" not in keys:  # a lattice takes no backbone
            methods = OmegaConf.create([{"dln": "constrained"}.get(each, each) for each in methods])
        variants = _per_method(configs, given, methods)
        if master.baseline is not None:
            check_choice("baseline", str(master.baseline).partition(" ")[0], methods)
        runner = checked_runner(configs, master, variants)
        seeds = parse([f"seed={seed}" for seed in _seeds(master)])
        jobs = [lines([*variant, seed]) for variant in variants for seed in seeds]
        return run_sweep(runner, master, lambda: _launch(configs, master, runner, jobs))


def _about_the_sweep(override: Override, configs: Configs) -> bool:
    top = override.key_or_group.partition(".")[0]
    plain = top in ("methods", "seeds", "baseline", "metric", "seed", "output_dir", "logger")
    return plain or override.is_hydra_override() or override.key_or_group in configs.groups


def _per_method(configs: Configs, given: list[Override], methods: Any) -> list[list[Override]]:
    """The overrides of each method in each combination, less those whose key it lacks."""
    if not OmegaConf.is_list(methods) or not methods:
        raise InputError("methods takes a list of one or more, as 'methods=[mixup,dln]'.")
    choices = parse([f"method={method}" for method in dict.fromkeys(methods)])
    configs.check_choices(choices)
    rest = [each for each in given if each.key_or_group != "seed" and not each.is_hydra_override()]
    found: list[list[Override]] = []
    for job in expand(rest):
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


def _launch(configs: Configs, master: DictConfig, runner: Runner, jobs: list[list[str]]) -> None:
    launcher = Launcher(configs, master, runner)
    size = jobs_at_once(master) or len(jobs)
    for start in range(0, len(jobs), size):
        for job in launcher.launch(jobs[start : start + size], initial_job_idx=start):
            _ = job.return_value  # raises what went wrong outside the run itself
