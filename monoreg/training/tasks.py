"""What the loop minimises, and how it is validated."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monoreg import Regularized

_VALIDATION_CHUNK = 4096


class Task(nn.Module):
    """A model together with its loss.

    `forward(*batch)` returns named scalars: "loss" is minimised, and all are logged.
    """

    def validate(self) -> dict[str, float]:
        """Figures on validation data. "loss" and, if present, "violation" pick the checkpoint.

        Called in eval mode with gradients off. "violation" is a share, 0 for a clean model.
        """
        raise NotImplementedError

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """The optimiser's parameter groups."""
        return [{"params": list(self.parameters()), "lr": lr}]

    def finish(self) -> None:
        """Last changes to a checkpoint's weights, before it is validated. Training ignores them."""


class Supervised(Task):
    """Rows in, targets out: a batch is `(x, *targets)`, and costs `loss(model(x), *targets)`.

    `loss` returns a mean over the rows. `model` may be `Regularized`. The network may define
    `parameter_groups(lr)` and a `regularization()` that is added to the loss.
    """

    def __init__(
        self, model: nn.Module, loss: Callable[..., Tensor], validation: Sequence[Tensor]
    ) -> None:
        super().__init__()
        self.model = model
        self.loss = loss
        self.validation = tuple(validation)

    @property
    def network(self) -> Any:
        """The model without its penalty."""
        return self.model.model if isinstance(self.model, Regularized) else self.model

    def forward(self, x: Tensor, *targets: Tensor) -> dict[str, Tensor]:
        fit = self.loss(self.model(x), *targets)
        terms = {"loss": fit, "fit": fit}
        if hasattr(self.network, "regularization"):
            terms["loss"] = terms["loss"] + self.network.regularization()
        if isinstance(self.model, Regularized):
            terms["loss"] = terms["loss"] + self.model.regularization(x)
            terms["omega"] = torch.as_tensor(self.model.omega)
        return terms

    def validate(self) -> dict[str, float]:
        device = next(self.parameters()).device
        rows = self.validation[0]
        total = 0.0
        for chunk in zip(*(part.split(_VALIDATION_CHUNK) for part in self.validation), strict=True):
            x, *targets = (part.to(device) for part in chunk)
            total += float(self.loss(self.model(x), *targets)) * len(x)
        figures = {"loss": total / len(rows)}
        if isinstance(self.model, Regularized):
            every = math.ceil(len(rows) / _VALIDATION_CHUNK)
            figures["violation"] = self.model.violation(rows[::every].to(device))
        return figures

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        if hasattr(self.network, "parameter_groups"):
            return self.network.parameter_groups(lr)
        return super().parameter_groups(lr)

    def finish(self) -> None:
        if isinstance(self.model, Regularized):
            self.model.finish()
