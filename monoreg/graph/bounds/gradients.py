"""Interval bounds on d scores / d node, in reverse mode: (boxes, outputs, width).

They hold for the chord between any two points of a box, so kinks need no special care.
"""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.bounds.values import Bounds
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph, Node
from monoreg.spec.claims import Claims


def gradient_bounds(graph: Graph, values: Bounds, slack: float) -> Bounds:
    """The input's entry is NaN for a box in which anything overflows."""
    like = values[graph.input].low
    seed = torch.eye(graph.scores.width).to(like).expand(len(like), -1, -1)
    gradients = {graph.scores: Interval(seed, seed)}
    for node in reversed(graph.nodes[1:]):
        parts = _rule(node, gradients[node], [values[source] for source in node.sources], slack)
        for source, part in zip(node.sources, parts, strict=True):
            gradients[source] = gradients[source].plus(part, slack) if source in gradients else part
    total = torch.cat([side.detach() for value in values.values() for side in value], 1).sum(1)
    broken = ~total.isfinite()[:, None, None]
    sides = (side.masked_fill(broken, torch.nan) for side in gradients[graph.input])
    return gradients | {graph.input: Interval(*sides)}


def lowest_slopes(gradients: Interval, claims: Claims) -> Tensor:
    """A lower bound on `direction * d output / d feature`: (boxes, claims)."""
    low, high = (side[:, claims.score, claims.column] for side in gradients)
    return torch.where(claims.direction.to(low.device) > 0, low, -high)


def local_slopes(node: Node, x: Interval, slack: float) -> Interval:
    """For an activation or a maximum, the slope along each unit of its source."""
    match node:
        case nodes.Maximum():
            low, high = map(node.grouped, x)
            may_win = high >= low.amax(-1, keepdim=True)
            wins = may_win & (may_win.sum(-1, keepdim=True) == 1)
            return Interval(wins.flatten(1).to(low), may_win.flatten(1).to(low))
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


def _rule(node: Node, gradient: Interval, inputs: list[Interval], slack: float) -> list[Interval]:
    match node:
        case nodes.Linear():
            return [gradient.matmul(node.weight.to(gradient.low), slack)]
        case nodes.Shift() | nodes.Sum():
            return [gradient] * len(inputs)
        case nodes.Scale():
            return [gradient.scaled(node.factor.to(gradient.low), slack)]
        case nodes.Gather():
            widths = [source.width for source in node.sources]
            empty = gradient.low.new_zeros(*gradient.low.shape[:2], sum(widths))
            low, high = (empty.index_add(2, node.index, side) for side in gradient)
            if slack:
                low = low - slack * empty.index_add(2, node.index, gradient.low.abs())
                high = high + slack * empty.index_add(2, node.index, gradient.high.abs())
            return list(map(Interval, low.split(widths, 2), high.split(widths, 2)))
        case nodes.Product():
            return [gradient.times(other.per_output(), slack) for other in reversed(inputs)]
        case nodes.Maximum():
            size = node.sources[0].width // node.width
            gradient = Interval(*(side.repeat_interleave(size, 2) for side in gradient))
    return [gradient.times(local_slopes(node, inputs[0], slack).per_output(), slack)]
