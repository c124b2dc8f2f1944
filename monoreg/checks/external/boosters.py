"""What LightGBM and XGBoost keep of the table that they were trained on."""

import re
from typing import Any

import pandas as pd

from monoreg.errors import InputError


def library(model: Any) -> str | None:
    """The name "lightgbm" or "xgboost" for a model of that library, subclasses included."""
    packages = (base.__module__.partition(".")[0] for base in type(model).__mro__)
    return next((name for name in packages if name in ("lightgbm", "xgboost")), None)


def booster_of(model: Any) -> Any:
    """The booster inside one of the libraries' scikit-learn classes, or else the model itself."""
    if hasattr(model, "get_booster"):
        return model.get_booster()
    return model.booster_ if hasattr(model, "get_params") else model


def stored_names(model: Any) -> tuple[list[str] | None, int]:
    """The names of the features, if it was given any, and their number."""
    booster = booster_of(model)
    if library(model) == "xgboost":
        return booster.feature_names, booster.num_features()
    names = booster.feature_name()
    given = names not in ([f"{start}{k}" for k in range(len(names))] for start in ("Column_", ""))
    return names if given else None, len(names)


def stored_categories(model: Any) -> list[list[Any]]:
    """The categories of each pandas `category` column, in order. XGBoost keeps them since 3.1."""
    booster = booster_of(model)
    if library(model) == "lightgbm":
        return booster.pandas_categorical or []
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
        return []
    stored = booster.get_categories(export_to_arrow=True)
    arrays = [] if stored.empty() else stored.to_arrow()
    return [array.to_pylist() for _, array in arrays if array is not None]


def categorical_positions(model: Any) -> list[int]:
    """The features that the booster treats as having no order."""
    booster = booster_of(model)
    if library(model) == "xgboost":
        return [k for k, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    text = booster.model_to_string(num_iteration=1)
    ranges = re.findall("^feature_infos=(.*)$", text, re.M)[0].split()
    return [k for k, each in enumerate(ranges) if each != "none" and not each.startswith("[")]


def category_places(model: Any, frame: pd.DataFrame) -> list[int]:
    """The columns that the stored lists of categories belong to.

    LightGBM does not keep that. They are the columns that hold text or categories here, then those
    that it splits as categories, and then those whose values are all in one of the lists.
    """
    stored, declared = stored_categories(model), set(categorical_positions(model))
    if library(model) == "xgboost":
        return sorted(declared)
    text = {k for k, dtype in enumerate(frame.dtypes) if dtype.kind == "O"}
    if len(text) == len(stored):
        return sorted(text)
    columns = [cells.dropna().drop_duplicates() for _, cells in frame.items()]
    listed = {k for k, cells in enumerate(columns) if any(cells.isin(c).all() for c in stored)}
    for places in (text | declared, text | (declared & listed), text | listed):
        if len(places) == len(stored):
            return sorted(places)
    raise InputError(
        f"The model was trained on {len(stored)} columns of categories, but these rows have text "
        f"or categories in {frame.columns[sorted(text)].tolist()}. Give each column the type that "
        "it had in training."
    )


def with_categories(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with a `category` dtype for each column that had one in training."""
    stored, frame = stored_categories(model), frame.copy()
    for place, names in zip(category_places(model, frame) if stored else (), stored, strict=True):
        if (cells := frame.iloc[:, place]).dtype != "category":
            unseen = cells[cells.notna() & ~cells.isin(names)].unique()
            frame.isetitem(place, pd.Categorical(cells, categories=[*names, *unseen]))
    return frame
