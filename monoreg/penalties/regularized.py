"""A model and its penalty as one module."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer, check_number

_RISE, _FALL = 1.05, 1.002
_LOWEST, _HIGHEST = 1e-12, 1e12
_LONGEST_STRIDE = 10  # One change of the automatic weight stands for at most this many steps.


class Regularized(nn.Module):
    """Calls as `model` does. `regularization(x)` is the weighted penalty to add to the loss.

    With `weight="auto"` the weight starts at 1, rises by 5% after each training step that met a
    violation, and falls by 0.2% after each that met none. It therefore settles, whatever the units
    of the loss, where about one step in 25 meets a violation. `load_state_dict` restores it, and
    leaves a fixed weight as the constructor set it. The weight is never narrower than float32.

    Args:
        every: take the penalty on one training step in `every`, with `every` times the weight.

    Attributes:
        omega: the last unweighted penalty, detached, for logging.

    >>> from monoreg import BatchSampler, Constraints, Domain, GradientPenalty
    >>> net, x = nn.Linear(1, 1), torch.rand(8, 1)
    >>> _ = nn.init.constant_(net.weight, -1)
    >>> penalty = GradientPenalty(Constraints(increasing=[0]), BatchSampler(Domain([0], [1])))
    >>> model = Regularized(net, penalty, weight=10, every=2)
    >>> [model.regularization(x).item() for _ in range(3)]
    [20.0, 0.0, 20.0]
    """

    weight: Tensor
    steps: Tensor

    def __init__(
        self,
        model: nn.Module,
        penalty: nn.Module,
        weight: float | Literal["auto"] = "auto",
        *,
        every: int = 1,
    ) -> None:
        super().__init__()
        self.auto = isinstance(weight, str) and weight == "auto"
        start = 1.0 if self.auto else check_number("weight", weight, zero=True)
        self.model, self.penalty, self.every = model, penalty, check_integer("every", every)
        wide = torch.promote_types(torch.get_default_dtype(), torch.float32)
        self.register_buffer("weight", torch.tensor(start, dtype=wide))
        if self.every > 1:
            self.register_buffer("steps", torch.tensor(0))
        self.omega = torch.zeros(())
        self.register_load_state_dict_pre_hook(_choose_loaded)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)

    def regularization(self, *args: Any, **kwargs: Any) -> Tensor:
        """`weight * penalty(model, x, ...)`. A weight of 0 calls nothing and draws nothing."""
        weight, is_training = self.weight.item(), self.training and torch.is_grad_enabled()
        every = self.every if is_training else 1
        if weight == 0 or (every > 1 and (self.steps.add_(1).item() - 1) % every):
            return torch.zeros((), device=self.weight.device, requires_grad=True)
        omega = _widened(self.penalty(self.model, *args, **kwargs))
        self.omega = omega.detach()
        if self.auto and is_training:
            stride = min(every, _LONGEST_STRIDE)
            changed = weight * _RISE**stride if self.omega > 0 else weight / _FALL**stride
            self.weight.fill_(min(max(changed, _LOWEST), _HIGHEST))
        return every * weight * omega

    def violation(self, x: Any, *args: Any, **kwargs: Any) -> float:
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

    def finish(self, *args: Any, **kwargs: Any) -> float:
        """Call once after training, with the model's further arguments if it has any.

        A `BoundPenalty` then repairs the weights until it holds. The result is how far the outputs
        moved, as `BoundPenalty.repair` gives it, or 0 if the penalty has nothing to repair.
        """
        if self.weight > 0 and (repair := getattr(self.penalty, "repair", None)):
            return repair(self.model, *args, **kwargs) or 0.0
        return 0.0

    def _apply(self, *args: Any, **kwargs: Any) -> "Regularized":
        """Every cast comes here. In half precision, 1e5 overflows or a change of 0.2% is lost."""
        weight = self.weight
        super()._apply(*args, **kwargs)
        if self.weight.element_size() < 4:
            self.weight = weight.to(self.weight.device, torch.float32)
        return self


def _widened(value: Tensor) -> Tensor:
    return value.to(torch.promote_types(value.dtype, torch.float32))


def _choose_loaded(module: Regularized, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Takes only an automatic weight from `state`, which may come from any `weight` or `every`."""
    saved = state.get(prefix + "weight", module.weight)
    is_usable = module.auto and 0 < saved < torch.inf
    state[prefix + "weight"] = _widened(saved) if is_usable else module.weight
    if module.every > 1:
        state.setdefault(prefix + "steps", module.steps)
    else:
        state.pop(prefix + "steps", None)
