"""Turns a module's forward pass into a graph, or says why it cannot."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.graph.activations import Activation
from monoreg.graph.bounds.values import evaluate
from monoreg.graph.nodes import Call, Free, Graph, Node
from monoreg.graph.tracing import reductions  # noqa: F401  (registers all the rules)
from monoreg.graph.tracing.free import follow
from monoreg.graph.tracing.modules import guaranteed_parts, intercepted, is_leaf
from monoreg.graph.tracing.rules import gathered, indices, joint_indices, require
from monoreg.graph.tracing.tracer import (
    MixesRows,
    NotFinite,
    Patched,
    Recording,
    Tracer,
    Unsupported,
)
from monoreg.probing.devices import CPU, default_device
from monoreg.probing.failures import is_interruption
from monoreg.probing.independence import mixes_rows
from monoreg.probing.patches import find_forward_hook, find_patch
from monoreg.probing.probe import Probe
from monoreg.spec.guarantee import Guarantee
from monoreg.torch_private import tree_flatten, tree_unflatten

_NO_MODULE = "the model is not a torch module, so its inside cannot be seen"


def capture(probe: Probe, points: Tensor) -> Graph:
    """The graph of the module that `probe` has open. Its weights keep their autograd history.

    The module's own code runs, so subclasses, patched methods and parametrizations are recorded
    as what they do. Parts that need no tracing run on `points`. Raises `Unsupported` otherwise.
    """
    if not probe.modules:
        raise Unsupported(_NO_MODULE)
    arguments = probe.arguments
    if arguments.count > 1:
        return _record(probe, points, arguments.per_row)
    # One row is traced as an input, unless constants leave fewer parts without bounds.
    graph = None
    if single := tuple(place for place, length in arguments.lengths.items() if length == 1):
        with suppress(Unsupported):
            graph = _record(probe, points, single)
    if graph is None:
        return _record(probe, points, ())
    if _count_free(graph):
        with suppress(Unsupported):
            return min(graph, _record(probe, points, ()), key=_count_free)
    return graph


def capture_for_proof(probe: Probe, points: Tensor) -> Graph:
    """`capture`, with evidence that the graph is what the module does at every call.

    A second pass, with gradients on, must record the same graph. Neither may draw random numbers
    or change a buffer. What is not traced must keep the rows of a batch apart. And the graph must
    give the module's own scores at `points`.
    """
    if not probe.modules:
        raise Unsupported(_NO_MODULE)
    points = probe.rounded(points)
    with torch.no_grad():  # So that anything the module keeps of a call differs from the next.
        probe(probe.domain.uniform(2, torch.Generator().manual_seed(0), like=probe.like))
    buffers = [buffer for module in probe.modules for buffer in module.buffers(recurse=False)]
    before, streams = [buffer.clone() for buffer in buffers], _random_state()
    with torch.no_grad():
        graph = capture(probe, points)
    with torch.enable_grad():
        again = capture(probe, points)
    if streams != _random_state():
        raise Unsupported("the model draws random numbers in eval mode")
    if not (_same(buffers, before) and _same(graph.nodes, again.nodes)):
        raise Unsupported("the model changes from one call to the next")
    with torch.no_grad():
        real = probe(points)
        # An accelerator may sum in another order at each call.
        if probe.device.type == "cpu" and not _same(real, probe(points)):
            raise Unsupported("the model changes from one call to the next")
        if any(isinstance(node, Call) for node in graph.nodes) and mixes_rows(probe, points):
            raise MixesRows("the model's output for a row depends on the other rows of its batch")
        _check_scores(graph, probe, points, real)
    return graph


def _check_scores(graph: Graph, probe: Probe, points: Tensor, real: Tensor) -> None:
    """Refuses a graph that does not give the scores that the module gave."""
    values = {graph.input: _with_arguments(points, graph.arguments)}
    for node in graph.nodes[1:]:
        values[node] = evaluate(node, [values[source] for source in node.sources])
    real = real.cpu()
    # This only looks for an operation that escaped the recording, so it can be generous.
    closeness = max(1e-3, 16 * torch.finfo(real.dtype).eps)
    limit = closeness * (1e-3 + real.abs().amax(0))

    def agrees(scores: Tensor | None) -> bool:
        if scores is None:
            return False
        is_close = (scores.cpu() - values[graph.scores]).abs() <= limit
        return bool(is_close.all())

    if not real.isfinite().all():
        raise NotFinite("the model gives NaN or infinity at some points of the box")
    if not (agrees(real) or agrees(probe.precisely(probe, points))):
        raise Unsupported("the model's outputs are not those of its recorded operations")


def _record(probe: Probe, points: Tensor, per_row: tuple[int, ...]) -> Graph:
    """One pass, in which the further arguments at the places `per_row` are inputs too."""
    count = probe.arguments.count
    given = tree_flatten(probe.arguments.at(torch.arange(count, device=CPU)))[0]
    if not all(isinstance(given[place], Tensor) for place in per_row):
        raise Unsupported("a further argument is an array, and only tensors can be followed")
    tables = [given[place].reshape(count, -1) for place in per_row]
    empty = torch.zeros(count, 0, dtype=torch.float64, device=CPU)
    arguments = torch.cat([empty, *(table.cpu().double() for table in tables)], 1)
    sample = _with_arguments(points, arguments)
    constrained = torch.zeros_like(sample[0], dtype=torch.bool)
    constrained[_constrained_columns(probe)] = True
    recording = Recording(probe.modules[0], sample, constrained, follow, probe.default_device)
    whole = Tracer(recording, recording.input, sample.shape[1:], probe.like.dtype, probe.device)
    start = 0

    def next_input(like: Tensor) -> Tracer:
        nonlocal start
        row, first = like.shape[1:], start
        start += math.prod(row)
        if start - first == sample.shape[1]:
            return whole.alias(row, like.dtype, like.device)
        return gathered([whole], indices(whole)[:, first:start]).alias(row, like.dtype, like.device)

    x = torch_private.tree_map(next_input, probe.inputs(points))
    for place in per_row:
        given[place] = next_input(given[place])
    args, kwargs = probe.arguments.rebuild(given)
    modules, leaves, checked = _sorted_modules(probe.modules[0])
    _refuse_hooks(checked, recording)
    try:
        with default_device(recording.default_device):
            with (
                _attributes_kept(checked, leaves, recording),
                intercepted(modules, leaves, recording),
            ):
                raw = probe.model(x, *args, **kwargs)
            raw = raw if probe.transform is None else probe.transform(raw)
        scores = _scores(probe, raw, whole)
    except Exception as error:
        if is_interruption(error):
            raise
        reason = f"the model cannot run without values ({type(error).__name__}: {error})"
        raise Unsupported(recording.refusal or reason) from error
    if recording.refusal:
        raise Unsupported(recording.refusal)
    has_constants = len(given) > len(per_row) and probe.modules[0] not in leaves
    return Graph(recording.nodes, scores, arguments, has_constants)


def _count_free(graph: Graph) -> int:
    return sum(isinstance(node, Free) for node in graph.nodes)


def _with_arguments(points: Tensor, arguments: Tensor) -> Tensor:
    rows = torch.arange(len(points), device=CPU) % len(arguments)
    return torch.cat([points.cpu().double(), arguments[rows]], 1)


def _constrained_columns(probe: Probe) -> list[int]:
    claims = probe.claims
    columns = [claims.domain.index(claim.feature) for claim in claims.declared]
    features = [feature for shape in claims.shapes for feature in shape.features]
    return columns + [column for each in features for column in claims.domain.columns(each)]


def _sorted_modules(model: nn.Module) -> tuple[list[nn.Module], ...]:
    """The modules whose calls are recorded, the leaves, and those that must keep no hidden state.

    What a leaf's free modules keep matters only if the user's code runs outside them too.
    """
    modules, leaves, waiting = dict[nn.Module, None](), [], [model]
    while waiting:
        modules[module := waiting.pop()] = None
        if is_leaf(module):
            leaves.append(module)
        else:
            waiting += module.children()
    checked = [*modules, *(part for leaf in leaves for part in guaranteed_parts(leaf))]
    if not leaves or any(map(find_patch, checked)):
        checked = list(model.modules())
    return list(modules), leaves, checked


def _scores(probe: Probe, raw: Any, x: Tracer) -> Node:
    leaves, layout = tree_flatten(raw)
    parts = [leaf for leaf in leaves if isinstance(leaf, Tracer)]
    indices = iter(joint_indices(parts))
    marked = [next(indices) if isinstance(leaf, Tracer) else torch.nan for leaf in leaves]
    index = probe.scores(tree_unflatten(marked, layout), 1)
    require(index.isfinite().all(), x, "returns an output that does not come from its input")
    return gathered(parts, index.long()).node


def _refuse_hooks(modules: list[nn.Module], recording: Recording) -> None:
    """Hooks may hold state where it cannot be seen."""
    for module in modules:
        if hook := find_forward_hook(module, recording.names[id(module)]):
            raise Patched(hook)


@contextmanager
def _attributes_kept(
    modules: list[nn.Module], leaves: list[nn.Module], recording: Recording
) -> Iterator[None]:
    """Undoes and refuses any assignment to a module's attributes, which would be hidden state."""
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
            for name in [key for key in store if not _same(store[key], before.get(key, store))]:
                reason = f"{recording.names[id(module)]} changes its attribute {name!r} as it runs"
                recording.refusal = recording.refusal or reason
                del store[name]
            store.update(before)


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
    if isinstance(a, Node | Guarantee):
        own = [each.name for each in fields(a) if each.compare and each.name != "sources"]
        return all(_same(getattr(a, name), getattr(b, name)) for name in own)
    return isinstance(a, str | int | float | frozenset | Activation) and a == b


def _random_state() -> tuple[Any, ...]:
    streams = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        streams += torch.cuda.get_rng_state_all()
    legacy: Any = np.random.get_state()
    return random.getstate(), legacy[1].tobytes(), legacy[2], [s.numpy().tobytes() for s in streams]
