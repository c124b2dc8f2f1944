"""Records each module's call: by tracing it, from its guarantee, or as a free branch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from monoreg import torch_private
from monoreg.graph.tracing.free import traced_or_free
from monoreg.graph.tracing.leaves import record_leaf
from monoreg.graph.tracing.tracer import Recording, tracers_in

_VALUE_READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_VALUE_READS |= {f"__{name}__" for name in ("bool", "int", "float", "index", "array", "contains")}


class _NoValuesRead(TorchFunctionMode):
    """Code that branches on values could leave them where traced code reads them as constants."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _VALUE_READS:
            self.recording.refuse("reads the values of a tensor")
        return func(*args, **(kwargs or {}))


@contextmanager
def intercepted(
    modules: list[nn.Module], leaves: list[nn.Module], recording: Recording
) -> Iterator[None]:
    """Makes leaves record their guarantees, and lets any other module be a free branch."""
    with ExitStack() as stack:
        for module in modules:
            forward = getattr(module, "forward", None)
            if torch_private.is_export_guard(module):  # It would ask for the batch size.
                stack.enter_context(with_attribute(module, "forward", lambda *_, **__: None))
            elif forward is not None:
                record = partial(record_leaf, module) if module in leaves else _record_other
                recorded = partial(_call, record, recording, forward)
                stack.enter_context(with_attribute(module, "forward", recorded))
            if torch_private.is_exported(module):
                stack.enter_context(with_attribute(module, "validate_inputs", False))
        yield


@contextmanager
def with_attribute(module: nn.Module, name: str, value: Any) -> Iterator[None]:
    """Gives the module an attribute for a while, without the checks of `Module.__setattr__`."""
    attributes = vars(module)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        attributes.pop(name, None)
        attributes.update(before)


def _call(record: Any, recording: Recording, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    if recording.is_paused or not tracers_in(args, kwargs):
        return forward(*args, **kwargs)
    trace = partial(record, recording, forward, args, kwargs)

    def untraced(*args: Any, **kwargs: Any) -> Any:
        with _NoValuesRead(recording):
            return forward(*args, **kwargs)

    return traced_or_free(recording, trace, untraced, args, kwargs)


def _record_other(_: Recording, forward: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    return forward(*args, **kwargs)
