"""LightGBM's boosters and scikit-learn classes, read from the text that they save."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from monoreg.frontends.boosters.categories import as_category, coded, tree_part
from monoreg.frontends.boosters.lightgbm_matching import SeenInTraining, category_positions
from monoreg.frontends.boosters.threads import must_use_one_thread
from monoreg.frontends.registry import (
    Call,
    Inputs,
    Library,
    Model,
    frontend,
    is_changed,
    register_library,
    require_known,
    require_numbers,
)
from monoreg.ir.features import Features, NotUnderstood, Rows
from monoreg.ir.links import class_probabilities, linked, scaled
from monoreg.ir.parts import TreePart
from monoreg.ir.terms import Term
from monoreg.ir.trees import Ensemble, Tree, at_most, in_score

Fields = dict[str, str]

_HEADER_FIELDS = (
    "tree version num_class num_tree_per_iteration label_index max_feature_idx objective "
    "average_output feature_names monotone_constraints feature_infos tree_sizes"
)
_TREE_FIELDS = (
    "num_leaves num_cat split_feature split_gain threshold decision_type left_child right_child "
    "leaf_value leaf_weight leaf_count internal_value internal_weight internal_count "
    "cat_boundaries cat_threshold is_linear shrinkage"
)
_LINKS = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile"), "identity"),
    **dict.fromkeys(("mape", "lambdarank", "rank_xendcg", "custom"), "identity"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), "sigmoid"),
    "cross_entropy_lambda": "softplus",
    "multiclass": "softmax",
}
_ZERO = float(np.float32(1e-35))  # LightGBM reads anything of at most this size as 0.
# A node's `decision_type` has these two bits, and above them what counts as a missing value.
_IS_CATEGORICAL, _MISSING_GOES_LEFT = 1, 2
_NOTHING_IS_MISSING, _ZERO_IS_MISSING, _NAN_IS_MISSING = 0, 1, 2


@frontend("lightgbm", "Booster", "LGBM*", "LGBMRanker")
def _describe(model: Model, call: Call) -> Term:
    booster = _booster_of(model)
    settings = booster.params | ({} if model is booster else model.get_params())
    if settings.get("pred_early_stop"):
        raise NotUnderstood("pred_early_stop leaves out some of the trees for some rows")
    header, ensemble = _read(booster)
    example = call.features.example
    if isinstance(example, np.ndarray) and _is_rounded(example.dtype, model is booster):
        ensemble = ensemble.for_float32()
    features = coded(call.features, lambda number, _: booster.pandas_categorical[number])
    ranges = header["feature_infos"].split()
    scores = tree_part(features, ensemble, model, lambda k: SeenInTraining(ranges[k]).numbers)
    if call.method == "decision_function":
        return scores
    predictions = _with_link(scores, header.get("objective", "custom"))
    return class_probabilities(predictions) if call.method == "predict_proba" else predictions


def booster_part(booster: Model, features: Features) -> TreePart:
    """The raw scores of a `lightgbm.Booster`, for features that are float32 or float64 numbers."""
    return TreePart(features, _read(booster)[1])


def sections(text: str) -> tuple[Fields, list[Fields]]:
    """The fields of the header and of each tree, from a model's text up to its last tree."""
    header, *trees = re.split(r"^Tree=\d+\n", text, flags=re.M)

    def fields(section: str) -> Fields:
        return dict(re.findall(r"^([^=\n]+)=?(.*)$", section, re.M))

    return fields(header), list(map(fields, trees))


def _read(booster: Model) -> tuple[Fields, Ensemble]:
    if is_changed(booster):
        raise NotUnderstood("a LightGBM booster with a replaced method is not understood")
    header, stored = sections(booster.model_to_string().partition("\nend of trees")[0])
    if any(tree.get("is_linear", "0") != "0" for tree in stored):
        raise NotUnderstood("LightGBM's trees with linear leaves are not understood")
    require_known("LightGBM's format", [header.get("version")], ("v3", "v4"))
    require_known("LightGBM's field", header, _HEADER_FIELDS.split())
    require_known("LightGBM's field", set().union(*stored), _TREE_FIELDS.split())
    width = int(header["num_tree_per_iteration"])
    scale = width / len(stored) if "average_output" in header else 1.0
    trees = [_tree(fields, number % width, width, scale) for number, fields in enumerate(stored)]
    ensemble = Ensemble.from_trees(trees, 0.0, int(header["max_feature_idx"]) + 1)
    ensemble.as_missing[:, _zero_is_missing(stored)] = [[-_ZERO], [np.nextafter(_ZERO, 1)]]
    beside_zero = np.where(ensemble.cut > 0, np.nextafter(_ZERO, 1), -_ZERO)
    cut = np.where(np.abs(ensemble.cut) <= _ZERO, beside_zero, ensemble.cut)
    # A category is cast to an integer, which turns anything above -1 into code 0.
    return header, replace(ensemble, cut=cut, least_code=np.nextafter(-1, 0))


def _numbers(tree: Fields, key: str, kind: type = int) -> np.ndarray:
    return np.array(tree.get(key, "").split(), kind)


