"""Reads the trees of LightGBM, XGBoost and scikit-learn through Treelite.

Treelite gives the nodes. What each library does to its inputs first is put right here.
"""

import copy
import json
import re
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from monoreg.checks.external import class_name
from monoreg.checks.external.boosters import booster_of, stored_categories
from monoreg.checks.external.deciding.trees import Trees
from monoreg.checks.external.reading.inputs import Form, Inputs, Unreadable, dense
from monoreg.checks.external.reading.outputs import Reading, Wanted, linked
from monoreg.checks.external.reading.steps import as_levels, known_name
from monoreg.checks.external.trees.ensemble import Ensemble
from monoreg.errors import require

_LINKS = {
    "identity_multiclass": "identity",
    "multiclass_ova": "sigmoid",
    "exponential": "exp",
    "logarithm_one_plus_exp": "softplus",
    "signed_square": "signed square",
    "hinge": "step",
}
_ZERO = float(np.float32(1e-35))  # LightGBM reads anything of at most this size as 0.
_MISSING_TYPE, _ZERO_IS_MISSING, _NAN_IS_MISSING = 12, 4, 8  # Bits of LightGBM's decision_type.


def read_lightgbm(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    """A `lightgbm.Booster`, or one of LightGBM's scikit-learn classes."""
    booster = booster_of(model)
    text = booster.model_to_string()
    settings = {**booster.params, **(model.get_params() if model is not booster else {})}
    if "\nis_linear=1" in text:
        raise Unreadable("LightGBM's trees with linear leaves are not understood")
    if settings.get("pred_early_stop"):
        raise Unreadable("pred_early_stop leaves out some of the trees for some rows")
    text, zero_is_missing = _without_zero_as_missing(text)
    imported = _treelite().frontend.from_lightgbm(_with_text(booster, text))
    ensemble = Ensemble.from_treelite(imported)
    ensemble.as_missing[:, zero_is_missing] = [[-_ZERO], [np.nextafter(_ZERO, 1)]]
    tiny = np.where(ensemble.cut > 0, np.nextafter(_ZERO, 1), -_ZERO)
    ensemble = replace(
        ensemble,
        cut=np.where(np.abs(ensemble.cut) <= _ZERO, tiny, ensemble.cut),
        missing_left=np.where(ensemble.categorical, ~ensemble.listed_left, ensemble.missing_left),
        least_code=np.nextafter(-1, 0),
    )
    if getattr(inputs.compute(inputs.schema.rows[:1]), "dtype", np.dtype(float)).kind in "biu":
        ensemble = ensemble.for_float32()
    link = ("identity", 1.0) if wanted.method == "__call__" else _link(imported)
    return read_ensemble(ensemble, _coded(inputs, model), wanted, *link)


def read_xgboost(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    """An `xgboost.Booster`, or one of XGBoost's scikit-learn classes."""
    booster = booster_of(model)
    if model is not booster and (best := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best) + 1]
    saved = json.loads(booster.save_raw("json"))
    trees = saved["learner"]["gradient_booster"]
    if trees["name"] == "gblinear":
        raise Unreadable("XGBoost's linear booster is not understood")
    trees.get("gbtree", trees)["model"].pop("cats", None)  # Treelite refuses categories' names.
    imported = _treelite().frontend.from_xgboost_json(json.dumps(saved))
    ensemble = Ensemble.from_treelite(imported)
    mark = getattr(model, "missing", np.nan)
    if sparse.issparse(inputs.compute(inputs.schema.rows[:1])):
        if not (pd.isna(mark) or mark == 0):
            raise Unreadable("XGBoost has two marks for a missing value in a sparse matrix")
        ensemble = ensemble.for_float32()
        ensemble.as_missing[:] = [[0], [np.nextafter(0, 1)]]
    else:
        mark = np.float32(np.nan if mark is None else mark).item()
        ensemble.as_missing[:] = [[mark], [np.nextafter(mark, np.inf)]]
        ensemble = ensemble.for_float32()
    return read_ensemble(ensemble, _coded(inputs, model), wanted, *_link(imported))


def read_forest(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    """One of scikit-learn's single trees, or a forest of them."""
    trees = [model] if hasattr(model, "tree_") else model.estimators_
    return read_ensemble(_averaged(trees), inputs, wanted, "identity")


def read_votes(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    """An `AdaBoostClassifier`, in which each tree votes for one of two classes with its weight."""
    trees, weights = model.estimators_, model.estimator_weights_
    if model.n_classes_ != 2 or {*map(known_name, trees)} != {"sklearn.DecisionTreeClassifier"}:
        raise Unreadable("AdaBoost is understood only with trees and two classes")
    ensemble, sizes = _averaged(trees), [each.tree_.node_count for each in trees]
    votes = (2 * ensemble.value.argmax(1) - 1) * np.repeat(weights[: len(trees)], sizes)
    ensemble = replace(ensemble, value=2 * votes[:, None] / weights.sum(), base=np.zeros(1))
    return read_ensemble(ensemble, inputs, wanted, "sigmoid")


def read_boosting(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    """scikit-learn's `GradientBoosting` classes."""
    model = copy.copy(model)
    model.n_estimators = len(model.estimators_)  # It may have stopped early.
    ensemble = Ensemble.from_treelite(_treelite().sklearn.import_model(model)).for_float32()
    scale = 2 if model.loss == "exponential" else 1
    return read_ensemble(ensemble, inputs, wanted, _boosting_link(model), scale)


def read_histogram_boosting(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    """scikit-learn's `HistGradientBoosting` classes, which put coded categories first."""
    if model.is_categorical_ is not None:
        features, schema = inputs.features, inputs.schema
        coded, others = (
            np.flatnonzero(model.is_categorical_).tolist(),
            np.flatnonzero(~model.is_categorical_).tolist(),
        )
        read = [as_levels(features[k], schema, "a categorical split") for k in coded]
        inputs = inputs.then(model._preprocessor.transform, [*read, *(features[k] for k in others)])
        model = copy.copy(model)
        model._preprocessor = None
    ensemble = Ensemble.from_treelite(_treelite().sklearn.import_model(model))
    return read_ensemble(ensemble, inputs, wanted, _boosting_link(model))


def read_ensemble(
    ensemble: Ensemble, inputs: Inputs, wanted: Wanted, link: str, scale: float = 1
) -> Reading:
    """The wanted output of some trees. A column that they read as a category keeps to its rows."""
    if not np.isfinite(ensemble.value).all():
        raise Unreadable("a leaf holds NaN or infinity")
    for feature in np.unique(ensemble.feature[ensemble.categorical]):
        source = inputs.source(feature)
        if source is not None and inputs.schema.columns[source].levels is None:
            inputs.schema.restrict(source)
    return linked(Trees(inputs, ensemble), len(ensemble.base), link, wanted, scale)


def _treelite() -> SimpleNamespace:
    parts = {name: require(f"treelite.{name}", extra="trees") for name in ("frontend", "sklearn")}
    return SimpleNamespace(**parts)


def _averaged(trees: list[Any]) -> Ensemble:
    """The mean of some of scikit-learn's trees. Treelite takes them only as a forest."""
    if not all(map(known_name, trees)):
        raise Unreadable("a tree has a replaced method")
    forest = (RandomForestClassifier if is_classifier(trees[0]) else RandomForestRegressor)()
    shared = ("n_features_in_", "n_outputs_", "n_classes_")
    vars(forest).update({name: getattr(trees[0], name, None) for name in shared})
    forest.estimators_, forest.n_estimators = trees, len(trees)
    ensemble = Ensemble.from_treelite(_treelite().sklearn.import_model(forest))
    # Older Treelite sends every missing value left. It keeps the order of the nodes.
    missing_left = np.concatenate([each.tree_.missing_go_to_left for each in trees])
    return replace(ensemble, missing_left=missing_left.astype(bool)).for_float32()


def _link(imported: Any) -> tuple[str, float]:
    scale = float(imported.get_header_accessor().get_field("sigmoid_alpha")[0])
    name = imported.get_header_accessor().get_field("postprocessor")
    link = _LINKS.get(name, name)
    return link, scale if link == "sigmoid" else 1.0


def _boosting_link(model: Any) -> str:
    if is_classifier(model):
        return "sigmoid" if len(model.classes_) == 2 else "softmax"
    return "exp" if model.loss in ("poisson", "gamma") else "identity"


def _coded(inputs: Inputs, model: Any) -> Inputs:
    """The features with each pandas category as the code that the booster gives it."""
    sample, stored = inputs.compute(inputs.schema.rows[:1]), stored_categories(model)
    dtypes = sample.dtypes if isinstance(sample, pd.DataFrame) else ()
    places = [k for k, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]
    if not places:
        return inputs
    categories = stored or [sample.iloc[:, k].cat.categories for k in places]

    def codes(frame: pd.DataFrame) -> np.ndarray:
        frame = frame.copy()
        for place, names in zip(places, categories, strict=True):
            found = frame.iloc[:, place].cat.set_categories(names).cat.codes
            frame.isetitem(place, found.where(found >= 0))
        return dense(frame)

    features = list(inputs.features)
    for k in places:
        source = inputs.source(k)
        if source is not None and inputs.schema.columns[source].levels is None:
            raise Unreadable(f"{class_name(model)} gets a category that is made from numbers")
        features[k] = features[k].then(Form.DISCRETE)
    return inputs.then(codes, features)


def _without_zero_as_missing(text: str) -> tuple[str, list[int]]:
    """Treelite does not know `zero_as_missing`. The text without it, and the features with it."""
    lines = (re.findall(f"^{key}=(.*)$", text, re.M) for key in ("split_feature", "decision_type"))
    features, kinds = (np.array(" ".join(each).split(), int) for each in lines)
    zero, numerical = kinds & _MISSING_TYPE == _ZERO_IS_MISSING, kinds & 1 == 0
    if np.intersect1d(features[zero & numerical], features[~zero & numerical]).size:
        raise Unreadable("only some of the trees take 0 for a missing value")

    def as_nan(line: re.Match[str]) -> str:
        old = np.array(line[1].split(), int)
        new = old + (old & _MISSING_TYPE == _ZERO_IS_MISSING) * (_NAN_IS_MISSING - _ZERO_IS_MISSING)
        return f"decision_type={' '.join(map(str, new))}"

    if zero.any():
        text = re.sub("^decision_type=(.*)$", as_nan, text, flags=re.M)
    return text, np.unique(features[zero & numerical]).tolist()


def _with_text(booster: Any, text: str) -> Any:
    """An empty booster that hands Treelite `text`, since Treelite takes only boosters and files."""
    shell = object.__new__(type(booster))
    shell.model_to_string = lambda: text
    return shell
