"""Boosted trees as ONNX's `TreeEnsemble`: an empty node is traced, and then filled."""

import copy
import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.errors import InputError, require
from monoreg.models.trees.boosted import BoostedTrees

_AT_MOST, _MEMBER = 0, 6  # the operator's numbers for the two kinds of split


class _TreeNode(nn.Module):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number

    def forward(self, x: Tensor) -> Tensor:
        return torch.onnx.ops.symbolic(
            "ai.onnx.ml::TreeEnsemble",
            (x.float().double(),),
            {"tree_roots": [self.number]},
            dtype=torch.float64,
            shape=(x.shape[0], 1),
            version=5,
        )


def with_tree_nodes(predictor: Any) -> tuple[nn.Module, list[BoostedTrees]]:
    """A module to trace, in which an empty node stands for each of the returned ensembles."""
    found: list[BoostedTrees] = []

    def replaced(model: Any) -> Any:
        if isinstance(model, BoostedTrees):
            found.append(model)
            return _TreeNode(len(found) - 1)
        if not isinstance(model, nn.Module):
            raise InputError(f"A {type(model).__name__} is no torch module, so it cannot export.")
        if isinstance(members := vars(model).get("members"), list):
            members[:] = map(replaced, members)
        return model

    return replaced(copy.deepcopy(predictor)), found


def fill_trees(proto: Any, ensembles: list[BoostedTrees]) -> None:
    """Give each empty node its trees."""
    onnx = require("onnx", extra="onnx")
    types = {"nodes_modes": np.uint8} | dict.fromkeys(
        ("nodes_splits", "leaf_weights", "membership_values"), np.float64
    )
    for node in (each for each in proto.graph.node if each.op_type == "TreeEnsemble"):
        lists = _flattened(ensembles[node.attribute[0].ints[0]].booster.dump_model()["tree_info"])
        del node.attribute[:]
        node.attribute.append(onnx.helper.make_attribute("n_targets", 1))
        for name, values in lists.items():
            if name in types:
                values = onnx.numpy_helper.from_array(np.array(values, dtype=types[name]))
            node.attribute.append(onnx.helper.make_attribute(name, values))


def _flattened(trees: list[dict[str, Any]]) -> dict[str, Any]:
    """The operator's attributes, from LightGBM's nested trees. No input is ever NaN."""
    lists: dict[str, list[Any]] = defaultdict(list)

    def add(node: dict[str, Any]) -> int:
        if "leaf_value" in node:
            lists["leaf_targetids"].append(0)
            lists["leaf_weights"].append(node["leaf_value"])
            return len(lists["leaf_weights"]) - 1
        number, is_set = len(lists["nodes_modes"]), node["decision_type"] == "=="
        lists["nodes_modes"].append(_MEMBER if is_set else _AT_MOST)
        lists["nodes_featureids"].append(node["split_feature"])
        lists["nodes_splits"].append(0 if is_set else node["threshold"])
        if is_set:
            lists["membership_values"] += [*map(int, node["threshold"].split("||")), math.nan]
        children = {"true": node["left_child"], "false": node["right_child"]}
        for side, child in children.items():
            lists[f"nodes_{side}leafs"].append(int("leaf_value" in child))
            lists[f"nodes_{side}nodeids"].append(None)
        for side, child in children.items():
            lists[f"nodes_{side}nodeids"][number] = add(child)
        return number

    for root in (tree["tree_structure"] for tree in trees):
        if "leaf_value" in root:  # a tree must start with a split
            split = {"decision_type": "<=", "split_feature": 0, "threshold": 0}
            root = split | {"left_child": root, "right_child": root}
        lists["tree_roots"].append(add(root))
    return lists
