"""The values that the deep layers of a free branch are seen to take.

Intervals widen by some tenfold at each layer, so behind a deep encoder they would say that anything
may overflow. A branch that cannot be traced is taken to stay at the size that it was seen to have.
This lets a branch that can be traced have the same trust, after a search for its extremes.
"""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.bounds.dependence import dependence_rule
from monoreg.graph.bounds.values import NodeBounds, evaluate
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph, Node

_CLIMBS = 8  # Half of them go up, and half down.
_STEPS = (1.0, 1.0, 0.5, 0.5, 0.25, 0.25, 0.1, 0.0)  # Of each side. The first ones reach corners.


def deep_free_layers(graph: Graph, constrained: Tensor) -> list[Node]:
    """The linear layers that come after another one, and that no constrained input reaches."""
    depends, depth = {graph.input: constrained}, {graph.input: 0}
    for node in graph.nodes[1:]:
        depends[node] = dependence_rule(node, [depends[source] for source in node.sources])
        depth[node] = max(depth[source] for source in node.sources) + isinstance(node, nodes.Linear)
    layers = (node for node in graph.nodes if isinstance(node, nodes.Linear))
    return [node for node in layers if depth[node] > 1 and not depends[node].any()]


def observed_ranges(graph: Graph, box: Interval, layers: list[Node], target: Node) -> NodeBounds:
    """The (1, width) range of each of `layers` at points that climb to the extremes of `target`."""
    low, high = box.map(lambda side: side.nan_to_num(0, 0, 0))
    shares = torch.rand(_CLIMBS, graph.input.width, generator=torch.Generator().manual_seed(0))
    points, signs = torch.lerp(low, high, shares.double()), torch.tensor([1, -1] * (_CLIMBS // 2))
    seen: dict[Node, list[Tensor]] = {layer: [] for layer in layers}
    for step in _STEPS:
        with torch.enable_grad():
            values = _values_at(graph, points.requires_grad_())
            height = (signs[:, None] * values[target]).amax(1).sum()
        for layer in layers:
            seen[layer] += values[layer].detach().aminmax(dim=0)
        if not height.requires_grad:
            break
        (slopes,) = torch.autograd.grad(height, points, materialize_grads=True)
        points = (points.detach() + step * (high - low) * slopes.nan_to_num().sign()).clamp(
            low, high
        )
    return {
        layer: Interval(*torch.stack(extremes).aminmax(dim=0, keepdim=True))
        for layer, extremes in seen.items()
    }


def _values_at(graph: Graph, points: Tensor) -> dict[Node, Tensor]:
    """What is not traced keeps the values that it had at the first points of the recording."""
    values = {graph.input: points}
    for node in graph.nodes[1:]:
        values[node] = evaluate(node, [values[source] for source in node.sources])[: len(points)]
    return values
