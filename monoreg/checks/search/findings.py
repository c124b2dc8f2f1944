"""Confirms suspected violations by calling the model, and keeps the worst."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from monoreg.checks.rounding import default_tolerance
from monoreg.checks.search.counterexample import Counterexample
from monoreg.probing.probe import Probe
from monoreg.spec.inequalities import Inequality
from monoreg.torch_private import tree_map

KEPT = 4  # Counterexamples for each inequality.


class Findings:
    """The counterexamples for each of `claims.every`, by its position there.

    Attributes:
        confirmed: those that hold for each row alone, twice, and in float64 where that can run.
        rounding: those that hold in the model's own dtype, but not in float64.
        tolerance: for each output, the largest wrong-way move that is put down to rounding.
    """

    def __init__(self, probe: Probe, sample: Tensor, tolerance: float | None) -> None:
        self.probe, self.inequalities = probe, probe.claims.every
        self.confirmed: list[list[Counterexample]] = [[] for _ in self.inequalities]
        self.rounding: list[list[Counterexample]] = [[] for _ in self.inequalities]
        self.tolerance, self._given = default_tolerance(probe(sample)), tolerance
        if tolerance is not None:
            self.tolerance = torch.full_like(self.tolerance, tolerance)

    def floor(self, number: int) -> float:
        """The size that a violation must exceed to be kept."""
        kept = self.confirmed[number]
        return kept[-1].drop if len(kept) == KEPT else self._limit(number, self.tolerance)

    def confirm(self, number: int, points: Tensor) -> None:
        """Keeps (n_points, columns) points if the model violates the inequality on them."""
        probe, inequality = self.probe, self.inequalities[number]
        points = probe.rounded(probe.domain.round_integers(points))
        if (
            probe.domain.integers
            and not inequality.domain.contains(probe.unpaired(points)[0]).all()
        ):
            return
        steps = inequality.steps(points[None].double())

        def excess(scores: Tensor) -> float:
            return -float(inequality.slack(steps, scores[None, :, inequality.score].double()))

        def each_alone(points: Tensor) -> Tensor:
            return torch.cat([probe(row[None]) for row in points])

        first, again = each_alone(points), each_alone(points)
        limit = self._limit(number, self.tolerance.maximum(default_tolerance(first)))
        is_steady = (first - again)[:, inequality.score].abs().max() <= limit
        violates = excess(first) > limit and excess(again) > limit
        if not (is_steady and violates and inequality.scale(steps) > 0):
            return
        exact = probe.precisely(each_alone, points)
        found = _counterexample(probe, inequality, points, first, excess(first))
        kept = (self.confirmed if exact is None or excess(exact) > limit else self.rounding)[number]
        others = [c for c in kept if (c.values, c.outputs) != (found.values, found.outputs)]
        kept[:] = worst_first([[*others, found]])[:KEPT]

    def _limit(self, number: int, tolerance: Tensor) -> float:
        inequality = self.inequalities[number]
        if self._given is not None:
            return self._given
        return inequality.rounding_factor * float(tolerance[inequality.score])


def worst_first(groups: Iterable[Iterable[Counterexample]]) -> tuple[Counterexample, ...]:
    """The counterexamples of all groups, by size."""
    return tuple(sorted((each for group in groups for each in group), key=lambda c: -c.drop))


def _counterexample(
    probe: Probe, inequality: Inequality, points: Tensor, scores: Tensor, excess: float
) -> Counterexample:
    points, argument_rows = probe.unpaired(points)
    if argument_rows is None:
        argument_rows = torch.zeros(len(points), dtype=torch.long)
    args, kwargs = probe.arguments.at(argument_rows)
    domain, shape = probe.domain, inequality.shape
    rows: Any
    if domain.layout:
        rows = probe.inputs(points)
    else:
        rows = points.to(torch.float32 if probe.dtype == torch.bfloat16 else probe.dtype)
        rows = rows.cpu().numpy()
    values = points[:, list(inequality.columns)].tolist()
    entries = tuple(map(domain.feature, inequality.columns))
    return Counterexample(
        before=tree_map(lambda each: each[0], rows),
        after=tree_map(lambda each: each[-1], rows),
        feature=shape.features[0],
        values=tuple(each[0] if len(each) == 1 else tuple(each) for each in values),
        outputs=tuple(scores[:, inequality.score].tolist()),
        output=shape.output,
        rows=rows,
        shape=shape,
        entries=() if entries == shape.features else entries,
        excess=excess,
        args=args,
        kwargs=kwargs,
    )
