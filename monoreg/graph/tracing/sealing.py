"""Treats a submodule that gets no constrained feature as a sealed box.

A pretrained encoder may branch on its mask, keep a cache or have hooks, none of which can be
traced. Its result has a slope of 0 all the same. What could spoil a proof is state that it leaves
behind, which the traced code around it would take for a constant. So that code must not read it.
"""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.graph.tracing.free import run_as_free
from monoreg.graph.tracing.modules import with_attribute
from monoreg.graph.tracing.tracer import Patched, Recording, Unsupported, tracers_in
from monoreg.probing.patches import OUR_LIBRARIES, find_forward_hook

_OF_EVERY_MODULE = frozenset(dir(nn.Module()))
_WATCHING = threading.Lock()  # All modules share the method that watches them.
_DATA = (Tensor, np.ndarray, Number, str, list, tuple, dict, set, type(None))


@contextmanager
def sealing(modules: list[nn.Module], recording: Recording) -> Iterator[None]:
    """Seals each of `modules` that is called on free tensors and has code other than torch's own.

    Those, with their parts, are added to `recording.sealed`. Any other module must have no hook.
    """
    with ExitStack() as stack:
        for module in modules:
            call = getattr(module, torch_private.CALL_WITH_HOOKS)
            sealed_call = partial(_call, module, call, recording)
            stack.enter_context(with_attribute(module, torch_private.CALL_WITH_HOOKS, sealed_call))
        yield


@contextmanager
def refusing_reads(sealed: Collection[nn.Module], recording: Recording) -> Iterator[None]:
    """Refuses the pass if traced code reads a buffer or a plain attribute of a sealed module."""
    watched = {id(module) for module in sealed}

    def get_attribute(module: nn.Module, name: str) -> Any:
        is_watched = id(module) in watched and name not in _OF_EVERY_MODULE
        if is_watched and not recording.is_paused and _is_state(module, name):
            recording.refuse(
                f"reads {name!r} of {recording.names[id(module)]}, which is not traced"
            )
        return object.__getattribute__(module, name)

    with _WATCHING:
        nn.Module.__getattribute__ = get_attribute  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            del nn.Module.__getattribute__


def _is_state(module: nn.Module, name: str) -> bool:
    """A name that the module lacks counts, since it may get it on other inputs."""
    if name in torch_private.parameter_dict(module) or name in dict(module.named_children()):
        return False
    try:
        return isinstance(object.__getattribute__(module, name), _DATA)
    except AttributeError:
        return True


def _call(
    module: nn.Module, call: Callable[..., Any], recording: Recording, /, *args: Any, **kwargs: Any
) -> Any:
    if recording.is_paused:
        return call(*args, **kwargs)
    if recording.refusal:  # The model has caught it, and gone on.
        raise Unsupported(recording.refusal)
    tracers = tracers_in(args, kwargs)
    is_free = bool(tracers) and all(each.is_free() for each in tracers)
    if is_free and any(map(_has_code_of_its_own, module.modules())):
        recording.sealed.update(module.modules())
        return run_as_free(recording, call, args, kwargs)
    if hook := find_forward_hook(module, recording.names[id(module)]):
        recording.refusal = recording.refusal or hook
        raise Patched(hook)
    return call(*args, **kwargs)


def _has_code_of_its_own(module: nn.Module) -> bool:
    """By its class and its hooks alone, since tracing has replaced its methods for now."""
    is_torchs = type(module).__module__.partition(".")[0] in OUR_LIBRARIES
    return not is_torchs or find_forward_hook(module) is not None
