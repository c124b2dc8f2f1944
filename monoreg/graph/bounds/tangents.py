"""Bounds on the slope of each node along some directions, in forward mode.

A tangent is (boxes, directions, width).
"""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.bounds.gradients import local_slopes
from monoreg.graph.bounds.linear import LINEAR
from monoreg.graph.bounds.values import NodeBounds, value_rule
from monoreg.graph.intervals import SLACK, Interval, product
from monoreg.graph.nodes import Graph, Node


def tangent_bounds(
    graph: Graph, values: NodeBounds, directions: Tensor, cut: Node | None = None
) -> NodeBounds:
    """`directions` is (directions, inputs). Paths through the node `cut` are left out."""
    start = directions.expand(len(values[graph.input].low), -1, -1)
    tangents = {graph.input: Interval.point(start)}
    for node in graph.nodes[1:]:
        tangent = tangent_rule(node, [tangents[source] for source in node.sources], values)
        tangents[node] = tangent.map(torch.zeros_like) if node is cut else tangent
    return tangents


def mixed_slopes(
    graph: Graph, values: NodeBounds, gradients: NodeBounds, directions: Tensor, score: Tensor
) -> tuple[Tensor, dict[Node, Tensor]]:
    """A lower bound on the slope of each `score` along each direction: (boxes, directions).

    One reference tangent goes forward as a point, so terms that cancel are not bounded one by one.
    At each node it takes the end of its bounds that the gradient there makes the worse. Only
    where the gradient may have either sign is something lost. Also returns how far each unit of
    each nonlinear node can move the slope.
    """
    references = {graph.input: directions.expand(len(values[graph.input].low), -1, -1)}
    errors, effects = [], {}
    for node in graph.nodes[1:]:
        given = [Interval.point(references[source]) for source in node.sources]
        low, high = tangent = tangent_rule(node, given, values)
        references[node] = tangent.middle()
        if isinstance(node, nodes.Shift | nodes.Gather):  # Nothing is rounded.
            continue
        gradient = gradients[node].map(lambda side: side[:, score])
        up, down = gradient.high.relu(), (-gradient.low).relu()
        if not isinstance(node, LINEAR):
            worst = (up * low + down * high) / (up + down)
            references[node] = worst.clamp(low, high).where(worst.isfinite(), references[node])
            effects[node] = product(up.maximum(down), high - low)
        below, above = references[node] - low, high - references[node]
        errors.append(product(up, below).maximum(product(down, above)).sum(2))
    slope = references[graph.scores][:, torch.arange(len(score)), score]
    # 64 times the slack covers sums over the widest node, and over the nodes.
    return slope - (1 + 64 * SLACK) * sum(errors) - SLACK * slope.abs(), effects


def tangent_rule(node: Node, tangents: list[Interval], values: NodeBounds) -> Interval:
    tangent, inputs = tangents[0], [values[source] for source in node.sources]
    match node:
        case nodes.Shift():
            return tangent
        case nodes.Linear() | nodes.Scale() | nodes.Gather() | nodes.Add():
            return value_rule(node, tangents, SLACK)
        case nodes.Product():
            a, b = (
                t.times(x.per_output(), SLACK) for t, x in zip(tangents, inputs[::-1], strict=True)
            )
            return a.plus(b, SLACK)
        case nodes.LogSumExp():
            low, high = tangent.map(node.grouped)
            weights = local_slopes(node, inputs[0], SLACK).per_output()
            total = tangent.times(weights, SLACK).map(node.grouped).total(SLACK)
            return total.intersection(Interval(low.amin(-1), high.amax(-1)))
        case nodes.Maximum():
            loses = local_slopes(node, inputs[0], SLACK).high[:, None] == 0
            low, high = (
                tangent.low.masked_fill(loses, torch.inf),
                tangent.high.masked_fill(loses, -torch.inf),
            )
            return Interval(node.grouped(low).amin(-1), node.grouped(high).amax(-1))
        case nodes.Leaf():
            return _through_leaf(node, tangent, inputs[0])
        case nodes.Free():
            return Interval.point(tangent.low.new_zeros(*tangent.low.shape[:2], node.width))
    return tangent.times(local_slopes(node, inputs[0], SLACK).per_output(), SLACK)


def inside_box(leaf: nodes.Leaf, x: Interval) -> Tensor:
    """(boxes, outputs): whether all that an output reads lies where its shapes hold."""
    if (box := leaf.guarantee.box) is None:
        return torch.ones(len(x.low), leaf.width, dtype=torch.bool, device=x.low.device)
    spare = _rounding(leaf) * (box[1] - box[0]).nan_to_num(0, 0)
    outside = ~((x.low >= box[0] - spare) & (x.high <= box[1] + spare))
    return ~(outside[:, None] & (leaf.signs != 0)).any(2)


def _rounding(leaf: nodes.Leaf) -> float:
    """How closely a model's stored scales can map the domain onto the leaf's box."""
    return 64 * SLACK if leaf.sample.dtype == torch.float64 else 4 * torch.finfo(torch.float32).eps


def _through_leaf(leaf: nodes.Leaf, tangent: Interval, x: Interval) -> Interval:
    """By the signs and slopes. An input outweighs one that it dominates and that moves no more."""
    signs, box = leaf.signs, leaf.guarantee.box
    low, high = tangent.through_signs(~(signs.T <= 0), ~(signs.T >= 0))
    for kind, output, pair in leaf.guarantee.shapes:
        if kind == "dominates" and box is not None and box.diff(dim=0)[0, pair].diff() == 0:
            others = (signs[output] != 0).index_fill(0, signs.new_tensor(pair).long(), False)
            alone = tangent.is_zero()[..., others].all(2) & inside_box(leaf, x)[:, output, None]
            strong = tangent.map(lambda side, a=pair[0]: side[..., a])  # type: ignore[misc]
            strong, weak = strong.scaled(signs[output, pair[0]], 0), tangent.size()[..., pair[1]]
            weak = (1 - _rounding(leaf)) * weak
            low[..., output].masked_fill_(alone & (strong.low >= weak), 0)
            high[..., output].masked_fill_(alone & (strong.high <= -weak), 0)
    if leaf.guarantee.slopes is None:
        return Interval(low, high)
    return Interval(low, high).intersection(_by_guaranteed_slopes(leaf, tangent, x))


def _by_guaranteed_slopes(leaf: nodes.Leaf, tangent: Interval, x: Interval) -> Interval:
    """NaN, which says nothing, for a box that reaches outside where the slopes hold."""
    assert leaf.guarantee.slopes is not None
    slopes = Interval(*leaf.guarantee.slopes.to(tangent.low))
    terms = tangent.map(lambda side: side[:, :, None]).times(slopes, 0)
    # If one input moves, by exactly 1, then nothing is rounded, and a limit may be met exactly.
    is_exact = ((~tangent.is_zero()).sum(2) == 1) & (tangent.low == tangent.high).all(2)
    is_exact &= tangent.size().sum(2) == 1
    is_inside = inside_box(leaf, x)[:, None]
    sides = zip(terms.total(0), terms.total(SLACK), strict=True)
    bounds = Interval(*(exact.where(is_exact[..., None], wide) for exact, wide in sides))
    return bounds.map(lambda side: side.where(is_inside, torch.nan))
