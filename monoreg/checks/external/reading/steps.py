"""Reads scikit-learn's transformers: which column each output comes from, and its form.

Values are never computed here. They come from the transformers themselves.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from monoreg.checks.external import class_name
from monoreg.checks.external.reading.inputs import Feature, Form, unknown
from monoreg.checks.external.schema import Schema

Features = Sequence[Feature]

_FORMS = {
    "sklearn.StandardScaler": Form.AFFINE,
    "sklearn.RobustScaler": Form.AFFINE,
    "sklearn.MinMaxScaler": Form.AFFINE,
    "sklearn.MaxAbsScaler": Form.AFFINE,
    "sklearn.PowerTransformer": Form.MONOTONE,
    "sklearn.QuantileTransformer": Form.MONOTONE,
    "sklearn.Binarizer": Form.MONOTONE,
}
_SELECTORS = (
    "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe RFE RFECV "
    "GenericUnivariateSelect SelectFromModel SequentialFeatureSelector"
)
_METHODS = ("transform", "predict", "predict_proba", "decision_function")
INCREASING = (np.exp, np.expm1, np.exp2, np.cbrt, np.tanh, np.arctan, np.arcsinh)
_INCREASING_WHERE_DEFINED = (np.log, np.log1p, np.log2, np.log10, np.sqrt)


def known_name(model: Any) -> str:
    """The name of a model's class, or "" if a method has been replaced on the object itself."""
    patched = any(name in getattr(model, "__dict__", ()) for name in _METHODS)
    return "" if patched else class_name(model)


def describe(model: Any, label: str = "") -> str:
    """A step as a verdict names it."""
    kind = type(model).__name__ + " with a replaced method" * (not known_name(model))
    return f"the step {label!r} ({kind})" if label else f"the {kind}"


def sized(features: Features, width: int | None) -> Features:
    """`width` features. A step that is not understood gives one, which stands for any number."""
    if width in (None, len(features)):
        return features
    return [unknown(features, "a step with an unexpected number of outputs")] * (width or 0)


def read_step(step: Any, features: Features, schema: Schema, label: str = "") -> Features:
    """The features that `step.transform` makes of `features`."""
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return features
    name = known_name(step)
    features = sized(features, getattr(step, "n_features_in_", None))
    if name in _FORMS:
        form = Form.MONOTONE if getattr(step, "clip", False) else _FORMS[name]
        return [feature.then(form) for feature in features]
    if name in {f"sklearn.{each}" for each in _SELECTORS.split()}:
        return [features[k] for k in step.get_support(indices=True)]
    read = _READERS[name](step, features, schema, label) if name in _READERS else None
    return [unknown(features, describe(step, label))] if read is None else read


def as_levels(feature: Feature, schema: Schema, step: str) -> Feature:
    """A feature that is read as a category. Its column then keeps to the values in the rows."""
    if feature.form in (Form.CONSTANT, Form.UNKNOWN):
        return feature
    if schema.restrict(min(feature.columns)):
        return feature.then(Form.DISCRETE)
    return unknown([feature], f"{step}, on a feature that is not discrete,")


def _pipeline(step: Any, features: Features, schema: Schema, label: str) -> Features:
    for name, each in step.steps:
        features = read_step(each, features, schema, name)
    return features


def _frozen(step: Any, features: Features, schema: Schema, label: str) -> Features:
    return read_step(step.estimator, features, schema, label)


def _column_transformer(step: Any, features: Features, schema: Schema, label: str) -> Features:
    positions = pd.DataFrame(
        [range(len(features))], columns=getattr(step, "feature_names_in_", None)
    )
    read: list[Feature] = []
    for name, each, columns in step.transformers_:
        if width := (place := step.output_indices_[name]).stop - place.start:
            chosen = np.ravel(_safe_indexing(positions, columns, axis=1))
            read += sized(read_step(each, [features[k] for k in chosen], schema, name), width)
    return [feature.then(Form.AFFINE) for feature in read] if step.transformer_weights else read


def _union(step: Any, features: Features, schema: Schema, label: str) -> Features | None:
    parts = [(name, each) for name, each in step.transformer_list if each != "drop"]
    read = [f for name, each in parts for f in read_step(each, features, schema, name)]
    if any(feature.form == Form.UNKNOWN for feature in read):  # Its width is not known.
        return [unknown(read, "")]
    return [feature.then(Form.AFFINE) for feature in read] if step.transformer_weights else read


