"""Bounds the slopes over the box in float64, and halves the box where a bound falls short."""

from collections import deque
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.checks.provers.base import Attempt, Problem
from monoreg.checks.search.monotone import OutOfTime
from monoreg.checks.wording import counted
from monoreg.graph.bounds.gradients import gradient_bounds
from monoreg.graph.bounds.linear import linear_bounds
from monoreg.graph.bounds.tangents import mixed_slopes, tangent_bounds
from monoreg.graph.bounds.targets import Targets
from monoreg.graph.bounds.values import NodeBounds, value_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Clamp, Elementwise, Graph, Leaky, Linear, Node

_MOST_NUMBERS = 1 << 22  # In one batch's coefficients or tangents, over all nodes: 32 MB.
_MOST_BOXES = 1024  # A larger batch is no quicker for each box.
# A splitter always gets this share of its work. It gets more only as far as it has proved that
# share of the box, so a hopeless net costs little.
_FREE_SHARE_OF_WORK = 1 / 8
_MOST_TARGETS_SEARCHED = 16


class _Parts(NamedTuple):
    """Boxes, the targets that are unproved in each, and the share of the whole box that each is."""

    low: Tensor
    high: Tensor
    unproved: Tensor
    volume: Tensor


def by_bounds(problem: Problem, unproved: Tensor, work_a_second: float) -> Attempt | None:
    """Splits until the work is spent, or until the share proved shows that it will be."""
    groups = Targets.groups(problem.search.claims, unproved)
    if not groups:
        return None
    proved, shares = torch.zeros_like(unproved), torch.zeros(len(unproved), dtype=torch.float64)
    boxes, covered = 0, torch.ones(problem.graph.input.width, dtype=torch.bool)
    # A leaf's guarantee is the same on every box, so splitting would gain nothing.
    work = problem.budget * work_a_second / len(groups) if problem.graph.leaf is None else 0
    for targets in groups:
        splitter = _Splitter(problem, targets)
        with suppress(OutOfTime):
            splitter.run(work)
        proved[targets.number], shares[targets.number] = splitter.proved(), splitter.shares
        boxes, covered = boxes + splitter.boxes_bounded, covered & splitter.covered()
    width = len(problem.search.claims.domain)
    return Attempt(
        "bounds",
        f"bounds on the slopes over {counted(boxes, 'part')} of the box",
        proved,
        everywhere=bool(covered[:width].all()),
        any_arguments=bool(covered[width:].all()),
        shares=shares,
    )


