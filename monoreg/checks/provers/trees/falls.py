"""Finds the regions in which an ensemble falls along a column, or shows that there are none."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from monoreg.checks.provers.trees.adjacent import TreeTooLarge, adjacent_leaves
from monoreg.checks.provers.trees.cells import Cells
from monoreg.checks.provers.trees.changes import Changes, Region
from monoreg.checks.provers.trees.minimum import least_change
from monoreg.ir.trees import Ensemble

_FIRST_VISITS = 100


class Fall(NamedTuple):
    """Throughout `region`, the score falls by `size` from cell `step` to the next."""

    step: int
    size: float
    region: Region


class Falls:
    """Iterating gives falls of more than `least`. If it gives none, there are none.

    A score is monotone exactly if it does not fall between any two neighbouring cells. Each such
    step meets three tests, each dearer than the last: the extreme leaves below the nodes that
    split there; each tree by itself; and all the trees together.

    Attributes:
        least: at first, four units in the last place of the largest leaf, in float64. The caller
            may raise it between falls.
        open: the steps that are not proved so far.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        value: np.ndarray,
        cells: Cells,
        column: int,
        check_time: Callable[[], None],
    ) -> None:
        self.changes = Changes(ensemble, value, cells, column, check_time)
        self.least = 4 * float(np.finfo(float).eps * np.abs(value).max())
        self.bounds = self.changes.step_bounds()
        self.open = set(np.flatnonzero(self.bounds > self.least).tolist())
        if self.open and _each_tree_is_monotone(ensemble, value, cells, column, check_time):
            self.open.clear()

    def __iter__(self) -> Iterator[Fall]:
        changes, visits = self.changes, _FIRST_VISITS
        steps = sorted(self.open, key=lambda step: -self.bounds[step])
        while steps:  # One hard step must not keep the others waiting.
            undecided = []
            for step in filter(self._may_fall, steps):
                if visits == _FIRST_VISITS and self._tree_by_tree(step) <= self.least:
                    self.open.remove(step)
                    continue
                boxes = changes.boxes(step, step + 1)
                found = least_change(boxes, changes.cells, -self.least, changes.check_time, visits)
                if found.region is not None:
                    yield Fall(step, -found.change, found.region)
                elif found.bound < -self.least:
                    undecided.append(step)
                else:
                    self.open.remove(step)
            steps, visits = undecided, 8 * visits

    def _may_fall(self, step: int) -> bool:
        return bool(self.bounds[step] > self.least)

    def _tree_by_tree(self, step: int) -> float:
        """The sum of each tree's largest fall."""
        largest: dict[int, float] = {}
        for box in self.changes.boxes(step, step + 1, only_falls=True):
            largest[box.tree] = max(largest.get(box.tree, 0), -box.change)
        return sum(largest.values())


def _each_tree_is_monotone(
    ensemble: Ensemble, value: np.ndarray, cells: Cells, column: int, check_time: Callable[[], None]
) -> bool:
    """Settles all steps at once, as a repaired forest with many thousands of them needs."""
    pairs = adjacent_leaves(ensemble, cells, column, check_time)
    try:
        return all((value[before] <= value[after]).all() for before, after in pairs)
    except TreeTooLarge:
        return False
