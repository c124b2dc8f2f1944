"""scikit-learn's estimators that are made of other estimators."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from monoreg.frontends.registry import (
    Call,
    Model,
    describe_member,
    describe_model,
    frontend,
    known_name,
    model_name,
    require_known,
)
from monoreg.frontends.scikit.linear import LINEAR_MODELS, weights_of, with_linear_link
from monoreg.frontends.scikit.steps import INCREASING, describe_step
from monoreg.ir.features import Features, NotUnderstood, Rows, dense
from monoreg.ir.links import class_probabilities, mean, on_arrays, scaled, selected
from monoreg.ir.terms import Affine, Link, Stack, Term

# The attribute that holds the one estimator to which each of these hands its calls.
_DELEGATES = {
    **dict.fromkeys(("GridSearchCV", "RandomizedSearchCV"), "best_estimator_"),
    **dict.fromkeys(("HalvingGridSearchCV", "HalvingRandomSearchCV"), "best_estimator_"),
    **dict.fromkeys(("TunedThresholdClassifierCV", "FixedThresholdClassifier"), "estimator_"),
    "RANSACRegressor": "estimator_",
    "FrozenEstimator": "estimator",
}
_TARGET_SCALERS = ("sklearn.StandardScaler", "sklearn.RobustScaler", "sklearn.MinMaxScaler")


@frontend("sklearn", "Pipeline")
def _pipeline(model: Model, call: Call) -> Term:
    *steps, (label, last) = model.steps
    features = call.features
    for name, step in steps:
        features = describe_step(step, features, name)
    return describe_model(last, Call(features, call.method, label))


@frontend("sklearn", *_DELEGATES)
def _delegating(model: Model, call: Call) -> Term:
    return describe_model(getattr(model, _DELEGATES[type(model).__name__]), call)


@frontend("sklearn", "MultiOutputRegressor")
def _one_for_each_output(model: Model, call: Call) -> Term:
    return Stack([describe_model(each, replace(call, label="")) for each in model.estimators_])


@frontend("sklearn", "CalibratedClassifierCV")
def _calibrated(model: Model, call: Call) -> Term:
    require_known("the calibration", [model.method], ("sigmoid", "isotonic"))
    if len(model.classes_) != 2:
        raise NotUnderstood("calibration is understood only with two classes")
    folds = [
        _calibrated_fold(fold, model.method, call.features)
        for fold in model.calibrated_classifiers_
    ]
    return class_probabilities(mean(folds))


def _calibrated_fold(fold: Model, method: str, features: Features) -> Term:
    if hasattr(fold.estimator, "decision_function"):
        score = describe_member(fold.estimator, Call(features, "decision_function"))
    else:
        score = selected(describe_member(fold.estimator, Call(features, "predict_proba")), [1])
    (curve,) = fold.calibrators
    rises = curve.a_ <= 0 if method == "sigmoid" else curve.increasing_
    sign = 1 if rises else -1
    return Link(scaled(score, sign), method, on_arrays(lambda x: curve.predict(sign * x[:, 0])))


@frontend("sklearn", "Voting*")
def _voting(model: Model, call: Call) -> Term:
    kept = [k for k, (_, each) in enumerate(model.estimators) if each != "drop"]
    members = [
        describe_member(member, replace(call, label=model.estimators[k][0]))
        for k, member in zip(kept, model.estimators_, strict=True)
    ]
    return mean(members, None if model.weights is None else np.take(model.weights, kept))


@frontend("sklearn", "Stacking*")
def _stacking(model: Model, call: Call) -> Term:
    last = model.final_estimator_
    if model.passthrough or known_name(last).removeprefix("sklearn.") not in LINEAR_MODELS:
        raise NotUnderstood("stacking is understood only by a linear model, without passthrough")
    labels = [label for label, each in model.estimators if each != "drop"]
    members = []
    for member, method, label in zip(model.estimators_, model.stack_method_, labels, strict=True):
        term = describe_member(member, Call(call.features, method, label))
        # Of two probabilities, scikit-learn passes on only the second.
        is_pair = method == "predict_proba" and term.width == 2
        members.append(selected(term, [1]) if is_pair else term)
    return with_linear_link(Affine(Stack(members), *weights_of(last)), last, call.method)


@frontend("sklearn", "Bagging*")
def _bagging(model: Model, call: Call) -> Term:
    def described(member: Model, columns: np.ndarray) -> Term:
        same_classes = len(getattr(member, "classes_", ())) == len(getattr(model, "classes_", ()))
        if not (same_classes and hasattr(member, call.method)):
            raise NotUnderstood(f"a member of {model_name(model)} does not score every class")

        def chosen(rows: Rows) -> Rows:
            matrix = rows.tocsr() if call.features.is_sparse else np.asarray(rows)
            return matrix[:, columns]

        features = call.features.then(chosen, [call.features[k] for k in columns])
        return describe_member(member, Call(features, call.method))

    return mean(list(map(described, model.estimators_, model.estimators_features_)))


@frontend("sklearn", "AdaBoostRegressor")
def _weighted_median(model: Model, call: Call) -> Term:
    members = Stack([describe_member(each, call) for each in model.estimators_])
    weights = torch.tensor(model.estimator_weights_[: members.width], device="cpu")

    def median(predictions: Tensor) -> Tensor:
        ascending, order = predictions.sort(1)
        below = weights[order].cumsum(1)
        middle = (below >= below[:, -1:] / 2).int().argmax(1, keepdim=True)
        return ascending.gather(1, middle)

    return Link(members, "median", median, "joint", 1)


@frontend("sklearn", "TransformedTargetRegressor")
def _transformed_target(model: Model, call: Call) -> Term:
    step, name = model.transformer_, known_name(model.transformer_)
    is_increasing = name == "sklearn.FunctionTransformer" and (
        step.inverse_func in (None, *INCREASING) and not step.inv_kw_args
    )
    if not (is_increasing or name in _TARGET_SCALERS):
        raise NotUnderstood(f"the inverse of the target's {type(step).__name__} is not understood")
    inverse = on_arrays(lambda scores: dense(step.inverse_transform(scores)))
    return Link(describe_member(model.regressor_, call), "inverse transform", inverse)
