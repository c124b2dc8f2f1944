"""scikit-learn's trees, forests and boosting."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import is_classifier

from monoreg.frontends.registry import Call, Model, frontend, known_name, model_name, require_known
from monoreg.ir.features import Features, NotUnderstood, dense
from monoreg.ir.links import class_probabilities, linked, scaled
from monoreg.ir.parts import TreePart
from monoreg.ir.terms import Term
from monoreg.ir.trees import Ensemble, Tree, at_most, in_score

_NODE_FIELDS = (
    "left_child right_child feature threshold impurity n_node_samples weighted_n_node_samples "
    "missing_go_to_left left_cat_bitset split_kind"
)
_HISTOGRAM_NODE_FIELDS = (
    "value count feature_idx num_threshold missing_go_to_left left right gain depth is_leaf "
    "bin_threshold is_categorical bitset_idx"
)
_TREES = [f"sklearn.{a}Tree{b}" for a in ("Decision", "Extra") for b in ("Regressor", "Classifier")]
_LINKS = {
    **dict.fromkeys(("squared_error", "absolute_error", "huber", "quantile"), "identity"),
    **dict.fromkeys(("poisson", "gamma"), "exp"),
    **dict.fromkeys(("log_loss", "exponential"), "sigmoid"),
}


@frontend("sklearn", "DecisionTree*", "ExtraTree*", "RandomForest*", "ExtraTrees*")
def _forest(model: Model, call: Call) -> Term:
    _require_no_categories(model)
    members = [model] if hasattr(model, "tree_") else model.estimators_
    trees = [replace(_tree(each), source_scale=1 / len(members)) for each in members]
    return _part(trees, 0.0, call.features, model)


@frontend("sklearn", "AdaBoostClassifier")
def _votes(model: Model, call: Call) -> Term:
    """Each tree votes for one of two classes, with its weight."""
    if model.n_classes_ != 2:
        raise NotUnderstood("AdaBoost is understood only with two classes")
    trees, total = [], model.estimator_weights_.sum()
    for member, weight in zip(model.estimators_, model.estimator_weights_, strict=False):
        tree = _tree(member)
        votes = 2.0 * tree.value.argmax(1)[:, None] - 1
        trees.append(replace(tree, value=votes, source_scale=2 * weight / total))
    scores = _part(trees, 0.0, call.features, model)
    if call.method == "decision_function":
        return scores
    return class_probabilities(linked(scores, "sigmoid"))


@frontend("sklearn", "GradientBoosting*")
def _boosting(model: Model, call: Call) -> Term:
    _require_no_categories(model)
    if model.init not in (None, "zero"):
        raise NotUnderstood(f"the `init` of {model_name(model)} is not understood")
    width, trees = model.estimators_.shape[1], []
    for (_, score), member in np.ndenumerate(model.estimators_):
        tree = _tree(member)
        value = in_score(tree.value[:, 0], score, width)
        trees.append(replace(tree, value=value, source_scale=model.learning_rate))
    without_base = _part(trees, 0.0, call.features, model)
    # The starting score is a constant, so one row shows it.
    example = call.features.example
    raw = (model.decision_function if is_classifier(model) else model.predict)(example)
    base = np.ravel(raw[0]) - without_base.scores(dense(example)[:1])[0]
    part = replace(without_base, ensemble=replace(without_base.ensemble, base=base))
    return _with_link(part, model, call.method)


@frontend("sklearn", "HistGradientBoosting*")
def _histogram_boosting(model: Model, call: Call) -> Term:
    features, width = call.features, model.n_trees_per_iteration_
    if model.is_categorical_ is not None:
        features = _with_coded_categories(model, features)
    trees = [
        _histogram_tree(predictor, score, width)
        for predictors in model._predictors
        for score, predictor in enumerate(predictors)
    ]
    ensemble = Ensemble.from_trees(trees, np.ravel(model._baseline_prediction), len(features))
    return _with_link(TreePart(features, ensemble, model), model, call.method)


def _part(trees: Sequence[Tree], base: float, features: Features, source: Model) -> TreePart:
    ensemble = Ensemble.from_trees(trees, base, len(features))
    return TreePart(features, ensemble.for_float32(), source)


def _require_no_categories(model: Model) -> None:
    if getattr(model, "is_categorical_", None) is not None:
        raise NotUnderstood(f"the categorical splits of {model_name(model)} are not understood")


def _tree(model: Model) -> Tree:
    if known_name(model) not in _TREES:
        raise NotUnderstood(f"{model_name(model)} is not understood as a member")
    _require_no_categories(model)
    nodes = model.tree_.__getstate__()["nodes"]
    require_known("scikit-learn's field of a node", nodes.dtype.names, _NODE_FIELDS.split())
    if "split_kind" in nodes.dtype.names:  # Since 1.10. Kind 0 compares with a threshold.
        require_known("the kind of split", nodes["split_kind"][nodes["left_child"] >= 0], [0])
    return Tree(
        left=nodes["left_child"],
        right=nodes["right_child"],
        feature=nodes["feature"],
        cut=at_most(nodes["threshold"]),
        missing_left=nodes["missing_go_to_left"],
        value=model.tree_.value.reshape(len(nodes), -1),
    )


def _histogram_tree(predictor: Model, score: int, width: int) -> Tree:
    nodes = predictor.nodes
    known = _HISTOGRAM_NODE_FIELDS.split()
    require_known("scikit-learn's field of a node", nodes.dtype.names, known)
    categories = {}
    for node in np.flatnonzero(nodes["is_categorical"]).tolist():
        words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]].astype("<u4")
        categories[node] = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
    return Tree(
        left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(int)),
        right=nodes["right"].astype(int),
        feature=nodes["feature_idx"],
        cut=at_most(nodes["num_threshold"]),
        missing_left=nodes["missing_go_to_left"],
        value=in_score(nodes["value"], score, width),
        categories=categories,
    )


def _with_coded_categories(model: Model, given: Features) -> Features:
    """The features as the trees get them: coded, and in some versions with the categories first."""
    categorical = np.flatnonzero(model.is_categorical_).tolist()
    encoder = model._preprocessor.transformers_[0][1]
    described, facts = list(given.described), []
    for position, known in zip(categorical, encoder.categories_, strict=True):
        described[position], stated = given.as_categories(position, known, "a categorical split")
        facts += stated
    if hasattr(model, "_is_categorical_remapped"):
        described = [described[k] for k in np.argsort(~model.is_categorical_, kind="stable")]
    return given.then(lambda rows: model._preprocess_X(rows, reset=False), described, facts)


def _with_link(scores: Term, model: Model, method: str) -> Term:
    require_known("scikit-learn's loss", [model.loss], _LINKS)
    if method == "decision_function":
        return scores
    if model.loss == "exponential":
        scores = scaled(scores, 2)
    predictions = linked(scores, "softmax" if scores.width > 1 else _LINKS[model.loss])
    return class_probabilities(predictions) if method == "predict_proba" else predictions
