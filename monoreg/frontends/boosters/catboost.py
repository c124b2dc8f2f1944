"""CatBoost's models, read from the JSON that they save.

A split on a categorical feature tests a hash, or statistics of the target, which CatBoost alone
can compute. So the outcome of each such split is a feature here, and CatBoost is asked for it.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from monoreg.frontends.registry import (
    Call,
    Inputs,
    Json,
    Library,
    Model,
    frontend,
    register_library,
    require_known,
    require_numbers,
)
from monoreg.ir.features import (
    DescribedFeature,
    FeatureForm,
    Features,
    NotUnderstood,
    Rows,
    dense,
    opaque,
)
from monoreg.ir.links import class_probabilities, linked
from monoreg.ir.parts import TreePart
from monoreg.ir.terms import Term
from monoreg.ir.trees import Ensemble, Tree, at_most

_FIELDS = "ctr_data features_info model_info oblivious_trees scale_and_bias trees"
_CLASSIFIER_LINKS = {
    "Logloss": "sigmoid",
    "CrossEntropy": "sigmoid",
    "MultiClass": "softmax",
    "MultiClassOneVsAll": "sigmoid",
}


@frontend("catboost", "CatBoost", "CatBoost*", "CatBoostRanker")
def _describe(model: Model, call: Call) -> Term:
    with TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.json", format="json")
        saved = json.loads(Path(folder, "model.json").read_bytes())
    require_known("CatBoost's field", saved, _FIELDS.split())
    kinds = ("float_features", "categorical_features", "ctrs")
    require_known("CatBoost's kind of feature", saved["features_info"], kinds)
    scale, base = saved["scale_and_bias"]
    splits = _Splits(saved["features_info"], call.features)
    if "trees" in saved:
        trees = [_irregular_tree(tree, splits, scale) for tree in saved["trees"]]
    else:
        stored = enumerate(saved["oblivious_trees"])
        trees = [_oblivious_tree(tree, number, splits, scale) for number, tree in stored]
    features = splits.features(model)
    ensemble = Ensemble.from_trees(trees, base, len(features)).for_float32()
    scores, loss = TreePart(features, ensemble, model), loss_of(model)
    if call.method == "predict_proba":
        require_known("CatBoost's loss", [loss], _CLASSIFIER_LINKS)
        return class_probabilities(linked(scores, _CLASSIFIER_LINKS[loss]))
    if loss == "RMSEWithUncertainty":
        raise NotUnderstood(f"CatBoost's loss {loss!r} is not understood")
    is_exponent = type(model).__name__ == "CatBoostRegressor" and loss in ("Poisson", "Tweedie")
    return linked(scores, "exp" if is_exponent else "identity")


def loss_of(model: Model) -> str:
    """The name of the loss that a model was trained with, without its options."""
    return str(model.get_all_params().get("loss_function", "")).partition(":")[0]


class _Splits:
    """Numbers the features that the splits test: the numerical ones, and then the outcomes."""

    def __init__(self, info: Json, given: Features) -> None:
        self.given, self.numerical = given, info.get("float_features", [])
        self.positions = [each["flat_feature_index"] for each in self.numerical]
        categorical = info.get("categorical_features", [])
        self.categorical = [each["flat_feature_index"] for each in categorical]
        # `split_index` counts all borders and one-hot values, and then the borders of statistics.
        self.first_statistic = sum(len(each["borders"] or ()) for each in self.numerical)
        self.first_statistic += sum(len(each.get("values", ())) for each in categorical)
        self.statistics = [each for each in info.get("ctrs", []) for _ in each["borders"]]
        self.outcomes: dict[int, int] = {}  # From `split_index` to the number of the outcome.
        self.described: list[DescribedFeature] = []
        self.places: list[tuple[int, int]] = []  # For each outcome, a tree and a level that has it.

    def test(self, split: Json, place: tuple[int, int] | None) -> tuple[int, float, bool]:
        """A split's feature, the greatest value that goes left, and whether NaN goes left."""
        kinds = ("FloatFeature", "OneHotFeature", "OnlineCtr")
        require_known("CatBoost's kind of split", [split["split_type"]], kinds)
        if split["split_type"] == "FloatFeature":
            feature = split["float_feature_index"]
            nan = self.numerical[feature]["nan_value_treatment"]
            require_known("CatBoost's rule for NaN", [nan], ("AsIs", "AsFalse", "AsTrue"))
            return feature, float(np.float32(split["border"])), nan != "AsTrue"
        if place is None:
            raise NotUnderstood("CatBoost's categories are understood only in symmetric trees")
        if split["split_index"] not in self.outcomes:
            self.outcomes[split["split_index"]] = len(self.places)
            self.places.append(place)
            self.described.append(self._outcome(split))
        return len(self.positions) + self.outcomes[split["split_index"]], 0.5, True

    def features(self, model: Model) -> Features:
        """The features that `test` has numbered."""
        trees, levels = np.array(self.places, int).reshape(-1, 2).T

        def compute(rows: Rows) -> np.ndarray:
            numbers = dense(rows, self.positions)
            if not self.places:
                return numbers
            return np.c_[numbers, model.calc_leaf_indexes(rows)[:, trees] >> levels & 1]

        return self.given.then(compute, [*(self.given[k] for k in self.positions), *self.described])

    def _outcome(self, split: Json) -> DescribedFeature:
        if split["split_type"] == "OneHotFeature":
            elements = [split]
        else:
            elements = self.statistics[split["split_index"] - self.first_statistic]["elements"]
        positions = {
            self.positions[each["float_feature_index"]]
            if "float_feature_index" in each
            else self.categorical[each["cat_feature_index"]]
            for each in elements
        }
        step = "CatBoost's statistic of a combination of columns (see max_ctr_complexity)"
        if len(positions) > 1:
            return opaque([self.given[k] for k in positions], step)
        return self.given[min(positions)].after(
            FeatureForm.ARBITRARY, "CatBoost's coding of a category"
        )


