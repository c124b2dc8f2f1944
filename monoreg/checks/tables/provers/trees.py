"""Decides a sum of trees exactly, and turns each region where it falls into rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count

import numpy as np

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.provers.trees.cells import Cells, feature_cells
from monoreg.checks.provers.trees.changes import Region
from monoreg.checks.provers.trees.falls import Falls
from monoreg.checks.search.monotone import OutOfTime
from monoreg.checks.tables.domains.bisection import Thresholds, crossings
from monoreg.checks.tables.domains.pieces import PiecewiseFeatures
from monoreg.checks.tables.domains.table_domain import apart_codes
from monoreg.checks.tables.provers.base import DirectionTask, PartProver
from monoreg.ir.parts import AdditivePart, TreePart
from monoreg.ir.trees import Ensemble

_SWEPT_ROWS, _SWEPT_CODES = 32, 48  # A first sweep, which refutes most unconstrained models.
_MANY_NODES = 100_000  # The cells of more than this take seconds to find.
_WORK_OUTSIDE = 2_000_000  # Steps of the search for a proof beyond the domain, which is an extra.


def column_cells(
    ensemble: Ensemble, features: PiecewiseFeatures, check_time: Callable[[], None] = lambda: None
) -> Cells:
    """Cells for the raw columns. A feature that is not understood becomes a further column.

    Such a column may hold anything. Its number is the feature's, plus the number of raw columns.
    """
    columns = features.domain.columns
    sources = {k: position for k in ensemble.splits if (position := features.source(k)) is not None}
    cells = feature_cells(
        ensemble, {k: len(columns) + k for k in ensemble.splits if k not in sources}
    )
    thresholds = [Thresholds(k, position, ensemble.edges(k)) for k, position in sources.items()]
    pieces = {position: features.pieces(position) for position in set(sources.values())}
    crossed = crossings(features.features, features.domain, pieces, thresholds, check_time)
    for position, starts in crossed.items():
        if not features.is_listed(position):
            pieces[position] = columns[position].pieces(np.r_[pieces[position][0], starts])
    codes = {k: np.r_[first, apart_codes(columns[k])] for k, (first, _) in pieces.items()}
    matrix = features.along(codes, list(sources))
    for position, (first, last) in pieces.items():
        own = [
            (number, each) for number, each in enumerate(thresholds) if each.position == position
        ]
        values = {each.index: matrix[: len(codes[position]), number] for number, each in own}
        # Neighbouring pieces that no node tells apart share a cell.
        is_start = np.ones(len(codes[position]), bool)
        places = [
            np.where(np.isnan(found), -1, np.searchsorted(each.values, found, "right"))
            for (_, each), found in zip(own, values.values(), strict=True)
        ]
        is_start[1 : len(first)] = np.diff(places)[:, : len(first) - 1].any(0)
        is_end = np.r_[is_start[1:], True]
        cells.first[position] = codes[position][is_start]
        cells.last[position] = np.r_[last, apart_codes(columns[position])][is_end]
        cells.apart[position] = len(codes[position]) - len(first)
        for index, each in values.items():
            cells.column[index], cells.values[index] = position, each[is_start]
    return cells


class TreeProver(PartProver):
    """A score is monotone exactly if it never falls from one cell of a column to the next."""

    tried = "the leaves of the trees"
    method = "trees"

    def __init__(self, part: TreePart | AdditivePart, features: PiecewiseFeatures) -> None:
        super().__init__(features)
        self.ensemble = part.ensemble

    @cached_property
    def _cells(self) -> Cells:
        return column_cells(self.ensemble, self.features, self.check_budget)

    @cached_property
    def _cells_of_any_input(self) -> Cells:
        return feature_cells(self.ensemble, {feature: feature for feature in self.ensemble.splits})

    def prove(self, weights: np.ndarray, task: DirectionTask) -> Sequence[Obstacle]:
        tested = [k for k in self.features.of_column(task.position) if k in self.ensemble.splits]
        if not tested:
            return []
        rows = self.domain.sample(_SWEPT_ROWS, task.random)
        if obstacles := self.not_understood(tested):
            if self.holds_everywhere(weights, task):  # Those features may state their directions.
                return []
            task.refutes(
                self.domain.sample(4 * _SWEPT_ROWS, task.random),
                self.telling_codes(task.position)[:512],
            )
            return obstacles
        task.check_time()
        anywhere = self._falls_anywhere(weights, task.position, task.check_time)
        if anywhere is not None and not any(falls.open for falls in anywhere):
            return []
        value = self.ensemble.value @ weights
        is_refuted = task.refutes(rows, self.domain.grid(task.position, _SWEPT_CODES))
        if is_refuted and len(value) > _MANY_NODES:
            return [Obstacle(Cause.HIDDEN_FALL, "the trees go the wrong way", per_feature=True)]
        falls = Falls(self.ensemble, value, self._cells, task.position, task.check_time)
        try:
            largest = self._offer(falls, task)
        finally:
            steps = len(falls.bounds)
            task.progress = f"{steps - len(falls.open):,} of its {steps:,} thresholds were proved"
        if not largest:
            return []
        text = (
            f"the sum of the trees can go the wrong way by {largest:.3g}, which the predictions "
            f"did not show on the rows that were tried ({task.progress})"
        )
        return [Obstacle(Cause.HIDDEN_FALL, text, per_feature=True)]

    def holds_everywhere(self, weights: np.ndarray, task: DirectionTask) -> bool:
        work = count()

        def check_time() -> None:
            task.check_time()
            if next(work) > _WORK_OUTSIDE:
                raise OutOfTime

        with suppress(OutOfTime):
            anywhere = self._falls_anywhere(weights, task.position, check_time)
            return anywhere is not None and all(next(iter(each), None) is None for each in anywhere)
        return False

    def can_move(self, weights: np.ndarray, task: DirectionTask) -> bool:
        ensemble = self.ensemble
        lowest, highest = ensemble.extremes(ensemble.value @ weights)
        tested = [k for k in self.features.of_column(task.position) if k in ensemble.splits]
        return any((highest > lowest)[ensemble.splits[k]].any() for k in tested)

    def is_convex(self, weights: np.ndarray, position: int, deadline: float) -> bool:
        return not any(k in self.ensemble.splits for k in self.features.of_column(position))

    def lowest(self, weights: np.ndarray) -> float:
        lowest_below, _ = self.ensemble.extremes(self.ensemble.value @ weights)
        return float(self.ensemble.base @ weights + lowest_below[self.ensemble.roots].sum())

    def telling_codes(self, position: int) -> np.ndarray:
        if position not in self._cells.first:
            return self.domain.grid(position, 2)
        return self._cells.first[position][: self._cells.count(position)]

    def _falls_anywhere(
        self, weights: np.ndarray, position: int, check_time: Callable[[], None]
    ) -> list[Falls] | None:
        """The falls along each feature of a column, on any input. None if one has no direction."""
        if (signs := self.features.directions(position)) is None:
            return None
        ensemble, value = self.ensemble, self.ensemble.value @ weights
        return [
            Falls(ensemble, sign * value, self._cells_of_any_input, feature, check_time)
            for feature, sign in signs.items()
            if feature in ensemble.splits
        ]

    def _offer(self, falls: Falls, task: DirectionTask) -> float:
        """Tries rows in each region where the trees fall, and returns the largest fall."""
        grid, largest = self.domain.grid(task.position, _SWEPT_CODES), 0.0
        for step, size, region in falls:
            rows, largest = self._rows_in(region, task), max(largest, size)
            codes = np.array([self._code_in(task.position, cell) for cell in (step, step + 1)])
            if task.refutes(rows, codes, exact=True):
                task.refutes(rows[:8], np.union1d(codes, grid))  # A longer step may fall further.
                falls.least = size
        return largest

    def _rows_in(self, region: Region, task: DirectionTask) -> np.ndarray:
        """The rows that are nearest to a region, with as few cells changed as it takes."""
        rows, cells = self.domain.sample(4096, task.random), self._cells
        moves = {}  # For each column, the cell that each row must move to, or -1.
        for position, mask in region.items():
            if position < rows.shape[1]:
                size = len(cells.first[position])
                allowed = np.flatnonzero([mask >> cell & 1 for cell in range(size)])
                now = cells.cell_of(position, rows[:, position])
                nearest = allowed[np.searchsorted(allowed, now).clip(max=len(allowed) - 1)]
                moves[position] = np.where(nearest == now, -1, nearest)
        changed = sum((cell >= 0 for cell in moves.values()), np.zeros(len(rows)))
        chosen = np.argsort(changed, kind="stable")[:_SWEPT_ROWS]
        for position, targets in moves.items():
            for cell in set(targets[chosen].tolist()) - {-1}:
                rows[targets == cell, position] = self._code_in(position, cell)
        return rows[chosen]

    def _code_in(self, position: int, cell: int) -> float:
        """A code in a cell, with few digits if the column allows."""
        column, first = self.domain.columns[position], self._cells.first[position][cell]
        code = column.shortest(first, self._cells.last[position][cell])
        return first if column.discrete_codes is not None or code in column.special else code
