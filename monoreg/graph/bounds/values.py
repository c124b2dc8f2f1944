"""Interval bounds on the value of each node, over each of several boxes: (boxes, width)."""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph, Node

NodeBounds = dict[Node, Interval]


def evaluate(node: Node, inputs: list[Tensor]) -> Tensor:
    """The node's value at the recording's points, from those of its sources."""
    if isinstance(node, nodes.Untraced):
        return node.sample.double()
    return value_rule(node, [Interval.point(x) for x in inputs], 0).low


def value_bounds(
    graph: Graph,
    boxes: Interval,
    slack: float,
    signs: bool = False,
    fixed: NodeBounds | None = None,
) -> NodeBounds:
    """With `signs`, only the sign of each bound is kept. `fixed` gives those of some nodes."""
    values = {graph.input: boxes, **(fixed or {})}
    for node in graph.nodes[1:]:
        if node not in values:
            bounds = value_rule(node, [values[source] for source in node.sources], slack)
            values[node] = bounds.signs() if signs else bounds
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
            factor = node.factor.to(x.low)
            return x.scaled(factor, 0 if slack and _are_powers_of_two(factor) else slack)
        case nodes.Gather():
            sides = zip(*inputs, strict=True)
            return Interval(*(torch.cat(side, -1)[..., node.index] for side in sides))
        case nodes.Add():
            return x.plus(inputs[1], slack)
        case nodes.Product():
            return x.times(inputs[1], slack)
        case nodes.LogSumExp():
            return x.map(node.select).plus(Interval.around(x.low.new_tensor(slack)), slack)
        case nodes.Maximum():
            return x.map(node.select)
        case nodes.Clamp():
            return x.map(lambda side: side.clamp(node.floor.to(side), node.ceiling.to(side)))
        case nodes.Leaky():
            ends = torch.stack([*x, torch.zeros_like(x.low).clamp(*x)])
            values = (
                Interval.point(ends).scaled(torch.where(ends > 0, 1, node.leak.to(ends)), 0).low
            )
            return Interval(values.amin(0), values.amax(0)).widened(slack)
        case nodes.Elementwise():
            return node.activation.values(x, slack)
        case nodes.Lookup():
            return row_range(node.table.to(x.low), *whole_ends(x))
        case nodes.Free():
            shape = len(x.low), node.width
            return Interval(x.low.new_full(shape, node.low), x.low.new_full(shape, node.high))
        case nodes.Leaf():
            return _guaranteed_range(node, x)
    raise NotImplementedError(node)


def _are_powers_of_two(factors: Tensor) -> bool:
    """A product with one of these is not rounded."""
    return bool((factors.detach().frexp().mantissa.abs() == 0.5).all())


def _guaranteed_range(leaf: nodes.Leaf, x: Interval) -> Interval:
    """The leaf's own bounds, or its anchored value in a box that holds an input at the anchor."""
    low, high = Interval.around(x.low.new_full((len(x.low), leaf.width), torch.inf))
    if leaf.guarantee.bounds is not None:
        low[:], high[:] = leaf.guarantee.bounds.to(low)
    for output, column, at, value in leaf.guarantee.anchors:
        stored = torch.tensor(at, dtype=leaf.sample.dtype, device="cpu").item()
        start, end = x.low[:, column], x.high[:, column]
        is_anchored = (start == end) & ((start == at) | (start == stored))
        low[is_anchored, output] = high[is_anchored, output] = value
    return Interval(low, high)


def whole_ends(x: Interval) -> Interval:
    """The nearest whole numbers around bounds on an index, which may include some slack."""
    slack = 64 * SLACK * (1 + x.size().nan_to_num(0, 0))
    return Interval((x.low + slack).floor(), (x.high - slack).ceil())


def row_range(table: Tensor, first: Tensor, last: Tensor) -> Interval:
    """For each unit, bounds on its column of `table` from row `first` to row `last`."""
    column = torch.arange(first.shape[-1], device=first.device) % table.shape[1]
    first, last = (end.nan_to_num(0).clamp(0, len(table) - 1).long() for end in (first, last))

    def least(values: Tensor) -> Tensor:
        ends = torch.minimum(values[first, column], values[last, column])
        if (adjacent := last - first <= 1).all():
            return ends
        before, after = values.cummin(0).values, values.flip(0).cummin(0).values.flip(0)
        return ends.where(adjacent, torch.maximum(before[last, column], after[first, column]))

    return Interval(least(table), -least(-table))
