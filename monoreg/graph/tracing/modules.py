"""Which modules are taken at their word, and how each module's call is recorded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from monoreg.graph.nodes import Leaf
from monoreg.graph.tracing.free import is_batched, nodes_read, run_on_samples, traced_or_free
from monoreg.graph.tracing.rules import gathered, joint_indices
from monoreg.graph.tracing.tracer import Recording, Tracer, tracers_in
from monoreg.layers import LinearEmbedding
from monoreg.probing.patches import find_patch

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


def is_leaf(module: nn.Module) -> bool:
    """Whether the module has a guarantee, and all the code that this rests on is as we ship it."""
    if not hasattr(type(module), "guarantee"):
        return False
    return not any(map(find_patch, guaranteed_parts(module)))


def guaranteed_parts(module: nn.Module) -> Iterator[nn.Module]:
    """The module and its parts, less its `free_modules` and what only computes its weights."""
    yield module
    exempt = (*getattr(type(module), "free_modules", ()), "parametrizations")
    for name, child in module.named_children():
        if name not in exempt:
            yield from guaranteed_parts(child)


@contextmanager
def intercepted(
    modules: list[nn.Module], leaves: list[nn.Module], recording: Recording
) -> Iterator[None]:
    """Makes leaves record their guarantees, and lets any other module be a free branch."""
    own = [vars(module).get("forward") for module in modules]
    try:
        for module in modules:
            record = partial(_record_leaf, module) if module in leaves else _record_other
            if (forward := getattr(module, "forward", None)) is not None:
                vars(module)["forward"] = partial(_call, record, recording, forward)
        yield
    finally:
        for module, forward in zip(modules, own, strict=True):
            vars(module).pop("forward", None)
            if forward is not None:
                vars(module)["forward"] = forward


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


def _record_leaf(
    module: Any, recording: Recording, forward: Any, args: tuple, kwargs: dict[str, Any]
) -> Tracer:
    if type(module) is LinearEmbedding:  # Its weights say more than their signs do.
        rows = args[0].alias(dtype=module.bias.dtype)
        return torch.nn.functional.linear(rows, module.coefficients(), module.bias)  # type: ignore[return-value]
    name = recording.names[id(module)]
    guarantee = module.guarantee()
    (outputs, inputs), layout = guarantee.signs.shape, guarantee.layout
    x, *further = args or (None,)
    shapes = [entry.shape for entry in layout.entries] if layout else [(inputs,)]
    parts = [x]
    if layout and layout.is_dict:
        parts = [x[key] for key in layout.keys] if set(x) == set(layout.keys) else []
    if [isinstance(part, Tracer) and part.row for part in parts] != shapes:
        recording.refuse(f"gives {name} an input of another shape than its domain's")
    if not all(each.is_free() for each in tracers_in(further, kwargs)):
        recording.refuse(f"gives {name} a constrained feature as a further argument")
    ((first, second),), _, _ = run_on_samples(recording, forward, args, kwargs)
    if not (is_batched(recording, first, second) and (first.shape[1:] or (1,))[-1] == outputs):
        recording.refuse(f"gets another shape from {name} than it should")
    source = gathered(parts, torch.cat([each.view(1, -1) for each in joint_indices(parts)], 1))
    sample = first.reshape(len(first), -1).cpu()
    starts = range(0, sample.shape[1], outputs)  # Middle axes share the guarantee.
    guarantee = replace(
        guarantee,
        signs=guarantee.signs.cpu().repeat(len(starts), 1),
        shapes=frozenset((k, s + output, i) for k, output, i in guarantee.shapes for s in starts),
        box=None if guarantee.box is None else guarantee.box.detach().cpu().double(),
        layout=None,
    )
    reads = nodes_read(tracers_in(further, kwargs))
    node = Leaf((source.node,), sample.shape[1], sample, guarantee, reads=reads)
    return Tracer(recording, recording.add(node), first.shape[1:], first.dtype, first.device)
