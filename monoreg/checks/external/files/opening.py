"""Tells a model file's format from its first bytes, and loads it.

LightGBM and XGBoost trust the indices in a file, and crash the process if one is wrong. So those
are checked first.
"""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monoreg.checks.external.boosters import stored_categories
from monoreg.checks.external.files.onnx_model import OnnxModel
from monoreg.errors import InputError, require

_SAVE = (
    "Save the model with LightGBM's booster_.save_model('model.txt'), with XGBoost's "
    "save_model('model.json') or as ONNX, or audit it in Python."
)


def open_foreign(path: Path) -> Any | None:
    """The model in a file, or None if the file is for `monoreg.models.load`."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(64)
    if start[4:9] == b"\0\0\0\0{":
        return None
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"tree\r?\n", text):
        return _loaded(path, "LightGBM text", _lightgbm)
    if re.match(rb'{\s*"', text):
        return _loaded(path, "XGBoost JSON", _xgboost)
    if start.startswith(b"\x08"):
        return _loaded(path, "ONNX", OnnxModel.load)
    if start.startswith((b"\x80", b"PK")) or path.suffix in (".pkl", ".pickle", ".joblib"):
        raise InputError(
            f"{path} is a pickle or an archive, and loading it could run code. {_SAVE}"
        )
    if path.suffix == ".safetensors":
        return None
    raise InputError(
        f"{path} is not a model file of monoreg, LightGBM text, XGBoost JSON or ONNX. {_SAVE}"
    )


def _loaded(path: Path, kind: str, load: Callable[[Path], Any]) -> Any:
    try:
        return load(path)
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        cause = f"it has no {cause}" if isinstance(error, KeyError) else cause
        raise InputError(
            f"{path} is damaged, or is no {kind} model: {cause}. Save the model again."
        ) from error


def _lightgbm(path: Path) -> Any:
    text = path.read_text("utf-8-sig")
    body, ended, rest = text.partition("\nend of trees")
    if not ended or ("\nparameters:" in rest and "\nend of parameters" not in rest):
        raise ValueError("it is cut short")
    header, *trees = (dict(re.findall("^(\\w+)=(.*)$", t, re.M)) for t in body.split("\nTree="))
    width, outputs = int(header["max_feature_idx"]) + 1, int(header["num_tree_per_iteration"])
    _require(len(trees) == len(header.get("tree_sizes", "").split() or trees) > 0, "trees")
    _require(outputs == int(header["num_class"]) > 0 and len(trees) % outputs == 0, "classes")
    classes = re.search("num_class:(\\d+)", header.get("objective", ""))
    _require(not classes or int(classes[1]) == outputs, "classes")
    for tree in trees:
        _check_lightgbm_tree(tree, width)
    # With the sizes, trees are parsed on threads whose errors end the process. They are also wrong
    # in any file that was edited, or whose line ends were changed.
    text = re.sub("^tree_sizes=.*\n", "", text.lstrip(), flags=re.M)
    return require("lightgbm", extra="lightgbm").Booster(model_str=text)


def _check_lightgbm_tree(tree: dict[str, str], width: int) -> None:
    def numbers(key: str, count: int, kind: type = int) -> np.ndarray:
        values: np.ndarray = np.array(tree[key].split(), kind)
        _require(len(values) == count, f"values of {key}")
        return values

    inner = int(tree["num_leaves"]) - 1
    numbers("leaf_value", inner + 1, float)
    if inner:
        children = np.r_[numbers("left_child", inner), numbers("right_child", inner)]
        _require(sorted(children) == [*range(-inner - 1, 0), *range(1, inner)], "children")
        _require(_indices(numbers("split_feature", inner), width), "features")
        sets = numbers("threshold", inner, float)[numbers("decision_type", inner) % 2 == 1]
        _require(_indices(sets, int(tree["num_cat"])), "category sets")
    if inner and int(tree["num_cat"]):
        bounds = numbers("cat_boundaries", int(tree["num_cat"]) + 1)
        _require(bounds[0] == 0 and (np.diff(bounds) >= 0).all(), "category sets")
        numbers("cat_threshold", bounds[-1])
    _require(_indices([*map(int, tree.get("leaf_features", "").split())], width), "features")


def _xgboost(path: Path) -> Any:
    saved = json.loads(path.read_bytes())
    learner = saved["learner"]
    sizes, booster = learner["learner_model_param"], learner["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    outputs = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    _require(_indices(model.get("tree_info", []), outputs), "classes")
    trees = model.get("trees", [])
    _require(
        [tree["id"] for tree in trees] == list(range(len(model.get("tree_info", [])))), "trees"
    )
    for tree in trees:
        _require(int(tree["tree_param"].get("size_leaf_vector", 1)) in (0, 1, outputs), "classes")
        _check_xgboost_tree(tree, int(sizes["num_feature"]))
    xgboost = require("xgboost", extra="xgboost")
    # A file is loaded by the class that saved it, which knows to stop at the best iteration.
    wrapper = json.loads(learner.get("attributes", {}).get("scikit_learn", "{}"))
    kind = str(wrapper.get("_estimator_type", "")).title()
    wrapped = kind in ("Classifier", "Regressor", "Ranker")
    loaded = (
        getattr(xgboost, f"XGB{kind}")(enable_categorical=True) if wrapped else xgboost.Booster()
    )
    loaded.load_model(bytearray(json.dumps(saved, ensure_ascii=False), "utf-8"))
    stored_categories(loaded)  # Damaged names fail here.
    return loaded


def _check_xgboost_tree(tree: dict[str, Any], width: int) -> None:
    left, right, features = (
        np.array(tree[key], int) for key in ("left_children", "right_children", "split_indices")
    )
    count, inner = len(left), left != -1
    _require(count == len(right) == len(features) == len(tree["parents"]) > 0, "nodes")
    children = np.r_[left[inner], right[inner]]
    _require(_indices(children - 1, count - 1) and len(set(children)) == len(children), "children")
    _require(_indices(tree["parents"][1:], count), "parents")
    _require(_indices(features[inner], width), "features")
    codes, nodes, starts, sizes = (
        np.array(tree.get(f"categories{part}", []), int)
        for part in ("", "_nodes", "_segments", "_sizes")
    )
    listing = np.flatnonzero(np.array(tree.get("split_type", [])) == 1)
    _require(np.array_equal(listing, nodes) and len(nodes) == len(starts), "category sets")
    _require(_indices(np.r_[starts, sizes - 1, starts + sizes - 1], len(codes)), "category sets")
    _require(_indices(codes, 1 << 24), "category sets")


def _indices(values: Sequence[float] | np.ndarray, count: int) -> bool:
    return bool(np.all((np.asarray(values) >= 0) & (np.asarray(values) < count)))


def _require(sound: Any, what: str) -> None:
    if not sound:
        raise ValueError(f"its {what} do not match the rest of the file")
