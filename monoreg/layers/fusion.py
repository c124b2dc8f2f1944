"""Choosing between an operation's plain torch form and its fused CPU kernels."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from monoreg import torch_private

_REAL = (Tensor, nn.Parameter)
_fusing = True


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Within this block, in every thread, layers use torch operations alone, as on a GPU."""
    global _fusing
    before, _fusing = _fusing, False
    try:
        yield
    finally:
        _fusing = before


def is_eager(tensor: Tensor) -> bool:
    """Whether `tensor` holds real numbers, and nothing is tracing or transforming the code."""
    return not (
        torch.compiler.is_dynamo_compiling()
        or type(tensor) not in _REAL
        or torch_private.is_transforming()
    )


def has_kernels(tensor: Tensor) -> bool:
    """Whether the kernels are switched on, and serve this device and dtype."""
    return _fusing and tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)


@functools.cache
def kernels() -> ModuleType:
    """The numba kernels, imported on first use."""
    return importlib.import_module("monoreg.layers.kernels")


@dataclass(frozen=True)
class Interpolation:
    """A look-up `(x, values, *constants) -> (units, batch)` in two interchangeable forms.

    `plain` is the definition. `kernel` names the fused form, whose gradient is the kernel of the
    same name with `_backward` added. Every argument has one entry a unit on its first axis.
    """

    plain: Callable[..., Tensor]
    kernel: str

    def __call__(self, x: Tensor, values: Tensor, *constants: Tensor) -> Tensor:
        if not (has_kernels(x) and is_eager(x) and type(values) in _REAL):
            return self.plain(x, values, *constants)
        x, values = x.contiguous(), values.contiguous()
        if torch.is_grad_enabled() and (x.requires_grad or values.requires_grad):
            return _Fused.apply(self, x, values, *constants)
        return self.fused(x, values, *constants)

    def fused(self, x: Tensor, *arguments: Tensor) -> Tensor:
        """The kernel's result, with no graph."""
        out = x.new_empty(x.shape[0], x.shape[-1])
        _launch(self.kernel, x, *arguments, out)
        return out


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, interpolation: Interpolation, *arguments: Tensor) -> Tensor:
        ctx.interpolation, ctx.constants = interpolation, arguments[2:]
        ctx.save_for_backward(*arguments[:2])
        return interpolation.fused(*arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, values = ctx.saved_tensors
        batched = torch_private.is_batched_grad(grad)
        if is_eager(grad) and not (batched or torch.is_grad_enabled()):
            grads = torch.empty_like(x), torch.empty_like(values)
            name = ctx.interpolation.kernel + "_backward"
            _launch(name, x, values, *ctx.constants, grad.contiguous(), *grads)
        else:  # This gradient will itself be differentiated or batched, which no kernel can follow.
            _, pull_back, *_ = torch.func.vjp(
                lambda *inputs: ctx.interpolation.plain(*inputs, *ctx.constants), x, values
            )
            grads = pull_back(grad)
        return None, *grads, *[None] * len(ctx.constants)


def _launch(name: str, *tensors: Tensor) -> None:
    getattr(kernels(), name)(*[tensor.numpy() for tensor in tensors])
