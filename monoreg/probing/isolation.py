"""Keeps a model's mode and buffers as they were while it is probed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from monoreg import torch_private


@contextmanager
def probing(model: Any, device: str) -> Iterator[Any]:
    """Yields `model`, out of any DistributedDataParallel wrapper, and afterwards restores it.

    Meanwhile a module is in eval mode, works on copies of its buffers, and runs eagerly, with no
    autocast and with kernels that can be differentiated twice. If `model` is a function, that
    holds for each module that it calls.
    """
    model = unwrapped(model)
    with ExitStack() as stack:
        _use_plain_torch(stack, device)
        if isinstance(model, nn.Module):
            _isolate(stack, model, device)
        else:
            _isolate_when_called(stack, model, device)
        yield model


def unwrapped(model: Any) -> Any:
    """`model` without its DistributedDataParallel wrappers."""
    while isinstance(model, nn.parallel.DistributedDataParallel):
        model = model.module
    return model


@contextmanager
def replaced(
    modules: list[nn.Module],
    stores: list[Callable[[nn.Module], dict[str, Any]]],
    change: Callable[[Tensor], Tensor],
) -> Iterator[None]:
    """Swaps each stored tensor for `change(tensor)`. Tensors that were shared stay shared."""
    slots = [
        (store, name, tensor)
        for module in modules
        for store in (each(module) for each in stores)
        for name, tensor in store.items()
        if tensor is not None
    ]
    changed = {id(tensor): change(tensor) for _, _, tensor in slots}
    try:
        for store, name, tensor in slots:
            store[name] = changed[id(tensor)]
        yield
    finally:
        for store, name, tensor in slots:
            store[name] = tensor


def _use_plain_torch(stack: ExitStack, device: str) -> None:
    if torch.is_inference_mode_enabled():
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        stack.enter_context(torch.autocast(device, enabled=False))
    if torch_private.is_dynamo_imported():
        stack.enter_context(torch.compiler.set_stance("force_eager"))
    stack.enter_context(sdpa_kernel(SDPBackend.MATH))


def _isolate(stack: ExitStack, model: nn.Module, device: str) -> None:
    modules = list(model.modules())
    if device == "cuda" and any(isinstance(module, nn.RNNBase) for module in modules):
        # `cudnn.flags` also reads the TF32 flags, which raises once `fp32_precision` is set.
        stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False
    stack.enter_context(_eval_mode(modules))
    stack.enter_context(replaced(modules, [torch_private.buffer_dict], Tensor.clone))


def _isolate_when_called(stack: ExitStack, function: Any, device: str) -> None:
    """A function does not list its modules, so a global hook finds each at its first call."""
    thread, seen = threading.get_ident(), set[int]()

    def isolate(module: Any, *_: Any) -> None:
        is_new = isinstance(module, nn.Module) and id(module) not in seen
        if is_new and threading.get_ident() == thread:
            seen.update(map(id, module.modules()))
            _isolate(stack, module, device)

    isolate(getattr(function, "__self__", None))
    stack.enter_context(nn.modules.module.register_module_forward_pre_hook(isolate))


@contextmanager
def _eval_mode(modules: list[nn.Module]) -> Iterator[None]:
    modes = [module.training for module in modules]
    if not any(modes):
        yield
        return
    try:
        modules[0].eval()
        yield
    finally:
        modules[0].train(modes[0])
        for module, mode in zip(modules, modes, strict=True):
            if module.training != mode:
                module.training = mode
