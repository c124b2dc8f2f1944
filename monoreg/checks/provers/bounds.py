"""Bounds the slopes over the box in float64, and halves the box where a bound falls short."""

from collections import deque
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.checks.provers.base import Attempt, Problem
from monoreg.checks.search.monotone import OutOfTime
from monoreg.graph.bounds.gradients import gradient_bounds
from monoreg.graph.bounds.linear import linear_bounds
from monoreg.graph.bounds.tangents import mixed_slopes, tangent_bounds
from monoreg.graph.bounds.targets import Targets
from monoreg.graph.bounds.values import Bounds, value_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Clamp, Elementwise, Graph, Leaky, Linear, Node

_MOST_NUMBERS = 1 << 22  # In one batch's coefficients or tangents, over all nodes.


class _Parts(NamedTuple):
    """Boxes, the targets that are open in each, and the share of the whole box that each is."""

    low: Tensor
    high: Tensor
    open: Tensor
    volume: Tensor


def by_bounds(problem: Problem, open: Tensor, work_a_second: float) -> Attempt | None:
    """Splits until the work is spent, or until the share proved shows that it will be."""
    groups = Targets.groups(problem.search.claims, open)
    if not groups:
        return None
    proved, shares = torch.zeros_like(open), torch.zeros(len(open), dtype=torch.float64)
    count, covered = 0, torch.ones(problem.graph.input.width, dtype=torch.bool)
    work = problem.budget * work_a_second / len(groups) if problem.graph.leaf is None else 0
    for targets in groups:
        splitter = _Splitter(problem, targets)
        with suppress(OutOfTime):
            splitter.run(work)
        proved[targets.number], shares[targets.number] = splitter.proved(), splitter.shares.cpu()
        count, covered = count + splitter.count, covered & splitter.covered()
    width = len(problem.search.claims.domain)
    tried = f"bounds on the slopes over {count:,} part{'s' * (count != 1)} of the box"
    reach = bool(covered[:width].all()), bool(covered[width:].all())
    return Attempt("bounds", tried, proved, *reach, shares=shares)


