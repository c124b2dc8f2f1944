"""The least total change of several trees, by branch and bound over regions of the domain."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from monoreg.checks.provers.trees.cells import Cells
from monoreg.checks.provers.trees.changes import Box, Region

_VISITS_ONCE_FOUND = 200


class Minimum(NamedTuple):
    """No point has a total change below `bound`. Throughout `region`, if any, it is `change`."""

    bound: float
    change: float
    region: Region | None


def least_change(
    boxes: Iterable[Box],
    cells: Cells,
    below: float,
    check_time: Callable[[], None],
    limit: int,
) -> Minimum:
    """The region with the least total change under `below`, if there is one.

    The bound on a region is the sum over trees of the least change among the boxes that meet it.
    The search is depth first. It visits at most `limit` regions, and only a few more once it has
    found one under `below`.
    """
    problem = _Problem(boxes, cells)
    everything = np.arange(len(problem.boxes))
    stack: list[tuple[float, Region, np.ndarray]] = [(problem.bound(everything), {}, everything)]
    bound, best, found, visits = np.inf, below, None, 0
    while stack:
        check_time()
        least, region, active = stack.pop()
        visits += 1
        if least >= best or visits > limit:
            bound = min(bound, least)
        elif branches := problem.branches(region, active):
            stack += sorted(branches, key=lambda branch: -branch[0])
        else:
            bound, best, found = min(bound, least), least, region
            limit = min(limit, visits + _VISITS_ONCE_FOUND)
    return Minimum(bound, best, found)


class _Problem:
    """The boxes in order of tree and then of change, with an index of those that meet a region."""

    def __init__(self, boxes: Iterable[Box], cells: Cells) -> None:
        self.boxes = sorted(boxes, key=lambda box: box[:2])
        self.tree = np.array([box.tree for box in self.boxes], int)
        self.change = np.array([box.change for box in self.boxes])
        self.whole = {column: (1 << len(first)) - 1 for column, first in cells.first.items()}
        self._masks: dict[int, tuple[list[int], np.ndarray]] = {}

    def bound(self, active: np.ndarray) -> float:
        return float(self.change[active[self._starts(active)]].sum())

    def branches(
        self, region: Region, active: np.ndarray
    ) -> list[tuple[float, Region, np.ndarray]]:
        """The two halves of a region, or none if the total change is the same all over it."""
        starts, change = self._starts(active), self.change[active]
        if not len(starts):
            return []
        least, most = change[starts], np.maximum.reduceat(change, starts)
        priority = np.where(most > least, most - least - 4 * np.minimum(least, 0), 0)
        if not priority.any():
            return []
        box = self.boxes[active[starts[priority.argmax()]]]
        column, now, mask = next(
            (column, now, mask)
            for column, mask in box.region.items()
            if (now := region.get(column, self.whole[column])) & ~mask
        )
        halves = [(half, self._meeting(column, half, active)) for half in (now & ~mask, now & mask)]
        return [(self.bound(kept), {**region, column: half}, kept) for half, kept in halves]

    def _starts(self, active: np.ndarray) -> np.ndarray:
        trees = self.tree[active]
        first = np.ones(len(trees), bool)
        first[1:] = trees[1:] != trees[:-1]
        return np.flatnonzero(first)

    def _meeting(self, column: int, mask: int, active: np.ndarray) -> np.ndarray:
        if column not in self._masks:
            number: dict[int, int] = {}
            masks = (box.region.get(column, self.whole[column]) for box in self.boxes)
            index = np.array([number.setdefault(each, len(number)) for each in masks])
            self._masks[column] = list(number), index
        distinct, index = self._masks[column]
        return active[np.array([each & mask != 0 for each in distinct])[index[active]]]
