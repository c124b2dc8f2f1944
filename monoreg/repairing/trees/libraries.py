"""What each library's leaves can hold, and how to give a copy of its model new ones."""

import copy
import json
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier

from monoreg.errors import InputError
from monoreg.frontends.registry import Model
from monoreg.ir.parts import TreePart


class StoredLeaves(NamedTuple):
    """New values (leaves, scores) for one tree, in its library's own numbering and unit."""

    tree: int
    ids: np.ndarray
    values: np.ndarray


class LeafFormat(ABC):
    """The leaves of one fitted ensemble. Values are in the unit of the part's scores.

    Attributes:
        has_vector_leaves: Whether each tree adds to all scores, and not just to one.
        rounding: The share of the largest leaf by which storing a value may move it, with room
            for the error of a solver.
    """

    has_vector_leaves = False
    rounding = 1e-10

    def __init__(self, part: TreePart) -> None:
        self.source: Model = part.source
        self.ensemble = part.ensemble

    def allowed(self, values: np.ndarray, tree: int) -> np.ndarray:
        """The nearest values that a tree's leaves may take. It never reverses an order."""
        return values

    @abstractmethod
    def with_leaves(self, values: np.ndarray, constrained: Sequence[int]) -> Model:
        """A copy of the model with the leaf `values`, of which some scores are `constrained`."""

    def changed_trees(self, values: np.ndarray) -> Iterator[StoredLeaves]:
        """All the leaves of each tree that differs from the original.

        They pass through the same division and rounding, so their order is kept exactly.
        """
        ensemble = self.ensemble
        for tree, nodes in enumerate(ensemble.tree_slices):
            leaves = nodes.start + np.flatnonzero(ensemble.left[nodes] < 0)
            if not np.array_equal(values[leaves], ensemble.value[leaves]):
                stored = values[leaves] / ensemble.source_scale[tree]
                yield StoredLeaves(tree, ensemble.source_id[leaves], stored)


class _LightGBMLeaves(LeafFormat):
    def with_leaves(self, values: np.ndarray, constrained: Sequence[int]) -> Model:
        original = getattr(self.source, "booster_", self.source)
        booster = copy_of_booster(original)
        for tree, ids, stored in self.changed_trees(values):
            for leaf, value in zip(ids.tolist(), stored.sum(1).tolist(), strict=True):
                booster.set_leaf_output(tree, leaf, value)
        return copy.deepcopy(self.source, {id(original): booster})


class _XGBoostLeaves(LeafFormat):
    rounding = 2.0**-23

    def __init__(self, part: TreePart) -> None:
        super().__init__(part)
        self.booster = self.source
        if hasattr(self.source, "get_booster"):
            self.booster = self.source.get_booster()
        sizes = self._trees(json.loads(self.booster.save_raw("json")))[0]["tree_param"]
        self.has_vector_leaves = int(sizes["size_leaf_vector"]) > 1

    def allowed(self, values: np.ndarray, tree: int) -> np.ndarray:
        scale = self.ensemble.source_scale[tree]
        return (values / scale).astype(np.float32).astype(float) * scale

    def with_leaves(self, values: np.ndarray, constrained: Sequence[int]) -> Model:
        saved = json.loads(self.booster.save_raw("json"))
        trees = self._trees(saved)
        for tree, ids, stored in self.changed_trees(values):
            self._set_leaves(trees[tree], ids, stored)
        # An estimator that stopped early skips the last trees, but a `Booster` that loads its file
        # does not. With zeros in them, both give the predictions that were proved.
        for skipped in trees[len(self.ensemble.roots) :]:
            ids = np.flatnonzero(np.array(skipped["left_children"]) < 0)
            self._set_leaves(skipped, ids, np.zeros((len(ids), values.shape[1])))
        booster = self.booster.copy()
        booster.load_model(bytearray(json.dumps(saved, ensure_ascii=False), "utf-8"))
        return copy.deepcopy(self.source, {id(self.booster): booster})

    def _set_leaves(self, tree: dict[str, list[float]], ids: np.ndarray, new: np.ndarray) -> None:
        if not self.has_vector_leaves:
            field, new = "split_conditions", new.sum(1, keepdims=True)
        elif "leaf_weights" in tree:  # A leaf's right child is then its place among the leaves.
            field, ids = "leaf_weights", np.array(tree["right_children"])[ids]
        else:
            field = "base_weights"
        table = np.array(tree[field], float).reshape(-1, new.shape[1])
        table[ids] = new
        tree[field] = table.ravel().tolist()

    @staticmethod
    def _trees(saved: Model) -> Model:
        members = saved["learner"]["gradient_booster"]
        return members.get("gbtree", members)["model"]["trees"]