def _function(step: Any, features: Features, schema: Schema, label: str) -> Features | None:
    if step.func is None:
        return features
    if step.kw_args or step.func not in (*INCREASING, *_INCREASING_WHERE_DEFINED):
        return None

    def after(feature: Feature) -> Feature:
        if step.func in INCREASING or feature.form in (Form.CONSTANT, Form.DISCRETE, Form.UNKNOWN):
            return feature.then(Form.MONOTONE)
        # It must give no NaN, which a later imputer would move out of order.
        if feature.form == Form.SAME and not np.isnan(
            step.func(schema.columns[min(feature.columns)].low)
        ):
            return feature.then(Form.MONOTONE)
        return unknown([feature], describe(step, label))

    return list(map(after, features))


def _imputer(step: Any, features: Features, schema: Schema, label: str) -> Features:
    marked = [
        filled_in(each, step.missing_values, schema, describe(step, label)) for each in features
    ]
    # A column that had no value to learn from is dropped.
    kept = step.keep_empty_features | ~pd.isna(step.statistics_)
    read = [feature for feature, keep in zip(marked, kept, strict=True) if keep]
    return [
        *read,
        *(_indicator(step.indicator_, features, schema, label) if step.indicator_ else ()),
    ]


def _indicator(step: Any, features: Features, schema: Schema, label: str) -> Features:
    name = describe(step, label)
    marked = [filled_in(features[k], step.missing_values, schema, name) for k in step.features_]
    return [_constant(each) if each.form <= Form.MONOTONE else each for each in marked]


def filled_in(feature: Feature, mark: Any, schema: Schema, step: str) -> Feature:
    """A feature after its cells that equal `mark` have been filled in."""
    if feature.form == Form.UNKNOWN or pd.isna(mark):
        return feature
    if schema.columns[min(feature.columns)].levels is not None:
        return feature.then(Form.DISCRETE)
    if feature.form != Form.SAME or isinstance(mark, str):
        return unknown([feature], step)
    return replace(feature, form=Form.AFFINE, breaks=(mark, np.nextafter(mark, np.inf)))


def _constant(feature: Feature) -> Feature:
    return replace(feature, form=Form.CONSTANT)


def _encoder(step: Any, features: Features, schema: Schema, label: str) -> Features:
    """An encoder with the same number of outputs for each input."""
    if class_name(step) == "sklearn.OrdinalEncoder" and not isinstance(step.categories, str):
        for feature, categories in zip(features, step.categories_, strict=True):
            if feature.form == Form.SAME:
                schema.order(min(feature.columns), list(categories))
    width = len(step.classes_) if getattr(step, "target_type_", "") == "multiclass" else 1
    read = [as_levels(feature, schema, describe(step, label)) for feature in features]
    return [feature for feature in read for _ in range(width)]


def _one_hot(step: Any, features: Features, schema: Schema, label: str) -> Features:
    read: list[Feature] = []
    for k, feature in enumerate(features):
        rare = getattr(step, "infrequent_categories_", [None] * len(features))[k]
        dropped = step.drop_idx_ is not None and step.drop_idx_[k] is not None
        width = len(step.categories_[k]) - (0 if rare is None else len(rare) - 1) - dropped
        read += [as_levels(feature, schema, describe(step, label))] * width
    return read


def _bins(step: Any, features: Features, schema: Schema, label: str) -> Features:
    read: list[Feature] = []
    for feature, edges in zip(features, step.bin_edges_, strict=True):
        if feature.form == Form.SAME and step.dtype is None:
            feature = replace(_constant(feature), breaks=tuple(edges[1:-1].tolist()))
        elif step.encode == "ordinal":
            feature = feature.then(Form.MONOTONE)
        elif feature.form not in (Form.CONSTANT, Form.DISCRETE):
            feature = unknown([feature], describe(step, label))
        read += [feature] * (1 if step.encode == "ordinal" else len(edges) - 1)
    return read


_READERS: dict[str, Callable[[Any, Features, Schema, str], Features | None]] = {
    "sklearn.Pipeline": _pipeline,
    "sklearn.FrozenEstimator": _frozen,
    "sklearn.ColumnTransformer": _column_transformer,
    "sklearn.FeatureUnion": _union,
    "sklearn.FunctionTransformer": _function,
    "sklearn.SimpleImputer": _imputer,
    "sklearn.MissingIndicator": _indicator,
    "sklearn.OrdinalEncoder": _encoder,
    "sklearn.TargetEncoder": _encoder,
    "sklearn.OneHotEncoder": _one_hot,
    "sklearn.KBinsDiscretizer": _bins,
}
