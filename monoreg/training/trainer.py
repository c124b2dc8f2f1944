"""The settings of training, and the call that starts it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, Literal, Self

import torch

from monoreg.arguments import check_choice, check_integer, check_number
from monoreg.errors import InputError
from monoreg.training.batches import RowSource, take, tensors_in
from monoreg.training.loop import Log, Loop, Plan
from monoreg.training.optimizers import (
    OptimizerFactory,
    autocast_dtype,
    build_optimizer,
    optimizer_factory,
)
from monoreg.training.shuffle_buffer import ShuffleBuffer
from monoreg.training.state import TrainingState
from monoreg.training.tasks import Task
from monoreg.training.threads import threads_for

AUTO: Final = "auto"
_MAY_BE_AUTO = ("epochs", "batch_size", "lr", "weight_decay", "patience")
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}
_SHORTEST_ROUND = 10  # On a tiny table, validating after each epoch would take most of the time.
# An epoch of a streamed table can take hours, and only the end of a round writes a checkpoint.
_LONGEST_STREAMED_ROUND = 2000


@dataclass(frozen=True)
class Trainer:
    """Trains on shuffled batches, and keeps the checkpoint that does best on validation data.

    A value that is given is used. `epochs`, `batch_size`, `lr`, `weight_decay` and `patience` may
    instead be "auto", which leaves them to the model. If it has no rule, they get their defaults.

    Args:
        epochs: Passes over the data, within `min_steps` and `max_steps`.
        batch_size: Rows in a step, over all DistributedDataParallel ranks together.
        weight_decay: As the optimiser takes it. AdamW's is decoupled.
        schedule: "constant" or "cosine".
        average: Decay of a running average of the weights, which is then what is validated
            and kept. 0 keeps none.
        validate_every: Steps in a round. By default one epoch, and at least 10 steps.
        patience: Stop after this many rounds with no better checkpoint.
        violation_cost: A checkpoint scores `loss * (1 + violation_cost * violation)`. Under a
            fixed penalty weight below 1e4, the cost is lowered in proportion to that weight.
        checkpoint_seconds: The least time between two writes of the file to resume from.
        device: A torch device, or "auto" for a CUDA device if there is one.
        progress: Show a progress bar when standard error is a terminal.
        optimizer: The name of a class in `torch.optim`, a class, or a partial such as
            `partial(torch.optim.SGD, momentum=0.9)`. By default the task's own, which is AdamW.
        precision: "float32", or "bfloat16" or "float16" for steps under autocast. The weights
            and the validation keep full precision.

    >>> from monoreg.training import Supervised
    >>> x = torch.rand(8, 2)
    >>> task = Supervised(torch.nn.Linear(2, 2), torch.nn.functional.mse_loss, validation=(x, x))
    >>> Trainer(epochs=10).fit(task, torch.utils.data.TensorDataset(x, x))["step"]
    10
    """

    epochs: int | Literal["auto"] = 100
    batch_size: int | Literal["auto"] = 256
    lr: float | Literal["auto"] = 5e-3
    weight_decay: float | Literal["auto"] = 0.0
    schedule: str = "constant"
    average: float = 0.0
    min_steps: int = 0
    max_steps: int | None = None
    validate_every: int | None = None
    patience: int | Literal["auto"] | None = None
    violation_cost: float = 20.0
    checkpoint_seconds: float = 30.0
    device: str = "auto"
    progress: bool = True
    optimizer: str | OptimizerFactory | None = None
    precision: str | int = "float32"

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size"):
            if not self.is_auto(name):
                check_integer(f"trainer.{name}", getattr(self, name))
        for name in ("max_steps", "validate_every", "patience"):
            if getattr(self, name) is not None and not self.is_auto(name):
                check_integer(f"trainer.{name}", getattr(self, name))
        for name in ("lr", "weight_decay", "min_steps", "violation_cost", "checkpoint_seconds"):
            if not self.is_auto(name):
                check_number(f"trainer.{name}", getattr(self, name), zero=True)
        check_number("trainer.average", self.average, zero=True, below=1)
        check_choice("schedule", self.schedule, _SCHEDULES)
        autocast_dtype(self.precision)
        if self.optimizer is not None:
            optimizer_factory(self.optimizer)

    def is_auto(self, setting: str) -> bool:
        """Whether `setting` is left to the model."""
        return setting in _MAY_BE_AUTO and getattr(self, setting) == AUTO

    def resolve_auto(self, **choices: Any) -> Self:
        """A copy in which the settings that are "auto" take a model's `choices`.

        >>> trainer = Trainer(lr="auto", batch_size=64).resolve_auto(lr=0.04, batch_size=512)
        >>> trainer.lr, trainer.batch_size
        (0.04, 64)
        """
        return replace(self, **{name: v for name, v in choices.items() if self.is_auto(name)})

    def with_defaults(self) -> Self:
        """A copy in which the settings that are still "auto" take their defaults."""
        return self.resolve_auto(**{name: getattr(Trainer, name) for name in _MAY_BE_AUTO})

    def resolve_device(self) -> torch.device:
        """The device that `fit` trains on."""
        if self.device == AUTO:
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        try:
            return torch.empty(0, device=self.device).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"Cannot use trainer.device={self.device}: {error}. Try cpu."
            ) from None

    @torch.enable_grad()
    def fit(
        self,
        task: Task,
        data: RowSource | ShuffleBuffer,
        *,
        seed: int = 0,
        log: Log | None = None,
        checkpoint: Path | None = None,
    ) -> dict[str, float]:
        """Train `task`, and return the validation figures and step of the checkpoint it kept.

        The task comes back in eval mode, on the device it came from. Random numbers come from a
        stream of this call's own. A small model trains on one CPU thread.

        Args:
            data: A torch `Dataset`. Each of its rows holds the arguments of `task.forward`.
            log: Called with each round's figures.
            checkpoint: A file that training writes as it goes, and resumes from if it exists.
        """
        settings = self.with_defaults()
        plan = _plan(settings, data)
        home = next(task.parameters()).device
        task.to(self.resolve_device())
        lr, weight_decay = float(settings.lr), float(settings.weight_decay)
        optimizer = build_optimizer(task, self.optimizer, lr, weight_decay)
        state = TrainingState(task, optimizer, self.average, plan.autocast == torch.float16)
        if checkpoint is not None and checkpoint.exists():
            state.load(checkpoint)
        with threads_for(_work_per_step(task, data, plan.batch_size)):
            Loop(plan, state, data, seed).run(log, checkpoint)
        task.load_state_dict(state.best_weights)
        task.eval().zero_grad()
        task.to(home)
        return state.best_figures


def _plan(trainer: Trainer, data: RowSource | ShuffleBuffer) -> Plan:
    """The plan of a trainer that has no setting left at "auto"."""
    batch_size = int(trainer.batch_size)
    steps_per_epoch = math.ceil(len(data) / batch_size)
    usual_round = max(steps_per_epoch, _SHORTEST_ROUND)
    if isinstance(data, ShuffleBuffer):
        usual_round = min(usual_round, _LONGEST_STREAMED_ROUND)
    steps = max(int(trainer.epochs) * steps_per_epoch, trainer.min_steps)
    return Plan(
        batch_size=batch_size,
        steps=int(min(steps, trainer.max_steps or math.inf)),
        steps_per_round=trainer.validate_every or usual_round,
        schedule=_SCHEDULES[trainer.schedule],
        patience=float(trainer.patience or math.inf),
        violation_cost=trainer.violation_cost,
        autocast=autocast_dtype(trainer.precision),
        checkpoint_seconds=trainer.checkpoint_seconds,
        progress=trainer.progress,
    )


def _work_per_step(task: Task, data: RowSource | ShuffleBuffer, batch_size: int) -> float:
    """Roughly the multiply-adds of a step: each weight is used once at each position of a row.

    A flat row has one position. An image has its pixels, and a sequence its steps.
    """
    if isinstance(data, ShuffleBuffer):
        first_row = data.pieces[0].read(slice(1))
    else:
        first_row = take(data, torch.zeros(1, dtype=torch.long, device="cpu"))
    shapes = [tensor.shape[1:] for tensor in tensors_in(first_row) if tensor.ndim > 2]
    positions = max((math.prod(sorted(shape)[1:]) for shape in shapes), default=1)
    weights = sum(weight.numel() for weight in task.parameters())
    return weights * positions * min(batch_size, len(data))
