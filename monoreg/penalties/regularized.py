"""A model and its penalty as one module."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from monoreg.arguments import check_number

_RISE, _FALL = 1.05, 1.002
_LOWEST, _HIGHEST = 1e-12, 1e12


class Regularized(nn.Module):
    """Calls as `model` does. `regularization(x)` is the weighted penalty to add to the loss.

    With `weight="auto"` the weight starts at 1, rises by 5% after each training step that met a
    violation, and falls by 0.2% after each that met none. It therefore settles, whatever the units
    of the loss, where about one step in 25 meets a violation. It is saved in the `state_dict`.

    Attributes:
        omega: the last unweighted penalty, detached, for logging.
    """

    weight: Tensor

    def __init__(
        self, model: nn.Module, penalty: nn.Module, weight: float | Literal["auto"] = "auto"
    ) -> None:
        super().__init__()
        self.auto = isinstance(weight, str) and weight == "auto"
        start = 1.0 if self.auto else check_number("weight", weight, zero=True)
        self.model, self.penalty = model, penalty
        self.register_buffer("weight", torch.tensor(start))
        self.omega = torch.zeros(())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)

    def regularization(self, *args: Any, **kwargs: Any) -> Tensor:
        """`weight * penalty(model, x, ...)`. A weight of 0 calls nothing and draws nothing."""
        weight = self.weight.item()
        if weight == 0:
            return torch.zeros((), device=self.weight.device, requires_grad=True)
        omega = self.penalty(self.model, *args, **kwargs)
        self.omega = omega.detach()
        if self.auto and self.training and torch.is_grad_enabled():
            changed = weight * _RISE if self.omega > 0 else weight / _FALL
            self.weight.fill_(min(max(changed, _LOWEST), _HIGHEST))
        return weight * omega

    def violation(self, x: Tensor, *args: Any, **kwargs: Any) -> float:
        """How far the model is from what the penalty asks, on validation rows. 0 is clean.

        The same weights and rows give the same figure, and no random stream is consumed.
        """
        if self.weight == 0:
            return 0.0
        with torch.no_grad():
            if measure := getattr(self.penalty, "violation", None):
                return measure(self.model, x, *args, **kwargs)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                return float(self.penalty(self.model, x, *args, **kwargs))

    def finish(self) -> None:
        """Call once after training. A `BoundPenalty` then repairs the weights until it holds."""
        if self.weight > 0 and (repair := getattr(self.penalty, "repair", None)):
            repair(self.model)
