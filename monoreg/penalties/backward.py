"""Adjusts the autograd graph of a penalty before its backward pass."""

from typing import Any

import torch
from torch import Tensor, nn

from monoreg.probing.probe import Probe

_NO_FORMULA = {"NotImplemented", "Error"}
# The derivatives of ReLU, leaky ReLU and hardtanh. Each has a second derivative of exactly zero.
_PIECEWISE_CONSTANT = {
    f"{name}BackwardBackward0" for name in ("Threshold", "LeakyRelu", "Hardtanh")
}


def prepare_double_backward(slopes: Tensor) -> bool:
    """Whether every operation behind `slopes` has a derivative. Also cuts the paths that carry 0.

    Torch passes a ReLU's second derivative on as a tensor of zeros, through the whole forward
    graph. Passing None in its place gives the same gradients without those matrix products.
    """
    waiting, seen = [slopes.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            if type(node).__name__ in _NO_FORMULA:
                return False
            if type(node).__name__ in _PIECEWISE_CONSTANT:
                node.register_hook(lambda gradients, _: (gradients[0], None))
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return True


def reaching(omega: Tensor, probe: Probe) -> Tensor:
    """`omega`, from which each parameter with dense gradients gets one, even if it is zero."""
    if not torch.is_grad_enabled():
        return omega
    tables = (m for m in probe.modules if isinstance(m, nn.Embedding | nn.EmbeddingBag))
    sparse = {id(table.weight) for table in tables if table.sparse}
    dense = [each for each in probe.parameters if id(each) not in sparse]
    return _ZeroGradients.apply(omega, *dense).requires_grad_()


class _ZeroGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, omega: Tensor, *parameters: Tensor) -> Tensor:
        ctx.parameters = parameters
        return omega.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.parameters, ctx.needs_input_grad[1:], strict=True)
        return gradient, *(torch.zeros_like(each) if needed else None for each, needed in pairs)
