"""Reads and adjusts the autograd graph of a penalty, to spare work that changes no gradient."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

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
    for node in _nodes_behind(slopes):
        name = type(node).__name__
        if name in _NO_FORMULA:
            return False
        if name in _PIECEWISE_CONSTANT:
            node.register_hook(_drop_second_gradient)
    return True


def input_layer(
    scores: Tensor, points: Tensor, modules: Sequence[nn.Module]
) -> tuple[Node, Tensor] | None:
    """The node and the weight of an `nn.Linear` that reads `points` as they are, if one does."""
    weights = {id(module.weight) for module in modules if type(module) is nn.Linear}
    for node in _nodes_behind(scores):
        if type(node).__name__ == "AddmmBackward0":
            _, (inputs, _), (transposed, _) = node.next_functions
            weight = _leaf_behind(transposed, "TBackward0")
            is_linear = weight is not None and id(weight) in weights
            if is_linear and _leaf_behind(inputs, "CloneBackward0") is points:
                assert weight is not None
                return node, weight
    return None


def with_zero_gradients(omega: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """`omega`, from which each of `parameters` gets a gradient, even if it is zero.

    So the same parameters get one whether or not a step meets a violation, as
    DistributedDataParallel requires.
    """
    return _ZeroGradients.apply(omega, *parameters).requires_grad_()


class _ZeroGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, omega: Tensor, *parameters: Tensor) -> Tensor:
        ctx.parameters = parameters
        return omega.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.parameters, ctx.needs_input_grad[1:], strict=True)
        return gradient, *(torch.zeros_like(each) if needed else None for each, needed in pairs)


def _nodes_behind(tensor: Tensor) -> Iterator[Node]:
    waiting, seen = [tensor.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            yield node
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]


def _leaf_behind(node: Node | None, kind: str) -> Tensor | None:
    """The leaf tensor that `node` reads, if the node is of this kind and reads one."""
    if node is None or type(node).__name__ != kind:
        return None
    return getattr(node.next_functions[0][0], "variable", None)


def _drop_second_gradient(gradients: tuple[Tensor, ...], _: Any) -> tuple[Tensor | None, ...]:
    return gradients[0], None