class _Splitter:
    """Branch and bound on the inputs, breadth first.

    Attributes:
        shares: for each target, the share of the box on which it is proved so far.
        waiting: batches of the boxes in which some target is not.
    """

    def __init__(self, problem: Problem, targets: Targets) -> None:
        self.problem, self.graph, self.targets = problem, problem.graph, targets
        self.box, self.boxes_bounded = problem.box(targets), 0
        self.shares = self.box.low.new_zeros(len(targets))
        all_unproved = torch.ones(1, len(targets), dtype=torch.bool)
        self.waiting = deque([_Parts(*self.box, all_unproved, self.shares.new_ones(1))])
        self._levels = cache(self._find_levels)
        self.split_at_levels = torch.zeros(self.graph.input.width, dtype=torch.bool)
        self._estimate_costs()

    def _estimate_costs(self) -> None:
        """Chooses between linear bounds and plain intervals, and sizes a batch of boxes."""
        graph = self.graph
        units = sum(node.width for node in graph.nodes)
        # For each unit: four tensors for each gradient and tangent, and a coefficient an input.
        for_intervals = 4 * graph.scores.width
        for_linear = for_intervals + 4 * len(self.targets) + graph.input.width
        self.is_linear = graph.leaf is None and for_linear * units <= 8 * _MOST_NUMBERS
        copies = for_linear if self.is_linear else for_intervals
        self.batch = max(1, min(_MOST_BOXES, _MOST_NUMBERS // (copies * units)))
        layers = [node for node in graph.nodes if isinstance(node, Linear)]
        products = sum(node.width * node.weight.shape[1] for node in layers)
        # Matrix products are far quicker for each number than the steps on each unit.
        self.cost_of_a_box = copies * (products / 4 + 10 * units) + 5000

    def run(self, work: float) -> None:
        search, most_boxes = self.problem.search, work / self.cost_of_a_box
        while self.waiting and not search.counterexamples:
            earned = max(_FREE_SHARE_OF_WORK, float(self.shares.min()))
            if self.boxes_bounded > earned * most_boxes:
                break
            if self.boxes_bounded:
                search.check_time()
            low, high, unproved, volume = self.waiting[0]
            met, priority = self._bound(Interval(low, high), unproved)
            self.boxes_bounded += len(low)
            self.shares += volume @ (unproved & met).double()
            unproved = unproved & ~met
            left = unproved.any(1)
            parts = _Parts(low[left], high[left], unproved[left], volume[left])
            self._replace_first(self._halves(parts, priority[left]))
            self._search(parts)

    def proved(self) -> Tensor:
        proved = torch.ones(len(self.targets), dtype=torch.bool)
        for parts in self.waiting:
            proved &= ~parts.unproved.any(0)
        return proved

    def covered(self) -> Tensor:
        """For each input, whether the proofs hold for all its values."""
        covered = self.problem.covered(self.targets) & ~self.split_at_levels
        width, proved = len(self.targets.domain), self.proved()
        if proved.any() and not covered[width:].all():  # Try once for any further arguments.
            low, high = self.box.map(Tensor.clone)
            low[:, width:], high[:, width:] = -torch.inf, torch.inf
            met = self._bound(Interval(low, high), proved[None])[0]
            covered[width:] |= bool(met[0, proved].all())
        return covered

    def _bound(self, boxes: Interval, unproved: Tensor) -> tuple[Tensor, Tensor]:
        """The (boxes, targets) that are met, and how much it would help to halve each input.

        Reverse mode serves all targets at once. Those that it leaves get forward mode, and then
        the two combined.
        """
        graph, targets = self.graph, self.targets
        if self.is_linear:
            values, coefficients = linear_bounds(graph, boxes)
        else:
            values, coefficients = value_bounds(graph, boxes, SLACK), {}
        gradients = gradient_bounds(graph, values, SLACK)
        met = targets.are_met(targets.lowest(gradients[graph.input]))
        priority = self._priority_by_gradient(boxes, gradients[graph.input])
        left = (unproved & ~met).any(0).nonzero()[:, 0]
        # Only forward mode sees a leaf's dominance and its limits on slopes.
        needs_tangents = targets.columns.shape[1] == 2 or bool(targets.bound.any())
        if not len(left) or not (self.is_linear or needs_tangents):
            return met, priority
        targets, is_defined = targets[left], ~gradients[graph.input].low[:, :1, 0].isnan()
        directions = targets.directions(boxes.low)
        forward = tangent_bounds(graph, values, directions)[graph.scores]
        met[:, left] |= is_defined & targets.are_met(targets.along(forward))
        if not self.is_linear:
            return met, priority
        lowest, effects = mixed_slopes(graph, values, gradients, directions, targets.score)
        met[:, left] |= is_defined & targets.are_met(lowest)
        still_unproved = (unproved & ~met)[:, left, None]
        effects = {node: (effect * still_unproved).sum(1) for node, effect in effects.items()}
        causes = _causes(graph, values, effects, coefficients)
        # What the causes leave unexplained, and a little more, goes by the gradient.
        return met, (1.05 - causes.sum(1, keepdim=True)) * priority + causes

    def _priority_by_gradient(self, boxes: Interval, gradients: Interval) -> Tensor:
        """Each input's share in how far the scores can move. A long side breaks a tie."""
        lengths = boxes.high - boxes.low
        sides = (lengths / (self.box.high - self.box.low)).nan_to_num(0, 0, 0)
        moves = gradients.size().sum(1) * lengths
        is_bounded = moves.isfinite().all(1, keepdim=True)
        return _shares(moves.where(is_bounded, sides * (moves != 0))) + 1e-3 * sides

    def _halves(self, parts: _Parts, priority: Tensor) -> _Parts:
        """Cuts each box in two. A discrete input that is no target is cut between two levels."""
        low, high, unproved, volume = parts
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
            unproved.repeat(2, 1),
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
        for place in parts.unproved.any(0).nonzero()[:_MOST_TARGETS_SEARCHED, 0].tolist():
            unproved, column = parts.unproved[:, place], int(self.targets.columns[place, 0])
            low, high = (
                side[unproved, : len(self.targets.domain)] for side in (parts.low, parts.high)
            )
            pairs = ((low + high) / 2)[:, None].repeat(1, 2, 1)
            pairs[:, 0, column], pairs[:, 1, column] = low[:, column], high[:, column]
            self.problem.search.check(int(self.targets.number[place]), pairs)


def _causes(
    graph: Graph, values: NodeBounds, effects: dict[Node, Tensor], coefficients: dict[Node, Tensor]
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
