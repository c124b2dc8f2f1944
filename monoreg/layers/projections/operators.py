"""The projection kernels as operators, so that `torch.compile` and `torch.func` use them too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from monoreg.layers.fusion import has_kernels, is_eager, kernels


def has_operator(values: Tensor) -> bool:
    return has_kernels(values) and not (torch.compiler.is_exporting() or torch.jit.is_tracing())


def call_operator(name: str, values: Tensor, *constants: Tensor) -> Tensor:
    """Eager calls run the kernel directly, which is quicker than the operator."""
    if is_eager(values):
        return _run_kernel(name, values.detach(), *constants)
    return getattr(torch.ops.monoreg, name)(values, *constants)


def _run_kernel(name: str, values: Tensor, *constants: Tensor) -> Tensor:
    out = values.clone(memory_format=torch.contiguous_format)
    getattr(kernels(), name)(out.numpy(), *[constant.numpy() for constant in constants])
    return out


def _register(name: str, schema: str) -> None:
    def run_each(info: Any, dims: tuple[int, ...], values: Tensor, *constants: Tensor) -> Any:
        operator: Callable[..., Tensor] = getattr(torch.ops.monoreg, name)
        arguments = list(zip((values, *constants), dims, strict=True))
        members = [
            operator(*[each if dim is None else each.select(dim, i) for each, dim in arguments])
            for i in range(info.batch_size)
        ]
        return torch.stack(members), 0

    torch.library.define(f"monoreg::{name}", f"(Tensor values, {schema}) -> Tensor")
    torch.library.impl(f"monoreg::{name}", "cpu", partial(_run_kernel, name))
    torch.library.register_fake(
        f"monoreg::{name}", lambda values, *_: values.new_empty(values.shape)
    )
    torch.library.register_vmap(f"monoreg::{name}", run_each)


_register("project_chains", "Tensor directions, Tensor counts")
_register("project_order", "Tensor edges, Tensor directions")
_register("project_inequalities", "Tensor index, Tensor coefficients, Tensor bounds")
