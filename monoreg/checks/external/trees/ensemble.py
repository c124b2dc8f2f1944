"""A sum of decision trees, as flat arrays over the nodes of all of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

_CODE_BITS = 32
_LESS, _LESS_OR_EQUAL, _CATEGORY_TEST = 2, 3, 2  # Treelite's operators and node types.


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Each score is `base` plus the `value` of one leaf of each tree.

    A node sends NaN left if `missing_left`. Otherwise a numerical node sends a value left if it is
    below `cut`, and a categorical node sends the codes that it lists left if `listed_left`.

    Attributes:
        left, right: the children of each node, or -1 for a leaf.
        listed: sorted keys, a node's number in the high bits and a code that it lists in the low.
        value: (nodes, scores).
        as_missing: (2, features). Values from the first up to but not the second count as missing.
        least_code: values from this one up to 1 are read as code 0.
    """

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    cut: np.ndarray
    missing_left: np.ndarray
    categorical: np.ndarray
    listed: np.ndarray
    listed_left: np.ndarray
    value: np.ndarray
    base: np.ndarray
    as_missing: np.ndarray
    least_code: float = 0.0

    @classmethod
    def from_treelite(cls, model: Any) -> "Ensemble":
        """The trees of a `treelite.Model` that has one target or one class for each score."""
        header = model.get_header_accessor().get_field
        trees = [model.get_tree_accessor(k).get_field for k in range(model.num_tree)]

        def joined(name: str) -> np.ndarray:
            return np.concatenate([tree(name) for tree in trees])

        sizes = np.array([len(tree("cleft")) for tree in trees])
        roots = np.cumsum(sizes) - sizes
        offset, inner = np.repeat(roots, sizes), joined("cleft") >= 0
        categorical = joined("node_type") == _CATEGORY_TEST
        threshold, operator = joined("threshold"), joined("cmp")
        if not np.isin(operator[inner & ~categorical], [_LESS, _LESS_OR_EQUAL]).all():
            raise ValueError("a split uses neither < nor <=")
        cut = threshold.astype(np.float64)
        return cls(
            roots=roots,
            left=np.where(inner, joined("cleft") + offset, -1),
            right=np.where(inner, joined("cright") + offset, -1),
            feature=np.where(inner, joined("split_index"), -1),
            cut=np.where(operator == _LESS, cut, np.nextafter(cut, np.inf)),
            missing_left=joined("default_left").astype(bool),
            categorical=categorical,
            listed=np.unique(np.concatenate(list(map(_listed, trees, roots)))),
            listed_left=~joined("category_list_right_child").astype(bool),
            value=_leaf_values(header, trees, roots, len(inner)),
            base=header("base_scores").astype(np.float64),
            as_missing=np.full((2, model.num_feature), np.nan),
        )

    def for_float32(self) -> "Ensemble":
        """The same trees, for a library that rounds each input to float32 before it compares."""
        return replace(self, cut=_unrounded(self.cut), as_missing=_unrounded(self.as_missing))

    @cached_property
    def depths(self) -> list[np.ndarray]:
        """The inner nodes at each depth, from the roots down."""
        levels, nodes = [], self.roots
        while len(nodes := nodes[self.left[nodes] >= 0]):
            levels.append(nodes)
            nodes = np.concatenate([self.left[nodes], self.right[nodes]])
        return levels

    @cached_property
    def splits(self) -> dict[int, np.ndarray]:
        """The nodes that test each feature. Features that no node tests are left out."""
        nodes = np.concatenate([self.roots[:0], *self.depths])
        nodes = nodes[np.argsort(self.feature[nodes], kind="stable")]
        features, starts = np.unique(self.feature[nodes], return_index=True)
        return dict(zip(features.tolist(), np.split(nodes, starts[1:]), strict=False))

    def edges(self, feature: int) -> np.ndarray:
        """Sorted values. No node tells apart two values that have no edge in (first, second]."""
        nodes = self.splits[feature]
        keys = self.listed[np.isin(self.listed >> _CODE_BITS, nodes)]
        codes = (keys % (1 << _CODE_BITS)).astype(np.float64)
        edges = np.concatenate(
            [
                self.cut[nodes[~self.categorical[nodes]]],
                np.where(codes == 0, self.least_code, codes),
                codes + 1,
                self.as_missing[:, feature],
            ]
        )
        return np.unique(edges[np.isfinite(edges)])

    def goes_left(self, nodes: Any, values: Any) -> np.ndarray:
        """Where each node sends each value. The arguments broadcast."""
        left = values < self.cut[nodes]
        if np.any(self.categorical[nodes]):
            valid = (values >= self.least_code) & (values < 1 << 31)
            codes = np.where(valid, values, 0).astype(np.int64)
            keys = (np.asarray(nodes, np.int64) << _CODE_BITS) + codes
            listed = np.append(self.listed, -1)[np.searchsorted(self.listed, keys)] == keys
            in_set = (valid & listed) == self.listed_left[nodes]
            left = np.where(self.categorical[nodes], in_set, left)
        return np.where(
            self.is_missing(self.feature[nodes], values), self.missing_left[nodes], left
        )

    def is_missing(self, features: Any, values: Any) -> np.ndarray:
        """Whether each value of each feature takes the branch of a missing one."""
        start, stop = self.as_missing[:, features]
        return np.isnan(values) | ((values >= start) & (values < stop))

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        """(rows, scores) for a (rows, features) matrix."""
        nodes = np.tile(self.roots, len(matrix))
        going = np.arange(len(nodes))
        while len(going := going[self.left[nodes[going]] >= 0]):
            at = nodes[going]
            left = self.goes_left(at, matrix[going // len(self.roots), self.feature[at]])
            nodes[going] = np.where(left, self.left[at], self.right[at])
        return self.base + self.value[nodes.reshape(len(matrix), -1)].sum(1)

    def extremes(self, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest leaf below each node, given one `value` for each node."""
        lowest, highest = value.copy(), value.copy()
        for nodes in reversed(self.depths):
            lowest[nodes] = np.minimum(lowest[self.left[nodes]], lowest[self.right[nodes]])
            highest[nodes] = np.maximum(highest[self.left[nodes]], highest[self.right[nodes]])
        return lowest, highest


def _unrounded(cut: np.ndarray) -> np.ndarray:
    """The least float64 that is not below `cut` once it is rounded to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        near = cut.astype(np.float32)
        above = np.where(near < cut, np.nextafter(near, np.float32(np.inf)), near)
        middle = (above.astype(float) + np.nextafter(above, np.float32(-np.inf))) / 2
        return np.where(middle.astype(np.float32) == above, middle, np.nextafter(middle, np.inf))


def _listed(tree: Any, root: int) -> np.ndarray:
    begin, end = (tree(f"category_list_{side}").astype(np.int64) for side in ("begin", "end"))
    codes = tree("category_list").astype(np.int64)
    keys = [
        ((root + node) << _CODE_BITS) + codes[begin[node] : end[node]]
        for node in np.flatnonzero(end > begin)
    ]
    return np.concatenate([codes[:0], *keys])


def _leaf_values(header: Any, trees: list[Any], roots: np.ndarray, count: int) -> np.ndarray:
    width = len(header("base_scores"))
    value, trees_of_score = np.zeros((count, width)), np.zeros(width)
    scores = np.maximum(header("class_id"), header("target_id"))
    for tree, root, score in zip(trees, roots, scores, strict=True):
        leaves = np.flatnonzero(tree("cleft") < 0)
        if len(vectors := tree("leaf_vector")):
            begin = tree("leaf_vector_begin").astype(np.int64)[leaves]
            value[root + leaves] = vectors[begin[:, None] + np.arange(width)]
            trees_of_score += 1
        else:
            value[root + leaves, score] = tree("leaf_value")[leaves]
            trees_of_score[score] += 1
    return value / trees_of_score if header("average_tree_output")[0] else value
