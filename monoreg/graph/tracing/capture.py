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
from monoreg.graph.nodes import Free, Graph, Node
from monoreg.graph.tracing import reductions  # noqa: F401  (registers all the rules)
from monoreg.graph.tracing.free import follow
from monoreg.graph.tracing.modules import guaranteed_parts, intercepted, is_leaf
from monoreg.graph.tracing.rules import gathered, indices, joint_indices, require
from monoreg.graph.tracing.tracer import Recording, Tracer, Unsupported
from monoreg.probing.patches import find_forward_hook, find_patch
from monoreg.probing.probe import Probe
from monoreg.spec.guarantee import Guarantee
from monoreg.torch_private import tree_flatten, tree_unflatten


def capture(probe: Probe, points: Tensor, deadline: float = math.inf) -> Graph:
    """The graph of the module that `probe` has open. Its weights keep their autograd history.

    The module's own code runs, so subclasses, patched methods and parametrizations are recorded
    as what they do. Parts that need no tracing run on `points`. Raises `Unsupported` otherwise.
    """
    if not probe.modules:
        raise Unsupported("the model is not a torch module, so its inside cannot be seen")
    arguments = probe.arguments
    if arguments.count > 1:
        return _record(probe, points, arguments.per_row, deadline)
    # One row is traced as an input, unless constants leave fewer parts without bounds.
    graph = None
    if single := tuple(place for place, length in arguments.lengths.items() if length == 1):
        with suppress(Unsupported):
            graph = _record(probe, points, single, deadline)
    if graph is None:
        return _record(probe, points, (), deadline)
    if _count_free(graph):
        with suppress(Unsupported):
            return min(graph, _record(probe, points, (), deadline), key=_count_free)
    return graph


def capture_for_proof(probe: Probe, points: Tensor, deadline: float = math.inf) -> Graph:
    """`capture`, with evidence that the graph is what the module does at every call.

    A second pass, with gradients on, must record the same graph. Neither may draw random numbers
    or change a buffer. And the graph must give the module's own scores at `points`.
    """
    points = probe.rounded(points)
    with torch.no_grad():  # So that anything the module keeps of a call differs from the next.
        probe(probe.domain.uniform(2, torch.Generator().manual_seed(0), like=probe.like))
    buffers = [buffer for module in probe.modules for buffer in module.buffers(recurse=False)]
    before, streams = [buffer.clone() for buffer in buffers], _random_state()
    with torch.no_grad():
        graph = capture(probe, points, deadline)
    with torch.enable_grad():
        again = capture(probe, points, deadline)
    if streams != _random_state():
        raise Unsupported("the model draws random numbers in eval mode")
    if not (_same(buffers, before) and _same(graph.nodes, again.nodes)):
        raise Unsupported("the model changes from one call to the next")
    with torch.no_grad():
        values = {graph.input: _with_arguments(points, graph.arguments)}
        for node in graph.nodes[1:]:
            values[node] = evaluate(node, [values[source] for source in node.sources])
        real = probe(points)
        if not (real == probe(points)).logical_or(real.isnan()).all() and real.is_cpu:
            raise Unsupported("the model changes from one call to the next")
        closeness = max(1e-3, 16 * torch.finfo(real.dtype).eps)

        def agrees(scores: Tensor | None) -> bool:
            limit = closeness * (1e-3 + real.abs().amax(0))
            return scores is not None and bool(
                ((scores - values[graph.scores]).abs() <= limit).all()
            )

        if not (agrees(real) or agrees(probe.precisely(probe, points))):
            raise Unsupported("the model's outputs are not those of its recorded operations")
    return graph


def _record(probe: Probe, points: Tensor, per_row: tuple[int, ...], deadline: float) -> Graph:
    """One pass, in which the further arguments at the places `per_row` are inputs too."""
    count = probe.arguments.count
    given = tree_flatten(probe.arguments.at(torch.arange(count)))[0]
    if not all(isinstance(given[place], Tensor) for place in per_row):
        raise Unsupported("a further argument is an array, and only tensors can be followed")
    tables = [given[place].reshape(count, -1) for place in per_row]
    empty = points.new_zeros(count, 0, dtype=torch.float64)
    arguments = torch.cat([empty, *(table.to(empty) for table in tables)], 1)
    sample = _with_arguments(points, arguments)
    constrained = torch.zeros_like(sample[0], dtype=torch.bool)
    constrained[_constrained_columns(probe)] = True
    recording = Recording(probe.modules[0], sample, constrained, follow, deadline)
    whole = Tracer(recording, recording.input, sample.shape[1:], probe.like.dtype)
    start = 0

    def next_input(like: Tensor) -> Tracer:
        nonlocal start
        row, first = like.shape[1:], start
        start += math.prod(row)
        if start - first == sample.shape[1]:
            return whole.alias(row, like.dtype)
        return gathered([whole], indices(whole)[:, first:start]).alias(row, like.dtype)

    x = torch_private.tree_map(next_input, probe.inputs(points))
    for place in per_row:
        given[place] = next_input(given[place])
    args, kwargs = probe.arguments.rebuild(given)
    modules, leaves, checked = _sorted_modules(probe.modules[0])
    _refuse_hooks(checked, recording)
    try:
        with _attributes_kept(checked, leaves, recording), intercepted(modules, leaves, recording):
            raw = probe.model(x, *args, **kwargs)
        scores = _scores(probe, raw if probe.transform is None else probe.transform(raw), whole)
    except Exception as error:
        reason = f"the model cannot run without values ({type(error).__name__}: {error})"
        raise Unsupported(recording.refusal or reason) from error
    if recording.refusal:
        raise Unsupported(recording.refusal)
    has_constants = len(given) > len(per_row) and probe.modules[0] not in leaves
    return Graph(recording.nodes, scores, arguments, has_constants)


def _count_free(graph: Graph) -> int:
    return sum(isinstance(node, Free) for node in graph.nodes)


def _with_arguments(points: Tensor, arguments: Tensor) -> Tensor:
    rows = torch.arange(len(points), device=points.device) % len(arguments)
    return torch.cat([points.double(), arguments[rows]], 1)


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
            raise Unsupported(hook)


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
