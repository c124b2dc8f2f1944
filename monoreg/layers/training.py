"""A sequence of layers in training mode on the CPU, as one node of the autograd graph.

At small batches, the calls of torch between the kernels would take longer than the kernels do.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.layers.calibrator import Calibrator
from monoreg.layers.fusion import has_kernels, has_nan, is_eager, kernels, may_skip_calls
from monoreg.layers.lattice import Lattice
from monoreg.layers.linear import LinearEmbedding

# From the gradient of a layer's output to that of its input, and those of its parameters.
Backward = Callable[[np.ndarray], tuple[np.ndarray, list[Tensor]]]


def fused_training(layers: Iterable[Any], x: Tensor) -> Tensor | None:
    """The last layer's output, or None if the layers must be called."""
    if not (torch.is_grad_enabled() and may_skip_calls(x) and len(x)):
        return None
    layers, width = list(layers), x.shape[1]
    parameters: list[Any] = []
    for layer in layers:
        if not (layer.training and _has_step(layer) and layer.in_features == width):
            return None
        if torch_private.is_intercepted(layer) or torch_private.has_backward_hooks(layer):
            return None
        parameters += torch_private.parameter_dict(layer).values()
        width = layer.out_features
    for each in parameters:
        if not (type(each) is nn.Parameter and each.dtype == x.dtype):
            return None
        if not (each.is_cpu and each.is_contiguous()):
            return None
    return _Sequence.apply(layers, x, *parameters)


class _Sequence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: list[Any], x: Tensor, *parameters: Tensor) -> Tensor:
        ctx.layers, ctx.backwards, columns = layers, [], x.numpy().T.copy()
        ctx.save_for_backward(x, *parameters)
        for layer, own in zip(layers, _by_layer(layers, parameters), strict=True):
            if not layer._takes_nan and has_nan(columns):
                layer._check_input(torch.from_numpy(columns.T))
            layer._write_back(own[0].data)
            columns, backward = _STEPS[type(layer)](layer, columns, *own)
            ctx.backwards.append(backward)
        return torch.from_numpy(np.ascontiguousarray(columns.T))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        backwards, ctx.backwards = ctx.backwards, None  # Freed with the graph's other buffers.
        first_order = not (torch.is_grad_enabled() or torch_private.is_batched_grad(grad))
        if not (backwards and first_order and is_eager(grad) and has_kernels(grad)):
            _, pull_back, *_ = torch.func.vjp(lambda *each: _defined(ctx.layers, *each), *inputs)
            return None, *pull_back(grad)
        columns, grads = grad.numpy(force=True).T.copy(), list[Tensor]()
        with torch.autocast("cpu", enabled=False):
            for backward in reversed(backwards):
                columns, own = backward(columns)
                grads[:0] = own
        return None, torch.from_numpy(columns.T) if wanted[0] else None, *grads


def _by_layer(layers: list[Any], parameters: Sequence[Tensor]) -> list[list[Tensor]]:
    """Each layer's weight, and its bias if it is linear."""
    rest = iter(parameters)
    return [[next(rest) for _ in range(1 + (type(each) is LinearEmbedding))] for each in layers]


def _defined(layers: list[Any], x: Tensor, *parameters: Tensor) -> Tensor:
    """The same function in torch operations, for second derivatives and batched gradients."""
    columns = x.t()
    for layer, (weight, *bias) in zip(layers, _by_layer(layers, parameters), strict=True):
        columns = weight @ columns + bias[0][:, None] if bias else layer._evaluate(columns, weight)
    return columns.t()


def _has_step(layer: Any) -> bool:
    if len(torch_private.parameter_dict(layer)) != 1 + (type(layer) is LinearEmbedding):
        return False
    if type(layer) is Lattice:
        return layer.interpolation == "simplex" or max(layer.sizes) == 2
    return type(layer) is LinearEmbedding or (type(layer) is Calibrator and not layer._any_curved)


def _look_up(name: str, x: np.ndarray, *tensors: Tensor) -> tuple[np.ndarray, Backward]:
    """The kernel `name`, which takes `x`, the values and its constants."""
    arrays, out = [x, *(each.numpy() for each in tensors)], np.empty((len(x), x.shape[-1]), x.dtype)
    getattr(kernels(), name)(*arrays, out)

    def backward(grad: np.ndarray) -> tuple[np.ndarray, list[Tensor]]:
        grad_x, grad_values = np.empty_like(x), np.empty_like(arrays[1])
        getattr(kernels(), name + "_backward")(*arrays, grad, grad_x, grad_values)
        return grad_x.reshape(-1, x.shape[-1]), [torch.from_numpy(grad_values)]

    return out, backward


def _calibrator(layer: Calibrator, x: np.ndarray, weight: Tensor) -> tuple[np.ndarray, Backward]:
    return _look_up("piecewise_linear", x, weight, layer.keypoints, layer.counts)


def _lattice(layer: Lattice, x: np.ndarray, weight: Tensor) -> tuple[np.ndarray, Backward]:
    constants = [layer.grid] + ([] if layer.interpolation == "simplex" else [layer.directions])
    groups = layer.groups
    dealt = x.reshape(*groups.shape, -1) if layer._in_order else x.take(groups.numpy(), 0)
    out, of_dealt = _look_up(layer.interpolation, dealt, weight, *constants)

    def backward(grad: np.ndarray) -> tuple[np.ndarray, list[Tensor]]:
        parts, own = of_dealt(grad)
        grad_x = torch.from_numpy(np.zeros_like(x))
        return grad_x.index_add_(0, groups.flatten(), torch.from_numpy(parts)).numpy(), own

    return out, of_dealt if layer._in_order else backward


def _linear(_: Any, x: np.ndarray, weight: Tensor, bias: Tensor) -> tuple[np.ndarray, Backward]:
    columns = torch.from_numpy(x)
    out = torch.mm(weight, columns).numpy()
    out += bias.numpy()[:, None]

    def backward(grad: np.ndarray) -> tuple[np.ndarray, list[Tensor]]:
        of_out = torch.from_numpy(grad)
        return torch.mm(weight.T, of_out).numpy(), [torch.mm(of_out, columns.T), of_out.sum(1)]

    return out, backward


_STEPS: dict[type, Callable[..., tuple[np.ndarray, Backward]]] = {
    Calibrator: _calibrator,
    LinearEmbedding: _linear,
    Lattice: _lattice,
}
