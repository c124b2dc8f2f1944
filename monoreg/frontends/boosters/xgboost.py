"""XGBoost's boosters and scikit-learn classes, read from the JSON that they save."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit

from monoreg.errors import InputError, require
from monoreg.frontends.boosters.categories import as_category, coded, tree_part
from monoreg.frontends.boosters.xgboost_names import in_order_of_codes, stored_names
from monoreg.frontends.registry import (
    Call,
    Inputs,
    Json,
    Library,
    Model,
    frontend,
    is_changed,
    register_library,
    require_known,
    require_numbers,
)
from monoreg.ir.features import FeatureForm, Features, NotUnderstood, Rows, dense
from monoreg.ir.links import class_probabilities, linked
from monoreg.ir.parts import LinearPart
from monoreg.ir.terms import Term
from monoreg.ir.trees import Ensemble, Tree, in_score

_MODEL_FIELDS = "cats gbtree_model_param iteration_indptr tree_info trees weight_drop"
_TREE_FIELDS = (
    "base_weights categories categories_nodes categories_segments categories_sizes default_left "
    "id leaf_weights left_children loss_changes parents right_children split_conditions "
    "split_indices split_type sum_hessian tree_param"
)
_OBJECTIVES_BY_LINK = {
    "identity": (
        "reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
        "reg:quantileerror binary:logitraw rank:pairwise rank:ndcg rank:map"
    ),
    "sigmoid": "binary:logistic reg:logistic",
    "exp": "count:poisson reg:gamma reg:tweedie survival:cox survival:aft",
    "softmax": "multi:softprob multi:softmax",
    "step": "binary:hinge",
}
_LINKS = {name: link for link, names in _OBJECTIVES_BY_LINK.items() for name in names.split()}
_NUMERICAL, _CATEGORICAL = 0, 1


@frontend("xgboost", "Booster", "XGB*", "XGBRF*", "XGBRanker")
def _describe(model: Model, call: Call) -> Term:
    booster = _booster_of(model)
    if is_changed(booster):
        raise NotUnderstood("an XGBoost booster with a replaced method is not understood")
    learner = _learner(booster)
    objective, members = learner["objective"]["name"], learner["gradient_booster"]
    require_known("XGBoost's objective", [objective], _LINKS)
    require_known("XGBoost's booster", [members["name"]], ("gbtree", "dart", "gblinear"))
    if objective == "multi:softmax" and call.method == "predict":
        raise NotUnderstood("XGBoost's multi:softmax gives labels, not scores")
    base = _base_scores(learner["learner_model_param"], _LINKS[objective])
    names, example = stored_names(learner), call.features.example
    features = coded(call.features, lambda _, k: in_order_of_codes(names, k, example.iloc[:, k]))
    features = _with_absent_entries_missing(features)
    mark = getattr(model, "missing", None)
    mark = np.nan if mark is None else float(np.float32(mark))
    if members["name"] == "gblinear":
        scores = _linear(members["model"], features, base, mark)
    else:
        best = None if model is booster else booster.attr("best_iteration")
        ensemble = _ensemble(members, base, len(features), best)
        ensemble.as_missing[:] = [[mark], [np.nextafter(mark, np.inf)]]
        scores = tree_part(features, ensemble.for_float32(), model, partial(_all_codes, ensemble))
    predictions = linked(scores, _LINKS[objective])
    return class_probabilities(predictions) if call.method == "predict_proba" else predictions


def _all_codes(ensemble: Ensemble, feature: int) -> range:
    """XGBoost's codes count from 0. All those above the last that a split lists score alike."""
    return range(int(ensemble.listed_codes(feature).max(initial=0)) + 2)


def _base_scores(sizes: Json, link: str) -> np.ndarray:
    """The file has the base prediction, before any tree. This is its score."""
    width = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    base = np.broadcast_to(np.array(json.loads(sizes["base_score"]), float), width)
    if link == "sigmoid":
        return logit(base)
    return np.log(base) if link == "exp" else base


def _with_absent_entries_missing(features: Features) -> Features:
    """An entry that a sparse matrix does not store is a missing value to XGBoost, and not 0."""
    if not features.is_sparse:
        return features

    def filled(matrix: Rows) -> np.ndarray:
        stored = sparse.coo_matrix(matrix)
        values = np.full(stored.shape, np.nan)
        values[stored.row, stored.col] = stored.data
        return values

    described = [
        feature.after(FeatureForm.AFFINE, "a sparse matrix", features.cut_at(k, [0.0]))
        for k, feature in enumerate(features.described)
    ]
    return features.then(filled, described)


def _linear(model: Json, features: Features, base: np.ndarray, mark: float) -> Term:
    require_known("XGBoost's field", model, ("boosted_rounds", "weights"))
    if not np.isnan(mark):
        raise NotUnderstood("XGBoost's linear booster is understood only if NaN marks missing")
    weights = np.array(model["weights"], np.float32).reshape(-1, len(base)).astype(float)
    present = features.then(lambda rows: np.nan_to_num(dense(rows)))
    return LinearPart(present, weights[:-1], weights[-1] + base)


