"""Decides a sum of trees exactly, and turns each region where it falls into rows."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import count

import numpy as np

from monoreg.checks.external.deciding.base import Final, Task
from monoreg.checks.external.reading.inputs import Inputs
from monoreg.checks.external.trees.cells import Cells, column_cells, feature_cells
from monoreg.checks.external.trees.changes import Region
from monoreg.checks.external.trees.ensemble import Ensemble
from monoreg.checks.external.trees.falls import Falls
from monoreg.checks.search.monotone import OutOfTime

_ROWS = 32
_MANY_NODES = 100_000
_WORK_OUTSIDE = 2_000_000


class Trees(Final):
    """Scores are those of an `Ensemble`."""

    tried = "the leaves of the trees"

    def __init__(self, inputs: Inputs, ensemble: Ensemble) -> None:
        super().__init__(inputs)
        self.method, self.ensemble = "trees", ensemble

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.ensemble.scores(self.inputs.matrix(rows))

    @cached_property
    def _cells(self) -> Cells:
        return column_cells(self.ensemble, self.inputs, self.check_budget)

    @cached_property
    def _any_input(self) -> Cells:
        return feature_cells(self.ensemble, {f: f for f in self.ensemble.splits})

    def prove(self, weights: np.ndarray, task: Task) -> str | None:
        tested = [k for k in self.inputs.of(task.position) if k in self.ensemble.splits]
        if not tested:
            return None
        if obstacle := self.not_understood(tested):
            return obstacle
        unbounded = self._falls_anywhere(weights, task.position, task.check_time)
        if unbounded is not None and not any(falls.open for falls in unbounded):
            return None
        schema, value = self.inputs.schema, self.ensemble.value @ weights
        found = task.refutes(schema.sample(_ROWS, task.random), schema.grid(task.position, 48))
        if found and len(value) > _MANY_NODES:  # Their cells would take seconds.
            return "the trees go the wrong way"
        falls = Falls(self.ensemble, value, self._cells, task.position, task.check_time)
        try:
            largest = self._offer(falls, task)
        finally:
            steps = len(falls.bounds)
            task.progress = f"{steps - len(falls.open):,} of its {steps:,} thresholds were proved"
        if not largest:
            return None
        return (
            f"the sum of the trees can go the wrong way by {largest:.3g}, which the predictions "
            f"did not show on the rows that were tried ({task.progress})"
        )

    def holds_everywhere(self, weights: np.ndarray, task: Task) -> bool:
        work = count()

        def check_time() -> None:
            task.check_time()
            if next(work) > _WORK_OUTSIDE:
                raise OutOfTime

        with suppress(OutOfTime):
            unbounded = self._falls_anywhere(weights, task.position, check_time)
            return unbounded is not None and not any(map(any, unbounded))
        return False

    def _falls_anywhere(
        self, weights: np.ndarray, position: int, check_time: Callable[[], None]
    ) -> list[Falls] | None:
        """The falls along each feature of a column, on any input. None if one has no direction."""
        if (signs := self.inputs.directions(position)) is None:
            return None
        ensemble, value = self.ensemble, self.ensemble.value @ weights
        return [
            Falls(ensemble, sign * value, self._any_input, feature, check_time)
            for feature, sign in signs.items()
            if feature in ensemble.splits
        ]

    def _offer(self, falls: Falls, task: Task) -> float:
        """Tries rows in each region where the trees fall, and returns the largest fall."""
        grid, largest = self.inputs.schema.grid(task.position, 48), 0.0
        for step, size, region in falls:
            rows, largest = self._rows(region, task), max(largest, size)
            codes = np.array([self._code(task.position, cell) for cell in (step, step + 1)])
            if task.refutes(rows, codes, exact=True):
                task.refutes(rows[:8], np.union1d(codes, grid))
                falls.least = size
        return largest

    def _rows(self, region: Region, task: Task) -> np.ndarray:
        """The rows that are nearest to a region, with as few cells changed as it takes."""
        rows, cells = self.inputs.schema.sample(4096, task.random), self._cells
        moves = {}
        for position, mask in region.items():
            if position < rows.shape[1]:
                size = len(cells.first[position])
                allowed = np.flatnonzero([mask >> cell & 1 for cell in range(size)])
                now = np.searchsorted(cells.first[position], rows[:, position], "right") - 1
                nearest = allowed[np.searchsorted(allowed, now).clip(max=len(allowed) - 1)]
                moves[position] = np.where(nearest == now, -1, nearest)
        changed = sum((cell >= 0 for cell in moves.values()), np.zeros(len(rows)))
        chosen = np.argsort(changed, kind="stable")[:_ROWS]
        for position, targets in moves.items():
            for cell in set(targets[chosen].tolist()) - {-1}:
                rows[targets == cell, position] = self._code(position, cell)
        return rows[chosen]

    def _code(self, position: int, cell: int) -> float:
        ends = self._cells.first[position][cell], self._cells.last[position][cell]
        return self.inputs.schema.columns[position].shortest(*ends)
