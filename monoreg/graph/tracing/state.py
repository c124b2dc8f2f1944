"""Looks for state that could make one call of a module differ from the next."""

import random
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.graph.activations import Activation
from monoreg.graph.nodes import Node
from monoreg.graph.tracing.leaves import guaranteed_parts
from monoreg.graph.tracing.tracer import Patched, Recording, Tracer
from monoreg.probing.patches import find_forward_hook
from monoreg.spec.guarantee import Guarantee


def refuse_hooks(modules: list[nn.Module], recording: Recording) -> None:
    """Hooks may hold state where it cannot be seen."""
    for module in modules:
        if hook := find_forward_hook(module, recording.names[id(module)]):
            raise Patched(hook)


@contextmanager
def attributes_kept(
    modules: list[nn.Module],
    leaves: list[nn.Module],
    recording: Recording,
    exempt: Collection[nn.Module],
) -> Iterator[None]:
    """Undoes and refuses any assignment to a module's attributes, which would be hidden state.

    The modules that are in `exempt` when the block ends may keep theirs.
    """
    ours = {part for leaf in leaves for part in guaranteed_parts(leaf)}
    modules = [module for module in modules if not isinstance(module, torch.jit.ScriptModule)]
    stores = [
        (module, store, dict(store))
        for module in modules
        if not (module in ours or torch_private.forward_pre_hooks(module))
        for store in (vars(module), torch_private.buffer_dict(module))
    ]
    try:
        yield
    finally:
        for module, store, before in stores:
            if module in exempt:
                continue
            for name in [key for key in store if not are_same(store[key], before.get(key, store))]:
                reason = f"{recording.names[id(module)]} changes its attribute {name!r} as it runs"
                recording.refusal = recording.refusal or reason
                del store[name]
            store.update(before)


def are_same(a: Any, b: Any) -> bool:
    """Whether two attributes, tensors or nodes are known to be equal. NaN equals NaN."""
    if a is b:
        return True
    if type(a) is not type(b) or isinstance(a, Tracer):
        return False
    if isinstance(a, Tensor) and a.layout != torch.strided:
        a, b = (each.to_sparse_coo().coalesce() for each in (a, b))
        return are_same([a.indices(), a.values()], [b.indices(), b.values()])
    if isinstance(a, Tensor):
        return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
    if isinstance(a, list):
        return len(a) == len(b) and all(map(are_same, a, b))
    if isinstance(a, Node | Guarantee):
        own = [each.name for each in fields(a) if each.compare and each.name != "sources"]
        return all(are_same(getattr(a, name), getattr(b, name)) for name in own)
    return isinstance(a, str | int | float | frozenset | Activation) and a == b


def random_state() -> tuple[Any, ...]:
    """The state of the global generators of Python, NumPy and torch, in a form that `==` takes."""
    streams = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        streams += torch.cuda.get_rng_state_all()
    legacy: Any = np.random.get_state()
    return random.getstate(), legacy[1].tobytes(), legacy[2], [s.numpy().tobytes() for s in streams]
