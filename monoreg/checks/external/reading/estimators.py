"""Reads a fitted estimator down to its final models. Only these exact classes are understood."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from torch import nn

from monoreg.checks.external import class_name
from monoreg.checks.external.deciding.linear import Linear
from monoreg.checks.external.deciding.networks import Network, dense_layer
from monoreg.checks.external.deciding.own import Own
from monoreg.checks.external.reading import ensembles
from monoreg.checks.external.reading.inputs import Form, Inputs, Unreadable, dense
from monoreg.checks.external.reading.onnx_outputs import read_onnx
from monoreg.checks.external.reading.outputs import (
    Reading,
    Wanted,
    compare,
    linked,
    signed_parts,
    weighted,
)
from monoreg.checks.external.reading.steps import (
    INCREASING,
    as_levels,
    describe,
    known_name,
    read_step,
    sized,
)
from monoreg.checks.external.scorer import Scorer
from monoreg.encoding.columns import Number, Ordered

Reader = Callable[[Any, Inputs, Wanted], Reading]

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}
_GLMS = ("PoissonRegressor", "GammaRegressor", "TweedieRegressor")
_LINEAR = ("sklearn.LinearSVC", "sklearn.LinearSVR", "sklearn.LinearDiscriminantAnalysis")


def read_estimator(model: Any, inputs: Inputs, wanted: Wanted, label: str = "") -> Reading:
    """The reading of one of a model's outputs. Raises `Unreadable`."""
    name = known_name(model)
    reader = _linear if _is_linear(model) else _READERS.get(name)
    if reader is None:
        raise Unreadable(f"{describe(model, label)} is not understood")
    if wanted.method == "predict" and hasattr(model, "classes_"):
        raise Unreadable(f"{describe(model, label)} gives labels, not scores")
    width = model.num_feature() if name == "lightgbm.Booster" else None
    width = model.num_features() if name == "xgboost.Booster" else width
    features = sized(inputs.features, width or getattr(model, "n_features_in_", None))
    return reader(model, Inputs(inputs.schema, features, inputs.compute), wanted)


