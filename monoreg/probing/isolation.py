"""Keeps a model's mode and buffers as they were while it is probed."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from monoreg import torch_private
from monoreg.probing.devices import without_autocast


@contextmanager
def probing(model: Any, device: str) -> Iterator[Any]:
    """Yields `model`, out of any DistributedDataParallel wrapper, and afterwards restores it.

    Meanwhile a module is in eval mode, works on copies of its buffers, and runs eagerly, with no
    autocast and with kernels that can be differentiated twice. If `model` is a function, that
    holds for each module that it calls.
    """
    model = unwrapped(model)
    with ExitStack() as stack:
        _use_plain_torch(stack)
        if isinstance(owner := getattr(model, "__self__", model), nn.Module):
            modules = list(owner.modules())
            _set_modes(stack, modules, device)
            stack.enter_context(_copied_buffers(modules))
        if not isinstance(model, nn.Module):
            _isolate_when_called(stack, device)
        yield model


def unwrapped(model: Any) -> Any:
    """`model` without its DistributedDataParallel wrappers, or an exported program's module."""
    if isinstance(model, torch.export.ExportedProgram):
        return model.module()
    while isinstance(model, nn.parallel.DistributedDataParallel):
        model = model.module
    return model


@contextmanager
def replaced(
    modules: list[nn.Module],
    stores: Sequence[Callable[[nn.Module], dict[str, Any]]],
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


def _use_plain_torch(stack: ExitStack) -> None:
    if torch.is_inference_mode_enabled():
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
    stack.enter_context(without_autocast())
    if torch_private.is_dynamo_imported():
        stack.enter_context(torch.compiler.set_stance("force_eager"))
    stack.enter_context(sdpa_kernel(SDPBackend.MATH))


def _set_modes(stack: ExitStack, modules: list[nn.Module], device: str) -> None:
    if device == "cuda" and any(isinstance(module, nn.RNNBase) for module in modules):
        # `cudnn.flags` also reads the TF32 flags, which raises once `fp32_precision` is set.
        stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False
    stack.enter_context(_eval_mode(modules))


def _copied_buffers(modules: list[nn.Module]) -> AbstractContextManager[None]:
    return replaced(modules, [torch_private.buffer_dict], Tensor.clone)


def _isolate_when_called(stack: ExitStack, device: str) -> None:
    """A function does not list its modules, so global hooks find each as it is called.

    Buffers are copied for one outermost call at a time, as `functional_call` swaps them too.
    """
    thread, seen, running = threading.get_ident(), set[nn.Module](), list[nn.Module]()
    copies = ExitStack()

    def before(module: nn.Module, *_: Any) -> None:
        if running or threading.get_ident() != thread:
            return
        running.append(module)
        modules = list(module.modules())
        if module not in seen:
            seen.update(modules)
            _set_modes(stack, modules, device)
        copies.enter_context(_copied_buffers(modules))

    def after(module: nn.Module, *_: Any) -> None:
        if running == [module] and threading.get_ident() == thread:
            running.clear()
            copies.close()

    registry = nn.modules.module
    stack.enter_context(copies)
    stack.enter_context(registry.register_module_forward_pre_hook(before))
    stack.enter_context(registry.register_module_forward_hook(after, always_call=True))


@contextmanager
def _eval_mode(modules: list[nn.Module]) -> Iterator[None]:
    modes = [module.training for module in modules]
    # Writing the flags is far quicker than `eval`, and the same unless a module overrides that.
    if all(map(_has_plain_mode, modules)):
        try:
            for module in modules:
                vars(module)["training"] = False
            yield
        finally:
            for module, mode in zip(modules, modes, strict=True):
                vars(module)["training"] = mode
    elif any(modes):
        try:
            with suppress(NotImplementedError):  # An exported program has its mode built in.
                modules[0].eval()
            yield
        finally:
            with suppress(NotImplementedError):
                modules[0].train(modes[0])
            for module, mode in zip(modules, modes, strict=True):
                if module.training != mode:
                    module.training = mode
    else:
        yield


def _has_plain_mode(module: nn.Module) -> bool:
    kind, own = type(module), vars(module)
    inherits = kind.train is nn.Module.train and kind.eval is nn.Module.eval
    return inherits and "training" in own and "train" not in own and not hasattr(kind, "training")
