"""Reads a file of rows for a LightGBM, XGBoost or ONNX model, with each column as it takes it."""

import re
import warnings
from typing import Any

import pandas as pd

from monoreg.checks.external import boosters
from monoreg.checks.external.files.onnx_model import OnnxModel
from monoreg.checks.external.scorer import stored_inputs
from monoreg.cli.inputs import file_options, names
from monoreg.data.io.reading import read_rows
from monoreg.errors import InputError


def foreign_rows(model: Any, given: dict[str, Any]) -> pd.DataFrame:
    """The model's columns, in its order. `features=` names them if the model does not."""
    path, options, listed = given["input"], file_options(given), names(given["features"])
    stored, width = stored_inputs(model)
    if stored and listed:
        raise InputError(f"{given['model_file']} names its own columns. Leave out features=.")
    wanted = stored or listed
    rows = read_rows(path, wanted, only=bool(wanted), **options)
    if rows.shape[1] != width:
        raise InputError(
            f"{given['model_file']} takes {width} columns and does not name them, but "
            f"{'features' if listed else path} has {rows.shape[1]}. List the model's columns in "
            "the order of training, as in 'features=[debt,income]'."
        )
    levels = _levels(model, rows)
    # Labels such as "007" or "NA" are read again, as they are written.
    text = {name: each for name, each in levels.items() if all(isinstance(v, str) for v in each)}
    if text:
        rows = read_rows(path, list(rows), only=True, levels=text, **options)
    if isinstance(model, OnnxModel):
        columns = zip(rows.items(), model.dtypes, strict=True)
        return pd.DataFrame({name: _for_onnx(model, cells, to) for (name, cells), to in columns})
    for name in rows:
        if name in levels:
            rows[name] = _as_categories(rows[name], levels[name], boosters.library(model))
        elif rows[name].dtype == "boolean":
            rows[name] = rows[name].astype("Int8")
        elif rows[name].dtype.kind == "O":
            raise _not_numbers(rows[name])
    return rows


def foreign_directions(model: Any, columns: list[str]) -> dict[str, int]:
    """The constraints that the file states. XGBoost's files state none."""
    if isinstance(model, OnnxModel):
        return model.directions
    text = model.model_to_string(num_iteration=1) if boosters.library(model) == "lightgbm" else ""
    signs = "".join(re.findall("^monotone_constraints=(.*)$", text, re.M)).split()
    return {name: int(sign) for name, sign in zip(columns, signs, strict=False) if int(sign)}


def _levels(model: Any, rows: pd.DataFrame) -> dict[str, list[Any]]:
    """The columns that the model takes as labels, with the labels that it is known to have."""
    if isinstance(model, OnnxModel):
        text = [name for name, to in zip(rows, model.dtypes, strict=True) if to.kind == "O"]
        return {name: model.levels(name) for name in text}
    stored = boosters.stored_categories(model)
    is_xgboost = boosters.library(model) == "xgboost"
    if is_xgboost and not stored and (coded := boosters.categorical_positions(model)):
        warnings.warn(
            f"The model does not name the categories of {rows.columns[coded].tolist()}, as no "
            "XGBoost before 3.1 does. The rows must hold their codes (0, 1, ...), not their names.",
            stacklevel=2,
        )
    places = boosters.category_places(model, rows) if stored else []
    return {rows.columns[place]: each for place, each in zip(places, stored, strict=True)}


def _as_categories(cells: pd.Series, levels: list[Any], library: str | None) -> pd.Series:
    unseen = [each for each in cells.dropna().unique().tolist() if each not in set(levels)]
    if cells.notna().any() and not cells.isin(levels).any():
        raise InputError(
            f"Column {cells.name!r} holds {unseen[:3]}, but the model's categories there are "
            f"{levels[:8]}. Write them as they were in training."
        )
    if unseen and library == "xgboost":
        raise InputError(
            f"Column {cells.name!r} holds {unseen[0]!r} in row {(cells == unseen[0]).idxmax()}. "
            "XGBoost refuses a category that it was not trained on. Leave out such rows."
        )
    return cells.astype(object).astype(pd.CategoricalDtype([*levels, *unseen]))


def _for_onnx(model: OnnxModel, cells: pd.Series, dtype: Any) -> pd.Series:
    name = str(cells.name)
    if dtype.kind == "O":
        if name in model.directions and cells.dropna().isin(model.levels(name)).all():
            return cells.astype(pd.CategoricalDtype(model.levels(name), ordered=True))
        return cells
    if cells.dtype.kind == "O":  # Our own export takes a date as the days since 1970.
        dates = pd.to_datetime(cells.astype(object), format="ISO8601", errors="coerce")
        if "directions" not in model.properties or (dates.isna() & cells.notna()).any():
            raise _not_numbers(cells)
        return (dates - pd.Timestamp(0)) / pd.Timedelta(days=1)
    if dtype.kind == "f":
        return cells.astype("Int8" if cells.dtype == "boolean" else dtype)
    if (wrong := cells.isna() | (cells.astype(float) % 1 != 0)).any():
        raise InputError(
            f"The model takes whole numbers for {name!r}, but row {wrong.idxmax()} holds "
            f"{cells[wrong].iloc[0]}. Correct it, or leave out the row."
        )
    return cells.astype(dtype)


def _not_numbers(cells: pd.Series) -> InputError:
    words = cells[cells.notna() & pd.to_numeric(cells.astype(object), errors="coerce").isna()]
    words = words if len(words) else cells.dropna()
    return InputError(
        f"The model takes numbers for {cells.name!r}, but row {words.index[0]} holds "
        f"{words.iloc[0]!r}. Give the column as it was in training."
    )
