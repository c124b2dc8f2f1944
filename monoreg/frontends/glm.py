"""The generalised linear models of statsmodels and glum, with or without a formula."""

from typing import Any

import numpy as np
import pandas as pd

from monoreg.frontends.formulas import Design, columns_read, design_features
from monoreg.frontends.registry import (
    Call,
    Inputs,
    Library,
    Model,
    class_name,
    frontend,
    is_changed,
    register_library,
    require_known,
)
from monoreg.ir.features import FeatureForm, Features, NotUnderstood, Rows, dense
from monoreg.ir.links import linked, powered
from monoreg.ir.parts import LinearPart
from monoreg.ir.terms import Term

# The function from the score to the mean, for each class of model, and for each link of a GLM.
_STATSMODELS_MODELS = {
    **dict.fromkeys(("OLS", "WLS", "GLS", "RLM", "QuantReg"), "identity"),
    **dict.fromkeys(("Poisson", "NegativeBinomial", "NegativeBinomialP"), "exp"),
    "Logit": "sigmoid",
    "Probit": "probit",
}
_STATSMODELS_LINKS = {
    "log": "exp",
    "logit": "sigmoid",
    "probit": "probit",
    "cloglog": "cloglog",
    "loglog": "loglog",
    "cauchy": "cauchy",
}
_STATSMODELS_POWERS = ("power", "identity", "sqrt", "inversepower", "inversesquared")
_STATSMODELS_RESULTS = "GLM Regression Binary L1Binary Poisson NegativeBinomial RLM Regularized"
_GLUM_LINKS = {
    "IdentityLink": "identity",
    "LogLink": "exp",
    "LogitLink": "sigmoid",
    "CloglogLink": "cloglog",
}


@frontend("statsmodels", *(f"{name}ResultsWrapper" for name in _STATSMODELS_RESULTS.split()))
def _statsmodels(results: Model, call: Call) -> Term:
    model, features = results.model, call.features
    kind = class_name(model).removeprefix("statsmodels.")
    require_known("statsmodels' model", [kind], ("GLM", *_STATSMODELS_MODELS))
    if is_changed(model) or is_changed(results._results):
        raise NotUnderstood(f"the {kind} with a replaced method is not understood")
    if (design := _statsmodels_design(results)) is not None:
        features = design_features(design, features, lambda rows: _design_matrix(design, rows))
    # A negative binomial model has its dispersion after the coefficients.
    coefficients = np.asarray(results.params, float)[: len(features), None]
    scores = LinearPart(features, coefficients, np.zeros(1))
    if kind != "GLM":
        return linked(scores, _STATSMODELS_MODELS[kind])
    link = model.family.link
    name = class_name(link).removeprefix("statsmodels.").lower().replace("_", "")
    require_known("statsmodels' link", [name], (*_STATSMODELS_LINKS, *_STATSMODELS_POWERS))
    if name in _STATSMODELS_POWERS:
        return powered(scores, 1 / link.power)
    return linked(scores, _STATSMODELS_LINKS[name])


@frontend("glum", "GeneralizedLinearRegressor", "GeneralizedLinearRegressorCV")
def _glum(model: Model, call: Call) -> Term:
    features = call.features

    def matrix(frame: Rows) -> np.ndarray:
        return model._convert_from_df(frame).toarray()

    if hasattr(model, "X_model_spec_"):
        features = design_features(model.X_model_spec_, features, matrix)
    elif isinstance(features.example, pd.DataFrame) and hasattr(model, "categorical_levels_"):
        features = features.then(matrix, _glum_columns(model, features))
    scores = LinearPart(features, model.coef_[:, None], np.array([model.intercept_], float))
    link = model.link_instance
    name = class_name(link).removeprefix("glum.")
    require_known("glum's link", [name], (*_GLUM_LINKS, "TweedieLink"))
    if name == "TweedieLink":
        return powered(scores, 1 / (1 - link.power))
    return linked(scores, _GLUM_LINKS[name])


def _glum_columns(model: Model, given: Features) -> list[Any]:
    """A categorical column becomes an indicator for each level. `term_names_` has its name."""
    by_name = dict(zip(map(str, given.example.columns), given.described, strict=True))
    require_known("glum's term", model.term_names_, by_name)
    return [
        by_name[name].after(FeatureForm.ARBITRARY, "glum's coding of a category")
        if name in model.categorical_levels_
        else by_name[name]
        for name in model.term_names_
    ]


def _statsmodels_design(results: Model) -> Design | None:
    data = getattr(getattr(results, "model", None), "data", None)
    return getattr(data, "model_spec", None) or getattr(data, "design_info", None)


def _design_matrix(design: Design, rows: Rows) -> np.ndarray:
    """A row that the formula drops, for a missing value, becomes a row of NaN."""
    rows = rows.reset_index(drop=True)
    if hasattr(design, "factor_infos"):
        from patsy import dmatrix  # It comes with statsmodels.

        matrix = dmatrix(design, rows, return_type="dataframe")
    else:
        matrix = design.get_model_matrix(rows)
    return dense(matrix.reindex(rows.index))


class _Statsmodels(Library):
    def inputs(self, model: Model) -> Inputs:
        data = getattr(getattr(model, "model", None), "data", None)
        if (design := _statsmodels_design(model)) is not None:
            names = [name for name in columns_read(design) if name in model.model.data.frame]
            return Inputs(names, len(names))
        trained_on = getattr(data, "orig_exog", None)
        if isinstance(trained_on, pd.DataFrame):
            return Inputs(list(map(str, trained_on.columns)), trained_on.shape[1])
        return Inputs(None, None)


class _Glum(Library):
    def inputs(self, model: Model) -> Inputs:
        if hasattr(model, "X_model_spec_"):
            from_rows = set(map(str, model.X_model_spec_.variables_by_source.get("data", ())))
            names = [name for name in columns_read(model.X_model_spec_) if name in from_rows]
        elif hasattr(model, "categorical_levels_"):  # It was fitted on a frame.
            names = list(dict.fromkeys(model.term_names_))
        else:
            return super().inputs(model)
        return Inputs(names, len(names))

    def typed(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        levels = getattr(model, "categorical_levels_", {})
        return frame.astype({name: "category" for name in levels if name in frame})


register_library("statsmodels", _Statsmodels())
register_library("glum", _Glum())