class _Splitter:
    """Branch and bound on the inputs, breadth first."""

    def __init__(self, problem: Problem, targets: Targets) -> None:
        self.problem, self.graph, self.targets = problem, problem.graph, targets
        self.box, self.count = problem.box(targets), 0
        self.shares = self.box.low.new_zeros(len(targets))
        self.waiting = deque([_Parts(*self.box, self.shares[None] == 0, self.shares.new_ones(1))])
        self._levels = cache(self._find_levels)
        self.split_at_levels = torch.zeros(self.graph.input.width, dtype=torch.bool)
        units = sum(node.width for node in self.graph.nodes)
        self.copies = self.graph.input.width + 4 * len(targets) + 4 * self.graph.scores.width
        self.is_linear = self.graph.leaf is None and self.copies * units <= 8 * _MOST_NUMBERS
        if not self.is_linear:
            self.copies = 4 * self.graph.scores.width
        self.batch = max(1, min(1024, _MOST_NUMBERS // (self.copies * units)))
        layers = [node for node in self.graph.nodes if isinstance(node, Linear)]
        products = sum(node.width * node.weight.shape[1] for node in layers)
        self.cost = self.copies * (products / 4 + 10 * units) + 5000

    def run(self, work: float) -> None:
        search, limit = self.problem.search, work / self.cost
        while self.waiting and not search.counterexamples:
            if self.count > limit * max(1 / 8, float(self.shares.min())):
                break
            if self.count:
                search.check_time()
            low, high, open, volume = self.waiting[0]
            met, priority = self._bound(Interval(low, high), open)
            self.count += len(low)
            self.shares += volume @ (open & met).double()
            open = open & ~met
            left = open.any(1)
            parts = _Parts(low[left], high[left], open[left], volume[left])
            self._replace_first(self._halves(parts, priority[left]))
            self._search(parts)

    def proved(self) -> Tensor:
        open = [parts.open.any(0) for parts in self.waiting]
        return ~torch.stack([self.shares < 0, *open]).any(0).cpu()

    def covered(self) -> Tensor:
        """For each input, whether the proofs hold for all its values."""
        covered = self.problem.covered(self.targets) & ~self.split_at_levels
        width, proved = len(self.targets.domain), self.proved()
        if proved.any() and not covered[width:].all():
            low, high = self.box.map(Tensor.clone)
            low[:, width:], high[:, width:] = -torch.inf, torch.inf
            met = self._bound(Interval(low, high), proved[None].to(low.device))[0]
            covered[width:] |= bool(met[0, proved].all())
        return covered

    def _bound(self, boxes: Interval, open: Tensor) -> tuple[Tensor, Tensor]:
        """The (boxes, targets) that are met, and how much it would help to halve each input."""
        graph, targets = self.graph, self.targets
        values, coefficients = (
            linear_bounds(graph, boxes)
            if self.is_linear
            else (value_bounds(graph, boxes, SLACK), {})
        )
        gradients = gradient_bounds(graph, values, SLACK)
        met = targets.are_met(targets.lowest(gradients[graph.input]))
        sides = ((boxes.high - boxes.low) / (self.box.high - self.box.low)).nan_to_num(0, 0, 0)
        moves = gradients[graph.input].size().sum(1) * (boxes.high - boxes.low)
        priority = _shares(moves.where(moves.isfinite().all(1, keepdim=True), sides * (moves != 0)))
        priority = priority + 1e-3 * sides
        some = (open & ~met).any(0).nonzero()[:, 0].cpu()
        # Only forward mode sees a leaf's dominance and its limits on slopes.
        needs_tangents = targets.columns.shape[1] == 2 or bool(targets.bound.any())
        if not len(some) or not (self.is_linear or needs_tangents):
            return met, priority
        targets, defined = targets[some], ~gradients[graph.input].low[:, :1, 0].isnan()
        directions = targets.directions(boxes.low)
        forward = tangent_bounds(graph, values, directions)[graph.scores]
        met[:, some] |= defined & targets.are_met(targets.along(forward))
        if self.is_linear:
            lowest, effects = mixed_slopes(graph, values, gradients, directions, targets.score)
            met[:, some] |= defined & targets.are_met(lowest)
            effects = {
                n: (effect * (open & ~met)[:, some, None]).sum(1) for n, effect in effects.items()
            }
            causes = _causes(graph, values, effects, coefficients)
            priority = (1.05 - causes.sum(1, keepdim=True)) * priority + causes
        return met, priority

    def _halves(self, parts: _Parts, priority: Tensor) -> _Parts:
        """Cuts each box in two. A discrete input that is no target is cut between two levels."""
        low, high, open, volume = parts
        column = priority.argmax(1, keepdim=True)
        start, end = low.gather(1, column)[:, 0], high.gather(1, column)[:, 0]
        below, above, share = (start + end) / 2, (start + end) / 2, torch.full_like(start, 0.5)
        for each in column.unique().tolist():
            if (levels := self._levels(each)) is not None:
                first = torch.bucketize(start, levels)
                count = torch.bucketize(end, levels, right=True) - first
                here = (column[:, 0] == each) & (count > 1)
                middle = (first + count // 2)[here]
                below[here], above[here] = levels[middle - 1], levels[middle]
                share[here] = (count[here] // 2).double() / count[here]
                self.split_at_levels[each] = True
        return _Parts(
            torch.cat([low, low.scatter(1, column, above[:, None])]),
            torch.cat([high.scatter(1, column, below[:, None]), high]),
            open.repeat(2, 1),
            torch.cat([volume * share, volume * (1 - share)]),
        )

    def _find_levels(self, column: int) -> Tensor | None:
        domain = self.targets.domain
        if column >= len(domain):
            return self.graph.arguments[:, column - len(domain)].unique()
        if column not in domain.discrete or column in self.targets.columns:
            return None
        probe = self.problem.search.probe
        points = probe.like.new_zeros(len(domain.discrete[column]), len(domain))
        points[:, column] = domain.discrete[column]
        levels = probe.rounded(points)[:, column].double()
        return levels.clamp(self.box.low[0, column], self.box.high[0, column]).unique()

    def _replace_first(self, halves: _Parts) -> None:
        self.waiting.popleft()
        if self.waiting:
            halves = _Parts(*map(torch.cat, zip(self.waiting.pop(), halves, strict=True)))
        if len(halves.low):
            self.waiting.extend(map(_Parts, *(each.split(self.batch) for each in halves)))

    def _search(self, parts: _Parts) -> None:
        """Hands the search a segment through each box in which a slope along one input is open."""
        if self.targets.columns.shape[1] > 1:
            return
        for place in parts.open.any(0).nonzero()[:16, 0].tolist():
            open, column = parts.open[:, place], int(self.targets.columns[place, 0])
            low, high = (side[open, : len(self.targets.domain)] for side in (parts.low, parts.high))
            pairs = ((low + high) / 2)[:, None].repeat(1, 2, 1)
            pairs[:, 0, column], pairs[:, 1, column] = low[:, column], high[:, column]
            self.problem.search.check(int(self.targets.number[place]), pairs)


def _causes(
    graph: Graph, values: Bounds, effects: dict[Node, Tensor], coefficients: dict[Node, Tensor]
) -> Tensor:
    """The share of all effects that each input causes by moving the source of an activation."""
    causes = torch.zeros_like(values[graph.input].low)
    for node, effect in effects.items():
        if isinstance(node, Clamp | Leaky | Elementwise):
            size, (low, high) = coefficients[node.sources[0]].abs(), values[node.sources[0]]
            each = effect / size.sum(1).maximum((high - low) / 2)
            causes += (size * each.nan_to_num(0, 0, 0)[:, None]).sum(2)
    total = sum((effect.sum(1, keepdim=True) for effect in effects.values()), causes[:, :1] * 0)
    return (causes / total).nan_to_num(0, 0, 0)


def _shares(x: Tensor) -> Tensor:
    return (x / x.sum(1, keepdim=True)).nan_to_num(0, 0, 0)
