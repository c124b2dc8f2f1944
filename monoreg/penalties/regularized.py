"""A model and its penalty as one module."""

from typing import Any, Literal, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer, check_number
from monoreg.penalties.balancing import GradientBalance
from monoreg.penalties.gradient import GradientPenalty
from monoreg.torch_private import buffer_dict


@runtime_checkable
class MeasuresViolation(Protocol):
    """A penalty that can say how far a model is from what it asks. 0 is clean."""

    def violation(self, model: nn.Module, x: Any, /, *args: Any, **kwargs: Any) -> float: ...


@runtime_checkable
class Repairs(Protocol):
    """A penalty that ends training by changing the weights, and says how far the outputs moved."""

    def repair(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> float | None: ...


class Regularized(nn.Module):
    """Calls as `model` does. `regularization(x)` is the weighted penalty to add to the loss.

    With `weight="auto"`, each training step that meets a violation gets the weight at which the
    penalty's gradient is 2 to 50 times as large as that of the rest of the loss has lately been:
    more while violations persist. That suits a loss and a target in any unit.
    `load_state_dict` restores what an automatic weight has
    learned, and leaves a fixed weight as the constructor set it.

    Args:
        penalty: a module that is called as `penalty(model, x, ...)`, and returns a scalar.
        every: take the penalty on one training step in `every`, with `every` times the weight.

    Attributes:
        weight: the last weight. It is never narrower than float32.
        omega: the last unweighted penalty, detached, for logging.
        steps: the training steps so far, if `every` is above 1.

    >>> from monoreg import BatchSampler, Constraints, Domain, GradientPenalty
    >>> net, x = nn.Linear(1, 1), torch.rand(8, 1)
    >>> _ = nn.init.constant_(net.weight, -1)
    >>> penalty = GradientPenalty(Constraints(increasing=[0]), BatchSampler(Domain([0], [1])))
    >>> model = Regularized(net, penalty, weight=10, every=2)
    >>> [model.regularization(x).item() for _ in range(3)]
    [20.0, 0.0, 20.0]
    """

    weight: Tensor
    omega: Tensor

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
        self.steps = 0
        self._starts_at_zero = start == 0
        first = next(self.parameters(), None)
        dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
        device = None if first is None or first.is_meta else first.device
        self.register_buffer("weight", torch.tensor(start, dtype=dtype, device=device))
        self.register_buffer("omega", torch.zeros_like(self.weight), persistent=False)
        self.balance = GradientBalance(self.weight) if self.auto else None
        self.register_state_dict_post_hook(_save_steps)
        self.register_load_state_dict_pre_hook(_choose_loaded)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        penalty = self.penalty
        if isinstance(penalty, GradientPenalty) and penalty.encoders and self._is_training():
            with penalty.recording(self.model, *args, **kwargs):
                return self.model(*args, **kwargs)
        return self.model(*args, **kwargs)

    def regularization(self, *args: Any, **kwargs: Any) -> Tensor:
        """`weight * penalty(model, x, ...)`. A weight of 0 calls nothing and draws nothing."""
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._regularization)(args, kwargs)
        return self._regularization(args, kwargs)

    def violation(self, x: Any, *args: Any, **kwargs: Any) -> float:
        """How far the model is from what the penalty asks, on validation rows. 0 is clean.

        The same weights and rows give the same figure, and no random stream is consumed.
        """
        if self._is_off():
            return 0.0
        with torch.no_grad():
            if isinstance(self.penalty, MeasuresViolation):
                return self.penalty.violation(self.model, x, *args, **kwargs)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                return float(self.penalty(self.model, x, *args, **kwargs))

    def finish(self, *args: Any, **kwargs: Any) -> float:
        """Call once after training, with the model's further arguments if it has any.

        A `BoundPenalty` then repairs the weights until it holds. The result is how far the outputs
        moved, as `BoundPenalty.repair` gives it, or 0 if the penalty has nothing to repair.
        """
        if isinstance(self.penalty, Repairs) and not self._is_off():
            return self.penalty.repair(self.model, *args, **kwargs) or 0.0
        return 0.0

    def _regularization(self, args: tuple, kwargs: dict[str, Any]) -> Tensor:
        is_training = self._is_training()
        every = self.every if is_training else 1
        if self._is_off() or (every > 1 and not self._count_step()):
            return torch.zeros((), device=self.weight.device, requires_grad=True)
        omega = _widened(self.penalty(self.model, *args, **kwargs))
        buffer_dict(self)["omega"] = omega.detach()  # Quicker than `setattr`.
        if omega.device != self.weight.device:  # The model was moved without this wrapper.
            self.weight = self.weight.to(omega.device)
        if self.balance is not None and is_training and omega.requires_grad:
            parameters = [each for each in self.parameters() if each.requires_grad]
            if isinstance(self.penalty, GradientPenalty):
                self.balance.follow(self.penalty.violating_share)
            if parameters:
                weighted, self.weight = self.balance(omega, parameters, self.weight, every)
                return weighted
        return (self.weight if every == 1 else every * self.weight) * omega

    def _is_training(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def _is_off(self) -> bool:
        """Whether the weight is 0. An accelerator is not waited for, unless that is likely."""
        return (self._starts_at_zero or self.weight.is_cpu) and self.weight.item() == 0

    def _count_step(self) -> bool:
        """Whether the penalty is due in this step."""
        self.steps += 1
        return (self.steps - 1) % self.every == 0

    def _apply(self, *args: Any, **kwargs: Any) -> "Regularized":
        """Every cast comes here. In half precision, a weight of 1e5 would overflow."""
        owners = [self] if self.balance is None else [self, self.balance]
        before = [(owner, *each) for owner in owners for each in owner.named_buffers(recurse=False)]
        super()._apply(*args, **kwargs)
        for owner, name, values in before:
            cast = owner.get_buffer(name)
            if cast.element_size() < 4:
                setattr(owner, name, values.to(cast.device, torch.float32))
        return self


def _widened(value: Tensor) -> Tensor:
    return value.to(torch.promote_types(value.dtype, torch.float32))


def _save_steps(module: Regularized, state: dict[str, Any], prefix: str, _: Any) -> None:
    """The count is kept on the host, so that no step waits for the device to read it."""
    if module.every > 1:
        state[prefix + "steps"] = torch.tensor(module.steps, device="cpu")


def _choose_loaded(module: Regularized, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Takes what applies to `module` from `state`, which may be of any `weight` and `every`."""
    module.steps = int(state.pop(prefix + "steps", module.steps))
    saved = state.get(prefix + "weight", module.weight)
    is_usable = module.auto and 0 < saved < torch.inf
    state[prefix + "weight"] = _widened(saved) if is_usable else module.weight
    if module.balance is None:
        for key in [key for key in state if key.startswith(prefix + "balance.")]:
            del state[key]
    else:
        for name, values in module.balance.named_buffers(prefix + "balance"):
            state[name] = _widened(state.get(name, values))