def _oblivious_tree(tree: Json, number: int, splits: _Splits, scale: float) -> Tree:
    """All nodes of a level share a split. Split k sets bit k of the leaf's index."""
    require_known("CatBoost's field", tree, ("leaf_values", "leaf_weights", "splits"))
    tests = [splits.test(split, (number, k)) for k, split in enumerate(tree["splits"] or ())]
    count = 2 ** len(tests)
    leaves = np.reshape(tree["leaf_values"], (count, -1))
    # With the last split at the root, the leaves of a heap lie in CatBoost's order.
    by_level = np.array([*reversed(tests), (-1, 0, False)], float)
    feature, border, missing_left = np.repeat(by_level, 2 ** np.arange(len(by_level)), axis=0).T
    nodes = np.arange(2 * count - 1)
    return Tree(
        left=np.where(nodes < count - 1, 2 * nodes + 1, -1),
        right=2 * nodes + 2,
        feature=feature.astype(int),
        cut=at_most(border),
        missing_left=missing_left,
        value=np.r_[np.zeros_like(leaves[1:]), leaves],
        source_id=nodes - (count - 1),
        source_scale=scale,
    )


def _irregular_tree(root: Json, splits: _Splits, scale: float) -> Tree:
    nodes, fields = [root], []
    for node in nodes:  # The list grows as children are found.
        require_known("CatBoost's field", node, ("left", "right", "split", "value", "weight"))
        if "split" in node:
            fields.append((len(nodes), *splits.test(node["split"], None)))
            nodes += [node["left"], node["right"]]
        else:
            fields.append((-1, -1, 0, False))
    left, feature, border, missing_left = map(np.array, zip(*fields, strict=True))
    leaves = np.array([np.ravel(node["value"]) for node in nodes if "split" not in node])
    value = np.zeros((len(nodes), leaves.shape[1]))
    value[left < 0] = leaves
    return Tree(left, left + 1, feature, at_most(border), missing_left, value, source_scale=scale)


class _CatBoost(Library):
    def inputs(self, model: Model) -> Inputs:
        names = list(model.feature_names_)
        is_made_up = names == [str(k) for k in range(len(names))] or not all(names)
        return Inputs(None if is_made_up else names, len(names))

    def classes(self, model: Model) -> list[Any] | None:
        return super().classes(model) if hasattr(model, "predict_proba") else None

    def takes_arrays(self, model: Model) -> bool:
        return True

    def text_columns(self, model: Model, frame: pd.DataFrame) -> dict[int, Sequence[str]]:
        return {position: [] for position in model.get_cat_feature_indices()}

    def typed(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        for position in model.get_cat_feature_indices():
            if frame.dtypes.iloc[position].kind in "iu":
                frame.isetitem(position, frame.iloc[:, position].astype("category"))
        return frame

    def from_file(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        text, frame = self.text_columns(model, frame), frame.copy()
        for position, (_, cells) in enumerate(list(frame.items())):
            if position in text:  # CatBoost takes no missing category, but it takes an empty one.
                frame.isetitem(position, cells.astype(object).fillna("").astype(str))
            else:
                numbers = require_numbers(cells)
                frame.isetitem(position, numbers.astype(float) if numbers.hasnans else numbers)
        return frame

    def stated_directions(self, model: Model) -> dict[int, int]:
        stated = model.get_all_params().get("monotone_constraints") or {}
        return {int(position): int(sign) for position, sign in stated.items() if sign}


register_library("catboost", _CatBoost())
