"""Turns a module's forward pass into a graph, or says why it cannot."""

import math
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.graph.bounds.dependence import constrained_inputs
from monoreg.graph.bounds.values import evaluate
from monoreg.graph.nodes import Free, Graph, Node, Untraced
from monoreg.graph.tracing.batch_size import BatchSizedCalls, Namespace, symbolic_len
from monoreg.graph.tracing.free import follow
from monoreg.graph.tracing.leaves import guaranteed_parts, is_leaf
from monoreg.graph.tracing.modules import intercepted
from monoreg.graph.tracing.rules.base import gathered, indices, joint_indices, require
from monoreg.graph.tracing.sealing import refusing_reads, sealing
from monoreg.graph.tracing.state import are_same, attributes_kept, random_state, refuse_hooks
from monoreg.graph.tracing.tracer import (
    MixesRows,
    NotFinite,
    Recording,
    Tracer,
    Unsupported,
)
from monoreg.probing.devices import CPU, default_device
from monoreg.probing.failures import is_interruption
from monoreg.probing.independence import mixes_rows
from monoreg.probing.patches import find_patch
from monoreg.probing.probe import Probe
from monoreg.torch_private import tree_flatten, tree_unflatten

# None for a pass that seals nothing. Otherwise, the modules whose state traced code must not read.
Watched = frozenset[nn.Module] | None

_NO_MODULE = "the model is not a torch module, so its inside cannot be seen"


def capture(probe: Probe, points: Tensor, seal: bool = False) -> Graph:
    """The graph of the module that `probe` has open. Its weights keep their autograd history.

    The module's own code runs, so subclasses, patched methods and parametrizations are recorded
    as what they do. Parts that need no tracing run on `points`. If the pass is refused, it is
    tried again with the free submodules sealed. Raises `Unsupported` if that fails too.

    Args:
        seal: seal them from the start, which saves the first try if `Graph.sealed` was not empty.
    """
    if not probe.modules:
        raise Unsupported(_NO_MODULE)
    if seal:
        return _capture(probe, points, watched=frozenset())
    try:
        return _capture(probe, points, watched=None)
    except Unsupported:
        if len(probe.modules) > 1:
            with suppress(Unsupported):
                return _capture(probe, points, watched=frozenset())
        raise


def _capture(probe: Probe, points: Tensor, watched: Watched) -> Graph:
    """Chooses which of the further arguments are inputs of the graph, and which are constants."""
    arguments, record = probe.arguments, partial(_record, probe, points, watched)
    if arguments.count > 1:
        return record(arguments.per_row)
    # One row is traced as an input, unless constants leave fewer parts without bounds.
    graph = None
    if single := tuple(place for place, length in arguments.lengths.items() if length == 1):
        with suppress(Unsupported):
            graph = record(single)
    if graph is None:
        return record(())
    if _count_free(graph):
        with suppress(Unsupported):
            return min(graph, record(()), key=_count_free)
    return graph


def capture_for_proof(probe: Probe, points: Tensor) -> Graph:
    """`capture`, with evidence that the graph is what the module does at every call.

    A second pass, on other points and with gradients on, must record the same graph. Neither may
    draw random numbers or change a buffer. What is not traced must keep the rows of a batch apart.
    And the graph must give the module's own scores at `points`.
    """
    if not probe.modules:
        raise Unsupported(_NO_MODULE)
    points = probe.rounded(points)
    others = probe.domain.uniform(len(points), torch.Generator().manual_seed(0), like=probe.like)
    with torch.no_grad():  # So that anything the module keeps of a call differs from the next.
        probe(others[:2])
    buffers = [buffer for module in probe.modules for buffer in module.buffers(recurse=False)]
    before, streams = [buffer.clone() for buffer in buffers], random_state()
    with torch.no_grad():
        graph = capture(probe, points)
    with torch.enable_grad():
        again = _capture(probe, probe.rounded(others), graph.sealed or None)
    if streams != random_state():
        raise Unsupported("the model draws random numbers in eval mode")
    if not (are_same(buffers, before) and are_same(graph.nodes, again.nodes)):
        raise Unsupported("the model changes from one call to the next")
    with torch.no_grad():
        real = probe(points)
        # An accelerator may sum in another order at each call.
        if probe.device.type == "cpu" and not are_same(real, probe(points)):
            raise Unsupported("the model changes from one call to the next")
        if any(isinstance(node, Untraced) for node in graph.nodes) and mixes_rows(probe, points):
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


