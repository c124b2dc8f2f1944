"""Every private name of torch that monoreg uses. Each has a test."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = ["tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]

CALL_WITH_HOOKS = "_call_impl"  # The method of a module that runs its hooks and its `forward`.
EXPORT_MODULE = "torch.export._unlift"  # It builds the module of an ExportedProgram.

foreach_lerp_ = torch._foreach_lerp_
foreach_copy_ = torch._foreach_copy_


def parameter_dict(module: nn.Module) -> dict[str, Any]:
    """The dict in which `module` keeps its own parameters. Writing to it runs no check."""
    return module._parameters


def buffer_dict(module: nn.Module) -> dict[str, Any]:
    """The dict in which `module` keeps its own buffers. Writing to it runs no check."""
    return module._buffers


def forward_pre_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    return list(module._forward_pre_hooks.values())


def forward_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    return list(module._forward_hooks.values())


def has_global_forward_hooks() -> bool:
    registry = nn.modules.module
    return bool(registry._global_forward_hooks or registry._global_forward_pre_hooks)


def disable_torch_function() -> AbstractContextManager[Any]:
    """A block in which tensor subclasses do not see `__torch_function__` calls."""
    return torch._C.DisableTorchFunctionSubclass()


def wrapper_tensor(cls: type, shape: tuple[int, ...], dtype: torch.dtype, device: Any) -> Any:
    """An instance of a subclass of `Tensor` that has a shape and no storage."""
    return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)


def is_transforming(user_modes: bool = True) -> bool:
    """Whether `jit.trace`, `torch.func`, a dispatch mode or forward-mode autograd is active.

    Without `user_modes`, only torch's own dispatch modes count, such as those that trace.
    """
    modes = torch._C._len_torch_dispatch_stack()
    if modes and not user_modes:
        stack = _get_current_dispatch_mode_stack()
        modes = sum(type(mode).__module__.startswith("torch.") for mode in stack)
    return bool(
        modes
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_intercepted(module: nn.Module) -> bool:
    """Whether calling `module` runs anything but its class's `forward`, global hooks aside."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._compiled_call_impl
        or "forward" in vars(module)
    )


def has_backward_hooks(module: nn.Module) -> bool:
    """Whether `module` has backward hooks of its own, or all modules have."""
    registry = nn.modules.module
    everywhere = registry._global_backward_hooks or registry._global_backward_pre_hooks
    return bool(module._backward_hooks or module._backward_pre_hooks or everywhere)


def is_batched_grad(grad: Tensor) -> bool:
    """Whether `grad` comes from `autograd.grad(..., is_grads_batched=True)`."""
    return torch._C._functorch.is_legacy_batchedtensor(grad)


def is_dynamo_imported() -> bool:
    """If not, nothing is compiled, and the slow import can be spared."""
    return "torch._dynamo" in sys.modules


def is_exported(module: object) -> bool:
    """Whether `module` came from `ExportedProgram.module()`."""
    return any(kind.__module__ == EXPORT_MODULE for kind in type(module).__mro__)


def is_export_guard(module: nn.Module) -> bool:
    """Whether `module` is the part of an exported module that only checks its inputs' sizes."""
    return is_exported(module) and type(module).__name__ == "GuardsFn"
