"""The user's own file as a `Table`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from monoreg.data.io.files import TableFile
from monoreg.data.io.notation import Notation, numeric, without_missing
from monoreg.data.table import Table, split
from monoreg.encoding.cells import first_cell, label_of
from monoreg.errors import InputError
from monoreg.spec.domain import Feature

_DRESSING = "\\s*[%$€£¥()\N{MINUS SIGN}]\\s*|-$"
# A column with this share of numbers is a number column with faults, not a text column.
_MOSTLY = 0.8


def read_table(
    path: str,
    target: str,
    increasing: Sequence[Feature] = (),
    decreasing: Sequence[Feature] = (),
    ordered: Mapping[str, Sequence[Any]] | None = None,
    positive_class: Any = None,
    task: str = "auto",
    drop: Sequence[str] = (),
    text: Sequence[str] = (),
    decimal: str | None = None,
    validation: float = 0.16,
    test: float = 0.2,
    seed: int = 0,
) -> Table:
    """Read a CSV, TSV or Parquet file, and split it at random. The keys are in table.yaml."""
    target, ordered = str(target), dict(ordered or {})
    named = [target, *increasing, *decreasing, *ordered, *drop, *text]
    file = TableFile(
        str(path), list(dict.fromkeys(each for each in named if isinstance(each, str)))
    )
    frame = _without_unnamed(pd.concat(file.chunks()), file).drop(columns=list(drop))
    if target not in frame:
        raise InputError(f"The target {target!r} is also in data.drop. Take it out of that list.")
    if file.separator is not None:
        levels = {name: list(map(label_of, order)) for name, order in ordered.items()}
        levels.setdefault(target, [])
        frame = _typed(frame, Notation(file.separator, decimal), text, levels, target)
    task = _task(frame[target], task, positive_class)
    features = frame.columns.drop(target)
    return Table(
        *split(frame, validation, test, seed, target if task == "classification" else None),
        target,
        task,
        [_name(feature, features) for feature in increasing],
        [_name(feature, features) for feature in decreasing],
        ordered,
        positive_class,
    )


def _without_unnamed(frame: pd.DataFrame, file: TableFile) -> pd.DataFrame:
    for place, name in enumerate(frame.columns):
        if not name and frame.iloc[:, place].astype(str).str.strip().ne("").any():
            warnings.warn(
                f"Column {place + 1} of {file.path} has no name, and is left out.", stacklevel=2
            )
    return frame.loc[:, frame.columns != ""]


def _typed(
    frame: pd.DataFrame,
    notation: Notation,
    text: Sequence[str],
    levels: dict[str, list[str]],
    target: str,
) -> pd.DataFrame:
    """Numbers as floats, truth values as booleans, and the rest as text.

    In a text column a word such as NA is a level, unless the column's `levels` are known.
    """
    columns, numbers = {}, []
    for name in frame:
        cells = without_missing(frame[name], levels.get(name, ()))
        filled = cells.dropna()
        free_to_type = name not in text and (name == target or name not in levels)
        if free_to_type and len(filled) and filled.str.lower().isin(["true", "false"]).all():
            columns[name] = cells.str.lower().eq("true").astype("boolean")
        elif free_to_type and _holds_numbers(filled):
            numbers.append(name)
        else:
            columns[name] = cells if name in levels else frame[name].str.strip().replace("", None)
    try:
        return pd.DataFrame(columns | dict(notation.numbers(frame[numbers]).items()))[frame.columns]
    except InputError as error:
        raise InputError(f"{error} A column of labels goes in data.text.") from None


def _holds_numbers(filled: pd.Series) -> bool:
    """Numbers such as 12% or (3.5) count, so that they are refused and not taken for labels."""
    bare = filled.str.replace(_DRESSING, "", regex=True)
    return filled.empty or numeric(bare).mean() >= _MOSTLY


def _task(target: pd.Series, task: str, positive_class: Any) -> str:
    if target.isna().any():
        raise InputError(
            f"The target {target.name!r} is missing in row {target.index[target.isna()][0]}. "
            "Fill it in or delete the row."
        )
    counts = target.value_counts()
    labels = [label_of(value) for value in counts.index]
    if len(labels) == 1:
        raise InputError(
            f"The target {target.name!r} has one class only, {labels[0]!r}. Add rows of another."
        )
    is_number = pd.api.types.is_numeric_dtype(target)
    if task == "auto":
        task = "regression" if is_number and len(labels) > 2 else "classification"
    if task == "regression" and not is_number:
        cell = first_cell(target, target.notna())
        raise InputError(f"Regression needs numbers, but the target {target.name!r} has {cell}.")
    if task == "regression" and positive_class is not None:
        raise InputError(
            f"data.positive_class is set, but the target {target.name!r} is a regression."
        )
    if task == "classification" and len(labels) == 2 and not is_number and positive_class is None:
        raise InputError(
            f"The target {target.name!r} holds {labels[0]!r} and {labels[1]!r}. Say whose "
            f"""probability the constraints are about: "data.positive_class='{labels[1]}'"."""
        )
    return task


def _name(feature: Feature, features: pd.Index) -> str:
    if isinstance(feature, str):
        return feature
    if not (isinstance(feature, int) and 0 <= feature < len(features)):
        raise InputError(
            f"Unknown feature {feature}: positions run from 0 to {len(features) - 1}. "
            "Put a name that looks like a number in quotes."
        )
    return features[feature]
