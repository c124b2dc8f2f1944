"""scikit-learn's linear models and multi-layer perceptrons."""

import numpy as np
from sklearn.base import is_classifier
from torch import nn

from monoreg.frontends.registry import Call, Model, frontend, require_known
from monoreg.ir.features import dense
from monoreg.ir.links import class_probabilities, linked
from monoreg.ir.parts import LinearPart, ModulePart, dense_layer
from monoreg.ir.terms import Term

_GENERALISED = ("PoissonRegressor", "GammaRegressor", "TweedieRegressor")
_PLAIN = (
    "LinearRegression Ridge RidgeCV RidgeClassifier RidgeClassifierCV Lasso LassoCV LassoLars "
    "LassoLarsCV LassoLarsIC Lars LarsCV ElasticNet ElasticNetCV MultiTaskLasso MultiTaskLassoCV "
    "MultiTaskElasticNet MultiTaskElasticNetCV OrthogonalMatchingPursuit "
    "OrthogonalMatchingPursuitCV BayesianRidge ARDRegression HuberRegressor QuantileRegressor "
    "TheilSenRegressor LogisticRegression LogisticRegressionCV Perceptron SGDRegressor "
    "SGDClassifier PassiveAggressiveRegressor PassiveAggressiveClassifier LinearSVC LinearSVR "
    "LinearDiscriminantAnalysis"
)
LINEAR_MODELS = (*_PLAIN.split(), *_GENERALISED)

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}
_OUTPUT_LINKS = {"identity": "identity", "logistic": "sigmoid", "softmax": "softmax", "exp": "exp"}


@frontend("sklearn", *LINEAR_MODELS)
def _linear(model: Model, call: Call) -> Term:
    return with_linear_link(LinearPart(call.features, *weights_of(model)), model, call.method)


def weights_of(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """A linear model's coefficients (features, scores) and intercepts."""
    coefficients = model.coef_ if model.coef_.ndim == 2 else model.coef_[None]
    return dense(coefficients).T, np.ravel(model.intercept_).astype(float)


def with_linear_link(scores: Term, model: Model, method: str) -> Term:
    """What a linear model's `method` makes of its scores."""
    if method == "decision_function":
        return scores
    if is_classifier(model):
        if getattr(model, "loss", "") == "modified_huber":
            return class_probabilities(linked(scores, "modified huber"))
        return class_probabilities(linked(scores, "sigmoid" if scores.width == 1 else "softmax"))
    if type(model).__name__ not in _GENERALISED:
        return scores
    link = getattr(model, "link", "log")
    require_known("scikit-learn's link", [link], ("auto", "identity", "log"))
    is_log = link == "log" or (link == "auto" and model.power > 0)
    return linked(scores, "exp" if is_log else "identity")


@frontend("sklearn", "MLP*")
def _perceptron(model: Model, call: Call) -> Term:
    require_known("scikit-learn's activation", [model.activation], _ACTIVATIONS)
    require_known("scikit-learn's activation", [model.out_activation_], _OUTPUT_LINKS)
    layers: list[nn.Module] = []
    for weight, bias in zip(model.coefs_, model.intercepts_, strict=True):
        layers += [dense_layer(weight, bias), _ACTIVATIONS[model.activation]()]
    scores = ModulePart(call.features, nn.Sequential(*layers[:-1]), model.n_outputs_)
    predictions = linked(scores, _OUTPUT_LINKS[model.out_activation_])
    return class_probabilities(predictions) if call.method == "predict_proba" else predictions
