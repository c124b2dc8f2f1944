"""Proves convexity, complements, valleys and peaks from the signs of derivatives, on one box."""

import torch
from torch import Tensor

from monoreg.checks.provers.base import Attempt, Problem
from monoreg.graph import nodes
from monoreg.graph.bounds.boxes import whole_box
from monoreg.graph.bounds.curvature import moving_input, second_derivative
from monoreg.graph.bounds.gradients import gradient_bounds
from monoreg.graph.bounds.tangents import inside_box, tangent_bounds
from monoreg.graph.bounds.values import NodeBounds, value_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph, Node
from monoreg.spec.domain import Domain
from monoreg.spec.inequalities import Complements, Convex, Inequality, Valley

_TURNS = {"valley": 1, "convex": 1, "peak": -1, "concave": -1}


def by_curvature(problem: Problem, unproved: Tensor) -> Attempt | None:
    claims, graph = problem.search.claims, problem.graph
    proved, bounds = torch.zeros_like(unproved), dict[Domain, tuple[NodeBounds, NodeBounds]]()
    for number, each in enumerate(claims.inequalities, len(claims)):
        if unproved[number] and isinstance(each, Convex | Complements | Valley):
            problem.search.check_time()
            if each.domain not in bounds:
                box = whole_box(graph, each.domain, problem.search.probe, rounded=True)
                values = value_bounds(graph, box, SLACK)
                bounds[each.domain] = values, gradient_bounds(graph, values, SLACK)
            proved[number] = has_shape(problem, *bounds[each.domain], each)
    return Attempt("bounds", "the signs of the second derivatives", proved) if bounds else None


def has_shape(
    problem: Problem, values: NodeBounds, gradients: NodeBounds, shape: Inequality
) -> bool:
    """Whether the bounds of one box prove an inequality that is no bound on a slope."""
    if not isinstance(shape, Convex | Complements | Valley):
        return False
    graph, sign = problem.graph, shape.signs[0]
    gradients = _row(gradients, shape.score)
    if gradients[graph.input].low.isnan().any():
        return False
    tangents = [_tangents(graph, values, column) for column in shape.columns]
    low, high = second_derivative(graph, values, gradients, tangents[0], tangents[-1])
    if low >= 0 if sign > 0 else high <= 0:
        return True
    if not isinstance(shape, Valley):
        return False
    if _has_one_sign(tangents[0][graph.scores])[0, shape.score]:
        return True
    for node in graph.nodes[1:]:
        # The score has the shape if it is a monotone function of one unit that turns once.
        used = ~(gradients[node].is_zero() | tangents[0][node].is_zero())[0]
        if used.sum() == 1 and (
            turn := _turn(node, int(used.byte().argmax()), values, tangents[0])
        ):
            low, high = (side[0, used] for side in gradients[node])
            others = _tangents(graph, values, shape.columns[0], cut=node)[graph.scores]
            if others.is_zero()[0, shape.score] and (low >= 0 if turn == sign else high <= 0):
                return True
    return False


def _turn(node: Node, unit: int, values: NodeBounds, tangents: NodeBounds) -> int:
    """+1 if the unit falls and then rises along the direction, -1 for the reverse, or else 0."""
    source, turn = node.sources[0], 0
    match node:
        case nodes.Leaf():
            count, moving = (int(each[unit]) for each in moving_input(node, tangents[source]))
            kinds = [k for k in _TURNS if (k, unit, (moving,)) in node.guarantee.shapes]
            if kinds and count == 1 and inside_box(node, values[source])[0, unit]:
                turn, unit = _TURNS[kinds[0]], moving
        case nodes.Leaky():
            turn = 1
        case nodes.Elementwise(activation=activation):
            turn = int(len(activation.extrema) == 1)
    return turn if turn and _has_one_sign(tangents[source])[0, unit] else 0


def _tangents(graph: Graph, values: NodeBounds, column: int, cut: Node | None = None) -> NodeBounds:
    direction = torch.zeros_like(values[graph.input].low)
    direction[0, column] = 1
    return _row(tangent_bounds(graph, values, direction, cut), 0)


def _row(bounds: NodeBounds, row: int) -> NodeBounds:
    return {node: each.map(lambda side: side[:, row]) for node, each in bounds.items()}


def _has_one_sign(x: Interval) -> Tensor:
    return (x.low >= 0) | (x.high <= 0)
