"""What the two image experiments share: a penalised run beside a control with no penalty."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from hydra.utils import get_object
from matplotlib.axes import Axes
from omegaconf import DictConfig
from torch import Tensor, nn

from monoreg.arguments import check_number
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, build, build_trainer
from monoreg.experiments.studies.warm_up import warm_up
from monoreg.training import Task
from monoreg.training.batches import RowSource
from monoreg.training.seeding import seeded

TaskType = TypeVar("TaskType", bound=Task)

PENALISED, CONTROL = "with the penalty", "no penalty"
_SEED_STRIDE = 1_000_003  # keeps the restarts of one seed apart from those of the next


def build_part(config: DictConfig, group: str, *kinds: type, **sizes: int) -> Any:
    """Build the model or penalty of `config`, and refuse one that belongs to another experiment."""
    target = config[group].get("_target_")
    try:
        found = target and get_object(target)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot import {target}, the {group} of this config.") from error
    if not (isinstance(found, type) and issubclass(found, kinds)):
        raise InputError(
            f"This experiment cannot use {target or 'none'} as its {group}. It takes a "
            f"{' or a '.join(kind.__name__ for kind in kinds)}."
            + (" penalty.weight=0 turns the penalty off." if group == "penalty" else "")
        )
    return build(config[group], without=("weight",), **sizes)


def checked_count(config: DictConfig, key: str) -> int:
    """The setting `experiment.<key>`, if it is a positive whole number."""
    value = config.experiment[key]
    if not isinstance(value, int) or value < 1:
        raise InputError(f"experiment.{key} is {value!r}. Give a whole number of 1 or more.")
    return value


def train_both(
    job: Job, make_task: Callable[[float], TaskType], data: RowSource
) -> dict[str, tuple[TaskType, float]]:
    """Train `make_task(weight)`, then the control `make_task(0)`: each task with its seconds.

    Both start from the same weights and see the same batches. `experiment.control=false` leaves
    out the second. With `experiment.restarts`, each is the best of that many starts by the
    validation figure "fit", which has no penalty in it. The tasks stay on the trainer's device.
    """
    config = job.config
    trainer = build_trainer(config)
    restarts = checked_count(config, "restarts") if "restarts" in config.experiment else 1
    plan = [(PENALISED, "", check_number("penalty.weight", config.penalty.weight, zero=True))]
    if config.experiment.control:
        plan.append((CONTROL, "control/", 0.0))
    warm_up(config)
    trained = {}
    for number, (name, prefix, weight) in enumerate(plan):
        start, fitted = time.perf_counter(), []
        for restart in range(restarts):
            seed = config.seed + restart * _SEED_STRIDE
            with seeded(seed):
                task = make_task(weight).to(trainer.resolve_device())
            label = prefix + (f"restart {restart}/" if restart else "")
            kept = trainer.fit(
                task,
                data,
                seed=seed,
                log=partial(_log_with_prefix, job, label),
                checkpoint=job.folder / f"checkpoint-{number + 2 * restart}.pt",
            )
            fitted.append((kept["fit"], task))
        trained[name] = min(fitted, key=lambda each: each[0])[1], time.perf_counter() - start
    return trained


def _log_with_prefix(job: Job, prefix: str, figures: dict[str, float]) -> None:
    job.log({prefix + name: value for name, value in figures.items()})


def with_control(figures: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The penalised run's figures, with the control's under "control"."""
    return figures[PENALISED] | ({"control": figures[CONTROL]} if CONTROL in figures else {})


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def show_grid(axes: Axes, images: Tensor, labels: list[str], title: str) -> None:
    """Draw (rows, columns, 3, height, width) images edge to edge, with a label for each row."""
    framed = nn.functional.pad(images.clamp(0, 1), (0, 1, 0, 1), value=1.0)
    height = framed.shape[3]
    picture = framed.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2)
    axes.imshow(picture.numpy(), interpolation="nearest")
    axes.set_yticks([(row + 0.5) * height for row in range(len(labels))], labels)
    axes.set(xticks=[], title=title, frame_on=False)
    axes.tick_params(length=0)
