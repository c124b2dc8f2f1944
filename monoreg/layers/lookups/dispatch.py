"""Choosing among the forms of a look-up, and joining the fast ones to autograd."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from monoreg import torch_private
from monoreg.layers.cache import ContentCache
from monoreg.layers.fusion import PLAIN_TYPES, has_kernels, holds_values, is_eager, kernels


class Form(Protocol):
    """A look-up with a first derivative of its own, for contiguous and detached tensors."""

    def serves(self, x: Tensor) -> bool: ...

    def forward(
        self, cache: ContentCache | None, x: Tensor, values: Tensor, *constants: Tensor
    ) -> Any:
        """The result, and what `backward` needs."""

    def backward(self, saved: Any, grad: Tensor, for_x: bool) -> tuple[Tensor | None, Tensor]:
        """The gradients of `x`, if they are wanted, and of `values`."""


@dataclass(frozen=True)
class Fused:
    """The numba kernel `name`. Its gradient is the kernel with `_backward` added to that name."""

    name: str

    def serves(self, x: Tensor) -> bool:
        return has_kernels(x) and is_eager(x)

    def forward(self, cache: ContentCache | None, *tensors: Tensor) -> Any:
        arrays, x = [tensor.numpy() for tensor in tensors], tensors[0]
        out = x.new_empty(x.shape[0], x.shape[-1])
        getattr(kernels(), self.name)(*arrays, out.numpy())
        return out, arrays

    def backward(self, saved: Any, grad: Tensor, for_x: bool) -> tuple[Tensor | None, Tensor]:
        grad_x, grad_values = np.empty_like(saved[0]), np.empty_like(saved[1])
        kernel = getattr(kernels(), self.name + "_backward")
        kernel(*saved, grad.contiguous().numpy(), grad_x, grad_values)
        return torch.from_numpy(grad_x), torch.from_numpy(grad_values)


@dataclass(frozen=True)
class LookUp:
    """`(x, values, *constants) -> (units, batch)`. Each argument has the units on its first axis.

    Eager calls take the `fused` CPU kernels, or else the `batched` torch operations. Tracers,
    `torch.func` and second derivatives take the `definition`.
    """

    definition: Callable[..., Tensor]
    fused: Form
    batched: Form | None = None

    def __call__(
        self, x: Tensor, values: Tensor, *constants: Tensor, cache: ContentCache | None = None
    ) -> Tensor:
        form = self._form(x) if type(values) in PLAIN_TYPES else None
        if form is None:
            return self.definition(x, values, *constants)
        x, values = x.contiguous(), values.contiguous()
        if torch.is_grad_enabled() and (x.requires_grad or values.requires_grad):
            if not x.is_cpu:  # Inside the function, the cache could not tell that this is training.
                cache = None
            return _Differentiable.apply(x, values, (self.definition, form, cache, constants))
        return form.forward(cache, x, values, *constants)[0]

    def _form(self, x: Tensor) -> Form | None:
        if self.fused.serves(x):
            return self.fused
        return self.batched if self.batched and holds_values(x) and self.batched.serves(x) else None


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor, call: Any) -> Tensor:
        ctx.definition, ctx.form, cache, ctx.constants = call
        ctx.save_for_backward(x, values)
        out, ctx.saved = ctx.form.forward(cache, x, values, *ctx.constants)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, values = ctx.saved_tensors
        saved, ctx.saved = ctx.saved, None  # Freed with the graph's other buffers.
        first_order = not (torch.is_grad_enabled() or torch_private.is_batched_grad(grad))
        if first_order and holds_values(grad) and ctx.form.serves(grad):
            saved = saved or ctx.form.forward(None, x, values, *ctx.constants)[1]
            return *ctx.form.backward(saved, grad, ctx.needs_input_grad[0]), None
        _, pull_back, *_ = torch.func.vjp(
            lambda *inputs: ctx.definition(*inputs, *ctx.constants), x, values
        )
        return *pull_back(grad), None
