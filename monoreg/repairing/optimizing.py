"""Fine-tunes a module about whose scales nothing is known.

One learning rate cannot suit a weight that reads an income in cents and one that reads a share. So
each single weight moves in a unit of its own.
"""

import math

import torch
from torch import Tensor, nn

from monoreg.repairing.teaching import BATCH_SIZE, Lessons

_SENSITIVITY_DRAWS = 8  # These give a unit to within about a quarter, which is enough.
_WARM_UP = 0.03  # The share of the steps. At the full rate, Adam's first steps undo a trained net.
_BETAS = (0.9, 0.99)  # A short memory, since a penalty's gradient changes by orders of magnitude.


class AdamInUnits:
    """Adam on a cosine schedule, where each weight's peak learning rate is its entry in `units`."""

    def __init__(self, weights: list[Tensor], units: list[Tensor]) -> None:
        self.weights = weights
        # One vector for all weights makes a step a few operations, however many layers there are.
        self.units = torch.cat([unit.flatten() for unit in units])
        self.move = torch.zeros_like(self.units)
        parts = self.move.split([weight.numel() for weight in weights])
        self.moves = [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]
        self.adam = torch.optim.Adam([self.move], betas=_BETAS, eps=1e-12, fused=True)

    def step(self, loss: Tensor, done: float) -> None:
        """Lowers `loss`. `done` is the share of all steps that has been taken."""
        gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        flat = torch.cat([gradient.to_dense().flatten() for gradient in gradients])
        self.move.zero_().grad = flat * self.units
        cosine = (1 + math.cos(math.pi * done)) / 2
        self.adam.param_groups[0]["lr"] = cosine * min(1.0, done / _WARM_UP)
        self.adam.step()
        self.move.mul_(self.units)
        for weight, move in zip(self.weights, self.moves, strict=True):
            weight.detach().add_(move)


def weights_and_units(module: nn.Module, lessons: Lessons) -> tuple[list[Tensor], list[Tensor]]:
    """The weights outside the reused encoders, and for each the size of a large change.

    That is the typical size of its tensor, unless a smaller change already moves the output by a
    standard deviation.
    """
    reused = set() if lessons.encoders is None else set(map(id, lessons.encoders.parameters()))
    weights: list[Tensor] = [
        each for each in module.parameters() if each.requires_grad and id(each) not in reused
    ]
    if not weights:
        return [], []
    squares = [torch.zeros_like(weight) for weight in weights]
    for _ in range(_SENSITIVITY_DRAWS):
        chosen = lessons.pick(BATCH_SIZE)
        outputs = lessons.to_columns(lessons.call(module, chosen), len(chosen)) / lessons.deviation
        if not outputs.requires_grad:
            return [], []
        # With random signs, the square of the sum's gradient estimates the mean square over rows.
        noise = torch.randn(outputs.shape, generator=lessons.generator, device="cpu").to(outputs)
        total = (outputs * noise).sum() / (outputs.numel() * _SENSITIVITY_DRAWS) ** 0.5
        gradients = torch.autograd.grad(total, weights, materialize_grads=True)
        for square, gradient in zip(squares, gradients, strict=True):
            square += gradient.to_dense().square()
    units = []
    for weight, square in zip(weights, squares, strict=True):
        typical = weight.detach().square().mean().sqrt().item()
        units.append(square.rsqrt().clamp(max=typical or 1.0))
    return weights, units
