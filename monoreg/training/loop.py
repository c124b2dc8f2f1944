"""The steps and rounds of one call of `Trainer.fit`."""

import inspect
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from monoreg.errors import InputError
from monoreg.training import ranks
from monoreg.training.batches import RowSource, shuffled_batches, to_device
from monoreg.training.seeding import mixed_seed, seeded
from monoreg.training.shuffle_buffer import ShuffleBuffer
from monoreg.training.state import TrainingState
from monoreg.training.tasks import Task

Log = Callable[[dict[str, float]], None]

_WATCHED_STEPS = 100  # A task that draws no random number in these is spared the cost of `seeded`.


@dataclass(frozen=True)
class Plan:
    """A trainer's settings, worked out for one data set. A round ends with a validation.

    Attributes:
        schedule: From the share of the steps that are done to the factor on the learning rate.
        patience: Rounds with no better checkpoint after which training stops.
        autocast: The dtype of mixed precision, or None.
    """

    batch_size: int
    steps: int
    steps_per_round: int
    schedule: Callable[[float], float]
    patience: float
    violation_cost: float
    autocast: torch.dtype | None
    checkpoint_seconds: float
    progress: bool


class Loop:
    """Trains `state` on `data` as `plan` says."""

    def __init__(
        self, plan: Plan, state: TrainingState, data: RowSource | ShuffleBuffer, seed: int
    ) -> None:
        self.plan, self.state, self.data, self.seed = plan, state, data, seed
        self.device = state.weights[0].device
        self.module = _shared_among_ranks(state.task)

    def run(self, log: Log | None, checkpoint: Path | None) -> None:
        """Train to the last step, or until patience runs out."""
        plan, state = self.plan, self.state
        if isinstance(self.data, ShuffleBuffer):
            batches = self.data.batches(plan.batch_size, self.seed, state.step)
        else:
            batches = shuffled_batches(self.data, plan.batch_size, self.seed, state.step)
        is_first_rank = ranks.rank() == 0
        hidden = None if plan.progress and is_first_rank else True  # None: unless on a terminal
        last_saved, watched_until = time.monotonic(), state.step + _WATCHED_STEPS
        draws_numbers, borrowed = False, set[torch.device]()
        bar = tqdm(total=plan.steps, initial=state.step, unit="step", leave=False, disable=hidden)
        with bar:
            while state.step < plan.steps and state.stale < plan.patience:
                with ExitStack() as block:
                    if draws_numbers or state.step < watched_until:
                        # Seeding each round makes a resumed run equal one that was left alone.
                        seed = mixed_seed(self.seed, ranks.rank(), state.step)
                        stream = block.enter_context(seeded(seed))
                        for device in borrowed:
                            stream.borrow(device)
                    steps = min(plan.steps_per_round, plan.steps - state.step)
                    figures = self._round(islice(batches, steps), bar)
                borrowed = stream.borrowed
                draws_numbers = draws_numbers or bool(stream.generators or borrowed)
                bar.set_postfix(validation=f"{figures['validation/loss']:.4g}", refresh=False)
                if is_first_rank and log is not None:
                    log({**figures, "step": state.step})
                is_due = time.monotonic() - last_saved >= plan.checkpoint_seconds
                if is_first_rank and checkpoint is not None and is_due:
                    state.save(checkpoint)
                    last_saved = time.monotonic()

    def _round(self, batches: Iterable[tuple[Sequence[Any], float]], bar: tqdm) -> dict[str, float]:
        self.module.train()
        terms: list[dict[str, Tensor]] = []
        for batch, share in batches:
            terms.append(self._step(to_device(batch, self.device), share))
            bar.update()
        figures = {
            f"train/{name}": float(torch.stack([each[name] for each in terms]).mean())
            for name in terms[0]
        }
        _check_finite(ranks.from_first(figures["train/loss"]), "loss", self.state.step)
        return figures | {f"validation/{name}": value for name, value in self._validate().items()}

    def _step(self, batch: Sequence[Any], share: float) -> dict[str, Tensor]:
        plan, state = self.plan, self.state
        for group in state.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * plan.schedule(state.step / plan.steps)
        with torch.autocast(self.device.type, plan.autocast) if plan.autocast else nullcontext():
            terms = self.module(*batch)
        if self.device.type == "cpu":  # Reading it would block a GPU, where rounds are checked.
            _check_finite(terms["loss"].item(), "loss", state.step + 1)
        state.advance(terms["loss"] if share == 1 else terms["loss"] * share)
        return {name: term.detach().to(self.device) for name, term in terms.items()}

    def _validate(self) -> dict[str, float]:
        state = self.state
        state.task.eval()
        with torch.no_grad(), state.candidate():
            own = {name: float(value) for name, value in state.task.validate().items()}
            figures = ranks.from_first(own)
            loss = figures["loss"]
            _check_finite(loss, "validation loss", state.step)
            cost = self.plan.violation_cost * state.task.violation_factor()
            state.consider(loss + abs(loss) * cost * figures.get("violation", 0), figures)
        return figures


def _shared_among_ranks(task: Task) -> nn.Module:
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
