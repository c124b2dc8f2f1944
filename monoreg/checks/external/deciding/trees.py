"""Decides a sum of trees exactly, and turns each region where it falls into rows."""

from collections.abc import Callable
from contextlib import suppress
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
_WORK_OUTSIDE = 2_000_000


class Trees(Final):
    """Scores are those of an `Ensemble`."""

    tried = "the leaves of the trees"
    _cells: Cells

    def __init__(self, inputs: Inputs, ensemble: Ensemble) -> None:
        super().__init__(inputs)
        self.method, self.ensemble = "trees", ensemble

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.ensemble.scores(self.inputs.matrix(rows))

    def prepare(self, check_time: Callable[[], None]) -> None:
        self._cells = column_cells(self.ensemble, self.inputs, check_time)
        self._any_input = feature_cells(self.ensemble, {f: f for f in self.ensemble.splits})

    def prove(self, weights: np.ndarray, task: Task) -> str | None:
        tested = [k for k in self.inputs.of(task.position) if k in self.ensemble.splits]
        if not tested:
            return None
        if obstacle := self.not_understood(tested):
            return obstacle
        value = self.ensemble.value @ weights
        falls = Falls(self.ensemble, value, self._cells, task.position, task.check_time)
        try:
            largest = self._offer(falls, task) if falls.open else 0.0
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
        work, signs = count(), self.inputs.directions(task.position)

        def check_time() -> None:
            task.check_time()
            if next(work) > _WORK_OUTSIDE:
                raise OutOfTime

        def may_fall(feature: int, sign: int) -> bool:
            value = sign * self.ensemble.value @ weights
            return any(Falls(self.ensemble, value, self._any_input, feature, check_time))

        with suppress(OutOfTime):
            return signs is not None and not any(
                may_fall(k, sign) for k, sign in signs.items() if k in self.ensemble.splits
            )
        return False

    def _offer(self, falls: Falls, task: Task) -> float:
        """Tries some rows, then rows in each region where the trees fall. The largest fall."""
        schema, largest = self.inputs.schema, 0.0
        grid = schema.grid(task.position, 48)
        task.refutes(schema.sample(_ROWS, task.random), grid)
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