def _tree(fields: Fields, score: int, width: int, scale: float) -> Tree:
    """The inner nodes come first, and then the leaves, which LightGBM numbers -1, -2, ..."""
    kinds, threshold = _numbers(fields, "decision_type"), _numbers(fields, "threshold", float)
    leaves, inner = _numbers(fields, "leaf_value", float), len(kinds)
    known_missing = (_NOTHING_IS_MISSING, _ZERO_IS_MISSING, _NAN_IS_MISSING)
    require_known("LightGBM's kind of missing value", (kinds >> 2).tolist(), known_missing)
    is_categorical = kinds & _IS_CATEGORICAL > 0
    missing_left = np.where(
        kinds >> 2 == _NOTHING_IS_MISSING, threshold >= 0, kinds & _MISSING_GOES_LEFT > 0
    )
    bounds, words = _numbers(fields, "cat_boundaries"), _numbers(fields, "cat_threshold")
    categories = {}
    for node in np.flatnonzero(is_categorical).tolist():
        bits = words[slice(*bounds[int(threshold[node]) :][:2])].astype("<u4").view(np.uint8)
        categories[node] = np.flatnonzero(np.unpackbits(bits, bitorder="little"))

    def with_leaves(values: np.ndarray, filler: float) -> np.ndarray:
        return np.concatenate([values, np.full(len(leaves), filler, values.dtype)])

    left, right = (_numbers(fields, f"{side}_child") for side in ("left", "right"))
    return Tree(
        left=with_leaves(np.where(left < 0, inner + ~left, left), -1),
        right=with_leaves(np.where(right < 0, inner + ~right, right), -1),
        feature=with_leaves(_numbers(fields, "split_feature"), -1),
        cut=with_leaves(at_most(threshold), 0),
        missing_left=with_leaves(missing_left & ~is_categorical, False),
        value=in_score(np.r_[np.zeros(inner), leaves], score, width),
        categories=categories,
        source_id=np.r_[np.full(inner, -1), np.arange(len(leaves))],
        source_scale=scale,
    )


def _zero_is_missing(trees: list[Fields]) -> np.ndarray:
    """The features for which 0 takes the branch of a missing value."""
    features = np.concatenate([_numbers(tree, "split_feature") for tree in trees])
    kinds = np.concatenate([_numbers(tree, "decision_type") for tree in trees])
    is_zero = (kinds >> 2 == _ZERO_IS_MISSING) & (kinds & _IS_CATEGORICAL == 0)
    if np.intersect1d(features[is_zero], features[~is_zero]).size:
        raise NotUnderstood("only some of the trees take 0 for a missing value")
    return np.unique(features[is_zero])


def _with_link(scores: Term, objective: str) -> Term:
    """`objective` is as in "binary sigmoid:1"."""
    name, *words = objective.split()
    options = dict(word.partition(":")[::2] for word in words)
    require_known("LightGBM's objective", [name], _LINKS)
    require_known("LightGBM's option", options, ("sigmoid", "num_class", "sqrt"))
    if "sqrt" in options:
        return linked(scores, "signed square")
    return linked(scaled(scores, float(options.get("sigmoid", 1))), _LINKS[name])


def _is_rounded(dtype: np.dtype, is_booster: bool) -> bool:
    """Whether LightGBM rounds such an array to float32. Its estimators make objects float64."""
    return dtype.kind in "biu" or (dtype.kind == "O" and is_booster)


def _booster_of(model: Model) -> Model:
    return model.booster_ if hasattr(model, "get_params") else model


def _header(model: Model) -> Fields:
    return sections(_booster_of(model).model_to_string(num_iteration=1))[0]


class _LightGBM(Library):
    def inputs(self, model: Model) -> Inputs:
        names = _booster_of(model).feature_name()
        count = len(names)
        made_up = [[f"{prefix}{k}" for k in range(count)] for prefix in ("Column_", "")]
        return Inputs(None if names in made_up else names, count)

    def call(self, model: Model, method: str, rows: Rows, *args: Any, **kwargs: Any) -> Any:
        if must_use_one_thread() and model is _booster_of(model):
            kwargs = kwargs | {"num_threads": 1}
        return super().call(model, method, rows, *args, **kwargs)

    def takes_arrays(self, model: Model) -> bool:
        return True

    def typed(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        for position, levels in self._categories(model, frame).items():
            if frame.dtypes.iloc[position] != "category":
                frame.isetitem(position, as_category(frame.iloc[:, position], levels))
        return frame

    def text_columns(self, model: Model, frame: pd.DataFrame) -> dict[int, Sequence[str]]:
        lists = self._categories(model, frame).items()
        return {k: levels for k, levels in lists if all(isinstance(each, str) for each in levels)}

    def from_file(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        lists, frame = self._categories(model, frame), frame.copy()
        for position, (_, cells) in enumerate(list(frame.items())):
            if position in lists:
                frame.isetitem(position, as_category(cells, lists[position]))
            else:
                frame.isetitem(position, require_numbers(cells))
        return frame

    def stated_directions(self, model: Model) -> dict[int, int]:
        signs = map(int, _header(model).get("monotone_constraints", "").split())
        return {position: sign for position, sign in enumerate(signs) if sign}

    @contextmanager
    def on_one_thread(self, model: Model) -> Iterator[None]:
        if model is _booster_of(model):
            yield
            return
        # The estimators prefer `num_threads`, among their further parameters, to any other name.
        given = model._other_params
        model._other_params = given | {"num_threads": 1}
        try:
            yield
        finally:
            model._other_params = given

    def _categories(self, model: Model, frame: pd.DataFrame) -> dict[int, list[Any]]:
        lists = _booster_of(model).pandas_categorical or []
        if not lists:
            return {}
        positions = category_positions(lists, _header(model)["feature_infos"].split(), frame)
        return dict(zip(positions, lists, strict=True))


register_library("lightgbm", _LightGBM())
