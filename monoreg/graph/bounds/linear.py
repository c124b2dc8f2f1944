"""Linear bounds on the values, which keep the correlations that intervals lose.

A unit is `e @ coefficients` plus an interval, where `e` in [-1, 1] is the place in the box. An
activation lies between two parallel lines.
"""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.bounds.gradients import local_slopes
from monoreg.graph.bounds.values import NodeBounds, value_rule
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph, Node

LINEAR = (nodes.Linear, nodes.Shift, nodes.Scale, nodes.Gather, nodes.Add)


def linear_bounds(
    graph: Graph, boxes: Interval, fixed: NodeBounds | None = None
) -> tuple[NodeBounds, dict[Node, Tensor]]:
    """Bounds at least as tight as `value_bounds`, and (boxes, features, width) coefficients.

    `fixed` gives the bounds of some linear nodes, or of nodes that are not traced.
    """
    middle, fixed = boxes.middle(), fixed or {}
    radius = (1 + SLACK) * torch.maximum(boxes.high - middle, middle - boxes.low)
    bounded = radius.isfinite()
    values, coefficients = (
        {graph.input: boxes},
        {graph.input: radius.where(bounded, 0).diag_embed()},
    )
    rests = {graph.input: boxes.map(lambda side: middle.where(bounded, side))}
    radii = {graph.input: radius.where(bounded, 0)}
    for node in graph.nodes[1:]:
        inputs = [values[source] for source in node.sources]
        plain = fixed[node] if node in fixed else value_rule(node, inputs, SLACK)
        # The coefficients are rounded too, by at most this share of their total size.
        rest = [_padded(rests[source], SLACK * radii[source]) for source in node.sources]
        given = [coefficients[source] for source in node.sources]
        if isinstance(node, LINEAR) and node not in fixed:
            coefficients[node] = linear_part(node, given)
            rests[node] = value_rule(node, rest, SLACK)
        elif isinstance(node, nodes.Clamp | nodes.Leaky | nodes.Elementwise):
            slope, gap = _relaxation(node, inputs[0], plain)
            coefficients[node] = given[0] * slope[:, None]
            rests[node] = rest[0].scaled(slope, SLACK).plus(gap, SLACK)
        else:
            coefficients[node] = middle.new_zeros(*middle.shape, node.width)
            rests[node] = plain
        radii[node] = coefficients[node].abs().sum(1)
        values[node] = plain.intersection(_padded(rests[node], (1 + SLACK) * radii[node]))
    return values, coefficients


def linear_part(node: Node, inputs: list[Tensor]) -> Tensor:
    """One of the `LINEAR` nodes without its offset, along the last dimension."""
    x = inputs[0]
    match node:
        case nodes.Linear():
            groups = x.unflatten(-1, (-1, node.weight.shape[1]))
            return (groups @ node.weight.to(x).T).flatten(-2)
        case nodes.Scale():
            return x * node.factor.to(x)
        case nodes.Gather():
            return torch.cat(inputs, -1)[..., node.index]
        case nodes.Add():
            return x + inputs[1]
    return x


def _padded(x: Interval, radius: Tensor) -> Interval:
    return x.plus(Interval.around(radius), SLACK)


def _relaxation(node: Node, x: Interval, plain: Interval) -> tuple[Tensor, Interval]:
    """A slope, and bounds on `f(x) - slope * x`. Where that is no use, 0 and `plain`."""

    def gap(points: Tensor, slope: Tensor) -> Interval:
        at = Interval.point(points)
        return value_rule(node, [at], SLACK).plus(
            Interval.point(-slope * points).widened(SLACK), SLACK
        )

    if isinstance(node, nodes.Elementwise):
        slopes, middle = local_slopes(node, x, SLACK), x.middle()
        slope = slopes.middle()
        error = slopes.shifted(-slope, SLACK).times(x.shifted(-middle, SLACK), SLACK)
        low, high = gap(middle, slope).plus(error, SLACK)
        useful = high - low < plain.high - plain.low
    else:
        kinks = (
            [node.floor, node.ceiling] if isinstance(node, nodes.Clamp) else [x.low.new_zeros(())]
        )
        inner = [kink.to(x.low).clamp(*x) for kink in kinks if kink.isfinite().any()]
        first, last = value_rule(node, [Interval.point(torch.stack(x))], 0).low
        slope = (last - first) / (x.high - x.low)
        low, high = gap(torch.stack([*x, *inner]), slope.nan_to_num(0, 0, 0))
        low, high = low.amin(0), high.amax(0)
        useful = (high - low + slope).isfinite()
    return slope.where(useful, 0), Interval(
        low.where(useful, plain.low), high.where(useful, plain.high)
    )
