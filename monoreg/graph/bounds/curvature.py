"""The signs that a second derivative of a score can have, over one box.

The second derivative along two directions is a sum over the nonlinear units: the score's gradient
at the unit, times the unit's own curvature, times its source's slope along each direction. A kink
counts as a curvature without bound.
"""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.bounds.gradients import local_slopes
from monoreg.graph.bounds.linear import LINEAR
from monoreg.graph.bounds.tangents import inside_box
from monoreg.graph.bounds.values import NodeBounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph, Node


def second_derivative(
    graph: Graph, values: NodeBounds, gradients: NodeBounds, first: NodeBounds, second: NodeBounds
) -> Interval:
    """The gradients and tangents are (1, width). Along one direction, `first` is `second`."""
    total = Interval.point(values[graph.input].low.new_zeros(1))
    for node in graph.nodes[1:]:
        if not isinstance(node, (*LINEAR, nodes.Free)):
            own = _own_curvature(node, values[node.sources[0]], first, second).signs()
            total = total.plus(gradients[node].signs().times(own, 0).total(0), 0)
    return total


def _own_curvature(node: Node, x: Interval, first: NodeBounds, second: NodeBounds) -> Interval:
    """The node's second derivative, if its sources were linear."""
    a, b = (tangents[node.sources[0]].signs() for tangents in (first, second))
    both = Interval.unbounded(a.low, ~a.is_zero(), False) if first is second else a.times(b, 0)
    match node:
        case nodes.Product():
            other = node.sources[1]
            return a.times(second[other].signs(), 0).plus(b.times(first[other].signs(), 0), 0)
        case nodes.Maximum():
            may_win = local_slopes(node, x, SLACK).high > 0
            moves_a, moves_b = (node.grouped(may_win & ~t.is_zero()).any(-1) for t in (a, b))
            bends = moves_a & moves_b & (node.grouped(may_win).sum(-1) > 1)
            is_convex = first is second and node.rank is None
            return Interval.unbounded(bends.to(x.low), bends, bends & (not is_convex))
        case nodes.Leaf():
            return _of_leaf(node, x, a, a if first is second else b)
        case nodes.Clamp():
            up, down = ((x.low < k) & (k < x.high) for k in (node.floor, node.ceiling))
        case nodes.Leaky():
            kink = (x.low < 0) & (x.high > 0)
            up, down = kink & (node.leak < 1), kink & (node.leak > 1)
        case nodes.Elementwise():
            return node.activation.curvature(x).times(both, 0)
        case _:
            up = down = x.low < x.high
    return Interval.unbounded(x.low, up, down).times(both, 0)


def moving_input(leaf: nodes.Leaf, tangent: Interval) -> tuple[Tensor, Tensor]:
    """For each output, how many of the inputs that it reads move, and one of them."""
    moves = (leaf.signs != 0) & ~tangent.is_zero()
    return moves.sum(1), moves.byte().argmax(1)


def _of_leaf(leaf: nodes.Leaf, x: Interval, a: Interval, b: Interval) -> Interval:
    (count_a, input_a), (count_b, input_b) = moving_input(leaf, a), moving_input(leaf, b)
    bends = (count_a > 0) & (count_b > 0)
    up, down = bends.clone(), bends.clone()
    known = ((count_a == 1) & (count_b == 1) & inside_box(leaf, x)[0]).tolist()
    moving = torch.stack([input_a, input_b], 1).tolist()
    for kind, output, inputs in leaf.guarantee.shapes:
        if known[output] and {*inputs} == {*moving[output]}:
            down[output] &= kind not in ("convex", "complements")
            up[output] &= kind != "concave"
    along_a, along_b = a.map(lambda side: side[:, input_a]), b.map(lambda side: side[:, input_b])
    moves = along_a.times(along_b, 0)
    if a is b:
        moves = Interval.unbounded(moves.low, True, False)
    low, high = Interval.unbounded(moves.low, up, down).times(moves, 0)
    several = bends & ((count_a > 1) | (count_b > 1))
    return Interval(low.masked_fill(several, -torch.inf), high.masked_fill(several, torch.inf))
