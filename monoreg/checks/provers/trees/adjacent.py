"""Finds the pairs of leaves that one step along a column leads between.

A tree never falls along a column exactly if no such pair falls. That proves a large forest much
sooner than looking at each threshold in turn, and it is the order that a repair must restore.
"""

from collections.abc import Callable, Iterator

import numpy as np

from monoreg.checks.provers.trees.cells import Cells
from monoreg.ir.trees import Ensemble

# Small trees are handled together, to spread NumPy's cost per call. With more nodes than this,
# their thresholds would cut the columns into so many cells that the sets of cells grow long.
_NODES_AT_ONCE = 4_000
# These two bound the memory at about 250 MB.
_MOST_WORDS = 2**23
_WORDS_AT_ONCE = 2**21
_WORD_BITS = 64


class TreeTooLarge(Exception):
    """One tree has too many leaves and thresholds for its pairs to be listed."""


def adjacent_leaves(
    ensemble: Ensemble, cells: Cells, column: int, check_time: Callable[[], None] = lambda: None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (before, after), two arrays of leaves, for a few trees at a time.

    For each pair there is a row that ends in `before`, and that ends in `after` once `column` has
    moved up to its next cell. Every such pair is listed once.
    """
    groups = np.flatnonzero(np.diff(ensemble.roots // _NODES_AT_ONCE)) + 1
    for trees in np.split(np.arange(len(ensemble.roots)), groups):
        check_time()
        start, stop = ensemble.tree_slices[trees[0]].start, ensemble.tree_slices[trees[-1]].stop
        before, after = _Paths(ensemble, cells, column, start, stop).pairs(check_time)
        yield before + start, after + start


class _Paths:
    """The cells that reach each node of some neighbouring trees. Nodes count from `start`.

    A set of one column's cells is a row of bits. A path narrows one column at each node, so one
    row for each node is enough, with a table of where each column was last narrowed.

    Attributes:
        place: For each inner node, the place of its column among those that these trees test.
        sets: For each node, the cells of its parent's column that reach it. Then, for each
            column, all of its cells.
        latest: (nodes, columns). The row of `sets` that holds the cells which reach the node.
    """

    def __init__(
        self, ensemble: Ensemble, cells: Cells, column: int, start: int, stop: int
    ) -> None:
        is_inner = ensemble.left[start:stop] >= 0
        self.left = np.where(is_inner, ensemble.left[start:stop] - start, -1)
        self.right = np.where(is_inner, ensemble.right[start:stop] - start, -1)
        inner = np.flatnonzero(is_inner)
        tested = [cells.column[feature] for feature in ensemble.feature[start + inner].tolist()]
        columns, places = np.unique([column, *tested], return_inverse=True)
        self.moving, self.place = places[0], np.full(stop - start, -1)
        self.place[inner] = places[1:]

        nodes = [start + np.flatnonzero(self.place == place) for place in range(len(columns))]
        kept = [
            _distinct_cells(ensemble, cells, each, own, with_missing=each != column)
            for each, own in zip(columns.tolist(), nodes, strict=True)
        ]
        words = max(len(each) for each in kept) // _WORD_BITS + 1
        if (stop - start) * words > _MOST_WORDS:
            raise TreeTooLarge
        to_left = np.zeros((stop - start, words), np.uint64)
        self.sets = np.zeros((stop - start + len(columns), words), np.uint64)
        for place, (own, chosen) in enumerate(zip(nodes, kept, strict=True)):
            self.sets[stop - start + place] = _packed(np.ones((1, len(chosen)), bool), words)
            for feature in np.unique(ensemble.feature[own]).tolist():
                testing = own[ensemble.feature[own] == feature]
                for part in np.array_split(testing, len(testing) * words // 2**16 + 1):
                    goes_left = ensemble.goes_left(part[:, None], cells.values[feature][chosen])
                    to_left[part - start] = _packed(goes_left, words)
        roots = ensemble.roots[(ensemble.roots >= start) & (ensemble.roots < stop)] - start
        self._follow_paths(roots, to_left, len(columns))

    def _follow_paths(self, roots: np.ndarray, to_left: np.ndarray, n_columns: int) -> None:
        """Fills `sets` and `latest` from the roots down, and notes the splits that rows reach."""
        self.latest = np.zeros((len(to_left), n_columns), np.int32)
        self.latest[roots] = len(to_left) + np.arange(n_columns)
        splits, nodes = [roots[:0]], roots
        while len(nodes := nodes[self.left[nodes] >= 0]):
            place = self.place[nodes]
            splits.append(nodes[place == self.moving])
            arriving = self.sets[self.latest[nodes, place]]
            sides = (self.left[nodes], to_left[nodes]), (self.right[nodes], ~to_left[nodes])
            for children, allowed in sides:
                self.sets[children] = arriving & allowed
                self.latest[children] = self.latest[nodes]
                self.latest[children, place] = children
            nodes = np.concatenate([self.left[nodes], self.right[nodes]])
            nodes = nodes[self.sets[nodes].any(1)]
        self.moving_splits = np.concatenate(splits)

    def pairs(self, check_time: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        """The leaves before and after a step.

        The two rows of a step part at a node that tests the moving column. From there, each
        round takes one of them a level down, and keeps the pairs that some two rows can reach.
        """
        children = self.left[self.moving_splits], self.right[self.moving_splits]
        before, after = np.concatenate(children), np.concatenate(children[::-1])
        waiting = [self._reachable(before, after, np.full(len(before), self.moving))]
        found = [np.zeros((2, 0), int)]
        batch = _WORDS_AT_ONCE // self.sets.shape[1]
        while waiting:
            check_time()
            pairs = waiting.pop()
            if pairs.shape[1] > batch:
                waiting += np.array_split(pairs, 2, axis=1)
                continue
            is_leaf = self.left[pairs] < 0
            found.append(pairs[:, is_leaf.all(0)])
            if is_leaf.all():
                continue
            before, after = pairs[:, ~is_leaf.all(0)]
            before_moves = self.left[before] >= 0
            parents = np.where(before_moves, before, after)
            deeper = [
                self._reachable(
                    np.where(before_moves, child, before),
                    np.where(before_moves, after, child),
                    self.place[parents],
                )
                for child in (self.left[parents], self.right[parents])
            ]
            waiting.append(np.concatenate(deeper, axis=1))
        before, after = np.concatenate(found, axis=1)
        return before, after

    def _reachable(self, before: np.ndarray, after: np.ndarray, place: np.ndarray) -> np.ndarray:
        """The pairs (2, n) that one step can join, as far as the column at `place` goes."""
        first = self.sets[self.latest[before, place]]
        is_moving = place == self.moving
        first[is_moving] = _next_cells(first[is_moving])
        is_reachable = (first & self.sets[self.latest[after, place]]).any(1)
        return np.stack([before[is_reachable], after[is_reachable]])


def _distinct_cells(
    ensemble: Ensemble, cells: Cells, column: int, nodes: np.ndarray, *, with_missing: bool
) -> np.ndarray:
    """The first of each run of a column's cells that none of `nodes` tells apart."""
    count = len(cells.first[column]) if with_missing else cells.count(column)
    differs = np.zeros(max(count - 1, 0), bool)
    for feature in np.unique(ensemble.feature[nodes]).tolist():
        testing, values = nodes[ensemble.feature[nodes] == feature], cells.values[feature][:count]
        if ensemble.categorical[testing].any():
            return np.arange(count)
        side = np.searchsorted(np.sort(ensemble.cut[testing]), values, "right")
        differs |= np.diff(np.where(ensemble.is_missing(feature, values), -1, side)) != 0
    return np.flatnonzero(np.r_[True, differs][:count])


def _packed(bits: np.ndarray, words: int) -> np.ndarray:
    """Rows of booleans as rows of 64-bit words, with the first cell in the lowest bit."""
    padded = np.zeros((len(bits), words * _WORD_BITS), bool)
    padded[:, : bits.shape[1]] = bits
    return np.packbits(padded, axis=1, bitorder="little").view("<u8")


def _next_cells(sets: np.ndarray) -> np.ndarray:
    """Each set of cells, moved up by one cell."""
    moved = sets << np.uint64(1)
    moved[:, 1:] |= sets[:, :-1] >> np.uint64(_WORD_BITS - 1)
    return moved
