"""Loads the files of LightGBM and XGBoost.

Both libraries trust the indices in a file, and crash the process if one is wrong. So those are
checked first.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from monoreg.errors import require
from monoreg.frontends.boosters.lightgbm import Fields, sections
from monoreg.frontends.boosters.threads import must_use_one_thread
from monoreg.frontends.boosters.xgboost_names import stored_names
from monoreg.frontends.registry import Model

_LARGEST_XGBOOST_CATEGORY = 2**24  # Beyond it, float32 cannot tell codes apart.


def load_lightgbm(text: str) -> Model:
    """The `lightgbm.Booster` in a file's text."""
    # Before 2.1 no line closed the trees, and the importances came straight after them.
    end = re.search("^(end of trees|feature importances:)$", text, re.M)
    if end is None or ("\nparameters:" in text and "\nend of parameters" not in text):
        raise ValueError("it is cut short")
    header, trees = sections(text[: end.start()])
    n_features, outputs = int(header["max_feature_idx"]) + 1, int(header["num_class"])
    _require(len(trees) == len(header.get("tree_sizes", "").split() or trees) > 0, "trees")
    _require(outputs == int(header.get("num_tree_per_iteration", outputs)) > 0, "classes")
    _require(len(trees) % outputs == 0, "classes")
    classes = re.search("num_class:(\\d+)", header.get("objective", ""))
    _require(not classes or int(classes[1]) == outputs, "classes")
    for tree in trees:
        _check_lightgbm_tree(tree, n_features)
    # With the sizes, trees are parsed on threads whose errors end the process. They are also wrong
    # in any file that was edited, or whose line ends were changed.
    text = re.sub("^tree_sizes=.*\n", "", text.lstrip(), flags=re.M)
    return require("lightgbm", extra="lightgbm").Booster(model_str=text)


def _check_lightgbm_tree(tree: Fields, n_features: int) -> None:
    def numbers(key: str, count: int, kind: type = int) -> np.ndarray:
        values: np.ndarray = np.array(tree[key].split(), kind)
        _require(len(values) == count, f"values of {key}")
        return values

    inner, category_sets = int(tree["num_leaves"]) - 1, int(tree["num_cat"])
    numbers("leaf_value", inner + 1, float)
    if inner:
        children = np.r_[numbers("left_child", inner), numbers("right_child", inner)]
        _require(sorted(children) == [*range(-inner - 1, 0), *range(1, inner)], "children")
        _require(_are_indices(numbers("split_feature", inner), n_features), "features")
        sets = numbers("threshold", inner, float)[numbers("decision_type", inner) % 2 == 1]
        _require(_are_indices(sets, category_sets), "category sets")
    if inner and category_sets:
        bounds = numbers("cat_boundaries", category_sets + 1)
        _require(bounds[0] == 0 and (np.diff(bounds) >= 0).all(), "category sets")
        numbers("cat_threshold", bounds[-1])
    linear_features = [int(each) for each in tree.get("leaf_features", "").split()]
    _require(_are_indices(linear_features, n_features), "features")


def load_xgboost(saved: dict[str, Any]) -> Model:
    """The model in a file's JSON, as the class that saved it, which knows where to stop."""
    learner = saved["learner"]
    sizes, booster = learner["learner_model_param"], learner["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    outputs = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    trees, scores = model.get("trees", []), model.get("tree_info", [])
    _require(_are_indices(scores, outputs), "classes")
    _require([tree["id"] for tree in trees] == list(range(len(scores))), "trees")
    for tree in trees:
        _require(int(tree["tree_param"].get("size_leaf_vector", 1)) in (0, 1, outputs), "classes")
        _check_xgboost_tree(tree, int(sizes["num_feature"]))
    for names in stored_names(learner).values():
        ends = names.offsets or [0, len(names.values)]
        _require(ends[0] == 0 and ends[-1] == len(names.values), "names of categories")
        _require((np.diff(ends) >= 0).all(), "names of categories")
    xgboost = require("xgboost", extra="xgboost")
    wrapper = json.loads(learner.get("attributes", {}).get("scikit_learn", "{}"))
    kind = str(wrapper.get("_estimator_type", "")).title()
    threads = 1 if must_use_one_thread() else None
    if kind in ("Classifier", "Regressor", "Ranker"):
        loaded = getattr(xgboost, f"XGB{kind}")(enable_categorical=True, n_jobs=threads)
    else:
        loaded = xgboost.Booster({"nthread": threads})
    loaded.load_model(bytearray(json.dumps(saved, ensure_ascii=False), "utf-8"))
    return loaded


def _check_xgboost_tree(tree: dict[str, Any], n_features: int) -> None:
    left, right, features = (
        np.array(tree[key], int) for key in ("left_children", "right_children", "split_indices")
    )
    count, inner = len(left), left != -1
    _require(count == len(right) == len(features) == len(tree["parents"]) > 0, "nodes")
    children = np.r_[left[inner], right[inner]]
    _require(_are_indices(children - 1, count - 1), "children")
    _require(len(set(children)) == len(children), "children")
    _require(_are_indices(tree["parents"][1:], count), "parents")
    _require(_are_indices(features[inner], n_features), "features")
    codes, nodes, starts, sizes = (
        np.array(tree.get(f"categories{part}", []), int)
        for part in ("", "_nodes", "_segments", "_sizes")
    )
    listing = np.flatnonzero(np.array(tree.get("split_type", [])) == 1)
    _require(np.array_equal(listing, nodes) and len(nodes) == len(starts), "category sets")
    places = np.r_[starts, sizes - 1, starts + sizes - 1]
    _require(_are_indices(places, len(codes)), "category sets")
    _require(_are_indices(codes, _LARGEST_XGBOOST_CATEGORY), "category sets")


def _are_indices(values: Sequence[float] | np.ndarray, count: int) -> bool:
    return bool(np.all((np.asarray(values) >= 0) & (np.asarray(values) < count)))


def _require(is_sound: object, what: str) -> None:
    if not is_sound:
        raise ValueError(f"its {what} do not match the rest of the file")
