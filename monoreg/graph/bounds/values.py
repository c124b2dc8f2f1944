"""Interval bounds on the value of each node, over each of several boxes: (boxes, width)."""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph, Node
from monoreg.spec.domain import Domain

Bounds = dict[Node, Interval]


def whole_box(domain: Domain, like: Tensor) -> Interval:
    """The domain as (1, features) in float64, with its corners as `like`'s dtype rounds them."""
    low, high = (side.to(like.device)[None] for side in (domain.low, domain.high))
    return Interval(low.minimum(low.to(like).double()), high.maximum(high.to(like).double()))


def value_bounds(graph: Graph, boxes: Interval, slack: float) -> Bounds:
    values = {graph.input: boxes}
    for node in graph.nodes[1:]:
        values[node] = value_rule(node, [values[source] for source in node.sources], slack)
    return values


def value_rule(node: Node, inputs: list[Interval], slack: float) -> Interval:
    """Bounds on one node's value, from those on its sources."""
    x = inputs[0]
    match node:
        case nodes.Linear():
            return x.matmul(node.weight.to(x.low).T, slack)
        case nodes.Shift():
            return x.shifted(node.offset.to(x.low), slack)
        case nodes.Scale():
            return x.scaled(node.factor.to(x.low), slack)
        case nodes.Gather():
            sides = zip(*inputs, strict=True)
            return Interval(*(torch.cat(side, -1)[..., node.index] for side in sides))
        case nodes.Sum():
            return x.plus(inputs[1], slack)
        case nodes.Product():
            return x.times(inputs[1], slack)
        case nodes.Maximum():
            return Interval(*(node.grouped(side).amax(-1) for side in x))
        case nodes.Clamp():
            return Interval(*(s.clamp(node.floor.to(s), node.ceiling.to(s)) for s in x))
        case nodes.Leaky():
            ends = torch.stack([*x, torch.zeros_like(x.low).clamp(*x)])
            values = torch.where(ends > 0, ends, ends * node.leak.to(ends))
            return Interval(values.amin(0), values.amax(0)).widened(slack)
        case nodes.Elementwise():
            return node.activation.values(x, slack)
        case nodes.Leaf():  # Only ever reached with boxes that are points.
            return Interval(*[node.layer(x.low)] * 2)
    raise NotImplementedError(node)