def note_categories(scorer: Scorer) -> None:
    """Keeps the columns that the model encodes to their levels, as far as it can be read."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        read_estimator(scorer.model, Inputs.raw(scorer.schema), Wanted(scorer.method, 0))


def _is_linear(model: Any) -> bool:
    name, is_plain = known_name(model), type(model).__module__.startswith("sklearn.linear_model")
    return bool(name) and (is_plain or name in _LINEAR) and hasattr(model, "coef_")


def _pipeline(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    *steps, (label, last) = model.steps
    for name, step in steps:
        if step not in (None, "passthrough"):
            features = read_step(step, inputs.features, inputs.schema, name)
            inputs = inputs.then(step.transform, features)
    return read_estimator(last, inputs, wanted, label)


def _inner(attribute: str) -> Reader:
    """For a wrapper that hands its calls to one estimator."""
    return lambda model, inputs, wanted: read_estimator(getattr(model, attribute), inputs, wanted)


def _member(model: Any, inputs: Inputs, wanted: Wanted, label: str = "") -> Reading:
    """A model inside another. It is compared by itself, since what follows can magnify rounding."""
    reading = read_estimator(model, inputs, wanted, label)

    def value(rows: np.ndarray) -> np.ndarray:
        own = np.reshape(getattr(model, wanted.method)(inputs.compute(rows)), (len(rows), -1))
        compare(reading.value(rows), own[:, wanted.column])
        return own[:, wanted.column]

    return Reading(reading.parts, value)


def _linear(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    coefficients = np.atleast_2d(dense(model.coef_)).T
    link, width = "identity", coefficients.shape[1]
    if is_classifier(model):
        link = "sigmoid" if width == 1 else "softmax"
        link = "modified_huber" if getattr(model, "loss", "") == "modified_huber" else link
    elif type(model).__name__ in _GLMS:
        chosen = getattr(model, "link", "log")
        link = "exp" if chosen == "log" or (chosen == "auto" and model.power > 0) else link
    final = Linear(inputs, coefficients, np.asarray(model.intercept_, float))
    return linked(final, width, link, wanted)


def _mlp(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    layers: list[nn.Module] = []
    for weight, bias in zip(model.coefs_, model.intercepts_, strict=True):
        layers += [dense_layer(weight, bias), _ACTIVATIONS[model.activation]()]
    link = "sigmoid" if model.out_activation_ == "logistic" else model.out_activation_
    return linked(Network(inputs, layers[:-1]), model.n_outputs_, link, wanted)


def _calibrated(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    if len(model.classes_) != 2 or model.method not in ("sigmoid", "isotonic"):
        raise Unreadable("only sigmoid or isotonic calibration of two classes is understood")
    folds = []
    for fold in model.calibrated_classifiers_:
        has_margin, (curve,) = hasattr(fold.estimator, "decision_function"), fold.calibrators
        inner = Wanted("decision_function", 0) if has_margin else Wanted("predict_proba", 1)
        direction = -curve.a_ if model.method == "sigmoid" else 1 if curve.increasing_ else -1
        folds.append(_member(fold.estimator, inputs, inner).then(curve.predict, direction))
    return weighted(folds) if wanted.column else weighted(folds).complement()


def _voting(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    kept = [k for k, (_, each) in enumerate(model.estimators) if each != "drop"]
    members = [
        _member(member, inputs, wanted, model.estimators[k][0])
        for k, member in zip(kept, model.estimators_, strict=True)
    ]
    return weighted(members, None if model.weights is None else np.take(model.weights, kept))


def _stacking(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    last = model.final_estimator_
    if model.passthrough or not _is_linear(last) or np.size(last.coef_) != len(model.estimators_):
        raise Unreadable("only stacking by a linear model, of one score a member, is understood")
    labels = [label for label, each in model.estimators if each != "drop"]
    members = [
        _member(member, inputs, Wanted(method, int(method == "predict_proba")), label)
        for member, method, label in zip(
            model.estimators_, model.stack_method_, labels, strict=True
        )
    ]
    signs = np.ravel(last.coef_) * (-1 if wanted == ("predict_proba", 0) else 1)

    def value(rows: np.ndarray) -> np.ndarray:
        scores = np.column_stack([member.value(rows) for member in members])
        return np.reshape(getattr(last, wanted.method)(scores), (len(rows), -1))[:, wanted.column]

    return Reading(signed_parts(members, signs), value)


def _bagging(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    def on(member: Any, columns: np.ndarray) -> Reading:
        if len(getattr(member, "classes_", ())) != len(getattr(model, "classes_", ())):
            raise Unreadable(f"a member of {describe(model)} has not seen every class")
        chosen = inputs.then(lambda x: dense(x)[:, columns], [inputs.features[k] for k in columns])
        return _member(member, chosen, wanted)

    return weighted(list(map(on, model.estimators_, model.estimators_features_)))


def _median(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    """A weighted median never falls if none of its members does."""
    members = weighted([_member(each, inputs, wanted) for each in model.estimators_])

    def value(rows: np.ndarray) -> np.ndarray:
        members.value(rows)  # Compares each member with its reading.
        return model.predict(inputs.compute(rows))

    return Reading(members.parts, value)


def _transformed_target(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    step, reading = model.transformer_, _member(model.regressor_, inputs, wanted)
    name, inverse = class_name(step), getattr(step, "inverse_func", None)
    function = name == "sklearn.FunctionTransformer" and inverse in (None, *INCREASING)
    scaler = name.removeprefix("sklearn.") in ("StandardScaler", "RobustScaler", "MinMaxScaler")
    if not known_name(step) or not (function or scaler) or step.n_features_in_ != 1:
        raise Unreadable(f"the inverse of the target's {type(step).__name__} is not understood")

    def restored(scores: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return dense(step.inverse_transform(scores[:, None]))[:, 0]

    return reading.then(restored)


def _boosted_trees(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    rounded = inputs.then(lambda x: dense(x).astype(np.float32), inputs.features)
    return ensembles.read_lightgbm(model.booster, rounded, wanted)


def _own(model: Any, inputs: Inputs, wanted: Wanted) -> Reading:
    if len(model.fitted_.output_names) > 1 or wanted.method == "decision_function":
        raise Unreadable(f"{describe(model)} is read only for its one `response`")
    features, schema = [], inputs.schema
    for feature, column in zip(inputs.features, model.encoding_.columns, strict=True):
        if isinstance(column, Ordered) and feature.form == Form.SAME:
            schema.order(min(feature.columns), list(column.levels))
        is_number = isinstance(column, Number)
        features.append(feature if is_number else as_levels(feature, schema, describe(model)))
    final = Own(inputs.then(model.fitted_.read, features), model)
    reading = linked(final, 1, "identity", Wanted("predict", 0))
    negative = is_classifier(model) and model.classes_[wanted.column] != model.positive_class_
    return reading.complement() if negative else reading


def _named(package: str, reader: Reader, *names: str) -> dict[str, Reader]:
    """A reader for some classes. A name that ends in * has a regressor and a classifier."""
    ends = ("Regressor", "Classifier")
    return {f"{package}.{name.replace('*', end)}": reader for name in names for end in ends}


_FORESTS = ("DecisionTree*", "ExtraTree*", "RandomForest*", "ExtraTrees*")
_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
_THRESHOLDS = ("TunedThresholdClassifierCV", "FixedThresholdClassifier")
_READERS = {
    **_named("lightgbm", ensembles.read_lightgbm, "Booster", "LGBM*", "LGBMRanker"),
    **_named("xgboost", ensembles.read_xgboost, "Booster", "XGB*", "XGBRF*", "XGBRanker"),
    **_named("sklearn", ensembles.read_forest, *_FORESTS),
    **_named("sklearn", ensembles.read_boosting, "GradientBoosting*"),
    **_named("sklearn", ensembles.read_histogram_boosting, "HistGradientBoosting*"),
    **_named("sklearn", _mlp, "MLP*"),
    **_named("sklearn", _voting, "Voting*"),
    **_named("sklearn", _stacking, "Stacking*"),
    **_named("sklearn", _bagging, "Bagging*"),
    **_named("sklearn", _inner("best_estimator_"), *_SEARCHES),
    **_named("sklearn", _inner("estimator_"), *_THRESHOLDS),
    "sklearn.FrozenEstimator": _inner("estimator"),
    "sklearn.AdaBoostClassifier": ensembles.read_votes,
    "sklearn.AdaBoostRegressor": _median,
    "sklearn.Pipeline": _pipeline,
    "sklearn.CalibratedClassifierCV": _calibrated,
    "sklearn.TransformedTargetRegressor": _transformed_target,
    **_named("monoreg", _own, "Monotone*"),
    **_named("monoreg", read_onnx, "OnnxModel", "OnnxClassifier"),
    "monoreg.BoostedTrees": _boosted_trees,
}
