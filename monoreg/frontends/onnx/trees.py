"""ONNX's three operators for ensembles of trees."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monoreg.frontends.registry import require_known
from monoreg.ir.features import Features, NotUnderstood, dense
from monoreg.ir.parts import TreePart
from monoreg.ir.trees import Ensemble, Tree, at_most

Attributes = Mapping[str, Any]

_SHARED = (
    "aggregate_function n_targets nodes_featureids nodes_hitrates nodes_modes post_transform "
    "nodes_missing_value_tracks_true nodes_truenodeids nodes_falsenodeids"
)
_OLDER = (
    "base_values nodes_nodeids nodes_treeids nodes_values classlabels_int64s classlabels_strings "
    "class_ids class_nodeids class_treeids class_weights "
    "target_ids target_nodeids target_treeids target_weights"
)
_NEWER = (
    "leaf_targetids leaf_weights membership_values nodes_splits nodes_trueleafs nodes_falseleafs "
    "tree_roots"
)
# The tests, as the older operators name them. `TreeEnsemble` has their positions here.
_TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "", "BRANCH_MEMBER"]
_MOST_COPIES = 4  # Times the number of nodes. A tree that grows past it has a cycle.


def tree_part(given: Attributes, features: Features, outputs: int) -> TreePart:
    """The scores of a node that has `outputs` results, before its `post_transform`."""
    is_newer = "tree_roots" in given
    known = f"{_SHARED} {_NEWER if is_newer else _OLDER}"
    require_known("the ONNX trees' attribute", given, known.split())
    nodes = _newer_nodes(given, outputs) if is_newer else _older_nodes(given, outputs)
    aggregate = given.get("aggregate_function", b"SUM")
    require_known("the ONNX trees' aggregate", [aggregate], (b"SUM", b"AVERAGE", 0, 1))
    scale = 1 / len(nodes.roots) if aggregate in (b"AVERAGE", 0) else 1.0
    features, nodes = _with_whole_numbers(features, nodes)
    trees = [replace(nodes.tree(root), source_scale=scale) for root in nodes.roots]
    base = np.ravel(given.get("base_values", 0.0))[-nodes.value.shape[1] :]
    return TreePart(features, Ensemble.from_trees(trees, base, len(features)))


@dataclass(frozen=True)
class _Nodes:
    """The nodes of all the trees. `true` and `false` are -1 for a leaf."""

    roots: np.ndarray
    true: np.ndarray
    false: np.ndarray
    tests: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_is_true: np.ndarray
    members: dict[int, np.ndarray]
    value: np.ndarray

    def tree(self, root: int) -> Tree:
        """The tree below a root. A node that has several parents is copied for each."""
        nodes, true = [root], []
        for node in nodes:  # The list grows as children are found.
            true.append(-1 if self.true[node] < 0 else len(nodes))
            if self.true[node] >= 0:
                nodes += [self.true[node], self.false[node]]
            if len(nodes) > _MOST_COPIES * len(self.true):
                raise NotUnderstood("the nodes of the ONNX trees do not form trees")
        first, tests, threshold = np.array(true), self.tests[nodes], self.threshold[nodes]
        is_above = np.isin(tests, ["BRANCH_GTE", "BRANCH_GT"])  # Then the true side is the right.
        return Tree(
            left=first + is_above,
            right=first + ~is_above,
            feature=self.feature[nodes],
            cut=np.where(
                np.isin(tests, ["BRANCH_LT", "BRANCH_GTE"]), threshold, at_most(threshold)
            ),
            missing_left=self.missing_is_true[nodes] != is_above,
            value=self.value[nodes],
            categories={k: self.members[n] for k, n in enumerate(nodes) if n in self.members},
        )


def _older_nodes(given: Attributes, outputs: int) -> _Nodes:
    tests, trees = np.char.decode(given["nodes_modes"]), given["nodes_treeids"]
    require_known("the ONNX trees' test", tests.tolist(), ["LEAF", *_TESTS[:5]])
    number = {key: k for k, key in enumerate(zip(trees, given["nodes_nodeids"], strict=True))}

    def numbers(tree_ids: list[int], node_ids: list[int]) -> np.ndarray:
        return np.array([number.get(key, -1) for key in zip(tree_ids, node_ids, strict=True)])

    kind = "class" if "class_ids" in given else "target"
    scores = np.array(given[f"{kind}_ids"])
    if kind == "class" and outputs == 2 and len(set(scores)) == 1:  # One score for two classes.
        scores, outputs = 0 * scores, 1
    value = np.zeros((len(tests), outputs))
    leaves = numbers(given[f"{kind}_treeids"], given[f"{kind}_nodeids"])
    np.add.at(value, (leaves, scores), given[f"{kind}_weights"])
    threshold = np.array(given["nodes_values"], float)
    return _Nodes(
        roots=np.unique(trees, return_index=True)[1],
        true=np.where(tests == "LEAF", -1, numbers(trees, given["nodes_truenodeids"])),
        false=numbers(trees, given["nodes_falsenodeids"]),
        tests=tests,
        feature=np.array(given["nodes_featureids"]),
        threshold=threshold,
        missing_is_true=_missing_is_true(given, len(tests)),
        members={k: threshold[[k]] for k in np.flatnonzero(tests == "BRANCH_EQ").tolist()},
        value=value,
    )


def _newer_nodes(given: Attributes, outputs: int) -> _Nodes:
    """`TreeEnsemble` numbers its leaves apart. Here they follow the inner nodes."""
    modes, weights = np.ravel(given["nodes_modes"]), np.ravel(given["leaf_weights"])
    require_known("the ONNX trees' test", modes.tolist(), [k for k, t in enumerate(_TESTS) if t])
    tests, threshold = np.array(_TESTS)[modes], np.ravel(given["nodes_splits"]).astype(float)
    members = {k: threshold[[k]] for k in np.flatnonzero(tests == "BRANCH_EQ").tolist()}
    listed = np.ravel(given.get("membership_values", ())).astype(float)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)))  # NaN ends each node's set.
    for node, values in zip(np.flatnonzero(tests == "BRANCH_MEMBER").tolist(), sets, strict=False):
        members[node] = values[~np.isnan(values)]

    def with_leaves(values: np.ndarray, filler: Any) -> np.ndarray:
        return np.concatenate([values, np.full(len(weights), filler, values.dtype)])

    def children(side: str) -> np.ndarray:
        numbers = np.array(given[f"nodes_{side}nodeids"])
        return with_leaves(numbers + len(modes) * np.array(given[f"nodes_{side}leafs"]), -1)

    value = np.zeros((len(modes) + len(weights), outputs))
    value[len(modes) + np.arange(len(weights)), given["leaf_targetids"]] = weights
    return _Nodes(
        roots=np.array(given["tree_roots"]),
        true=children("true"),
        false=children("false"),
        tests=with_leaves(tests, "LEAF"),
        feature=with_leaves(np.array(given["nodes_featureids"]), -1),
        threshold=with_leaves(threshold, 0),
        missing_is_true=with_leaves(_missing_is_true(given, len(modes)), False),
        members=members,
        value=value,
    )


def _missing_is_true(given: Attributes, count: int) -> np.ndarray:
    return np.array(given.get("nodes_missing_value_tracks_true", np.zeros(count)), bool)


def _with_whole_numbers(given: Features, nodes: _Nodes) -> tuple[Features, _Nodes]:
    """Our trees cast a category to an integer, but ONNX tests for equality.

    So each feature that is tested in that way gets a copy, which is -1 wherever it is none of the
    codes that are tested for.
    """
    if not nodes.members:
        return given, nodes
    testing = list(nodes.members)
    listed = np.concatenate(list(nodes.members.values()))
    if not ((listed % 1 == 0) & (listed >= 0) & (listed < 2**31)).all():
        raise NotUnderstood("ONNX trees that test for other numbers than codes are not understood")
    copied, place = np.unique(nodes.feature[testing], return_inverse=True)
    described, codes = list(given.described), []
    for feature in copied.tolist():
        members = [nodes.members[k] for k in testing if nodes.feature[k] == feature]
        codes.append(np.unique(np.concatenate(members)))
        described.append(given.as_categories(feature, codes[-1], "a categorical split")[0])

    def with_copies(matrix: np.ndarray) -> np.ndarray:
        copies = [
            np.where(np.isin(values, known) | np.isnan(values), values, -1)
            for values, known in zip(dense(matrix, copied.tolist()).T, codes, strict=True)
        ]
        return np.column_stack([matrix, *copies])

    feature = nodes.feature.copy()
    feature[testing] = len(given) + place
    return given.then(with_copies, described), replace(nodes, feature=feature)
