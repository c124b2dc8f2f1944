"""Everything that changes as a task trains, so that it can be saved and resumed."""

import copy
import math
import pickle
import uuid
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from monoreg import torch_private
from monoreg.atomic import replacing
from monoreg.errors import InputError
from monoreg.training.tasks import Task


class TrainingState:
    """The task's weights, their running average, the optimiser and the best checkpoint so far.

    Args:
        decay: Of the running average. 0 keeps none.
        scale_loss: Scale the loss up, so that gradients in float16 do not underflow.

    Attributes:
        stale: The rounds since the best checkpoint.
    """

    def __init__(
        self, task: Task, optimizer: torch.optim.Optimizer, decay: float, scale_loss: bool = False
    ) -> None:
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
        self.task = task
        self.optimizer = optimizer
        self.decay = decay
        self.weights = [weight.detach() for weight in task.parameters()]
        self.average = [weight.clone() for weight in self.weights] if decay else []
        self.scaler = torch.GradScaler(self.weights[0].device.type) if scale_loss else None
        self.unreadable: Path | None = None
        self.step = 0
        self.stale = 0
        self.best_score = math.inf
        self.best_figures: dict[str, float] = {}
        self.best_weights: dict[str, Any] = {}

    def advance(self, loss: torch.Tensor) -> None:
        """Take one optimiser step down `loss`."""
        for group in self.optimizer.param_groups:  # `zero_grad` takes 5% of a small model's step.
            for weight in group["params"]:
                weight.grad = None
        if self.scaler is None:
            loss.backward()
            self.optimizer.step()
        else:
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.step += 1
        if self.average:
            # Early on a plain mean, so that the random start is soon forgotten.
            torch_private.foreach_lerp_(
                self.average, self.weights, max(1 - self.decay, 1 / self.step)
            )

    @contextmanager
    def candidate(self) -> Iterator[None]:
        """Within the block the task is as it would be delivered: averaged, and finished."""
        current = [weight.clone() for weight in self.weights]
        try:
            if self.average:
                torch_private.foreach_copy_(self.weights, self.average)
            self.task.finish()
            yield
        finally:
            torch_private.foreach_copy_(self.weights, current)

    def consider(self, score: float, figures: dict[str, float]) -> None:
        """Keep the task's present weights if `score` is the lowest yet."""
        self.stale += 1
        if score < self.best_score:
            self.stale, self.best_score = 0, score
            self.best_figures = {**figures, "step": self.step}
            self.best_weights = copy.deepcopy(self.task.state_dict())

    def save(self, path: Path) -> None:
        """Write the checkpoint. A file that could not be read may be the user's, and is kept."""
        if self.unreadable == path:
            path.rename(path.with_name(f"{path.name}.kept-{uuid.uuid4().hex[:8]}"))
            self.unreadable = None
        saved = {name: getattr(self, name) for name in _PLAIN}
        saved |= {"task": self.task.state_dict(), "optimizer": self.optimizer.state_dict()}
        if self.scaler is not None:
            saved["scaler"] = self.scaler.state_dict()
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(saved, file)

    def load(self, path: Path) -> None:
        """Resume from `path`. A damaged file changes nothing, and draws a warning."""
        try:
            with zipfile.ZipFile(path) as archive:
                if damaged := archive.testzip():  # torch.load does not check the CRCs
                    raise zipfile.BadZipFile(f"{damaged} is damaged")
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
            warnings.warn(
                f"The checkpoint {path} cannot be read ({error}), so training starts afresh.",
                stacklevel=3,
            )
            self.unreadable = path
            return
        try:
            self.task.load_state_dict(saved["task"])
            self.optimizer.load_state_dict(saved["optimizer"])
        except (RuntimeError, LookupError, ValueError) as error:
            raise InputError(
                f"The checkpoint {path} is of another model. Delete it, or name another file."
            ) from error
        for name in _PLAIN:
            setattr(self, name, saved[name])
        self.average = [each.to(self.weights[0].device) for each in self.average]
        if self.scaler is not None and "scaler" in saved:
            self.scaler.load_state_dict(saved["scaler"])


_PLAIN = ("average", "step", "stale", "best_score", "best_figures", "best_weights")
