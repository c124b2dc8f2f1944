"""An `Ensemble` as ONNX's `TreeEnsemble`. Tracing leaves an empty node, which is then filled."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from onnx import AttributeProto, ModelProto, helper, numpy_helper
from torch import Tensor

from monoreg.backends.onnx.graph import ML_DOMAIN, ML_OPSET
from monoreg.ir.trees import Ensemble

_IS_BELOW, _IS_MEMBER = 1, 6  # the operator's numbers for the two kinds of split


def traced_scores(ensemble: Ensemble, number: int, features: Tensor) -> Tensor:
    """The scores (rows, width) while tracing. `fill_trees` finds the ensemble by its `number`."""
    if not np.isnan(ensemble.as_missing).all():
        start, stop = features.new_tensor(ensemble.as_missing)
        features = torch.where((features >= start) & (features < stop), math.nan, features)
    # The operator takes no tree that is a single leaf, so those join the base.
    single_leaves = ensemble.roots[ensemble.left[ensemble.roots] < 0]
    base = features.new_tensor(ensemble.base + ensemble.value[single_leaves].sum(0))
    if len(single_leaves) == len(ensemble.roots):
        return base.expand(features.shape[0], -1)
    scores = [
        torch.onnx.ops.symbolic(
            f"{ML_DOMAIN}::TreeEnsemble",
            (features,),
            {"tree_roots": [number, score]},
            dtype=torch.float64,
            shape=(features.shape[0], 1),
            version=ML_OPSET,
        )
        for score in range(len(ensemble.base))
    ]
    return torch.cat(scores, dim=1) + base


def fill_trees(traced: ModelProto, ensembles: Sequence[Ensemble]) -> None:
    """Give each node that `traced_scores` left the trees that it stands for."""
    for node in traced.graph.node:
        if node.op_type == "TreeEnsemble":
            number, score = node.attribute[0].ints
            del node.attribute[:]
            node.attribute.extend(_attributes(ensembles[number], score))


def _attributes(ensemble: Ensemble, score: int) -> list[AttributeProto]:
    """The operator numbers inner nodes and leaves apart, each from 0."""
    is_leaf = ensemble.left < 0
    number = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    inner = np.flatnonzero(~is_leaf)
    is_set = ensemble.categorical[inner]
    true_is_left = ~is_set | ensemble.listed_left[inner]
    left, right = ensemble.left[inner], ensemble.right[inner]
    if_true, if_false = np.where(true_is_left, left, right), np.where(true_is_left, right, left)
    lists = {
        "tree_roots": number[ensemble.roots[~is_leaf[ensemble.roots]]],
        "nodes_featureids": ensemble.feature[inner],
        "nodes_truenodeids": number[if_true],
        "nodes_trueleafs": is_leaf[if_true],
        "nodes_falsenodeids": number[if_false],
        "nodes_falseleafs": is_leaf[if_false],
        "nodes_missing_value_tracks_true": ensemble.missing_left[inner] == true_is_left,
        "leaf_targetids": np.zeros(is_leaf.sum()),
    }
    tensors = {
        "nodes_modes": np.where(is_set, _IS_MEMBER, _IS_BELOW).astype(np.uint8),
        "nodes_splits": np.where(is_set, 0.0, ensemble.cut[inner]),
        "leaf_weights": ensemble.value[is_leaf, score],
    }
    if is_set.any():
        sets = [np.append(ensemble.codes(node), math.nan) for node in inner[is_set]]
        tensors["membership_values"] = np.concatenate(sets)  # A NaN ends each node's set.
    return [
        helper.make_attribute("n_targets", 1),
        *(helper.make_attribute(name, each.astype(int).tolist()) for name, each in lists.items()),
        *(helper.make_attribute(name, numpy_helper.from_array(v)) for name, v in tensors.items()),
    ]
