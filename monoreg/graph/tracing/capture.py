"""Turns a module's forward pass into a graph, or says why it cannot."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.graph.activations import Activation
from monoreg.graph.bounds.values import value_bounds
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph, Leaf, Node
from monoreg.graph.tracing import operations  # noqa: F401  (registers the rules)
from monoreg.graph.tracing.rearranging import gathered, joint_indices, require
from monoreg.graph.tracing.tracer import Recording, Tracer, Unsupported
from monoreg.layers import ConstrainedLayer
from monoreg.probing.probe import Probe
from monoreg.torch_private import tree_flatten, tree_unflatten


def capture(probe: Probe) -> Graph:
    """The graph of the module that `probe` has open. Its weights keep their autograd history.

    The module's own code groups, so subclasses, patched methods and parametrizations are recorded
    as what they do. Raises `Unsupported` for anything else.
    """
    if not probe.modules:
        raise Unsupported("the model is not a torch module, so its inside cannot be seen")
    recording = Recording(probe.modules[0], probe.like.device)
    width = len(probe.domain)
    x = Tracer(recording, recording.add(Node((), width)), (width,), probe.like.dtype)
    _refuse_hooks(probe.modules, recording)
    try:
        with _attributes_kept(probe.modules, recording), _as_leaves(probe.modules):
            raw = probe.model(x, *probe.args, **probe.kwargs)
        scores = _scores(probe, raw if probe.transform is None else probe.transform(raw), x)
    except Exception as error:
        reason = f"the model cannot run without values ({type(error).__name__}: {error})"
        raise Unsupported(recording.refusal or reason) from error
    if recording.refusal:
        raise Unsupported(recording.refusal)
    return Graph(recording.nodes, scores)


def capture_for_proof(probe: Probe, points: Tensor) -> Graph:
    """`capture`, with evidence that the graph is what the module does at every call.

    A second pass, with gradients on, must record the same graph. Neither may draw random numbers
    or change a buffer. And the graph must give the module's own scores at `points`.
    """
    buffers = [buffer for module in probe.modules for buffer in module.buffers(recurse=False)]
    before, streams = [buffer.clone() for buffer in buffers], _random_state()
    with torch.no_grad():
        graph = capture(probe)
    with torch.enable_grad():
        again = capture(probe)
    if streams != _random_state():
        raise Unsupported("the model draws random numbers in eval mode")
    if not (_same(buffers, before) and _same(graph.nodes, again.nodes)):
        raise Unsupported("the model changes from one call to the next")
    with torch.no_grad():
        real = probe(points).double()
        replayed = value_bounds(graph, Interval(points, points), 0)[graph.scores].low.double()
    closeness = max(1e-3, 16 * torch.finfo(points.dtype).eps)
    if not ((real - replayed).abs() <= closeness * (1e-3 + real.abs().amax(0))).all():
        raise Unsupported("the model's outputs are not those of its recorded operations")
    return graph


def _scores(probe: Probe, raw: Any, x: Tracer) -> Node:
    leaves, layout = tree_flatten(raw)
    parts = [leaf for leaf in leaves if isinstance(leaf, Tracer)]
    indices = iter(joint_indices(parts))
    marked = [next(indices) if isinstance(leaf, Tracer) else torch.nan for leaf in leaves]
    index = probe.scores(tree_unflatten(marked, layout), 1)
    require(index.isfinite().all(), x, "returns an output that does not come from its input")
    return gathered(parts, index.long()).node


def _refuse_hooks(modules: list[nn.Module], recording: Recording) -> None:
    """Hooks may hold state where it cannot be seen. Torch's own only rebuild a weight."""
    if torch_private.has_global_forward_hooks():
        raise Unsupported("a global forward hook is installed")
    for module in modules:
        for hook in (
            *torch_private.forward_pre_hooks(module),
            *torch_private.forward_hooks(module),
        ):
            if not type(hook).__module__.startswith("torch.nn.utils."):
                raise Unsupported(f"{recording.names[id(module)]} has a forward hook")


@contextmanager
def _attributes_kept(modules: list[nn.Module], recording: Recording) -> Iterator[None]:
    """Undoes and refuses any assignment to a module's attributes, which would be hidden state."""
    stores = [
        (module, store, dict(store))
        for module in modules
        if not (_is_ours(module) or torch_private.forward_pre_hooks(module))
        for store in (vars(module), torch_private.buffer_dict(module))
    ]
    try:
        yield
    finally:
        for module, store, before in stores:
            for name in [key for key in store if not _same(store[key], before.get(key, store))]:
                reason = f"{recording.names[id(module)]} changes its attribute {name!r} as it runs"
                recording.refusal = recording.refusal or reason
                del store[name]
            store.update(before)


@contextmanager
def _as_leaves(modules: list[nn.Module]) -> Iterator[None]:
    """Makes each of our constrained layers record its signs in place of running."""
    leaves = [module for module in modules if _is_ours(module)]
    try:
        for layer in leaves:
            vars(layer)["forward"] = partial(_record_layer, layer)
        yield
    finally:
        for layer in leaves:
            del vars(layer)["forward"]


def _record_layer(layer: ConstrainedLayer, x: Tensor) -> Tensor:
    if not isinstance(x, Tracer):
        return type(layer).forward(layer, x)
    name = x.recording.names[id(layer)]
    require(x.row == (layer.in_features,), x, f"gives {name} rows that are not flat")
    require(layer.weight.isfinite().all(), x, f"has a weight that is NaN or infinite in {name}")
    node = Leaf((x.node,), layer.out_features, layer.signs(), layer, where=name)
    return x.with_node(node, (layer.out_features,))


def _is_ours(module: nn.Module) -> TypeGuard[ConstrainedLayer]:
    """Whether this is a constrained layer exactly as we ship it, with no method replaced."""
    if not isinstance(module, ConstrainedLayer):
        return False
    classes = [each for each in type(module).__mro__ if each not in nn.Module.__mro__]
    members = [member for each in classes for member in vars(each).values()]
    homes = [each.__module__ for each in classes]
    homes += [
        member.__globals__["__name__"] for member in members if hasattr(member, "__globals__")
    ]
    patched = any(callable(getattr(type(module), name, None)) for name in vars(module))
    return not patched and all(home.startswith(("monoreg.", "torch.")) for home in homes)


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) or isinstance(a, Tracer):
        return False
    if isinstance(a, Tensor) and a.layout != torch.strided:
        a, b = (each.to_sparse_coo().coalesce() for each in (a, b))
        return _same([a.indices(), a.values()], [b.indices(), b.values()])
    if isinstance(a, Tensor):
        return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, Node):
        own = [each.name for each in fields(a) if each.name != "sources"]
        return all(_same(getattr(a, name), getattr(b, name)) for name in own)
    return isinstance(a, str | int | float | Activation) and a == b


def _random_state() -> tuple[Any, ...]:
    streams = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        streams += torch.cuda.get_rng_state_all()
    legacy: Any = np.random.get_state()
    return random.getstate(), legacy[1].tobytes(), legacy[2], [s.numpy().tobytes() for s in streams]