def _record(probe: Probe, points: Tensor, watched: Watched, per_row: tuple[int, ...]) -> Graph:
    """A pass in which the further arguments at the places `per_row` are inputs too.

    If it fails at `len(x)`, it starts again with a `len` that can be followed.
    """
    count = probe.arguments.count
    given = tree_flatten(probe.arguments.at(torch.arange(count, device=CPU)))[0]
    if not all(isinstance(given[place], Tensor) for place in per_row):
        raise Unsupported("a further argument is an array, and only tensors can be followed")
    tables = [given[place].reshape(count, -1).cpu().double() for place in per_row]
    arguments = torch.cat([torch.zeros(count, 0, dtype=torch.float64, device=CPU), *tables], 1)
    namespaces: dict[int, Namespace] = {}
    while True:
        recording = _new_recording(probe, _with_arguments(points, arguments))
        try:
            with symbolic_len(list(namespaces.values())):
                scores = _run(probe, recording, probe.inputs(points), given, per_row, watched)
            break
        except Unsupported:
            callers = {id(each): each for each in recording.len_callers if "len" not in each}
            if callers.keys() <= namespaces.keys():
                raise
            namespaces |= callers
    # A module that is a leaf as a whole keeps its guarantee for any further arguments.
    has_constants = len(given) > len(per_row) and not is_leaf(probe.modules[0])
    sealed = frozenset(() if watched is None else recording.sealed)
    return Graph(recording.nodes, scores, arguments, has_constants, recording.needs_levels, sealed)


def _new_recording(probe: Probe, sample: Tensor) -> Recording:
    constrained = constrained_inputs(probe.claims, sample.shape[1])
    levels, devices = probe.domain.discrete, (probe.device, probe.default_device)
    return Recording(probe.modules[0], sample, constrained, follow, levels, *devices)


def _run(
    probe: Probe,
    recording: Recording,
    batch: Any,
    given: list[Any],
    per_row: tuple[int, ...],
    watched: Watched,
) -> Node:
    """Calls the model on tracers that stand for `batch` and the per-row arguments among `given`."""
    width, start = recording.input.width, 0
    whole = Tracer(recording, recording.input, (width,), probe.like.dtype, probe.device)

    def next_input(like: Tensor) -> Tracer:
        nonlocal start
        row, first = like.shape[1:], start
        start += math.prod(row)
        part = (
            whole if start - first == width else gathered([whole], indices(whole)[:, first:start])
        )
        return part.alias(row, like.dtype, like.device)

    x = torch_private.tree_map(next_input, batch)
    args, kwargs = probe.arguments.rebuild(
        [next_input(leaf) if place in per_row else leaf for place, leaf in enumerate(given)]
    )
    modules, leaves, checked = _sorted_modules(probe.modules[0])
    refuse_hooks(checked if watched is None else modules[:1], recording)
    try:
        with default_device(recording.default_device), BatchSizedCalls(recording):
            with ExitStack() as stack:
                exempt = () if watched is None else recording.sealed
                stack.enter_context(attributes_kept(checked, leaves, recording, exempt))
                stack.enter_context(intercepted(modules, leaves, recording))
                if watched is not None:
                    stack.enter_context(sealing(modules[1:], recording))
                if watched:
                    stack.enter_context(refusing_reads(watched, recording))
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
    return scores


def _count_free(graph: Graph) -> int:
    return sum(isinstance(node, Free) for node in graph.nodes)


def _with_arguments(points: Tensor, arguments: Tensor) -> Tensor:
    rows = torch.arange(len(points), device=CPU) % len(arguments)
    return torch.cat([points.cpu().double(), arguments[rows]], 1)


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
