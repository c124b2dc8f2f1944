"""The boxes of inputs over which a graph is analysed."""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph
from monoreg.probing.probe import Probe
from monoreg.spec.domain import Domain

_MOST_COEFFICIENTS = 1 << 25  # 256 MB of float64.
_MOST_BOXES = 1024  # A larger batch is no quicker for each box.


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
        elif isinstance(node, nodes.Scale):
            read = read.masked_fill(node.factor == 0, -torch.inf)
        elif isinstance(node, nodes.Gather):
            read = (-read).scatter_reduce(1, node.index.expand(2, -1), reach[node], "amax")
        for source, part in zip(node.sources, read.split(widths, 1), strict=True):
            reach[source] = reach[source].maximum(part)
    return Interval(-reach[graph.input][:1], reach[graph.input][1:])


def clipped(box: Interval, clip: Interval) -> Interval:
    """`box` after the clipping. A model has a direction on the one if it has it on the other."""
    used = clip.low <= clip.high
    return box.map(lambda side: side.clamp(*clip).where(used, side))


def halves(boxes: Interval, influence: Tensor, whole: Interval) -> Interval:
    """Cuts each box across the input with the most influence, or else across its longest side."""
    sides = ((boxes.high - boxes.low) / (whole.high - whole.low)).nan_to_num(0, 0, 0)
    shares = (influence / influence.sum(1, keepdim=True)).nan_to_num(0, 0, 0)
    column = (sides * (shares + 0.01)).argmax(1, keepdim=True)
    middle = boxes.middle().gather(1, column)
    return Interval(
        torch.cat([boxes.low, boxes.low.scatter(1, column, middle)]),
        torch.cat([boxes.high.scatter(1, column, middle), boxes.high]),
    )


def most_linear_boxes(graph: Graph) -> int:
    """How many boxes `linear_bounds` may take at once. It is 0 for a graph that is too wide."""
    coefficients = graph.input.width * sum(node.width for node in graph.nodes)
    return min(_MOST_BOXES, _MOST_COEFFICIENTS // coefficients)
