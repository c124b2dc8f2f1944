"""Follows the signs of the weights from each feature to the output. It holds for any input."""

import torch
from torch import Tensor

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.provers.base import Attempt, Problem
from monoreg.checks.provers.outputs import holds_for_any_input
from monoreg.checks.provers.shapes import has_shape
from monoreg.checks.wording import listed
from monoreg.graph.bounds.boxes import any_input
from monoreg.graph.bounds.gradients import gradient_bounds
from monoreg.graph.bounds.tangents import tangent_bounds, tangent_rule
from monoreg.graph.bounds.targets import Targets
from monoreg.graph.bounds.values import NodeBounds, value_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph
from monoreg.spec.claims import Claims
from monoreg.spec.inequalities import OutputBound


def by_structure(problem: Problem, unproved: Tensor) -> Attempt:
    claims, graph = problem.search.claims, problem.graph
    values = value_bounds(graph, any_input(graph), SLACK, signs=True)
    gradients = gradient_bounds(graph, values, SLACK, signs=True)
    at_input = gradients[graph.input].signs()
    proved = torch.zeros_like(unproved)
    for targets in Targets.groups(claims, unproved):
        proved[targets.number] = targets.are_met(targets.lowest(at_input))[0]
        if graph.leaf is not None and targets.bound.any():  # It may guarantee limits on slopes.
            tangents = tangent_bounds(graph, values, targets.directions(values[graph.input].low))
            proved[targets.number] |= targets.are_met(targets.along(tangents[graph.scores]))[0]
    for number, inequality in enumerate(claims.inequalities, len(claims)):
        if unproved[number] and isinstance(inequality, OutputBound):
            proved[number] = holds_for_any_input(graph, inequality)
        elif unproved[number] and not proved[number]:
            proved[number] = has_shape(problem, values, gradients, inequality)
    unproved_columns = claims.column[(unproved & ~proved)[: len(claims)]].tolist()
    obstacle = None
    if unproved_columns:
        layers = listed(_reversing_layers(graph, values, unproved_columns[0]), most=3)
        obstacle = Obstacle(
            Cause.MIXED_SIGNS,
            f"monotonicity is not guaranteed by the structure: {layers or 'the model'} can "
            f"reverse the direction of feature {claims.domain.label(unproved_columns[0])}",
        )
    return Attempt(
        "structure",
        "the signs of the weights",
        proved,
        everywhere=_constant_columns_hold(claims, at_input),
        any_arguments=True,
        obstacle=obstacle,
    )


def _constant_columns_hold(claims: Claims, gradients: Interval) -> bool:
    """A claim on a constant column cannot fail in the box, but it can outside."""
    for feature, direction, output in {*claims.declared} - {*claims.listed}:
        place = 0, claims.outputs.index(output), claims.domain.index(feature)
        lowest = gradients.low[place] if direction > 0 else -gradients.high[place]
        if not lowest >= 0:
            return False
    return True


def _reversing_layers(graph: Graph, values: NodeBounds, column: int) -> list[str]:
    """Those that could move both ways even if all that moves in their sources were to rise."""
    direction = torch.zeros_like(values[graph.input].low)
    direction[0, column] = 1
    tangents, layers = tangent_bounds(graph, values, direction), []
    for node in graph.nodes[1:]:
        given = [tangents[source] for source in node.sources]
        rising = [Interval.unbounded(each.low, ~each.is_zero(), False) for each in given]
        low, high = tangent_rule(node, rising, values)
        if (low < 0).any() and (high > 0).any():
            layers.append(node.where)
    return list(dict.fromkeys(layers))
