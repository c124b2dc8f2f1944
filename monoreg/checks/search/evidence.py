"""Confirms suspected violations by calling the model, and keeps the worst."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from monoreg.checks.rounding import Tolerance
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.search.sweeps import outputs_across
from monoreg.probing.probe import Probe
from monoreg.spec.inequalities import Inequality
from monoreg.torch_private import tree_map

KEPT = 4  # Counterexamples for each inequality.


class Evidence:
    """What the model was seen to do, for each of `claims.every` by its position there.

    Attributes:
        confirmed: counterexamples that hold for each row alone, twice, and in float64 where that
            can run. Worst first.
        rounding: those that hold in the model's own dtype, but not in float64.
        from_data: a confirmed counterexample that starts from one of the user's rows.
        moves: the largest move of the output along the inequality's features, or 0 if rounding
            explains them all. It has no entry for an inequality that was never tried.
    """

    def __init__(self, probe: Probe, tolerance: Tolerance) -> None:
        self.probe, self.tolerance, self.inequalities = probe, tolerance, probe.claims.every
        self.confirmed: list[list[Counterexample]] = [[] for _ in self.inequalities]
        self.rounding: list[list[Counterexample]] = [[] for _ in self.inequalities]
        self.from_data: dict[int, Counterexample] = {}
        self.moves: dict[int, float] = {}

    def least_to_keep(self, number: int) -> float:
        """The size that a violation must exceed to displace one that is kept."""
        kept = self.confirmed[number]
        return kept[-1].drop if len(kept) == KEPT else 0.0

    def note_moves(self, number: int, outputs: Tensor) -> None:
        """Takes in the (rows, values) outputs of some rows along the inequality's features."""
        noise = self.tolerance.rounding_of(self.inequalities[number].score, outputs[:, :1])
        moves = (outputs - outputs[:, :1]).abs()
        largest = float(moves.where(moves > noise, 0).max())
        self.moves[number] = max(largest, self.moves.get(number, 0.0))

    def confirm(self, number: int, points: Tensor, row: int | None = None) -> None:
        """Keeps (n_points, columns) points if the model violates the inequality on them.

        `row` is the place in the data of the row that they start from, if there is one.
        """
        probe, inequality = self.probe, self.inequalities[number]
        points = probe.written(points)
        if inequality.shape.where and not inequality.applies(points).all():
            return
        steps = inequality.steps(points[None].double())
        if not inequality.scale(steps) > 0:
            return

        def excess(scores: Tensor) -> float:
            return -float(inequality.slack(steps, scores[None, :, inequality.score].double()))

        def each_alone(points: Tensor) -> Tensor:
            return torch.cat([probe(point[None]) for point in points])

        first, again = each_alone(points), each_alone(points)
        limit = self._limit(inequality, points, first, excess(first))
        is_steady = (first - again)[:, inequality.score].abs().max() <= limit
        if not (is_steady and excess(first) > limit and excess(again) > limit):
            return
        exact = probe.precisely(each_alone, points)
        is_real = exact is None or excess(exact) > limit
        found = _counterexample(probe, inequality, points, first, excess(first))
        if row is None:
            kept = self.confirmed[number] if is_real else self.rounding[number]
            kept[:] = worst_first([_without(kept, found), [found]])[:KEPT]
        elif is_real:
            self.from_data[number] = replace(found, row=row)

    def counterexamples(self, number: int) -> list[Counterexample]:
        """Those that are confirmed for one inequality, the one from the data included."""
        if (found := self.from_data.get(number)) is None:
            return self.confirmed[number]
        return [*_without(self.confirmed[number], found), found]

    def _limit(
        self, inequality: Inequality, points: Tensor, scores: Tensor, excess: float
    ) -> float:
        outputs = scores[None, :, inequality.score]
        limit = float(self.tolerance.of_rows(inequality, outputs))
        # Only a small violation is worth the further call that the row's own tolerance takes.
        if limit < excess <= self.tolerance.widest(inequality) and inequality.columns:
            outputs = torch.cat([outputs, outputs_across(self.probe, inequality, points[:1])], 1)
            limit = float(self.tolerance.of_rows(inequality, outputs))
        return limit


def worst_first(groups: Iterable[Iterable[Counterexample]]) -> tuple[Counterexample, ...]:
    """The counterexamples of all groups, by size."""
    return tuple(sorted((each for group in groups for each in group), key=lambda c: -c.drop))


def _without(kept: list[Counterexample], found: Counterexample) -> list[Counterexample]:
    return [each for each in kept if (each.values, each.outputs) != (found.values, found.outputs)]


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
        feature=shape.features[0] if shape.features else None,
        values=tuple(each[0] if len(each) == 1 else tuple(each) for each in values if each),
        outputs=tuple(scores[:, inequality.score].tolist()),
        output=shape.output,
        rows=rows,
        shape=shape,
        entries=() if entries == shape.features else entries,
        excess=excess,
        args=args,
        kwargs=kwargs,
    )
