"""Proves `bounds` and `anchors`, from bounds on the output's values."""

from contextlib import suppress

import torch
from torch import Tensor

from monoreg.checks.provers.base import Attempt, Problem
from monoreg.checks.search.monotone import OutOfTime
from monoreg.graph.bounds.boxes import any_input, halves, most_linear_boxes, whole_box
from monoreg.graph.bounds.exact import exact_value_bounds
from monoreg.graph.bounds.linear import linear_bounds
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph, Linear
from monoreg.spec.inequalities import OutputBound

_MOST_HALVINGS = 60


def holds_for_any_input(graph: Graph, limit: OutputBound) -> bool:
    """Whether the limit holds whatever the inputs are, an anchor's own column aside."""
    box = any_input(graph)
    for column in limit.columns:
        box.low[0, column] = box.high[0, column] = limit.domain.low[column]
    return bool(_is_met(limit, exact_value_bounds(graph, box)[graph.scores]))


def by_values(problem: Problem, unproved: Tensor, work_a_second: float) -> Attempt | None:
    """Halves the box where the bounds fall short, until the work is spent."""
    claims = problem.search.claims
    limits = {
        number: inequality
        for number, inequality in enumerate(claims.every)
        if unproved[number] and isinstance(inequality, OutputBound)
    }
    if not limits:
        return None
    graph, proved = problem.graph, torch.zeros_like(unproved)
    cost = 10 * graph.input.width * sum(node.width for node in graph.nodes) + 5000
    most_boxes = problem.budget * work_a_second / (cost * len(limits))
    for number, limit in limits.items():
        with suppress(OutOfTime):
            proved[number] = _holds_on_its_box(problem, number, limit, most_boxes)
    return Attempt("bounds", "bounds on the output's values", proved)


def _holds_on_its_box(problem: Problem, number: int, limit: OutputBound, most_boxes: float) -> bool:
    graph, search = problem.graph, problem.search
    whole = whole_box(graph, limit.domain, search.probe, rounded=True)
    batch, waiting, count = most_linear_boxes(graph), [(whole, 0)], 0
    while waiting:
        boxes, depth = waiting.pop()
        is_open = ~_is_met(limit, exact_value_bounds(graph, boxes)[graph.scores])
        if not is_open.any():
            continue
        if not batch:
            return False
        values, coefficients = linear_bounds(graph, boxes)
        is_open &= ~_is_met(limit, values[graph.scores])
        if not is_open.any():
            continue
        count += len(boxes.low)
        # An input matters as far as it moves the units of the layers.
        layers = [each for node, each in coefficients.items() if isinstance(node, Linear)]
        reach = sum((each.abs().sum(2) for each in layers), torch.zeros_like(boxes.low))
        boxes = Interval(boxes.low[is_open], boxes.high[is_open])
        slopes = limit.signs[0] * coefficients[graph.scores][is_open, :, limit.score]
        if count > most_boxes or depth == _MOST_HALVINGS:
            return False
        worst_corners = torch.where(slopes > 0, boxes.low, boxes.high)
        search.check(number, worst_corners[:, None, : len(limit.domain)])
        if search.counterexamples:
            return False
        parts = halves(boxes, reach[is_open], whole)
        for low, high in zip(parts.low.split(batch), parts.high.split(batch), strict=True):
            waiting.append((Interval(low, high), depth + 1))
    return True


def _is_met(limit: OutputBound, scores: Interval) -> Tensor:
    lowest = scores.low if limit.signs[0] > 0 else -scores.high
    return lowest[:, limit.score] >= limit.bound
