"""scikit-learn's transformers: which columns each output comes from, and its form.

No value is computed here. Values come from the transformers themselves.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from monoreg.frontends.registry import Model, known_name, model_name
from monoreg.frontends.scikit.tracing import trace_columns
from monoreg.ir.features import ColumnFact, DescribedFeature, FeatureForm, Features, opaque

INCREASING = (np.exp, np.expm1, np.exp2, np.cbrt, np.tanh, np.arctan, np.arcsinh)
# These increase from the given number on. Below it they give NaN, which an imputer may fill in.
_INCREASING_FROM = {np.log: 0.0, np.log2: 0.0, np.log10: 0.0, np.sqrt: 0.0, np.log1p: -1.0}
_SELECTORS = (
    "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe RFE RFECV "
    "GenericUnivariateSelect SelectFromModel SequentialFeatureSelector"
)


class _Outputs:
    """The features that one step makes of `given`, as they are found."""

    def __init__(self, given: Features, name: str) -> None:
        self.given, self.name = given, name
        self.described: list[DescribedFeature] = []
        self.facts: list[ColumnFact] = []

    def add(
        self, index: int, form: FeatureForm, cut_at: Iterable[float] = (), times: int = 1
    ) -> None:
        """Outputs that have `form` in one input, between the points at which it is `cut_at`."""
        points = list(cut_at)
        if self.given.is_sparse and form != FeatureForm.AFFINE:
            points.append(0.0)  # The step may leave the zeros of a sparse matrix as they are.
        cut = self.given.cut_at(index, points) if points else None
        self.described += [self.given[index].after(form, self.name, cut)] * times

    def add_each(self, form: FeatureForm, cut_at: Sequence[float] = ()) -> None:
        """One output for each input."""
        for index in range(len(self.given)):
            self.add(index, form, cut_at)

    def add_lookups(self, index: int, categories: Iterable[Any], times: int = 1) -> None:
        """Outputs that depend only on which of some categories one input is."""
        feature, facts = self.given.as_categories(index, categories, self.name)
        self.described += [feature] * times
        self.facts += facts

    def add_branch(self, branch: Features, weight: float | None) -> None:
        """The outputs of a transformer within this one."""
        for feature in branch.described:
            self.described.append(
                feature if weight is None else feature.after(FeatureForm.AFFINE, "")
            )
        self.facts += branch.facts[len(self.given.facts) :]


_Rule = Callable[[Model, _Outputs], None]
_RULES: dict[str, _Rule] = {}


def _rule(*class_names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        _RULES.update({f"sklearn.{name}": function for name in class_names})
        return function

    return register


def describe_step(step: Model, given: Features, label: str = "") -> Features:
    """The features that `step.transform` makes of `given`. Those not understood are opaque."""
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return given
    name, outputs = known_name(step), _Outputs(given, model_name(step, label))
    if name in _RULES:
        _RULES[name](step, outputs)
    elif not name.startswith("sklearn."):
        outputs.described = trace_columns(copy.copy(step).transform, given, outputs.name)
    result = given.then(step.transform, outputs.described, outputs.facts)
    shape = np.shape(result.example)
    width = shape[1] if len(shape) > 1 else 1
    if len(result) != width:
        return replace(result, described=[opaque(given.described, outputs.name)] * width)
    return result


@_rule("Pipeline")
def _pipeline(step: Model, outputs: _Outputs) -> None:
    features = outputs.given
    for name, each in step.steps:
        features = describe_step(each, features, name)
    outputs.add_branch(features, None)


@_rule("FrozenEstimator")
def _frozen(step: Model, outputs: _Outputs) -> None:
    outputs.add_branch(describe_step(step.estimator, outputs.given), None)


@_rule("ColumnTransformer")
def _column_transformer(step: Model, outputs: _Outputs) -> None:
    given = outputs.given
    labels = getattr(given.example, "columns", None)
    positions = pd.DataFrame([range(len(given))], columns=labels)
    for name, each, columns in step.transformers_:
        place = step.output_indices_[name]
        if place.start < place.stop:
            chosen = [given[k] for k in np.ravel(_safe_indexing(positions, columns, axis=1))]
            branch = given.then(partial(_safe_indexing, indices=columns, axis=1), chosen)
            weight = (step.transformer_weights or {}).get(name)
            outputs.add_branch(describe_step(each, branch, name), weight)


@_rule("FeatureUnion")
def _union(step: Model, outputs: _Outputs) -> None:
    for name, each in step.transformer_list:
        if each != "drop":
            weight = (step.transformer_weights or {}).get(name)
            outputs.add_branch(describe_step(each, outputs.given, name), weight)


@_rule("StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler")
def _scaler(step: Model, outputs: _Outputs) -> None:
    outputs.add_each(FeatureForm.MONOTONE if getattr(step, "clip", False) else FeatureForm.AFFINE)


@_rule("PowerTransformer", "QuantileTransformer", "Binarizer")
def _monotone(step: Model, outputs: _Outputs) -> None:
    outputs.add_each(FeatureForm.MONOTONE)


@_rule(*_SELECTORS.split())
def _selector(step: Model, outputs: _Outputs) -> None:
    outputs.described = [outputs.given[k] for k in step.get_support(indices=True)]


@_rule("FunctionTransformer")
def _function(step: Model, outputs: _Outputs) -> None:
    function, given = step.func, outputs.given
    if function is None:
        outputs.described = list(given.described)
    elif function in INCREASING and not step.kw_args:
        outputs.add_each(FeatureForm.MONOTONE)
    elif function in tuple(_INCREASING_FROM) and not step.kw_args:
        outputs.add_each(FeatureForm.MONOTONE, [_INCREASING_FROM[function]])
    else:
        given = given.then(np.asarray) if step.validate and not given.is_sparse else given
        traced = partial(function, **step.kw_args or {})
        outputs.described = trace_columns(traced, given, outputs.name)


def _marks(step: Model) -> list[float]:
    """The number that an imputer takes for a missing value, if it is one."""
    mark = step.missing_values
    return [] if pd.isna(mark) or isinstance(mark, str) else [mark]


@_rule("SimpleImputer")
def _imputer(step: Model, outputs: _Outputs) -> None:
    # A column that had no value to learn from is dropped.
    for index in np.flatnonzero(step.keep_empty_features | ~pd.isna(step.statistics_)).tolist():
        outputs.add(index, FeatureForm.AFFINE, _marks(step))
        outputs.described[-1] = replace(outputs.described[-1], is_raw=outputs.given[index].is_raw)
    if step.indicator_ is not None:
        _indicator(step.indicator_, outputs)


@_rule("MissingIndicator")
def _indicator(step: Model, outputs: _Outputs) -> None:
    for index in step.features_:
        outputs.add(index, FeatureForm.CONSTANT, _marks(step))


@_rule("OrdinalEncoder")
def _ordinal_encoder(step: Model, outputs: _Outputs) -> None:
    for index, categories in enumerate(step.categories_):
        outputs.add_lookups(index, categories)
        feature = outputs.given[index]
        if feature.is_raw and not isinstance(step.categories, str):
            outputs.facts.append(ColumnFact(min(feature.columns), order=tuple(categories)))


@_rule("TargetEncoder")
def _target_encoder(step: Model, outputs: _Outputs) -> None:
    times = len(step.classes_) if step.target_type_ == "multiclass" else 1
    for index, categories in enumerate(step.categories_):
        outputs.add_lookups(index, categories, times)


@_rule("OneHotEncoder")
def _one_hot_encoder(step: Model, outputs: _Outputs) -> None:
    infrequent = getattr(step, "infrequent_categories_", [None] * len(step.categories_))
    for index, (categories, rare) in enumerate(zip(step.categories_, infrequent, strict=True)):
        times = len(categories)
        if rare is not None:  # They share one output.
            times -= len(rare) - 1
        if step.drop_idx_ is not None and step.drop_idx_[index] is not None:
            times -= 1
        outputs.add_lookups(index, categories, times)


@_rule("KBinsDiscretizer")
def _bins(step: Model, outputs: _Outputs) -> None:
    for index, edges in enumerate(step.bin_edges_):
        times = 1 if step.encode == "ordinal" else len(edges) - 1
        outputs.add(index, FeatureForm.CONSTANT, edges[1:-1], times)


@_rule("SplineTransformer")
def _splines(step: Model, outputs: _Outputs) -> None:
    given, times = outputs.given, step.n_features_out_ // step.n_features_in_
    for index, spline in enumerate(step.bsplines_):
        if step.extrapolation in ("error", "constant", "linear", "continue"):
            cut = given.cut_at(index, spline.t)
            feature = given.as_polynomial(index, max(step.degree, 1), outputs.name, cut)
            outputs.described += [feature] * times
        else:
            outputs.add(index, FeatureForm.ARBITRARY, times=times)


@_rule("PolynomialFeatures")
def _monomials(step: Model, outputs: _Outputs) -> None:
    given = outputs.given
    for powers in step.powers_:
        factors = np.flatnonzero(powers).tolist()
        if not factors:
            feature = DescribedFeature(frozenset([0]), FeatureForm.CONSTANT)
        elif len(factors) > 1:
            feature = opaque([given[k] for k in factors], f"a product in {outputs.name}")
        else:
            feature = given.as_polynomial(factors[0], int(powers.sum()), outputs.name)
        outputs.described.append(feature)


@_rule("PCA", "IncrementalPCA", "TruncatedSVD")
def _projection(step: Model, outputs: _Outputs) -> None:
    outputs.described = [outputs.given.as_sum(outputs.name)] * len(step.components_)
