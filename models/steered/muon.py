"""Muon (Jordan et al., 2024) for a batch of weight matrices, with AdamW for the other weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 3
_ADAM_SIZE = 0.2  # The typical size of an entry of Adam's update, so that one rate serves both.


class Muon(torch.optim.Optimizer):
    """Groups marked "orthogonal" hold (members, outputs, inputs), and move by their momentum with
    its singular values set near 1. Every direction is then learned at the same speed."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, weight_decay: float) -> None:
        defaults = {"betas": (0.9, 0.98), "orthogonal": False}
        super().__init__(groups, defaults | {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [each for each in group["params"] if each.grad is not None and each.numel()]
            for weight in weights:
                if not self.state[weight]:
                    mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
                    self.state[weight].update(mean=mean, square=square, step=weight.new_zeros(()))
            if group["orthogonal"]:
                for weight in weights:
                    self._orthogonal_step(weight, group)
            elif weights:
                self._adam_step(weights, group)

    def _orthogonal_step(self, weight: Any, group: dict[str, Any]) -> None:
        lr, beta = group["lr"], group["betas"][0]
        momentum = self.state[weight]["mean"].lerp_(weight.grad, 1 - beta)
        update = _orthogonal(weight.grad.lerp(momentum, beta))
        size = _ADAM_SIZE * max(weight.shape[1:]) ** 0.5
        weight.mul_(1 - lr * group["weight_decay"]).add_(update, alpha=-lr * size)

    def _adam_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        means, squares, steps = (
            [self.state[each][name] for each in weights] for name in ("mean", "square", "step")
        )
        adamw(
            *(weights, [each.grad for each in weights], means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-9,
            maximize=False,
        )


def _orthogonal(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
