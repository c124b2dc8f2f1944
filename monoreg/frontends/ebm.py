"""InterpretML's explainable boosting machines, which are sums of look-up tables."""

from typing import Any

import numpy as np
import pandas as pd

from monoreg.frontends.registry import (
    Call,
    Inputs,
    Library,
    Model,
    frontend,
    register_library,
    require_known,
)
from monoreg.ir.features import FeatureForm, Rows, dense
from monoreg.ir.links import class_probabilities, linked
from monoreg.ir.parts import AdditivePart, LookupTable
from monoreg.ir.terms import Term

_LINKS = {
    "identity": "identity",
    "log": "exp",
    "logit": "sigmoid",
    "vlogit": "sigmoid",
    "mlogit": "softmax",
}


@frontend("interpret", "ExplainableBoosting*", "DPExplainableBoosting*")
def _describe(model: Model, call: Call) -> Term:
    require_known("the EBM's link", [model.link_], _LINKS)
    kinds = ("continuous", "nominal", "ordinal")
    require_known("the EBM's kind of feature", model.feature_types_in_, kinds)
    given, intercept = call.features, np.ravel(model.intercept_).astype(float)
    # A column's bins in a main term may differ from those in a pair. Each binning is a feature.
    binnings: dict[tuple[int, int], int] = {}
    tables = []
    for positions, scores in zip(model.term_features_, model.term_scores_, strict=True):
        keys = [(k, min(len(positions), len(model.bins_[k])) - 1) for k in positions]
        features = tuple(binnings.setdefault(key, len(binnings)) for key in keys)
        shape = scores.shape[: len(keys)]
        cuts = [_cuts(model.bins_[k][level], n) for (k, level), n in zip(keys, shape, strict=True)]
        used = tuple(slice(len(each) + 2) for each in cuts)
        tables.append(LookupTable(features, tuple(cuts), scores.reshape(*shape, -1)[used]))

    def compute(rows: Rows) -> np.ndarray:
        return np.column_stack([_values(rows, k, model.bins_[k][level]) for k, level in binnings])

    described, facts = [], []
    for position, level in binnings:
        feature, bins = given[position], model.bins_[position][level]
        if isinstance(bins, dict):
            facts += given.as_categories(position, bins, "")[1]
            feature = feature.after(FeatureForm.ARBITRARY, "the EBM's coding of a category")
        described.append(feature)
    part = AdditivePart(given.then(compute, described, facts), tuple(tables), intercept)
    if call.method == "decision_function":
        return part
    predictions = linked(part, _LINKS[model.link_])
    return class_probabilities(predictions) if call.method == "predict_proba" else predictions


def _cuts(bins: np.ndarray | dict[str, int], size: int) -> np.ndarray:
    """The last place of a table is for unseen categories, so a column of numbers never uses it."""
    return np.arange(2.0, size) if isinstance(bins, dict) else np.asarray(bins, float)


def _values(rows: Rows, position: int, bins: np.ndarray | dict[str, int]) -> np.ndarray:
    """A number as it is, and a category as the number of its bin."""
    if not isinstance(bins, dict):
        return dense(rows, [position])[:, 0]
    cells = pd.DataFrame(rows).iloc[:, position].astype(object)
    unseen = max(bins.values(), default=0) + 1
    return np.array([np.nan if pd.isna(c) else _bin_of(c, bins, unseen) for c in cells], float)


def _bin_of(cell: Any, bins: dict[str, int], unseen: int) -> int:
    """An EBM keeps categories as text, and takes 1 and 1.0 for the same."""
    spellings = [str(cell)]
    if isinstance(cell, int | float | np.number) and float(cell).is_integer():
        spellings += [str(int(cell)), str(float(cell))]
    return next((bins[text] for text in spellings if text in bins), unseen)


class _Interpret(Library):
    def inputs(self, model: Model) -> Inputs:
        names, count = super().inputs(model)
        made_up = [f"feature_{k:04}" for k in range(count or 0)]
        return Inputs(None if names == made_up else names, count)


register_library("interpret", _Interpret())
