"""Bounds on values that are not widened where float64 is known to be exact.

A limit on an output is often reached: a probability is at most 1, and a hazard is 0 at time 0.
Bounds that allow for rounding at every step would miss such a limit by a hair.
"""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.bounds.values import NodeBounds, value_rule
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph, Node

_EXACT_VALUES = (0.0, 0.5, 1.0)  # What the activations that never fall give at 0, if it is simple.


def exact_value_bounds(graph: Graph, boxes: Interval) -> NodeBounds:
    """As `value_bounds` with `SLACK`, and at least as tight."""
    values = {graph.input: boxes}
    for node in graph.nodes[1:]:
        inputs = [values[source] for source in node.sources]
        values[node] = value_rule(node, inputs, SLACK).intersection(_exact_sides(node, inputs))
    return values


def _exact_sides(node: Node, inputs: list[Interval]) -> Interval:
    """The sides of a node's bounds that need no allowance for rounding, and NaN for the others."""
    x = inputs[0]
    match node:
        case nodes.Shift():
            return x.map(lambda side: _exact_sum(side, node.offset.to(side)))
        case nodes.Add():
            return Interval(*map(_exact_sum, x, inputs[1]))
        case nodes.Scale():
            factor = node.factor.to(x.low)
            low, high = x.map(lambda side: (side * factor).where(side.abs() == 1, torch.nan))
            return Interval(low.where(factor > 0, high), high.where(factor > 0, low))
        case nodes.LogSumExp():
            return Interval(node.grouped(x.low).amax(-1), x.low.new_tensor(torch.nan))
        case nodes.Elementwise(activation=activation) if activation.never_falls:
            at_zero = activation.value(x.low.new_zeros(())).to(x.low)
            if at_zero.item() in _EXACT_VALUES:
                low = at_zero.where(x.low >= 0, torch.nan)
                return Interval(low, at_zero.where(x.high <= 0, torch.nan))
    return Interval.point(x.low.new_tensor(torch.nan))


def _exact_sum(a: Tensor, b: Tensor) -> Tensor:
    """`a + b` where no bit of it is lost, and NaN elsewhere."""
    total = a + b
    return total.where((total - a == b) & (total - b == a), torch.nan)
