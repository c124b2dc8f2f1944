"""Muon (Jordan et al., 2024) for a batch of weight matrices, with AdamW for the other weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from monoreg.models.steered.fused import kernels, serves
from monoreg.training.threads import share_out

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's quintic, which lifts small values quickly
_ITERATIONS = 3  # Muon takes 5, for far larger matrices. Each costs three products.
_PRODUCTS = 4  # The kernel's work is about that of so many products with the whole matrix.
_ADAM_SIZE = 0.2  # The typical size of an entry of Adam's update, so that one rate serves both.
_BETAS = (0.9, 0.98)  # A fit can be 500 steps, too few for Adam's usual memory of 1,000.
_ADAM_EPS = 1e-9  # The loss is a mean over members too, so gradients are smaller than usual.
_SMALLEST_NORM = 1e-12  # keeps a gradient of 0 from giving NaN


class Muon(torch.optim.Optimizer):
    """Learns every direction of a weight matrix at the same speed.

    A group that is marked "orthogonal" holds weights of shape (members, outputs, inputs). Each
    matrix moves by its momentum, with the singular values set near 1. Other groups use AdamW.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, weight_decay: float) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "betas": _BETAS, "orthogonal": False}
        super().__init__(groups, defaults)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        is_fused = serves(self.param_groups[0]["params"][0])
        for group in self.param_groups:
            weights = [each for each in group["params"] if each.grad is not None and each.numel()]
            for weight in weights:
                if not self.state[weight]:
                    mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
                    self.state[weight].update(mean=mean, square=square, step=weight.new_zeros(()))
            if is_fused:
                for weight in weights:
                    self._fused_step(weight, weight.grad, group)
            elif group["orthogonal"]:
                for weight in weights:
                    self._orthogonal_step(weight, weight.grad, group)
            elif weights:
                self._adam_step(weights, [weight.grad for weight in weights], group)

    def _fused_step(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        lr, betas, state = group["lr"], tuple(group["betas"]), self.state[weight]
        arrays = weight.numpy(force=True), gradient.contiguous().numpy(), state["mean"].numpy()
        kept = 1 - lr * group["weight_decay"]
        if group["orthogonal"]:
            rule = _NEWTON_SCHULZ, _ITERATIONS, _SMALLEST_NORM, betas[0], kept, lr * _size(weight)
            work = _PRODUCTS * arrays[0].size * min(arrays[0].shape[1:])
            share_out(kernels().orthogonal_step, len(arrays[0]), work, *arrays, *rule)
        else:
            more = state["square"].numpy(), state["step"].numpy()
            kernels().adam_step(*arrays, *more, betas, _ADAM_EPS, kept, lr)

    def _orthogonal_step(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        lr, beta = group["lr"], group["betas"][0]
        momentum = self.state[weight]["mean"].lerp_(gradient, 1 - beta)
        update = _orthogonalised(gradient.lerp(momentum, beta))  # Nesterov's look ahead
        weight.mul_(1 - lr * group["weight_decay"]).add_(update, alpha=-lr * _size(weight))

    def _adam_step(
        self, weights: list[Tensor], gradients: list[Tensor], group: dict[str, Any]
    ) -> None:
        states = [self.state[weight] for weight in weights]
        adamw(
            weights,
            gradients,
            exp_avgs=[state["mean"] for state in states],
            exp_avg_sqs=[state["square"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=_ADAM_EPS,
            maximize=False,
        )


def _size(matrices: Tensor) -> float:
    """The factor that gives an orthogonal update the size of Adam's."""
    return _ADAM_SIZE * max(matrices.shape[1:]) ** 0.5


def _orthogonalised(matrices: Tensor) -> Tensor:
    """The matrices with their singular values moved near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + _SMALLEST_NORM)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
