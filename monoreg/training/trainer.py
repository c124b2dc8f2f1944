"""The one training loop."""

import inspect
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from monoreg.arguments import check_choice, check_integer, check_number
from monoreg.errors import InputError
from monoreg.training import ranks
from monoreg.training.seeding import seeded
from monoreg.training.state import State
from monoreg.training.tasks import Task

Log = Callable[[dict[str, float]], None]

_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}
_SHORTEST_ROUND = 10
_WATCHED_STEPS = 100  # A task that draws no random number in these is spared the cost of `seeded`.


class Rows(Protocol):
    """Training data that a tensor of row numbers can index, as a `TensorDataset`."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any) -> Sequence[Tensor]: ...


@dataclass(frozen=True)
class Trainer:
    """Adam on shuffled batches, keeping the checkpoint that does best on validation data.

    Args:
        epochs: Passes over the data, within `min_steps` and `max_steps`.
        batch_size: Rows in a step, over all DistributedDataParallel ranks together.
        weight_decay: Decoupled, as in AdamW.
        schedule: "constant" or "cosine".
        average: Decay of a running average of the weights, which is then what is validated
            and kept. 0 keeps none.
        validate_every: Steps in a round. By default one epoch, and at least 10 steps.
        patience: Stop after this many rounds with no better checkpoint.
        violation_cost: A checkpoint scores `loss * (1 + violation_cost * violation)`. Under a
            fixed penalty weight below 1e4, the cost is lowered in proportion to that weight.
        checkpoint_seconds: The least time between two writes of the file to resume from.
        device: A torch device, or "auto" for a GPU if there is one.
        progress: Show a progress bar when standard error is a terminal.

    >>> from monoreg.training import Supervised
    >>> x = torch.rand(8, 2)
    >>> task = Supervised(nn.Linear(2, 2), nn.functional.mse_loss, validation=(x, x))
    >>> Trainer(epochs=10).fit(task, torch.utils.data.TensorDataset(x, x))["step"]
    10
    """

    epochs: int = 100
    batch_size: int = 256
    lr: float = 5e-3
    weight_decay: float = 0.0
    schedule: str = "constant"
    average: float = 0.0
    min_steps: int = 0
    max_steps: int | None = None
    validate_every: int | None = None
    patience: int | None = None
    violation_cost: float = 20.0
    checkpoint_seconds: float = 30.0
    device: str = "auto"
    progress: bool = True

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "max_steps", "validate_every", "patience"):
            if getattr(self, name) is not None or name in ("epochs", "batch_size"):
                check_integer(f"trainer.{name}", getattr(self, name))
        for name in ("lr", "weight_decay", "min_steps", "violation_cost", "checkpoint_seconds"):
            check_number(f"trainer.{name}", getattr(self, name), zero=True)
        check_number("trainer.average", self.average, zero=True, below=1)
        check_choice("schedule", self.schedule, _SCHEDULES)

    @torch.enable_grad()
    def fit(
        self,
        task: Task,
        data: Rows,
        *,
        seed: int = 0,
        log: Log | None = None,
        checkpoint: Path | None = None,
    ) -> dict[str, float]:
        """Train `task`, and return the validation figures and step of the checkpoint it kept.

        The task comes back in eval mode, on the device it came from. `log` gets each round's
        figures. Training resumes from the file `checkpoint` if it exists, and writes it as it goes.
        Random numbers come from a stream of this call's own.
        """
        home, device = next(task.parameters()).device, self.resolve_device()
        task.to(device)
        optimizer = task.optimizer(self.lr, self.weight_decay)
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
        state = State(task, optimizer, self.average)
        if checkpoint is not None and checkpoint.exists():
            state.load(checkpoint)
        self._rounds(state, data, seed, log, checkpoint)
        task.load_state_dict(state.best_weights)
        task.eval().zero_grad()
        task.to(home)
        return state.best_figures

    def resolve_device(self) -> torch.device:
        """The device that `fit` trains on."""
        if self.device == "auto":
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        try:
            return torch.empty(0, device=self.device).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"Cannot use trainer.device={self.device}: {error}. Try cpu."
            ) from None

    def _rounds(
        self, state: State, data: Rows, seed: int, log: Log | None, checkpoint: Path | None
    ) -> None:
        per_epoch = math.ceil(len(data) / self.batch_size)
        total = int(min(max(self.epochs * per_epoch, self.min_steps), self.max_steps or math.inf))
        per_round = self.validate_every or max(per_epoch, _SHORTEST_ROUND)
        batches = _batches(len(data), self.batch_size, seed, state.step)
        module = _shared(state.task)
        first = ranks.rank() == 0
        hidden = None if self.progress and first else True
        written, watched_until = time.monotonic(), state.step + _WATCHED_STEPS
        draws, borrowed = False, set[torch.device]()
        with tqdm(total=total, initial=state.step, unit="step", leave=False, disable=hidden) as bar:
            while state.step < total and state.stale < (self.patience or math.inf):
                with ExitStack() as block:
                    if draws or state.step < watched_until:
                        # Seeding each round makes a resumed run equal one that was left alone.
                        stream = block.enter_context(seeded(_mix(seed, ranks.rank(), state.step)))
                        for device in borrowed:
                            stream.borrow(device)
                    steps = islice(batches, min(per_round, total - state.step))
                    figures = self._round(state, module, data, steps, total, bar)
                borrowed = stream.borrowed
                draws = draws or bool(stream.generators or borrowed)
                bar.set_postfix(validation=f"{figures['validation/loss']:.4g}", refresh=False)
                if first and log is not None:
                    log({**figures, "step": state.step})
                due = time.monotonic() - written >= self.checkpoint_seconds
                if first and checkpoint is not None and due:
                    state.save(checkpoint)
                    written = time.monotonic()

    def _round(
        self,
        state: State,
        module: nn.Module,
        data: Rows,
        batches: Iterator[Tensor],
        total: int,
        bar: Any,
    ) -> dict[str, float]:
        module.train()
        terms: list[dict[str, Tensor]] = []
        for index in batches:
            terms.append(self._step(state, module, data, index, total))
            bar.update()
        figures = {
            f"train/{name}": float(torch.stack([each[name] for each in terms]).mean())
            for name in terms[0]
        }
        _check_finite(ranks.from_first(figures["train/loss"]), "loss", state.step)
        return figures | {f"validation/{k}": v for k, v in self._validate(state).items()}

    def _step(
        self, state: State, module: nn.Module, data: Rows, index: Tensor, total: int
    ) -> dict[str, Tensor]:
        for group in state.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * _SCHEDULES[self.schedule](state.step / total)
        device = state.weights[0].device
        mine = index[ranks.rank() :: ranks.world_size()]
        # Ranks are averaged, so each counts by its rows. One with none still has to take part.
        share = len(mine) * ranks.world_size() / len(index)
        terms = module(*(part.to(device) for part in data[mine if share else index]))
        if device.type == "cpu":  # Reading it would block a GPU; there the round's mean is checked.
            _check_finite(terms["loss"].item(), "loss", state.step + 1)
        state.optimizer.zero_grad()
        (terms["loss"] if share == 1 else terms["loss"] * share).backward()
        state.advance()
        return {name: term.detach() for name, term in terms.items()}

    def _validate(self, state: State) -> dict[str, float]:
        state.task.eval()
        with torch.no_grad(), state.candidate():
            figures = ranks.from_first({k: float(v) for k, v in state.task.validate().items()})
            loss = figures["loss"]
            _check_finite(loss, "validation loss", state.step)
            cost = self.violation_cost * state.task.violation_factor()
            state.consider(loss + abs(loss) * cost * figures.get("violation", 0), figures)
        return figures


def _batches(rows: int, size: int, seed: int, start: int) -> Iterator[Tensor]:
    """Row numbers of each batch from step `start` on. The order depends on the seed alone."""
    first_epoch, skip = divmod(start, math.ceil(rows / size))
    for epoch in count(first_epoch):
        generator = torch.Generator().manual_seed(_mix(seed, epoch, 0, 1))
        yield from torch.randperm(rows, generator=generator).split(size)[skip:]
        skip = 0


def _mix(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def _shared(task: Task) -> nn.Module:
    if ranks.world_size() == 1:
        return task
    # Buffers stay apart: a sampler's pool of points belongs to its rank.
    wrapper: Any = nn.parallel.DistributedDataParallel
    renamed = "forward_sync_buffers" in inspect.signature(wrapper).parameters  # torch 2.13
    buffers = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    return wrapper(task, find_unused_parameters=True, **buffers)


def _check_finite(value: float, what: str, step: int) -> None:
    if not math.isfinite(value):
        raise InputError(
            f"The {what} became {'NaN' if math.isnan(value) else 'infinite'} by step {step}. "
            "Lower trainer.lr or the penalty's weight, and look for extreme values in the data."
        )
