"""A sum of decision trees, as flat arrays over the nodes of all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from monoreg.ir.features import NotUnderstood, least_rounding_to

# A key of `Ensemble.listed` has a node's number above this many bits, and a category below.
_CODE_BITS = 32


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree as a frontend reads it. Node 0 is the root, and the fields are as in `Ensemble`.

    Attributes:
        categories: for each categorical node, the codes that it lists.
        listed_left: whether those codes go left, and not right.
    """

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    cut: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    categories: Mapping[int, Sequence[int] | np.ndarray] = field(default_factory=dict)
    listed_left: bool = True
    source_id: np.ndarray | None = None
    source_scale: float = 1.0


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
        source_id: each leaf's number within its tree, in the library that it was read from.
        source_scale: for each tree, what that library's leaf values were multiplied by.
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
    source_id: np.ndarray
    source_scale: np.ndarray
    least_code: float = 0.0

    @classmethod
    def from_trees(cls, trees: Sequence[Tree], base: ArrayLike, n_features: int) -> "Ensemble":
        """The sum of some trees, each of whose values is multiplied by its `source_scale`."""
        sizes = np.array([len(tree.left) for tree in trees])
        roots = np.cumsum(sizes) - sizes
        offset = np.repeat(roots, sizes)

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        is_inner = joined("left") >= 0
        categorical = np.zeros(len(offset), bool)
        keys = [np.zeros(0, np.int64)]
        for root, tree in zip(roots.tolist(), trees, strict=True):
            for node, codes in tree.categories.items():
                categorical[root + node] = True
                keys.append(((root + int(node)) << _CODE_BITS) + np.asarray(codes, np.int64))
        scales = np.array([tree.source_scale for tree in trees], float)
        value = joined("value").astype(float) * np.repeat(scales, sizes)[:, None]
        value[is_inner] = 0
        cut = joined("cut").astype(float)
        if not np.isfinite(value).all() or np.isnan(cut[is_inner & ~categorical]).any():
            raise NotUnderstood("a tree holds NaN or an infinite leaf")
        ids = [np.arange(len(t.left)) if t.source_id is None else t.source_id for t in trees]
        return cls(
            roots=roots,
            left=np.where(is_inner, joined("left") + offset, -1),
            right=np.where(is_inner, joined("right") + offset, -1),
            feature=np.where(is_inner, joined("feature"), -1),
            cut=cut,
            missing_left=joined("missing_left").astype(bool),
            categorical=categorical,
            listed=np.unique(np.concatenate(keys)),
            listed_left=np.repeat([tree.listed_left for tree in trees], sizes),
            value=value,
            base=np.broadcast_to(np.asarray(base, float), value.shape[1:]),
            as_missing=np.full((2, n_features), np.nan),
            source_id=np.concatenate(ids),
            source_scale=scales,
        )

    def for_float32(self) -> "Ensemble":
        """The same trees, for a library that rounds each input to float32 before it compares."""
        cut, as_missing = least_rounding_to(self.cut), least_rounding_to(self.as_missing)
        return replace(self, cut=cut, as_missing=as_missing)

    @cached_property
    def tree_slices(self) -> list[slice]:
        """The nodes of each tree."""
        return [slice(*ends) for ends in pairwise([*self.roots.tolist(), len(self.left)])]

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

    def codes(self, node: int) -> np.ndarray:
        """The codes that a categorical node lists."""
        ends = np.searchsorted(self.listed, [int(node) << _CODE_BITS, int(node + 1) << _CODE_BITS])
        return self.listed[slice(*ends)] % (1 << _CODE_BITS)

    def listed_codes(self, feature: int) -> np.ndarray:
        """The codes that any node lists for a feature."""
        keys = self.listed[np.isin(self.listed >> _CODE_BITS, self.splits[feature])]
        return np.unique(keys % (1 << _CODE_BITS))

    def edges(self, feature: int) -> np.ndarray:
        """Sorted values. No node tells apart two values that have no edge in (first, second]."""
        nodes = self.splits[feature]
        codes = self.listed_codes(feature).astype(float)
        edges = np.concatenate(
            [
                self.cut[nodes[~self.categorical[nodes]]],
                np.where(codes == 0, self.least_code, codes),
                codes + 1,
                self.as_missing[:, feature],
            ]
        )
        return np.unique(edges[np.isfinite(edges)])

    def goes_left(self, nodes: np.ndarray | int, values: np.ndarray) -> np.ndarray:
        """Where each node sends each value. The arguments broadcast."""
        left = values < self.cut[nodes]
        if np.any(self.categorical[nodes]):
            is_code = (values >= self.least_code) & (values < 1 << 31)
            codes = np.where(is_code, values, 0).astype(np.int64)
            keys = (np.asarray(nodes, np.int64) << _CODE_BITS) + codes
            is_listed = np.append(self.listed, -1)[np.searchsorted(self.listed, keys)] == keys
            by_category = (is_code & is_listed) == self.listed_left[nodes]
            left = np.where(self.categorical[nodes], by_category, left)
        is_missing = self.is_missing(self.feature[nodes], values)
        return np.where(is_missing, self.missing_left[nodes], left)

    def is_missing(self, features: np.ndarray | int, values: np.ndarray) -> np.ndarray:
        """Whether each value of each feature takes the branch of a missing one."""
        start, stop = self.as_missing[:, features]
        return np.isnan(values) | ((values >= start) & (values < stop))

    def leaves_of(self, matrix: np.ndarray) -> np.ndarray:
        """The node (rows, trees) at which each row of features ends in each tree."""
        nodes = np.tile(self.roots, len(matrix))
        going = np.arange(len(nodes))
        while len(going := going[self.left[nodes[going]] >= 0]):
            at = nodes[going]
            left = self.goes_left(at, matrix[going // len(self.roots), self.feature[at]])
            nodes[going] = np.where(left, self.left[at], self.right[at])
        return nodes.reshape(len(matrix), -1)

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        """(rows, scores) for a (rows, features) matrix."""
        return self.base + self.value[self.leaves_of(matrix)].sum(1)

    def extremes(self, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest leaf below each node, given one `value` for each node."""
        lowest, highest = value.copy(), value.copy()
        for nodes in reversed(self.depths):
            lowest[nodes] = np.minimum(lowest[self.left[nodes]], lowest[self.right[nodes]])
            highest[nodes] = np.maximum(highest[self.left[nodes]], highest[self.right[nodes]])
        return lowest, highest


def at_most(thresholds: ArrayLike) -> np.ndarray:
    """The cuts of nodes that send a value left if it is at most its threshold."""
    return np.nextafter(np.asarray(thresholds, float), np.inf)


def in_score(values: ArrayLike, score: int, width: int) -> np.ndarray:
    """The `value` of a tree that adds to only one of `width` scores."""
    return np.outer(np.asarray(values, float), np.arange(width) == score)
