"""Bounds the slopes over the box in float64, and halves the box where a bound falls short."""

import math
from collections import deque
from contextlib import suppress

import torch
from torch import Tensor

from monoreg.checks.provers.base import Attempt, Problem
from monoreg.checks.search.monotone import OutOfTime
from monoreg.graph.bounds.gradients import gradient_bounds, lowest_slopes
from monoreg.graph.bounds.values import value_bounds, whole_box
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Clamp, Linear


def by_bounds(problem: Problem, open: Tensor, work_a_second: float) -> Attempt | None:
    """Splits until the work is spent, or until the share proved shows that it will be."""
    graph, search, claims = problem.graph, problem.search, problem.search.claims
    if graph.leaf is not None:
        return None
    box = whole_box(claims.domain, search.probe.like)
    weights = sum(node.weight.numel() for node in graph.nodes if isinstance(node, Linear))
    cost = (weights + 20 * sum(node.width for node in graph.nodes) + 2000) * graph.scores.width
    batch, limit = max(1, min(2048, (1 << 24) // cost)), problem.budget * work_a_second / cost
    waiting = deque([(*box, open[None].to(box.low.device), box.low.new_ones(1))])
    count, share = 0, 0.0
    with suppress(OutOfTime):
        while waiting and count <= limit * max(1 / 8, share) and not search.counterexamples:
            low, high, left, volume = waiting.popleft()
            values = value_bounds(graph, Interval(low, high), SLACK)
            gradients = gradient_bounds(graph, values, SLACK)[graph.input]
            left = left & ~(lowest_slopes(gradients, claims) >= 0)
            count, share = count + len(low), share + float(volume[~left.any(1)].sum())
            influence = gradients.size().sum(1).nan_to_num(1, 1)
            halves = _halves(*(each[left.any(1)] for each in (low, high, left, volume, influence)))
            if waiting:
                halves = [torch.cat(pair) for pair in zip(waiting.pop(), halves, strict=True)]
            if len(halves[0]):
                waiting.extend(zip(*(part.split(batch) for part in halves), strict=True))
            for claim in left.any(0).nonzero().flatten().tolist():
                search.across(claim, low[left[:, claim]], high[left[:, claim]])
    # A feature with one level was not checked, and may have room to move within the box.
    skipped = [claims.domain.index(c.feature) for c in {*claims.declared} - {*claims.listed}]
    everywhere = not claims.domain.span[skipped].any() and all(
        isinstance(node, Clamp) and ((node.floor >= box.low) & (node.ceiling <= box.high)).all()
        for node in graph.nodes
        if graph.input in node.sources
    )
    tried = f"bounds on the slopes over {count:,} parts of the box"
    obstacle = f"the bounds proved only {min(math.floor(1000 * share) / 10, 99.9):g}% of the box"
    return Attempt("bounds", tried, open & (not waiting), everywhere, obstacle)


def _halves(
    low: Tensor, high: Tensor, open: Tensor, volume: Tensor, influence: Tensor
) -> list[Tensor]:
    """Cuts each box across the feature over which the output can move most."""
    column = (influence * (high - low)).argmax(1, keepdim=True)
    middle = ((low + high) / 2).gather(1, column)
    return [
        torch.cat([low, low.scatter(1, column, middle)]),
        torch.cat([high.scatter(1, column, middle), high]),
        open.repeat(2, 1),
        volume.repeat(2) / 2,
    ]
