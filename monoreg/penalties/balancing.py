"""The automatic weight, which sets the penalty's gradient in proportion to that of the task.

No fixed number suits every loss, unit and architecture. A ratio of two gradients has no unit, and
is right from the second step on. It also cannot grow without end where a violation never quite
goes away, as a weight that rises after each violation does.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

# The norm of the penalty's gradient over that of the task's, in a step that meets a violation.
# At 1 the two only balance, and a violation that the data ask for stays. The ratio acts as a
# Lagrange multiplier for a target share of violating points. It stops at a limit, beyond which it
# would only stall the fit. scripts/studies/auto_weight.py and shapes.py measure these numbers.
_LOWEST_RATIO, _HIGHEST_RATIO = 2.0, 50.0
_TARGET_SHARE = 0.002
# Of the ratio's logarithm in one step. So about one step in 20 may be far over the target.
_LARGEST_FALL, _LARGEST_RISE = 0.005, 0.1
# The share of the task's running norm that each new measurement replaces. Early in training that
# norm falls by orders of magnitude, so the memory is short.
_NEW_SHARE = 0.3

Gradients = Sequence[Tensor | None]


class GradientBalance(nn.Module):
    """Weighs a penalty without seeing the loss that the user adds it to.

    It differentiates the penalty at once, and hands that gradient on when the user calls
    `backward`. Whatever else then arrives at the parameters is the task's gradient, whose norm
    serves the following steps. No value is read on the host.

    Attributes:
        ratio: of the two gradients' norms.
        task_norm: the running norm of the task's gradient. It is 0 until one has been seen.
        new_squares: the squared norm that has arrived since the last step.
    """

    ratio: Tensor
    task_norm: Tensor
    new_squares: Tensor

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.register_buffer("ratio", torch.full_like(like, _LOWEST_RATIO))
        self.register_buffer("task_norm", torch.zeros_like(like))
        self.register_buffer("new_squares", torch.zeros_like(like))
        self._watch: _Watch | None = None

    def forward(
        self, omega: Tensor, parameters: Sequence[Tensor], last_weight: Tensor, factor: int
    ) -> tuple[Tensor, Tensor]:
        """`factor * weight * omega`, and the weight. It is `last_weight` if a gradient is 0."""
        if self._watch is not None:
            self._watch.stop()
        if self.task_norm.device != last_weight.device:
            self.to(last_weight.device)
        self._update_task_norm()
        gradients = torch.autograd.grad(omega, parameters, allow_unused=True)
        norms = [_norm(each, last_weight) for each in gradients if each is not None]
        norm = torch.stack(norms).norm() if norms else torch.zeros_like(last_weight)
        weight = self.ratio * self.task_norm / norm
        weight = weight.where(weight.isfinite() & (weight > 0), last_weight)
        self._watch = _Watch(parameters, self.new_squares)
        scale = factor * weight
        return _Precomputed.apply(
            omega.detach(), scale, gradients, self._watch, *parameters
        ), weight

    def follow(self, violating_share: float) -> None:
        """Adjusts the ratio to the share of the penalty's points that violated in this step."""
        change = min(_LARGEST_FALL * (violating_share / _TARGET_SHARE - 1), _LARGEST_RISE)
        self.ratio.mul_(math.exp(change)).clamp_(_LOWEST_RATIO, _HIGHEST_RATIO)

    def _update_task_norm(self) -> None:
        new = self.new_squares.sqrt()
        running = self.task_norm.lerp(new, _NEW_SHARE).where(self.task_norm > 0, new)
        # In mixed precision, a step's gradient overflows now and then.
        self.task_norm.copy_(running.where(new.isfinite() & (new > 0), self.task_norm))
        self.new_squares.zero_()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_watch": None}  # A copy has other parameters.


class _Watch:
    """Adds up the squares of the gradients that reach some parameters, less the penalty's own.

    Attributes:
        handed_on: the penalty's gradients that are on their way, by position.
        scale: by how much the user scaled the whole loss, as `GradScaler` does.
    """

    def __init__(self, parameters: Sequence[Tensor], squares: Tensor) -> None:
        self.squares = squares
        self.handed_on: dict[int, Tensor] = {}
        self.scale: Tensor | float = 1.0
        self._seen: set[int] = set()
        self._hooks: list[RemovableHandle] = [
            parameter.register_hook(partial(self._see, position))
            for position, parameter in enumerate(parameters)
        ]

    def stop(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _see(self, position: int, gradient: Tensor | None) -> None:
        # The task and the penalty may have a backward pass each, so a hook stays for two.
        if position in self._seen:
            self._hooks[position].remove()
        self._seen.add(position)
        if gradient is None:
            return
        gradient, own = gradient.detach(), self.handed_on.pop(position, None)
        of_task = gradient if own is None else gradient - own
        self.squares.add_((_norm(of_task, self.squares) / self.scale).square())


class _Precomputed(torch.autograd.Function):
    """`scale * omega`, where the gradients of `omega` are known already."""

    @staticmethod
    def forward(
        ctx: Any, omega: Tensor, scale: Tensor, gradients: Gradients, watch: _Watch, *_: Tensor
    ) -> Tensor:
        ctx.scale, ctx.gradients, ctx.watch = scale, gradients, watch
        return scale * omega

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        ctx.watch.scale = incoming
        scale = incoming * ctx.scale
        scaled = [g if g is None else g * scale.to(g.device) for g in ctx.gradients]
        ctx.watch.handed_on = {place: g for place, g in enumerate(scaled) if g is not None}
        return None, None, None, None, *scaled


def _norm(gradient: Tensor, like: Tensor) -> Tensor:
    values = gradient.coalesce().values() if gradient.is_sparse else gradient
    wide = torch.promote_types(values.dtype, torch.float32)
    return torch.linalg.vector_norm(values, dtype=wide).to(like)
