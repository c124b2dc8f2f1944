"""Some rows that another library's model takes, with every level that it is known to have."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from monoreg.backends.sql.source import no_sql_form
from monoreg.checks.tables.domains.given_rows import find_labels
from monoreg.errors import InputError
from monoreg.frontends.boosters.categories import as_category
from monoreg.frontends.registry import Model, class_name, library_of

_GIVE_ROWS = "Give some rows as data=, a DataFrame, or for the command as input=."


def example_rows(model: Model, data: pd.DataFrame | None) -> pd.DataFrame:
    """The model's columns of `data` under the table's names, or else rows that are made up."""
    library = library_of(model)
    names, count = library.inputs(model)
    if class_name(model).startswith("catboost.") and model.get_cat_feature_indices():
        raise no_sql_form("CatBoost keeps only hashes of its categories")
    if data is None:
        if names is None:
            raise InputError(f"The model does not name its columns. {_GIVE_ROWS}")
        frame = _made_up(model, names)
    else:
        if not isinstance(data, pd.DataFrame) or data.empty:
            raise InputError(f"data is an empty table, or has no names. {_GIVE_ROWS}")
        frame = data if names is None else data[find_labels(names, data.columns)]
        if count not in (None, frame.shape[1]):
            raise InputError(
                f"The model takes {count} columns, but data has {frame.shape[1]}. Give its columns "
                "alone, in the order that it was trained on."
            )
    if known := getattr(model, "categorical_levels_", None):  # glum's
        return frame.assign(**{name: as_category(frame[name], known[name]) for name in known})
    # From plain objects, a booster's library makes categories with all the levels that it knows.
    is_category = [name for name, dtype in frame.dtypes.items() if dtype == "category"]
    typed = library.typed(model, frame.astype(dict.fromkeys(is_category, object)))
    return typed.astype({k: frame[k].dtype for k in is_category if typed[k].dtype != "category"})


def _made_up(model: Model, names: Sequence[str]) -> pd.DataFrame:
    """Ones for numbers, which every common step takes, and each known level once."""
    levels = _stated_levels(model, names)
    count = max([2, *map(len, levels.values())])
    frame = pd.DataFrame(1.0, range(count), names)
    for name, known in levels.items():
        frame[name] = pd.Series(np.resize(np.array(known, dtype=object), count), dtype=object)
    if class_name(model).startswith(("lightgbm.", "xgboost.")):
        return frame
    return frame.infer_objects()


def _stated_levels(model: Model, names: Sequence[str]) -> dict[str, Sequence[Hashable]]:
    """The columns that the model itself says are categories, with their levels."""
    package = class_name(model).partition(".")[0]
    if package == "lightgbm":
        return _lightgbm_levels(getattr(model, "booster_", model), names)
    if package == "xgboost":
        typed = library_of(model).typed(model, pd.DataFrame(np.nan, [0], names))
        return {
            k: list(cells.cat.categories) for k, cells in typed.items() if cells.dtype == "category"
        }
    if package == "interpret":
        bins = zip(names, model.bins_, strict=True)
        return {name: list(each[0]) for name, each in bins if isinstance(each[0], dict)}
    if package == "glum":
        return dict(getattr(model, "categorical_levels_", {}))
    return _encoded_levels(getattr(model, "_preprocessor", None) or model, names)


def _encoded_levels(step: object, names: Sequence[str]) -> dict[str, Sequence[Hashable]]:
    """The levels that scikit-learn's encoders know, among the first steps on these columns."""
    if isinstance(step, Pipeline):
        for _, each in step.steps:
            if levels := _encoded_levels(each, names):
                return levels
            if not class_name(each).endswith("Imputer"):  # Later steps do not see the raw cells.
                break
    if isinstance(step, ColumnTransformer):
        levels = {}
        for _, branch, columns in step.transformers_:
            chosen = pd.Series(names, index=names)
            is_by_name = isinstance(columns, list) and all(isinstance(k, str) for k in columns)
            read = columns if is_by_name else np.atleast_1d(chosen.to_numpy()[columns]).tolist()
            levels |= _encoded_levels(branch, read)
        return levels
    categories = getattr(step, "categories_", ())
    return {
        name: pd.Series(known).dropna().tolist()
        for name, known in zip(names, categories, strict=False)
    }


def _lightgbm_levels(booster: Model, names: Sequence[str]) -> dict[str, Sequence[Hashable]]:
    """LightGBM keeps its lists of categories in order, but not the columns that they belong to.

    They belong to its categorical features, unless a list could be that of an ordered category,
    which LightGBM takes as the numbers from 0 up.
    """
    lists = booster.pandas_categorical or []
    seen = booster.dump_model(num_iteration=1)["feature_infos"]
    categorical = [name for name in names if seen.get(name, {}).get("values")]
    ranges = {
        (each["min_value"], each["max_value"]) for each in seen.values() if not each["values"]
    }
    if lists and (len(categorical) != len(lists) or ranges & {(0, len(k) - 1) for k in lists}):
        raise InputError(f"The model does not say which columns were categories. {_GIVE_ROWS}")
    return dict(zip(categorical, lists, strict=False))