class _ForestLeaves(LeafFormat):
    """scikit-learn's trees and forests, whose leaves are predictions and not corrections."""

    has_vector_leaves = True

    def __init__(self, part: TreePart) -> None:
        super().__init__(part)
        leaves = self.ensemble.value[self.ensemble.left < 0]
        self.limits = leaves.min(), leaves.max()

    def allowed(self, values: np.ndarray, tree: int) -> np.ndarray:
        """Leaves stay in their range, so that a probability remains one and a count above 0."""
        return values.clip(*self.limits)

    def with_leaves(self, values: np.ndarray, constrained: Sequence[int]) -> Model:
        model = copy.deepcopy(self.source)
        members = [model] if hasattr(model, "tree_") else model.estimators_
        for tree, ids, stored in self.changed_trees(values):
            if is_classifier(model):
                stored = _as_probabilities(stored, constrained)
            table = members[tree].tree_.value
            table[ids] = stored.reshape(len(ids), *table.shape[1:])
        return model


class _VoteLeaves(LeafFormat):
    """AdaBoost's trees, in which each leaf votes for one of two classes."""

    def allowed(self, values: np.ndarray, tree: int) -> np.ndarray:
        return np.where(values > 0, 1.0, -1.0) * self.ensemble.source_scale[tree]

    def with_leaves(self, values: np.ndarray, constrained: Sequence[int]) -> Model:
        model = copy.deepcopy(self.source)
        for tree, ids, votes in self.changed_trees(values):
            model.estimators_[tree].tree_.value[ids, 0] = np.c_[votes < 0, votes > 0]
        return model


class _BoostingLeaves(LeafFormat):
    def with_leaves(self, values: np.ndarray, constrained: Sequence[int]) -> Model:
        model = copy.deepcopy(self.source)
        for tree, ids, stored in self.changed_trees(values):
            model.estimators_.flat[tree].tree_.value[ids, 0, 0] = stored.sum(1)
        return model


class _HistogramBoostingLeaves(LeafFormat):
    def with_leaves(self, values: np.ndarray, constrained: Sequence[int]) -> Model:
        model = copy.deepcopy(self.source)
        predictors = [predictor for iteration in model._predictors for predictor in iteration]
        for tree, ids, stored in self.changed_trees(values):
            predictors[tree].nodes["value"][ids] = stored.sum(1)
        return model


# By the library and the start of the class's name.
_FORMATS: dict[str, type[LeafFormat]] = {
    "lightgbm.": _LightGBMLeaves,
    "xgboost.": _XGBoostLeaves,
    "sklearn.DecisionTree": _ForestLeaves,
    "sklearn.ExtraTree": _ForestLeaves,
    "sklearn.RandomForest": _ForestLeaves,
    "sklearn.AdaBoostClassifier": _VoteLeaves,
    "sklearn.GradientBoosting": _BoostingLeaves,
    "sklearn.HistGradientBoosting": _HistogramBoostingLeaves,
}


def leaf_format_of(part: TreePart) -> LeafFormat:
    """The format of a part's leaves. Refuses the trees of a library that cannot be written."""
    kind = type(part.source)
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    for start, leaf_format in _FORMATS.items():
        if name.startswith(start):
            return leaf_format(part)
    raise InputError(
        "This model's trees cannot be given new leaves. repair takes the trees of LightGBM, "
        "XGBoost and scikit-learn in their own classes or files, so repair such a model before "
        "you convert it. Fit any other again, with its library's own monotone constraints."
    )


def copy_of_booster(booster: Model) -> Model:
    """A deep copy of a `lightgbm.Booster` would lose its parameters and its best iteration."""
    return pickle.loads(pickle.dumps(booster))


def _as_probabilities(leaves: np.ndarray, constrained: Sequence[int]) -> np.ndarray:
    """Leaves (leaves, classes) whose free classes share what the constrained ones leave."""
    is_free = ~np.isin(np.arange(leaves.shape[1]), constrained)
    if not is_free.any():  # Of two classes, the first then has what the second leaves.
        is_free[0] = True
    # One factor for the whole tree keeps the order of its leaves.
    kept = leaves[:, ~is_free] / max(leaves[:, ~is_free].sum(1).max(), 1.0)
    shares = np.where(leaves[:, is_free].any(1, keepdims=True), leaves[:, is_free], 1.0)
    probabilities = np.empty_like(leaves)
    probabilities[:, ~is_free] = kept
    rest = np.maximum(1 - kept.sum(1, keepdims=True), 0)
    probabilities[:, is_free] = rest * (shares / shares.sum(1, keepdims=True))
    return probabilities
