"""How an ensemble's score changes as one column moves from one cell to another."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from monoreg.checks.provers.trees.cells import Cells
from monoreg.ir.trees import Ensemble

Region = dict[int, int]  # For some columns, a bit for each cell that the region includes.


class Box(NamedTuple):
    """Throughout `region`, the output of `tree` changes by `change`."""

    tree: int
    change: float
    region: Region


class Changes:
    """The changes of one score along one column. The score should never fall.

    Only a tree with a node that sends the two cells different ways can change. It cannot fall if
    each such node has no leaf on the first cell's side above a leaf on the second's.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        value: np.ndarray,
        cells: Cells,
        column: int,
        check_time: Callable[[], None],
    ) -> None:
        self.ensemble, self.cells, self.column = ensemble, cells, column
        self.check_time = check_time
        self.features = [f for f, source in cells.column.items() if source == column]
        self.lowest, self.highest = ensemble.extremes(value)
        self._parent = np.full(len(value), -1)
        for nodes in ensemble.depths:
            self._parent[ensemble.left[nodes]] = self._parent[ensemble.right[nodes]] = nodes
        self._nodes: dict[int, tuple[int, int, int, int]] = {}

    def step_bounds(self) -> np.ndarray:
        """For each cell, a bound on the fall on the way to the next, from the nodes alone."""
        ensemble, count = self.ensemble, self.cells.count(self.column)
        bounds = np.zeros(count - 1)
        for feature in self.features:
            nodes, values = ensemble.splits[feature], self.cells.values[feature][:count]
            sign = 1 if values[0] <= values[-1] else -1
            ordered = (values[::sign][:-1] <= values[::sign][1:]).all()
            if ordered and not ensemble.is_missing(feature, values).any():
                numerical = nodes[~ensemble.categorical[nodes]]
                place = np.searchsorted(values[::sign], ensemble.cut[numerical])
                inside = (place > 0) & (place < count)
                falls = self._node_bounds(numerical[inside], np.full(inside.sum(), sign > 0))
                bounds += np.bincount(place[inside] - 1, falls, count - 1)[::sign]
                nodes = nodes[ensemble.categorical[nodes]]
            for step in range(count - 1 if len(nodes) else 0):
                self.check_time()
                before, after = (ensemble.goes_left(nodes, v) for v in values[step : step + 2])
                differ = before != after
                bounds[step] += self._node_bounds(nodes[differ], before[differ]).sum()
        return bounds

    def boxes(self, start: int, end: int, *, only_falls: bool = False) -> Iterator[Box]:
        """For each tree that may change between two cells, disjoint boxes that cover the domain.

        With `only_falls`, just those boxes on which the tree falls.
        """
        above = self._above_differences(start, end, only_falls)
        lowest, highest = self.lowest, self.highest
        for tree, root in enumerate(sorted(n for n in above if self._parent[n] < 0)):
            stack: list[tuple[int, int, Region]] = [(root, root, {})]
            while stack:
                self.check_time()
                first, second, region = stack.pop()
                if first == second and first not in above and only_falls:
                    continue
                if first == second and first not in above:
                    yield Box(tree, 0.0, region)
                elif not (only_falls and lowest[second] >= highest[first]):
                    if (pairs := self._descend(first, second, region, start, end)) is None:
                        yield Box(tree, float(lowest[second] - lowest[first]), region)
                    else:
                        stack += pairs

    def _descend(
        self, first: int, second: int, region: Region, start: int, end: int
    ) -> list[tuple[int, int, Region]] | None:
        """Where two rows that have reached these nodes can be one test later. None at leaves."""
        one, other = self._node(first), self._node(second)
        if self.column in (one[0], other[0]):
            if one[0] == self.column:
                first = one[2] if one[1] >> start & 1 else one[3]
            if other[0] == self.column:
                second = other[2] if other[1] >> end & 1 else other[3]
            return [(first, second, region)]
        moving = first if one[0] >= 0 else second
        column, to_left, left, right = self._node(moving)
        if column < 0:
            return None
        now = region.get(column) or (1 << len(self.cells.first[column])) - 1
        return [
            (
                child if first == moving else first,
                child if second == moving else second,
                region if mask == now else {**region, column: mask},
            )
            for child, mask in ((left, now & to_left), (right, now & ~to_left))
            if mask
        ]

    def _node(self, node: int) -> tuple[int, int, int, int]:
        """A node's column (-1 for a leaf), the bits of the cells that go left, and its children."""
        if node not in self._nodes:
            ensemble, column, mask = self.ensemble, -1, 0
            if (feature := int(ensemble.feature[node])) >= 0:
                left = ensemble.goes_left(node, self.cells.values[feature])
                mask = int.from_bytes(np.packbits(left, bitorder="little").tobytes(), "little")
                column = self.cells.column[feature]
            self._nodes[node] = column, mask, int(ensemble.left[node]), int(ensemble.right[node])
        return self._nodes[node]

    def _above_differences(self, start: int, end: int, only_falls: bool) -> set[int]:
        """The nodes that send the two cells different ways, and their ancestors."""
        above: set[int] = set()
        for feature in self.features:
            nodes, values = self.ensemble.splits[feature], self.cells.values[feature]
            before, after = (self.ensemble.goes_left(nodes, values[c]) for c in (start, end))
            nodes, before = nodes[before != after], before[before != after]
            if only_falls:
                nodes = nodes[self._node_bounds(nodes, before) > 0]
            while len(nodes):
                above.update(nodes.tolist())
                nodes = self._parent[nodes]
                nodes = nodes[nodes >= 0]
        return above

    def _node_bounds(self, nodes: np.ndarray, from_left: np.ndarray) -> np.ndarray:
        left, right = self.ensemble.left[nodes], self.ensemble.right[nodes]
        source, target = np.where(from_left, left, right), np.where(from_left, right, left)
        return np.maximum(self.highest[source] - self.lowest[target], 0)
