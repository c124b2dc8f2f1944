"""The way from any fitted model to its `TableModel`. Importing this registers every frontend."""

import importlib

from monoreg.frontends.registry import Call, Model, describe_model
from monoreg.ir.features import DescribedFeature, FeatureForm, Features, Rows
from monoreg.ir.model import TableModel
from monoreg.schema.column import Column
from monoreg.schema.schema import Schema

# None of these imports the library that it describes.
_FRONTENDS = (
    "boosters.catboost",
    "boosters.lightgbm",
    "boosters.xgboost",
    "ebm",
    "glm",
    "onnx.outputs",
    "own",
    "scikit.linear",
    "scikit.trees",
    "scikit.wrappers",
)
for _name in _FRONTENDS:
    importlib.import_module(f"monoreg.frontends.{_name}")


def describe(model: Model, method: str, schema: Schema, example: Rows) -> TableModel:
    """What a model's `method` makes of rows of `schema`, which come in the form of `example`."""
    described = [_raw_feature(position, column) for position, column in enumerate(schema)]
    # Each call gets a copy, since a step may change its input in place.
    raw = Features(described, lambda rows: rows.copy(), example.copy())
    return TableModel(schema, describe_model(model, Call(raw, method)))


def _raw_feature(position: int, column: Column) -> DescribedFeature:
    if column.has_levels:  # The code of a level says nothing of its value.
        form = FeatureForm.ARBITRARY
    elif column.kind in ("date", "duration"):
        form = FeatureForm.MONOTONE
    else:
        form = FeatureForm.AFFINE
    return DescribedFeature(frozenset([position]), form, is_raw=True)
