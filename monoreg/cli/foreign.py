"""Reads a file of rows for another library's model, with each column as the model takes it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from monoreg.checks.tables.domains.given_rows import find_label, find_labels
from monoreg.cli.inputs import file_options
from monoreg.data.io.options import FileOptions
from monoreg.data.io.reading import Reader, read_rows
from monoreg.errors import InputError, suggest
from monoreg.frontends.registry import Model, library_of
from monoreg.spec.constraints import DIRECTIONS, Constraints

# The keys, with their defaults, of any verb that takes such a model and constraints on it.
FOREIGN_KEYS: dict[str, Any] = {
    "increasing": [],
    "decreasing": [],
    "features": [],
    "categories": [],
    "class": None,
}


def foreign_rows(
    model: Model, given: Mapping[str, Any], under_model_names: bool = True
) -> pd.DataFrame:
    """The model's columns, in its order. `features=` names them if the model does not."""
    library, path, options = library_of(model), given["input"], file_options(given)
    stored, count = library.inputs(model)
    if stored and given["features"]:
        raise InputError(f"{given['model_file']} names its own columns. Leave out features=.")
    wanted = _as_in_header(stored, path, options) if stored else given["features"]
    rows = read_rows(path, wanted, only=bool(wanted), **options)
    if rows.shape[1] != count:
        raise InputError(
            f"{given['model_file']} takes {count} columns and does not name them, but "
            f"{'features' if wanted else path} has {rows.shape[1]}. List the model's columns in "
            "the order of training, as in 'features=[debt,income]'."
        )
    declared = dict.fromkeys(find_labels(given["categories"], rows.columns), "category")
    # Labels such as "007" or "NA" are read again, as they are written.
    if text := library.text_columns(model, rows.astype(declared)):
        levels = {rows.columns[position]: known for position, known in text.items()}
        rows = read_rows(path, list(rows), only=True, levels=levels, **options)
    rows = library.from_file(model, rows.astype(declared))
    return rows.set_axis(stored, axis=1) if stored and under_model_names else rows


def asked_directions(given: Mapping[str, Any], columns: Sequence[str]) -> dict[str, int]:
    """+1 or -1 for each column that `increasing=` and `decreasing=` name."""
    directions: dict[str, int] = {}
    for kind, sign in DIRECTIONS.items():
        for name in given[kind]:
            if (column := find_label(name, columns)) is None:
                raise InputError(f"The model reads no column {name!r}. {suggest(name, columns)}")
            if directions.setdefault(str(column), sign) != sign:
                raise InputError(
                    f"{name!r} is both increasing and decreasing. Keep it in one list."
                )
    return directions


def foreign_constraints(model: Model, given: Mapping[str, Any], columns: Sequence[str]) -> Any:
    """The constraints that the settings ask for, or else those that the model's file states."""
    stated = library_of(model).stated_directions(model)
    directions = asked_directions(given, columns) or {columns[k]: s for k, s in stated.items()}
    if not directions:
        raise InputError(
            f"{given['model_file']} states no constraints. Say what to check, as in "
            f"'increasing=[{columns[0]}]' or 'decreasing=[{columns[-1]}]'."
        )
    return constraints_on(model, directions, given["class"])


def constraints_on(model: Model, directions: Mapping[str, int], label: str | None) -> Any:
    """The directions as constraints, on the class or the output that `class=` names."""
    constraints = Constraints(
        increasing=[name for name, sign in directions.items() if sign > 0],
        decreasing=[name for name, sign in directions.items() if sign < 0],
    )
    if label is None:
        # Our own export keeps its constraints in every output.
        count = len(getattr(model, "output_names", ()))
        return dict.fromkeys(range(count), constraints) if count > 1 else constraints
    classes = library_of(model).classes(model) or []
    by_text = {str(each): each for each in classes}
    if label in by_text or not label.isdecimal():
        return {by_text.get(label, label): constraints}
    position = int(label)
    return {classes[position] if position < len(classes) else position: constraints}


def _as_in_header(names: Sequence[str], path: str, options: Mapping[str, Any]) -> list[str]:
    """A model's names as the file spells them. One that it lacks is left for the reader to name."""
    try:
        header = Reader(path, [], FileOptions(**options)).file.columns
    except InputError:  # The model's names may settle which row is the header.
        return list(names)
    return [name if name in header else str(find_label(name, header) or name) for name in names]