def _ensemble(members: Json, base: np.ndarray, n_features: int, best: str | None) -> Ensemble:
    """The trees up to the `best` iteration."""
    require_known("XGBoost's field", members, ("name", "model", "gbtree", "weight_drop"))
    model = members.get("gbtree", members)["model"]
    require_known("XGBoost's field", model, _MODEL_FIELDS.split())
    count = len(model["trees"]) if best is None else model["iteration_indptr"][int(best) + 1]
    if not count:
        raise NotUnderstood("the XGBoost model has no trees")
    scales = members.get("weight_drop") or model.get("weight_drop") or [1.0] * count
    trees = [
        replace(_tree(tree, score, len(base)), source_scale=scale)
        for tree, score, scale in zip(
            model["trees"][:count], model["tree_info"], scales, strict=False
        )
    ]
    return Ensemble.from_trees(trees, base, n_features)


def _tree(tree: Json, score: int, width: int) -> Tree:
    require_known("XGBoost's field", tree, _TREE_FIELDS.split())
    require_known("XGBoost's kind of split", tree["split_type"], (_NUMERICAL, _CATEGORICAL))
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    conditions = np.array(tree["split_conditions"], np.float32)
    if int(tree["tree_param"]["size_leaf_vector"]) <= 1:
        value = in_score(np.where(left < 0, conditions, 0), score, width)
    elif "leaf_weights" in tree:  # A leaf's right child is then its place among the leaves.
        leaves = np.array(tree["leaf_weights"], np.float32).reshape(-1, width)
        value = leaves[np.where(left < 0, right, 0)]
    else:
        value = np.array(tree["base_weights"], np.float32).reshape(-1, width)
    segments = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
    return Tree(
        left=left,
        right=right,
        feature=np.array(tree["split_indices"]),
        cut=conditions,
        missing_left=np.array(tree["default_left"]),
        value=value,
        categories={
            node: tree["categories"][start : start + size]
            for node, start, size in zip(*segments, strict=True)
        },
        listed_left=False,
    )


def _booster_of(model: Model) -> Model:
    return model.get_booster() if hasattr(model, "get_booster") else model


def _learner(booster: Model) -> Json:
    return json.loads(booster.save_raw("json"))["learner"]


class _XGBoost(Library):
    def inputs(self, model: Model) -> Inputs:
        booster = _booster_of(model)
        return Inputs(booster.feature_names, booster.num_features())

    def call(self, model: Model, method: str, rows: Rows, *args: Any, **kwargs: Any) -> Any:
        if model is _booster_of(model):
            names = None if isinstance(rows, pd.DataFrame) else model.feature_names
            matrix = require("xgboost", extra="xgboost").DMatrix
            rows = matrix(rows, enable_categorical=True, feature_names=names, nthread=1)
        return super().call(model, method, rows, *args, **kwargs)

    def takes_arrays(self, model: Model) -> bool:
        return True

    def typed(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        for position, names in self._names(model).items():
            cells = frame.iloc[:, position]
            if cells.dtype != "category":
                frame.isetitem(position, _as_known_category(cells, names.completed(cells)))
        return frame

    def text_columns(self, model: Model, frame: pd.DataFrame) -> dict[int, Sequence[str]]:
        lists = {k: names.whole_names() for k, names in self._names(model).items() if names.is_text}
        return dict(lists)

    def from_file(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        named, frame = self._names(model), frame.copy()
        kinds = _booster_of(model).feature_types or ()
        unnamed = [k for k, kind in enumerate(kinds) if kind == "c" and k not in named]
        if unnamed:
            warnings.warn(
                f"The model does not name the categories of {frame.columns[unnamed].tolist()}, as "
                "no XGBoost before 3.1 does. The rows must hold their codes (0, 1, ...), not "
                "their names.",
                stacklevel=2,
            )
        for position, (_, cells) in enumerate(list(frame.items())):
            if position in named:
                frame.isetitem(position, cells.astype(object))
            else:
                frame.isetitem(position, require_numbers(cells))
        return self.typed(model, frame)

    @contextmanager
    def on_one_thread(self, model: Model) -> Iterator[None]:
        booster = _booster_of(model)
        given = json.loads(booster.save_config())["learner"]["generic_param"]["nthread"]
        booster.set_param("nthread", 1)
        try:
            yield
        finally:
            booster.set_param("nthread", given)

    def _names(self, model: Model) -> dict[int, Any]:
        booster = _booster_of(model)
        return stored_names(_learner(booster)) if "c" in (booster.feature_types or ()) else {}


def _as_known_category(cells: pd.Series, levels: Sequence[Any]) -> pd.Series:
    typed = as_category(cells, levels)
    if len(unseen := typed.cat.categories[len(levels) :].tolist()):
        raise InputError(
            f"Column {cells.name!r} holds {unseen[0]!r} in row {(typed == unseen[0]).idxmax()}. "
            "XGBoost refuses a category that it was not trained on. Leave out such rows."
        )
    return typed


register_library("xgboost", _XGBoost())
