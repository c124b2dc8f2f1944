"""The boxes of inputs over which a graph is analysed."""

import torch

from monoreg.graph import nodes
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph
from monoreg.probing.probe import Probe
from monoreg.spec.domain import Domain


def whole_box(graph: Graph, domain: Domain, probe: Probe, rounded: bool = False) -> Interval:
    """The domain and the given arguments, as (1, inputs) in float64.

    It holds the corners both as they are and as the model's dtype rounds them, or only `rounded`.
    """
    low, high = domain.low.clone(), domain.high.clone()
    for column, levels in domain.discrete.items():
        low[column], high[column] = levels[0], levels[-1]
    near = Interval(*probe.rounded(torch.stack([low, high]).to(probe.like.dtype)).double())
    low, high = near if rounded else (low.minimum(near.low), high.maximum(near.high))
    finite = graph.arguments.isfinite().all(0)
    low = torch.cat([low, graph.arguments.amin(0).where(finite, -torch.inf)])
    high = torch.cat([high, graph.arguments.amax(0).where(finite, torch.inf)])
    return Interval(low[None], high[None])


def any_input(graph: Graph) -> Interval:
    """The box with no bounds."""
    return Interval.around(graph.arguments.new_full((1, graph.input.width), torch.inf))


def clipping_box(graph: Graph) -> Interval:
    """The box to which the model clips its input. A column that it ignores has low above high."""
    empty = {n: graph.arguments.new_full((2, n.width), -torch.inf) for n in graph.nodes}
    reach = empty | {graph.scores: -empty[graph.scores]}  # Rows of -low and high.
    for node in reversed(graph.nodes[1:]):
        widths = [source.width for source in node.sources]
        read = graph.arguments.new_full((2, sum(widths)), torch.inf)
        if isinstance(node, nodes.Free):
            continue
        if isinstance(node, nodes.Clamp):
            read = torch.stack([-node.floor, node.ceiling]).detach().double()
        elif isinstance(node, nodes.Gather):
            read = (-read).scatter_reduce(1, node.index.expand(2, -1), reach[node], "amax")
        for source, part in zip(node.sources, read.split(widths, 1), strict=True):
            reach[source] = reach[source].maximum(part)
    return Interval(-reach[graph.input][:1], reach[graph.input][1:])


def clipped(box: Interval, clip: Interval) -> Interval:
    """`box` after the clipping. A model has a direction on the one if it has it on the other."""
    used = clip.low <= clip.high
    return box.map(lambda side: side.clamp(*clip).where(used, side))
