"""Follows the signs of the weights from each feature to the output. It holds for any input."""

import torch
from torch import Tensor

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.provers.base import Attempt, Problem
from monoreg.checks.provers.shapes import has_shape
from monoreg.checks.wording import listed
from monoreg.graph.bounds.boxes import any_input
from monoreg.graph.bounds.gradients import gradient_bounds
from monoreg.graph.bounds.tangents import tangent_bounds, tangent_rule
from monoreg.graph.bounds.targets import Targets
from monoreg.graph.bounds.values import Bounds, value_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph


def by_structure(problem: Problem, open: Tensor) -> Attempt:
    claims, graph = problem.search.claims, problem.graph
    values = value_bounds(graph, any_input(graph), SLACK, signs=True)
    gradients = gradient_bounds(graph, values, SLACK, signs=True)
    at_input = gradients[graph.input].signs().map(Tensor.cpu)
    proved = torch.zeros_like(open)
    for targets in Targets.groups(claims, open):
        proved[targets.number] = targets.are_met(targets.lowest(at_input))[0]
    for number, inequality in enumerate(claims.inequalities, len(claims)):
        if open[number] and not proved[number]:
            proved[number] = has_shape(problem, values, gradients, inequality)

    # A claim on a constant column cannot fail in the box, but it can outside.
    def holds(feature: object, direction: int, output: object) -> bool:
        place = 0, claims.outputs.index(output), claims.domain.index(feature)  # type: ignore[arg-type]
        return bool(at_input.low[place] >= 0 if direction > 0 else at_input.high[place] <= 0)

    everywhere = all(holds(*claim) for claim in {*claims.declared} - {*claims.listed})
    obstacle = None
    if len(wrong := claims.column[(open & ~proved)[: len(claims)]]):
        layers = listed(_reversing_layers(graph, values, int(wrong[0])), most=3)
        obstacle = Obstacle(
            Cause.MIXED_SIGNS,
            f"monotonicity is not guaranteed by the structure: {layers or 'the model'} can "
            f"reverse the direction of feature {claims.domain.label(int(wrong[0]))}",
        )
    return Attempt("structure", "the signs of the weights", proved, everywhere, True, obstacle)


def _reversing_layers(graph: Graph, values: Bounds, column: int) -> list[str]:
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
