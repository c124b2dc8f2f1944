"""Interval bounds on d scores / d node, in reverse mode: (boxes, outputs, width).

They hold for the chord between any two points of a box, so kinks need no special care.
"""

import torch

from monoreg.graph import nodes
from monoreg.graph.bounds.values import NodeBounds, row_range, whole_ends
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph, Node


def gradient_bounds(
    graph: Graph, values: NodeBounds, slack: float, signs: bool = False
) -> NodeBounds:
    """Nothing passes back through a `Free` node. A box whose values hold NaN gives NaN.

    With `signs`, only the sign of each bound is kept.
    """
    like = values[graph.input].low
    seed = torch.eye(graph.scores.width, dtype=like.dtype, device=like.device).expand(
        len(like), -1, -1
    )
    gradients = {graph.scores: Interval(seed, seed)}
    for node in reversed(graph.nodes[1:]):
        inputs = [values[source] for source in node.sources]
        parts = gradient_rule(
            node, gradients[node].signs() if signs else gradients[node], inputs, slack
        )
        for source, part in zip(node.sources, parts, strict=True):
            gradients[source] = gradients[source].plus(part, slack) if source in gradients else part
    widths = torch.stack([(high - low).detach().sum(1) for low, high in values.values()])
    if (broken := widths.isnan().any(0)[:, None, None]).any():
        return {n: g.map(lambda x: x.masked_fill(broken, torch.nan)) for n, g in gradients.items()}
    return gradients


def local_slopes(node: Node, x: Interval, slack: float) -> Interval:
    """For an activation or a maximum, the slope along each unit of its source."""
    match node:
        case nodes.LogSumExp():
            low, high = x.map(node.grouped)
            least = (low - high.logsumexp(-1, keepdim=True)).exp().nan_to_num(0)
            most = (high - low.logsumexp(-1, keepdim=True)).exp().nan_to_num(1).clamp(max=1)
            error = (
                (slack * (1 + node.grouped(x.size()).amax(-1, keepdim=True)))
                .nan_to_num(0)
                .clamp(max=1)
            )
            return Interval((least - error).relu().flatten(1), (most + error).flatten(1))
        case nodes.Maximum():
            (low, high), (least, most) = x.map(node.grouped), x.map(node.select)
            may_win = (high >= least[..., None]) & (low <= most[..., None])
            wins = may_win & (may_win.sum(-1, keepdim=True) == 1)
            return Interval(wins.flatten(1).to(low), may_win.flatten(1).to(low))
        case nodes.Lookup():
            flat = x.low.new_zeros(1, node.table.shape[1])
            steps = torch.cat([flat, node.table.to(flat).diff(dim=0), flat])
            first, last = whole_ends(x)
            return row_range(steps, first + 1, last.maximum(first + 1)).widened(slack)
        case nodes.Clamp():
            floor, ceiling = node.floor.to(x.low), node.ceiling.to(x.low)
            sometimes = (x.high > floor) & (x.low < ceiling)
            always = sometimes & (x.low >= floor) & (x.high <= ceiling)
            return Interval(always.to(floor), sometimes.to(floor))
        case nodes.Leaky():
            leak = node.leak.to(x.low)
            left, right = torch.where(x.low < 0, leak, 1), torch.where(x.high > 0, 1, leak)
            return Interval(torch.minimum(left, right), torch.maximum(left, right))
        case nodes.Elementwise():
            return node.activation.slopes(x, slack)
    raise NotImplementedError(node)


def gradient_rule(
    node: Node, gradient: Interval, inputs: list[Interval], slack: float
) -> list[Interval]:
    """Bounds on the gradient at each source, from those at the node."""
    match node:
        case nodes.Linear():
            return [gradient.matmul(node.weight.to(gradient.low), slack)]
        case nodes.Shift() | nodes.Add():
            return [gradient] * len(inputs)
        case nodes.Scale():
            return [gradient.scaled(node.factor.to(gradient.low), slack)]
        case nodes.Gather():
            widths = [source.width for source in node.sources]
            empty = gradient.low.new_zeros(*gradient.low.shape[:2], sum(widths))
            low, high = gradient.widened(slack).map(lambda x: empty.index_add(2, node.index, x))
            return list(map(Interval, low.split(widths, 2), high.split(widths, 2)))
        case nodes.Product():
            return [gradient.times(other.per_output(), slack) for other in reversed(inputs)]
        case nodes.Maximum():
            size = node.sources[0].width // node.width
            gradient = gradient.map(lambda side: side.repeat_interleave(size, 2))
        case nodes.Leaf():
            return [gradient.through_signs(~(node.signs <= 0), ~(node.signs >= 0))]
        case nodes.Free():
            shape = (*gradient.low.shape[:2], node.sources[0].width)
            return [Interval.point(gradient.low.new_zeros(shape))]
    return [gradient.times(local_slopes(node, inputs[0], slack).per_output(), slack)]
