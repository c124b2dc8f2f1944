"""What the loop minimises, and how it is validated."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.penalties.regularized import Regularized
from monoreg.training.batches import (
    RowSource,
    TensorRows,
    in_order,
    spread_sample,
    tensors_in,
    to_device,
)

_VALIDATION_CHUNK = 4096  # Of flat rows, this many take a few megabytes in any of our models.
_FULL_WEIGHT = 1e4  # The penalty weight of Monteiro et al. (2022).


class Task(nn.Module):
    """A model together with its loss.

    `forward(*batch)` returns named scalars: "loss" is minimised, and all are logged.

    >>> class Mean(Task):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.mean = nn.Parameter(torch.zeros(()))
    ...     def forward(self, y):
    ...         return {"loss": (y - self.mean).square().mean()}
    >>> Mean()(torch.ones(4))["loss"].item()
    1.0
    """

    def validate(self) -> dict[str, float]:
        """Figures on validation data. "loss" and, if present, "violation" pick the checkpoint.

        Called in eval mode with gradients off. "violation" is a share, 0 for a clean model.
        """
        raise NotImplementedError

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """The optimiser's parameter groups."""
        return [{"params": list(self.parameters()), "lr": lr}]

    def optimizer(self, lr: float, weight_decay: float) -> torch.optim.Optimizer:
        """AdamW over `parameter_groups`."""
        groups = self.parameter_groups(lr)
        return torch.optim.AdamW(groups, lr, weight_decay=weight_decay, fused=True)

    def violation_factor(self) -> float:
        """The share of the trainer's `violation_cost` that applies to this task."""
        return 1.0

    def finish(self) -> None:
        """Last changes to a checkpoint's weights, before it is validated. Training ignores them."""


class Supervised(Task):
    """Rows in, targets out: a batch is `(x, *targets)`, and costs `loss(model(x), *targets)`.

    `loss` returns a mean over the rows. `model` may be `Regularized`. The network may define
    `parameter_groups(lr)` and a `regularization()` that is added to the loss.

    Args:
        validation: `(x, *targets)`, or a `Dataset` of such rows. `x` may be a dict of tensors.
        chunk_rows: The most validation rows that the model is given at once.

    >>> x = torch.rand(8, 2)
    >>> task = Supervised(nn.Linear(2, 2), nn.functional.mse_loss, validation=(x, x))
    >>> sorted(task(x, x))
    ['fit', 'loss']
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[..., Tensor],
        validation: Sequence[Any] | RowSource,
        chunk_rows: int = _VALIDATION_CHUNK,
    ) -> None:
        super().__init__()
        self.model = model
        self.loss = loss
        if isinstance(validation, tuple | list):
            validation = TensorRows(*validation)
        self.validation: RowSource = validation
        self.chunk_rows = chunk_rows

    @property
    def network(self) -> Any:
        """The model without its penalty."""
        return self.model.model if isinstance(self.model, Regularized) else self.model

    def forward(self, x: Any, *targets: Any) -> dict[str, Tensor]:
        output = self.model(x)
        if isinstance(output, Tensor) and torch.is_autocast_enabled(output.device.type):
            output = output.float()  # a loss with an exponential overflows in half precision
        fit = self.loss(output, *targets)
        terms = {"loss": fit, "fit": fit}
        if hasattr(self.network, "regularization"):
            terms["loss"] = terms["loss"] + self.network.regularization()
        if isinstance(self.model, Regularized):
            terms["loss"] = terms["loss"] + self.model.regularization(x)
            terms["omega"] = torch.as_tensor(self.model.omega)
        return terms

    def validate(self) -> dict[str, float]:
        device = next(self.parameters()).device
        total = 0.0
        for chunk in in_order(self.validation, self.chunk_rows):
            x, *targets = to_device(chunk, device)
            total += float(self.loss(self.model(x), *targets)) * len(tensors_in(x)[0])
        figures = {"loss": total / len(self.validation)}
        if isinstance(self.model, Regularized):
            x = spread_sample(self.validation, self.chunk_rows)[0]
            figures["violation"] = self.model.violation(to_device(x, device))
        return figures

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        if hasattr(self.network, "parameter_groups"):
            return self.network.parameter_groups(lr)
        return super().parameter_groups(lr)

    def violation_factor(self) -> float:
        # A light penalty asks for a good fit. At the full cost, the checkpoint kept would be one
        # that is too little trained to have a violation.
        if isinstance(self.model, Regularized) and not self.model.auto:
            return min(1.0, float(self.model.weight) / _FULL_WEIGHT)
        return 1.0

    def finish(self) -> None:
        if not isinstance(self.model, Regularized):
            return
        if self.model.weight > 0 and hasattr(self.model.penalty, "project"):
            self.model.penalty.project(self.network)  # type: ignore[operator]
        else:
            self.model.finish()
